"""HyPhy's codon model, and mutation-selection models beside phydms."""

import io
import itertools

import numpy as np
import pytest

import phylojax as pj
from phylojax._data.genetic_codes import translation

ACIDS = "ARNDCQEGHILKMFPSTWYV"
PHI = [0.399598, 0.178458, 0.222436, 0.199508]  # phydms's estimates on its tutorial's data
PHYDMS = {"kappa": 5.14259, "omega": 0.521605, "beta": 2.10815}


def single_changes(code):
    codons = [codon for codon, acid in sorted(translation(code).items()) if acid != "*"]
    for (i, old), (j, new) in itertools.permutations(enumerate(codons), 2):
        if len(places := [k for k in range(3) if old[k] != new[k]]) == 1:
            bases = ("ACGT".index(x[places[0]]) for x in (old, new))
            yield i, j, places[0], *bases, translation(code)[old], translation(code)[new]


@pytest.mark.parametrize("code", [1, 2])
def test_the_rates_are_those_of_the_papers(code):
    rng = np.random.default_rng(0)
    rates, phi, liked = rng.uniform(1, 5, 6), rng.dirichlet([9] * 4, 3), rng.dirichlet([2] * 20)
    pairs = dict(zip(itertools.combinations(range(4), 2), rates, strict=True))
    models = (
        pj.MG94REV(rates, 0.3, phi, genetic_code=code),
        pj.MutSel(liked, 3, 0.6, phi, 1.7, genetic_code=code),
    )
    expected = np.zeros((2, *models[0].frequencies.shape * 2))
    for i, j, place, old, new, before, after in single_changes(code):
        ratio = (liked[ACIDS.index(after)] / liked[ACIDS.index(before)]) ** 1.7
        factors = (1, 1) if before == after else (0.3, 0.6 * np.log(ratio) / (1 - 1 / ratio))
        mutation = pairs[min(old, new), max(old, new)], 3 if abs(old - new) == 2 else 1
        expected[:, i, j] = phi[place, new] * np.multiply(mutation, factors)
    for model, matrix in zip(models, expected, strict=True):
        np.testing.assert_allclose(model.rate_matrix(), matrix - np.diag(matrix.sum(axis=1)))
        np.testing.assert_allclose(model.frequencies @ model.rate_matrix(), 0, atol=1e-14)


def test_corrected_frequencies_give_the_observed_nucleotides(lysozyme):
    alignment = lysozyme[0]
    model = pj.MG94REV(nucleotide_frequencies=pj.nucleotide_frequencies(alignment, "CF3x4"))
    has = [
        [[codon[k] == x for x in "ACGT"] for k in range(3)] for codon in alignment.alphabet.states
    ]
    implied = np.tensordot(model.frequencies, has, 1)
    np.testing.assert_allclose(implied, pj.nucleotide_frequencies(alignment, "F3x4"))


@pytest.fixture(scope="module")
def influenza(large_data):
    folder = large_data / "data/phydms_ha"
    alignment = pj.read_alignment(folder / "alignment.fasta", "codon")
    return (
        alignment,
        pj.read_tree(folder / "tree.nwk"),
        pj.read_preferences(folder / "preferences.csv"),
    )


def test_expcm_has_phydmss_likelihood(influenza):
    alignment, tree, preferences = influenza
    model = pj.ExpCM(preferences, nucleotide_frequencies=PHI, **PHYDMS)
    assert pj.log_likelihood(alignment, tree, model) == pytest.approx(-4877.65, abs=0.01)


@pytest.mark.verify
def test_a_fit_finds_phydmss_estimates(influenza):
    alignment, tree, preferences = influenza
    model = pj.fix(pj.ExpCM(preferences, nucleotide_frequencies=PHI), "nucleotide_frequencies")
    result = pj.fit(alignment, tree, model)
    assert result.log_likelihood == pytest.approx(-4877.65, abs=0.02)
    assert {name: result.parameters[name] for name in PHYDMS} == pytest.approx(PHYDMS, rel=0.01)


def table(*rows, separator=","):
    header = ["site", *sorted(ACIDS), "*"]
    return io.StringIO("\n".join(separator.join(map(str, row)) for row in [header, *rows]))


def test_preferences_are_put_in_order_and_sum_to_one():
    rows = [2, *["0,5"] * 20, 9], [1, *range(1, 21), 9]
    expected = [[(sorted(ACIDS).index(x) + 1) / 210 for x in ACIDS], [0.05] * 20]
    np.testing.assert_allclose(pj.read_preferences(table(*rows, separator=";")), expected)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (table([1] * 22, [3] * 22), "lacks 2"),
        (table([1] * 22, [1] * 22), "lacks 2"),
        (table(), "lacks 1"),
        (table([1, 1, 0, *[1] * 19]), "Site 1 has the preference 0 for C"),
        (table([1, -1, *[1] * 20]), "Line 2 has '-1'"),
        (io.StringIO("site,A\n1,1"), "one column for each of 'R'"),
    ],
)
def test_bad_preferences_are_refused(source, message):
    with pytest.raises(pj.InputError, match=message):
        pj.read_preferences(source)
