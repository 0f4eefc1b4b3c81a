"""Tree moves (NNI and SPR, with or without dates), and the Metropolis-Hastings loop over them.

To add a move, write it as a method of `Moves`, and list it in `proposals` and `cycle`. It takes a
tree and a few uniform random numbers, and gives the new tree and the log of the Hastings ratio
with any Jacobian. Nodes keep their numbers, and the root stays last.

Moves across a branch with many substitutions nearly always fail, and those across a constrained
branch always do. So each branch has an "ease" from 0 to 1, which weights the moves across it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from phylojax._likelihood.incremental import IncrementalScorer, Version
from phylojax._likelihood.likelihood import arguments_of
from phylojax._likelihood.partition_data import bound_for_programs
from phylojax._trees import binary
from phylojax._trees.binary import Parents
from phylojax._util.jit import tree_where
from phylojax.bayes._topology.constraint import TopologyConstraint
from phylojax.bayes._topology.joint import Joint, Sites, Values

_FEW_CHANGES = 6.0  # on a branch: up to about so many, it is often crossed
_STEP = 0.6  # the chance, roughly, that a regraft goes on over one more branch of length 0
_ROOT_RISE = 0.1  # the mean of a jump of the root, as a share of its age
_HELD = 1e-9  # the ease of a branch that a constraint holds

Uniform = Float[Array, " number"]
Weights = Float[Array, " branch"]


class TreeShape(NamedTuple):
    """A tree as the moves see it."""

    parents: Parents
    sizes: Float[Array, "*part branch"] | Float[Array, " node"]  # the lengths, or the heights
    held: Bool[Array, " branch"] | None = None  # the branches that a constraint requires

    @property
    def random_numbers(self) -> int:
        """How many random numbers a move needs: two, and one for each set of branch lengths."""
        return 2 + math.prod(self.sizes.shape[:-1])


Proposal = Callable[[TreeShape, Uniform], tuple[TreeShape, Array]]


def _choose(weights: Weights, uniform: Array) -> Array:
    sums = jnp.cumsum(weights)
    return jnp.minimum((sums <= uniform * sums[-1]).sum(dtype=np.int32), len(weights) - 1)


def _chance(weights: Weights, node: Array) -> Array:
    return weights[node] / weights.sum()


def _nodes(parents: Parents) -> np.ndarray:
    return np.arange(len(parents), dtype=np.int32)


def _with(array: Array, *changes: tuple[Array, Array]) -> Array:
    """An array with new values on its last axis. XLA fuses a select, but not a scatter."""
    places = np.arange(array.shape[-1]).reshape((1,) * (array.ndim - 1) + (-1,))
    for node, value in changes:
        array = jnp.where(places == node, value[..., None], array)
    return array


def _child(parents: Parents, node: Array, is_first: Array, but: Array | int = -1) -> Array:
    """The first or the last of a node's children."""
    is_child, order = (parents == node) & (_nodes(parents) != but), _nodes(parents)
    ranks = jnp.where(is_child, jnp.where(is_first, len(order) - 1 - order, order), 0).max()
    return jnp.where(is_first, len(order) - 1 - ranks, ranks)


