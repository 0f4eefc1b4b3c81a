import io

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._fit import estimate
from phylojax._fit.mixture_weights import best_weights
from phylojax._models import protein
from phylojax._models.strings.naming import name_of

from support.proteins import ALIGNMENT, IQTREE, TREE

FITTED = IQTREE["fitted"]
MATRICES = [text for text in FITTED if text.removesuffix("+G4").upper() in protein.NAMES]


@pytest.mark.parametrize("seed", range(12))
def test_no_weights_are_more_likely_than_the_solved_ones(seed):
    rng = np.random.default_rng(seed)
    components, patterns = rng.choice([4, 61]), rng.choice([1, 20, 500])
    logs = rng.normal(-800, [0.01, 1, 30, 300][seed % 4], (components, patterns))
    logs[1], logs[2, 0] = logs[0], -np.inf
    counts = rng.integers(0, 1000, patterns) ** 2 + np.eye(patterns)[0]
    weights, value = best_weights(logs, counts)
    mixed = np.logaddexp.reduce(logs + np.log(weights)[:, None])
    assert_allclose([weights.sum(), value], [1, mixed @ counts], rtol=1e-12)
    # The function is concave, so this bounds what any other weights could gain for each site.
    slopes = np.exp(logs - mixed)[:, counts > 0] @ counts[counts > 0] / counts.sum()
    assert slopes.max() < 1 + 1e-10


@pytest.mark.quick(r"LG\+C20\+F|LG4M")
@pytest.mark.long(r"LG\+C[3-5]0|EX3|EHO|UL|EX2\+F|CF4|LG\+C10$")
@pytest.mark.parametrize("text", [text for text in FITTED if text not in MATRICES])
def test_a_mixture_reaches_iq_trees_optimum_and_is_saved(text):
    result, (optimum, parameters) = pj.fit(ALIGNMENT, TREE, text), FITTED[text]
    assert result.converged
    assert result.log_likelihood > optimum - 1e-3
    assert result.n_parameters == parameters
    file = io.StringIO()
    result.save(file)
    loaded = pj.FitResult.load(io.StringIO(file.getvalue()))
    assert repr(loaded) == repr(result)
    assert name_of(loaded.model) == name_of(pj.parse_model(text, ALIGNMENT))
    assert_allclose(pj.log_likelihood(ALIGNMENT, loaded.tree, loaded.model), result.log_likelihood)


@pytest.mark.slow
def test_auto_tries_the_matrices_of_modelfinder_and_makes_its_choice():
    ranking = pj.choose_model(ALIGNMENT, TREE)
    older = [text for text in ranking.fits if not text.startswith("Q.")]
    assert older[:2] == ["LG+G4", "LG+I+G4"]  # as with -m MF, which tried no Q matrix in 2.0.7
    assert abs(ranking.fits["LG+G4"].bic - 3099.385) < 0.02
    assert next(iter(ranking.fits)) == max(MATRICES, key=FITTED.get) == "Q.yeast+G4"
    assert "WAG" not in ranking.fits  # equal rates are far behind under LG
    tried = [text for text in MATRICES if text in ranking.fits]
    assert set(MATRICES) - set(tried) == {"Q.LG+G4", "Q.pfam_gb+G4"}
    others = pj.choose_model(ALIGNMENT, TREE, set(MATRICES) - set(tried))
    found = [(ranking.fits | others.fits)[text].log_likelihood for text in MATRICES]
    assert_allclose(found, [FITTED[text][0] for text in MATRICES], rtol=0, atol=0.01)


@pytest.mark.slow
def test_solved_weights_are_those_that_the_optimiser_finds(monkeypatch):
    def fitted():
        weights = np.arange(ALIGNMENT.n_sites) % 3
        return pj.fit(ALIGNMENT, TREE, "JTT+CF4+I+G4", weights=weights, standard_errors=True)

    solved = fitted()
    monkeypatch.setattr(estimate, "can_solve_weights", lambda *_: False)
    plain = fitted()
    assert abs(solved.log_likelihood - plain.log_likelihood) < 1e-3
    assert (solved.n_parameters, solved.fixed) == (plain.n_parameters, plain.fixed)
    assert solved.undetermined == plain.undetermined
    assert_allclose(solved.parameters["weights"], plain.parameters["weights"], atol=1e-3)
    assert_allclose(solved.standard_errors["weights"], plain.standard_errors["weights"], rtol=0.02)


@pytest.mark.verify
def test_a_matrix_and_profiles_are_learnt_from_simulated_data():
    """The fit must beat the truth by about half the number of parameters, as chi-square says."""
    wag, rng = pj.Empirical("WAG"), np.random.default_rng(0)
    truth = pj.Mixture(wag, frequencies=rng.dirichlet(np.full(20, 3), 2))
    data = pj.simulate(TREE.with_lengths(np.full(17, 0.3)), truth, 1500, seed=0).alignment
    at_truth = pj.fit(data, TREE, truth)
    learnt = pj.fit(data, TREE, "GTR20+FO2")
    degrees = learnt.n_parameters - at_truth.n_parameters
    assert degrees == 189 + 2 * 19
    assert abs(2 * (learnt.log_likelihood - at_truth.log_likelihood) - degrees) < 4 * 454**0.5


@pytest.mark.slow
def test_exchangeabilities_under_profiles_end_where_the_gradient_vanishes():
    result = pj.fit(ALIGNMENT, TREE, "GTR20+C10+F+G4")
    assert result.converged
    assert result.n_parameters == 17 + 189 + 10 + 19 + 1
    assert result.log_likelihood > FITTED["LG+C10"][0] + 50
    likelihood, (free, rebuild) = pj.Likelihood(ALIGNMENT, TREE), pj.unconstrain(result.model)
    gradient = jax.jit(jax.grad(lambda x, data: data(rebuild(x), result.lengths)))(free, likelihood)
    assert max(abs(x).max() for x in gradient.values()) < 0.02
