"""Probabilities at the tips, emissions, weights and given matrices, beside plain pruning."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import phylojax as pj
from phylojax._trees import levels

from support import plain
from support.problems import assert_slope_is_right, random_problem, tips_of


def classes_of(problem, x):
    """The generator and the root weights of each class of GTR+I+G, the invariant one last."""
    _, rates, frequencies, shape, invariant = problem.split(x)
    q, root = (
        plain.scaled(plain.gtr(rates, frequencies), frequencies),
        frequencies / frequencies.sum(),
    )
    speeds = plain.gamma_rates(shape, problem.categories) / (1 - invariant)
    return [(q * x, root * (1 - invariant) / len(speeds)) for x in speeds] + [
        (0 * q, root * invariant)
    ]


def expected_sites(problem, x, tips):
    return plain.mixture(tips, problem.tree, classes_of(problem, x), problem.split(x)[0])


def pruned(tips, tree, matrices, root):
    terms = [plain.prune(tips, tree.parents, matrices[:, k], x) for k, x in enumerate(root)]
    return np.logaddexp.reduce(terms, axis=0)


@pytest.mark.parametrize("states", [4, 3, 20])
@pytest.mark.quick("native-(4|20)")
def test_tips_and_weights(engine, states):
    problem, rng = random_problem(0, 9, 230, states, polytomies=True), np.random.default_rng(0)
    likelihood = pj.Likelihood(problem.alignment, problem.tree, per_site=True, engine=engine)
    assert_slope_is_right(
        lambda x, tips, weights: likelihood(*problem.arguments(x), tips=tips, weights=weights),
        (problem.x, 3 * rng.random((9, 230, states)), rng.random(230)),
        lambda x, tips, weights: expected_sites(problem, x, tips) @ weights,
    )


@pytest.mark.parametrize(("hidden", "observed"), [(4, 4), (6, 4), (3, 5), (20, 20)])
@pytest.mark.quick("native-6")
def test_an_emission_matrix(engine, hidden, observed):
    problem, data = (random_problem(1, 9, 60, x, polytomies=True) for x in (hidden, observed))
    likelihood, seen = data.likelihood(engine), tips_of(data.alignment, data.tree)

    def score(x, emission):
        model, lengths = problem.arguments(x)
        return likelihood(
            pj.Model(model.substitution, model.rates, model.invariant, emission=emission), lengths
        )

    assert_slope_is_right(
        score,
        (problem.x, np.random.default_rng(0).random((hidden, observed))),
        lambda x, emission: expected_sites(problem, x, seen @ emission.T).sum(),
    )


@pytest.mark.parametrize(("states", "classes"), [(4, 5), (2, 1), (20, 2)])
@pytest.mark.quick("native-(4|20)")
def test_given_matrices_whose_rows_need_not_sum_to_one(engine, states, classes):
    problem, rng = random_problem(2, 12, 50, states, polytomies=True), np.random.default_rng(0)
    likelihood, tree = problem.likelihood(engine), problem.tree
    assert_slope_is_right(
        likelihood.from_transitions,
        (rng.random((len(tree.parents), classes, states, states)), rng.random((classes, states))),
        lambda p, root: pruned(tips_of(problem.alignment, tree), tree, p, root).sum(),
    )


def test_transition_matrices_and_root_weights_are_the_models():
    problem = random_problem(3)
    model, lengths = problem.arguments(problem.x)
    lengths = lengths * np.geomspace(0.01, 100, len(lengths))
    generators, root = map(np.array, zip(*classes_of(problem, problem.x), strict=True))
    matrices = pj.transition_matrices(model, lengths)
    assert_allclose(matrices, linalg.expm(generators[None] * lengths[:, None, None, None]), 1e-9)
    assert_allclose(pj.root_weights(model), root, rtol=1e-12)
    likelihood = problem.likelihood("auto")
    assert_allclose(likelihood.from_transitions(matrices, root), likelihood(model, lengths), 1e-12)


@pytest.mark.slow
def test_transition_matrices_have_derivatives_of_any_order_under_vmap():
    def summary(x):
        matrices = pj.transition_matrices(pj.Model(pj.K80(x[0])), x[1:])
        return jnp.log(matrices[:, 0, 0, 2]).sum()

    def closed_form(x):  # of a transition under K80
        fast, slow = 2 * (x[0] + 1) / (x[0] + 2), 4 / (x[0] + 2)
        return jnp.log(0.25 + jnp.exp(-slow * x[1:]) / 4 - jnp.exp(-fast * x[1:]) / 2).sum()

    points = np.array([[3.0, 0.1, 4.0], [0.5, 2.0, 0.01]])
    for transform in jax.grad, jax.hessian, lambda f: jax.jacrev(jax.grad(f)):
        found, expected = (jax.jit(jax.vmap(transform(f)))(points) for f in (summary, closed_form))
        assert_allclose(found, expected, rtol=1e-8, atol=1e-12)


@pytest.mark.slow
def test_each_partition_has_its_own_emission_tips_and_matrices(engine):
    problem, rng = random_problem(4, 8, 90), np.random.default_rng(0)
    tree, seen = problem.tree, tips_of(problem.alignment, problem.tree)
    sites = {"odd": np.arange(1, 90, 2), "even": np.arange(0, 90, 2)}
    likelihood = pj.Likelihood(problem.alignment, tree, partitions=sites, engine=engine)
    apart = pj.Likelihood(problem.alignment, tree, partitions=sites, engine=engine, per_site=True)
    generator = plain.scaled(np.ones((4, 4)), np.ones(4))

    def model(emission):
        return pj.Partitioned({"odd": pj.JC(), "even": pj.Model(pj.JC(), emission=emission)})

    def expected(emission, weights, tips=seen):
        tips = np.where(np.arange(90)[None, :, None] % 2, tips, tips @ emission.T)
        return plain.mixture(tips, tree, [(generator, np.full(4, 0.25))]) @ weights

    point = rng.random((4, 4)), rng.random(90), rng.random(seen.shape)
    assert_slope_is_right(
        lambda e, w: likelihood(model(e), tree.lengths, weights=w), point[:2], expected
    )
    assert_slope_is_right(
        lambda e, w, p: apart(model(e), tree.lengths, weights=w, tips=p), point, expected
    )
    sizes = {"odd": 1, "even": 3}
    assert_slope_is_right(
        likelihood.from_transitions,
        (
            {name: rng.random((14, size, 4, 4)) for name, size in sizes.items()},
            {name: rng.random((size, 4)) for name, size in sizes.items()},
        ),
        lambda p, root: sum(
            pruned(seen[:, x], tree, p[k], root[k]).sum() for k, x in sites.items()
        ),
    )


@pytest.mark.slow
def test_matrices_for_each_site_with_an_emission_under_vmap_and_jvp(engine):
    problem, rng = random_problem(5, 5, 6), np.random.default_rng(0)
    likelihood = pj.Likelihood(problem.alignment, problem.tree, per_site=True, engine=engine)
    p, root, emission = rng.random((6, 8, 2, 3, 3)), rng.random((6, 2, 3)), rng.random((3, 4))
    tips = rng.random((2, 5, 6, 4))

    def score(tips):
        return likelihood.from_transitions(p, root, emission=emission, tips=tips, by_site=True)

    def expected(tips):
        hidden = tips @ emission.T
        return [
            [pruned(x[:, [k]], problem.tree, p[k], root[k])[0] for k in range(6)] for x in hidden
        ]

    direction = rng.normal(size=tips.shape) * tips
    values, slopes = jax.jit(lambda x: jax.jvp(jax.vmap(score), (x,), (direction,)))(tips)
    assert_allclose(values, expected(tips), rtol=1e-11)
    assert_allclose(slopes, plain.slope(expected, tips, direction), rtol=1e-6)


@pytest.mark.parametrize("kind", ["tips", "table", "matrices"])
@pytest.mark.quick("native-tips")
def test_states_that_underflow_in_a_polytomy_are_not_lost(engine, kind):
    """Half of 400 tips have A, and half C. In order, a run of either makes the other underflow."""
    names = [f"t{k}" for k in range(400)]
    tree = pj.Tree(names, levels.ladder(400, 798), np.where(np.arange(798) < 400, 1e-4, 0))
    alignment = pj.Alignment({x: "AC"[k // 200] * 2 for k, x in enumerate(names)})
    likelihood = pj.Likelihood(alignment, tree, per_site=kind == "tips", engine=engine)
    seen, root = tips_of(alignment, tree), np.full((1, 4), 0.25)
    p = plain.transitions(plain.scaled(np.ones((4, 4)), np.ones(4)), np.asarray(tree.lengths))[
        :, None
    ]
    score, point, expected = {
        "tips": (
            lambda x: likelihood(pj.JC(), tree.lengths, tips=x),
            seen + 1e-5,
            lambda x: (x, p),
        ),
        "table": (
            lambda x: likelihood(pj.Model(pj.JC(), emission=x), tree.lengths),
            np.eye(4) + 1e-5,
            lambda x: (seen @ x.T, p),
        ),
        "matrices": (lambda x: likelihood.from_transitions(x, root), p, lambda x: (seen, x)),
    }[kind]

    def on_a_star(x):
        tips, p = expected(x)
        logs = np.log(np.einsum("tij,tsj->tsi", p[:400, 0], tips)).sum(axis=0)
        logs += np.log(np.einsum("bii->bi", p[400:, 0])).sum(axis=0)
        return np.logaddexp.reduce(logs + np.log(root), axis=1).sum()

    assert_slope_is_right(score, (point,), on_a_star)


def test_inputs_far_above_one_do_not_overflow():
    problem = random_problem(6, 40, 5)
    likelihood = pj.Likelihood(problem.alignment, problem.tree, per_site=True)
    tips = 1e100 * np.random.default_rng(0).random((40, 5, 4))
    p, root = np.full((78, 1, 4, 4), 1e50), np.ones((1, 4))
    found = likelihood.from_transitions(p, root, tips=tips)
    assert_allclose(found, pruned(tips, problem.tree, p, root).sum(), rtol=1e-12)


def test_some_sites_alone_can_be_chosen_inside_jit():
    problem, chosen = random_problem(7), np.array([31, 2, 2, 17])
    score = jax.jit(lambda x, sites: problem.sites(problem.x, x.at_sites(sites)))
    likelihood = problem.likelihood("auto")
    assert_allclose(score(likelihood, chosen), problem.expected_sites(problem.x)[chosen], 1e-11)
    assert np.isnan(score(likelihood, chosen + 9)).all()


@pytest.mark.slow
def test_traits_with_probabilities_and_no_float_leaf_without_a_gradient(engine):
    tree = pj.parse_newick("((a:0.1,b:0.3):0.2,c:0.4,d:0.2);")
    cells = {"a": {"UK": 0.9, "FR": 0.1}, "b": "FR", "c": ["UK:30%", "DE:70%"], "d": None}
    tips = np.array([[0, 0.1, 0.9], [0, 1, 0], [0.7, 0, 0.3], [1, 1, 1]])[:, None]
    likelihood = pj.Likelihood(pj.Alignment.from_traits(cells), tree, engine=engine)
    classes = [(plain.scaled(np.ones((3, 3)), np.ones(3)), np.full(3, 1 / 3))]
    assert_allclose(likelihood(pj.Mk(3), tree.lengths), plain.mixture(tips, tree, classes), 1e-12)
    plain_data = pj.Likelihood(pj.Alignment.from_traits(cells | {"a": "UK", "c": "DE"}), tree)
    for own in likelihood, plain_data:
        gradient = eqx.filter_jit(eqx.filter_grad(lambda x: x(pj.Mk(3), tree.lengths)))(own)
        assert all(np.any(leaf) for leaf in jax.tree.leaves(gradient))


def test_what_has_no_derivatives_says_so(primates):
    likelihood, tree = pj.Likelihood(*primates), primates[1]
    for function in (
        lambda x: pj.Incremental(likelihood, pj.JC(), tree, x).log_likelihood,
        lambda x: pj.branch_derivatives(likelihood, pj.JC(), x).second.sum(),
        lambda x: pj.ancestral_states(likelihood, pj.JC(), x, joint=True).joint_probabilities.sum(),
    ):
        with pytest.raises(pj.InputError, match="has no derivatives"):
            jax.eval_shape(jax.grad(function), tree.lengths)


def test_bad_inputs_are_refused(primates):
    likelihood, lengths = pj.Likelihood(*primates), primates[1].lengths
    apart, ones = pj.Likelihood(*primates, per_site=True), np.ones((12, 898, 4))
    p, root = np.full((21, 2, 4, 4), 0.25), np.ones((2, 4))
    for call, message in [
        (lambda: likelihood(pj.JC(), lengths, tips=ones), "per_site=True"),
        (lambda: apart(pj.JC(), lengths, tips=ones[:, 1:]), r"tip: 12, site: 898, state: 4"),
        (lambda: apart(pj.JC(), lengths, tips=-ones), r"not negative, but the one at \[0, 0, 0\]"),
        (lambda: apart(pj.Model(pj.JC(), ascertainment=9), lengths, tips=ones), "ascertainment"),
        (lambda: likelihood(pj.JC(), lengths, weights=np.ones(5)), "site: 898"),
        (lambda: likelihood(pj.JC(), lengths, weights=np.full(898, np.nan)), "finite"),
        (lambda: likelihood.from_transitions(p[..., :3], root), "from: 4, to: 4"),
        (lambda: likelihood.from_transitions(p[1:], root), "branch: 21"),
        (lambda: likelihood.from_transitions(p - 0.3, root), "not negative"),
        (lambda: likelihood.from_transitions(p, root[:1]), "class: 2"),
        (lambda: likelihood.from_transitions(p, "equal"), "numeric"),
        (lambda: pj.Model(pj.JC(), emission=[1, 0, 0, 0]), "must be a matrix"),
        (lambda: pj.Model(pj.JC(), emission=np.eye(4) - 0.1), "not negative"),
        (lambda: likelihood(pj.Model(pj.JC(), emission=np.eye(3)), lengths), "row for each"),
        (lambda: likelihood(pj.Model(pj.JC(), emission=ones[:4, :5, 0]), lengths), "5 observed"),
        (lambda: likelihood.at_sites([898]), "from 0 to 897"),
        (lambda: pj.transition_matrices(pj.JC(), [-1.0]), "not negative"),
        (lambda: pj.transition_matrices(pj.ByBranch([pj.JC(), pj.K80()]), [1.0]), "likelihood"),
    ]:
        with pytest.raises(pj.InputError, match=message):
            call()
    score = jax.jit(lambda p, tips, w: apart.from_transitions(p, root, tips=tips, weights=w))
    for signs in 1 - 2 * np.eye(3):
        assert np.isnan(score(signs[0] * p, signs[1] * ones, signs[2] * np.ones(898)))


def test_results_by_site_are_weighted():
    tree, weights = pj.parse_newick("(a:0,b:0);"), np.array([2, 0.5, 0])
    likelihood = pj.Likelihood(pj.Alignment({"a": "AAA", "b": "AAC"}), tree)
    weighted, identity = likelihood.with_inputs(weights=weights), np.tile(np.eye(4), (2, 1, 1, 1))
    for by_site in (
        weighted.sites(pj.JC(), tree.lengths),
        likelihood.from_transitions(identity, np.full((1, 4), 0.25), weights=weights, by_site=True),
    ):
        assert_allclose(by_site, weights * np.log(0.25))  # though the last site is impossible
    with pytest.raises(pj.InputError, match="combined with weights"):
        pj.autocorrelated_rates(weighted, pj.Model(pj.JC(), rates=pj.Gamma()), tree.lengths, 0.5)
