"""A recursion from the root to the tips, run in batches of nodes that lie at one depth.

The program is one loop, whatever the tree. JAX's own reverse pass of that loop would touch every
node at every step, and so be quadratic. But the tangents solve a linear system whose matrix is the
tree: one sweep downward solves it, and one sweep upward solves its transpose.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Integer, PyTree

from phylojax._trees import levels

Step = Callable[[Any, Any], Any]


class Schedule(NamedTuple):
    """States lie in slots, batch after batch, with the root's last. Spare slots repeat a node."""

    nodes: Integer[np.ndarray, "batch width"]
    above: Integer[np.ndarray, "batch width"]  # the slot of each one's parent
    slots: Integer[np.ndarray, " node"]
    parents: Integer[np.ndarray, " branch"]


def schedule(parents: Integer[np.ndarray, " branch"]) -> Schedule:
    """Batches are as wide as the mean level, so there are under three slots for each node."""
    depths = levels.depths(parents)[:-1]
    sizes = np.bincount(depths)[1:]
    width = -(-len(parents) // len(sizes))
    by_level = np.split(np.argsort(depths, kind="stable"), np.cumsum(sizes)[:-1])
    nodes = np.concatenate([np.pad(x, (0, -len(x) % width), "edge") for x in by_level])
    slots = np.append(np.unique(nodes, return_index=True)[1], len(nodes))
    nodes = nodes.reshape(-1, width)
    return Schedule(*(x.astype(np.int32) for x in (nodes, slots[parents[nodes]], slots, parents)))


def downward(step: Step, order: Schedule, root: PyTree, inputs: PyTree) -> PyTree:
    """The state of every node, where a node's is `step(its parent's, its inputs)`.

    Args:
        step: For one node. What it is to be differentiated by must come in through `inputs`.
        order: The tree's schedule.
        root: The root's state, as floats.
        inputs: Arrays with a row for each node but the root.
    """
    return _fold(jax.vmap(step), *jax.tree.map(jnp.asarray, (order, root, inputs)))


def _rows(tree: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda x: x.at[index].get(mode="promise_in_bounds"), tree)


def _sweep_down(step: Step, order: Schedule, root: PyTree, inputs: PyTree) -> PyTree:
    batches, width = order.nodes.shape

    def advance(states: PyTree, batch: Any) -> tuple[PyTree, None]:
        start, above, own = batch
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(put, states, step(_rows(states, above), own)), None

    states = jax.tree.map(lambda x: jnp.broadcast_to(x, (batches * width + 1, *x.shape)), root)
    plan = np.arange(batches, dtype=np.int32) * width, order.above, _rows(inputs, order.nodes)
    return _rows(jax.lax.scan(advance, states, plan)[0], order.slots)


def _sweep_up(step: Step, order: Schedule, totals: PyTree, inputs: PyTree) -> PyTree:
    """Adds `step(a node's total, its inputs)` to its parent's total. The step is linear."""
    batches, width = order.nodes.shape

    def batch_of(states: PyTree, start: Any) -> PyTree:
        return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, width), states)

    # The next batch is read after the scatter. Read before it, XLA would copy all the states.
    def advance(carry: tuple[PyTree, PyTree], batch: Any) -> Any:
        (states, own), (following, above, given) = carry, batch
        states = jax.tree.map(
            lambda x, more: x.at[above].add(more, mode="promise_in_bounds"),
            states,
            step(own, given),
        )
        return (states, batch_of(states, following)), None

    states = jax.tree.map(
        lambda x: jnp.zeros((batches * width + 1, *x.shape[1:]), x.dtype).at[order.slots].set(x),
        totals,
    )
    following = np.maximum(np.arange(batches, dtype=np.int32) - 1, 0) * width
    start = states, batch_of(states, (batches - 1) * width)
    plan = following, order.above, _rows(inputs, order.nodes)
    return _rows(jax.lax.scan(advance, start, plan, reverse=True)[0][0], order.slots)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _fold(step: Step, order: Schedule, root: PyTree, inputs: PyTree) -> PyTree:
    return _sweep_down(step, order, root, inputs)


@_fold.defjvp
def _fold_jvp(step: Step, primals: Any, tangents: Any) -> tuple[PyTree, PyTree]:
    order, _, inputs = primals
    states = _fold(step, *primals)
    point = _rows(states, order.parents), inputs

    def pushed(change: PyTree, at: PyTree) -> PyTree:
        return jax.jvp(lambda above: step(above, at[1]), (at[0],), (change,))[1]

    def pulled(change: PyTree, at: PyTree) -> PyTree:
        return jax.vjp(lambda above: step(above, at[1]), at[0])[1](change)[0]

    def system(changes: PyTree) -> PyTree:
        inherited = pushed(_rows(changes, order.parents), point)
        return jax.tree.map(lambda x, y: x.at[:-1].add(-y), changes, inherited)

    def solve(_: Any, direct: PyTree) -> PyTree:
        def inherit(above: PyTree, own: PyTree) -> PyTree:
            return jax.tree.map(jnp.add, own[0], pushed(above, own[1]))

        return _sweep_down(inherit, order, jax.tree.map(lambda x: x[-1], direct), (direct, point))

    def solve_transpose(_: Any, totals: PyTree) -> PyTree:
        return _sweep_up(pulled, order, totals, point)

    direct = jax.jvp(functools.partial(step, point[0]), (inputs,), (tangents[2],))[1]
    direct = jax.tree.map(lambda x, top: jnp.concatenate([x, top[None]]), direct, tangents[1])
    return states, jax.lax.custom_linear_solve(system, direct, solve, solve_transpose)
