"""A rooted topology, with what is known of the times of its nodes."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Integer

from phylojax._trees import binary, editing, fold, levels
from phylojax._trees.binary import Parents
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, is_traced, one_of
from phylojax.bayes._arguments import positive
from phylojax.bayes._dating.root_to_tip import can_regress, regress
from phylojax.bayes._priors.calibrations import (
    Bounds,
    Calibration,
    Placed,
    as_list,
    bounds_of,
    place,
    tips_of,
)
from phylojax.bayes._priors.tip_dates import Dates, Spans, middles, spans_of

POLYTOMIES = "resolve", "keep"
# At the start, a node is at least this share as far from its bounds as in an evenly spaced tree.
_MARGIN = 0.1


class TimeTree(eqx.Module):
    """A rooted topology in time. A node's height is its age: its time before `present`.

    Args:
        tree: A rooted tree. Its branch lengths, if any, only suggest where sampling should start.
        dates: For each tip's name, a date, `(earliest, latest)` or None. By default, all are 0.
        calibrations: A `Calibration` for each inner node of known age. By default, none.
        polytomies: `"resolve"` makes each polytomy a ladder, and `"keep"` leaves it one node.
        clock_rate: A rough rate in substitutions per site and unit of time, used only for `start`.
            By default it is estimated from the dates and calibrations.

    Attributes:
        tree: The topology that heights and durations refer to. Make the `Likelihood` from it.
        present: The date of height 0, which is the latest that any tip may have.
        start: Heights that the dates, the calibrations and the tree's lengths suggest.
        tip_bounds: The least and the greatest height of each tip.
        has_past_tips: Whether any tip may lie before `present`.
    """

    tree: Tree
    present: float = eqx.field(static=True)
    start: Float[np.ndarray, " node"]
    tip_bounds: Float[np.ndarray, "tip 2"]
    has_past_tips: bool = eqx.field(static=True)
    _bounds: Bounds
    _free: Integer[np.ndarray, " free"]  # the nodes whose heights are sampled
    _even: Float[np.ndarray, " node"]  # the logit of each ratio in an evenly spaced tree
    _order: fold.Schedule | None  # none while the topology is sampled
    _serial: fold.Schedule | None  # in its place, along an uncoupled trajectory on a CPU
    _densities: tuple[Any, ...]  # number, shift, sign and distribution of each soft calibration
    _calibrated: Integer[np.ndarray, " calibration"]  # each calibration's node
    _clades: Bool[np.ndarray, "calibration tip"]  # each calibration's tips
    _ends: Float[np.ndarray, "calibration 2"]  # each calibration's hard bounds, as heights
    _marks: Integer[np.ndarray, " branch"]
    _ancestors: Bool[Array, " tip"] | None  # those that the transform holds at their parents

    def __init__(
        self,
        tree: Tree,
        dates: Dates | None = None,
        calibrations: Iterable[Calibration] = (),
        *,
        polytomies: str = "resolve",
        clock_rate: float | None = None,
    ) -> None:
        expect(tree, Tree, "read_tree or parse_newick")
        if is_traced(tree):
            raise InputError("Make the TimeTree outside jit, and pass it in as an argument.")
        if not tree.rooted:
            raise InputError(
                "A time tree needs a root. Find one with root_to_tip(tree, dates).tree, or if the "
                "tree's own is meant, start its Newick with [&R]."
            )
        one_of(polytomies, POLYTOMIES, "rule for polytomies")
        spans = spans_of(dates, tree.names)
        rate = None if clock_rate is None else float(positive(clock_rate, "clock_rate"))
        self.present = float(spans[np.isfinite(spans)].max())
        tips = np.maximum(self.present - spans[:, ::-1], 0)
        calibrations, given = as_list(calibrations), tree
        placed = [place(calibration, tree, self.present) for calibration in calibrations]
        likely = bounds_of(tree, tips, placed, likely=True)
        if polytomies == "resolve":
            branch_tops = _guess(tree, spans, likely, placed, rate)[1]
            tree, renumbered = editing.resolve(tree, branch_tops)
            placed = [x._replace(node=renumbered[x.node]) for x in placed]
            likely = bounds_of(tree, tips, placed, likely=True)
        self.tree, self._bounds = tree, bounds_of(tree, tips, placed, likely=False)
        self.tip_bounds, self.has_past_tips = tips, bool(tips.any())
        self._free = np.flatnonzero(self._bounds.low < self._bounds.high).astype(np.int32)
        self._order = fold.schedule(np.asarray(tree.parents))
        self._serial = self._ancestors = None
        self._calibrated = np.array([x.node for x in placed], np.int32)
        self._clades = np.zeros((len(placed), len(tree.names)), bool)
        for row, calibration in zip(self._clades, calibrations, strict=True):
            row[tips_of(calibration, given)] = True
        self._ends, self._marks = np.reshape([x.ends for x in placed], (-1, 2)), tree.marks
        self._densities = tuple(
            (np.int32(k), np.float64(x.shift), np.float64(x.sign), x.prior)
            for k, x in enumerate(placed)
            if x.prior is not None
        )
        node_levels = _node_levels(tree)
        self.start = _feasible(
            tree, _guess(tree, spans, likely, placed, rate)[0], likely, node_levels
        )
        self._even = np.log(np.maximum(node_levels, 1))
        self._even[-1] = 0 if self._is_capped else np.log(self._bounds.low[-1] / 4 or 1)

    def durations(self, heights: Float[ArrayLike, "*batch node"]) -> Float[Array, "*batch branch"]:
        """The time that each branch spans."""
        heights = self._heights(heights)
        return heights[..., self.tree.parents] - heights[..., :-1]

    def sampled_ancestors(
        self, heights: Float[ArrayLike, "*batch node"]
    ) -> Bool[Array, "*batch tip"]:
        """Whether each tip lies at its parent's height, and so is an ancestor of other tips."""
        return self.durations(heights)[..., : len(self.tree.names)] == 0

    def calibrated_heights(self, heights: Float[Array, " node"]) -> Float[Array, " calibration"]:
        """The height of the node of each calibration."""
        return heights[self._calibrated]

    def exact_clades(self) -> list[Sequence[str]]:
        """The tips below each node that is calibrated to one exact age."""
        nodes = self._calibrated[self._ends[:, 0] == self._ends[:, 1]]
        return [self.tree.clade(int(node)) for node in nodes]

    @property
    def marks(self) -> Integer[ArrayLike, " branch"]:
        """The mark of each branch. Unlike `tree.marks`, it follows a sampled topology."""
        return self._marks

    @property
    def is_sampled(self) -> bool:
        """Whether the topology comes from `sample_topology` or `with_topology`."""
        return self._order is None

    def with_topology(self, tree: Tree) -> "TimeTree":
        """The same dates on another binary tree of the same tips, which may be traced.

        Calibrations and marks go with the common ancestor of their tips. `start` is not updated.
        """
        parents, tips = jnp.asarray(tree.parents), len(tree.names)
        calibrated = _common_ancestors(parents, self._clades)
        low = jnp.asarray(self._bounds.low).at[tips:].set(0).at[calibrated].max(self._ends[:, 0])
        low = binary.from_tips(parents, low, "max")
        high = jnp.asarray(self._bounds.high).at[tips:].set(np.inf)
        high = high.at[calibrated].min(self._ends[:, 1])
        fields = {
            "tree": tree,
            "_bounds": Bounds._make((low, high)),
            "_free": _free_nodes_first(parents, tips, low < high)[: len(self._free)],
            "_even": jnp.zeros_like(low).at[-1].set(self._even[-1]),
            "_order": None,
            "_serial": None,
            "_calibrated": calibrated,
            "_marks": _moved_marks(self.tree, parents),
        }
        where = operator.attrgetter(*fields)
        return eqx.tree_at(where, self, tuple(fields.values()), is_leaf=lambda x: x is None)

    def _with_serial_order(self) -> "TimeTree":
        """The sampled tree with its nodes sorted by depth, which pays over many gradients."""
        order = fold.schedule(self.tree.parents)
        return eqx.tree_at(lambda x: x._serial, self, order, is_leaf=lambda x: x is None)

    def _with_ancestors_of(self, heights: Float[Array, " node"]) -> "TimeTree":
        """The time tree on which the sampled ancestors of these heights stay such."""
        ancestors, tips = self.sampled_ancestors(heights), len(self.tree.names)
        high = jnp.asarray(self._bounds.high)
        high = high.at[self.tree.parents[:tips]].min(jnp.where(ancestors, high[:tips], np.inf))
        where = operator.attrgetter("_bounds.high", "_ancestors")
        return eqx.tree_at(where, self, (high, ancestors), is_leaf=lambda x: x is None)

    @property
    def _is_spare(self) -> Any:
        """Which free heights the ancestors have fixed. Their coordinates are standard normal."""
        if self._ancestors is None:
            return np.zeros(len(self._free), bool)
        is_tied = jnp.pad(self._ancestors, (0, len(self.start) - len(self._ancestors)))
        return (is_tied | (self._bounds.low >= self._bounds.high))[self._free]

    @property
    def _is_capped(self) -> Any:
        """Whether the root's height has an upper bound."""
        return self._bounds.high[-1] < np.inf

    def _heights(self, heights: Any) -> Array:
        if np.shape(heights)[-1:] != self.start.shape:
            raise InputError(
                f"This time tree has {len(self.start)} nodes, tips included, but the heights have "
                f"shape {np.shape(heights)}."
            )
        return jnp.asarray(heights, float)

    def _calibration_density(self, heights: Float[Array, " node"]) -> Any:
        return sum(
            prior.log_prob(shift + sign * self.calibrated_heights(heights)[k])
            for k, shift, sign, prior in self._densities
        )

    def __repr__(self) -> str:
        return f"TimeTree({len(self.tree.names)} tips, {len(self._free)} free heights)"


