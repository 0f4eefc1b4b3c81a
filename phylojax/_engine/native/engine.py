"""Calls the C++ kernel. Every array has a leading batch axis, of length 1 if it is shared."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._engine import blocks, meshes
from phylojax._engine.contract import (
    Parameters,
    Patterns,
    Route,
    Rows,
    Steps,
    Vectors,
    bucket,
    sets_of_states,
)
from phylojax._engine.engine import Engine, Plan, Setup, operand_memory
from phylojax._engine.jax.engine import JaxEngine
from phylojax._engine.native import library, operations
from phylojax._engine.native.runner import NativeRunner, outward_messages
from phylojax._engine.operations import GroupData, Slots
from phylojax._engine.repeats import find_rows
from phylojax._engine.runner import Runner
from phylojax._util import hardware

_POWERS = 24  # of each rate matrix, that the kernel keeps
_BUSY_SPARES = 10  # about so many spare slots of a search hold a row for each pattern
_MOST_KEPT = 2**27  # bytes of rows; see partials.h


class NativeEngine(Engine):
    name = "native"
    plans_share_shapes = True
    is_compiled_by_xla = False
    empty_buffer = staticmethod(operations.empty_buffer)
    run_program = staticmethod(operations.run_program)

    def obstacle(self, platform: str) -> str:
        if platform != "cpu":
            return f"it runs on the CPU, and JAX is using a {platform.upper()}"
        if jnp.result_type(float) != jnp.float64:
            return "it needs 64-bit floats, which are turned off"
        return library.load().problem

    def plan(self, patterns: Patterns, steps: Steps, route: Route, setup: Setup) -> Plan:
        longest = min(max(blocks.part_sizes(patterns)), len(patterns.constant) // setup.shards)
        size = blocks.RowEstimate(patterns, route, setup.itemsize).block_size(longest)
        patterns = blocks.recut(patterns, size, setup.shards)
        by_shard = np.split(patterns.blocks, setup.shards)
        rows = [
            find_rows(patterns.symbols[:, own[0, 1] :], own[:, 2], route.children)
            for own in (by_shard[shard] for shard in meshes.own_shards(setup.mesh))
        ]
        if not setup.padded:
            room = bucket(meshes.largest(setup.mesh, max(len(x.pairs) for x in rows)), 2)
            rows = [
                Rows(x.spans, np.pad(x.pairs, ((0, room - len(x.pairs)), (0, 0)))) for x in rows
            ]
        return Plan(
            setup, patterns, steps, route, meshes.join(setup.mesh, rows), None, setup.shards
        )

    def trace_steps(self, parents: Array, tips: int) -> tuple[Array, Array, Array]:
        library.load()
        shapes = ((tips - 1, 2), np.int32), ((2 * tips - 1,), np.int32), ((), bool)
        results = [jax.ShapeDtypeStruct(*x) for x in shapes]
        call = jax.ffi.ffi_call(library.STEPS_CALL_NAME, results, vmap_method="sequential")
        children, branches, is_tree = call(parents.astype(np.int32))
        return children, branches, is_tree

    def working_memory(self, plan: Plan, parameters: Parameters, order: int, forward: bool) -> int:
        if order > 2 or (forward and parameters.tilts is not None):
            return JaxEngine().working_memory(_dense(plan), parameters, order, forward)
        parts, classes, states = parameters.root.shape[-3:]
        branches, nodes = plan.steps.labels.shape[-1], plan.steps.branches.shape[-1]
        count, width = plan.patterns.blocks.shape[-2], plan.patterns.width
        rates, by_branch = 0, branches * classes * states**2 * 8
        if parameters.matrices is None:
            rates, by_branch = math.prod(parameters.rates.shape[-4:]) * 8, branches * classes * 8
        copies, goes_down = 1 + (forward or order > 1), order > forward
        rows = plan.rows.pairs.shape[-2] // count if plan.rows else math.inf
        rows = min(rows, nodes * width // (1 if plan.rows or parameters.tips is not None else 4))
        row = copies * plan.setup.itemsize * (16 if states <= 4 else states)  # of one pass
        every_pass = rows * row * (-(-classes // 4) if states <= 4 else classes)
        kept = every_pass if every_pass <= _MOST_KEPT else rows * row
        slots = (math.log2(nodes) + 3) * width * row
        per_thread = slots + 2 * copies * _POWERS * rates + 64 * nodes + goes_down * kept
        sums = goes_down * max(count // plan.setup.shards - parts, 0) * (by_branch + rates)
        threads = min(hardware.cores(), count // plan.setup.shards)
        return int(copies * operand_memory(plan, parameters) + sums + per_thread * threads)

    def runner(self, slots: Slots, data: Sequence[GroupData], lengths: np.ndarray) -> Runner:
        return NativeRunner(slots, data, lengths)

    def runner_memory(self, slots: Slots, data: GroupData, plan: Plan) -> float:
        row, count = operations.row_bytes(data.parameters), len(data.weights)
        inward = len(plan.rows.pairs) if plan.rows else 2 * slots.tips * count
        return row * (inward + count * (outward_messages(row * count) + _BUSY_SPARES))

    def evaluate(
        self,
        plan: Plan,
        parameters: Parameters,
        weights: Array | None,
        directions: Sequence[Parameters],
    ) -> Any:
        """The kernel follows one direction. Beyond that, the JAX engine takes over."""
        if len(directions) > (parameters.tilts is None):
            return JaxEngine().evaluate(_dense(plan), parameters, weights, directions)
        logs, gradient, vectors = prune(plan, parameters, weights, *directions)
        if weights is None:
            return logs
        return logs, gradient._replace(tilts=vectors[0] * vectors[2]) if vectors else gradient

    def vectors(self, patterns: Patterns, steps: Steps, parameters: Parameters) -> Vectors:
        weights = jnp.ones(len(patterns.constant), parameters.root.dtype)
        tilts = jnp.zeros((len(steps.branches), len(weights), *parameters.root.shape[-2:]))
        patterns, steps, parameters, weights = jax.tree.map(
            lambda leaf: leaf[None], (patterns, steps, parameters._replace(tilts=tilts), weights)
        )
        logs, _, vectors = prune(Plan(Setup(self), patterns, steps), parameters, weights)
        return Vectors(logs[0], *(by_node[0, :-1] for by_node in vectors))


def _dense(plan: Plan) -> Plan:
    return dataclasses.replace(plan, route=None, rows=None)


def prune(
    plan: Plan,
    parameters: Parameters,
    weights: Float[Array, "batch pattern"] | None,
    direction: Parameters | None = None,
) -> tuple[Array, Any, list[Array]]:
    """The log-likelihoods; with weights, the gradient; and with tilts, the arrays of `Vectors`.

    For a plan without rows, the kernel finds a route and the repeats itself.
    """
    library.load()  # a likelihood may have been unpickled
    patterns, tilts, parameters = plan.patterns, parameters.tilts, parameters._replace(tilts=None)
    if plan.route and plan.rows:
        tree, more = plan.route[:2], [plan.route.flipped, *plan.rows]
    else:
        is_short = patterns.symbols.dtype == np.uint8
        tree, more = plan.steps[:2], [patterns.symbols.astype(np.uint8 if is_short else np.uint16)]
    table = sets_of_states(patterns, parameters)
    operands = *tree, patterns.blocks, patterns.constant, table, plan.steps.labels, *more
    wanted = parameters._replace(rates=None) if plan.setup.holds_rates else parameters
    slopes, structure = jax.tree.flatten(None if weights is None else wanted)
    shapes = [(len(parameters.root), patterns.constant.shape[-1]), *(x.shape for x in slopes)]
    shapes += [] if tilts is None or weights is None else [tilts.shape] * 3
    results = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
    logs, *rest = jax.ffi.ffi_call(library.CALL_NAME, results, vmap_method="sequential")(
        *operands,
        *jax.tree.leaves((parameters, direction, weights)),
        given=_bits(parameters),
        wanted=_bits(() if weights is None else wanted),
        has_rows=plan.rows is not None,
        has_direction=direction is not None,
        single=plan.setup.single,
    )
    gradient = jax.tree.unflatten(structure, rest[: len(slopes)])
    if gradient and plan.setup.holds_rates:
        gradient = gradient._replace(rates=jax.tree.map(jnp.zeros_like, parameters.rates))
    return logs, gradient, rest[len(slopes) :]


def _bits(arrays: Sequence[Any]) -> np.int64:
    return np.int64(sum(1 << k for k, x in enumerate(arrays) if x is not None))
