"""Runs a table's recursion, a wavefront at a time, for a batch of problems.

A wavefront is stored by all of a cell's indices but one, `axis`, which follows from the time. So it
is a box, and a read is an earlier box, shifted. Around the box lies a rim of the cells outside the
table that are read. The problems come last, where they fill the processor's vectors.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer, PyTree

from phylojax.dp._schedules import Offsets

Index = tuple[Any, ...]
_AXES: Any = (None, 0, 0), (0, 0, None)  # which fields of a Cell vary by problem, and by place


class Geometry(NamedTuple):
    """How the cells of a table of `shape` are divided into wavefronts, and placed in them."""

    offsets: Offsets
    schedule: tuple[int, ...]
    axis: int
    shape: tuple[int, ...]

    @property
    def others(self) -> list[int]:
        return [k for k in range(len(self.shape)) if k != self.axis]

    def lag(self, offset: Index) -> int:
        """How many wavefronts back a read reaches."""
        return -self.time(offset)

    def rim(self, k: int) -> tuple[int, int]:
        """How far the reads reach before and after a cell on axis k."""
        steps = [0, *(offset[k] for offset in self.offsets)]
        return -min(steps), max(steps)

    @property
    def box(self) -> tuple[int, ...]:
        return tuple(self.shape[k] + sum(self.rim(k)) for k in self.others)

    def place(self, index: Index) -> Index:
        """Where a cell lies in its wavefront."""
        return tuple(index[k] + self.rim(k)[0] for k in self.others)

    def time(self, index: Index) -> Any:
        return sum(step * x for step, x in zip(self.schedule, index, strict=True))

    def corner(self, sizes: Any, last: bool) -> Index:
        """The first or the last cell to be computed."""
        return tuple(
            (n - 1) * ((step >= 0) == last) for n, step in zip(sizes, self.schedule, strict=True)
        )

    @property
    def wavefronts(self) -> int:
        return int(np.abs(self.schedule) @ (np.array(self.shape) - 1)) + 1

    @property
    def first(self) -> int:
        return self.time(self.corner(self.shape, last=False))

    def address(self, index: Index) -> Index:
        """Where a cell lies among all the wavefronts."""
        return self.time(index) - self.first, *self.place(index)

    def indices(self, time: Array) -> Index:
        """The cell index at each place of a wavefront, rounded where the schedule skips cells."""
        places = jnp.indices(self.box, np.int32)
        index = [x - self.rim(k)[0] for k, x in zip(self.others, places, strict=True)]
        index.insert(self.axis, jnp.zeros(self.box, np.int32))
        rest, step = time - self.time(tuple(index)), self.schedule[self.axis]
        index[self.axis] = rest * step if abs(step) == 1 else rest // step
        return tuple(index)

    def inside(self, time: Array, sizes: Array, ends: Iterable[int]) -> Array:
        """Whether each place is a cell of each problem. Sizes are checked on the axes `ends`."""
        index = self.indices(time)
        mask = functools.reduce(jnp.logical_and, (x >= 0 for x in index))
        if abs(self.schedule[self.axis]) > 1:
            mask &= self.time(index) == time
        dtype = np.int16 if self.wavefronts < 2**14 > max(self.shape) else np.int32
        mask, spread = mask[..., None], (None,) * len(self.box)
        for k in ends:
            mask &= index[k].astype(dtype)[..., None] < sizes[k].astype(dtype)[spread]
        return mask

    def core(self, front: PyTree, offset: Index | None = None) -> PyTree:
        """A wavefront without its rim: the table's cells, or the cells at an offset from them."""
        starts = self.place(offset or (0,) * len(self.shape))
        window = [slice(x, x + self.shape[k]) for k, x in zip(self.others, starts, strict=True)]
        return jax.tree.map(lambda x: x[tuple(window)], front)

    def with_rim(self, core: PyTree) -> PyTree:
        rims = [self.rim(k) for k in self.others]
        return jax.tree.map(lambda x: jnp.pad(x, rims + [(0, 0)] * (x.ndim - len(rims))), core)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Cell:
    """The first argument of a cell function. Each field is a tuple with an entry for each axis.

    Attributes:
        index: The cell's position in the table, counting from 0.
        items: The axes' items at that position, such as letters; None for an axis given as a size.
        sizes: The shape of the table.
    """

    index: Index
    items: tuple[PyTree, ...]
    sizes: Index


class Wavefront(NamedTuple):
    time: Array
    values: PyTree  # by place in the box, and problem
    inside: Array  # which of them are cells of their problem's table


class Loop(enum.Enum):
    REVERSIBLE = enum.auto()  # over all of the padded table, as a gradient needs
    SHORT = enum.auto()  # up to the last cell of any problem
    UNROLLED = enum.auto()  # like SHORT, 1.5 times as fast, but 3 times as slow to compile


class Batch(NamedTuple):
    """Problems that are padded to one shape."""

    cell: Callable[[Cell, list[PyTree]], PyTree]
    outside: Callable[[Index], PyTree]
    geometry: Geometry
    items: Sequence[PyTree]
    sizes: Integer[Array, "axis problem"]
    loop: Loop


