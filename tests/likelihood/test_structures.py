"""Mixtures, and models that differ among branches or sites."""

import equinox as eqx
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._engine.jax import engine as jax_engine

from support import plain
from support.problems import assert_gradient_is_right, random_alignment, random_tree, tips_of

RNG = np.random.default_rng(0)
TREE = random_tree(RNG, 6, polytomies=True)
ALIGNMENT = random_alignment(RNG, TREE.names, 20)
TIPS, EQUAL = tips_of(ALIGNMENT, TREE), np.full(4, 0.25)
PROFILES = RNG.dirichlet(np.full(4, 3), 20)
MARKED = TREE.with_marks(np.arange(len(TREE.parents)) % 3)


def hky(kappa, frequencies):
    return plain.scaled(plain.gtr([1, kappa, 1, 1, kappa, 1], frequencies), frequencies)


def test_a_mixture_of_unlike_models_with_rates_gamma_and_invariant_sites(engine):
    members = [pj.HKY(4.0, PROFILES[0]), pj.JC(), pj.HKY(9.0, PROFILES[1])]
    mixture = pj.Mixture(members, [2, 3, 5], rates=[1, 2, 4], shared=["kappa"])
    model = pj.Model(mixture, pj.Gamma(0.7, 2), 0.2)
    weights, roots = np.array([0.2, 0.3, 0.5]), np.array([PROFILES[0], EQUAL, PROFILES[1]])
    speeds = np.array([1, 2, 4]) / 2.8 / 0.8
    classes = [
        (hky(kappa, root) * speed * rate, root * weight * 0.4)
        for kappa, root, speed, weight in zip([4, 1, 4], roots, speeds, weights, strict=True)
        for rate in plain.gamma_rates(0.7, 2)
    ]
    expected = plain.mixture(TIPS, TREE, [*classes, (np.zeros((4, 4)), 0.2 * weights @ roots)])
    likelihood = pj.Likelihood(ALIGNMENT, TREE, engine=engine)
    assert_allclose(likelihood.sites(model, TREE.lengths), expected, rtol=1e-10, atol=1e-12)
    assert [type(member) for member in mixture.models] == [pj.HKY, pj.JC, pj.HKY]
    assert_gradient_is_right(likelihood, model, TREE.lengths)


def test_a_mixture_of_profiles_stores_what_they_have_in_common_once():
    mixture = pj.Mixture(pj.HKY(3.0), frequencies=PROFILES[:3])
    shapes = {name: x.shape for name, x in pj.unconstrain(mixture)[0].items()}
    assert shapes == {"kappa": (), "frequencies": (3, 3), "weights": (2,)}
    expected = plain.mixture(TIPS, TREE, [(hky(3, root), root / 3) for root in PROFILES[:3]])
    assert_allclose(pj.log_likelihood(ALIGNMENT, TREE, mixture), expected.sum(), rtol=1e-10)


def test_general_mixtures_can_be_codemls_models(lysozyme):
    alignment, tree, _ = lysozyme
    tree, codons = (
        tree.with_lengths(np.full(11, 0.05)),
        pj.parse_model("M0", alignment).substitution,
    )
    pairs = [[0.2, 0.2], [1, 1], [0.2, 3], [1, 3]]
    ours = pj.Mixture(codons, [6, 3, 1], omega=[0.2, 1, 3], shared_scale=True)
    nested = pj.Mixture(
        [pj.ByBranch(codons, omega=x) for x in pairs], [18, 9, 2, 1], shared_scale=True
    )
    for general, named in [(ours, pj.M2a(codons)), (nested, pj.BranchSite(codons))]:
        values = [pj.log_likelihood(alignment, tree, model) for model in (general, named)]
        assert_allclose(*values, rtol=1e-12)


@pytest.mark.quick("native")
def test_each_branch_follows_the_model_of_its_mark(engine):
    model = pj.ByBranch([pj.HKY(2.0, PROFILES[0]), pj.K80(5.0), pj.HKY(9.0, PROFILES[1])])
    generators = np.array([hky(2, PROFILES[0]), hky(5, EQUAL), hky(9, PROFILES[1])])
    expected = plain.mixture(TIPS, TREE, [(generators[MARKED.marks], PROFILES[0])])
    likelihood = pj.Likelihood(ALIGNMENT, MARKED, engine=engine)
    assert_allclose(likelihood(model, TREE.lengths), expected.sum(), rtol=1e-10)
    assert_gradient_is_right(likelihood, model, TREE.lengths)
    unmarked = pj.Likelihood(ALIGNMENT, TREE, engine=engine)
    assert likelihood(pj.JC(), TREE.lengths) == unmarked(pj.JC(), TREE.lengths)
    moved = jax.jit(lambda tree: unmarked.with_tree(tree)(model, tree.lengths))(MARKED)
    assert_allclose(moved, expected.sum(), rtol=1e-10)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.quick("native-True|jax-False")
