"""aBSREL (Smith et al. 2015): a test for each branch, which has as many omegas as AICc supports.

A branch has a synonymous time, and a nonsynonymous time in each class. In all its classes but the
last, that is at most the synonymous time. The null hypothesis makes the last equal to it.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from phylojax._analysis.selection import statistics
from phylojax._analysis.selection.baseline import Baseline, exchangeabilities, mutation
from phylojax._analysis.selection.coordinates import (
    Coordinates,
    Peak,
    climb,
    fraction,
    highest,
    of_fraction,
    of_rate,
    off_zero,
    rate,
)
from phylojax._analysis.selection.eigensystems import Mutation
from phylojax._analysis.selection.findings import Findings, site_evidence
from phylojax._likelihood import partials
from phylojax._likelihood.likelihood import Likelihood, bound_to_matrices
from phylojax._models.codon import MG94REV
from phylojax._util import progress as bars
from phylojax._util.jit import quick_jit

_MOST_CLASSES = 5  # as in HyPhy
_LONGEST = 1e5  # a time at which any codon is forgotten
_ROUGH, _FINE = 5e-3, 1e-3  # tolerances, of one branch's fit and of the whole gene's
_NO_BRANCH = -1
_NO_LENGTH = 1e-8


class _Layout(NamedTuple):
    """The classes of all branches, in one list."""

    owners: Integer[np.ndarray, " class"]
    is_last: Bool[np.ndarray, " class"]

    @classmethod
    def of(cls, counts: Any) -> "_Layout":
        owners = np.repeat(np.arange(len(counts)), counts)
        return cls(owners, np.diff(owners, append=len(counts)) > 0)


class _Classes(NamedTuple):
    synonymous: Float[Array, " class"]
    nonsynonymous: Float[Array, " class"]
    weights: Float[Array, " class"]


def _classes(x: Coordinates, layout: _Layout, neutral: Any = _NO_BRANCH) -> _Classes:
    """The last class of the branch `neutral` has omega 1."""
    owners, times = layout.owners, rate(x["times"], _LONGEST)[layout.owners]
    last = jnp.where(owners == neutral, times, rate(x["betas"], _LONGEST))
    totals = jax.ops.segment_sum(x["weights"] ** 2, owners, len(x["times"]))
    others = times * fraction(x["betas"])
    return _Classes(
        times, jnp.where(layout.is_last, last, others), x["weights"] ** 2 / totals[owners]
    )


def _matrices(process: Mutation, classes: _Classes, layout: _Layout, branches: int) -> Array:
    each = process.at(classes.synonymous, classes.nonsynonymous).each()
    weighted = classes.weights[:, None, None] * each
    return jax.ops.segment_sum(weighted, layout.owners, branches, indices_are_sorted=True)


class _Gene(NamedTuple):
    likelihood: Likelihood
    codons: MG94REV


def _transitions(x: Coordinates, classes: _Classes, layout: _Layout, gene: _Gene) -> Any:
    process = mutation(gene.codons, x["bias"])
    return _matrices(process, classes, layout, len(x["times"]))[:, None], process.frequencies[None]


@jax.value_and_grad
def _with_gradient(x: Coordinates, layout: _Layout, neutral: Array, gene: _Gene) -> Array:
    given = _transitions(x, _classes(x, layout, neutral), layout, gene)
    return gene.likelihood.from_transitions(*given)


def _fit(x: Coordinates, layout: _Layout, neutral: int, baseline: Baseline, level: int = 1) -> Peak:
    """A null starts from the alternative's peak, and so needs few steps."""
    gene = _Gene(baseline.likelihood, baseline.codons)

    def function(x: Coordinates) -> Any:
        return quick_jit(_with_gradient, level)(x, layout, np.int32(neutral), gene)

    widths = baseline.widths(x) | _widths(x, layout, baseline.likelihood.n_sites)
    if neutral == _NO_BRANCH:
        return climb(function, off_zero(x, widths), widths, _FINE, 5)
    is_own = {"times": np.arange(len(x["times"])) == neutral, "bias": False}
    own = {name: widths[name] * is_own.get(name, layout.owners == neutral) for name in x}
    return climb(function, off_zero(x, own), widths, _ROUGH, 3)


