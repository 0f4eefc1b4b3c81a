"""Posteriors, ancestors and branch statistics, beside enumeration and closed forms."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._likelihood import partials

from support import plain
from support.problems import random_alignment, random_tree, tips_of

RNG = np.random.default_rng(3)
TREE = pj.parse_newick("((t0:0.3,t1:0.1,t2:0):0.2,(t3:0.4,(t4:0.2,t5:0.7):0.1):0.3 #1);")
ALIGNMENT = random_alignment(RNG, TREE.names, 40)
RATES, ROOT = RNG.gamma(2, 1, (2, 4, 4)), np.array([0.1, 0.2, 0.3, 0.4])


class Given(pj.AbstractSubstitution):
    rates: jax.Array
    frequencies: jax.Array

    def rate_matrix(self):
        return self.rates


MODEL = pj.Model(pj.ByBranch(Given(RATES[0], ROOT), rates=RATES), pj.Gamma(0.5, 3), 0.2)
GENERATORS = np.array([plain.scaled(x, ROOT) for x in RATES])[TREE.marks]
SPEEDS = np.array([*plain.gamma_rates(0.5, 3) / 0.8, 0])
CLASSES = [(GENERATORS * speed, ROOT * (0.8 / 3 if speed else 0.2)) for speed in SPEEDS]
ASSIGNED, CHANCES = plain.histories(tips_of(ALIGNMENT, TREE), TREE, CLASSES)
POSTERIOR = CHANCES / CHANCES.sum(axis=(0, 1))


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(partials, "_CELLS_AT_ONCE", 1500)


@pytest.mark.parametrize("per_site", [False, True])
@pytest.mark.quick("native-False|jax-True")
def test_ancestral_states_are_those_found_by_enumeration(engine, per_site):
    likelihood = pj.Likelihood(ALIGNMENT, TREE, engine=engine, per_site=per_site)
    found = pj.ancestral_states(likelihood, MODEL, TREE.lengths, joint=True)
    expected = np.einsum("aks,anx->nsx", POSTERIOR, np.eye(4)[ASSIGNED])
    assert_allclose(found.probabilities, expected, rtol=1e-9, atol=1e-14)
    best = POSTERIOR.max(axis=1)
    assert_allclose(found.joint_probabilities, best.max(axis=0), rtol=1e-9)
    assert np.array_equal(found.states, ASSIGNED[best.argmax(axis=0)].T)
    marginal = pj.ancestral_states(likelihood, MODEL, TREE.lengths)
    assert marginal.to_dict()[9] == "".join("ACGT"[k] for k in expected[-1].argmax(axis=1))


def test_site_rates_are_those_found_by_enumeration(engine):
    found = pj.site_posteriors(pj.Likelihood(ALIGNMENT, TREE, engine=engine), MODEL, TREE.lengths)
    classes = POSTERIOR.sum(axis=0).T
    assert_allclose(found.log_likelihoods, np.log(CHANCES.sum(axis=(0, 1))), rtol=1e-10)
    assert_allclose(found.categories, classes[:, :3], rtol=1e-9)
    assert_allclose(found.invariant, classes[:, 3], rtol=1e-9)
    assert_allclose(found.rates, classes @ SPEEDS, rtol=1e-9)


@pytest.mark.parametrize("per_site", [False, True])
@pytest.mark.quick("native")
def test_counts_are_the_derivatives_of_a_likelihood_that_weighs_each_change(engine, per_site):
    likelihood = pj.Likelihood(ALIGNMENT, TREE, engine=engine, per_site=per_site)
    found, tips = pj.substitution_counts(likelihood, MODEL, TREE.lengths), tips_of(ALIGNMENT, TREE)
    weights = RNG.random(found.shape) * (1 - np.eye(4))

    def weighed(x):
        return plain.mixture(
            tips, TREE, [(q * (1 + x * weights), root) for q, root in CLASSES]
        ).sum()

    assert_allclose((found * weights).sum(), plain.slope(weighed, 0, 1), rtol=1e-8)
    assert not found[2].any()
    assert not np.einsum("bii->b", found).any()


def test_a_codon_that_differs_at_three_places_on_a_short_branch_counts_three_changes():
    alignment, tree = (
        pj.Alignment({"a": "AAA", "b": "CCC"}, "codon"),
        pj.parse_newick("(a:0,b:1e-6);"),
    )
    counts = pj.substitution_counts(pj.Likelihood(alignment, tree), pj.GY94(), tree.lengths)
    assert_allclose(counts.sum(axis=(1, 2)), [0, 3], atol=1e-4)


@pytest.mark.quick("native")
@pytest.mark.long("jax")
def test_branch_derivatives_are_the_gradient_and_the_hessians_diagonal(engine):
    rows = ["0110", "1100", "0011", "1?01", "0000", "1111"]
    binary = pj.Alignment(dict(zip(TREE.names, rows, strict=True)))
    models = {"dna": MODEL} | {
        str(kind): pj.Model(pj.GTR([1], [1, 3]), ascertainment=kind)
        for kind in ("lewis", 9, (2, 5))
    }
    likelihood = pj.Likelihood(
        dict.fromkeys(models, binary) | {"dna": ALIGNMENT}, TREE, engine=engine
    )
    model, lengths = pj.Partitioned(models, [1, 2, 3, 4]), TREE.lengths + 0.01
    first, second = pj.branch_derivatives(likelihood, model, lengths)
    slope = jax.jit(jax.grad(lambda x: likelihood(model, x)))
    assert_allclose(first, slope(lengths), rtol=1e-9)
    diagonal = [plain.slope(slope, lengths, along, 1e-5) @ along for along in np.eye(len(lengths))]
    assert_allclose(second, diagonal, rtol=1e-6)
    separate = pj.branch_derivatives(likelihood, model, dict.fromkeys(models, lengths))
    assert_allclose(separate.second.sum(axis=0), second, rtol=1e-10)


@pytest.mark.slow
def test_with_partitions_each_site_has_its_parts_results():
    tree = random_tree(RNG, 5)
    data = {
        "dna": random_alignment(RNG, tree.names, 9),
        "amino": random_alignment(RNG, tree.names, 4, 20),
    }
    model = pj.Partitioned({"dna": pj.Model(pj.K80(), pj.Gamma()), "amino": pj.Empirical()})
    whole = pj.Likelihood(data, tree), model, tree.lengths
    alone = [(pj.Likelihood(data[name], tree), model[name], tree.lengths) for name in data]
    sequences = [pj.ancestral_states(*x).to_dict()[8] for x in alone]
    assert pj.ancestral_states(*whole).to_dict()[8] == "".join(sequences)
    rates = np.hstack([pj.site_posteriors(*x).rates for x in alone])
    assert_allclose(pj.site_posteriors(*whole).rates, rates, rtol=1e-10)
    assert_allclose(
        pj.substitution_counts(*whole)["amino"], pj.substitution_counts(*alone[1]), rtol=1e-9
    )


def test_they_work_under_jit_and_vmap(engine):
    likelihood = pj.Likelihood(ALIGNMENT, TREE, engine=engine)

    def root(kappa, likelihood):
        return pj.ancestral_states(likelihood, pj.K80(kappa), TREE.lengths).probabilities[-1, 0, 0]

    found = jax.jit(jax.vmap(root, (0, None)))(np.array([2.0, 5.0, -1.0]), likelihood)
    assert_allclose(found, [root(2.0, likelihood), root(5.0, likelihood), np.nan], rtol=1e-12)


def test_the_ancestors_of_a_trait_are_labels():
    places = dict(
        zip(
            TREE.names,
            ["Peru", "Peru", None, "New Zealand", "New Zealand", {"Peru", "Fiji"}],
            strict=True,
        )
    )
    likelihood = pj.Likelihood(pj.Alignment.from_traits(places), TREE)
    found = pj.ancestral_states(likelihood, pj.Mk(3), TREE.lengths).to_dict()
    assert (found[6], found[8]) == ("Peru", "New Zealand")
