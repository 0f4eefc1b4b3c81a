"""The rows of a tree, as batches of tiles.

All rows live in one buffer. It starts with a row for every part, tip and symbol. Then come the
batches, in an order in which each needs only earlier ones. A tile holds rows of one node and part,
which therefore share their transition matrices. Padding repeats row 0, and nothing reads it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32

from phylojax._pruning.contract import Patterns, Steps, bucket
from phylojax._pruning.patterns import block_of
from phylojax._pruning.repeats import Rows


class TiledPlan(NamedTuple):
    sources: Int32[Array, "batch 2 tile row"]  # the rows of the left and right child
    matrices: Int32[Array, "batch tile 2"]  # part and branch; branch -1 is the identity
    roots: Int32[Array, "pattern 2"]  # part, and row at the root


def tip_rows(parts: int, patterns: Patterns) -> int:
    return parts * len(patterns.symbols) * len(patterns.table)


def _shape(rows_per_level: float) -> tuple[int, int]:
    """Tiles in a batch, and rows in a tile. An accelerator wants a whole level at once."""
    if jax.default_backend() == "cpu":
        return 16, 16
    return int(np.clip(bucket(int(rows_per_level) // 32 + 1, 1), 16, 4096)), 32


def from_rows(rows: Rows, blocks: np.ndarray, patterns: Patterns, steps: Steps, parts: int) -> TiledPlan:
    """`blocks` are those in which the rows were found."""
    tips, symbols = len(patterns.symbols), len(patterns.table)
    children, part_of = np.asarray(steps.children), blocks[:, 0].astype(np.int64)
    heights = [0] * tips
    for left, right in children.tolist():
        heights.append(max(heights[left], heights[right]) + 1)
    level = np.repeat(np.array(heights[tips:]) - 1, parts)

    # A segment is the rows of one inner node in one part. Each starts a new tile.
    segments = np.zeros((tips - 1, parts), np.int64)
    np.add.at(segments.T, part_of, rows.counts[tips:].T)
    sizes = segments.ravel()
    batch_tiles, tile_rows = _shape(sizes.sum() / heights[-1])
    tiles = -(-sizes // tile_rows)
    level_tiles = np.bincount(level, tiles).astype(np.int64)
    level_batches = -(-level_tiles // batch_tiles)
    order = np.argsort(level, kind="stable")
    first_tile = np.empty_like(tiles)
    first_tile[order] = _starts(tiles[order])
    first_tile += (_starts(level_batches) * batch_tiles - _starts(level_tiles))[level]
    batches = bucket(int(level_batches.sum()))

    # Where each of `rows` lies in the buffer.
    firsts = _starts(rows.counts.ravel()).reshape(rows.counts.shape)
    leaves, offset = firsts[tips, 0], tip_rows(parts, patterns)
    tip_firsts = (part_of[None, :] * tips + np.arange(tips)[:, None]) * symbols
    inner = _ranges(first_tile * tile_rows, sizes)
    at_tips = np.repeat(tip_firsts.ravel(), rows.counts[:tips].ravel()) + rows.left[:leaves]
    position = np.concatenate([at_tips, offset + inner]).astype(np.int32)

    sources = np.zeros((2, batches * batch_tiles * tile_rows), np.int32)
    for side, own in enumerate((rows.left, rows.right)):
        child_firsts = np.repeat(firsts[children[:, side]].ravel(), rows.counts[tips:].ravel())
        sources[side, inner] = position[child_firsts + own[leaves:]]
    matrices = np.zeros((batches * batch_tiles, 2), np.int32)
    uses = np.stack([np.tile(np.arange(parts), tips - 1), np.repeat(steps.branches[tips:], parts)], axis=1)
    matrices[_ranges(first_tile, tiles)] = np.repeat(uses, tiles, axis=0)
    roots = np.stack([np.repeat(part_of, blocks[:, 2]), position[firsts[-1, 0] :]], axis=1)
    return TiledPlan(
        sources.reshape(2, batches, batch_tiles, tile_rows).swapaxes(0, 1),  # type: ignore[arg-type]
        matrices.reshape(batches, batch_tiles, 2),  # type: ignore[arg-type]
        roots.astype(np.int32),  # type: ignore[arg-type]
    )


def _starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes


def _ranges(firsts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The ranges that start at `firsts` and have these sizes, one after another."""
    return np.repeat(firsts - _starts(sizes), sizes) + np.arange(sizes.sum())


def dense(patterns: Patterns, steps: Steps, parts: int) -> TiledPlan:
    """One row for each pattern at every node. A batch is a node, and a tile is a block."""
    tips, blocks, width = len(patterns.symbols), len(patterns.blocks), patterns.width
    part, first, size = patterns.blocks.T
    pattern = first[:, None] + jnp.minimum(np.arange(width)[None, :], size[:, None] - 1)
    tip_firsts = (part[None, :] * tips + np.arange(tips)[:, None]) * len(patterns.table)
    inner = tip_rows(parts, patterns) + jnp.arange((tips - 1) * blocks * width)
    position = jnp.concatenate(
        [tip_firsts[:, :, None] + patterns.symbols[:, pattern], inner.reshape(-1, blocks, width)]
    ).astype(np.int32)
    matrices = jnp.stack(jnp.broadcast_arrays(part[None, :], steps.branches[tips:, None]), axis=-1)
    block = block_of(patterns)
    roots = position[-1, block, jnp.arange(len(block)) - first[block]]
    return TiledPlan(position[steps.children], matrices, jnp.stack([part[block], roots], axis=1))
