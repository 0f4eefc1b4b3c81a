import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._engine import registry
from phylojax._engine.contract import Parameters
from phylojax._engine.native import library
from phylojax._engine.native.engine import KernelPlan, prune

from support.problems import random_problem

pytestmark = pytest.mark.usefixtures("on_a_cpu")

PROGRAM = """
import os, sys
if len(sys.argv) > 1:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, numpy as np
from phylojax._engine.native import library
from support.problems import random_problem
print(library.load().target)
for shape in [(40, 5000, 4, 5), (9, 300, 7, 2), (12, 3000, 20, 2), (5, 40, 61, 1)]:
    problem = random_problem(0, *shape)
    result = jax.jit(jax.value_and_grad(problem.score))(problem.x, problem.likelihood("native"))
    print(*np.hstack(result).tolist())
"""


def run(*arguments, **environment):
    printed = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, *arguments],
        env=os.environ | environment | {"PYTHONPATH": str(Path(__file__).parents[1])},
        text=True,
    )
    target, *numbers = printed.split()
    return target, np.array(numbers, float)


@pytest.fixture(scope="module")
def widest():
    return run()


@pytest.mark.parametrize("target", library.TARGETS[:-1])
@pytest.mark.slow
def test_every_instruction_set_gives_the_same_numbers(widest, target):
    if library.TARGETS.index(target) >= library.TARGETS.index(widest[0]):
        pytest.skip(f"the other tests run the {widest[0]} kernel, the widest on this processor")
    used, numbers = run(PHYLOJAX_KERNEL=target)
    assert used == target
    assert_allclose(numbers, widest[1], rtol=1e-9, atol=1e-9)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs processor affinity")
def test_the_result_does_not_depend_on_the_number_of_threads(widest):
    assert np.array_equal(run("one core")[1], widest[1])


def test_without_the_kernel_the_jax_engine_runs_and_says_so_once(monkeypatch, primates):
    monkeypatch.setattr(library, "load", lambda: library.Status(None, "it was not built"))
    registry._warn_once.cache_clear()
    with pytest.warns(RuntimeWarning, match="JAX engine.*not built") as caught:
        chosen = [pj.Likelihood(*primates).engine for _ in range(2)]
    assert (chosen, len(caught)) == (["jax", "jax"], 1)
    with pytest.raises(pj.InputError, match="native engine is not available: it was not built"):
        pj.Likelihood(*primates, engine="native")


def operands():
    problem = random_problem(0, tips=6, sites=30)
    plan = problem.likelihood("native")._prepared.groups[0].plan
    parameters = Parameters(
        np.ones((1, 1, 1, 4, 4)), np.full((1, 10, 2), 0.1), np.ones((1, 2, 4)), np.ones((1, 4))
    )
    patterns = dataclasses.replace(plan.patterns, symbols=None)  # the kernel does not take them
    arguments = (
        KernelPlan(patterns, plan.route, plan.rows, plan.steps.labels),
        parameters,
        np.ones(len(patterns.constant)),
    )
    return jax.tree.flatten(jax.tree.map(lambda leaf: np.array(leaf)[None], arguments))


LEAVES, STRUCTURE = operands()
call = jax.jit(prune)


def call_with(k, leaf):
    leaves = [leaf if i == k else other for i, other in enumerate(LEAVES)]
    return jax.block_until_ready(call(*jax.tree.unflatten(STRUCTURE, leaves)))


@pytest.mark.parametrize("k", range(len(LEAVES)))
def test_the_kernel_refuses_an_array_of_the_wrong_shape_or_type(k):
    leaf = LEAVES[k]
    assert np.isfinite(call_with(k, leaf)[0]).all()
    for wrong in (
        leaf[..., :-1],
        leaf[..., None],
        np.concatenate([leaf] * 2),
        leaf.astype(np.float32) if k else leaf[0],  # the first is converted on its way
    ):
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="phylojax: "):
            call_with(k, wrong)


@pytest.mark.parametrize("k", [k for k, leaf in enumerate(LEAVES) if leaf.dtype.kind in "iu"])
def test_the_kernel_refuses_an_index_out_of_range(k):
    rows = int(jax.tree.unflatten(STRUCTURE, LEAVES)[0][2].spans[..., 1].sum())
    for position in range(min(LEAVES[k].size, 2 * rows)):  # the rest is padding
        wrong = LEAVES[k].copy()
        wrong.flat[position] = np.iinfo(wrong.dtype).max
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="phylojax: "):
            call_with(k, wrong)


def test_slightly_damaged_plans_are_refused_or_run_within_bounds():
    rng, refusals = np.random.default_rng(0), []
    for _ in range(2000):
        k = rng.choice([k for k, leaf in enumerate(LEAVES) if leaf.dtype.kind in "iu"])
        wrong = LEAVES[k].astype(np.int64)
        wrong.flat[rng.integers(wrong.size)] += rng.choice([-100, -2, -1, 1, 2, 100])
        try:
            call_with(k, wrong.astype(LEAVES[k].dtype))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            refusals.append(str(error))
    assert len(refusals) > 1000
    assert all("phylojax: " in message for message in refusals)
