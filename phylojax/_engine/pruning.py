"""The log-likelihood of a plan, on any engine, as a function that JAX can transform."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from phylojax._engine import sharding
from phylojax._engine.contract import Parameters
from phylojax._engine.engine import Plan
from phylojax._engine.primitives import Differentiable, summed
from phylojax._util import hardware
from phylojax._util.errors import InputError


def _evaluate(
    plan: Plan, parameters: Parameters, weights: Array | None, directions: Sequence[Parameters]
) -> Any:
    order = len(directions) + (weights is not None)
    needed = plan.setup.engine.working_memory(plan, parameters, order, forward=bool(directions))
    if needed > (available := hardware.memory()):
        raise InputError(
            f"This likelihood needs about {needed / 2**30:.3g} GiB, but its device has "
            f"{available / 2**30:.3g}. Use dtype='float32', fewer rate categories or a mesh of "
            "more devices. Second derivatives, and trees that change inside jit, need the most."
        )
    return sharding.evaluate(plan, parameters, weights, directions)


pattern_log_likelihoods = Differentiable(
    _evaluate, lambda plan, _: plan.patterns.constant.shape[-1:]
)


def _weighted_sum(weights: Array, values: Array) -> Float[Array, ""]:
    return jnp.vdot(
        weights, jnp.where((weights == 0) & (values == -jnp.inf), 0, values), precision="highest"
    )


@jax.custom_jvp
def log_likelihood(
    plan: Plan, parameters: Parameters, weights: Float[Array, " pattern"]
) -> Float[Array, ""]:
    """The weighted sum over patterns. Its value and gradient take one call of the engine."""
    return _weighted_sum(weights, pattern_log_likelihoods(plan, parameters))


@functools.partial(log_likelihood.defjvp, symbolic_zeros=True)
def _log_likelihood_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    values, gradient = pattern_log_likelihoods.with_gradient(*primals)
    total = _weighted_sum(primals[2], values)
    pairs = zip(*map(jax.tree.leaves, ((gradient, values), tangents[1:])), strict=True)
    zero = jax.custom_derivatives.SymbolicZero
    terms = [(slope * tangent).sum() for slope, tangent in pairs if not isinstance(tangent, zero)]
    return total, summed(terms, total)
