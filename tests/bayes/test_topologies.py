"""Samples of topologies beside exact proportions, which a wrong Hastings ratio would miss."""

import functools
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions
from numpyro.infer import MCMC
from scipy import special, stats

import phylojax as pj
from phylojax import bayes
from phylojax.bayes._inference.posterior import estimate
from phylojax.bayes._topology.moves import Moves, TreeShape

from support import plain
from support.outbreaks import coalesce
from support.problems import reroot
from support.topologies import assert_same_shares, clades, unrooted_trees

NAMES = list("abcdef")
UNROOTED = pj.Tree(NAMES, [6, 6, 7, 8, 9, 9, 7, 8, 9])
ROOTED = pj.Tree(NAMES, [6, 6, 7, 8, 9, 10, 7, 8, 9, 10])
AGES = np.array([0, 0, 0.2, 0.2, 0.5, 0.9])
EXPONENTIAL = distributions.Exponential(10.0)


@functools.cache
def direct_draws(is_dated, count=40_000):
    rng = np.random.default_rng(0)
    if is_dated:
        parents, heights = zip(*(coalesce(rng, AGES, 1.0) for _ in range(count)), strict=True)
        return TreeShape(np.array(parents, np.int32), np.array(heights))
    trees = [reroot(x, node) for x in unrooted_trees(NAMES) for node in range(6, 10)]
    shapes = np.array([[*x.parents[np.argsort(x.names)], *x.parents[6:]] for x in trees])
    return TreeShape(shapes[rng.integers(420, size=count)], rng.exponential(0.1, (count, 9)))


@pytest.mark.parametrize("kind", range(3))
@pytest.mark.parametrize("is_dated", [False, True])
@pytest.mark.quick("False")
def test_each_move_alone_keeps_the_prior(is_dated, kind):
    timetree = bayes.TimeTree(ROOTED, dict(zip(NAMES, -AGES, strict=True)))
    propose = Moves(6, is_dated, changes=60.0).proposals[kind]

    def density(shape):
        if is_dated:
            return bayes.ConstantCoalescent(timetree, 1.0)._log_density(shape.sizes)
        return EXPONENTIAL.log_prob(shape.sizes).sum()

    def step(shape, uniform):
        new, hastings = propose(shape, uniform[:3])
        accepts = jnp.log(uniform[3]) < density(new) - density(shape) + hastings
        return jax.tree.map(lambda a, b: jnp.where(accepts, a, b), new, shape), accepts

    before, start = (TreeShape(*(x[k::2] for x in direct_draws(is_dated)[:2])) for k in (0, 1))
    uniforms = np.random.default_rng(1).random((len(start.sizes), 30, 4))
    after, accepts = jax.device_get(
        jax.jit(jax.vmap(functools.partial(jax.lax.scan, step)))(start, uniforms)
    )
    assert accepts.mean() > 0.1
    assert_same_shares(*([clades(x, 6) for x in own.parents.tolist()] for own in (before, after)))
    for summary in (
        lambda x: x.max(axis=1),
        lambda x: x[:, 6:].min(axis=1),
        lambda x: x[:, 6:].sum(axis=1),
    ):
        assert stats.ks_2samp(summary(before.sizes), summary(after.sizes)).pvalue > 1e-4


def test_lengths_with_a_row_for_each_part_keep_their_bounded_prior():
    def model():
        bayes.sample_topology(UNROOTED)
        prior = distributions.Uniform(0, 0.04, validate_args=False).expand([2, 9]).to_event()
        numpyro.sample("lengths", prior)
        numpyro.deterministic("nine", jnp.arange(9.0))

    with numpyro.validation_enabled(False):
        found = bayes.mcmc(model, draws=1500, chains=1, warmup=100, moves=200).posterior
    rows = found.samples["lengths"].swapaxes(0, 1).reshape(2, -1)
    assert abs(np.corrcoef(rows)[0, 1]) < 0.04
    assert stats.kstest(rows[0, ::7] / 0.04, "uniform").pvalue > 1e-4
    assert list(found) == ["nine"]


