"""Recursions from the root to the tips and from the tips to the root, as sweeps.

The nodes of one level share batches. The levels of a traced tree have no fixed size, so its nodes
are sorted by depth and run one at a time.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Integer, PyTree

from phylojax._trees import binary, levels, sweeps
from phylojax._trees.sweeps import AnyArray, Schedule, Step
from phylojax._util.errors import is_traced
from phylojax._util.jit import tree_where


def schedule(parents: Integer[AnyArray, " branch"]) -> Schedule:
    """The schedule of a downward fold. Each node but the root is an item that reads its parent."""
    if is_traced(parents):
        return _traced_schedule(parents)
    parents = np.asarray(parents)
    return sweeps.schedule(parents[None], levels.depths(parents)[:-1], given=1)


@jax.jit
def _traced_schedule(parents: Integer[Array, " branch"]) -> Schedule:
    return sweeps.serial(parents[None], jnp.argsort(levels.depths(parents)[:-1]), given=1)


def downward(step: Step, order: Schedule, root: PyTree, inputs: PyTree) -> PyTree:
    """The state of every node, where a node's is `step(its parent's, its inputs)`.

    Args:
        step: The function that gives one node's state.
        order: The tree's schedule.
        root: The root's state.
        inputs: Arrays with a row for each node but the root.
    """
    given = jax.tree.map(lambda x: jnp.asarray(x)[None], root)
    return sweeps.run(lambda read, row: step(read[0], row), order, given, inputs)


class Joins(NamedTuple):
    """An upward fold as binary steps. Each side of a step is a child or a partial result."""

    order: Schedule
    branches: tuple[Integer[AnyArray, " step"], ...]  # of each side; 0 where it has none
    is_child: tuple[Bool[AnyArray, " step"] | None, ...]  # None if that side is always a child
    nodes: Integer[AnyArray, " node"]  # the position of each among the states


def joins(parents: Integer[AnyArray, " branch"], tips: int, inner: bool = False) -> Joins:
    """The steps of an upward fold. The tips have given states, and with `inner` all nodes do."""
    given = len(parents) + 1 if inner else tips
    if is_traced(parents):
        return _traced_joins(parents, tips, given)
    children = levels.children_in_order(np.asarray(parents))
    nodes = list(range(len(children)))
    steps: list[tuple] = []  # two sides, each a state and a branch, or -1 for none
    for node in reversed(levels.downward(children, len(parents))):
        sides = [(nodes[x], x) for x in children[node]]
        if node < given:
            sides.insert(0, (node, -1))
        while len(sides) > 1:  # neighbours pair off, so a polytomy adds few levels
            pairs = list(zip(sides[::2], sides[1::2], strict=False))
            joined = [(given + len(steps) + k, -1) for k in range(len(pairs))]
            steps += pairs
            sides = joined + sides[2 * len(pairs) :]
        nodes[node] = sides[0][0]
    sources, branches = np.array(steps).T
    position = np.roll(np.arange(given + len(steps)), given)  # a sweep has the given states last
    return Joins(
        sweeps.schedule(position[sources], levels.heights(sources.T)[given:], given),
        tuple(np.maximum(branches, 0).astype(np.int32)),
        tuple(None if side.all() else side for side in branches >= 0),
        position[nodes].astype(np.int32),
    )


@functools.partial(jax.jit, static_argnums=(1, 2))
def _traced_joins(parents: Integer[Array, " branch"], tips: int, given: int) -> Joins:
    root, count = len(parents), given - 1
    nodes = jnp.arange(root + 1, dtype=np.int32)
    first_tips = binary.from_tips(parents, nodes, "min")[:-1]
    # An inner node's given state becomes one more tip, which is its first child and has no branch.
    extra = nodes[tips:given]

    def widened(values: Array, at_extra: Array) -> Array:
        return jnp.concatenate([values[:tips], at_extra, values[tips:]])

    none = jnp.full_like(extra, -1)
    wider = widened(parents, extra) + len(extra)
    sources, above = levels.trace_steps(wider, given, widened(first_tips, none))
    # The node whose state each position holds, or -1. The last step gives the root's.
    held = jnp.where(above < 0, -1, widened(nodes, none)[above]).at[-1].set(root)
    position = jnp.roll(jnp.arange(given + count, dtype=np.int32), given)
    left, right = held[sources.T]
    return Joins(
        sweeps.serial(position[sources.T], nodes[:count], given),
        (jnp.maximum(left, 0), right),
        (None if root == 2 * count else left >= 0, None),
        position[jnp.argsort(held)[-len(nodes) :]],
    )


def upward(lift: Step, combine: Step, plan: Joins, given: PyTree, inputs: PyTree) -> PyTree:
    """The state of every node: its given one and each `lift(child's, its inputs)`, combined.

    Args:
        lift: The function that carries a state up one branch.
        combine: The associative function that merges two states.
        plan: The tree's joins.
        given: Arrays with a row for each tip, or for each node.
        inputs: Arrays with a row for each node but the root.
    """
    given, inputs = jax.tree.map(jnp.asarray, (given, inputs))
    first = jax.tree.map(lambda x: x[0], (given, inputs))

    def message(state: PyTree, row: PyTree, is_child: Any) -> PyTree:
        if is_child is None:
            return lift(state, row)
        # A discarded lift takes the first tip's arguments, so that it cannot add a NaN.
        lifted = lift(*tree_where(is_child, (state, row), jax.lax.stop_gradient(first)))
        return tree_where(is_child, lifted, state)

    def step(read: tuple, per_side: Any) -> PyTree:
        return combine(*map(message, read, *per_side))

    per_side = tuple(sweeps.rows(inputs, side) for side in plan.branches), plan.is_child
    return sweeps.rows(sweeps.run(step, plan.order, given, per_side), plan.nodes)
