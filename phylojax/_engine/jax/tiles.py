"""The rows of a tree, as batches of tiles.

All rows live in one buffer. It starts with a row of ones and the rows of the tip table; a tip joins
one of each. Then come the batches, in an order in which each needs only earlier ones. A tile holds
rows of one node and part, which share their matrices. Padding joins ones, and nothing reads it.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32, Shaped

from phylojax._engine import meshes, repeats
from phylojax._engine.contract import (
    PRIOR,
    Parameters,
    Patterns,
    Route,
    Rows,
    Steps,
    Stored,
    TiledPlan,
    bucket,
)
from phylojax._engine.engine import Plan, Setup
from phylojax._engine.patterns import block_of
from phylojax._trees import levels
from phylojax._util import hardware


def _matrices_of(branches: Stored, count: int, parts: Stored) -> Int32[Stored, "node part"]:
    """Each part has a matrix of root weights, an identity, and then one for each of `count`."""
    return branches[:, None] + 2 + parts[None, :] * (count + 2)


class _Tiling:
    """The sizes of tiles and batches, which all pieces of a plan share."""

    def __init__(self, route: Route, symbols: int, most_rows: int | None) -> None:
        """Without `most_rows`, the sizes are the same for all plans."""
        self.route, self.symbols = route, symbols
        heights = levels.heights(route.children)
        # Where nodes have few rows, large tiles would be mostly padding.
        self.heights, self.tile_rows = heights, 8 if (most_rows or 0) < 50 * len(heights) else 16
        self.batch_tiles = 256 // self.tile_rows
        if hardware.platform() != "cpu":  # an accelerator wants a whole level at once
            self.tile_rows = 32
            per_level = most_rows // int(heights[-1]) // self.tile_rows + 1 if most_rows else 64
            self.batch_tiles = min(max(bucket(per_level, 1), 16), 4096)

    def tiles(self, rows: Rows, parts: np.ndarray, constants: np.ndarray) -> TiledPlan:
        """The tiles of one piece. `parts` has the partition of each block of rows."""
        children, tips = self.route.children, len(self.route.children) + 1
        # A segment is the rows of one node in one block. Each starts a new tile.
        firsts, sizes = rows.spans.T.reshape(2, -1)
        level, counts = np.repeat(self.heights, len(parts)), -(-sizes // self.tile_rows)
        first_tile, n_batches = levels.packed(level, counts, self.batch_tiles)

        # Where each segment lies in the buffer, and where its children do. The prior joins ones.
        positions = (1 + self.symbols + first_tile * self.tile_rows).reshape(-1, len(parts))
        bases = np.zeros((2, *positions.shape), np.int32)
        bases[0, : tips - 1], bases[:, tips:] = 1, positions[children.T]
        uses = _matrices_of(self.route.branches, len(self.route.flipped), parts).ravel()
        segment = np.repeat(np.arange(len(sizes)), counts)
        within = _ranges(np.zeros_like(counts), counts)
        skipped, place = within * self.tile_rows, first_tile[segment] + within
        table = np.zeros((5, n_batches * self.batch_tiles), np.int32)
        table[4] = 1
        columns = (
            firsts[segment] + skipped,
            sizes[segment] - skipped,
            *bases.reshape(2, -1)[:, segment],
        )
        for row, column in zip(table, (*columns, uses[segment]), strict=True):
            row[place] = column
        first, count, *sides, matrices = table.reshape(5, -1, self.batch_tiles, 1)
        offsets = np.arange(self.tile_rows, dtype=np.int32)
        is_row = offsets < count
        pairs = rows.pairs[np.where(is_row, first + offsets, 0)]
        sources = [np.where(is_row, side + pairs[..., k], 0) for k, side in enumerate(sides)]
        roots = _ranges(positions[-1], rows.spans[:, -1, 1])
        arrays = np.stack(sources, axis=1), matrices[..., 0], roots, constants
        return TiledPlan(*(np.ascontiguousarray(x, np.int32) for x in arrays))


def with_repeats(patterns: Patterns, route: Route, setup: Setup, pieces: int) -> list[TiledPlan]:
    """The tiles of this process's pieces.

    All the blocks of a partition in a piece share their rows.
    """
    all_rows, owners, by_piece = [], [], np.split(patterns.blocks, pieces)
    mesh, per_shard = setup.mesh, pieces // setup.shards
    for shard in meshes.own_shards(mesh):
        for blocks in by_piece[shard * per_shard : (shard + 1) * per_shard]:
            span = slice(blocks[0, 1], blocks[-1, 1] + blocks[-1, 2])
            parts, starts = np.unique(blocks[:, 0], return_index=True)
            sizes = np.add.reduceat(blocks[:, 2], starts)
            all_rows.append(repeats.find_rows(patterns.symbols[:, span], sizes, route.children))
            constants = np.repeat(parts, sizes) * len(patterns.table) + patterns.constant[span]
            owners.append((parts, constants))
    most = meshes.largest(mesh, max(len(rows.pairs) for rows in all_rows))
    tiling = _Tiling(route, len(patterns.table), None if setup.padded else most)
    tiles = [tiling.tiles(rows, *owner) for rows, owner in zip(all_rows, owners, strict=True)]
    batches = bucket(meshes.largest(mesh, max(len(piece.matrices) for piece in tiles)))
    return [_padded(piece, batches) for piece in tiles]


def _padded(plan: TiledPlan, batches: int) -> TiledPlan:
    spare = (0, batches - len(plan.matrices))
    return plan._replace(
        sources=np.pad(plan.sources, (spare, (0, 0), (0, 0), (0, 0))),
        matrices=np.pad(plan.matrices, (spare, (0, 0)), constant_values=1),
    )


def _ranges(firsts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges that start at `firsts` and have these sizes, one after another."""
    return np.repeat(firsts - levels.starts(sizes), sizes) + np.arange(sizes.sum())


