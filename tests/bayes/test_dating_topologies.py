import json
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers

import phylojax as pj
from phylojax import bayes
from phylojax._cli.main import main
from phylojax.bayes._priors.node_heights import RatioTransform

from support.outbreaks import outbreak

DATA = outbreak()
SAMPLES = Path(__file__).parents[1] / "support/data"
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")


def test_a_sampled_time_tree_is_the_one_that_its_parents_would_make():
    """Its bounds, transform, calibrations and clocks, beside those of a fixed topology."""
    names, dates = list("abcde"), {"a": 0, "b": -1, "c": (-3, -1), "d": 0, "e": -2}
    calibrations = [
        bayes.Calibration(["a", "b"], age=(2, 6)),
        bayes.Calibration(["d", "e"], age="Gamma(20, 4)"),
    ]
    first, other = (
        pj.Tree(names, x).mark(["a", "b"], clade=True)
        for x in ([5, 5, 6, 7, 7, 6, 8, 8], [5, 6, 5, 7, 8, 6, 7, 8])
    )
    start, fixed = (bayes.TimeTree(tree, dates, calibrations) for tree in (first, other))

    def quantities(timetree, heights):
        transform = RatioTransform(timetree)
        free = transform.inv(heights)
        return [
            transform(free),
            bayes.ConstantCoalescent(timetree, 3.0).log_prob(heights),
            bayes.BirthDeath(timetree, 2.0, 1.0, 0.3).log_prob(heights),
            bayes.local_clock(timetree, heights, [1.0, 5.0]),
            handlers.seed(bayes.autocorrelated_clock, 0)(timetree, heights, 1.0, 0.5),
            transform.log_abs_det_jacobian(free, heights)
            - jax.numpy.linalg.slogdet(jax.jacobian(transform)(free)[timetree._free])[1],
        ]

    def sampled(parents, heights):
        timetree = handlers.substitute(bayes.sample_topology, {"parents": parents})(start)
        return quantities(timetree, heights)

    moved = start.with_topology(other)
    assert (start.is_sampled, moved.is_sampled) == (False, True)
    assert np.array_equal(moved.marks, fixed.marks)
    assert np.array_equal(*(x.calibrated_heights(np.arange(9)) for x in (moved, fixed)))

    heights = np.array([0, 1, 1.5, 0, 2, 2.5, 4, 7, 8])
    found = jax.jit(sampled)(other.parents, heights)
    for own, expected in zip(found, jax.jit(lambda x: quantities(fixed, x))(heights), strict=True):
        assert np.isfinite(own).all()
        assert_allclose(own, expected, rtol=1e-10, atol=1e-10)


@pytest.mark.verify
def test_date_without_a_tree_finds_the_tree_the_rate_and_the_root(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pj.write_alignment(DATA.alignment, "a.fasta")
    rows = [f"{name},{x},{'north' if x > 2015 else 'south'}" for name, x in DATA.dates.items()]
    Path("d.csv").write_text("\n".join(["name,date,place", *rows]))
    options = "--dates d.csv --model K80 --clock lognormal --trait place --draws 150 --warmup 100"
    assert main(["date", "a.fasta", *options.split(), "--chains", "2", "--json", "-o", "run"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["clock_rate"]["low"] < 0.004 < found["clock_rate"]["high"]
    assert found["root_date"]["low"] < 2020 - DATA.heights[-1] < found["root_date"]["high"]
    assert found["root_trait"]["south"] > 0.5
    tree, dating = pj.read_tree("run.nexus"), bayes.Dating.load("run.npz")
    assert pj.robinson_foulds(tree, DATA.tree, rooted=True) <= 4
    assert np.nanmin(tree.support) == pytest.approx(np.nanmin(dating.tree.support))
    assert "topology and its root were sampled" in str(dating)

    trees, node = pj.read_trees("run.trees"), int(np.nanargmin(dating.tree.support))
    ages = []
    for own in trees:  # the path from a tip up to the common ancestor of the least certain clade
        tips = dating.tree.clade(node)
        here, top, age = (
            own.names.index(tips[0]),
            own.common_ancestor(tips),
            2020 - DATA.dates[tips[0]],
        )
        while here != top:
            here, age = own.parents[here], age + float(own.lengths[here])
        ages.append(age)
    assert len(trees) == 300
    assert dating.dates.mean[node] == pytest.approx(2020 - np.mean(ages))


def sample_run(priors=(), **options):
    dates = {"a": 2000, "b": 2003, "c": 2005, "d": 2009}
    rows = ["ACGTACGTAC", "ACGTACGTAA", "ACGAACGTAA", "ACGAACCTAT"]
    data, start = (
        pj.Alignment(dict(zip(dates, rows, strict=True))),
        pj.parse_newick("(a,(b,(c,d)));"),
    )
    given = {
        "priors": {"clock_rate": 0.03, **dict(priors)},
        "chains": 2,
        "warmup": 20,
        "coupled": 2,
    }
    return bayes.date(data, start, dates, "K80", sample_topology=True, **given, **options)


@pytest.mark.slow
def test_a_file_of_format_1_opens_whole_and_can_be_extended():
    """Never replace this file. A change to the format or the sampler's state must migrate it."""
    stored = bayes.Dating.load(SAMPLES / "topologies-1.npz")
    assert len(list(stored.topologies.trees())) == 20
    its_default = {"population_size": "LogNormal(2, 4)"}
    longer = sample_run(its_default, draws=14, resume=stored).posterior
    for name, draws in stored.posterior.draws.items():
        np.testing.assert_array_equal(longer.draws[name][:, :10], draws)
    assert longer.predict(2)["sequences"][1].n_sites == 10
    with pytest.raises(pj.InputError, match="cannot be continued"):
        sample_run(draws=14, resume=stored)
    with pytest.raises(pj.InputError, match="leave out SVI"):
        sample_run(method="svi")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_method_that_cannot_sample_an_unsupported_branch_says_so():
    rows = {"a": "AACCGT", "b": "AACCGT", "c": "AACCGT", "d": "AACCGA"}
    tree, priors = pj.parse_newick("(((a,b),c),d);"), {"clock_rate": 0.01}
    with pytest.warns(RuntimeWarning, match="With SVI, the topology is fixed"):
        pj.bayes.date(pj.Alignment(rows), tree, model="JC", priors=priors, method="svi")
