"""A recursion over items that each read earlier ones, run in batches of one level.

The program is one loop, whatever the items. JAX's own reverse pass of that loop would touch every
state at every step, and so be quadratic. But the tangents solve a triangular linear system: one
sweep forward solves it, and one sweep backward solves its transpose.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Integer, PyTree

from phylojax._trees import levels
from phylojax._util.jit import tangent_of

Step = Callable[[Any, Any], Any]
AnyArray = np.ndarray | Array


class Schedule(NamedTuple):
    """The batches in which items are computed. Each has a state, and further states are given.

    States lie in slots, batch after batch, with the given ones last. Spare slots repeat an item.
    """

    items: Integer[AnyArray, "batch width"]
    reads: tuple[Integer[AnyArray, "batch width"], ...]  # the slots of each one's sources
    targets: Integer[AnyArray, "batch source*width"]  # the same, but a spare slot targets itself
    slots: Integer[AnyArray, " state"]
    sources: tuple[Integer[AnyArray, " item"], ...]


def schedule(
    sources: Integer[np.ndarray, "source item"], level: np.ndarray, given: int
) -> Schedule:
    """The batches of items whose levels count from 1. Their width is the mean size of a level."""
    width = -(-len(level) // int(level.max()))
    slots, batches = levels.packed(level, np.ones_like(level), width)
    order = np.argsort(slots)
    items = np.repeat(order, np.diff(slots[order], append=batches * width)).reshape(-1, width)
    slots = np.append(slots, items.size + np.arange(given))
    reads, places = slots[sources[:, items]], np.arange(items.size).reshape(items.shape)
    # A spare slot's gradient is zero times what may be infinite. Its NaN stays there.
    targets = np.hstack([np.where(slots[items] == places, x, places) for x in reads])
    batched = Schedule(items, tuple(reads), targets, slots, tuple(sources))
    return jax.tree.map(lambda x: x.astype(np.int32), batched)


def serial(
    sources: Integer[Array, "source item"], items: Integer[Array, " item"], given: int
) -> Schedule:
    """Batches of one item each, in the order of `items`. The arrays may be traced."""
    count, numbers = len(items), jnp.arange(len(items) + given, dtype=np.int32)
    slots = numbers.at[items].set(numbers[:count])
    reads = slots[sources[:, items]]
    return Schedule(items[:, None], tuple(reads[..., None]), reads.T, slots, tuple(sources))


def run(step: Step, order: Schedule, given: PyTree, inputs: PyTree) -> PyTree:
    """All the states, where an item's is `step(a tuple of its sources' states, its inputs)`."""
    order, given, inputs = jax.tree.map(jnp.asarray, (order, given, inputs))
    state, row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), (given, inputs))
    leaves, structure = jax.tree.flatten(given)
    rebuilt = functools.partial(jax.tree.unflatten, structure)

    def flat(read: tuple[list, ...], row: PyTree) -> list:
        return jax.tree.leaves(step(tuple(map(rebuilt, read)), row))

    # A derivative rule sees only its arguments, so what the step closes over must become one.
    closed = eqx.filter_closure_convert(flat, (jax.tree.leaves(state),) * len(order.reads), row)
    shared, code = eqx.partition(closed, eqx.is_array_like)

    def each(shared: PyTree, read: tuple[list, ...], row: PyTree) -> list:
        return jax.vmap(lambda *args: eqx.combine(shared, code)(*args))(read, row)

    return rebuilt(_run(each, order, leaves, shared, inputs))


def rows(tree: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda x: x.at[index].get(mode="promise_in_bounds"), tree)


def _read(states: PyTree, sources: tuple) -> tuple:
    return tuple(rows(states, index) for index in sources)


# In both sweeps a step writes, and then reads for the next. The other way round, XLA would copy
# all the states at every step.
def _forward(step: Step, order: Schedule, given: list, inputs: PyTree) -> list:
    batches, width = order.items.shape

    def advance(carry: tuple[list, tuple], batch: Any) -> Any:
        (states, read), (start, following, row) = carry, batch
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        states = jax.tree.map(put, states, step(read, row))
        return (states, _read(states, following)), None

    states = [
        jnp.concatenate([jnp.broadcast_to(x[0], (order.items.size, *x.shape[1:])), x])
        for x in given
    ]
    start = states, _read(states, tuple(x[0] for x in order.reads))
    following = tuple(jnp.roll(x, -1, axis=0) for x in order.reads)
    plan = np.arange(batches, dtype=np.int32) * width, following, rows(inputs, order.items)
    return rows(jax.lax.scan(advance, start, plan)[0][0], order.slots)


def _backward(step: Step, order: Schedule, totals: list, inputs: PyTree) -> list:
    """Adds `step(an item's total, its inputs)` to the totals of its sources. The step is linear."""
    batches, width = order.items.shape

    def batch_of(states: list, start: Any) -> list:
        return [jax.lax.dynamic_slice_in_dim(x, start, width) for x in states]

    def advance(carry: tuple[list, list], batch: Any) -> Any:
        (states, total), (following, targets, row) = carry, batch
        shares = jax.tree.map(lambda *x: jnp.concatenate(x), *step(total, row))
        states = [
            x.at[targets].add(more, mode="promise_in_bounds")
            for x, more in zip(states, shares, strict=True)
        ]
        return (states, batch_of(states, following)), None

    size = order.items.size + len(order.slots) - len(order.sources[0])
    states = [jnp.zeros((size, *x.shape[1:]), x.dtype).at[order.slots].set(x) for x in totals]
    following = np.maximum(np.arange(batches, dtype=np.int32) - 1, 0) * width
    start = states, batch_of(states, (batches - 1) * width)
    plan = following, order.targets, rows(inputs, order.items)
    return rows(jax.lax.scan(advance, start, plan, reverse=True)[0][0], order.slots)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _run(step: Callable, order: Schedule, given: list, shared: PyTree, inputs: PyTree) -> list:
    return _forward(functools.partial(step, shared), order, given, inputs)


@functools.partial(_run.defjvp, symbolic_zeros=True)
def _run_jvp(step: Callable, primals: Any, tangents: Any) -> tuple[list, list]:
    (order, given, shared, inputs), states = primals, _run(step, *primals)
    count, point = len(order.sources[0]), (_read(states, order.sources), inputs)
    is_float = [jnp.issubdtype(x.dtype, jnp.inexact) for x in states]

    def floats(state: list) -> list:
        return [x for x, kept in zip(state, is_float, strict=True) if kept]

    def among(new: list, others: list) -> list:
        rest = iter(new)
        return [next(rest) if kept else x for x, kept in zip(others, is_float, strict=True)]

    def by_sources(at: Any) -> tuple[Callable, tuple]:
        read, row = at
        return (
            lambda *new: floats(step(shared, tuple(map(among, new, read)), row)),
            tuple(map(floats, read)),
        )

    def pushed(changes: tuple, at: Any) -> list:
        return jax.jvp(*by_sources(at), changes)[1]

    def pulled(change: list, at: Any) -> tuple:
        function, read = by_sources(at)
        return jax.vjp(function, *read)[1](change)

    def system(changes: list) -> list:
        inherited = pushed(_read(changes, order.sources), point)
        return jax.tree.map(lambda x, y: x.at[:count].add(-y), changes, inherited)

    def solve(direct: list) -> list:
        def inherit(read: tuple, row: Any) -> list:
            return jax.tree.map(jnp.add, row[0], pushed(read, row[1]))

        return _forward(inherit, order, [x[count:] for x in direct], (direct, point))

    def solve_transpose(totals: list) -> list:
        return _backward(pulled, order, totals, point)

    def with_sources_held(given: list, shared: PyTree, inputs: PyTree) -> list:
        results = floats(step(shared, point[0], inputs))
        return [jnp.concatenate(x) for x in zip(results, floats(given), strict=True)]

    changes = tangent_of(with_sources_held, (given, shared, inputs), tangents[1:])
    if changes:
        changes = _solved(changes, system, solve, solve_transpose)
    return states, among(changes, [np.zeros(x.shape, jax.dtypes.float0) for x in states])


def _solved(known: list, system: Callable, solve: Callable, solve_transpose: Callable) -> list:
    """Solves for one flat vector: JAX cannot transpose a solve in which an array is all zero."""
    vector, unravel = ravel_pytree(known)

    def flat(function: Callable) -> Callable:
        return lambda *given: ravel_pytree(function(unravel(given[-1])))[0]

    return unravel(
        jax.lax.custom_linear_solve(flat(system), vector, flat(solve), flat(solve_transpose))
    )
