"""Runs a program of operations in JAX. Each block of patterns is one tile, padded at its end."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from phylojax._engine.contract import sets_of_states
from phylojax._engine.jax.arithmetic import dot, largest_in_batch, power_of_two, shift_of, total
from phylojax._engine.jax.evaluation import ClassSum
from phylojax._engine.jax.exponential import Uniformisation
from phylojax._engine.jax.sweep import times
from phylojax._engine.operations import (
    LONGEST,
    SCORE,
    SEND,
    SHORTEST,
    GroupData,
    Program,
    ProgramResults,
    Slots,
)
from phylojax._engine.patterns import block_of
from phylojax._util.jit import tree_where

_STEPS, _ENOUGH = 10, 1e-3  # of a fit: the most, and the least gain that is worth another
_TINY = 2.0**-300  # the product of three larger numbers cannot underflow

Lengths = Float[Array, " column"]
Curve = Float[Array, "3 column"]  # the log-likelihood, and its first and second derivative


class Message(NamedTuple):
    """One message. A buffer is a stack of them, with one more slot for what is not kept."""

    rows: Float[Array, "block row class state"]
    exponents: Int32[Array, "block row class"]
    has_prior: Bool[Array, ""]
    has_underflowed: Bool[Array, ""]  # or may have, here or in any message that went into it


def _joined(a: Message, b: Message) -> Message:
    shift = shift_of(rows := a.rows * b.rows)
    rows *= power_of_two(-shift, rows.dtype)[..., None]
    flags = a.has_prior | b.has_prior, a.has_underflowed | b.has_underflowed
    return Message(rows, a.exponents + b.exponents + shift, *flags)


def _has_tiny(x: Array) -> Bool[Array, ""]:
    return ((x > 0) & (x < _TINY)).any()


class _Tiles:
    def __init__(self, data: GroupData) -> None:
        patterns, self.parameters, self.columns = data.patterns, data.parameters, data.columns
        self.part, first, size = patterns.blocks.T
        offsets, block = np.arange(patterns.width)[None, :], block_of(patterns)
        self.chosen = first[:, None] + jnp.minimum(offsets, size[:, None] - 1)
        self.places = block, jnp.arange(len(block)) - first[block]
        self.weights = jnp.where(offsets < size[:, None], data.weights[self.chosen], 0)
        self.root = self.parameters.root[self.part, None]
        by_symbol = dot(self.parameters.invariant, sets_of_states(patterns, self.parameters).T)
        self.invariant = by_symbol[self.part[:, None], patterns.constant[self.chosen]]

    def matrices(self, lengths: Lengths) -> Float[Array, "block class state state"]:
        spans = self.parameters.times * lengths[self.columns, None, None]
        exponential = Uniformisation(self.parameters.rates, spans, jnp.zeros(1, np.int32))
        return exponential.matrices[self.part, 0]

    def send(self, a: Message, b: Message, lengths: Lengths) -> Message:
        both, matrices = _joined(a, b), self.matrices(lengths)
        rows = times(tree_where(both.has_prior, matrices.mT, matrices), both.rows)
        has_underflowed = both.has_underflowed | _has_tiny(matrices) | _has_tiny(rows)
        return both._replace(rows=rows, has_underflowed=has_underflowed)

    def mixture(self, a: Message, b: Message) -> ClassSum:
        rows, exponents, has_prior, _ = _joined(a, b)
        terms = total(rows * jnp.where(has_prior, 1, self.root))
        flat = (jax.lax.collapse(x, 0, 2) for x in (terms, exponents, self.invariant))
        return ClassSum(*flat)

    def by_column(self, values: Float[Array, "block row"], count: int) -> Float[Array, " column"]:
        sums = jnp.where(self.weights == 0, 0, self.weights * values).sum(axis=1)
        return jax.ops.segment_sum(sums, self.columns[self.part], count)

    def curve(self, above: Message, below: Message, lengths: Lengths) -> Curve:
        """The derivative of P(t) is Q P(t)."""
        above, below = tree_where(below.has_prior, (below, above), (above, below))
        rates, speeds = self.parameters.rates[:, :, 0], self.parameters.times[:, 0]
        generators = rates - total(rates)[..., None] * np.eye(rates.shape[-1])[None, None]
        generators = jnp.repeat(generators, speeds.shape[1] // rates.shape[1], axis=1)
        generators = (generators * speeds[..., None, None])[self.part]
        moved = times(self.matrices(lengths), below.rows)
        mixture = self.mixture(above, below._replace(rows=moved))
        slopes = mixture.reverse(jnp.ones_like(mixture.sums))[0].reshape(above.exponents.shape)
        slopes *= power_of_two(-shift_of(above.rows * moved), slopes.dtype)
        weighed = above.rows * jnp.where(above.has_prior, 1, self.root) * slopes[..., None]
        once = times(generators, moved)
        first, second = ((weighed * x).sum(axis=(2, 3)) for x in (once, times(generators, once)))
        by_row = mixture.log_likelihoods.reshape(first.shape), first, second - first**2
        return jnp.stack([self.by_column(x, len(lengths)) for x in by_row])


def _newton_step(lengths: Lengths, curve: Curve) -> Lengths:
    """Step to the maximum of `k log(t) - s t`, which fits a branch with k changes closely.

    Where that has no clear maximum, the branch is far too short, and Newton's own step is tripled.
    """
    slope, pull = curve[1], -lengths * curve[2]
    factor = jnp.where(pull > 2 * slope, pull / (pull - slope), 1 + 3 * slope / pull)
    wanted = jnp.where(pull > 0, lengths * factor, jnp.where(slope > 0, LONGEST, lengths / 4))
    return jnp.clip(wanted, SHORTEST, jnp.minimum(4 * lengths + 0.02, LONGEST))


def _fit(
    tiles: Sequence[_Tiles], sides: Sequence[tuple[Message, Message]], start: Lengths
) -> tuple[Lengths, Array]:
    def is_open(state: tuple[Any, ...]) -> Array:
        step, lengths, best, trial = state
        return (step == 0) | ((step <= _STEPS) & ((trial - lengths) * best[1] > _ENOUGH))

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        step, lengths, best, trial = state
        curve: Any = sum(x.curve(*pair, trial) for x, pair in zip(tiles, sides, strict=True))
        is_better = (step == 0) | (is_open(state) & (curve[0] > best[0]))
        lengths = jnp.where(is_better, trial, lengths)
        best = tree_where(is_better[None], curve, best)
        trial = jnp.where(is_better, _newton_step(lengths, best), jnp.sqrt(lengths * trial))
        return step + 1, lengths, best, trial

    first = 0, start, jnp.zeros((3, len(start)), start.dtype), start
    _, lengths, best, _ = jax.lax.while_loop(lambda x: is_open(x).any(), advance, first)
    return lengths, best[0].sum()


def empty_buffer(slots: Slots, data: GroupData) -> Message:
    tiles, patterns = _Tiles(data), data.patterns
    shape = (*tiles.chosen.shape, *tiles.root.shape[2:])
    symbols, table = patterns.symbols[:, tiles.chosen], data.parameters.table
    if table is None:
        tips = sets_of_states(patterns, data.parameters)[symbols, None]
    else:
        tips = table[tiles.part[None, :, None], symbols, None]
    rows = jnp.ones((slots.slots + 1, *shape), tips.dtype).at[: slots.tips].set(tips)
    has_prior = jnp.arange(len(rows)) == slots.prior
    return Message(rows, jnp.zeros(rows.shape[:-1], np.int32), has_prior, jnp.zeros_like(has_prior))


def run_program(
    slots: Slots, data: Sequence[GroupData], buffers: list[Message], program: Program, fits: bool
) -> tuple[list[Message], ProgramResults]:
    tiles = list(map(_Tiles, data))

    def send(given: Any, lengths: Lengths, logs: Any) -> Any:
        sent = [x.send(a, b, lengths) for x, (a, b, _, _) in zip(tiles, given, strict=True)]
        return sent, lengths, jnp.zeros((), lengths.dtype), logs

    def score(given: Any, lengths: Lengths, _: Any) -> Any:
        logs = [
            x.mixture(_joined(a, b), c).log_likelihoods.reshape(x.weights.shape)
            for x, (a, b, c, _) in zip(tiles, given, strict=True)
        ]
        sums = (x.by_column(y, len(lengths)).sum() for x, y in zip(tiles, logs, strict=True))
        return [messages[0] for messages in given], lengths, sum(sums), logs

    def fit(given: Any, lengths: Lengths, logs: Any) -> Any:
        sides = [(_joined(a, b), _joined(c, d)) for a, b, c, d in given]
        return [messages[0] for messages in given], *_fit(tiles, sides, lengths), logs

    def step(
        k: Array, state: tuple[list[Message], ProgramResults]
    ) -> tuple[list[Message], ProgramResults]:
        buffers, (lengths, scores, logs, has_underflowed) = state
        operation, out, *sources, row = program.instructions[k]
        operation = jnp.where(k < program.count, operation, SEND)
        out = jnp.where((k < program.count) & (operation == SEND), out, slots.slots)
        given = [[Message(*(x[slot] for x in buffer)) for slot in sources] for buffer in buffers]
        length = jnp.where(row < 0, 0, lengths[row])
        sent, length, value, logs = jax.lax.switch(
            operation, [send, score, fit][: 2 + fits], given, length, logs
        )
        flags = jnp.array([x.has_underflowed for messages in given for x in messages[:3]])
        has_underflowed |= (operation == SCORE) & flags.any()
        if fits:
            lengths = lengths.at[row].set(jnp.where(row < 0, lengths[row], length))
        buffers = jax.tree.map(
            lambda x, y: jax.lax.dynamic_update_index_in_dim(x, y, out, 0), buffers, sent
        )
        return buffers, ProgramResults(lengths, scores.at[k].set(value), logs, has_underflowed)

    buffers = [
        buffer._replace(rows=buffer.rows.at[slots.prior].set(x.root))
        for x, buffer in zip(tiles, buffers, strict=True)
    ]
    scores = jnp.zeros(len(program.instructions), program.lengths.dtype)
    blank = [jnp.zeros_like(x.weights) for x in tiles]
    start = ProgramResults(program.lengths, scores, blank, jnp.zeros((), bool))
    # A loop that ran longer for some members of a vmap would copy their buffers at each step.
    buffers, results = jax.lax.fori_loop(0, largest_in_batch(program.count), step, (buffers, start))
    logs = [y[x.places] for x, y in zip(tiles, results.log_likelihoods, strict=True)]
    return list(buffers), results._replace(log_likelihoods=logs)
