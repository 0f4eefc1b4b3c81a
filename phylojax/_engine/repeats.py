"""Site repeats: at each node, patterns that agree on all the tips below it share one row."""

import ctypes
import itertools

import numpy as np
from jaxtyping import Integer

from phylojax._engine.contract import Rows
from phylojax._engine.native import library
from phylojax._util.errors import InputError


def find_rows(
    symbols: Integer[np.ndarray, "tip pattern"],
    sizes: Integer[np.ndarray, " block"],
    children: Integer[np.ndarray, "inner 2"],
) -> Rows:
    """The rows of each node in each block. The last tip is the prior, and shows the symbol 0."""
    dtype = np.uint16 if sizes.max() <= 2**16 else np.int32
    find = _with_kernel if library.load().target else _with_numpy
    spans, pairs = find(symbols, sizes, children, dtype)
    check_count(len(pairs))
    return Rows(spans.astype(np.int32), pairs)


def check_count(rows: int) -> None:
    if rows >= 2**31:
        raise InputError(
            f"This likelihood needs {rows:,} rows, and the most is 2**31. Split the sites, or "
            "spread them over a mesh."
        )


def _with_kernel(
    symbols: np.ndarray, sizes: np.ndarray, children: np.ndarray, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    tips, children = len(symbols) + 1, np.ascontiguousarray(children, np.int32)
    spans, pairs, total = np.empty((len(sizes), 2 * tips - 1, 2), np.int64), list[np.ndarray](), 0
    room = np.empty((2 * tips * int(sizes.max()), 2), np.int32)  # of which little is ever touched
    for block, (start, end) in enumerate(itertools.pairwise([0, *np.cumsum(sizes).tolist()])):
        columns = np.zeros((tips, end - start), np.uint16)
        columns[:-1] = symbols[:, start:end]
        addresses = (
            ctypes.c_void_p(x.ctypes.data) for x in (columns, children, spans[block], room)
        )
        if (
            count := library.load().functions.phylojax_find_rows(tips, end - start, *addresses)
        ) < 0:
            raise MemoryError
        spans[block, :, 0] += total
        pairs.append(room[:count].astype(dtype))
        total += count
    return spans, np.concatenate(pairs)


def _with_numpy(
    symbols: np.ndarray, sizes: np.ndarray, children: np.ndarray, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    """Find the rows of all blocks at once, node after node."""
    tips, blocks = len(symbols) + 1, len(sizes)
    root, block = 2 * tips - 2, np.repeat(np.arange(blocks), sizes)
    counts = np.empty((root + 1, blocks), np.int64)
    pairs = [block] * (root + 1)
    waiting: dict[int, np.ndarray] = {}  # the row of each pattern, until the parent has used it

    def number(
        node: int, left: np.ndarray | int, right: np.ndarray | int, lefts: int, rights: int
    ) -> np.ndarray:
        keys, row = _distinct((block * lefts + left) * rights + right, blocks * lefts * rights)
        bounds = np.searchsorted(keys, np.arange(blocks + 1) * (lefts * rights))
        counts[node] = bounds[1:] - bounds[:-1]
        pairs[node] = np.stack(np.divmod(keys % (lefts * rights), rights), axis=1).astype(dtype)
        return row - bounds[block] if blocks > 1 else row

    def rows_of(node: int) -> np.ndarray:
        if node >= tips:
            return waiting.pop(node)
        shown = symbols[node] if node < len(symbols) else 0
        return number(node, shown, 0, int(np.max(shown)) + 1, 1)

    for node, (a, b) in enumerate(children.tolist(), tips):
        left, right = rows_of(a), rows_of(b)
        if node == root:
            counts[root], pairs[root] = sizes, np.stack([left, right], axis=1).astype(dtype)
        else:
            waiting[node] = number(node, left, right, int(counts[a].max()), int(counts[b].max()))
    firsts = np.cumsum(counts).reshape(counts.shape) - counts
    return np.stack([firsts.T, counts.T], axis=-1), np.concatenate(pairs)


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
