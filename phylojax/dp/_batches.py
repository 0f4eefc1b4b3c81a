"""Sorts problems of unequal size into padded batches of a few shapes, to limit compiling."""

import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Integer, PyTree

from phylojax._util.errors import InputError, is_traced, whole_number


class Bucket(NamedTuple):
    """Problems that run together, padded to `shape`. Members after the first `real` are filler."""

    members: Integer[np.ndarray, " width"]
    real: int
    shape: tuple[int, ...]


def rounded(size: int, per_doubling: int = 2) -> int:
    """Round a size up to one of a few values, so that similar problems share compiled code."""
    step = max(16, (1 << (size - 1).bit_length()) // (2 * per_doubling))
    return max(1, -(-size // step)) * step


def buckets(
    sizes: Integer[np.ndarray, "problem axis"],
    width: int,
    padded: Callable[[list[int]], tuple[int, ...]] = lambda sizes: tuple(map(rounded, sizes)),
    most_cells: float = np.inf,
) -> Iterator[Bucket]:
    """Group problems of similar size, `width` at a time, or fewer if they are few or large."""
    width = min(width, 1 << (len(sizes) - 1).bit_length())
    order = np.argsort(sizes[:, -1], kind="stable")
    if sizes.shape[1] > 1:
        lengths, places = np.unique(sizes[:, :-1], return_inverse=True)
        rough = np.array([rounded(x, 4) for x in lengths.tolist()])[places].reshape(len(sizes), -1)
        classes = np.unique(rough, axis=0, return_inverse=True)[1]
        # Alternate the direction of sorting, so a bucket that spans two classes has like sizes.
        order = np.lexsort([np.where(classes % 2, -1, 1) * sizes[:, -1], classes])
    while len(order):
        while width > 1 and width * sizes[order[:width]].max(axis=0).prod(dtype=float) > most_cells:
            width //= 2
        members, order = order[:width], order[width:]
        shape = padded(sizes[members].max(axis=0).tolist())
        yield Bucket(np.pad(members, (0, width - len(members)), "edge"), len(members), shape)


def stacked(arrays: Sequence[Any], length: int) -> Any:
    """Stack arrays along a new second axis, padding the first with zeros to `length`."""
    if is_traced(arrays):
        rest = [(0, 0)] * (arrays[0].ndim - 1)
        return jnp.stack([jnp.pad(x, [(0, length - len(x)), *rest]) for x in arrays], axis=1)
    stack = np.zeros((len(arrays), length, *arrays[0].shape[1:]), arrays[0].dtype)
    for row, array in zip(stack, arrays, strict=True):
        row[: len(array)] = array
    return stack.swapaxes(0, 1)


def in_order(pairs: Iterable[tuple[Bucket, PyTree]]) -> PyTree:
    """Concatenate the buckets' results, which have a row per member, in the problems' order."""
    batches, results = zip(*pairs, strict=True)
    rows = np.unique(np.concatenate([x.members for x in batches]), return_index=True)[1]
    xp = jnp if is_traced(results) else np
    return jax.tree.map(lambda *x: xp.concatenate(x)[rows], *results)


class Problems(NamedTuple):
    """The user's arguments for a table's axes, for one problem or a batch."""

    axes: list[list[PyTree]]  # the items of each axis in each problem
    sizes: Integer[np.ndarray, "problem axis"]

    def example(self) -> tuple[PyTree, ...]:
        """A dummy item of each axis, for tracing the cell function."""
        firsts = tuple(axis[0] for axis in self.axes)
        return jax.tree.map(lambda x: np.zeros(x.shape[1:], x.dtype), firsts)

    def stacked(self, members: np.ndarray, shape: Sequence[int]) -> list[PyTree]:
        """The items of these problems, padded to `shape`, as `[index, problem]` on each axis."""
        chosen = ([axis[k] for k in members.tolist()] for axis in self.axes)
        return [
            jax.tree.map(lambda *x, n=size: stacked(x, n), *items)
            for items, size in zip(chosen, shape, strict=True)
        ]


def as_problems(axes: Sequence[Any], rank: int, batch: bool) -> Problems:
    if len(axes) != rank:
        raise InputError(
            f"This table has {rank} axes, so it takes {rank} arguments, not {len(axes)}."
        )
    lists = list(axes) if batch else [[axis] for axis in axes]
    counts = {0 if isinstance(x, str) or not hasattr(x, "__len__") else len(x) for x in lists}
    if len(counts) > 1 or counts == {0}:
        raise InputError("A batch takes a list for each axis, all of one length, and not empty.")
    items, sizes = zip(*map(_axis, lists), strict=True)
    return Problems(list(items), np.array(sizes).T)


def _axis(given: Sequence[Any]) -> tuple[list[PyTree], Sequence[int]]:
    """The items and the size of one axis, in each problem."""
    kinds = {(x.dtype, x.ndim) if isinstance(x, np.ndarray) else None for x in given}
    if len(kinds) == 1 and (kind := kinds.pop()) and kind[0].kind in "biuf" and kind[1] == 1:
        return list(given), list(map(len, given))  # the usual case, without the cost of pytrees
    items, sizes = zip(*map(_items, given), strict=True)
    return _alike(list(items)), sizes


def _items(axis: Any) -> tuple[PyTree, int]:
    if isinstance(axis, numbers.Integral):
        return None, whole_number(axis, "The size of an axis", least=0)
    items = jax.tree.map(_array, axis, is_leaf=lambda x: isinstance(x, list))
    shapes = [x.shape[:1] for x in jax.tree.leaves(items)]
    if len(set(shapes)) != 1 or shapes[0] == ():
        raise InputError(
            f"An axis is a size, a string, or arrays with a row for each index, not {axis!r:.60}."
        )
    return items, shapes[0][0]


def _array(given: Any) -> Any:
    if isinstance(given, str):
        return np.frombuffer(given.encode("utf-32-le"), np.int32)
    array = given if isinstance(given, jax.Array) else np.asarray(given)
    if array.dtype.kind not in "biufc":
        raise InputError(f"The items of an axis must be numbers, or a string, not {given!r:.60}.")
    return array


def _alike(axis: list[PyTree]) -> list[PyTree]:
    """Promote the items of all problems to one dtype, so that stacking does not truncate any."""
    flattened = map(jax.tree.flatten, axis)
    kinds = {(tree, *((x.shape[1:], x.dtype) for x in leaves)) for leaves, tree in flattened}
    if len(kinds) == 1:
        return axis
    if len({(tree, *(shape for shape, _ in leaves)) for tree, *leaves in kinds}) > 1:
        raise InputError("The items of an axis must have one structure and shape in all problems.")
    dtypes = jax.tree.map(lambda *leaves: np.result_type(*{x.dtype for x in leaves}), *axis)
    return [jax.tree.map(lambda x, dtype: x.astype(dtype), items, dtypes) for items in axis]
