"""The likelihood with the states at all nodes as latent variables, for closely related sequences.

Pruning sums those states out, at a cost for every node and pattern. If they are sampled instead,
as the root's sequence and the changes on each branch, the likelihood and its gradient cost only as
much as there are branches and changes, and a tree move only as much as the changes that it passes.
Transition probabilities are exact, so the posterior of everything else stays the same.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer, PRNGKeyArray

from phylojax._engine.native import histories as kernel
from phylojax._engine.native.histories import (
    Evolution,
    Movable,
    Observed,
    StateHistory,
    log_probability,
    regraft,
)
from phylojax._engine.patterns import part_of
from phylojax._likelihood.binding import checked_stacks
from phylojax._likelihood.branches import Timeline, by_epoch
from phylojax._likelihood.likelihood import Likelihood, arguments_of
from phylojax._models.lowering import follows_marks, is_per_site, with_invariant_class
from phylojax._trees import levels
from phylojax._util.errors import is_traced

__all__ = ["Evolution", "Movable", "Observed", "StateHistory", "log_probability", "regraft"]

_REDRAWN_PER_NODE = 2000  # multiply-adds that an update may spend on whole sites
_MOST_DIFFERING, _MOST_UNKNOWN = 0.05, 0.25  # shares of the cells
_PARSIMONIOUS = 1e-6  # a branch length at which no needless change is drawn


def can_keep_history(likelihood: Likelihood, model: Any, lengths: Any) -> bool:
    prepared, model, _ = arguments_of(likelihood, model, lengths)
    setup, groups = prepared.setup, prepared.groups
    if setup.engine.name != "native" or setup.single or setup.mesh is not None:
        return False
    if prepared.weights is not None or prepared.tips is not None or follows_marks(model):
        return False
    if any(any(x.types) or len(x.plan.patterns.table) > kernel.MOST_SYMBOLS for x in groups):
        return False
    return not is_per_site(model) and all(
        stack.model.ascertainment is None
        and stack.lowered.emission is None
        and (stack.lowered.changes is None or prepared.heights is not None)
        for stack in checked_stacks(prepared, model)
    )


def patterns_by_part(likelihood: Likelihood) -> list[tuple[Array, Array, Array]]:
    """For each partition, the arguments of `Variation`. Others' patterns have weight 0."""
    by_part = {
        part: (patterns.symbols, group.weights * (part_of(patterns) == k), patterns.table)
        for group in likelihood._prepared.groups
        for patterns in [group.plan.patterns]
        for k, part in enumerate(group.parts)
    }
    return [by_part[part] for part in sorted(by_part)]


