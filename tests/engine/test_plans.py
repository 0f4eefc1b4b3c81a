from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._engine import blocks, repeats
from phylojax._engine.plan import plan_route
from phylojax._util import hardware

from support import plain
from support.problems import random_problem


def test_the_kernel_and_numpy_find_as_many_rows_as_there_are_distinct_columns():
    problem = random_problem(0, tips=30, sites=900, polytomies=True)
    plan = jax.device_get(problem.likelihood("auto")._prepared.groups[0].plan)
    symbols, children = plan.patterns.symbols[:, :700], plan_route(plan.steps).children
    below = [[tip] for tip in range(30)] + [[]]
    for left, right in children:
        below.append(below[left] + below[right])
    expected = [
        [len({*map(bytes, own[tips].T)}) for tips in below[:-1]] + [own.shape[1]]
        for own in np.split(symbols, [100], axis=1)
    ]
    for find in repeats._with_kernel, repeats._with_numpy:
        spans, _ = find(symbols, np.array([100, 600]), children, np.uint16)
        assert spans[..., 1].tolist() == expected


def test_without_the_kernel_the_plan_is_as_right(monkeypatch):
    monkeypatch.setattr(repeats, "_with_kernel", repeats._with_numpy)
    problem = random_problem(0, tips=12, sites=3000)
    found = problem.score(problem.x, problem.likelihood("jax"))
    assert_allclose(found, problem.expected(problem.x), rtol=1e-11)


def test_every_piece_has_equally_many_patterns_and_blocks():
    rng = np.random.default_rng(0)
    for _ in range(200):
        pieces, parts = int(rng.integers(1, 5)), rng.integers(1, 40, rng.integers(1, 6)).tolist()
        parts[-1] += -sum(parts) % pieces
        owners, firsts, sizes = blocks.cut(parts, 7, pieces).T
        assert np.repeat(owners, sizes).tolist() == np.repeat(range(len(parts)), parts).tolist()
        assert (firsts == np.cumsum(sizes) - sizes).all()
        assert 1 <= sizes.min() <= sizes.max() <= 7
        assert {int(x.sum()) for x in np.split(sizes, pieces)} == {sum(parts) // pieces}


@pytest.mark.quick("native")
def test_patterns_that_are_too_many_at_once_are_taken_in_turn(engine, monkeypatch):
    problem = random_problem(0, tips=12, sites=3000)
    whole = problem.likelihood(engine)
    for limit in "_MOST_AT_ONCE", "_MOST_KEPT", "_CACHED":
        monkeypatch.setattr(blocks, limit, 2**17)
    monkeypatch.setattr(blocks, "hardware", SimpleNamespace(platform=lambda: "cpu"))
    streamed, model = problem.likelihood(engine), problem.arguments(problem.x)[0]
    needs = [pj.estimate_memory(x, model) for x in (whole, streamed)]
    assert needs[1].gradient - needs[1].plan < (needs[0].gradient - needs[0].plan) / 1.5
    value, gradient = jax.jit(jax.value_and_grad(problem.score))(problem.x, streamed)
    assert_allclose(value, problem.expected(problem.x), rtol=1e-11)
    assert_allclose(gradient @ problem.x, plain.slope(problem.expected, problem.x, problem.x), 1e-7)


def test_what_cannot_fit_is_refused_before_it_runs(monkeypatch):
    problem = random_problem(5, tips=17, sites=333)
    monkeypatch.setattr(hardware, "memory", lambda: 1000)
    with pytest.raises(pj.InputError, match=r"needs about .* GiB, but its device has"):
        problem.score(problem.x, problem.likelihood("auto"))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.quick("native")
def test_a_class_without_weight_has_its_derivative_far_from_the_middle(engine, dtype):
    count, rng = 600, np.random.default_rng(0)
    text = "(" * (count - 1) + "t0:.3" + "".join(f",t{k}:.3):.3" for k in range(1, count))
    tree = pj.parse_newick(text)
    alignment = pj.Alignment({name: "".join(rng.choice([*"ACGT"], 3)) for name in tree.names})
    likelihood = pj.Likelihood(alignment, tree, engine=engine, dtype=dtype)

    def score(weight):
        model = pj.Mixture([pj.JC(), pj.K80(1.3)], [1 - weight, weight])
        return likelihood(model, tree.lengths)

    tips, even = plain.indicators(alignment.to_dict(), tree.names, "ACGT"), np.full(4, 0.25)
    first, second = (
        plain.site_log_likelihoods(
            tips, tree.parents, tree.lengths, plain.gtr([1, k, 1, 1, k, 1], even), even, [1.0], 0
        )
        for k in (1, 1.3)
    )
    value, slope = jax.value_and_grad(score)(0.0)
    tolerance = 1e-9 if dtype == "float64" else 1e-3
    assert_allclose([value, slope], [first.sum(), np.expm1(second - first).sum()], rtol=tolerance)


@pytest.mark.parametrize(("dtype", "tips"), [("float64", 300), ("float32", 24)])
def test_a_class_without_weight_adds_nothing_however_likely_it_is(engine, dtype, tips):
    names = [f"t{k}" for k in range(tips)]
    tree = pj.Tree(names, [tips] * tips, [0.001] * tips)
    alignment = pj.Alignment({name: "ACGT"[k % 4] + "AA" for k, name in enumerate(names)})
    model = pj.Model(pj.K80(4.0), pj.FreeRates([1.0, 0.0], [1.0, 30.0]))
    found = jax.grad(pj.Likelihood(alignment, tree, engine=engine, dtype=dtype), 1)(
        model, tree.lengths
    )
    alone = jax.grad(pj.Likelihood(alignment, tree), 1)(pj.K80(4.0), tree.lengths)
    assert_allclose(found, alone, rtol=1e-9 if dtype == "float64" else 1e-4, atol=1e-3)
