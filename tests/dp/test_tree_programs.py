import itertools
import runpy
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import phylojax as pj

from support import plain
from support.problems import random_alignment, random_tree, tips_of

TREE = pj.parse_newick("((a:1,b:2):1,c:4,(d:1,e:0,(f:1,g:2):0):2);")
RATE = np.array([[1.0, 0.5, -0.2], [0.5, 2.0, 0.3], [-0.2, 0.3, 0.7]])


def paths(tree):
    """Whether each branch lies between each node and the root."""
    above = np.eye(len(tree.parents) + 1, len(tree.parents))
    for node in reversed(range(len(tree.parents))):
        above[node] += above[tree.parents[node]]
    return above


def test_depths_are_sums_along_paths():
    tree = random_tree(np.random.default_rng(0), 20, polytomies=True)
    np.testing.assert_allclose(pj.dp.depths(tree), paths(tree) @ tree.lengths, rtol=1e-14)
    counts = pj.dp.depths(pj.Tree(tree.names, tree.parents), by="count")
    assert counts.dtype.kind == "i"
    np.testing.assert_array_equal(counts, paths(tree).sum(axis=1))


def costs_of_labelings(labelings, allowed, tree, costs):
    """For labelings of the inner nodes, as [..., inner, site]. A tip takes its cheapest state."""
    total, tips = 0, len(tree.names)
    for node, parent in enumerate(tree.parents):
        above = labelings[..., parent - tips, :]
        if node < tips:
            total = total + np.where(allowed[node], costs[above], np.inf).min(axis=-1)
        else:
            total = total + costs[above, labelings[..., node - tips, :]]
    return total


@pytest.mark.parametrize("polytomies", [False, True])
def test_parsimony_is_the_least_over_all_labelings(polytomies):
    rng = np.random.default_rng(3)
    tree = random_tree(rng, 6 + 2 * polytomies, polytomies)
    alignment = random_alignment(rng, tree.names[::-1], 150)
    allowed, inner = tips_of(alignment, tree) > 0, len(tree.parents) + 1 - len(tree.names)
    labelings = np.array(list(itertools.product(range(4), repeat=inner)))[..., None]
    uneven = rng.random((4, 4))
    one_way = np.where(np.eye(4) + np.eye(4, k=1), uneven, np.inf)
    for given in (None, uneven, one_way):
        costs = 1 - np.eye(4) if given is None else given
        found = pj.dp.parsimony(alignment, tree, given)
        least = costs_of_labelings(labelings, allowed, tree, costs).min(axis=0)
        np.testing.assert_allclose(found.site_scores, least, rtol=1e-12)
        assert found.score == pytest.approx(least.sum())
        states, is_possible = np.asarray(found.states), np.isfinite(least)
        own = costs_of_labelings(states, allowed, tree, costs)
        np.testing.assert_allclose(own[is_possible], least[is_possible], rtol=1e-12)
        assert ((states < 0) == ~is_possible).all()
    assert 0 < is_possible.sum() < 150


def test_parsimony_names_its_states_and_its_gradient_counts_changes():
    tree = pj.parse_newick("((a,b),c,d);")
    habitats = pj.Alignment.from_traits({"d": "land", "c": "land", "b": "sea", "a": "sea"})
    found = pj.dp.parsimony(habitats, tree)
    assert found.to_dict() == {4: "sea", 5: "land"}
    assert found.to_pandas().state.to_dict() == found.to_dict()
    slopes = jax.jit(jax.grad(lambda costs: pj.dp.parsimony(habitats, tree, costs).score))
    assert slopes(np.array([[0, 1], [np.inf, 0]])).tolist() == [[2, 1], [0, 2]]
    assert np.isnan(slopes(np.array([[0, -1.0], [1, 0]]))).any()


def dense(traits, lengths, rate, root):
    shared = paths(TREE)[: len(traits)]
    is_seen, count = ~np.isnan(traits.ravel()), traits.shape[1]
    rate = rate if np.ndim(rate) == 2 else np.eye(count) * rate
    covariance = np.kron(shared * lengths @ shared.T, rate)[is_seen][:, is_seen]
    values, design = traits.ravel()[is_seen], np.tile(np.eye(count), (len(traits), 1))[is_seen]
    if root is not None:
        return multivariate_normal(design @ root, covariance).logpdf(values)
    weighted = np.linalg.solve(covariance, design).T
    best = np.linalg.solve(weighted @ design, weighted @ values)
    volume = -np.linalg.slogdet(weighted @ design / (2 * np.pi))[1] / 2
    return multivariate_normal(design @ best, covariance).logpdf(values) + volume


def random_traits(seed, missing):
    rng = np.random.default_rng(seed)
    traits = rng.normal(size=(7, 3))
    traits[1:][rng.random((6, 3)) < missing] = np.nan
    return rng.permutation(traits)


@pytest.mark.parametrize(
    ("rate", "root"), [(RATE, None), (RATE, np.array([0.5, -1, 2])), (np.diag(RATE), None)]
)
def test_brownian_motion_is_the_dense_normal_density(rate, root):
    for seed, missing in enumerate([0, 0.2, 0.4, 0.6, 0.8]):
        traits = random_traits(seed, missing)
        found = pj.dp.brownian_log_likelihood(traits, TREE, rate, root=root)
        assert found == pytest.approx(dense(traits, np.asarray(TREE.lengths), rate, root), 1e-11)


