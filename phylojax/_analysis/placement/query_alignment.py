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
from phylojax.dp._scoring import unknown_letter

_CHANCE = 1e-4  # the probability that a random query is taken for a match
_CELLS_AT_ONCE = 2**29


class AlignedQuery(NamedTuple):
    """A query's letters in the reference's columns, or the `problem` that prevents that."""

    letters: str = ""
    is_reversed: bool = False
    problem: str = ""


def in_letters(alignment: Alignment) -> Alignment:
    return Alignment(alignment.to_dict(), "dna") if alignment.alphabet.genetic_code else alignment


def as_given(query: str, reference: Alignment) -> AlignedQuery:
    """Check a query that is already aligned."""
    if len(query) != reference.n_sites:
        problem = f"it has {len(query)} columns, and the reference has {reference.n_sites}"
        return AlignedQuery(problem=problem)
    query = query.replace(".", "-")
    problem = _fault(query, reference.alphabet)
    return AlignedQuery(problem=problem) if problem else AlignedQuery(query.upper())


def _fault(query: str, alphabet: alphabets.Alphabet) -> str:
    if problem := unknown_letter(query, dict.fromkeys(alphabet.symbols, 0)):
        return f"it has {problem}"
    if any(len(alphabet.meanings[x]) < len(alphabet.states) for x in set(query.upper())):
        return ""
    return "all of its letters are unknown" if query.strip("-") else "it is empty"


def aligned(queries: list[str], reference: Alignment, report: Callable) -> list[AlignedQuery]:
    """Align each query locally to the reference's profile HMM, dropping inserted letters."""
    profile = ProfileHMM.from_alignment(reference, occupancy=0)
    profile = jax.tree.map(lambda x: x.astype(np.float32), profile)
    queries = [re.sub(r"[-.\s]", "", query) for query in queries]
    rows = [AlignedQuery(problem=_fault(query, reference.alphabet)) for query in queries]
    usable = [k for k, row in enumerate(rows) if not row.problem]
    usable.sort(key=lambda k: len(queries[k]))
    report(len(rows) - len(usable))
    cells = np.cumsum([len(queries[k]) * reference.n_sites for k in usable])
    batches = np.split(usable, np.flatnonzero(np.diff(cells // _CELLS_AT_ONCE)) + 1)
    with checkpoints.task("aligning") as task:
        task.check(lambda: checkpoints.digest(queries, reference.to_dict()))
        done = task.map(lambda batch: _rows(profile, [queries[k].upper() for k in batch]), batches)
        for batch, results in zip(batches, done, strict=True):
            for k, row in zip(batch, results, strict=True):
                rows[k] = AlignedQuery(*row)
            report(len(batch))
    return rows


def _rows(profile: ProfileHMM, queries: list[str]) -> list[AlignedQuery]:
    columns = len(profile.emissions)

    def is_match(query: str, hit: PairwiseAlignment) -> bool:
        # By chance, a start in either strand reaches log-odds x with probability under exp(-x).
        return hit.score > np.log(2 * len(query) * columns / _CHANCE)

    def is_clear(query: str, hit: PairwiseAlignment) -> bool:
        return is_match(query, hit) and hit.query_end - hit.query_start >= 0.9 * len(query)

    hits = profile.align(queries, mode="local")
    best = [(query, hit, False) for query, hit in zip(queries, hits, strict=True)]
    if profile.alphabet == alphabets.DNA:
        doubtful = [k for k, query in enumerate(queries) if not is_clear(query, hits[k])]
        others = [reverse_complement(queries[k]) for k in doubtful]
        hits = profile.align(others, mode="local")
        for k, query, hit in zip(doubtful, others, hits, strict=True):
            best[k] = max(best[k], (query, hit, True), key=lambda x: x[1].score)
    return [
        AlignedQuery(_by_column(query, hit, columns), is_reversed)
        if is_match(query, hit)
        else AlignedQuery(problem="it matches the reference no better than chance")
        for query, hit, is_reversed in best
    ]


def _by_column(query: str, hit: PairwiseAlignment, columns: int) -> str:
    pieces, at = ["-" * hit.target_start], hit.query_start
    for count, sign in ((int(n), x) for n, x in re.findall(r"(\d+)(\D)", hit.cigar)):
        pieces.append({"M": query[at : at + count], "D": "-" * count, "I": ""}[sign])
        at += 0 if sign == "D" else count
    return "".join(pieces).ljust(columns, "-")
