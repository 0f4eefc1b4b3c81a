"""The sampler for outbreaks, which keeps the ancestors' states and moves the tree in C++.

The kernel's regrafts see only the sequences, and take each branch to keep its rate. That is all
that changes under the usual tree priors and clocks, since all nodes keep their heights. For any
other model the regrafts are a proposal: a batch of them is accepted by the ratio of whatever else
has changed (Liu 2001, surrogate transitions), and the warm-up tunes the size of a batch.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from phylojax._likelihood import histories
from phylojax._likelihood.histories import Lowering, Movable, StateHistory, Variation
from phylojax._trees.binary import Parents
from phylojax._util.errors import InputError
from phylojax._util.jit import tree_where
from phylojax.bayes._topology.joint import Joint, Sites, Values

_MOST_BATCHES = 64  # between two trajectories
_GROWTH = 1.25  # of the batches in the warm-up, after one is accepted; they shrink likewise


class Ancestry(NamedTuple):
    """What this sampler adds to a chain's state. Its field names are part of saved runs."""

    histories: list[StateHistory]  # of each partition of each site
    batch: Float[Array, ""]  # moves


class Augmentation:
    """The ancestral states of a model's `Phylo` sites, whose data are in `by_site`."""

    def __init__(self, joint: Joint, by_site: dict[str, list[Variation]]) -> None:
        self.joint = joint.with_phylos(list(by_site))
        self._parts = [part for parts in by_site.values() for part in parts]

    def _lowered(self, sites: Sites) -> list[Lowering]:
        phylos = (sites[name]["fn"] for name in self.joint.phylos)
        by_site = (histories.lowered_by_part(x.likelihood, x.model, x.lengths) for x in phylos)
        return [part for parts in by_site for part in parts]

    def start(self, values: Values, moves: int, key: PRNGKeyArray) -> Ancestry:
        lowered, parents = self._lowered(self.joint.at(values)), values[self.joint.topology]
        each = zip(self._parts, lowered, jax.random.split(key, len(lowered)), strict=True)
        first = [part.first_history(parents, evolution, k) for part, (evolution, _), k in each]
        return Ancestry(first, jnp.asarray(max(moves, 1), float))

    def log_likelihood(self, states: list[StateHistory], sites: Sites) -> Array:
        """The log-probability of the sequences together with their ancestors."""
        parents = sites[self.joint.topology]["value"]
        each = zip(self._parts, states, self._lowered(sites), strict=True)
        return jnp.stack(
            [histories.log_probability(parents, x.observed, y, z) for x, y, (z, _) in each]
        ).sum()

    def redraw(self, values: Values, ancestry: Ancestry, key: PRNGKeyArray) -> Ancestry:
        lowered, parents = self._lowered(self.joint.at(values)), values[self.joint.topology]
        keys = jax.random.split(key, len(lowered))
        each = zip(self._parts, ancestry.histories, lowered, keys, strict=True)
        return ancestry._replace(histories=[x.redraw(parents, y, z, k) for x, y, (z, _), k in each])

    def _movable(self, values: Values, states: list[StateHistory]) -> list[Movable]:
        """The kernel's model. It must not depend on the topology, so it is read off another."""
        heights = values[self.joint.sizes]
        parents = _first_come(heights, len(self.joint.names))
        lowered = self._lowered(self.joint.at(values | {self.joint.topology: parents}))
        spans = jnp.maximum(heights[parents] - heights[:-1], np.finfo(float).tiny)
        return [
            Movable(part.observed, own, evolution, evolution.lengths.sum(axis=0) / spans, edges)
            for part, own, (evolution, edges) in zip(self._parts, states, lowered, strict=True)
        ]

    def rearrange(
        self, values: Values, ancestry: Ancestry, count: Array, is_tuning: Array, key: PRNGKeyArray
    ) -> tuple[Values, Ancestry, Array]:
        """Make up to `count` regrafts. The last result is the share that changed the topology."""
        joint, heights = self.joint, values[self.joint.sizes]
        movable = self._movable(values, ancestry.histories)
        constraint = joint.at(values)[joint.topology]["fn"].constraint
        required = constraint and (constraint.weights, constraint.sums, constraint.groups)
        size = jnp.clip(jnp.ceil(ancestry.batch).astype(int), 1, jnp.maximum(count, 1))
        batches = jnp.minimum(-(-count // size), _MOST_BATCHES)

        def on(parents: Parents, states: list[StateHistory]) -> list[Movable]:
            each = zip(movable, states, strict=True)
            return [histories.on_topology(x._replace(history=y), parents, heights) for x, y in each]

        def unseen(parents: Parents, states: list[StateHistory]) -> Array:
            """The part of the log-density that the kernel does not see."""
            sites = joint.at(values | {joint.topology: parents})
            seen = sum(histories.log_probability(parents, *x[:3]) for x in on(parents, states))
            others = joint.densities(sites, only_moved=True).sum()
            return others + self.log_likelihood(states, sites) - seen

        def advance(number: Array, state: tuple) -> tuple:
            (old, before), batch, accepted = state
            keys = jax.random.split(jax.random.fold_in(key, number))
            parents, moved, states = histories.regraft(
                old[0], heights, on(*old), required, size, keys[0]
            )
            after = unseen(parents, states)
            is_accepted = jnp.log(jax.random.uniform(keys[1])) < after - before
            batch *= jnp.where(is_tuning, jnp.where(is_accepted, _GROWTH, 1 / _GROWTH), 1)
            kept = tree_where(is_accepted, ((parents, states), after), (old, before))
            return kept, jnp.clip(batch, size / 4, size * 4), accepted + is_accepted * moved

        first = values[joint.topology], ancestry.histories
        start = (first, unseen(*first)), ancestry.batch, jnp.zeros(())
        ((parents, states), _), batch, accepted = jax.lax.fori_loop(0, batches, advance, start)
        share = accepted / jnp.maximum(batches * size, 1)
        return values | {joint.topology: parents}, Ancestry(states, batch), share


def _first_come(heights: Float[Array, " node"], tips: int) -> Parents:
    """The tree in which each inner node joins the two lineages that have waited longest."""
    order = jnp.argsort(heights[:-1]).astype(np.int32)
    inner = jnp.append(order[jnp.nonzero(order >= tips, size=tips - 2)[0]], np.int32(len(order)))
    return jnp.zeros_like(order).at[order].set(jnp.repeat(inner, 2))


def check_room(ancestry: Ancestry) -> None:
    """The kernel refuses an update whose changes overflow their table, which would be a bias."""
    for root, changes in ancestry.histories:
        room, branches = changes.shape[-2], changes[..., 0].max() + 1
        if room < branches * root.shape[-1] and (changes[..., room * 9 // 10, 0] >= 0).any():
            raise InputError(
                "The model expects far more changes than the sequences show. Check its priors, or "
                "sum the ancestors' states out with ancestral_states=False."
            )
