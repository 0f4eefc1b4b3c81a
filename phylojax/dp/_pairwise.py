"""Pairwise alignment."""

import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from phylojax._util.errors import InputError, expect, is_traced, one_of
from phylojax.dp import _paths as paths
from phylojax.dp import _whole_scores as whole_scores
from phylojax.dp._letters import as_list, encode
from phylojax.dp._scoring import Scoring
from phylojax.dp._table import Table
from phylojax.dp._wavefronts import Cell

Sequences = str | Iterable[str]
_COLDEST = 1e-14  # for a temperature of 0 that is traced


class PairwiseAlignment(NamedTuple):
    """`query[query_start:query_end]`, aligned to the like stretch of the target.

    Attributes:
        score: That of the alignment.
        query_start: From 0, like `target_start`.
        query_end: Just past its last letter, like `target_end`.
        cigar: Runs of `=` (the same letter), `X` (another), `I` (a letter of the query alone) and
            `D` (of the target alone). Against a profile, `M` stands for both of the first two.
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
    """The best `PairwiseAlignment` of two strings, or a list with that of each pair of two lists.

    Args:
        queries: One sequence, or many. One is paired with each of the other side's.
        targets: Likewise.
        scoring: By default, `Scoring.dna()`.
        mode: `"global"`; `"infix"`, for all of the query within the target; `"semi-global"`, where
            gaps at the ends of either are free; or `"local"`, which is Smith-Waterman.
    """
    scoring = _checked(scoring, mode)
    if is_traced(scoring):
        raise InputError("An alignment is text, so it cannot be traced. Use alignment_scores.")
    first, second, is_one = _encoded(queries, targets, scoring, lead=1)
    found = []
    for path, a, b in zip(
        paths.best(scoring, first, second, mode) if first else [], first, second, strict=True
    ):
        i = path.start[0] + np.cumsum(path.states != paths.DELETION)
        j = path.start[1] + np.cumsum(path.states != paths.INSERTION)
        differs = (path.states == paths.PAIR) & (a[i] != b[j])
        found.append(described(path._replace(states=np.where(differs, 3, path.states)), "=IDX"))
    return found[0] if is_one else found


def described(path: paths.Path, signs: str) -> PairwiseAlignment:
    starts = np.flatnonzero(np.diff(path.states.astype(int), prepend=-1))
    runs = zip(
        np.diff(starts, append=len(path.states)).tolist(), path.states[starts].tolist(), strict=True
    )
    cigar = "".join(f"{count}{signs[state]}" for count, state in runs)
    return PairwiseAlignment(
        path.score, path.start[0], path.end[0], path.start[1], path.end[1], cigar
    )


def alignment_scores(
    queries: Sequences,
    targets: Sequences,
    scoring: Scoring | None = None,
    *,
    mode: str = "global",
    temperature: float | Array = 0,
) -> Any:
    """The scores of `align` alone, in memory that is linear in the lengths, and much sooner.

    Above 0, a temperature T gives `T * log(sum(exp(score / T)))` over all the alignments. That is
    smooth in the scoring, and falls to the best score with T.
    """
    scoring = _checked(scoring, mode)
    is_number = isinstance(temperature, numbers.Real | np.ndarray | Array)
    if (
        not is_number
        or np.ndim(temperature)
        or not (is_traced(temperature) or 0 <= temperature < np.inf)
    ):
        raise InputError(f"The temperature must be a number from 0, not {temperature!r:.60}.")
    is_smooth = is_traced(temperature) or bool(temperature > 0)
    is_whole = (
        not is_smooth
        and not is_traced((scoring, jnp.zeros(()) + 0))
        and whole_scores.applies(scoring)
    )
    first, second, is_one = _encoded(queries, targets, scoring, lead=0 if is_whole else 1)
    if not first:
        return np.zeros(0)
    if is_whole:
        found: Any = whole_scores.best_scores(scoring, first, second, mode).astype(float)
    else:
        scale = jnp.maximum(temperature, _COLDEST) if is_smooth else 1
        scaled = jax.tree.map(lambda x: x / scale, scoring)
        is_valid = (scoring.gap_open >= 0) & (scoring.gap_extend >= 0) & (temperature >= 0)
        found = scale * paths.totals(scaled, first, second, mode, is_smooth)
        found *= jnp.where(is_valid, 1, jnp.nan)
    return found[0] if is_one else found


def edit_distance(queries: Sequences, targets: Sequences) -> Any:
    """The fewest letters to change, insert or delete, whatever their case. Lists give an array."""
    first, second, is_one = _paired(
        as_list(queries, "query"), as_list(targets, "target"), queries, targets
    )
    if not first:
        return np.zeros(0, int)
    table = Table(_edit, paths.READS, _edits_from_nothing)
    found = table.last([x.upper() for x in first], [x.upper() for x in second], batch=True)
    return found.astype(int)[0 if is_one else slice(None)]


def _edit(at: Cell, above: Array, left: Array, diagonal: Array) -> Array:
    return jnp.minimum(jnp.minimum(above, left) + 1, diagonal + (at.items[0] != at.items[1]))


def _edits_from_nothing(i: Array, j: Array) -> Array:
    return jnp.int32(i + j + 2)


def _checked(scoring: Scoring | None, mode: str) -> Scoring:
    one_of(mode, paths.MODES, "mode")
    scoring = Scoring.dna() if scoring is None else scoring
    expect(scoring, Scoring, "Scoring.dna() or Scoring.blosum62()")
    return scoring


def _encoded(
    queries: Sequences, targets: Sequences, scoring: Scoring, lead: int
) -> tuple[list[np.ndarray], list[np.ndarray], bool]:
    advice = "Remove any gaps"
    advice += ", and score proteins with Scoring.blosum62()" if scoring.letters == "ACGTN" else ""
    first, second = (
        (own := as_list(given, role)) and encode(own, scoring._codes, role, f"{advice}.", lead)
        for given, role in ((queries, "query"), (targets, "target"))
    )
    return _paired(first, second, queries, targets)


def _paired(first: Any, second: Any, queries: Any, targets: Any) -> tuple[Any, Any, bool]:
    """With whether there is just one pair, and no list."""
    first = first * len(second) if isinstance(queries, str) else first
    second = second * len(first) if isinstance(targets, str) else second
    if len(first) != len(second):
        raise InputError(
            f"There are {len(first)} queries and {len(second)} targets. Give as many of each, or "
            "one string for all."
        )
    return first, second, isinstance(queries, str) and isinstance(targets, str)
