"""Variational inference over trees, beside enumeration."""

import itertools
import json
from collections import Counter
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from Bio.Phylo.TreeConstruction import DistanceMatrix, DistanceTreeConstructor
from numpyro import distributions
from scipy import special, stats

import phylojax as pj
from phylojax import bayes
from phylojax._cli.main import main
from phylojax.bayes._inference.diagnostics import pareto_k
from phylojax.bayes._variational.families import fitted_family
from phylojax.bayes._variational.network import stacked

from support import plain
from support.outbreaks import coalesce
from support.problems import reroot
from support.topologies import clades, newick, rooted_shapes, unrooted_trees

NAMES = tuple("abcdef")
SEQUENCES = ["AAAACCGTAC", "AAAACCGTCA", "AAGACCGTCC", "AAGACCGAAC", "ATGACCGAAC", "ATAACCGAAC"]
ROWS = dict(zip(NAMES, SEQUENCES, strict=True))
UNROOTED = unrooted_trees(NAMES)
ROOTED = [pj.parse_newick(newick(x) + ";") for x in rooted_shapes(NAMES[:5])]
PRIORS = {"lengths": "Exponential(10)"}
SHORT = {"chains": 1, "coupled": 2, "pilot": 100, "warmup": 100, "priors": PRIORS, "method": "vi"}
SAMPLE = Path(__file__).parents[1] / "support/data/variational-2.npz"
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")


