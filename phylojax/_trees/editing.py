"""Rerooting, pruning, ladderizing and resolving polytomies.

The name of an inner node stays with the node. Support, comments and marks stay with the branch.
"""

import dataclasses
import math
from collections.abc import Collection
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from phylojax._trees import annotations, clades, levels
from phylojax._trees.annotations import Note
from phylojax._trees.scanner import NUMBER
from phylojax._util.errors import InputError, listing

if TYPE_CHECKING:
    from phylojax._trees.tree import Tree

# For each node but the root: its parent, its branch's length, and what is written on that branch.
Branches = dict[int, tuple[int, float, Note]]


def _name_and_support(label: str) -> tuple[str, str]:
    """The name and the support in an inner label such as `Apes`, `87.5/100` or `Node5/100`."""
    fields, count = label.split("/"), label.count("/") + 1
    while count and (
        not fields[count - 1] or NUMBER.fullmatch(fields[count - 1].removesuffix("%"))
    ):
        count -= 1
    return "/".join(fields[:count]), "/".join(fields[count:])


def _branches(tree: "Tree") -> tuple[Branches, Note]:
    """The branches and the root's note, without inner nodes' names, which `_assemble` restores."""
    parents, lengths = tree._arrays()
    marked = clades.write_marks(tree._notes, tree.marks)
    notes = {
        node: note._replace(label=_name_and_support(note.label)[1])
        for node, note in marked.by_node().items()
    }
    pairs, blank = zip(parents.tolist(), lengths.tolist(), strict=True), Note()
    branches = {node: (*pair, notes.get(node, blank)) for node, pair in enumerate(pairs)}
    return branches, notes.get(len(tree.parents), blank)


def _assemble(
    tree: "Tree", tips: Collection[int], branches: Branches, root: int, note: Note, rooted: bool
) -> tuple["Tree", dict[int, int]]:
    """The tree of these tips, in this order, and the new number of each node."""
    children: dict[int, list[int]] = {}
    for node, (parent, _, _) in branches.items():
        children.setdefault(parent, []).append(node)
    order = [root]
    for node in order:
        order.extend(children.get(node, ()))
    old = [*tips, *(node for node in reversed(order) if node in children)]
    new = {node: k for k, node in enumerate(old)}
    parents, lengths, notes = zip(*(branches[node] for node in old[:-1]), strict=True)
    written = [_at_tip(x) if any(x) else x for x in notes[: len(tips)]]
    written += [*notes[len(tips) :], note]
    for node, old_note in tree._notes.by_node().items():
        if node in new and (name := _name_and_support(old_note.label)[0]):
            support = written[new[node]].label
            label = f"{name}/{support}" if support else name
            written[new[node]] = written[new[node]]._replace(label=label)
    edited = dataclasses.replace(
        tree,
        names=tuple(tree.names[tip] for tip in tips),
        parents=np.array([new[parent] for parent in parents]),
        lengths=np.array(lengths),  # type: ignore[arg-type]
        rooted=rooted,
        _notes=tree._notes.with_nodes(dict(enumerate(written))),
    )
    return edited, new


def _at_tip(note: Note) -> Note:
    """The note without its support, which a tip's branch cannot have."""
    return annotations.updated(note._replace(label=""), {"support": None})


def _of_split(note: Note) -> Note:
    """The support and mark of a branch, without the comments on the node at its end."""
    support = annotations.support(note)
    in_comment = not math.isnan(support) and math.isnan(annotations.support(Note(note.label)))
    return Note(note.label, "", f"[&support={support!r}]" if in_comment else "", note.mark)


def _joined(note: Note, other: Note) -> Note:
    """The annotations of two merged branches. If `note` has no support, it takes `other`'s."""
    shared = _of_split(other)
    has_support = not math.isnan(annotations.support(note))
    return note.joined(shared._replace(branch_comment="") if has_support else shared)


def _all_tips(tree: "Tree") -> range:
    return range(len(tree.names))


def _join_at(branches: Branches, node: int) -> None:
    """Removes a node if it has only one child, and merges its two branches."""
    if len(left := [x for x, branch in branches.items() if branch[0] == node]) == 1:
        (_, length, note), (parent, more, other) = branches[left[0]], branches.pop(node)
        branches[left[0]] = parent, length + more, _joined(note, other)


def reroot(tree: "Tree", node: int, distance: float) -> "Tree":
    """The tree rooted at `distance` above `node`. Tips keep their numbers."""
    branches, old_root = _branches(tree)[0], len(tree.parents)
    root, (upper, length, note) = old_root + 1, branches[node]
    branches[node] = root, distance, note
    turned = root, length - distance, _of_split(note)
    while upper != old_root:
        (above, length, note), branches[upper] = branches[upper], turned
        turned, upper = (upper, length, note), above
    branches[old_root] = turned
    _join_at(branches, old_root)
    return _assemble(tree, _all_tips(tree), branches, root, Note(), rooted=True)[0]


