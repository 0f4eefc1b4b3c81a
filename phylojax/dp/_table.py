"""Recursions on tables."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from phylojax._util import hardware
from phylojax._util.errors import InputError, is_traced, whole_number
from phylojax.dp import _batches as batches
from phylojax.dp import _wavefronts as wavefronts
from phylojax.dp._axes import Problems, as_problems
from phylojax.dp._schedules import Offsets, checked_offsets, fewest_wavefronts
from phylojax.dp._wavefronts import Batch, Cell, Front, Index, Loop, Sweep

_MANY_CELLS = 2**27

Keep = Callable[[Any], Any]
Program = Callable[[Batch, PyTree], PyTree]  # it is given a value like a cell's too


def _whole(value: PyTree) -> PyTree:
    return value


class Table(eqx.Module):
    """A recursion on a table of any number of axes, run a wavefront of cells at a time.

    Its methods take one argument for each axis: a size, a string, or arrays with a row for each
    index. With `batch=True` they take a list of those for each axis, and sizes may differ.

    Args:
        cell: `cell(at, **reads)` gives the value of one cell, which is any pytree of arrays.
            `at` is a `Cell`. With `equinox.Partial`, new parameters need no new compilation.
        reads: The name and offset of each cell that it reads: `{"above": (-1, 0)}`.
        outside: What is read beyond the edges: a value, or a function of the indices there.
    """

    cell: Callable[..., PyTree]
    outside: Any
    _names: tuple[str, ...] = eqx.field(static=True)
    _offsets: Offsets = eqx.field(static=True)

    def __init__(
        self, cell: Callable[..., PyTree], reads: Mapping[str, Sequence[int] | int], outside: Any
    ) -> None:
        if not callable(cell):
            raise InputError(f"`cell` must be a function, not {cell!r:.60}.")
        self.cell, self.outside = cell, outside
        self._offsets, self._names = checked_offsets(reads), tuple(reads)

    def schedule(self, *sizes: int) -> tuple[int, ...]:
        """The cell at `index` is in wavefront `schedule @ index`. No valid schedule has fewer."""
        if len(sizes) != len(self._offsets[0]):
            raise InputError(f"This table has {len(self._offsets[0])} axes. Give the size of each.")
        return fewest_wavefronts(self._offsets, tuple(whole_number(x, "A size", 0) for x in sizes))

    def last(self, *axes: Any, keep: Keep | None = None, batch: bool = False) -> PyTree:
        """`keep` of the corner that comes last, in the memory of a few wavefronts.

        On each axis, that is the last index, or 0 if the recursion runs backward there.
        """
        problems = as_problems(axes, len(self._offsets[0]), batch)
        found = batches.in_order(list(run(self, problems, eqx.Partial(_last, keep or _whole))))
        return found if batch else jax.tree.map(lambda x: x[0], found)

    def reduce(
        self,
        *axes: Any,
        combine: Callable[[Array, Array], Array] = jnp.maximum,
        initial: Any,
        keep: Keep | None = None,
        batch: bool = False,
    ) -> Array:
        """`keep` of all the cells, combined in any order, in the memory of a few wavefronts.

        `keep` gives one array. `combine` works elementwise, and `initial` changes nothing in it.
        """
        problems = as_problems(axes, len(self._offsets[0]), batch)
        program = eqx.Partial(reduced, keep or _whole, combine, initial)
        found = batches.in_order(list(run(self, problems, program)))
        return found if batch else found[0]

    def fill(self, *axes: Any, keep: Keep | None = None, batch: bool = False) -> PyTree:
        """`keep` of every cell, as arrays of the table's shape. A batch gives a list of tables."""
        problems = as_problems(axes, len(self._offsets[0]), batch)
        tables = [None] * len(problems.sizes)
        for bucket, found in run(self, problems, eqx.Partial(_fill, keep or _whole), stores=True):
            found = found if is_traced(found) else jax.device_get(found)
            for row, problem in enumerate(bucket.members[: bucket.real]):
                window = (row, *map(slice, problems.sizes[problem].tolist()))
                tables[problem] = jax.tree.map(lambda x, window=window: x[window], found)
        return tables if batch else tables[0]

    def _cell(self, like: PyTree, at: Cell, reads: list[PyTree]) -> PyTree:
        at = Cell(_wide(at.index), at.items, _wide(at.sizes))
        return _cast(self.cell(at, **dict(zip(self._names, reads, strict=True))), like)

    def _outside(self, like: PyTree, index: Index) -> PyTree:
        return _cast(self.outside(*_wide(index)) if callable(self.outside) else self.outside, like)


def _wide(index: Index) -> Index:
    """As JAX's usual integers. Narrower ones would make a user's arithmetic narrow too."""
    return tuple(jnp.asarray(x, int) for x in index)


def _cast(value: PyTree, like: PyTree) -> PyTree:
    if like is None:
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), value)
    return jax.tree.map(lambda x, y: jnp.asarray(x).astype(y.dtype), value, like)


