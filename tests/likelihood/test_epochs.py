"""Epoch models, beside BEAST and plain products of exponentials."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import phylojax as pj

from support import plain
from support.problems import assert_slope_is_right, tips_of

TREE = pj.parse_newick(
    "((((Homo_sapiens:6,Pan:5):2,Gorilla:8):7,Pongo:12):10,"
    "((Macaca_fuscata:3,M_mulatta:1):9,Saimiri_sciureus:12):13);"
)
HEIGHTS = np.array([0, 1, 0, 3, 0, 2, 0, 6, 8, 15, 3, 12, 25.0])
CHANGES, KAPPAS = np.array([4, 13.5]), np.array([8.0, 2, 4])
FREQUENCIES = np.array([[0.3, 0.3, 0.1, 0.3], [0.1, 0.2, 0.3, 0.4], [0.4, 0.3, 0.2, 0.1]])


@pytest.fixture(scope="module")
def data(primates):
    return primates[0].select(TREE.names, slice(300))


def exponents(heights, changes, kappas, rates):
    """[epoch, branch, state, state], the latest epoch first."""
    low, high = np.array([[-np.inf, *changes], [*changes, np.inf]])[..., None]
    spans = heights[TREE.parents].clip(low, high) - heights[:-1].clip(low, high)
    pairs = zip(kappas, FREQUENCIES, strict=True)
    generators = np.array([plain.scaled(plain.gtr([1, k, 1, 1, k, 1], x), x) for k, x in pairs])
    return generators[:, None] * (spans * rates)[..., None, None]


def pruned(data, pieces):
    matrices = functools.reduce(np.matmul, linalg.expm(pieces))
    return plain.prune(tips_of(data, TREE), TREE.parents, matrices, FREQUENCIES[-1]).sum()


def test_it_has_the_likelihood_of_beast(data):
    """BEAST 1.10.4 gave both numbers, at a clock rate of 0.01."""
    model = pj.Model(pj.ByEpoch(pj.K80(), CHANGES, kappa=KAPPAS), scale=0.01)
    assert_allclose(pj.log_likelihood(data, TREE, model), -1261.4879319960964, rtol=1e-10)
    # It multiplies the pieces of a branch from the latest, which matters unless they commute.
    pieces = exponents(HEIGHTS, CHANGES, KAPPAS, 0.01)
    assert_allclose(pruned(data, pieces), -1271.9257823911598, rtol=1e-11)


@pytest.mark.parametrize("relaxed", [True, False])
@pytest.mark.quick("native-True")
def test_the_gradient_by_heights_changes_and_rates(data, engine, relaxed):
    likelihood, by_branch = (
        pj.Likelihood(data, TREE, engine=engine),
        np.linspace(0.5, 1.5, 12) ** relaxed,
    )

    def score(heights, changes, kappas, rates):
        model = pj.ByEpoch(pj.HKY(), changes, rates=rates, kappa=kappas, frequencies=FREQUENCIES)
        lengths = (heights[TREE.parents] - heights[:-1]) * by_branch
        return likelihood(model, lengths, heights=heights if relaxed else None)

    assert_slope_is_right(
        score,
        (HEIGHTS, CHANGES, KAPPAS, np.array([0.01, 0.02, 0.005])),
        lambda *x: pruned(data, exponents(*x[:3], x[3][:, None] * by_branch)[::-1]),
    )


@pytest.mark.slow
def test_counts_and_simulation_follow_the_epochs(data):
    model = pj.Model(
        pj.ByEpoch(pj.HKY(), CHANGES, kappa=KAPPAS, frequencies=FREQUENCIES), scale=0.01
    )
    pieces, chosen = exponents(HEIGHTS, CHANGES, KAPPAS, 0.01)[::-1], np.zeros((12, 4, 4))
    chosen[3, 1, 3] = 1  # from C to T on the branch to Pongo, which spans all three epochs
    expected = plain.slope(lambda x: pruned(data, pieces * (1 + x * chosen)), 0, 1)
    counts = pj.substitution_counts(pj.Likelihood(data, TREE), model, TREE.lengths)
    assert_allclose(counts[3, 1, 3], expected, rtol=1e-8)
    still = pj.Model(pj.ByEpoch(pj.JC(), [7.0], rates=[0, 1]))
    rows = pj.simulate(TREE, still, 50, seed=0).alignment.to_dict()
    assert rows["Homo_sapiens"] == rows["Pan"] != rows["Gorilla"]


@pytest.mark.slow
def test_a_fit_holds_the_lengths_and_a_partition_may_go_without_epochs(data):
    truth = pj.Model(pj.ByEpoch(pj.K80(), [10.0], kappa=[10.0, 1.0]), scale=0.01)
    both = {"timed": pj.simulate(TREE, truth, 5000, seed=0).alignment, "plain": data}
    models = {"timed": pj.fix(truth, "changes"), "plain": pj.Model(pj.JC(), scale=0.01)}
    result = pj.fit(both, TREE, pj.Partitioned(models))
    assert_allclose(result.lengths, TREE.lengths)
    assert_allclose(result.parameters["timed.kappa"], [10, 1], rtol=0.25)
    alone = [pj.log_likelihood(both[x], TREE, result.model[x]) for x in both]
    assert_allclose(result.log_likelihood, sum(alone), rtol=1e-12)


def test_bad_epochs_are_refused(data):
    model, likelihood = pj.ByEpoch([pj.JC(), pj.K80()], [5.0]), pj.Likelihood(data, TREE)
    for call, message in [
        (lambda: pj.ByEpoch([pj.JC(), pj.K80()], [1, 2]), r"shape \(1,\)"),
        (lambda: pj.ByEpoch(pj.K80(), [2, 1], kappa=KAPPAS), "in order"),
        (lambda: pj.Mixture([model, pj.JC()]), "outermost"),
        (lambda: likelihood(model, TREE.lengths, heights=HEIGHTS[1:]), "node: 13"),
        (lambda: likelihood(model, TREE.lengths, heights=-HEIGHTS), "older than"),
        (lambda: pj.Incremental(likelihood, model, TREE), "topology is fixed"),
    ]:
        with pytest.raises(pj.InputError, match=message):
            call()


@pytest.mark.verify
@pytest.mark.parametrize("sample_topology", [False, True])
def test_dating_recovers_the_kappa_of_each_epoch(sample_topology):
    true = pj.Model(pj.ByEpoch(pj.K80(), [7.0], kappa=[10.0, 1.0]), scale=0.01)
    data = pj.simulate(TREE, true, 3000, seed=0).alignment
    dating = pj.bayes.date(
        data,
        TREE,
        dates=dict(zip(TREE.names, 2000 - HEIGHTS, strict=False)),
        model=pj.fix(pj.ByEpoch(pj.K80(), [7.0], kappa=[2.0, 2.0]), "changes"),
        priors={"clock_rate": 0.01},
        sample_topology=sample_topology,
        draws=200,
        warmup=200,
        chains=2,
    )
    result = dating.posterior
    assert (abs(result["kappa"].mean - [10, 1]) < 3 * result["kappa"].sd).all()
    assert (result["kappa"].sd < [2, 0.2]).all()
    assert abs(result["root_height"].mean - 25) < 3 * result["root_height"].sd


def test_a_change_at_the_height_of_a_node_has_the_slope_from_above(data):
    def expected(step):
        return pruned(data, exponents(HEIGHTS, np.array([3.0, 15]) + step, KAPPAS, 0.01)[::-1])

    def score(changes):
        epochs = pj.ByEpoch(pj.HKY(), changes=changes, kappa=KAPPAS, frequencies=FREQUENCIES)
        return likelihood(pj.Model(epochs, scale=0.01), TREE.lengths)

    likelihood = pj.Likelihood(data, TREE)
    slopes = [(expected(step) - expected(0)) / 1e-6 for step in 1e-6 * np.eye(2)]
    assert_allclose(jax.jit(jax.grad(score))(np.array([3.0, 15])), slopes, rtol=1e-4)
