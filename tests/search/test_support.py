import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import phylojax as pj
from phylojax._data.partitioned_data import as_parts
from phylojax._search.problem import search_problem

KNOWN = json.loads((Path(__file__).parents[1] / "support/data/supports.json").read_text())


@pytest.fixture(scope="module")
def short(primates):
    """With so few sites, the supports are far from 100."""
    return pj.Alignment({name: row[:300] for name, row in primates[0].to_dict().items()})


@pytest.mark.verify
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


def test_the_ultrafast_bootstrap_is_near_iqtrees(short):
    tree = pj.parse_newick(KNOWN["primates"]["ufboot"])
    found = pj.ultrafast_bootstrap(short, tree, "HKY+F+G4", replicates=4000)
    assert np.nanmean(abs(found.values - tree.support)) < 5
    assert len(found.trees) == 4000


@pytest.mark.slow
def test_after_nni_the_ultrafast_bootstrap_is_near_the_standard_one(short):
    tree = pj.parse_newick(KNOWN["primates"]["bootstrap"])
    found = pj.ultrafast_bootstrap(short, tree, "HKY+F+G4", replicates=400, nni=True)
    assert np.nanmean(abs(found.values - tree.support)) < 5


@pytest.mark.verify
def test_clades_of_ultrafast_support_95_are_true_that_often():
    truths = []
    for seed in range(40):
        rng, clades = np.random.default_rng(seed), [f"t{k}" for k in range(16)]
        while len(clades) > 3:
            pair = [clades.pop(rng.integers(len(clades))) for _ in range(2)]
            clades.append(f"({','.join(pair)})")
        true = pj.parse_newick(f"({','.join(clades)});")
        true = true.with_lengths(rng.exponential(np.where(np.arange(29) < 16, 0.1, 0.025)))
        data = pj.simulate(true, "K80{3}+G4{0.7}", 400, seed=seed).alignment
        best = pj.search(data, "HKY+G4", effort=0.2)
        found = pj.ultrafast_bootstrap(data, best.tree, best.model)
        sides = [set(true.clade(node)) for node in range(29)]
        sides += [set(true.names) - side for side in sides]
        truths += [(found.values[k], set(best.tree.clade(k)) in sides) for k in range(16, 29)]
    support, is_true = np.array(truths).T
    for low, high in (70, 90), (90, 98.5), (95, 100):
        chosen = (support >= low) & (support <= high)
        print(f"Support {low} to {high}: {is_true[chosen].sum():.0f} of {chosen.sum()} are true.")
        expected = min(support[chosen].mean(), 95) / 100
        assert stats.binom.cdf(is_true[chosen].sum(), chosen.sum(), expected) > 0.005


def test_concordance_factors_are_iqtrees(primates):
    tree = pj.parse_newick(KNOWN["primates"]["concordance"])
    by_genes, by_sites = np.array([label.split("/") for label in tree.labels[12:-1]], float).T
    genes = list(map(pj.parse_newick, KNOWN["primates"]["gene_trees"]))
    assert_allclose(pj.gene_concordance(tree, genes).values[12:], by_genes, atol=0.05)
    assert_allclose(pj.site_concordance(primates[0], tree).values[12:], by_sites, atol=0.2)
    rooted = tree.root_at_outgroup(["Pan", "Homo_sapiens"])
    assert set(pj.gene_concordance(rooted, genes).values[12:].round(1)) == set(by_genes)
    with pytest.raises(pj.InputError, match="species tree has no taxon 'Mus'"):
        pj.gene_concordance(tree, [genes[0].rename({"Pan": "Mus"})])


def test_a_branch_without_four_clades_or_without_genes_has_no_concordance():
    tree = pj.parse_newick("((a,b),(c,d,e),(f,g));")
    found = pj.gene_concordance(tree, [pj.parse_newick("((a,b),c,f);")])
    assert_allclose(found.values[7:], [100, np.nan, np.nan])


def test_the_transfer_bootstrap_follows_its_definition():
    tree, *others = map(pj.parse_newick, KNOWN["primates"]["trees"])
    everything, found = set(tree.names), pj.transfer_bootstrap(tree, others)
    for node in range(12, 21):
        side = set(tree.clade(node))
        moved = [
            min(
                min(len(side ^ set(x.clade(k))), len(side ^ everything ^ set(x.clade(k))))
                for k in range(21)
            )
            for x in others
        ]
        most = min(len(side), 12 - len(side)) - 1
        assert found.values[node] == pytest.approx(100 * (1 - np.mean(moved) / most))
