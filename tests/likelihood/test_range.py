"""Trees and models on which a state is less likely than the smallest float, and still matters."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support import exact, plain
from support.extremes import (
    STATES,
    Extreme,
    as_model,
    assert_exact,
    assert_slopes,
    ladder,
    score,
    value_and_gradient,
)

SHORT = 3e-5
CHANGE = -np.expm1(-4 * SHORT / 3) / 4  # under JC, to one given other state
TIPS = {"ladder": 300, "clumps": 150, "star": 2000}
SIZES = {"ordered": [5, 14], "stiff": [4, 20], "plain": [2, 4]}  # numbers of states


@pytest.mark.parametrize(
    ("shape", "kind", "tips", "states"),
    [
        ("ladder", "stiff", 200, 4),
        ("clumps", "ordered", 30, 14),
        ("star", "plain", 1500, 4),
    ],
)
@pytest.mark.quick("native|jax-ladder")
def test_values_and_gradients_are_those_of_exact_pruning(engine, shape, kind, tips, states):
    problem = Extreme(0, shape, kind, tips, states)
    assert_exact(problem, [engine], draws=4)


@pytest.mark.verify
@pytest.mark.parametrize(
    ("shape", "kind", "states"),
    [(shape, kind, states) for shape in TIPS for kind in SIZES for states in SIZES[kind]],
)
def test_many_extreme_problems_are_exact(on_a_cpu, shape, kind, states):
    seed = [list(TIPS).index(shape), list(SIZES).index(kind), states]
    tips = TIPS[shape] if states <= 6 else TIPS[shape] // 5
    problem = Extreme(seed, shape, kind, tips, states, classes=1 + (states + seed[0]) % 5)
    assert_exact(problem, ["native", "jax"], draws=8 if states <= 6 else 3)
    jax.clear_caches()


def on_a_star(a, g):
    """Under JC: the log-likelihood of so many tips `A` and `G`, and the posterior of `A`."""
    same, other = np.log1p(-3 * CHANGE), np.log(CHANGE)
    roots = [a * same + g * other, g * same + a * other, (a + g) * other, (a + g) * other]
    total = np.logaddexp.reduce(roots)
    return total - np.log(4), np.exp(roots[0] - total)


@pytest.fixture(scope="module")
def zero_ladder():
    """65 tips `A` and then 130 `G`, and a site that is constant."""
    rows = {f"t{k}": "AC" if k < 65 else "GC" for k in range(195)}
    return pj.Alignment(rows), pj.Tree(list(rows), ladder(195), [SHORT] * 195 + [0] * 193)


@pytest.mark.quick("native")
def test_a_ladder_of_length_zero_is_a_star(engine, zero_ladder):
    alignment, tree = zero_ladder
    sites = pj.Likelihood(alignment, tree, engine=engine).sites(pj.JC(), tree.lengths)
    assert_allclose(sites, [on_a_star(65, 130)[0], on_a_star(195, 0)[0]], rtol=1e-12)
    assert round(float(sites[0]), 2) == -749.73


@pytest.mark.quick("native")
def test_a_star_of_4000_tips_has_its_closed_form(engine):
    cells = np.random.default_rng(0).choice(list("AG"), (4000, 200))
    rows = {f"t{k}": "".join(row) for k, row in enumerate(cells)}
    tree = pj.Tree(list(rows), [4000] * 4000, [SHORT] * 4000)
    likelihood = pj.Likelihood(pj.Alignment(rows), tree, engine=engine)
    expected, is_a = on_a_star((cells == "A").sum(axis=0), (cells == "G").sum(axis=0))
    sites, pull_back = jax.vjp(functools.partial(likelihood.sites, pj.JC()), tree.lengths)
    assert_allclose(sites, expected, rtol=1e-12)
    stays, slope = np.where(cells == "A", is_a, 1 - is_a), np.exp(-4 * SHORT / 3) / 3
    by_tip = (1 - stays) * slope / CHANGE - stays * 3 * slope / (1 - 3 * CHANGE)
    assert_allclose(pull_back(np.ones(200))[0], by_tip.sum(axis=1), rtol=1e-9)


@pytest.mark.quick("native")
def test_distant_ordered_states_on_short_branches(engine):
    alignment = pj.Alignment({"a": "0", "b": "1", "c": "D"}, pj.Alphabet(STATES[:14]))
    tree = pj.parse_newick("(a:0.02,b:0.02,c:0.02);")
    value = pj.log_likelihood(alignment, tree, pj.Mk(14, ordered=True), engine=engine)
    assert_allclose(value, -81.5238, atol=5e-5)


@pytest.mark.parametrize(("states", "length"), [(32, 0.3), (32, 1e-12), (4, 1e-300)])
@pytest.mark.quick("native")
def test_no_path_is_too_long_and_no_branch_too_short(engine, states, length):
    rows = {"a": "0", "b": STATES[states - 1], "c": "1"}
    tree = pj.Tree(list(rows), [3] * 3, [length] * 3)
    likelihood = pj.Likelihood(
        pj.Alignment(rows, pj.Alphabet(STATES[:states])), tree, engine=engine
    )
    first, second = np.triu_indices(states, 1)
    model = exact.Gtr(1.0 * (second - first == 1), np.ones(states), np.ones(1), np.ones(1), 0.1)
    tips = plain.indicators(rows, tree.names, STATES[:states])
    expected = exact.Pruning(tips, tree.parents, tree.lengths, model)
    value, gradient = value_and_gradient(dataclasses.astuple(model), tree.lengths, likelihood)
    assert_allclose(value, float(expected.sites[0]), rtol=1e-11)
    assert_slopes(gradient[1], expected.by_lengths()[:, 0])


@pytest.mark.parametrize("length", [50, 2000])
@pytest.mark.quick("native")
def test_a_state_that_is_left_for_good_is_kept_over_a_long_branch(engine, length):
    class OneWay(pj.AbstractSubstitution):
        frequencies = np.array([0.5, 0.5])

        def rate_matrix(self):
            return np.array([[-2.0, 2.0], [0.0, 0.0]])

    alignment = pj.Alignment({"a": "0", "b": "0"}, pj.Alphabet("01"))
    likelihood = pj.Likelihood(alignment, pj.parse_newick("(a,b);"), engine=engine)
    value, slopes = jax.value_and_grad(likelihood, 1)(OneWay(), np.array([length, 0.5]))
    assert_allclose([value, *slopes], [np.log(0.5) - 2 * length - 1, -2, -2], rtol=1e-11)


@pytest.mark.quick("native")
def test_a_slow_class_adds_to_the_slope_at_length_zero_however_unlikely_it_is(engine):
    rows = {f"t{k}": "A" if k < 55 else "G" for k in range(110)}
    tree, tips = pj.Tree(list(rows), ladder(110)), plain.indicators(rows, list(rows), "ACGT")
    likelihood = pj.Likelihood(pj.Alignment(rows), tree, engine=engine)
    for length, slow in (SHORT, 1e-2), (1e-3, 1e-4), (0.05, 1e-7):
        model = exact.Gtr(np.ones(6), np.ones(4), np.ones(2), np.array([1, slow]), 0.1)
        lengths = np.append(np.full(110, length), np.zeros(108))
        found = value_and_gradient(dataclasses.astuple(model), lengths, likelihood)[1][1]
        assert_slopes(found, exact.Pruning(tips, tree.parents, lengths, model).by_lengths()[:, 0])


@pytest.mark.slow
def test_a_class_without_weight_has_no_part_in_second_derivatives_however_likely_it_is():
    tree = pj.Tree([f"t{k}" for k in range(300)], [300] * 300, np.full(300, 2.0))
    likelihood = pj.Likelihood(pj.Alignment(dict.fromkeys(tree.names, "A")), tree)
    model = pj.Model(pj.JC(), pj.FreeRates([0, 1], [1e-3, 1]))
    slope = jax.grad(lambda length: likelihood(model, length * np.ones(300)))
    decay = np.exp(-8 / 3)
    expected = 300 * (16 / 3 * decay / (1 + 3 * decay) - (4 * decay / (1 + 3 * decay)) ** 2)
    assert_allclose(jax.jvp(slope, (2.0,), (1.0,))[1], expected, rtol=1e-9)


def test_the_rarest_stationary_frequency_of_a_stiff_model_is_right():
    # In a cycle the flow through each state is the same.
    leaving = np.array([1e6, 1e-8, 1, 1e-7])
    rates = np.roll(np.diag(leaving), 1, axis=1)[~np.eye(4, dtype=bool)]
    assert_allclose(pj.UNREST(rates).frequencies, 1 / leaving / (1 / leaving).sum(), rtol=1e-13)


@dataclasses.dataclass
class Case:
    problem: Extreme
    values: tuple
    lengths: np.ndarray
    expected: exact.Pruning

    def likelihood(self, engine):
        return pj.Likelihood(self.problem.alignment, self.problem.tree, engine=engine)


@pytest.fixture(scope="module")
def case():
    """A ladder with only a few branches of any length, on which plain floats lose states."""
    problem = Extreme(1, "ladder", "plain", 200, 4)
    model = problem.draw()[0]
    lengths = np.append(np.full(200, 1e-7), np.zeros(198))
    lengths[[5, 210, 390]] = 0.1
    expected = exact.Pruning(problem.tips, problem.tree.parents, lengths, model)
    assert abs(expected.by_lengths()).max() > np.longdouble("1e400")
    return Case(problem, dataclasses.astuple(model), lengths, expected)


@pytest.mark.quick("native")
def test_members_of_a_vmap_need_not_all_underflow(engine, case):
    ordinary = np.full(len(case.lengths), 0.1)
    tree, model = case.problem.tree, exact.Gtr(*case.values)
    expected = exact.Pruning(case.problem.tips, tree.parents, ordinary, model), case.expected

    @jax.jit
    def both(tree, likelihood):
        batched = jax.vmap(jax.value_and_grad(score, 1), (None, 0, None))
        return batched(case.values, np.stack([ordinary, case.lengths]), likelihood.with_tree(tree))

    for value, slopes, own in zip(*both(tree, case.likelihood(engine)), expected, strict=True):
        assert_allclose(value, float(own.sites.sum()), rtol=1e-11)
        assert_slopes(slopes, own.by_lengths().sum(axis=1))


@pytest.mark.slow
def test_second_derivatives_are_right_where_states_are_lost(case):
    def slopes(lengths):
        tips, parents = case.problem.tips, case.problem.tree.parents
        return exact.Pruning(tips, parents, lengths, exact.Gtr(*case.values)).by_lengths().sum(1)

    likelihood, is_free = case.likelihood("auto"), case.lengths > 0
    direction = case.lengths * np.random.default_rng(0).normal(size=len(case.lengths))
    gradient = jax.grad(lambda lengths: score(case.values, lengths, likelihood))
    found = jax.jvp(gradient, (case.lengths,), (direction,))[1]
    expected = plain.slope(slopes, case.lengths, direction, 1e-4)[is_free].astype(float)
    assert_allclose(found[is_free], expected, rtol=1e-7, atol=1e-7)


@pytest.mark.quick("native")
def test_ancestors_and_branches_are_right_where_states_are_lost(engine, case):
    arguments = case.likelihood(engine), as_model(case.values), case.lengths
    posteriors = case.expected.posteriors().astype(float)
    found = pj.ancestral_states(*arguments).probabilities
    assert_allclose(found, posteriors[200:].sum(axis=2), rtol=1e-9, atol=1e-12)
    expected = case.expected.by_lengths().sum(axis=1)
    is_moderate = abs(expected) < 1e100
    found = pj.branch_derivatives(*arguments).first
    assert_allclose(found[is_moderate], expected[is_moderate].astype(float), rtol=1e-9)


def test_substitutions_are_counted_where_states_are_lost(zero_ladder):
    alignment, tree = zero_ladder
    counts = pj.substitution_counts(pj.Likelihood(alignment, tree), pj.JC(), tree.lengths)
    assert_allclose(counts[:, 2, 0], np.arange(388) < 65, atol=1e-4)
    assert_allclose(counts.sum(), 65, atol=1e-2)


def test_each_step_between_distant_ordered_states_is_counted():
    alignment = pj.Alignment({"a": "0", "b": "D"}, pj.Alphabet(STATES[:14]))
    likelihood = pj.Likelihood(alignment, pj.parse_newick("(a,b);"))
    counts = pj.substitution_counts(likelihood, pj.Mk(14, ordered=True), np.array([0, 1e-4]))
    assert_allclose(counts[1], np.eye(14, k=1), atol=1e-7)


def test_a_query_is_placed_on_a_ladder_as_on_a_star(zero_ladder):
    alignment, tree = zero_ladder
    placed = pj.place(
        alignment, tree, {"query": "GC"}, pj.fix(pj.JC()), fix_lengths=True, aligned=True
    )
    best = placed.best["query"]
    assert_allclose(best.log_likelihood, on_a_star(65, 130)[0] + on_a_star(195, 0)[0], rtol=1e-9)
    assert_allclose(best.weight_ratio, 1 / 388, rtol=0.01)


@pytest.mark.quick("native")
def test_a_tree_that_changes_step_by_step_may_lose_states(engine, case):
    tree, model = case.problem.tree, as_model(case.values)
    state = pj.Incremental(case.likelihood(engine), model, tree, np.full(398, 0.1))
    state = state.update(tree, case.lengths)
    assert_allclose(state.log_likelihood, float(case.expected.sites.sum()), rtol=1e-11)
    # The messages that lost them are now old ones.
    lengths = np.where(np.arange(398) == 199, 0.2, case.lengths)
    expected = exact.Pruning(case.problem.tips, tree.parents, lengths, exact.Gtr(*case.values))
    assert_allclose(state.update(tree, lengths).log_likelihood, float(expected.sites.sum()), 1e-11)
