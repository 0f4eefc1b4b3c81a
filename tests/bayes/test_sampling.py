"""Moments that are known. A wrong Jacobian would move them."""

import os
import subprocess
import sys

import arviz
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro.distributions import Bernoulli, LogNormal, MultivariateNormal, Normal, Uniform
from numpyro.infer import MCMC, NUTS, hmc_util
from scipy import stats

import phylojax as pj
from phylojax import bayes
from phylojax.bayes._inference import hmc, laplace
from phylojax.bayes._inference.posterior import estimate

from support.outbreaks import assert_mean, coalesce

LADDER = pj.parse_newick("((((a,b),c),d),e);")


@pytest.mark.slow
def test_the_priors_alone_have_their_known_moments():
    level, lineages = bayes.TimeTree(LADDER), np.arange(5, 1, -1)

    def model():
        numpyro.sample("coalescent", bayes.ConstantCoalescent(level, 3.0))
        numpyro.sample("yule", bayes.Yule(level, 0.5))
        # With next to no deaths, the root's age has a flat prior, and the rest is Yule.
        numpyro.sample("births", bayes.BirthDeath(level, 5e8, 1e-9, present_sampling=1.0))
        numpyro.sample("lengths", bayes.CompoundDirichlet(LADDER, 4.0, 2.0, concentration=2.0))
        bayes.sample_model(pj.Model(pj.F81(), pj.Gamma(), invariant=0.1))

    found = bayes.nuts(model, draws=2000)
    assert found.converged
    for name, waits in {"coalescent": 6 / lineages / (lineages - 1), "yule": 2 / lineages}.items():
        assert_mean(found[name], np.append(np.zeros(5), np.cumsum(waits)))
        assert found[name].sd[-1] == pytest.approx(np.linalg.norm(waits), rel=0.08)
    assert_mean(found["births"], np.append(np.zeros(5), np.cumsum(2 / lineages)))
    for name, mean in {
        "lengths": 0.25,
        "frequencies": 0.25,
        "shape": 0.5,
        "invariant": 0.5,
    }.items():
        assert_mean(found[name], mean)


@pytest.mark.slow
def test_dated_tips_intervals_and_bounds_give_what_rejection_sampling_gives():
    rng, kept = np.random.default_rng(0), []
    while len(kept) < 2000:
        parents, heights = coalesce(rng, [0, rng.uniform(0.2, 1.5), 0.5, 1.0], 2.0)
        is_ladder = parents.tolist() == [4, 4, 5, 6, 5, 6]
        if is_ladder and heights[4] < 2 and 1.5 < heights[6] < 6:
            kept.append(heights)
    timetree = bayes.TimeTree(
        pj.parse_newick("(((a,b),c),d);"),
        {"a": 10, "b": (8.5, 9.8), "c": 9.5, "d": 9},
        [bayes.Calibration(["a", "b"], date=(8, None)), bayes.Calibration("root", age=(1.5, 6))],
    )

    def model():
        numpyro.sample("heights", bayes.ConstantCoalescent(timetree, 2.0))

    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=6000, progress_bar=False)
    mcmc.run(jax.random.key(0))  # numpyro's own sampler, with its own start
    found = estimate(np.asarray(mcmc.get_samples(True)["heights"]), is_chain=True)
    assert_mean(found, np.mean(kept, axis=0), np.std(kept, axis=0) / np.sqrt(len(kept)))


