"""Which clades a dating run keeps: those that the data support, and those that the user names."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from phylojax._fit.result import FitResult
from phylojax._fit.undetermined import HALF_CHI_SQUARE
from phylojax._search.problem import SearchProblem
from phylojax._search.support import contested_splits
from phylojax._trees import splits
from phylojax._trees.splits import as_mask
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, listing, warn
from phylojax.bayes._dating.inputs import GivenTree
from phylojax.bayes._dating.result import InitialTree
from phylojax.bayes._dating.root_to_tip import root_distances
from phylojax.bayes._priors.calibrations import Calibration, tips_of


class Kept(NamedTuple):
    """The groups of tips that every sampled topology keeps, as `sample_topology` takes them."""

    clades: list[frozenset[str]]
    splits: list[frozenset[str]]  # the root may move into these
    n_sampled: int | None  # the inner branches that are left to sample; None if none was tested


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
        return best - float(score(np.where(branch, 0, lengths))) > HALF_CHI_SQUARE

    return [node for node in range(len(tree.names), len(nodes)) if is_supported(node)]


def without_rivals(
    tree: Tree, branches: list[int], problem: SearchProblem, fit: FitResult
) -> list[int]:
    """Of these branches, those for which every SPR move that removes them is clearly less likely.

    A branch with changes on it can still be doubtful if sites conflict, or if a sequence lacks the
    sites that would place it.
    """
    sets = splits.of_branches(np.asarray(tree.parents), range(len(tree.names)), rooted=False)
    contested = contested_splits(problem, fit, {sets[node] for node in branches}, HALF_CHI_SQUARE)
    return [node for node in branches if sets[node] not in contested]


def start_and_kept(given: GivenTree, initial: InitialTree) -> tuple[Tree, Kept | None]:
    """The tree at which sampling starts, and what it keeps; None if the topology is fixed."""
    fitted, rule, named = initial.fitted, given.rule, given.clades
    start = _possible_start(given, fitted)
    if start is not fitted and not rule.has_tree_moves:
        raise InputError("The topology is fixed, and lacks a clade that should be monophyletic.")
    if rule.sampled == "none":
        return start, None
    if rule.sampled == "all":
        return start, Kept(_members(named, start), [], None)
    named, below = named + _marked_or_labelled(start, given.calibrations), _below(fitted)
    backed = [
        below[node] for node in initial.supported or () if splits.is_compatible(below[node], named)
    ]
    n_sampled = _count_other_branches(named + backed, len(start.names))
    if not rule.obstacle:
        clades, unrooted = (named, backed) if given.reroot else (named + backed, [])
        return start, Kept(_members(clades, start), _members(unrooted, start), n_sampled)
    if n_sampled:
        warn(
            f"With {rule.obstacle}, the topology is fixed, though the data do not support "
            f"{n_sampled} of its branches. Dates and sizes may be biased.",
            RuntimeWarning,
        )
    return start, None


def whole_topology(tree: Tree) -> Kept:
    return Kept(_members(_below(tree)[len(tree.names) :], tree), [], 0)


def _possible_start(given: GivenTree, tree: Tree) -> Tree:
    """The tree with the named clades, and if need be, with the calibrated groups as clades too.

    A fossil that a search has put among younger taxa would otherwise contradict their calibration.
    """
    start, clades = with_clades(tree, given.clades), list(given.clades)
    if given.rule.sampled != "all" or not given.calibrations:
        return start
    with contextlib.suppress(InputError):
        given.timetree(start, "keep")
        return start
    groups = (sum(1 << tip for tip in set(tips_of(x, tree))) for x in given.calibrations)
    for group in sorted(groups, key=int.bit_count):
        while overlapping := [x for x in clades if not splits.is_compatible(group, [x])]:
            group |= overlapping[0]
        clades.append(group)
    return with_clades(tree, clades)


def _marked_or_labelled(tree: Tree, calibrations: list[Calibration]) -> list[int]:
    """The clades of the tree that a mark, or a calibration by label, refers to."""
    below, marks = _below(tree), tree.marks
    stems = np.flatnonzero(marks != np.append(marks, 0)[tree.parents]).tolist()
    labelled = [tips_of(x, tree) for x in calibrations if len(x.clade) == 1]
    return [below[node] for node in stems] + [sum(1 << tip for tip in x) for x in labelled]


def _count_other_branches(clades: list[int], n_tips: int) -> int:
    """The number of inner branches that an unrooted binary tree has besides these clades'."""
    unrooted = {x ^ ((1 << n_tips) - 1) if x & 1 else x for x in clades}
    return max(n_tips - 3, 0) - sum(1 < x.bit_count() < n_tips - 1 for x in unrooted)


def _members(clades: list[int], tree: Tree) -> list[frozenset[str]]:
    return [splits.members(x, tree.names) for x in clades]


def check_given(given: GivenTree) -> None:
    """Refuse clades, dates and calibrations that contradict each other, before any fit."""
    _check_compatible(given.clades, given.tree)
    if not given.reroot:
        given.timetree(_possible_start(given, given.tree), "keep")


def _check_compatible(clades: list[int], tree: Tree) -> None:
    for pair in itertools.combinations(clades, 2):
        if not splits.is_compatible(pair[0], [pair[1]]):
            first, second = (listing(sorted(x)) for x in _members(list(pair), tree))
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
    inner = {x for x in (*old, *clades) if x.bit_count() > 1 and splits.is_compatible(x, clades)}
    sets = [1 << tip for tip in range(count)] + sorted(inner, key=lambda x: (x.bit_count(), x))
    parents, sources = np.zeros(len(sets), int), np.full(len(sets), len(tree.parents))
    nearest = np.full(count, len(sets) - 1)  # the smallest clade so far around each tip
    for node in reversed(range(len(sets))):
        inside = as_mask(sets[node], count)
        parents[node], nearest[inside] = nearest[inside][0], node
        sources[node] = old.get(sets[node], sources[parents[node]])
    depths, labels = root_distances(tree)[sources], tree.labels
    new = Tree(tree.names, parents[:-1], (depths - depths[parents])[:-1], rooted=True)
    new = splits.labelled(new, (labels[old[x]] if x in old else "" for x in sets))
    return new.with_marks(np.append(tree.marks, 0)[sources[:-1]])
