"""A constraint tree, which may lack taxa and have polytomies.

A tree meets it if, pruned to the constraint's taxa, it has all the constraint's splits. For a
binary tree that is so just when none of its splits conflicts with one of them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from phylojax._data import taxa
from phylojax._trees import splits
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, listing


class ConstraintTree(NamedTuple):
    """Sets of tips, with a bit for each taxon of the search."""

    taxa: int = 0
    splits: tuple[int, ...] = ()

    @classmethod
    def of(cls, tree: Tree | None, names: Sequence[str]) -> "ConstraintTree":
        if tree is None:
            return cls()
        expect(tree, Tree, "read_tree or parse_newick")
        meant, place = taxa.meanings(tree.names, names), {name: k for k, name in enumerate(names)}
        if unknown := [name for name in tree.names if name not in meant]:
            raise InputError(
                f"The constraint has taxa that the alignment lacks: {listing(unknown)}."
            )
        places = [place[meant[name]] for name in tree.names]
        sets = splits.of_branches(np.asarray(tree.parents), places, rooted=True)
        inner = [x for x in sets if not splits.is_trivial(x, len(places), rooted=False)]
        if not inner:
            raise InputError(
                "The constraint allows every tree. A branch of it needs at least two taxa on each "
                "side, as in ((a,b),c,d);"
            )
        return cls(sum(1 << place for place in places), tuple(inner))

    def allows(self, tips: int) -> bool:
        """Whether a tree may have a branch with these tips on one side."""
        own = tips & self.taxa
        return all(own & x in (0, own, x) or own | x == self.taxa for x in self.splits)

    def is_met_by(self, tree: Tree) -> bool:
        """Whether the tree, or some resolution of it, meets it. Its tips are in the same order."""
        sets = splits.of_branches(np.asarray(tree.parents), range(len(tree.names)), rooted=True)
        return all(map(self.allows, sets))

    def resolved_like(self, guide: Tree) -> tuple[list[int], np.ndarray]:
        """Its tips, and the `parents` of a tree on them that also has the guide's allowed splits.

        Polytomies remain where the guide conflicts with the constraint.
        """
        tips = np.flatnonzero(splits.as_mask(self.taxa, len(guide.names))).tolist()
        sets = splits.of_branches(np.asarray(guide.parents), range(len(guide.names)), rooted=True)
        kept = {*self.splits, *(x & self.taxa for x in sets if self.allows(x))}
        clades = {x ^ self.taxa if x >> tips[0] & 1 else x for x in kept}
        inner = [x for x in clades if not splits.is_trivial(x, len(tips), rooted=False)]
        return tips, splits.parents_of([1 << tip for tip in tips], sorted(inner))


def on_taxa(constraint: Tree, names: Sequence[str]) -> Tree | None:
    """The constraint on those of its taxa that are named, or None if it then allows every tree."""
    kept = list(taxa.meanings(constraint.names, names))
    pruned = constraint.select(kept).unroot() if len(kept) > 3 else None
    return pruned if pruned and len(pruned.parents) > len(kept) else None
