"""Traversals of a tree that is given by `parents`, its levels, and their packing into batches."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Integer

HostParents = Integer[np.ndarray, " branch"]
Nodes = TypeVar("Nodes", np.ndarray, jax.Array)


def children_of(parents: HostParents) -> list[list[int]]:
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]
    for node, parent in enumerate(parents.tolist()):
        children[parent].append(node)
    return children


def children_in_order(parents: HostParents) -> list[list[int]]:
    """Each node's children, sorted by their lowest tip: the order of the file, if read from one."""
    children = children_of(parents)
    first_tip = list(range(len(children)))
    for node in reversed(downward(children, len(parents))):
        if children[node]:
            children[node].sort(key=first_tip.__getitem__)
            first_tip[node] = first_tip[children[node][0]]
    return children


def downward(children: list[list[int]], root: int) -> list[int]:
    """The nodes of the subtree at `root`, each after its parent."""
    order = [root]
    for node in order:
        order.extend(children[node])
    return order


def from_root(parents: HostParents) -> list[int]:
    """All the nodes, each after its parent."""
    return downward(children_of(parents), len(parents))


def summed_from_root(parents: HostParents, steps: np.ndarray) -> np.ndarray:
    """For each node, the sum of the steps on the branches between the root and it."""
    sums = np.zeros((len(parents) + 1, *steps.shape[1:]))
    for node in from_root(parents)[1:]:
        sums[node] = sums[parents[node]] + steps[node]
    return sums


def is_tree(parents: Integer[jax.Array, " branch"], tips: int) -> Bool[jax.Array, ""]:
    """Whether traced parents form a valid tree. `Tree` itself checks concrete ones."""
    root = len(parents)
    forks = jnp.bincount(parents, length=root + 1)[tips:] >= 2
    return (
        (parents >= tips) & (parents <= root) & (depths(parents)[:-1] <= root)
    ).all() & forks.all()


def ladder(tips: int, branches: int) -> HostParents:
    """The parents of a caterpillar tree of this size, with a polytomy at the root if need be."""
    at_tips = np.clip(np.arange(tips) + tips - 1, tips, branches)
    return np.concatenate([at_tips, np.arange(tips, branches) + 1]).astype(np.int32)


def depths(parents: Nodes) -> Nodes:
    """How many branches lie above each node, by pointer doubling. It works inside jit."""
    xp, root = parents.__array_namespace__(), len(parents)
    above = xp.concat([parents, xp.asarray([root], dtype=parents.dtype)])
    depth = xp.astype(xp.arange(root + 1) < root, parents.dtype)
    if xp is not np:  # unrolled, the steps would fuse into code that doubles in size with each
        return jax.lax.fori_loop(0, root.bit_length(), _doubled, (depth, above))[0]
    for step in range(root.bit_length()):
        depth, above = _doubled(step, (depth, above))
    return depth


def _doubled(_: Any, state: tuple[Any, Any]) -> tuple[Any, Any]:
    depth, above = state
    return depth + depth[above], above[above]


def heights(children: Integer[np.ndarray, "step 2"]) -> Integer[np.ndarray, " node"]:
    """The most branches from each node down to a tip. Tips come first, then `children`'s rows."""
    height = [0] * (len(children) + 1)
    for left, right in children.tolist():
        height.append(max(height[left], height[right]) + 1)
    return np.array(height)


def trace_steps(
    parents: Integer[jax.Array, " branch"], tips: int, *keys: Integer[jax.Array, " branch"]
) -> tuple[Integer[jax.Array, "step 2"], Integer[jax.Array, " position"]]:
    """Binary steps for a tree that is not known until run time, from its deepest nodes upward.

    Positions count the tips, and then the steps. This gives the two positions that each step joins,
    and the branch above each position, or -1. Siblings are joined in the order of their `keys`.
    """
    root = len(parents)
    order = jnp.lexsort((*keys, parents, -depths(parents)[parents])).astype(np.int32)
    # Siblings are now adjacent. Each but the first is joined to what came before it.
    parent = parents[order]
    joins = jnp.concatenate([jnp.zeros(1, bool), parent[1:] == parent[:-1]])
    made = tips - 1 + jnp.cumsum(joins, dtype=np.int32)
    position = jnp.where(jnp.arange(root + 1) < tips, jnp.arange(root + 1, dtype=np.int32), 0)
    position = position.at[parent].max(made)
    so_far = jnp.where(joins, made, position[order])
    (at,) = jnp.nonzero(joins, size=tips - 1)
    children = jnp.stack([so_far[at - 1], position[order[at]]], axis=1)
    branches = jnp.full(2 * tips - 1, -1, np.int32)
    branches = branches.at[position[:-1]].set(jnp.arange(root, dtype=np.int32))
    return children, branches


def packed(
    level: Integer[np.ndarray, " item"], sizes: Integer[np.ndarray, " item"], width: int
) -> tuple[Integer[np.ndarray, " item"], int]:
    """Packs items into batches of `width` slots: each item's first slot, and the batch count.

    An item takes as many slots as its size. Each level starts a new batch.
    """
    level_sizes = np.bincount(level, sizes).astype(np.int64)
    level_batches = -(-level_sizes // width)
    order, firsts = np.argsort(level, kind="stable"), np.empty(len(sizes), np.int64)
    firsts[order] = starts(sizes[order])
    firsts += (starts(level_batches) * width - starts(level_sizes))[level]
    return firsts, int(level_batches.sum())


def starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes
