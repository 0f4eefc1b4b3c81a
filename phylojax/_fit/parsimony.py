"""Starting trees by parsimony: tips are added in a random order, each where it costs least.

Fitch's sets of all sites are one Python integer. A site has a bit for each state and a spare one
above them, into which an addition carries if the site's set is not empty.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from phylojax._likelihood.partition_data import Columns
from phylojax._trees.unrooted import UnrootedTree, from_parents

Base = tuple[list[int], np.ndarray]  # some tips and their binary tree's `parents`, to add others to

_PATIENCE = 200  # edges that are visited without a gain, before a tip is placed


def _packed(bits: Bool[np.ndarray, "site bit"]) -> int:
    return int.from_bytes(np.packbits(bits.ravel(), bitorder="little").tobytes(), "little")


class StepwiseAddition:
    def __init__(self, groups: Sequence[Columns]) -> None:
        self.states = max(group.patterns.table.shape[1] for group in groups)
        self.sites = max(1, sum(group.weights.sum() for group in groups))
        self.tips, count = [0] * len(groups[0].patterns.symbols), 0
        for patterns, weights in groups:
            table = np.pad(
                patterns.table > 0, ((0, 0), (0, self.states + 1 - patterns.table.shape[1]))
            )
            varies = ~table[patterns.constant].any(axis=1)
            columns = np.repeat(np.arange(len(weights)), varies * weights.astype(int))
            for tip, symbols in enumerate(patterns.symbols):
                self.tips[tip] |= _packed(table[symbols[columns]]) << count * (self.states + 1)
            count += len(columns)
        self.spare = _packed(np.tile(np.arange(self.states + 1) == self.states, (count, 1)))
        self.full = self.spare - (self.spare >> self.states)

    def _conflicts(self, a: int, b: int) -> int:
        """The spare bit of each site at which the sets have no state in common."""
        return (((a & b) + self.full) & self.spare) ^ self.spare

    def _joined(self, a: int, b: int) -> int:
        conflicts = self._conflicts(a, b)
        return (a & b) | ((a | b) & (conflicts - (conflicts >> self.states)))

    def _best_edge(
        self,
        tip: int,
        unrooted: UnrootedTree,
        edges: list[int],
        on_edge: dict[int, int],
        rng: np.random.Generator,
    ) -> int:
        """In a large tree, it tries some edges at random, and then the neighbours of the best."""
        own, full, spare, size = self.tips[tip], self.full, self.spare, 3 * math.isqrt(len(edges))
        lots, is_small = rng.random(size).tolist(), len(edges) < 2 * _PATIENCE
        new = set(edges if is_small else (edges[int(x * len(edges))] for x in lots))
        tried, queue, best, left = set[int](), list[tuple[float, int]](), (math.inf, 0), _PATIENCE
        while True:
            for edge in new:
                shared = (((on_edge[edge] & own) + full) & spare).bit_count()
                heapq.heappush(queue, (lots[len(queue) % size] - shared, edge))
            tried |= new
            if queue and queue[0] < best:
                best, left = queue[0], _PATIENCE
            if not (left := left - 1) or not queue or len(tried) == len(edges):
                return best[1]
            edge, sources = heapq.heappop(queue)[1], unrooted.sources
            new = {x >> 1 for x in sources[2 * edge] + sources[2 * edge + 1]} - tried

    def tree(
        self, rng: np.random.Generator, base: Base | None = None, track: Callable = iter
    ) -> tuple[UnrootedTree, Float[np.ndarray, " edge"]]:
        """A tree by stepwise addition, and the changes per site on each edge as rough lengths."""
        unrooted, order = UnrootedTree(len(self.tips)), rng.permutation(len(self.tips)).tolist()
        sets, on_edge = [-1] * (2 * unrooted.edges), dict[int, int]()  # at the tail of each arrow

        def spread(arrows: list[int]) -> None:
            for arrow in arrows:
                sources = unrooted.sources[arrow]
                joined = self._joined(*(sets[x] for x in sources))
                if joined != sets[arrow]:
                    sets[arrow] = joined
                    arrows += [source ^ 1 for source in unrooted.sources[arrow ^ 1]]
            for arrow in arrows:
                on_edge[arrow >> 1] = self._joined(sets[arrow], sets[arrow ^ 1])

        sets[: 2 * unrooted.leaves : 2] = self.tips
        placed, parents = base or (order[:3], np.full(3, 3))
        edges = [*placed, *range(unrooted.leaves, unrooted.leaves + len(placed) - 3)]
        nodes: Any = from_parents(parents, len(placed))[0].nodes()
        unrooted.link(tuple(2 * edges[x >> 1] + (x & 1) for x in node) for node in nodes)
        inward = list(unrooted.behind(2 * placed[0] + 1))
        for arrow in [*reversed(inward), *(x ^ 1 for x in inward)]:
            if sources := unrooted.sources[arrow]:
                sets[arrow] = self._joined(*(sets[x] for x in sources))
        on_edge |= {edge: self._joined(sets[2 * edge], sets[2 * edge + 1]) for edge in edges}
        others = [tip for tip in order if tip not in on_edge]
        for new, tip in enumerate(track(others), unrooted.leaves + len(placed) - 3):
            far = 2 * self._best_edge(tip, unrooted, edges, on_edge, rng)
            edges += new, tip
            a, b = unrooted.sources[far + 1]
            unrooted.link([(2 * new, a, b), (2 * tip, far, 2 * new + 1)])
            sets[2 * new + 1], sets[far + 1] = sets[far + 1], -1
            spread([2 * new, far + 1, 2 * tip + 1])
        changes = [self._conflicts(*sets[k : k + 2]).bit_count() for k in range(0, len(sets), 2)]
        return unrooted, np.array(changes) / self.sites
