"""Trees with another root, fewer tips or another order.

The names of inner nodes stay with their nodes, and all other notes with their branches.
"""

import dataclasses
import math
from collections.abc import Collection

import numpy as np
from jaxtyping import Float

from phylojax._trees import annotations, clades, levels
from phylojax._trees.newick import NUMBER
from phylojax._trees.plain import Note, Plain
from phylojax._util.errors import InputError, listing

# For each node but the root: its parent, its branch's length, and what is written on that branch.
Branches = dict[int, tuple[int, float, Note]]


def _name_and_support(label: str) -> tuple[str, str]:
    """The two pieces of an inner node's label, as in `Apes`, `87.5/100` or `Node5/100`."""
    fields, count = label.split("/"), label.count("/") + 1
    while count and (
        not fields[count - 1] or NUMBER.fullmatch(fields[count - 1].removesuffix("%"))
    ):
        count -= 1
    return "/".join(fields[:count]), "/".join(fields[count:])


def _branches(tree: Plain) -> tuple[Branches, Note]:
    """With them comes the root's note. The notes lack the nodes' names, which `_assemble` adds."""
    marked = clades.write_marks(tree.notes, clades.read_marks(tree.notes, tree.parents))
    notes = {
        node: note._replace(label=_name_and_support(note.label)[1]) for node, note in marked.nodes
    }
    pairs, blank = zip(tree.parents.tolist(), tree.lengths.tolist(), strict=True), Note()
    branches = {node: (*pair, notes.get(node, blank)) for node, pair in enumerate(pairs)}
    return branches, notes.get(len(tree.parents), blank)


def _assemble(
    tree: Plain, tips: Collection[int], branches: Branches, root: int, note: Note
) -> tuple[Plain, dict[int, int]]:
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
    written = [_at_tip(own) if any(own) else own for own in notes[: len(tips)]]
    written += [*notes[len(tips) :], note]
    for node, own in tree.notes.nodes:
        if node in new and (name := _name_and_support(own.label)[0]):
            support = written[new[node]].label
            label = f"{name}/{support}" if support else name
            written[new[node]] = written[new[node]]._replace(label=label)
    nodes = tuple((k, x) for k, x in enumerate(written) if any(x))
    return Plain(
        [tree.names[tip] for tip in tips],
        np.array([new[parent] for parent in parents]),
        np.array(lengths),
        tree.rooted,
        dataclasses.replace(tree.notes, nodes=nodes),
    ), new


def _at_tip(note: Note) -> Note:
    """A tip's branch has no support."""
    return annotations.updated(note._replace(label=""), {"support": None})


def _of_split(note: Note) -> Note:
    """What holds for the whole of a branch, and not for the node at its end."""
    support = annotations.support(note)
    is_apart = not math.isnan(support) and math.isnan(annotations.support(Note(note.label)))
    return Note(note.label, "", f"[&support={support!r}]" if is_apart else "", note.mark)


def _joined(note: Note, other: Note) -> Note:
    """For a branch that takes in another."""
    shared = _of_split(other)
    has_support = not math.isnan(annotations.support(note))
    return note.joined(shared._replace(branch_comment="") if has_support else shared)


def _all_tips(tree: Plain) -> range:
    return range(len(tree.names))


def _join_at(branches: Branches, node: int) -> None:
    """Takes out a node if it has one child."""
    if len(left := [x for x, branch in branches.items() if branch[0] == node]) == 1:
        (_, length, note), (parent, more, other) = branches[left[0]], branches.pop(node)
        branches[left[0]] = parent, length + more, _joined(note, other)


def reroot(tree: Plain, node: int, distance: float) -> Plain:
    """With the root this far above a node. Tips keep their numbers."""
    branches, old_root = _branches(tree)[0], len(tree.parents)
    root, (upper, length, note) = old_root + 1, branches[node]
    branches[node] = root, distance, note
    turned = root, length - distance, _of_split(note)
    while upper != old_root:
        (above, length, note), branches[upper] = branches[upper], turned
        turned, upper = (upper, length, note), above
    branches[old_root] = turned
    _join_at(branches, old_root)
    return _assemble(tree._replace(rooted=True), _all_tips(tree), branches, root, Note())[0]


def unroot(tree: Plain) -> Plain:
    """If the root has two children, one that is no tip takes its place."""
    tree, root = tree._replace(rooted=False), len(tree.parents)
    if len(children := np.flatnonzero(tree.parents == root).tolist()) > 2 or root == 2:
        return tree
    (other, top), branches = children, _branches(tree)[0]
    (_, length, note), (_, more, own) = branches[other], branches.pop(top)
    branches[other] = top, length + more, _joined(note, own)
    return _assemble(tree, _all_tips(tree), branches, top, Note())[0]


