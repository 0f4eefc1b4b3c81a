"""The order in which a table's cells can be computed.

A schedule gives the cell at `index` the time `schedule @ index`. It is valid if every cell that is
read comes earlier, and the cells of one time are a wavefront. Karp, Miller and Winograd (1967)
showed that there is one unless some reads add up to no offset at all.
"""

import functools
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from phylojax._util.errors import InputError

Offsets = tuple[tuple[int, ...], ...]


def checked_offsets(reads: Any) -> Offsets:
    example = "as in {'above': (-1, 0), 'left': (0, -1)}"
    if not isinstance(reads, Mapping) or not reads:
        raise InputError(f"`reads` is a dict of names and offsets, {example}, not {reads!r:.60}.")
    offsets = tuple(tuple(x) if np.iterable(x) else (x,) for x in reads.values())
    for name, offset in zip(reads, offsets, strict=True):
        is_whole = all(isinstance(step, numbers.Integral) for step in offset)
        if not isinstance(name, str) or not is_whole or not 0 < len(offset) == len(offsets[0]):
            raise InputError(
                f"Each read needs a name and a whole number for each axis, {example}, unlike "
                f"{name!r}: {reads[name]!r}."
            )
    offsets = tuple(tuple(map(int, offset)) for offset in offsets)
    if (counts := _cycle(offsets)) is not None:
        steps = [
            f"{name!r} {offset}" + (f" {count} times" if count > 1 else "")
            for name, offset, count in zip(reads, offsets, counts, strict=True)
            if count
        ]
        raise InputError(
            f"The reads are cyclic: {' and then '.join(steps)} leads from a cell back to itself, "
            "so no cell can come first."
        )
    return offsets


@functools.cache
def _cycle(offsets: Offsets) -> list[int] | None:
    """How often to follow each read on the shortest way back to the start, if there is one."""
    ones, goal = np.ones(len(offsets)), np.zeros(len(offsets[0]))
    rows = np.vstack([np.transpose(offsets), ones])
    return _integer_program(ones, rows, np.append(goal, 1), np.append(goal, np.inf))


@functools.cache
def fewest_wavefronts(offsets: Offsets, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The valid schedule that takes the least time from one corner to the opposite one."""
    # Each coefficient is a positive part less a negative part. An axis of size 1 costs a little.
    costs = np.tile(np.maximum(np.array(shape) - 1, 0.5), 2)
    parts = _integer_program(costs, np.hstack([offsets, np.negative(offsets)]), -np.inf, -1)
    assert parts is not None
    return tuple(x - y for x, y in zip(parts[: len(shape)], parts[len(shape) :], strict=True))


def _integer_program(costs: np.ndarray, rows: np.ndarray, low: Any, high: Any) -> list[int] | None:
    """The cheapest non-negative integers x with `low <= rows @ x <= high`, if there are any."""
    from scipy.optimize import milp

    result = milp(costs, constraints=(rows, low, high), integrality=1, options={"mip_rel_gap": 0})
    return np.rint(result.x).astype(int).tolist() if result.success else None