def _common_ancestors(
    parents: Parents, clades: Bool[np.ndarray, "clade tip"]
) -> Integer[Array, " clade"]:
    if not len(clades):
        return jnp.zeros(0, np.int32)
    columns = jnp.concatenate([clades, np.ones_like(clades[:1])]).T.astype(np.int32)
    counts = binary.from_tips(parents, jnp.pad(columns, ((0, len(columns) - 1), (0, 0))), "add")
    sizes = jnp.where(counts == counts[-1:], counts[:, -1:], len(parents))
    return sizes[:, :-1].argmin(axis=0).astype(np.int32)


def _free_nodes_first(parents: Parents, tips: int, is_free: Array) -> Integer[Array, " node"]:
    """The free nodes, the root last, ordered so that a frequent clade keeps its place and tuning.

    An inner node's key is the first tip of its later child. No two nodes have the same key.
    """
    numbers = np.minimum(np.arange(len(is_free), dtype=np.int32), tips)
    first_tips = binary.from_tips(parents, jnp.asarray(numbers), "min")
    keys = jnp.zeros_like(first_tips).at[parents].max(first_tips[:-1])
    keys = jnp.where(keys == tips - 1, keys[-1], keys).at[-1].set(tips - 1)
    return jnp.argsort(jnp.where(is_free, numbers + keys, 2 * tips)).astype(np.int32)


