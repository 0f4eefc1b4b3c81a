import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from numpyro import distributions
from scipy import special, stats

import phylojax as pj
from phylojax._trees import levels
from phylojax.bayes import ContinuousTrait

from support import plain
from support.problems import random_tree, renumbered
from support.programs import operations

TREE = pj.parse_newick("((a:1,b:2):1,c:4,(d:1,e:0,(f:1,g:2):0):2);")
VALUES = np.array([1.2, 0.7, 3.1, 2.0, -0.4, 2.6, 1.9])
GAPPY = np.where([0, 1, 0, 0, 1, 0, 0], np.nan, VALUES)
FULL = {
    "mean": np.linspace(0, 2, 7),
    "rate": 0.7,
    "alpha": 0.3,
    "pagel_lambda": 0.6,
    "error_variance": np.linspace(0.3, 0.1, 7),
}


def covariance(tree, rate=1, alpha=0, root="fixed", pagel_lambda=1, error_variance=0, lengths=None):
    """Hansen's (1997) covariance, from the time that each pair of tips has shared."""
    tips, branches = len(tree.names), len(tree.parents)
    paths = np.array([[x in tree.clade(k) for k in range(branches)] for x in tree.names])
    shared = paths * np.asarray(tree.lengths if lengths is None else lengths)[None] @ paths.T
    apart = np.add.outer(np.diag(shared), np.diag(shared)) - 2 * shared
    common = 0.5 / alpha if root == "stationary" else shared * special.exprel(-2 * alpha * shared)
    matrix = rate * common * np.exp(-alpha * apart)
    return matrix * np.where(np.eye(tips), 1, pagel_lambda) + np.eye(tips) * error_variance


def dense(values, tree=TREE, mean=0, **options):
    seen = ~np.isnan(values)
    normal = stats.multivariate_normal(cov=covariance(tree, **options)[seen][:, seen])
    return normal.logpdf((values - mean)[seen])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"mean": 1.5, "rate": 0.7, "error_variance": 0.2},
        *({"pagel_lambda": x} for x in (0, 0.4)),
        *({"alpha": x} for x in (1e-12, 0.02, 2, 1e3, 1e12)),
        *({"alpha": x, "root": "stationary"} for x in (1e-3, 2, 1e6)),
        FULL,
        FULL | {"root": "stationary"},
    ],
)
def test_the_density_is_the_dense_normal_one(options):
    trait = ContinuousTrait(TREE, **options)
    assert (trait.batch_shape, trait.event_shape) == ((), (7,))
    for values in VALUES, GAPPY, np.where(np.arange(7) == 1, VALUES, np.nan):
        assert trait.log_prob(values) == pytest.approx(dense(values, **options), rel=1e-11)
    assert trait.log_prob(np.full(7, np.nan)) == 0


def test_pandas_objects_and_dicts_are_matched_by_name():
    def reverse(values):
        return pd.Series(values, TREE.names)[::-1]

    by_name = {
        "mean": reverse(FULL["mean"]),
        "error_variance": dict(reverse(FULL["error_variance"])),
    }
    found = ContinuousTrait(TREE, **FULL | by_name).log_prob(reverse(GAPPY))
    assert found == pytest.approx(dense(GAPPY, **FULL), rel=1e-11)


@pytest.mark.parametrize("root", ["fixed", "stationary"])
@pytest.mark.quick("fixed")
def test_every_input_has_its_derivative_and_an_invalid_one_gives_nan(root):
    @jax.jit
    @jax.value_and_grad
    def both(point):
        values, tree = point.pop("values"), TREE.with_lengths(point.pop("lengths"))
        return ContinuousTrait(tree, root=root, **point).log_prob(values)

    rng, inside = np.random.default_rng(0), FULL | {"values": GAPPY, "lengths": TREE.lengths}
    edges = [{"pagel_lambda": 0.0}, {"pagel_lambda": 1.0, "error_variance": np.zeros(7)}]
    edges += [{"alpha": x} for x in ([0.0, 1e-9] if root == "fixed" else [])]
    for point in (inside | x for x in [{}, {"alpha": 400.0}, *edges]):
        for name, slopes in both(point)[1].items():

            def moved(x, point=point, name=name):
                return dense(**point | {name: x}, root=root)

            direction = rng.uniform(size=slopes.shape)
            expected = plain.slope(moved, np.asarray(point[name]), direction, step=1e-4)
            assert np.vdot(slopes, direction) == pytest.approx(expected, rel=1e-7, abs=1e-9), name

    invalid = {"mean": np.nan, "rate": 0, "alpha": -1, "pagel_lambda": 4, "error_variance": -0.01}
    for name, factor in (invalid | {"lengths": -0.01, "values": np.inf}).items():
        value, slopes = both(inside | {name: inside[name] * factor})
        assert np.isnan([value, slopes["rate"]]).all(), name


