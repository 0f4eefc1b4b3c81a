"""The topology as a site of a numpyro model. Its value is a tree's `parents`."""

import math
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, constraints

from phylojax._trees import binary
from phylojax._trees.splits import Groups, sets_of
from phylojax._trees.tree import Tree, with_parents
from phylojax._util.errors import InputError, expect, is_traced
from phylojax.bayes._priors.timetree import TimeTree
from phylojax.bayes._topology.constraint import constraint_on

AnyTree = TypeVar("AnyTree", Tree, TimeTree)


def sample_topology(
    start: AnyTree, *, name: str = "parents", clades: Groups = (), splits: Groups = ()
) -> AnyTree:
    """A tree like `start`, whose `parents` are a numpyro site for `TreeKernel` or `mcmc` to sample.

    Args:
        start: A binary tree, where sampling starts. For an unrooted `Tree`, all topologies are
            equally likely. For a `TimeTree`, the prior of the heights is also the topology's.
        name: The name of the site.
        clades: Groups of tips that stay monophyletic. The start must have them.
        splits: Groups of tips that one branch always separates from the rest. Unlike a clade, such
            a group may have the root inside it. The start must have them.
    """
    prior = Topology(start, clades, splits)
    parents = numpyro.sample(name, prior)
    return prior.on(parents) if prior.placed is None else prior.placed


class _Parents(constraints.ParameterFreeConstraint):
    is_discrete, event_dim = True, 1

    def __call__(self, x: Any) -> Any:
        return True


class Topology(Distribution):
    """The uniform prior on topologies. For a time tree it is flat, and the tree prior acts."""

    support = _Parents()
    pytree_data_fields = ("start", "constraint")
    placed: Any = None  # a sampler that has the tree already may leave it here

    def __init__(self, start: Tree | TimeTree, clades: Groups, splits: Groups) -> None:
        self.start = start
        if not isinstance(start, TimeTree):
            expect(start, Tree, "search or read_tree, or a TimeTree")
            if start.rooted or len(start.parents) != 2 * len(start.names) - 3:
                raise InputError(
                    "Without a clock, sampling starts from a binary tree with no root and three or "
                    "more tips, as from search or tree.unroot(). For a rooted one, make a TimeTree."
                )
        if is_traced(self.tree.parents):
            raise InputError("The tree where sampling starts must be known outside jit.")
        binary.check(self.tree.parents, len(self.tree.names))
        if self.is_dated and len(self.tree.parents) % 2:
            raise InputError("To sample a time tree's topology, let its polytomies be resolved.")
        # A node of one exact age cannot trade places with another, so it keeps its clade.
        exact = start.exact_clades() if isinstance(start, TimeTree) else []
        rooted = sets_of(exact, self.tree) + sets_of(clades, self.tree)
        self.constraint = constraint_on(self.tree, rooted, sets_of(splits, self.tree))
        super().__init__((), self.tree.parents.shape, validate_args=False)

    @property
    def is_dated(self) -> bool:
        return isinstance(self.start, TimeTree)

    @property
    def tree(self) -> Tree:
        return self.start.tree if isinstance(self.start, TimeTree) else self.start

    def log_prob(self, value: Any, intermediates: Any = None) -> Float[Array, "*batch"]:
        count = 0 if self.is_dated else len(self.tree.parents)
        logs = jnp.full(jnp.shape(value)[:-1], -sum(map(math.log, range(1, count - 1, 2))), float)
        if (constraint := self.constraint) is None:
            return logs
        is_met = jnp.vectorize(lambda x: constraint.held(x)[1], signature="(n)->()")(value)
        return jnp.where(is_met, logs, -jnp.inf)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        raise NotImplementedError(
            "Topologies cannot be drawn directly. Run mcmc on the model without its data, and give "
            "those draws to Predictive."
        )

    def on(self, parents: Any) -> Any:
        """The starting tree with another topology."""
        tree = with_parents(self.tree.with_marks(self.tree.marks), jnp.asarray(parents, np.int32))
        return self.start.with_topology(tree) if isinstance(self.start, TimeTree) else tree