class Variation:
    """One partition's data, and how its tips differ from their consensus.

    Attributes:
        cells: The number of tips times the number of sites.
        differing: The cells that exclude the consensus.
        unknown: The cells that allow several states.
    """

    def __init__(self, symbols: Any, weights: Any, table: Any) -> None:
        counts, table = np.asarray(weights, int), np.asarray(table, float)
        symbols, counts = np.asarray(symbols, np.uint8)[:, counts > 0], counts[counts > 0]
        columns = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        self.observed = Observed(np.ascontiguousarray(symbols), columns, table)
        shown = np.stack([np.bincount(x, minlength=len(table)) for x in symbols.T])
        allowing, is_vague = shown @ (table > 0), (table > 0).sum(axis=1) > 1
        differing = len(symbols) - allowing.max(axis=1)
        self.cells, self.differing = len(symbols) * len(columns), int(counts @ differing)
        self.unknown = int(counts @ shown @ is_vague)
        self._consensus = allowing.argmax(axis=1)[columns]
        self._variable = np.flatnonzero(differing[columns]).astype(np.int32)
        is_partial = is_vague & (table != table[:, :1]).any(axis=1)
        doubts = ((differing > 0) | (shown @ is_partial > 0))[columns]
        self._shares = np.cumsum(doubts + 0.1 * max(doubts.mean(), 1e-3))

    def fewest_changes(self, parents: Any) -> int:
        """Fitch's count on a rooted binary tree. For others, a bound that holds on any tree."""
        symbols, columns, table = self.observed
        if (
            is_traced(parents)
            or np.shape(parents) != (2 * len(symbols) - 2,)
            or table.shape[1] > 64
        ):
            return self.differing
        bits = np.uint64(1) << np.arange(table.shape[1], dtype=np.uint64)
        masks = ((table > 0) @ bits).astype(np.min_scalar_type(bits[-1]))
        children = levels.children_of(np.asarray(parents))
        sets, changes = dict(enumerate(masks[symbols])), np.zeros(symbols.shape[1], int)
        for node in reversed(levels.downward(children, len(parents))):
            if children[node]:
                left, right = map(sets.pop, children[node])
                sets[node] = np.where(is_apart := left & right == 0, left | right, left & right)
                changes += is_apart
        return int(changes[columns].sum())

    def first_history(
        self, parents: Array, evolution: Evolution, changes: int, key: PRNGKeyArray
    ) -> StateHistory:
        """One with about the fewest changes, in a table with room for several times `changes`."""
        room = min(4 * (changes + len(parents)) + 1000, len(parents) * len(self._consensus))
        blank = StateHistory(
            jnp.asarray(self._consensus, np.uint8), jnp.full((room, 4), -1, np.int32)
        )
        short = evolution._replace(lengths=jnp.full_like(evolution.lengths, _PARSIMONIOUS))
        return kernel.redraw(parents, self.observed, blank, short, self._variable, 0, key)

    def redraw(
        self, parents: Array, history: StateHistory, evolution: Evolution, key: PRNGKeyArray
    ) -> StateHistory:
        """A Gibbs update of some whole sites, and of all missing data."""
        (classes, states), keys = evolution.root.shape, jax.random.split(key)
        most = -(-_REDRAWN_PER_NODE // (classes * states**2))
        lots = jax.random.uniform(keys[0], (-(-most // 16),)) * self._shares[-1]
        sites = jnp.searchsorted(self._shares[:-1], lots).astype(np.int32)
        return kernel.redraw(parents, self.observed, history, evolution, sites, most, keys[1])


Lowering = tuple[Evolution, Float[Array, " change"]]  # and the heights between its epochs


def lowered_by_part(likelihood: Likelihood, model: Any, lengths: Any) -> list[Lowering]:
    """The model of each partition. An invalid one is NaN."""
    prepared, model, lengths = arguments_of(likelihood, model, lengths)
    by_part = {}
    for parts, own, lowered in checked_stacks(prepared, model):
        lowered = lowered if own.invariant is None else with_invariant_class(lowered)
        for row, part in enumerate(parts):
            one = jax.tree.map(lambda x, row=row: x[row], lowered)
            rates = one.matrices[:, None] * one.rates[:, :, None, None, None]
            edges = jnp.zeros(0) if one.changes is None else one.changes
            if one.changes is not None:
                rates = rates * one.epoch_rates[None, None, :, None, None]
            root = one.root * jnp.where(one.valid, 1, jnp.nan)
            of_part = lengths if lengths.ndim == 1 else lengths[part]
            rates, root = (jax.lax.collapse(x, 0, 2) for x in (rates, root))
            in_epochs = _in_epochs(of_part, edges, prepared.timeline)
            by_part[part] = Evolution(rates, root, in_epochs), edges
    return [by_part[part] for part in sorted(by_part)]


def _in_epochs(lengths: Array, edges: Array, timeline: Timeline) -> Float[Array, "epoch branch"]:
    return by_epoch(lengths, edges, timeline) if len(edges) else lengths[None]


def movable(
    part: Variation,
    history: StateHistory,
    lowering: Lowering,
    spans: Float[Array, " branch"],
    parents: Integer[Array, " branch"],
    heights: Float[Array, " node"],
) -> Movable:
    """A partition on this tree, each branch at the rate that it had when it lasted for `spans`."""
    evolution, edges = lowering
    speeds = evolution.lengths.sum(axis=0) / spans
    lengths = speeds * (heights[parents] - heights[:-1])
    evolution = evolution._replace(lengths=_in_epochs(lengths, edges, Timeline(parents, heights)))
    return Movable(part.observed, history, evolution, speeds, edges)


def are_close(parts: Sequence[Variation]) -> bool:
    """Whether the ancestors' states are so certain that sampling them hardly slows the mixing."""
    cells, differing, unknown = np.sum([(x.cells, x.differing, x.unknown) for x in parts], axis=0)
    return bool(differing < _MOST_DIFFERING * cells and unknown < _MOST_UNKNOWN * cells)
