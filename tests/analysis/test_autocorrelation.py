import itertools
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import phylojax as pj
from phylojax._analysis.autocorrelation import transitions

# From baseml 4.9j on the primates example, with model = 1, kappa = 8, alpha = 0.4, cleandata = 0,
# fix_kappa = fix_alpha = fix_rho = 1, fix_blength = 2 and RateAncestor = 1. Its rates are given
# only the sites so far, so just the last is comparable.
BASEML = json.loads((Path(__file__).parents[1] / "support/data/baseml.json").read_text())


def model(kappa=8.0, shape=0.4, categories=4):
    return pj.Model(pj.K80(kappa), pj.Gamma(shape, categories))


@pytest.fixture(scope="module")
def problem(primates):
    alignment, tree = primates
    return pj.Likelihood(alignment, tree), tree.lengths


def by_quadrature(rho, count):
    """Integrates the chance of the second interval over the first variable."""
    cuts, spread = stats.norm.ppf(np.linspace(0, 1, count + 1)), np.sqrt((1 - rho) * (1 + rho))

    def cell(first, second):
        def density(x):
            low, high = (np.array(second) - rho * x) / spread
            low, high = (-high, -low) if low > 0 else (low, high)
            return np.exp(-x * x / 2) * (special.ndtr(high) - special.ndtr(low))

        low, high = np.clip(first, -12, 12)
        near = np.geomspace(1e-6, 0.1, 6)
        return integrate.quad(
            density, low, high, points=[*(low + near), *(high - near)], epsabs=0, epsrel=1e-11
        )[0]

    spans = list(itertools.pairwise(cuts))
    return np.array([[cell(a, b) for b in spans] for a in spans]) * count / np.sqrt(2 * np.pi)


@pytest.mark.parametrize("run", BASEML, ids=lambda run: str(run["rho"]))
def test_it_matches_baseml(problem, run):
    """baseml's normal quantiles are off by up to 1.5e-8, which moves its value by up to 8e-6."""
    likelihood, lengths = problem
    found = pj.autocorrelated_rates(likelihood, model(categories=run["ncatG"]), lengths, run["rho"])
    assert_allclose(found.log_likelihood, run["log_likelihood"], rtol=0, atol=1e-5)
    assert_allclose(found.rates[-1], run["last_rate"], rtol=0, atol=5e-4)


@pytest.mark.parametrize("rho", [-0.9999, -0.5, 0.01, 0.9, 0.999, 1 - 1e-8])
def test_even_the_rarest_transitions_are_accurate(rho):
    found = jax.jit(transitions, static_argnums=1)(rho, 5)
    assert_allclose(found, by_quadrature(rho, 5), rtol=1e-9, atol=1e-300)


def test_without_correlation_it_is_the_gamma_model(problem):
    likelihood, lengths = problem
    found = pj.autocorrelated_rates(likelihood, model(), lengths, 0)
    expected = pj.site_posteriors(likelihood, model(), lengths)
    assert_allclose(found.log_likelihood, expected.log_likelihoods.sum(), rtol=1e-12)
    assert_allclose(found.categories, expected.categories, atol=1e-11)
    assert_allclose(found.rates, expected.rates, rtol=1e-11)
    assert list(found.to_pandas()) == ["rate", *(f"category_{k}" for k in range(4))]


def test_posteriors_equal_a_plain_forward_and_backward_pass(problem):
    likelihood, lengths = problem
    rates, moves = np.asarray(model().rates.category_rates), by_quadrature(0.8, 4)
    emissions = np.exp([likelihood.sites(pj.K80(8.0), lengths * rate) for rate in rates]).T

    def before(emissions):  # the chain is reversible
        rows = [np.ones(4)]
        for row in emissions[:-1]:
            rows.append((rows[-1] * row) @ moves / (rows[-1] @ row))
        return np.array(rows)

    expected = before(emissions) * emissions * before(emissions[::-1])[::-1]
    expected /= expected.sum(axis=1, keepdims=True)
    found = pj.autocorrelated_rates(likelihood, model(), lengths, 0.8)
    assert_allclose(found.categories, expected, atol=1e-10)
    assert_allclose(found.rates, expected @ rates, rtol=1e-9)


def score(free, likelihood, lengths):
    kappa, shape, stretch, rho = free
    found = pj.autocorrelated_rates(likelihood, model(kappa, shape), lengths * stretch, rho)
    return found.log_likelihood


value_and_slopes = jax.jit(jax.value_and_grad(score))


@pytest.mark.parametrize("rho", [-0.7, 0.0, 0.5, 0.999])
def test_gradients_equal_finite_differences(problem, rho):
    free = np.array([8.0, 0.4, 1.0, rho])
    steps = np.diag([1e-4, 1e-5, 1e-5, 1e-4 * (1 - abs(rho))])
    expected = [
        (score(free + step, *problem) - score(free - step, *problem)) / (2 * step.sum())
        for step in steps
    ]
    assert_allclose(value_and_slopes(free, *problem)[1], expected, rtol=1e-6)


@pytest.mark.parametrize("free", [[8, 0.4, 1, 1], [8, 0.4, 1, -1.5], [8, -0.4, 1, 0.5]])
def test_invalid_values_give_nan_inside_jit(problem, free):
    assert np.isnan(value_and_slopes(np.array(free, float), *problem)[0])


@pytest.mark.parametrize(
    ("given", "rho", "message"),
    [
        (model(), 1, "above -1 and below 1"),
        (model(), [0.1, 0.2], "one number"),
        (pj.JC(), 0.5, "Gamma rates"),
        (pj.Model(pj.JC(), pj.Gamma(), invariant=0.1), 0.5, r"\+I"),
    ],
)
def test_bad_input_is_refused(problem, given, rho, message):
    with pytest.raises(pj.InputError, match=message):
        pj.autocorrelated_rates(problem[0], given, problem[1], rho)
