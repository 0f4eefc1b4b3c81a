"""Chooses an engine, and runs batches of problems on it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._engine import memory, meshes, sharding
from phylojax._engine.contract import Parameters, Vectors
from phylojax._engine.cuda import library as cuda_library
from phylojax._engine.cuda import sweep as cuda
from phylojax._engine.jax import sweep as tiled
from phylojax._engine.jax import underflow
from phylojax._engine.jax.evaluation import Evaluation
from phylojax._engine.jax.exponential import Exponential
from phylojax._engine.native import library
from phylojax._engine.native import plan as native_plan
from phylojax._engine.native import sweep as native
from phylojax._engine.patterns import block_of, select
from phylojax._engine.plan import Plan, Setup
from phylojax._engine.steps import as_route
from phylojax._util import hardware
from phylojax._util.errors import InputError, one_of, warn

ENGINES = ("auto", "jax", "native", "cuda")

# A Hessian is a batch of as many sweeps as there are parameters. They run a few at a time.
_BYTES_AT_ONCE = 2**33


def choose(engine: str, dtype: Any = None, mesh: Any = None) -> Setup:
    one_of(engine, ENGINES, "engine")
    mesh = meshes.checked(mesh)
    platform = hardware.platform() if mesh is None else mesh.devices.flat[0].platform
    compiled = "cuda" if platform == "gpu" else "native"
    obstacle = obstacle_to(compiled if engine == "auto" else engine, platform)
    if obstacle and engine != "auto":
        raise InputError(f"The {engine} engine is not available: {obstacle}. Use the engine 'jax'.")
    if obstacle and obstacle == library.load().problem:
        _warn_once(f"phylojax is using its slower JAX engine, not the native one: {obstacle}.")
    if engine == "auto":
        engine = "jax" if obstacle else compiled
    return Setup(engine, _is_single(dtype), mesh)


def obstacle_to(engine: str, platform: str) -> str:
    """Why it cannot run there, or nothing."""
    if engine == "jax":
        return ""
    if engine == "cuda":
        return cuda_library.obstacle(platform)
    if platform != "cpu":
        return f"it runs on the CPU, and JAX is using a {platform.upper()}"
    if jnp.result_type(float) != jnp.float64:
        return "it needs 64-bit floats, which are turned off"
    return library.load().problem


def _is_single(dtype: Any) -> bool:
    widest = np.dtype(jnp.result_type(float))
    try:
        name = widest.name if dtype is None else np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in ("float32", "float64"):
        raise InputError(f"The dtype must be 'float64' or 'float32', not {name:.40}.")
    if np.dtype(name).itemsize > widest.itemsize:
        raise InputError("64-bit floats are turned off. Unset JAX_ENABLE_X64, or leave dtype out.")
    return name == "float32"


@functools.cache
def _warn_once(message: str) -> None:
    warn(message, RuntimeWarning)


def evaluate(
    plan: Plan, parameters: Parameters, weights: Array | None, directions: Sequence[Parameters]
) -> Any:
    """The primitives of derivatives.py: the values, with the gradient if there are weights."""
    order = len(directions) + (weights is not None)
    memory.check(memory.working(plan, parameters, order, forward=bool(directions)))
    return sharding.run(_evaluate_piece, plan, parameters, weights, directions)


def _evaluate_piece(
    plan: Plan, parameters: Parameters, weights: Array | None, directions: Sequence[Parameters]
) -> Any:
    if plan.setup.engine == "native" and not directions:
        rows = plan.rows or jax.vmap(native_plan.dense)(plan.patterns)
        route = plan.route or as_route(plan.steps)
        problem = native.Problem(plan.patterns, route, rows, plan.steps.labels)
        if weights is None:
            return native.values(problem, parameters, plan.setup.single)
        return native.gradient(problem, parameters, weights, plan.setup.single)
    function = _evaluate_blocks if memory.takes_blocks_in_turn(parameters) else _evaluate_one
    return _map(function, plan, parameters, weights, directions)


def _evaluate_one(
    plan: Plan, parameters: Parameters, weights: Array | None, directions: Sequence[Parameters]
) -> Any:
    def own(at: Parameters) -> Any:
        walk = cuda.Walk if plan.setup.engine == "cuda" and not directions else tiled.Walk
        found = Evaluation(plan, walk(plan), at)
        logs, gradient, _ = underflow.results(found, weights, is_differentiated=bool(directions))
        return logs if weights is None else (logs, gradient)

    function: Callable[[Parameters], Any] = own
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
        own = plan.on_other(select(patterns, chosen))
        at, along = jax.tree.map(lambda leaf: leaf[part, None], (parameters, directions))
        shares = None if weights is None else jnp.where(offsets < size, weights[chosen], 0)
        return _evaluate_one(own, at, shares, along)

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
    at_once = _batch_size(plan, parameters)
    if len(plan.steps.children) == 1:
        return jax.lax.map(
            lambda item: function(first(plan), *item), (parameters, *others), batch_size=at_once
        )
    return jax.lax.map(
        lambda item: function(*item), (plan, parameters, *others), batch_size=at_once
    )


def _batch_size(plan: Plan, parameters: Parameters) -> int | None:
    if hardware.platform() == "cpu":
        return None
    room = min(hardware.memory() / 4, _BYTES_AT_ONCE)
    return int(np.clip(room // memory.working(plan, parameters, order=2), 1, len(parameters.rates)))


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
    patterns = select(plan.patterns, chosen)
    parameters = jax.tree.map(lambda leaf: jax.lax.stop_gradient(leaf)[part, None], parameters)
    weights: Float[Array, " chosen"] = jnp.ones(len(chosen), parameters.root.dtype)
    if plan.setup.engine != "native":
        own = Plan(Setup("jax"), patterns, plan.steps)
        found = Evaluation(own, tiled.Walk(own), parameters)
        logs, _, by_node = underflow.results(found, weights, by_node=True)
        return Vectors(logs, *by_node or ())
    rows, labels = native_plan.dense(patterns), plan.steps.labels
    operands = native.Problem(patterns, as_route(plan.steps), rows, labels), parameters, weights
    return jax.tree.map(
        lambda leaf: leaf[0], native.vectors(*jax.tree.map(lambda leaf: leaf[None], operands))
    )