@pytest.mark.slow
def test_forward_and_second_derivatives_are_smooth_at_brownian_motion():
    def ours(alpha):
        return ContinuousTrait(TREE, alpha=alpha).log_prob(GAPPY)

    def slope(alpha):
        return plain.slope(lambda x: dense(GAPPY, alpha=x), alpha, 1.0)

    both = jax.jit(lambda x: jax.jvp(jax.value_and_grad(ours), (x,), (1.0,))[1])
    for alpha in 0.0, 1e-7, 0.05:
        np.testing.assert_allclose(
            both(alpha), [slope(alpha), plain.slope(slope, alpha, 1.0)], 1e-7
        )


@pytest.mark.parametrize("root", ["fixed", "stationary"])
@pytest.mark.quick("fixed")
def test_draws_have_the_mean_and_the_covariance(root):
    trait, count = ContinuousTrait(TREE, root=root, **FULL), 50_000
    draws = np.asarray(jax.jit(lambda key: trait.sample(key, (count,)))(jax.random.key(0)))
    expected = covariance(TREE, root=root, **{x: FULL[x] for x in FULL if x != "mean"})
    white = np.linalg.solve(np.linalg.cholesky(expected), (draws - FULL["mean"][None]).T)
    np.testing.assert_allclose(white.mean(axis=1), 0, atol=4 / count**0.5)
    np.testing.assert_allclose(np.cov(white), np.eye(7), atol=4 * (2 / count) ** 0.5)


@pytest.mark.slow
def test_draws_are_differentiable_beside_branches_of_length_zero():
    @jax.jit
    def draw(x):
        return ContinuousTrait(TREE, x[0], x[1], alpha=x[2]).sample(jax.random.key(0))

    x, direction = np.array([1, 0.7, 0.3]), np.array([0.3, 1, -0.5])
    slopes = jax.jit(jax.jacrev(draw))(x)
    np.testing.assert_allclose(slopes @ direction, plain.slope(draw, x, direction), rtol=1e-8)
    assert np.isnan(draw(-x)).all()


def test_a_stack_of_trees_broadcasts_with_the_parameters_and_the_values():
    rng = np.random.default_rng(0)
    trees = [random_tree(rng, 7, scale=1), *(renumbered(rng, random_tree(rng, 7)) for _ in "ab")]
    stack, rates = pj.stack_trees(trees), np.array([[0.5], [2.0]])
    values = np.stack([VALUES, GAPPY])[:, None]
    trait = ContinuousTrait(stack, **FULL | {"rate": rates})
    assert trait.batch_shape == (2, 3)
    assert jax.eval_shape(lambda key: trait.sample(key, (4,)), jax.random.key(0)).shape == (
        4,
        2,
        3,
        7,
    )
    np.testing.assert_array_equal(trait.mean[1, 2], FULL["mean"])
    found = jax.jit(ContinuousTrait.log_prob)(trait, values)
    for row, column in np.ndindex(2, 3):
        order = [stack.names.index(x) for x in trees[column].names]
        options = FULL | {x: FULL[x][order] for x in ("mean", "error_variance")}
        expected = dense(values[row, 0, order], trees[column], **options | {"rate": rates[row, 0]})
        assert found[row, column] == pytest.approx(expected, rel=1e-11)


def test_the_work_of_a_gradient_and_of_a_draw_is_linear():
    def work(tips):
        parents = levels.ladder(tips, 2 * tips - 2)
        tree = pj.Tree([f"t{k}" for k in range(tips)], parents, np.ones(len(parents)))

        def total(alpha):
            trait = ContinuousTrait(tree, alpha=alpha)
            return trait.log_prob(jax.lax.stop_gradient(trait).sample(jax.random.key(0)))

        return operations(jax.make_jaxpr(jax.grad(total))(0.5).jaxpr)

    assert 9 < work(3000) / work(300) < 11


