import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support import plain
from support.problems import random_problem

PROBLEM = random_problem(3, tips=6, sites=40)
X, BRANCHES = PROBLEM.x, len(PROBLEM.tree.parents)
U, V = X * np.random.default_rng(0).normal(size=(2, len(X)))

gradient = jax.jit(jax.grad(PROBLEM.score))
hessian = jax.jit(jax.hessian(PROBLEM.score))


@pytest.fixture
def likelihood(engine):
    return PROBLEM.likelihood(engine)


def changed(rates=None, frequencies=None, shape=None, invariant=None, zeros=()):
    x = X.copy()
    for value, group in zip(
        (rates, frequencies, shape, invariant), PROBLEM.split(np.arange(len(x)))[1:], strict=True
    ):
        if value is not None:
            x[group] = value
    x[list(zeros)] = 0
    return x


POINTS = {
    "ordinary": X,
    "tied eigenvalues of JC": changed(rates=1, frequencies=0.25),
    "tied eigenvalues of K80": changed(rates=[1, 4, 1, 1, 4, 1], frequencies=0.25),
    "tied eigenvalues of F81": changed(rates=1),
    "branches of length zero": changed(zeros=[0, BRANCHES - 1, BRANCHES - 2]),
    "a rate of zero": changed(zeros=[BRANCHES + 2]),
    "no invariant sites": changed(invariant=0),
    "long branches": np.concatenate([40 * X[:BRANCHES], X[BRANCHES:]]),
    **{f"shape {shape}": changed(shape=shape) for shape in (0.02, 0.1, 1.0, 30.0, 500.0)},
}


@pytest.mark.parametrize("name", POINTS)
@pytest.mark.quick("native|jax-(ordinary|tied|branches)")
def test_gradient_and_hessian_agree_with_differences(likelihood, name):
    x = POINTS[name]
    first, second = gradient(x, likelihood), hessian(x, likelihood)
    assert np.isfinite(first).all()
    assert np.isfinite(second).all()
    assert_allclose(second, second.T, rtol=1e-8, atol=1e-9)
    for k, unit in enumerate(np.eye(len(x))):
        options = {"step": 1e-3 * x[k] if x[k] else 1e-6, "one_sided": x[k] == 0}
        noise = 1e-12 / options["step"]
        expected = plain.slope(PROBLEM.expected, x, unit, **options)
        assert_allclose(first[k], expected, rtol=1e-7, atol=noise)
        expected = plain.slope(lambda at: gradient(at, likelihood), x, unit, **options)
        assert_allclose(second[k], expected, rtol=1e-6, atol=100 * noise)


@pytest.mark.parametrize(
    "substitution",
    [pj.JC(), pj.K80(1.0), pj.F81(), pj.HKY(3.0, [1, 2, 3, 4]), pj.TN93(2.0, 5.0), pj.GTR()],
    ids=lambda model: type(model).__name__,
)
def test_the_gradient_of_a_model_is_a_model_of_gradients(substitution):
    likelihood, lengths = PROBLEM.likelihood("auto"), PROBLEM.tree.lengths
    model = pj.Model(substitution, pj.Gamma(0.5), invariant=0.2)
    slopes = jax.grad(likelihood)(model, lengths)
    assert jax.tree.structure(slopes) == jax.tree.structure(model)
    x, unravel = jax.flatten_util.ravel_pytree(model)
    expected = [
        plain.slope(lambda at: likelihood(unravel(at), lengths), x, e, 1e-4) for e in np.eye(len(x))
    ]
    assert_allclose(jax.flatten_util.ravel_pytree(slopes)[0], expected, rtol=1e-7, atol=1e-7)


def test_forward_mode_gives_the_directional_derivative(likelihood):
    _, slope = jax.jvp(lambda x: PROBLEM.score(x, likelihood), (X,), (U,))
    assert_allclose(slope, plain.slope(PROBLEM.expected, X, U), rtol=1e-8)


