"""Pairwise alignment."""

import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from phylojax._util.errors import InputError, expect, is_traced, one_of
from phylojax.dp import _affine_gaps as affine
from phylojax.dp import _integer_scores as integer_scores
from phylojax.dp._scoring import Scoring, as_list, encode
from phylojax.dp._table import Table
from phylojax.dp._wavefronts import Cell

Sequences = str | Iterable[str]
_COLDEST = 1e-14  # stands in for a traced temperature of 0


class PairwiseAlignment(NamedTuple):
    """An alignment of `query[query_start:query_end]` with `target[target_start:target_end]`.

    Attributes:
        score: The alignment's score.
        query_start: The index of the first aligned letter of the query, counting from 0.
        query_end: The index just past the last aligned letter of the query.
        target_start: The index of the first aligned letter of the target, counting from 0.
        target_end: The index just past the last aligned letter of the target.
        cigar: Runs of `=` (match), `X` (mismatch), `I` (a letter only in the query) and `D` (only
            in the target). Against a profile, `M` stands for a match or a mismatch.
    """

    score: float
    query_start: int
    query_end: int
    target_start: int
    target_end: int
    cigar: str


def align(
    queries: Sequences, targets: Sequences, scoring: Scoring | None = None, *, mode: str = "global"
) -> Any:
    """The best `PairwiseAlignment` of two strings. Lists give a list, with one for each pair.

    Args:
        queries: A sequence, or a list of them. A single sequence is paired with every target.
        targets: A sequence, or a list of them. A single sequence is paired with every query.
        scoring: The substitution scores and gap costs. The default is `Scoring.dna()`.
        mode: `"global"`; `"infix"`, for all of the query within the target; `"semi-global"`, where
            gaps at the ends of either are free; or `"local"`, which is Smith-Waterman.
    """
    scoring = _checked(scoring, mode)
    if is_traced(scoring):
        raise InputError("An alignment is text, so it cannot be traced. Use alignment_scores.")
    first, second, is_one = _encoded(queries, targets, scoring, lead=1)
    paths, alignments = affine.best(scoring, first, second, mode) if first else [], []
    for path, a, b in zip(paths, first, second, strict=True):
        i = path.start[0] + np.cumsum(path.states != affine.DELETION)
        j = path.start[1] + np.cumsum(path.states != affine.INSERTION)
        differs = (path.states == affine.PAIR) & (a[i] != b[j])
        alignments.append(with_cigar(path, np.where(differs, 3, path.states), "=IDX"))
    return alignments[0] if is_one else alignments


def with_cigar(path: affine.Traceback, states: np.ndarray, signs: str) -> PairwiseAlignment:
    starts = np.flatnonzero(np.diff(states.astype(int), prepend=-1))
    runs = zip(np.diff(starts, append=len(states)).tolist(), states[starts].tolist(), strict=True)
    cigar = "".join(f"{count}{signs[state]}" for count, state in runs)
    query, target = zip(path.start, path.end, strict=True)
    return PairwiseAlignment(path.score, *query, *target, cigar)


def alignment_scores(
    queries: Sequences,
    targets: Sequences,
    scoring: Scoring | None = None,
    *,
    mode: str = "global",
    temperature: float | Array = 0,
) -> Any:
    """The best alignment score of each pair, without a traceback: fast, and in linear memory.

    Args:
        queries: A sequence, or a list of them. A single sequence is paired with every target.
        targets: A sequence, or a list of them. A single sequence is paired with every query.
        scoring: The substitution scores and gap costs. The default is `Scoring.dna()`.
        mode: `"global"`; `"infix"`, for all of the query within the target; `"semi-global"`, where
            gaps at the ends of either are free; or `"local"`, which is Smith-Waterman.
        temperature: A value T above 0 gives `T * log(sum(exp(score / T)))` over all alignments,
            which is smooth in the scoring, and approaches the best score as T falls to 0.
    """
    scoring = _checked(scoring, mode)
    is_number = isinstance(temperature, numbers.Real | np.ndarray | Array)
    is_scalar = is_number and not np.ndim(temperature)
    if not (is_scalar and (is_traced(temperature) or 0 <= temperature < np.inf)):
        raise InputError(f"The temperature must be a number from 0, not {temperature!r:.60}.")
    is_smooth = is_traced(temperature) or bool(temperature > 0)
    is_tracing = is_traced((scoring, jnp.zeros(()) + 0))  # the sum is traced anywhere inside jit
    is_whole = not (is_smooth or is_tracing) and integer_scores.applies(scoring)
    first, second, is_one = _encoded(queries, targets, scoring, lead=0 if is_whole else 1)
    if not first:
        return np.zeros(0)
    if is_whole:
        scores: Any = integer_scores.best_scores(scoring, first, second, mode).astype(float)
    else:
        scale = jnp.maximum(temperature, _COLDEST) if is_smooth else 1
        scaled = jax.tree.map(lambda x: x / scale, scoring)
        is_valid = (scoring.gap_open >= 0) & (scoring.gap_extend >= 0) & (temperature >= 0)
        scores = scale * affine.totals(scaled, first, second, mode, is_smooth)
        scores *= jnp.where(is_valid, 1, jnp.nan)
    return scores[0] if is_one else scores


def edit_distance(queries: Sequences, targets: Sequences) -> Any:
    """The Levenshtein distance of two strings, ignoring case. Lists give an array."""
    first, second = as_list(queries, "query"), as_list(targets, "target")
    first, second, is_one = _paired(first, second, queries, targets)
    if not first:
        return np.zeros(0, int)
    table = Table(_edit, affine.READS, _edits_from_nothing)
    distances = table.last([x.upper() for x in first], [x.upper() for x in second], batch=True)
    return distances.astype(int)[0 if is_one else slice(None)]


def _edit(at: Cell, above: Array, left: Array, diagonal: Array) -> Array:
    return jnp.minimum(jnp.minimum(above, left) + 1, diagonal + (at.items[0] != at.items[1]))


def _edits_from_nothing(i: Array, j: Array) -> Array:
    return jnp.int32(i + j + 2)


def _checked(scoring: Scoring | None, mode: str) -> Scoring:
    one_of(mode, affine.MODES, "mode")
    scoring = Scoring.dna() if scoring is None else scoring
    expect(scoring, Scoring, "Scoring.dna() or Scoring.blosum62()")
    return scoring


def _encoded(
    queries: Sequences, targets: Sequences, scoring: Scoring, lead: int
) -> tuple[list[np.ndarray], list[np.ndarray], bool]:
    hint = ", and score proteins with Scoring.blosum62()" if scoring.letters == "ACGTN" else ""
    first = encode(queries, scoring._codes, "query", f"Remove any gaps{hint}.", lead)
    second = encode(targets, scoring._codes, "target", f"Remove any gaps{hint}.", lead)
    return _paired(first, second, queries, targets)


def _paired(first: Any, second: Any, queries: Any, targets: Any) -> tuple[Any, Any, bool]:
    """Two lists of one length, and whether the arguments were both single strings."""
    first = first * len(second) if isinstance(queries, str) else first
    second = second * len(first) if isinstance(targets, str) else second
    if len(first) != len(second):
        raise InputError(
            f"There are {len(first)} queries and {len(second)} targets. Give as many of each, or "
            "one string for all."
        )
    return first, second, isinstance(queries, str) and isinstance(targets, str)
