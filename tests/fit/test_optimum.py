"""The pure optimiser, beside closed forms and fits, and its implicit derivatives."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support import plain
from support.problems import random_problem

PAIR = pj.parse_newick("(a:0.1,b:0.1);")
# Six sites without a change, two with a transition, and one with a transversion.
DATA = pj.Alignment({"a": "AAAAAAAAA", "b": "AAAAAAGGC"})


def kimura(weights):
    """The distance and kappa of Kimura (1980)."""
    p, q = weights[6:8].sum() / weights.sum(), weights[8] / weights.sum()
    transversions = -jnp.log(1 - 2 * q) / 2
    transitions = -jnp.log(1 - 2 * p - q) / 2 - transversions / 2
    return jnp.array([transitions + transversions, 2 * transitions / transversions])


def estimates(weights):
    best = pj.optimum(
        pj.Likelihood(DATA, PAIR).with_inputs(weights=weights), pj.K80(), PAIR.lengths
    )
    return jnp.array([best.lengths.sum(), best.model.substitution.kappa]), best.converged


WEIGHTS = np.array([np.full(9, 10.0), np.arange(90.0, 0, -10)])


def test_it_finds_kimuras_estimates_under_jit_and_vmap():
    found, converged = jax.jit(jax.vmap(estimates))(WEIGHTS)
    assert converged.all()
    assert_allclose(found, jax.vmap(kimura)(WEIGHTS), rtol=1e-4)


@pytest.mark.parametrize("mode", [jax.jacrev, jax.jacfwd])
@pytest.mark.slow
def test_the_estimates_are_differentiated_implicitly(mode):
    found, _ = jax.jit(mode(estimates, has_aux=True))(WEIGHTS[1])
    assert_allclose(found, jax.jacfwd(kimura)(WEIGHTS[1]), rtol=1e-3, atol=1e-7)


@pytest.mark.slow
def test_a_profile_likelihood_peaks_at_the_fit_with_the_curvature_of_its_covariance(primates):
    likelihood, tree = pj.Likelihood(*primates), primates[1]
    result = pj.fit(*primates, pj.Model(pj.K80(), pj.Gamma()), standard_errors=True, tolerance=1e-9)

    def profile(kappa):
        model = pj.Model(pj.fix(pj.K80(kappa)), pj.Gamma())
        return pj.optimum(likelihood, model, tree.lengths).log_likelihood

    curve = jax.jit(lambda x: jax.jvp(jax.value_and_grad(profile), (x,), (1.0,)))
    (value, slope), (_, curvature) = curve(float(result.parameters["kappa"]))
    assert_allclose([value, slope], [result.log_likelihood, 0], atol=1e-4, rtol=0)
    assert result.covariance_labels[:3] == ["kappa", "shape", "lengths[0]"]
    assert_allclose(result.covariance[0, 0], -1 / curvature, rtol=1e-4)
    assert_allclose(
        curve(5.0)[0][1], plain.slope(lambda x: curve(float(x))[0][0], 5.0, 1, 0.05), 1e-4
    )
    errors = np.hstack(list(result.standard_errors.values()))
    assert_allclose(np.sqrt(np.diag(result.covariance)), errors)
    result.save(text := io.StringIO())
    loaded = pj.FitResult.load(io.StringIO(text.getvalue()))
    assert np.array_equal(loaded.covariance, result.covariance)
    assert loaded.covariance_labels == result.covariance_labels


@pytest.mark.slow
def test_a_score_may_close_over_what_is_differentiated():
    """Under JC, a prior of `p**strength` on the chance of a change acts as so many more changes."""

    def chance(lengths):
        return 0.75 * (1 - jnp.exp(-4 / 3 * lengths.sum()))

    def estimate(strength):
        def score(likelihood, model, lengths):
            return likelihood(model, lengths) + strength * jnp.log(chance(lengths))

        return chance(
            pj.optimum(pj.Likelihood(DATA, PAIR), pj.JC(), PAIR.lengths, score=score).lengths
        )

    assert_allclose(jax.value_and_grad(estimate)(1.0), [4 / 10, 6 / 100], rtol=1e-4)


@pytest.mark.slow
def test_a_batch_is_fitted_family_by_family_or_as_a_whole():
    problems = [random_problem(k, *size) for k, size in enumerate([(5, 200), (9, 120), (3, 90)])]
    batch = pj.LikelihoodBatch([x.alignment for x in problems], [x.tree for x in problems])
    fits = [pj.fit(x.alignment, x.tree, pj.K80(), tolerance=1e-8) for x in problems]
    each = pj.optimum(batch, [pj.K80()] * 3, batch.lengths)
    assert each.converged.all()
    assert_allclose(each.log_likelihood, [x.log_likelihood for x in fits], rtol=1e-9)
    assert not each.lengths[~batch.has_branch].any()
    whole = pj.optimum(batch, pj.K80(), batch.lengths)
    held = [pj.fit(x.alignment, x.tree, pj.fix(whole.model), tolerance=1e-8) for x in problems]
    assert_allclose(whole.log_likelihood, [x.log_likelihood for x in held], rtol=1e-9)
    assert (
        abs(
            jax.grad(lambda x: batch(pj.K80(x), whole.lengths).sum())(
                whole.model.substitution.kappa
            )
        )
        < 1e-2
    )


def test_a_fit_takes_weights_and_tips():
    counts = np.arange(9, 0, -1)
    weighted = pj.fit(DATA, PAIR, pj.K80(), weights=counts, tolerance=1e-9)
    found = weighted.lengths.sum(), weighted.parameters["kappa"]
    assert_allclose(found, kimura(counts), rtol=1e-4)
    assert weighted.n_sites == 45
    blank, tips = pj.Alignment({"a": "-" * 9, "b": "-" * 9}), np.eye(4)[DATA.codes]
    assert_allclose(
        pj.fit(blank, PAIR, pj.JC(), tips=tips).lengths.sum(), -0.75 * np.log(5 / 9), 1e-2
    )


def test_bad_arguments_are_refused():
    likelihood = pj.Likelihood(DATA, PAIR)
    for options, message in [
        ({"tolerance": 0}, "tolerance"),
        ({"score": 3}, "function"),
        ({"fix_lengths": [True]}, "one for each branch"),
    ]:
        with pytest.raises(pj.InputError, match=message):
            pj.optimum(likelihood, pj.JC(), PAIR.lengths, **options)
    with pytest.raises(pj.InputError, match="no branch lengths"):
        pj.optimum(likelihood, pj.JC(), [np.nan, np.nan], fix_lengths=True)


def test_the_sample_size_is_the_weight_of_the_sites_that_are_kept():
    model, options = pj.Model(pj.JC(), ascertainment="variable"), {"fix_lengths": True}
    assert pj.fit(DATA, PAIR, model, weights=np.arange(9), **options).n_sites == 6 + 7 + 8
    with pytest.raises(pj.InputError, match="weights of all the sites are 0"):
        pj.fit(DATA, PAIR, model, weights=np.zeros(9), **options)


def test_only_free_lengths_may_be_unknown():
    likelihood, batch = pj.Likelihood(DATA, PAIR), pj.LikelihoodBatch([DATA], [PAIR])
    epochs = pj.ByEpoch(pj.K80(), changes=[0.05], kappa=[2.0, 3.0])
    for data, model, lengths, held, message in [
        (likelihood, pj.JC(), [np.nan, 0.1], [True, False], "is missing"),
        (likelihood, epochs, [np.nan, 0.1], False, "is missing"),
        (batch, pj.JC(), [[np.nan, 0.1]], True, "must be finite"),
        (batch, pj.JC(), batch.lengths, batch.has_branch, "same for all families"),
    ]:
        with pytest.raises(pj.InputError, match=message):
            pj.optimum(data, model, lengths, fix_lengths=held)
    fitted = jax.jit(lambda x: pj.optimum(likelihood, pj.JC(), x, fix_lengths=[True, False]))
    assert_allclose(fitted(np.array([0.1, np.nan])).lengths.sum(), -0.75 * np.log(5 / 9), 1e-3)
    for lengths in [np.nan, 0.1], [0.1, -0.1]:
        best = fitted(np.array(lengths))
        assert np.isnan(best.log_likelihood)
        assert not best.converged