def test_a_prior_of_whole_numbers_has_draws_between_them():
    def model():
        tree = bayes.sample_topology(UNROOTED)
        numpyro.sample("lengths", bayes.CompoundDirichlet(tree))
        numpyro.sample("x", numpyro.distributions.Normal(0, 1))

    run = MCMC(bayes.TreeKernel(model), num_warmup=100, num_samples=2000, progress_bar=False)
    run.run(jax.random.key(0))
    assert stats.kstest(run.get_samples()["x"][::10], "norm").pvalue > 1e-3


@pytest.mark.slow
def test_without_data_all_105_unrooted_trees_are_equally_common():
    def model():
        tree = bayes.sample_topology(UNROOTED)
        numpyro.sample("lengths", bayes.CompoundDirichlet(tree, 2.0, 1.0, 1.5, inner=0.7))

    run = MCMC(
        bayes.TreeKernel(model, moves=60),
        num_warmup=200,
        num_samples=5000,
        num_chains=2,
        chain_method="vectorized",
        progress_bar=False,
    )
    run.run(jax.random.key(0))
    draws = run.get_samples(group_by_chain=True)
    counts = Counter(clades(x, 6, rooted=False) for x in np.concatenate(draws["parents"]).tolist())
    assert len(counts) == 105
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3
    total = estimate(np.asarray(draws["lengths"].sum(axis=2)), is_chain=True)
    assert abs(total.mean - 2) < 4 * total.sd / np.sqrt(total.ess)


@pytest.mark.long("True")
@pytest.mark.parametrize("is_calibrated", [False, True])
@pytest.mark.slow
def test_without_data_time_trees_follow_the_coalescent(is_calibrated):
    calibrations = [bayes.Calibration(["a", "c"], age=(0.4, 1.5))] * is_calibrated
    start = bayes.TimeTree(ROOTED, dict(zip(NAMES, -AGES, strict=True)), calibrations)

    def model():
        numpyro.sample("heights", bayes.ConstantCoalescent(bayes.sample_topology(start), 1.0))

    def meeting(parents, heights, a=0, b=2):
        while a != b:
            a, b = (parents[a], b) if heights[a] < heights[b] else (a, parents[b])
        return heights[a]

    found = bayes.mcmc(model, draws=5000, chains=2, moves=60).posterior.samples
    ours = list(zip(found["parents"][::4], found["heights"][::4], strict=True))
    direct = [
        x
        for x in zip(*direct_draws(True)[:2], strict=True)
        if not is_calibrated or 0.4 < meeting(*x) < 1.5
    ]
    assert_same_shares(*([clades(x, 6) for x, _ in own] for own in (ours, direct)))
    for summary in meeting, lambda _, heights: heights[-1]:
        assert stats.ks_2samp(*([summary(*x) for x in own] for own in (ours, direct))).pvalue > 1e-4


@pytest.fixture(scope="module")
def quartet():
    rows = {"a": "AAAACCGTAACG", "b": "AAAACCGTCAAG", "c": "AAAACCGTCCCG", "d": "AAAACCGAACAG"}
    return with_marginals(rows)


def with_marginals(rows):
    """With the log marginal likelihood of each topology, by plain draws from the prior."""
    lengths = np.random.default_rng(0).exponential(0.1, (5, 400_000, 1, 1))
    same = np.exp(-4 / 3 * lengths)
    tips = plain.indicators(rows, "abcd", "ACGT")[:, None]

    def moved(branch, vectors):
        return same[branch] * vectors + (1 - same[branch]) * vectors.mean(axis=-1, keepdims=True)

    logs = {}
    for pair in "bc", "bd", "cd":
        (a, b), (c, d) = ([k for k in range(4) if ("abcd"[k] in pair) == side] for side in (0, 1))
        far = moved(4, moved(c, tips[c]) * moved(d, tips[d]))
        sites = (moved(a, tips[a]) * moved(b, tips[b]) * far).mean(axis=-1)
        logs[frozenset(pair)] = special.logsumexp(np.log(sites).sum(axis=1), b=1 / 3 / len(sites))
    return pj.Alignment(rows), logs


