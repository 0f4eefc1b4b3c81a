"""The JAX engine. It also takes the higher derivatives for the other engines."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer

from phylojax._engine import blocks, meshes
from phylojax._engine.contract import Parameters, Patterns, Route, Steps, Vectors
from phylojax._engine.engine import Engine, Plan, Setup, operand_memory
from phylojax._engine.jax import operations, tiles, underflow
from phylojax._engine.jax.evaluation import Evaluation, Walk
from phylojax._engine.jax.sweep import tile_walk
from phylojax._engine.patterns import block_of, select
from phylojax._util import hardware
from phylojax._util.jit import along, map_members

# A Hessian is a batch of as many sweeps as there are parameters. They run a few at a time.
_BYTES_AT_ONCE = 2**33
# With more transition probabilities than this in all partitions, blocks are taken one at a time.
_MATRIX_CELLS_AT_ONCE = 2**23


class JaxEngine(Engine):
    name = "jax"
    empty_buffer = staticmethod(operations.empty_buffer)
    run_program = staticmethod(operations.run_program)

    def obstacle(self, platform: str) -> str:
        return ""

    def walk(self, plan: Plan, parameters: Parameters) -> Walk:
        """The traversal for values and first derivatives. A subclass may put a kernel here."""
        return tile_walk(plan, parameters)

    def plan(self, patterns: Patterns, steps: Steps, route: Route, setup: Setup) -> Plan:
        share = len(patterns.constant) // setup.shards
        estimate = blocks.RowEstimate(patterns, route, setup.itemsize)
        pieces = 1 if setup.padded else setup.shards * estimate.pieces(share)
        patterns = blocks.recut(patterns, blocks.USUAL, pieces)
        tiled = meshes.join(setup.mesh, tiles.with_repeats(patterns, route, setup, pieces))
        return Plan(setup, patterns, steps, route, None, tiled, pieces)

    def working_memory(self, plan: Plan, parameters: Parameters, order: int, forward: bool) -> int:
        parts, classes, states = parameters.root.shape[-3:]
        branches, nodes = plan.steps.labels.shape[-1], plan.steps.branches.shape[-1]
        if _takes_blocks_in_turn(plan, parameters):
            rows, parts = nodes * plan.patterns.width, 1
        elif plan.tiles:
            rows = math.prod(plan.tiles.sources.shape[-4:]) // 2 // plan.pieces
        else:
            rows = nodes * plan.patterns.blocks.shape[-2] * plan.patterns.width // plan.pieces
        copies = 2 ** max(order, forward)
        matrices = 3 * copies * parts * branches * classes * states**2 * 8
        row = classes * (copies * states * plan.setup.itemsize + 4)
        return operand_memory(plan, parameters) + matrices + rows * row

    def evaluate(
        self,
        plan: Plan,
        parameters: Parameters,
        weights: Array | None,
        directions: Sequence[Parameters],
    ) -> Any:
        """A batch runs in parallel on an accelerator, but one by one on a CPU, to fit its cache."""
        in_turn, at_once = _takes_blocks_in_turn(plan, parameters), None
        if hardware.platform() != "cpu":
            room = min(hardware.memory() / 4, _BYTES_AT_ONCE)
            each = self.working_memory(plan, parameters, order=2, forward=False)
            at_once = int(np.clip(room // each, 1, max(len(parameters.root), 1)))
        run = self._evaluate_blocks if in_turn else self._evaluate_one
        return map_members(run, (plan, parameters, weights, directions), at_once)

    def _evaluate_one(
        self,
        plan: Plan,
        parameters: Parameters,
        weights: Array | None,
        directions: Sequence[Parameters],
    ) -> Any:
        def evaluate_at(at: Parameters) -> Any:
            needs_jax = bool(directions) or at.tilts is not None
            evaluation = Evaluation(plan, (tile_walk if needs_jax else self.walk)(plan, at), at)
            logs, gradient, _ = underflow.results(
                evaluation, weights, is_differentiated=bool(directions)
            )
            return logs if weights is None else (logs, gradient)

        return along(evaluate_at, parameters, directions)

    def _evaluate_blocks(
        self,
        plan: Plan,
        parameters: Parameters,
        weights: Array | None,
        directions: Sequence[Parameters],
    ) -> Any:
        patterns, offsets = plan.patterns, np.arange(plan.patterns.width, dtype=np.int32)

        def step(total: Any, block: Integer[Array, "3"]) -> tuple[Any, Array]:
            part, first, size = block
            chosen = first + jnp.minimum(offsets, size - 1)
            block_plan = plan.on_other(select(patterns, chosen))
            at, *others = (x.select(part, chosen) for x in (parameters, *directions))
            if weights is None:
                return None, self._evaluate_one(block_plan, at, None, others)
            shares = jnp.where(offsets < size, weights[chosen], 0)
            logs, gradient = self._evaluate_one(block_plan, at, shares, others)
            return total.plus(gradient, part, chosen), logs

        start = None if weights is None else jax.tree.map(jnp.zeros_like, parameters)
        (gradient, logs), block = jax.lax.scan(step, start, patterns.blocks), block_of(patterns)
        logs = logs[block, jnp.arange(len(block)) - patterns.blocks[block, 1]]
        return logs if weights is None else (logs, gradient)

    def vectors(self, patterns: Patterns, steps: Steps, parameters: Parameters) -> Vectors:
        plan = Plan(Setup(self), patterns, steps)
        weights = jnp.ones(len(patterns.constant), parameters.root.dtype)
        evaluation = Evaluation(plan, tile_walk(plan, parameters), parameters)
        logs, _, by_node = underflow.results(evaluation, weights, by_node=True)
        return Vectors(logs, *by_node or ())


def _takes_blocks_in_turn(plan: Plan, parameters: Parameters) -> bool:
    parts, classes, states = parameters.root.shape[-3:]
    cells = parts * plan.steps.labels.shape[-1] * classes * states**2
    return parts > 1 and cells > _MATRIX_CELLS_AT_ONCE
