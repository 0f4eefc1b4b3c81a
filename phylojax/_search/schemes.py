"""Merging partitions, by the greedy method of PartitionFinder (Lanfear et al. 2012, 2014).

One tree is found first. Each subset of partitions then has only its model and a rate to fit, so the
criterion of a scheme is a sum over its subsets.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from phylojax._data import partitions as partitioning
from phylojax._data.alignment import Alignment, from_codes
from phylojax._data.partitioned_data import Parts, as_parts
from phylojax._data.partitions import Part, Partitions
from phylojax._fit import model_selection
from phylojax._fit.estimate import FitSettings
from phylojax._fit.fit import on_all_tips
from phylojax._fit.result import FitResult
from phylojax._io import checkpoints
from phylojax._likelihood.likelihood import choose_setup
from phylojax._models.strings import defaults
from phylojax._search import iterated_search
from phylojax._search.problem import search_problem
from phylojax._trees.tree import Tree
from phylojax._util import progress as bars
from phylojax._util.errors import InputError, expect

_NEIGHBOURS = 3  # the most similar subsets, with which each is tried
_TOLERANCE = 0.1  # of a fit, in log units, which is small beside the cost of a parameter
_OWN_RATE, _FREE_RATES = "+B", ("+R2", "+R3", "+R4")
_SYMMETRIC, _ITS_RATES = "SYM", 5

Subset = tuple[str, ...]  # the names of its partitions


class _Choice(NamedTuple):
    """The best model of a subset."""

    score: float
    model: str
    traits: list[float]  # numbers in which similar subsets are near


def merge_partitions(
    alignment: Alignment,
    partitions: Partitions,
    tree: Tree | None = None,
    *,
    criterion: str = "BIC",
    engine: str = "auto",
    progress: bool | None = None,
) -> dict[str, Part]:
    """Merge the partitions that evolve alike, and choose a model for each that results.

    The result can be given as `partitions` to `fit` or `search`, or to `write_partitions`. A merged
    partition is named after its members, as `COI_EF1a`. Only DNA, protein and codons are merged.

    Args:
        alignment: The sequences.
        partitions: The partitions to begin with, such as each codon position of each gene. Their
            models are ignored, unless their data are of another kind.
        tree: The tree from which to climb once, to the tree that scores all schemes. By default,
            the BIONJ tree, or above 500 taxa a parsimony tree.
        criterion: The information criterion: `"BIC"`, `"AIC"` or `"AICc"`.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        progress: Whether to show a progress bar. By default it shows on a terminal or in a
            notebook.
    """
    expect(alignment, Alignment, "read_alignment")
    criterion = model_selection.checked_criterion(criterion)
    if partitions is None:
        raise InputError("There are no partitions to merge.")
    given = partitioning.checked(partitions, alignment.n_sites * alignment.alphabet.width)
    parts = as_parts(alignment, partitions)
    pieces = dict(zip(parts.names, parts.alignments, strict=True))
    names = [k for k, x in pieces.items() if x.alphabet.name in ("dna", "protein", "codon")]
    # Lengths from gamma rates would favour gamma rates afterwards.
    general = {k: model_selection.usual_models(pieces[k])[0] + _FREE_RATES[1] for k in names}
    models = [general.get(k, x) for k, x in zip(pieces, parts.models, strict=True)]
    tree = _climbed(parts._replace(models=models), tree, engine)
    penalty = _penalty(criterion, len(parts.positions), len(tree.parents))
    with checkpoints.task("scheme") as task, bars.counter(progress, "Merging partitions") as bar:
        known: dict[str, Any] = task.restore(dict) or {}

        def choose(subset: Subset, candidates: tuple[str, ...] | None) -> _Choice:
            if (key := repr((subset, candidates))) not in known:
                data = on_all_tips(_joined([pieces[name] for name in subset]), tree)
                known[key] = list(_best(data, tree, candidates, penalty, engine))
                task.record(known.copy)
            bar.update()
            return _Choice(*known[key])

        scheme = _greedy(names, pieces, functools.cache(choose))
    merged: dict[Subset, Part] = {(name,): given[name] for name in pieces if name not in names}
    for subset, choice in scheme.items():
        sites = np.concatenate([given[name].sites for name in subset])
        merged[subset] = dataclasses.replace(given[subset[0]], sites=sites, model=choice.model)
    order = sorted(merged, key=lambda subset: parts.names.index(subset[0]))
    return dict(zip(_names(order), map(merged.__getitem__, order), strict=True))


def _climbed(parts: Parts, start: Tree | None, engine: str) -> Tree:
    problem = search_problem(parts, start, None, engine=engine)
    with checkpoints.task("tree of the scheme"):
        state = iterated_search.begin(problem, problem.start)
        states = [state, *iterated_search.IteratedSearch(problem, state, 0, [0]).run()]
    return states[-1].best.tree


def _penalty(criterion: str, sites: int, branches: int) -> float:
    """The cost of one more parameter, among all the data."""
    if criterion == "AICc":
        if sites <= branches + 1:
            raise InputError("AICc needs more sites than parameters. Choose by AIC or BIC.")
        return 2 * sites * (sites - 1) / (sites - branches - 1) ** 2
    return math.log(sites) if criterion == "BIC" else 2


def _joined(pieces: list[Alignment]) -> Alignment:
    return from_codes(pieces[0].names, pieces[0].alphabet, np.hstack([x.codes for x in pieces]))


def _best(
    data: Alignment, tree: Tree, candidates: tuple[str, ...] | None, penalty: float, engine: str
) -> _Choice:
    """Without candidates, it chooses the rates, then the matrix, and then the rates again."""
    held, setup = (
        FitSettings(np.zeros(len(tree.parents), bool), tolerance=_TOLERANCE),
        choose_setup(engine),
    )
    fits: dict[str, FitResult] = {}

    def score(name: str) -> float:
        return penalty * fits[name].n_parameters - 2 * fits[name].log_likelihood

    def best_of(names: Sequence[str]) -> int:
        if new := [name + _OWN_RATE for name in names if name not in fits]:
            ranking = model_selection.rank(data, tree, new, "AIC", setup, held, "")
            fits.update({k.removesuffix(_OWN_RATE): x for k, x in ranking.fits.items()})
        return int(np.argmin(list(map(score, names))))

    if candidates is None:
        bases = model_selection.usual_models(data)
        rates = defaults.RATES[best_of([bases[0] + x for x in defaults.RATES])]
        if _SYMMETRIC in bases:  # no model with equal frequencies is more likely than this one
            best_of([_SYMMETRIC + rates])
            if score(_SYMMETRIC + rates) - _ITS_RATES * penalty > score(bases[0] + rates):
                bases = [x for x in bases if x.endswith("+F")]
        base = bases[best_of([x + rates for x in bases])]
        candidates = tuple(base + x for x in (*defaults.RATES, *_FREE_RATES))
    best = candidates[best_of(candidates)]
    rate = math.log(max(float(fits[best].parameters["scale"]), 1e-4))
    return _Choice(score(best), best, [rate, *(5 * np.sqrt(data.observed_frequencies()))])


def _greedy(names: list[str], pieces: dict[str, Alignment], choose: Any) -> dict[Subset, _Choice]:
    """Make the best merger while any gains. A merger tries only its two subsets' models."""
    scheme: dict[Subset, _Choice] = {(name,): choose((name,), None) for name in names}

    def merger(pair: tuple[Subset, Subset]) -> tuple[float, Subset, _Choice]:
        subset = tuple(name for name in names if name in pair[0] + pair[1])
        choice = choose(subset, tuple(sorted({scheme[x].model for x in pair})))
        return choice.score - sum(scheme[x].score for x in pair), subset, choice

    while pairs := _near_pairs(scheme, pieces):
        (change, subset, choice), pair = min((merger(pair), pair) for pair in pairs)
        whole = choose(subset, None)  # another model may make the difference
        if change + min(whole.score - choice.score, 0) >= 0:
            break
        scheme = {k: x for k, x in scheme.items() if k not in pair} | {subset: min(whole, choice)}
    return scheme


def _near_pairs(
    scheme: dict[Subset, _Choice], pieces: dict[str, Alignment]
) -> list[tuple[Subset, Subset]]:
    pairs = set[tuple[Subset, Subset]]()
    for one, choice in scheme.items():
        alike = [x for x in scheme if x != one and pieces[x[0]].alphabet == pieces[one[0]].alphabet]
        distances = [math.dist(choice.traits, scheme[x].traits) for x in alike]
        for _, other in sorted(zip(distances, alike, strict=True))[:_NEIGHBOURS]:
            pairs.add((min(one, other), max(one, other)))
    return sorted(pairs)


def _names(subsets: list[Subset]) -> list[str]:
    """A name for each, which is numbered if it would be another's."""
    names: list[str] = []
    for name in map("_".join, subsets):
        options = itertools.chain([name], (f"{name}_{k}" for k in itertools.count(2)))
        names.append(next(x for x in options if x not in names))
    return names