@pytest.mark.quick("native")
def test_sites_have_forward_and_reverse_derivatives(likelihood):
    def sites(x):
        return PROBLEM.sites(x, likelihood)

    expected = plain.slope(PROBLEM.expected_sites, X, U)
    assert_allclose(jax.jvp(sites, (X,), (U,))[1], expected, rtol=1e-7, atol=1e-9)
    weights = np.random.default_rng(1).normal(size=40)
    assert_allclose(jax.vjp(sites, X)[1](weights)[0] @ U, weights @ expected, rtol=1e-7)
    assert_allclose(jax.jit(jax.jacrev(sites))(X) @ U, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.long("jax")
@pytest.mark.slow
def test_a_nonlinear_function_of_sites_has_second_derivatives_in_both_modes(likelihood):
    slopes = jax.jit(jax.grad(lambda x: (PROBLEM.sites(x, likelihood) ** 2).sum()))
    expected = plain.slope(slopes, X, U)
    assert_allclose(jax.jvp(slopes, (X,), (U,))[1], expected, rtol=1e-6)
    assert_allclose(jax.vjp(slopes, X)[1](U)[0], expected, rtol=1e-6)


def forward(function, direction):
    return lambda x: jax.jvp(function, (x,), (direction,))[1]


def reverse(function, direction):
    return lambda x: jax.grad(function)(x) @ direction


@pytest.mark.parametrize("outer", [forward, reverse])
@pytest.mark.parametrize("inner", [forward, reverse])
@pytest.mark.quick("forward-reverse")
def test_second_derivatives_compose_in_any_mode(inner, outer):
    likelihood = PROBLEM.likelihood("auto")
    second = outer(inner(lambda x: PROBLEM.score(x, likelihood), U), V)
    assert_allclose(jax.jit(second)(X), U @ hessian(X, likelihood) @ V, rtol=1e-10)


@pytest.mark.slow
def test_third_derivatives_agree_with_differences():
    likelihood = PROBLEM.likelihood("auto")
    third = reverse(reverse(reverse(lambda x: PROBLEM.score(x, likelihood), U), V), U)
    expected = plain.slope(lambda x: U @ hessian(x, likelihood) @ V, X, U)
    assert_allclose(jax.jit(third)(X), expected, rtol=1e-6)


@pytest.mark.quick("native")
def test_the_hessian_is_right_under_scan(likelihood):
    def total(x):
        return jax.lax.scan(
            lambda sum, _: (sum + PROBLEM.score(x, likelihood), None), 0.0, length=2
        )[0]

    assert_allclose(
        jax.jit(jax.hessian(total))(X), 2 * hessian(X, likelihood), rtol=1e-9, atol=1e-9
    )


def test_models_and_lengths_are_vmapped_alone_together_and_nested(likelihood):
    points = [X, POINTS["tied eigenvalues of K80"], POINTS["shape 30.0"]]
    models = jax.tree.map(lambda *x: jnp.stack(x), *(PROBLEM.arguments(x)[0] for x in points))
    lengths = np.outer([1, 0.1, 8], X[:BRANCHES])
    expected = np.array(
        [[PROBLEM.expected(np.concatenate([t, x[BRANCHES:]])) for t in lengths] for x in points]
    )
    assert_allclose(jax.vmap(likelihood)(models, lengths), np.diag(expected), rtol=1e-10)
    grid = jax.vmap(jax.vmap(likelihood, (None, 1)), (0, None))(models, lengths.T)
    assert_allclose(grid, expected, rtol=1e-10)


def test_vmap_and_grad_commute(likelihood):
    points = np.stack([X, POINTS["long branches"], POINTS["shape 0.1"]])
    expected = [gradient(x, likelihood) for x in points]
    assert_allclose(jax.vmap(gradient, (0, None))(points, likelihood), expected, rtol=1e-9)
    summed = jax.jit(jax.grad(lambda x: jax.vmap(PROBLEM.score, (0, None))(x, likelihood).sum()))
    assert_allclose(summed(points), expected, rtol=1e-9)


def test_native_first_derivatives_are_one_call_of_the_kernel_even_when_vmapped(on_a_cpu):
    likelihood = PROBLEM.likelihood("native")
    functions = {
        1: jax.vmap(jax.value_and_grad(PROBLEM.score), (0, None)),
        2: jax.vmap(jax.grad(lambda *a: (PROBLEM.sites(*a) ** 2).sum()), (0, None)),
    }
    for calls, function in functions.items():
        text = jax.jit(function).lower(np.stack([X, X]), likelihood).as_text()
        assert text.count("custom_call @phylojax_prune") == calls
        assert "stablehlo.while" not in text


def test_a_likelihood_passed_as_an_argument_is_not_compiled_in(engine, primates):
    likelihood, lengths = pj.Likelihood(*primates, engine=engine), primates[1].lengths
    program = jax.make_jaxpr(lambda likelihood: likelihood(pj.JC(), lengths))(likelihood)
    assert all(np.size(constant) <= len(lengths) for constant in program.consts)


def test_the_program_does_not_grow_with_the_tree(engine):
    def size(tips):
        problem = random_problem(0, tips=tips, sites=50)
        lowered = jax.jit(jax.grad(problem.score)).lower(problem.x, problem.likelihood(engine))
        return lowered.as_text().count("\n")

    assert size(30) == size(600)


@pytest.mark.slow
def test_numpyro_samples_a_branch_length_with_vectorised_chains():
    import numpyro

    alignment = pj.Alignment({"a": "A" * 200, "b": "A" * 170 + "C" * 30})
    likelihood = pj.Likelihood(alignment, pj.parse_newick("(a,b);"))

    def program():
        length = numpyro.sample("length", numpyro.distributions.Exponential(10))
        numpyro.factor("data", likelihood(pj.JC(), jnp.stack([length, 0.0])))

    sampler = numpyro.infer.MCMC(
        numpyro.infer.NUTS(program),
        num_warmup=200,
        num_samples=1000,
        num_chains=2,
        chain_method="vectorized",
        progress_bar=False,
    )
    with jax.numpy_rank_promotion("allow"):
        sampler.run(jax.random.key(0))
    grid = np.linspace(1e-3, 1, 2000)
    decay = np.exp(-4 / 3 * grid)
    density = np.exp(-10 * grid) * (1 + 3 * decay) ** 170 * (1 - decay) ** 30
    assert_allclose(
        sampler.get_samples()["length"].mean(), density @ grid / density.sum(), atol=0.005
    )
