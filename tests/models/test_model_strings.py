import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

ALIGNMENT = pj.Alignment({"a": "AAAACCCGGT"})
OBSERVED, EQUAL = [0.4, 0.3, 0.2, 0.1], [0.25] * 4


@pytest.mark.parametrize(
    ("text", "family", "values", "free"),
    [
        ("JC69", pj.JC, [], ""),
        ("jc+f", pj.F81, OBSERVED, ""),
        ("K2P+G", pj.K80, [2, 1], "kappa shape"),
        ("K80{3}+FO", pj.HKY, [3, *OBSERVED], "frequencies"),
        ("F81+FQ+I", pj.F81, [*EQUAL, 0.1], "invariant"),
        ("HKY", pj.HKY, [2, *OBSERVED], "kappa"),
        ("HKY85{1e+1} + I{0.2} + G8{0.5}", pj.HKY, [10, *OBSERVED, 0.5, 0.2], ""),
        ("TN{6,9}+F{0.1,0.2,0.3,0.4}", pj.TN93, [6, 9, 0.1, 0.2, 0.3, 0.4], ""),
        ("TN93+FQ", pj.TN93, [2, 2, *EQUAL], "purine_kappa pyrimidine_kappa"),
        ("GTR+FO", pj.GTR, [1] * 6 + OBSERVED, "exchangeabilities frequencies"),
        ("GTR{2,3,4,5,6}", pj.GTR, [2, 3, 4, 5, 6, 1, *OBSERVED], ""),
        ("GTR{2/3/4/5/6/7}+FU{1/1/1/1}", pj.GTR, [2, 3, 4, 5, 6, 7, 1, 1, 1, 1], ""),
        ("GTRGAMMA{2,3,4,5,6}", pj.GTR, [2, 3, 4, 5, 6, 1, *OBSERVED, 1], "shape"),
        ("DNAX{2,3,4,5,6}", pj.GTR, [2, 3, 4, 5, 6, 1, *OBSERVED], "frequencies"),
    ],
)
def test_a_spelling_gives_its_values_and_what_is_free(text, family, values, free):
    model = pj.parse_model(text, ALIGNMENT)
    assert type(model.substitution) is family
    assert_allclose(np.hstack([[], *jax.tree.leaves(model)]), values)
    assert sorted(pj.unconstrain(model)[0]) == free.split()


def test_known_constant_sites_count_in_the_frequencies_of_a_mixture():
    mixture = pj.parse_model("MIX{F81,HKY}+ASC_STAM{0,1,2,7}", ALIGNMENT).substitution
    for component in mixture.models:
        assert_allclose(component.frequencies, [0.2, 0.2, 0.2, 0.4])


def test_gamma_has_four_categories_unless_told():
    assert [pj.parse_model(f"JC+G{k}").rates.categories for k in ("", "12")] == [4, 12]


def test_gtr_takes_its_states_from_the_alignment_or_its_values():
    protein = pj.Alignment({"a": "MKLF"})
    for text in ("GTR", "GTR20"):
        assert pj.parse_model(text, protein).substitution.exchangeabilities.shape == (190,)
    assert pj.parse_model("GTR{1,2}+FO").substitution.frequencies.shape == (3,)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("HYK", "Did you mean 'HKY'"),
        ("GTR+X", r"no option \+X"),
        ("GTR+G4+G8", "both"),
        ("GTR+", "Cannot read"),
        ("HKY{2", "Cannot read"),
        ("HKY{x}", "must hold numbers"),
        ("HKY{1,2}", "takes 1 value, not 2"),
        ("JC{1}", "takes 0 values"),
        ("MK+FQ{1,2,3,4}", "FQ takes 0 values"),
        ("GTR{1,2,3}", "takes 5 values"),
        ("HKY+F{0.5,0.5}", "takes 4 values"),
        ("JC+I{1.5}", "below 1"),
        ("JC+G0", "categories"),
        ("GTR20", "20 states, but the alignment is dna"),
    ],
)
def test_a_bad_spelling_is_explained(text, message):
    with pytest.raises(pj.InputError, match=message):
        pj.parse_model(text, ALIGNMENT)


def test_observed_frequencies_need_the_alignment():
    with pytest.raises(pj.InputError, match="Give parse_model the alignment"):
        pj.parse_model("HKY")
