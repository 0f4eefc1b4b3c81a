"""An unrooted binary tree of half-edges, which is cheap to rearrange.

Edge e has two half-edges or arrows, 2e and 2e + 1, so `arrow ^ 1` is the opposite one. The first
edges are those of the leaves, and arrow 2e leaves leaf e. There are no node numbers: a node is the
three arrows that enter it. A root, where one matters, is one more leaf after the tips.
"""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Integer

from phylojax._trees import levels

Node = tuple[int, int, int]


class UnrootedTree:
    """`sources[arrow]` are the two other arrows that enter the arrow's tail; at a leaf, none.

    Once `name_splits` has been called, `splits[edge]` names each edge's split.
    """

    def __init__(self, leaves: int, nodes: Iterable[Node] = ()) -> None:
        self.leaves, self.edges = leaves, 2 * leaves - 3
        self.sources: list[Any] = [()] * (2 * self.edges)
        self.splits: list[int] = []
        self.link(nodes)

    def copy(self) -> "UnrootedTree":
        other = copy.copy(self)
        other.sources, other.splits = self.sources.copy(), self.splits.copy()
        return other

    def link(self, nodes: Iterable[Node], changed: Iterable[int] = ()) -> None:
        """Set these nodes. `changed` are the arrows that then have new splits, sources first."""
        for a, b, c in nodes:
            self.sources[a ^ 1], self.sources[b ^ 1], self.sources[c ^ 1] = (b, c), (c, a), (a, b)
        for arrow in changed:
            a, b = self.sources[arrow]
            self.splits[arrow >> 1] = self.splits[a >> 1] ^ self.splits[b >> 1]

    def name_splits(self, exactly: bool) -> "UnrootedTree":
        """Name each split by the XOR of the codes of the leaves on the side without leaf 0.

        The name of a node's third edge is then the XOR of the other two. The codes are
        single bits if wanted `exactly`, and otherwise random numbers, which are shorter.
        """
        codes = np.random.default_rng(0).integers(2**63, size=self.leaves).tolist()
        self.splits = [1 << leaf for leaf in range(self.leaves)] if exactly else codes
        self.splits += [0] * (self.edges - self.leaves)
        self.link((), [x for x in self.behind(1) if self.sources[x]][::-1])
        return self

    def nodes(self) -> list[Node]:
        entering: Any = (
            (arrow ^ 1, *others) for arrow, others in enumerate(self.sources) if others
        )
        return [node for node in entering if node[0] == min(node)]

    def behind(self, arrow: int) -> Iterator[int]:
        """The arrow and all the arrows that lead to it, depth first."""
        pending = [arrow]
        while pending:
            yield (arrow := pending.pop())
            pending += self.sources[arrow]

    def in_order(self, edges: Iterable[int] | None = None) -> list[int]:
        """These edges or all, in an order in which most follow a neighbour."""
        left, order = set(range(self.edges) if edges is None else edges), []
        for first in sorted(left):
            pending = [2 * first + 1]
            if first in left:
                pending[:0] = self.sources[2 * first]
            while pending:
                if (arrow := pending.pop()) >> 1 in left:
                    left.remove(arrow >> 1)
                    order.append(arrow >> 1)
                    pending += self.sources[arrow]
        return order

    def around(self, edges: Iterable[int], steps: int) -> list[int]:
        """These edges, and those up to so many steps away, the nearest first."""
        reached = dict.fromkeys(edges)
        front = [arrow for edge in reached for arrow in (2 * edge, 2 * edge + 1)]
        for _ in range(steps):
            front = [x for arrow in front for x in self.sources[arrow] if x >> 1 not in reached]
            reached |= dict.fromkeys(arrow >> 1 for arrow in front)
        return list(reached)

    def interchanged(self, edge: int, which: int) -> list[Node]:
        """The nodes of one of the two nearest-neighbour interchanges across an inner edge."""
        (a, b), others = self.sources[2 * edge], self.sources[2 * edge + 1]
        return [(2 * edge + 1, a, others[which]), (2 * edge, b, others[1 - which])]

    def regrafted(self, subtree: int, target: int) -> tuple[list[Node], int, int]:
        """The nodes after the subtree behind an arrow has moved to the edge of another.

        The target must point towards the subtree. Of the two edges that the subtree leaves, one
        stays and spans both, and one is freed to be the target's nearer half. Both are given too.
        """
        stays, freed = sorted(self.sources[subtree ^ 1])
        left = [(stays, *self.sources[freed])]
        near = self.sources[target ^ 1]
        if freed ^ 1 in near:  # the target's nearer node is the one that closes the gap
            near, left = tuple(stays if x == freed ^ 1 else x for x in near), []
        return [*left, (freed, *near), (subtree, target, freed ^ 1)], stays, freed

    def hung(self, leaf: int, is_root: bool) -> tuple[Integer[np.ndarray, " branch"], list[int]]:
        """The `parents` of the tree whose last node is next to a leaf, and each branch's edge."""
        arrows = list(self.behind(2 * leaf + 1))[::-1]
        tips, inner = self.leaves - is_root, [x for x in arrows if self.sources[x]]
        number = {2 * tip: tip for tip in range(tips)} | {x: k for k, x in enumerate(inner, tips)}
        parents = np.full(len(number) - 1, len(number) - 1, np.int32)
        for arrow in inner:
            parents[[number[source] for source in self.sources[arrow]]] = number[arrow]
        return parents, [arrow >> 1 for arrow in number][:-1]


def from_parents(
    parents: Integer[np.ndarray, " branch"], tips: int
) -> tuple[UnrootedTree, list[int]]:
    """Convert a binary tree, and give the edge of each branch. A binary root becomes a leaf."""
    has_root = len(parents) == 2 * tips - 2
    edges = [node + (has_root and node >= tips) for node in range(len(parents))]
    upward = [2 * edge for edge in edges]
    nodes: list[Any] = []
    for node, children in enumerate(levels.children_of(parents)[tips:], tips):
        above = [upward[node] ^ 1] if node < len(parents) else [2 * tips] * has_root
        nodes.append((*above, *(upward[child] for child in children)))
    return UnrootedTree(tips + has_root, nodes), edges
