"""Site repeats: at each node, patterns that agree on all the tips below it share one row."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Integer


class Rows(NamedTuple):
    """The rows of every node, node after node, and within a node block after block.

    A tip has a row for each symbol that it shows, and `left` is that symbol. An inner node has a
    row for each distinct pair of its children's rows, which are numbered within their block. The
    root has a row for each pattern.
    """

    counts: Integer[np.ndarray, "node block"]
    left: Integer[np.ndarray, " row"]
    right: Integer[np.ndarray, " row"]


def find_rows(
    symbols: Integer[np.ndarray, "tip pattern"],
    sizes: Integer[np.ndarray, " block"],
    children: Integer[np.ndarray, "inner 2"],
) -> Rows:
    tips, blocks = len(symbols), len(sizes)
    root, block = 2 * tips - 2, np.repeat(np.arange(blocks), sizes)
    counts = np.empty((root + 1, blocks), np.int64)
    pairs: list[tuple[np.ndarray, np.ndarray]] = [(block, block)] * (root + 1)
    waiting: dict[int, np.ndarray] = {}  # the row of each pattern, until the parent has used it

    def number(
        node: int, left: np.ndarray, right: np.ndarray | int, lefts: int, rights: int
    ) -> np.ndarray:
        keys, row = _distinct((block * lefts + left) * rights + right, blocks * lefts * rights)
        bounds = np.searchsorted(keys, np.arange(blocks + 1) * (lefts * rights))
        counts[node] = bounds[1:] - bounds[:-1]
        left, right = np.divmod(keys % (lefts * rights), rights)
        pairs[node] = left.astype(np.int32), right.astype(np.int32)
        return row - bounds[block] if blocks > 1 else row

    def rows_of(node: int) -> np.ndarray:
        if node < tips:
            return number(node, symbols[node], 0, int(symbols[node].max()) + 1, 1)
        return waiting.pop(node)

    for node, (a, b) in enumerate(children.tolist(), tips):
        left, right = rows_of(a), rows_of(b)
        if node == root:
            counts[root], pairs[root] = sizes, (left.astype(np.int32), right.astype(np.int32))
        else:
            waiting[node] = number(node, left, right, int(counts[a].max()), int(counts[b].max()))
    return Rows(counts, *map(np.concatenate, zip(*pairs, strict=True)))


def _distinct(keys: np.ndarray, bound: int) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, by a table where that is faster than sorting."""
    if bound > 32 * len(keys):
        return np.unique(keys, return_inverse=True)
    seen = np.zeros(bound, bool)
    seen[keys] = True
    (distinct,) = seen.nonzero()
    numbers = np.empty(bound, np.int32)
    numbers[distinct] = np.arange(len(distinct))
    return distinct, numbers[keys]