def dense(patterns: Patterns, steps: Steps) -> TiledPlan:
    """One row for each pattern at every node. A batch is a node, and a tile is a block."""
    shape = len(steps.branches), len(patterns.blocks), patterns.width
    part, first, size = patterns.blocks.T
    pattern = first[:, None] + jnp.minimum(np.arange(patterns.width)[None, :], size[:, None] - 1)
    position = 1 + len(patterns.table) + jnp.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    symbols = 1 + patterns.symbols[:, pattern].astype(np.int32)
    symbols *= steps.branches[: len(symbols), None, None] >= 0  # a tip that only pads joins ones
    at_tips = jnp.stack([symbols, jnp.zeros_like(symbols)], axis=1)
    block = block_of(patterns)
    return TiledPlan(
        jnp.concatenate([at_tips, position[steps.children]]),
        _matrices_of(jnp.asarray(steps.branches).at[-1].set(PRIOR), len(steps.labels), part),
        position[-1, block, jnp.arange(len(block)) - first[block]],
        part[block] * len(patterns.table) + patterns.constant,
    )


def windows(steps: Steps, size: int) -> tuple[Int32[Array, " node"], Int32[Array, " edge"]]:
    """The nodes from the deepest upward, and where each window of them starts.

    A window has at most `size` nodes, all of one depth. Those after the last are empty.
    """
    count = len(steps.branches)
    each = jnp.arange(count, dtype=np.int32)
    parents = each[:-1].at[steps.children].set(each[-len(steps.children) :, None])
    level, order = jax.lax.sort_key_val(-levels.depths(parents), each)
    firsts = jax.lax.cummax(jnp.where(level != jnp.roll(level, 1), each, 0))
    (starts,) = jnp.nonzero((each - firsts) % size == 0, size=count + 1, fill_value=count)
    return order, starts.astype(np.int32)


def with_table(plan: Plan, parameters: Parameters) -> tuple[TiledPlan, Shaped[Array, "row state"]]:
    """The filled tiles for these parameters, and the table that the buffer starts with."""
    patterns = plan.patterns
    if parameters.tips is not None:  # each tip shows another symbol in each pattern
        table = parameters.tips.reshape(-1, parameters.tips.shape[-1])
        symbols = jnp.arange(len(table), dtype=np.int32).reshape(patterns.symbols.shape)
        return dense(dataclasses.replace(patterns, symbols=symbols, table=table), plan.steps), table
    tiled = plan.tiles or dense(patterns, plan.steps)
    if parameters.table is None:
        return tiled, patterns.table
    parts, symbols, states = parameters.table.shape
    if parts > 1:  # each has a table of its own
        owners = tiled.matrices[:, None, :, None] // (len(plan.steps.labels) + 2)
        skipped = jnp.where(tiled.sources > symbols, parts - 1, owners * (tiled.sources > 0))
        roots = tiled.roots + (parts - 1) * symbols
        tiled = tiled._replace(sources=tiled.sources + skipped * symbols, roots=roots)
    return tiled, parameters.table.reshape(-1, states)
