"""Which clades a dating run keeps: those that the data support, and those that the user names."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from phylojax._fit.result import FitResult
from phylojax._search.problem import Problem
from phylojax._search.support import contested_splits
from phylojax._trees import splits
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, listing
from phylojax.bayes._dating.root_to_tip import distances_of
from phylojax.bayes._priors.calibrations import Calibration, tips_of
from phylojax.bayes._topology.constraint import as_mask

_LEAST_GAIN = 1.92  # in log-likelihood: a likelihood-ratio test at 5%


class Kept(NamedTuple):
    """As `sample_topology` takes them."""

    clades: list[frozenset[str]]
    splits: list[frozenset[str]]  # the root may move into these

    def open_branches(self, tree: Tree) -> int:
        """How many inner branches of a binary tree these leave to be sampled."""
        tips, first = frozenset(tree.names), tree.names[0]
        unrooted = {tips - x if first in x else x for x in (*self.clades, *self.splits)}
        return max(len(tips) - 3, 0) - sum(1 < len(x) < len(tips) - 1 for x in unrooted)


def _below(tree: Tree) -> list[int]:
    return splits.of_branches(np.asarray(tree.parents), range(len(tree.names)), rooted=True)


def supported_branches(tree: Tree, score: Callable[[np.ndarray], Any]) -> list[int]:
    """The inner branches that explain the data clearly better than a polytomy in their place.

    `score` gives the log-likelihood of branch lengths. Two branches at the root count as one.
    """
    lengths, nodes = np.asarray(tree.lengths), np.arange(len(tree.parents))
    at_root, best = tree.parents == len(nodes), float(score(lengths))

    def is_supported(node: int) -> bool:
        branch = at_root if at_root[node] and at_root.sum() == 2 else nodes == node
        return best - float(score(np.where(branch, 0, lengths))) > _LEAST_GAIN

    return [node for node in range(len(tree.names), len(nodes)) if is_supported(node)]


def without_rivals(tree: Tree, branches: list[int], problem: Problem, fit: FitResult) -> list[int]:
    """Those of the branches that also beat every regraft that breaks them.

    A branch with changes on it has such a rival if sites conflict, or if a sequence lacks the
    sites that would place it.
    """
    sets = splits.of_branches(np.asarray(tree.parents), range(len(tree.names)), rooted=False)
    contested = contested_splits(problem, fit, {sets[node] for node in branches}, _LEAST_GAIN)
    return [node for node in branches if sets[node] not in contested]


def named_clades(tree: Tree, calibrations: Iterable[Calibration]) -> list[int]:
    """The clades of the tree that a mark, or a calibration by label, refers to."""
    below, marks = _below(tree), tree.marks
    stems = np.flatnonzero(marks != np.append(marks, 0)[tree.parents]).tolist()
    labelled = [tips_of(x, tree) for x in calibrations if len(x.clade) == 1]
    return [below[node] for node in stems] + [sum(1 << tip for tip in x) for x in labelled]


def kept(tree: Tree, supported: list[int], named: list[int], is_root_known: bool) -> Kept:
    """A supported branch gives way to a named clade that contradicts it."""
    below = _below(tree)
    found = [below[node] for node in supported if _fits(below[node], named)]
    clades, others = (named + found, []) if is_root_known else (named, found)
    return Kept(*([splits.members(x, tree.names) for x in own] for own in (clades, others)))


def _fits(tips: int, clades: list[int]) -> bool:
    return all(tips & other in (0, tips, other) for other in clades)


def check_compatible(clades: list[int], tree: Tree) -> None:
    for pair in itertools.combinations(clades, 2):
        if not _fits(pair[0], [pair[1]]):
            first, second = (listing(sorted(splits.members(x, tree.names))) for x in pair)
            raise InputError(
                f"No tree has both the clade of {first} and the clade of {second}: they overlap, "
                "and neither contains the other."
            )


def with_clades(tree: Tree, clades: list[int]) -> Tree:
    """A rooted tree that has these clades. Branches that contradict them are collapsed.

    The nodes that remain keep their distances from the root, their labels and their marks.
    """
    count = len(tree.names)
    old = {tips: node for node, tips in enumerate([*_below(tree), (1 << count) - 1])}
    if set(clades) <= set(old):
        return tree
    check_compatible(clades, tree)
    inner = {x for x in (*old, *clades) if x.bit_count() > 1 and _fits(x, clades)}
    sets = [1 << tip for tip in range(count)] + sorted(inner, key=lambda x: (x.bit_count(), x))
    parents, sources = np.zeros(len(sets), int), np.full(len(sets), len(tree.parents))
    nearest = np.full(count, len(sets) - 1)  # the smallest clade so far around each tip
    for node in reversed(range(len(sets))):
        inside = as_mask(sets[node], count)
        parents[node], nearest[inside] = nearest[inside][0], node
        sources[node] = old.get(sets[node], sources[parents[node]])
    depths, labels = distances_of(tree)[sources], tree.labels
    new = Tree(tree.names, parents[:-1], (depths - depths[parents])[:-1], rooted=True)
    new = splits.labelled(new, (labels[old[x]] if x in old else "" for x in sets))
    return new.with_marks(np.append(tree.marks, 0)[sources[:-1]])
