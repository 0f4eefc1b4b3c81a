"""An unrooted binary tree of half-edges, which is cheap to rearrange.

Edge e has two half-edges or arrows, 2e and 2e + 1, so `arrow ^ 1` is the opposite one. The first
edges are those of the leaves, and arrow 2e leaves leaf e. There are no node numbers: a node is the
three arrows that enter it. A root, where one matters, is one more leaf after the tips.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Integer

from phylojax._trees import levels

Node = tuple[int, int, int]


class UnrootedTree:
    """`sources[arrow]` are the two other arrows that enter the arrow's tail; at a leaf, none."""

    def __init__(self, leaves: int, nodes: Iterable[Node] = ()) -> None:
        self.leaves, self.edges = leaves, 2 * leaves - 3
        self.sources: list[Any] = [()] * (2 * self.edges)
        self.link(nodes)

    def link(self, nodes: Iterable[Node]) -> None:
        self._splits: list[int] = []
        for a, b, c in nodes:
            self.sources[a ^ 1], self.sources[b ^ 1], self.sources[c ^ 1] = (b, c), (c, a), (a, b)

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

    def in_order(self) -> list[int]:
        """All edges, in an order in which most follow a neighbour."""
        return [arrow >> 1 for arrow in self.behind(1)]

    def around(self, edges: Iterable[int], steps: int) -> list[int]:
        """These edges, and those up to so many steps away, the nearest first."""
        reached = dict.fromkeys(edges)
        front = [arrow for edge in reached for arrow in (2 * edge, 2 * edge + 1)]
        for _ in range(steps):
            front = [x for arrow in front for x in self.sources[arrow] if x >> 1 not in reached]
            reached |= dict.fromkeys(arrow >> 1 for arrow in front)
        return list(reached)

    def splits(self) -> list[int]:
        """The split of each edge, as a bit mask of the tips on the side without tip 0."""
        tips = [0] * self.edges
        for arrow in list(self.behind(1))[::-1]:
            below = self.sources[arrow]
            tips[arrow >> 1] = (
                tips[below[0] >> 1] | tips[below[1] >> 1] if below else 1 << (arrow >> 1)
            )
        return tips

    def tips_behind(self, arrow: int) -> int:
        """The leaves on an arrow's tail side, as a bit mask."""
        self._splits = self._splits or self.splits()
        tips, sources = self._splits[arrow >> 1], self.sources[arrow]
        if not sources:
            return 1 << (arrow >> 1)
        # The arrow points towards tip 0 just if its split is made of those of its sources.
        is_inward = tips == self._splits[sources[0] >> 1] | self._splits[sources[1] >> 1]
        return tips if is_inward else tips ^ ((1 << self.leaves) - 1)

    def interchanged(self, edge: int, which: int) -> list[Node]:
        """The nodes of one of the two nearest-neighbour interchanges across an inner edge."""
        (a, b), others = self.sources[2 * edge], self.sources[2 * edge + 1]
        return [(2 * edge + 1, a, others[which]), (2 * edge, b, others[1 - which])]

    def regrafted(self, subtree: int, target: int) -> tuple[list[Node], int, int]:
        """The nodes after the subtree behind an arrow has moved to the edge of another.

        The target must point towards the subtree. Of the two edges that the subtree leaves, one
        stays and spans both, and one is freed to be the target's nearer half. They are given too.
        """
        stays, freed = sorted(self.sources[subtree ^ 1])
        left = [(stays, *self.sources[freed])]
        near = self.sources[target ^ 1]
        if freed ^ 1 in near:  # the target's nearer node is the one that closes the gap
            near, left = tuple(stays if x == freed ^ 1 else x for x in near), []
        return [*left, (freed, *near), (subtree, target, freed ^ 1)], stays >> 1, freed >> 1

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
