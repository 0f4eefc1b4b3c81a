"""Brings unaligned queries into the columns of a reference alignment."""

import re
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from phylojax._data import alphabets
from phylojax._data.alignment import Alignment
from phylojax._data.strands import reverse_complement
from phylojax._io import checkpoints
from phylojax.dp import PairwiseAlignment, ProfileHMM
from phylojax.dp._letters import unknown_letter

_CHANCE = 1e-4  # that a random query is taken for a match
_CELLS_AT_ONCE = 2**29


class Row(NamedTuple):
    """A query's letters by column, or else why there are none."""

    letters: str = ""
    is_reversed: bool = False
    problem: str = ""


def in_letters(alignment: Alignment) -> Alignment:
    return Alignment(alignment.to_dict(), "dna") if alignment.alphabet.genetic_code else alignment


def as_given(query: str, reference: Alignment) -> Row:
    """For a query that is aligned already."""
    if len(query) != reference.n_sites:
        return Row(
            problem=f"it has {len(query)} columns, and the reference has {reference.n_sites}"
        )
    query = query.replace(".", "-")
    return Row(problem=x) if (x := _fault(query, reference.alphabet)) else Row(query.upper())


def _fault(query: str, alphabet: alphabets.Alphabet) -> str:
    if problem := unknown_letter(query, dict.fromkeys(alphabet._symbols, 0)):
        return f"it has {problem}"
    is_known = any(len(alphabet._meanings[x]) < len(alphabet.states) for x in set(query.upper()))
    return (
        "" if is_known else "all of its letters are unknown" if query.strip("-") else "it is empty"
    )


def aligned(queries: list[str], reference: Alignment, report: Callable[[int], object]) -> list[Row]:
    """By the best local path through the reference's profile. Inserted letters are left out."""
    profile = ProfileHMM.from_alignment(reference, occupancy=0)
    profile = jax.tree.map(lambda x: x.astype(np.float32), profile)
    queries = [re.sub(r"[-.\s]", "", query) for query in queries]
    rows = [Row(problem=_fault(query, reference.alphabet)) for query in queries]
    usable = sorted(
        (k for k, row in enumerate(rows) if not row.problem), key=lambda k: len(queries[k])
    )
    report(len(rows) - len(usable))
    cells = np.cumsum([len(queries[k]) * reference.n_sites for k in usable])
    groups = np.split(usable, np.flatnonzero(np.diff(cells // _CELLS_AT_ONCE)) + 1)
    with checkpoints.task("aligning") as task:
        task.check(lambda: checkpoints.digest(queries, reference.to_dict()))
        found = task.map(lambda group: _rows(profile, [queries[k].upper() for k in group]), groups)
        for group, own in zip(groups, found, strict=True):
            for k, row in zip(group, own, strict=True):
                rows[k] = Row(*row)
            report(len(group))
    return rows


def _rows(profile: ProfileHMM, queries: list[str]) -> list[Row]:
    columns = len(profile.emissions)

    def is_match(query: str, found: PairwiseAlignment) -> bool:
        # By chance, a start in either strand reaches log-odds x with probability under exp(-x).
        return found.score > np.log(2 * len(query) * columns / _CHANCE)

    best = [
        (x, found, False)
        for x, found in zip(queries, profile.align(queries, mode="local"), strict=True)
    ]
    if profile.alphabet == alphabets.DNA:
        doubtful = [
            k
            for k, (query, found, _) in enumerate(best)
            if not is_match(query, found) or found.query_end - found.query_start < 0.9 * len(query)
        ]
        others = [reverse_complement(queries[k]) for k in doubtful]
        for k, query, found in zip(
            doubtful, others, profile.align(others, mode="local"), strict=True
        ):
            best[k] = max(best[k], (query, found, True), key=lambda x: x[1].score)
    return [
        Row(_by_column(query, found, columns), is_reversed)
        if is_match(query, found)
        else Row(problem="it matches the reference no better than chance")
        for query, found, is_reversed in best
    ]


def _by_column(query: str, found: PairwiseAlignment, columns: int) -> str:
    pieces, at = ["-" * found.target_start], found.query_start
    for count, sign in ((int(n), x) for n, x in re.findall(r"(\d+)(\D)", found.cigar)):
        pieces.append({"M": query[at : at + count], "D": "-" * count, "I": ""}[sign])
        at += count * (sign != "D")
    return "".join(pieces).ljust(columns, "-")
