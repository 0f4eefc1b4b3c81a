"""FEL (Kosakovsky Pond and Frost 2005) and MEME (Murrell et al. 2012): a test for each site.

A site has its own synonymous rate alpha and nonsynonymous rates beta, on the baseline's times. All
sites are scored together on a grid of these, and each then climbs from its best point.
"""

import abc
import functools
import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from phylojax._analysis.selection import statistics
from phylojax._analysis.selection.baseline import Baseline
from phylojax._analysis.selection.coordinates import (
    Peak,
    climb,
    fraction,
    highest,
    of_fraction,
    of_rate,
    rate,
)
from phylojax._analysis.selection.eigensystems import Eigensystems, Mutation
from phylojax._analysis.selection.findings import Findings
from phylojax._data.alignment import Alignment
from phylojax._data.characters import states_shown
from phylojax._data.taxa import match
from phylojax._likelihood.likelihood import Likelihood
from phylojax._trees import fold, sweeps
from phylojax._util import hardware
from phylojax._util import progress as bars
from phylojax._util.jit import quick_jit

_FASTEST = 1e4  # times the gene's synonymous rate, as in HyPhy
_RATES = of_rate([0.01, 0.1, 0.4, 1, 2.5, 8, 40, 400])
_BACKGROUND_RATES = of_rate([0.02, 0.5, 4])
_TOLERANCE = 5e-5
_WORTH_OPTIMISING = 10_000  # patterns times branches times coordinates


class SiteRates(NamedTuple):
    """On a tested branch, the nonsynonymous rate is drawn from `betas` with these weights."""

    alpha: Float[Array, ""]
    betas: Float[Array, " class"]
    weights: Float[Array, " class"]


