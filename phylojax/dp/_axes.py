"""What lies along the axes of tables, as users give it."""

import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Integer, PyTree

from phylojax._util.errors import InputError, whole_number
from phylojax.dp import _batches as batches


class Problems(NamedTuple):
    axes: list[list[PyTree]]  # the items of each axis in each problem
    sizes: Integer[np.ndarray, "problem axis"]

    def example(self) -> tuple[PyTree, ...]:
        """One item of each axis."""
        firsts = tuple(axis[0] for axis in self.axes)
        return jax.tree.map(lambda x: np.zeros(x.shape[1:], x.dtype), firsts)

    def stacked(self, members: np.ndarray, shape: Sequence[int]) -> list[PyTree]:
        """By index and member."""
        return [
            jax.tree.map(
                lambda *x, n=size: batches.stacked(x, n), *(axis[k] for k in members.tolist())
            )
            for axis, size in zip(self.axes, shape, strict=True)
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
    found, sizes = zip(*map(_axis, lists), strict=True)
    return Problems(list(found), np.array(sizes).T)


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
    """With one type in all the problems, or those of the first would be forced on the others."""
    leaves, shapes = zip(*map(jax.tree.flatten, axis), strict=True)
    kinds = {
        (shape, *((x.shape[1:], x.dtype) for x in own))
        for own, shape in zip(leaves, shapes, strict=True)
    }
    if len(kinds) == 1:
        return axis
    if len({(shape, *(x[0] for x in rest)) for shape, *rest in kinds}) > 1:
        raise InputError("The items of an axis must have one structure and shape in all problems.")
    types = [np.result_type(*{x.dtype for x in column}) for column in zip(*leaves, strict=True)]
    return [
        shapes[0].unflatten([x.astype(t) for x, t in zip(own, types, strict=True)])
        for own in leaves
    ]