def _moved_marks(start: Tree, parents: Parents) -> Integer[ArrayLike, " branch"]:
    marks = start.marks
    stems = np.flatnonzero(marks != np.append(marks, 0)[start.parents])
    if not len(stems):
        return marks
    children, tips = levels.children_of(np.asarray(start.parents)), range(len(start.names))
    clades = np.array([np.isin(tips, levels.downward(children, x)) for x in stems.tolist()])
    at_stems = jnp.full(len(marks) + 1, -1).at[_common_ancestors(parents, clades)].max(marks[stems])
    nearest = binary.from_root(parents, at_stems, lambda above, x: jnp.where(x < 0, above, x), -1)
    return jnp.maximum(nearest[:-1], 0)


def _upward(tree: Tree) -> list[int]:
    return levels.from_root(np.asarray(tree.parents))[:0:-1]


def _node_levels(tree: Tree) -> Integer[np.ndarray, " node"]:
    """The greatest number of branches between each node and a tip below it."""
    node_levels = np.zeros(len(tree.parents) + 1, int)
    for node in _upward(tree):
        node_levels[tree.parents[node]] = max(
            node_levels[tree.parents[node]], node_levels[node] + 1
        )
    return node_levels


def _guess(
    tree: Tree, spans: Spans, bounds: Bounds, calibrations: list[Placed], known_rate: float | None
) -> tuple[Float[np.ndarray, " node"], Float[np.ndarray, " branch"]]:
    """The height of each node and of the top of each branch, on a strict clock from the tips."""
    lengths, tips = np.maximum(np.asarray(tree.lengths), 0), len(tree.names)
    has_lengths = np.isfinite(lengths).all() and lengths.any()
    lengths = lengths if has_lengths else np.ones(len(lengths))
    ages = spans[np.isfinite(spans)].max() - middles(spans)
    sums = np.zeros((len(lengths) + 1, 3))  # over the tips below: their number, ages and distances
    sums[:tips, 0], sums[:tips, 1] = 1, np.where(np.isfinite(ages), ages, bounds.low[:tips])
    for node in _upward(tree):
        sums[tree.parents[node]] += sums[node] + (0, 0, sums[node, 0] * lengths[node])
    ages, depths = (sums[:, 1:] / sums[:, :1]).T

    rates = [regress(tree, spans, reroot=False).rate] if has_lengths and can_regress(spans) else []
    for calibration in calibrations:
        ends = [end for end in calibration.typical if 0 < end < np.inf]
        if ends and (time := np.mean(ends) - ages[calibration.node]) > 0:
            rates.append(depths[calibration.node] / time)
    rates = [known_rate] if known_rate and has_lengths else [rate for rate in rates if rate > 0]
    rate = np.median(rates) if rates else depths[-1] / (2 * bounds.low[-1] or depths[-1])
    heights = ages + depths / rate
    return heights, heights[:-1] + lengths / rate


def _feasible(
    tree: Tree, guess: Float[np.ndarray, " node"], bounds: Bounds, node_levels: np.ndarray
) -> Float[np.ndarray, " node"]:
    """Heights near the guess that lie within the bounds and give every branch some time."""
    (low, high), heights, tips = bounds, guess.copy(), len(tree.names)
    for node in _upward(tree):
        heights[tree.parents[node]] = max(heights[tree.parents[node]], heights[node])
    open_top = max(2 * heights[-1], 2 * low[-1]) or 1
    for node in [len(tree.parents), *reversed(_upward(tree))]:
        above = heights[tree.parents[node]] if node < len(tree.parents) else np.inf
        top = min(high[node], above) if min(high[node], above) < np.inf else open_top
        even = max(node_levels[node], 1) / (max(node_levels[node], 1) + 1)
        least, most = _MARGIN * even, 1 - _MARGIN * (1 - even)
        if node < tips:
            least = most = even
        room = top - low[node]
        # Without a floor, a long ladder would shrink to nothing, by one factor at each node.
        floor = np.clip(
            _MARGIN**2 * open_top * node_levels[node] / node_levels[-1], least * room, even * room
        )
        heights[node] = low[node] + np.clip(heights[node] - low[node], floor, most * room)
    return heights
