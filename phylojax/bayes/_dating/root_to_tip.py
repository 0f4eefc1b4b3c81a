"""Root-to-tip regression: genetic distance from the root against sampling date."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Integer

from phylojax._trees import editing, levels
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, checked_seed, expect, listing, whole_number
from phylojax._util.tables import Tabular
from phylojax.bayes._priors.tip_dates import Dates, Spans, have_spread, middles, spans_of

_OUTLYING = 3  # interquartile ranges from the median residual
_CELLS_AT_ONCE = 2**20


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RootToTip(Tabular):
    """A root-to-tip regression, without outliers. Arrays are in the order of `tree.names`.

    Attributes:
        tree: The rooted tree.
        rate: The slope, in branch length per unit of time.
        root_date: The date at which the line meets distance 0. NaN unless the slope is above 0.
        r_squared: The share of the variance in distance that the dates explain.
        dates: Each tip's date, or the middle of its interval. NaN if it is unknown.
        distances: Each tip's distance from the root.
        outliers: The tips that lie over three interquartile ranges off the line.
    """

    tree: Tree
    rate: float
    root_date: float
    r_squared: float
    dates: Float[np.ndarray, " tip"]
    distances: Float[np.ndarray, " tip"]
    outliers: tuple[str, ...]

    def _columns(self) -> dict[str, Any]:
        names = list(self.tree.names)
        outliers = np.isin(names, self.outliers)
        return {"taxon": names, "date": self.dates, "distance": self.distances, "outlier": outliers}

    def __repr__(self) -> str:
        return (
            f"RootToTip(rate={self.rate:.4g}, root_date={self.root_date:.6g}, "
            f"r_squared={self.r_squared:.3f}, outliers=[{listing(self.outliers)}])"
        )


class TemporalSignal(NamedTuple):
    """The result of a date-randomisation test.

    Attributes:
        p_value: The share of shuffles that correlate with distance as well as the true dates do.
        correlation: The correlation between the true dates and the distances from the root.
        shuffled: The correlation for each shuffle of the dates.
    """

    p_value: float
    correlation: float
    shuffled: Float[np.ndarray, " shuffle"]


def root_to_tip(tree: Tree, dates: Dates, *, reroot: bool | None = None) -> RootToTip:
    """Regress the tips' distances from the root on their dates.

    Args:
        tree: A tree with branch lengths in substitutions per site, such as that of `fit`.
        dates: The tips' dates by name, such as `read_dates` gives.
        reroot: Move the root to where the line fits best. By default, if the tree is unrooted.
    """
    return regress(tree, _spread_dates(tree, dates), not tree.rooted if reroot is None else reroot)


def date_randomisation(
    tree: Tree, dates: Dates, *, shuffles: int = 999, reroot: bool | None = None, seed: int = 0
) -> TemporalSignal:
    """Test whether the dates explain the distances from the root better than shuffled ones do.

    A clade whose tips share a date is shuffled as one. Otherwise relatives that were sampled
    together would pass for a clock (Murray et al. 2016).

    Args:
        tree: A tree with branch lengths in substitutions per site, such as that of `fit`.
        dates: The tips' dates by name, such as `read_dates` gives.
        shuffles: The number of times that the dates are shuffled.
        reroot: Find the best root for each shuffle. By default, if the tree is unrooted.
        seed: The random seed of the shuffles.
    """
    return randomise(
        tree,
        _spread_dates(tree, dates),
        not tree.rooted if reroot is None else reroot,
        whole_number(shuffles, "shuffles", least=1, most=1_000_000),
        checked_seed(seed),
    )


def _spread_dates(tree: Tree, dates: Dates) -> Spans:
    expect(tree, Tree, "read_tree or parse_newick")
    if not np.isfinite(tree.lengths).all():
        raise InputError("The regression needs branch lengths. Get them from fit.")
    if not can_regress(spans := spans_of(dates, tree.names)):
        raise InputError("The regression needs three or more dated tips, not all of one date.")
    return spans


def can_regress(spans: Spans) -> bool:
    known = np.isfinite(spans).all(axis=1)
    return bool(known.sum() >= 3) and have_spread(spans[known])


def regress(given: Tree, spans: Spans, reroot: bool) -> RootToTip:
    """The regression. If it has outliers, the line and the root are found again without them."""
    dates = middles(spans)
    used = known = np.isfinite(dates)
    for final in (False, True):
        tree = best_rooted(given, dates, used) if reroot else given
        distances = root_distances(tree)[: len(dates)]
        centred, level = dates - dates[used].mean(), distances[used].mean()
        rate = np.dot(centred[used], distances[used]) / np.square(centred[used]).sum()
        residuals = distances - level - rate * centred
        low, middle, high = np.percentile(residuals[known], [25, 50, 75])
        reach = max(_OUTLYING * (high - low), 1e-3 * level)
        outlying = known & (abs(residuals - middle) > reach)
        if final or not outlying.any() or not can_regress(spans[~outlying]):
            break
        used = known & ~outlying
    variance = distances[used].var()
    return RootToTip(
        tree=tree,
        rate=float(rate),
        root_date=float(dates[used].mean() - level / rate) if rate > 0 else np.nan,
        r_squared=float(1 - residuals[used].var() / variance) if variance else 0.0,
        dates=dates,
        distances=distances,
        outliers=tuple(tree.names[tip] for tip in np.flatnonzero(outlying)),
    )


def root_distances(tree: Tree) -> Float[np.ndarray, " node"]:
    return levels.summed_from_root(np.asarray(tree.parents), np.asarray(tree.lengths).clip(0))


def best_rooted(
    tree: Tree, dates: Float[np.ndarray, " tip"], used: Bool[np.ndarray, " tip"]
) -> Tree:
    """The tree at the root of least squared error; for equal dates, of least variance."""
    errors, offsets, _ = _roots(tree, dates[:, None], used)
    node = int(errors.argmin())
    return editing.reroot(tree, node, float(offsets[node, 0]))


def with_root_slid(
    tree: Tree, dates: Float[np.ndarray, " tip"], used: Bool[np.ndarray, " tip"]
) -> Tree:
    """The tree with its root at the best point of its branch, which no reversible fit can find."""
    sides, lengths = np.flatnonzero(tree.parents == len(tree.parents)), np.array(tree.lengths)
    if len(sides) != 2:
        return tree
    lengths[sides] = (total := lengths[sides].sum()), 0
    offset = _roots(tree.with_lengths(lengths), dates[:, None], used)[1][sides[0], 0]
    lengths[sides] = offset, total - offset
    return tree.with_lengths(lengths)


def _roots(
    tree: Tree, dates: Float[np.ndarray, "tip set"], used: Bool[np.ndarray, " tip"]
) -> tuple[Float[np.ndarray, "branch set"], ...]:
    """For the best root on each branch: the squared error, the offset, and the correlation.

    With the root at `u` above a node, a tip's distance is `a + u * s`, where `a` is its distance
    from the node and `s` is 1 below the node and -1 elsewhere. So the error is quadratic in `u`,
    and the sums that it needs pass from node to node in linear time. The slope may not be negative.
    """
    parents, lengths = np.asarray(tree.parents), np.maximum(np.asarray(tree.lengths), 0)
    order = levels.from_root(parents)[1:]
    n, inner = used.sum(), (0, len(parents) + 1 - len(used))
    t = np.where(used[:, None], dates - dates[used].mean(axis=0), 0)
    count, t_below = np.pad(used.astype(float), inner), np.pad(t, (inner, (0, 0)))
    a_below = np.zeros_like(count)
    for node in reversed(order):
        count[parents[node]] += count[node]
        t_below[parents[node]] += t_below[node]
        a_below[parents[node]] += a_below[node] + count[node] * lengths[node]
    top = root_distances(tree)[: len(used)] * used
    a, aa, at = (np.repeat([x], len(count), axis=0) for x in (top.sum(), top @ top, top @ t))
    for node in order:
        parent, length = parents[node], lengths[node]
        a[node] = a[parent] + length * (n - 2 * count[node])
        aa[node] = aa[parent] - 2 * length * (2 * a_below[node] - a[node]) - n * length**2
        at[node] = at[parent] - 2 * length * t_below[node]
    a, aa, s, sa = (x[:-1, None] for x in (a, aa, 2 * count - n, 2 * a_below - a))
    at, st, tt = at[:-1], 2 * t_below[:-1], np.maximum(np.square(t).sum(axis=0), 1e-300)
    constant, linear, square = aa - a * a / n, sa - a * s / n, n - s * s / n

    def at_lowest(linear_: np.ndarray, square_: np.ndarray) -> np.ndarray:
        u = np.clip(-linear_ / np.maximum(square_, 1e-9), 0, lengths[:, None]) + 0 * at
        variation = np.maximum(constant + 2 * u * linear + u * u * square, 1e-30)
        covariation = at + u * st
        error = variation - np.maximum(covariation, 0) ** 2 / tt
        return np.stack([error, u, covariation / np.sqrt(variation) / np.sqrt(tt)])

    sloped = at_lowest(linear - at * st / tt, square - st * st / tt)
    flat = at_lowest(linear, square)
    return tuple(np.where(sloped[0] < flat[0], sloped, flat))


def randomise(tree: Tree, spans: Spans, reroot: bool, shuffles: int, seed: int) -> TemporalSignal:
    dates, rng = middles(spans), np.random.default_rng(seed)
    used = np.isfinite(dates)
    _, firsts, clusters = np.unique(_clusters(tree, dates)[used], True, True)
    sets = np.tile(dates[:, None], shuffles + 1)
    sets[used, 1:] = rng.permuted(sets[used][firsts, 1:], axis=0)[clusters]

    def correlations(some: Float[np.ndarray, "tip set"]) -> Float[np.ndarray, " set"]:
        if reroot:
            errors, _, by_root = _roots(tree, some, used)
            return np.take_along_axis(by_root, errors.argmin(axis=0)[None], axis=0)[0]
        x, y = (z - z.mean(axis=0) for z in (root_distances(tree)[: len(used)][used], some[used]))
        return x @ y / np.maximum(np.linalg.norm(x) * np.linalg.norm(y, axis=0), 1e-300)

    pieces = np.array_split(sets, -(-sets.size // _CELLS_AT_ONCE), axis=1)
    by_set = np.concatenate([correlations(piece) for piece in pieces if piece.size])
    return TemporalSignal(float(np.mean(by_set >= by_set[0] - 1e-12)), float(by_set[0]), by_set[1:])


def _clusters(tree: Tree, dates: Float[np.ndarray, " tip"]) -> Integer[np.ndarray, " tip"]:
    """For each tip, the largest clade around it whose dated tips have one date."""
    parents = np.asarray(tree.parents)
    order = levels.from_root(parents)[1:]
    first = np.pad(dates, (0, len(parents) + 1 - len(dates)), constant_values=np.nan)
    last, cluster = first.copy(), np.arange(len(first))
    for node in reversed(order):
        first[parents[node]] = np.fmin(first[parents[node]], first[node])
        last[parents[node]] = np.fmax(last[parents[node]], last[node])
    for node in order:
        if first[parents[node]] == last[parents[node]]:
            cluster[node] = cluster[parents[node]]
    return cluster[: len(dates)]
