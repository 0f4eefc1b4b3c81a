"""Trees with another root, or without polytomies. Tips keep their numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from phylojax._trees import levels
from phylojax._trees.newick import Note, Notes
from phylojax._trees.tree import Tree

# For each node but the root: its parent, its branch's length, and what is written on that branch.
Branches = dict[int, tuple[int, float, Note]]


def _branches(tree: Tree) -> Branches:
    notes = dict(tree.with_marks(tree.marks)._notes.nodes)
    pairs = zip(np.asarray(tree.parents).tolist(), np.asarray(tree.lengths).tolist(), strict=True)
    return {node: (*pair, notes.get(node, Note())) for node, pair in enumerate(pairs)}


def _assemble(
    names: Sequence[str], branches: Branches, root: int, note: Note
) -> tuple[Tree, dict[int, int]]:
    children: dict[int, list[int]] = {}
    for node, (parent, _, _) in branches.items():
        children.setdefault(parent, []).append(node)
    order = [root]
    for node in order:
        order.extend(children.get(node, ()))
    old = [*range(len(names)), *(node for node in reversed(order) if node in children)]
    new = {node: k for k, node in enumerate(old)}
    parents, lengths, notes = zip(*(branches[node] for node in old[:-1]), strict=True)
    tree = Tree(names, [new[parent] for parent in parents], lengths, rooted=True)
    written = tuple((k, own) for k, own in enumerate((*notes, note)) if any(own))
    object.__setattr__(tree, "_notes", Notes(nodes=written))
    return tree, new


def reroot(tree: Tree, node: int, distance: float) -> Tree:
    """With the root this far above a node. Marks and support values stay with their branches."""
    branches, old_root = _branches(tree), len(tree.parents)
    root, (upper, length, note) = old_root + 1, branches[node]
    branches[node] = root, distance, note
    turned = root, length - distance, Note(mark=note.mark)
    while upper != old_root:
        (above, length, note), branches[upper] = branches[upper], turned
        turned, upper = (upper, length, note), above
    branches[old_root] = turned
    if len(left := [x for x, branch in branches.items() if branch[0] == old_root]) == 1:
        _, length, note = branches[left[0]]
        branches[left[0]] = turned[0], turned[1] + length, note
        del branches[old_root]
    return _assemble(tree.names, branches, root, Note())[0]


def resolve(tree: Tree, ranks: Float[np.ndarray, " branch"]) -> tuple[Tree, dict[int, int]]:
    """Each polytomy as a ladder of branches of length 0, on which higher ranks part sooner.

    With it comes the new number of each node.
    """
    branches, root = _branches(tree), len(tree.parents)
    fresh = root
    for node, children in enumerate(levels.children_in_order(np.asarray(tree.parents))):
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
    return _assemble(tree.names, branches, root, dict(tree._notes.nodes).get(root, Note()))


def to_json(tree: Tree) -> dict[str, Any]:
    """Unlike Newick, it keeps the numbers of the nodes. The tree is rooted."""
    arrays = {"parents": tree.parents, "lengths": tree.lengths, "marks": tree.marks}
    lists = {name: np.asarray(array).tolist() for name, array in arrays.items()}
    return {"names": list(tree.names), "labels": list(tree.labels[len(tree.names) :]), **lists}


def from_json(stored: dict[str, Any]) -> Tree:
    tree = Tree(stored["names"], stored["parents"], stored["lengths"], rooted=True)
    labels = enumerate(stored["labels"], len(tree.names))
    notes = Notes(nodes=tuple((node, Note(label)) for node, label in labels if label))
    object.__setattr__(tree, "_notes", notes)
    return tree.with_marks(stored["marks"])
