"""Gamma-distributed rates across sites."""

import functools
import operator

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._errors import InputError
from phylojax._models.parameters import AbstractParameterised, parameter

# Gamma quantiles cost as much as a small likelihood, and JAX cannot differentiate them twice. So
# log(rate) * shape / (1 + shape), which is smooth in log(shape), is tabulated as polynomials.
_LEAST, _MOST = 0.01, 10_000.0
_PIECES, _DEGREE = 64, 9
_WIDTH = np.log(_MOST / _LEAST) / _PIECES
_MOST_CATEGORIES = 512  # beyond this, the slowest rate at the least shape underflows


class Gamma(AbstractParameterised):
    """Equally likely categories of a gamma distribution with mean 1.

    Args:
        shape: The distribution's shape, alpha. The smaller it is, the more the rates vary.
        categories: How many there are.
        median: Represent each category by its median, as BEAST does, and not by its mean.
    """

    shape: Float[Array, ""] = parameter("positive", default=1.0, shape=())
    categories: int = eqx.field(static=True, default=4)
    median: bool = eqx.field(static=True, default=False, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.categories, int | np.integer) or not 1 <= self.categories <= _MOST_CATEGORIES:
            raise InputError(
                f"Gamma's categories must be a whole number from 1 to {_MOST_CATEGORIES}, not "
                f"{self.categories!r}."
            )
        self.categories = operator.index(self.categories)

    @property
    def weights(self) -> Float[Array, " category"]:
        """The probability of each category."""
        return jnp.full(self.categories, 1 / self.categories)

    @property
    def rates(self) -> Float[Array, " category"]:
        """The rate of each category. Their mean is 1."""
        shape = self.shape
        # `clip` would halve the derivative at the very ends of the table.
        inside = jnp.where(shape < _LEAST, _LEAST, jnp.where(shape > _MOST, _MOST, shape))
        position = jnp.log(inside / _LEAST) / _WIDTH
        piece = jnp.clip(position.astype(np.int32), 0, _PIECES - 1)
        coefficients = jnp.asarray(_table(self.categories, self.median))[piece]
        x, tabulated = 2 * (position - piece) - 1, coefficients[_DEGREE]
        for power in reversed(range(_DEGREE)):
            tabulated = tabulated * x + coefficients[power]
        # Beyond the table, log rates follow their limits: they grow as 1 / shape towards zero, and
        # shrink as 1 / sqrt(shape) towards infinity.
        logs = tabulated * (1 + 1 / inside) * jnp.where(shape > _MOST, jnp.sqrt(inside / shape), inside / shape)
        rates = jnp.exp(logs - logs[-1])
        return rates / rates.mean()


@functools.cache
def _table(categories: int, median: bool) -> Float[np.ndarray, "piece power category"]:
    from scipy import special

    nodes = np.cos(np.pi * (np.arange(_DEGREE + 1) + 0.5) / (_DEGREE + 1))
    shapes = _LEAST * np.exp(_WIDTH * (np.arange(_PIECES)[:, None] + (nodes + 1) / 2))[..., None]
    if median:
        rates = special.gammaincinv(shapes, (np.arange(categories) + 0.5) / categories)
    else:
        edges = special.gammaincinv(shapes, np.arange(categories + 1) / categories)
        rates = np.diff(special.gammainc(shapes + 1, edges))
    logs = np.log(rates) - np.log(rates.mean(axis=-1, keepdims=True))
    return np.linalg.solve(np.vander(nodes, increasing=True), logs * shapes / (1 + shapes))
