import itertools

import numpy as np
import pytest
from scipy import stats

import phylojax as pj
from phylojax import bayes
from phylojax._trees import editing

from support.outbreaks import genealogy

AGES = np.linspace(0, 10, 25)


def reroot(tree, node, distance):
    return editing.reroot(tree, node, distance)


def clocklike(seed, noise=0.0):
    """Hung from an arbitrary place, with its dates and the height of its true root."""
    rng = np.random.default_rng(seed)
    tree, heights = genealogy(rng, AGES, 4.0)
    tree = tree.with_lengths(tree.lengths * 0.002 * rng.lognormal(0, noise, len(tree.parents)))
    return (
        reroot(tree, 3, 0.0),
        dict(zip(tree.names, 2020 - AGES, strict=True)),
        heights[-1],
    )


def paths(tree):
    """[node, branch]: whether the branch lies between the node and the root."""
    above = np.eye(len(tree.parents) + 1, len(tree.parents))
    for node in reversed(range(len(tree.parents))):
        above[node] += above[tree.parents[node]]
    return above


def between_tips(tree):
    above = paths(tree)[: len(tree.names)]
    return abs(above[:, None] - above[None]) @ np.asarray(tree.lengths)


def test_a_perfect_clock_gives_back_its_root_and_rate():
    tree, dates, depth = clocklike(0)
    line = bayes.root_to_tip(tree, dates, reroot=True)
    assert (line.rate, line.root_date, line.r_squared) == pytest.approx((0.002, 2020 - depth, 1))
    assert (line.outliers, line.tree.rooted) == ((), True)
    np.testing.assert_allclose(between_tips(line.tree), between_tips(tree), atol=1e-15)


def test_no_root_on_any_branch_fits_better():
    tree, dates, _ = clocklike(4, noise=0.3)

    def line_of(tree):
        distances = paths(tree)[:25] @ np.asarray(tree.lengths)
        fit = stats.linregress(-AGES, distances)
        return distances.var() * (1 - fit.rvalue**2 * (fit.slope > 0)), fit.slope, fit.rvalue**2

    line = bayes.root_to_tip(tree, dates, reroot=True)
    error, slope, r_squared = line_of(line.tree)
    assert (line.rate, line.r_squared, line.outliers) == (
        pytest.approx(slope),
        pytest.approx(r_squared),
        (),
    )
    for (node, length), share in itertools.product(
        enumerate(tree.lengths.tolist()), (0, 0.3, 0.7, 1)
    ):
        assert error <= line_of(reroot(tree, node, share * length))[0] * (1 + 1e-9)


def test_a_wrong_date_is_flagged_and_does_not_bend_the_line():
    tree, dates, _ = clocklike(2, noise=0.05)
    line = bayes.root_to_tip(tree, dates | {"t5": 2005, "t6": None}, reroot=True)
    assert line.outliers == ("t5",)
    assert line.rate == pytest.approx(0.002, rel=0.05)


def test_support_and_marks_stay_with_their_splits():
    tree = pj.parse_newick("(a:1,b:1,((c:1,d:1)90:2 #1,e:1)70:3);")
    rooted = reroot(tree, 2, 0.25)
    split = rooted.common_ancestor(["a", "e"])
    assert (rooted.labels[split], rooted.marks[split], rooted.lengths[split]) == ("90", 1, 2)
    assert rooted.labels[rooted.common_ancestor(["a", "b"])] == "70"


@pytest.mark.parametrize("reroot", [False, True])
def test_randomisation_finds_signal_and_holds_its_level_without_any(reroot):
    tree, dates, _ = clocklike(3, noise=0.3)
    tree = bayes.root_to_tip(tree, dates, reroot=True).tree
    assert bayes.date_randomisation(tree, dates, reroot=reroot).p_value == 0.001
    rng, chances = np.random.default_rng(0), []
    for seed in range(100):
        shuffled = dict(zip(dates, rng.permutation(AGES), strict=True))
        test = bayes.date_randomisation(tree, shuffled, shuffles=99, reroot=reroot, seed=seed)
        chances.append(test.p_value)
    assert stats.kstest(chances, "uniform").pvalue > 0.01


def test_two_clusters_are_no_evidence_however_many_tips_they_have():
    early, late = (",".join(f"{x}{k}:0.01" for k in range(10)) for x in "ab")
    tree = pj.parse_newick(f"(({early}):0.1,({late}):0.2);")
    test = bayes.date_randomisation(tree, {x: 2000 + (x[0] == "b") for x in tree.names})
    assert test.correlation == pytest.approx(1)
    assert test.p_value == pytest.approx(0.5, abs=0.07)


def test_the_regression_needs_lengths_and_spread():
    tree, dates, _ = clocklike(0)
    with pytest.raises(pj.InputError, match="not all of one date"):
        bayes.root_to_tip(tree, dict.fromkeys(dates, (2019, 2020)))
    with pytest.raises(pj.InputError, match="branch lengths"):
        bayes.root_to_tip(pj.Tree(tree.names, tree.parents), dates)