@pytest.mark.slow
def test_nuts_finds_the_exact_posterior_of_a_regression_in_a_plate():
    design, values = np.stack([np.ones(7), np.linspace(-1, 1, 7)], 1), np.stack([VALUES, GAPPY])

    def model(values=None):
        with numpyro.plate("traits", 2):
            beta = numpyro.sample("beta", distributions.Normal().expand([2]).to_event())
            numpyro.sample("y", ContinuousTrait(TREE, beta @ design.T, alpha=0.3), obs=values)

    posterior = pj.bayes.nuts(model, values, chains=2, draws=1000)
    for beta, y in zip(posterior.samples["beta"].swapaxes(0, 1), values, strict=True):
        seen = ~np.isnan(y)
        weighted = np.linalg.solve(covariance(TREE, alpha=0.3)[seen][:, seen], design[seen]).T
        exact = np.linalg.inv(np.eye(2) + weighted @ design[seen])
        np.testing.assert_allclose(beta.mean(axis=0), exact @ weighted @ y[seen], atol=0.06)
        np.testing.assert_allclose(beta.var(axis=0), np.diag(exact), rtol=0.15)
    drawn = numpyro.infer.Predictive(model, posterior.samples)(jax.random.key(0))["y"]
    expected = posterior.samples["beta"].mean(axis=0) @ design.T
    np.testing.assert_allclose(drawn.mean(axis=0), expected, atol=0.15)


@pytest.mark.slow
def test_a_trait_can_be_latent_or_mixed_over_trees_with_missing_values():
    trees = TREE, TREE.with_lengths(TREE.lengths + 1)
    weights = distributions.Categorical(np.array([0.3, 0.7]))

    def model():
        with numpyro.plate("effects", 2):
            numpyro.sample("latent", ContinuousTrait(TREE))
        mixture = distributions.MixtureSameFamily(weights, ContinuousTrait(pj.stack_trees(trees)))
        numpyro.sample("y", mixture, obs=GAPPY)

    latent = {"latent": np.stack([VALUES, -VALUES])}
    with jax.numpy_rank_promotion("allow"):
        found = jax.jit(lambda x: numpyro.infer.util.potential_energy(model, (), {}, x))(latent)
    mixed = special.logsumexp([dense(GAPPY, x) for x in trees], b=[0.3, 0.7])
    assert -found == pytest.approx(2 * dense(VALUES) + mixed, rel=1e-11)


def score(values=VALUES, tree=TREE, **options):
    return ContinuousTrait(tree, **options).log_prob(values)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tree": "(a,b);"}, "Expected Tree"),
        ({"tree": pj.parse_newick("(a:1,b);")}, "above 'b' has no length"),
        ({"tree": pj.stack_trees([TREE, TREE.with_lengths(-TREE.lengths)])}, "above 'a' is -1"),
        ({"values": VALUES[:6]}, r"shape \(6,\)"),
        ({"tree": TREE.with_lengths(np.arange(10) > 1)}, "Among 'a', 'b', a tip is at a distance"),
        ({"values": 1.0}, "The trait has shape"),
        ({"values": VALUES * np.inf}, "A trait is infinite"),
        ({"values": np.ones((2, 7)), "rate": np.ones(3)}, r"distribution \(3,\), trait \(2,\)"),
        ({"mean": np.ones(3)}, r"mean has shape \(3,\), but the tree has 7 tips"),
        ({"mean": GAPPY}, "mean must be finite, not nan"),
        ({"mean": {"a": 1}}, "mean: There are no traits for 'b'"),
        ({"rate": 0}, "rate must be finite and above 0"),
        ({"rate": "fast"}, "rate must be numbers"),
        ({"rate": np.ones(2), "alpha": np.ones(3)}, r"rate \(2,\), alpha \(3,\)"),
        ({"alpha": -1}, "alpha must be finite and not negative"),
        ({"root": "stationary"}, "With a stationary root, alpha must be finite and above 0"),
        ({"root": "random"}, "Choose from 'fixed', 'stationary'"),
        ({"pagel_lambda": 1.1}, "pagel_lambda must be from 0 to 1, not 1.1"),
        ({"error_variance": VALUES}, "error_variance must be finite and not negative, not -0.4"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(pj.InputError, match=message):
        score(**options)
