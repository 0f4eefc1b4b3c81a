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
from phylojax._engine.contract import Parameters, Steps
from phylojax._engine.native import library
from phylojax._engine.native.engine import prune

from support.problems import random_problem

pytestmark = pytest.mark.usefixtures("on_a_cpu")

PROGRAM = """
import os, sys
if len(sys.argv) > 1:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax, numpy as np, phylojax as pj
from phylojax._engine.native import library
from support.problems import random_problem
print(library.load().target)
for shape in [(40, 9000, 4, 5), (9, 300, 7, 2), (12, 3000, 20, 2), (30, 150, 61, 1)]:
    problem = random_problem(0, *shape)
    both = jax.value_and_grad(problem.score)
    along = jax.jit(lambda x, own: jax.jvp(lambda y: both(y, own), (x,), (x,)))
    print(*np.hstack(jax.tree.leaves(along(problem.x, problem.likelihood("native")))).tolist())
problem = random_problem(0, 400, 300, 10)
ordered = pj.Model(pj.Mk(10, ordered=True), pj.Gamma())
print(*problem.likelihood("native").sites(ordered, problem.tree.lengths).tolist())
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


def operands(has_rows):
    """The arrays that the kernel reads, of a plan with rows or of a dense one."""
    plan = random_problem(0, tips=6, sites=30).likelihood("native")._prepared.groups[0].plan
    parameters = Parameters(
        np.ones((1, 1, 1, 4, 4)), np.full((1, 10, 2), 0.1), np.ones((1, 2, 4)), np.ones((1, 4))
    )
    if has_rows:
        patterns = dataclasses.replace(plan.patterns, symbols=None)
        plan = dataclasses.replace(plan, patterns=patterns, steps=Steps(None, None, plan.steps[2]))
    else:
        plan = dataclasses.replace(plan, route=None, rows=None)
    arguments = plan, parameters, np.ones(len(plan.patterns.constant)), parameters
    return jax.tree.flatten(jax.tree.map(lambda leaf: np.array(leaf)[None], arguments))


FORMS = [operands(has_rows) for has_rows in (False, True)]
ARRAYS = [(form, k) for form, (leaves, _) in enumerate(FORMS) for k in range(len(leaves))]
INDICES = [(form, k) for form, k in ARRAYS if FORMS[form][0][k].dtype.kind in "iu"]
call = jax.jit(prune)


def call_with(form, k, leaf):
    leaves, structure = FORMS[form]
    leaves = [leaf if i == k else other for i, other in enumerate(leaves)]
    return jax.block_until_ready(call(*jax.tree.unflatten(structure, leaves)))


@pytest.mark.parametrize(("form", "k"), [x for x in ARRAYS if x[0] or x in INDICES])
def test_the_kernel_refuses_an_array_of_the_wrong_shape_or_type(form, k):
    leaf = FORMS[form][0][k]
    assert np.isfinite(call_with(form, k, leaf)[0]).all()
    is_converted = k == 0  # on its way to the kernel
    for wrong in (
        leaf[..., :-1],
        leaf[..., None],
        np.concatenate([leaf] * 2),
        leaf[0] if is_converted else leaf.astype(np.float32),
    ):
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="phylojax: "):
            call_with(form, k, wrong)


@pytest.mark.parametrize(("form", "k"), INDICES)
def test_the_kernel_refuses_an_index_out_of_range(form, k):
    leaves, structure = FORMS[form]
    rows = jax.tree.unflatten(structure, leaves)[0].rows
    used = 2 * int(rows.spans[..., 1].sum()) if rows else leaves[k].size  # the rest is padding
    for position in range(min(leaves[k].size, used)):
        wrong = leaves[k].copy()
        wrong.flat[position] = np.iinfo(wrong.dtype).max
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="phylojax: "):
            call_with(form, k, wrong)


def test_slightly_damaged_plans_are_refused_or_run_within_bounds():
    rng, refusals = np.random.default_rng(0), []
    for form, k in rng.choice(INDICES, 4000):
        leaf = FORMS[form][0][k]
        wrong = leaf.astype(np.int64)
        wrong.flat[rng.integers(wrong.size)] += rng.choice([-100, -2, -1, 1, 2, 100])
        try:
            call_with(form, k, wrong.astype(leaf.dtype))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            refusals.append(str(error))
    assert len(refusals) > 2000
    assert all("phylojax: " in message for message in refusals)