def run(batch: Batch, visit: Callable[[PyTree, Wavefront], PyTree], result: PyTree) -> PyTree:
    """Fold `visit` over the wavefronts, from `result`. Only those still to be read are kept."""
    _, outside, geometry, items, sizes, loop = batch
    by_problem, by_place = (Cell(*axes) for axes in _AXES)
    cell = jax.vmap(functools.partial(_cell, batch), (by_problem, 0, 0, 1))
    outside = jax.vmap(outside, None, axis_size=len(sizes.T))
    for _ in geometry.box:
        cell, outside = jax.vmap(cell, (by_place, 0, 0, None)), jax.vmap(outside)
    lookups = [_lookup(geometry, k, x) for k, x in enumerate(items)]
    # Cells beyond a problem's end are padding. They need a mask only if others read them.
    ends_read = [k for k in range(len(sizes)) if geometry.rim(k)[1]]

    def computed(time: Array, fronts: list[PyTree]) -> PyTree:
        index = geometry.indices(time)
        core = geometry.core(index)
        here = tuple(lookup(x, time) for lookup, x in zip(lookups, core, strict=True))
        reads = [geometry.core(fronts[-geometry.lag(x)], x) for x in geometry.offsets]
        inside = geometry.core(geometry.inside(time, sizes, range(len(sizes))))
        values = geometry.with_rim(cell(Cell(core, here, tuple(sizes)), reads, inside, items))
        return where(geometry.inside(time, sizes, ends_read), values, outside(index))

    def step(time: Array, state: Any, compute: Any = computed) -> Any:
        fronts, result = state
        values = compute(time, fronts)
        inside = geometry.inside(time, sizes, range(len(sizes)))
        return [*fronts[1:], values], visit(result, Wavefront(time, values, inside))

    first, depth = geometry.first, max(map(geometry.lag, geometry.offsets))
    state = [outside(geometry.indices(jnp.int32(first - k))) for k in range(depth, 0, -1)], result
    last = jnp.max(geometry.time(geometry.corner(sizes, last=True)))
    if loop != Loop.UNROLLED:
        end = np.int32(first + geometry.wavefronts) if loop == Loop.REVERSIBLE else last + 1
        return jax.lax.fori_loop(np.int32(first), end, step, state)[1]

    # After depth + 1 steps each wavefront is back in its own buffer, so none is copied. The branch
    # keeps XLA from fusing the steps, which it would no longer vectorise.
    def steps(carried: Any) -> Any:
        start, state = carried

        def unless_over(time: Array, fronts: list[PyTree]) -> PyTree:
            blank = functools.partial(jax.tree.map, jnp.zeros_like, fronts[0])
            return jax.lax.cond(time <= last, lambda: computed(time, fronts), blank)

        for k in range(depth + 1):
            state = step(start + k, state, unless_over)
        return start + depth + 1, state

    return jax.lax.while_loop(lambda x: x[0] <= last, steps, (np.int32(first), state))[1][1]


def stored(batch: Batch, like: PyTree) -> PyTree:
    """Zeroed storage for a value like `like` at every cell, as `[wavefront, *place, problem]`."""
    spare = max(map(batch.geometry.lag, batch.geometry.offsets))  # the loop may overrun by this
    shape = batch.geometry.wavefronts + spare, *batch.geometry.box, len(batch.sizes.T)
    return jax.tree.map(lambda x: jnp.zeros(shape + x.shape, x.dtype), like)


def store(geometry: Geometry, cells: PyTree, time: Array, values: PyTree) -> PyTree:
    at = time - geometry.first
    return jax.tree.map(
        lambda x, y: jax.lax.dynamic_update_index_in_dim(x, y, at, 0), cells, values
    )


def where(mask: Array, these: PyTree, others: PyTree) -> PyTree:
    def choose(x: Array, y: Array) -> Array:
        return jnp.where(mask.reshape(*mask.shape, *[1] * (x.ndim - mask.ndim)), x, y)

    return jax.tree.map(choose, these, others)


def _cell(batch: Batch, at: Cell, reads: list[PyTree], inside: Array, items: PyTree) -> PyTree:
    """The cell function. Under a gradient, padding recomputes the first cell instead of its own.

    A padding cell's own value might be NaN, which no mask keeps out of a gradient.
    """
    if batch.loop == Loop.REVERSIBLE:
        index = batch.geometry.corner(at.sizes, last=False)
        here = tuple(jax.tree.map(itemgetter(k), x) for x, k in zip(items, index, strict=True))
        edges = [batch.outside(tuple(map(jnp.add, index, x))) for x in batch.geometry.offsets]
        at, reads = where(inside, (at, reads), (Cell(index, here, at.sizes), edges))
    return batch.cell(at, reads)


def _lookup(geometry: Geometry, k: int, items: PyTree) -> Callable[[Array, Array], PyTree]:
    """A function of a wavefront's indices and time that gives the items of axis k there."""

    def gathered(index: Any, _: Any = None) -> PyTree:
        options: Any = {"mode": "clip", "wrap_negative_indices": False}
        return jax.tree.map(lambda x: x.at[index].get(**options), items)

    if k != geometry.axis:
        fixed = gathered(geometry.core(geometry.indices(jnp.int32(0))[k]))
        return lambda *_: fixed
    if geometry.schedule != (1, 1):
        return gathered
    # On an anti-diagonal they are a slice of the reversed items, which XLA does not even copy.
    size, last = geometry.shape[1 - k], geometry.wavefronts
    line = gathered(last - np.arange(last + size))
    return lambda _, time: jax.tree.map(
        lambda x: jax.lax.dynamic_slice_in_dim(x, last - time, size, allow_negative_indices=False),
        line,
    )
