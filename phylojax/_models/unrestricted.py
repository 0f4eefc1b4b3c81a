"""The general model that need not be reversible."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._models.parameters import parameter, shape_of
from phylojax._models.substitution import AbstractSubstitution, with_diagonal
from phylojax._util.errors import InputError


class UNREST(AbstractSubstitution):
    """The unrestricted model, with a rate for each change. The position of the root matters.

    Args:
        rates: The entries off the diagonal, row by row: for DNA, `AC AG AT CA CG CT GA ... TG`.
            Only their ratios matter. By default they are equal, on four states.
        root_frequencies: The frequencies at the root. By default they are the stationary ones.
    """

    rates: Float[Array, " change"] = parameter("relative", default=None)
    root_frequencies: Float[Array, " state"] | None = parameter("simplex", default=None)

    def __post_init__(self) -> None:
        root = None if self.root_frequencies is None else shape_of(self.root_frequencies)
        if self.rates is None:
            self.rates = np.ones(2 * math.comb(root[0] if root else 4, 2))
        shape = shape_of(self.rates)
        states = math.isqrt(math.prod(shape)) + 1
        if states < 2 or shape != (states * (states - 1),) or root not in (None, (states,)):
            raise InputError(
                "UNREST on n states takes n(n-1) rates, and n root frequencies or None, but their "
                f"shapes are {shape} and {root}. Of a square matrix, give "
                "matrix[~np.eye(n, dtype=bool)]."
            )

    @property
    def frequencies(self) -> Float[Array, " state"]:
        """The frequencies at the root."""
        return self._stationary() if self.root_frequencies is None else self.root_frequencies

    def rate_matrix(self) -> Float[Array, "state state"]:
        states = math.isqrt(len(self.rates)) + 1
        change = np.cumsum(~np.eye(states, dtype=bool)).reshape(states, states) - 1
        return with_diagonal(self.rates[change])

    def _stationary(self) -> Float[Array, " state"]:
        return _stationary(self.rate_matrix())

    def _scaled_at(self, root: Float[Array, " state"]) -> Float[Array, " state"]:
        return root if self.root_frequencies is None else self._stationary()


@jax.jit
def _stationary(rates: Float[Array, "state state"]) -> Float[Array, " state"]:
    """The stationary frequencies, by state reduction (Grassmann, Taksar and Heyman 1985).

    Nothing is subtracted, so the rarest state keeps its relative accuracy.
    """
    is_change = ~np.eye(len(rates), dtype=bool)

    def remove(rates: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        state = rates.sum(axis=1).argmax()
        inflow, is_kept = rates[:, state] / rates[state].sum(), jnp.arange(len(rates)) != state
        rates += jnp.outer(inflow, rates[state])
        return rates * (jnp.outer(is_kept, is_kept) & is_change), (state, inflow)

    def restore(weights: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        return weights.at[step[0]].set((weights * step[1]).sum()), None

    steps = jax.lax.scan(remove, rates * is_change, length=len(rates) - 1)[1]
    last = jnp.ones(len(rates), rates.dtype).at[steps[0]].set(0)
    weights = jax.lax.scan(restore, last, steps, reverse=True)[0]
    return weights / weights.sum()
