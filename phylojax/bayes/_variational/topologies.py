"""Topologies as arrays inside jit: their splits, and neighbour joining."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from phylojax._trees import binary
from phylojax._trees.binary import Parents
from phylojax._util.errors import InputError, is_traced


def split_array(parents: ArrayLike) -> Bool[Array, "branch tip"]:
    """The tips below each branch of a binary tree, or without a root, those away from tip 0.

    Args:
        parents: The parent of each node but the root, as in `Tree.parents`. It may be traced.
    """
    if np.ndim(parents) != 1 or (count := np.size(parents)) < 2:
        raise InputError("Give the parents of one binary tree. For several, use vmap.")
    tips = (count + 3) // 2
    if not is_traced(parents):
        binary.check(parents, tips)
    own = jnp.eye(count + 1, tips, dtype=bool)
    below = binary.from_tips(jnp.asarray(parents, np.int32), own, "max")[:-1]
    return below ^ below[:, :1] if count % 2 else below


def neighbour_joining(distances: ArrayLike) -> tuple[Parents, Float[Array, " branch"]]:
    """The parents and lengths of the unrooted tree of Saitou and Nei (1987).

    It works under jit and vmap. The lengths have gradients, and may be negative.

    Args:
        distances: A matrix with a row and a column for each of three or more tips. Its two
            triangles are averaged, and its diagonal is not read.
    """
    given = jnp.asarray(distances, float)
    if given.ndim != 2 or not 3 <= (tips := len(given)) == given.shape[1]:
        raise InputError(f"Expected a square matrix of 3 or more tips, not shape {given.shape}.")
    is_pair = ~np.eye(tips, dtype=bool)
    apart = jnp.where(is_pair, (given + given.T) / 2, 0)
    if not is_traced(apart) and not np.isfinite(apart).all():
        raise InputError("The distances must be finite.")

    def join(state: tuple[Array, Array], node: Array) -> tuple[Any, Any]:
        apart, nodes = state  # a row that is no longer in use has node -1 and distances 0
        is_open, means = nodes >= 0, apart.sum(axis=1) / (2 * tips - node - 2)
        criterion = apart - means[:, None] - means[None, :]
        allowed = is_pair & is_open[:, None] & is_open[None, :]
        i, j = jnp.divmod(jnp.where(allowed, criterion, np.inf).argmin(), tips)
        lengths = (apart[i, j] + (means[i] - means[j]) * np.array([1, -1])) / 2
        row = jnp.where(is_open, (apart[i] + apart[j] - apart[i, j]) / 2, 0)
        apart = apart.at[i].set(row).at[:, i].set(row).at[j].set(0).at[:, j].set(0)
        return (apart, nodes.at[i].set(node).at[j].set(-1)), (nodes[jnp.stack([i, j])], lengths)

    root, inner = 2 * tips - 3, np.arange(tips, 2 * tips - 3, dtype=np.int32)
    first = apart, jnp.arange(tips, dtype=np.int32)
    (apart, nodes), (pairs, of_pairs) = jax.lax.scan(join, first, jnp.asarray(inner))
    last = jnp.flatnonzero(nodes >= 0, size=3)
    lengths = jnp.zeros(root).at[pairs].set(of_pairs)
    lengths = lengths.at[nodes[last]].set(apart[last].sum(axis=1) - apart.sum() / 4)
    return jnp.full(root, root, np.int32).at[pairs].set(inner[:, None]), lengths
