import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

# IQ-TREE 2.0.7's ModelFinder on the primates: AIC, AICc and BIC.
IQ_TREE = {
    "TPM2u+F+G4": [11497.253, 11498.991, 11626.858],
    "HKY+F+G4": [11508.173, 11509.785, 11632.977],
    "TIM2+F+G4": [11499.091, 11500.960, 11633.496],
}


@pytest.fixture(scope="module")
def ranking(primates):
    return pj.choose_model(*primates)


def test_the_best_models_and_their_scores_are_iq_trees(ranking):
    assert list(ranking.fits)[:3] == list(IQ_TREE)
    for name, scores in IQ_TREE.items():
        fit = ranking.fits[name]
        assert_allclose([fit.aic, fit.aicc, fit.bic], scores, rtol=0, atol=0.1)
    assert_allclose(sum(ranking.weights.values()), 1)
    assert "TPM2u+F+G4" in str(ranking)
    assert "TPM2u+F+G4" in ranking._repr_html_()


@pytest.mark.parametrize("name", ["JC+I", "K80", "TN+F+G4", "TVMe+I+G4", "TPM2u+F+R2"])
def test_a_candidates_fit_is_that_of_the_named_model(primates, ranking, name):
    found, alone = ranking.fits[name], pj.fit(*primates, name)
    assert jax.tree.structure(found.model) == jax.tree.structure(alone.model)
    assert_allclose(found.log_likelihood, alone.log_likelihood, atol=0.02, rtol=0)
    assert_allclose(pj.log_likelihood(primates[0], found.tree, found.model), found.log_likelihood)
    assert found.n_parameters == alone.n_parameters


def test_candidates_share_the_compiled_likelihood(primates, monkeypatch):
    from phylojax._fit import objective

    traces, traced = [], objective._score
    monkeypatch.setattr(objective, "_score", lambda *x: traces.append(x) or traced(*x))
    names = ["JC+G5", "HKY{3}+G5", "TIM3+FO+G5", "GTR+G5"]
    assert set(pj.choose_model(*primates, names, criterion="aic").fits) == set(names)
    assert len(traces) == 1


def test_the_matrix_behind_a_simulation_is_chosen(primates):
    tree = primates[1]
    alignment = pj.simulate(tree, "mtMAM+G4{0.5}", 400, seed=0).alignment
    names = [f"{matrix}{option}+G4" for matrix in ("LG", "mtMAM", "mtREV") for option in ("", "+F")]
    fits = pj.choose_model(alignment, tree, names).fits
    assert next(iter(fits)) == "mtMAM+G4"
    assert fits["LG+F+G4"].n_parameters - fits["LG+G4"].n_parameters == 19


@pytest.mark.slow
def test_auto_chooses_for_each_part(primates):
    tree = primates[1]
    truth = pj.Partitioned({"even": pj.Mk(2), "skewed": pj.GTR([1], [1, 5])})
    result = pj.fit(pj.simulate(tree, truth, 500, seed=0).alignment, tree, "auto")
    assert [type(x.substitution) for x in result.model.models.values()] == [pj.Mk, pj.GTR]
    assert np.isfinite(result.bic)


def test_a_model_is_chosen_without_a_tree_or_with_some_lengths_held(primates):
    alignment, tree = primates
    best = pj.choose_model(alignment, candidates=["JC", "K80"]).best
    assert isinstance(best.model.substitution, pj.K80)
    assert pj.robinson_foulds(best.tree, tree) == 0
    at_tips = np.arange(len(tree.parents)) < len(tree.names)
    held = pj.choose_model(alignment, tree, ["K80"], fix_lengths=at_tips).best
    assert ((held.lengths == tree.lengths) == at_tips).all()
    with pytest.raises(pj.InputError, match="give one"):
        pj.choose_model(alignment, fix_lengths=True)
    with pytest.raises(pj.InputError, match=r"Give its `\.model`"):
        pj.search(alignment, best)


def test_a_bad_criterion_is_explained(primates):
    with pytest.raises(pj.InputError, match="AIC, AICc, BIC"):
        pj.choose_model(*primates, criterion="DIC")
