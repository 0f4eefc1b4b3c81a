"""The topology as a site of a numpyro model. Its value is a tree's `parents`."""

import math
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Bool, Float, Int32
from numpyro.distributions import Distribution, constraints

from phylojax._trees import binary, levels
from phylojax._trees.binary import Parents
from phylojax._trees.splits import Groups, sets_of
from phylojax._trees.tree import Tree, with_parents
from phylojax._util.errors import InputError, expect, is_traced
from phylojax.bayes._priors.height_bounds import Bounds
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
        rooted = [*_exact_clades(start), *sets_of(clades, self.tree)]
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
        return _in_time(self.start, tree) if isinstance(self.start, TimeTree) else tree


def _exact_clades(start: Tree | TimeTree) -> list[int]:
    """A node of one exact age cannot trade places with another, so it keeps its clade."""
    if not isinstance(start, TimeTree):
        return []
    nodes = start._calibrated[start._ends[:, 0] == start._ends[:, 1]]
    return sets_of([start.tree.clade(int(node)) for node in nodes], start.tree)


def _in_time(start: TimeTree, tree: Tree) -> TimeTree:
    """Calibrations and marks go with the common ancestor of their tips, wherever that now is."""
    parents, tips = jnp.asarray(tree.parents), len(tree.names)
    low: Any
    high: Any
    low, high = (
        jnp.asarray(x).at[tips:].set(y) for x, y in zip(start._bounds, (0, np.inf), strict=True)
    )
    calibrated = _common_ancestors(parents, start._clades)
    low = binary.from_tips(parents, low.at[calibrated].max(start._ends[:, 0]), "max")
    high = high.at[calibrated].min(start._ends[:, 1])
    timetree = jax.tree.map(lambda leaf: leaf, start)
    vars(timetree).update(
        tree=tree,
        _bounds=Bounds(low, high),
        _free=_in_lasting_order(parents, tips, low < high)[: len(start._free)],
        _even=jnp.zeros_like(low).at[-1].set(start._even[-1]),
        _order=None,
        _calibrated=calibrated,
        _marks=_marks(start.tree, parents),
    )
    return timetree


def _common_ancestors(
    parents: Parents, clades: Bool[np.ndarray, "clade tip"]
) -> Int32[Array, " clade"]:
    if not len(clades):
        return jnp.zeros(0, np.int32)
    columns = jnp.concatenate([clades, np.ones_like(clades[:1])]).T.astype(np.int32)
    counts = binary.from_tips(parents, jnp.pad(columns, ((0, len(columns) - 1), (0, 0))), "add")
    sizes = jnp.where(counts == counts[-1:], counts[:, -1:], len(parents))
    return sizes[:, :-1].argmin(axis=0).astype(np.int32)


def _in_lasting_order(parents: Parents, tips: int, is_free: Array) -> Int32[Array, " node"]:
    """The free nodes, with the root last. A clade that is common keeps its place and its tuning.

    Each tip but the first is the first of the later child at exactly one node, and so names it.
    """
    own = np.minimum(np.arange(len(is_free), dtype=np.int32), tips)
    firsts = binary.from_tips(parents, jnp.asarray(own), "min")
    names = jnp.zeros_like(firsts).at[parents].max(firsts[:-1])
    names = jnp.where(names == tips - 1, names[-1], names).at[-1].set(tips - 1)
    return jnp.argsort(jnp.where(is_free, own + names, 2 * tips)).astype(np.int32)


def _marks(start: Tree, parents: Parents) -> Any:
    marks, children = start.marks, levels.children_of(np.asarray(start.parents))
    stems = np.flatnonzero(marks != np.append(marks, 0)[start.parents])
    if not len(stems):
        return marks
    clades = [
        np.isin(range(len(start.names)), levels.downward(children, x)) for x in stems.tolist()
    ]
    own = (
        jnp.full(len(marks) + 1, -1)
        .at[_common_ancestors(parents, np.array(clades))]
        .max(marks[stems])
    )
    nearest = binary.from_root(parents, own, lambda above, x: jnp.where(x < 0, above, x), -1)
    return jnp.maximum(nearest[:-1], 0)
