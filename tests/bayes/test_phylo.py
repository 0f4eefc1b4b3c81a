import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import handlers
from numpyro.distributions import Dirichlet, Exponential, LogNormal, Normal
from numpyro.infer import MCMC, NUTS, Predictive, log_likelihood
from scipy import stats

import phylojax as pj
from phylojax import bayes
from phylojax._likelihood import other_data

from support import plain
from support.problems import random_alignment, random_tree, tips_of

RNG = np.random.default_rng(0)
TREE = random_tree(RNG, 6, polytomies=True)
FIRST, SECOND = (random_alignment(RNG, TREE.names, 30) for _ in range(2))
FREQUENCIES = np.array([0.1, 0.2, 0.3, 0.4])
MODEL = pj.Model(pj.HKY(3.0, FREQUENCIES), pj.Gamma(0.7), invariant=0.2)
KEY = jax.random.key(0)


def expected(alignment, lengths=TREE.lengths):
    rates = plain.gtr([1, 3, 1, 1, 3, 1], FREQUENCIES)
    problem = tips_of(alignment, TREE), TREE.parents, lengths, rates, FREQUENCIES
    return plain.site_log_likelihoods(*problem, plain.gamma_rates(0.7, 4), 0.2)


def score(likelihood, data, lengths=TREE.lengths):
    return bayes.Phylo(likelihood, MODEL, lengths).log_prob(data)


@pytest.mark.long("jax")
@pytest.mark.quick("native")
def test_each_observation_gets_its_own_score_traced_or_not(engine):
    likelihood = pj.Likelihood(FIRST, TREE, engine=engine)
    shuffled = pj.Alignment(dict(reversed(SECOND.to_dict().items())))
    shorter = pj.Alignment({name: row[:7] for name, row in FIRST.to_dict().items()}, "dna")
    all_traced, data_traced = jax.jit(score), jax.jit(lambda x: score(likelihood, x))
    for data in (FIRST, SECOND, shuffled, shorter):
        found = score(likelihood, data), all_traced(likelihood, data), data_traced(data)
        np.testing.assert_allclose(found, expected(data).sum(), rtol=1e-11)
    slope = jax.jit(jax.grad(score, 2))(likelihood, SECOND, TREE.lengths).sum()
    wanted = plain.slope(lambda x: expected(SECOND, x).sum(), TREE.lengths, 1.0, step=1e-4)
    assert slope == pytest.approx(wanted, rel=1e-6)


def test_the_prepared_data_keep_their_plan():
    likelihood = pj.Likelihood(FIRST, TREE)

    def has_plan(data):
        return other_data.score(likelihood, data, lambda x: jnp.asarray(x is likelihood))

    copy = pj.Alignment(dict(reversed(FIRST.to_dict().items())))
    changed = pj.Alignment(FIRST.to_dict() | {"t0": SECOND.to_dict()["t0"]})
    for function in (has_plan, jax.jit(has_plan)):
        assert [bool(function(x)) for x in (FIRST, copy, changed)] == [True, True, False]


def test_draws_follow_the_probabilities_that_log_prob_gives():
    tree = pj.parse_newick("(a:0.3,b:0.2);")
    one_site = pj.Likelihood(pj.Alignment({"a": "A", "b": "C"}, "dna"), tree)
    phylo = bayes.Phylo(one_site, MODEL, tree.lengths)
    draws = phylo.sample(KEY, (50, 100))
    assert draws.shape == (50, 100, 2, 1)
    chances, counts = np.unique(np.exp(phylo.log_prob(draws)).round(12), return_counts=True)
    pairs = np.round(counts / 5000 / chances)  # A above C is as likely as C above A
    assert pairs.sum() == 16
    assert stats.chisquare(counts, 5000 * pairs * chances).pvalue > 1e-3


