"""Chooses an engine, and runs batches of problems on it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._errors import InputError, one_of, warn
from phylojax._pruning.contract import Parameters, Vectors
from phylojax._pruning.native import library
from phylojax._pruning.native import plan as native_plan
from phylojax._pruning.native import sweep as native
from phylojax._pruning.patterns import block_of, select
from phylojax._pruning.plan import Plan
from phylojax._pruning.tiled import plan as tiled_plan
from phylojax._pruning.tiled import sweep as tiled
from phylojax._pruning.tiled.exponential import Exponential

ENGINES = ("auto", "jax", "native")

# A Hessian is a batch of as many sweeps as there are parameters. They run a few at a time.
_CELLS_AT_ONCE = 2**26
# With more transition probabilities than this in all parts, the JAX engine takes blocks in turn.
_MATRIX_CELLS_AT_ONCE = 2**23


def choose(engine: str) -> str:
    one_of(engine, ENGINES, "engine")
    if engine == "jax":
        return engine
    if jax.default_backend() != "cpu":
        obstacle = f"it runs on the CPU, and JAX is using a {jax.default_backend().upper()}"
    elif jnp.result_type(float) != jnp.float64:
        obstacle = "it needs 64-bit floats, which are turned off"
    elif (obstacle := library.load().problem) and engine == "auto":
        _warn_once(f"phylojax is using its slower JAX engine, not the native one: {obstacle}.")
    if obstacle and engine == "native":
        raise InputError(f"The native engine is not available: {obstacle}. Use the engine 'jax'.")
    return "jax" if obstacle else "native"


@functools.cache
def _warn_once(message: str) -> None:
    warn(message, RuntimeWarning)


def evaluate(
    plan: Plan, parameters: Parameters, weights: Array | None, directions: Sequence[Parameters]
) -> Any:
    """The primitives of derivatives.py: the values, with the gradient if there are weights."""
    if plan.engine == "native" and not directions:
        rows = plan.native_rows or jax.vmap(native_plan.dense)(plan.patterns)
        problem = plan.patterns, plan.steps, rows
        if weights is None:
            return native.values(problem, parameters)
        return native.gradient(problem, parameters, weights)
    many = parameters.times[0].size * parameters.rates.shape[-1] ** 2 > _MATRIX_CELLS_AT_ONCE
    function = _evaluate_blocks if many and parameters.times.shape[1] > 1 else _evaluate_tiled
    return _map(function, plan, parameters, weights, directions)


def _evaluate_tiled(
    plan: Plan, parameters: Parameters, weights: Array | None, directions: Sequence[Parameters]
) -> Any:
    rows = plan.tiled_rows or tiled_plan.dense(plan.patterns, plan.steps)
    problem = plan.patterns, plan.steps, rows
    function: Callable[[Parameters], Any] = functools.partial(tiled.values, problem)
    if weights is not None:
        function = functools.partial(tiled.gradient, problem, weights=weights)
    for direction in directions:
        function = functools.partial(_along, function, direction)
    return function(parameters)


def _evaluate_blocks(
    plan: Plan, parameters: Parameters, weights: Array | None, directions: Sequence[Parameters]
) -> Any:
    patterns, offsets = plan.patterns, np.arange(plan.patterns.width, dtype=np.int32)

    def of_block(block: Integer[Array, "3"]) -> Any:
        part, first, size = block
        chosen = first + jnp.minimum(offsets, size - 1)
        own = Plan(plan.engine, select(patterns, jnp.zeros_like(part), chosen), plan.steps)
        at, along = jax.tree.map(lambda leaf: leaf[part, None], (parameters, directions))
        shares = None if weights is None else jnp.where(offsets < size, weights[chosen], 0)
        return _evaluate_tiled(own, at, shares, along)

    found, block = jax.lax.map(of_block, patterns.blocks), block_of(patterns)
    places = block, jnp.arange(len(block)) - patterns.blocks[block, 1]
    if weights is None:
        return found[places]
    parts = patterns.blocks[:, 0], len(parameters.root)
    return found[0][places], Parameters(*(jax.ops.segment_sum(x[:, 0], *parts) for x in found[1]))


def _along(function: Callable[[Parameters], Any], direction: Parameters, at: Parameters) -> Any:
    return jax.jvp(function, (at,), (direction,))[1]


def _map(function: Callable[..., Any], plan: Plan, parameters: Parameters, *others: Any) -> Any:
    """Maps over the batch: side by side on an accelerator, and in turn on a CPU, for its cache."""

    def first(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[0], tree)

    batch = len(parameters.rates)
    if batch == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(*first((plan, parameters, *others))))
    rows = math.prod(
        (plan.tiled_rows.sources if plan.tiled_rows else plan.patterns.symbols).shape[1:]
    )
    cells = rows * math.prod(parameters.root.shape[-2:])
    at_once = (
        None if jax.default_backend() == "cpu" else min(batch, max(1, _CELLS_AT_ONCE // cells))
    )
    if len(plan.steps.children) == 1:
        return jax.lax.map(
            lambda item: function(first(plan), *item), (parameters, *others), batch_size=at_once
        )
    return jax.lax.map(
        lambda item: function(*item), (plan, parameters, *others), batch_size=at_once
    )


def matrices(
    parameters: Parameters, labels: Integer[Array, " branch"]
) -> Float[Array, "part branch class state state"]:
    """The transition matrices, for uses other than pruning."""
    return Exponential(parameters.rates, parameters.times, labels).matrices


def vectors(
    plan: Plan, parameters: Parameters, part: Integer[Array, ""], chosen: Integer[Array, " chosen"]
) -> Vectors:
    """The inside and outside vectors of some patterns of one part, by node of `plan.steps`.

    They are large, so callers take a block of patterns at a time. They are not differentiable.
    """
    patterns = select(plan.patterns, jnp.zeros_like(part), chosen)
    parameters = jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf)[part, None], parameters)
    weights: Float[Array, " chosen"] = jnp.ones(len(chosen), parameters.root.dtype)
    if plan.engine != "native":
        return tiled.vectors(
            (patterns, plan.steps, tiled_plan.dense(patterns, plan.steps)), parameters, weights
        )
    operands = (patterns, plan.steps, native_plan.dense(patterns)), parameters, weights
    return jax.tree.map(
        lambda leaf: leaf[0], native.vectors(*jax.tree.map(lambda leaf: leaf[None], operands))
    )
