import json
from pathlib import Path

import numpy as np
import pytest

import phylojax as pj
from phylojax._search import hill_climbing

from support.problems import random_alignment, random_tree
from support.topologies import newick, rooted_shapes, unrooted_trees

NAMES = list("abcdef")


def noisy(seed, names=NAMES, sites=60, states=4):
    return random_alignment(np.random.default_rng(seed), names, sites, states)


def assert_is_consistent(result, data, **options):
    likelihood = pj.Likelihood(data, result.tree, **options)
    assert float(likelihood(result.model, result.lengths)) == pytest.approx(result.log_likelihood)
    assert result.converged


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_it_finds_the_best_of_all_105_trees(seed):
    data, trees = noisy(seed), unrooted_trees(NAMES)
    assert len(trees) == 105
    best = max(pj.fit(data, tree, "K80{2}").log_likelihood for tree in trees)
    for engine in ("native", "jax")[: 1 + (seed == 0)]:
        assert pj.search(data, "K80{2}", engine=engine).log_likelihood == pytest.approx(
            best, abs=1e-3
        )


@pytest.mark.slow
def test_a_model_that_is_not_reversible_gets_the_best_root_too():
    model = pj.parse_model("UNREST{9,1,1,1,9,1,1,1,9,9,1}")
    truth = pj.parse_newick("((a:0.2,b:0.3):0.2,(c:0.1,d:0.3):0.1);")
    data = pj.simulate(truth, model, 500, seed=0).alignment
    trees = [pj.parse_newick(newick(shape) + ";") for shape in rooted_shapes(list("abcd"))]
    found = pj.search(data, model)
    assert found.tree.rooted
    best = max(pj.fit(data, tree, model).log_likelihood for tree in trees)
    assert found.log_likelihood == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("link", ["proportional", "separate"])
@pytest.mark.slow
def test_mixed_parts_with_a_correction_and_a_missing_taxon(link):
    names = NAMES[:5]
    traits = {"a": "00110", "b": "10010", "c": "11001", "d": "01101", "e": "01011"}
    data = {"dna": noisy(0, names), "protein": noisy(1, names[1:], 30, 20)}
    data["traits"] = pj.Alignment(traits, pj.Alphabet("01"))
    models = {"dna": "K80+G4{1}", "protein": "LG", "traits": "MK+ASC"}
    found = pj.search(data, models, branch_lengths=link)
    fits = (pj.fit(data, tree, models, branch_lengths=link) for tree in unrooted_trees(names))
    assert found.log_likelihood > max(fit.log_likelihood for fit in fits) - 0.01
    assert_is_consistent(found, data)


@pytest.mark.slow
def test_codons_and_a_profile_for_each_site(lysozyme):
    alignment, tree, _ = lysozyme
    found = pj.search(alignment, "M0", effort=0)
    assert found.log_likelihood > pj.fit(alignment, tree, "M0").log_likelihood - 0.01
    with pytest.raises(pj.InputError, match="marks belong to one topology"):
        pj.search(alignment, "Branch")
    data = noisy(0, NAMES[:5], 20)
    profiles = np.random.default_rng(0).dirichlet([5] * 4, 20)
    model = pj.fix(pj.Model(pj.BySite([pj.F81(own) for own in profiles])), "frequencies")
    best = max(pj.fit(data, own, model).log_likelihood for own in unrooted_trees(NAMES[:5]))
    assert pj.search(data, model).log_likelihood == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize(("name", "effort"), [("primates", 1), ("ds1", 1), ("kobert354", 0.1)])
@pytest.mark.quick("primates")
def test_it_reaches_the_optima_of_iqtree(large_data, name, effort):
    cases = json.loads((large_data / "reference/optima.json").read_text())["cases"]
    (case,) = (x for x in cases if x["id"] == f"{name}_gtr_g4_search")
    data = pj.read_alignment(large_data / case["alignment"])
    found = pj.search(data, case["iqtree_model"], effort=effort)
    assert found.log_likelihood > case["best_log_likelihood"] - 0.1 * (name != "kobert354")
    assert_is_consistent(found, data)


