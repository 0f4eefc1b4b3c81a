"""Many families in one call, and compiled code that genes share."""

import contextlib
import pickle

import jax
import numpy as np
import numpyro
import pytest
from numpy.testing import assert_allclose
from numpyro.infer.util import log_density

import phylojax as pj

from support import plain
from support.problems import assert_slope_is_right, random_problem, tips_of

SIZES = [(5, 30), (11, 8), (2, 3), (7, 1300)]


def families(states=4, sizes=SIZES):
    problems = [random_problem(k, *size, states, polytomies=True) for k, size in enumerate(sizes)]
    return problems, [x.alignment for x in problems], [x.tree for x in problems]


def under_k80(problem, kappa, lengths, emission=None):
    tips, tree = tips_of(problem.alignment, problem.tree), problem.tree
    rates = plain.gtr([1, kappa, 1, 1, kappa, 1], np.ones(4))
    tips = tips if emission is None else tips @ emission.T
    return plain.site_log_likelihoods(
        tips, tree.parents, lengths[: len(tree.parents)], rates, np.ones(4)
    )


@contextlib.contextmanager
def compilations():
    def listener(event, *_, **__):
        seen.extend([event] * event.endswith("backend_compile_duration"))

    seen = []
    jax.monitoring.register_event_duration_secs_listener(listener)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listener)


@pytest.mark.parametrize("per_site", [False, True])
@pytest.mark.quick("native-False")
def test_a_model_for_each_family_beside_plain_pruning(engine, per_site):
    problems, *data = families()
    batch = pj.LikelihoodBatch(*data, engine=engine, per_site=per_site)
    factors = np.array([1.0, -2, 3, 0.5])

    def score(kappas, lengths, emission):
        models = jax.vmap(lambda x: pj.Model(pj.K80(x), emission=emission))(kappas)
        return batch(models, lengths) @ factors

    def expected(kappas, lengths, emission):
        each = zip(problems, kappas, lengths, strict=True)
        return [under_k80(*x, emission).sum() for x in each] @ factors

    emission = np.random.default_rng(0).random((4, 4))
    assert_slope_is_right(score, (np.arange(2.0, 6), batch.lengths, emission), expected)


def test_takes_share_their_compiled_code():
    problems, *data = families(20, [(6, 20), (4, 50), (9, 10)])
    batch, x = pj.LikelihoodBatch(*data), problems[0].x
    model, rest = problems[0].arguments(x)[0], problems[0].split(x)[1:]
    expected = np.array([y.expected(np.hstack([y.tree.lengths, *rest])) for y in problems])
    score = jax.jit(lambda some: some(model, some.lengths))
    assert_allclose(score(batch.take([2, 0])), expected[[2, 0]], rtol=1e-11)
    with compilations() as seen:
        some = pickle.loads(pickle.dumps(batch.take([0, 1, 1]).take([2, 1])))
        assert_allclose(score(some), expected[[1, 1]], rtol=1e-11)
    assert not seen
    assert [tree.newick() for tree in some.trees] == [data[1][1].newick()] * 2


@pytest.mark.slow
def test_profiles_for_each_site_with_rates(engine):
    problems, *data = families(sizes=[(4, 5), (6, 3), (3, 7)])
    batch, rng = pj.LikelihoodBatch(*data, per_site=True, engine=engine), np.random.default_rng(0)

    def model(profiles, rates):
        return pj.Model(pj.BySite(pj.F81(), frequencies=profiles, rates=rates))

    def expected(profiles, rates, lengths):
        total = 0
        for x, own, speeds, times in zip(problems, profiles, rates, lengths, strict=True):
            tips, count = tips_of(x.alignment, x.tree), x.alignment.n_sites
            for k in range(count):
                scaled = times[: len(x.tree.parents)] * speeds[k] / speeds[:count].mean()
                matrix = plain.gtr(np.ones(6), own[k])
                total += plain.site_log_likelihoods(
                    tips[:, [k]], x.tree.parents, scaled, matrix, own[k]
                )[0]
        return total

    point = rng.random((3, 7, 4)) + 0.1, rng.random((3, 7)) + 0.1, batch.lengths
    assert_slope_is_right(lambda p, r, x: batch(jax.vmap(model)(p, r), x).sum(), point, expected)


@pytest.mark.slow
def test_lists_weights_tips_sites_and_second_derivatives():
    problems, alignments, trees = families(sizes=SIZES[:3])
    batch, rng = pj.LikelihoodBatch(alignments, trees, per_site=True), np.random.default_rng(0)
    lengths, kappas = [tree.lengths for tree in trees], [1.0, 3.0, 4.0]
    models = [pj.JC(), pj.K80(3.0), pj.K80(4.0)]
    expected = [under_k80(*x) for x in zip(problems, kappas, lengths, strict=True)]
    assert_allclose(batch.sites(models, lengths)[batch.has_site], np.hstack(expected), rtol=1e-11)
    tips, weights = (
        [2 * tips_of(x.alignment, x.tree) for x in problems],
        [rng.random(len(x)) for x in expected],
    )
    totals = [(x + len(p) * np.log(2)) @ w for x, p, w in zip(expected, tips, weights, strict=True)]
    assert_allclose(batch(models, lengths, weights=weights, tips=tips), totals, rtol=1e-11)
    batch = pj.LikelihoodBatch(alignments, trees)
    slope = jax.grad(lambda kappa: batch(pj.K80(kappa), batch.lengths).sum())
    assert_slope_is_right(slope, (3.0,))


