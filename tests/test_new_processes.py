"""What a process that has imported nothing else can open, and what a forked one can do."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import phylojax as pj

SAMPLES = Path(__file__).parent / "support/data"


def printed(program, *arguments):
    command = [sys.executable, "-c", f"import sys, phylojax as pj\n{program}", *arguments]
    return subprocess.check_output(command, text=True, timeout=600).splitlines()


def test_a_saved_fit_opens_and_so_would_one_of_any_shipped_class(tmp_path):
    model = pj.Model(pj.GTR(), pj.Gamma())
    fit = dataclasses.replace(pj.FitResult.load(SAMPLES / "fit-1.json"), model=model)
    fit.save(tmp_path / "fit.json")
    public = [getattr(pj, name) for name in pj.__all__ if name[0].isupper()]
    shipped = [x.__name__ for x in public if x.__module__.startswith("phylojax._models.")]
    program = """
print(pj.FitResult.load(sys.argv[1]))
from phylojax._models.storage import _class_named
print(*(_class_named(f"phylojax.{name}").__name__ for name in sys.argv[2:]))
"""
    *summary, classes = printed(program, tmp_path / "fit.json", *shipped)
    assert (summary, classes.split()) == (repr(fit).splitlines(), shipped)
    assert {"GTR", "UNREST", "M8", "Mixture", "FreeRates"} < set(shipped)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name"),
    [("Dating", "posterior-1.npz"), ("TreePosterior", "topologies-1.npz")],
)
def test_a_saved_run_opens(kind, name):
    summary = printed(f"print(pj.bayes.{kind}.load(sys.argv[1]))", SAMPLES / name)
    assert summary == str(getattr(pj.bayes, kind).load(SAMPLES / name)).splitlines()


@pytest.mark.slow
def test_the_checkpoint_of_a_search_is_resumed(tmp_path):
    stored = (SAMPLES / "search-1.json").read_text()
    (tmp_path / "c").write_text(stored)
    program = """
alignment = pj.read_alignment(pj.example_path("primates.fasta"))
print(pj.search(alignment, "K80", effort=0.1, checkpoint=sys.argv[1]).log_likelihood)
"""
    (found,) = printed(program, tmp_path / "c")
    assert float(found) == pytest.approx(json.loads(stored)["best"]["log_likelihood"], abs=0.02)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_child_forked_after_a_fit_can_read_files_and_is_told_to_spawn():
    program = """
import multiprocessing
path = pj.example_path("primates.fasta")
data = pj.read_alignment(path), pj.read_tree(path.with_suffix(".nwk"))
fit, likelihood = pj.fit(*data, "JC"), pj.Likelihood(*data)
calls = [
    lambda: pj.read_alignment(path).n_sites,
    lambda: pj.fit(*data, "JC"),
    lambda: likelihood(fit.model, fit.lengths),
    lambda: pj.simulate(fit.tree, fit.model, 10, seed=0),
]
calls[2]()
def call(k):
    try:
        return calls[k]()
    except RuntimeError as error:
        return error
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map_async(call, range(len(calls))).get(timeout=120), sep="\\n")
"""
    sites, *errors = printed(program)
    assert (sites, ["with spawn" in error for error in errors]) == ("898", [True] * 3)