def test_each_site_follows_its_own_model(engine, streamed, monkeypatch):
    if streamed:
        monkeypatch.setattr(jax_engine, "_MATRIX_CELLS_AT_ONCE", 0)
        jax.clear_caches()
    rates = np.linspace(0.5, 2, 20)
    model = pj.Model(pj.BySite(pj.HKY(3.0), frequencies=PROFILES, rates=rates), pj.Gamma(0.5, 2))
    expected = [
        plain.mixture(
            TIPS[:, [k]],
            TREE,
            [(hky(3, root) * rate * x, root / 2) for x in plain.gamma_rates(0.5, 2)],
        )
        for k, (root, rate) in enumerate(zip(PROFILES, rates / rates.mean(), strict=True))
    ]
    likelihood = pj.Likelihood(ALIGNMENT, TREE, per_site=True, engine=engine)
    assert_allclose(
        likelihood.sites(model, TREE.lengths), np.ravel(expected), rtol=1e-10, atol=1e-12
    )
    assert_gradient_is_right(likelihood, model, TREE.lengths)
    if streamed:  # second derivatives take that way on both engines
        slope = jax.jit(jax.grad(lambda x: likelihood(model, x)))
        bend = jax.jvp(slope, (TREE.lengths,), (TREE.lengths,))[1]
        assert_allclose(bend, plain.slope(slope, TREE.lengths, TREE.lengths), rtol=1e-6, atol=1e-8)
    ordinary = pj.log_likelihood(ALIGNMENT, TREE, pj.K80())
    assert_allclose(likelihood(pj.K80(), TREE.lengths), ordinary, rtol=1e-12)


def test_listed_models_of_sites_can_share_a_parameter():
    listed = pj.BySite([pj.HKY(3.0 + k, own) for k, own in enumerate(PROFILES)], shared=["kappa"])
    assert pj.unconstrain(listed)[0]["kappa"].shape == ()
    expected = [plain.mixture(TIPS[:, [k]], TREE, [(hky(3, x), x)]) for k, x in enumerate(PROFILES)]
    assert_allclose(pj.log_likelihood(ALIGNMENT, TREE, listed), np.sum(expected), rtol=1e-10)


def test_a_network_that_predicts_profiles_is_trained_through_the_likelihood():
    likelihood = pj.Likelihood(ALIGNMENT, TREE, per_site=True)

    @eqx.filter_jit
    @eqx.filter_value_and_grad
    def score(network):
        profiles = jax.nn.softmax(jax.vmap(network)(TIPS.mean(axis=0)))
        return likelihood(pj.BySite(pj.F81(), frequencies=profiles), TREE.lengths)

    network = eqx.nn.Linear(4, 4, key=jax.random.key(0))
    before, slopes = score(network)
    after, _ = score(jax.tree.map(lambda x, slope: x + 1e-5 * slope, network, slopes))
    squares = sum((leaf**2).sum() for leaf in jax.tree.leaves(slopes))
    assert_allclose(after - before, 1e-5 * squares, rtol=1e-3)


BY_SITE = pj.BySite(pj.F81(), frequencies=PROFILES[:5])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: pj.Mixture(pj.HKY()), "parameters that vary"),
        (lambda: pj.Mixture(pj.HKY(), kapa=[1, 2]), "Did you mean 'kappa'"),
        (lambda: pj.Mixture(pj.HKY(), kappa=[1, -2]), "not negative"),
        (lambda: pj.Mixture(pj.HKY(), frequencies=[1, 1, 1, 1]), r"shape \(n, 4\)"),
        (lambda: pj.Mixture([pj.JC(), pj.JC()], [1, 1, 1]), r"shape \(2,\)"),
        (lambda: pj.Mixture([pj.JC(), "HKY"]), "substitution model"),
        (lambda: pj.Mixture([BY_SITE]), "outermost"),
        (
            lambda: pj.log_likelihood(ALIGNMENT, TREE, pj.Mixture([pj.JC(), pj.Mk(3)])),
            "one number of states",
        ),
        (
            lambda: pj.log_likelihood(ALIGNMENT, TREE, pj.ByBranch(pj.K80(), kappa=[1, 2])),
            "has no marks",
        ),
        (
            lambda: pj.log_likelihood(ALIGNMENT, MARKED, pj.ByBranch(pj.K80(), kappa=[1, 2])),
            "up to #2",
        ),
        (lambda: pj.Likelihood(ALIGNMENT, TREE)(BY_SITE, TREE.lengths), "per_site=True"),
        (lambda: pj.log_likelihood(ALIGNMENT, TREE, BY_SITE), "5 sites, but the alignment has 20"),
    ],
)
def test_bad_structures_are_explained(make, message):
    with pytest.raises(pj.InputError, match=message):
        make()
