"""The sampler for outbreaks, which keeps the ancestors' states and moves the tree in C++.

The kernel's regrafts see the sequences, a rate for each branch, and a table of the tree prior.
Under the usual priors and clocks that is the whole model. In general they are a proposal: a batch
of them is accepted by the ratio of all that they did not see (Liu 2001, surrogate transitions), and
the warm-up tunes the size of a batch. So the posterior is exact for any numpyro program.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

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
_GROWTH, _SHRINKAGE = 1.2, 0.8  # of a batch in the warm-up, if it is accepted and if it is not
_BINS_PER_TIP, _LEAST_BINS = 16, 2048  # in the table of the tree prior


class Ancestry(NamedTuple):
    """What this sampler adds to a chain's state. Its field names are part of saved runs."""

    histories: list[StateHistory]  # of each partition of each site
    batch: Float[Array, ""]  # moves


class Augmentation:
    """The ancestral states of a model's `Phylo` sites, whose data are in `by_site`."""

    def __init__(self, joint: Joint, by_site: dict[str, list[Variation]]) -> None:
        self.joint = joint.with_phylos(list(by_site))
        self.parts = [part for parts in by_site.values() for part in parts]
        self._changes = [part.fewest_changes(joint.first_parents) for part in self.parts]

    def allow_for(self, init: Mapping[str, Any]) -> None:
        """Make room for the changes on another starting tree."""
        if (parents := init.get(self.joint.topology)) is not None:
            each = zip(self.parts, self._changes, strict=True)
            self._changes = [max(part.fewest_changes(parents), x) for part, x in each]

    def lowered(self, sites: Sites) -> list[Lowering]:
        phylos = (sites[name]["fn"] for name in self.joint.phylos)
        by_site = (histories.lowered_by_part(x.likelihood, x.model, x.lengths) for x in phylos)
        return [part for parts in by_site for part in parts]

    def start(self, values: Values, moves: int, key: PRNGKeyArray) -> Ancestry:
        lowered, parents = self.lowered(self.joint.at(values)), values[self.joint.topology]
        keys = jax.random.split(key, len(lowered))
        each = zip(self.parts, lowered, self._changes, keys, strict=True)
        first = [part.first_history(parents, x, changes, k) for part, (x, _), changes, k in each]
        return Ancestry(first, jnp.asarray(max(moves, 1), float))

    def log_likelihood(self, states: list[StateHistory], sites: Sites) -> Array:
        """The log-probability of the sequences together with their ancestors."""
        parents = sites[self.joint.topology]["value"]
        each = zip(self.parts, states, self.lowered(sites), strict=True)
        return jnp.stack(
            [histories.log_probability(parents, x.observed, y, z) for x, y, (z, _) in each]
        ).sum()

    def redraw(self, values: Values, ancestry: Ancestry, key: PRNGKeyArray) -> Ancestry:
        lowered, parents = self.lowered(self.joint.at(values)), values[self.joint.topology]
        keys = jax.random.split(key, len(lowered))
        each = zip(self.parts, ancestry.histories, lowered, keys, strict=True)
        return ancestry._replace(histories=[x.redraw(parents, y, z, k) for x, y, (z, _), k in each])

    def rearrange(
        self, values: Values, ancestry: Ancestry, count: Array, is_tuning: Array, key: PRNGKeyArray
    ) -> tuple[Values, Ancestry, Array]:
        """Make up to `count` regrafts. The last result is the share that changed the topology."""
        joint, surrogate = self.joint, _Surrogate(self, values)
        size = jnp.clip(jnp.ceil(ancestry.batch).astype(int), 1, jnp.maximum(count, 1))
        batches = jnp.minimum(-(-count // size), _MOST_BATCHES)

        def unseen(tree: _Augmented) -> Array:
            """The log-density, less the likelihood as the kernel has it."""
            sites = joint.at(values | {joint.topology: tree.parents, joint.sizes: tree.heights})
            seen = sum(histories.log_probability(tree.parents, *x[:3]) for x in surrogate.on(tree))
            others = joint.densities(sites, only_moved=True).sum()
            return others + self.log_likelihood(tree.histories, sites) - seen

        def advance(number: Array, state: tuple) -> tuple:
            (old, before), batch, rearranged = state
            keys = jax.random.split(jax.random.fold_in(key, number))
            moved = histories.regraft(
                old.parents,
                old.heights,
                surrogate.on(old),
                surrogate.prior,
                surrogate.required,
                size,
                keys[0],
            )
            new = _Augmented(moved.parents, moved.heights, moved.histories)
            gain = (after := unseen(new)) - before - moved.prior_gain
            is_accepted = jnp.log(jax.random.uniform(keys[1])) < gain
            batch *= jnp.where(is_tuning, jnp.where(is_accepted, _GROWTH, _SHRINKAGE), 1)
            kept = tree_where(is_accepted, (new, after), (old, before))
            batch = jnp.clip(batch, size / 4, size * 4)
            return kept, batch, rearranged + is_accepted * moved.rearranged

        first = _Augmented(values[joint.topology], values[joint.sizes], ancestry.histories)
        start = (first, unseen(first)), ancestry.batch, jnp.zeros(())
        (last, _), batch, rearranged = jax.lax.fori_loop(0, batches, advance, start)
        values = values | {joint.topology: last.parents, joint.sizes: last.heights}
        return values, Ancestry(last.histories, batch), rearranged / jnp.maximum(batches * size, 1)


class _Augmented(NamedTuple):
    parents: Parents
    heights: Float[Array, " node"]
    histories: list[StateHistory]


class _Surrogate:
    """The kernel's model. It may not depend on what the moves change, so it is the start's."""

    def __init__(self, augmentation: Augmentation, values: Values) -> None:
        joint, self._parts = augmentation.joint, augmentation.parts
        topology = joint.at(values)[joint.topology]["fn"]
        parents, heights = jnp.asarray(topology.tree.parents), jnp.asarray(topology.start.start)
        sites = joint.at(values | {joint.topology: parents, joint.sizes: heights})
        self._lowered, self._spans = augmentation.lowered(sites), heights[parents] - heights[:-1]
        bins = max(_BINS_PER_TIP * len(joint.names), _LEAST_BINS)
        middles = (np.arange(bins) + 0.5) / bins * values[joint.sizes][-1]
        kept = topology.constraint
        self.required = kept and (kept.weights, kept.sums, kept.groups)
        self.prior = sites[joint.sizes]["fn"]._terms(middles)

    def on(self, tree: _Augmented) -> list[Movable]:
        return [
            histories.movable(part, history, lowering, self._spans, tree.parents, tree.heights)
            for part, history, lowering in zip(
                self._parts, tree.histories, self._lowered, strict=True
            )
        ]


def check_room(ancestry: Ancestry) -> None:
    """The kernel refuses an update whose changes overflow their table, which would be a bias."""
    for root, changes in ancestry.histories:
        room, branches = changes.shape[-2], changes[..., 0].max() + 1
        if room < branches * root.shape[-1] and (changes[..., room * 9 // 10, 0] >= 0).any():
            raise InputError(
                "The model expects far more changes than the sequences show. Check its priors, or "
                "sum the ancestors' states out with ancestral_states=False."
            )
