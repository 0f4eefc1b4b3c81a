"""The log-likelihood as a function of one flat vector."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Integer

from phylojax._likelihood.for_searches import is_compiled_by_xla
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.fixing import unconstrain
from phylojax._models.lowering import part_rates
from phylojax._models.model import Model
from phylojax._models.named_parameters import Parameter, parameters_of
from phylojax._models.parameters import fixed_names, shape_of
from phylojax._models.partitioned import Partitioned, has_free_rates, with_rate_array
from phylojax._models.rates import FreeRates
from phylojax._util.jit import quick_jit

Vector = Float[np.ndarray, " coordinate"]
WholeModel = Model | Partitioned
# For some parameters, a number for each unconstrained value: like ones are tied, and -1 is held.
Ties = Mapping[str, Integer[np.ndarray, " value"]]


class Point(NamedTuple):
    x: Vector
    value: float  # -inf where the likelihood or its gradient is not finite
    gradient: Vector


class Slot(NamedTuple):
    """Where a free parameter lies among the coordinates."""

    entry: Parameter
    positions: Integer[np.ndarray, "..."]


class Objective:
    """The log-likelihood and its gradient at the free lengths and the unconstrained parameters.

    Ties are applied outside the compiled code, so all special cases of one model share that code.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        model: WholeModel,
        lengths: Float[np.ndarray, "*part branch"],
        is_free: Bool[np.ndarray, "*part branch"],
        ties: Ties | None = None,
    ) -> None:
        self.likelihood, self.model, self.shape, self.ties = likelihood, model, lengths.shape, ties
        jit: Any = eqx.filter_jit if is_compiled_by_xla(likelihood) else quick_jit
        self._evaluate = jit(_value_and_gradient)
        # Relative to the value. With wider sums, the errors of single patterns mostly cancel.
        self.rounding = float(
            max(30 * jnp.finfo(jnp.result_type(float)).eps, jnp.finfo(likelihood.dtype).eps)
        )
        sizes = np.array(likelihood.part_sizes, float)
        self.free, self.total_sites = np.flatnonzero(is_free), sizes.sum()
        self.branches, self.held_lengths = len(self.free), lengths[~is_free]
        by_length = sizes[:, None] if lengths.ndim > 1 else self.total_sites
        self.sites = np.broadcast_to(by_length, lengths.shape).ravel()[self.free]

        images = dict(sorted(jax.device_get(quick_jit(_images)(model)).items()))
        self._all = np.concatenate([lengths.ravel(), *(x.ravel() for x in images.values())])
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
        source = np.concatenate(sources)
        self._used, self._source = np.flatnonzero(source >= 0), source[source >= 0]
        self.given: Vector = np.empty(first)
        self.given[self._source] = self._all[self._used]

    def _spread(self, x: Vector, others: np.ndarray) -> np.ndarray:
        full = others.copy()
        full[self._used] = x[self._source]
        return full

    def _collect(self, gradient: Array) -> Vector:
        return np.bincount(
            self._source, np.asarray(gradient, float)[self._used], len(self.given)
        ).astype(float)

    def __call__(self, x: Vector) -> Point:
        full = self._spread(x, self._all)
        (value, _), gradient = self._evaluate(full, self.likelihood, self.model, self.shape)
        gradient = self._collect(gradient)
        finite = np.isfinite(float(value)) and np.isfinite(gradient).all()
        return Point(x, float(value) if finite else -np.inf, gradient)

    def curvature_along(self, x: Vector, direction: Vector) -> Vector:
        """The exact Hessian times a direction."""
        full, direction = self._spread(x, self._all), self._spread(direction, 0 * self._all)
        return self._collect(
            _hessian_product(full, direction, self.likelihood, self.model, self.shape)
        )

    def unpack(self, x: Vector) -> tuple[WholeModel, Float[np.ndarray, "*part branch"]]:
        full = self._spread(x, self._all)
        (_, model), _ = self._evaluate(full, self.likelihood, self.model, self.shape)
        return eqx.combine(model, self.model), full[: np.prod(self.shape)].reshape(self.shape)


def _images(model: WholeModel) -> dict[str, Array]:
    return unconstrain(model)[0]


def with_coordinates(model: WholeModel, coordinates: Float[Array, " coordinate"]) -> WholeModel:
    free, rebuild = unconstrain(model)
    return rebuild(ravel_pytree(free)[1](coordinates) if free else {})


def at_mean_one(model: WholeModel, likelihood: Likelihood) -> WholeModel:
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
        rates = part_rates(model, likelihood.part_names, jnp.array(likelihood.part_sizes, float))
        return with_rate_array(model, rates)
    return model


def _score(
    full: Any, likelihood: Likelihood, model: WholeModel, shape: tuple[int, ...]
) -> tuple[Array, WholeModel]:
    lengths, coordinates = jnp.split(full, [math.prod(shape)])
    model = with_coordinates(model, coordinates)
    return likelihood(model, lengths.reshape(shape)), at_mean_one(model, likelihood)


def _value_and_gradient(*arguments: Any) -> tuple[tuple[Array, WholeModel], Array]:
    """The log-likelihood with the model's arrays, and the gradient."""
    (value, model), gradient = eqx.filter_value_and_grad(_score, has_aux=True)(*arguments)
    return (value, eqx.filter(model, eqx.is_array)), gradient


@eqx.filter_jit
def _hessian_product(
    full: Vector,
    direction: Vector,
    likelihood: Likelihood,
    model: WholeModel,
    shape: tuple[int, ...],
) -> Array:
    gradient = jax.grad(lambda x: _score(x, likelihood, model, shape)[0])
    return jax.jvp(gradient, (jnp.asarray(full),), (jnp.asarray(direction),))[1]
