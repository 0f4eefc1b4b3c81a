"""Gamma-distributed rates across sites."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._models.parameters import components, parameter
from phylojax._models.rates import MOST_CATEGORIES, AbstractRates
from phylojax._util.errors import warn, whole_number

# Gamma quantiles cost as much as a small likelihood, and JAX cannot differentiate them twice. So
# log(rate), which is smooth in log(shape), is tabulated as polynomials.
_LEAST, _MOST = 0.01, 1e8
_PIECES, _DEGREE = 96, 9
_WIDTH = np.log(_MOST / _LEAST) / _PIECES


class Gamma(AbstractRates):
    """Discrete gamma rates across sites (`+G`): equally likely categories, with mean rate 1.

    Args:
        shape: The shape, alpha; by default 1. The smaller it is, the more the rates vary.
        categories: The number of categories, from 1 to 512; by default 4.
        median: Whether each category's rate is its median, as in BEAST. By default it is the mean.
    """

    shape: Float[Array, ""] = parameter("positive", default=1.0, shape=())
    categories: int = eqx.field(static=True, default=4)
    median: bool = eqx.field(static=True, default=False, kw_only=True)

    def __post_init__(self) -> None:
        self.categories = whole_number(self.categories, "Gamma's categories", 1, MOST_CATEGORIES)

    @property
    def category_weights(self) -> Float[Array, " category"]:
        """The probability of each category."""
        return jnp.full(self.categories, 1 / self.categories)

    @property
    def category_rates(self) -> Float[Array, " category"]:
        """The rate of each category. Their mean is 1."""
        return _gamma_rates(self.shape, self.categories, self.median)


def _gamma_rates_and_derivatives(
    shape: Array, categories: int, median: bool
) -> tuple[Array, Array]:
    """The rates and their derivatives with respect to log(shape); constant outside the table."""
    # `clip` would halve the second derivative at the very ends of the table.
    inside = jnp.where(shape < _LEAST, _LEAST, jnp.where(shape > _MOST, _MOST, shape))
    position = jnp.log(inside * (1 / _LEAST)) * (1 / _WIDTH)
    piece = jnp.clip(position.astype(np.int32), 0, _PIECES - 1)
    table = jnp.asarray(_gamma_table(categories, median))
    coefficients = jax.lax.dynamic_index_in_dim(table, piece, keepdims=False)
    x, value, derivative = 2 * (position - piece) - 1, coefficients[_DEGREE], 0.0
    for power in reversed(range(_DEGREE)):
        value, derivative = value * x + coefficients[power], derivative * x + value
    rates = jnp.exp(value)
    return rates, jnp.where(shape == inside, rates * derivative * (2 / _WIDTH), 0)


# Reversing the polynomial step by step would compile to many tiny kernels.
@functools.partial(jax.custom_jvp, nondiff_argnums=(1, 2))
def _gamma_rates(shape: Array, categories: int, median: bool) -> Array:
    return _gamma_rates_and_derivatives(shape, categories, median)[0]


@_gamma_rates.defjvp
def _gamma_rates_jvp(
    categories: int, median: bool, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    rates, derivatives = _gamma_rates_and_derivatives(*primals, categories, median)
    return rates, derivatives * (tangents[0] / primals[0])


@functools.cache
def _gamma_table(categories: int, median: bool) -> Float[np.ndarray, "piece power category"]:
    from scipy import special

    nodes = np.cos(np.pi * (np.arange(_DEGREE + 1) + 0.5) / (_DEGREE + 1))
    shapes = _LEAST * np.exp(_WIDTH * (np.arange(_PIECES)[:, None] + (nodes + 1) / 2))[..., None]
    if median:
        rates = special.gammaincinv(shapes, (np.arange(categories) + 0.5) / categories)
    else:
        edges = special.gammaincinv(shapes, np.arange(categories + 1) / categories)
        rates = np.diff(special.gammainc(shapes + 1, edges))
    logs = np.log(rates) - np.log(rates.mean(axis=-1, keepdims=True))
    return np.linalg.solve(np.vander(nodes, increasing=True), logs)


def with_medians(model: Any) -> Any:
    """A copy of the model in which the rate of every gamma category is its median."""

    def changed(gamma: Any) -> Any:
        if not isinstance(gamma, Gamma):
            return gamma
        # The shape bypasses the constructor, since it may be stacked, or None if it is shared.
        by_medians = Gamma(categories=gamma.categories, median=True, _fixed=gamma._fixed)
        return eqx.tree_at(lambda x: x.shape, by_medians, gamma.shape)

    if not components(model, Gamma):
        warn("The model has no +G, so gamma medians have no effect.")
    return jax.tree.map(changed, model, is_leaf=lambda node: isinstance(node, Gamma))
