import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Array, Float, Int
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._models.gamma import with_medians

from support import plain
from support.problems import random_problem

MODEL = pj.Model(pj.GTR([2, 8, 1, 3, 9, 2], [1, 2, 3, 4]), pj.Gamma(0.5), invariant=0.1)


def free_names(model):
    return set(pj.unconstrain(model)[0])


def test_the_leaves_of_a_model_are_its_parameters_as_given():
    leaves = jax.tree.leaves(MODEL)
    assert [leaf.tolist() for leaf in leaves] == [[2, 8, 1, 3, 9, 2], [1, 2, 3, 4], 0.5, 0.1]
    assert all(isinstance(leaf, jax.Array) and leaf.dtype == np.float64 for leaf in leaves)


def test_unconstrain_gives_only_what_is_identifiable_and_rebuilds_the_same_model():
    free, rebuild = pj.unconstrain(MODEL)
    sizes = {name: value.size for name, value in free.items()}
    assert sizes == {"exchangeabilities": 5, "frequencies": 3, "shape": 1, "invariant": 1}
    expected = [1, 4, 0.5, 1.5, 4.5, 1, 0.1, 0.2, 0.3, 0.4, 0.5, 0.1]
    assert_allclose(np.hstack(jax.tree.leaves(jax.jit(rebuild)(free))), expected, rtol=1e-14)
    assert free_names(pj.GTR(frequencies=[1, 2])) == {"frequencies"}


def test_values_on_a_boundary_have_finite_images():
    free, rebuild = pj.unconstrain(pj.Model(pj.HKY(0, [0, 1, 1, 0]), invariant=0))
    assert np.isfinite(np.hstack(list(free.values()))).all()
    assert_allclose(np.hstack(jax.tree.leaves(rebuild(free))), [0, 0, 0.5, 0.5, 0, 0], atol=1e-14)


def test_fix_and_free_return_copies_that_stay_fixed():
    fixed = pj.fix(MODEL, "shape", "substitution.frequencies")
    assert free_names(fixed) == {"exchangeabilities", "invariant"}
    assert len(free_names(MODEL)) == 4
    free, rebuild = pj.unconstrain(fixed)
    moved = jax.jit(rebuild)(jax.tree.map(lambda x: x + 1, free))
    assert (moved.rates.shape, free_names(moved)) == (0.5, free_names(fixed))
    assert free_names(pj.free(fixed, "shape")) == {"exchangeabilities", "invariant", "shape"}
    assert (free_names(pj.fix(MODEL)), len(free_names(pj.free(fixed)))) == (set(), 4)
    assert free_names(pj.Model(pj.fix(pj.HKY(), "kappa"), pj.Gamma())) == {"frequencies", "shape"}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pj.fix(pj.HKY(), "kapa"), "Did you mean 'kappa'"),
        (lambda: pj.fix(MODEL, "alpha"), "Choose from.*'shape'"),
        (lambda: pj.fix(MODEL, ["shape"]), "argument of its own"),
        (lambda: pj.GTR(np.ones((4, 4))), "triu_indices"),
        (lambda: pj.fix("HKY", "kappa"), "parse_model"),
        (lambda: pj.HKY(-1), "kappa must be finite and not negative"),
        (lambda: pj.HKY("2"), "kappa must be numeric"),
        (lambda: pj.HKY(None), "kappa must be numeric"),
        (lambda: pj.HKY([1, 2]), "kappa must be one number"),
        (lambda: pj.HKY(2, [1, 1, 1]), r"shape \(4,\)"),
        (lambda: pj.F81([0, 0, 0, 0]), "not all zero"),
        (lambda: pj.GTR([1] * 5), "6 and 4 for DNA"),
        (lambda: pj.GTR([1] * 6, [1] * 20), "6 and 4 for DNA"),
        (lambda: pj.GTR([1, 1, np.nan]), "exchangeabilities must be finite"),
        (lambda: pj.Gamma(0), "shape must be finite and above 0"),
        (lambda: pj.Gamma(1, 0), "categories"),
        (lambda: pj.Gamma(1, 2.5), "categories"),
        (lambda: pj.Model(pj.JC(), invariant=1), "below 1"),
        (lambda: pj.Model(pj.JC(), 0.5), "Gamma"),
        (lambda: pj.Model(pj.JC), "substitution model"),
        (lambda: pj.parameter("postive"), "Did you mean 'positive'"),
        (lambda: pj.unconstrain(MODEL)[1]({"shape": 1.0}), "keys"),
    ],
)
def test_bad_parameters_are_explained(make, message):
    with pytest.raises(pj.InputError, match=message):
        make()


class Cycle(pj.AbstractSubstitution):
    """Irreversible, and with complex eigenvalues."""

    bias: jax.Array = pj.parameter("positive")
    frequencies: jax.Array

    def rate_matrix(self):
        return 1 + self.bias * jnp.roll(jnp.eye(4), 1, axis=1)


@pytest.mark.quick("native")
def test_a_users_own_model_has_the_right_value_and_derivatives(engine):
    problem = random_problem(0)
    likelihood, tree = problem.likelihood(engine), problem.tree
    tips = plain.indicators(problem.alignment.to_dict(), tree.names, "ACGT")

    def expected(bias):
        rates = 1 + bias * np.roll(np.eye(4), 1, axis=1)
        return plain.site_log_likelihoods(
            tips, tree.parents, tree.lengths, rates, [1, 2, 3, 4]
        ).sum()

    def score(bias):
        return likelihood(pj.Model(Cycle(bias, [1, 2, 3, 4])), tree.lengths)

    assert_allclose(score(5), expected(5), rtol=1e-10)
    assert_allclose(jax.grad(score)(5.0), plain.slope(expected, 5, 1), rtol=1e-7)
    second = plain.slope(lambda x: plain.slope(expected, x, 1, 0.01), 5, 1, 0.01)
    assert_allclose(jax.hessian(score)(5.0), second, rtol=1e-6)