@pytest.mark.parametrize(
    ("engine", "options"), [("native", {"stones": 8}), ("jax", {"coupled": 2, "moves": 4})]
)
@pytest.mark.slow
@pytest.mark.long("jax")
def test_the_posterior_and_the_marginal_likelihood_of_a_quartet(quartet, engine, options):
    data, logs = quartet
    found = bayes.sample(
        data, "JC", priors={"lengths": EXPONENTIAL}, draws=2500, chains=2, engine=engine, **options
    )
    total = special.logsumexp(list(logs.values()))
    assert found.split_frequencies == pytest.approx(
        {x: np.exp(log - total) for x, log in logs.items()}, abs=0.03
    )
    if "stones" in options:
        assert found.marginal_likelihood.standard_error < 0.03
        assert found.marginal_likelihood.log == pytest.approx(total, abs=0.1)
    else:
        assert found.marginal_likelihood is None


@pytest.mark.slow
def test_a_users_own_prior_on_topologies_and_likelihood_without_phylo(quartet):
    data, logs = quartet
    start = pj.parse_newick("(a,b,(c,d));")
    likelihood = pj.Likelihood(data, start)

    def model(odds):
        tree = bayes.sample_topology(start)
        numpyro.factor("belief", jnp.log(odds) * (tree.parents[2] == tree.parents[3]))
        lengths = numpyro.sample("branches", EXPONENTIAL.expand([5]).to_event())
        numpyro.factor("data", likelihood.with_tree(tree)(pj.Model(pj.JC()), lengths))

    found = bayes.mcmc(model, 3.0, draws=2000, lengths="branches", chain_method="vectorized")
    weights = {x: np.exp(log) * (3 if x == set("cd") else 1) for x, log in logs.items()}
    expected = {x: weight / sum(weights.values()) for x, weight in weights.items()}
    assert found.split_frequencies == pytest.approx(expected, abs=0.03)


@pytest.mark.slow
def test_one_compiled_run_follows_the_data_that_it_is_given():
    rows = {"a": "AAAACCGTAACG", "b": "AAAACCGTCACG", "c": "AAAACCGTCCAG", "d": "AAAACCGAACAG"}
    (first, logs), start = with_marginals(rows), pj.parse_newick("(a,b,(c,d));")
    second = first.rename({"b": "c", "c": "b"}).select(first.names)
    likelihood = pj.Likelihood(first, start)

    def model(data):
        tree = bayes.sample_topology(start)
        lengths = numpyro.sample("lengths", EXPONENTIAL.expand([5]).to_event())
        phylo = bayes.Phylo(likelihood.with_tree(tree), pj.Model(pj.JC()), lengths)
        numpyro.sample("y", phylo, obs=data)

    options = {"num_warmup": 100, "num_samples": 3000, "progress_bar": False}
    run = MCMC(bayes.TreeKernel(model), jit_model_args=True, **options)
    expected = np.exp(logs[frozenset("cd")] - special.logsumexp(list(logs.values())))
    assert expected > 0.5
    for data, pair in (first, {2, 3}), (second, {1, 3}):
        run.run(jax.random.key(0), data)
        found = [pair in clades(x, 4, rooted=False) for x in run.get_samples()["parents"].tolist()]
        assert np.mean(found) == pytest.approx(expected, abs=0.04)


