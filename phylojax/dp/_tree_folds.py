"""Users' recursions on trees: postorder and preorder folds."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer, PyTree, Shaped

from phylojax._trees import fold, levels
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
    """Compute a state for every node, from the tips to the root. Arrays have a row per node.

    An inner node's state is found by lifting each child's state up its branch, and combining the
    results. A state is any pytree of arrays. Both functions keep its structure, shapes and dtypes.

    Args:
        lift: `lift(state, branch)` gives the state at the top of a branch, from the state at its
            lower end and its row of `branches`.
        combine: `combine(left, right)` joins two states. It must be associative, but need not be
            commutative: children come in the order of their first tips, as in Newick.
        tree: The tree. Its topology and branch lengths may be traced.
        tips: The states of the tips, as arrays with a row per tip, in the order of `tree.names`.
        branches: A pytree of arrays with a row per branch. The default is `tree.lengths`.
        inner: An optional state for each inner node, combined before those of its children.
    """
    (parents, is_tree), count = topology(tree), len(tree.names)
    given = _with_rows(tips, "tips", count, "tip")
    if not jax.tree.leaves(given):
        raise InputError(f"tips must hold the state of each tip, but is {tips!r:.60}.")
    if inner is not None:
        inner = _with_rows(inner, "inner", len(parents) + 1 - count, "inner node")
        at_node, at_tip = jax.tree.map(lambda x: x[0], (inner, given))
        _check_alike(at_node, at_tip, "inner has")
        given = jax.tree.map(lambda *x: jnp.concatenate(x), given, inner)
    plan = fold.joins(parents, count, inner is not None)
    steps = _checked(lift, "lift"), _checked(combine, "combine")
    return nan_unless(is_tree, fold.upward(*steps, plan, given, _of_branches(tree, branches)))


def fold_down(
    step: Callable[[Any, Any], Any], tree: Tree, root: PyTree, *, branches: PyTree = None
) -> PyTree:
    """Compute a state for every node, from the root to the tips. Arrays have a row per node.

    Args:
        step: `step(state, branch)` gives a node's state, from its parent's state and its row of
            `branches`. It keeps the state's structure, shapes and dtypes.
        tree: The tree. Its topology and branch lengths may be traced.
        root: The state of the root: any pytree of arrays.
        branches: A pytree of arrays with a row per branch. The default is `tree.lengths`.
    """
    (parents, is_tree), state = topology(tree), _arrays(root, "root")
    if not jax.tree.leaves(state):
        raise InputError(f"root must hold the state of the root, but is {root!r:.60}.")
    order, inputs = fold.schedule(parents), _of_branches(tree, branches)
    return nan_unless(is_tree, fold.downward(_checked(step, "step"), order, state, inputs))


def depths(tree: Tree, *, by: str = "length") -> Shaped[Array, " node"]:
    """The distance of each node from the root.

    Args:
        tree: The tree. Its topology and branch lengths may be traced.
        by: `"length"` to add up the lengths of the branches, or `"count"` to count them.
    """
    one_of(by, ("length", "count"), "measure of depth")
    parents, is_tree = topology(tree)
    steps = known_lengths(tree) if by == "length" else np.ones(len(tree.parents), int)
    return nan_unless(is_tree, _depths(fold.schedule(parents), steps))


@jax.jit
def _depths(order: fold.Schedule, steps: Shaped[Array, " branch"]) -> Shaped[Array, " node"]:
    return fold.downward(jnp.add, order, jnp.zeros((), steps.dtype), steps)


def topology(tree: Tree) -> tuple[Any, bool | Bool[Array, ""]]:
    """The parents, and whether they form a tree. If traced ones do not, a ladder stands in."""
    expect(tree, Tree, "read_tree")
    if np.ndim(tree.parents) != 1 or np.ndim(tree.lengths) != 1:
        raise InputError("This takes one tree. For a stack of trees or of lengths, use jax.vmap.")
    if is_traced(tree.parents):
        return _tree_or_ladder(tree.parents, len(tree.names))
    return np.asarray(tree.parents), True


@functools.partial(jax.jit, static_argnums=1)
def _tree_or_ladder(parents: Integer[Array, " branch"], tips: int) -> tuple[Array, Array]:
    is_tree = levels.is_tree(parents, tips)
    return jnp.where(is_tree, parents, levels.ladder(tips, len(parents))).astype(np.int32), is_tree


def nan_unless(is_valid: bool | Bool[Array, ""], values: PyTree) -> PyTree:
    """The values, where all floats and their derivatives are NaN if they are not valid."""
    if is_valid is True:
        return values
    factor = jnp.where(is_valid, 1.0, jnp.nan)
    return jax.tree.map(lambda x: x * factor if eqx.is_inexact_array(x) else x, values)


def known_lengths(tree: Tree) -> Float[Array, " branch"]:
    if not is_traced(tree.lengths) and (unknown := np.isnan(np.asarray(tree.lengths))).any():
        place = describe_branch(tree.names, int(unknown.nonzero()[-1][0]))
        raise InputError(f"The branch above {place} has no length. Give the tree its lengths.")
    return tree.lengths


def floats(given: Any, rule: str) -> Any:
    """A NumPy array of floats, or a JAX array if it is traced. `rule` begins the error message."""
    try:
        return (jnp if is_traced(given) else np).asarray(given, float)
    except (TypeError, ValueError):
        raise InputError(f"{rule}, not {given!r:.60}.") from None


def _of_branches(tree: Tree, branches: PyTree) -> PyTree:
    if branches is None:
        return tree.lengths
    return _with_rows(branches, "branches", len(tree.parents), "branch")


def _arrays(values: PyTree, name: str) -> PyTree:
    def array(path: Any, value: Any) -> Array:
        try:
            leaf = jnp.asarray(value)
        except (TypeError, ValueError):
            place = name + jax.tree_util.keystr(path)
            raise InputError(f"{place} must be an array or a number, not {value!r:.60}.") from None
        return leaf.astype(leaf.dtype) if jax.typeof(leaf).weak_type else leaf

    return jax.tree.map_with_path(array, values)


def _with_rows(values: PyTree, name: str, count: int, kind: str) -> PyTree:
    arrays = _arrays(values, name)
    for path, array in jax.tree.leaves_with_path(arrays):
        if array.shape[:1] != (count,):
            advice = " A list is a pytree, so make it an array." if isinstance(values, list) else ""
            raise InputError(
                f"{name}{jax.tree_util.keystr(path)} has shape {array.shape}, but needs {count} "
                f"rows: one for each {kind}.{advice}"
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
    structure: Any
    leaves, structure = jax.tree.flatten(new)
    old_leaves, wanted = jax.tree.flatten_with_path(state)
    if structure != wanted:
        raise InputError(f"{source} {structure}, where the state is {wanted}. {advice}")
    for (path, old), leaf in zip(old_leaves, leaves, strict=True):
        if (leaf.shape, leaf.dtype) != (old.shape, old.dtype):
            raise InputError(
                f"{source} {leaf.dtype}{list(leaf.shape)}, where state{jax.tree_util.keystr(path)} "
                f"is {old.dtype}{list(old.shape)}. {advice}"
            )
