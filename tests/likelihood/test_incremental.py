import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support.problems import random_alignment, random_problem, random_tree
from support.topologies import regrafted


def proposals(tree, lengths, count):
    """Each comes from the last that was accepted."""
    rng, now, found = np.random.default_rng(0), (tree.parents, lengths), []
    for _ in range(count):
        new, is_accepted = regrafted(rng, *now), rng.random() < 0.5
        found.append((*new, is_accepted))
        now = new if is_accepted else now
    return [np.array(column) for column in zip(*found, strict=True)]


def assert_follows(likelihood, model, tree, count, lengths=None):
    """Beside a whole sweep on each tree, and a plan of its own for the last."""

    def on(parents):
        return pj.Tree(tree.names, parents, rooted=tree.rooted)

    def step(state, move):
        parents, lengths, is_accepted = move
        new = state.update(on(parents), lengths)
        whole = likelihood.with_tree(on(parents))(model, lengths)
        return new.undo(~is_accepted), (new.log_likelihood, whole)

    moves = proposals(tree, tree.lengths if lengths is None else lengths, count)
    first = pj.Incremental(likelihood, model, tree, lengths)
    last, (found, expected) = jax.jit(lambda x: jax.lax.scan(step, x, moves))(first)
    assert np.isfinite(expected).all()
    assert_allclose(found, expected, rtol=1e-11)
    parents, lengths = (x[moves[2]][-1] for x in moves[:2])
    assert_allclose(last.log_likelihood, likelihood.with_tree(on(parents))(model, lengths), 1e-11)


@pytest.mark.parametrize("is_rooted", [False, True])
@pytest.mark.quick("native-False")
def test_it_equals_a_full_recomputation_after_thousands_of_moves(engine, is_rooted):
    problem = random_problem(0, tips=20, sites=60)
    tree = problem.tree if is_rooted else problem.tree.unroot()
    assert_follows(problem.likelihood(engine), problem.arguments(problem.x)[0], tree, 3000)


@pytest.mark.parametrize(
    ("tips", "sites", "states", "categories"),
    [(6, 30, 2, 1), (6, 2500, 4, 5), (6, 30, 7, 3), (6, 30, 20, 2), (5, 12, 61, 1), (700, 8, 4, 4)],
)
@pytest.mark.slow
@pytest.mark.long("jax-700")
def test_any_number_of_states_classes_blocks_and_tips(engine, tips, sites, states, categories):
    problem = random_problem(1, tips, sites, states, categories)
    assert_follows(problem.likelihood(engine), problem.arguments(problem.x)[0], problem.tree, 8)


@pytest.mark.long("jax")
@pytest.mark.slow
def test_mixed_parts_with_corrections_and_separate_lengths(engine):
    rng = np.random.default_rng(0)
    tree = random_tree(rng, 7)
    traits = {name: format(k + 3, "04b") for k, name in enumerate(tree.names)}
    data = {
        name: random_alignment(rng, tree.names, 30, k)
        for name, k in [("a", 4), ("b", 20), ("c", 4)]
    }
    data["d"] = pj.Alignment(traits, pj.Alphabet("01"))
    spellings = "HKY{3}+F+G4{0.4}", "LG+I{0.2}", "UNREST{1,2,3,4,5,6,7,8,9,3,2}", "MK+ASC"
    models = {name: pj.parse_model(x, data[name]) for name, x in zip(data, spellings, strict=True)}
    lengths = np.outer([1, 2, 0.5, 3], tree.lengths)
    assert_follows(
        pj.Likelihood(data, tree, engine=engine), pj.Partitioned(models), tree, 20, lengths
    )


@pytest.mark.quick("native")
def test_a_batch_of_trees_compiles_once_and_leaves_the_old_state_whole(engine):
    problem = random_problem(2)
    tree, model, likelihood = (
        problem.tree,
        problem.arguments(problem.x)[0],
        problem.likelihood(engine),
    )
    state = pj.Incremental(likelihood, model, tree)
    parents, lengths, _ = proposals(tree, tree.lengths, 6)

    @eqx.debug.assert_max_traces(max_traces=1)
    def scores(parents, lengths):
        own = pj.Tree(tree.names, parents, lengths)
        return state.update(own).log_likelihood, likelihood.with_tree(own)(model, lengths)

    batched = jax.jit(jax.vmap(scores))
    for part in slice(3), slice(3, 6):
        trees = [
            pj.Tree(tree.names, *own) for own in zip(parents[part], lengths[part], strict=True)
        ]
        expected = [pj.log_likelihood(problem.alignment, own, model) for own in trees]
        assert_allclose(batched(parents[part], lengths[part]), [expected] * 2, rtol=1e-11)
    assert_allclose(state.update(tree).log_likelihood, problem.expected(problem.x), rtol=1e-11)


def test_repeats_that_are_found_inside_jit_give_the_same_gradient():
    problem = random_problem(3, tips=30, sites=3000, polytomies=True)
    likelihood, both = problem.likelihood("native"), jax.value_and_grad(problem.score)
    found = jax.jit(lambda x: both(problem.x, likelihood.with_tree(x)))(problem.tree)
    jax.tree.map(lambda x, y: assert_allclose(x, y, rtol=1e-9), found, both(problem.x, likelihood))


def test_what_it_cannot_score_is_refused_or_nan(primates):
    alignment, tree = primates
    likelihood, model = pj.Likelihood(alignment, tree), pj.Model(pj.JC())
    state, star = (
        pj.Incremental(likelihood, model, tree),
        pj.Tree(tree.names, [12] * 12, [0.1] * 12),
    )
    with pytest.raises(pj.InputError, match="polytomy"):
        pj.Incremental(likelihood, model, star)
    with pytest.raises(pj.InputError, match="tips of the first in their order"):
        state.update(pj.Tree(tree.names[::-1], tree.parents, tree.lengths))
    with pytest.raises(pj.InputError, match="negative"):
        state.update(tree.with_lengths(-tree.lengths))
    with pytest.raises(pj.InputError, match="without a mesh or a dtype"):
        pj.Incremental(pj.Likelihood(alignment, tree, dtype="float32"), model, tree)
    update = jax.jit(lambda *own: state.update(pj.Tree(tree.names, *own)))
    for parents, lengths in (jnp.full(21, 14), tree.lengths), (tree.parents, -tree.lengths):
        spoiled = update(parents, lengths)
        assert np.isnan(spoiled.log_likelihood)
        assert_allclose(spoiled.undo().update(tree).log_likelihood, state.log_likelihood)