class AbstractSiteTest(eqx.Module):
    """A model of one site. Its null hypothesis is that the last beta equals alpha."""

    @abc.abstractmethod
    def rates(self, x: Float[Array, " coordinate"]) -> SiteRates:
        """The rates at some coordinates. The first is that of alpha, and the next of that beta."""

    @abc.abstractmethod
    def grid(self) -> list[Sequence[float]]:
        """The starting values of each coordinate."""

    @abc.abstractmethod
    def can_reject(self, rates: SiteRates) -> Any:
        """Whether these estimates lie on a side of the null hypothesis that is tested."""

    @abc.abstractmethod
    def p_values(self, statistic: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def columns(self, rates: SiteRates) -> dict[str, Any]:
        """The estimates of all sites, by heading."""


class FEL(AbstractSiteTest):
    def rates(self, x: Array) -> SiteRates:
        return SiteRates(rate(x[0], _FASTEST), rate(x[1:2], _FASTEST), jnp.ones(1))

    def grid(self) -> list[Sequence[float]]:
        return [_RATES, _RATES[:-1]]

    def can_reject(self, rates: SiteRates) -> Any:
        return True

    def p_values(self, statistic: np.ndarray) -> np.ndarray:
        return statistics.chi_square_mixture(statistic, [0, 1])

    def columns(self, rates: SiteRates) -> dict[str, Any]:
        return {"alpha": rates.alpha, "beta": rates.betas[:, 0]}


class MEME(AbstractSiteTest):
    def rates(self, x: Array) -> SiteRates:
        alpha, beta, weight = rate(x[0], _FASTEST), rate(x[1], _FASTEST), fraction(x[3])
        betas = jnp.stack([alpha * fraction(x[2]), beta])
        return SiteRates(alpha, betas, jnp.stack([1 - weight, weight]))

    def grid(self) -> list[Sequence[float]]:
        # These reach about as far as HyPhy's starts, so the two mostly climb the same peak.
        rates = of_rate([0.02, 0.4, 1.3, 4, 25]), of_rate([0.05, 0.5, 2, 6, 20])
        return [*rates, of_fraction([0.03, 0.7]), of_fraction([0.1, 0.3, 0.6, 0.95])]

    def can_reject(self, rates: SiteRates) -> Any:
        return (rates.betas[..., 1] > rates.alpha) & (rates.weights[..., 1] > 1e-6)

    def p_values(self, statistic: np.ndarray) -> np.ndarray:
        # As in HyPhy, a statistic of 0 has the p-value 2/3.
        return 2 / 3 * statistics.chi_square_mixture(statistic, [0, 0.45, 0.55])

    def columns(self, rates: SiteRates) -> dict[str, Any]:
        minus, plus = rates.betas.T
        columns = {"alpha": rates.alpha, "beta_minus": minus, "beta_plus": plus}
        return columns | {"weight_plus": rates.weights[:, 1]}


class _SharedBySites(NamedTuple):
    mutation: Mutation
    times: Float[Any, " branch"]
    is_tested: Bool[Any, " branch"] | None  # None if all are
    joins: fold.Joins


def _classes(
    test: AbstractSiteTest, gene: _SharedBySites, x: Array
) -> tuple[Eigensystems, Float[Array, "branch class"]]:
    """Branches that are not tested have a beta of their own, at the last coordinate."""
    alpha, betas, weights = test.rates(x)
    weights = jnp.broadcast_to(weights, (len(gene.times), len(weights)))
    if gene.is_tested is not None:
        betas, tested = jnp.append(betas, rate(x[-1], _FASTEST)), gene.is_tested[:, None]
        weights = jnp.hstack([weights * tested, ~tested])
    return gene.mutation.at(alpha[None], betas), weights


def _all_sites(
    test: AbstractSiteTest, gene: _SharedBySites, likelihood: Likelihood, grid: Array
) -> Array:
    def at(x: Array) -> Array:
        systems, weights = _classes(test, gene, x)
        matrices, root = systems.mixed(weights, gene.times), gene.mutation.frequencies
        return likelihood.from_transitions(matrices[:, None], root[None], by_site=True)

    return jax.lax.map(at, grid)


def _log_likelihood(
    tips: Bool[Array, "tip codon"],
    gene: _SharedBySites,
    test: AbstractSiteTest,
    x: Array,
    is_null: Array,
) -> Array:
    """Pruning for one site. A transition matrix would be used just once, so none is formed."""
    systems, weights = _classes(test, gene, x.at[1].set(jnp.where(is_null, x[0], x[1])))
    growth = weights[:, :, None] * jnp.expm1(gene.times[:, None, None] * systems.values[None])
    left, right = (jax.lax.collapse(x, 0, 2) for x in (systems.left, systems.right.mT))

    def lift(vector: Array, growth: Array) -> Array:
        return vector + (growth * (left @ vector)) @ right

    # A state is the vector at the upper end of a branch, with its logarithmic scale.
    def join(children: Any, growth: Array) -> tuple[Array, Array]:
        (one, one_scale), (other, other_scale) = children
        size = jax.lax.stop_gradient((one * other).max())
        return lift(one * other / size, growth), one_scale + other_scale + jnp.log(size)

    # No branch follows a join at the root or within a polytomy. The tips' states come last.
    nodes, steps = gene.joins.nodes, len(tips) - 1
    growth = (
        jnp.zeros((steps + len(tips), len(left))).at[nodes[:-1]].set(jax.lax.collapse(growth, 1))
    )
    at_tips = jax.vmap(lift)(tips.astype(float), growth[steps:]), jnp.zeros(len(tips))
    vectors, scales = sweeps.run(join, gene.joins.order, at_tips, growth[:steps])
    return jnp.log(vectors[nodes[-1]] @ gene.mutation.frequencies) + scales[nodes[-1]]


_with_gradient = jax.value_and_grad(_log_likelihood, argnums=3)


def _fit_site(
    function: Callable[[np.ndarray, np.bool_], Any],
    starts: Float[np.ndarray, "2 coordinate"],
    total_time: float,
) -> tuple[Peak, Peak]:
    """The null and the alternative."""

    def climbed(is_null: bool, x: np.ndarray) -> Peak:
        # The root of a Poisson mean has variance 1/4, and a third of changes are synonymous.
        exposure = np.ones(len(x))
        exposure[:2] += (
            total_time
            * np.array([1 if is_null else 1 / 3, 2 / 3])
            * np.cosh(x[:2].clip(-1, 1)) ** 2
        )
        widths = 0.5 / np.sqrt(exposure)
        peak = climb(lambda x: function(x, np.bool_(is_null)), x, widths, _TOLERANCE, window=0)
        peak.x[1] = peak.x[0 if is_null else 1]
        return peak

    null, alternative = climbed(True, starts[0]), climbed(False, starts[1])
    if alternative.value < null.value:
        alternative = highest(null, climbed(False, null.x))
    return null, alternative


def _starts(test: AbstractSiteTest, gene: _SharedBySites, likelihood: Likelihood) -> np.ndarray:
    """The best point of the grid for each site, under the null and under the alternative."""
    axes = test.grid() + ([] if gene.is_tested is None else [_BACKGROUND_RATES])
    null = np.array([(x, x, *rest) for x, *rest in itertools.product(_RATES, *axes[2:])])
    grid = np.vstack([null, list(itertools.product(*axes))])
    logs = np.nan_to_num(quick_jit(_all_sites, level=1)(test, gene, likelihood, grid), nan=-np.inf)
    return grid[np.stack([logs[: len(null)].argmax(axis=0), logs.argmax(axis=0)], axis=1)]


def at_each_site(
    test: AbstractSiteTest, alignment: Alignment, baseline: Baseline, progress: bool | None
) -> Findings:
    tree, is_tested = baseline.result.tree, baseline.is_tested
    joins = fold.joins(np.asarray(tree.parents), len(tree.names))
    gene = _SharedBySites(
        baseline.process, baseline.times, None if is_tested.all() else is_tested, joins
    )
    gene, varies = jax.device_put(gene), states_shown(alignment) > 1
    starts = _starts(test, gene, baseline.likelihood)[varies]
    codes = np.asarray(alignment.codes)[match(tree.names, alignment.names)][:, varies]
    _, firsts, patterns = np.unique(codes, axis=1, return_index=True, return_inverse=True)

    work = len(firsts) * len(tree.parents) * starts.shape[-1]
    compiled = quick_jit(_with_gradient, level=int(work > _WORTH_OPTIMISING))

    def fitted(site: int) -> tuple[Peak, Peak]:
        tips = alignment.alphabet.allowed[codes[:, site]]
        function = functools.partial(compiled, tips, gene, test)
        return _fit_site(function, starts[site], baseline.times.sum())

    pairs = [fitted(firsts[0])]  # this compiles
    with (
        ThreadPoolExecutor(hardware.cores()) as pool,
        bars.counter(progress, "Sites", len(firsts)) as bar,
    ):
        bar.update()
        for pair in pool.map(fitted, firsts[1:]):
            pairs.append(pair)
            bar.update()
    null, alternative = np.array([[peak.value for peak in pair] for pair in pairs])[patterns].T
    estimates = np.array([pair[1].x for pair in pairs])[patterns]
    rates = jax.device_get(quick_jit(_rates_at)(test, estimates))
    statistic = 2 * (alternative - null) * test.can_reject(rates)
    p_values = test.p_values(statistic)
    q_values = statistics.benjamini_hochberg(p_values)

    def by_site(values: np.ndarray, elsewhere: float) -> np.ndarray:
        column = np.full(len(varies), elsewhere, float)
        column[varies] = values
        return column

    sites = {name: by_site(x.round(6), np.nan) for name, x in test.columns(rates).items()}
    sites |= {"log_likelihood": by_site(alternative, np.nan)}
    sites |= {"statistic": by_site(statistic, 0)}
    sites |= {"p_value": by_site(p_values, 1), "q_value": by_site(q_values, 1)}
    by_set = np.atleast_1d(baseline.result.parameters["omega"])[::-1]
    omegas = dict(zip(["omega", "background_omega"], by_set, strict=False))
    return Findings(
        log_likelihood=baseline.result.log_likelihood,
        p_value=float(q_values.min()),
        parameters=omegas | {"exchangeabilities": baseline.result.parameters["exchangeabilities"]},
        lengths=tree.lengths,
        sites=sites,
        converged=baseline.result.converged and all(x.converged for pair in pairs for x in pair),
    )


def _rates_at(test: AbstractSiteTest, x: Float[Array, "site coordinate"]) -> SiteRates:
    return jax.vmap(test.rates)(x)
