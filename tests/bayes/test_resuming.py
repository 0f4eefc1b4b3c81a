import dataclasses
import functools
import io
import json
import pickle
from pathlib import Path

import numpy as np
import numpyro
import pytest
import scipy.stats
from numpyro.distributions import Gamma, Normal

import phylojax as pj
from phylojax import bayes
from phylojax.bayes._inference.nuts import NutsSampler

SAMPLES = Path(__file__).parents[1] / "support/data"
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def model(observed=1.0, factor=2):
    scale = numpyro.sample("scale", Gamma(3.0, 1.0))
    numpyro.deterministic("a/b c", factor * scale)
    numpyro.sample("y", Normal(numpyro.sample("x", Normal(np.zeros(2))).sum(), scale), obs=observed)


def assert_same(first, second):
    assert list(first.draws) == list(second.draws)
    np.testing.assert_equal((first.draws, first.statistics), (second.draws, second.statistics))


@pytest.fixture(scope="module")
def whole():
    return bayes.nuts(model, draws=150)


def test_an_extended_run_is_the_longer_run(whole, tmp_path):
    bayes.nuts(model, draws=37).save(tmp_path / "run")
    assert_same(bayes.nuts(model, draws=150, resume=bayes.Posterior.load(tmp_path / "run")), whole)
    assert_same(bayes.nuts(model, draws=10, resume=whole), whole)


def test_a_run_that_stops_in_its_warm_up_goes_on_to_the_same_draws(whole, tmp_path, monkeypatch):
    def adapt(sampler, states, rows, window, real=NutsSampler.adapt):
        if window == 3:
            raise KeyboardInterrupt
        return real(sampler, states, rows, window)

    with monkeypatch.context() as patch:
        patch.setattr(NutsSampler, "adapt", adapt)
        with pytest.raises(KeyboardInterrupt):
            bayes.nuts(model, draws=150, checkpoint=tmp_path / "run")
    with pytest.raises(pj.InputError, match="stopped in its warm-up"):
        bayes.Posterior.load(tmp_path / "run").summary()
    assert_same(bayes.nuts(model, draws=150, checkpoint=tmp_path / "run"), whole)
    assert_same(bayes.Posterior.load(tmp_path / "run"), whole)


@pytest.mark.parametrize("name", ["posterior-1.npz", "topologies-1.npz"])
def test_a_dating_run_that_stopped_in_its_warm_up_says_so(name):
    stored = bayes.Posterior.load(SAMPLES / name)
    found = bayes.Dating(dataclasses.replace(stored, draws={}, statistics={}))
    assert "0 draws" in str(found)
    for member in ("tree", "dates", "clock_rate", "history", "converged"):
        with pytest.raises(pj.InputError, match="stopped in its warm-up"):
            getattr(found, member)
    with pytest.raises(pj.InputError, match="stopped in its warm-up"):
        found.write_log(io.StringIO())


def test_a_run_predicts_from_its_model_which_no_file_holds(whole):
    draws, found = whole.samples, whole.predict(600)
    assert list(found) == ["y"]
    scores = (found["y"] - draws["x"].sum(axis=1)) / draws["scale"]
    assert scipy.stats.kstest(scores, "norm").pvalue > 0.001
    with pytest.raises(pj.InputError, match="does not hold its model"):
        pickle.loads(pickle.dumps(whole)).predict()


def test_a_run_goes_on_to_its_target(whole):
    found = bayes.nuts(model, draws=150, target_ess=2500, resume=whole)
    assert 2500 <= found.min_ess < 6000
    assert found.max_r_hat < 1.01


def test_another_problem_cannot_take_over_a_checkpoint(whole, tmp_path):
    whole.save(path := tmp_path / "run")
    before = path.read_bytes()
    for arguments in ((1.001,), (1.0, 3)):
        with pytest.raises(pj.InputError, match="other data"):
            bayes.nuts(model, *arguments, checkpoint=path)
    with pytest.raises(pj.InputError, match="seed 0, not 1"):
        bayes.nuts(model, seed=1, checkpoint=path)
    with pytest.raises(FileExistsError):
        whole.save(path)
    assert path.read_bytes() == before


