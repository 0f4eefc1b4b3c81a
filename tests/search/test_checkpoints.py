import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import phylojax as pj
from phylojax._fit import optimiser
from phylojax._io import checkpoints
from phylojax._search import moves

from support.problems import random_alignment

NOISE = random_alignment(np.random.default_rng(3), [f"t{k}" for k in range(24)], 60, 4)


class Calls:
    """Counts those of a function, and presses Ctrl-C at one of them."""

    def __init__(self, monkeypatch, module, name):
        self.count, self.stop_at, self.function = 0, None, getattr(module, name)
        monkeypatch.setattr(module, name, self)

    def __call__(self, *arguments):
        self.count += 1
        if self.count == self.stop_at:
            raise KeyboardInterrupt
        return self.function(*arguments)


def test_a_search_goes_on_from_within_its_first_climb(tmp_path, monkeypatch):
    regrafts = Calls(monkeypatch, moves, "best_regraft")
    whole = pj.search(NOISE, "K80", effort=0)
    total, regrafts.count, regrafts.stop_at = regrafts.count, 0, 60
    with pytest.warns(RuntimeWarning, match="interrupted"):
        pj.search(NOISE, "K80", effort=0, checkpoint=tmp_path / "c")
    resumed = pj.search(NOISE, "K80", effort=0, checkpoint=tmp_path / "c")
    assert resumed.tree.newick() == whole.tree.newick()
    assert total < regrafts.count <= total + 32


@pytest.mark.parametrize("model", ["K80", pytest.param("auto", marks=pytest.mark.verify)])
@pytest.mark.filterwarnings("ignore:No site of the alignment is constant", "ignore:The model takes")
def test_a_fit_goes_on_from_its_last_run_of_the_optimiser(model, tmp_path, monkeypatch):
    tree = pj.search(NOISE, "K80", effort=0).tree
    runs = Calls(monkeypatch, optimiser, "_advance")
    whole = pj.fit(NOISE, tree, model)
    total, runs.count, runs.stop_at = runs.count, 0, runs.count * 2 // 3
    with pytest.raises(KeyboardInterrupt), checkpoints.opened(tmp_path / "c", overwrite=False):
        pj.fit(NOISE, tree, model)
    with checkpoints.opened(tmp_path / "c", overwrite=False):
        resumed = pj.fit(NOISE, tree, model)
    assert (repr(resumed), resumed.tree.newick()) == (repr(whole), whole.tree.newick())
    assert runs.count == total + 1


def test_a_search_that_is_stopped_in_its_first_fit_gives_its_start(monkeypatch):
    Calls(monkeypatch, optimiser, "_advance").stop_at = 1
    with pytest.warns(RuntimeWarning, match="interrupted"):
        early = pj.search(NOISE, "K80", effort=0)
    assert pj.log_likelihood(NOISE, early.tree, early.model) == pytest.approx(early.log_likelihood)


def test_a_checkpoint_of_format_2_is_resumed(tmp_path):
    """It is of this call, stopped at its 60th regraft."""
    shutil.copy(Path(__file__).parents[1] / "support/data/search-2.json", path := tmp_path / "c")
    stored = json.loads(path.read_text())
    *_, climb = stored["tasks"]["search"]["tasks"].values()
    found = pj.search(NOISE, "K80", effort=0, checkpoint=path)
    assert found.log_likelihood >= climb["progress"]["position"][0]
    stored["tasks"]["search"]["progress"]["best"] = []
    path.write_text(json.dumps(stored))
    with pytest.raises(pj.InputError, match="damaged"):
        pj.search(NOISE, "K80", effort=0, checkpoint=path)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("K80", {}),
        pytest.param("UNREST", {}, marks=pytest.mark.slow),
        pytest.param(
            "JC",
            {"partitions": {"a": range(30), "b": range(30, 60)}, "branch_lengths": "separate"},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_the_lengths_of_a_search_fit_its_tree_when_that_is_read_back(model, options, tmp_path):
    found = pj.search(NOISE, model, effort=0, **options)
    for path in tmp_path / "best.nwk", tmp_path / "best.nex":
        pj.write_tree(found.tree, path)
        likelihood = pj.Likelihood(NOISE, pj.read_tree(path), partitions=options.get("partitions"))
        assert likelihood(found.model, found.lengths) == pytest.approx(
            found.log_likelihood, rel=1e-12
        )


CALLS = {
    "search": lambda data, tree, **x: pj.search(data, **x),
    "bootstrap": lambda data, tree, **x: pj.bootstrap(data, tree, **x),
    "sample": lambda data, tree, **x: pj.bayes.sample(data, **x),
    "date": lambda data, tree, **x: pj.bayes.date(data, priors={"clock_rate": 1}, **x),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_checkpoint_is_checked_first_and_replaces_no_other_kind_of_file(
    call, primates, tmp_path, monkeypatch
):
    monkeypatch.setattr(optimiser, "_advance", lambda *_: pytest.fail("The work has begun."))
    pj.write_alignment(primates[0], path := tmp_path / "v.fa")
    with pytest.raises(pj.InputError, match="is no checkpoint"):
        call(*primates, checkpoint=path, overwrite=True)
    assert pj.read_alignment(path).to_dict() == primates[0].to_dict()
    (link := tmp_path / "link").symlink_to(tmp_path / "absent/c")
    with pytest.raises(pj.InputError, match="Cannot write"):
        call(*primates, checkpoint=link)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("search", "effort"),
        ("bootstrap", "replicates"),
        *(("sample", x) for x in ("chains", "coupled", "stones", "moves", "draws", "warmup")),
        *(("date", x) for x in ("chains", "coupled", "max_draws")),
    ],
)
def test_a_count_past_its_limit_is_refused_first(name, option, primates, monkeypatch):
    monkeypatch.setattr(optimiser, "_advance", lambda *_: pytest.fail("The work has begun."))
    with pytest.raises(pj.InputError, match=rf"{option} must be a .*number from \d+ to 1"):
        CALLS[name](*primates, **{option: 10**12})
