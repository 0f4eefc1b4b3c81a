"""`selection_test` beside HyPhy and codeml, and on genes without selection."""

import functools
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import pytest
from scipy import linalg, stats

import phylojax as pj
from phylojax._analysis.selection import statistics
from phylojax._analysis.selection.baseline import mutation
from tests.support import plain

FOLDER = Path(__file__).parents[1] / "support/data/selection"
HYPHY = json.loads((FOLDER / "hyphy.json").read_text())
MORE_OF_CODEML = {"M1a": -902.503872, "M7": -902.510018}  # codeml 4.9j, as for lysozyme.json
RATES = [0.8, 2.5, 0.4, 0.6, 3.0, 1.0]
NUCLEOTIDES = [[0.3, 0.2, 0.3, 0.2], [0.3, 0.25, 0.15, 0.3], [0.2, 0.3, 0.25, 0.25]]


def gene(name):
    return pj.read_alignment(FOLDER / f"{name}.fasta", "codon"), pj.read_tree(
        FOLDER / f"{name}.nwk"
    )


@functools.cache
def result_of(name, test, branches):
    return pj.selection_test(*gene(name), test, branches=branches)


def cases(*tests):
    """One gene is checked under each test, and the others are long."""
    return [
        pytest.param(
            name,
            test,
            branches,
            marks=[pytest.mark.verify]
            * (name != "hiv_env" or (test, branches) == ("MEME", "marked"))
            + [pytest.mark.slow] * (test != "FEL" or branches != "all"),
        )
        for name, by_test in HYPHY.items()
        for test, branches in map(str.split, by_test)
        if test in tests
    ]


def is_near(name, test, branches):
    theirs = HYPHY[name][f"{test} {branches}"]["p_values"]
    return abs(result_of(name, test, branches).sites["p_value"] - theirs) <= 0.05


@pytest.mark.parametrize(("name", "test", "branches"), cases("FEL", "MEME"))
def test_the_sites_are_hyphys(name, test, branches):
    result, theirs = result_of(name, test, branches), HYPHY[name][f"{test} {branches}"]
    assert result.converged
    assert result.log_likelihood == pytest.approx(theirs["log_likelihood"], abs=0.01)
    assert is_near(name, test, branches).mean() >= 0.95
    assert (result.sites["statistic"] >= 0).all()


@pytest.mark.parametrize(("name", "test", "branches"), cases("BUSTED", "RELAX"))
def test_a_whole_gene_reaches_hyphys_optima_and_conclusion(name, test, branches):
    result, theirs = result_of(name, test, branches), HYPHY[name][f"{test} {branches}"]
    assert result.converged
    assert result.log_likelihood >= theirs["log_likelihood"] - 0.01
    assert result.null_log_likelihood >= theirs.get("null_log_likelihood", -np.inf) - 0.01
    assert result.statistic >= 0
    assert (result.p_value < 0.05) == (theirs["p_value"] < 0.05)
    assert np.log(result.sites["evidence_ratio"]).sum() == pytest.approx(
        result.statistic / 2, abs=1e-6
    )


@pytest.mark.parametrize(("name", "test", "branches"), cases("aBSREL"))
def test_the_branches_reach_hyphys_optimum_and_conclusions(name, test, branches):
    result, theirs = result_of(name, test, branches), HYPHY[name][f"{test} {branches}"]
    assert result.log_likelihood >= theirs["log_likelihood"] - 0.01
    assert (result.p_value < 0.05) == (theirs["selected"] > 0)
    if result.log_likelihood < theirs["log_likelihood"] + 0.01:  # so the classes are the same
        ours = dict(zip(result.branches["node"], result.branches["statistic"], strict=True))
        for tip, statistic in theirs["statistics"].items():
            assert ours[tip] == pytest.approx(statistic, abs=0.05)


@pytest.mark.slow
def test_busteds_estimates_give_its_likelihood_and_posteriors_by_plain_pruning():
    (alignment, _), result = gene("hiv_env"), result_of("hiv_env", "BUSTED", "all")
    found, tree = result.parameters, result.tree
    assert found["weights"].sum() == pytest.approx(1, abs=1e-14)  # every site and branch repeats it
    nucleotides = pj.nucleotide_frequencies(alignment, "CF3x4")
    models = [pj.MG94REV(found["exchangeabilities"], x, nucleotides) for x in found["omegas"]]
    rates, root = np.array([x.rate_matrix() for x in models]), np.array(models[0].frequencies)
    rates /= -np.einsum("k,i,kii", found["weights"], root, rates)
    tips = plain.indicators(alignment.to_dict(), tree.names, alignment.alphabet.states)

    def likelihoods(weights):
        total = 0
        for rate, share in zip(found["synonymous_rates"], found["synonymous_weights"], strict=True):
            each = [plain.transitions(q, rate * np.array(tree.lengths)) for q in rates]
            total += share * np.exp(
                plain.prune(tips, tree.parents, np.tensordot(weights, each, 1), root)
            )
        return total

    whole, unselected = (likelihoods(found["weights"] * x) for x in (1, found["omegas"] <= 1))
    assert np.log(whole).sum() == pytest.approx(result.log_likelihood, abs=1e-5)
    np.testing.assert_allclose(result.sites["probability"], 1 - unselected / whole, atol=1e-6)


