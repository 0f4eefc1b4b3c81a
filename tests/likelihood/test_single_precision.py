import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support import plain
from support.problems import random_problem


@pytest.mark.parametrize(
    ("tips", "states", "categories", "shortest"),
    [
        (400, 4, 5, 1),
        (60, 4, 4, 1e-5),
        (9, 2, 1, 1),
        (40, 7, 2, 1),
        (30, 20, 4, 1e-3),
        (25, 61, 1, 1),
    ],
)
@pytest.mark.quick(".*-400|native-30")
def test_values_are_right_to_a_millionth_and_gradients_follow(
    engine, tips, states, categories, shortest
):
    problem = random_problem(0, tips, 50, states, categories, polytomies=True)
    x, rng = problem.x.copy(), np.random.default_rng(0)
    x[:tips:3] *= shortest
    likelihood = pj.Likelihood(problem.alignment, problem.tree, engine=engine, dtype="float32")
    value, gradient = jax.jit(jax.value_and_grad(problem.score))(x, likelihood)
    assert (likelihood.dtype, value.dtype) == (np.float32, np.float64)
    assert 0 < abs(value / problem.expected(x) - 1) < 1e-6
    direction = x * rng.random(len(x))
    assert_allclose(gradient @ direction, plain.slope(problem.expected, x, direction), rtol=1e-4)


@pytest.mark.filterwarnings("ignore::phylojax.InputWarning")
def test_codons_on_very_short_branches(engine, large_data):
    folder = large_data / "data/dengue352"
    alignment = pj.read_alignment(folder / "alignment.fasta.gz").select(sites=slice(0, 1500))
    alignment, tree = pj.Alignment(alignment.to_dict(), "codon"), pj.read_tree(folder / "tree.nwk")
    tree = tree.with_lengths(np.maximum(tree.lengths, 1e-6))
    single = pj.log_likelihood(alignment, tree, pj.GY94(), engine=engine, dtype="float32")
    assert_allclose(single, pj.log_likelihood(alignment, tree, pj.GY94()), rtol=1e-6)


def test_a_fit_comes_as_near_as_rounding_allows(primates):
    result = pj.fit(*primates, "HKY+FO+G4", dtype=np.float32)
    assert result.converged
    assert_allclose(result.log_likelihood, -5711.9384, rtol=1e-6)  # PAML 4.9j


@pytest.mark.parametrize("dtype", ["float16", int, "half way"])
def test_other_types_are_refused(primates, dtype):
    with pytest.raises(pj.InputError, match="'float64' or 'float32'"):
        pj.Likelihood(*primates, dtype=dtype)


def test_a_likelihood_that_underflows_says_so(engine):
    tree = pj.parse_newick("(a:1e-50,b:1e-50);")
    with pytest.warns(RuntimeWarning, match="float64"):
        pj.log_likelihood(pj.Alignment({"a": "A", "b": "C"}), tree, "JC", engine=engine, dtype="f4")
