import inspect
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import phylojax as pj
from phylojax._trees import levels

from support.problems import random_alignment, random_tree, renumbered, tips_of
from support.programs import operations

TREE = pj.parse_newick("((a:1,b:2):1,c:4,(d:1,e:1,(f:1,g:2):3,h:1,i:2):2);")
TIPS, BRANCHES = len(TREE.names), len(TREE.parents)


def ladder(tips):
    parents = levels.ladder(tips, 2 * tips - 2)
    return pj.Tree([f"t{k}" for k in range(tips)], parents, np.full(len(parents), 0.1))


def stacked(states):
    return jax.tree.map(lambda *x: np.stack(x), *(states[k] for k in sorted(states)))


def up_by_hand(lift, combine, tree, tips, branches, inner=None):
    def row(arrays, k):
        return jax.tree.map(lambda x: x[k], arrays)

    def visit(node):
        if node < len(tree.names):
            states[node] = row(tips, node)
            return
        children = np.flatnonzero(tree.parents == node)
        parts = [] if inner is None else [row(inner, node - len(tree.names))]
        for child in sorted(children, key=lambda x: tree.names.index(tree.clade(x)[0])):
            visit(child)
            parts.append(lift(states[child], row(branches, child)))
        states[node] = parts[0]
        for part in parts[1:]:
            states[node] = combine(states[node], part)

    states = {}
    visit(len(tree.parents))
    return stacked(states)


def lift_mixed(state, own):
    return {"table": state["table"] * own[0], "n": state["n"] + own[1], "odd": ~state["odd"]}


def combine_mixed(left, right):
    table, odd = left["table"] @ right["table"], left["odd"] ^ right["odd"]
    return {"table": table, "n": left["n"] + right["n"], "odd": odd}


@pytest.mark.parametrize("seed", range(4))
def test_a_mixed_state_goes_up_with_the_children_in_order(seed):
    rng = np.random.default_rng(seed)
    tree = random_tree(rng, 2 + 5 * seed, polytomies=True)

    def states(n):
        table, count = rng.normal(size=(n, 2, 2)), rng.integers(9, size=n, dtype=np.int32)
        return {"table": table, "n": count, "odd": count > 4}

    count = len(tree.parents)
    branches = rng.normal(size=count), rng.integers(9, size=count, dtype=np.int32)
    inner = states(count + 1 - len(tree.names)) if seed % 2 else None
    given = lift_mixed, combine_mixed, tree, states(len(tree.names))
    found = jax.jit(lambda: pj.dp.fold_up(*given, branches=branches, inner=inner))()
    for name, expected in up_by_hand(*given, branches, inner).items():
        assert found[name].dtype == expected.dtype
        np.testing.assert_allclose(found[name], expected, rtol=1e-10)


@pytest.mark.parametrize("kind", ["polytomies-inner", "polytomies", "binary"])
@pytest.mark.quick("polytomies-inner")
def test_traced_trees_in_any_numbering_keep_their_children_in_order(kind):
    rng = np.random.default_rng(0)
    count = 12 if "polytomies" in kind else 2 * TIPS - 2
    trees = (random_tree(rng, TIPS, "polytomies" in kind) for _ in range(100))
    trees = [renumbered(rng, x) for x in [*trees, ladder(TIPS)] if len(x.parents) == count][-5:]
    tables = rng.normal(size=(count + 1, 2, 2))
    tips, inner = tables[:TIPS], tables[TIPS:] if "inner" in kind else None

    def up(parents, lengths):
        tree = pj.Tree(TREE.names, parents, lengths)
        return pj.dp.fold_up(jnp.multiply, jnp.matmul, tree, tips, inner=inner)

    arrays = np.stack([x.parents for x in trees]), np.stack([x.lengths for x in trees])
    for tree, lengths, found in zip(trees, arrays[1], jax.jit(jax.vmap(up))(*arrays), strict=True):
        expected = up_by_hand(np.multiply, np.matmul, tree, tips, lengths, inner)
        np.testing.assert_allclose(found, expected, rtol=1e-10)


