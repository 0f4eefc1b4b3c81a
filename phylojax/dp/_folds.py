"""Users' recursions on trees."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer, PyTree, Shaped

from phylojax._trees import fold
from phylojax._trees.tree import Tree, describe_branch
from phylojax._util.errors import InputError, expect, is_traced, one_of


def fold_up(
    lift: Callable[[Any, Any], Any],
    combine: Callable[[Any, Any], Any],
    tree: Tree,
    tips: PyTree,
    *,
    branches: PyTree = None,
    inner: PyTree = None,
) -> PyTree:
    """The state of every node, from the tips to the root. Each array has a row for each node.

    An inner node's state is its children's, each lifted up its branch, and then combined. A state
    is any pytree of arrays, and both functions keep its structure, shapes and types.

    Args:
        lift: Takes a node's state and its branch's row of `branches`, and gives the state at the
            top of that branch.
        combine: Takes two states, and gives one. It must be associative, but need not commute:
            children come in the order of their first tips, as Newick writes them.
        tree: Its lengths may be traced, but not its topology.
        tips: The states of the tips, as arrays with a row for each, in the order of `tree.names`.
        branches: Arrays with a row for each branch. The default is `tree.lengths`.
        inner: A state for each inner node, which is combined before those of its children.
    """
    parents, count = topology(tree), len(tree.names)
    given = _with_rows(tips, "tips", count, "tip")
    if not jax.tree.leaves(given):
        raise InputError(f"tips must hold the state of each tip, but is {tips!r:.60}.")
    if inner is not None:
        inner = _with_rows(inner, "inner", len(parents) + 1 - count, "inner node")
        at_node, at_tip = jax.tree.map(lambda x: x[0], (inner, given))
        _check_alike(at_node, at_tip, "inner has")
        given = jax.tree.map(lambda *x: jnp.concatenate(x), given, inner)
    plan = fold.joins(parents, count if inner is None else len(parents) + 1)
    steps = _checked(lift, "lift"), _checked(combine, "combine")
    return fold.upward(*steps, plan, given, _of_branches(tree, branches))


def fold_down(
    step: Callable[[Any, Any], Any], tree: Tree, root: PyTree, *, branches: PyTree = None
) -> PyTree:
    """The state of every node, from the root to the tips. Each array has a row for each node.

    Args:
        step: Takes the state of a node's parent and its branch's row of `branches`, and gives the
            node's own state, with the same structure, shapes and types.
        tree: Its lengths may be traced, but not its topology.
        root: The state of the root: any pytree of arrays.
        branches: Arrays with a row for each branch. The default is `tree.lengths`.
    """
    order, state = fold.schedule(topology(tree)), _arrays(root, "root")
    if not jax.tree.leaves(state):
        raise InputError(f"root must hold the state of the root, but is {root!r:.60}.")
    return fold.downward(_checked(step, "step"), order, state, _of_branches(tree, branches))


def depths(tree: Tree, *, by: str = "length") -> Shaped[Array, " node"]:
    """How far each node is from the root.

    Args:
        tree: Its lengths may be traced, but not its topology.
        by: `"length"` to add up the lengths of the branches, or `"count"` to count them.
    """
    one_of(by, ("length", "count"), "measure of depth")
    order = fold.schedule(topology(tree))
    return _depths(
        order, known_lengths(tree) if by == "length" else np.ones(len(tree.parents), int)
    )


@jax.jit
def _depths(order: fold.Schedule, steps: Shaped[Array, " branch"]) -> Shaped[Array, " node"]:
    return fold.downward(jnp.add, order, jnp.zeros((), steps.dtype), steps)


def topology(tree: Tree) -> Integer[np.ndarray, " branch"]:
    expect(tree, Tree, "read_tree")
    if is_traced(tree.parents):
        raise InputError(
            "The tree's topology is traced, but its schedule is made before the program runs. "
            "Close over the tree, pass its lengths as the argument, and use tree.with_lengths."
        )
    if np.ndim(tree.parents) != 1 or np.ndim(tree.lengths) != 1:
        raise InputError("This takes one tree. For a batch of lengths, use jax.vmap.")
    return np.asarray(tree.parents)


def known_lengths(tree: Tree) -> Float[Array, " branch"]:
    if not is_traced(tree.lengths) and (unknown := np.isnan(np.asarray(tree.lengths))).any():
        place = describe_branch(tree.names, int(unknown.argmax()))
        raise InputError(f"The branch above {place} has no length. Give the tree its lengths.")
    return tree.lengths


def _of_branches(tree: Tree, branches: PyTree) -> PyTree:
    if branches is None:
        return tree.lengths
    return _with_rows(branches, "branches", len(tree.parents), "branch")


def _arrays(values: PyTree, name: str) -> PyTree:
    def array(path: Any, value: Any) -> Array:
        try:
            found = jnp.asarray(value)
        except (TypeError, ValueError):
            place = name + jax.tree_util.keystr(path)
            raise InputError(f"{place} must be an array or a number, not {value!r:.60}.") from None
        return found.astype(found.dtype) if jax.typeof(found).weak_type else found

    return jax.tree.map_with_path(array, values)


def _with_rows(values: PyTree, name: str, count: int, kind: str) -> PyTree:
    arrays = _arrays(values, name)
    for path, array in jax.tree.leaves_with_path(arrays):
        if array.shape[:1] != (count,):
            raise InputError(
                f"{name}{jax.tree_util.keystr(path)} has shape {array.shape}, but needs {count} "
                f"rows: one for each {kind}."
                + " A list is a pytree, so make it an array."
                * isinstance(values, list)
            )
    return arrays


def _checked(function: Any, name: str) -> Callable[[Any, Any], Any]:
    if not callable(function):
        raise InputError(f"{name} must be a function of two arguments, not {function!r:.60}.")

    def checked(state: PyTree, other: PyTree) -> PyTree:
        new = _arrays(function(state, other), f"The result of {name}")
        _check_alike(new, state, f"{name} returns")
        return new

    return checked


def _check_alike(new: PyTree, state: PyTree, source: str) -> None:
    advice = "Every state must have one structure, with the same shapes and types."
    found: Any = jax.tree.structure(new)
    wanted: Any = jax.tree.structure(state)
    if found != wanted:
        raise InputError(f"{source} {found}, where the state is {wanted}. {advice}")
    for (path, old), own in zip(
        jax.tree.leaves_with_path(state), jax.tree.leaves(new), strict=True
    ):
        if (own.shape, own.dtype) != (old.shape, old.dtype):
            raise InputError(
                f"{source} {own.dtype}{list(own.shape)}, where state{jax.tree_util.keystr(path)} "
                f"is {old.dtype}{list(old.shape)}. {advice}"
            )
