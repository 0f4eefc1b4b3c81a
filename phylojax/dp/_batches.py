"""Problems of unequal size, as batches of a few shapes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Integer, PyTree

from phylojax._util.errors import is_traced


class Bucket(NamedTuple):
    """Problems that run together, padded to `shape`. The first `real` count; repeats follow."""

    members: Integer[np.ndarray, " width"]
    real: int
    shape: tuple[int, ...]


def rounded(size: int, per_doubling: int = 2) -> int:
    """The next of a few sizes, so that like problems share compiled code."""
    step = max(16, (1 << (size - 1).bit_length()) // (2 * per_doubling))
    return max(1, -(-size // step)) * step


def buckets(
    sizes: Integer[np.ndarray, "problem axis"],
    width: int,
    padded: Callable[[np.ndarray], tuple[int, ...]] = lambda sizes: tuple(
        map(rounded, sizes.tolist())
    ),
    most_cells: float = np.inf,
) -> Iterator[Bucket]:
    """Problems of like size together, `width` at a time, or fewer if they are few or large."""
    width = min(width, 1 << (len(sizes) - 1).bit_length())
    order = np.argsort(sizes[:, -1], kind="stable")
    if sizes.shape[1] > 1:
        lengths, places = np.unique(sizes[:, :-1], return_inverse=True)
        rough = np.array([rounded(x, 4) for x in lengths.tolist()])[places].reshape(len(sizes), -1)
        classes = np.unique(rough, axis=0, return_inverse=True)[1]
        # The last size rises and falls by turns, so a bucket that spans two classes is even too.
        order = np.lexsort([np.where(classes % 2, -1, 1) * sizes[:, -1], classes])
    while len(order):
        while (
            width > 1
            and width * np.prod(sizes[order[:width]].max(axis=0), dtype=float) > most_cells
        ):
            width //= 2
        members, order = order[:width], order[width:]
        shape = padded(sizes[members].max(axis=0))
        yield Bucket(np.pad(members, (0, width - len(members)), "edge"), len(members), shape)


def stacked(arrays: Sequence[Any], length: int) -> Any:
    """Side by side along a new second axis, and padded with zeros to `length` along the first."""
    if is_traced(arrays):
        rest = [(0, 0)] * (arrays[0].ndim - 1)
        return jnp.stack([jnp.pad(x, [(0, length - len(x)), *rest]) for x in arrays], axis=1)
    stack = np.zeros((len(arrays), length, *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(stack, arrays, strict=True):
        row[: len(array)] = array
    return stack.swapaxes(0, 1)


def in_order(found: Sequence[tuple[Bucket, PyTree]]) -> PyTree:
    """The results of all buckets, which have a row for each member, in the problems' order."""
    members = np.concatenate([bucket.members for bucket, _ in found])
    rows = np.unique(members, return_index=True)[1]
    xp = jnp if is_traced([result for _, result in found]) else np
    return jax.tree.map(lambda *x: xp.concatenate(x)[rows], *(result for _, result in found))
