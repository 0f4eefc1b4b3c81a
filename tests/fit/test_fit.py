import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

BEST = -5711.938405  # PAML 4.9j's baseml, for HKY+FO+G4 on the primates


@pytest.fixture(scope="module")
def fitted(primates):
    return pj.fit(*primates, "HKY+FO+G4", standard_errors=True)


def test_the_estimates_are_iq_trees(primates, fitted):
    assert fitted.converged
    assert abs(fitted.log_likelihood - BEST) < 1e-3
    assert_allclose(fitted.parameters["kappa"], 12.685, rtol=0.01)
    assert_allclose(fitted.parameters["shape"], 0.3637, rtol=0.01)
    assert_allclose(fitted.parameters["frequencies"], [0.3636, 0.3199, 0.0816, 0.2350], atol=1e-3)
    assert fitted.n_parameters == 21 + 1 + 3 + 1
    again = pj.log_likelihood(primates[0], pj.parse_newick(fitted.tree.newick()), fitted.model)
    assert_allclose(again, fitted.log_likelihood, rtol=1e-12)


@pytest.mark.parametrize(
    "start", ["none", "zeros", "years", "one zero", "one saturated", "negative"]
)
def test_any_starting_lengths_reach_the_same_optimum(primates, start):
    alignment, tree = primates
    lengths = {
        "none": tree.lengths * np.nan,
        "zeros": tree.lengths * 0,
        "years": tree.lengths * 6e7,
        "one zero": tree.lengths.at[15].set(0),
        "one saturated": tree.lengths.at[3].set(500),
        "negative": tree.lengths.at[3].set(-0.1),
    }[start]
    result = pj.fit(alignment, tree.with_lengths(lengths), "HKY+FO+G4")
    assert result.converged
    assert abs(result.log_likelihood - BEST) < 1e-3


@pytest.mark.parametrize(
    ("kappa", "frequencies", "shape"),
    [
        (0, [1, 1, 1, 1], 1),
        (1e5, [1, 1, 1, 1], 1e8),
        (2, [1, 1e-12, 1, 1], 1e-6),
        (2, [1, 1, 1, 1e-9], 500),
    ],
)
def test_extreme_starting_parameters_reach_the_same_optimum(primates, kappa, frequencies, shape):
    result = pj.fit(*primates, pj.Model(pj.HKY(kappa, frequencies), pj.Gamma(shape)))
    assert result.converged
    assert abs(result.log_likelihood - BEST) < 1e-3


@pytest.mark.parametrize(
    ("exchangeabilities", "shape"),
    [([1, 1, 1, 1, 1, 0], 1), ([0, 1, 0, 0, 1, 0], 1), ([1] * 5 + [1e-9], 0.02), ([1] * 6, 0.01)],
)
def test_extreme_exchangeabilities_reach_the_same_optimum(primates, exchangeabilities, shape):
    result = pj.fit(*primates, pj.Model(pj.GTR(exchangeabilities), pj.Gamma(shape)))
    assert result.converged
    assert abs(result.log_likelihood - -5708.9225) < 1e-3  # PAML 4.9j's baseml


def test_a_proportion_that_starts_at_zero_leaves_it(primates):
    values = [pj.fit(*primates, pj.Model(pj.JC(), invariant=p)).log_likelihood for p in (0, 0.3)]
    assert np.ptp(values) < 1e-3


def test_a_distance_and_its_standard_error_match_the_closed_form():
    alignment = pj.Alignment({"a": "A" * 400, "b": "A" * 320 + "C" * 80})
    tree = pj.parse_newick("(a:0,b:1);")
    result = pj.fit(
        alignment, tree, "JC", fix_lengths=[True, False], standard_errors=True, tolerance=1e-8
    )
    p = 0.2
    assert_allclose(result.tree.lengths, [0, -0.75 * np.log(1 - p / 0.75)], rtol=1e-5)
    error = np.sqrt(p * (1 - p) / 400) / (1 - p / 0.75)
    assert_allclose(result.standard_errors["lengths"], [np.nan, error], rtol=1e-4)


def test_standard_errors_of_frequencies_are_the_multinomials():
    alignment = pj.Alignment(dict.fromkeys("ab", "A" * 10 + "C" * 20 + "G" * 30 + "T" * 40))
    result = pj.fit(alignment, pj.parse_newick("(a,b);"), "F81+FO", standard_errors=True)
    f = np.array([0.1, 0.2, 0.3, 0.4])
    assert result.tree.lengths.tolist() == [0, 0]
    assert np.isnan(result.standard_errors["lengths"]).all()
    assert_allclose(result.standard_errors["frequencies"], np.sqrt(f * (1 - f) / 100), rtol=1e-3)


def test_a_standard_error_gives_the_curvature_of_the_profile_likelihood(primates, fitted):
    shape, step = fitted.parameters["shape"], 0.1 * fitted.standard_errors["shape"]
    profile = [
        pj.fit(*primates, f"HKY+FO+G4{{{shape + k * step}}}", tolerance=1e-7).log_likelihood
        for k in (-1, 0, 1)
    ]
    assert_allclose(profile[0] - 2 * profile[1] + profile[2], -0.01, rtol=0.01)


