"""Calls the C++ kernel. Every array has a leading batch axis, of length 1 in a shared plan."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._engine import blocks, meshes
from phylojax._engine.contract import Parameters, Patterns, Route, Rows, Steps, Vectors, bucket
from phylojax._engine.engine import Engine, Plan, Setup, operand_memory
from phylojax._engine.jax.engine import JaxEngine
from phylojax._engine.jax.tiles import rows_and_tiles
from phylojax._engine.native import library, operations
from phylojax._engine.patterns import block_of
from phylojax._engine.repeats import check_count
from phylojax._util import hardware
from phylojax._util.errors import InputError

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
        """The plan has unfilled tiles too, on which the JAX engine takes higher derivatives."""
        longest = min(max(blocks.part_sizes(patterns)), len(patterns.constant) // setup.shards)
        size = blocks.RowEstimate(patterns, route, setup.itemsize).block_size(longest)
        patterns = blocks.recut(patterns, size, setup.shards)
        rows, tiles, most = rows_and_tiles(patterns, route, setup.mesh, setup.shards, False)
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
            return JaxEngine().working_memory(plan, parameters, order, forward)
        _, branches, classes = parameters.times.shape[-3:]
        states, nodes = parameters.rates.shape[-1], plan.steps.branches.shape[-1]
        count, width = plan.patterns.blocks.shape[-2], plan.patterns.width
        rates = math.prod(parameters.rates.shape[-4:]) * 8
        rows = plan.rows.pairs.shape[-2] // count if plan.rows else nodes * width
        row = (
            max(states, 4)
            * plan.setup.itemsize
            * (-(-classes // 4) * 4 if states <= 4 else classes)
        )
        slots = (math.log2(nodes) + 3) * width * row / (1 if states <= 4 else classes)
        per_thread = slots + 2 * _POWERS * rates + 64 * nodes + order * rows * row
        sums = order * count // plan.setup.shards * (branches * classes * 8 + rates)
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
            return JaxEngine().evaluate(plan, parameters, weights, directions)
        rows = plan.rows or jax.vmap(_dense_rows)(plan.patterns)
        data = KernelPlan(
            plan.patterns, plan.route or _unrouted(plan.steps), rows, plan.steps.labels
        )
        logs, *gradient = prune(data, parameters, weights, plan.setup.single)
        return logs if weights is None else (logs, Parameters(*gradient))

    def vectors(self, patterns: Patterns, steps: Steps, parameters: Parameters) -> Vectors:
        data = KernelPlan(patterns, _unrouted(steps), _dense_rows(patterns), steps.labels)
        weights = jnp.ones(len(patterns.constant), parameters.root.dtype)
        shape = (1, len(steps.branches), len(weights), *parameters.root.shape[-2:])
        data, parameters, weights = jax.tree.map(
            lambda leaf: leaf[None], (data, parameters, weights)
        )
        logs, *results = prune(data, parameters, weights, more=[shape] * 3)
        return Vectors(logs[0], *(by_node[0, :-1] for by_node in results[len(parameters) :]))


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
    more: Sequence[tuple[int, ...]] = (),
) -> list[Array]:
    """The log-likelihoods; with weights, the gradient; and then results of the `more` shapes."""
    patterns, route, rows, labels = plan
    library.load()  # a likelihood may have been unpickled
    operands = [
        *route,
        patterns.blocks,
        *rows,
        patterns.constant,
        patterns.table,
        labels,
        *parameters,
    ]
    shapes: list[tuple[int, ...]] = [(len(parameters.rates), patterns.constant.shape[-1])]
    if weights is not None:
        operands.append(weights)
        shapes += [*(x.shape for x in parameters), *more]
    results = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
    call = jax.ffi.ffi_call(library.CALL_NAME, results, vmap_method="sequential")
    return list(call(*operands, single=single))


def _unrouted(steps: Steps) -> Route:
    """The steps as a route from the tree's own root, which needs no tip for the prior."""
    return Route(steps.children, steps.branches, jnp.zeros(steps.labels.shape, bool))


def _dense_rows(patterns: Patterns) -> Rows:
    """One row for each pattern at every node, whatever the tree."""
    tips, count = patterns.symbols.shape
    check_count((tips + 1) * count)
    if patterns.width > 2**16:
        raise InputError(f"A block holds at most 65,536 patterns, not {patterns.width:,}.")
    _, firsts, sizes = patterns.blocks.T
    # All inner nodes pair each row with the same row of their children, so they share one list.
    lists = np.minimum(np.arange(2 * tips - 1, dtype=np.int32), tips)
    spans = jnp.broadcast_arrays(firsts[:, None] + lists[None, :] * count, sizes[:, None])
    within = (jnp.arange(count) - firsts[block_of(patterns)]).astype(np.uint16)
    symbols = patterns.symbols.ravel().astype(np.uint16)
    left, right = (
        jnp.concatenate([symbols, within]),
        jnp.concatenate([jnp.zeros_like(symbols), within]),
    )
    return Rows(jnp.stack(spans, axis=-1), jnp.stack([left, right], axis=-1))
