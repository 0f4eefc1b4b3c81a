"""Many trees as one pytree, for `jax.vmap`."""

from collections.abc import Iterable

import equinox as eqx
import numpy as np

from phylojax._data import taxa
from phylojax._trees.tree import Tree, arrays_of, as_lengths
from phylojax._util.errors import InputError, expect, listing, located


def stack_trees(trees: Iterable[Tree]) -> Tree:
    """One `Tree` whose `parents` and `lengths` have a row for each tree, for `jax.vmap`.

    The tips of every tree are numbered as in the first, so data in the order of the result's
    `names` suit them all. Labels, marks and annotations are dropped.

    Args:
        trees: Trees with the same taxa and number of branches, all rooted or all unrooted, as from
            `read_trees`, `iter_trees` or `TreePosterior.trees`.
    """
    if isinstance(trees, str | Tree) or not isinstance(trees, Iterable):
        raise InputError(f"Expected a list of trees, as from read_trees, not {trees!r:.60}.")
    first, rows = None, []
    for number, tree in enumerate(trees, 1):
        with located(f"Tree {number}"):
            expect(tree, Tree, "read_trees")
            first = tree if first is None else first
            rows.append(_numbered_like(first, tree))
    if first is None:
        raise InputError("There are no trees to stack.")
    parents, lengths = map(np.stack, zip(*rows, strict=True))
    stacked = parents, as_lengths(lengths, len(first.parents), rows=(len(rows),))
    plain = Tree(first.names, first.parents, rooted=first.rooted)
    return eqx.tree_at(lambda tree: (tree.parents, tree.lengths), plain, stacked)


def _numbered_like(first: Tree, tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The parents and lengths of a tree, with its tips in the order of the first tree's."""
    parents, lengths = arrays_of(tree)
    if lone := taxa.unshared(tree.names, first.names):
        raise InputError(
            f"Its taxa differ from the first tree's in {listing(lone)}. Prune the trees to the "
            "same taxa, with Tree.select."
        )
    if tree.rooted != first.rooted:
        raise InputError("Only one of it and the first tree is rooted. Root or unroot them all.")
    if len(parents) != len(first.parents):
        raise InputError(
            f"It has {len(parents)} branches, but the first tree has {len(first.parents)}. Resolve "
            "polytomies with branches of length 0, or stack the trees of each size apart."
        )
    order = [*taxa.match(first.names, tree.names), *range(len(tree.names), len(parents))]
    return parents[order], lengths[order]
