"""Clades, and the marks that put branches in classes."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Integer

from phylojax._data.taxa import positions_of
from phylojax._trees import levels
from phylojax._trees.annotations import Note, Notes
from phylojax._trees.levels import HostParents
from phylojax._util.errors import InputError, is_traced


def tips_named(taxa: str | Iterable[str], names: Sequence[str]) -> set[int]:
    return set(positions_of(taxa, names, "tree"))


def counts_below(parents: HostParents, tips: Iterable[int]) -> Integer[np.ndarray, " node"]:
    """How many of these tips descend from each node."""
    counts, above = [0] * (len(parents) + 1), parents.tolist()
    for tip in tips:
        counts[tip] = 1
    for node in levels.from_root(parents)[:0:-1]:
        counts[above[node]] += counts[node]
    return np.array(counts)


def common_ancestor(parents: HostParents, tips: set[int]) -> int:
    counts, node = counts_below(parents, tips), next(iter(tips))
    while counts[node] < len(tips):
        node = int(parents[node])
    return node


def _within(parents: HostParents, node: int) -> Bool[np.ndarray, " branch"]:
    return np.isin(np.arange(len(parents)), levels.downward(levels.children_of(parents), node))


def branches_of(
    parents: HostParents, tips: set[int], n_tips: int, rooted: bool
) -> tuple[int, Bool[np.ndarray, " branch"]]:
    """The branch that leads to the clade of these tips, and all the branches inside the clade."""
    root, stem = len(parents), common_ancestor(parents, tips)
    if stem != root:
        return stem, _within(parents, stem)
    # Without a root, the clade may lie on the upper side of its branch.
    others = set(range(n_tips)) - tips
    if not rooted and others and (stem := common_ancestor(parents, others)) != root:
        outside = _within(parents, stem)
        if outside[:n_tips].sum() == len(others):
            return stem, ~outside
    raise InputError(
        "The common ancestor of these tips is the root, which has no branch. Name all the tips of "
        "the clade, or reroot the tree."
    )


def read_marks(notes: Notes, parents: np.ndarray) -> Integer[np.ndarray, " branch"]:
    """Each branch's class. As in PAML, `#1` marks a branch and `$1` a clade; the nearest wins."""
    written = {node: mark for node, (_, _, _, mark) in notes.nodes if mark}
    marks = np.zeros(len(parents) + 1, np.int32)
    if any(mark[0] == "$" for mark in written.values()):
        if is_traced(parents):
            raise InputError("Inside jit a tree cannot have '$' marks. Use with_marks(tree.marks).")
        parents = np.asarray(parents)
        for node in levels.from_root(parents):
            if written.get(node, "").startswith("$"):
                marks[node] = int(written[node][1:])
            elif node < len(parents):
                marks[node] = marks[parents[node]]
    for node, mark in written.items():
        marks[node] = int(mark[1:])
    return marks[:-1]


def write_marks(notes: Notes, marks: Integer[np.ndarray, " branch"]) -> Notes:
    nodes = {node: note._replace(mark="") for node, note in notes.by_node().items()}
    for node in np.flatnonzero(marks).tolist():
        nodes[node] = nodes.get(node, Note())._replace(mark=f"#{marks[node]}")
    return notes.with_nodes(nodes)
