"""Users' recursions on tables: batches the problems, and runs each batch by wavefronts."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import itemgetter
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
from phylojax.dp._batches import Problems, as_problems
from phylojax.dp._schedules import Offsets, checked_offsets, fewest_wavefronts
from phylojax.dp._wavefronts import Batch, Cell, Geometry, Index, Loop, Wavefront

_MANY_CELLS = 2**27

Keep = Callable[[Any], Any]
Program = Callable[[Batch, PyTree], PyTree]  # its second argument is an example of a cell's value


def _whole(value: PyTree) -> PyTree:
    return value


class Table(eqx.Module):
    """A dynamic program on a table with any number of axes, run a wavefront of cells at a time.

    The methods take one argument per axis: a size, a string, or arrays with a row per index. With
    `batch=True`, each argument is a list of those, and the sizes may differ. Their `keep` is a
    function that selects what to return of a cell's value; the default is all of it.

    Args:
        cell: `cell(at, **reads)` gives the value of one cell, which is any pytree of arrays.
            `at` is a `Cell`. Bind parameters with `equinox.Partial` to avoid recompiling.
        reads: The name and offset of each cell that `cell` reads, as in `{"above": (-1, 0)}`.
        outside: The value of cells beyond the edges, or a function of their indices.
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
        """The schedule with the fewest wavefronts: cell `index` is in `schedule @ index`."""
        if len(sizes) != len(self._offsets[0]):
            raise InputError(f"This table has {len(self._offsets[0])} axes. Give the size of each.")
        return fewest_wavefronts(self._offsets, tuple(whole_number(x, "A size", 0) for x in sizes))

    def last(self, *axes: Any, keep: Keep | None = None, batch: bool = False) -> PyTree:
        """The value of the corner cell that is computed last. Only a few wavefronts are stored.

        On each axis, that cell has the last index, or index 0 if the recursion runs backward.
        """
        problems = as_problems(axes, len(self._offsets[0]), batch)
        result = batches.in_order(run(self, problems, eqx.Partial(_last, keep or _whole)))
        return result if batch else jax.tree.map(lambda x: x[0], result)

    def reduce(
        self,
        *axes: Any,
        combine: Callable[[Array, Array], Array] = jnp.maximum,
        initial: Any,
        keep: Keep | None = None,
        batch: bool = False,
    ) -> Array:
        """Combine the values of all cells, in any order. Only a few wavefronts are stored.

        `keep` must give one array. `combine` works elementwise, and `initial` is its identity.
        """
        problems = as_problems(axes, len(self._offsets[0]), batch)
        program = eqx.Partial(reduced, keep or _whole, combine, initial)
        result = batches.in_order(run(self, problems, program))
        return result if batch else result[0]

    def fill(self, *axes: Any, keep: Keep | None = None, batch: bool = False) -> PyTree:
        """The value of every cell, as arrays of the table's shape. A batch gives a list."""
        problems = as_problems(axes, len(self._offsets[0]), batch)
        tables = [None] * len(problems.sizes)
        for bucket, result in run(self, problems, eqx.Partial(_fill, keep or _whole), stores=True):
            result = result if is_traced(result) else jax.device_get(result)
            for row, problem in enumerate(bucket.members[: bucket.real]):
                window = (row, *map(slice, problems.sizes[problem].tolist()))
                tables[problem] = jax.tree.map(itemgetter(window), result)
        return tables if batch else tables[0]

    def _cell(self, like: PyTree, at: Cell, reads: list[PyTree]) -> PyTree:
        at = Cell(_wide(at.index), at.items, _wide(at.sizes))
        return _cast(self.cell(at, **dict(zip(self._names, reads, strict=True))), like)

    def _outside(self, like: PyTree, index: Index) -> PyTree:
        return _cast(self.outside(*_wide(index)) if callable(self.outside) else self.outside, like)


def _wide(index: Index) -> Index:
    """Indices in JAX's default integer type, so that the user's arithmetic does not overflow."""
    return tuple(jnp.asarray(x, int) for x in index)


def _cast(value: PyTree, like: PyTree) -> PyTree:
    if like is None:
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), value)
    return jax.tree.map(lambda x, y: jnp.asarray(x).astype(y.dtype), value, like)


