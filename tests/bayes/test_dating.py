import io
import re

import matplotlib
import numpy as np
import pytest

import phylojax as pj
from phylojax import bayes

from support.outbreaks import assert_mean, collapsed, outbreak

ALIGNMENT, TREE, DATES, HEIGHTS = outbreak()
SHORT = {"chains": 2, "draws": 400, "warmup": 120, "sample_topology": False}
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")


def assert_near(estimate, truth):
    assert np.all(abs(estimate.mean - truth) <= 4 * estimate.sd + 1e-9), (estimate, truth)


def unrooted(tree):
    """Without lengths too."""
    text = re.sub(r":[^,)]+", "", tree.newick())
    start = text.index("(", 1)
    depths = np.cumsum([(x == "(") - (x == ")") for x in text])
    end = start + np.argmax(depths[start:] == 1)
    return pj.parse_newick(text[:start] + text[start + 1 : end] + text[end + 1 :])


@pytest.mark.slow
def test_a_bare_topology_with_an_uncertain_date_and_a_trait_is_dated(tmp_path):
    clade = {name for name in TREE.names if TREE.common_ancestor(["t0", name]) < 2 * 14 - 6}
    hosts = {name: "bat" if name in clade else "pig" for name in TREE.names} | {"other": "bat"}
    with pytest.warns(pj.InputWarning, match="no trait.*'t0'"):
        found = bayes.date(
            ALIGNMENT,
            unrooted(TREE),
            DATES | {"t4": (2010, 2019), "t7": None},
            "K80",
            tree_prior="exponential",
            sample_topology=False,
            trait=pj.Alignment.from_traits({k: x for k, x in hosts.items() if k != "t0"}),
        )
    assert found.posterior.converged
    assert_near(found.clock_rate, 0.004)
    assert_near(found.root_date, 2020 - HEIGHTS[-1])
    assert_near(found.posterior["growth_rate"], 0)
    for tip in ("t4", "t7"):
        assert_near(found.posterior[f"date({tip})"], DATES[tip])
        assert found.posterior[f"date({tip})"].sd < 1.5
    bats = dict(zip(found.tree.names, found.trait["bat"], strict=False))
    assert bats.pop("t0") > 0.6
    assert bats == pytest.approx({name: float(name in clade) for name in bats})
    np.testing.assert_allclose(sum(found.trait.values()), 1)

    found.save(tmp_path / "run")
    again, texts = bayes.Dating.load(tmp_path / "run"), [io.StringIO(), io.StringIO()]
    found.write_nexus(texts[0])
    again.write_nexus(texts[1])
    assert texts[0].getvalue() == texts[1].getvalue()
    assert texts[0].getvalue().count('trait.set={"bat","pig"}') == 27
    matplotlib.use("agg")
    bars = pj.plot.time_tree(again).collections[0].get_segments()
    assert tuple(bars[-1][:, 0]) == pytest.approx((found.root_date.low, found.root_date.high))
    line = pj.plot.history(again).lines[0]
    size = np.median(found.posterior.draws["population_size"])
    assert (line.get_xdata()[0], line.get_ydata()[0]) == pytest.approx((2020, size), rel=1e-4)


@pytest.mark.slow
def test_a_local_clock_finds_a_fast_clade():
    marked = TREE.mark(["t0", "t3"], clade=True)
    data = outbreak(sites=4000, factors=np.where(marked.marks, 3, 1)).alignment
    found = bayes.date(data, marked, DATES, "K80", clock="local", **SHORT)
    assert_near(found.clock_rate, 0.004)
    assert_near(found.posterior["clock_factors"], 3)
    assert found.posterior["clock_factors"].low > 1.5


@pytest.mark.slow
def test_a_skyline_with_an_autocorrelated_clock_and_parts():
    found = bayes.date(
        ALIGNMENT,
        TREE,
        DATES | {"t5": None},
        "K80",
        partitions=pj.codon_positions(1500, "12,3"),
        clock="autocorrelated",
        tree_prior="birth-death-skyline",
        epochs=3,
        priors={"removal_rate": 0.5},
        **SHORT,
    )
    assert_near(found.posterior["mean_rate"], 0.004)
    assert_near(found.posterior.summary()["kappa[pos3]"], 4)
    assert found.posterior["part_rates"].mean @ [2 / 3, 1 / 3] == pytest.approx(1)
    assert found.posterior["removal_rate"][:2] == (0.5, 0)
    assert found.history.name == "reproduction_number"
    np.testing.assert_allclose(found.history.dates[:5], 2020 - 6.3 * np.array([0, 1, 1, 2, 2]))


@pytest.mark.slow
def test_undated_tips_take_a_calibration_or_a_rate(primates):
    alignment, tree = primates
    apes = bayes.Calibration(["Homo_sapiens", "Pan"], age=(6, 8))
    by_fossil = bayes.date(
        alignment, tree, model="K80", tree_prior="yule", calibrations=[apes], **SHORT
    )
    ages = by_fossil.posterior.draws["age(Homo_sapiens,Pan)"]
    assert 6 < ages.min() < 6.1
    assert 7.9 < ages.max() < 8
    options = {"tree_prior": "birth-death", "priors": {"clock_rate": 0.001}, "method": "svi"}
    by_rate = bayes.date(alignment, tree, model="K80", **options)
    assert by_rate.clock_rate[:4] == (0.001, 0, 0.001, 0.001)
    depths = [x.clock_rate.mean * -x.root_date.mean for x in (by_fossil, by_rate)]
    assert depths[0] == pytest.approx(depths[1], rel=0.05)


