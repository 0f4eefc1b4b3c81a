"""Orders in which to visit the nodes of a tree that is given by `parents`, and their batches."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Integer

Nodes = TypeVar("Nodes", np.ndarray, jax.Array)


def children_of(parents: Integer[np.ndarray, " branch"]) -> list[list[int]]:
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]
    for node, parent in enumerate(parents.tolist()):
        children[parent].append(node)
    return children


def children_in_order(parents: Integer[np.ndarray, " branch"]) -> list[list[int]]:
    """Each node's children by their first tips, which for a tree that was read is as written."""
    children = children_of(parents)
    first_tip = list(range(len(children)))
    for node in reversed(downward(children, len(parents))):
        if children[node]:
            children[node].sort(key=first_tip.__getitem__)
            first_tip[node] = first_tip[children[node][0]]
    return children


def downward(children: list[list[int]], root: int) -> list[int]:
    """The nodes that the root leads to, each after its parent."""
    order = [root]
    for node in order:
        order.extend(children[node])
    return order


def from_root(parents: Integer[np.ndarray, " branch"]) -> list[int]:
    """All the nodes, each after its parent."""
    return downward(children_of(parents), len(parents))


def is_tree(parents: Integer[jax.Array, " branch"], tips: int) -> Bool[jax.Array, ""]:
    """What `Tree` checks of concrete parents, for those that are traced."""
    root = len(parents)
    forks = jnp.bincount(parents, length=root + 1)[tips:] >= 2
    return (
        (parents >= tips) & (parents <= root) & (depths(parents)[:-1] <= root)
    ).all() & forks.all()


def ladder(tips: int, branches: int) -> Integer[np.ndarray, " branch"]:
    """The parents of some tree of this size."""
    at_tips = np.clip(np.arange(tips) + tips - 1, tips, branches)
    return np.concatenate([at_tips, np.arange(tips, branches) + 1]).astype(np.int32)


def depths(parents: Nodes) -> Nodes:
    """How many branches lie above each node, by pointer doubling. It works inside jit."""
    xp, root = parents.__array_namespace__(), len(parents)
    above = xp.concat([parents, xp.asarray([root], dtype=parents.dtype)])
    depth = xp.astype(xp.arange(root + 1) < root, parents.dtype)
    for _ in range(root.bit_length()):
        depth, above = depth + depth[above], above[above]
    return depth


def heights(children: Integer[np.ndarray, "step 2"]) -> Integer[np.ndarray, " node"]:
    """The level of each node of a binary tree whose tips come first, and whose steps follow."""
    found = [0] * (len(children) + 1)
    for left, right in children.tolist():
        found.append(max(found[left], found[right]) + 1)
    return np.array(found)


def packed(
    level: Integer[np.ndarray, " item"], sizes: Integer[np.ndarray, " item"], width: int
) -> tuple[Integer[np.ndarray, " item"], int]:
    """The first place of each item, and the number of batches, of `width` places each.

    An item takes as many places as its size. Each level starts a new batch.
    """
    level_sizes = np.bincount(level, sizes).astype(np.int64)
    level_batches = -(-level_sizes // width)
    order, firsts = np.argsort(level, kind="stable"), np.empty(len(sizes), np.int64)
    firsts[order] = starts(sizes[order])
    firsts += (starts(level_batches) * width - starts(level_sizes))[level]
    return firsts, int(level_batches.sum())


def starts(sizes: np.ndarray) -> np.ndarray:
    return np.cumsum(sizes) - sizes