def test_damaged_foreign_pickled_and_newer_files_are_refused(whole, tmp_path):
    whole.save(path := tmp_path / "run.npz")
    content, members = path.read_bytes(), dict(np.load(path, allow_pickle=False))
    for damaged in (b"", b"text", content[:-99], content[:999] + b"flip" + content[1003:]):
        path.write_bytes(damaged)
        with pytest.raises(pj.InputError, match="damaged"):
            bayes.Posterior.load(path)
    np.savez(path, **members | {"draws_0": np.array([{}])})
    with pytest.raises(pj.InputError, match="damaged"):
        bayes.Posterior.load(path)
    header = json.dumps(json.loads(members["header"].tobytes()) | {"version": 3})
    np.savez(path, **members | {"header": np.frombuffer(header.encode(), np.uint8)})
    with pytest.raises(pj.InputError, match=r"version 3.*Upgrade"):
        bayes.Posterior.load(path)


def sample_run(**options):
    """The call that made support/data/posterior-1.npz, with draws=10."""
    rows = "AACGTTACGATC", "AACGTTACGTTT", "ATCGTCACGATC", "ATCGACACTATC", "ATCGTCACGAAC"
    return bayes.date(
        pj.Alignment({name: row * 5 for name, row in zip("abcde", rows, strict=True)}),
        pj.parse_newick("((a,b),(c,d,e));"),
        {"a": 2001, "b": 2010, "c": (2000, 2002), "d": 2011, "e": 2006},
        "HKY+FO+G4",
        clock="lognormal",
        tree_prior="skygrid",
        epochs=3,
        calibrations=[bayes.Calibration("root", age=(12, 40))],
        trait=pj.Alignment.from_traits(dict(zip("abcde", "xxyyy", strict=True))),
        chains=2,
        warmup=50,
        **options,
    )


def test_a_file_of_format_1_opens_whole_and_says_that_it_cannot_go_on():
    """Never replace this file. A change to the format must migrate it."""
    stored = bayes.Dating.load(SAMPLES / "posterior-1.npz")
    with np.load(SAMPLES / "posterior-1.npz") as raw:
        assert stored.clock_rate.mean == pytest.approx(raw["draws_0"].mean())
    assert (stored.present, stored.tree.names, list(stored.trait)) == (
        2011,
        (*"abcde",),
        ["x", "y"],
    )
    assert stored.posterior.draws["heights"].shape == (2, 10, 9)
    assert "frequencies[T]" in str(stored)
    assert (
        stored.posterior.to_arviz().posterior["frequencies"].sel(frequencies_dim_0="T").size == 20
    )
    with pytest.raises(pj.InputError, match=r"cannot be continued.*can still be read"):
        sample_run(draws=14, resume=stored)  # its skygrid was eased, and its topology fixed


def on_any_topology():
    tree = bayes.sample_topology(pj.parse_newick("(a,b,(c,(d,e)));"))
    numpyro.sample("lengths", bayes.CompoundDirichlet(tree))
    model()


RUNS = {
    "nuts": functools.partial(bayes.nuts, model, chains=2, warmup=30),
    "mcmc": functools.partial(bayes.mcmc, on_any_topology, chains=1, coupled=2, warmup=30),
}


@pytest.mark.parametrize("name", ["posterior-2.npz", "topologies-2.npz"])
@pytest.mark.quick("posterior")
def test_a_file_of_format_2_can_be_extended(name):
    """Never replace these files. A change to the format or a sampler's state must migrate them."""
    stored = bayes.Posterior.load(SAMPLES / name)
    longer = RUNS[stored.method](draws=12, resume=stored)
    for site, draws in getattr(longer, "posterior", longer).draws.items():
        assert draws.shape[1] == 12
        np.testing.assert_array_equal(draws[:, :8], stored.draws[site])


@pytest.mark.slow
def test_a_warm_up_of_format_1_goes_on_to_the_draws_of_a_run_that_never_stopped():
    stopped, whole = (
        bayes.Posterior.load(SAMPLES / x) for x in ("warmup-1.npz", "topologies-2.npz")
    )
    resumed = RUNS["mcmc"](draws=8, resume=stopped).posterior
    assert stopped.n_draws == 0
    for site, draws in whole.draws.items():
        np.testing.assert_allclose(resumed.draws[site], draws, rtol=1e-4)
