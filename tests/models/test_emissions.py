"""Errors, genotypes and the covarion model, beside their published definitions."""

import io
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support import plain
from support.problems import random_problem, tips_of

PHASED = "AA CC GG TT AC AG AT CG CT GT CA GA TA GC TC TG".split()  # noqa: SIM905
UNPHASED = np.array([[sorted(x) == sorted(y) for y in PHASED[:10]] for x in PHASED], float)


def cellphy(true, seen, delta, epsilon):
    """The probability of a phased genotype, as Kozlov et al. (2022) list it."""
    changed = (true[0] != seen[0]) + (true[1] != seen[1])
    if true[0] == true[1]:
        twice = delta * epsilon / 6 * (seen[0] == seen[1])
        return [1 - epsilon + delta * epsilon / 2, (1 - delta) * epsilon / 6, twice][changed]
    if seen[0] == seen[1]:
        return (
            delta / 2 + epsilon / 6 - delta * epsilon / 3 if changed == 1 else delta * epsilon / 6
        )
    return [(1 - delta) * (1 - epsilon), (1 - delta) * epsilon / 6, 0][changed]


@pytest.mark.parametrize("states", [16, 10])
@pytest.mark.quick("16")
def test_genotypes_with_dropout(states):
    rng, tree = np.random.default_rng(0), random_problem(0, 5).tree
    rows = {x: "".join(rng.choice(list("ACGTMRWSYKN"), 30)) for x in tree.names}
    six, frequencies = rng.random(6), rng.dirichlet(np.ones(states))
    alleles = dict(zip(map(frozenset, itertools.combinations("ACGT", 2)), six, strict=True))
    rates = np.zeros((states, states))
    for (i, old), (j, new) in itertools.product(enumerate(PHASED[:states]), repeat=2):
        for order in [new] if states == 16 else [new, new[::-1]]:
            pairs = [frozenset(x) for x in zip(old, order, strict=True) if x[0] != x[1]]
            rates[i, j] = alleles[pairs[0]] * frequencies[j] if len(pairs) == 1 else rates[i, j]
    errors = np.array([[cellphy(x, y, 0.2, 0.05) for y in PHASED] for x in PHASED[:states]])
    tips = plain.indicators(rows, tree.names, "ACGTMRWSYK") @ (errors @ UNPHASED).T
    expected = plain.mixture(tips, tree, [(plain.scaled(rates, frequencies), frequencies)]).sum()
    values = [",".join(map(str, x)) for x in (six, frequencies)]
    text = f"GT{states}{{{values[0]}}}+F{{{values[1]}}}+E{{0.2,0.05}}"
    assert_allclose(pj.log_likelihood(pj.Alignment(rows, "genotype"), tree, text), expected, 1e-11)


def test_a_covarion_with_errors_and_gamma_rates():
    problem, frequencies = random_problem(1), np.array([0.1, 0.2, 0.3, 0.4])
    on = plain.scaled(plain.gtr([1, 3, 1, 1, 3, 1], frequencies), frequencies) / 0.25
    q = plain.generator(np.block([[on, 1.5 * np.eye(4)], [0.5 * np.eye(4), 0 * on]]))
    root = np.kron([0.25, 0.75], frequencies)
    tips = np.tile(tips_of(problem.alignment, problem.tree) @ (0.96 * np.eye(4) + 0.01), 2)
    expected = plain.mixture(
        tips, problem.tree, [(q * x, root / 2) for x in plain.gamma_rates(1, 2)]
    )
    covarion = pj.Covarion(pj.HKY(3.0, frequencies), on_rate=0.5, off_rate=1.5)
    model = pj.Model(covarion, pj.Gamma(1.0, 2), emission=pj.SequencingError(0.03))
    assert_allclose(
        pj.log_likelihood(problem.alignment, problem.tree, model), expected.sum(), 1e-11
    )


@pytest.mark.slow
def test_partitions_may_differ_in_their_hidden_states_and_a_tree_may_change_under_them(engine):
    problem = random_problem(2)
    data = {"a": problem.alignment, "b": problem.alignment.select(sites=range(9))}
    models = {"a": pj.Model(pj.Covarion(pj.K80())), "b": pj.Model(pj.JC(), invariant=0.2)}
    expected = sum(pj.log_likelihood(data[x], problem.tree, models[x]) for x in data)
    likelihood = pj.Likelihood(data, problem.tree, engine=engine)
    assert_allclose(likelihood(pj.Partitioned(models), problem.tree.lengths), expected, rtol=1e-12)
    scored = pj.Incremental(likelihood, pj.Partitioned(models), problem.tree)
    assert_allclose(scored.log_likelihood, expected, rtol=1e-12)


@pytest.mark.slow
def test_simulated_errors_are_found_by_a_fit_that_can_be_saved(primates):
    tree = primates[1]
    data = pj.simulate(tree, pj.Model(pj.JC(), emission=pj.SequencingError(0.1)), 4000, seed=0)
    result = pj.fit(data.alignment, tree, "JC+E", fix_lengths=True)
    assert_allclose(result.parameters["error"], 0.1, atol=0.008)
    result.save(text := io.StringIO())
    assert repr(pj.FitResult.load(io.StringIO(text.getvalue()))) == repr(result)
    assert repr(result).startswith("JC+E on")
