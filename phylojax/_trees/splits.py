"""Splits and clades, their frequencies in many trees, and consensus trees.

Everywhere outside jit, a set of tips is a Python integer with one bit for each tip.
"""

import math
import numbers
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Integer

from phylojax._data import taxa
from phylojax._trees import levels
from phylojax._trees.annotations import Note
from phylojax._trees.tree import Tree, notes_of, with_notes
from phylojax._util.errors import InputError, expect, listing

Groups = Iterable[Iterable[str]]


def of_branches(
    parents: Integer[np.ndarray, " branch"],
    places: Sequence[int],
    rooted: bool,
    hashed: bool = False,
) -> list[int]:
    """The set of tips below each branch, or without a root, on the side away from tip 0.

    `places` has the bit of each of the tree's tips. `hashed` gives 128-bit hashes of the sets,
    which can only be compared, but whose memory does not grow with the square of the tips.
    """
    if hashed:
        source = random.Random(0)
        keys = [source.getrandbits(128) << 1 | (place == 0) for place in range(len(places))]
    sets = [keys[place] if hashed else 1 << place for place in places]
    sets, above = sets + [0] * (len(parents) + 1 - len(places)), parents.tolist()
    for node in levels.from_root(parents)[:0:-1]:
        sets[above[node]] ^= sets[node]
    whole = sets.pop()
    return sets if rooted else [tips ^ whole if tips & 1 else tips for tips in sets]


def parents_of(tips: Sequence[int], clades: Iterable[int]) -> Integer[np.ndarray, " branch"]:
    """The tree of some compatible clades, on the tips that have these bits."""
    sets = [*tips, *sorted(clades, key=int.bit_count), sum(tips)]
    return np.array(
        [
            next(k for k in range(max(node + 1, len(tips)), len(sets)) if sets[k] & below)
            for node, below in enumerate(sets[:-1])
        ]
    )


def sets_of(groups: Groups, tree: Tree) -> list[int]:
    """The set of tips of each group of names."""
    groups = list(groups) if isinstance(groups, Iterable) else [groups]
    if any(isinstance(x, str) or not isinstance(x, Iterable) for x in groups):
        raise InputError(
            f"Give a list with the tips of each clade, such as [['a', 'b']], not {groups!r:.60}."
        )
    return [sum(1 << tip for tip in set(taxa.positions_of(x, tree.names, "tree"))) for x in groups]


