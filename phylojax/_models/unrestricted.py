"""The general model that need not be reversible."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._errors import InputError
from phylojax._models.parameters import parameter, shape_of
from phylojax._models.substitution import AbstractSubstitution, with_diagonal


class UNREST(AbstractSubstitution):
    """A rate of its own for each change, on any number of states. The place of the root matters.

    Args:
        rates: The entries off the diagonal, row by row: for DNA, `AC AG AT CA CG CT GA ... TG`.
            Only their ratios matter. By default they are equal.
        root_frequencies: By default the root has the stationary frequencies.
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
        """Those at the root."""
        return self._stationary() if self.root_frequencies is None else self.root_frequencies

    def rate_matrix(self) -> Float[Array, "state state"]:
        states = math.isqrt(len(self.rates)) + 1
        change = np.cumsum(~np.eye(states, dtype=bool)).reshape(states, states) - 1
        return with_diagonal(self.rates[change])

    def _stationary(self) -> Float[Array, " state"]:
        """If p Q = 0 and p sums to 1, then p (Q - ones) = -ones."""
        matrix = self.rate_matrix() / self.rates.mean()
        found = jnp.linalg.solve(matrix.T - 1, -jnp.ones(len(matrix)))
        return found + jax.lax.stop_gradient(jnp.maximum(found, 0) - found)  # rounding, below zero

    def _scaled_at(self, root: Float[Array, " state"]) -> Float[Array, " state"]:
        return root if self.root_frequencies is None else self._stationary()
