"""The log-likelihood as a function of one flat vector."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Integer

from phylojax._likelihood.for_searches import (
    counted_sites,
    in_shared_shape,
    is_compiled_by_xla,
    part_sizes_of,
)
from phylojax._likelihood.likelihood import Likelihood, padded_lengths
from phylojax._models.fixing import free_values, unconstrain
from phylojax._models.lowering import part_rates
from phylojax._models.model import Model
from phylojax._models.named_parameters import Parameter, parameters_of
from phylojax._models.parameters import fixed_names, shape_of
from phylojax._models.partitioned import Partitioned, has_free_rates, with_rate_array
from phylojax._models.protein_mixtures import is_large_mixture
from phylojax._models.rates import FreeRates
from phylojax._util.control import either, namespace
from phylojax._util.jit import quick_jit

Vector = Float[np.ndarray, " coordinate"]
WholeModel = Model | Partitioned
# For some parameters, a number for each unconstrained value: like ones are tied, and -1 is held.
Ties = Mapping[str, Integer[np.ndarray, " value"]]


class Point(NamedTuple):
    x: Vector
    value: Any  # -inf where the likelihood or its gradient is not finite
    gradient: Vector


class Slot(NamedTuple):
    """Where a free parameter lies among the coordinates."""

    entry: Parameter
    positions: Integer[np.ndarray, "..."]


class Objective:
    """The log-likelihood and its gradient at the free lengths and the unconstrained parameters.

    It works on the host, or inside jit if its inputs are traced. On the host, ties are applied
    outside the compiled code, so all special cases of one model share that code.
    """

    solved = 0  # how many more parameters are set to their best at each point

    def __init__(
        self,
        likelihood: Any,
        model: WholeModel,
        lengths: Float[Any, "*part branch"],
        is_free: Bool[np.ndarray, "*part branch"],
        ties: Ties | None = None,
        score: Any = None,
    ) -> None:
        self.likelihood, self.model, self.shape, self.ties = likelihood, model, lengths.shape, ties
        self.score, self._xp = score, (xp := namespace(lengths))
        self.is_dear = is_large_mixture(model)  # then a fit is sparing with evaluations
        # Relative to the value. With wider sums, the errors of single patterns mostly cancel.
        self.rounding = float(
            max(30 * jnp.finfo(jnp.result_type(float)).eps, jnp.finfo(likelihood.dtype).eps)
        )
        sizes = xp.asarray(counted_sites(likelihood))
        self.free, self.total_sites = np.flatnonzero(is_free), sizes.sum()
        self.branches, self.held_lengths = len(self.free), lengths[~is_free]
        by_length = sizes[:, None] if lengths.ndim > 1 else self.total_sites
        self.sites = xp.broadcast_to(by_length, lengths.shape).ravel()[self.free]

        images = dict(sorted(free_values(model, xp).items()))
        self._all = xp.concatenate([lengths.ravel(), *(x.ravel() for x in images.values())])
        sources = [np.where(is_free.ravel(), np.cumsum(is_free) - 1, -1)]
        entries, first = {entry.key: entry for entry in parameters_of(model)}, self.branches
        self.slots = []
        for key, image in images.items():
            tied = (ties or {}).get(key, np.arange(image.size))
            sources.append(np.where(tied < 0, -1, first + tied))
            positions = first + np.arange(tied.max() + 1)
            first += len(positions)
            if len(positions):
                shaped = positions.reshape(image.shape if len(positions) == image.size else -1)
                self.slots.append(Slot(entries[key], shaped))
        source, each = np.concatenate(sources), np.arange(len(self._all))
        self._source = np.where(source < 0, first + each, source)  # among `x`, and then `_all`
        places = np.zeros(first + len(each), int)
        places[self._source] = each
        self.given: Vector = self._all[places[:first]]

    def _spread(self, x: Any, others: Any) -> tuple[Any, Any]:
        """All the lengths, and all the unconstrained parameters."""
        full, count = self._xp.concatenate([x, others])[self._source], math.prod(self.shape)
        return full[:count].reshape(self.shape), full[count:]

    def _collect(self, gradient: tuple[Array, Array]) -> Vector:
        by_lengths, by_coordinates = map(np.asarray, gradient)
        full = np.concatenate([by_lengths[..., : self.shape[-1]].ravel(), by_coordinates])
        return np.bincount(self._source, full, len(self.given))[: len(self.given)]

    def unscored(self, x: Any) -> tuple[WholeModel, Float[Array, "*part branch"]]:
        """Inside jit, the model and the lengths at a point."""
        lengths, coordinates = self._spread(x, self._all)
        return with_coordinates(self.model, coordinates), lengths

    def value(self, x: Any) -> Array:
        """Inside jit, the score at a point. That of a batch is summed."""
        return self.score(self.likelihood, *self.unscored(x)).sum()

    @functools.cached_property
    def _traced(self) -> Callable[[Any], tuple[Array, Array]]:
        return jax.jit(jax.value_and_grad(self.value))

    @functools.cached_property
    def _shared(self) -> Likelihood:
        return in_shared_shape(self.likelihood)

    def _padded(self, x: Vector, others: np.ndarray) -> tuple[Any, Any]:
        lengths, coordinates = self._spread(x, others)
        return padded_lengths(lengths, self._shared), coordinates

    def _jit(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return eqx.filter_jit(function) if is_compiled_by_xla(self._shared) else quick_jit(function)

    def _scored(self, x: Vector, model: WholeModel) -> Any:
        return self._jit(_value_and_gradient)(self._padded(x, self._all), self._shared, model)

    def _on_host(self, x: Vector) -> Any:
        return self._scored(x, self.model)

    def __call__(self, x: Vector) -> Point:
        gradient: Any
        value: Any
        if (xp := self._xp) is jnp:
            value, gradient = self._traced(x)
        else:
            (value, _), gradient = self._on_host(x)
            value, gradient = float(value), self._collect(gradient)
        is_finite = xp.isfinite(value) & xp.isfinite(gradient).all()
        return Point(x, either(is_finite, value, -np.inf), gradient)

    def highest(self, candidates: Iterable[Vector]) -> Point:
        """The best of some points, on the host."""
        return max(map(self, candidates), key=lambda point: point.value)

    def curvatures_along(self, x: Vector, directions: Float[np.ndarray, "k coordinate"]) -> Any:
        """The exact Hessian times each direction. They share one gradient, and the cores."""
        each = (self._padded(direction, np.zeros(len(self._all))) for direction in directions)
        along = tuple(map(np.stack, zip(*each, strict=True)))
        at = self._padded(x, self._all)
        products = jax.device_get(self._jit(_hessian_products)(at, along, self._shared, self.model))
        return np.stack([self._collect(own) for own in zip(*products, strict=True)])

    def unpack(self, x: Vector) -> tuple[WholeModel, Float[np.ndarray, "*part branch"]]:
        (_, model), _ = self._on_host(x)
        return eqx.combine(model, self.model), self._spread(x, self._all)[0]

    def in_full(self, x: Vector) -> tuple["Objective", Vector]:
        """The objective that has the `solved` parameters among its coordinates, and this point."""
        return self, x


def with_coordinates(model: WholeModel, coordinates: Float[Array, " coordinate"]) -> WholeModel:
    free, rebuild = unconstrain(model)
    return rebuild(ravel_pytree(free)[1](coordinates) if free else {})


def at_mean_one(model: WholeModel, names: tuple[str, ...], sizes: Any) -> WholeModel:
    """The same model, with the estimated rates of its categories and parts scaled as they act."""

    def scaled(node: Any) -> Any:
        free = isinstance(node, FreeRates) and "rates" not in fixed_names(node)
        if free and shape_of(node.rates) == shape_of(node.weights) != ():  # not if just one is tied
            arrays = [node.weights, node.category_rates]
            if "weights" not in fixed_names(node):  # from slow to fast
                order = jnp.argsort(node.rates, axis=-1)
                arrays = [jnp.take_along_axis(x, order, axis=-1) for x in arrays]
            return eqx.tree_at(lambda x: [x.weights, x.rates], node, arrays)
        return node

    model = jax.tree.map(scaled, model, is_leaf=lambda node: isinstance(node, FreeRates))
    if has_free_rates(model):
        return with_rate_array(model, part_rates(model, names, sizes))
    return model


def _score(at: Any, likelihood: Likelihood, model: WholeModel) -> tuple[Array, WholeModel]:
    lengths, model = at[0], with_coordinates(model, at[1])
    return likelihood(model, lengths), at_mean_one(model, *part_sizes_of(likelihood))


def _value_and_gradient(*arguments: Any) -> tuple[tuple[Array, WholeModel], Any]:
    """The log-likelihood with the model's arrays, and the gradient."""
    (value, model), gradient = eqx.filter_value_and_grad(_score, has_aux=True)(*arguments)
    return (value, eqx.filter(model, eqx.is_array)), gradient


def _hessian_products(at: Any, directions: Any, likelihood: Likelihood, model: WholeModel) -> Any:
    gradient = jax.grad(lambda x: _score(x, likelihood, model)[0])
    return jax.vmap(lambda direction: jax.jvp(gradient, (at,), (direction,))[1])(directions)
