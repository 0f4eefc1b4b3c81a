"""The log-likelihood as a function of one flat vector."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float

from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.constraints import Constraint
from phylojax._models.model import Model
from phylojax._models.parameters import parameters_of, unconstrain

Vector = Float[np.ndarray, " coordinate"]


class Point(NamedTuple):
    x: Vector
    value: float  # -inf where the likelihood or its gradient is not finite
    gradient: Vector


class Objective:
    """The coordinates are the free branch lengths, then the model's unconstrained parameters."""

    def __init__(
        self,
        likelihood: Likelihood,
        model: Model,
        lengths: Float[np.ndarray, " branch"],
        is_free: Bool[np.ndarray, " branch"],
        sites: int,
    ) -> None:
        self.likelihood, self.model, self.sites = likelihood, model, sites
        self.free = np.flatnonzero(is_free)
        self.branches = len(self.free)
        self._all = np.concatenate([lengths, np.asarray(_coordinates(model))])
        self._used = np.concatenate([self.free, np.arange(len(lengths), len(self._all))])
        self._split = len(lengths)
        self.given: Vector = self._all[self._used]
        self.layout = _layout(model, self.branches)

    def _spread(self, x: Vector, others: np.ndarray) -> np.ndarray:
        full = others.copy()
        full[self._used] = x
        return full

    def __call__(self, x: Vector) -> Point:
        full = self._spread(x, self._all)
        (value, _), gradient = _value_and_gradient(full, self.likelihood, self.model, self._split)
        gradient = np.asarray(gradient, float)[self._used]
        finite = np.isfinite(float(value)) and np.isfinite(gradient).all()
        return Point(x, float(value) if finite else -np.inf, gradient)

    def curvature_along(self, x: Vector, direction: Vector) -> Vector:
        """The exact Hessian times a direction."""
        full, direction = self._spread(x, self._all), self._spread(direction, 0 * self._all)
        product = _hessian_product(full, direction, self.likelihood, self.model, self._split)
        return np.asarray(product, float)[self._used]

    def unpack(self, x: Vector) -> tuple[Model, Float[np.ndarray, " branch"]]:
        full = self._spread(x, self._all)
        (_, model), _ = _value_and_gradient(full, self.likelihood, self.model, self._split)
        return model, full[: self._split]


def _layout(model: Model, first: int) -> list[tuple[Constraint, np.ndarray]]:
    """The constraint of each free parameter, and the positions of its coordinates."""
    constraints = {entry.name: entry.constraint for entry in parameters_of(model)}
    layout = []
    for name, free in sorted(eqx.filter_eval_shape(lambda x: unconstrain(x)[0], model).items()):
        layout.append((constraints[name], first + np.arange(free.size).reshape(free.shape)))
        first += free.size
    return layout


@eqx.filter_jit
def _coordinates(model: Model) -> Float[Array, " coordinate"]:
    return ravel_pytree(unconstrain(model)[0])[0]


def with_coordinates(model: Model, coordinates: Float[Array, " coordinate"]) -> Model:
    free, rebuild = unconstrain(model)
    return rebuild(ravel_pytree(free)[1](coordinates) if free else {})


def _score(full: Any, likelihood: Likelihood, model: Model, split: int) -> tuple[Array, Model]:
    model = with_coordinates(model, full[split:])
    return likelihood(model, full[:split]), model


_value_and_gradient = eqx.filter_jit(eqx.filter_value_and_grad(_score, has_aux=True))


@eqx.filter_jit
def _hessian_product(
    full: Vector, direction: Vector, likelihood: Likelihood, model: Model, split: int
) -> Array:
    gradient = jax.grad(lambda x: _score(x, likelihood, model, split)[0])
    return jax.jvp(gradient, (jnp.asarray(full),), (jnp.asarray(direction),))[1]