@pytest.mark.slow
def test_a_traced_topology_has_the_derivatives_of_a_concrete_one():
    tree = renumbered(np.random.default_rng(0), TREE)

    def derivatives(tree):
        def total(x):
            scaled = tree.with_lengths(x[0] * tree.lengths)
            tips = x[1] * np.linspace(1, 2, TIPS)
            below = pj.dp.fold_up(lambda s, t: jnp.sin(s * t + x[2]), jnp.add, scaled, tips)
            return pj.dp.fold_down(jnp.multiply, tree, x[2], branches=below[:-1]).sum()

        x = np.array([0.3, 0.6, -0.4])
        return total(x), jax.grad(total)(x), jax.jvp(total, (x,), (x,))[1]

    found, expected = jax.jit(derivatives)(tree), jax.jit(lambda: derivatives(tree))()
    np.testing.assert_allclose(ravel_pytree(found)[0], ravel_pytree(expected)[0], rtol=1e-10)


@pytest.mark.parametrize("kind", ["down", "up", "depths", "brownian", "parsimony"])
@pytest.mark.quick("down")
def test_traced_parents_that_are_no_tree_give_nan(kind):
    names, ones = "abcde", np.ones(5, np.float32)
    alignment = pj.Alignment(dict(zip(names, "AACCG", strict=True)), "dna")
    function = {
        "down": lambda x: pj.dp.fold_down(lambda s, _: (s[0], s[1] + 1), x, (ones[0], 0))[0],
        "up": lambda x: pj.dp.fold_up(lambda s, _: s, jnp.add, x, ones),
        "depths": pj.dp.depths,
        "brownian": lambda x: pj.dp.brownian_log_likelihood(np.arange(5), x),
        "parsimony": lambda x: pj.dp.parsimony(alignment, x).score,
    }[kind]
    valid, cycle, lonely = [6, 6, 5, 7, 7, 7, 5], [5, 6, 7, 7, 7, 6, 5], [5, 6, 6, 7, 7, 7, 7]
    parents = np.array([valid, cycle, lonely, *([x, 6, 6, 5, 5, 7, 7] for x in (-1, 1, 8))])
    found = jax.jit(jax.vmap(lambda x: function(pj.Tree(names, x, np.ones(7)))))(parents)
    expected = function(pj.Tree(names, valid, np.ones(7)))
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found[0], expected, rtol=1e-12)
    assert np.isnan(found[1:]).all()


def test_keys_and_counts_go_down_beside_a_float_that_is_differentiated():
    def total(scale):
        def step(above, own):
            key = jax.random.fold_in(above[0], own)
            return key, above[1] + 1, above[2] + scale * jax.random.uniform(key)

        found = pj.dp.fold_down(step, TREE, (root, 0, 0.0), branches=np.arange(BRANCHES))
        return found[2].sum(), found[1]

    root = jax.random.key(0)
    keys, sums = {BRANCHES: root}, {BRANCHES: 0}
    for node in reversed(range(BRANCHES)):
        keys[node] = jax.random.fold_in(keys[TREE.parents[node]], node)
        sums[node] = sums[TREE.parents[node]] + float(jax.random.uniform(keys[node]))
    slope, counts = jax.jit(jax.grad(total, has_aux=True))(2.0)
    assert slope == pytest.approx(sum(sums.values()), rel=1e-12)
    assert counts.tolist() == levels.depths(TREE.parents).tolist()


def pruning(tree, allowed, frequencies, lengths):
    def lift(state, length):
        kept = jnp.exp(-length / (1 - frequencies @ frequencies))  # F81
        return state[0] @ (kept * jnp.eye(4) + (1 - kept) * frequencies[:, None]), state[1]

    def combine(left, right):
        partials = left[0] * right[0]
        total = partials.sum(axis=1)
        return partials / total[:, None], left[1] + right[1] + jnp.log(total)

    tips = allowed, np.zeros(allowed.shape[:2])
    partials, scale = pj.dp.fold_up(lift, combine, tree, tips, branches=lengths)
    return (jnp.log(partials[-1] @ frequencies) + scale[-1]).sum()


