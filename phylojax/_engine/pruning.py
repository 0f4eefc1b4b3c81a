"""The log-likelihood of a plan, on any engine, as a function that JAX can transform."""

import dataclasses
import functools
import itertools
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
            "more devices. Higher derivatives need the most."
        )
    return sharding.evaluate(plan, parameters, weights, directions)


def _narrow(plan: Plan, is_read: Parameters) -> Plan:
    setup = dataclasses.replace(plan.setup, holds_rates=not is_read.rates)
    return dataclasses.replace(plan, setup=setup)


pattern_log_likelihoods = Differentiable(
    _evaluate, lambda plan, _: plan.patterns.constant.shape[-1:], _narrow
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
    (plan, parameters, weights), changes = primals, jax.tree.leaves(tangents[1:])
    moves = [not isinstance(x, jax.custom_derivatives.SymbolicZero) for x in changes]
    values, gradient = pattern_log_likelihoods.with_gradient(plan, parameters, weights, moves[:-1])
    total = _weighted_sum(weights, values)
    pairs = zip(jax.tree.leaves((gradient, values)), changes, strict=True)
    terms = [(slope * change).sum() for slope, change in itertools.compress(pairs, moves)]
    return total, summed(terms, total)
