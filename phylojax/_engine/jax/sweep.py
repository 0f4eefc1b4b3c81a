"""Pruning in JAX: up the tree for the value, and down again for the gradient.

JAX never reverses these loops, which would copy the buffer at every step. It does differentiate
them in forward mode, which gives all the higher derivatives.
"""

import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax._engine.contract import Parameters
from phylojax._engine.engine import Plan
from phylojax._engine.jax import tiles
from phylojax._engine.jax.arithmetic import (
    FEW_STATES,
    add_at,
    largest_in_batch,
    power_of_two,
    product,
    shift_of,
    take,
    total,
)
from phylojax._engine.jax.evaluation import Adjoints, Matrices, Terms
from phylojax._util import hardware

Tiles = Float[Array, "tile row class state"]

_WINDOW_CELLS = 2**21  # enough to fill an accelerator, and the most that a step may waste


def _slice(array: Array, start: Array, count: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, start, count, allow_negative_indices=False)


def times(matrices: Float[Array, "tile class state state"], rows: Tiles) -> Tiles:
    if rows.shape[-1] > FEW_STATES:
        return jnp.einsum("tcij,trcj->trci", matrices, rows, precision="highest")
    return product(matrices[:, None], rows[..., None])[..., 0]


def _outer(above: Tiles, below: Tiles) -> Float[Array, "tile class state state"]:
    if above.shape[-1] > FEW_STATES or hardware.platform() == "cpu":
        return jnp.einsum("trci,trcj->tcij", above, below, precision="highest")
    return (above[..., :, None] * below[..., None, :]).sum(axis=1)