@pytest.mark.slow
def test_the_prior_alone_has_the_priors_moments():
    priors = {"clock_rate": "Gamma(4, 2000)", "population_size": 3.0}
    found = bayes.date(ALIGNMENT, TREE, model="K80", priors=priors, prior_only=True, **SHORT)
    assert found.predict(1)["sequences"][0].n_sites == ALIGNMENT.n_sites
    assert_mean(found.clock_rate, 0.002)
    assert_mean(found.posterior["root_height"], 2 * 3 * (1 - 1 / 14))
    assert not found.posterior.statistics["log_likelihood"].any()


@pytest.mark.filterwarnings("ignore::phylojax.InputWarning")
@pytest.mark.slow
def test_on_a_fixed_topology_polytomies_become_ladders():
    data = outbreak(seed=1, tips=30, sites=1000, rate=0.0003)
    tree = collapsed(pj.fit(data.alignment, data.tree, "K80").tree)
    assert len(tree.parents) < 45
    found = bayes.date(data.alignment, tree, data.dates, "K80", sample_topology=False)
    assert found.posterior.converged
    assert_near(found.clock_rate, 0.0003)
    assert (found.tree.lengths > 0).sum() == 58
    assert "Polytomies were resolved" in str(found)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dates": {f"x{k}": 2000 + k for k in range(14)}}, "14 of the 14 dates name no tip"),
        ({"dates": None}, "no dates.*calibration.*clock_rate"),
        ({"dates": dict.fromkeys(DATES, 2020)}, "no spread"),
        ({"dates": dict.fromkeys(DATES, (2019, 2020)) | {"t0": 2019.5}}, "no spread"),
        ({"calibrations": [bayes.Calibration("root", date=(2015, None))]}, "contradicts"),
        ({"clock": "lognormall"}, "Did you mean 'lognormal'"),
        ({"clock": "local"}, "marked branches"),
        ({"tree_prior": "yule"}, "tips of one time"),
        ({"epochs": 4}, "skygrid"),
        ({"epochs": 100_000, "tree_prior": "skygrid"}, "from 2 to 1,?000"),
        ({"monophyletic": ["t0", "t1"]}, "a list with the tips of each clade"),
        ({"monophyletic": [["t0", "t1"], ["t1", "t2"]]}, "No tree has both"),
        ({"monophyletic": [["t0", "t13"]], "sample_topology": False}, "lacks a clade"),
        ({"moves": 10, "sample_topology": False}, "this one is fixed"),
        ({"dates": {name: 2020 - x for name, x in DATES.items()}}, "run backwards.*--ages"),
        ({"priors": {"growth_rate": 1}}, "no such free parameter"),
        ({"priors": {"clock_rate": "Normal(1, 1)"}}, "clock_rate.*above 0"),
        ({"chain": 2}, "Did you mean 'chains'"),
        ({"clok": "strict"}, "Did you mean 'clock'"),
        ({"method": "svi", "warmup": 100}, "SVI has no option"),
        ({"trait": pj.Alignment.from_traits({"x": 1, "y": 2})}, "names no tip"),
    ],
)
def test_faults_are_errors_before_sampling(options, words):
    with pytest.raises(pj.InputError, match=words):
        bayes.date(ALIGNMENT, TREE, **({"dates": DATES, "model": "K80"} | options))


def test_a_new_root_may_not_turn_a_calibrated_or_marked_clade_inside_out():
    tree = pj.parse_newick("(a:1,b:1,(c:1,(d:4,e:2):2)Y:2);")
    truth = pj.parse_newick("((((a:1,b:2):2,c:1):2,d:2):1,e:1);")
    data = pj.simulate(truth, "JC", 5000, seed=0, lengths=0.01 * truth.lengths).alignment
    dates = {"a": 6, "b": 7, "c": 4, "d": 3, "e": 1}
    with pytest.raises(pj.InputError, match="inside the calibrated clade 'Y'"):
        bayes.date(data, tree, dates, "JC", calibrations=[bayes.Calibration("Y", age=(5, 9))])
    marked, rate = tree.mark(["c", "e"], clade=True), {"clock_rate": 0.01}
    with pytest.raises(pj.InputWarning, match="among the marked branches"):
        bayes.date(data, marked, dates, "JC", clock="local", priors=rate)


def test_least_ages_alone_bring_a_warning():
    with pytest.raises(pj.InputWarning, match="priors alone"):
        bayes.date(ALIGNMENT, TREE, calibrations=[bayes.Calibration("root", age=(3, None))])


def test_shuffled_dates_bring_a_warning():
    shuffled = dict(
        zip(DATES, np.random.default_rng(1).permutation([*DATES.values()]), strict=True)
    )
    with pytest.raises(pj.InputWarning, match="little temporal signal"):
        bayes.date(ALIGNMENT, TREE, shuffled, "K80")
