"""Recursions from the root to the tips and from the tips to the root, as sweeps."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Integer, PyTree

from phylojax._trees import levels, sweeps
from phylojax._trees.sweeps import Schedule, Step


def schedule(parents: Integer[np.ndarray, " branch"]) -> Schedule:
    """For a downward fold. Each node but the root is an item, which reads its parent."""
    return sweeps.schedule(parents[None], levels.depths(parents)[:-1], given=1)


def downward(step: Step, order: Schedule, root: PyTree, inputs: PyTree) -> PyTree:
    """The state of every node, where a node's is `step(its parent's, its inputs)`.

    Args:
        step: For one node.
        order: The tree's schedule.
        root: The root's state.
        inputs: Arrays with a row for each node but the root.
    """
    given = jax.tree.map(lambda x: jnp.asarray(x)[None], root)
    return sweeps.run(lambda read, own: step(read[0], own), order, given, inputs)


class Joins(NamedTuple):
    """A tree as binary steps. A side of a step is a child, or else has no branch to go up."""

    order: Schedule
    branches: tuple[Integer[np.ndarray, " step"], ...]  # of each side; 0 where it has none
    is_child: tuple[Bool[np.ndarray, " step"] | None, ...]  # None if that side always is
    nodes: Integer[np.ndarray, " node"]  # where each is among the states


def joins(parents: Integer[np.ndarray, " branch"], given: int) -> Joins:
    """For an upward fold in which the first nodes have a given state: the tips, or all."""
    children = levels.children_in_order(parents)
    nodes = list(range(len(children)))
    steps: list[tuple] = []  # two sides, each a state and a branch, or -1 for none
    for node in reversed(levels.downward(children, len(parents))):
        sides = [(node, -1)] * (node < given) + [(nodes[x], x) for x in children[node]]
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
        lift: For one branch.
        combine: For two states. It is associative.
        plan: The tree's joins.
        given: Arrays with a row for each tip, or for each node.
        inputs: Arrays with a row for each node but the root.
    """
    given, inputs = jax.tree.map(jnp.asarray, (given, inputs))
    first = jax.tree.map(lambda x: x[0], (given, inputs))

    def message(state: PyTree, own: PyTree, is_child: Any) -> PyTree:
        if is_child is None:
            return lift(state, own)
        # A lift that is thrown away repeats the first tip's, and so meets no NaN of its own.
        lifted = lift(*_where(is_child, (state, own), jax.lax.stop_gradient(first)))
        return _where(is_child, lifted, state)

    def step(read: tuple, own: Any) -> PyTree:
        return combine(*map(message, read, *own))

    own = tuple(sweeps.rows(inputs, side) for side in plan.branches), plan.is_child
    return sweeps.rows(sweeps.run(step, plan.order, given, own), plan.nodes)


def _where(condition: Any, chosen: PyTree, other: PyTree) -> PyTree:
    return jax.tree.map(lambda x, y: jax.lax.select(condition, x, y), chosen, other)