def test_partitions_take_the_whole_or_the_parts():
    parts = {"late": range(20, 29), "early": range(0, 20, 2)}
    with pytest.warns(pj.InputWarning, match="in no part"):
        likelihood = pj.Likelihood(FIRST, TREE, partitions=parts)
    used = np.isin(np.arange(30), [*parts["late"], *parts["early"]])
    for data in (FIRST, SECOND):
        pointwise = bayes.Phylo(likelihood, MODEL, TREE.lengths, pointwise=True)
        for form in (data, data.split(parts)):
            for function in (pointwise.log_prob, jax.jit(pointwise.log_prob)):
                np.testing.assert_allclose(function(form), expected(data) * used, rtol=1e-11)
    drawn = jax.jit(lambda x: bayes.Phylo(x, MODEL, TREE.lengths).sample(KEY))(likelihood)
    assert {name: x.n_sites for name, x in drawn.items()} == {"late": 9, "early": 10}
    total = sum(expected(x).sum() for x in drawn.values())
    assert score(likelihood, drawn) == pytest.approx(total, rel=1e-11)
    in_one = jax.jit(lambda x: score(x, bayes.Phylo(x, MODEL, TREE.lengths).sample(KEY)))
    assert in_one(likelihood) == pytest.approx(total, rel=1e-11)


def test_codons_beside_a_trait_and_per_site_models_are_scored_when_traced():
    def data(seed):
        rng = np.random.default_rng(seed)
        trait = pj.Alignment.from_traits({f"t{k}": "xy"[(k + seed) % 3 > 0] for k in range(5)})
        return bayes.Alignments(gene=random_alignment(rng, TREE.names, 4, 61), trait=trait)

    model = pj.Partitioned({"trait": pj.Mk(2), "gene": pj.GY94()})
    phylo = bayes.Phylo(pj.Likelihood(data(0), TREE), model, TREE.lengths)
    for seed in (0, 1):
        wanted = float(pj.log_likelihood(data(seed), TREE, model))
        assert jax.jit(phylo.log_prob)(data(seed)) == pytest.approx(wanted, rel=1e-11)
    by_site = pj.BySite(pj.HKY(), kappa=np.linspace(1, 9, 30))
    phylo = bayes.Phylo(pj.Likelihood(FIRST, TREE, per_site=True), by_site, TREE.lengths)
    wanted = float(pj.log_likelihood(SECOND, TREE, by_site))
    assert jax.jit(phylo.log_prob)(SECOND) == pytest.approx(wanted, rel=1e-11)


def program(likelihood, data=None, pointwise=False):
    lengths = TREE.lengths * numpyro.sample("scale", LogNormal(0.0, 1.0))
    numpyro.sample("y", bayes.Phylo(likelihood, MODEL, lengths, pointwise=pointwise), obs=data)


def test_predictive_and_pointwise_log_likelihoods():
    likelihood, samples = pj.Likelihood(FIRST, TREE), {"scale": jnp.array([1e-9, 1.0, 2.0])}
    drawn = Predictive(program, samples)(KEY, likelihood)["y"]
    rows = [set(jax.tree.map(lambda x, k=k: x[k], drawn).to_dict().values()) for k in range(3)]
    assert [len(x) > 1 for x in rows] == [False, True, True]
    assert Predictive(program, num_samples=5)(KEY, likelihood)["y"].shape == (5, 6, 30)
    found = log_likelihood(program, samples, likelihood, FIRST, True)["y"]
    np.testing.assert_allclose(found[2], expected(FIRST, 2 * TREE.lengths), rtol=1e-11)


@pytest.mark.slow
def test_jit_model_args_scores_the_data_of_each_run():
    likelihood = pj.Likelihood(FIRST, TREE)
    mcmc = MCMC(
        NUTS(program), num_warmup=10, num_samples=3, jit_model_args=True, progress_bar=False
    )
    for data in (FIRST, SECOND):
        mcmc.run(KEY, likelihood, data, extra_fields=["potential_energy"])
        scale = mcmc.get_samples()["scale"][-1]
        density = expected(data, scale * TREE.lengths).sum() + stats.norm.logpdf(np.log(scale))
        assert mcmc.get_extra_fields()["potential_energy"][-1] == pytest.approx(-density)


def test_data_that_do_not_fit_are_refused():
    likelihood = pj.Likelihood(FIRST, TREE)
    others = {
        "taxa differ": pj.Alignment({"x": "A", "y": "C"}),
        "likelihood is for": random_alignment(RNG, TREE.names, 30, 20),
        "Expected Alignment": np.zeros((6, 30), int),
    }
    for words, data in others.items():
        with pytest.raises(pj.InputError, match=words):
            score(likelihood, data)


