"""codeml's analyses of lysozyme."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import phylojax as pj

CODEMLS_NODES = np.array([11, 7, 9, 8, 10]) - 7


@pytest.fixture(scope="module")
def fitted(lysozyme):
    return functools.cache(lambda text: pj.fit(*lysozyme[:2], text))


def arguments(lysozyme, result, engine="auto"):
    return pj.Likelihood(*lysozyme[:2], engine=engine), result.model, result.lengths


def test_every_optimum_is_codemls(lysozyme, fitted):
    for text, expected in lysozyme[2].items():
        assert fitted(text).converged, text
        assert abs(fitted(text).log_likelihood - expected["log_likelihood"]) < 1e-3, text


@pytest.mark.parametrize("method", ["BEB", "NEB"])
@pytest.mark.parametrize("text", ["M2a", "M8", "BranchSite"])
def test_the_posteriors_of_selection_are_codemls(lysozyme, fitted, text, method):
    found = pj.site_selection(*arguments(lysozyme, fitted(text)), method=method)
    assert_allclose(found.probabilities, lysozyme[2][text][method], atol=1e-3)
    if (text, method) == ("M8", "BEB"):
        assert_allclose(found.omegas[np.array([14, 40])], [4.169, 5.137], atol=2e-3)


@pytest.mark.parametrize("text", ["M0", "BranchSite"])
@pytest.mark.quick("native")
def test_marginal_ancestors_are_codemls(lysozyme, fitted, text, engine):
    found, expected = (
        pj.ancestral_states(*arguments(lysozyme, fitted(text), engine)),
        lysozyme[2][text],
    )
    assert [found.to_dict()[7 + node] for node in CODEMLS_NODES] == expected["marginal"]
    best = found.probabilities[CODEMLS_NODES].max(axis=-1)
    assert_allclose(best, expected["marginal_probabilities"], atol=1e-3)


def test_joint_ancestors_are_codemls(lysozyme, fitted):
    found = pj.ancestral_states(*arguments(lysozyme, fitted("M0")), joint=True).to_dict()
    assert [found[7 + node] for node in CODEMLS_NODES] == lysozyme[2]["M0"]["joint"]


def test_an_omega_without_end_stops_where_codemls_does(lysozyme):
    alignment, tree, _ = lysozyme
    apes = tree.with_marks(0 * tree.marks).mark(["Hsa_Human", "Hla_gibbon"])
    result = pj.fit(alignment, apes, "BranchSite")
    assert_allclose(
        [result.log_likelihood, result.parameters["omega2"]], [-898.5144, 999], rtol=1e-3
    )
    assert abs(result.log_likelihood + 898.514392) < 1e-3


def test_likelihood_ratio_tests(fitted):
    statistic = 2 * (902.301501 - 901.562791)
    nested = fitted("BranchSiteNull"), fitted("BranchSite")
    assert_allclose(
        pj.likelihood_ratio_test(*nested), [statistic, 1, stats.chi2.sf(statistic, 1)], atol=1e-3
    )
    halved = pj.likelihood_ratio_test(*nested, boundary=True).p_value
    assert_allclose(halved, stats.chi2.sf(statistic, 1) / 2, atol=1e-3)
    with pytest.raises(pj.InputError, match="fewer first"):
        pj.likelihood_ratio_test(*nested[::-1])
    with pytest.raises(pj.InputError, match="not nested"):
        pj.likelihood_ratio_test(*nested[::-1], df=1)


def test_selection_needs_a_site_model(lysozyme, fitted):
    with pytest.raises(pj.InputError, match="M2a"):
        pj.site_selection(*arguments(lysozyme, fitted("M0")))


def test_a_null_model_has_no_selected_sites(lysozyme, fitted):
    assert not pj.site_selection(*arguments(lysozyme, fitted("M8a"))).probabilities.any()


@pytest.mark.slow
def test_a_fit_looks_beyond_the_null_for_a_few_strongly_selected_sites(large_data):
    alignment = pj.read_alignment(large_data / "data/hiv_env/alignment.fasta", "codon")
    tree = pj.read_tree(large_data / "data/hiv_env/tree.nwk").mark("U68506")
    m1a = -1114.641736  # codeml's, which is where the first climb ends
    assert pj.fit(alignment, tree, "BranchSite").log_likelihood > m1a + 0.9
