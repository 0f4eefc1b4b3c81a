import datetime

import jax
import numpy as np
import pytest
from numpyro import handlers
from numpyro.distributions import Exponential, LogNormal, Normal, TransformedDistribution
from numpyro.distributions.transforms import AffineTransform

import phylojax as pj
from phylojax import bayes
from phylojax._trees import levels
from phylojax.bayes import Calibration, TimeTree
from phylojax.bayes._priors.node_heights import RatioTransform

TREE = pj.parse_newick("(((a:1,b:0.5)ab:1.2,c:0.9):1.8,(d:2.1,e:0.7):1.1);")
DATES = {"a": 2020, "b": 2019.5, "c": 2018.7, "d": 2019.2, "e": 2017.8}
HEIGHTS = np.array([0, 0.5, 1.3, 0.8, 2.2, 1, 2.2, 2.9, 4])
STAR = pj.parse_newick("[&R] ((a:0,b:0,c:0,d:0):0,e:0,f:0);")
STAR_DATES = {"a": 3, "b": 0, "c": 2, "d": 1, "e": 3, "f": 3}
CASES = {
    "contemporaneous": (TREE, None, []),
    "dated": (TREE, DATES, []),
    "uncertain": (TREE, DATES | {"b": (2018, 2019.9), "c": None, "e": (None, 2018)}, []),
    "calibrated": (
        TREE,
        DATES,
        [Calibration("ab", age=(1, 3)), Calibration("root", age=(None, 9))],
    ),
    "pinned": (TREE, DATES, [Calibration(["a", "c"], date=2017)]),
    "pinned root": (TREE, None, [Calibration("root", age=5)]),
    "polytomies": (STAR, STAR_DATES, []),
}


