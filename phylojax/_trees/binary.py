"""Binary trees whose `parents` change inside jit. Without a root, the last node has three children.

Recursions run by pointer doubling, in as many steps as the number of tips has bits.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32

from phylojax._util.errors import InputError
from phylojax._util.jit import packed_argsort

Parents = Int32[Array, " branch"]


def is_binary(parents: Any, tips: int) -> Any:
    xp, root = parents.__array_namespace__(), len(parents)
    counts = xp.bincount(parents, minlength=root + 1, **({} if xp is np else {"length": root + 1}))
    return (counts[tips:root] == 2).all() & (root >= 2 * tips - 3)


def check(parents: Any, tips: int) -> None:
    if len(parents) < 2 * tips - 3 or not is_binary(np.asarray(parents), tips):
        raise InputError(
            "This needs a binary tree, but this one has a polytomy. Only the root of an unrooted "
            "tree may have three children."
        )


def _order(keys: Array) -> Int32[Array, " item"]:
    """A stable `argsort` of numbers of nodes, or of depths."""
    return packed_argsort(keys.astype(np.int32 if len(keys) < 2**15 else int))


def children(parents: Parents, tips: int) -> tuple[Int32[Array, "inner 2"], Int32[Array, " child"]]:
    """The two children of each inner node but the root, and the two or three of the root."""
    pairs, at_root = jnp.split(_order(parents), [2 * (len(parents) - tips)])
    return pairs.reshape(-1, 2), at_root


def _take(values: Any, index: Array) -> Any:
    return jax.tree.map(
        lambda x: x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False), values
    )


def _doubling(parents: Parents, step: Callable[[Any, Array], Any], values: Any) -> Any:
    """Applies `step(values, ancestors)` with the ancestors 1, 2, 4, ... branches above each node.

    A dummy node lies above the root. This must stay a loop: XLA would fuse unrolled steps into
    code that doubles in size with each.
    """

    def double(_: Any, state: tuple[Any, Array]) -> tuple[Any, Array]:
        values, above = state
        return step(values, above), _take(above, above)

    first = values, jnp.append(parents, np.full(2, len(parents) + 1, np.int32))
    return jax.lax.fori_loop(0, (len(parents) // 2 + 1).bit_length(), double, first)[0]


def _padded(values: Any, last: Any) -> Any:
    return jax.tree.map(lambda x, y: jnp.concatenate([x, jnp.full_like(x[:1], y)]), values, last)


def from_tips(parents: Parents, values: Array, combine: str) -> Array:
    """For each node, the "add", "min" or "max" of the values of its whole clade."""

    def step(values: Array, above: Array) -> Array:
        at = getattr(values.at[above], combine)
        return at(values, mode="promise_in_bounds", wrap_negative_indices=False)

    return _doubling(parents, step, _padded(values, 0))[:-1]


def from_root(parents: Any, values: Any, combine: Callable[[Any, Any], Any], unit: Any) -> Any:
    """For each node, the values on its path from the root, reduced by `combine(upper, lower)`.

    `combine` must be associative, with `unit` as its identity.
    """
    values = _doubling(parents, lambda x, above: combine(_take(x, above), x), _padded(values, unit))
    return jax.tree.map(lambda x: x[:-1], values)


def lineage(parents: Parents, node: Array) -> Bool[Array, " node"]:
    """A mask of the ancestors of a node."""
    return from_tips(parents, np.arange(len(parents) + 1) == parents[node], "max")


def upward_from(
    parents: Parents, changed: Bool[Array, " node"]
) -> tuple[Int32[Array, " node"], Bool[Array, " node"]]:
    """A postorder that starts with the changed nodes and their ancestors, and a mask of those."""
    depths = from_root(parents, jnp.ones(len(changed), np.int32), jnp.add, 0)
    changed = from_tips(parents, changed, "max")
    return _order(jnp.where(changed, len(changed) - depths, len(changed))), changed
