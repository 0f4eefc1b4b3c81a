"""The classical models of DNA, on the states ACGT."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._models.parameters import parameter
from phylojax._models.substitution import AbstractSubstitution, reversible

_EQUAL = (0.25, 0.25, 0.25, 0.25)


def _tamura_nei(
    purine: Array | float, pyrimidine: Array | float, frequencies: Float[Array, "4"]
) -> Float[Array, "4 4"]:
    pair = np.array(["AC", "AG", "AT", "CG", "CT", "GT"])
    exchangeabilities = jnp.where(pair == "AG", purine, jnp.where(pair == "CT", pyrimidine, 1.0))
    return reversible(exchangeabilities, frequencies)


class JC(AbstractSubstitution):
    """Jukes and Cantor (1969): equal rates and equal frequencies."""

    @property
    def frequencies(self) -> Float[Array, "4"]:
        return jnp.asarray(_EQUAL)

    def rate_matrix(self) -> Float[Array, "4 4"]:
        return _tamura_nei(1.0, 1.0, self.frequencies)


class K80(AbstractSubstitution):
    """Kimura (1980): transitions are `kappa` times as fast as transversions."""

    kappa: Float[Array, ""] = parameter("nonnegative", default=2.0, shape=())

    @property
    def frequencies(self) -> Float[Array, "4"]:
        return jnp.asarray(_EQUAL)

    def rate_matrix(self) -> Float[Array, "4 4"]:
        return _tamura_nei(self.kappa, self.kappa, self.frequencies)


class F81(AbstractSubstitution):
    """Felsenstein (1981): equal exchangeabilities, and any frequencies."""

    frequencies: Float[Array, "4"] = parameter("simplex", default=_EQUAL, shape=(4,))

    def rate_matrix(self) -> Float[Array, "4 4"]:
        return _tamura_nei(1.0, 1.0, self.frequencies)


class HKY(AbstractSubstitution):
    """Hasegawa, Kishino and Yano (1985): `kappa` as in K80, and any frequencies."""

    kappa: Float[Array, ""] = parameter("nonnegative", default=2.0, shape=())
    frequencies: Float[Array, "4"] = parameter("simplex", default=_EQUAL, shape=(4,))

    def rate_matrix(self) -> Float[Array, "4 4"]:
        return _tamura_nei(self.kappa, self.kappa, self.frequencies)


class TN93(AbstractSubstitution):
    """Tamura and Nei (1993): HKY with one kappa between A and G, and another between C and T."""

    purine_kappa: Float[Array, ""] = parameter("nonnegative", default=2.0, shape=())
    pyrimidine_kappa: Float[Array, ""] = parameter("nonnegative", default=2.0, shape=())
    frequencies: Float[Array, "4"] = parameter("simplex", default=_EQUAL, shape=(4,))

    def rate_matrix(self) -> Float[Array, "4 4"]:
        return _tamura_nei(self.purine_kappa, self.pyrimidine_kappa, self.frequencies)
