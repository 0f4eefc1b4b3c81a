"""A model for each site, on partitioned data."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support import plain
from support.problems import assert_slope_is_right, random_alignment, random_tree, tips_of

RNG = np.random.default_rng(0)
TREE = random_tree(RNG, 6, polytomies=True)
ALIGNMENT = random_alignment(RNG, TREE.names, 17)
TIPS, PROFILES = tips_of(ALIGNMENT, TREE), RNG.dirichlet(np.full(4, 3), 17)
PARTS = {"a": range(0, 15, 3), "b": range(1, 15, 3), "c": range(2, 15, 3), "d": range(15, 17)}
RATES = {"d": 0.5, "c": 1.0, "b": 2.0, "a": 3.0}
MODELS = {
    "d": pj.Model(pj.BySite(pj.HKY(5.0), frequencies=PROFILES[15:])),
    "c": pj.Model(pj.BySite(pj.HKY(4.0), frequencies=PROFILES[2:15:3])),
    "b": pj.Model(pj.HKY(3.0, PROFILES[1]), pj.Gamma(0.5, 2), 0.2),
    "a": pj.Model(pj.BySite(pj.HKY(2.0), frequencies=PROFILES[:15:3])),
}
LENGTHS = np.asarray(TREE.lengths)
SEPARATE = {name: LENGTHS * RNG.uniform(0.5, 2, len(LENGTHS)) for name in PARTS}


def of_site(site, lengths, kappa, root, *rates):
    matrix = plain.gtr([1, kappa, 1, 1, kappa, 1], root)
    return plain.site_log_likelihoods(TIPS[:, [site]], TREE.parents, lengths, matrix, root, *rates)


def expected(lengths, profiles=PROFILES):
    logs = np.zeros(17)
    for kappa, (name, sites) in enumerate(PARTS.items(), 2):
        for k in sites:
            rest = (PROFILES[1], plain.gamma_rates(0.5, 2), 0.2) if name == "b" else [profiles[k]]
            logs[k] = of_site(k, lengths[name], kappa, *rest)[0]
    return logs


def prepared(engine="auto"):
    return pj.Likelihood(ALIGNMENT, TREE, partitions=PARTS, per_site=True, engine=engine)


@pytest.mark.quick("native")
def test_partitions_with_rates_have_models_by_site_beside_an_ordinary_one(engine):
    def score(rates, lengths, profiles):
        models = MODELS | {"a": pj.BySite(pj.HKY(2.0), frequencies=profiles[:15:3])}
        return likelihood(pj.Partitioned(models, rates), lengths)

    def plainly(rates, lengths, profiles):
        mean = sum(rates[name] * len(sites) for name, sites in PARTS.items()) / 17
        profiles = np.where(np.isin(range(17), PARTS["a"])[:, None], profiles, PROFILES)
        return expected({k: lengths * x / mean for k, x in rates.items()}, profiles).sum()

    likelihood = prepared(engine)
    assert_slope_is_right(score, (RATES, LENGTHS, PROFILES), plainly)


@pytest.mark.slow
def test_separate_lengths_and_given_matrices():
    likelihood, model, logs = prepared(), pj.Partitioned(MODELS), expected(SEPARATE)
    assert_allclose(likelihood.sites(model, SEPARATE), logs, rtol=1e-10)
    given = pj.transition_matrices(model, SEPARATE, likelihood), pj.root_weights(model)
    assert_allclose(likelihood.from_transitions(*given, by_site=True), logs, rtol=1e-10)
    wrong = [x | {"d": x["a"]} for x in given]
    with pytest.raises(pj.InputError, match="site"):
        likelihood.from_transitions(*wrong)
    assert np.isnan(jax.jit(lambda own: own.from_transitions(*wrong))(likelihood))


def test_one_model_by_site_spans_all_partitions():
    likelihood, model = prepared(), pj.BySite(pj.HKY(3.0), frequencies=PROFILES)
    owners = {site: name for name, sites in PARTS.items() for site in sites}
    logs = [of_site(k, SEPARATE[owners[k]], 3, PROFILES[k])[0] for k in range(17)]
    assert_allclose(likelihood.sites(model, SEPARATE), logs, rtol=1e-10)
    given = pj.transition_matrices(model, LENGTHS), pj.root_weights(model)
    logs = [of_site(k, LENGTHS, 3, PROFILES[k])[0] for k in range(17)]
    assert_allclose(likelihood.from_transitions(*given, by_site=True), logs, rtol=1e-10)


@pytest.mark.slow
def test_what_is_summed_over_sites_goes_to_their_own_partition():
    parts = {"a": range(0, 17, 2), "b": range(1, 17, 2)}
    models = {"a": pj.K80(2.0), "b": pj.BySite(pj.F81(), frequencies=PROFILES[1::2])}
    likelihood = pj.Likelihood(ALIGNMENT, TREE, partitions=parts, per_site=True)
    lengths = {name: SEPARATE[name] for name in parts}
    found = pj.branch_derivatives(likelihood, pj.Partitioned(models), lengths).first
    totals = {
        "a": lambda x: sum(of_site(k, x, 2, np.ones(4))[0] for k in parts["a"]),
        "b": lambda x: sum(of_site(k, x, 1, PROFILES[k])[0] for k in parts["b"]),
    }
    for row, (name, x) in zip(found, lengths.items(), strict=True):
        assert_allclose(row @ x, plain.slope(totals[name], x, x), rtol=1e-7)


@pytest.mark.slow
def test_other_alphabets_and_types_of_characters():
    rows = ["0102", "1120", "0211", "1001", "0122", "1010"]
    shapes = pj.Alignment(dict(zip(TREE.names, rows, strict=True)), "morphology")
    data = {"by site": shapes, "dna": ALIGNMENT, "typed": shapes}
    models = {
        "by site": pj.BySite(pj.Mk(3), rates=[1, 2, 3, 4]),
        "dna": pj.Model(pj.K80(3.0), ascertainment=[1, 2, 3, 4]),
        "typed": pj.parse_model("MK", shapes),
    }
    total = sum(pj.log_likelihood(data[name], TREE, model) for name, model in models.items())
    assert_allclose(pj.log_likelihood(data, TREE, models), total, rtol=1e-10)


@pytest.mark.slow
def test_a_fit_with_separate_lengths_is_that_of_each_partition_and_a_search_is_no_worse():
    profiles = np.random.default_rng(1).dirichlet(np.full(4, 3), 150)
    by_site = pj.fix(pj.Model(pj.BySite(pj.HKY(4.0), frequencies=profiles)), "frequencies")
    models = {"a": by_site, "b": pj.Model(pj.K80(2.0))}
    data = pj.simulate(TREE, pj.Partitioned(models), 150, seed=0).alignment
    alone = {name: pj.fit(data[name], TREE, model) for name, model in models.items()}
    best = pj.fit(data, TREE, models, branch_lengths="separate")
    assert_allclose(best.log_likelihood, sum(x.log_likelihood for x in alone.values()), atol=1e-3)
    found = pj.search(data, models, branch_lengths="separate", effort=0.1)
    assert found.log_likelihood > best.log_likelihood - 1e-3


@pytest.mark.slow
def test_each_site_of_a_partition_is_drawn_from_its_own_model():
    profiles = np.eye(4) + 1e-12
    orders = {"a": [0, 1, 2, 3], "b": [3, 3, 1]}
    model = pj.Partitioned(
        {k: pj.BySite(pj.F81(), frequencies=profiles[x]) for k, x in orders.items()}
    )
    drawn = pj.simulate(TREE, model, lengths=0 * LENGTHS, seed=0).alignment
    assert [set(x.to_dict().values()) for x in drawn.values()] == [{"ACGT"}, {"TTC"}]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"d": MODELS["a"]}, "'d' has 5 sites, but the partition has 2"),
        ({"b": pj.Model(pj.JC(), ascertainment=[1, 2, 3, 4])}, "ascertainment"),
    ],
)
def test_what_cannot_be_scored_is_explained(changed, message):
    with pytest.raises(pj.InputError, match=message):
        pj.log_likelihood(ALIGNMENT, TREE, MODELS | changed, partitions=PARTS)
