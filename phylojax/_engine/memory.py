"""What an evaluation needs, from the shapes of its arrays alone."""

import math
from typing import Any

import jax

from phylojax._engine.contract import Parameters
from phylojax._engine.plan import Plan
from phylojax._util import hardware
from phylojax._util.errors import InputError

# With more transition probabilities than this in all parts, the JAX engine takes blocks in turn.
_MATRIX_CELLS_AT_ONCE = 2**23
_POWERS = 24  # of each rate matrix


def takes_blocks_in_turn(parameters: Parameters) -> bool:
    parts, branches, classes = parameters.times.shape[-3:]
    cells = parts * branches * classes * parameters.rates.shape[-1] ** 2
    return parts > 1 and cells > _MATRIX_CELLS_AT_ONCE


def _bytes(arrays: Any) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(arrays))


def of_plan(plan: Plan) -> int:
    """On each device."""
    pairs = zip(jax.tree.leaves(plan), jax.tree.leaves(plan.cut_axes()), strict=True)
    return sum(_bytes(x) // (plan.setup.shards if axis >= 0 else 1) for x, axis in pairs)


def working(plan: Plan, parameters: Parameters, order: int, forward: bool = False) -> int:
    """On each device, for derivatives up to this order. Any batch axes are left out."""
    parts, branches, classes = parameters.times.shape[-3:]
    states, nodes = parameters.rates.shape[-1], plan.steps.branches.shape[-1]
    patterns, blocks = plan.patterns.constant.shape[-1], plan.patterns.blocks.shape[-2]
    itemsize, width = 4 if plan.setup.single else 8, plan.patterns.width
    rates = math.prod(parameters.rates.shape[-4:]) * 8
    common = 4 * (patterns + parts * branches * classes) * 8 + 4 * parts * rates
    dense = nodes * blocks * width
    if plan.setup.engine == "native" and order < 2 and not forward:
        rows = (plan.rows.pairs.shape[-2] if plan.rows else dense) // blocks
        row = max(states, 4) * itemsize * (-(-classes // 4) * 4 if states <= 4 else classes)
        slots = (math.log2(nodes) + 3) * width * row / (1 if states <= 4 else classes)
        each = slots + 2 * _POWERS * rates + 64 * nodes + order * rows * row
        sums = order * blocks // plan.setup.shards * (branches * classes * 8 + rates)
        return int(common + sums + each * min(hardware.cores(), blocks // plan.setup.shards))
    if takes_blocks_in_turn(parameters):
        rows, parts = nodes * width, 1
    elif plan.tiles:
        rows = (
            math.prod(plan.tiles.matrices.shape[-2:])
            * plan.tiles.offsets.shape[-1]
            // plan.pieces**2
        )
    else:
        rows = dense // plan.pieces
    copies = 2 ** max(order, forward)
    matrices = 3 * copies * parts * branches * classes * states**2 * 8
    return int(common + matrices + rows * classes * (copies * states * itemsize + 4))


def check(needed: int) -> None:
    if needed > (available := hardware.memory()):
        raise InputError(
            f"This likelihood needs about {needed / 2**30:.3g} GiB, but its device has "
            f"{available / 2**30:.3g}. Use dtype='float32', fewer rate categories or a mesh of "
            "more devices. Second derivatives, and trees that change inside jit, need the most."
        )