@pytest.mark.slow
def test_families_stand_in_a_subsampled_plate():
    problems, alignments, trees = families(sizes=SIZES[:3])
    batch = pj.LikelihoodBatch(alignments, trees)

    def program(batch, observed=None):
        with numpyro.plate("genes", 3, subsample_size=2) as chosen:
            kappa, some = (
                numpyro.sample("kappa", numpyro.distributions.Uniform(0, 10)),
                batch.take(chosen),
            )
            phylo = pj.bayes.Phylo(some, jax.vmap(pj.K80)(kappa), some.lengths)
            numpyro.sample("data", phylo, obs=some)

    values = {"genes": np.array([2, 0]), "kappa": np.array([3.0, 5.0])}
    found = jax.jit(lambda batch, x: log_density(program, (batch,), {}, x)[0])(batch, values)
    each = [
        under_k80(problems[k], x, trees[k].lengths).sum()
        for k, x in zip(*values.values(), strict=True)
    ]
    assert_allclose(found, 1.5 * (sum(each) + 2 * np.log(0.1)), rtol=1e-11)
    phylo = pj.bayes.Phylo(batch.take([2]), pj.K80(3.0), batch.lengths[2:])
    (drawn,) = (simulated := phylo.sample(jax.random.key(0))).values()
    assert_allclose(phylo.log_prob(simulated), pj.log_likelihood(drawn, trees[2], pj.K80(3.0)))


def test_bad_batches_are_refused():
    _, alignments, trees = families(sizes=SIZES[:3])
    batch, protein = pj.LikelihoodBatch(alignments, trees), families(20, SIZES[:1])[1]
    for call, message in [
        (lambda: pj.LikelihoodBatch(alignments, trees[:2]), "as many trees"),
        (lambda: pj.LikelihoodBatch(alignments, trees[::-1]), "Family 0: The taxa differ"),
        (lambda: pj.LikelihoodBatch([alignments[0], *protein], trees[:1] * 2), "one alphabet"),
        (lambda: batch.take([3]), "from 0 to 2"),
        (lambda: batch(pj.JC(), batch.lengths[:2]), "family: 3"),
        (lambda: batch(pj.JC(), -batch.lengths), "not negative"),
        (lambda: batch(pj.JC(), [x.lengths for x in trees[::-1]]), "Family 0: The branch lengths"),
        (lambda: batch([pj.JC()] * 2, batch.lengths), "2 models for 3 families"),
        (lambda: batch(pj.Empirical("LG"), batch.lengths), "20 states"),
    ]:
        with pytest.raises(pj.InputError, match=message):
            call()


def test_taxon_names_are_no_part_of_a_compiled_program(primates):
    alignment, tree = primates
    swapped = dict(zip(tree.names, tree.names[::-1], strict=True))
    first, second = (
        pj.Likelihood(*primates),
        pj.Likelihood(alignment.rename(swapped), tree.rename(swapped)),
    )
    longer = {name: f"{name} of another study" for name in tree.names}
    third = pj.Likelihood(alignment.rename(longer), tree.rename(longer))
    score = jax.jit(lambda x: (x.with_tree(tree)(pj.JC(), tree.lengths), x))
    assert_allclose(score(first)[0], pj.log_likelihood(*primates, pj.JC()), rtol=1e-12)
    with compilations() as seen:
        (value, returned), (unmatched, _) = score(second), score(third)
    assert not seen
    assert returned.taxa == tree.names[::-1]
    assert np.isnan(unmatched)
    assert_allclose(value, pj.log_likelihood(alignment.rename(swapped), tree, pj.JC()), rtol=1e-12)


def test_fits_of_different_genes_share_their_compiled_code():
    problems = families(sizes=[(6, 50), (23, 400), (11, 90), (40, 200)])[0]
    pj.fit(problems[0].alignment, problems[0].tree, "HKY+G4")
    with compilations() as seen:
        results = [pj.fit(x.alignment, x.tree, "HKY+G4") for x in problems[1:]]
    assert not seen
    for problem, result in zip(problems[1:], results, strict=True):
        kappa, frequencies, shape = result.parameters.values()
        rates = [1, kappa, 1, 1, kappa, 1]
        x = np.hstack([result.lengths, rates, frequencies, shape, 0])
        assert_allclose(result.log_likelihood, problem.expected(x), rtol=1e-11)


def test_a_family_is_not_scored_with_the_lengths_of_another():
    problems, alignments, trees = families(sizes=SIZES[:3])
    batch = pj.LikelihoodBatch(alignments, trees)
    phylo, swapped = pj.bayes.Phylo(batch, pj.K80(2.0), batch.lengths), batch.take([0, 2, 1])
    with pytest.raises(pj.InputError, match="Family 1 of the observation has 2 branches"):
        phylo.log_prob(swapped)
    first = under_k80(problems[0], 2.0, trees[0].lengths).sum()
    assert_allclose(jax.jit(phylo.log_prob)(swapped), [first, np.nan, np.nan])