def test_pruning_as_a_short_fold_equals_the_likelihood_with_its_gradient():
    assert len(inspect.getsourcelines(pruning)[0]) < 20
    rng = np.random.default_rng(0)
    tree = random_tree(rng, 30, polytomies=True)
    alignment = random_alignment(rng, tree.names, 40)
    likelihood, allowed = pj.Likelihood(alignment, tree), tips_of(alignment, tree).astype(float)
    found, expected = (
        jax.jit(jax.value_and_grad(function, (0, 1)))(np.array([1.0, 2, 3, 5]), tree.lengths)
        for function in (
            lambda weights, x: pruning(tree, allowed, weights / weights.sum(), x),
            lambda weights, x: likelihood(pj.Model(pj.F81(weights / weights.sum())), x),
        )
    )
    np.testing.assert_allclose(ravel_pytree(found)[0], ravel_pytree(expected)[0], rtol=1e-9)


def test_derivatives_by_closures_states_and_inputs_equal_differences_of_a_loop():
    """The last float of the state is constant, and an integer picks the slope of the first."""

    def total(fold, xp, x, power):
        def lift(state, own):
            return xp.sin(state[0] * own + x[0] * state[1]) * x[1] ** power, state[1], state[2]

        def combine(left, right):
            return left[0] * right[0] + left[0] + right[0], left[1] + right[1], left[2] * right[2]

        tips = x[2] * np.linspace(0, 1, TIPS), np.arange(TIPS) % 2, np.ones(TIPS)
        found = fold(lift, combine, TREE, tips, branches=x[3] * np.asarray(TREE.lengths))
        return (found[0] * found[2]).sum()

    def ours(x, power):
        return total(pj.dp.fold_up, jnp, x, power)

    def slopes(function, x, step=1e-3):
        def across(d):
            return function(x + d) - function(x - d)

        return np.array([(8 * across(d) - across(2 * d)) / (12 * step) for d in step * np.eye(4)])

    def gradient(x):  # by a complex step, which is exact
        steps = 1e-30j * np.eye(4)
        return np.array([total(up_by_hand, np, x + d, 2).imag * 1e30 for d in steps])

    x = np.array([0.3, 0.6, -0.4, 0.2])
    both = jax.jit(jax.vmap(jax.grad(ours)))(np.stack([x, 2 * x]), np.array([2, 2]))
    np.testing.assert_allclose(both, [gradient(x), gradient(2 * x)], rtol=1e-10)
    curvature = slopes(gradient, x, step=1e-4)
    np.testing.assert_allclose(jax.jit(jax.hessian(ours))(x, 2), curvature, rtol=1e-8)
    along = jax.jit(jax.grad(lambda y: jax.jvp(lambda z: ours(z, 2), (y,), (x,))[1]))(x)
    np.testing.assert_allclose(along, curvature @ x, rtol=1e-8)


def test_steps_within_a_polytomy_put_no_nan_in_a_gradient():
    """Only a tip can be lifted here: the sum of two messages is beyond the square root."""
    star = pj.parse_newick("(a:1,b:1,c:1,d:1,e:1);")

    def total(x):
        tips = jnp.full(5, x[0])
        return pj.dp.fold_up(lambda s, t: t * jnp.sqrt(x[1] - s), jnp.add, star, tips)[-1]

    np.testing.assert_allclose(jax.jit(jax.grad(total))(np.array([0, 1.0])), [-2.5, 2.5])


def test_spare_slots_and_constant_inputs_put_no_nan_beside_an_infinite_slope():
    tree = pj.parse_newick("((a:0,b:0):0,c:0,d:0);")  # b fills a spare slot

    def total(root):
        found = pj.dp.fold_down(lambda s, t: jnp.sqrt(s) + jnp.sqrt(t), tree, root)
        return found.sum()

    slopes = jax.jit(lambda: (jax.grad(total)(0.0), jax.jvp(total, (1.0,), (1.0,))[1]))()
    assert slopes == (np.inf, 3)