@pytest.mark.parametrize("polytomies", ["resolve", "keep"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.quick(".*resolve")
def test_the_transform_is_a_bijection_with_the_right_jacobian(case, polytomies):
    timetree = TimeTree(*CASES[case], polytomies=polytomies)
    transform, size = RatioTransform(timetree), len(timetree._free)
    x = np.random.default_rng(0).normal(size=(20, size)) * 1.5

    @jax.jit
    def results(transform, x):
        heights = transform(x)
        matrices = jax.vmap(jax.jacrev(transform))(x)[:, timetree._free]
        logs = transform.log_abs_det_jacobian(x, heights)
        return heights, transform.inv(heights), logs, matrices, transform.inv(timetree.start)

    heights, back, logs, matrices, start = results(transform, x)
    assert transform.codomain(heights).all()
    assert (timetree.durations(heights) > 0).all()
    np.testing.assert_allclose(back, x, atol=1e-8)
    np.testing.assert_allclose(logs, np.linalg.slogdet(matrices)[1], rtol=1e-9)
    assert np.isfinite(start).all()


def test_a_clocklike_tree_gives_its_own_heights_as_the_start():
    timetree = TimeTree(TREE.with_lengths(TREE.lengths * 0.003), DATES)
    np.testing.assert_allclose(timetree.start, HEIGHTS, atol=1e-9)
    assert timetree.present == 2020


def test_zeros_space_a_deep_ladder_evenly():
    tree = pj.Tree([f"t{k}" for k in range(2000)], levels.ladder(2000, 3998))
    heights = RatioTransform(TimeTree(tree))(np.zeros(1999))
    np.testing.assert_allclose(heights[2000:], np.arange(1, 2000) / 1999)


def test_a_polytomy_becomes_a_ladder_from_which_the_oldest_part_first():
    tree = STAR.mark(["a", "b"], clade=True)
    timetree = TimeTree(tree, STAR_DATES, [Calibration(["a", "c"], age=5)])
    resolved = timetree.tree
    nested = [resolved.common_ancestor([*clade]) for clade in ("ac", "acd", "acdb")]
    assert list(resolved.parents[nested[:2]]) == nested[1:]
    assert resolved.marks[nested].tolist() == [1, 1, 1]
    assert (len(resolved.parents), timetree.start[nested[2]]) == (10, 5)
    assert TimeTree(tree, STAR_DATES, polytomies="keep").tree is tree


def test_dates_may_be_days_text_or_absent():
    dates = {"a": datetime.date(2020, 1, 1), "b": "2019-12", "c": np.nan, "d": [2010, 2011]}
    with pytest.warns(pj.InputWarning, match="no date.*'e'"):
        timetree = TimeTree(TREE, dates)
    half_a_day = 0.5 / 366
    assert timetree.present == 2020 + half_a_day
    tops = np.array([0, 31 / 365 + half_a_day, np.inf, 10 + half_a_day, np.inf])
    np.testing.assert_allclose(timetree.tip_bounds[:5, 1], tops)


@pytest.mark.parametrize(
    ("dates", "calibrations", "words"),
    [
        (DATES | {"ghost": 2000}, [], "name no tip.*'ghost'"),
        (dict.fromkeys(DATES), [], "No tip has a known date"),
        (DATES | {"a": (2020, 2010)}, [], "date of 'a'"),
        (DATES | {"a": "soon"}, [], "date of 'a'"),
        (None, [("ab", (5, 6)), ("root", (1, 4))], "of 'root' contradicts the calibration of 'ab'"),
        (None, [("ab", 5), ("root", 5)], "contradicts"),
        (None, [("ab", (1, 2)), (["b", "a"], (3, 4))], "contradicts"),
        (None, [("ab", Normal(50, 1)), ("root", LogNormal(1, 0.1))], "contradicts"),
        (DATES, [(["d", "e"], (0, 2))], "contradicts the date of 'e'"),
        (None, [(["a", "zebra"], 1)], "no tip 'zebra'"),
        (None, [("a", 1)], "one tip"),
        (None, [("ab", (3, 2))], "low and a high"),
        (None, [("ab", -1)], "negative"),
        (None, [("ab", (None, None))], "needs a low end"),
    ],
)
def test_what_cannot_be_true_is_refused(dates, calibrations, words):
    with pytest.raises(pj.InputError, match=words):
        TimeTree(TREE, dates, [Calibration(clade, age=age) for clade, age in calibrations])


@pytest.mark.parametrize(
    "age",
    ["Exponential(2, offset=15)", TransformedDistribution(Exponential(2), AffineTransform(15, 1))],
)
def test_an_offset_is_a_hard_bound(age):
    timetree = TimeTree(TREE, None, [Calibration("root", age=age)])
    heights = RatioTransform(timetree)(np.full(4, -20.0))
    assert heights[-1] == pytest.approx(15)
    assert timetree._calibration_density(heights + 1) == pytest.approx(np.log(2) - 2)


def test_an_unrooted_tree_is_refused():
    with pytest.raises(pj.InputError, match="root_to_tip"):
        TimeTree(pj.parse_newick("(a,b,c);"))


def test_strict_and_local_clocks_scale_the_durations():
    timetree = TimeTree(TREE.mark(["a", "b"], clade=True), DATES)
    np.testing.assert_allclose(bayes.strict_clock(timetree, HEIGHTS, 0.1), 0.1 * TREE.lengths)
    rates = bayes.local_clock(timetree, HEIGHTS, [1, 3]) / TREE.lengths
    np.testing.assert_allclose(rates, [3, 3, 1, 1, 1, 3, 1, 1])
    with pytest.raises(pj.InputError, match="marked branches"):
        bayes.local_clock(TimeTree(TREE, DATES), HEIGHTS, [1])


def rates_of(clock, spread):
    timetree = TimeTree(TREE, DATES)

    def one(key):
        return handlers.seed(clock, key)(timetree, HEIGHTS, 2.0, spread) / TREE.lengths

    return np.asarray(jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), 200_000)))


def test_lognormal_rates_are_independent_with_the_given_mean_and_spread():
    rates = rates_of(bayes.lognormal_clock, 0.5)
    np.testing.assert_allclose(rates.mean(axis=0), 2, atol=0.01)
    np.testing.assert_allclose(np.cov(np.log(rates).T), 0.25 * np.eye(8), atol=0.004)


def test_autocorrelated_rates_covary_by_their_shared_time():
    rates = rates_of(bayes.autocorrelated_clock, 0.5)
    np.testing.assert_allclose(rates.mean(axis=0), 2, atol=0.01)
    # All ends of the branches to a and c descend from a node that is 1.8 of 4 years from the root.
    assert np.cov(rates.T)[0, 2] == pytest.approx(4 * np.expm1(0.25 * 1.8 / 4), abs=0.012)
    assert np.cov(rates.T)[0, 3] == pytest.approx(0, abs=0.012)
