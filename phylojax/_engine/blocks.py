"""Cuts the site patterns into pieces of equal size, and those into blocks.

A piece is what one device holds at one time. The sizes depend on the data and the tree, and never
on the number of cores, so neither do the results.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Integer

from phylojax._engine import repeats
from phylojax._engine.contract import Patterns, Route
from phylojax._util import hardware

# Larger blocks share more rows, and smaller ones stay in the cache.
USUAL = 1024
_LARGEST = 3400
_CACHED, _MOST_KEPT, _MOST_AT_ONCE = 2**23, 2**28, 2**30  # bytes of rows
_ROWS_PER_MATRIX = 10  # what a branch costs before it has any rows
_CLASSES = 4  # a guess, since the model is not known yet


def cut(parts: Sequence[int], size: int, pieces: int = 1) -> Integer[np.ndarray, "block 3"]:
    """Blocks of at most this size, and equally many in each piece."""
    ends, share = np.cumsum(parts), sum(parts) // pieces
    cuts = []
    for start in range(0, sum(parts), share):
        bounds = np.unique(np.clip([0, *ends], start, start + share)).tolist()
        spans = list(itertools.pairwise(bounds))
        counts = np.array([-((first - end) // size) for first, end in spans])
        cuts.append((spans, counts))
    most = max(int(counts.sum()) for _, counts in cuts)
    most += most % 2 if 1 < most < share and size < max(parts) else 0  # for two cores
    firsts = []
    for spans, counts in cuts:
        while counts.sum() < most:
            counts[np.argmax(np.diff(spans)[:, 0] / counts)] += 1
        for (first, end), count in zip(spans, counts.tolist(), strict=True):
            firsts += [first + (end - first) * k // count for k in range(count)]
    columns = np.searchsorted(ends, firsts, "right"), firsts, np.diff([*firsts, sum(parts)])
    return np.stack(columns, axis=1).astype(np.int32)


def dense_size(tips: int, states: int) -> int:
    """The size of blocks that have a row for each pattern at every node."""
    rows = _CACHED // 4 // _row_bytes(states, 8)
    return int(np.clip(rows // (2 * tips), 10 * _ROWS_PER_MATRIX, USUAL))


def _row_bytes(states: int, itemsize: int) -> int:
    return (_CLASSES if states < 32 else 1) * max(states, 4) * itemsize


def part_sizes(patterns: Patterns) -> list[int]:
    return np.bincount(patterns.blocks[:, 0], patterns.blocks[:, 2]).astype(int).tolist()


def recut(patterns: Patterns, size: int, pieces: int) -> Patterns:
    blocks = cut(part_sizes(patterns), size, pieces)
    return dataclasses.replace(patterns, blocks=blocks, width=int(blocks[:, 2].max()))


class RowEstimate:
    """Estimates how many rows the patterns have, from a sample in their middle."""

    def __init__(self, patterns: Patterns, route: Route, itemsize: int) -> None:
        self.symbols, self.route = patterns.symbols, route
        self.row_bytes = _row_bytes(patterns.table.shape[1], itemsize)
        self.rows = functools.cache(self._rows)

    def _rows(self, size: int) -> int:
        first = (self.symbols.shape[1] - size) // 2
        symbols = self.symbols[:, first : first + size]
        return len(repeats.find_rows(symbols, np.array([size]), self.route.children).pairs)

    def _exceeds(self, size: int, limit: int) -> bool:
        most = size * len(self.route.branches)
        return most * self.row_bytes > limit and self.rows(size) * self.row_bytes > limit

    def block_size(self, longest: int) -> int:
        """Blocks are halved until their rows stay in the cache, unless that makes many more."""

        def cost(size: int) -> float:
            return (self.rows(size) + _ROWS_PER_MATRIX * len(self.route.branches)) / size

        size = largest = min(longest, _LARGEST)
        while size > 1 and self._exceeds(size, _CACHED):
            is_dearer = cost(half := -(-size // 2)) > 1.15 * cost(largest)
            if is_dearer and not self._exceeds(size, _MOST_KEPT):
                break
            size = half
        return size

    def pieces(self, count: int) -> int:
        """The number of pieces for so many patterns, if all rows of a piece are held at once."""
        limit = _MOST_AT_ONCE if hardware.platform() == "cpu" else hardware.memory() / 8
        if count * len(self.route.branches) * self.row_bytes <= limit:
            return 1
        size, pieces_needed = min(count, USUAL), 1
        needed = self.rows(size) / size * count * self.row_bytes
        while needed > limit * pieces_needed and count % (2 * pieces_needed) == 0:
            pieces_needed *= 2
        return pieces_needed
