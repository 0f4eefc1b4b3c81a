"""Dense plans as on an accelerator, where a step takes several nodes of one depth."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._engine import blocks
from phylojax._engine.jax import sweep
from phylojax._likelihood.binding import bind
from phylojax._trees import levels
from phylojax._util import hardware

from support import plain
from support.problems import random_alignment, random_problem, random_tree, tips_of

EVEN = np.full(4, 0.25)


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "platform", lambda: "gpu")


def shaped(parents):
    names = [f"t{k}" for k in range(len(parents) // 2 + 1)]
    return pj.Tree(names, parents, np.linspace(0.05, 0.3, len(parents)))


def ladder(tips):
    return shaped(levels.ladder(tips, 2 * tips - 2))


def balanced(tips):
    return shaped(tips + np.arange(2 * tips - 2) // 2)


def k80(kappa):
    return plain.scaled(plain.gtr([1, kappa, 1, 1, kappa, 1], EVEN), EVEN), EVEN


def test_the_steps_follow_the_height_of_the_tree(monkeypatch):
    rng = np.random.default_rng(0)
    trees = balanced(1024), ladder(1024), random_tree(rng, 1024)
    alignment = random_alignment(rng, trees[0].names, 10)
    likelihood = pj.Likelihood(alignment, trees[0], engine="jax")

    def steps(tree):
        (bound,) = bind(likelihood.with_tree(tree)._prepared, pj.Model(pj.JC()), tree.lengths)
        return sweep.tile_walk(bound.plan, bound.parameters).batches

    found = list(map(jax.jit(steps), trees))
    # A window has 257 nodes, so the two deepest of 11 levels take four steps and two.
    assert found[:2] == [15, 1024]
    assert found[2] == levels.depths(trees[2].parents).max() + 1 < 40
    monkeypatch.setattr(hardware, "platform", lambda: "cpu")
    assert jax.jit(lambda tree: steps(tree))(trees[0]) == 2047


def test_trees_of_different_heights_side_by_side_with_blocks_and_partitions(monkeypatch):
    monkeypatch.setattr(blocks, "USUAL", 16)
    rng = np.random.default_rng(0)
    trees = [balanced(16), ladder(16), random_tree(rng, 16)]
    alignment = random_alignment(rng, trees[0].names, 60)
    parts, kappas = {"a": range(45), "b": range(45, 60)}, {"a": 2.0, "b": 7.0}
    model = pj.Partitioned({name: pj.K80(kappa) for name, kappa in kappas.items()})
    likelihood = pj.Likelihood(alignment, trees[0], partitions=parts, engine="jax")
    assert len(likelihood._prepared.groups[0].plan.patterns.blocks) > 2

    def expected(tree, lengths):
        tips = tips_of(alignment, tree)
        each = (
            plain.mixture(tips[:, x], tree, [k80(kappas[k])], lengths) for k, x in parts.items()
        )
        return sum(x.sum() for x in each)

    def score(tree):
        return jax.value_and_grad(likelihood.with_tree(tree), 1)(model, tree.lengths)

    results = jax.jit(jax.vmap(score))(pj.stack_trees(trees))
    for tree, value, gradient in zip(trees, *results, strict=True):
        x = np.asarray(tree.lengths)
        direction = x * rng.normal(size=len(x))
        assert_allclose(value, expected(tree, x), rtol=1e-11)
        slope = plain.slope(lambda x, tree=tree: expected(tree, x), x, direction)
        assert_allclose(gradient @ direction, slope, rtol=1e-7)


@pytest.mark.slow
def test_polytomies_in_forward_mode():
    problem = random_problem(1, tips=13, categories=2, polytomies=True)
    likelihood, x = problem.likelihood("jax"), problem.x

    @jax.jit
    def along(x, tree):
        return jax.jvp(lambda x: problem.sites(x, likelihood.with_tree(tree)), (x,), (x,))

    logs, slopes = along(x, problem.tree)
    assert_allclose(logs, problem.expected_sites(x), rtol=1e-11)
    assert_allclose(slopes, plain.slope(problem.expected_sites, x, x), rtol=1e-6, atol=1e-9)


@pytest.mark.slow
def test_what_is_read_by_node_keeps_its_order():
    rng = np.random.default_rng(2)
    tree = random_tree(rng, 7, polytomies=True)
    alignment = random_alignment(rng, tree.names, 9)
    tips, x = tips_of(alignment, tree), np.asarray(tree.lengths)
    likelihood = pj.Likelihood(alignment, tree, engine="jax")
    assigned, chances = plain.histories(tips, tree, [k80(3.0)])
    expected = np.einsum("ank,as->nsk", np.eye(4)[assigned], chances[:, 0] / chances.sum(axis=0))
    assert_allclose(pj.ancestral_states(likelihood, pj.K80(3.0), x).probabilities, expected, 1e-9)
    slopes = [
        plain.slope(lambda x: plain.mixture(tips, tree, [k80(3.0)], x).sum(), x, one, 1e-5)
        for one in np.eye(len(x))
    ]
    assert_allclose(pj.branch_derivatives(likelihood, pj.K80(3.0), x).first, slopes, 1e-6)


@pytest.mark.slow
def test_probabilities_at_the_tips_have_their_gradient():
    rng = np.random.default_rng(3)
    tree = random_tree(rng, 9, polytomies=True)
    alignment, tips = random_alignment(rng, tree.names, 5), rng.random((9, 5, 4))
    likelihood = pj.Likelihood(alignment, tree, per_site=True, engine="jax")
    gradient = jax.grad(lambda x: likelihood(pj.K80(3.0), tree.lengths, tips=x))(tips)
    direction = tips * rng.normal(size=tips.shape)
    slope = plain.slope(lambda x: plain.mixture(x, tree, [k80(3.0)]).sum(), tips, direction)
    assert_allclose((gradient * direction).sum(), slope, rtol=1e-7)