@pytest.mark.parametrize("chain_method", ["parallel", "vectorized"])
@pytest.mark.quick("parallel")
def test_a_posterior_of_three_taxa_equals_quadrature(chain_method):
    counts = {"AAA": 40, "AAC": 9, "ACA": 3, "CAA": 2, "ACG": 1}
    columns = [column for column, count in counts.items() for _ in range(count)]
    alignment = pj.Alignment(
        dict(zip("abc", map("".join, zip(*columns, strict=True)), strict=True))
    )
    timetree = bayes.TimeTree(pj.parse_newick("((a,b),c);"), {"a": 0, "b": -0.5, "c": -1})
    likelihood = pj.Likelihood(alignment, timetree.tree)

    def model():
        heights = numpyro.sample("heights", bayes.ConstantCoalescent(timetree, 2.0))
        lengths = bayes.strict_clock(timetree, heights, numpyro.sample("rate", LogNormal(-3, 0.5)))
        numpyro.sample("y", bayes.Phylo(likelihood, pj.JC(), lengths), obs=alignment)

    nodes, weights = np.polynomial.legendre.leggauss(60)
    nodes, weights = (nodes + 1) / 2, weights / 2
    inner = np.append(0.5 + 0.5 * nodes, 1 + 14 * nodes)[:, None, None]
    volume = np.einsum("i,j,k->ijk", np.append(0.5 * weights, 14 * weights), weights, weights)
    root, log_rate = np.maximum(inner, 1) + 30 * nodes[:, None], -6 + 6 * nodes
    pair_time = (inner - 0.5) + 2 * np.maximum(inner - 1, 0) + (root - np.maximum(inner, 1))
    density = volume * np.exp(-pair_time / 2) * stats.norm.pdf(log_rate, -3, 0.5)
    kept = [
        np.exp(-4 / 3 * np.exp(log_rate) * t) for t in (inner, inner - 0.5, 2 * root - inner - 1)
    ]
    for column, count in counts.items():
        chances = [
            [(1 - x) / 4 + x * (state == own) for x, own in zip(kept, column, strict=True)]
            for state in "ACGT"
        ]
        density = density * sum(a * b * c for a, b, c in chances) ** count

    found = bayes.nuts(model, chain_method=chain_method).summary()
    for name, x in {"heights[3]": inner, "heights[4]": root, "rate": np.exp(log_rate)}.items():
        mean = (density * x).sum() / density.sum()
        assert_mean(found[name], mean)
        variance = (density * (x - mean) ** 2).sum() / density.sum()
        assert found[name].sd == pytest.approx(np.sqrt(variance), rel=0.1)


def narrow_normal(size):
    """Scales over eight orders of magnitude, and correlations of 0.999."""
    scales = np.logspace(-4, 4, size)
    return scales, np.outer(scales, scales) * (0.999 + 0.001 * np.eye(size))


def test_both_methods_need_no_tuning_for_a_narrow_normal():
    scales, covariance = narrow_normal(30)

    def model():
        numpyro.sample(
            "x", MultivariateNormal(3 * scales, scale_tril=np.linalg.cholesky(covariance))
        )

    sampled, fitted = bayes.nuts(model), bayes.svi(model)
    assert (sampled.converged, fitted.converged) == (True, True)
    assert sampled.statistics["n_steps"].mean() < 16
    assert_mean(sampled["x"], 3 * scales)
    np.testing.assert_allclose(fitted["x"].mean / scales, 3, atol=0.2)
    for found in (sampled, fitted):
        np.testing.assert_allclose(found["x"].sd, scales, rtol=0.12)
    assert np.isnan([fitted.min_ess, fitted.max_r_hat]).all()


def test_a_chain_that_starts_on_a_cliff_does_not_spoil_the_others(monkeypatch):
    def model():
        x = numpyro.sample("x", Normal(np.zeros(3)))
        numpyro.factor("cliff", -jnp.exp(20 * (x[0] - 6)))

    monkeypatch.setattr(laplace, "scattered", lambda *_: np.outer([0, 0.5, -0.5, 9], np.ones(3)))
    found = bayes.nuts(model)
    assert found.converged
    assert found.statistics["n_steps"].mean() < 10
    assert_mean(found["x"], 0)


@pytest.mark.slow
def test_a_model_too_large_for_its_hessian_is_sampled_too(monkeypatch):
    monkeypatch.setattr(laplace, "_LARGEST_HESSIAN", 100)
    scales = np.logspace(-2, 2, 400)
    found = bayes.nuts(lambda: numpyro.sample("x", Normal(0.0, scales)), warmup=100, target_ess=400)
    np.testing.assert_allclose(found["x"].sd, scales, rtol=0.15)


