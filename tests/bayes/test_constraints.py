"""Sampled topologies keep the clades and splits that they are given, and are otherwise free."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from scipy import stats

import phylojax as pj
from phylojax import bayes
from phylojax._data.partitioned_data import as_parts
from phylojax._search.problem import search_problem
from phylojax.bayes._dating.clades import supported_branches, without_rivals
from phylojax.bayes._topology.distribution import Topology
from phylojax.bayes._topology.moves import Moves

from support.outbreaks import coalesce, collapsed, outbreak
from support.topologies import assert_same_shares, clades, unrooted_trees

NAMES, AGES = list("abcdef"), np.array([0, 0, 0.2, 0.2, 0.5, 0.9])
START = bayes.TimeTree(
    pj.parse_newick("((((a,b),c),d),(e,f));"), dict(zip(NAMES, -AGES, strict=True))
)
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not converged")


@functools.cache
def by_rejection():
    """Coalescent trees with the clade abcd, or else a root inside it; and with the clade ab."""
    rng = np.random.default_rng(0)
    draws = (coalesce(rng, AGES, 2.0) for _ in range(100_000))
    return [
        (parents.astype(np.int32), heights)
        for parents, heights in draws
        if frozenset([0, 1]) in clades(parents, 6)
        and frozenset([4, 5]) in clades(parents, 6, rooted=False)
    ]


@pytest.mark.parametrize("kind", range(3))
@pytest.mark.slow
def test_each_move_alone_keeps_the_constrained_coalescent(kind):
    constraint = Topology(START, [["a", "b"]], [list("abcd")]).constraint
    moves, density = Moves(6, True, 20.0, constraint), bayes.ConstantCoalescent(START, 2.0)

    def step(shape, uniform):
        new, hastings = moves.proposals[kind](shape, uniform[:3])
        gain = density._log_density(new.sizes) - density._log_density(shape.sizes)
        accepts = jnp.log(uniform[3]) < gain + hastings
        return jax.tree.map(lambda a, b: jnp.where(accepts, a, b), new, shape), accepts

    def run(parents, heights, uniforms):
        return jax.lax.scan(step, moves.shape(parents, heights)[0], uniforms)

    parents, heights = map(np.array, zip(*by_rejection(), strict=True))
    uniforms = np.random.default_rng(1).random((len(parents[::2]), 60, 4))
    after, accepts = jax.device_get(jax.jit(jax.vmap(run))(parents[::2], heights[::2], uniforms))
    assert accepts.mean() > 0.02
    found, direct = ([clades(x, 6) for x in own] for own in (after.parents, parents[1::2]))
    assert set(found) <= {clades(x, 6) for x in parents}
    assert_same_shares(found, direct)
    assert stats.ks_2samp(after.sizes.sum(axis=1), heights[1::2].sum(axis=1)).pvalue > 1e-4


@pytest.mark.slow
def test_the_sampler_reaches_every_root_and_resolution_that_is_allowed():
    def model():
        timetree = bayes.sample_topology(START, clades=[["a", "b"]], splits=[list("abcd")])
        numpyro.sample("heights", bayes.ConstantCoalescent(timetree, 2.0))

    found = bayes.mcmc(model, draws=8000, chains=1).posterior.samples
    ours = [clades(x, 6) for x in found["parents"][::5]]
    direct = [clades(x, 6) for x, _ in by_rejection()]
    assert set(ours) == set(direct)
    assert_same_shares(ours, direct)


@pytest.mark.slow
def test_unrooted_trees_with_a_split_are_equally_common():
    start = START.tree.unroot()

    def model():
        tree = bayes.sample_topology(start, clades=[["e", "f"]])
        numpyro.sample("lengths", bayes.CompoundDirichlet(tree))

    draws = bayes.mcmc(model, draws=3000, chains=1, moves=60).posterior.samples["parents"]
    found = [clades(x, 6, rooted=False) for x in draws]
    assert all(frozenset([4, 5]) in x for x in found)
    assert len(set(found)) == len(unrooted_trees("abcde"))
    assert stats.chisquare([found.count(x) for x in set(found)]).pvalue > 1e-3


def test_a_topology_without_a_clade_has_no_density_and_is_no_start():
    prior = Topology(START, [["a", "b"]], [])
    other = pj.Tree(NAMES, [6, 7, 6, 8, 9, 9, 7, 8, 10, 10])
    assert prior.log_prob(np.stack([START.tree.parents, other.parents])).tolist() == [0, -np.inf]
    with pytest.raises(pj.InputError, match=r"no clade of 'a'.*'c'"):
        Topology(START, [["a", "c"]], [])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::phylojax.InputWarning")
def test_date_keeps_supported_and_named_clades_and_samples_the_rest():
    data = outbreak(seed=1, tips=24, sites=1000, rate=0.0004)
    fitted = pj.fit(data.alignment, data.tree, "JC").tree
    supported = pj.split_frequencies([collapsed(fitted)])
    rows = data.alignment.to_dict()
    twins = next(
        frozenset([a, b])
        for a in rows
        for b in rows
        if a < b and rows[a] == rows[b] and len(fitted.clade(fitted.common_ancestor([a, b]))) > 2
    )
    root = bayes.Calibration("root", age=float(data.heights[-1]))
    options = {"monophyletic": [twins], "calibrations": [root], "chains": 1, "warmup": 50}
    found = bayes.date(data.alignment, fitted, data.dates, "JC", draws=200, **options)
    shares = found.topologies.split_frequencies
    assert 3 < len(supported) < 15
    assert [shares[clade] for clade in (*supported, twins)] == [1] * (len(supported) + 1)
    assert sum(0.1 < share < 0.9 for share in shares.values()) > 5
    assert found.posterior["root_height"][:2] == (pytest.approx(data.heights[-1]), 0)
    assert "that the data do not support were sampled" in str(found)


def with_mutations(carriers, missing=""):
    """Each group of tips shares one change. The `missing` tips lack the first of those sites."""
    rows = {x: "".join("G" if x in tips else "A" for tips in carriers) for x in "abcdefgh"}
    rows |= {x: "N" + rows[x][1:] for x in missing}
    return pj.Alignment({name: row + "ACGT" * 250 for name, row in rows.items()})


@pytest.mark.parametrize(
    ("carriers", "missing", "expected"),
    [
        (["ab", "abcde", "gh"], "", ["ab", "abcde", "gh"]),
        (["ab", "be", "abcde", "gh"], "", ["abcde", "gh"]),  # b goes as well with e as with a
        (["ab", "ab", "be", "abcde", "gh"], "", ["ab", "abcde", "gh"]),
        (["ab", "abcde", "gh"], "e", ["abcde", "gh"]),  # e may be of the clade ab
    ],
)
def test_a_branch_with_changes_is_open_if_a_regraft_explains_them_as_well(
    carriers, missing, expected
):
    data = with_mutations(carriers, missing)
    fit = pj.fit(data, pj.parse_newick("((((a,b),c),d),e,((g,h),f));"), "JC")
    tree = fit.tree.root_at_outgroup(["f"])
    changed = supported_branches(tree, functools.partial(pj.Likelihood(data, tree), fit.model))
    kept = without_rivals(
        tree, changed, search_problem(as_parts(data, None), fit.tree, fit.model), fit
    )
    assert len(changed) == 3
    assert sorted("".join(sorted(tree.clade(node))) for node in kept) == expected