def unroot(tree: "Tree") -> "Tree":
    """The unrooted tree. If the root has two children, an inner one becomes the last node."""
    parents, root = tree._arrays()[0], len(tree.parents)
    if len(children := np.flatnonzero(parents == root).tolist()) > 2 or root == 2:
        return dataclasses.replace(tree, rooted=False)
    (other, top), branches = children, _branches(tree)[0]
    (_, length, note), (_, more, top_note) = branches[other], branches.pop(top)
    branches[other] = top, length + more, _joined(note, top_note)
    return _assemble(tree, _all_tips(tree), branches, top, Note(), rooted=False)[0]


def root_at_outgroup(tree: "Tree", outgroup: set[int]) -> "Tree":
    (parents, lengths), tips = tree._arrays(), len(tree.names)
    sides = np.flatnonzero(parents == len(parents))
    holds_outgroup = sides[clades.counts_below(parents, outgroup)[sides] == len(outgroup)]
    sizes = clades.counts_below(parents, range(tips))
    if len(sides) == 2 and len(outgroup) in sizes[holds_outgroup]:  # rooted on that branch already
        lengths = lengths.copy()
        lengths[sides] = lengths[sides].mean()
        return dataclasses.replace(tree.with_lengths(lengths), rooted=True)
    if len(outgroup) == tips:
        raise InputError("The outgroup cannot be all of the tips.")
    tree = unroot(tree)
    parents, lengths = tree._arrays()
    sizes = clades.counts_below(parents, range(tips))[:-1]
    inside = clades.counts_below(parents, outgroup)[:-1]
    apart = (inside == sizes) & (sizes == len(outgroup))
    apart |= (inside == 0) & (sizes == tips - len(outgroup))
    if not apart.any():
        raise InputError(
            f"No branch parts {listing([tree.names[tip] for tip in sorted(outgroup)])} from the "
            "other tips. Give a whole clade as the outgroup, or one tip."
        )
    node = int(apart.argmax())
    return reroot(tree, node, lengths[node] / 2)


def root_at_midpoint(tree: "Tree") -> "Tree":
    parents, lengths = tree._arrays()
    if not (lengths >= 0).all():
        raise InputError("The midpoint needs a length of 0 or more on every branch.")
    upward, root = levels.from_root(parents)[:0:-1], len(parents)
    parents, lengths = parents.tolist(), lengths.tolist()
    # The farthest tip below each node, and the longest path between two tips.
    reach = [(0.0, node) if node < len(tree.names) else (-np.inf, 0) for node in range(root + 1)]
    longest, start = -np.inf, 0
    for node in upward:
        path, other = (reach[node][0] + lengths[node], reach[node][1]), reach[parents[node]]
        reach[parents[node]] = max(path, other)
        if path[0] + other[0] > longest:
            longest, start = path[0] + other[0], max(path, other)[1]
    node, left = start, longest / 2
    while left > lengths[node] and parents[node] != root:
        node, left = parents[node], left - lengths[node]
    return reroot(tree, node, min(left, lengths[node]))


def select(tree: "Tree", tips: list[int]) -> "Tree":
    parents = tree._arrays()[0]
    if len(tips) < 2:
        raise InputError(f"A tree needs at least two tips, but this would have {len(tips)}.")
    (old, note), below = _branches(tree), clades.counts_below(parents, tips)
    forks = np.bincount(parents, below[:-1] > 0, len(below)) > 1
    root = clades.common_ancestor(parents, set(tips))
    branches: Branches = {}
    for node in levels.downward(levels.children_of(parents), root)[1:]:
        if below[node]:
            parent, length, lower = branches[node] = old[node]
            if not forks[parent]:
                above, more, other = branches.pop(parent)
                branches[node] = above, length + more, _joined(lower, other)
    if root in old:
        note = Note(comment=old[root][2].comment)
    chosen = _assemble(tree, tips, branches, root, note, tree.rooted)[0]
    return chosen if tree.rooted else unroot(chosen)


def ladderize(tree: "Tree", reverse: bool) -> "Tree":
    parents = tree._arrays()[0]
    sizes = clades.counts_below(parents, _all_tips(tree)).tolist()
    children, pending, tips = levels.children_in_order(parents), [len(parents)], []
    while pending:
        if not children[node := pending.pop()]:
            tips.append(node)
        pending += sorted(children[node], key=sizes.__getitem__, reverse=reverse)[::-1]
    branches, note = _branches(tree)
    return _assemble(tree, tips, branches, len(parents), note, tree.rooted)[0]


def resolve(tree: "Tree", ranks: Float[np.ndarray, " branch"]) -> tuple["Tree", dict[int, int]]:
    """The binary tree, and the new number of each node.

    Each polytomy becomes a ladder of branches of length 0. Children of higher rank split off first.
    """
    (branches, note), root = _branches(tree), len(tree.parents)
    fresh = root
    for node, children in enumerate(levels.children_in_order(tree._arrays()[0])):
        if len(children) <= 2:
            continue
        joined, *others, _ = sorted(children, key=ranks.__getitem__)
        mark = branches[node][2].mark if node != root else ""
        for child in others:
            fresh += 1
            branches[fresh] = node, 0.0, Note(mark=mark)
            branches |= {x: (fresh, *branches[x][1:]) for x in (joined, child)}
            joined = fresh
    if fresh == root:
        return tree, {node: node for node in range(root + 1)}
    return _assemble(tree, _all_tips(tree), branches, root, note, rooted=True)