def as_mask(tips: int, count: int) -> Bool[np.ndarray, " tip"]:
    packed = np.frombuffer(tips.to_bytes(count // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little").astype(bool)


def members(tips: int, names: Sequence[str]) -> frozenset[str]:
    return frozenset(name for place, name in enumerate(names) if tips >> place & 1)


def is_compatible(tips: int, clades: Iterable[int]) -> bool:
    """Whether a set of tips is nested with, or apart from, each of the clades."""
    return all(tips & other in (0, tips, other) for other in clades)


def is_trivial(tips: int, count: int, rooted: bool) -> bool:
    return not 1 < tips.bit_count() < count - (not rooted)


def labelled(tree: Tree, labels: Iterable[str]) -> Tree:
    """The tree with new labels, given one for each branch. The tips' labels are ignored."""
    notes = dict(notes_of(tree).nodes)
    for node, label in enumerate(labels):
        if node >= len(tree.names):
            notes[node] = notes.get(node, Note())._replace(label=label)
    return with_notes(tree, notes_of(tree).with_nodes(notes))


class Tally:
    """The count and the total length of each split in some trees, which are read only once."""

    def __init__(self, trees: Iterable[Tree], rooted: bool | None) -> None:
        if isinstance(trees, str | Tree) or not isinstance(trees, Iterable):
            raise InputError(f"Expected a list of trees, as from read_trees, not {trees!r:.60}.")
        self.names: tuple[str, ...] = ()
        self.rooted, self.total, self.counts = bool(rooted), 0, Counter[int]()
        self.lengths = defaultdict[int, float](float)
        for tree in trees:
            expect(tree, Tree, "read_trees")
            if not self.total:
                self.names, self.rooted = tree.names, tree.rooted if rooted is None else self.rooted
            if rooted is None and tree.rooted != self.rooted:
                raise InputError(
                    "Only some of the trees are rooted. To use all, give rooted=False."
                )
            sets, self.total = self.sets_of(tree), self.total + 1
            self.counts.update(dict.fromkeys(sets, 1))
            for tips, length in zip(sets, np.asarray(tree.lengths).tolist(), strict=True):
                self.lengths[tips] += length
        if not self.total:
            raise InputError("There are no trees to summarise.")

    def sets_of(self, tree: Tree) -> list[int]:
        places: Any = range(len(self.names))
        if tree.names != self.names:
            if lone := taxa.unshared(tree.names, self.names):
                raise InputError(
                    f"The trees must have the same taxa, but some lack {listing(lone)}."
                )
            places = taxa.match(tree.names, self.names)
        return of_branches(np.asarray(tree.parents), places, self.rooted)

    def inner(self) -> Iterator[tuple[int, float]]:
        """The splits of inner branches with their frequencies, the commonest first."""
        for tips, count in self.counts.most_common():
            if not is_trivial(tips, len(self.names), self.rooted):
                yield tips, count / self.total

    def frequencies(self) -> dict[frozenset[str], float]:
        return {members(tips, self.names): share for tips, share in self.inner()}

    def consensus(self, above: float) -> Tree:
        if not isinstance(above, numbers.Real) or not 0 <= float(above) <= 1:
            raise InputError(f"`above` must be a frequency from 0 to 1, not {above!r:.60}.")
        kept: list[int] = []
        for tips, share in self.inner():
            if (share > above or share == 1) and is_compatible(tips, kept):
                kept.append(tips)
        count = len(self.names)
        parents = parents_of([1 << tip for tip in range(count)], kept)
        below = of_branches(parents, range(count), self.rooted)
        lengths = [self.lengths[tips] / self.counts[tips] / below.count(tips) for tips in below]
        return self.supported(Tree(self.names, parents, lengths, rooted=self.rooted))

    def most_credible(self, trees: Iterable[Tree]) -> Tree:
        def credibility(tree: Tree) -> float:
            return sum(math.log(self.counts[x] / self.total) for x in set(self.sets_of(tree)))

        return self.supported(max(trees, key=credibility))

    def supported(self, tree: Tree) -> Tree:
        return labelled(tree, (f"{self.counts[x] / self.total:.4g}" for x in self.sets_of(tree)))


def split_frequencies(
    trees: Iterable[Tree], *, rooted: bool | None = None
) -> dict[frozenset[str], float]:
    """The share of the trees that has each inner branch, the commonest first.

    Args:
        trees: Trees on the same taxa. They may come one at a time, as from `iter_trees`.
        rooted: Count clades, not splits. By default, this is done if the trees are rooted. A split
            is named by its side that lacks the first tree's first tip.
    """
    return Tally(trees, rooted).frequencies()


def consensus(trees: Iterable[Tree], *, above: float = 0.5, rooted: bool | None = None) -> Tree:
    """The tree of the common splits, with their frequencies as support, and their mean lengths.

    Args:
        trees: Trees on the same taxa. They may come one at a time, as from `iter_trees`.
        above: The frequency that a split must exceed. Below a half, splits are added, the commonest
            first, if they are compatible. At 1, the tree has the splits that all trees share.
        rooted: Count clades, not splits. By default, this is done if the trees are rooted.
    """
    return Tally(trees, rooted).consensus(above)


def maximum_clade_credibility(trees: Iterable[Tree], *, rooted: bool | None = None) -> Tree:
    """The tree whose splits have the greatest product of frequencies, with these as its support.

    Args:
        trees: Trees on the same taxa. The result is one of them, with its own branch lengths.
        rooted: Count clades, not splits. By default, this is done if the trees are rooted.
    """
    trees = list(trees) if isinstance(trees, Iterator) else trees
    return Tally(trees, rooted).most_credible(trees)
