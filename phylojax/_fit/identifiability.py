"""Which branch lengths the pattern of missing data lets a fit tell apart.

A site sees the tree of only those taxa that have data in it. Each branch of that smaller tree is a
path in the whole one, and the site tells the length of the path, not those of its branches.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Integer

from phylojax._data import taxa
from phylojax._data.partitioned_data import Parts
from phylojax._fit.objective import WholeModel
from phylojax._models.lowering import follows_marks, is_reversible
from phylojax._trees import levels
from phylojax._trees.tree import Tree

_MOST_CELLS = 2**22  # branches times sets of tips

Branches = Integer[np.ndarray, " _branch"]
Coverage = Bool[np.ndarray, "_sites tip"]


class Identifiability(NamedTuple):
    """What the data can tell of one set of free branch lengths."""

    without_data: Branches  # the likelihood does not depend on them
    sums: list[Branches]  # of each of these paths, it depends on the total length alone
    entangled: Branches  # it depends on sums of them that overlap, at different sites
    n_redundant: int  # by how many the lengths outnumber what can be estimated


def taxa_with_data(tree: Tree, parts: Parts, by_site: bool) -> list[Coverage]:
    """For each partition, the sets of tips that have data at one site.

    Without `by_site`, or where there are too many sets, neighbouring ones are joined. That can
    only hide an undetermined branch, and never invents one.
    """
    coverages, most = [], _MOST_CELLS // (len(tree.parents) * len(parts.alignments))
    for alignment in parts.alignments:
        codes = np.asarray(alignment.codes)
        is_informative = ~alignment.alphabet.is_missing
        has_any = np.array(  # a few of its sites mostly settle it
            [is_informative[row[::100]].any() or is_informative[row].any() for row in codes]
        )
        sets = has_any[None]
        if by_site and not is_informative[codes[has_any, ::100]].all(axis=0).any():
            sets = is_informative[codes].T
            sets = sets[np.append(True, (sets[1:] != sets[:-1]).any(axis=1))]
            sets = np.logical_or.reduceat(sets, range(0, len(sets), -(-len(sets) // max(most, 1))))
        rows = np.array(taxa.match(tree.names, alignment.names, partly=True))
        coverages.append((rows >= 0)[None] & sets[:, rows])
    return coverages


def identify(
    tree: Tree,
    model: WholeModel,
    has_data: list[Coverage],
    is_free: Bool[np.ndarray, "set branch"],
    is_saturated: Bool[np.ndarray, "set branch"],
) -> list[Identifiability]:
    """What can be told of the one set of lengths that partitions share, or of the set of each.

    Nothing is passed along a saturated branch, so it counts as cut.
    """
    parents, reversible = np.asarray(tree.parents), is_reversible(model)
    marks = tree.marks if follows_marks(model) else np.zeros(len(parents), int)
    coverages = [np.unique(np.concatenate(has_data), axis=0)] if len(is_free) == 1 else has_data
    counts = [len(coverage) for coverage in coverages]
    is_cut = np.repeat(is_saturated, counts, axis=0)
    paths = _paths(parents, marks, np.concatenate(coverages), is_cut, reversible)
    by_set = np.split(paths, np.cumsum(counts)[:-1])
    return list(map(_solve, by_set, is_free & ~is_saturated))


def _paths(
    parents: Integer[np.ndarray, " branch"],
    marks: Integer[np.ndarray, " branch"],
    has_data: Bool[np.ndarray, "sites tip"],
    is_cut: Bool[np.ndarray, "sites branch"],
    reversible: bool,
) -> Integer[np.ndarray, "sites branch"]:
    """Each branch gets the number of the first branch of its path, or -1 if it is on none."""
    root, order = len(parents), np.array(levels.from_root(parents)[1:])
    below = np.pad(has_data.T.astype(int), ((0, root + 1 - has_data.shape[1]), (0, 0)))
    for node in order[::-1]:
        below[parents[node]] += below[node] * ~is_cut[:, node]
    connected = np.tile(below[root], (root + 1, 1))  # how many tips with data a node is joined to
    for node in order if is_cut.any() else ():
        connected[node] = np.where(is_cut[:, node], below[node], connected[parents[node]])
    # A reversible process is in equilibrium, so what lies above all the data changes nothing.
    is_used = ((below > 0) & ((below < connected) | (not reversible)))[:-1] & ~is_cut.T
    degrees = np.pad(is_used.astype(int), ((0, 1), (0, 0)))
    np.add.at(degrees, parents, is_used)

    paths = np.where(is_used, np.arange(root)[:, None], -1)
    last_seen = np.concatenate([paths, np.full_like(paths[:1], -1)])  # a path that meets each node
    for node in order[(degrees[parents[order]] == 2).any(axis=1)]:
        met = last_seen[parent := parents[node]]
        may_pass = reversible or (parent != root and is_used[parent])
        continues = is_used[node] & (degrees[parent] == 2) & (met >= 0) & may_pass
        paths[node] = last_seen[node] = np.where(
            continues & (marks[met] == marks[node]), met, paths[node]
        )
        last_seen[parent] = np.maximum(met, paths[node])
    return paths.T


def _solve(
    paths: Integer[np.ndarray, "sites branch"], is_free: Bool[np.ndarray, " branch"]
) -> Identifiability:
    """Each path is an equation in the free lengths."""
    without_data = np.flatnonzero(is_free & (paths < 0).all(axis=0))
    is_open = is_free & (paths >= 0).any(axis=0)
    for row in paths:  # most branches are a whole path at some site
        on_path = np.flatnonzero(is_open & (row >= 0))
        is_open[on_path[np.bincount(row[on_path])[row[on_path]] == 1]] = False
    sums, entangled, n_redundant = [], list[int](), len(without_data)
    for branches, equations in _independent_systems(paths, np.flatnonzero(is_open)):
        strengths, axes = np.linalg.eigh(equations.T @ equations)
        null_space = axes[:, strengths < 1e-9]
        n_redundant += null_space.shape[1]
        if equations.all():
            sums += [branches] if len(branches) > 1 else []
        else:
            entangled += branches[(null_space**2).sum(axis=1) > 1e-9].tolist()
    return Identifiability(without_data, sums, np.array(sorted(entangled), int), n_redundant)


def _independent_systems(
    paths: Integer[np.ndarray, "sites branch"], branches: Branches
) -> list[tuple[Branches, np.ndarray]]:
    """The groups of branches that paths tie together, each with a 0/1 matrix of its paths."""
    equations = {
        frozenset(branches[row == path].tolist())
        for row in paths[:, branches]
        for path in np.unique(row[row >= 0])
    }
    groups = {branch: frozenset([branch]) for branch in branches.tolist()}
    for equation in equations:
        joined = frozenset[int]().union(*(groups[branch] for branch in equation))
        groups |= dict.fromkeys(joined, joined)
    rows: dict[frozenset[int], list[list[bool]]] = {group: [] for group in groups.values()}
    for equation in equations:
        group = groups[min(equation)]
        rows[group].append([branch in equation for branch in sorted(group)])
    return [(np.array(sorted(group)), np.array(row, float)) for group, row in rows.items()]
