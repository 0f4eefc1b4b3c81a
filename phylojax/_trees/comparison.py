"""The distance between two trees, and the taxa that a tree shares with its data."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from phylojax._data import taxa
from phylojax._data.alignment import Alignment
from phylojax._data.characters import as_subset_of
from phylojax._trees import splits
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, listing

Data = TypeVar("Data", Alignment, Tree, Mapping[str, Alignment])


def robinson_foulds(
    first: Tree, second: Tree, *, rooted: bool = False, normalize: bool = False
) -> float:
    """The Robinson-Foulds distance: the number of splits that are in only one of two trees.

    Args:
        first: A tree.
        second: A tree of the same taxa.
        rooted: Whether to count clades, so that the root matters. By default it does not.
        normalize: Whether to divide by the number of inner branches in both trees, which gives a
            value from 0 to 1. By default the distance is a count.
    """
    expect(first, Tree, "read_tree")
    expect(second, Tree, "read_tree")
    if lone := taxa.unshared(second.names, first.names):
        raise InputError(
            f"Only one of the trees has {listing(lone)}. To compare the rest, use common_taxa."
        )
    ours, theirs = (_inner_splits(tree, first.names, rooted) for tree in (first, second))
    distance = len(ours ^ theirs)
    return distance / (len(ours) + len(theirs) or 1) if normalize else distance


def _inner_splits(tree: Tree, names: Sequence[str], rooted: bool) -> set[int]:
    places = taxa.match(tree.names, names)
    sets = splits.of_branches(np.asarray(tree.parents), places, rooted, hashed=True)
    return set(sets[len(names) :]) - set(sets[: len(names)])


def common_taxa(data: Data, tree: Tree) -> tuple[Data, Tree]:
    """Reduce data and a tree to the taxa that both have. Each keeps its own order of taxa.

    Args:
        data: An alignment, a dict of them, or another tree.
        tree: A tree. With a dict, it keeps every taxon that any of the alignments has.

    Returns:
        The reduced data and the pruned tree.
    """
    expect(tree, Tree, "read_tree")
    pieces = data if isinstance(data, Mapping) else {"": data}
    kept, tips = {}, set[str]()
    for label, piece in pieces.items():
        if not isinstance(piece, Tree):
            expect(piece, Alignment, "read_alignment")
        meant = taxa.meanings(piece.names, tree.names)
        _check_count(len(meant), 1 if isinstance(data, Mapping) else 2, piece.names, tree.names)
        subset: Any = piece.select([name for name in piece.names if name in meant])
        kept[label] = as_subset_of(piece, subset) if isinstance(piece, Alignment) else subset
        tips.update(meant.values())
    tree = tree.select([name for name in tree.names if name in tips])
    return (kept if isinstance(data, Mapping) else kept[""]), tree  # type: ignore[return-value]


def _check_count(count: int, least: int, names: Sequence[str], tips: Sequence[str]) -> None:
    if count < least:
        raise InputError(
            f"They have {'only one taxon' if count else 'no taxa'} in common. One has "
            f"{listing(names, 3)}, and the other {listing(tips, 3)}."
        )
