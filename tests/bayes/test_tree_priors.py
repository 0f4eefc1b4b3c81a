"""Values from BEAST are those of version 1.10.4, on these two trees."""

import itertools

import jax
import numpy as np
import pytest
from numpyro.distributions import Normal
from scipy import integrate, stats

import phylojax as pj
from phylojax import bayes

TREE = pj.parse_newick("(((a,b),c),(d,e));")
HEIGHTS = np.array([0, 0.5, 1.3, 0.8, 2.2, 1, 2.2, 2.9, 4])
DATED = bayes.TimeTree(TREE, dict(zip("abcde", -HEIGHTS, strict=False)))
LEVEL, LEVEL_HEIGHTS = bayes.TimeTree(TREE), np.append(np.zeros(5), HEIGHTS[5:])
LOG_SIZES, CHANGES = np.array([0.5, 1.5, -0.25, 1]), np.array([1.2, 2.4, 3.6])


def test_the_coalescents_and_yule_equal_beast():
    assert bayes.ConstantCoalescent(DATED, 2.5).log_prob(HEIGHTS) == pytest.approx(-6.5051629275)
    growing = bayes.ExponentialCoalescent(DATED, 2.5, 0.4)
    assert growing.log_prob(HEIGHTS) == pytest.approx(-6.6019977132)
    assert bayes.Yule(LEVEL, 0.7).log_prob(LEVEL_HEIGHTS) == pytest.approx(-11.2966997758)
    # BEAST's value includes the random field, here with precision 2.
    field = stats.norm.logpdf(np.diff(LOG_SIZES), scale=2**-0.5).sum()
    skygrid = bayes.Skygrid(DATED, np.exp(LOG_SIZES), CHANGES)
    assert skygrid.log_prob(HEIGHTS) + field == pytest.approx(-14.4899286925)


def by_quadrature(size, parents, heights):
    def pairs(t):
        lineages = ((heights[:-1] <= t) & (t < heights[parents])).sum()
        return lineages * (lineages - 1) / 2

    times = np.union1d(heights, np.arange(0, heights[-1], 0.06))
    pieces = itertools.pairwise(times)
    waited = sum(integrate.quad(lambda t: pairs(t) / size(t), *piece)[0] for piece in pieces)
    merges = np.maximum(np.bincount(parents) - 1, 0)
    return -waited - merges @ np.log([size(t) for t in heights])


@pytest.mark.parametrize("growth", [-0.7, 0.0, 1e-7, 2.0])
def test_a_kept_polytomy_is_so_many_mergers_at_once(growth):
    tree, heights = pj.parse_newick("((a,b,c,d),e);"), np.array([0, 0, 0.4, 0.1, 1, 0.9, 2])
    timetree = bayes.TimeTree(tree, dict(zip("abcde", -heights, strict=False)), polytomies="keep")

    def density(growth):
        return bayes.ExponentialCoalescent(timetree, 3.0, growth).log_prob(heights)

    def wanted(growth):
        return by_quadrature(lambda t: 3 * np.exp(-growth * t), tree.parents, heights)

    value, slope = jax.value_and_grad(density)(growth)
    assert value == pytest.approx(wanted(growth), rel=1e-10)
    assert slope == pytest.approx((wanted(growth + 1e-4) - wanted(growth - 1e-4)) / 2e-4, rel=1e-6)


def test_rounding_cannot_make_an_absurd_skygrid_likely():
    """Only one lineage lives in the second epoch, where the size is next to nothing."""
    heights = np.array([0, 0, 3, 3.1, 3.2, 0.5, 3.4, 3.6, 4])
    timetree = bayes.TimeTree(TREE, dict(zip("abcde", -heights, strict=False)))

    def density(size):
        return bayes.Skygrid(timetree, jax.numpy.array([1, size, 1]), [1, 2]).log_prob(heights)

    found = jax.vmap(density)(np.logspace(0, -60, 200))
    assert found[10] == pytest.approx(float(found[0]))
    assert (found < found[0] + 1e-9).all()