def root_at_outgroup(tree: Plain, outgroup: set[int]) -> Plain:
    tips, sides = len(tree.names), np.flatnonzero(tree.parents == len(tree.parents))
    inside = clades.counts_below(tree.parents, outgroup)[sides]
    if (
        len(sides) == 2
        and len(outgroup)
        in clades.counts_below(tree.parents, range(tips))[sides[inside == len(outgroup)]]
    ):
        lengths = tree.lengths.copy()  # the root is on that branch already
        lengths[sides] = lengths[sides].mean()
        return tree._replace(rooted=True, lengths=lengths)
    tree = unroot(tree)
    if len(outgroup) == tips:
        raise InputError("The outgroup cannot be all of the tips.")
    sizes = clades.counts_below(tree.parents, _all_tips(tree))[:-1]
    inside = clades.counts_below(tree.parents, outgroup)[:-1]
    apart = (inside == sizes) & (sizes == len(outgroup))
    apart |= (inside == 0) & (sizes == tips - len(outgroup))
    if not apart.any():
        raise InputError(
            f"No branch parts {listing([tree.names[tip] for tip in sorted(outgroup)])} from the "
            "other tips. Give a whole clade as the outgroup, or one tip."
        )
    node = int(apart.argmax())
    return reroot(tree, node, tree.lengths[node] / 2)


def root_at_midpoint(tree: Plain) -> Plain:
    if not (tree.lengths >= 0).all():
        raise InputError("The midpoint needs a length of 0 or more on every branch.")
    parents, lengths, root = tree.parents.tolist(), tree.lengths.tolist(), len(tree.parents)
    # The farthest tip below each node, and the longest path between two tips.
    reach = [(0.0, node) if node < len(tree.names) else (-np.inf, 0) for node in range(root + 1)]
    longest, start = -np.inf, 0
    for node in levels.from_root(tree.parents)[:0:-1]:
        own, other = (reach[node][0] + lengths[node], reach[node][1]), reach[parents[node]]
        reach[parents[node]] = max(own, other)
        if own[0] + other[0] > longest:
            longest, start = own[0] + other[0], max(own, other)[1]
    node, left = start, longest / 2
    while left > lengths[node] and parents[node] != root:
        node, left = parents[node], left - lengths[node]
    return reroot(tree, node, min(left, lengths[node]))


def select(tree: Plain, tips: list[int]) -> Plain:
    if len(tips) < 2:
        raise InputError(f"A tree needs at least two tips, but this would have {len(tips)}.")
    (old, note), below = _branches(tree), clades.counts_below(tree.parents, tips)
    forks = np.bincount(tree.parents, below[:-1] > 0, len(below)) > 1
    root = clades.common_ancestor(tree.parents, set(tips))
    branches: Branches = {}
    for node in levels.downward(levels.children_of(tree.parents), root)[1:]:
        if below[node]:
            parent, length, own = branches[node] = old[node]
            if not forks[parent]:
                above, more, other = branches.pop(parent)
                branches[node] = above, length + more, _joined(own, other)
    if root in old:
        note = Note(comment=old[root][2].comment)
    chosen = _assemble(tree, tips, branches, root, note)[0]
    return chosen if tree.rooted else unroot(chosen)


def ladderize(tree: Plain, reverse: bool) -> Plain:
    sizes = clades.counts_below(tree.parents, _all_tips(tree)).tolist()
    children, pending, tips = levels.children_in_order(tree.parents), [len(tree.parents)], []
    while pending:
        if not children[node := pending.pop()]:
            tips.append(node)
        pending += sorted(children[node], key=sizes.__getitem__, reverse=reverse)[::-1]
    branches, note = _branches(tree)
    return _assemble(tree, tips, branches, len(tree.parents), note)[0]


def resolve(tree: Plain, ranks: Float[np.ndarray, " branch"]) -> tuple[Plain, dict[int, int]]:
    """Each polytomy as a ladder of branches of length 0, on which higher ranks part sooner.

    With it comes the new number of each node.
    """
    (branches, note), root = _branches(tree), len(tree.parents)
    fresh = root
    for node, children in enumerate(levels.children_in_order(tree.parents)):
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
    return _assemble(tree._replace(rooted=True), _all_tips(tree), branches, root, note)
