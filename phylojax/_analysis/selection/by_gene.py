"""BUSTED (Murrell et al. 2015) and RELAX (Wertheim et al. 2015): a test for the whole gene.

At each site and on each branch, omega is drawn anew from the three classes of the branch's set.
So a branch's transition matrix is the weighted sum of three.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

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
    proportions,
    rate,
)
from phylojax._analysis.selection.findings import Findings, site_evidence
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.codon import MG94REV
from phylojax._util.jit import quick_jit

_HIGHEST_OMEGA, _HIGHEST_K = 1e10, 50  # as in HyPhy
_ROUGH, _FINE = 0.05, 1e-3  # tolerances, for a start that may be dropped and for the best
_NEUTRAL = 1 + 1e-6  # an omega up to this is no positive selection


class Classes(NamedTuple):
    """Omega for each set of branches, the tested set first, and the synonymous rate of sites."""

    omegas: Float[Array, "set 3"]
    weights: Float[Array, "set 3"]
    site_rates: Float[Array, " category"]
    site_weights: Float[Array, " category"]


GeneModel = Callable[[Coordinates, Any], Classes]  # of the coordinates, and whether it is the null


def _busted(x: Coordinates, is_null: Any) -> Classes:
    """Two omegas are at most 1. On the tested branches the third is at least 1; in the null, 1."""
    third = rate(x["high"], _HIGHEST_OMEGA)
    third = third.at[0].set(jnp.where(is_null, 1, 1 + third[0]))
    slow, fast = fraction(x["site_rates"][0]), 1 + rate(x["site_rates"][1], 1e4)
    return Classes(
        jnp.column_stack([fraction(x["low"]), third]),
        proportions(x["weights"]),
        jnp.stack([slow, 1, fast]),
        proportions(x["site_weights"]),
    )


def _relax(x: Coordinates, is_null: Any) -> Classes:
    """The tested branches have the others' omegas to the power k. In the null, k is 1."""
    logs, k = jnp.append(-(x["low"] ** 2), x["high"] ** 2), rate(x["k"], _HIGHEST_K)
    logs = jnp.stack([jnp.where(is_null, 1, k) * logs, logs])
    omegas = jnp.exp(jnp.minimum(logs, np.log(_HIGHEST_OMEGA)))
    return Classes(omegas, jnp.tile(proportions(x["weights"]), (2, 1)), jnp.ones(1), jnp.ones(1))


class _PartedGene(NamedTuple):
    likelihood: Likelihood
    codons: MG94REV
    sets: list[Integer[np.ndarray, " branch"]]
    order: Integer[np.ndarray, " branch"]  # the place of each branch among the sets


def _sites(x: Coordinates, classes: Classes, gene: _PartedGene, by_site: bool) -> Array:
    process, matrices = mutation(gene.codons, x["bias"]), []
    for omegas, weights, branches in zip(classes.omegas, classes.weights, gene.sets, strict=True):
        times = jnp.outer(x["times"][branches] ** 2, classes.site_rates)
        mixed = process.at(jnp.ones(1), omegas).mixed(weights[None], times.ravel())
        matrices.append(mixed.reshape(*times.shape, *mixed.shape[1:]))
    joined = jnp.concatenate(matrices)[gene.order] if len(matrices) > 1 else matrices[0]
    root = jnp.outer(classes.site_weights, process.frequencies)
    return gene.likelihood.from_transitions(joined, root, by_site=by_site)


@jax.value_and_grad
def _with_gradient(x: Coordinates, is_null: Array, gene: _PartedGene, model: GeneModel) -> Array:
    return _sites(x, model(x, is_null), gene, by_site=False)


