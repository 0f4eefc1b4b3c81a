"""One tree under one model, with its messages at hand, for a search to try changes on."""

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
from phylojax._trees.unrooted import Node, Web

SPARE_SLOTS, SPARE_LENGTHS = 96, 256
_AT_ONCE = 256  # instructions

Sides = tuple[int, int]  # two slots whose product is what enters a branch


class Workbench:
    """It sends a message only when one is asked for that a change has spoiled.

    `send`, `score` and `fit` add to a program, and `run` follows it. Rows of `lengths` are the
    edges', then their halves, and then spare ones. A row must not be set while the program uses it.
    """

    def __init__(
        self, likelihood: Likelihood, sheets: Sequence[GroupData], web: Web, columns: int
    ) -> None:
        tips = len(sheets[0].patterns.symbols)
        dense = 2 * (web.edges - web.leaves)
        self._engine = likelihood._prepared.setup.engine
        self.room = room = Slots(tips, tips + 1, dense + SPARE_SLOTS)
        self.web, self.tips = Web(web.leaves, web.nodes()), tips
        self.lengths = np.zeros((2 * web.edges + SPARE_LENGTHS, columns))
        self.least_half = 0.0
        self.spare_light, self.spare_slot = room.first_dense - 1, room.first_dense + dense
        self.spare_length = 2 * web.edges
        of_leaves = [room.first_light + tip for tip in range(tips)] + [room.prior]
        self._slots = [x for slot in of_leaves[: web.leaves] for x in (slot, -1)]
        self._slots += range(room.first_dense, self.spare_slot)
        self._program, self._scores = array.array("i"), list[float]()
        self._stores = jax.jit(empty_buffers, static_argnums=(0, 1))(self._engine, room, sheets)
        self.use(sheets)

    def use(self, sheets: Sequence[GroupData]) -> None:
        """Another model, or other weights."""
        self._sheets, structure = jax.tree.flatten(list(sheets))
        self._follow = _compiled(self._engine, self.room, structure)
        self._is_fresh = [False] * len(self._slots)

    def sides(self, arrow: int) -> Sides:
        if sources := self.web.sources[arrow]:
            return self.message(sources[0]), self.message(sources[1])
        return (arrow >> 1 if arrow >> 1 < self.tips else self.room.prior), self.room.nothing

    def message(self, arrow: int) -> int:
        """The slot of the one at an arrow's head."""
        is_fresh, stale = self._is_fresh, [arrow]
        if is_fresh[arrow]:
            return self._slots[arrow]
        for own in stale:
            stale += [source for source in self.web.sources[own] if not is_fresh[source]]
        for own in reversed(stale):
            self.send(self._slots[own], self.sides(own), own >> 1)
            is_fresh[own] = True
        return self._slots[arrow]

    def send(self, out: int, sides: Sides, length: int) -> int:
        """The slot that will have the message. The root's weights have no branch to pass."""
        if sides == (self.room.prior, self.room.nothing):
            return self.room.prior
        self._add(SEND, out, *sides, 0, 0, length)
        return out

    def score(self, a: int, b: int, c: int) -> int:
        """Its place among the scores."""
        return self._add(SCORE, 0, a, b, c, 0, -1)

    def fit(self, near: Sides, far: Sides, length: int) -> int:
        """Its place among the scores."""
        if near == (self.room.prior, self.room.nothing):
            return self.score(near[0], *far)
        return self._add(FIT, 0, *near, *far, length)

    def _add(self, *instruction: int) -> int:
        if len(self._program) == _AT_ONCE * FIELDS:
            self._flush()
        self._program.extend(instruction)
        return len(self._scores) + len(self._program) // FIELDS - 1

    def _flush(self) -> None:
        count, edges, lengths = len(self._program) // FIELDS, self.web.edges, self.lengths
        np.maximum(lengths[:edges] / 2, self.least_half, out=lengths[edges : 2 * edges])
        packed = np.empty(_AT_ONCE * FIELDS + 1, np.int32)
        packed[: len(self._program)], packed[-1] = self._program, count
        del self._program[:]
        self._stores, found, self._logs = self._follow(self._stores, self._sheets, packed, lengths)
        found = np.asarray(found)
        lengths[:] = found[_AT_ONCE:].reshape(lengths.shape)
        self._scores += found[:count].tolist()

    def run(self) -> list[float]:
        """The score of each instruction since the last run."""
        self._flush()
        scores, self._scores = self._scores, []
        return scores

    def pattern_log_likelihoods(self) -> list[Float[Array, " pattern"]]:
        """By sheet, after a run that ended with a score."""
        return self._logs

    def spoil(self, arrows: Iterable[int]) -> None:
        is_fresh, sources = self._is_fresh, self.web.sources
        pending = list(arrows)
        while pending:
            if is_fresh[arrow := pending.pop()]:
                is_fresh[arrow] = False
                pending += [source ^ 1 for source in sources[arrow ^ 1]]

    def link(self, nodes: Sequence[Node]) -> None:
        self.web.link(nodes)
        self.spoil(arrow ^ 1 for node in nodes for arrow in node)

    def set_length(self, edge: int, length: Any) -> None:
        self.lengths[edge] = length
        self.spoil((2 * edge, 2 * edge + 1))

    def become(self, nodes: Sequence[Node], lengths: Float[np.ndarray, "edge column"]) -> None:
        """Another tree. The messages that it shares with this one stay."""
        sources, lengths = self.web.sources, np.maximum(lengths, SHORTEST)
        self.link([node for node in nodes if sources[node[0] ^ 1] != node[1:]])
        for edge in np.flatnonzero((self.lengths[: len(lengths)] != lengths).any(axis=1)).tolist():
            self.set_length(edge, lengths[edge])


@functools.cache
def _compiled(engine: Engine, room: Slots, structure: Any) -> Any:
    """Each argument and result adds to the time of a call, so they are few and flat."""

    def run(stores: Buffers, sheets: list[Array], packed: Array, lengths: Array) -> Any:
        program = Program(packed[:-1].reshape(-1, FIELDS), packed[-1], lengths)
        stores, found = engine.run_program(
            room, structure.unflatten(sheets), stores, program, fits=True
        )
        return stores, jnp.concatenate([found.scores, found.lengths.ravel()]), found.log_likelihoods

    return jax.jit(run, donate_argnums=0)
