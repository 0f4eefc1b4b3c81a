"""Each of these breaks an obvious implementation."""

import os
import subprocess
import sys

import jax
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support import plain
from support.problems import CODONS, Problem, random_alignment, random_problem, random_tree


def ladder(tips, length):
    inner = "".join(f",t{i}:{length}):{length}" for i in range(1, tips))
    return f"{'(' * (tips - 1)}t0:{length}{inner};"


@pytest.mark.quick("native")
def test_a_ladder_of_20000_tips_is_read_scored_differentiated_and_written(engine, tmp_path):
    (tmp_path / "in.nwk").write_text(ladder(20_000, 0.1))
    tree = pj.read_tree(tmp_path / "in.nwk")
    alignment = random_alignment(np.random.default_rng(0), tree.names, 6)
    likelihood = pj.Likelihood(alignment, tree, engine=engine)
    value, gradient = jax.value_and_grad(likelihood, argnums=1)(pj.JC(), tree.lengths)
    tips = plain.indicators(alignment.to_dict(), tree.names, "ACGT")

    def expected(lengths):
        return plain.site_log_likelihoods(
            tips, tree.parents, lengths, np.ones((4, 4)), [1] * 4
        ).sum()

    lengths = np.asarray(tree.lengths)
    assert_allclose(value, expected(lengths), rtol=1e-10)
    direction = lengths * np.random.default_rng(1).random(len(lengths))
    assert_allclose(gradient @ direction, plain.slope(expected, lengths, direction), rtol=1e-7)
    pj.write_tree(tree, tmp_path / "out.nwk")
    assert (tmp_path / "out.nwk").read_text() == ladder(20_000, 0.1).removesuffix(":0.1;") + ";\n"


@pytest.mark.quick("native")
def test_categories_keep_their_own_scales(engine):
    # In the varied half the slow category underflows, and in the conserved half the fast one does.
    half = ladder(5000, 0.5).removesuffix(";")
    tree = pj.parse_newick(f"({half},{half.replace('t', 'u')});")
    varied = np.random.default_rng(0).choice(list("ACGT"), 5000).tolist()
    alignment = pj.Alignment(dict(zip(tree.names, ["A"] * 5000 + varied, strict=True)))
    x = np.concatenate([tree.lengths, np.ones(10), [0.2, 0.1]])
    problem = Problem(alignment, tree, 4, x)
    value, gradient = jax.jit(jax.value_and_grad(problem.score))(x, problem.likelihood(engine))
    assert_allclose(value, problem.expected(x), rtol=1e-10)
    assert np.isfinite(gradient).all()


def test_invariant_sites_are_added_when_the_variable_term_underflows(engine):
    tree = random_tree(np.random.default_rng(0), 900, scale=5)
    alignment = pj.Alignment({name: "A" + "AC"[i % 2] for i, name in enumerate(tree.names)})
    likelihood = pj.Likelihood(alignment, tree, engine=engine)
    model = pj.Model(pj.JC(), invariant=0.2)
    constant, varied = likelihood.sites(model, tree.lengths)
    assert_allclose(constant, np.log(0.2 / 4), rtol=1e-12)
    assert -2000 < varied < -1000
    assert np.isfinite(jax.grad(likelihood)(model, tree.lengths).invariant)


def test_a_large_polytomy_of_sorted_tips_does_not_lose_a_state(engine):
    names = [f"t{i}" for i in range(3000)]
    alignment = pj.Alignment({name: "A" if i < 1200 else "C" for i, name in enumerate(names)})
    tree = pj.Tree(names, [3000] * 3000, [0.01] * 3000)
    other = -np.expm1(-0.04 / 3) / 4
    expected = np.log(0.25) + 1800 * np.log(1 - 3 * other) + 1200 * np.log(other)
    assert_allclose(pj.log_likelihood(alignment, tree, "JC", engine=engine), expected, rtol=1e-12)


def test_rows_that_sum_to_a_power_of_two_are_scaled_consistently(engine):
    problem = random_problem(0, tips=40, sites=30)
    rows = problem.alignment.to_dict()
    problem.alignment = pj.Alignment(rows | dict.fromkeys(problem.tree.names[3:], "-" * 30))
    x = problem.x
    value, gradient = jax.jit(jax.value_and_grad(problem.score))(x, problem.likelihood(engine))
    assert_allclose(value, problem.expected(x), rtol=1e-10)
    assert_allclose(gradient @ x, plain.slope(problem.expected, x, x), rtol=1e-7)


