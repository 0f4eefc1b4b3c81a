"""What the data cannot tell is named, and leaves no trace of where the fit started."""

import io
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

import phylojax as pj
from phylojax._fit import identifiability
from phylojax._fit.result import trees_to_show

INPUTS = Path(__file__).with_name("inputs")
TREE = pj.parse_newick(
    "((a:0.1,b:0.12):0.05,(c:0.08,d:0.15):0.06,((e:0.05,f:0.07):0.04,(g:0.1,h:0.09):0.03):0.05);"
)
IN_A_SUM = "known only in a sum of branches"
BESIDE_H = {"branch to g": IN_A_SUM, "branch to mrca(g,h)": IN_A_SUM}


def with_h(sequence):
    rows = pj.read_alignment(INPUTS / "absent_in_a_gene.fa").select(sites=slice(300)).to_dict()
    return pj.Alignment(rows | {"h": sequence})


def test_a_sequence_of_gaps_is_named_and_changes_nothing():
    alignment = with_h("-" * 300)
    result = pj.fit(alignment, TREE, "JC")
    without = pj.fit(alignment.select(TREE.names[:7]), TREE.select(TREE.names[:7]), "JC")
    assert result.undetermined == {"branch to h": "no data"} | BESIDE_H
    assert result.n_parameters == without.n_parameters == 11
    lengths, expected = np.asarray(result.lengths), np.asarray(without.lengths)
    assert [lengths.sum(), lengths[6]] == pytest.approx([expected.sum(), expected[6] / 2], abs=1e-3)
    assert "branch to h (no data)" in repr(result)

    result.save(file := io.StringIO())
    assert pj.FitResult.load(io.StringIO(file.getvalue())).undetermined == result.undetermined
    older = {k: x for k, x in json.loads(file.getvalue()).items() if k != "undetermined"}
    assert pj.FitResult.load(io.StringIO(json.dumps(older))).undetermined == {}


def test_a_random_sequence_is_saturated():
    alignment = with_h("".join(np.random.default_rng(1).choice(list("ACGT"), 300)))
    assert pj.fit(alignment, TREE, "JC").undetermined == {"branch to h": "saturated"} | BESIDE_H


def test_a_long_branch_that_the_data_measure_is_an_estimate():
    pair = pj.Alignment({"a": "A" * 3000, "b": "A" * 1000 + "C" * 2000, "c": "A" * 3000})
    result = pj.fit(pair, pj.parse_newick("(a,b,c);"), "JC")
    assert result.tree.lengths[1] == pytest.approx(-0.75 * np.log(1 - 4 / 3 * 2 / 3), abs=1e-2)
    assert result.undetermined == {}


@pytest.mark.slow
def test_the_mean_of_separate_lengths_leaves_out_absent_taxa():
    alignment = pj.read_alignment(INPUTS / "absent_in_a_gene.fa")
    genes = {"g1": range(300), "g2": range(300, 600)}
    result = pj.fit(alignment, TREE, "HKY+F+G4", partitions=genes, branch_lengths="separate")
    iqtree = [0.06389, 0.10150, 0.07483, 0.11903, 0.04341, 0.06463, 0.10081, 0.08783]  # 2.0.7, -Q
    assert result.tree.lengths[:8] == pytest.approx(np.array(iqtree), abs=2e-4)
    assert result.n_parameters == 30
    absent = [name for name, reason in result.undetermined.items() if reason == "no data"]
    assert absent == ["g2.branch to a", "g2.branch to c", "g2.branch to g"]
    assert [tree.names for tree in trees_to_show(result)] == [TREE.names, tuple("bdefh")]


def test_the_branches_at_a_root_share_their_sum():
    pair = pj.Alignment({"a": "A" * 100, "b": "A" * 90 + "C" * 10})
    result = pj.fit(pair, pj.parse_newick("(a:0.01,b:0.1);"), "JC")
    half = -0.375 * np.log(1 - 4 / 3 * 0.1)
    assert result.tree.lengths == pytest.approx(np.array([half, half]), abs=1e-3)
    assert result.undetermined == {"branch to a": IN_A_SUM, "branch to b": IN_A_SUM}


@pytest.mark.slow
def test_parameters_at_a_bound_are_named_and_have_no_standard_error():
    transitions = pj.Alignment({"a": "AACCGGTT" * 9, "b": "AGCCGGTT" * 9, "c": "AACTGGTT" * 9})
    result = pj.fit(transitions, pj.parse_newick("(a,b,c);"), "K80+I", standard_errors=True)
    assert result.undetermined == {"kappa": "at the upper bound", "invariant": "at the lower bound"}
    assert np.isnan([result.standard_errors[name] for name in result.undetermined]).all()
    assert result._columns()["undetermined"] == list(result.undetermined.values())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:No site of the alignment is constant")
def test_an_omega_at_its_bound_and_one_of_an_empty_class_are_named():
    rows = {"a": "GCTAAAGGT", "b": "GATAAAGCT", "c": "GCTAGAGGT", "d": "ACTAGAGGT"}
    codons = pj.Alignment({name: row * 5 for name, row in rows.items()}, "codon")
    found = pj.fit(codons, pj.parse_newick("((a,b),c,d);"), "M2a").undetermined
    assert found["omega2"] == "at the upper bound"
    assert found["weights[0]"] == "at the lower bound"
    assert "omega0" in found
    assert "kappa" not in found


