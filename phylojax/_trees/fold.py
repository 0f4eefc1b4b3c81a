"""Recursions from the root to the tips and from the tips to the root, as sweeps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Integer, PyTree

from phylojax._trees import levels, sweeps
from phylojax._trees.sweeps import Schedule, Step
from phylojax._util.jit import tree_where


def schedule(parents: Integer[np.ndarray, " branch"]) -> Schedule:
    """The schedule of a downward fold. Each node but the root is an item that reads its parent."""
    return sweeps.schedule(parents[None], levels.depths(parents)[:-1], given=1)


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
    branches: tuple[Integer[np.ndarray, " step"], ...]  # of each side; 0 where it has none
    is_child: tuple[Bool[np.ndarray, " step"] | None, ...]  # None if that side is always a child
    nodes: Integer[np.ndarray, " node"]  # the position of each among the states


def joins(parents: Integer[np.ndarray, " branch"], given: int) -> Joins:
    """The steps of an upward fold. The first `given` nodes, the tips or all, have given states."""
    children = levels.children_in_order(parents)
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