@pytest.mark.parametrize("length", [1e-9, 1e-6, 1e-4, 0.3])
def test_tiny_codon_probabilities_keep_their_relative_accuracy(engine, length):
    differences = np.array([[sum(map(str.__ne__, a, b)) for b in CODONS] for a in CODONS])
    rates = (differences == 1)[np.triu_indices(61, 1)].astype(float)
    targets = ["AAA", "AAC", "ACC", "CCC"]
    alignment = pj.Alignment({"a": "AAA" * 4, "b": "".join(targets)}, "codon")
    likelihood = pj.Likelihood(alignment, pj.parse_newick("(a,b);"), engine=engine)
    q = plain.generator(plain.gtr(rates, np.ones(61)))
    with mpmath.workdps(40):
        step = mpmath.matrix(q.tolist()) * (61 * mpmath.mpf(length) / -np.trace(q))
        row = term = mpmath.matrix([[1] + [0] * 60])
        for m in range(1, 25):
            term = term * step / m
            row = row + term
        expected = [float(mpmath.log(row[CODONS.index(codon)] / 61)) for codon in targets]
    assert_allclose(likelihood.sites(pj.GTR(rates), np.array([length, 0])), expected, rtol=1e-13)


def test_the_gradient_at_length_zero_is_whole(engine):
    likelihood = pj.Likelihood(
        pj.Alignment({"a": "AC", "b": "AC"}), pj.parse_newick("(a,b);"), engine=engine
    )
    assert_allclose(jax.grad(likelihood, argnums=1)(pj.JC(), np.zeros(2)), [-2, -2], rtol=1e-13)


@pytest.mark.parametrize("length", [1e3, 1e9, 1e200])
def test_endless_branches_give_the_frequencies_and_their_gradient(engine, length):
    likelihood = pj.Likelihood(
        pj.Alignment({"a": "A", "b": "T"}), pj.parse_newick("(a,b);"), engine=engine
    )
    f = np.array([0.1, 0.2, 0.3, 0.4])
    value, gradient = jax.value_and_grad(likelihood)(pj.HKY(3.0, f), np.full(2, length))
    assert_allclose(value, np.log(0.1 * 0.4), rtol=1e-12)
    assert_allclose(gradient.frequencies, [1 / 0.1 - 2, -2, -2, 1 / 0.4 - 2], rtol=1e-10)
    assert_allclose(gradient.kappa, 0, atol=1e-10)


def test_a_frequency_of_zero_needs_no_padding(engine):
    problem = random_problem(4)
    rows = problem.alignment.to_dict()
    problem.alignment = pj.Alignment({name: row.replace("G", "A") for name, row in rows.items()})
    x = problem.x
    x[-4] = 0
    value, gradient = jax.jit(jax.value_and_grad(problem.score))(x, problem.likelihood(engine))
    assert_allclose(value, problem.expected(x), rtol=1e-10)
    expected = plain.slope(problem.expected, x, np.eye(len(x))[-4], 1e-4, one_sided=True)
    assert_allclose(gradient[-4], expected, rtol=1e-6)


def test_an_impossible_site_is_minus_infinity_and_spoils_no_other(engine):
    tree = pj.parse_newick("((a:0,b:0):0.1,c:0.2);")
    possible, both = (
        pj.Likelihood(pj.Alignment(dict(zip("abc", rows, strict=True))), tree, engine=engine)
        for rows in (["A", "A", "C"], ["AA", "AC", "CC"])
    )
    assert both(pj.JC(), tree.lengths) == -np.inf
    value, gradient = jax.value_and_grad(lambda t: both.sites(pj.JC(), t)[0])(tree.lengths)
    expected = jax.value_and_grad(possible, argnums=1)(pj.JC(), tree.lengths)
    assert_allclose([value, *gradient], [expected[0], *expected[1]], rtol=1e-12)


@pytest.mark.slow
def test_with_64_bit_floats_off_the_jax_engine_runs_in_single_precision():
    program = """
import phylojax as pj
alignment = pj.read_alignment(pj.example_path("primates.fasta"))
tree = pj.read_tree(pj.example_path("primates.nwk"))
value = pj.log_likelihood(alignment, tree, "HKY{10}+F{0.32,0.3,0.11,0.27}+G4{0.4}")
fitted = pj.fit(alignment, tree, "HKY+FO+G4")
print(pj.Likelihood(alignment, tree).engine, value.dtype, value)
print(fitted.converged, fitted.log_likelihood)
"""
    environment = os.environ | {"JAX_ENABLE_X64": "0"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    engine, dtype, value, converged, best = printed.split()
    assert (engine, dtype, converged) == ("jax", "float32", "True")
    assert_allclose(float(value), -5734.2218, rtol=1e-6)  # IQ-TREE 2.0.7
    assert_allclose(float(best), -5711.9384, rtol=1e-5)  # PAML 4.9j
