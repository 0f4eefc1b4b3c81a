"""Reconstructions under the new inputs, beside enumeration, and their derivatives."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support import plain
from support.problems import assert_slope_is_right, random_problem, tips_of

RESULTS = {
    "ancestors": lambda *x: pj.ancestral_states(*x).probabilities,
    "counts": pj.substitution_counts,
    "rates": lambda *x: (lambda y: y.rates + y.invariant + y.categories[:, 0])(
        pj.site_posteriors(*x)
    ),
}


@pytest.mark.parametrize("name", RESULTS)
@pytest.mark.slow
def test_a_loss_on_a_reconstruction_has_the_gradient_of_its_differences(name):
    problem = random_problem(0, 5, 12, categories=2, polytomies=True)
    likelihood = pj.Likelihood(problem.alignment, problem.tree, per_site=name == "ancestors")
    tips = np.random.default_rng(0).random((5, 12, 4))

    def loss(x, tips):
        own = likelihood.with_inputs(tips=tips) if name == "ancestors" else likelihood
        values = RESULTS[name](own, *problem.arguments(x)).ravel()
        return jnp.sin(np.arange(len(values))) @ values**2

    assert_slope_is_right(loss, (problem.x, tips))


@pytest.mark.parametrize("kind", ["errors"])
@pytest.mark.quick("native")
def test_ancestors_and_invariant_sites_under_errors_are_those_of_enumeration(engine, kind):
    problem = random_problem(1, 4, 9)
    model = pj.Model(pj.JC(), invariant=0.3, emission=pj.SequencingError(0.06))
    q, root = plain.scaled(np.ones((4, 4)), np.ones(4)), np.full(4, 0.25)
    tips = tips_of(problem.alignment, problem.tree) @ (0.92 * np.eye(4) + 0.02)
    assigned, chances = plain.histories(
        tips, problem.tree, [(q / 0.7, 0.7 * root), (0 * q, 0.3 * root)]
    )
    chances /= chances.sum(axis=(0, 1))
    arguments = problem.likelihood(engine), model, problem.tree.lengths
    expected = np.einsum("aks,anx->nsx", chances, np.eye(4)[assigned])
    assert_allclose(pj.ancestral_states(*arguments).probabilities, expected, rtol=1e-10)
    assert_allclose(pj.site_posteriors(*arguments).invariant, chances[:, 1].sum(axis=0), rtol=1e-10)