class Learned(pj.AbstractSubstitution):
    network: eqx.nn.MLP
    base: pj.HKY
    shape: float

    def __init__(self, key):
        self.network, self.base, self.shape = eqx.nn.MLP(1, 4, 3, 1, key=key), pj.HKY(), -1

    @property
    def frequencies(self):
        return jax.nn.softmax(self.network(self.shape[None]))

    def rate_matrix(self):
        return self.base.rate_matrix()


def test_a_model_may_hold_networks_other_models_and_undeclared_numbers(primates):
    model = pj.Model(Learned(jax.random.key(0)), pj.Gamma())
    model = pj.fix(model, "frequencies")
    layers = {f"network.layers.{k}.{name}" for k in (0, 1) for name in ("weight", "bias")}
    assert free_names(model) == {*layers, "kappa", "substitution.shape", "rates.shape"}
    assert free_names(pj.fix(model, "network", "rates.shape")) == {"kappa", "substitution.shape"}
    first = {name for name in layers if "layers.0" in name}
    assert free_names(model) - free_names(pj.fix(model, "network.layers.0")) == first
    with pytest.warns(pj.InputWarning, match="not reversible"):
        result = pj.fit(*primates, model)
    assert result.converged
    assert result.log_likelihood > pj.fit(*primates, "K80+G4").log_likelihood


def test_a_rate_matrix_of_the_wrong_shape_is_explained(primates):
    with pytest.raises(pj.InputError, match=r"Cycle has frequencies of shape \(3,\)"):
        pj.log_likelihood(*primates, Cycle(1, [1, 1, 1]))


class Loose(pj.AbstractSubstitution):
    kappa: jax.Array
    frequencies: jax.Array = (1, 1, 1, 1)
    power: int = 1

    def rate_matrix(self):
        return pj.K80(jnp.abs(*jax.tree.leaves(self.kappa)).sum() ** self.power).rate_matrix()


@pytest.mark.parametrize("start", [2, np.int64(2), jnp.array(2), [2], {"a": 2.0}], ids=repr)
def test_undeclared_numbers_are_fitted_however_they_are_given(primates, start):
    result = pj.fit(*primates, pj.fix(Loose(start), "frequencies"), fix_lengths=True)
    expected = pj.fit(*primates, "K80", fix_lengths=True)
    assert result.n_parameters == 1
    assert_allclose(result.log_likelihood, expected.log_likelihood, atol=1e-3)


@pytest.mark.parametrize(
    ("annotation", "is_parameter"),
    [
        *((x, True) for x in (float, jax.Array, Float[Array, " int"], "jax.Array", "Unknown")),
        *((x, False) for x in (int, int | None, tuple[int, ...], np.int32, Int[Array, ""])),
        *((x, False) for x in ("int", "list[int] | None", "Int[Array, '']")),
    ],
    ids=str,
)
def test_a_whole_number_is_a_parameter_unless_its_type_is_an_integer(annotation, is_parameter):
    class Annotated(pj.JC):
        value: annotation

    assert free_names(Annotated(2)) == ({"value"} if is_parameter else set())


def test_defaults_that_a_constructor_does_not_assign_are_parameters():
    class Unassigned(pj.JC):
        declared: jax.Array = pj.parameter("positive", default=2)
        undeclared: float = 3.0
        optional: "jax.Array | None" = pj.parameter("positive", default=None)

        def __init__(self):
            pass

    model = Unassigned()
    assert [leaf.tolist() for leaf in jax.tree.leaves(model)] == [2, 3]
    assert jax.tree.structure(pj.free(pj.fix(model))) == jax.tree.structure(model)


def test_medians_keep_shapes_that_are_stacked_shared_or_fixed():
    def partitioned(median, **options):
        gamma = pj.fix(pj.Gamma(0.5, 3, median=median))
        kinds = {"a": pj.JC(), "b": pj.JC(), "c": pj.K80()}
        return pj.Partitioned({k: pj.Model(x, gamma) for k, x in kinds.items()}, **options)

    for shared in [], ["shape"]:
        given = partitioned(False, shared=shared)
        assert eqx.tree_equal(with_medians(given), partitioned(True, shared=shared))
        assert not given["a"].rates.median


def test_a_model_prints_its_values_and_which_are_fixed():
    assert repr(pj.fix(pj.Model(pj.HKY(3.5), pj.Gamma()), "kappa")) == (
        "Model(substitution=HKY(kappa=3.5 (fixed), frequencies=[0.25, 0.25, 0.25, 0.25]), "
        "rates=Gamma(shape=1, categories=4, median=False), invariant=None, "
        "ascertainment=None, scale=None, emission=None)"
    )


def test_faults_in_a_users_own_model_are_explained(primates):
    class Method(pj.AbstractSubstitution):
        def frequencies(self):
            return jnp.ones(4)

        def rate_matrix(self):
            return jnp.ones((4, 4))

    class Negative(pj.AbstractSubstitution):
        frequencies: jax.Array

        def rate_matrix(self):
            return -jnp.ones((4, 4))

    with pytest.raises(pj.InputError, match="a field or a property"):
        pj.log_likelihood(*primates, Method())
    with pytest.raises(pj.InputError, match="not negative"):
        pj.log_likelihood(*primates, Negative(np.ones(4)))
