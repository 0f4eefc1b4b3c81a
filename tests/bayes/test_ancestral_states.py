"""The sampler for outbreaks, which keeps the states at all nodes."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from jax.scipy.linalg import expm
from numpy.testing import assert_allclose
from numpyro.distributions import LogNormal

import phylojax as pj
from phylojax import bayes
from phylojax._engine.native import library
from phylojax._likelihood import histories

from support import time_trees
from support.outbreaks import genealogy

pytestmark = [
    pytest.mark.skipif(not library.load().target, reason="the native engine is not built"),
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
]
NAMES, AGES = list("abcde"), [0, 0, 0.3, 0.5, 0.9]
START = pj.Tree(NAMES, [5, 5, 6, 7, 8, 6, 7, 8])
ROWS = ["AAGCTN?CA", "AGGCTCACA", "GGGTTCRCA", "GA?TTTGCA", "AAGCATG?A"]
SAMPLE = Path(__file__).parents[1] / "support/data/outbreak-2.npz"
FREQUENCIES = np.array([0.4, 0.2, 0.3, 0.1])


@pytest.mark.parametrize(("states", "classes", "epochs"), [(4, 1, 1), (4, 3, 1), (6, 2, 3)])
def test_the_probability_of_a_history_and_its_gradient(states, classes, epochs):
    rng, sites = np.random.default_rng(states + classes), 30
    parents = genealogy(rng, np.zeros(7), 1.0)[0].parents
    at_nodes = np.tile(rng.integers(states, size=sites), (13, 1))
    for node in reversed(range(12)):
        changed = rng.random(sites) < 0.05
        at_nodes[node] = np.where(
            changed, rng.integers(states, size=sites), at_nodes[parents[node]]
        )
    branch, site = np.nonzero(at_nodes[:-1] != at_nodes[parents])
    changes = np.c_[branch, site, at_nodes[parents[branch], site], at_nodes[branch, site]]
    history = histories.StateHistory(
        at_nodes[-1].astype(np.uint8), np.r_[changes, [[-1] * 4]].astype(np.int32)
    )
    observed = histories.Observed(
        at_nodes[:7].astype(np.uint8), np.arange(sites, dtype=np.int32), np.eye(states)
    )
    lengths = 10 ** rng.uniform(-5, 1, (epochs, 12))
    lengths[0, :4] *= epochs == 1
    is_near = abs(np.subtract.outer(range(states), range(states))) == 1
    rates = rng.random((classes, epochs, states, states))
    rates *= is_near if states > 4 else 1 - np.eye(states)
    evolution = histories.Evolution(rates, rng.random((classes, states)), lengths)

    def plain(evolution):
        rates, root, lengths = evolution
        generators = rates - rates.sum(axis=-1, keepdims=True) * np.eye(states)[None, None]
        each = expm(generators[:, :, None] * lengths[None, :, :, None, None])
        whole = each[:, 0]
        for epoch in range(1, epochs):
            whole = each[:, epoch] @ whole
        chances = whole[:, np.arange(12)[:, None], at_nodes[parents], at_nodes[:-1]].prod(axis=1)
        return jnp.log((chances * root[:, at_nodes[-1]]).sum(axis=0)).sum()

    own = jax.jit(jax.value_and_grad(histories.log_probability, 3))
    (value, by), (expected, by_plain) = (
        own(parents, observed, history, evolution),
        jax.jit(jax.value_and_grad(plain))(evolution),
    )
    assert_allclose(value, expected, rtol=1e-9)
    for given, found, wanted in zip(evolution, by, by_plain, strict=True):
        assert_allclose(found * given, wanted * given, rtol=1e-6, atol=1e-7)


def hky():
    generator = np.array([[0, 1, 4, 1], [1, 0, 1, 4], [4, 1, 0, 1], [1, 4, 1, 0]]) * FREQUENCIES
    generator = generator / (FREQUENCIES @ generator).sum()
    return generator - np.diag(generator.sum(axis=1))


def vectors_of(rows):
    sets = {"R": "AG", "N": "ACGT", "?": "ACGT"}
    return np.array([[[x in sets.get(y, y) for x in "ACGT"] for y in row] for row in rows], float)


def sampled(prior, rows=ROWS, clock=bayes.strict_clock, more=None, draws=5000, **kept):
    data = pj.Alignment(dict(zip(NAMES, rows, strict=True)), "dna")
    likelihood = pj.Likelihood(data, START)
    start = bayes.TimeTree(START, dict(zip(NAMES, -np.array(AGES), strict=True)))
    sites = pj.Model(pj.HKY(4.0, FREQUENCIES), pj.FreeRates(rates=[0.4, 1.6], weights=[0.5, 0.5]))

    def model():
        timetree = bayes.sample_topology(start, **kept)
        heights = numpyro.sample("heights", prior(timetree))
        own = likelihood.with_tree(timetree.tree)
        numpyro.sample("y", bayes.Phylo(own, sites, clock(timetree, heights, 0.3)), obs=data)
        if more:
            more(timetree, heights)

    return bayes.mcmc(model, ancestral_states=True, chains=1, draws=draws, moves=200).posterior


def sequences(parents, lengths, rows=ROWS):
    return time_trees.pruning(parents, lengths, vectors_of(rows), hky(), FREQUENCIES, [0.4, 1.6])


def durations(parents, heights):
    return heights[:, parents] - heights[:, :-1]


@pytest.mark.slow
def test_five_tips_match_enumeration():
    def log_density(parents, heights):
        likelihood = sequences(parents, 0.3 * durations(parents, heights))
        return time_trees.coalescent(heights, 1.5, 0.7) + likelihood

    found = sampled(lambda timetree: bayes.ExponentialCoalescent(timetree, 1.5, 0.7))
    time_trees.assert_matches(found, time_trees.exact(AGES, log_density))
    assert found._arrays["ancestry.batch"] > 200  # the kernel's own model is right


@pytest.mark.slow
@pytest.mark.long("fast")
@pytest.mark.parametrize("rate", [0.002, 0.6], ids=["slow", "fast"])
def test_a_clade_moves_between_homes_that_differ_where_it_has_no_data(rate):
    """At the slow rate, the states drawn for a and b would hold them beside c or beside d."""
    rows = ["GG????????"] * 2 + ["AAAAAAAA??", "AACCCCCCT?", "AA???????G"]

    def clock(timetree, heights, _):
        return bayes.strict_clock(timetree, heights, rate)

    def log_density(parents, heights):
        likelihood = sequences(parents, rate * durations(parents, heights), rows)
        return time_trees.coalescent(heights, 0.3) + likelihood

    found = sampled(lambda timetree: bayes.ConstantCoalescent(timetree, 0.3), rows, clock)
    time_trees.assert_matches(found, time_trees.exact(AGES, log_density))


@pytest.mark.verify
def test_a_clock_a_prior_and_a_factor_that_the_kernel_cannot_see_match_enumeration():
    def clock(timetree, heights, rate):
        return rate * timetree.durations(heights) * (0.3 + heights[timetree.tree.parents])

    def prior(timetree):
        return bayes.HeightDistribution(timetree, lambda x: -(timetree.durations(x) ** 2).sum())

    def sisters(timetree, heights):
        numpyro.factor("sisters", 1.5 * (timetree.tree.parents[0] == timetree.tree.parents[3]))

    def log_density(parents, heights):
        spans = durations(parents, heights)
        likelihood = sequences(parents, 0.3 * spans * (0.3 + heights[:, parents]))
        return likelihood - (spans**2).sum(axis=1) + 1.5 * (parents[0] == parents[3])

    found = sampled(prior, clock=clock, more=sisters, draws=20_000)
    time_trees.assert_matches(found, time_trees.exact(AGES, log_density))


@pytest.mark.verify
@pytest.mark.parametrize("name", ["constant", "birth-death", "clade"])
def test_without_data_each_prior_matches_enumeration(name):
    def prior(timetree):
        if name == "birth-death":
            return bayes.BirthDeath(timetree, 2.0, 1.0, 0.4, present_sampling=0.5)
        return bayes.ConstantCoalescent(timetree, 0.7)

    def log_density(parents, heights):
        if name == "birth-death":
            return time_trees.birth_death(parents, heights, 2.0, 0.6, 0.4, 0.5, removes=True)
        is_apart = name == "clade" and parents[0] != parents[1]
        return time_trees.coalescent(heights, 0.7) - 1000 * is_apart

    kept = {"clades": [["a", "b"]]} if name == "clade" else {}
    found = sampled(prior, ["??"] * 5, draws=20_000, **kept)
    time_trees.assert_matches(found, time_trees.exact(AGES, log_density))


@pytest.mark.verify
@pytest.mark.filterwarnings("ignore")
def test_a_trait_by_epoch_and_relaxed_rates_give_the_posterior_of_pruning():
    rng = np.random.default_rng(1)
    tree, heights = genealogy(rng, np.linspace(0, 2, 12), 1.0)
    data = pj.simulate(tree, "HKY{4}+FQ", 300, seed=0, lengths=0.01 * tree.lengths).alignment
    places = pj.Alignment.from_traits(dict(zip(tree.names, [*"ppqrqsttrpq", None], strict=True)))
    options = {"trait": places, "trait_predictors": {"near": rng.normal(size=(5, 5))}}
    options |= {"trait_epochs": [-0.7, -1.4], "clock": "lognormal", "trust_dates": True}
    options |= {"priors": {"clock_rate": LogNormal(-4.6, 0.5)}, "chains": 2, "draws": 2500}
    dates = dict(zip(tree.names, -heights[:12], strict=True))
    first, second = (
        bayes.date(data, None, dates, "K80+I", ancestral_states=x, **options) for x in (True, False)
    )
    for name, one in first.parameters.items():
        other = second.parameters[name]
        error = np.hypot(one.sd / one.ess**0.5, other.sd / other.ess**0.5)
        assert abs(one.mean - other.mean) < 4 * error, name
    shares = first.topologies.split_frequencies, second.topologies.split_frequencies
    assert max(abs(shares[0].get(x, 0) - shares[1].get(x, 0)) for x in shares[0] | shares[1]) < 0.05


def test_ancestral_states_are_refused_where_they_cannot_be_kept():
    data = pj.Alignment(dict(zip(NAMES, ROWS, strict=True)), "dna")
    likelihood, start = pj.Likelihood(data, START), bayes.TimeTree(START)

    def model():
        timetree = bayes.sample_topology(start)
        heights = numpyro.sample("heights", bayes.Yule(timetree, 1.0))
        phylo = bayes.Phylo(
            likelihood.with_tree(timetree.tree), pj.JC(), timetree.durations(heights)
        )
        numpyro.sample("y", phylo, obs=data)

    with pytest.raises(pj.InputError, match="without coupled chains"):
        bayes.mcmc(model, ancestral_states=True, coupled=2)


def outbreak_run(**options):
    data = pj.Alignment(dict(zip(NAMES, ROWS, strict=True)), "dna")
    dates, places = (
        dict(zip(NAMES, -np.array(AGES), strict=True)),
        dict(zip(NAMES, "ppqrq", strict=True)),
    )
    options |= {"trait": pj.Alignment.from_traits(places), "priors": {"clock_rate": 0.3}}
    options |= {"sample_topology": True, "ancestral_states": True, "chains": 1, "warmup": 20}
    return bayes.date(data, START, dates, "JC", **options)


def test_a_saved_run_has_its_moves():
    stored = bayes.Dating.load(SAMPLE)
    assert stored.trait_moves.counts.shape == (20, 3, 3)
    assert stored.trait_moves.counts.sum() > 2  # three places take two moves
    assert len(list(stored.topologies.trees())) == 8
    assert "ancestors' sequences were sampled" in str(stored)


@pytest.mark.slow
@pytest.mark.long("large")
@pytest.mark.parametrize("size", ["small", "large"])
def test_a_saved_run_with_ancestral_states_can_be_extended(size, monkeypatch):
    """Never replace this file. A change to the format or the sampler's state must migrate it."""
    if size == "large":  # it keeps its own tuning, which is not the default of a large tree
        monkeypatch.setitem(bayes.date.__globals__, "TIPS_PER_TRAJECTORY", 4)
    stored = bayes.Dating.load(SAMPLE)
    longer = outbreak_run(draws=12, resume=stored).posterior
    for name, draws in stored.posterior.draws.items():
        np.testing.assert_array_equal(longer.draws[name][:, :8], draws)
    assert len(np.unique(longer.draws["root_height"])) > 8