def run(
    table: Table, problems: Problems, program: Program, stores: bool = False
) -> Iterator[tuple[batches.Bucket, PyTree]]:
    """The results of a program that `stores` all the cells or not, for each bucket of problems."""
    like, closed_over = _values(table, problems)
    sizes = problems.sizes
    loop = Loop.UNROLLED if sizes.prod(axis=1, dtype=float).sum() > _MANY_CELLS else Loop.SHORT
    loop = Loop.REVERSIBLE if is_traced((table, problems.axes, program, closed_over)) else loop
    schedule = table.schedule(*map(batches.rounded, sizes.max(axis=0).tolist()))
    # Of the axes that time moves along, the one that leaves the smallest wavefronts.
    axis = max(np.flatnonzero(schedule).tolist(), key=lambda k: (sizes[:, k].sum(), k))

    def padded(most: np.ndarray) -> tuple[int, ...]:
        *box, length = np.maximum(most, 32).tolist()
        if stores or loop == Loop.REVERSIBLE:
            return tuple(batches.rounded(x, 4 if x > 2048 else 2) for x in (*box, length))
        # The loop stops at the last cell, so room along this axis costs next to nothing.
        return *(batches.rounded(x, 4) for x in box), 4 ** max(
            5, ((length - 1).bit_length() + 1) // 2
        )

    order = [k for k in range(sizes.shape[1]) if k != axis] + [axis]
    narrowest = min(x.dtype.itemsize for x in jax.tree.leaves(like))
    width = (128 if hardware.platform() == "cpu" else 8192) // min(narrowest, 4)
    for bucket in batches.buckets(sizes[:, order], width, padded, 2**27 if stores else np.inf):
        shape = tuple(bucket.shape[order.index(k)] for k in range(len(order)))
        items = problems.stacked(bucket.members, shape)
        sweep, own = Sweep(table._offsets, schedule, axis, shape), sizes[bucket.members].T
        yield bucket, _run(table, program, like, sweep, items, own.astype(np.int32), loop)


@eqx.filter_jit
def _run(
    table: Table,
    program: Program,
    like: PyTree,
    sweep: Sweep,
    items: Any,
    sizes: Array,
    loop: Loop,
) -> PyTree:
    cell, outside = functools.partial(table._cell, like), functools.partial(table._outside, like)
    return program(Batch(sweep, cell, outside, items, sizes, loop), like)


def _values(table: Table, problems: Problems) -> tuple[PyTree, list[Any]]:
    """Zeros like a cell's value, of types that hold those outside too; and what is closed over."""
    index = (np.int32(0),) * len(problems.axes)
    at = Cell(index, problems.example(), index)

    def widened(value: PyTree, at: Cell) -> PyTree:
        new = table._cell(None, at, [value] * len(table._names))
        given, found = (jax.tree.map(jnp.shape, x) for x in (value, new))
        if given != found or not jax.tree.leaves(new):
            raise InputError(
                f"A cell's value must be like the one outside the table, but their shapes are "
                f"{found} and {given}."
            )
        return jax.tree.map(lambda x, y: x.astype(jnp.result_type(x, y)), value, new)

    def settled(at: Cell) -> PyTree:
        return widened(widened(table._outside(None, at.index), at), at)

    traced, like = jax.make_jaxpr(settled, return_shape=True)(at)
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like), traced.consts


def _each(keep: Keep, batch: Batch) -> Keep:
    """For all the cells of a wavefront."""
    return functools.reduce(lambda f, _: jax.vmap(f), batch.sweep.box, jax.vmap(keep))


def _last(keep: Keep, batch: Batch, _: PyTree) -> PyTree:
    sweep, problems = batch.sweep, jnp.arange(len(batch.sizes.T))
    corner = sweep.corner(batch.sizes, last=True)
    when, place = sweep.time(corner), (*sweep.place(corner), problems)
    is_empty = (batch.sizes == 0).any(axis=0)

    def visit(found: PyTree, front: Front) -> PyTree:
        own = jax.tree.map(lambda x: x[place], _each(keep, batch)(front.values))
        return wavefronts.where((front.time == when) & ~is_empty, own, found)

    return wavefronts.run(batch, visit, jax.vmap(lambda x: keep(batch.outside(x)))(corner))


def reduced(keep: Keep, combine: Any, initial: Any, batch: Batch, like: PyTree) -> Array:
    def visit(found: Array, front: Front) -> Array:
        return wavefronts.where(
            front.inside, combine(found, _each(keep, batch)(front.values)), found
        )

    one = jax.eval_shape(keep, like)
    if not isinstance(one, jax.ShapeDtypeStruct) or not isinstance(
        initial, int | float | np.ndarray | np.number | np.bool | Array
    ):
        raise InputError(
            "To reduce a table, `keep` must give one array, and `initial` be a number."
        )
    shape = *batch.sweep.box, len(batch.sizes.T), *one.shape
    found = wavefronts.run(
        batch, visit, jnp.full(shape, initial, jnp.result_type(one.dtype, initial))
    )
    found = found.reshape(-1, *shape[len(batch.sweep.box) :])
    return jax.lax.scan(lambda x, y: (combine(x, y), None), found[0], found[1:])[0]


def _fill(keep: Keep, batch: Batch, like: PyTree) -> PyTree:
    def visit(room: PyTree, front: Front) -> PyTree:
        return wavefronts.store(batch.sweep, room, front.time, _each(keep, batch)(front.values))

    room = wavefronts.run(batch, visit, wavefronts.stored(batch, jax.eval_shape(keep, like)))
    address = batch.sweep.address(tuple(jnp.indices(batch.sweep.shape, np.int32)))
    return jax.tree.map(lambda x: jnp.moveaxis(x[address], len(batch.sweep.shape), 0), room)
