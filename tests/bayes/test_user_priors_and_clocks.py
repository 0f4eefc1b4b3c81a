"""Tree priors and clocks that a user writes for `date`."""

import io
import subprocess
import sys

import jax.numpy as jnp
import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import Exponential, LogNormal, Normal
from scipy import stats

import phylojax as pj
from phylojax import bayes

from support.outbreaks import assert_mean

DATES = {"a": 2000, "b": 2003, "c": 2005, "d": 2009}
ROWS = ["ACGTACGTAC", "ACGTACGTAA", "ACGAACGTAA", "ACGAACCTAT"]
DATA = pj.Alignment(dict(zip(DATES, ROWS, strict=True)))
TREE = pj.parse_newick("(a,(b,(c,d)));")
SHORT = {"chains": 1, "warmup": 20, "draws": 10}
pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::phylojax.InputWarning"),
]


class TwoEpochs(bayes.AbstractTreePrior):
    history = bayes.HistorySource("sizes")

    def default_priors(self, root_height, clock_rate):
        return {"sizes": LogNormal(np.log(root_height), 1.0)}

    def changes(self, timetree, root_height):
        return [root_height / 2]

    def distribution(self, timetree, changes, sample):
        return bayes.Skygrid(timetree, sample("sizes", "positive", (2,)), changes)


class PureBirth(bayes.AbstractTreePrior):
    def default_priors(self, root_height, clock_rate):
        return {"births": LogNormal(-np.log(root_height), 1.0)}

    def distribution(self, timetree, changes, sample):
        rate = sample("births", "positive")
        return bayes.HeightDistribution(
            timetree, lambda heights: 3 * jnp.log(rate) - rate * timetree.durations(heights).sum()
        )


class Relaxed(bayes.AbstractClock):
    name, hidden = "my relaxed", ("z",)

    def default_priors(self, root_height, clock_rate):
        return {"spread": Exponential(3.0), "z": Normal()}

    def lengths(self, timetree, heights, rate, sample):
        durations, spread = timetree.durations(heights), sample("spread", "nonnegative")
        z = sample("z", shape=durations.shape, by_branch=True)
        return durations * rate * jnp.exp(spread * z - spread**2 / 2)


def date(**options):
    return bayes.date(DATA, TREE, **{"dates": DATES, "model": "JC"} | options)


def test_a_users_prior_and_clock_have_the_built_in_density_and_open_without_them(tmp_path):
    path = tmp_path / "run.npz"
    options = {"clock": Relaxed(), "tree_prior": TwoEpochs(), "sample_topology": False}
    options |= {"priors": {"clock_rate": 0.03, "spread": 0.4, "sizes": "Gamma(4, 1)"}}
    first = date(**options, **SHORT, checkpoint=path)
    dating = date(**options, **SHORT | {"draws": 14}, checkpoint=path)
    draws, history = dating.posterior.samples, dating.history
    assert_allclose(draws["sizes"][:10], first.posterior.samples["sizes"])
    assert_allclose(draws["branch_rates"], 0.03 * np.exp(0.4 * draws["z"] - 0.08))

    timetree, change = bayes.TimeTree(TREE, DATES), 2009 - history.dates[1]
    sizes, heights, z = (draws[name][-1] for name in ("sizes", "heights", "z"))
    expected = bayes.Skygrid(timetree, sizes, [change]).log_prob(heights)
    expected += stats.gamma.logpdf(sizes, 4).sum() + stats.norm.logpdf(z).sum()
    assert dating.posterior.statistics["log_prior"][0, -1] == pytest.approx(float(expected))
    assert_allclose(history.median[::2], np.exp(np.median(np.log(draws["sizes"]), axis=0)))

    assert "my relaxed clock, TwoEpochs tree prior" in str(dating)
    assert {"sizes[1]", "spread", "mean_rate"} < set(dating.parameters)
    dating.write_log(log := io.StringIO())
    assert "z[0]" not in log.getvalue()
    matplotlib.use("agg")
    assert "population size" in pj.plot.history(dating).get_ylabel()
    program = (
        "import sys, phylojax as pj; run = pj.bayes.Dating.load(sys.argv[1]); "
        "print(run, run.history.median.tolist())"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert printed == f"{dating} {history.median.tolist()}\n"


@pytest.mark.verify
def test_a_users_density_with_sampled_topologies_gives_the_yule_process():
    """While there are k lineages, the wait for the next birth has rate k times the birth rate."""
    dating = date(
        dates=None,
        tree_prior=PureBirth(),
        clock=Relaxed(),
        priors={"births": 2.0, "clock_rate": 0.03},
        prior_only=True,
        sample_topology=True,
        chains=1,
        warmup=100,
        draws=1500,
    )
    assert_mean(dating.posterior["root_height"], (1 / 2 + 1 / 3 + 1 / 4) / 2)
    assert len(dating.topologies.split_frequencies) == 10
    assert dating.history is None
    assert dating.branch_rates.mean.shape == (6,)
    assert "z" not in list(dating.posterior)


def test_a_subclass_of_a_built_in_prior_has_its_own_name():
    class Narrow(bayes.SkygridPrior):
        pass

    assert (bayes.SkygridPrior().name, Narrow(epochs=3).name) == ("skygrid", "Narrow")


class Misspelt(PureBirth):
    def distribution(self, timetree, changes, sample):
        return bayes.ConstantCoalescent(timetree, sample("birth"))


class NoHeights(PureBirth):
    def distribution(self, timetree, changes, sample):
        return Normal()


class Clashing(PureBirth):
    def default_priors(self, root_height, clock_rate):
        return {"clock_rate": Exponential()}


class OneLength(bayes.AbstractClock):
    def lengths(self, timetree, heights, rate, sample):
        return rate


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tree_prior": TwoEpochs}, r"TwoEpochs\(\), and not its class"),
        ({"clock": TwoEpochs()}, "TwoEpochs is no clock"),
        ({"tree_prior": TwoEpochs(), "epochs": 3}, "own constructor"),
        ({"tree_prior": TwoEpochs(), "priors": {"size": 1}}, "Did you mean 'sizes'"),
        ({"tree_prior": TwoEpochs(), "priors": {"sizes": "Normal(1, 1)"}}, "sizes.*above 0"),
        ({"tree_prior": bayes.SkygridPrior(epochs=1)}, "from 2 to"),
        ({"tree_prior": Misspelt()}, "Did you mean 'births'"),
        ({"tree_prior": NoHeights()}, "Skygrid or HeightDistribution"),
        ({"tree_prior": Clashing()}, "same name: 'clock_rate'"),
        ({"clock": OneLength()}, "6 branch lengths"),
    ],
)
def test_faults_are_errors_before_sampling(options, words):
    with pytest.raises(pj.InputError, match=words):
        date(**options, sample_topology=False)