@pytest.mark.slow
def test_a_search_names_them_too():
    with pytest.warns(pj.InputWarning, match="no data"):
        result = pj.search(with_h("N" * 300), "JC", effort=0)
    assert result.undetermined["branch to h"] == "no data"


@pytest.mark.parametrize("seed", range(20))
def test_what_is_identified_is_what_the_distances_between_tips_tell(seed):
    rng, tree = np.random.default_rng(seed), TREE.root_at_outgroup("a") if seed % 2 else TREE
    count = len(tree.parents)
    has_data, is_free = rng.random((3, 8)) < 0.5, rng.random(count) < 0.9
    is_cut = is_free & (rng.random(count) < 0.1)
    below = np.array([np.isin(tree.names, tree.clade(branch)) for branch in range(count)])
    paths = [
        below[:, i] != below[:, j]
        for own in has_data
        for i, j in itertools.combinations(np.flatnonzero(own), 2)
    ]
    branches = np.flatnonzero(is_free & ~is_cut)
    design = np.array([np.zeros(count), *(x for x in paths if not x[is_cut].any())])[:, branches]
    is_known = np.isclose(np.diag(np.linalg.pinv(design) @ design), 1)

    (found,) = identifiability.identify(
        tree, pj.Model(pj.JC()), [has_data], is_free[None], is_cut[None]
    )
    assert found.n_redundant == len(branches) - np.linalg.matrix_rank(design)
    assert found.without_data.tolist() == branches[~design.any(axis=0)].tolist()
    unknown = np.concatenate([found.without_data, found.entangled, *found.sums])
    assert sorted(unknown) == branches[~is_known].tolist()


@pytest.mark.slow
def test_one_trait_is_fitted_on_the_lengths_of_the_tree():
    trait = pj.Alignment.from_traits(dict(zip("abcdefgh", "xxxxyyxy", strict=True)))
    result = pj.fit(trait, TREE)
    assert np.array_equal(result.lengths, TREE.lengths)
    assert (list(result.parameters), result.n_parameters) == (["scale"], 1)
    with pytest.raises(pj.InputError, match="cannot tell the branch lengths"):
        pj.fit(trait, pj.Tree(TREE.names, TREE.parents))
    with pytest.raises(pj.InputError, match="Choose by AIC"):
        pj.choose_model(trait, TREE, ["MK", "UNREST"])


@pytest.mark.slow
def test_the_parameters_of_an_empty_part_are_named():
    genes = {"full": with_h("A" * 300), "empty": pj.Alignment(dict.fromkeys("ab", "--"), "dna")}
    result = pj.fit(genes, TREE, "K80")
    assert result.undetermined["rates[1]"] == "no data"
    assert result.undetermined["empty.kappa"] == "next to no effect on the likelihood"
    assert {"rates", "empty.kappa"} <= set(result.parameters)


def test_sisters_that_share_no_site_are_known_only_in_sums_with_their_stem():
    rows = pj.simulate(TREE, "JC", 600, seed=0).alignment.to_dict()
    halves = {"a": rows["a"][:300] + "-" * 300, "b": "-" * 300 + rows["b"][300:]}
    result = pj.fit(pj.Alignment(rows | halves), TREE, "JC")
    assert result.undetermined == {f"branch to {x}": IN_A_SUM for x in ("a", "b", "mrca(a,b)")}
    assert result.n_parameters == 12
    overlapping = halves | {"a": rows["a"][:330] + "-" * 270}
    assert not pj.fit(pj.Alignment(rows | overlapping), TREE, "JC").undetermined


def variable_sites(factor, count, seed):
    data = pj.simulate(TREE, "JC", count, seed=seed, lengths=TREE.lengths * factor).alignment
    letters = np.array([list(row) for row in data.to_dict().values()])
    return data.select(sites=np.flatnonzero((letters != letters[:1]).any(axis=0)))


def test_snps_that_each_changed_once_give_the_proportions_but_not_the_length_of_the_tree():
    counts = np.arange(1, 14)
    clades = [TREE.clade(node) for node in np.repeat(range(13), counts)]
    snps = pj.Alignment({x: "".join("AG"[x in clade] for clade in clades) for x in TREE.names})
    result = pj.fit(snps, TREE, "JC+ASC")
    lengths = np.asarray(result.lengths)
    assert result.converged
    assert "ASC_FELS" in result.undetermined["tree length"]
    assert lengths.min() > 1e-7  # well above the least length of a search
    np.testing.assert_allclose(lengths / lengths.sum(), counts / counts.sum(), rtol=0.01)
    # In the limit, each site is one change, on a branch drawn by length, of 4 x 3 kinds.
    supremum = (counts * np.log(counts / counts.sum() / 12)).sum()
    assert supremum - 0.011 < result.log_likelihood < supremum


def test_the_length_of_a_tree_of_variable_sites_is_named_where_unequal_rates_hide_it():
    snps = variable_sites(3, 200, seed=2)
    plain = pj.fit(snps, TREE, "JC+ASC")
    assert "tree length" not in plain.undetermined
    # With a tiny shape, three categories never vary, and the fourth has four times the rate.
    alias = pj.log_likelihood(snps, plain.tree.with_lengths(plain.lengths / 4), "JC+G4{0.01}+ASC")
    assert float(alias) == pytest.approx(plain.log_likelihood, abs=1e-3)
    short = pj.fit(snps, TREE, "JC+G4+ASC")
    assert short.lengths.sum() < plain.lengths.sum() / 3
    assert "tree length" in short.undetermined
