"""Cut a tree into connected pieces of at most k leaves, at least cost.

A node's state is a table: entry j is the least cost of the cuts below it that leave j leaves joined
to it. The total is a sum of the costs of the cut branches, so its gradient says which they are.
"""

import jax
import jax.numpy as jnp
import numpy as np

import phylojax as pj


def least(costs: jax.Array) -> jax.Array:
    """Unlike `min`, whose gradient is shared among ties, this takes one of them."""
    return costs[costs.argmin()]


def cheapest_cut(tree: pj.Tree, costs: jax.Array, k: int) -> tuple[jax.Array, jax.Array]:
    """The least total cost, and whether each branch is cut."""
    sizes = np.arange(k + 1)

    def lift(table: jax.Array, cost: jax.Array) -> jax.Array:
        return table.at[0].set(least(jnp.array([table[0], least(table) + cost])))

    def combine(left: jax.Array, right: jax.Array) -> jax.Array:
        rest = sizes[:, None] - sizes[None, :]
        return jax.vmap(least)(jnp.where(rest >= 0, left[None, :] + right[rest], jnp.inf))

    def total(costs: jax.Array) -> jax.Array:
        tips = np.tile(np.where(sizes == 1, 0, np.inf), (len(tree.names), 1))
        return least(pj.dp.fold_up(lift, combine, tree, tips, branches=costs)[-1])

    cost, gradient = jax.jit(jax.value_and_grad(total))(costs)
    return cost, gradient > 0


def pieces(tree: pj.Tree, is_cut: jax.Array) -> list[list[str]]:
    """The leaves of each piece. A piece is identified by its top node."""
    root = len(tree.parents)
    cut_nodes = jnp.where(is_cut, np.arange(root), -1)
    tops = pj.dp.fold_down(lambda top, x: jnp.where(x < 0, top, x), tree, root, branches=cut_nodes)
    leaves: dict[int, list[str]] = {}
    for name, top in zip(tree.names, tops.tolist(), strict=False):
        leaves.setdefault(top, []).append(name)
    return list(leaves.values())


if __name__ == "__main__":
    primates = pj.read_tree(pj.example_path("primates.nwk"))
    cost, is_cut = cheapest_cut(primates, 1 / primates.lengths, k=4)  # long branches are cheap
    print(f"Cutting {is_cut.sum()} branches costs {cost:.2f}, and leaves these pieces:")
    for piece in pieces(primates, is_cut):
        print(" ", ", ".join(piece))