class TileWalk:
    def __init__(self, plan: Plan, parameters: Parameters) -> None:
        self.plan, self.table = tiles.with_table(plan, parameters)
        self.has_tip_vectors, self.tilts = parameters.has_tip_vectors, parameters.tilts
        self.offset = 1 + len(self.table)
        self.batch_rows = math.prod(self.plan.sources.shape[2:])
        # With a count that XLA knows, a GPU need not report back after every step.
        self.batches: Any = len(self.plan.sources)
        if plan.setup.padded and hardware.platform() == "cpu":
            is_used = (self.plan.matrices != 1).any(axis=1) | self.plan.sources.any(axis=(1, 2, 3))
            self.batches -= is_used[::-1].argmax()

    def up(self, matrices: Matrices) -> tuple[Terms, Int32[Array, "pattern class"]]:
        def step(batch: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            rows, exponents = state
            sources, which = self._batch(batch)
            joined = operator.mul(*take(rows, sources))
            shift = shift_of(joined)
            joined *= power_of_two(-shift, joined.dtype)[..., None]
            new = self._tilted(times(take(self.matrices, which), joined), batch)
            shift += operator.add(*take(exponents, sources))
            return self._put(rows, new, batch), self._put(exponents, shift, batch)

        self.shape, self.matrices = matrices.shape, jax.lax.collapse(matrices, 0, 2)
        table, count = self.table.astype(matrices.dtype), len(self.plan.sources) * self.batch_rows
        table = jnp.broadcast_to(table[:, None], (len(table), *self.shape[2:4]))
        rows = jnp.pad(table, ((1, count), (0, 0), (0, 0)), constant_values=1)
        start = rows, jnp.zeros(rows.shape[:2], np.int32)
        self.rows, self.exponents = jax.lax.fori_loop(0, self.batches, step, start)
        return total(take(self.rows, self.plan.roots)), take(self.exponents, self.plan.roots)

    def down(self, by_terms: Terms) -> Adjoints:
        def step(done: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            batch, (given, adjoints, by_matrix) = last - done, state
            sources, which = self._batch(batch)
            children = take(self.rows, sources)
            joined = operator.mul(*children)
            given = self._tilted(given, batch)
            given *= power_of_two(-shift_of(joined), joined.dtype)[..., None]
            by_matrix = add_at(by_matrix, _outer(given, joined), which)
            by_joined = times(take(self.matrices, which).mT, given)
            # All tips and padding would add to the same few rows, for which a GPU's threads queue.
            targets = jnp.where(sources < unwanted, len(adjoints), sources)
            adjoints = adjoints.at[targets].add(by_joined[None] * children[::-1], mode="drop")
            # Reading the next batch's adjoints before the scatter would make XLA copy the buffer.
            return self._get(adjoints, batch - 1), adjoints, by_matrix

        by_rows = jnp.broadcast_to(by_terms[..., None], (*by_terms.shape, self.rows.shape[-1]))
        adjoints = add_at(jnp.zeros_like(self.rows), by_rows, self.plan.roots)
        last, unwanted = self.batches - 1, 1 if self.has_tip_vectors else self.offset
        start = self._get(adjoints, jnp.asarray(last)), adjoints, jnp.zeros_like(self.matrices)
        _, self.adjoints, by_matrix = jax.lax.fori_loop(0, last + 1, step, start)
        by_table = self.adjoints[1 : self.offset] if self.has_tip_vectors else None
        if self.tilts is None:
            return Adjoints(by_matrix.reshape(self.shape), by_table)
        by_tilts = (self.rows * self.adjoints)[self.offset :].reshape(self.tilts.shape)
        return Adjoints(by_matrix.reshape(self.shape), by_table, by_tilts)

    def by_node(self) -> list[Array]:
        """After both ways through a dense plan of one block: its rows, exponents and adjoints."""
        exponents = jnp.broadcast_to(self.exponents[..., None], self.rows.shape)
        buffers = self.rows, exponents.astype(self.rows.dtype), self.adjoints
        return [x[self.offset :].reshape(-1, self.batch_rows, *x.shape[1:])[:-1] for x in buffers]

    def _tilted(self, rows: Tiles, batch: Array) -> Tiles:
        if self.tilts is None:
            return rows
        return rows * jnp.exp(_slice(self.tilts, batch, 1)).astype(rows.dtype)

    def _batch(self, batch: Array) -> tuple[Array, Array]:
        return _slice(self.plan.sources, batch, 1)[0], _slice(self.plan.matrices, batch, 1)[0]

    def _get(self, buffer: Array, batch: Array) -> Array:
        rows = _slice(buffer, self.offset + batch * self.batch_rows, self.batch_rows)
        return rows.reshape(*self.plan.sources.shape[2:], *buffer.shape[1:])

    def _put(self, buffer: Array, tiles: Array, batch: Array) -> Array:
        rows, start = jax.lax.collapse(tiles, 0, 2), self.offset + batch * self.batch_rows
        return jax.lax.dynamic_update_slice_in_dim(
            buffer, rows, start, 0, allow_negative_indices=False
        )


class LevelWalk(TileWalk):
    """Walks a dense plan in windows of nodes of one depth. The buffer stays in order of nodes."""

    def __init__(self, plan: Plan, parameters: Parameters, size: int) -> None:
        super().__init__(plan, parameters)
        self.size, (self.order, self.starts) = size, tiles.windows(plan.steps, size)
        self.batches = largest_in_batch((self.starts < len(self.order)).sum(dtype=np.int32))

    def _nodes(self, batch: Array) -> Int32[Array, " slot"]:
        """The nodes of a window. A spare slot has a number beyond the last node."""
        (start, end), slots = _slice(self.starts, batch, 2), np.arange(self.size, dtype=np.int32)
        nodes = self.order.at[start + slots].get(mode="clip")
        return jnp.where(start + slots < end, nodes, len(self.order) + slots)

    def _places(self, batch: Array) -> Int32[Array, "tile row"]:
        firsts = self.offset + self._nodes(batch) * self.batch_rows
        places = firsts[:, None] + jnp.arange(self.batch_rows, dtype=np.int32)[None]
        return places.reshape(-1, self.plan.sources.shape[-1])

    def _tilted(self, rows: Tiles, batch: Array) -> Tiles:
        if self.tilts is None:
            return rows
        return rows * jnp.exp(_filled(self.tilts, self._nodes(batch), 0)).astype(rows.dtype)

    def _batch(self, batch: Array) -> tuple[Array, Array]:
        """Spare slots join ones, under the identity."""
        nodes = self._nodes(batch)
        sources = _filled(self.plan.sources, nodes, 0).swapaxes(0, 1)
        return jax.lax.collapse(sources, 1, 3), _filled(self.plan.matrices, nodes, 1).ravel()

    def _get(self, buffer: Array, batch: Array) -> Array:
        return _filled(buffer, self._places(batch), 0)

    def _put(self, buffer: Array, tiles: Array, batch: Array) -> Array:
        return buffer.at[self._places(batch)].set(tiles, mode="drop", unique_indices=True)


def _filled(array: Array, index: Array, beyond: int) -> Array:
    return jnp.take(array, index, axis=0, mode="fill", fill_value=beyond)


def tile_walk(plan: Plan, parameters: Parameters) -> TileWalk:
    """On an accelerator, a dense plan takes several nodes at once, unless one fills it."""
    if hardware.platform() == "cpu" or (plan.tiles and parameters.tips is None):
        return TileWalk(plan, parameters)
    cells = len(plan.patterns.blocks) * plan.patterns.width * math.prod(parameters.root.shape[1:])
    size = min(_WINDOW_CELLS // cells, len(plan.steps.children) // 4 + 2)
    return LevelWalk(plan, parameters, size) if size > 1 else TileWalk(plan, parameters)
