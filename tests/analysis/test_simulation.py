import collections
import itertools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import phylojax as pj

from support.problems import random_tree

SMALL = pj.parse_newick("((a:0.2,b:0.5):0.3 #1,c:0.4);")
TREE = random_tree(np.random.default_rng(0), 12, scale=0.25)
TREE = TREE.with_marks(np.arange(22) % 2)
UNEQUAL = [0.1, 0.2, 0.3, 0.4]
CODONS = pj.fix(pj.GY94(3.0, 0.3), "frequencies")
FOUR = pj.Mixture(
    pj.ByBranch(pj.HKY(2.0, UNEQUAL), kappa=[2, 9]), frequencies=[UNEQUAL, UNEQUAL[::-1]]
)


@pytest.mark.parametrize(
    "model",
    [
        pj.Model(FOUR, pj.Gamma(0.4), 0.3),
        pj.Model(
            pj.UNREST(np.arange(1.0, 13), UNEQUAL), pj.FreeRates([1, 3]), ascertainment="lewis"
        ),
    ],
    ids=["structured", "variable"],
)
def test_patterns_are_drawn_as_often_as_the_likelihood_says(model):
    drawn = pj.simulate(SMALL, model, 100_000, seed=0)
    counts = collections.Counter(zip(*drawn.alignment.to_dict().values(), strict=True))
    patterns = [
        x for x in itertools.product("ACGT", repeat=3) if model.invariant or len(set(x)) > 1
    ]
    every = pj.Alignment(dict(zip("abc", map("".join, zip(*patterns, strict=True)), strict=True)))
    chances = np.exp(pj.Likelihood(every, SMALL).sites(model, SMALL.lengths))
    assert stats.chisquare([counts[x] for x in patterns], 100_000 * chances).pvalue > 1e-3


def test_the_truth_behind_the_data_is_kept():
    model = pj.Model(pj.JC(), pj.Gamma(0.5), 0.2)
    drawn = pj.simulate(SMALL, model, 20_000, seed=1)
    assert_allclose(np.unique(drawn.rates), [0, *model.rates.category_rates / 0.8], rtol=1e-12)
    changed = np.asarray(drawn.ancestors[0] != drawn.ancestors[1])
    for rate in np.unique(drawn.rates):
        expected = 0.75 * -np.expm1(-0.4 * rate)
        assert abs(changed[drawn.rates == rate].mean() - expected) < 0.025


def test_it_repeats_from_a_seed_and_maps_over_keys_and_models():
    keys, kappas = jax.random.split(jax.random.key(0), 3), np.array([1.0, 5, 20])
    stack = jax.jit(jax.vmap(lambda k, x: pj.simulate(SMALL, pj.K80(x), 50, seed=k)))(keys, kappas)
    one = jax.tree.map(lambda x: x[2], stack).alignment
    assert one.to_dict() == pj.simulate(SMALL, pj.K80(20.0), 50, seed=keys[2]).alignment.to_dict()
    assert one.to_dict() != pj.simulate(SMALL, pj.K80(20.0), 50, seed=1).alignment.to_dict()


def test_each_site_is_drawn_from_its_own_profile():
    profiles = np.eye(4)[[0, 3, 3, 1]]
    drawn = pj.simulate(SMALL, pj.BySite(pj.F81(), frequencies=profiles), seed=0)
    assert set(drawn.alignment.to_dict().values()) == {"ATTC"}


FAMILIES = {
    "tied, gamma, invariant": (
        pj.Model(pj.TiedGTR("010232", [2, 5, 8, 1], UNEQUAL), pj.Gamma(1.5), 0.2),
        6000,
    ),
    "free rates": (pj.Model(pj.K80(4.0), pj.FreeRates([0.6, 0.4], [0.2, 2.2])), 4000),
    "unrestricted": (pj.UNREST([1, 4, 2, 3, 1, 6, 2, 1, 3, 1, 5, 1], UNEQUAL), 6000),
    "protein": (
        pj.Model(pj.Empirical("LG", np.arange(10, 30) / 390), pj.Gamma(0.7, median=True)),
        800,
    ),
    "gy94": (CODONS, 500),
    "mg94": (pj.MG94(3.0, 0.3, UNEQUAL, genetic_code=2), 500),
    "m2a": (pj.M2a(CODONS, [0.5, 0.3, 0.2], 0.1, 5.0), 1000),
    "m8": (pj.M8(CODONS, [0.8, 0.2], 0.4, 1.2, 5.0, categories=4), 1000),
    "branch-site": (pj.BranchSite(CODONS, [0.5, 0.3, 0.2], 0.1, 8.0), 1000),
    "branches": (pj.ByBranch(CODONS, omega=[0.1, 1.5]), 500),
    "mkv": (pj.Model(pj.Mk(3), pj.Gamma(1.0), ascertainment="lewis"), 3000),
    "trait": (pj.UNREST([3, 1, 0.5, 2, 4, 1]), 3000),
    "mixture": (pj.Mixture([pj.K80(8.0), pj.F81(UNEQUAL)], [0.3, 0.7]), 4000),
    "by site": (
        pj.fix(
            pj.BySite(pj.HKY(6.0), frequencies=np.random.default_rng(0).dirichlet([3] * 4, 400)),
            "frequencies",
        ),
        None,
    ),
    "parts": (
        pj.Partitioned(
            {"a": pj.K80(3.0), "b": pj.HKY(3.0, UNEQUAL), "c": pj.Mk(2)},
            [0.5, 1.5, 1],
            shared=["kappa"],
        ),
        1500,
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow
def test_a_fit_recovers_the_parameters_of_a_simulation(name):
    """From a start a long way off, it ends in the confidence region, and near each value."""
    truth, sites = FAMILIES[name]
    data = pj.simulate(TREE, truth, sites, seed=0).alignment
    wanted, rebuild = pj.unconstrain(truth)
    start = rebuild(jax.tree.map(lambda x: 0.3 * x - 0.5, wanted))
    result = pj.fit(data, TREE.with_lengths(TREE.lengths * np.nan), start)
    gain = result.log_likelihood - pj.log_likelihood(data, TREE, truth)
    assert result.converged
    assert 0 < 2 * gain < stats.chi2.isf(1e-3, result.n_parameters)
    assert_allclose(result.tree.lengths.sum(), TREE.lengths.sum(), rtol=0.15)
    found = pj.unconstrain(result.model)[0]
    for key, values in wanted.items():
        assert_allclose(found[key], values, atol=0.6, err_msg=key)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pj.simulate(SMALL, "JC", seed=0), "n_sites"),
        (lambda: pj.simulate(SMALL, "JC", 5, seed="a"), "seed"),
        (lambda: pj.simulate(SMALL, "JC", 5, seed=0, alphabet="protein"), "4 states"),
        (lambda: pj.simulate(pj.parse_newick("(a,b);"), "JC", 5, seed=0), "no branch lengths"),
        (lambda: pj.simulate(pj.parse_newick("(a:0,b:0);"), "JC+ASC", 5, seed=0), "variable sites"),
    ],
)
def test_bad_requests_are_explained(make, message):
    with pytest.raises(pj.InputError, match=message):
        make()