def test_the_two_branches_at_a_root_count_once_and_have_the_error_of_their_sum():
    alignment = pj.Alignment({"a": "A" * 400, "b": "A" * 320 + "C" * 80})
    result = pj.fit(alignment, pj.parse_newick("(a,b);"), "JC", standard_errors=True)
    assert result.n_parameters == 1
    error = np.sqrt(0.2 * 0.8 / 400) / (1 - 0.2 / 0.75)
    assert_allclose(result.standard_errors["lengths"], [error, error], rtol=1e-3)


def test_fixed_parameters_stay_as_they_are_and_stay_marked(primates):
    model = pj.fix(pj.Model(pj.HKY(3.0, [3, 3, 1, 3]), pj.Gamma()), "kappa", "frequencies")
    result = pj.fit(*primates, model)
    assert (result.parameters["kappa"], result.parameters["frequencies"].tolist()) == (
        3,
        [3, 3, 1, 3],
    )
    assert list(pj.unconstrain(result.model)[0]) == ["shape"]
    spelled = pj.fit(*primates, "HKY{3}+F{0.3,0.3,0.1,0.3}+G4")
    assert_allclose(result.log_likelihood, spelled.log_likelihood, atol=1e-4)


def test_fixed_lengths_stay_as_they_are(primates):
    result = pj.fit(*primates, "K80", fix_lengths=True)
    assert result.tree.newick() == primates[1].newick()
    nearby = [
        pj.log_likelihood(*primates, pj.K80(k * result.parameters["kappa"])) for k in (0.99, 1.01)
    ]
    assert max(nearby) < result.log_likelihood
    nothing_free = pj.fit(*primates, "JC", fix_lengths=True, standard_errors=True)
    assert (nothing_free.n_parameters, nothing_free.converged) == (0, True)
    assert_allclose(nothing_free.log_likelihood, -6738.2399, atol=1e-3)  # IQ-TREE 2.0.7


@pytest.mark.parametrize(
    "rows",
    [
        ["ACGT"] * 3,
        ["ACGT", "ACGA", "----"],
        ["A", "C", "G"],
        ["--"] * 3,
        ["AAAA", "AAAC", "AACC"],
        ["AA"] * 3,
    ],
    ids=str,
)
def test_degenerate_data_still_converge(rows):
    alignment = pj.Alignment(dict(zip("abc", rows, strict=True)))
    result = pj.fit(alignment, pj.parse_newick("(a,b,c);"), "HKY+I+G4")
    assert result.converged
    assert np.isfinite([result.log_likelihood, *result.tree.lengths]).all()


def test_stopping_early_is_reported(primates):
    with pytest.warns(RuntimeWarning, match="did not converge.*max_iterations=3"):
        result = pj.fit(*primates, "HKY+FO+G4", max_iterations=3)
    assert not result.converged
    assert "did not converge" in str(result)


def test_bad_requests_are_explained(primates):
    alignment, tree = primates
    with pytest.raises(pj.InputError, match="no branch lengths"):
        pj.fit(alignment, tree.with_lengths(tree.lengths * np.nan), "JC", fix_lengths=True)
    with pytest.raises(pj.InputError, match="zero or undefined"):
        pj.fit(alignment, tree.with_lengths(tree.lengths * 0), "K80", fix_lengths=True)
    with pytest.raises(pj.InputError, match="max_iterations"):
        pj.fit(alignment, tree, "JC", max_iterations=2.5)
    with pytest.raises(pj.InputError, match="one for each branch"):
        pj.fit(alignment, tree, "JC", fix_lengths=[0, 1])


def test_the_summary_shows_the_estimates(fitted):
    summary = str(fitted)
    assert summary.startswith("HKY+FO+G4 on 12 taxa")
    for text in ("-5711.938", "kappa", "+/-", "tree length", "Converged"):
        assert text in summary


def test_progress_goes_to_standard_error_when_asked_for(primates, capsys):
    pj.fit(*primates, "JC")
    assert capsys.readouterr() == ("", "")
    pj.fit(*primates, "JC", progress=True)
    printed = capsys.readouterr()
    assert not printed.out
    assert "100%" in printed.err


@pytest.mark.parametrize("unit", [1e-3, 1, 1e7])
def test_a_traits_rate_is_estimated_in_the_units_of_the_tree(unit):
    """Ten pairs, far apart, of which two differ: the chance of that is (1 - exp(-2 d)) / 2."""
    pairs = ",".join(f"(a{k}:{unit / 2},b{k}:{unit / 2}):{1000 * unit}" for k in range(10))
    states = {f"a{k}": "no" for k in range(10)} | {f"b{k}": ["no", "yes"][k < 2] for k in range(10)}
    states |= {f"{tip}{k}": "yes" for tip in "ab" for k in range(6, 10)}
    trait, tree = pj.Alignment.from_traits(states), pj.parse_newick(f"({pairs});")
    result = pj.fit(trait, tree, "MK", fix_lengths=True, tolerance=1e-8)
    assert_allclose(result.parameters["scale"] * unit, -np.log(1 - 0.4) / 2, rtol=1e-3)


def test_a_scale_is_held_where_the_lengths_are_free(primates):
    result = pj.fit(*primates, "JC+B")
    assert (result.fixed, result.n_parameters) == (["scale"], 21)


def test_components_that_start_alike_come_apart(primates):
    apart = pj.Mixture([pj.HKY(2.0, [0.3, 0.3, 0.1, 0.3]), pj.HKY(9.0)])
    values = [pj.fit(*primates, model).log_likelihood for model in ("MIX{HKY+FO,HKY+FO}", apart)]
    assert values[0] > values[1] - 1e-3