def by_equations(heights, number, removal, share, changes=(), rho=0.0, origin=None):
    """Integrates the chance of leaving no sample, and the log-density along a branch."""

    def rates(t):
        own = [np.broadcast_to(x, len(changes) + 1) for x in (number, removal, share)]
        r, d, s = (x[np.searchsorted(changes, t)] for x in own)
        return r * d, d * (1 - s), d * s

    def slopes(t, state):
        birth, death, sampling = rates(t)
        total, unseen = birth + death + sampling, state[0]
        return death - total * unseen + birth * unseen**2, 2 * birth * unseen - total

    top = origin or heights[-1]
    options = {"rtol": 1e-12, "atol": 1e-13, "dense_output": True, "method": "DOP853"}
    solution = integrate.solve_ivp(slopes, (0, top), [1 - rho, 0], **options).sol
    logs, seen = solution(heights)[1], 1 - solution(top)[0]
    total = (logs[TREE.parents] - logs[:-1]).sum() + sum(np.log(rates(t)[0]) for t in heights[5:-1])
    total += sum(np.log(rho if rho and t == 0 else rates(t)[2]) for t in heights[:5])
    if origin is None:
        return total - 2 * np.log(seen), seen
    return total + np.log(rates(heights[-1])[0]) + solution(top)[1] - logs[-1] - np.log(seen), seen


def test_birth_death_equals_beast():
    """BEAST does not condition on there being a sample."""
    found = bayes.BirthDeath(DATED, 2.0, 0.6, 0.3, origin=5.0).log_prob(HEIGHTS)
    seen = by_equations(HEIGHTS, 2.0, 0.6, 0.3, origin=5.0)[1]
    assert found + np.log(seen) == pytest.approx(-13.0752579031, rel=1e-9)


@pytest.mark.parametrize("origin", [None, 4.5])
@pytest.mark.parametrize(
    ("numbers", "changes", "rho"),
    [
        (([0.6, 2.5, 1.0, 1.4], [1.0, 0.4, 2.0, 0.7], [0.5, 0.1, 0.0, 0.0]), CHANGES, 0.0),
        (([0.6, 2.5, 1.0, 1.4], 0.8, 0.2), CHANGES, 0.3),
        ((1.0, 0.8, 0.0), (), 0.4),
        ((0.5, 3.0, 1e-4), (), 0.0),
    ],
)
@pytest.mark.quick(".*None")
def test_the_skyline_solves_its_differential_equations(numbers, changes, rho, origin):
    timetree, heights = (DATED, HEIGHTS) if np.any(numbers[2]) else (LEVEL, LEVEL_HEIGHTS)
    options = {"changes": changes, "present_sampling": rho, "origin": origin}

    def density(number):
        return bayes.BirthDeath(timetree, number, *numbers[1:], **options).log_prob(heights)

    value, slopes = jax.jit(jax.value_and_grad(density))(np.array(numbers[0]))
    wanted = by_equations(heights, *numbers, changes, rho, origin)[0]
    assert value == pytest.approx(wanted, rel=1e-7)
    assert np.isfinite(slopes).all()


def test_calibrations_multiply_the_density_and_bound_it():
    calibrations = [
        bayes.Calibration(["a", "b"], date=Normal(-1.2, 0.5)),
        bayes.Calibration("root", age=(3, 5)),
    ]
    timetree = bayes.TimeTree(TREE, dict(zip("abcde", -HEIGHTS, strict=False)), calibrations)
    too_old, crossed, moved_tip = (HEIGHTS + 2 * np.eye(9)[k] for k in (8, 5, 0))
    found = bayes.ConstantCoalescent(timetree, 2.5).log_prob([HEIGHTS, too_old, crossed, moved_tip])
    wanted = -6.5051629275 + stats.norm.logpdf(-1, -1.2, 0.5)
    assert found.tolist() == pytest.approx([wanted, -np.inf, -np.inf, -np.inf])


def test_invalid_arguments_are_errors_or_inside_jit_nan():
    faults = {
        "population_size must be": lambda: bayes.ConstantCoalescent(DATED, -1.0),
        "or 4 of them": lambda: bayes.Skygrid(DATED, [1, 2], CHANGES),
        "must increase": lambda: bayes.Skygrid(DATED, 1.0, CHANGES[::-1]),
        "tips of one time": lambda: bayes.Yule(DATED, 1.0),
        "sampling_proportion above 0": lambda: bayes.BirthDeath(DATED, 2.0, 1.0),
        "9 nodes": lambda: bayes.Yule(LEVEL, 1.0).log_prob(HEIGHTS[5:]),
        "Expected TimeTree": lambda: bayes.Yule(TREE, 1.0),
    }
    for words, call in faults.items():
        with pytest.raises(pj.InputError, match=words):
            call()
    assert np.isnan(jax.jit(lambda x: bayes.ConstantCoalescent(DATED, x).log_prob(HEIGHTS))(-1.0))
