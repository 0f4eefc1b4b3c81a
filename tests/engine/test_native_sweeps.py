"""The kernel's special paths: segments, many classes, single sites and second derivatives."""

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

from phylojax._engine import pruning
from phylojax._engine.jax.exponential import transition_matrices

from support import plain
from support.settings import Setting

pytestmark = pytest.mark.usefixtures("on_a_cpu")

gradient_of = jax.jit(jax.grad(pruning.log_likelihood, 1))


def weights_of(setting):
    return np.bincount(setting.sites, minlength=len(setting.plan.patterns.constant)).astype(float)


def assert_agrees_with_plain_pruning(setting, plan):
    parameters, weights = setting.parameters, weights_of(setting)
    values = jax.jit(pruning.pattern_log_likelihoods)(plan, parameters)
    assert_allclose(values[setting.sites], setting.expected(parameters), rtol=1e-10)
    x, unravel = ravel_pytree(parameters)
    direction = x * np.random.default_rng(1).normal(size=len(x))
    gradient = gradient_of(plan, parameters, weights)
    expected = plain.slope(lambda at: setting.expected(unravel(at)).sum(), x, direction)
    assert_allclose(ravel_pytree(gradient)[0] @ direction, expected, rtol=1e-7)

    def under_held_rates(times):
        return pruning.log_likelihood(plan, parameters._replace(times=times), weights)

    assert_allclose(jax.jit(jax.grad(under_held_rates))(parameters.times), gradient.times, 1e-12)


@pytest.mark.parametrize(
    "sizes",
    [(150, [900], 4, 1, 4), (30, [150], 20, 2, 4), (40, [80], 61, 1, 1), (20, [1000], 20, 20, 60)],
    ids=["segments", "segments and classes", "codons", "too many classes to keep"],
)
@pytest.mark.quick("segments")
def test_a_block_that_is_cut_into_jobs(sizes):
    setting = Setting("native", *sizes)
    assert len(setting.plan.patterns.blocks) == 1
    assert_agrees_with_plain_pruning(setting, setting.plan)


@pytest.mark.parametrize(("states", "components", "classes"), [(20, 1, 4), (7, 2, 6), (61, 1, 1)])
def test_single_sites_with_gaps_and_with_branches_of_any_length(states, components, classes):
    setting = Setting("native", 12, [1] * 6, states, components, classes, labels=1)
    setting.codes = list(np.random.default_rng(0).choice([0, 3, states, states + 1], (6, 12, 1)))
    setting.codes[0][:], setting.codes[1][:7] = states, states
    setting.plan_anew()
    times = setting.parameters.times
    times[2, -2], times[3, [0, -1]], times[4, -3], times[5] = 0, 15, 500, times[5] * 1e-4
    assert_agrees_with_plain_pruning(setting, setting.plan.on_other(setting.plan.patterns))


def test_single_sites_with_reversible_rates_that_suit_an_eigensystem_or_do_not():
    setting, rng = Setting("native", 30, [1] * 6, 20, 1, 5, labels=1), np.random.default_rng(0)
    rates, times = setting.parameters.rates[:, 0, 0], setting.parameters.times
    rates[:] = (rates + rates.mT) * rng.dirichlet(np.ones(20), 6)[:, None] * 20
    rates[1] = rng.dirichlet(np.ones(20))  # Poisson: its eigenvalues are tied
    rates[2, :, 5] *= 1e-14  # a state that is all but absent
    times[3], times[4, -2], times[5, [0, -1]] = times[3] * 1e-5, 0, 10
    plan, weights = setting.plan.on_other(setting.plan.patterns), weights_of(setting)
    assert_agrees_with_plain_pruning(setting, plan)
    # With rows planned, the same sites take whole matrices.
    both = (gradient_of(x, setting.parameters, weights) for x in (plan, setting.plan))
    for found, expected, x in zip(*map(jax.tree.leaves, (*both, setting.parameters)), strict=True):
        assert_allclose(found * x, expected * x, rtol=1e-8, atol=1e-9)


def with_inputs(setting, kind):
    parameters, rng = setting.parameters, np.random.default_rng(2)
    parts, _, states = parameters.root.shape
    if kind == "long branches":
        return parameters._replace(times=parameters.times**4 * 300)
    if kind == "matrices":
        matrices = transition_matrices(parameters, setting.labels)
        return parameters._replace(rates=None, times=None, matrices=matrices)
    if kind == "table":
        table = rng.random((parts, len(setting.plan.patterns.table), states))
        return parameters._replace(table=table)
    if kind == "tips":
        return parameters._replace(tips=rng.random((*setting.plan.patterns.symbols.shape, states)))
    return parameters


def assert_second_derivatives(plan, parameters, weights, direction, steps):
    """Beside differences of the value and the gradient. `steps` has their factors by offset."""

    def both(x):
        values, gradient = pruning.pattern_log_likelihoods.with_gradient(plan, unravel(x), weights)
        return values[weights > 0], *jax.tree.leaves(gradient)

    x, unravel = ravel_pytree(parameters)
    found, at = jax.jit(lambda x, v: jax.jvp(both, (x,), (v,))[1])(x, direction), jax.jit(both)
    results = zip(*(at(x + offset * direction) for offset in steps), strict=True)
    for own, values in zip(found, results, strict=True):
        expected = np.tensordot(list(steps.values()), values, 1)
        assert_allclose(own, expected, rtol=1e-5, atol=1e-6 * abs(expected).max())


@pytest.mark.parametrize("kind", ["rates", "long branches", "matrices", "table", "tips"])
@pytest.mark.parametrize(
    "sizes",
    [(9, [5, 40], 3, 2, 6), (9, [30], 6, 2, 4), (150, [900], 4, 1, 4), (30, [150], 20, 1, 2)],
)
@pytest.mark.quick("sizes0|sizes1-(long|table)|sizes3-rates")
def test_second_derivatives_by_every_input(sizes, kind):
    setting = Setting("native", *sizes)
    plan = setting.plan.on_other(setting.plan.patterns) if kind == "tips" else setting.plan
    parameters = with_inputs(setting, kind)
    x = ravel_pytree(parameters)[0]
    direction = x * np.random.default_rng(1).normal(size=len(x))
    steps = {1e-5: 5e4, -1e-5: -5e4}
    assert_second_derivatives(plan, parameters, weights_of(setting), direction, steps)


@pytest.mark.parametrize("states", [4, 5])
def test_second_derivatives_at_zero_weights_and_lengths_in_a_tree_that_is_rescaled(states):
    setting = Setting("native", 400, [6], states, 1, 3, labels=1)
    parameters = setting.parameters
    parameters.times[:] = parameters.times[..., :1] * [1, 1.001, 0.999]
    direction = jax.tree.map(np.copy, parameters)
    parameters.root[0, 1:], direction.root[0, 2], parameters.times[0, -3:] = 0, 0, 0
    steps = {0: -1.5e6, 1e-6: 2e6, 2e-6: -0.5e6}
    direction = ravel_pytree(direction)[0]
    assert_second_derivatives(setting.plan, parameters, weights_of(setting), direction, steps)
