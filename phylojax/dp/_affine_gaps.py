"""The recursion of alignments with affine gaps, for pairs of sequences and for profiles.

The cell (i, j) covers the first i letters of the query and the first j of the target. It holds the
scores of their alignments that end in a pair of letters, in an insertion, and in a deletion.
"""

import functools
from typing import Any, NamedTuple, Protocol

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax.dp import _table as tables
from phylojax.dp import _wavefronts as wavefronts
from phylojax.dp._batches import as_problems
from phylojax.dp._table import Table
from phylojax.dp._wavefronts import Batch, Cell, Wavefront

MODES = "global", "infix", "semi-global", "local"
READS = {"above": (-1, 0), "left": (0, -1), "diagonal": (-1, -1)}
PAIR, INSERTION, DELETION, START = range(4)
NEVER = -1e30  # minus infinity would give gradients of NaN


class Scores(Protocol):
    def _pair(self, at: Cell) -> Float[Array, ""]: ...

    def _moves(self, j: Array) -> Float[Array, "3 3"]:
        """The transition scores among the three states after j columns. The end is a pair."""


class _StateScores(NamedTuple):
    states: tuple[Any, Any, Any]
    end: Any  # the score if the alignment ends here
    sources: Any  # for the traceback: two bits for each state, and two for the end


class Traceback(NamedTuple):
    score: float
    start: tuple[int, int]
    end: tuple[int, int]
    states: Integer[np.ndarray, " column"]


def may_end(mode: str, at_query_end: Any, at_target_end: Any) -> Any:
    """Whether the mode lets an alignment end at a cell. By symmetry, it serves for starts too."""
    both, either = at_query_end & at_target_end, at_query_end | at_target_end
    return {"global": both, "infix": at_query_end, "semi-global": either, "local": True}[mode]


def _best(*scores: Array) -> tuple[Array, Array]:
    """The largest score and its position. In a tie the start wins, and otherwise the first."""
    best, source = scores[0], jnp.uint8(0)
    for k, score in enumerate(scores[1:], 1):
        source = jnp.where(score >= best if k == START else score > best, np.uint8(k), source)
        best = jnp.maximum(best, score)
    return best, source


def _sum(*scores: Array) -> tuple[Array, Array]:
    top = jax.lax.stop_gradient(functools.reduce(jnp.maximum, scores))
    return top + jnp.log(sum(jnp.exp(x - top) for x in scores)), jnp.uint8(0)


def _cell(
    scores: Scores,
    mode: str,
    add: Any,
    at: Cell,
    above: _StateScores,
    left: _StateScores,
    diagonal: _StateScores,
) -> _StateScores:
    (i, j), (rows, columns) = at.index, at.sizes

    def enter(state: int, before: _StateScores, i: Array, j: Array) -> tuple[Array, Array]:
        moves = scores._moves(j)[:, state]
        is_start = may_end(mode, i == 0, j == 0) & (i >= 0) & (j >= 0)
        start = jnp.where(is_start & (mode != "local" or state == PAIR), moves[PAIR], NEVER)
        return add(*(x + moves[k] for k, x in enumerate(before.states)), start)

    pair, from_diagonal = enter(PAIR, diagonal, i - 1, j - 1)
    insertion, from_above = enter(INSERTION, above, i - 1, j)
    deletion, from_left = enter(DELETION, left, i, j - 1)
    states = pair + scores._pair(at), insertion, deletion
    last = states[:1] if mode == "local" else states
    end, final = add(*(x + scores._moves(j)[k, PAIR] for k, x in enumerate(last)))
    end = jnp.where(may_end(mode, i == rows - 1, j == columns - 1), end, NEVER)
    return _StateScores(states, end, from_diagonal | from_above << 2 | from_left << 4 | final << 6)


def _table(scores: Scores, mode: str, add: Any) -> Table:
    never = np.float32(NEVER)  # the table widens it to the type of the scores
    outside = _StateScores((never,) * 3, never, np.uint8(0))
    return Table(eqx.Partial(_cell, scores, mode, add), READS, outside)


def _end(value: _StateScores) -> Array:
    return value.end


def _empty_score(mode: str, sizes: np.ndarray) -> Any:
    """The score of the empty alignment, where it is allowed."""
    is_allowed = may_end(mode, sizes[:, 0] == 1, sizes[:, 1] == 1) | (mode == "semi-global")
    return jnp.where(is_allowed, jnp.zeros(len(sizes)), NEVER)


def totals(
    scores: Scores, queries: list[Any], targets: list[Any], mode: str, is_sum: bool
) -> Float[Array, " pair"]:
    """The best score of each pair, or the log of the sum of exp(score) over its alignments."""
    add, combine = (_sum, jnp.logaddexp) if is_sum else (_best, jnp.maximum)
    table = _table(scores, mode, add)
    total = table.reduce(queries, targets, combine=combine, initial=NEVER, keep=_end, batch=True)
    return combine(total, _empty_score(mode, as_problems((queries, targets), 2, True).sizes))


def best(scores: Scores, queries: list[Any], targets: list[Any], mode: str) -> list[Traceback]:
    """The best alignment of each pair."""
    problems = as_problems((queries, targets), 2, True)
    empty = np.asarray(_empty_score(mode, problems.sizes))
    paths = [Traceback(0.0, (0, 0), (0, 0), np.zeros(0, np.uint8))] * len(empty)
    for bucket, rows in tables.run(_table(scores, mode, _best), problems, _trace, stores=True):
        for k, score, start, end, states in zip(bucket.members, *jax.device_get(rows), strict=True):
            if score > empty[k]:
                corners = tuple(start.tolist()), tuple(end.tolist())
                paths[k] = Traceback(float(score), *corners, states[states != START][::-1])
    return paths


def _trace(batch: Batch, like: _StateScores) -> tuple[Array, Array, Array, Array]:
    """Fill the table and trace back: the score, start, end, and states from last to first."""
    geometry, problems = batch.geometry, jnp.arange(len(batch.sizes.T))

    def visit(state: Any, front: Wavefront) -> Any:
        sources, scores, times = state
        is_better = front.inside & (front.values.end > scores)
        return (
            wavefronts.store(geometry, sources, front.time, front.values.sources),
            jnp.where(is_better, front.values.end, scores),
            jnp.where(is_better, front.time, times),
        )

    sources = wavefronts.stored(batch, like.sources)
    shape = sources.shape[1:]
    nothing = jnp.full(shape, NEVER, like.end.dtype), jnp.zeros(shape, np.int32)
    sources, scores, times = wavefronts.run(batch, visit, (sources, *nothing))
    # Among tied ends, take the first anti-diagonal, and on it the earliest in the query.
    times = jnp.where(scores == scores.max(axis=0, keepdims=True), times, geometry.wavefronts)
    time = times.min(axis=0)
    rows = jax.vmap(geometry.indices, out_axes=1)(time)[0]
    i = jnp.where(times == time[None], rows, geometry.wavefronts).min(axis=0)

    def source(i: Array, j: Array, state: Any) -> Array:
        return sources[(*geometry.address((i, j)), problems)] >> 2 * state & 3

    def back(at: Any, _: None) -> Any:
        i, j, state = at
        before = jnp.where(state == START, state, source(i, j, state))
        return (i - (state <= INSERTION), j - (state % 2 == 0), before), state

    end = i, time - i, source(i, time - i, 3)
    start, states = jax.lax.scan(back, end, length=geometry.wavefronts)
    return scores.max(axis=0), jnp.stack(start[:2], 1), jnp.stack([i, time - i], 1), states.T
