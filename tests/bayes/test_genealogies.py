"""Trees from the coalescent, against its closed forms."""

import numpy as np
import pytest
from scipy import stats

import phylojax as pj
from phylojax.bayes import simulate_coalescent


def test_two_dated_tips_join_as_the_history_says():
    """They can join only before the earlier one, at height 0.5."""
    dates, sizes, changes = {"a": 2020.0, "b": 2019.5}, [9.0, 2.0, 0.25, 3.0], [0.2, 1.0, 1.2]
    roots = [simulate_coalescent(dates, sizes, changes, seed=k).dates[-1] for k in range(600)]
    exposures = np.interp(2020 - np.array(roots), [0.5, 1, 1.2, 301.2], [0, 0.25, 1.05, 101.05])
    assert stats.kstest(exposures, "expon").pvalue > 0.01


def test_four_tips_have_the_lengths_and_shapes_of_kingmans_coalescent():
    trees = [simulate_coalescent(dict.fromkeys("abcd", 0), 3.0, seed=k).tree for k in range(900)]
    lengths = [np.sum(np.asarray(tree.lengths)) for tree in trees]
    mean, variance = 6 * (1 + 1 / 2 + 1 / 3), 36 * (1 + 1 / 4 + 1 / 9)
    assert np.mean(lengths) == pytest.approx(mean, abs=3 * np.sqrt(variance / 900))
    balanced = sum(tree.parents[4] == 6 for tree in trees)
    assert stats.binomtest(int(balanced), 900, 1 / 3).pvalue > 0.01
    first_pairs = np.unique([tree.clade(4) for tree in trees], axis=0, return_counts=True)[1]
    assert len(first_pairs) == 6
    assert stats.chisquare(first_pairs).pvalue > 0.01


def test_the_lengths_span_the_dates_and_a_seed_repeats():
    dates = {"a": 2001.5, "b": "2003-07-02", "c": 1999, "d": 2001.5}
    tree, found = simulate_coalescent(dates, 2.0, seed=4)
    assert (tree.names, tree.rooted) == (tuple("abcd"), True)
    assert found[:4] == pytest.approx([2001.5, 2003.5, 1999, 2001.5])
    assert np.asarray(tree.lengths) == pytest.approx(found[:-1] - found[tree.parents])
    assert min(tree.lengths) > 0
    assert simulate_coalescent(dates, 2.0, seed=4).tree.newick() == tree.newick()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([2000, 2001], 1.0), "two or more tips, by name"),
        (({"a": 2000}, 1.0), "two or more tips"),
        (({"a": 2000, "b": (2001, 2002), "c": None}, 1.0), "exact dates.*'b'.*'c'"),
        (({"a": 0, "b": 0}, 0.0), "population_sizes must be"),
        (({"a": 0, "b": 0}, [1, 2]), "need changes"),
        (({"a": 0, "b": 0}, [1, 2, 3], [1]), "or 2 of them"),
        (({"a": 0, "b": 0}, [1, 2, 3], [2, 1]), "must increase"),
    ],
)
def test_what_cannot_be_simulated_is_refused(arguments, message):
    with pytest.raises(pj.InputError, match=message):
        simulate_coalescent(*arguments, seed=0)
