"""Influenza, beside long runs of BEAST 1.10.4."""

import functools
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro.distributions import Exponential, LogNormal

import phylojax as pj
from phylojax import bayes
from phylojax.bayes._posterior import estimate

from support.outbreaks import assert_mean

PRIORS = {"clock_rate": LogNormal(-6, 2), "population_size": LogNormal(2, 2)}
OWN_RUNS = json.loads((Path(__file__).parents[1] / "support/data/beast.json").read_text())


@pytest.fixture(scope="module")
def flu(large_data):
    case = json.loads((large_data / "reference/posteriors.json").read_text())["cases"][0]
    alignment, tree, dates = (large_data / case[x] for x in ("alignment", "tree", "dates"))
    rows = pj.read_alignment(alignment).to_dict()
    alignment = pj.Alignment({name: row.replace("R", "N") for name, row in rows.items()})
    return (alignment, pj.read_tree(tree), pj.read_dates(dates)), case


def assert_same(found, expected):
    assert_mean(found, expected["mean"], expected["mcse"])
    assert found.sd == pytest.approx(expected["sd"], rel=0.15)


def test_the_densities_at_a_fixed_point(flu):
    (alignment, tree, dates), point = flu[0], flu[1]["fixed_point"]
    timetree, heights = bayes.TimeTree(tree, dates), np.zeros(137)
    heights[:69] = [1998 - dates[name] for name in tree.names]
    for node, parent in enumerate(tree.parents):
        heights[parent] = heights[node] + tree.lengths[node]
    model = pj.Model(pj.HKY(5.0, point["frequencies"]), pj.Gamma(0.5, median=True))
    lengths = bayes.strict_clock(timetree, heights, 0.005)
    found = [
        bayes.ConstantCoalescent(timetree, 5.0).log_prob(heights),
        bayes.Phylo(pj.Likelihood(alignment, tree), model, lengths).log_prob(alignment),
    ]
    wanted = [point["coalescent_log_density"], point["log_likelihood"]]
    np.testing.assert_allclose(found, wanted, rtol=0, atol=point["tolerance"])


@pytest.mark.slow
def test_a_strict_clock(flu):
    found = bayes.date(*flu[0], priors=PRIORS, gamma_medians=True)
    assert found.posterior.converged
    summary = found.posterior.summary()
    for name, expected in flu[1]["posterior"].items():
        own = f"frequencies[{name[-1]}]" if "frequency" in name else name.removeprefix("gamma_")
        assert_same(summary[own], expected)
    for node in flu[1]["node_heights"]:
        assert_same(summary[f"heights[{found.tree.common_ancestor(node['ancestor_of'])}]"], node)


@pytest.mark.slow
def test_gamma_means_by_svi(flu):
    found = bayes.date(*flu[0], priors=PRIORS, method="svi").posterior
    assert found.converged
    for name, expected in flu[1]["checks"][1]["posterior"].items():
        own = found[name.removeprefix("gamma_")]
        assert own.mean == pytest.approx(expected["mean"], abs=0.3 * expected["sd"])
        assert own.sd == pytest.approx(expected["sd"], rel=0.25)


@pytest.mark.slow
def test_a_skygrid(flu):
    priors = PRIORS | {"population_size": LogNormal(2, 100), "population_step": LogNormal(-1, 0.5)}
    options = {"tree_prior": "skygrid", "epochs": 10, "cutoff": 18, "gamma_medians": True}
    found = bayes.date(*flu[0], priors=priors, easing=0.05, **options).posterior
    assert found.converged
    timetree, samples = bayes.TimeTree(*flu[0][1:]), found.samples

    def log_weight(sizes, heights):
        prior = functools.partial(bayes.Skygrid, timetree, sizes, np.linspace(2, 18, 9))
        return prior(easing=0).log_prob(heights) - prior(easing=0.05).log_prob(heights)

    # Weighted, the draws are of BEAST's model, whose sizes jump. Easing itself must move little.
    weights = np.exp(jax.jit(jax.vmap(log_weight))(samples["population_sizes"], samples["heights"]))
    logs = np.log(found.draws["population_sizes"])
    draws = found.draws | {f"log_size_{k}": logs[..., k] for k in range(10)}
    for name, expected in OWN_RUNS["skygrid"].items():
        own = estimate(draws[name], is_chain=True)
        assert own.mean == pytest.approx(expected["mean"], abs=0.2 * expected["sd"])
        assert_same(own._replace(mean=np.average(draws[name].ravel(), weights=weights)), expected)


@pytest.mark.slow
def test_a_relaxed_clock(flu):
    """BEAST's prior is on the standard deviation of the rates, and not of their logs."""
    alignment, tree, dates = flu[0]
    timetree, likelihood = bayes.TimeTree(tree, dates), pj.Likelihood(alignment, tree)

    def model():
        rate, size = (numpyro.sample(name, prior) for name, prior in PRIORS.items())
        heights = numpyro.sample("heights", bayes.ConstantCoalescent(timetree, size))
        numpyro.deterministic("root_height", heights[-1])
        numpyro.deterministic("tree_length", timetree.durations(heights).sum())
        spread = jnp.sqrt(jnp.log1p((numpyro.sample("rate_sd", Exponential(3.0)) / rate) ** 2))
        lengths = bayes.lognormal_clock(timetree, heights, rate, spread)
        sites = bayes.sample_model(pj.Model(pj.HKY(), pj.Gamma(median=True)))
        numpyro.sample("y", bayes.Phylo(likelihood, sites, lengths), obs=alignment)

    found = bayes.nuts(model, init={"rate_sd": 0.002}, target_ess=400)
    assert found.converged
    for name, expected in OWN_RUNS["lognormal"].items():
        assert_same(found[name], expected)