@pytest.mark.slow
def test_a_poor_start_with_a_polytomy_and_a_model_that_is_chosen(primates):
    alignment, tree = primates
    start = pj.Tree(tree.names, random_tree(np.random.default_rng(0), 12, True).parents)
    assert pj.robinson_foulds(pj.search(alignment, "HKY+G4", start=start, effort=0).tree, tree) == 0
    assert pj.robinson_foulds(pj.search(alignment, "auto", effort=0).tree, tree) == 0


def test_identical_sequences_end_up_together_and_gaps_are_named(primates):
    rows = primates[0].to_dict()
    rows |= {"copy": rows["Pan"], "other": rows["Pan"], "empty": "-" * 898}
    with pytest.warns(pj.InputWarning, match="no data.*'empty'"):
        found = pj.search(pj.Alignment(rows), "HKY", effort=0.2)
    known = found.tree.select(set(rows) - {"empty"})
    assert set(known.clade(known.common_ancestor(["Pan", "copy", "other"]))) == {
        "Pan",
        "copy",
        "other",
    }
    frequencies = found.model.substitution.frequencies
    expected = pj.fit(*primates, pj.fix(pj.Model(pj.HKY(2.0, frequencies)), "frequencies"))
    assert found.log_likelihood == pytest.approx(expected.log_likelihood, abs=0.01)
    same = pj.search(pj.Alignment(dict.fromkeys(NAMES, "ACGTAC")), "JC")
    assert same.log_likelihood == pytest.approx(6 * np.log(0.25), abs=1e-4)


def test_one_two_and_three_taxa():
    rows = {"a": "AAAAAAAAAA", "b": "AAAAAAAACC", "c": "AAAAAAAACC"}
    for count in 2, 3:
        found = pj.search(pj.Alignment(dict(list(rows.items())[:count]), "dna"), "JC")
        assert float(found.tree.lengths.sum()) == pytest.approx(
            -0.75 * np.log(1 - 0.2 / 0.75), 1e-2
        )
    with pytest.raises(pj.InputError, match="at least two sequences"):
        pj.search(pj.Alignment({"a": "ACGT"}), "JC")
    with pytest.raises(pj.InputError, match="only gaps"):
        pj.search(pj.Alignment(dict.fromkeys(NAMES, "---"), "dna"), "JC")
    with pytest.raises(pj.InputError, match="effort"):
        pj.search(noisy(0), effort=-1)


@pytest.mark.parametrize("climbs", [1, 4, 15])
def test_an_interrupt_leaves_the_best_tree_and_the_run_resumes_exactly(
    tmp_path, monkeypatch, climbs
):
    data, calls, climb = noisy(3, list("abcdefghijklmn")), [], hill_climbing.HillClimber.climb
    options = {"effort": 0.3, "seed": 5, "checkpoint": tmp_path / "run.json"}

    def interrupted(*arguments, **others):
        calls.append(climb(*arguments, **others))
        if len(calls) == climbs:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(hill_climbing.HillClimber, "climb", interrupted)
        with pytest.warns(RuntimeWarning, match="interrupted"):
            early = pj.search(data, "K80", **options)
    assert not early.converged
    assert early.log_likelihood == pytest.approx(
        float(pj.log_likelihood(data, early.tree, early.model))
    )
    resumed, whole = pj.search(data, "K80", **options), pj.search(data, "K80", effort=0.3, seed=5)
    assert (resumed.tree.newick(), resumed.log_likelihood) == (
        whole.tree.newick(),
        whole.log_likelihood,
    )
    with pytest.raises(pj.InputError, match="other data, or another model"):
        pj.search(data, "JC", **options)


def test_checkpoints_of_format_1_are_resumed(primates, tmp_path):
    """They are of these calls: the search at its end, and the bootstrap after two replicates."""
    for name in "search", "bootstrap":
        stored = Path(__file__).parents[1] / f"support/data/{name}-1.json"
        (tmp_path / name).write_bytes(stored.read_bytes())
    found = pj.search(primates[0], "K80", effort=0.1, checkpoint=tmp_path / "search")
    assert pj.robinson_foulds(found.tree, primates[1]) == 0
    trees = pj.bootstrap(*primates, "K80", replicates=3, checkpoint=tmp_path / "bootstrap").trees
    assert trees[1].lengths.tolist() == json.loads(stored.read_text())["trees"][1]["lengths"]
    (tmp_path / "search").write_text("{}")
    with pytest.raises(pj.InputError, match="no checkpoint"):
        pj.search(primates[0], "K80", checkpoint=tmp_path / "search")
