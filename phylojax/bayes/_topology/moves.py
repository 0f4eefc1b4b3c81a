"""Proposals of a nearby topology. Nodes keep their numbers, and the root stays last.

A proposal takes a few uniform random numbers, and gives the log of its Hastings ratio with any
Jacobian. Moves across a branch with many changes nearly always fail, so they are seldom proposed.
The same goes for moves across a branch that a constraint holds, which always fail.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from phylojax._trees import binary
from phylojax._trees.binary import Parents
from phylojax.bayes._topology.constraint import Constraint

_FEW_CHANGES = 6.0  # on a branch: up to about so many, it is often crossed
_STEP = 0.6  # the chance, roughly, that a regraft goes on over one more branch of length 0
_HELD = 1e-9  # the ease of a branch that a constraint holds

Uniform = Float[Array, " number"]
Weights = Float[Array, " branch"]


class Shape(NamedTuple):
    parents: Parents
    sizes: Float[Array, "*part branch"] | Float[Array, " node"]  # the lengths, or the heights
    held: Bool[Array, " branch"] | None = None  # by the constraint, if there is one

    @property
    def random_numbers(self) -> int:
        """How many a proposal takes: a regraft splits a branch anew in each part."""
        return 2 + math.prod(self.sizes.shape[:-1])


Proposal = Callable[[Shape, Uniform], tuple[Shape, Array]]


def _choose(weights: Weights, uniform: Array) -> Array:
    sums = jnp.cumsum(weights)
    return jnp.minimum((sums <= uniform * sums[-1]).sum(dtype=np.int32), len(weights) - 1)


def _chance(weights: Weights, node: Array) -> Array:
    return weights[node] / weights.sum()


def _nodes(parents: Parents) -> np.ndarray:
    return np.arange(len(parents), dtype=np.int32)


def _with(array: Array, *changes: tuple[Array, Array]) -> Array:
    """With new values at some places of the last axis. Selecting fuses, and scattering does not."""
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
    """`changes` is about how many substitutions the data have per unit of length or time."""

    def __init__(
        self, tips: int, is_dated: bool, changes: Array, constraint: Constraint | None = None
    ) -> None:
        self.tips, self.is_dated, self.changes = tips, is_dated, changes
        self.constraint = constraint

    def shape(self, parents: Parents, sizes: Array) -> tuple[Shape, Array]:
        """With whether it meets the constraint."""
        if self.constraint is None:
            return Shape(parents, sizes), jnp.asarray(True)
        held, is_allowed = self.constraint.held(parents)
        return Shape(parents, sizes, held), is_allowed

    @property
    def proposals(self) -> list[Proposal]:
        if self.is_dated:
            return [self.exchange, functools.partial(self.regraft, slides=False), self.regraft]
        return [self.exchange, self.regraft, self.rehang]

    @property
    def cycle(self) -> list[int]:
        """The order in which they take turns."""
        return [0, 1, 0, 2] if self.is_dated else [0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 2]

    def _ease(self, shape: Shape) -> Weights:
        """Of crossing each branch, from 0 to 1."""
        parents, sizes, held = shape
        spans = sizes[parents] - sizes[:-1] if self.is_dated else jnp.atleast_2d(sizes).mean(axis=0)
        ease = 1 / (1 + abs(spans) * self.changes / _FEW_CHANGES)
        return ease if held is None else jnp.where(held, _HELD, ease)

    def _inner_ease(self, shape: Shape) -> Weights:
        return jnp.where(_nodes(shape.parents) >= self.tips, self._ease(shape) ** 2, 0)

    def _exchanges(self, shape: Shape) -> Weights:
        """In time, an exchange at the root moves only the root, and so keeps every split."""
        if self.is_dated and shape.held is not None:
            shape = shape._replace(held=shape.held & (shape.parents < len(shape.parents)))
        return self._inner_ease(shape)

    def exchange(self, shape: Shape, uniform: Uniform) -> tuple[Shape, Array]:
        """NNI, or in time the narrow exchange: a node's child and its sibling trade places."""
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

    def rehang(self, shape: Shape, uniform: Uniform) -> tuple[Shape, Array]:
        """The same unrooted tree from the next node. What has the root cannot be pruned."""
        parents, root = shape.parents, len(shape.parents)
        node = _choose((parents == root).astype(uniform.dtype), uniform[0])
        parents = jnp.where(parents == node, root, jnp.where(parents == root, node, parents))
        parents = _with(parents, (node, jnp.asarray(root, np.int32)))
        new = self.shape(parents, shape.sizes)[0]
        return new, jnp.log((node >= self.tips).astype(uniform.dtype))

    def _loose(self, shape: Shape) -> Weights:
        """Of pruning each node: more where its parent has a short inner branch besides its own."""
        parents, ease = shape.parents, self._inner_ease(shape)
        around = jnp.append(ease, 0).at[parents].add(ease)[parents] - ease
        least = 0.1 * ease.mean() * (shape.held is None or around > _HELD)
        return jnp.where(parents < len(parents), around + least, 0)

    def _targets(self, pruned: Shape, joint: Array, start: Array, allowed: Array) -> Weights:
        """Of each branch of the pruned tree: the product of the ease of those on the way there."""
        parents, nodes = pruned.parents, _nodes(pruned.parents)
        costs, is_above = -jnp.log(_STEP * self._ease(pruned)), binary.lineage(parents, start)[:-1]
        signed = jnp.where(nodes == start, 0, jnp.where(is_above, -costs, costs))
        signed = jnp.append(jnp.where(nodes == joint, np.inf, signed), 0)
        ways = binary.from_root(parents, signed, jnp.add, 0)[:-1] - jnp.maximum(signed[:-1], 0)
        ways = jnp.where(allowed & (nodes != joint), ways, np.inf)
        return jnp.exp(ways.min() - ways)

    def regraft(self, shape: Shape, uniform: Uniform, slides: bool = True) -> tuple[Shape, Array]:
        """SPR. The joint goes anywhere on its new branch; or in time, unless it slides, level."""
        parents, sizes, held = shape
        loose, nodes = self._loose(shape), _nodes(parents)
        node = _choose(loose, uniform[0])
        joint = jnp.minimum(parents[node], len(parents) - 1)
        start = _child(parents, joint, jnp.asarray(True), but=node)
        # The joint stays where it hangs, with the subtree alone below it.
        parents = _with(parents, (start, parents[joint]))
        if self.is_dated:
            bottoms, tops = jnp.maximum(sizes[:-1], sizes[node]), sizes[parents]
            fits = bottoms < tops if slides else (bottoms < sizes[joint]) & (sizes[joint] < tops)
        else:
            sizes = _with(sizes, (start, sizes[..., start] + sizes[..., joint]))
            fits = jnp.ones(len(parents), bool)
        pruned, may_stay = Shape(parents, sizes, held), self.is_dated and slides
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
        ratio = is_allowed * _chance(self._loose(new), node) / _chance(loose, node)
        return new, jnp.log(stretch * ratio * _chance(back, start) / _chance(onward, target))
