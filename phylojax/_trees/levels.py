"""Orders in which to visit the nodes of a tree that is given by `parents`."""

from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Integer

Nodes = TypeVar("Nodes", np.ndarray, jax.Array)


def children_of(parents: Integer[np.ndarray, " branch"]) -> list[list[int]]:
    children: list[list[int]] = [[] for _ in range(len(parents) + 1)]
    for node, parent in enumerate(parents.tolist()):
        children[parent].append(node)
    return children


def downward(children: list[list[int]], root: int) -> list[int]:
    """The nodes that the root leads to, each after its parent."""
    order = [root]
    for node in order:
        order.extend(children[node])
    return order


def depths(parents: Nodes) -> Nodes:
    """How many branches lie above each node, by pointer doubling. It works inside jit."""
    xp, root = parents.__array_namespace__(), len(parents)
    above = xp.concat([parents, xp.asarray([root], dtype=parents.dtype)])
    depth = xp.astype(xp.arange(root + 1) < root, parents.dtype)
    for _ in range(root.bit_length()):
        depth, above = depth + depth[above], above[above]
    return depth
