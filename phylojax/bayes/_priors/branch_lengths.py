"""A prior on the branch lengths of a tree without a clock."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float
from numpyro.distributions import Dirichlet, Distribution, Gamma, constraints
from numpyro.distributions.util import validate_sample

from phylojax._trees.tree import Tree
from phylojax._util.errors import expect
from phylojax.bayes._arguments import positive


def starting_lengths(tree: Tree) -> Float[Array, " branch"]:
    """The tree's branch lengths, clipped: at long ones the likelihood is too flat to optimise."""
    return jnp.clip(jnp.nan_to_num(tree.lengths, nan=0.05), 1e-4, 0.3)


class CompoundDirichlet(Distribution):
    """A gamma prior on the tree's length, and a Dirichlet on its shares (Rannala et al. 2012).

    Args:
        tree: The tree whose branch lengths are distributed, in its order of branches.
        shape: The shape of the gamma distribution.
        rate: The rate of the gamma distribution. The mean tree length is `shape / rate`.
        concentration: The Dirichlet concentration of each branch that leads to a tip.
        inner: The concentration of each inner branch, as a multiple of `concentration`.
    """

    support = constraints.independent(constraints.positive, 1)
    pytree_data_fields = ("_total", "_shares", "_start")

    def __init__(
        self,
        tree: Tree,
        shape: ArrayLike = 1.0,
        rate: ArrayLike = 0.1,
        concentration: ArrayLike = 1.0,
        inner: ArrayLike = 1.0,
    ) -> None:
        expect(tree, Tree, "read_tree or parse_newick")
        at_tip = np.arange(len(tree.parents)) < len(tree.names)
        weights = jnp.where(at_tip, 1, positive(inner, "inner"))
        self._total = Gamma(positive(shape, "shape"), positive(rate, "rate"))
        self._shares = Dirichlet(
            weights * positive(concentration, "concentration"), validate_args=False
        )
        self._start = starting_lengths(tree)
        super().__init__((), at_tip.shape)

    @validate_sample
    def log_prob(self, value: Float[Array, "*batch branch"]) -> Float[Array, "*batch"]:
        """The log-density of branch lengths."""
        total, weights = value.sum(axis=-1), self._shares.concentration
        logs = jnp.vectorize(self._shares.log_prob, signature="(n)->()")(value / total[..., None])
        return self._total.log_prob(total) + logs - (len(weights) - 1) * jnp.log(total)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Float[Array, "*batch branch"]:
        """Draw branch lengths."""
        first, second = jax.random.split(key)
        total = jnp.asarray(self._total.sample(first, sample_shape))
        return total[..., None] * self._shares.sample(second, sample_shape)

    @property
    def mean(self) -> Float[Array, " branch"]:
        """The mean length of each branch."""
        return jnp.asarray(self._total.mean * self._shares.mean)
