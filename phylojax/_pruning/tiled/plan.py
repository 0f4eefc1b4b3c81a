"""The rows of a tree, as batches of tiles.

All rows live in one buffer. It starts with a row of ones and the rows of the tip table; a tip joins
one of each. Then come the batches, in an order in which each needs only earlier ones. A tile holds
rows of one node and part, which share their matrices. Padding joins ones, and nothing reads it.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int32

from phylojax._pruning.contract import Patterns, Steps, Stored, bucket
from phylojax._pruning.patterns import block_of
from phylojax._pruning.repeats import Rows


class TiledPlan(NamedTuple):
    sources: Int32[Stored, "batch 2 tile row"]  # the rows of the left and right child
    matrices: Int32[Stored, "batch tile"]  # see _matrices_of
    roots: Int32[Stored, " pattern"]  # the row at the root
    constants: Int32[Stored, " pattern"]  # the position of its constant symbol in [part, symbol]


def _matrices_of(steps: Steps, parts: Stored) -> Int32[Stored, "node part"]:
    """Each part has a matrix of root weights, an identity, and then a matrix for each branch."""
    within = (steps.branches + 2) * (np.arange(len(steps.branches), 0, -1) > 1)
    return within[:, None] + parts[None, :] * (len(steps.labels) + 2)


def _shape(rows_per_level: float) -> tuple[int, int]:
    """Tiles in a batch, and rows in a tile. An accelerator wants a whole level at once."""
    if jax.default_backend() == "cpu":
        return 16, 16
    return int(np.clip(bucket(int(rows_per_level) // 32 + 1, 1), 16, 4096)), 32


def from_rows(
    rows: Rows, blocks: np.ndarray, patterns: Patterns, steps: Steps, parts: int
) -> TiledPlan:
    """`blocks` are those in which the rows were found."""
    tips, children, part_of = len(patterns.symbols), np.asarray(steps.children), blocks[:, 0]
    heights = [0] * tips
    for left, right in children.tolist():
        heights.append(max(heights[left], heights[right]) + 1)
    level = np.repeat(heights, parts)

    # A segment is the rows of one node in one part. Each starts a new tile.
    sizes = np.add.reduceat(rows.counts, np.searchsorted(part_of, np.arange(parts)), axis=1).ravel()
    batch_tiles, tile_rows = _shape(sizes.sum() / heights[-1])
    tiles = -(-sizes // tile_rows)
    level_tiles = np.bincount(level, tiles).astype(np.int64)
    level_batches = -(-level_tiles // batch_tiles)
    order = np.argsort(level, kind="stable")
    first_tile = np.empty_like(tiles)
    first_tile[order] = _starts(tiles[order])
    first_tile += (_starts(level_batches) * batch_tiles - _starts(level_tiles))[level]
    batches = bucket(int(level_batches.sum()))

    # Where each of `rows` lies among the tiles, and in the buffer.
    places = _ranges(first_tile * tile_rows, sizes)
    position = (places + (1 + len(patterns.table))).astype(np.int32)
    firsts = _starts(rows.counts.ravel()).reshape(rows.counts.shape)
    at_tips = firsts[tips, 0]
    sources = np.zeros((2, batches * batch_tiles * tile_rows), np.int32)
    sources[0, places[:at_tips]] = 1 + rows.left[:at_tips]
    for side, own in enumerate((rows.left, rows.right)):
        child_firsts = np.repeat(firsts[children[:, side]].ravel(), rows.counts[tips:].ravel())
        sources[side, places[at_tips:]] = position[child_firsts + own[at_tips:]]
    matrices = np.ones((batches, batch_tiles), np.int32)
    uses = _matrices_of(steps, np.arange(parts))
    matrices.flat[_ranges(first_tile, tiles)] = np.repeat(uses.ravel(), tiles)
    constants = np.repeat(part_of, blocks[:, 2]) * len(patterns.table) + np.asarray(
        patterns.constant
    )
    return TiledPlan(
        sources.reshape(2, batches, batch_tiles, tile_rows).swapaxes(0, 1),
        matrices,
        position[firsts[-1, 0] :],
        constants.astype(np.int32),
    )


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes


def _ranges(firsts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges that start at `firsts` and have these sizes, one after another."""
    return np.repeat(firsts - _starts(sizes), sizes) + np.arange(sizes.sum())


def dense(patterns: Patterns, steps: Steps) -> TiledPlan:
    """One row for each pattern at every node. A batch is a node, and a tile is a block."""
    shape = len(steps.branches), len(patterns.blocks), patterns.width
    part, first, size = patterns.blocks.T
    pattern = first[:, None] + jnp.minimum(np.arange(patterns.width)[None, :], size[:, None] - 1)
    position = 1 + len(patterns.table) + jnp.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    symbols = 1 + patterns.symbols[:, pattern].astype(np.int32)
    at_tips = jnp.stack([symbols, jnp.zeros_like(symbols)], axis=1)
    block = block_of(patterns)
    return TiledPlan(
        jnp.concatenate([at_tips, position[steps.children]]),
        _matrices_of(steps, part),
        position[-1, block, jnp.arange(len(block)) - first[block]],
        part[block] * len(patterns.table) + patterns.constant,
    )
