"""A matrix's entries without a look-up for each cell, which XLA does not vectorise.

Along a wavefront, one axis's letters stay where they are. Each is swapped for its row of the
matrix, at two entries to a byte, and a cell picks its entry by comparisons alone.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer, UInt8

Row = tuple[UInt8[Array, "..."], ...]
_MOST_LETTERS = 32


def can_pack(matrix: Integer[np.ndarray, "letter letter"]) -> bool:
    return len(matrix) <= _MOST_LETTERS and bool(np.ptp(matrix) < 16)


def rows_of(matrix: Integer[Array, "letter letter"], letters: Integer[Array, "..."]) -> Row:
    """Less the matrix's least entry."""
    raised = jnp.pad((matrix - matrix.min()).astype(np.uint8), ((0, 0), (0, len(matrix) % 2)))
    return tuple(column[letters] for column in (raised[:, ::2] | raised[:, 1::2] << 4).T)


def entry(row: Row, letter: Integer[Array, ""]) -> UInt8[Array, ""]:
    left, bit = list(row), 2
    while len(left) > 1:
        pairs = zip(left[::2], left[1::2], strict=False)
        chosen = [jnp.where(letter & bit != 0, odd, even) for even, odd in pairs]
        left, bit = chosen + left[2 * len(chosen) :], 2 * bit
    return jnp.where(letter & 1 != 0, left[0] >> 4, left[0] & 15)
