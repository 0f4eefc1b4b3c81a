import pickle

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support import plain
from support.problems import random_alignment, random_problem, random_tree, reroot

# tips, sites, states, categories: both layouts, partial passes, several blocks, odd widths
SHAPES = [
    (2, 9, 4, 1),
    (3, 1, 4, 4),
    (9, 60, 2, 3),
    (12, 80, 3, 5),
    (30, 2600, 4, 4),
    (11, 50, 4, 9),
]
SHAPES += [(8, 70, 5, 2), (7, 40, 13, 1), (10, 90, 20, 4), (6, 30, 35, 2), (6, 60, 61, 2)]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.quick("native|jax-.(2|7|10),")
def test_values_and_gradients_agree_with_plain_pruning(engine, shape):
    problem = random_problem(sum(shape), *shape, polytomies=shape[0] % 2 == 0)
    likelihood, x = problem.likelihood(engine), problem.x
    assert likelihood.engine == engine
    assert_allclose(problem.sites(x, likelihood), problem.expected_sites(x), rtol=1e-10, atol=1e-14)
    value, gradient = jax.jit(jax.value_and_grad(problem.score))(x, likelihood)
    assert_allclose(value, problem.expected(x), rtol=1e-10)
    rng = np.random.default_rng(0)
    for group in problem.split(np.arange(len(x))):
        direction = x * rng.normal(size=len(x)) * np.isin(np.arange(len(x)), group)
        expected = plain.slope(problem.expected, x, direction)
        assert_allclose(gradient @ direction, expected, rtol=1e-7, atol=1e-10 * abs(value))


@pytest.mark.quick("native")
@pytest.mark.long("jax")
def test_many_random_trees_and_alignments_agree_with_plain_pruning(engine):
    for seed in range(25):
        problem = random_problem(seed, tips=8, sites=30)
        value = problem.score(problem.x, problem.likelihood(engine))
        assert_allclose(value, problem.expected(problem.x), rtol=1e-10)


def test_two_sequences_match_the_closed_form_of_jukes_and_cantor(engine):
    alignment = pj.Alignment({"a": "ACGTA", "b": "ACGTC"})
    value = pj.log_likelihood(alignment, pj.parse_newick("(a:0.1,b:0.2);"), "JC", engine=engine)
    decay = np.exp(-4 / 3 * 0.3)
    assert_allclose(value, 4 * np.log((1 + 3 * decay) / 16) + np.log((1 - decay) / 16), rtol=1e-13)


def test_rerooting_changes_nothing(engine, primates):
    alignment, tree = primates
    model = pj.parse_model("GTR{1,4,2,0.5,6}+F+I{0.2}+G4{0.5}", alignment)
    likelihood = pj.Likelihood(alignment, tree, engine=engine)
    expected = likelihood(model, tree.lengths)
    for node in range(len(tree.names), len(tree.parents)):
        other = reroot(tree, node)
        assert_allclose(likelihood.with_tree(other)(model, other.lengths), expected, rtol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_reordering_taxa_changes_nothing(engine, seed):
    problem = random_problem(seed, tips=8, sites=30)
    rng, tree = np.random.default_rng(seed), problem.tree
    model, lengths = problem.arguments(problem.x)
    rows = problem.alignment.to_dict()
    shuffled = pj.Alignment({name: rows[name] for name in rng.permutation(list(rows)).tolist()})
    order = np.concatenate([rng.permutation(8), np.arange(8, len(lengths))])
    other = pj.Tree([tree.names[i] for i in order[:8]], tree.parents[order], lengths[order])
    value = pj.log_likelihood(shuffled, other, model, engine=engine)
    assert_allclose(value, problem.expected(problem.x), rtol=1e-12)


def test_a_polytomy_equals_its_resolution_by_branches_of_length_zero(engine):
    alignment = random_alignment(np.random.default_rng(0), "abcd", 50)
    star, resolved = (
        pj.log_likelihood(alignment, pj.parse_newick(text), "K80{3}+G4{0.5}", engine=engine)
        for text in ("(a:0.1,b:0.2,c:0.3,d:0.4);", "(((a:0.1,c:0.3):0,d:0.4):0,b:0.2);")
    )
    assert_allclose(star, resolved, rtol=1e-13)


@pytest.mark.parametrize("polytomies", [False, True])
@pytest.mark.quick(".*False")
def test_another_topology_is_scored_inside_jit_without_recompiling(engine, polytomies):
    problem = random_problem(1, tips=12, sites=1500)
    likelihood, rng = problem.likelihood(engine), np.random.default_rng(2)
    model, traces = problem.arguments(problem.x)[0], []

    @jax.jit
    def score(likelihood, tree):
        traces.append(len(tree.parents))
        return jax.value_and_grad(likelihood.with_tree(tree), argnums=1)(model, tree.lengths)

    trees = [random_tree(rng, 12, polytomies) for _ in range(2 if polytomies else 4)]
    for tree in trees:
        # Inner nodes keep their numbers through tree moves, so they come in any order.
        order = np.concatenate([np.arange(12), 12 + rng.permutation(len(tree.parents) - 12)])
        parents = np.argsort([*order, len(order)])[tree.parents[order]]
        tree = pj.Tree(tree.names[::-1], parents, tree.lengths[order], rooted=True)
        prepared = pj.Likelihood(problem.alignment, tree)
        expected = jax.value_and_grad(prepared, argnums=1)(model, tree.lengths)
        for ours, theirs in zip(score(likelihood, tree), expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-10)
    assert len(traces) == len(set(traces))


def test_topologies_are_vmapped(engine):
    problem, rng = random_problem(1), np.random.default_rng(2)
    likelihood, model = problem.likelihood(engine), problem.arguments(problem.x)[0]
    trees = [random_tree(rng, 7) for _ in range(3)]
    stack = jax.tree.map(lambda *leaves: np.stack(leaves), *trees)
    values = jax.jit(jax.vmap(lambda tree: likelihood.with_tree(tree)(model, tree.lengths)))(stack)
    expected = [pj.log_likelihood(problem.alignment, tree, model) for tree in trees]
    assert_allclose(values, expected, rtol=1e-12)


def test_a_likelihood_can_be_prepared_inside_jit_from_constants(primates):
    model = pj.JC()
    inside = jax.jit(lambda lengths: pj.Likelihood(*primates)(model, lengths))(primates[1].lengths)
    assert_allclose(inside, -6738.2399, atol=1e-3)  # IQ-TREE 2.0.7


def test_everything_survives_pickling(primates):
    alignment, tree = primates
    things = alignment, tree, pj.parse_model("HKY{4}+G4", alignment), pj.Likelihood(alignment, tree)
    alignment, tree, model, likelihood = pickle.loads(pickle.dumps(things))
    assert likelihood(model, tree.lengths) == things[3](things[2], things[1].lengths)
    assert (alignment.to_dict(), tree.newick()) == (things[0].to_dict(), things[1].newick())
    assert list(pj.unconstrain(model)[0]) == ["shape"]
