"""Simulation-based calibration (Talts et al. 2018), which `make verify` runs.

If parameters and data are drawn from the model, the rank of each true value among the draws from
its posterior is uniform. The true values come from NumPy, and share no code with the priors.
"""

import itertools

import jax
import numpy as np
import numpyro
import pytest
from numpyro.distributions import LogNormal
from scipy import stats

import phylojax as pj
from phylojax import bayes
from phylojax._likelihood.histories import Observed

from support.outbreaks import genealogy

ROUNDS, SITES, THINNING = 100, 200, 5
UNROOTED = pj.parse_newick("((a,b),c,(d,(e,f)));")
pytestmark = [pytest.mark.verify, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def unrooted(rng):
    truth = {
        "lengths": rng.gamma(4, 1 / 3) * rng.dirichlet(np.full(9, 2.0)),
        "kappa": rng.lognormal(1, 1.25),
        "frequencies": rng.dirichlet(np.ones(4)),
        "shape": rng.exponential(0.5),
    }
    given = pj.Model(pj.HKY(truth["kappa"], truth["frequencies"]), pj.Gamma(truth["shape"]))
    tree = UNROOTED.with_lengths(truth["lengths"])
    data = pj.simulate(tree, given, SITES, seed=rng.integers(2**31)).alignment
    likelihood = pj.Likelihood(data, UNROOTED)

    def model():
        lengths = numpyro.sample("lengths", bayes.CompoundDirichlet(UNROOTED, 4.0, 3.0, 2.0))
        sites = bayes.sample_model(pj.Model(pj.HKY(), pj.Gamma()))
        numpyro.sample("y", bayes.Phylo(likelihood, sites, lengths), obs=data)

    return model, truth, likelihood(given, truth["lengths"])


def dated(rng):
    ages = np.array([0, 0, 1, 2, 3, rng.uniform(1, 4), 5])
    truth = {"size": rng.lognormal(1, 0.5), "rate": rng.lognormal(-4, 0.5)}
    tree, truth["heights"] = genealogy(rng, ages, truth["size"])
    lengths = tree.lengths * truth["rate"] * rng.lognormal(-0.08, 0.4, 12)
    data = pj.simulate(tree, "JC", SITES, seed=rng.integers(2**31), lengths=lengths).alignment
    dates = dict(zip(tree.names, -ages, strict=True)) | {"t5": (-4, -1)}
    timetree = bayes.TimeTree(pj.Tree(tree.names, tree.parents), dates)
    likelihood = pj.Likelihood(data, tree)

    def model():
        size = numpyro.sample("size", LogNormal(1, 0.5))
        heights = numpyro.sample("heights", bayes.ConstantCoalescent(timetree, size))
        rate = numpyro.sample("rate", LogNormal(-4, 0.5))
        lengths = bayes.lognormal_clock(timetree, heights, rate, 0.4)
        numpyro.sample("y", bayes.Phylo(likelihood, pj.JC(), lengths), obs=data)

    return model, truth, likelihood(pj.JC(), lengths)


@pytest.mark.parametrize("problem", [unrooted, dated])
def test_true_values_rank_uniformly_in_their_posteriors(problem):
    ranks = {}
    for seed in range(ROUNDS):
        rng = np.random.default_rng(seed)
        model, truth, log_likelihood = problem(rng)
        found = bayes.nuts(model, chains=1, draws=1000, seed=seed)
        draws = found.draws | found.statistics
        for name, values in (truth | {"log_likelihood": log_likelihood}).items():
            columns = draws[name][0, ::THINNING].reshape(1000 // THINNING, -1).T
            for k, (column, value) in enumerate(zip(columns, np.ravel(values), strict=True)):
                if np.ptp(column) > 0:
                    rank = ((column < value).sum() + rng.random()) / (len(column) + 1)
                    ranks.setdefault(f"{name}[{k}]", []).append(rank)
        jax.clear_caches()
    chances = {name: stats.kstest(x, "uniform").pvalue for name, x in ranks.items()}
    print({name: round(float(chance), 3) for name, chance in chances.items()})
    assert min(chances.values()) > 0.01 / len(chances)


def test_true_values_rank_uniformly_with_the_topology_sampled():
    """The sampler for outbreaks. One compiled chain takes each round's sequences as an argument."""
    ages, names = np.array([0, 0, 0.5, 1, 1.5, 2, 3, 4]), [f"t{k}" for k in range(8)]
    first = genealogy(np.random.default_rng(0), ages, 2.0)[0]
    start = bayes.TimeTree(pj.Tree(names, first.parents), dict(zip(names, -ages, strict=True)))

    def simulated(rng):
        truth = {"size": rng.lognormal(1, 0.5), "rate": rng.lognormal(-4, 0.5)}
        truth |= {"kappa": rng.lognormal(1, 0.5), "shape": rng.lognormal(0, 0.5)}
        tree, heights = genealogy(rng, ages, truth["size"])
        lengths = tree.lengths * truth["rate"] * rng.lognormal(-0.08, 0.4, 14)
        given = pj.Model(pj.K80(truth["kappa"]), pj.Gamma(truth["shape"]))
        data = pj.simulate(tree, given, SITES, seed=rng.integers(2**31), lengths=lengths).alignment
        return data, truth | {"parents": tree.parents, "heights": heights}

    data = simulated(np.random.default_rng(0))[0]
    likelihood = pj.Likelihood(data, first)

    def model():
        timetree, size = bayes.sample_topology(start), numpyro.sample("size", LogNormal(1, 0.5))
        heights = numpyro.sample("heights", bayes.ConstantCoalescent(timetree, size))
        rate = numpyro.sample("rate", LogNormal(-4, 0.5))
        lengths = bayes.lognormal_clock(timetree, heights, rate, 0.4)
        priors = {"kappa": LogNormal(1, 0.5), "shape": LogNormal(0, 0.5)}
        sites = bayes.sample_model(pj.Model(pj.K80(), pj.Gamma()), priors)
        numpyro.sample(
            "y", bayes.Phylo(likelihood.with_tree(timetree.tree), sites, lengths), obs=data
        )

    kernel = bayes.TreeKernel(model, ancestral_states=True)
    kernel._bind(150, (), {})
    (part,), table = kernel._augmentation.parts, np.r_[np.eye(4), np.ones((1, 4))]

    @jax.jit
    def chain(symbols, key):
        part.observed = Observed(symbols, np.arange(SITES, dtype=np.int32), table)
        part._variable = part.observed.columns

        def draw(state, _):
            return (state := kernel._next(state)), state.z

        return jax.lax.scan(draw, kernel._first(key, {}), length=450)[1]

    def summaries(values):
        parents, heights = values["parents"], values["heights"]
        tree = pj.Tree(names, parents)
        yield from (values[name] for name in ("size", "rate", "kappa", "shape"))
        yield from (heights[-1], (heights[parents] - heights[:-1]).sum())
        for pair in itertools.pairwise(names):
            node = tree.common_ancestor(pair)
            yield from (heights[node], len(tree.clade(node)))

    ranks = []
    for seed in range(2 * ROUNDS):
        rng = np.random.default_rng(seed)
        other, truth = simulated(rng)
        symbols = np.array([["ACGT".index(x) for x in other.to_dict()[name]] for name in names])
        symbols[rng.random(symbols.shape) < np.linspace(0, 0.5, 8)[:, None]] = 4
        found = jax.device_get(chain(symbols.astype(np.uint8), jax.random.PRNGKey(seed)))
        draws = [
            list(summaries({x: y[k] for x, y in found.items()})) for k in range(150, 450, THINNING)
        ]
        draws, true = np.array(draws), np.array([list(summaries(truth))])
        below, ties = (draws < true).sum(axis=0), (draws == true).sum(axis=0)
        ranks.append((below + rng.random(len(ties)) * (ties + 1)) / (len(draws) + 1))
    chances = [stats.kstest(x, "uniform").pvalue for x in np.transpose(ranks)]
    print(np.round(chances, 3))
    assert min(chances) > 0.01 / len(chances)
