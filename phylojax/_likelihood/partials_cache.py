"""The cached partial likelihoods of one tree, on which a search tries its rearrangements."""

import itertools
import math
import operator
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float

from phylojax._engine.operations import FIELDS, FIT, SCORE, SEND, SHORTEST, GroupData, Slots
from phylojax._engine.runner import AT_ONCE
from phylojax._likelihood.likelihood import Likelihood
from phylojax._likelihood.partition_data import bound_for_programs, groups_data
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned
from phylojax._trees.unrooted import Node, UnrootedTree

SPARE_SLOTS, SPARE_LENGTHS = 96, 256

Sides = tuple[int, int]  # two slots whose product is what enters a branch

_instruction = struct.Struct(f"{FIELDS}i").pack


def slots_for(tips: int, leaves: int) -> Slots:
    """One for the message from each tip, two for each inner edge, and the spare ones."""
    return Slots(tips, 0, tips + 2 * (leaves - 3) + SPARE_SLOTS, SPARE_SLOTS)


def memory_of_partials(likelihood: Likelihood, model: Model | Partitioned) -> float:
    """The bytes that a `PartialsCache` needs, for trees that are like the likelihood's."""
    prepared, tips = likelihood._prepared, len(likelihood.taxa)
    shapes = eqx.filter_eval_shape(
        lambda *x: groups_data(bound_for_programs(*x), separate=False), prepared, model
    )
    needed, slots = prepared.setup.engine.runner_memory, slots_for(tips, tips)
    return sum(needed(slots, x, own.plan) for x, own in zip(shapes, prepared.groups, strict=False))


class PartialsCache:
    """Computes a message only when it is asked for and a change has made it stale.

    `send`, `score` and `fit` add an operation to a program, and `run` runs it. The rows of
    `lengths` are the edges', then their halves, and then spare ones. A row must not be set while
    the pending program uses it.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        data: Sequence[GroupData],
        unrooted: UnrootedTree,
        columns: int,
        least_half: float,
    ) -> None:
        self.tips = tips = len(data[0].patterns.symbols)
        self.layout = layout = slots_for(tips, unrooted.leaves)
        self.unrooted, self.least_half = unrooted, least_half
        self.lengths = np.zeros((2 * unrooted.edges + SPARE_LENGTHS, columns))
        self.spare_slot, self.spare_length = layout.slots - SPARE_SLOTS, 2 * unrooted.edges
        self._engine, self._prior = likelihood._prepared.setup.engine, layout.prior
        of_leaves = [layout.first_dense + tip for tip in range(tips)] + [layout.prior]
        self._slots = [x for slot in of_leaves[: unrooted.leaves] for x in (slot, -1)]
        self._slots += range(layout.first_dense + tips, self.spare_slot)
        self.use(data)

    def use(self, data: Sequence[GroupData]) -> None:
        """Take another model or other weights, which makes every message stale."""
        self._runner: Any = None  # frees its memory first
        self._runner = self._engine.runner(self.layout, data, self.lengths)
        self._program = list[bytes]()
        self._fresh = [0] * len(self._slots)  # the slot of each message that is up to date

    def sides(self, arrow: int) -> Sides:
        if sources := self.unrooted.sources[arrow]:
            a, b = sources
            return self._fresh[a] or self.message(a), self._fresh[b] or self.message(b)
        return (arrow >> 1 if arrow >> 1 < self.tips else self._prior), self.tips

    def message(self, arrow: int) -> int:
        """The slot of the message at the head of an arrow, which is brought up to date."""
        if not (fresh := self._fresh)[arrow]:
            stale, sources = [arrow], self.unrooted.sources
            for pending in stale:
                for source in sources[pending]:
                    if not fresh[source]:
                        stale.append(source)
            for pending in reversed(stale):
                fresh[pending] = self.send(self._slots[pending], self.sides(pending), pending >> 1)
        return fresh[arrow]

    def send(self, out: int, sides: Sides, length: int) -> int:
        """Pass a message along a branch, and return its slot. The root's weights pass no branch."""
        a, b = sides
        if a == self._prior and b == self.tips:
            return a
        self._program.append(_instruction(SEND, out, a, b, 0, 0, length))
        return out

    def score(self, a: int, b: int, c: int) -> int:
        """Score the node where three messages meet, and return the index of that score."""
        self._program.append(_instruction(SCORE, 0, a, b, c, 0, -1))
        return len(self._program) - 1

    def fit(self, near: Sides, far: Sides, length: int, is_rough: bool = True) -> int:
        """Optimise the length between two sides, and return the index of the score there."""
        (a, b), (c, d) = near, far
        if a == self._prior and b == self.tips:
            return self.score(a, c, d)
        self._program.append(_instruction(FIT, is_rough, a, b, c, d, length))
        return len(self._program) - 1

    def run(self, least: float = -math.inf) -> list[float]:
        """Run the pending operations, and give their scores. A rough fit gives up below `least`."""
        program, self._program, scores = self._program, [], []
        for first in range(0, len(program), AT_ONCE):
            scores += self._runner.run(b"".join(program[first : first + AT_ONCE]), least)
        return scores

    def pattern_log_likelihoods(self) -> list[Float[Any, " pattern"]]:
        """The log-likelihoods of each group's patterns, after a run that ended with a score."""
        return self._runner.log_likelihoods()

    def invalidate(self, arrows: Iterable[int]) -> None:
        fresh, sources, pending = self._fresh, self.unrooted.sources, list(arrows)
        for arrow in pending:
            if fresh[arrow]:
                fresh[arrow] = 0
                for source in sources[arrow ^ 1]:
                    pending.append(source ^ 1)

    def link(self, nodes: Sequence[Node], changed: Iterable[int]) -> None:
        """Rearrange the tree, as `UnrootedTree.link` does."""
        self.unrooted.link(nodes, changed)
        self.invalidate(arrow ^ 1 for node in nodes for arrow in node)

    def set_lengths(self, edges: list[int], lengths: Any) -> None:
        self.lengths[edges] = lengths
        self.invalidate(arrow for edge in edges for arrow in (2 * edge, 2 * edge + 1))
        self.halve(edges)

    def halve(self, edges: Sequence[int]) -> None:
        """Bring the halves of these edges up to date."""
        rows = np.array(edges, int)
        self.lengths[rows + self.unrooted.edges] = np.maximum(
            self.lengths[rows] / 2, self.least_half
        )

    def become(self, tree: UnrootedTree, lengths: Float[np.ndarray, "edge column"]) -> None:
        """Change to another tree, and keep the messages that it shares with this one."""
        differs = map(operator.ne, self.unrooted.sources, tree.sources)
        moved = list(itertools.compress(itertools.count(), differs))
        self.unrooted, lengths = tree.copy(), np.maximum(lengths, SHORTEST)
        self.invalidate(moved)
        edges = np.flatnonzero((self.lengths[: len(lengths)] != lengths).any(axis=1)).tolist()
        self.set_lengths(edges, lengths[edges])
