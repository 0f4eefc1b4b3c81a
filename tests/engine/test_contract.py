"""The engines on their own: parts, components, labels, and inside and outside vectors."""

import itertools

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

from phylojax._engine import pruning
from phylojax._engine.patterns import select

from support import plain
from support.settings import Setting


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize(("states", "components", "classes"), [(4, 3, 6), (4, 2, 8), (6, 2, 4)])
@pytest.mark.quick("native-4-3|jax-6-2-4-True")
def test_parts_components_and_labels_run_in_one_call(engine, states, components, classes, dense):
    setting = Setting(engine, 9, [5, 1500, 40], states, components, classes)
    plan = setting.plan.on_other(setting.plan.patterns) if dense else setting.plan
    x, unravel = ravel_pytree(setting.parameters)
    weights = np.bincount(setting.sites, minlength=len(plan.patterns.constant)).astype(float)
    values = jax.jit(pruning.pattern_log_likelihoods)(plan, setting.parameters)
    assert_allclose(values[setting.sites], setting.expected(setting.parameters), rtol=1e-10)
    gradient = jax.jit(jax.grad(pruning.log_likelihood, 1))(plan, setting.parameters, weights)
    direction = x * np.random.default_rng(1).normal(size=len(x))
    expected = plain.slope(lambda at: setting.expected(unravel(at)).sum(), x, direction)
    assert_allclose(ravel_pytree(gradient)[0] @ direction, expected, rtol=1e-7)


@pytest.mark.parametrize("states", [3, 5])
def test_inside_times_outside_is_the_posterior_found_by_enumeration(engine, states):
    setting = Setting(engine, 6, [4, 7], states, components=1, classes=2)
    part, parents, chosen = 1, setting.tree.parents, setting.sites[4:]
    plan, of_part = setting.plan, jax.tree.map(lambda x: x[part, None], setting.parameters)
    found = jax.jit(plan.setup.engine.vectors)(select(plan.patterns, chosen), plan.steps, of_part)
    tips, inner = setting.allowed[setting.codes[part]], len(parents) + 1 - 6
    joint = np.zeros((inner, 7, 2, states))
    for k, root in enumerate(setting.parameters.root[part]):
        matrices = setting.matrices(setting.parameters, part, k)
        for assigned in itertools.product(range(states), repeat=inner):
            chance = root[assigned[-1]] * np.ones(7)
            for node, parent in enumerate(parents):
                row = matrices[node][assigned[parent - 6]]
                chance *= tips[node] @ row if node < 6 else row[assigned[node - 6]]
            joint[np.arange(inner), :, k, assigned] += chance
    logs = setting.expected(setting.parameters)[4:]
    assert_allclose(found.log_likelihoods, logs, rtol=1e-12)
    for node, branch in enumerate(setting.plan.steps.branches[:-1]):
        if branch >= 0:
            expected = joint[parents[branch] - 6] / np.exp(logs)[:, None, None]
            assert_allclose(found.inside[node] * found.outside[node], expected, rtol=1e-10)
    # With its exponents, the inside vector of a tip is a plain transition probability.
    below = found.inside[0, :, 0] * 2 ** found.exponents[0, :, 0]
    assert_allclose(below, tips[0] @ setting.matrices(setting.parameters, part, 0)[0].T, rtol=1e-12)
