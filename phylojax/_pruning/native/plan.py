"""The rows of a tree, in the form that the C++ kernel reads."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int32, UInt16

from phylojax._errors import InputError
from phylojax._pruning.contract import Patterns, Stored, bucket
from phylojax._pruning.patterns import block_of
from phylojax._pruning.repeats import Rows


class NativePlan(NamedTuple):
    spans: Int32[Stored, "block node 2"]  # the first row, and the number of rows
    pairs: UInt16[Stored, "row 2"]  # `left` and `right` of each row


def _check_size(rows: int) -> None:
    if rows >= 2**31:
        raise InputError(
            f"This likelihood needs {rows:,} rows, and the most is 2**31. Split the sites."
        )


def from_rows(rows: Rows) -> NativePlan:
    total = len(rows.left)
    _check_size(total)
    firsts = np.cumsum(rows.counts).reshape(rows.counts.shape) - rows.counts
    pairs = np.zeros((bucket(total, 2), 2), np.uint16)
    pairs[:total, 0], pairs[:total, 1] = rows.left, rows.right
    return NativePlan(np.stack([firsts.T, rows.counts.T], axis=-1).astype(np.int32), pairs)


def dense(patterns: Patterns) -> NativePlan:
    """One row for each pattern at every node, whatever the tree."""
    tips, count = patterns.symbols.shape
    _check_size((tips + 1) * count)
    if patterns.width > 2**16:
        raise InputError(f"A block holds at most 65,536 patterns, not {patterns.width:,}.")
    _, firsts, sizes = patterns.blocks.T
    # All inner nodes pair each row with the same row of their children, so they share one list.
    lists = np.minimum(np.arange(2 * tips - 1, dtype=np.int32), tips)
    spans = jnp.broadcast_arrays(firsts[:, None] + lists[None, :] * count, sizes[:, None])
    own = (jnp.arange(count) - firsts[block_of(patterns)]).astype(np.uint16)
    symbols = patterns.symbols.ravel().astype(np.uint16)
    left, right = jnp.concatenate([symbols, own]), jnp.concatenate([jnp.zeros_like(symbols), own])
    return NativePlan(jnp.stack(spans, axis=-1), jnp.stack([left, right], axis=-1))
