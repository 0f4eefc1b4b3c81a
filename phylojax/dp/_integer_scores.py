"""The fast path for alignment scores: Gotoh's recursion in the narrowest integers that suffice.

A wavefront's time goes into moving bytes, so half the width is twice the speed.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer, UInt8

from phylojax.dp import _batches as batches
from phylojax.dp import _table as tables
from phylojax.dp._affine_gaps import READS, may_end
from phylojax.dp._batches import as_problems
from phylojax.dp._scoring import Scoring, look_up
from phylojax.dp._wavefronts import Batch, Cell

PackedRow = tuple[UInt8[Array, "..."], ...]

_SAMPLE = 128  # pairs that are tried in 8 bits before the rest
_MOST_PACKED = 32  # letters


class _Scores(NamedTuple):
    best: Any
    insertion: Any
    deletion: Any
    end: Any  # None where any cell can be the end, which spares a fifth of the time


class _Gotoh(eqx.Module):
    """The recursion. It lets a gap open after any state, so it needs gap_open >= gap_extend."""

    mode: str
    packs: bool  # whether the letters of one axis come as packed rows
    scores: Array  # a matrix, or just the scores of a mismatch and of a match
    gap_open: Array
    gap_extend: Array
    least: Array  # the smallest score

    def pair(self, a: Any, b: Any) -> Array:
        if isinstance(a, tuple) or isinstance(b, tuple):
            raised = _packed_entry(a, b) if isinstance(a, tuple) else _packed_entry(b, a)
            return raised.astype(self.least.dtype) + self.least
        if self.scores.ndim == 2:
            return look_up(self.scores, a, b)
        return jnp.where(a == b, self.scores[1], self.scores[0])

    def cell(self, at: Cell, above: _Scores, left: _Scores, diagonal: _Scores) -> _Scores:
        i, j, rows, columns = map(jnp.int32, (*at.index, *at.sizes))
        pair = self.pair(*at.items)
        insertion = jnp.maximum(above.best - self.gap_open, above.insertion - self.gap_extend)
        deletion = jnp.maximum(left.best - self.gap_open, left.deletion - self.gap_extend)
        best = jnp.maximum(diagonal.best + pair, jnp.maximum(insertion, deletion))
        if self.mode == "local":
            return _Scores(jnp.maximum(best, 0), insertion, deletion, None)
        is_end = may_end(self.mode, i == rows - 1, j == columns - 1)
        return _Scores(
            best, insertion, deletion, jnp.where(is_end, best, jnp.iinfo(best.dtype).min)
        )

    def edge(self, i: Any, j: Any) -> Any:
        """The score of a gap over the first i + 1 query letters, or j + 1 target letters."""
        is_free = may_end(self.mode, i < 0, j < 0) | ((i < 0) & (j < 0))
        return jnp.where(is_free, 0, -self.gap_open - jnp.maximum(i, j) * self.gap_extend)

    def outside(self, i: Array, j: Array) -> _Scores:
        best = self.edge(i, j).astype(self.scores.dtype)
        gap = best - self.gap_open
        return _Scores(best, gap, gap, None if self.mode == "local" else best)

    def best(self, batch: Batch, like: _Scores) -> Array:
        if self.packs:
            items, (still,) = list(batch.items), batch.geometry.others
            items[still] = _packed_rows(self.scores.T if still else self.scores, items[still])
            batch = batch._replace(items=items)
        return tables.reduced(_end, jnp.maximum, jnp.iinfo(self.least.dtype).min, batch, like)


def _end(value: _Scores) -> Array:
    return value.best if value.end is None else value.end


def applies(scoring: Scoring) -> bool:
    """Whether the scores are small whole numbers, and opening a gap costs at least extending."""
    values = np.append(scoring.matrix, [scoring.gap_open, scoring.gap_extend])
    return bool((values == np.round(values).clip(-1000, 1000)).all() and values[-2] >= values[-1])


def best_scores(
    scoring: Scoring, queries: list[np.ndarray], targets: list[np.ndarray], mode: str
) -> Integer[np.ndarray, " pair"]:
    matrix = np.asarray(scoring.matrix)
    gaps, scores = np.array([scoring.gap_open, scoring.gap_extend]), matrix
    mismatch, match = matrix.min(), matrix.max()
    is_match = matrix.diagonal() == match
    if np.array_equal(matrix, np.where(np.diag(is_match), match, mismatch)):
        scores = np.array([mismatch, match])  # a comparison is much faster than a look-up
        if not is_match.all() and not is_match[np.concatenate(queries)].all():
            queries = [np.where(is_match[x], x, np.int8(-1)) for x in queries]
    sizes = np.array([[len(x) for x in queries], [len(x) for x in targets]])
    packs = scores.ndim == 2 and len(matrix) <= _MOST_PACKED and bool(np.ptp(matrix) < 16)

    def run(dtype: Any, pairs: np.ndarray) -> Any:
        numbers: Any = [np.array(x, dtype) for x in (scores, *gaps, mismatch)]
        recursion = _Gotoh(mode, packs, *numbers)
        table = tables.Table(recursion.cell, READS, recursion.outside)
        axes = [[axis[k] for k in pairs.tolist()] for axis in (queries, targets)]
        return batches.in_order(tables.run(table, as_problems(axes, 2, True), recursion.best))

    step = max(np.abs(matrix).max(), gaps.sum())
    reach = step * (3 + (sizes.min(axis=0) if mode == "local" else sizes.sum(axis=0)))
    best, left = np.zeros(len(queries), np.int64), np.arange(len(queries))
    # Local scores rise from 0 in small steps, so an overflow shows. Unrelated pairs fit in a byte.
    if mode == "local" and step < 32 and len(left) > 4 * _SAMPLE:
        sample = left[:: len(left) // _SAMPLE][:_SAMPLE]
        if np.mean(run(np.int8, sample) < 127 - step) > 0.5:
            best[:] = run(np.int8, left)
            left = np.flatnonzero(best >= 127 - step)
    if len(left):
        dtype = np.result_type(np.int16, np.min_scalar_type(-int(reach[left].max())))
        best[left] = run(dtype, left)
    # The alignments without a pair of letters, which end outside the table.
    rows, columns = sizes
    gap = np.where(sizes > 0, -gaps[0] - (sizes - 1) * gaps[1], 0).astype(np.int64)
    if mode in ("local", "semi-global"):
        return np.maximum(best, 0)
    return np.where(rows * columns, best, gap[0] + gap[1] * (mode == "global"))


def _packed_rows(
    matrix: Integer[Array, "letter letter"], letters: Integer[Array, "..."]
) -> PackedRow:
    """The matrix's row for each letter, less its smallest entry, at two entries to a byte.

    XLA does not vectorise a look-up in each cell. But along a wavefront the letters of one axis
    stay in place, so each is replaced by its row, from which a cell picks by comparisons alone.
    """
    raised = jnp.pad((matrix - matrix.min()).astype(np.uint8), ((0, 0), (0, len(matrix) % 2)))
    return tuple(column[letters] for column in (raised[:, ::2] | raised[:, 1::2] << 4).T)


def _packed_entry(row: PackedRow, letter: Integer[Array, ""]) -> UInt8[Array, ""]:
    left, bit = list(row), 2
    while len(left) > 1:
        pairs = zip(left[::2], left[1::2], strict=False)
        chosen = [jnp.where(letter & bit != 0, odd, even) for even, odd in pairs]
        left, bit = chosen + left[2 * len(chosen) :], 2 * bit
    return jnp.where(letter & 1 != 0, left[0] >> 4, left[0] & 15)