def _widths(x: Coordinates, layout: _Layout, sites: int) -> Coordinates:
    """Each coordinate is about the root of a Poisson mean, whose count has variance 1/4."""
    times, last = np.sinh(x["times"]) ** 2, np.sinh(x["betas"].clip(-9, 9)) ** 2
    weights = x["weights"] ** 2 / np.bincount(layout.owners, x["weights"] ** 2)[layout.owners]
    exposure = np.where(layout.is_last, 1 / (1 + last), times[layout.owners]) * weights
    contrast = np.minimum(last[layout.is_last], 1)[layout.owners] / 2
    counts = {"times": 0.3 / (1 + times), "betas": 0.7 * exposure, "weights": contrast}
    return {name: 0.5 / np.sqrt(1 + sites * count) for name, count in counts.items()}


class _Ends(NamedTuple):
    """All the data but one branch: for each pattern, the vectors at its two ends, and a count."""

    above: Float[Array, "pattern codon"]
    below: Float[Array, "pattern codon"]
    counts: Float[Array, " pattern"]

    def likelihoods(self, matrix: Array) -> Array:
        """Relative to those of the matrix that the branch has now."""
        return jnp.where(self.counts > 0, ((self.above @ matrix) * self.below).sum(axis=1), 1)


def _ends(likelihood: Likelihood, matrices: Array, process: Mutation, branch: Array) -> _Ends:
    (bound,) = bound_to_matrices(likelihood, matrices, process.frequencies[None])
    above, below = partials.by_pattern(
        bound, lambda chunk: [x[branch, :, 0] for x in chunk.sides()[1:]]
    )
    return _Ends(above, below, bound.weights)


@functools.partial(jax.value_and_grad, has_aux=True)
def _gain(x: Coordinates, process: Mutation, ends: _Ends) -> Any:
    layout = _Layout.of([len(x["betas"])])
    matrix = _matrices(process, _classes(x, layout), layout, 1)[0]
    return ends.counts @ jnp.log(ends.likelihoods(matrix)), matrix


def _with_another_class(x: Coordinates, function: Callable[[Coordinates], Any]) -> Coordinates:
    """The best of some starts for one branch. The class that was last becomes a conserved one."""
    time, last = np.sinh(x["times"][0]) ** 2, np.sinh(x["betas"][-1]) ** 2
    size, starts = np.sqrt((x["weights"] ** 2).sum()), []
    for weight, factor in (0.4, 2), (0.1, 6), (0.02, 20), (0.005, 300):
        lower = of_fraction(min(0.5 * last / max(time, 1e-9), 0.8))
        higher = of_rate(min(factor * max(last, time), _LONGEST / 2))
        weights = np.append(x["weights"] / size * np.sqrt(1 - weight), np.sqrt(weight))
        starts.append(
            x | {"betas": np.append(x["betas"][:-1], [lower, higher]), "weights": weights}
        )
    return max(starts, key=lambda start: np.nan_to_num(function(start)[0], nan=-np.inf))


def _with_one_class(x: Coordinates, codons: MG94REV) -> tuple[Mutation, Array]:
    process, layout = mutation(codons, x["bias"]), _Layout.of([1] * len(x["times"]))
    return process, _matrices(process, _classes(x, layout), layout, len(x["times"]))


def _add_classes(
    simple: Peak, baseline: Baseline, order: list[int], track: Callable[[list[int]], Any]
) -> tuple[Coordinates, _Layout]:
    """Each branch in turn gains classes while AICc improves. All else is held meanwhile."""
    likelihood, x, count = baseline.likelihood, simple.x, len(baseline.times)
    process, matrices = quick_jit(_with_one_class)(x, baseline.codons)
    matrices = np.array(matrices[:, None])
    own = [{name: x[name][[k]] for name in ("times", "betas", "weights")} for k in range(count)]
    cells, parameters = likelihood.n_sites * likelihood.n_taxa, 2 * len(order) + 14

    def penalty(parameters: int) -> float:
        return cells * parameters / (cells - parameters - 1) if cells > parameters + 1 else np.inf

    for branch in track(order):
        ends, gained = quick_jit(_ends)(likelihood, matrices, process, np.int32(branch)), 0.0

        def function(x: Coordinates, ends: _Ends = ends) -> Any:
            (value, _), gradient = quick_jit(_gain)(x, process, ends)
            return value, gradient

        while (classes := len(own[branch]["betas"])) < _MOST_CLASSES:
            start = _with_another_class(own[branch], function)
            widths = _widths(start, _Layout.of([classes + 1]), likelihood.n_sites)
            peak = climb(function, off_zero(start, widths), widths, _ROUGH, 4)
            if not peak.value - gained > penalty(parameters + 2) - penalty(parameters):
                break
            own[branch], gained, parameters = peak.x, peak.value, parameters + 2
            matrices[branch, 0] = quick_jit(_gain)(peak.x, process, ends)[0][1]
    joined = jax.tree.map(lambda *x: np.concatenate(x), *own)
    return joined | {"bias": x["bias"]}, _Layout.of([len(x["betas"]) for x in own])


