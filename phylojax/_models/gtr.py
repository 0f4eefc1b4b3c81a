"""The general time-reversible model."""

import math

import numpy as np
from jaxtyping import Array, Float

from phylojax._models.parameters import parameter, shape_of
from phylojax._models.substitution import AbstractReversible, reversible
from phylojax._util.errors import InputError


class GTR(AbstractReversible):
    """The general time-reversible model, on any number of states.

    Args:
        exchangeabilities: The upper triangle, row by row: for DNA, `AC AG AT CG CT GT`. Only their
            ratios matter. By default they are equal.
        frequencies: The stationary frequencies, which are divided by their sum. By default they are
            equal. With neither argument, there are four states.
    """

    exchangeabilities: Float[Array, " pair"] = parameter("relative", default=None)
    frequencies: Float[Array, " state"] = parameter("simplex", default=None)

    def __post_init__(self) -> None:
        if self.frequencies is None:
            pairs = 6 if self.exchangeabilities is None else _count(self.exchangeabilities)
            states = max(2, math.isqrt(2 * pairs) + 1)
            self.frequencies = np.full(states, 1 / states)
        if self.exchangeabilities is None:
            self.exchangeabilities = np.ones(max(1, math.comb(_count(self.frequencies), 2)))

    def __check_init__(self) -> None:
        self._check_shapes()

    def _check_shapes(self) -> None:
        shapes = shape_of(self.exchangeabilities), shape_of(self.frequencies)
        states = _count(self.frequencies)
        if shapes != ((math.comb(states, 2),), (states,)) or states < 2:
            raise InputError(
                "GTR on n states takes n(n-1)/2 exchangeabilities and n frequencies (6 and 4 for "
                f"DNA), but their shapes are {shapes[0]} and {shapes[1]}. Of a square matrix, give "
                "matrix[np.triu_indices(n, 1)]. For a batch of models, use jax.vmap."
            )

    def rate_matrix(self) -> Float[Array, "state state"]:
        self._check_shapes()
        return reversible(self.exchangeabilities, self.frequencies)


def _count(values: object) -> int:
    return (1, *shape_of(values))[-1]