def up_and_down(tree, is_traced=False):
    """Each half of the state reads the other, which tempts XLA to copy them."""

    def total(rate, lengths, traced):
        shape = traced if is_traced else tree

        def swap(state, length):
            return jnp.sin(state[1] * length), state[0] * rate

        def add(left, right):
            return left[0] + right[0], left[1] + right[1]

        tips = (np.ones(len(tree.names)),) * 2
        below = pj.dp.fold_up(swap, add, shape, tips, branches=lengths)
        return pj.dp.fold_down(swap, shape, (rate, rate), branches=below[0][:-1])[0].sum()

    return jax.jit(jax.grad(total, (0, 1))).trace(0.5, tree.lengths, tree)


def test_the_work_of_a_gradient_is_linear_and_its_program_is_one_size():
    small, large = up_and_down(ladder(500)), up_and_down(ladder(5000))
    assert 9 < operations(large.jaxpr.jaxpr) / operations(small.jaxpr.jaxpr) < 11
    bushy = up_and_down(random_tree(np.random.default_rng(0), 300))
    sizes = [x.lower().as_text().count("\n") for x in (small, large, bushy)]
    assert max(sizes) < 1.05 * min(sizes)


def test_the_work_of_a_gradient_on_a_traced_topology_is_linear_but_for_its_schedule():
    small, large = (operations(up_and_down(ladder(n), True).jaxpr.jaxpr) for n in (500, 5000))
    assert 9 < large / small < 10 * np.log(5000) / np.log(500)


@pytest.mark.usefixtures("on_a_cpu")
@pytest.mark.parametrize("is_traced", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_compiled_loops_write_their_states_in_place(is_traced):
    text = up_and_down(ladder(5000), is_traced).lower().compile().as_text()
    blocks = dict(re.findall(r"^(%\S+) \(.*?\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL))
    bodies, large = re.findall(r"body=(%[\w.\-]+)", text), []
    assert len(bodies) >= 4
    for line in "".join(blocks[name] for name in bodies).splitlines():
        if made := re.search(r"= f64\[\d{4,}\S* ([\w\-]+)\(", line):
            if made[1] == "fusion":
                fused = blocks[re.search(r"calls=(%[\w.\-]+)", line)[1]]
                made = re.search(r"ROOT \S+ = \S+ ([\w\-]+)\(", fused)
            large.append(made[1])
    assert {"dynamic-update-slice"} <= set(large)
    assert set(large) <= {"get-tuple-element", "dynamic-update-slice", "scatter"}


def up(lift=jnp.add, combine=jnp.add, tree=TREE, tips=None, **options):
    return pj.dp.fold_up(lift, combine, tree, np.ones(TIPS) if tips is None else tips, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: up(lift=lambda s, t: (s, t)), r"lift returns PyTreeDef\(\(\*, \*\)\)"),
        (lambda: up(combine=lambda a, b: jnp.stack([a, b])), r"combine returns float64\[2\]"),
        (lambda: up(tips=np.ones(TIPS, int)), r"lift returns float64\[\], where state is int64"),
        (lambda: up(lift=lambda s, t: None), "lift returns PyTreeDef"),
        (lambda: up(tips={"x": np.ones(3)}), r"tips\['x'\] has shape \(3,\), but needs 9 rows"),
        (lambda: up(tips=[1.0] * TIPS), "make it an array"),
        (lambda: up(tips=()), "tips must hold"),
        (lambda: up(tips="ACGT"), "tips must be an array"),
        (lambda: up(branches=np.ones(BRANCHES + 1)), "one for each branch"),
        (lambda: up(inner=np.ones(3)), "needs 4 rows: one for each inner node"),
        (lambda: up(inner=np.ones((4, 2))), r"inner has float64\[2\]"),
        (lambda: up(combine=None), "combine must be a function"),
        (lambda: up(tree="(a,b);"), "Expected Tree"),
        (lambda: up(tree=pj.stack_trees([TREE, TREE])), "stack of trees.*use jax.vmap"),
        (lambda: pj.dp.fold_down(jnp.add, TREE, 0), "step returns float64"),
        (lambda: pj.dp.fold_down(jnp.add, TREE, None), "root must hold"),
    ],
)
def test_bad_folds_are_refused(call, message):
    with pytest.raises(pj.InputError, match=message):
        call()
