"""Pads plans to a common shape, so that problems of different sizes share compiled code.

The fast paths hold the true problem at the start of their arrays, and the native engine reads no
further. The steps, which the slow paths take, gain tips without branches, which change nothing.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Integer

from phylojax._engine.contract import Patterns, Route, Rows, Steps
from phylojax._engine.engine import Plan, Setup
from phylojax._engine.plan import make_plan


class Capacity(NamedTuple):
    """The lengths of a plan's axes."""

    tips: int
    symbols: int
    patterns: int
    blocks: int
    width: int
    rows: int  # of the native engine
    batches: int  # of tiles

    @classmethod
    def of(cls, *plans: Plan) -> "Capacity":
        """The least that holds all of these plans."""
        sizes = [
            (
                len(x.patterns.symbols),
                len(x.patterns.table),
                len(x.patterns.constant),
                len(x.patterns.blocks),
                x.patterns.width,
                len(x.rows.pairs) if x.rows else 0,
                len(x.tiles.matrices) if x.tiles else 0,
            )
            for x in plans
        ]
        return cls(*np.max(sizes, axis=0).tolist())


def pad(array: Any, *lengths: int, fill: Any = 0) -> np.ndarray:
    """The array with its first axes brought to these lengths."""
    padded = np.full((*lengths, *array.shape[len(lengths) :]), fill, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


def planned(
    plan: Plan, parents: Integer[np.ndarray, " branch"], setup: Setup, room: Capacity, dense: bool
) -> Plan:
    """Plan anew, with the room for tips and symbols on which the numbering of tiles depends."""
    patterns = dataclasses.replace(plan.patterns, table=pad(plan.patterns.table, room.symbols))
    labels = pad(plan.steps.labels, 2 * room.tips - 2)
    return make_plan(patterns, parents, dataclasses.replace(setup, padded=True), labels, dense)


def padded(plan: Plan, room: Capacity) -> Plan:
    """A plan from `planned` at this capacity, but for the arrays that `large_arrays` lists."""
    (symbols, table, constant, blocks, _), nodes = _fields(plan.patterns), 2 * room.tips + 1
    empty = blocks[-1, 0], len(constant), 0
    constant = pad(constant, room.patterns, fill=table.shape[1])
    patterns = Patterns(symbols, table, constant, pad(blocks, room.blocks, fill=empty), room.width)
    route, rows, tiles = plan.route, plan.rows, plan.tiles
    if route:
        children = pad(route.children, room.tips, fill=-1)
        route = Route(children, pad(route.branches, nodes, fill=-1), route.flipped)
    if rows:
        rows = Rows(pad(rows.spans, room.blocks, nodes), rows.pairs)
    if tiles:
        roots = pad(tiles.roots, room.patterns, fill=tiles.roots[0])
        tiles = tiles._replace(roots=roots, constants=pad(tiles.constants, room.patterns))
    return Plan(plan.setup, patterns, _with_tips(plan.steps, room.tips), route, rows, tiles)


def _fields(patterns: Patterns) -> list[Any]:
    return [getattr(patterns, field.name) for field in dataclasses.fields(patterns)]


def _with_tips(steps: Steps, count: int) -> Steps:
    """The steps with more tips, which form a ladder that is joined to the root."""
    tips = len(steps.children) + 1
    if not (more := count - tips):
        return steps
    children = np.where(steps.children < tips, steps.children, steps.children + more)
    root = 2 * tips - 2 + more
    ladder = [tips, *range(root + 1, root + more)]
    joins = np.stack([ladder, [*range(tips + 1, count), root]], axis=1).astype(np.int32)
    branches = pad(np.insert(steps.branches, tips, np.full(more, -1)), 2 * count - 1, fill=-1)
    return Steps(np.concatenate([children, joins]), branches, steps.labels)


def large_arrays(plan: Plan) -> list[Any]:
    """Those that grow with both the tips and the sites. The native engine's rows come last."""
    of_tiles = [plan.tiles.sources, plan.tiles.matrices] if plan.tiles else []
    return [plan.patterns.symbols, *of_tiles, *([plan.rows.pairs] if plan.rows else [])]


def large_padding(plan: Plan, room: Capacity) -> list[tuple[tuple[int, ...], int]]:
    """For each of `large_arrays`, the lengths of its first axes and what fills them."""
    symbols = (room.tips, room.patterns), plan.patterns.table.shape[-1]  # missing data
    of_tiles = [((room.batches,), 0), ((room.batches,), 1)] if plan.tiles else []
    return [symbols, *of_tiles, *([((room.rows,), 0)] if plan.rows else [])]


def with_large_arrays(plan: Plan, arrays: list[Any]) -> Plan:
    return dataclasses.replace(
        plan,
        patterns=dataclasses.replace(plan.patterns, symbols=arrays[0]),
        tiles=plan.tiles and plan.tiles._replace(sources=arrays[1], matrices=arrays[2]),
        rows=plan.rows and plan.rows._replace(pairs=arrays[-1]),
    )
