"""Whether the data reject some of a given set of trees."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from phylojax._data.partitioned_data import Data, as_parts
from phylojax._data.partitions import Partitions
from phylojax._fit.result import FitResult
from phylojax._likelihood.for_searches import briefly_on, site_patterns
from phylojax._models.strings.choice import ModelChoice
from phylojax._search.problem import FINE, SearchProblem, search_problem
from phylojax._trees.tree import Tree
from phylojax._util import progress as bars
from phylojax._util.errors import InputError, checked_seed, expect, located, within_limits
from phylojax._util.tables import Tabular, aligned, html_table

_SCALES = np.linspace(0.5, 1.4, 10)  # the AU test's replicates have so many times the sites
_AT_ONCE = 500  # replicates
_TIE = 1e-3  # log units: two fits of one tree can differ by so much

ByTree = Float[np.ndarray, " tree"]


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class TreeComparison(Tabular):
    """Tests of some trees, in their given order. A small p-value rejects its tree.

    Attributes:
        fits: The fit of each tree, by its name.
        bp: The bootstrap proportion: the share of the replicates in which the tree is best.
        kh: The one-sided p-value of Kishino and Hasegawa (1989), against the best other tree.
        sh: The p-value of Shimodaira and Hasegawa (1999), which allows for choosing the best.
        au: The p-value of the approximately unbiased test (Shimodaira 2002).
    """

    fits: dict[str, FitResult]
    bp: ByTree
    kh: ByTree
    sh: ByTree
    au: ByTree

    def _columns(self) -> dict[str, Any]:
        values = np.array([fit.log_likelihood for fit in self.fits.values()])
        tests = {name: getattr(self, name) for name in ("bp", "kh", "sh", "au")}
        return {
            "tree": list(self.fits),
            "log_likelihood": values,
            "loss": values.max() - values,
        } | tests

    def _rows(self) -> list[list[str]]:
        rows = zip(*self._columns().values(), strict=True)
        headings = ["tree", "log-likelihood", "loss", "BP", "p-KH", "p-SH", "p-AU"]
        return [headings, *([name, *(f"{x:.3f}" for x in numbers)] for name, *numbers in rows)]

    def __repr__(self) -> str:
        return "\n".join(aligned(self._rows()))

    def _repr_html_(self) -> str:
        return html_table(f"Tests of {len(self.fits)} trees", self._rows(), headings=True)


def compare_trees(
    alignment: Data,
    trees: Iterable[Tree] | Mapping[str, Tree],
    model: ModelChoice = None,
    *,
    replicates: int = 10_000,
    partitions: Partitions | None = None,
    branch_lengths: str | None = None,
    shared: Iterable[str] = (),
    seed: int = 0,
    engine: str = "auto",
    progress: bool | None = None,
) -> TreeComparison:
    """Fit each tree, and test it by the KH, SH and AU tests.

    Args:
        alignment: The sequences. A dict of alignments gives each partition its own data.
        trees: Two or more topologies, in a list or by name. Those of a list are numbered from 1.
        model: A model, a model string such as `"GTR+G4"`, or a dict of those by partition. By
            default, the usual model for the alphabet. Its free parameters are estimated on each
            tree.
        replicates: How often the sites are resampled, within each partition.
        partitions: The partitions of the alignment, as `read_partitions` returns them.
        branch_lengths: How partitions share branch lengths: `"proportional"` (the default; one set,
            and a rate for each partition), `"shared"` or `"separate"`.
        shared: The names of the parameters that have one value in all partitions.
        seed: The seed of the random numbers. The same seed gives the same result.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        progress: Whether to show a progress bar. By default it shows on a terminal or in a
            notebook.
    """
    named = _named(trees)
    count = within_limits(replicates, "replicates")
    rng = np.random.default_rng(checked_seed(seed))
    parts, first = as_parts(alignment, partitions), next(iter(named.values()))
    problem = search_problem(
        parts,
        first,
        model,
        branch_lengths=branch_lengths,
        shared=shared,
        engine=engine,
        progress=progress,
    )
    fits, logs = {}, np.zeros((len(named), len(problem.weights)))
    for k, name in enumerate(bars.tracker(progress, "Fitting")(list(named))):
        with located(f"Tree {name}"):
            fits[name] = fit = problem.fit(named[name], problem.model, FINE, near=False)
        by_site = np.asarray(briefly_on(problem.likelihood, fit.tree).sites(fit.model, fit.lengths))
        for sites, patterns in site_patterns(problem.likelihood):
            logs[k, patterns] = by_site[sites]

    totals, centred = _sums(problem, logs, rng, count, 1)
    best, second = np.argsort(-totals)[:2]
    rivals = np.where(np.arange(len(totals)) == best, second, best)
    kh = centred[:, rivals] - centred > (totals[rivals] - totals - _TIE)[None]
    sh = centred.max(axis=1, keepdims=True) - centred > (totals[best] - totals - _TIE)[None]
    shares = [_wins(*_sums(problem, logs, rng, count, scale)) for scale in _SCALES]
    au = np.array([_unbiased(by_scale, count) for by_scale in np.transpose(shares)])
    wins = _is_best(totals, centred)
    bp = (wins / wins.sum(axis=1, keepdims=True)).mean(axis=0)
    return TreeComparison(fits, bp, kh.mean(axis=0), sh.mean(axis=0), au)


def _named(trees: Any) -> dict[str, Tree]:
    if isinstance(trees, str | Tree) or not isinstance(trees, Iterable):
        raise InputError(f"Expected a list of trees, as from read_trees, not {trees!r:.60}.")
    pairs = trees.items() if isinstance(trees, Mapping) else enumerate(trees, 1)
    named = {str(name): tree for name, tree in pairs}
    for tree in named.values():
        expect(tree, Tree, "read_trees")
    if len(named) < 2:
        raise InputError(f"A comparison needs two or more trees, not {len(named)}.")
    return named


def _sums(
    problem: SearchProblem, logs: np.ndarray, rng: np.random.Generator, count: int, scale: float
) -> tuple[ByTree, Float[np.ndarray, "replicate tree"]]:
    batches = [
        problem.rell_sums(logs, problem.rell_weights(rng, len(x), scale))
        for x in np.array_split(range(count), -(-count // _AT_ONCE))
    ]
    return batches[0][0], np.concatenate([centred for _, centred in batches])


def _is_best(totals: ByTree, centred: np.ndarray) -> np.ndarray:
    """Whether each tree is best in each replicate. Copies tie, so cannot reject each other."""
    sums = totals[None] + centred
    return sums > sums.max(axis=1, keepdims=True) - 10 * _TIE


def _wins(totals: ByTree, centred: np.ndarray) -> ByTree:
    return _is_best(totals, centred).mean(axis=0)


def _unbiased(shares: Float[np.ndarray, " scale"], count: int) -> float:
    """The AU p-value. A share's z-score is `distance * sqrt(scale) + curvature / sqrt(scale)`."""
    from scipy import special

    tells = (shares * count >= 2) & ((1 - shares) * count >= 2)
    if tells.sum() < 3:
        return float(shares.mean())
    shares, roots = shares[tells], np.sqrt(_SCALES[tells])
    scores = -special.ndtri(shares)
    weights = np.exp(-(scores**2) / 2) / np.sqrt(shares * (1 - shares))
    terms = np.stack([roots, 1 / roots], axis=1) * weights[:, None]
    distance, curvature = np.linalg.lstsq(terms, scores * weights)[0]
    return float(special.ndtr(curvature - distance))