@pytest.mark.slow
def test_a_run_resumes_exactly_and_refuses_other_data(primates, tmp_path):
    parts = pj.codon_positions(897) | {"last": pj.Part([897])}
    run = functools.partial(
        bayes.sample, model="K80", partitions=parts, chains=2, coupled=2, warmup=20, moves=11
    )
    with pytest.warns(RuntimeWarning, match="not converged"):
        whole = run(primates[0], draws=12)
    for draws in 5, 12:
        with pytest.warns(RuntimeWarning, match="not converged"):
            run(primates[0], draws=draws, checkpoint=tmp_path / "run.npz")
    resumed = bayes.TreePosterior.load(tmp_path / "run.npz")
    for name, draws in whole.posterior.draws.items():
        np.testing.assert_array_equal(resumed.posterior.draws[name], draws)
    last, draws = list(whole.trees())[-1], whole.posterior.samples
    model = pj.Partitioned(
        {x: pj.Model(pj.K80(draws["kappa"][-1, k])) for k, x in enumerate(parts)},
        draws["part_rates"][-1],
    )
    expected = float(pj.log_likelihood(primates[0], last, model, partitions=parts))
    assert whole.posterior.statistics["log_likelihood"][-1, -1] == pytest.approx(expected)
    whole.write_trees(tmp_path / "run.trees")  # TreeAnnotator counts their clades
    written = pj.read_trees(tmp_path / "run.trees")
    assert pj.split_frequencies(written, rooted=True) == whole.split_frequencies
    found = float(pj.log_likelihood(primates[0], written[-1], model, partitions=parts))
    assert found == pytest.approx(expected)
    with pytest.raises(pj.InputError, match="only its draws"):
        whole.posterior["lengths"]
    with pytest.raises(pj.InputError, match="another model or prior"):
        run(primates[0], draws=12, resume=whole, priors={"kappa": "Exponential(1)"})
    with pytest.raises(pj.InputError, match="has seed 0"):
        run(primates[0], draws=12, resume=whole, seed=1)


def test_mistakes_in_a_model_are_named(quartet):
    data, start = quartet[0], pj.parse_newick("(a,b,(c,d));")
    likelihood, five = pj.Likelihood(data, start), EXPONENTIAL.expand([5]).to_event()

    def forgets_the_tree():
        bayes.sample_topology(start)
        numpyro.sample(
            "y",
            bayes.Phylo(likelihood, pj.Model(pj.JC()), numpyro.sample("lengths", five)),
            obs=data,
        )

    def forgets_the_time_tree():
        timetree = bayes.TimeTree(ROOTED)
        bayes.sample_topology(timetree)
        numpyro.sample("heights", bayes.Yule(timetree, 1.0))

    for model, message in [
        (lambda: numpyro.sample("lengths", five), "sample_topology once"),
        (lambda: bayes.sample_topology(start), "5 branch lengths at the site 'lengths'"),
        (lambda: bayes.sample_topology(ROOTED), "make a TimeTree"),
        (forgets_the_tree, "not on the sampled tree"),
        (forgets_the_time_tree, "TimeTree that sample_topology returns"),
    ]:
        with pytest.raises(pj.InputError, match=message):
            bayes.mcmc(model)
    with pytest.raises(pj.InputError, match="Topologies are for mcmc"):
        bayes.nuts(forgets_the_tree)
    with pytest.raises(pj.InputError, match="Two sequences"):
        bayes.sample(data.select(["a", "b"]))
    with pytest.raises(pj.InputError, match="Did you mean 'coupled'"):
        bayes.sample(data, couples=3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The chains have not converged")
def test_a_sample_of_the_prior_predicts_from_the_prior():
    same = pj.Alignment(dict.fromkeys("abcd", "A" * 400))
    options = {"draws": 20, "warmup": 20, "chains": 1, "coupled": 1}
    priors = {"lengths": "Uniform(5, 6)"}  # so long that the sequences are unrelated
    found = bayes.sample(same, "JC", priors=priors, prior_only=True, **options)
    rows = found.predict(1)["sequences"][0].to_dict()
    assert np.mean(np.equal(list(rows["a"]), list(rows["b"]))) == pytest.approx(0.25, abs=0.08)
