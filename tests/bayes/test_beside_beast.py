"""Beside long runs of BEAST 1.10.4."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro.distributions import Exponential, LogNormal
from scipy import stats

import phylojax as pj
from phylojax import bayes
from phylojax.bayes._inference.posterior import estimate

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
    found = bayes.date(*flu[0], priors=PRIORS, gamma_medians=True, sample_topology=False)
    assert found.posterior.converged
    summary = found.posterior.summary()
    for name, expected in flu[1]["posterior"].items():
        own = f"frequencies[{name[-1]}]" if "frequency" in name else name.removeprefix("gamma_")
        assert_same(summary[own], expected)
    for node in flu[1]["node_heights"]:
        assert_same(summary[f"heights[{found.tree.common_ancestor(node['ancestor_of'])}]"], node)


@pytest.mark.verify
def test_a_free_topology(flu):
    (alignment, tree, dates), path = flu[0], Path(__file__).parents[1] / "support/data"
    expected = json.loads((path / "beast_topologies.json").read_text())
    found = bayes.date(
        alignment, None, dates, priors=PRIORS, gamma_medians=True, target_error=0.015
    )
    assert found.converged
    for name, of_beast in expected["parameters"].items():
        assert_same(found.posterior[name], of_beast)
    own = {
        f"{sum(1 << tree.names.index(tip) for tip in tips):x}": share
        for tips, share in found.topologies.split_frequencies.items()
    }
    gap = max(abs(own.get(x, 0) - expected["clades"].get(x, 0)) for x in own | expected["clades"])
    print(f"Clades' frequencies differ by at most {gap:.3f}.")
    assert gap < 0.05


@pytest.mark.slow
def test_gamma_means_by_svi(flu):
    found = bayes.date(*flu[0], priors=PRIORS, method="svi", sample_topology=False).posterior
    assert found.converged
    for name, expected in flu[1]["checks"][1]["posterior"].items():
        own = found[name.removeprefix("gamma_")]
        assert own.mean == pytest.approx(expected["mean"], abs=0.3 * expected["sd"])
        assert own.sd == pytest.approx(expected["sd"], rel=0.25)


@pytest.mark.verify
def test_a_skygrid(flu):
    priors = PRIORS | {"population_size": LogNormal(2, 100), "population_step": LogNormal(-1, 0.5)}
    options = {"tree_prior": "skygrid", "epochs": 10, "cutoff": 18, "gamma_medians": True}
    found = bayes.date(*flu[0], priors=priors, sample_topology=False, **options).posterior
    assert found.converged
    logs = np.log(found.draws["population_sizes"])
    draws = found.draws | {f"log_size_{k}": logs[..., k] for k in range(10)}
    for name, expected in OWN_RUNS["skygrid"].items():
        assert_same(estimate(draws[name], is_chain=True), expected)


@pytest.mark.verify
def test_the_default_skygrid_converges(flu):
    found = bayes.date(*flu[0], tree_prior="skygrid")
    print(found)
    assert found.converged
    assert found.posterior.min_ess >= 400


@pytest.mark.verify
@pytest.mark.filterwarnings("ignore::phylojax.InputWarning")
def test_the_default_skygrid_through_a_bottleneck():
    """Both sample the root. BEAST's draws are weighted from its priors to our defaults."""
    beast = SimpleNamespace(**runpy.run_path(Path(__file__).parents[2] / "benchmarks/beast.py"))
    if not beast.is_installed():
        pytest.skip("it needs Debian's beast-mcmc")
    dates = {f"t{k}": 2020 - age for k, age in enumerate(np.linspace(0, 9, 50))}
    truth = bayes.simulate_coalescent(dates, [20, 0.2], [5.0], seed=1).tree
    data = pj.simulate(truth, "HKY{4}+FQ", 1500, seed=0, lengths=0.002 * truth.lengths).alignment
    ours = bayes.date(data, truth.unroot(), dates, tree_prior="skygrid", gamma_medians=True)
    print(ours)
    assert ours.converged
    notes = ours.posterior.notes
    options = {"cutoff": notes["changes"][-1], "log_precision": -1, "sample_topology": True}
    states = 14_000_000  # BEAST mixes slowly in the epoch of the bottleneck
    xml = beast.analysis(data, truth, dates, states, tree_prior="skygrid", rate=0.002, **options)
    peer = {name: x[len(x) // 10 :] for name, x in beast.run(xml).columns.items()}
    sizes = np.stack([peer[f"log_sizes{k + 1}"] for k in range(10)], axis=1)
    rate, precision = np.log(peer["clock_rate"]), np.log(peer["precision"])
    step = np.exp(-precision / 2)
    logs = stats.norm.logpdf(sizes.mean(axis=1), np.log(notes["depth"]), 4)
    logs += stats.norm.logpdf(rate, np.log(notes["rate"]), 4) - stats.norm.logpdf(rate, -6, 2)
    logs += np.log(step) - 2 * step - stats.norm.logpdf(precision, -1, 1)
    weights = np.exp(logs) / np.exp(logs).mean()

    draws = ours.posterior.draws
    pairs = [(draws[name], peer[name]) for name in ("clock_rate", "root_height", "tree_length")]
    pairs += [(np.log(draws["population_sizes"][..., k]), sizes[:, k]) for k in range(10)]
    assert np.ptp(sizes.mean(axis=0)) > np.log(20)
    for own, other in pairs:
        mean = np.average(other, weights=weights)
        error = estimate((weights * (other - mean))[None], is_chain=True)
        sd = np.average((other - mean) ** 2, weights=weights) ** 0.5
        found, expected = estimate(own, is_chain=True), {"mean": mean, "sd": sd}
        print(f"{found.mean:.4g} +/- {found.sd:.2g}, BEAST {mean:.4g} +/- {sd:.2g}")
        assert_same(found, expected | {"mcse": error.sd / np.sqrt(error.ess)})


@pytest.mark.verify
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

    # rate_sd has a long tail, so its standard deviation needs many draws.
    found = bayes.nuts(model, init={"rate_sd": 0.002}, target_ess=4000)
    print(found)
    assert found.converged
    for name, expected in OWN_RUNS["lognormal"].items():
        assert_same(found[name], expected)