@pytest.mark.parametrize(
    ("codons", "beta"),
    [
        (pj.MG94REV(RATES, 1, NUCLEOTIDES), 0.4),
        (pj.MG94REV(RATES, 1, NUCLEOTIDES), 0.0),
        (pj.MG94REV(np.ones(6)), 1.0),
    ],
    ids=["usual", "no nonsynonymous change", "tied eigenvalues"],
)
def test_eigensystems_give_the_exponential_and_its_derivative(codons, beta):
    times, process = np.array([1e-4, 0.1, 30]), jax.jit(mutation)(codons)
    roots = np.sqrt(process.frequencies)
    halves = [np.asarray(x) / roots[:, None] * roots for x in process[:2]]
    matrices, slopes = _matrices_and_slopes(process, jnp.array([beta]), times)
    for time, matrix, slope in zip(times, matrices, slopes, strict=True):
        expected = linalg.expm_frechet((halves[0] + beta * halves[1]) * time, halves[1] * time)
        np.testing.assert_allclose(matrix, expected[0], atol=1e-9 * time)
        np.testing.assert_allclose(slope, expected[1], atol=1e-5 * time)


@jax.jit
def _matrices_and_slopes(process, beta, times):
    def matrices(beta):
        return process.at(jnp.ones(1), beta).mixed(jnp.ones((1, 1)), times)

    return jax.jvp(matrices, (beta,), (jnp.ones(1),))


