"""A distribution over topologies, in which each subsplit depends on the one above it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer, PRNGKeyArray

from phylojax._data import taxa
from phylojax._trees import binary
from phylojax._trees.binary import Parents
from phylojax._trees.tree import Tree
from phylojax._util import jit
from phylojax._util.errors import InputError, expect, is_traced, listing, located
from phylojax.bayes._variational.support import Branches, Subsplits, all_hung, find, hung

_UNSEEN = 1.0  # the weight, in trees, that all subsplits of a clade share by their parts' weights
_INDEPENDENT = 3.0  # the weight of ignoring the subsplit above, for each one seen below it


class Stacked(NamedTuple):
    """Binary topologies, with their tips in one order."""

    names: tuple[str, ...]
    parents: Integer[np.ndarray, "tree branch"]


class SubsplitNetwork(eqx.Module):
    """A subsplit Bayesian network (Zhang and Matsen 2018), with optimisable logits.

    Its support is every topology whose clades or splits all occur in some of the given trees. At
    first the probabilities are smoothed frequencies in those trees.

    Args:
        trees: Binary trees of the same taxa, all rooted or all unrooted.
        weights: A positive weight for each tree, as a number of trees. By default, 1.

    Attributes:
        names: The tips, in the order of the first tree. All `parents` are for this order.
        rooted: Whether the topologies are rooted.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    rooted: bool = eqx.field(static=True)
    _support: Subsplits
    # A side, times `n_subsplits`, plus a subsplit seen below it; in order. Each side also has the
    # last subsplit, which stands for a choice that depends on the clade alone.
    _pairs: Integer[Any, " pair"]
    _of_pairs: Float[Array, " pair"]
    _of_subsplits: Float[Array, " subsplit"]

    def __init__(self, trees: Iterable[Any], weights: ArrayLike | None = None) -> None:
        self.names, parents = trees if isinstance(trees, Stacked) else stacked(trees)
        weights = np.ones(len(parents)) if weights is None else np.asarray(weights, float)
        if weights.shape != parents.shape[:1] or not np.all((weights > 0) & (weights < np.inf)):
            raise InputError(f"Give {len(parents)} positive weights, one for each tree.")
        self.rooted = parents.shape[1] % 2 == 0
        self._support = Subsplits.of(each := all_hung(parents))
        branches = jit.quick_jit(_each_numbered, 1)(self._support, each)
        support, branches = jax.device_get((self._support, branches))
        weights, count = np.broadcast_to(weights[:, None], each.keys.shape), self.n_subsplits

        of_splits = np.bincount(branches.split.ravel(), weights.ravel(), self.n_splits) + 1e-9
        likely = of_splits[support.sides].reshape(-1, 2).prod(axis=1)
        likely /= np.bincount(support.divided, likely)[support.divided]
        seen = np.bincount(branches.below.ravel(), weights.ravel(), count)
        self._of_subsplits = jnp.asarray(np.log(seen + _UNSEEN * likely))

        is_inner = branches.below < count - 1
        codes = branches.above.astype(np.int64) * count + branches.below
        pairs, places = np.unique(codes[is_inner], return_inverse=True)
        seen = np.bincount(places, weights[is_inner])
        kinds = np.bincount(pairs // count, np.minimum(seen, 1), 2 * count)
        pairs = np.append(pairs, np.arange(1, 2 * count + 1) * count - 1)
        logits = np.log(np.append(seen, _INDEPENDENT * np.maximum(kinds, 1)))
        self._pairs, self._of_pairs = jax.device_put((np.sort(pairs), logits[pairs.argsort()]))

    @property
    def n_splits(self) -> int:
        """The number of splits or clades, with one that stands for all outside the support."""
        return len(self._support.sizes)

    @property
    def n_subsplits(self) -> int:
        """The number of subsplits, with one that stands for none."""
        return len(self._support.divided)

    def branches(self, topology: Tree | ArrayLike) -> Branches:
        """The numbers of the splits and subsplits of a tree or of `parents`, tips as in `names`."""
        parents: Any = topology
        if isinstance(topology, Tree):
            is_alike = topology.names == self.names
            parents = topology.parents if is_alike else stacked([topology], self.names).parents[0]
        tips = len(self.names)
        if np.shape(parents) != (count := 2 * tips - 3 + self.rooted,):
            raise InputError(
                f"Expected the {count} parents of one {'' if self.rooted else 'un'}rooted binary "
                f"tree, not shape {np.shape(parents)}. For several, use vmap."
            )
        if not is_traced(parents):
            binary.check(parents, tips)
        return self._support.branches(hung(jnp.asarray(parents, np.int32)))

    def _logs(self) -> tuple[Array, Array]:
        """Of each pair given its side, and of each subsplit given its clade."""
        sides = self._pairs // self.n_subsplits
        return (
            _normalised(self._of_pairs, sides, 2 * self.n_subsplits),
            _normalised(self._of_subsplits, self._support.divided, self.n_splits),
        )

    def log_prob(self, topology: Tree | ArrayLike) -> Float[Array, ""]:
        """The log-probability of a tree, or of `parents`. Outside the support it is `-inf`."""
        return self._log_prob(self.branches(topology))

    def _log_prob(self, branches: Branches) -> Float[Array, ""]:
        (of_pairs, of_subsplits), count = self._logs(), self.n_subsplits
        rows = branches.above.astype(np.int64) * count
        pairs, are_seen = find(self._pairs, rows + branches.below)
        alone = of_pairs[self._ends()[branches.above]] + of_subsplits[branches.below]
        logs = jnp.where(are_seen, jnp.logaddexp(of_pairs[pairs], alone), alone)
        total = jnp.where(branches.below < count - 1, logs, 0).sum()
        return jnp.where((branches.above < 2 * count - 1).all(), total, -np.inf)

    def _ends(self) -> Integer[Array, " side"]:
        """The last pair of each side."""
        sides = self._pairs // self.n_subsplits
        return jnp.bincount(sides, length=2 * self.n_subsplits).cumsum() - 1

    def sample(self, key: PRNGKeyArray) -> Parents:
        """The `parents` of one random topology."""
        support, count = self._support, self.n_subsplits
        of_pairs, of_subsplits = jax.lax.stop_gradient(self._logs())
        ends = jnp.bincount(support.divided, length=self.n_splits).cumsum() - 1
        choose_pair, choose_subsplit = (
            _chooser(of_pairs, self._ends()),
            _chooser(of_subsplits, ends),
        )
        inner = len(self.names) - 2 + self.rooted
        root, below = len(self.names) + inner - 1, jnp.asarray(self._pairs % count, np.int32)

        def divide(sides: Array, given: tuple[Array, Array]) -> tuple[Array, Array]:
            """Inner nodes come in preorder, so a child's place follows from its sibling's size."""
            place, lots = given
            subsplit = below[choose_pair(sides[place], lots[0])]
            alone = choose_subsplit(support.sides[sides[place]], lots[1])
            both = 2 * jnp.where(subsplit < count - 1, subsplit, alone) + np.arange(2, dtype="i4")
            sizes = support.sizes[splits := support.sides[both]]
            places = jnp.where(sizes > 1, place + sizes.at[0].set(1).at[1].set(sizes[0]), inner)
            return sides.at[places].set(both, mode="drop"), jnp.where(
                sizes > 1, root - places, splits
            )

        places, top = jnp.arange(inner, dtype=np.int32), jnp.full(inner, 2 * count - 2, np.int32)
        children = jax.lax.scan(divide, top, (places, jax.random.uniform(key, (inner, 2))))[1]
        return jnp.full(root, root, np.int32).at[children].set(root - places[:, None])

    def __repr__(self) -> str:
        return f"SubsplitNetwork({len(self.names)} tips, {self.n_subsplits - 1} subsplits)"


def _each_numbered(support: Subsplits, trees: Any) -> Branches:
    return jax.vmap(support.branches)(trees)


def _normalised(logits: Array, rows: Any, count: int) -> Array:
    """A log-softmax within each run of equal rows."""
    tops = jax.ops.segment_max(jax.lax.stop_gradient(logits), rows, count, indices_are_sorted=True)
    logits = logits - tops[rows]
    sums = jax.ops.segment_sum(jnp.exp(logits), rows, count, indices_are_sorted=True)
    return logits - jnp.log(sums[rows])


def _chooser(logs: Array, ends: Array) -> Any:
    """A function of a row and a uniform number, which picks one of the row's entries."""
    sums = jnp.exp(logs).cumsum()

    def choose(row: Array, lot: Array) -> Array:
        found = jnp.searchsorted(sums, sums[ends[row]] - lot, method="scan_unrolled")
        first = jnp.where(row > 0, ends[row - 1] + 1, 0)
        return jnp.clip(found, first, ends[row]).astype(np.int32)

    return choose


def stacked(trees: Iterable[Tree], names: tuple[str, ...] = ()) -> Stacked:
    """The trees with their tips in the order of these names, or else of the first tree."""
    if isinstance(trees, str | Tree) or not isinstance(trees, Iterable):
        raise InputError(f"Expected a list of trees, as from read_trees, not {trees!r:.60}.")
    rows: list[np.ndarray] = []
    for number, tree in enumerate(trees, 1):
        with located(f"Tree {number}"):
            expect(tree, Tree, "read_trees")
            names, parents = names or tree.names, np.array(tree.parents)
            if tree.names != names:
                if lone := taxa.unshared(tree.names, names):
                    raise InputError(
                        f"It must have all the taxa and no others, but differs in {listing(lone)}."
                    )
                parents[taxa.match(tree.names, names)] = tree.parents[: len(names)]
            if len(names) < 3:
                raise InputError("It has fewer than three tips.")
            binary.check(parents, len(names))
            if rows and len(parents) != len(rows[0]):
                raise InputError("Only some of the trees are rooted. Root or unroot them all.")
            rows.append(parents)
    if not rows:
        raise InputError("There are no trees.")
    return Stacked(names, np.array(rows))
