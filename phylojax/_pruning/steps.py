"""From a tree's `parents` to the `children` and `branches` of binary steps."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Integer

from phylojax._trees import levels

_LARGE_POLYTOMY = 16


def plan_steps(parents: Integer[np.ndarray, " branch"], tips: int) -> tuple[np.ndarray, np.ndarray]:
    """Depth-first steps, with the larger subtree first, so that few rows are live at once."""
    children = levels.children_of(parents)
    root, rng = len(parents), np.random.default_rng(0)
    for node in range(tips, root + 1):
        group = children[node]
        if len(group) > _LARGE_POLYTOMY:
            # No change happens within a polytomy, so a state that a long run of like children
            # makes unlikely would underflow for good, even if the other children favour it.
            rng.shuffle(group)
        while len(group) > 2:
            paired = [group[k : k + 2] for k in range(0, len(group) - 1, 2)]
            group = [*range(len(children), len(children) + len(paired)), *group[2 * len(paired) :]]
            children += paired
        children[node] = group

    sizes = [1] * len(children)
    for node in reversed(levels.downward(children, root)):
        if children[node]:
            children[node].sort(key=sizes.__getitem__, reverse=True)
            sizes[node] = sum(sizes[child] for child in children[node])
    inner, pending = [], [root]
    while pending:
        if (node := pending.pop()) >= tips:
            inner.append(node)
            pending += children[node]
    inner.reverse()

    nodes = np.array([*range(tips), *inner], np.int32)
    position = np.argsort(nodes).astype(np.int32)
    pairs = position[np.array([children[node] for node in inner])]
    return pairs, np.where(nodes < root, nodes, -1)


def trace_steps(parents: Integer[Array, " branch"], tips: int) -> tuple[Array, Array]:
    """Steps for a tree that is not known until run time, from its deepest nodes upward."""
    root = len(parents)
    order = jnp.lexsort((parents, -levels.depths(parents)[parents])).astype(np.int32)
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