@pytest.mark.slow
def test_chains_run_across_devices():
    program = """
import jax, numpyro, phylojax as pj
tree = pj.parse_newick("(a:1,b:1);")
data = pj.Alignment({"a": "A" * 400, "b": "A" * 300 + "C" * 100})
likelihood = pj.Likelihood(data, tree)
def model():
    length = numpyro.sample("length", numpyro.distributions.Uniform(0, 1))
    numpyro.sample("y", pj.bayes.Phylo(likelihood, pj.JC(), length * tree.lengths / 2), obs=data)
print(jax.device_count(), pj.bayes.nuts(model, chains=2)["length"].mean)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    grid = np.linspace(0, 1, 1001)
    density = stats.binom.pmf(100, 400, -0.75 * np.expm1(-4 * grid / 3))
    wanted = [2, np.average(grid, weights=density)]
    assert list(map(float, printed.split())) == pytest.approx(wanted, abs=0.006)


def test_the_diagnostics_equal_those_of_arviz():
    rng = np.random.default_rng(0)
    noise = rng.normal(size=(4, 1001, 4))
    for k in range(1, 1001):
        noise[:, k] += noise[:, k - 1] * [0.9, -0.3, 0.5, 0.5]
    noise[0, :, 2] *= 3
    noise[..., 3] = noise[..., 3].round()
    statistics = dict.fromkeys(("log_prior", "log_likelihood"), noise[..., 0])
    found = bayes.Posterior("nuts", {"x": noise}, statistics, {})
    data = found.to_arviz(log_likelihood={"y": noise.reshape(-1, 4)})
    np.testing.assert_allclose(found["x"].r_hat, arviz.rhat(data)["x"], rtol=1e-4)
    np.testing.assert_allclose(found["x"].ess, arviz.ess(data)["x"], rtol=0.03)
    np.testing.assert_array_equal(data["log_likelihood"]["y"], noise)
    width = 2 * 1.96 / np.sqrt(1 - 0.3**2)
    assert found["x"].high[1] - found["x"].low[1] == pytest.approx(width, rel=0.05)


@pytest.mark.parametrize("warmup", [10, 40, 300])
@pytest.mark.quick("300")
def test_a_chain_is_tuned_as_numpyro_would_tune_it(warmup):
    rng = np.random.default_rng(0)
    positions, rates = rng.normal(size=(310, 3)), rng.uniform(0.6, 1, 310)
    covariances = {"dense": jnp.eye(3), "diagonal": jnp.ones(3)}
    init, update = hmc_util.warmup_adapter(warmup, dense_mass=[("dense",)])
    theirs = init((dict.fromkeys(covariances, positions[0]),), jax.random.key(0), 0.2)
    ours = hmc.Tuning.start(jnp.array(0.2), covariances, False)
    update, updated = jax.jit(update), jax.jit(hmc.Tuning.updated, static_argnums=4)
    for draw in range(warmup + 10):
        position = {"dense": positions[draw], "diagonal": positions[draw] ** 2}
        ours = updated(ours, position, np.zeros(6), 0.8 - rates[draw], warmup)
        if draw < warmup:
            theirs = update(draw, rates[draw], (position,), theirs)
        assert float(ours.step_size) == pytest.approx(float(theirs.step_size))
    for name, covariance in ours.covariances.items():
        np.testing.assert_allclose(covariance, theirs.inverse_mass_matrix[name,])


def test_poor_convergence_is_said_plainly():
    def walled():
        x = numpyro.sample("x", Normal())
        numpyro.factor("wall", jnp.where(abs(x) < 1, 0, -jnp.inf))

    with pytest.warns(RuntimeWarning, match="not converged.*ESS is only.*for x.*diverged"):
        found = bayes.nuts(walled, draws=30, warmup=20)
    assert not found.converged
    assert found.problems[0] in str(found)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        (lambda: None, {}, "nothing to estimate"),
        (lambda: numpyro.sample("k", Bernoulli(0.5)), {}, "'k' is discrete"),
        (
            lambda: numpyro.factor("no", numpyro.sample("x", Normal()) - np.inf),
            {},
            "density is zero",
        ),
        (lambda: numpyro.sample("x", Uniform()), {"init": {"x": 2.0}}, "'x' is not inside"),
        (lambda: numpyro.sample("x", Uniform()), {"init": {"y": 0.5}}, "no site 'y'"),
        (lambda: numpyro.sample("x", Uniform()), {"chains": 0}, "chains must be"),
        (lambda: numpyro.sample("x", Uniform()), {"target_accept": 1}, "below 1"),
        (lambda: 1 / 0, {"chain_method": "paralel"}, "Did you mean 'parallel'"),
    ],
)
def test_what_cannot_be_sampled_is_refused(model, options, words):
    with pytest.raises(pj.InputError, match=words):
        bayes.nuts(model, **options)