class _Fits:
    """The best fits so far of a model and its null, to one gene."""

    def __init__(self, model: GeneModel, baseline: Baseline, report: Callable[[], Any]) -> None:
        self.model, self.baseline, self.report = model, baseline, report
        sets = [np.flatnonzero(x) for x in (baseline.is_tested, ~baseline.is_tested) if x.any()]
        order = np.argsort(np.concatenate(sets))
        self.gene = jax.device_put(_PartedGene(baseline.likelihood, baseline.codons, sets, order))
        self.best: dict[bool, Peak] = {}

    def start(self, **own: Any) -> Coordinates:
        common = {"times": self.baseline.times**0.5, "bias": self.baseline.bias}
        return common | {name: np.asarray(x, float) for name, x in own.items()}

    def _function(self, is_null: bool) -> Callable[[Coordinates], Any]:
        compiled = quick_jit(_with_gradient, level=1)
        return lambda x: compiled(x, np.bool_(is_null), self.gene, self.model)

    def climb(self, is_null: bool, x: Coordinates, tolerance: float = _ROUGH) -> Coordinates:
        widths = self.baseline.widths(x)
        # Branches of length 0 take many steps to return there, so only the last fits let them go.
        start = off_zero(x, widths) | ({"times": x["times"]} if tolerance == _ROUGH else {})
        peak = climb(self._function(is_null), start, widths, tolerance)
        self.best[is_null] = highest(peak, self.best.get(is_null, peak))
        self.report()
        return peak.x

    def likeliest(self, starts: list[Coordinates]) -> Coordinates:
        return max(starts, key=lambda x: np.nan_to_num(self._function(False)(x)[0], nan=-np.inf))

    def finish(self, within: Callable[[Coordinates], Coordinates]) -> None:
        """Refine both fits. `within` makes the null's coordinates those of an alternative."""
        self.climb(False, self.best[False].x, _FINE)
        self.climb(True, self.best[False].x)
        self.climb(True, self.best[True].x, _FINE)
        if (null := self.best[True]).value > self.best[False].value:
            self.best[False] = null._replace(x=within(null.x))
            self.climb(False, self.best[False].x, _FINE)

    def findings(self, chi_squares: list[float], **parameters: Any) -> Findings:
        null, alternative = self.best[True], self.best[False]
        classes, lengths, logs = jax.device_get(
            quick_jit(_summary)(null.x, alternative.x, self.gene, self.model)
        )
        order = np.argsort(classes.omegas, axis=1)
        for name, values in ("omegas", classes.omegas.round(8)), ("weights", classes.weights):
            by_set = np.take_along_axis(values, order, axis=1)
            parameters |= dict(zip([name, f"background_{name}"], by_set, strict=False))
        if len(rates := classes.site_rates) > 1:
            parameters["synonymous_rates"] = rates / (rates @ classes.site_weights)
            parameters["synonymous_weights"] = classes.site_weights
        statistic = 2 * (alternative.value - null.value)
        return Findings(
            log_likelihood=alternative.value,
            null_log_likelihood=null.value,
            p_value=float(statistics.chi_square_mixture(statistic, chi_squares)),
            parameters=parameters | {"exchangeabilities": exchangeabilities(alternative.x["bias"])},
            lengths=lengths,
            sites=site_evidence(*logs),
            converged=null.converged and alternative.converged,
        )


def _summary(null: Coordinates, x: Coordinates, gene: _PartedGene, model: GeneModel) -> Any:
    """The estimates, the branch lengths, and the arguments of `site_evidence`."""
    classes = model(x, False)
    unselected = classes._replace(
        weights=classes.weights.at[0].multiply(classes.omegas[0] <= _NEUTRAL)
    )
    cases = (x, classes), (x, unselected), (null, model(null, True))
    stacked = jax.tree.map(lambda *x: jnp.stack(x), *cases)
    logs = jax.lax.map(lambda case: _sites(case[0], case[1], gene, by_site=True), stacked)
    means = mutation(gene.codons, x["bias"]).mean_rate((classes.omegas * classes.weights).sum(1))
    speeds = jnp.repeat(means, np.array(list(map(len, gene.sets))))[gene.order]
    return classes, x["times"] ** 2 * speeds * (classes.site_rates @ classes.site_weights), logs