def shaken(module, seed, size=1.0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(
        lambda x: x + size * rng.normal(size=x.shape) if eqx.is_inexact_array(x) else x, module
    )


@pytest.mark.parametrize(("trees", "step"), [(UNROOTED, 1), (UNROOTED, 9), (ROOTED, 4)])
def test_the_probabilities_of_105_topologies_sum_to_1_and_match_the_draws(trees, step):
    network = shaken(bayes.SubsplitNetwork(trees[::step]), 0, 0.5)
    tips, parents = len(network.names), stacked(trees, network.names).parents
    shares = np.exp(jax.jit(jax.vmap(network.log_prob))(parents))
    assert len(shares) == 105
    assert shares.sum() == pytest.approx(1, abs=1e-12)
    keys = [clades(x, tips, network.rooted) for x in parents.tolist()]
    known = frozenset().union(*keys[::step])
    assert (shares > 0).tolist() == [x <= known for x in keys]
    drawn = jax.jit(jax.vmap(network.sample))(jax.random.split(jax.random.key(0), 20_000))
    found = Counter(clades(x, tips, network.rooted) for x in drawn.tolist())
    counts = np.array([found[x] for x in keys])[shares > 0]
    assert stats.chisquare(counts, 20_000 * shares[shares > 0]).pvalue > 1e-3


def test_an_unrooted_topology_has_one_probability_wherever_it_is_rooted():
    network = shaken(bayes.SubsplitNetwork(UNROOTED), 1)
    turned = stacked([reroot(UNROOTED[40], node) for node in range(6, 10)], network.names).parents
    assert np.ptp(logs := jax.jit(jax.vmap(network.log_prob))(turned)) < 1e-12
    assert eqx.filter_jit(lambda x: x.log_prob(UNROOTED[40]))(network) == pytest.approx(logs[0])
    for row, sides in zip(turned, jax.jit(jax.vmap(bayes.split_array))(turned), strict=True):
        inner = {frozenset(np.flatnonzero(x).tolist()) for x in np.asarray(sides)[6:]}
        assert inner == clades(row, 6, rooted=False)


def test_the_mean_of_the_gradient_is_exact_over_all_pairs_of_topologies():
    network = shaken(bayes.SubsplitNetwork(UNROOTED), 2, 0.5)
    parents = stacked(UNROOTED, network.names).parents
    target = np.random.default_rng(0).normal(size=105)
    pairs = np.array(list(itertools.product(range(105), repeat=2)))

    def expected(network, is_estimated):
        logs = jax.vmap(network.log_prob)(parents)[pairs]
        if not is_estimated:
            return jnp.exp(logs.sum(axis=1)) @ jax.nn.logsumexp(target[pairs] - logs, axis=1)
        held = jax.lax.stop_gradient(logs)
        bounds = jax.vmap(bayes.multi_sample_bound)(target[pairs] - held, logs)
        return jnp.exp(held.sum(axis=1)) @ bounds

    exact, mean = (eqx.filter_jit(eqx.filter_grad(expected))(network, x) for x in (False, True))
    for one, other in zip(jax.tree.leaves(exact), jax.tree.leaves(mean), strict=True):
        assert abs(one).max() > 1e-3
        np.testing.assert_allclose(other, one, atol=1e-12)


def test_the_mean_of_the_gradient_is_exact_with_a_continuous_value():
    nodes, masses = np.polynomial.hermite_e.hermegauss(24)
    grid = np.array(list(itertools.product(range(48), repeat=3)))
    kinds, noise, mass = grid // 24, nodes[grid % 24], (masses / masses.sum())[grid % 24].prod(1)

    def expected(given, is_estimated):
        held = jax.lax.stop_gradient(given) if is_estimated else given
        logs, chances = (jax.nn.log_softmax(x[0])[kinds] for x in (given, held))
        values = given[1][kinds] + given[2][kinds] * noise
        weights = -((values - kinds) ** 2) / 2 - chances
        weights -= jax.scipy.stats.norm.logpdf(values, held[1][kinds], held[2][kinds])
        if is_estimated:
            bounds = jax.vmap(bayes.multi_sample_bound)(weights, logs)
        else:
            bounds = jax.nn.logsumexp(weights, axis=1)
        return mass * jnp.exp(chances.sum(axis=1)) @ bounds

    at = np.array([[0.3, -0.2], [0.2, 0.7], [1.1, 0.9]])
    exact, mean = (jax.jit(jax.grad(expected), static_argnums=1)(at, x) for x in (False, True))
    assert abs(exact).min() > 0.01
    np.testing.assert_allclose(mean, exact, atol=1e-6)


@pytest.mark.parametrize("are_lengths", [True, False])
def test_the_default_family_has_the_density_of_its_draws(are_lengths, monkeypatch):
    network, rng = bayes.SubsplitNetwork(UNROOTED), np.random.default_rng(0)
    each = jax.jit(jax.vmap(network.branches))(stacked(UNROOTED, network.names).parents)
    given = jax.device_get(each), rng.gamma(2, 0.05, (105, 9)), np.ones(105), are_lengths
    family = shaken(fitted_family(network, *given), 0, 0.3)
    family = eqx.tree_at(lambda x: x._units, family, abs(family._units))

    def drawn(noise):
        with monkeypatch.context() as patch:
            patch.setattr(jax.random, "normal", lambda *_: noise)
            return family(jax.tree.map(lambda x: x[17], each)).sample(None)

    noise = rng.normal(size=9)
    jacobian = np.linalg.slogdet(jax.jit(jax.jacfwd(drawn))(noise))[1]
    found = jax.jit(lambda x: family(jax.tree.map(lambda x: x[17], each)).log_prob(drawn(x)))(noise)
    assert found == pytest.approx(stats.norm.logpdf(noise).sum() - jacobian, abs=1e-9)


def test_neighbour_joining_agrees_with_biopython_and_has_gradients():
    names, rng = list("abcdefgh"), np.random.default_rng(0)
    points = rng.normal(size=(8, 5))
    apart = np.linalg.norm(points[:, None] - points[None], axis=2)
    rows = [row[: k + 1] for k, row in enumerate(apart.tolist())]
    theirs = pj.Tree.from_biopython(DistanceTreeConstructor().nj(DistanceMatrix(names, rows)))
    join = jax.jit(bayes.neighbour_joining)
    ours = pj.Tree(names, *jax.device_get(join(apart)))
    assert pj.robinson_foulds(ours, theirs) == 0
    np.testing.assert_allclose(np.sort(ours.lengths), np.sort(theirs.lengths), atol=1e-5)
    change = 1e-6 * rng.normal(size=(8, 8))
    slope = jax.jit(jax.grad(lambda x: join(x)[1] @ np.arange(13.0)))(apart)
    gain = (join(apart + change)[1] - ours.lengths) @ np.arange(13.0)
    assert float(gain) == pytest.approx(float(np.sum(slope * change)), rel=1e-5)


@pytest.mark.parametrize("shape", [-0.3, 0.3, 1.0])
def test_pareto_k_finds_a_known_tail(shape):
    weights = stats.genpareto(shape).rvs(200_000, random_state=0)
    assert pareto_k(np.log(weights) - 5000) == pytest.approx(shape, abs=0.15)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bayes.SubsplitNetwork([]), "no trees"),
        (lambda: bayes.SubsplitNetwork([UNROOTED[0], ROOTED[0]]), "Tree 2: It must have all"),
        (lambda: bayes.SubsplitNetwork([pj.parse_newick("(a,b,c,d);")]), "polytomy"),
        (lambda: bayes.SubsplitNetwork(ROOTED[:2], [1, 0]), "2 positive weights"),
        (lambda: bayes.neighbour_joining(np.ones((3, 4))), "square matrix"),
        (
            lambda: bayes.sample(pj.Alignment(ROWS), method="vi", stones=4),
            "'stones' is only for the method mcmc",
        ),
        (lambda: bayes.sample(pj.Alignment(ROWS), method="svi"), "method"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(pj.InputError, match=message):
        call()


def log_likelihoods(parents, lengths):
    """Under JC, for each row of lengths. Children have lower numbers than their parents."""
    same = np.exp(-4 / 3 * lengths.T)[:, :, None, None]
    below = [*plain.indicators(ROWS, NAMES, "ACGT")[:, None], *[1] * (len(parents) - 5)]
    for node, parent in enumerate(parents):
        mean = below[node].mean(axis=-1, keepdims=True)
        below[parent] = below[parent] * (mean + same[node] * (below[node] - mean))
    return np.log(below[-1].mean(axis=-1)).sum(axis=1)


def enumerated():
    """The log marginal likelihood and the splits' frequencies, by draws from a wider prior."""
    rng, logs, shares = np.random.default_rng(0), {}, Counter()
    for parents in stacked(UNROOTED, NAMES).parents:
        lengths = rng.exponential(0.09, (6000, 9))
        ratios = (stats.expon.logpdf(lengths, 0, 0.1) - stats.expon.logpdf(lengths, 0, 0.09)).sum(1)
        each = log_likelihoods(parents, lengths) + ratios
        logs[clades(parents, 6, rooted=False)] = special.logsumexp(each, b=1 / 105 / len(each))
    total = special.logsumexp(list(logs.values()))
    for sides, log in logs.items():
        shares.update({frozenset(NAMES[k] for k in x): np.exp(log - total) for x in sides})
    return total, shares


@pytest.mark.slow
def test_the_command_matches_enumeration(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pj.write_alignment(pj.Alignment(ROWS), "six.fasta")
    options = "--method vi --model JC --prior lengths=Exponential(10) --chains 1 --draws 4000"
    assert main(["sample", "six.fasta", *f"{options} --warmup 300 --json -o run".split()]) == 0
    found, (total, shares) = json.loads(capsys.readouterr().out), enumerated()
    assert found["converged"]
    assert found["marginal_likelihood"]["standard_error"] < 0.01
    assert found["marginal_likelihood"]["log"] == pytest.approx(total, abs=0.03)
    ours = {frozenset(x["taxa"]): x["frequency"] for x in found["splits"]}
    assert max(abs(ours.get(x, 0) - share) for x, share in shares.items()) < 0.03
    assert len(pj.read_trees("run.trees")) == 4000
    saved = bayes.TreePosterior.load("run.npz")
    assert saved.marginal_likelihood.log == found["marginal_likelihood"]["log"]


def test_a_saved_run_opens_and_uneven_weights_are_a_problem():
    saved = bayes.TreePosterior.load(SAMPLE)
    assert saved.posterior.n_draws == 20
    assert "Log marginal likelihood" in str(saved)
    saved = bayes.TreePosterior.load(SAMPLE)
    logs = saved.posterior.statistics["log_weights"]
    logs[:] = np.random.default_rng(0).exponential(2, logs.shape)
    assert any("too uneven" in x for x in saved.posterior.problems)


class Inflated(eqx.Module):
    start: bayes.SplitFamily
    log_factor: jax.Array = eqx.field(default_factory=lambda: jnp.zeros(()))

    def __call__(self, branches):
        scale = distributions.transforms.AffineTransform(0.0, jnp.exp(self.log_factor))
        return distributions.TransformedDistribution(self.start(branches), scale)


@pytest.mark.verify
def test_a_run_resumes_exactly_from_its_training_and_from_a_saved_sample(tmp_path, monkeypatch):
    def run(rows=ROWS, **options):
        return bayes.sample(pj.Alignment(rows), "K80", **SHORT | options)

    whole = run(draws=30, family=Inflated)
    assert whole.family.log_factor != 0
    adapt = (sampler := bayes._variational.resampler.Resampler).adapt

    def interrupted(self, states, rows, window):
        if window == 3:
            raise KeyboardInterrupt
        return adapt(self, states, rows, window)

    with monkeypatch.context() as patch:
        patch.setattr(sampler, "adapt", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(draws=20, family=Inflated, checkpoint=tmp_path / "run.npz")
    resumed = run(draws=30, family=Inflated, checkpoint=tmp_path / "run.npz")
    jax.tree.map(np.testing.assert_array_equal, whole.posterior.draws, resumed.posterior.draws)
    saved = bayes.TreePosterior.load(SAMPLE)
    longer = run(draws=30, resume=saved)
    assert (
        longer.posterior.draws["kappa"][0, :20].tolist()
        == saved.posterior.samples["kappa"].tolist()
    )
    for other in {"rows": ROWS | {"a": "C" * 10}}, {"family": Inflated}, {"support": UNROOTED}:
        with pytest.raises(pj.InputError, match=r"other data|another family|another support"):
            run(draws=30, resume=saved, **other)


@pytest.mark.verify
def test_a_support_that_misses_much_of_the_posterior_is_a_problem():
    with pytest.warns(RuntimeWarning, match="support holds only"):
        found = bayes.sample(pj.Alignment(ROWS), "JC", support=UNROOTED[:30], draws=50, **SHORT)
    assert not found.converged


@pytest.mark.verify
def test_without_data_bounded_lengths_and_partitions_have_marginal_likelihood_1():
    options = SHORT | {"priors": {"lengths": "Uniform(0,0.08)"}, "warmup": 1000, "pilot": 250}
    parts = {"x": range(5), "y": range(5, 10)}
    found = bayes.sample(
        pj.Alignment(ROWS), "K80", partitions=parts, prior_only=True, draws=2000, **options
    )
    assert found.marginal_likelihood.log == pytest.approx(0, abs=0.03)
    assert found.posterior.min_ess > 800
    assert stats.kstest(found.posterior.samples["lengths"][::3, 0] / 0.08, "uniform").pvalue > 1e-3


@pytest.mark.verify
def test_a_time_tree_with_a_relaxed_clock_matches_draws_from_the_prior():
    ages, rng, logs, roots = np.array([0, 0, 0.2, 0.2, 0.5, 0.9]), np.random.default_rng(0), [], []
    for _ in range(60_000):
        parents, heights = coalesce(rng, ages, 1.0)
        rates = rng.lognormal(-2.5, 0.5) * rng.lognormal(0, 0.3, (8, 10))
        lengths = (heights[parents] - heights[:-1]) * rates
        logs.append(special.logsumexp(log_likelihoods(parents, lengths), b=1 / 8))
        roots.append(heights[-1])
    start = pj.Tree(NAMES, [6, 6, 7, 8, 9, 10, 7, 8, 9, 10])
    data, dates = pj.Alignment(ROWS), dict(zip(NAMES, -ages, strict=True))
    first, likelihood = bayes.TimeTree(start, dates), pj.Likelihood(data, start)

    def model():
        timetree = bayes.sample_topology(first)
        heights = numpyro.sample("heights", bayes.ConstantCoalescent(timetree, 1.0))
        rate = numpyro.sample("rate", distributions.LogNormal(-2.5, 0.5))
        of_branches = distributions.LogNormal(0, 0.3).expand([10]).to_event()
        rates = rate * numpyro.sample("rates", of_branches, infer={"by_branch": True})
        on_tree = likelihood.with_tree(timetree.tree)
        phylo = bayes.Phylo(on_tree, pj.JC(), timetree.durations(heights) * rates)
        numpyro.sample("y", phylo, obs=data)
        numpyro.deterministic("root", heights[-1])

    found = bayes.vi(model, chains=2, draws=2000)
    total = special.logsumexp(logs, b=1 / len(logs))
    assert found.marginal_likelihood.log == pytest.approx(total, abs=0.1)
    assert found.posterior["root"].mean == pytest.approx(special.softmax(logs) @ roots, abs=0.1)
