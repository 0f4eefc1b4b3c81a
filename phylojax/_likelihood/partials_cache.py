"""The cached partial likelihoods of one tree, on which a search tries its rearrangements."""

import array
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._engine.engine import Engine
from phylojax._engine.operations import (
    FIELDS,
    FIT,
    SCORE,
    SEND,
    SHORTEST,
    Buffers,
    GroupData,
    Program,
    Slots,
)
from phylojax._likelihood.likelihood import Likelihood
from phylojax._likelihood.partition_data import empty_buffers
from phylojax._trees.unrooted import Node, UnrootedTree

SPARE_SLOTS, SPARE_LENGTHS = 96, 256
_AT_ONCE = 256  # instructions

Sides = tuple[int, int]  # two slots whose product is what enters a branch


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
    ) -> None:
        tips = len(data[0].patterns.symbols)
        dense = 2 * (unrooted.edges - unrooted.leaves)
        self._engine = likelihood._prepared.setup.engine
        # A light slot has a row for each symbol in each block, which is more if a block is a site.
        light = 1 if any(group.patterns.width == 1 for group in data) else tips + 1
        self.layout = layout = Slots(tips, light, tips + 1 - light + dense + SPARE_SLOTS)
        self.unrooted, self.tips = UnrootedTree(unrooted.leaves, unrooted.nodes()), tips
        self.lengths = np.zeros((2 * unrooted.edges + SPARE_LENGTHS, columns))
        self.least_half = 0.0
        self.spare_light = layout.first_light + tips
        self.spare_slot = self.spare_light + 1 + dense
        self.spare_length = 2 * unrooted.edges
        of_leaves = [layout.first_light + tip for tip in range(tips)] + [layout.prior]
        self._slots = [x for slot in of_leaves[: unrooted.leaves] for x in (slot, -1)]
        self._slots += range(self.spare_light + 1, self.spare_slot)
        self._program, self._scores = array.array("i"), list[float]()
        self._buffers = jax.jit(empty_buffers, static_argnums=(0, 1))(self._engine, layout, data)
        self.use(data)

    def use(self, data: Sequence[GroupData]) -> None:
        """Take another model or other weights, which makes every message stale."""
        self._data, structure = jax.tree.flatten(list(data))
        self._run = _compiled(self._engine, self.layout, structure)
        self._is_fresh = [False] * len(self._slots)

    def sides(self, arrow: int) -> Sides:
        if sources := self.unrooted.sources[arrow]:
            return self.message(sources[0]), self.message(sources[1])
        return (arrow >> 1 if arrow >> 1 < self.tips else self.layout.prior), self.layout.nothing

    def message(self, arrow: int) -> int:
        """The slot of the message at the head of an arrow, which is brought up to date."""
        is_fresh, stale = self._is_fresh, [arrow]
        if is_fresh[arrow]:
            return self._slots[arrow]
        for pending in stale:
            stale += [source for source in self.unrooted.sources[pending] if not is_fresh[source]]
        for pending in reversed(stale):
            self.send(self._slots[pending], self.sides(pending), pending >> 1)
            is_fresh[pending] = True
        return self._slots[arrow]

    def send(self, out: int, sides: Sides, length: int) -> int:
        """Pass a message along a branch, and return its slot. The root's weights pass no branch."""
        if sides == (self.layout.prior, self.layout.nothing):
            return self.layout.prior
        self._add(SEND, out, *sides, 0, 0, length)
        return out

    def score(self, a: int, b: int, c: int) -> int:
        """Score the node where three messages meet, and return the index of that score."""
        return self._add(SCORE, 0, a, b, c, 0, -1)

    def fit(self, near: Sides, far: Sides, length: int) -> int:
        """Optimise the length between two sides, and return the index of the score there."""
        if near == (self.layout.prior, self.layout.nothing):
            return self.score(near[0], *far)
        return self._add(FIT, 0, *near, *far, length)

    def _add(self, *instruction: int) -> int:
        if len(self._program) == _AT_ONCE * FIELDS:
            self._flush()
        self._program.extend(instruction)
        return len(self._scores) + len(self._program) // FIELDS - 1

    def _flush(self) -> None:
        count, edges, lengths = len(self._program) // FIELDS, self.unrooted.edges, self.lengths
        np.maximum(lengths[:edges] / 2, self.least_half, out=lengths[edges : 2 * edges])
        packed = np.empty(_AT_ONCE * FIELDS + 1, np.int32)
        packed[: len(self._program)], packed[-1] = self._program, count
        del self._program[:]
        self._buffers, output, self._logs = self._run(self._buffers, self._data, packed, lengths)
        output = np.asarray(output)
        lengths[:] = output[_AT_ONCE:].reshape(lengths.shape)
        self._scores += output[:count].tolist()

    def run(self) -> list[float]:
        """Run the pending operations, and return the score of each since the last run."""
        self._flush()
        scores, self._scores = self._scores, []
        return scores

    def pattern_log_likelihoods(self) -> list[Float[Array, " pattern"]]:
        """The log-likelihoods of each group's patterns, after a run that ended with a score."""
        return self._logs

    def invalidate(self, arrows: Iterable[int]) -> None:
        is_fresh, sources = self._is_fresh, self.unrooted.sources
        pending = list(arrows)
        while pending:
            if is_fresh[arrow := pending.pop()]:
                is_fresh[arrow] = False
                pending += [source ^ 1 for source in sources[arrow ^ 1]]

    def link(self, nodes: Sequence[Node]) -> None:
        self.unrooted.link(nodes)
        self.invalidate(arrow ^ 1 for node in nodes for arrow in node)

    def set_length(self, edge: int, length: Any) -> None:
        self.lengths[edge] = length
        self.invalidate((2 * edge, 2 * edge + 1))

    def become(self, nodes: Sequence[Node], lengths: Float[np.ndarray, "edge column"]) -> None:
        """Change to another tree, and keep the messages that it shares with this one."""
        sources, lengths = self.unrooted.sources, np.maximum(lengths, SHORTEST)
        self.link([node for node in nodes if sources[node[0] ^ 1] != node[1:]])
        for edge in np.flatnonzero((self.lengths[: len(lengths)] != lengths).any(axis=1)).tolist():
            self.set_length(edge, lengths[edge])


@functools.cache
def _compiled(engine: Engine, layout: Slots, structure: Any) -> Any:
    """The jitted runner of programs. Its arguments are few and flat, since each costs time."""

    def run(buffers: Buffers, data: list[Array], packed: Array, lengths: Array) -> Any:
        program = Program(packed[:-1].reshape(-1, FIELDS), packed[-1], lengths)
        buffers, results = engine.run_program(
            layout, structure.unflatten(data), buffers, program, fits=True
        )
        return (
            buffers,
            jnp.concatenate([results.scores, results.lengths.ravel()]),
            results.log_likelihoods,
        )

    return jax.jit(run, donate_argnums=0)
