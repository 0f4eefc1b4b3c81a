import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._data.partitioned_data import as_parts
from phylojax._search.problem import search_problem

KNOWN = json.loads((Path(__file__).parents[1] / "support/data/supports.json").read_text())


@pytest.fixture(scope="module")
def short(primates):
    """With so few sites, the supports are far from 100."""
    return pj.Alignment({name: row[:300] for name, row in primates[0].to_dict().items()})


@pytest.mark.slow
def test_the_bootstrap_is_iqtrees_within_monte_carlo_error(short):
    tree = pj.parse_newick(KNOWN["primates"]["bootstrap"])
    found = pj.bootstrap(short, tree, "HKY+F+G4", replicates=150)
    ours, theirs = found.values[12:] / 100, tree.support[12:] / 100
    errors = np.sqrt(theirs * (1 - theirs) * (1 / 150 + 1 / 400))
    assert (abs(ours - theirs) < 3.5 * errors + 0.01).all()
    assert np.isnan(found.values[:12]).all()
    assert_allclose(found.tree.support, found.values, atol=0.05)
    assert len(found.trees) == 150
    assert found.to_pandas()["support"].to_dict() == dict(enumerate(found.values[12:], 12))
    assert repr(found).startswith("Support(9 inner branches, from")


@pytest.mark.quick("native")
def test_sh_alrt_is_iqtrees(short, engine, capsys):
    tree = pj.parse_newick(KNOWN["primates"]["sh_alrt"])
    found = pj.sh_alrt(short, tree, "HKY+F+G4", engine=engine, progress=True)
    assert "SH-aLRT: 100%" in capsys.readouterr().err
    assert_allclose(found.values, tree.support, atol=4.5)  # three standard errors, at the most


def test_the_branch_opposite_a_lone_outgroup_has_no_support(short):
    tree = pj.parse_newick(KNOWN["primates"]["sh_alrt"]).root_at_outgroup("Lemur_catta")
    found = pj.sh_alrt(short, tree, "HKY+F+G4")
    lacking = [k for k in range(12, 22) if np.isnan(found.values[k])]
    assert [(len(tree.clade(k)), found.tree.labels[k]) for k in lacking] == [(11, "")]


def test_sh_alrt_lies_with_iqtrees_and_phymls_which_differ_on_weak_branches(large_data):
    alignment, columns = pj.read_alignment(large_data / "data/ds1/alignment.fasta"), []
    trees = [pj.parse_newick(KNOWN["ds1"][name]) for name in ("iqtree", "phyml")]
    ours = pj.sh_alrt(alignment, trees[0], "GTR+F+G4", replicates=10_000).tree
    for tree, unit in zip([ours, *trees], (1, 1, 100), strict=True):
        tree = tree.root_at_outgroup("Homo_sapiens")
        pairs = [(sorted(tree.clade(k)), x) for k, x in enumerate(tree.support) if not np.isnan(x)]
        columns.append([unit * x for clade, x in sorted(pairs) if len(clade) < 26])
    assert len(columns[0]) == 24
    assert (columns[0] > np.min(columns[1:], axis=0) - 1.5).all()
    assert (columns[0] < np.max(columns[1:], axis=0) + 1.5).all()


def test_the_tests_of_trees_are_iqtrees(short):
    known = KNOWN["primates"]
    found = pj.compare_trees(short, map(pj.parse_newick, known["trees"]), known["model"])
    table = found.to_pandas()
    assert_allclose(table["log_likelihood"], known["log_likelihood"], atol=0.01)
    for name, tolerance in {"bp": 0.02, "kh": 0.02, "sh": 0.02, "au": 0.03}.items():
        assert_allclose(table[name], known[name], atol=tolerance)
    assert repr(found).startswith("tree  log-likelihood")


def test_copies_of_a_tree_do_not_reject_each_other_and_a_random_one_is_rejected(primates):
    alignment, tree = primates
    shuffled = pj.Tree(tree.names[::2] + tree.names[1::2], tree.parents)
    trees = {"best": tree, "copy": tree.ladderize(), "random": shuffled}
    found = pj.compare_trees(alignment, trees, "K80", replicates=200)
    assert_allclose([found.kh, found.sh, found.au, 2 * found.bp], [[1, 1, 0]] * 4, atol=0.01)
    with pytest.raises(pj.InputError, match="two or more"):
        pj.compare_trees(alignment, [tree])
    with pytest.raises(pj.InputError, match=r"Tree 2.*Gorilla"):
        pj.compare_trees(alignment, [tree, tree.select(set(tree.names) - {"Gorilla"})], "JC")


@pytest.mark.slow
def test_branches_among_identical_sequences_get_no_support(short):
    rows = {name: short.to_dict()[name] for name in ("Pan", "Pongo", "Lemur_catta")}
    data = pj.Alignment(rows | dict.fromkeys("abc", rows["Pan"]))
    tree = pj.parse_newick("((((a,b),c),Pan),(Pongo,Lemur_catta));")
    assert_allclose(pj.sh_alrt(data, tree, "K80").values[6:], [0, 0, 100, 100], atol=1)
    values = pj.bootstrap(data, tree, "K80", replicates=40).values[6:]
    assert max(values[:2]) < 55 < 95 < min(values[2:])
    three = pj.parse_newick("(Pan,Pongo,Lemur_catta);")
    for method in pj.sh_alrt, pj.bootstrap:
        assert np.isnan(method(pj.Alignment(rows), three, "JC", replicates=2).values).all()


def test_sites_are_drawn_within_their_parts(primates):
    parts = as_parts(primates[0], {"few": pj.Part(range(10)), "many": pj.Part(range(10, 898))})
    problem = search_problem(parts, primates[1], "JC")
    weights = problem.resampled(np.random.default_rng(0)).weights
    first = np.unique(problem.likelihood._prepared.sites[:10])
    assert (weights[first].sum(), weights.sum()) == (10, 898)
    assert (weights != problem.weights).any()


def test_a_bootstrap_goes_on_from_its_checkpoint_as_if_never_stopped(short, primates, tmp_path):
    given, path = (short, primates[1], "K80"), tmp_path / "run.json"
    pj.bootstrap(*given, replicates=2, checkpoint=path)
    resumed, whole = (pj.bootstrap(*given, replicates=4, checkpoint=x) for x in (path, None))
    assert [x.newick() for x in resumed.trees] == [x.newick() for x in whole.trees]