def _weights_with_mean(omegas: np.ndarray, mean: float) -> np.ndarray:
    """Of some usual weights, those that give the omegas about this mean."""
    usual = np.array([[0.9, 0.08, 0.02], [0.7, 0.25, 0.05], [0.45, 0.4, 0.15], [0.3, 0.4, 0.3]])
    return usual[abs(np.log(usual @ omegas / max(mean, 1e-3))).argmin()]


def busted(baseline: Baseline, report: Callable[[], Any]) -> Findings:
    """Fast sites can be due to omega or to the synonymous rate, so there are several peaks."""
    fits = _Fits(_busted, baseline, report)
    means = np.array([baseline.omegas[branches[0]] for branches in fits.gene.sets])
    low = np.outer(means.clip(0.01, 0.8) ** 0.5, [0.15, 0.9])
    weights = [
        _weights_with_mean(np.append(x, 3), mean) for x, mean in zip(low, means, strict=True)
    ]
    mild = fits.start(
        low=of_fraction(low),
        high=of_rate(np.full(len(means), 2)),
        weights=np.sqrt(weights),
        site_rates=[of_fraction(0.3), of_rate(1.5)],
        site_weights=np.sqrt([0.3, 0.5, 0.2]),
    )
    extreme = mild | {
        "high": of_rate(np.full(len(means), 30)),
        "weights": np.sqrt([[*x[:2], 0.03] for x in weights]),
        "site_rates": np.array([of_fraction(0.05), of_rate(9)]),
        "site_weights": np.sqrt([0.6, 0.37, 0.03]),
    }
    for start in mild, extreme:
        fits.climb(True, fits.climb(False, start))
    fits.climb(False, fits.likeliest(_with_rare_selection(fits.best[True].x)))
    fits.finish(lambda x: x | {"high": np.append(0, x["high"][1:])})
    return fits.findings([0, 0, 0.5])  # as in HyPhy, a statistic of 0 has the p-value 1/2


def _with_rare_selection(null: Coordinates) -> list[Coordinates]:
    """Starts at which the null's three classes are merged into two, to make room for a rare one."""
    omegas, weights = np.append(np.sin(null["low"][0]) ** 2, 1), null["weights"][0] ** 2
    order, starts = np.argsort(omegas), []
    omegas, weights = omegas[order], weights[order] / weights.sum() + 1e-9
    pair = slice(0, 2) if weights[0] < weights[2] else slice(1, 3)
    other = 2 if pair.start == 0 else 0
    low = np.average(omegas[pair], weights=weights[pair]), omegas[other]
    for omega, weight in [
        (3, 0.1),
        (10, 0.02),
        (30, 0.003),
        (300, 0.003),
        (300, 3e-4),
        (1e4, 3e-4),
    ]:
        x = {name: np.array(value) for name, value in null.items()}
        x["low"][0], x["high"][0] = of_fraction(low), of_rate(omega - 1)
        x["weights"][0] = np.sqrt([weights[pair].sum(), weights[other], weight])
        starts.append(x)
    return starts


def relax(baseline: Baseline, report: Callable[[], Any]) -> Findings:
    fits, mean = _Fits(_relax, baseline, report), baseline.omegas.mean()
    low = np.clip(mean, 0.01, 0.8) ** 0.5 * np.array([0.15, 0.9])
    weights = _weights_with_mean(np.append(low, 3), mean)
    start = fits.start(low=np.sqrt(-np.log(low)), high=1, weights=weights**0.5, k=of_rate(1))
    fits.climb(True, start)
    for x, k in itertools.product([fits.best[True].x, start], [0.4, 2.5]):
        fits.climb(False, x | {"k": of_rate(k)})
    fits.finish(lambda x: x | {"k": start["k"]})
    return fits.findings([0, 1], k=np.asarray(rate(fits.best[False].x["k"], _HIGHEST_K)))