class Moves:
    """The tree moves. `changes` is the data's substitutions per unit of length or time.

    `fossils` marks the nodes that are tips and may be sampled ancestors, if there are any.
    """

    def __init__(
        self,
        tips: int,
        is_dated: bool,
        changes: Array,
        constraint: TopologyConstraint | None = None,
        fossils: Bool[Array, " branch"] | None = None,
    ) -> None:
        self.tips, self.is_dated, self.changes = tips, is_dated, changes
        self.constraint, self.fossils = constraint, fossils

    def shape(self, parents: Parents, sizes: Array) -> tuple[TreeShape, Array]:
        """The tree with these parents and sizes, and whether it meets the constraint."""
        if self.constraint is None:
            return TreeShape(parents, sizes), jnp.asarray(True)
        held, is_allowed = self.constraint.held(parents)
        return TreeShape(parents, sizes, held), is_allowed

    @property
    def proposals(self) -> list[Proposal]:
        if not self.is_dated:
            return [self.exchange, self.regraft, self.rehang]
        moves: list[Proposal] = [
            self.exchange,
            functools.partial(self.regraft, slides=False),
            self.regraft,
        ]
        if self.fossils is None:
            return moves
        wander = _FossilMoves(
            self.tips, True, 0 * self.changes, self.constraint, self.fossils
        ).regraft
        return [
            *(functools.partial(self._keeping_ancestors, x) for x in (*moves, wander)),
            self.jump,
        ]

    @property
    def cycle(self) -> list[int]:
        """The order in which the moves take turns, as indices into `proposals`."""
        if self.fossils is not None:
            return [0, 3, 4, 1, 3, 4, 2, 3]
        return [0, 1, 0, 2] if self.is_dated else [0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 2]

    def _ease(self, shape: TreeShape) -> Weights:
        """Each branch's weight in proposals: near 1 if short, near 0 if long or constrained."""
        parents, sizes, held = shape
        spans = sizes[parents] - sizes[:-1] if self.is_dated else jnp.atleast_2d(sizes).mean(axis=0)
        ease = 1 / (1 + abs(spans) * self.changes / _FEW_CHANGES)
        return ease if held is None else jnp.where(held, _HELD, ease)

    def _inner_ease(self, shape: TreeShape) -> Weights:
        return jnp.where(_nodes(shape.parents) >= self.tips, self._ease(shape) ** 2, 0)

    def _exchanges(self, shape: TreeShape) -> Weights:
        """The weight of an exchange at each branch. One at a time tree's root keeps all splits."""
        if self.is_dated and shape.held is not None:
            shape = shape._replace(held=shape.held & (shape.parents < len(shape.parents)))
        return self._inner_ease(shape)

    def exchange(self, shape: TreeShape, uniform: Uniform) -> tuple[TreeShape, Array]:
        """NNI, or a time tree's narrow exchange: a node's child and its sibling trade places."""
        parents, sizes, _ = shape
        weights = self._exchanges(shape)
        node = _choose(weights, uniform[0])
        child = _child(parents, node, uniform[1] < 0.5)
        sibling = _child(parents, parents[node], uniform[2] < 0.5, but=node)
        new, is_allowed = self.shape(_with(parents, (child, parents[node]), (sibling, node)), sizes)
        if not self.is_dated:
            return new, jnp.log(is_allowed.astype(sizes.dtype))
        ratio = _chance(self._exchanges(new), node) / _chance(weights, node)
        return new, jnp.log(jnp.where(is_allowed & (sizes[sibling] < sizes[node]), ratio, 0))

    def rehang(self, shape: TreeShape, uniform: Uniform) -> tuple[TreeShape, Array]:
        """Move an unrooted tree's root to a neighbour, since SPR cannot prune the root's side."""
        parents, root = shape.parents, len(shape.parents)
        node = _choose((parents == root).astype(uniform.dtype), uniform[0])
        parents = jnp.where(parents == node, root, jnp.where(parents == root, node, parents))
        parents = _with(parents, (node, jnp.asarray(root, np.int32)))
        new = self.shape(parents, shape.sizes)[0]
        return new, jnp.log((node >= self.tips).astype(uniform.dtype))

    def _prunings(self, shape: TreeShape) -> Weights:
        """The weight of pruning each node: more if its parent has another short inner branch."""
        parents, ease = shape.parents, self._inner_ease(shape)
        around = jnp.append(ease, 0).at[parents].add(ease)[parents] - ease
        least = 0.1 * ease.mean() * (shape.held is None or around > _HELD)
        return jnp.where(parents < len(parents), around + least, 0)

    def _targets(self, pruned: TreeShape, joint: Array, start: Array, allowed: Array) -> Weights:
        """The weight of regrafting on each branch: the product of the ease on the way there."""
        parents, nodes = pruned.parents, _nodes(pruned.parents)
        costs, is_above = -jnp.log(_STEP * self._ease(pruned)), binary.lineage(parents, start)[:-1]
        signed = jnp.where(nodes == start, 0, jnp.where(is_above, -costs, costs))
        signed = jnp.append(jnp.where(nodes == joint, np.inf, signed), 0)
        ways = binary.from_root(parents, signed, jnp.add, 0)[:-1] - jnp.maximum(signed[:-1], 0)
        ways = jnp.where(allowed & (nodes != joint), ways, np.inf)
        return jnp.exp(ways.min() - ways)

    def regraft(
        self, shape: TreeShape, uniform: Uniform, slides: bool = True
    ) -> tuple[TreeShape, Array]:
        """SPR. The subtree's parent, the joint, goes anywhere on its new branch.

        In a time tree it keeps its height, unless it `slides`.
        """
        parents, sizes, held = shape
        prunings, nodes = self._prunings(shape), _nodes(parents)
        node = _choose(prunings, uniform[0])
        joint = jnp.minimum(parents[node], len(parents) - 1)
        start = _child(parents, joint, jnp.asarray(True), but=node)
        # The joint stays where it hangs, with the subtree alone below it.
        parents = _with(parents, (start, parents[joint]))
        if self.is_dated:
            bottoms, tops = jnp.maximum(sizes[:-1], sizes[node]), sizes[parents]
            fits = bottoms < tops if slides else (sizes[:-1] < sizes[joint]) & (sizes[joint] < tops)
        else:
            sizes = _with(sizes, (start, sizes[..., start] + sizes[..., joint]))
            fits = jnp.ones(len(parents), bool)
        pruned, may_stay = TreeShape(parents, sizes, held), self.is_dated and slides
        onward = self._targets(pruned, joint, start, fits & ((nodes != start) | may_stay))
        target = _choose(onward, uniform[1])
        if not self.is_dated:
            whole, share = sizes[..., target], uniform[2:].reshape(sizes.shape[:-1])
            stretch = (whole / sizes[..., start]).prod()
            sizes = _with(sizes, (target, whole * share), (joint, whole * (1 - share)))
        elif slides:
            rooms = tops - bottoms
            stretch = rooms[target] / rooms[start]
            sizes = _with(sizes, (joint, bottoms[target] + uniform[2] * rooms[target]))
        else:
            stretch = jnp.ones((), sizes.dtype)
        parents = _with(parents, (joint, parents[target]), (target, joint))
        new, is_allowed = self.shape(parents, sizes)
        pruned = pruned._replace(held=new.held)
        back = self._targets(pruned, joint, target, fits & ((nodes != target) | may_stay))
        ratio = is_allowed * _chance(self._prunings(new), node) / _chance(prunings, node)
        return new, jnp.log(stretch * ratio * _chance(back, start) / _chance(onward, target))

    def _keeping_ancestors(
        self, move: Proposal, shape: TreeShape, uniform: Uniform
    ) -> tuple[TreeShape, Array]:
        """A move that is refused if it makes or unmakes a sampled ancestor, and so a dimension."""
        new, hastings = move(shape, uniform)
        before, after = (x.sizes[x.parents] == x.sizes[:-1] for x in (shape, new))
        return new, jnp.where((before == after).all(), hastings, -np.inf)

    def jump(self, shape: TreeShape, uniform: Uniform) -> tuple[TreeShape, Array]:
        """A reversible jump: a fossil's parent comes down to it, or rises above it again.

        It rises uniformly towards its own parent, or if it is the root, exponentially.
        """
        parents, sizes, _ = shape
        fossil = _choose(jnp.asarray(self.fossils, float), uniform[0])
        joint, age = parents[fossil], sizes[fossil]
        is_root, rises = joint == len(parents), sizes[joint] == age
        room = jnp.where(is_root, _ROOT_RISE * age, sizes[jnp.append(parents, joint)[joint]] - age)
        rise = room * jnp.where(is_root, -jnp.log1p(-uniform[1]), uniform[1])
        rise = jnp.where(rises, rise, sizes[joint] - age)
        hastings = jnp.where(rises, 1, -1) * (jnp.log(room) + is_root * rise / room)
        fits = sizes[_child(parents, joint, jnp.asarray(True), but=fossil)] < age
        new = shape._replace(sizes=_with(sizes, (joint, age + rises * rise)))
        return new, jnp.where(fits, hastings, -np.inf)


