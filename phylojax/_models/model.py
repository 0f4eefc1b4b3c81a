"""A whole model, and the one form to which every model lowers."""

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from phylojax._errors import InputError
from phylojax._models import parameters
from phylojax._models.gamma import Gamma
from phylojax._models.parameters import AbstractParameterised, parameter
from phylojax._models.substitution import AbstractSubstitution


class Model(AbstractParameterised):
    """A substitution process, with the variation of its rate across sites.

    It is scaled so that a branch of length 1 has one expected substitution per site.

    Args:
        substitution: Such as `HKY()`, `GTR()`, or your own `AbstractSubstitution`.
        rates: `Gamma()`, or None for one rate.
        invariant: The proportion of sites that never change, or None for no such class.
    """

    substitution: AbstractSubstitution
    rates: Gamma | None = None
    invariant: Float[Array, ""] | None = parameter("proportion", default=None, shape=())

    def __post_init__(self) -> None:
        if not isinstance(self.substitution, AbstractSubstitution):
            raise InputError(
                f"A Model starts with a substitution model, such as HKY(), not "
                f"{self.substitution!r:.60}. To make one from its spelling, use parse_model."
            )
        if not isinstance(self.rates, Gamma | None):
            raise InputError(f"A Model's rates must be Gamma(...) or None, not {self.rates!r:.60}.")


def as_model(model: Any) -> Model:
    """Python floats, as in a dict or from `tree_at`, become arrays, or jit would bake them in."""
    if isinstance(model, AbstractSubstitution):
        model = Model(model)
    if not isinstance(model, Model):
        raise InputError(
            f"Expected a Model, not {model!r:.60}. To make one from its spelling, use parse_model."
        )
    return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, float) else x, model)


class Lowered(NamedTuple):
    """A mixture of classes, with mean rate 1. The classes divide evenly among the components."""

    rate_matrices: Float[Array, "component label state state"]  # with zero diagonals
    rates: Float[Array, " class"]  # these carry the scale
    root: Float[Array, "class state"]  # the class's weight times its root frequencies
    invariant: Float[Array, " state"]  # the same for sites that never change
    valid: Bool[Array, ""]


def lower(model: Model) -> Lowered:
    name = type(model.substitution).__name__
    if callable(model.substitution.frequencies) or not callable(model.substitution.rate_matrix):
        raise InputError(
            f"In {name}, `frequencies` must be a field or a property, and `rate_matrix` a method."
        )
    frequencies = jnp.asarray(model.substitution.frequencies, float)
    matrix = jnp.asarray(model.substitution.rate_matrix(), float)
    if frequencies.ndim != 1 or matrix.shape != frequencies.shape * 2:
        raise InputError(
            f"{name} has frequencies of shape {frequencies.shape} and a rate matrix of shape "
            f"{matrix.shape}. For n states, they must be (n,) and (n, n)."
        )
    matrix = jnp.where(np.eye(len(matrix), dtype=bool), 0, matrix)
    conditions = [*parameters.conditions(model), matrix >= 0, frequencies >= 0]
    frequencies = frequencies / frequencies.sum()
    variable = 1.0 if model.invariant is None else 1 - model.invariant
    rates = weights = jnp.ones(1)
    if model.rates is not None:
        rates, weights = model.rates.category_rates, model.rates.category_weights
    mean_rate = (frequencies[:, None] * matrix).sum()  # zero if there is only one state
    return Lowered(
        rate_matrices=matrix[None, None],
        rates=rates / (variable * jnp.where(mean_rate == 0, 1, mean_rate)),
        root=variable * weights[:, None] * frequencies[None, :],
        invariant=jnp.zeros(len(matrix))
        if model.invariant is None
        else model.invariant * frequencies,
        valid=_all(conditions),
    )


def _all(conditions: list[Bool[Array, "..."]]) -> Bool[Array, ""]:
    """As one reduction, since XLA compiles a kernel for each."""
    size = max(condition.size for condition in conditions)
    padded = (jax.lax.pad(x.ravel(), True, [(0, size - x.size, 0)]) for x in conditions)
    return functools.reduce(operator.and_, padded).all()


def is_reversible(model: Model) -> bool:
    """Whether it is in detailed balance at its root frequencies, so the root is immaterial."""
    substitution = model.substitution
    flux = np.asarray(substitution.frequencies)[:, None] * np.asarray(substitution.rate_matrix())
    return np.allclose(flux, flux.T, rtol=1e3 * np.finfo(flux.dtype).eps, atol=0)
