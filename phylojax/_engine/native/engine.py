"""Calls the C++ kernel. Every array has a leading batch axis, of length 1 if it is shared."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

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
from phylojax._engine.jax.tiles import rows_and_tiles
from phylojax._engine.native import library, operations
from phylojax._engine.patterns import block_of
from phylojax._engine.repeats import check_count, find_rows
from phylojax._util import hardware
from phylojax._util.errors import InputError
from phylojax._util.jit import map_members

_POWERS = 24  # of each rate matrix, that the kernel keeps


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
        """Unless it is to be padded, the plan has tiles too, for higher derivatives in JAX."""
        longest = min(max(blocks.part_sizes(patterns)), len(patterns.constant) // setup.shards)
        size = blocks.RowEstimate(patterns, route, setup.itemsize).block_size(longest)
        patterns = blocks.recut(patterns, size, setup.shards)
        if setup.padded:
            found = find_rows(patterns.symbols, patterns.blocks[:, 2], route.children)
            return Plan(setup, patterns, steps, route, found)
        rows, tiles, most = rows_and_tiles(patterns, route, setup, setup.shards, False)
        rows = [
            Rows(spans, np.pad(pairs, ((0, bucket(most, 2) - len(pairs)), (0, 0))))
            for spans, pairs in rows
        ]
        joined = meshes.join(setup.mesh, rows), meshes.join(setup.mesh, tiles)
        return Plan(setup, patterns, steps, route, *joined, setup.shards)

    def with_repeats(self, plan: Plan) -> Plan:
        """Finding the repeats costs about one dense gradient, and speeds up all that follow."""
        patterns, steps = plan.patterns, plan.steps
        nodes, count = len(steps.branches), len(patterns.constant)
        check_count(nodes * count)
        library.load()
        shapes = steps.children.shape, (nodes,), (len(patterns.blocks), nodes, 2)
        results = [jax.ShapeDtypeStruct(shape, np.int32) for shape in shapes]
        results.append(jax.ShapeDtypeStruct((nodes * count, 2), np.uint16))
        call = jax.ffi.ffi_call(library.PLAN_CALL_NAME, results, vmap_method="sequential")
        children, branches, *rows = call(
            *steps[:2], patterns.symbols.astype(np.uint16), patterns.blocks
        )
        route = _unrouted(Steps(children, branches, steps.labels))
        return dataclasses.replace(plan, route=route, rows=Rows(*rows), tiles=None)

    def working_memory(self, plan: Plan, parameters: Parameters, order: int, forward: bool) -> int:
        if order > 1 or forward:
            return JaxEngine().working_memory(_for_jax(plan), parameters, order, forward)
        parts, classes, states = parameters.root.shape[-3:]
        branches, nodes = plan.steps.labels.shape[-1], plan.steps.branches.shape[-1]
        count, width = plan.patterns.blocks.shape[-2], plan.patterns.width
        rates, by_branch = 0, branches * classes * states**2 * 8
        if parameters.matrices is None:
            rates, by_branch = math.prod(parameters.rates.shape[-4:]) * 8, branches * classes * 8
        rows = min(plan.rows.pairs.shape[-2] // count if plan.rows else math.inf, nodes * width)
        row = (
            max(states, 4)
            * plan.setup.itemsize
            * (-(-classes // 4) * 4 if states <= 4 else classes)
        )
        slots = (math.log2(nodes) + 3) * width * row / (1 if states <= 4 else classes)
        per_thread = slots + 2 * _POWERS * rates + 64 * nodes + order * rows * row
        sums = order * max(count // plan.setup.shards - parts, 0) * (by_branch + rates)
        threads = min(hardware.cores(), count // plan.setup.shards)
        return int(operand_memory(plan, parameters) + sums + per_thread * threads)

    def evaluate(
        self,
        plan: Plan,
        parameters: Parameters,
        weights: Array | None,
        directions: Sequence[Parameters],
    ) -> Any:
        if directions:
            return JaxEngine().evaluate(_for_jax(plan), parameters, weights, directions)
        rows = plan.rows or _dense_rows(plan.patterns, parameters.tips is not None)
        data = KernelPlan(
            plan.patterns, plan.route or _unrouted(plan.steps), rows, plan.steps.labels
        )
        logs, gradient, vectors = prune(data, parameters, weights, plan.setup.single)
        if weights is None:
            return logs
        return logs, gradient._replace(tilts=vectors[0] * vectors[2]) if vectors else gradient

    def vectors(self, patterns: Patterns, steps: Steps, parameters: Parameters) -> Vectors:
        weights = jnp.ones(len(patterns.constant), parameters.root.dtype)
        tilts = jnp.zeros((len(steps.branches), len(weights), *parameters.root.shape[-2:]))
        patterns, steps, parameters, weights = jax.tree.map(
            lambda leaf: leaf[None], (patterns, steps, parameters._replace(tilts=tilts), weights)
        )
        rows = _dense_rows(patterns, parameters.tips is not None)
        data = KernelPlan(patterns, _unrouted(steps), rows, steps.labels)
        logs, _, vectors = prune(data, parameters, weights)
        return Vectors(logs[0], *(by_node[0, :-1] for by_node in vectors))


def _for_jax(plan: Plan) -> Plan:
    """Without tiles, the JAX engine takes the plan as a dense one."""
    return plan if plan.tiles else dataclasses.replace(plan, route=None, rows=None)


class KernelPlan(NamedTuple):
    patterns: Patterns
    route: Route
    rows: Rows
    labels: Integer[Array, " branch"]


def prune(
    plan: KernelPlan,
    parameters: Parameters,
    weights: Float[Array, "batch pattern"] | None,
    single: bool = False,
) -> tuple[Array, Any, list[Array]]:
    """The log-likelihoods; with weights, the gradient; and with tilts, the arrays of `Vectors`."""
    patterns, route, rows, labels = plan
    library.load()  # a likelihood may have been unpickled
    tilts, parameters = parameters.tilts, parameters._replace(tilts=None)
    inputs, structure = jax.tree.flatten(parameters)
    table = sets_of_states(patterns, parameters)
    operands = [*route, patterns.blocks, *rows, patterns.constant, table, labels, *inputs]
    shapes: list[tuple[int, ...]] = [(len(parameters.root), patterns.constant.shape[-1])]
    if weights is not None:
        operands.append(weights)
        shapes += [x.shape for x in inputs] + ([] if tilts is None else [tilts.shape] * 3)
    results = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
    call = jax.ffi.ffi_call(library.CALL_NAME, results, vmap_method="sequential")
    given = sum(1 << k for k, x in enumerate(parameters) if x is not None)
    logs, *more = call(*operands, given=np.int64(given), single=single)
    gradient = jax.tree.unflatten(structure, more[: len(inputs)]) if more else None
    return logs, gradient, more[len(inputs) :]


def _unrouted(steps: Steps) -> Route:
    """The steps as a route from the tree's own root, which needs no tip for the prior."""
    return Route(steps.children, steps.branches, jnp.zeros(steps.labels.shape, bool))


def _dense_rows(patterns: Patterns, has_free_tips: bool) -> Rows:
    """One row for each pattern at every node, whatever the tree. The arrays have a batch axis."""
    tips, count = patterns.symbols.shape[1:]
    check_count((tips + 1) * count)
    if patterns.width > 2**16:
        raise InputError(f"A block holds at most 65,536 patterns, not {patterns.width:,}.")

    def of_member(patterns: Patterns) -> Rows:
        _, firsts, sizes = patterns.blocks.T
        # Inner nodes pair each row with the same row of their children, so they share one list.
        listed = 0 if has_free_tips else tips
        lists = np.minimum(np.arange(2 * tips - 1, dtype=np.int32), listed)
        spans = jnp.broadcast_arrays(firsts[:, None] + lists[None, :] * count, sizes[:, None])
        within = (jnp.arange(count) - firsts[block_of(patterns)]).astype(np.uint16)
        symbols = patterns.symbols[:listed].ravel().astype(np.uint16)
        sides = [jnp.concatenate([x, within]) for x in (symbols, jnp.zeros_like(symbols))]
        return Rows(jnp.stack(spans, axis=-1), jnp.stack(sides, axis=-1))

    return map_members(of_member, [patterns], at_once=2**30)
