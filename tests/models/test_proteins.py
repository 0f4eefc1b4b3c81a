import io

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._fit.nested_models import embed
from phylojax._models import protein
from phylojax._models.protein_files import read_profiles
from phylojax._models.strings.naming import name_of

from support.proteins import ALIGNMENT, IQTREE, TREE

DNA = pj.Alignment({"a": "ACGT", "b": "ACGA"})
MATRICES = [text for text in IQTREE["fixed"] if text.split("+G4")[0].upper() in protein.NAMES]


def test_each_matrix_has_iq_trees_likelihood():
    likelihood = pj.Likelihood(ALIGNMENT, TREE)
    models = (embed(pj.parse_model(text)).general for text in MATRICES)  # one compiled program
    found = [likelihood(model, TREE.lengths) for model in models]
    assert len(found) == 19
    assert_allclose(found, [IQTREE["fixed"][text] for text in MATRICES], rtol=0, atol=1e-3)


@pytest.mark.quick(r"LG\+C20\+F|LG4|EX2")
@pytest.mark.parametrize("text", [text for text in IQTREE["fixed"] if text not in MATRICES])
def test_each_mixture_has_iq_trees_likelihood(text):
    assert abs(pj.log_likelihood(ALIGNMENT, TREE, text) - IQTREE["fixed"][text]) < 1e-3


def test_a_mixture_is_printed_by_the_name_that_gives_it():
    names = (
        "Q.pfam+F+G4 LG+C20+G4 LG+C60+F+I+G4 WAG+C10+FO+R3 LG+C30Opt+G4 LG+C10+G1 Poisson+C20+G4 "
        "JTT+CF4+F+G4 GTR20+C20+G4 GTR20+C10+F+G4 LG+FO8+G4 LG+FO3 LG4M LG4X LG4X+F+I EX2+G4 "
        "EX_EHO UL3+FO MIX{GTR20+FO,GTR20+FO} MIX{LG,WAG}"
    )
    assert [name_of(pj.parse_model(x, ALIGNMENT)) for x in names.split()] == names.split()


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("c20", "Poisson+C20+G4"),
        ("LG+F+C10", "LG+C10+F+G4"),
        ("CF4", "Poisson+CF4+F+G4"),
        ("JTTCF4G", "JTT+CF4"),
        ("LG4", "LG4M+G4"),
        ("PROTGAMMALG4X", "LG4X+R4"),
        ("GTR+C10", "GTR20+C10"),
    ],
)
def test_other_ways_to_write_one_mixture(text, same):
    first, second = (jax.tree.flatten(pj.parse_model(x, ALIGNMENT)) for x in (text, same))
    assert first[1] == second[1]
    assert_allclose(*(np.hstack([*map(np.ravel, leaves)]) for leaves in (first[0], second[0])))


@pytest.mark.parametrize(
    ("text", "data", "message"),
    [
        ("LG+C20+C60", ALIGNMENT, "both"),
        ("LG+C20+FQ", ALIGNMENT, "adds a profile"),
        ("LG+C20{1}", ALIGNMENT, "takes 0 values"),
        ("LG+C25", ALIGNMENT, r"Did you mean '\+C"),
        ("LG+FO61", ALIGNMENT, "from 2 to 60"),
        ("LG+FO4+F", ALIGNMENT, "estimates all"),
        ("LG+FMIX", ALIGNMENT, "needs a file"),
        ("EX2+C20", ALIGNMENT, "one amino-acid matrix"),
        ("HKY+C20", None, "one amino-acid matrix"),
        ("GTR+C20", DNA, "20 states"),
        ("LG4X", DNA, "20 states"),
        ("LG4X+G4", ALIGNMENT, r"takes no \+G4"),
        ("MIX{LG,C20}", ALIGNMENT, "mixture itself"),
        ("Q.pfm+C20", ALIGNMENT, "Did you mean 'Q.pfam'"),
    ],
)
def test_a_faulty_mixture_is_explained(text, data, message):
    with pytest.raises(pj.InputError, match=message):
        pj.parse_model(text, data)


@pytest.mark.parametrize(
    ("text", "data", "foreign"),
    [
        ("JT", DNA, "JTT"),
        ("TVN", ALIGNMENT, "TVM"),
        ("ZZZZZ", ALIGNMENT, "HKY"),
        ("LG+F3X", ALIGNMENT, "F3X4"),
        ("HKY+C25", DNA, "C20"),
    ],
)
def test_advice_on_a_name_keeps_to_the_alphabet(text, data, foreign):
    with pytest.raises(pj.InputError, match=foreign):
        pj.parse_model(text)
    with pytest.raises(pj.InputError, match="There is no") as error:
        pj.parse_model(text, data)
    assert foreign not in str(error.value)


def test_a_gamma_of_a_mixture_has_a_category_for_each_component():
    with pytest.raises(pj.InputError, match="2 categories"):
        pj.Mixture([pj.JC(), pj.HKY()], rates=pj.Gamma())


def test_a_written_matrix_and_profiles_give_the_same_model(tmp_path):
    rng = np.random.default_rng(0)
    matrix, profiles = pj.GTR(rng.random(190), np.ones(20)), rng.dirichlet(np.ones(20), 3)
    model = pj.Mixture(matrix, [0.5, 0.3, 0.2], frequencies=profiles)
    pj.write_matrix(model, tmp_path / "own.dat")
    pj.write_profiles(model, tmp_path / "own.nex")
    parsed = pj.parse_model(f"{tmp_path}/own.dat+FMIX{{{tmp_path}/own.nex}}")
    assert name_of(parsed) == "own.dat+FMIX"
    read = parsed.substitution.models
    assert_allclose([x.frequencies for x in read], profiles, rtol=1e-8)
    scaled = matrix.exchangeabilities / matrix.exchangeabilities.mean()
    assert_allclose(read[0].exchangeabilities, scaled, rtol=1e-8)
    mean = pj.Empirical(tmp_path / "own.dat").frequencies
    assert_allclose(mean, [0.5, 0.3, 0.2] @ profiles, rtol=1e-8)


def test_no_written_frequency_is_too_small_for_iq_tree():
    file = io.StringIO()
    pj.write_profiles(pj.Mixture(pj.Empirical(), frequencies=1 - np.eye(2, 20)), file)
    assert read_profiles(io.StringIO(file.getvalue())).min() > 1e-10


@pytest.mark.parametrize(
    ("write", "model", "message"),
    [
        (pj.write_matrix, pj.GTR(), "4 states"),
        (pj.write_matrix, pj.parse_model("EX2"), "one set of exchangeabilities"),
        (pj.write_profiles, pj.Empirical(), "no mixture"),
        (pj.write_site_frequencies, pj.parse_model("C10"), "no frequencies for each site"),
    ],
)
def test_a_model_that_does_not_fit_the_file_is_refused(write, model, message):
    with pytest.raises(pj.InputError, match=message):
        write(model, io.StringIO())


def test_profiles_are_read_past_comments_and_faults_are_named():
    row = " 0.05" * 20
    text = f"#NEXUS\nbegin models;[frequency no = 1;]\nFREQUENCY a={row};frequency b =\n{row};end;"
    assert_allclose(read_profiles(io.StringIO(text)), np.full((2, 20), 0.05))
    for old, new, message in [
        ("b =\n 0.05", "b =", "b has 19"),
        ("a= 0.05", "a= 0,05", "only numbers"),
        ("a= 0.05", "a= 5", "sum to 5.95"),
        ("FREQUENCY", "model", "has 1"),
    ]:
        with pytest.raises(pj.InputError, match=message):
            read_profiles(io.StringIO(text.replace(old, new)))
