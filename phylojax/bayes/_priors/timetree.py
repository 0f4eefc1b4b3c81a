"""A rooted topology, with what is known of the times of its nodes."""

from collections.abc import Iterable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Integer

from phylojax._trees import editing, fold, levels
from phylojax._trees.tree import Tree, from_plain
from phylojax._util.errors import InputError, expect, is_traced, one_of
from phylojax.bayes._arguments import positive
from phylojax.bayes._dating.root_to_tip import can_regress, regress
from phylojax.bayes._priors.calibrations import Calibration, Placed, place, tips_of
from phylojax.bayes._priors.height_bounds import Bounds, bounds_of
from phylojax.bayes._priors.tip_dates import Dates, Spans, middles, spans_of

POLYTOMIES = "resolve", "keep"
# A starting node keeps this share of an evenly spaced tree's room on either side.
_MARGIN = 0.1


class TimeTree(eqx.Module):
    """A rooted topology in time. A node's height is its age: its time before `present`.

    Args:
        tree: Its lengths, if it has any, only suggest where sampling should start.
        dates: For each tip a year, `(earliest, latest)` or None. Without any, all are at 0.
        calibrations: What is known of inner nodes.
        polytomies: `"resolve"` makes each a ladder, and `"keep"` leaves it one node.
        clock_rate: A rough rate, if one is known. It turns the lengths into times for the start.

    Attributes:
        tree: The topology that heights and durations refer to. Make the `Likelihood` from it.
        present: The date of height 0, which is the latest that any tip may have.
        start: Heights that the dates, the calibrations and the tree's lengths suggest.
    """

    tree: Tree
    present: float = eqx.field(static=True)
    start: Float[np.ndarray, " node"]
    _bounds: Bounds
    _free: Integer[np.ndarray, " free"]
    _even: Float[np.ndarray, " node"]  # the logit of each ratio in an evenly spaced tree
    _order: fold.Schedule | None  # none while the topology is sampled
    _densities: tuple[Any, ...]  # number, shift, sign and distribution of each soft calibration
    _calibrated: Integer[np.ndarray, " calibration"]  # the node of each
    _clades: Bool[np.ndarray, "calibration tip"]  # the tips whose common ancestor each is of
    _ends: Float[np.ndarray, "calibration 2"]
    _marks: Integer[np.ndarray, " branch"]
    _has_past_tips: bool = eqx.field(static=True)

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
            wishes = _guess(tree, spans, likely, placed, rate)[1]
            plain, renumbered = editing.resolve(tree._plain(), wishes)
            tree = from_plain(plain)
            placed = [x._replace(node=renumbered[x.node]) for x in placed]
            likely = bounds_of(tree, tips, placed, likely=True)
        self.tree, self._bounds = tree, bounds_of(tree, tips, placed, likely=False)
        self._has_past_tips = bool(tips.any())
        self._free = np.flatnonzero(self._bounds.low < self._bounds.high).astype(np.int32)
        self._order = fold.schedule(np.asarray(tree.parents))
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
        storeys = _storeys(tree)
        self.start = _feasible(tree, _guess(tree, spans, likely, placed, rate)[0], likely, storeys)
        self._even = np.log(np.maximum(storeys, 1))
        self._even[-1] = 0 if self._is_capped else np.log(self._bounds.low[-1] / 4 or 1)

    def durations(self, heights: Float[ArrayLike, "*batch node"]) -> Float[Array, "*batch branch"]:
        """The time that each branch spans."""
        own = self._heights(heights)
        return own[..., self.tree.parents] - own[..., :-1]

    @property
    def _is_capped(self) -> Any:
        """Whether the root has a greatest height."""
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
            prior.log_prob(shift + sign * heights[self._calibrated][k])
            for k, shift, sign, prior in self._densities
        )

    def __repr__(self) -> str:
        return f"TimeTree({len(self.tree.names)} tips, {len(self._free)} free heights)"


def as_list(calibrations: Any) -> list[Calibration]:
    found = list(calibrations) if isinstance(calibrations, Iterable) else [calibrations]
    for calibration in found:
        expect(calibration, Calibration, "Calibration(clade, age=...)")
    return found


def _upward(tree: Tree) -> list[int]:
    return levels.from_root(np.asarray(tree.parents))[:0:-1]


def _storeys(tree: Tree) -> Integer[np.ndarray, " node"]:
    """The most branches between each node and a tip below it."""
    storeys = np.zeros(len(tree.parents) + 1, int)
    for node in _upward(tree):
        storeys[tree.parents[node]] = max(storeys[tree.parents[node]], storeys[node] + 1)
    return storeys


def _guess(
    tree: Tree, spans: Spans, bounds: Bounds, calibrations: list[Placed], known: float | None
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
    rates = [known] if known and has_lengths else [rate for rate in rates if rate > 0]
    rate = np.median(rates) if rates else depths[-1] / (2 * bounds.low[-1] or depths[-1])
    heights = ages + depths / rate
    return heights, heights[:-1] + lengths / rate


def _feasible(
    tree: Tree, guess: Float[np.ndarray, " node"], bounds: Bounds, storeys: np.ndarray
) -> Float[np.ndarray, " node"]:
    """The nearest heights that leave every branch some time."""
    (low, high), heights, tips = bounds, guess.copy(), len(tree.names)
    for node in _upward(tree):
        heights[tree.parents[node]] = max(heights[tree.parents[node]], heights[node])
    open_top = max(2 * heights[-1], 2 * low[-1]) or 1
    for node in [len(tree.parents), *reversed(_upward(tree))]:
        above = heights[tree.parents[node]] if node < len(tree.parents) else np.inf
        top = min(high[node], above) if min(high[node], above) < np.inf else open_top
        even = max(storeys[node], 1) / (max(storeys[node], 1) + 1)
        least, most = _MARGIN * even, 1 - _MARGIN * (1 - even)
        if node < tips:
            least = most = even
        room = top - low[node]
        # Or a long ladder would shrink to nothing, by the same factor at each node.
        floor = np.clip(
            _MARGIN**2 * open_top * storeys[node] / storeys[-1], least * room, even * room
        )
        heights[node] = low[node] + np.clip(heights[node] - low[node], floor, most * room)
    return heights
