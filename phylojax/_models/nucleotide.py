"""The classical models of DNA, on the states ACGT."""

import re

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._models.parameters import parameter, shape_of
from phylojax._models.substitution import AbstractReversible, reversible
from phylojax._util.errors import InputError

_EQUAL = (0.25, 0.25, 0.25, 0.25)


def _tamura_nei(
    purine: Array | float, pyrimidine: Array | float, frequencies: Float[Array, "4"]
) -> Float[Array, "4 4"]:
    pair = np.array(["AC", "AG", "AT", "CG", "CT", "GT"])
    exchangeabilities = jnp.where(pair == "AG", purine, jnp.where(pair == "CT", pyrimidine, 1.0))
    return reversible(exchangeabilities, frequencies)


class JC(AbstractReversible):
    """Jukes and Cantor (1969): equal rates and equal frequencies."""

    @property
    def frequencies(self) -> Float[Array, "4"]:
        return jnp.asarray(_EQUAL)

    def rate_matrix(self) -> Float[Array, "4 4"]:
        return _tamura_nei(1.0, 1.0, self.frequencies)


class K80(AbstractReversible):
    """Kimura (1980): two rates, and equal frequencies.

    Args:
        kappa: The ratio of the transition rate to the transversion rate; by default 2.
    """

    kappa: Float[Array, ""] = parameter("nonnegative", default=2.0, shape=())

    @property
    def frequencies(self) -> Float[Array, "4"]:
        return jnp.asarray(_EQUAL)

    def rate_matrix(self) -> Float[Array, "4 4"]:
        return _tamura_nei(self.kappa, self.kappa, self.frequencies)


class F81(AbstractReversible):
    """Felsenstein (1981): equal exchangeabilities, and any frequencies.

    Args:
        frequencies: The frequencies of A, C, G and T, divided by their sum; by default equal.
    """

    frequencies: Float[Array, "4"] = parameter("simplex", default=_EQUAL, shape=(4,))

    def rate_matrix(self) -> Float[Array, "4 4"]:
        return _tamura_nei(1.0, 1.0, self.frequencies)


class HKY(AbstractReversible):
    """Hasegawa, Kishino and Yano (1985): two rates, and any frequencies.

    Args:
        kappa: The ratio of the transition rate to the transversion rate; by default 2.
        frequencies: The frequencies of A, C, G and T, divided by their sum; by default equal.
    """

    kappa: Float[Array, ""] = parameter("nonnegative", default=2.0, shape=())
    frequencies: Float[Array, "4"] = parameter("simplex", default=_EQUAL, shape=(4,))

    def rate_matrix(self) -> Float[Array, "4 4"]:
        return _tamura_nei(self.kappa, self.kappa, self.frequencies)


class TN93(AbstractReversible):
    """Tamura and Nei (1993): HKY with one kappa between A and G, and another between C and T.

    Args:
        purine_kappa: The rate between A and G, relative to transversions; by default 2.
        pyrimidine_kappa: The rate between C and T, relative to transversions; by default 2.
        frequencies: The frequencies of A, C, G and T, divided by their sum; by default equal.
    """

    purine_kappa: Float[Array, ""] = parameter("nonnegative", default=2.0, shape=())
    pyrimidine_kappa: Float[Array, ""] = parameter("nonnegative", default=2.0, shape=())
    frequencies: Float[Array, "4"] = parameter("simplex", default=_EQUAL, shape=(4,))

    def rate_matrix(self) -> Float[Array, "4 4"]:
        return _tamura_nei(self.purine_kappa, self.pyrimidine_kappa, self.frequencies)


class TiedGTR(AbstractReversible):
    """GTR with some exchangeabilities equal, such as K81, TIM or TVM.

    Args:
        ties: A digit for each of `AC AG AT CG CT GT`. Pairs with the same digit share an
            exchangeability, so `"012314"` is TVM.
        exchangeabilities: One for each distinct digit, in order of appearance, but with that of GT
            last. Only their ratios matter. By default they are equal.
        frequencies: The frequencies of A, C, G and T, divided by their sum; by default equal.
    """

    ties: str = eqx.field(static=True)
    exchangeabilities: Float[Array, " tie"] = parameter("relative", default=None)
    frequencies: Float[Array, "4"] = parameter("simplex", default=_EQUAL, shape=(4,))

    def __post_init__(self) -> None:
        if not isinstance(self.ties, str) or not re.fullmatch("[0-9]{6}", self.ties):
            raise InputError(f"The ties are six digits, such as '012314', not {self.ties!r:.60}.")
        count = len(set(self.ties))
        if self.exchangeabilities is None:
            self.exchangeabilities = np.ones(count)
        if shape_of(self.exchangeabilities) != (count,):
            raise InputError(f"The ties {self.ties} need a list of {count} exchangeabilities.")

    def rate_matrix(self) -> Float[Array, "4 4"]:
        return reversible(self.exchangeabilities[positions_of(self.ties)], self.frequencies)


def positions_of(ties: str) -> np.ndarray:
    """Which of a `TiedGTR`'s exchangeabilities each of the six pairs has."""
    order = [*dict.fromkeys(ties.replace(ties[-1], "")), ties[-1]]
    return np.array([order.index(digit) for digit in ties])