def test_one_trait_is_matched_by_name():
    traits = random_traits(0, 0.3)[:, :1]
    by_name = dict(reversed(list(zip(TREE.names, traits[:, 0], strict=True))))
    expected = dense(traits, np.asarray(TREE.lengths), 0.7, np.array([1.5]))
    for given in (by_name, traits[:, 0], pd.Series(by_name), pd.DataFrame({"mass": by_name})):
        found = pj.dp.brownian_log_likelihood(given, TREE, 0.7, root=1.5)
        assert found == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("rate", [np.array(0.7), pytest.param(RATE, marks=pytest.mark.slow)])
def test_the_brownian_gradient_is_right_with_missing_values_and_zero_lengths(rate):
    def ours(traits, lengths, rate, root):
        return pj.dp.brownian_log_likelihood(traits, TREE.with_lengths(lengths), rate, root=root)

    point = random_traits(1, 0.3), np.asarray(TREE.lengths), rate, np.array([0.5, -1, 2])
    both, rng = jax.jit(jax.value_and_grad(ours, range(4))), np.random.default_rng(0)
    for k, slopes in enumerate(both(*point)[1]):
        direction = rng.normal(size=point[k].shape)
        direction = direction + direction.T if k == 2 else direction

        def moved(x, k=k):
            return dense(*point[:k], x, *point[k + 1 :])

        expected = plain.slope(moved, point[k], direction, step=1e-4)
        assert np.vdot(slopes, direction) == pytest.approx(expected, rel=1e-7)
    for k, bad in [(1, point[1] - 1e-3), (1, 0 * point[1]), (2, -rate), (3, np.nan * point[3])]:
        assert np.isnan(both(*point[:k], bad, *point[k + 1 :])[0])


@pytest.mark.parametrize("k", [pytest.param(1, marks=pytest.mark.slow), 3])
def test_the_example_finds_the_cheapest_of_all_cuts(k):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/cut_tree.py"))
    rng = np.random.default_rng(k)
    tree = random_tree(rng, 8, polytomies=True)
    costs = rng.integers(1, 4, len(tree.parents)).astype(float)  # with ties
    between = abs(paths(tree)[:8, None] - paths(tree)[None, :8])
    cuts = np.array(list(itertools.product([0, 1], repeat=len(costs))))
    is_allowed = (between @ cuts.T == 0).sum(axis=1).max(axis=0) <= k
    cost, is_cut = example["cheapest_cut"](tree, costs, k)
    assert cost == (cuts @ costs)[is_allowed].min() == costs[np.asarray(is_cut)].sum()
    joined = {tuple(np.array(tree.names)[row]) for row in between @ np.asarray(is_cut) == 0}
    assert set(map(tuple, example["pieces"](tree, is_cut))) == joined
    assert max(map(len, joined)) <= k


def brownian(traits=(1, 2, 3, 4, 5, 6, 7), tree=TREE, rate=0.7, root=1.5):
    return pj.dp.brownian_log_likelihood(traits, tree, rate, root=root)


def parsimony(costs=None, names=TREE.names, alphabet="dna"):
    return pj.dp.parsimony(pj.Alignment(dict.fromkeys(names, "A"), alphabet), TREE, costs)


def with_zeros(*branches):
    return TREE.with_lengths(np.where(np.isin(np.arange(10), branches), 0, TREE.lengths))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pj.dp.depths(pj.parse_newick("(a:1,b);")), "above 'b' has no length"),
        (lambda: pj.dp.depths(TREE, by="lengths"), "Did you mean 'length'"),
        (lambda: parsimony(np.ones((3, 3))), r"shape \(4, 4\)"),
        (lambda: parsimony(-np.ones((4, 4))), "negative or NaN"),
        (lambda: parsimony("equal"), "matrix of numbers"),
        (lambda: parsimony(names="abcdefx"), "The taxa differ"),
        (lambda: parsimony(alphabet="mixed"), "mixed alignment"),
        (lambda: brownian(np.ones(6)), "7 tips, but the traits have shape"),
        (lambda: brownian(dict.fromkeys("abcdef", 1)), "no traits for 'g'"),
        (lambda: brownian(dict.fromkeys("abcdefgh", 1)), "no tip 'h'"),
        (lambda: brownian(dict.fromkeys("abcdef", 1) | {"g": [1, 2]}), "as many for every tip"),
        (lambda: brownian(np.full(7, np.inf)), "infinite"),
        (lambda: brownian(rate=0), "must be positive"),
        (lambda: brownian(rate=RATE), "rate has shape"),
        (lambda: brownian(np.ones((7, 2)), rate=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: brownian(np.ones((7, 2)), rate=[[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: brownian(root=np.nan), "root must be finite"),
        (lambda: brownian(tree=TREE.with_lengths(-TREE.lengths)), "above 'a' is -1"),
        (lambda: brownian(tree=with_zeros(5)), "Among 'd', 'e', 'f', 'g', a tip is at a distance"),
        (lambda: brownian(tree=with_zeros(2)), "from the given root"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(pj.InputError, match=message):
        call()