def run(
    table: Table, problems: Problems, program: Program, stores: bool = False
) -> Iterator[tuple[batches.Bucket, PyTree]]:
    """Each bucket of problems with the program's results. `stores` says if it keeps all cells."""
    like, closed_over = _values(table, problems)
    sizes = problems.sizes
    loop = Loop.UNROLLED if sizes.prod(axis=1, dtype=float).sum() > _MANY_CELLS else Loop.SHORT
    loop = Loop.REVERSIBLE if is_traced((table, problems.axes, program, closed_over)) else loop
    schedule = table.schedule(*map(batches.rounded, sizes.max(axis=0).tolist()))
    # Of the axes that time moves along, the one that leaves the smallest wavefronts.
    axis = max(np.flatnonzero(schedule).tolist(), key=lambda k: (sizes[:, k].sum(), k))

    def padded(most: list[int]) -> tuple[int, ...]:
        *box, length = np.maximum(most, 32).tolist()
        if stores or loop == Loop.REVERSIBLE:
            return tuple(batches.rounded(x, 4 if x > 2048 else 2) for x in (*box, length))
        # The loop stops at the last cell, so room along this axis costs next to nothing.
        power = max(5, ((length - 1).bit_length() + 1) // 2)
        return *(batches.rounded(x, 4) for x in box), 4**power

    order = [k for k in range(sizes.shape[1]) if k != axis] + [axis]
    narrowest = min(x.dtype.itemsize for x in jax.tree.leaves(like))
    width = (128 if hardware.platform() == "cpu" else 8192) // min(narrowest, 4)
    for bucket in batches.buckets(sizes[:, order], width, padded, 2**27 if stores else np.inf):
        shape = tuple(bucket.shape[order.index(k)] for k in range(len(order)))
        items = problems.stacked(bucket.members, shape)
        geometry = Geometry(table._offsets, schedule, axis, shape)
        real_sizes = sizes[bucket.members].T.astype(np.int32)
        yield bucket, _run(table, program, like, (geometry, items, real_sizes, loop))


@eqx.filter_jit
def _run(table: Table, program: Program, like: PyTree, bucket: tuple[Any, ...]) -> PyTree:
    cell, outside = functools.partial(table._cell, like), functools.partial(table._outside, like)
    return program(Batch(cell, outside, *bucket), like)


def _values(table: Table, problems: Problems) -> tuple[PyTree, list[Any]]:
    """Zeros of the shape and dtype of a cell's value, and the arrays that the cell closes over."""
    index = (np.int32(0),) * len(problems.axes)
    at = Cell(index, problems.example(), index)

    def widened(value: PyTree, at: Cell) -> PyTree:
        new = table._cell(None, at, [value] * len(table._names))
        outer, inner = (jax.tree.map(jnp.shape, x) for x in (value, new))
        if outer != inner or not jax.tree.leaves(new):
            raise InputError(
                f"A cell's value must be like the one outside the table, but their shapes are "
                f"{inner} and {outer}."
            )
        return jax.tree.map(lambda x, y: x.astype(jnp.result_type(x, y)), value, new)

    def settled(at: Cell) -> PyTree:
        return widened(widened(table._outside(None, at.index), at), at)

    traced, like = jax.make_jaxpr(settled, return_shape=True)(at)
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), like), traced.consts


def _each(keep: Keep, batch: Batch) -> Keep:
    """`keep`, mapped over all the cells of a wavefront."""
    return functools.reduce(lambda f, _: jax.vmap(f), batch.geometry.box, jax.vmap(keep))


def _last(keep: Keep, batch: Batch, _: PyTree) -> PyTree:
    geometry, problems = batch.geometry, jnp.arange(len(batch.sizes.T))
    corner = geometry.corner(batch.sizes, last=True)
    when, place = geometry.time(corner), (*geometry.place(corner), problems)
    is_empty = (batch.sizes == 0).any(axis=0)

    def visit(result: PyTree, front: Wavefront) -> PyTree:
        corners = jax.tree.map(lambda x: x[place], _each(keep, batch)(front.values))
        return wavefronts.where((front.time == when) & ~is_empty, corners, result)

    return wavefronts.run(batch, visit, jax.vmap(lambda x: keep(batch.outside(x)))(corner))


def reduced(keep: Keep, combine: Any, initial: Any, batch: Batch, like: PyTree) -> Array:
    def visit(result: Array, front: Wavefront) -> Array:
        combined = combine(result, _each(keep, batch)(front.values))
        return wavefronts.where(front.inside, combined, result)

    one = jax.eval_shape(keep, like)
    is_number = isinstance(initial, int | float | np.ndarray | np.number | np.bool | Array)
    if not (isinstance(one, jax.ShapeDtypeStruct) and is_number):
        raise InputError("To reduce, `keep` must give one array, and `initial` be a number.")
    shape = *batch.geometry.box, len(batch.sizes.T), *one.shape
    start = jnp.full(shape, initial, jnp.result_type(one.dtype, initial))
    result = wavefronts.run(batch, visit, start)
    result = result.reshape(-1, *shape[len(batch.geometry.box) :])
    return jax.lax.scan(lambda x, y: (combine(x, y), None), result[0], result[1:])[0]


def _fill(keep: Keep, batch: Batch, like: PyTree) -> PyTree:
    def visit(cells: PyTree, front: Wavefront) -> PyTree:
        return wavefronts.store(batch.geometry, cells, front.time, _each(keep, batch)(front.values))

    cells = wavefronts.run(batch, visit, wavefronts.stored(batch, jax.eval_shape(keep, like)))
    address = batch.geometry.address(tuple(jnp.indices(batch.geometry.shape, np.int32)))
    return jax.tree.map(lambda x: jnp.moveaxis(x[address], len(batch.geometry.shape), 0), cells)