def absrel(baseline: Baseline, progress: bool | None) -> Findings:
    tree, count = baseline.result.tree, len(baseline.times)
    start = {"times": of_rate(baseline.times), "betas": of_rate(baseline.times * baseline.omegas)}
    start |= {"weights": np.ones(count), "bias": baseline.bias}
    simple = _fit(start, _Layout.of([1] * count), _NO_BRANCH, baseline, level=0)
    # An inner branch without length is no branch of the tree, so it is not counted or tested.
    exists = (np.arange(count) < len(tree.names)) | (np.asarray(tree.lengths) > _NO_LENGTH)
    order = [k for k in np.argsort(-np.asarray(tree.lengths)).tolist() if exists[k]]
    x, layout = _add_classes(simple, baseline, order, bars.tracker(progress, "Choosing classes"))
    full = _fit(x, layout, _NO_BRANCH, baseline)
    is_tested, nulls = baseline.is_tested & exists, {}
    classes = jax.device_get(quick_jit(_classes)(full.x, layout))
    is_selected = (classes.nonsynonymous > classes.synonymous + _NO_LENGTH) & layout.is_last
    candidates = [k for k in layout.owners[is_selected].tolist() if is_tested[k]]
    for branch in bars.tracker(progress, "Testing branches")(candidates):
        nulls[branch] = null = _fit(full.x, layout, branch, baseline)
        if null.value > full.value:  # so the alternative has a higher peak
            betas = np.where(
                layout.is_last & (layout.owners == branch), null.x["times"][branch], null.x["betas"]
            )
            full = null._replace(x=null.x | {"betas": betas})
            full = highest(full, _fit(full.x, layout, _NO_BRANCH, baseline))
    return _findings(full, nulls, layout, is_tested, baseline)


def _findings(
    full: Peak, nulls: dict[int, Peak], layout: _Layout, is_tested: np.ndarray, baseline: Baseline
) -> Findings:
    gene = _Gene(baseline.likelihood, baseline.codons)
    classes, lengths, logs = jax.device_get(quick_jit(_summary)(full.x, layout, is_tested, gene))
    statistic, p_values = np.where(is_tested, 0.0, np.nan), np.where(is_tested, 1.0, np.nan)
    for branch, null in nulls.items():
        statistic[branch] = 2 * (full.value - null.value)
        p_values[branch] = statistics.chi_square_mixture(statistic[branch], [0, 0.2, 0.3])
    corrected = p_values.copy()
    corrected[is_tested] = statistics.holm(p_values[is_tested])
    omegas = classes.nonsynonymous / np.maximum(
        classes.synonymous, 1e-10 * classes.nonsynonymous + 1e-300
    )
    ends = np.flatnonzero(layout.is_last)[:-1] + 1
    omegas, weights = (
        [x.tolist() for x in np.split(y, ends)] for y in (omegas.round(8), classes.weights)
    )
    return Findings(
        log_likelihood=full.value,
        p_value=float(np.min(corrected[is_tested], initial=1)),
        parameters={"exchangeabilities": exchangeabilities(full.x["bias"])},
        lengths=lengths,
        sites=site_evidence(*logs),
        branches={"omegas": omegas, "weights": weights, "statistic": statistic}
        | {"p_value": p_values, "corrected_p_value": corrected},
        converged=all(peak.converged for peak in [full, *nulls.values()]),
    )


def _summary(x: Coordinates, layout: _Layout, is_tested: Array, gene: _Gene) -> Any:
    """The estimates, the branch lengths, and the arguments of `site_evidence`."""
    classes, process = _classes(x, layout), mutation(gene.codons, x["bias"])
    is_selected = (classes.nonsynonymous > classes.synonymous) & is_tested[layout.owners]

    def sites(weights: Array) -> Array:
        given = _transitions(x, classes._replace(weights=weights), layout, gene)
        return gene.likelihood.from_transitions(*given, by_site=True)

    logs = jax.lax.map(sites, jnp.stack([classes.weights, classes.weights * ~is_selected]))
    share = process.mean_rate(0.0)
    lengths = classes.weights * (share * classes.synonymous + (1 - share) * classes.nonsynonymous)
    return classes, jax.ops.segment_sum(lengths, layout.owners, len(is_tested)), logs