class _FossilMoves(Moves):
    """Regrafts of fossils alone. With their few characters, they cross long branches too."""

    def _prunings(self, shape: TreeShape) -> Weights:
        return jnp.where(shape.parents < len(shape.parents), jnp.asarray(self.fossils, float), 0)


class _ScoredTree(NamedTuple):
    shape: TreeShape
    versions: list[Version]  # the partial likelihoods of each Phylo site
    densities: Float[Array, "2"]  # up to a constant


def rearrange(
    joint: Joint, values: Values, power: Array, changes: Array, count: int, key: PRNGKeyArray
) -> tuple[Values, Float[Array, "2"], Array]:
    """Make `count` Metropolis-Hastings moves of the tree, with the other parameters held.

    The result is the new values, their log prior and log-likelihood, and the acceptance rate.
    `changes`, the substitutions per unit of length or time, must not depend on the values.
    """

    def values_at(shape: TreeShape) -> Values:
        return values | {joint.topology: shape.parents, joint.sizes: shape.sizes}

    def point(shape: TreeShape, sites: Sites, scored: list[Any]) -> tuple[list[Any], _ScoredTree]:
        versions = [version for _, version in scored]
        densities = joint.densities(sites, only_moved=True)
        densities += np.array([0, 1]) * sum(version.log_likelihood for version in versions)
        return [stores for stores, _ in scored], _ScoredTree(shape, versions, densities)

    def step(state: tuple[Any, _ScoredTree, Array], given: Any) -> tuple[Any, None]:
        (stores, old, accepted), (kind, uniform) = state, given
        shape, hastings = jax.lax.switch(kind, moves.proposals, old.shape, uniform[:-1])
        shape = tree_where(hastings > -np.inf, shape, old.shape)  # or it might be no tree
        sites = joint.at(values_at(shape))
        each = zip(scorers, stores, old.versions, _lengths(joint, sites), strict=True)
        stores, new = point(shape, sites, [x.update(a, b, shape.parents, c) for x, a, b, c in each])
        prior, likelihood = new.densities - old.densities
        is_accepted = jnp.log(uniform[-1]) < prior + power * likelihood + hastings
        accepted += is_accepted * is_counted[kind]
        return (stores, tree_where(is_accepted, new, old), accepted), None

    sites = joint.at(values)
    topology, fossils = sites[joint.topology]["fn"], None
    if joint.has_fossils:
        fossils = jnp.pad(topology.start.tip_bounds[:, 1] > 0, (0, len(joint.names) - 2))
    moves = Moves(len(joint.names), joint.is_dated, changes * power, topology.constraint, fossils)
    shape = moves.shape(values[joint.topology], values[joint.sizes])[0]
    scorers = [_scorer(joint.phylo(sites[name])) for name in joint.phylos]
    each = zip(scorers, _lengths(joint, sites), strict=True)
    stores, last = point(shape, sites, [x.start(shape.parents, lengths) for x, lengths in each])
    constant = joint.densities(sites) - joint.densities(sites, only_moved=True)
    rate = jnp.zeros(())
    if count and len(joint.names) + joint.is_dated + joint.has_fossils > 3:
        kinds = np.resize(np.array(moves.cycle, np.int32), count)
        is_counted = jnp.array([move != moves.rehang for move in moves.proposals])
        uniforms = jax.random.uniform(key, (count, shape.random_numbers + 1))
        (_, last, rate), _ = jax.lax.scan(step, (stores, last, rate), (kinds, uniforms))
    return values_at(last.shape), last.densities + constant, rate / max(count, 1)


def _scorer(phylo: Any) -> IncrementalScorer:
    prepared, model, lengths = arguments_of(phylo.likelihood, phylo.model, phylo.lengths)
    return IncrementalScorer(bound_for_programs(prepared, model), lengths.ndim > 1)


def _lengths(joint: Joint, sites: Sites) -> list[Array]:
    phylos = (sites[name]["fn"] for name in joint.phylos)
    return [arguments_of(x.likelihood, x.model, x.lengths)[2] for x in phylos]


def changes_per_unit(joint: Joint, values: Values) -> Array:
    """Roughly how many substitutions the data have per unit of branch length or time."""
    sites, sizes = joint.at(values), values[joint.sizes]
    spans = sizes[values[joint.topology]] - sizes[:-1] if joint.is_dated else sizes
    counts = (sites[name]["fn"].likelihood.n_sites for name in joint.phylos)
    changes = sum(n * x.mean() for n, x in zip(counts, _lengths(joint, sites), strict=True))
    return changes / spans.mean()