@pytest.mark.parametrize(
    ("test", "null", "alternative", "tail"),
    [
        ("M1a-M2a", "M1a", "M2a", stats.chi2(2).sf),
        ("M7-M8", "M7", "M8", stats.chi2(2).sf),
        ("M8a-M8", "M8a", "M8", lambda x: stats.chi2(1).sf(x) / 2),
        ("branch-site", "BranchSiteNull", "BranchSite", stats.chi2(1).sf),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
@pytest.mark.slow
def test_codemls_pairs(lysozyme, test, null, alternative, tail):
    alignment, tree, codeml = lysozyme
    result = pj.selection_test(alignment, tree, test)
    optima = {name: x["log_likelihood"] for name, x in codeml.items()} | MORE_OF_CODEML
    logs = optima[null], optima[alternative]
    assert [result.null_log_likelihood, result.log_likelihood] == pytest.approx(logs, abs=2e-3)
    assert result.p_value == pytest.approx(tail(2 * (logs[1] - logs[0])), rel=0.01)
    np.testing.assert_allclose(result.sites["probability"], codeml[alternative]["BEB"], atol=0.01)


def test_corrections_for_multiple_tests():
    p_values = np.array([0.04, 0.001, 0.5, 0.03, 0.03])
    expected = stats.false_discovery_control(p_values)
    np.testing.assert_allclose(statistics.benjamini_hochberg(p_values), expected)
    np.testing.assert_allclose(statistics.holm(p_values), [0.12, 0.005, 0.5, 0.12, 0.12])


def test_a_result_is_printed_tabled_and_plotted():
    result = result_of("hiv_env", "FEL", "all")
    assert "11 of the 91 sites have a p-value of at most 0.1." in repr(result)  # as in HyPhy
    assert "<table>" in result._repr_html_()
    assert result.to_pandas().loc[13, "p_value"] == result.sites["p_value"].min()
    matplotlib.use("agg")
    (bars,) = pj.plot.selection(result).patches
    assert bars.get_data().baseline[12] == pytest.approx(np.log10(result.sites["p_value"][12]))


@pytest.mark.parametrize(
    ("test", "options", "message"),
    [
        ("RELAX", {}, "no marked branches"),
        ("branch-site", {}, "no marked branches"),
        ("FEL", {"branches": "marked"}, "no marked branches"),
        ("RELAX", {"branches": "all"}, "cannot test all"),
        ("M7-M8", {"branches": "marked"}, "treats all branches alike"),
        ("MEME", {"branches": "some"}, "no choice of branches"),
        ("BUSTD", {}, "Did you mean 'BUSTED'"),
    ],
)
def test_what_cannot_be_tested_is_refused(lysozyme, test, options, message):
    alignment, tree, _ = lysozyme
    with pytest.raises(pj.InputError, match=message):
        pj.selection_test(alignment, tree.with_marks(0 * tree.marks), test, **options)


def test_a_gene_must_be_codons_that_vary(primates):
    with pytest.raises(pj.InputError, match="alphabet 'codon'"):
        pj.selection_test(*primates, "FEL")
    same = pj.Alignment({"a": "ATGAAA", "b": "ATG---", "c": "ATGAAA"}, "codon")
    with pytest.raises(pj.InputError, match="No codon differs"):
        pj.selection_test(same, pj.parse_newick("(a,b,c);"), "BUSTED")


# Without selection, each test keeps its level.

NEUTRAL_TREE = pj.parse_newick(
    "(((a:.2,b:.3):.1,(c:.2,d:.4):.2):.1,((e:.3,f:.1):.2,g:.4):.1,(h:.3,i:.2):.2);"
).mark(["a", "d"], clade=True)


def neutral_genes(model, count, codons):
    return {
        str(k): pj.simulate(NEUTRAL_TREE, model, codons, seed=k).alignment for k in range(count)
    }


def keeps_its_level(p_values, levels):
    return all(
        stats.binomtest(int((p_values <= level).sum()), len(p_values), level, "greater").pvalue
        > 0.005
        for level in levels
    )


@pytest.mark.verify
@pytest.mark.parametrize("test", ["FEL", "MEME"])
def test_neutral_sites_are_rejected_no_more_than_the_level(test):
    genes = neutral_genes(pj.MG94REV(RATES, 1.0, NUCLEOTIDES), 2, 500)
    results = pj.selection_test(genes, NEUTRAL_TREE, test)
    p_values = np.concatenate([x.sites["p_value"] for x in results.values()])
    # These sites have about three changes, too few for FEL's chi-square at larger levels. On the
    # first gene, HyPhy too rejects 14% at the level 0.1.
    assert keeps_its_level(p_values, (0.01, 0.05))


@pytest.mark.verify
@pytest.mark.parametrize(
    "test", ["BUSTED", "aBSREL", "RELAX", "M1a-M2a", "M7-M8", "M8a-M8", "branch-site"]
)
def test_neutral_genes_are_rejected_no_more_than_the_level(test):
    is_hyphys = test in ("BUSTED", "aBSREL", "RELAX")
    model = (
        pj.MG94REV(RATES, 1.0, NUCLEOTIDES) if is_hyphys else pj.M1a(pj.GY94(3.0), [0.5, 0.5], 0.2)
    )
    if test == "RELAX":  # k has no meaning if omega is 1
        model = pj.MG94REV(RATES, 0.3, NUCLEOTIDES)
    if test in ("M7-M8", "M8a-M8"):
        model = pj.M7(pj.GY94(3.0), 0.4, 0.4)
    results = pj.selection_test(neutral_genes(model, 40, 150), NEUTRAL_TREE, test)
    p_values = np.array([result.p_value for result in results.values()])
    print(test, (p_values <= 0.05).sum(), (p_values <= 0.2).sum(), "of", len(p_values))
    assert keeps_its_level(p_values, (0.05, 0.2))
    assert all(x.converged and (x.statistic or 0) >= 0 for x in results.values())


# Genes at the edges.


def mutated(codons):
    """Six taxa with some common codons, and then these."""
    rows = {name: "ATGGCTAAAGGTCCGTTC" + own for name, own in zip("abcdef", codons, strict=True)}
    return pj.Alignment(rows, "codon"), pj.parse_newick("((a,b),(c,d),(e,f));")


@pytest.mark.slow
def test_without_synonymous_changes_a_selected_site_still_stands_out():
    result = pj.selection_test(
        *mutated(["AAAGAT", "GAAGAT", "CAAGAT", "ACAGAT", "AGAGAT", "ATAAAT"]), "FEL"
    )
    np.testing.assert_allclose(result.sites["p_value"][6:], [0.0719, 1], atol=0.05)  # HyPhy's


@pytest.mark.slow
@pytest.mark.parametrize("test", ["BUSTED", "aBSREL"])
@pytest.mark.long("aBSREL")
def test_with_only_synonymous_changes_no_site_is_selected(test):
    result = pj.selection_test(*mutated(["CTA", "CTG", "CTC", "CTT", "TTA", "CTA"]), test)
    assert result.p_value > 0.4
    assert np.isfinite(result.sites["probability"]).all()


def test_a_gene_without_the_marked_taxon_is_not_tested_on_other_branches(lysozyme):
    alignment, tree, _ = lysozyme
    marked = tree.with_marks(0 * tree.marks).mark(tree.names[0])
    with pytest.raises(pj.InputError, match="no marked branch is left"):
        pj.selection_test({"a": alignment.select(tree.names[1:])}, marked, "BUSTED")