def sites_of(model, priors=None, **options):
    with handlers.trace() as sites, handlers.seed(rng_seed=0):
        return bayes.sample_model(model, priors, **options), sites


def test_free_parameters_get_the_default_priors_or_those_given():
    model, sites = sites_of(pj.fix(MODEL, "invariant"), {"shape": "Gamma(2, 3)"})
    kappa, shape = model.substitution.kappa, model.rates.shape
    logs = {name: float(site["fn"].log_prob(site["value"])) for name, site in sites.items()}
    wanted = {
        "kappa": stats.lognorm.logpdf(kappa, 1.25, scale=np.e),
        "frequencies": np.log(6),
        "shape": stats.gamma.logpdf(shape, 2, scale=1 / 3),
    }
    assert logs == pytest.approx(wanted)
    assert model.invariant == 0.2
    model, sites = sites_of(MODEL, {"kappa": 7, "frequencies": [1, 1, 1, 1]}, prefix="x_")
    assert (list(sites), model.substitution.kappa) == (["x_shape", "x_invariant"], 7)


@pytest.mark.parametrize("spelling", ["GTR+FO+R3", "UNREST+I", "TIM2+FO", "M8", "M2a", "LG+FO"])
@pytest.mark.quick("GTR")
def test_any_model_can_be_sampled(spelling):
    states = {"M": 61, "L": 20}.get(spelling[0], 4)
    data = random_alignment(RNG, TREE.names, 5, states)
    given = pj.parse_model(spelling, data)
    model, sites = sites_of(given)
    assert list(sites) == list(pj.unconstrain(given)[0])
    assert np.isfinite(pj.Likelihood(data, TREE)(model, TREE.lengths))


def test_parts_share_a_site_until_one_has_its_own_prior():
    parts = {name: pj.Model(pj.K80(), pj.Gamma()) for name in "abc"}
    given = pj.Partitioned(parts, [1, 1, 1], shared=["shape"])
    shapes = {name: site["value"].shape for name, site in sites_of(given)[1].items()}
    assert shapes == {"kappa": (3,), "shape": (), "rates": (3,)}
    model, sites = sites_of(given, {"b.kappa": 9.0, "kappa": Exponential(1e6)})
    assert [round(float(model[x].substitution.kappa)) for x in "abc"] == [0, 9, 0]
    assert {"a.kappa", "c.kappa"} < set(sites)


@pytest.mark.parametrize(
    ("priors", "words"),
    [
        ({"kapa": 1.0}, "Did you mean 'kappa'"),
        ({"kappa": Normal(2.0, 1.0)}, "kappa.*not negative"),
        ({"invariant": 1.5}, "below 1"),
        ({"frequencies": Dirichlet(np.ones(3))}, "shape"),
        ({"kappa": "LogNorml(1, 2)"}, "Did you mean 'LogNormal'"),
        ({"kappa": "LogNormal(1, -2)"}, "no prior"),
        ({"kappa": "Uniform(3, 2)"}, "low end"),
        ({"kappa": "LogNormal(len('a'), 2)"}, "no prior"),
    ],
)
def test_priors_that_cannot_serve_are_refused(priors, words):
    with pytest.raises(pj.InputError, match=words):
        sites_of(MODEL, priors)


def test_the_compound_dirichlet_with_matching_shape_is_independent_gammas():
    tips, count = len(TREE.names), len(TREE.parents)
    shapes = np.where(np.arange(count) < tips, 2.0, 0.5)
    prior = bayes.CompoundDirichlet(TREE, shapes.sum(), 7.0, concentration=2.0, inner=0.25)
    draws = prior.sample(KEY, (4000,))
    wanted = stats.gamma.logpdf(draws, shapes, scale=1 / 7).sum(axis=1)
    np.testing.assert_allclose(prior.log_prob(draws), wanted, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(prior.mean, shapes / 7)
    assert (abs(draws.mean(axis=0) - shapes / 7) < 4 * np.sqrt(shapes / 4000) / 7).all()
