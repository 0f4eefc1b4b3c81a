"""Model strings mean what they do in RAxML-NG and IQ-TREE, and printed names parse back."""

import io
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._models.strings.naming import name_of

DATA = Path(__file__).parents[1] / "support/data/meanings"
TREE = pj.read_tree(DATA / "t.nwk")
DNA, THREE_STATES = (pj.read_alignment(DATA / name) for name in ("dna.fa", "three_states.fa"))
BINARY = pj.Alignment({k: x.replace("2", "1") for k, x in THREE_STATES.to_dict().items()})
PROTEIN = pj.Alignment({"a": "MKLFEQW", "b": "MKLFEQP"})
# No codon starts with C, so some of the products of F3X4 are zero.
CODONS = pj.Alignment({"a": "ATGGCTAAAGGTTTCACC", "b": "ATGGCCAGAGGATTAACT"}, "codon")


@pytest.mark.parametrize(
    ("text", "six_rates"),
    [  # by the symmetries of pll-modules, whose rates are AC AG AT CG CT GT
        ("HKY{2/5}", [2, 5, 2, 2, 5, 2]),
        ("K80{1.000000/4.200000}", [1, 4.2, 1, 1, 4.2, 1]),
        ("TN93{2/3/5}", [2, 3, 2, 2, 5, 2]),
        ("TN93ef{2/3/5}", [2, 3, 2, 2, 5, 2]),
        ("K81uf{2/3/5}", [2, 3, 5, 5, 3, 2]),
        ("TPM2uf{2/3/5}", [2, 3, 2, 5, 3, 5]),
        ("TPM3{2/3/5}", [2, 3, 5, 2, 3, 5]),
        ("TIM1uf{2/3/5/7}", [2, 3, 5, 5, 7, 2]),
        ("TIM2{2/3/5/7}", [2, 3, 2, 5, 7, 5]),
        ("TIM3{2/3/5/7}", [2, 3, 5, 2, 7, 5]),
        ("TVM{2/3/5/7/9}", [2, 3, 5, 7, 3, 9]),
        ("SYM{2/3/5/7/9/4}", [2, 3, 5, 7, 9, 4]),
        # IQ-TREE leaves out the rate of GT, or puts it last. Since 2.2 it reads slashes too.
        ("TIM2{2,3,7}", [2, 3, 2, 1, 7, 1]),
        ("TIM2{2/3/7}", [2, 3, 2, 1, 7, 1]),
        ("TIM2{2,3,7,5}", [2, 3, 2, 5, 7, 5]),
    ],
)
def test_tied_rates_are_in_the_order_of_the_program_that_wrote_them(text, six_rates):
    matrix = pj.parse_model(f"{text}+FE").substitution.rate_matrix()
    rates = np.asarray(matrix)[np.triu_indices(4, 1)]
    assert_allclose(rates / rates[0], np.divide(six_rates, six_rates[0]))


@pytest.mark.parametrize("family", ["TIM1", "TIM2", "TIM3"])
def test_raxmls_tim_has_equal_frequencies_and_iq_trees_observed_ones(family):
    raxml, iqtree = (pj.parse_model(family + x, DNA) for x in ("{2/3/5/7}", "{2,3,5}"))
    assert_allclose(raxml.substitution.frequencies, 0.25)
    assert_allclose(iqtree.substitution.frequencies, DNA.observed_frequencies())


@pytest.mark.parametrize(
    ("alignment", "line", "expected"),
    [
        (DNA, "TIM2{1.2/4.5/1.0/6.0}+FU{0.3/0.2/0.2/0.3}+G4m{1.0}, noname = 1-600", -2940.328),
        (THREE_STATES, "MULTI5_MK, p = all", -545.408),
    ],
)
def test_a_fitted_model_of_raxml_ng_gives_its_likelihood(alignment, line, expected):
    parts = pj.read_partitions(io.StringIO(line), alignment.n_sites)
    assert abs(pj.log_likelihood(alignment, TREE, None, partitions=parts) - expected) < 1e-3


def test_each_part_has_the_states_that_its_model_names():
    alignment = pj.Alignment({"a": "010120", "b": "110013"})
    parts = pj.read_partitions(io.StringIO("BIN, x = 1-3\nMULTI6_GTR, y = 4-6"), 6)
    assert [len(x.alphabet.states) for x in alignment.split(parts).values()] == [2, 6]
    with pytest.raises(pj.InputError, match=r"5 states, but the alignment is morphology, with 4"):
        pj.parse_model("MULTI5_MK", alignment)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("alignment", "text", "log_likelihood", "bic"),
    [  # from iqtree2 -te t.nwk -blfix, version 2.0.7; the last with -fconst
        (BINARY, "GTR2", -238.2898, 481.1847),
        (THREE_STATES, "GTR", -437.5772, 884.3647),
        (THREE_STATES, "MK+F", -437.5303, 884.2709),
        (DNA, "MIX{JC:1:0.4,K80{3}:2:0.6}", -2992.7598, 5985.5196),
        (DNA, "HKY+ASC_STAM{100,200,300,400}", -5275.3337, 10580.1784),
    ],
)
def test_fits_and_their_bic_are_iq_trees(alignment, text, log_likelihood, bic):
    result = pj.fit(alignment, TREE, text, fix_lengths=True)
    assert_allclose([result.log_likelihood, result.bic], [log_likelihood, bic], atol=2e-3)


NAMES = {
    "dna": (
        DNA,
        "JC K80 TNe K81 TPM2 TIM3e TVMe SYM F81+F HKY+FO TN93+F K81u+F TIM+F GTR+F+I+R3 012344+F "
        "UNREST UNREST+FO JC+ASC+G8a JC+ASC_VAR JC+ASC_FELS{40} JC+ASC_STAM{1,2,3,4000000} "
        "MIX{JC,K80,SYM,TNe,HKY+F}+G4",
    ),
    "morphology": (THREE_STATES, "MK MK+F MK+ASC MKv+G4 MkByCharacter ORDERED ORDERED+FO SYM"),
    "binary": (BINARY, "GTR2+FO GTR2+F MK"),
    "protein": (PROTEIN, "LG WAG+F JTT+FO mtREV+FQ Poisson Poisson+F GTR20+F"),
    "codon": (
        CODONS,
        "GY94+F3X4 GY94+F1X4 GY94+F GY94+FQ MG+F3X4 MG94+F1X4 MG94+F M2a+F3X4 M8+F3X4 M8a+F3X4 "
        "BranchSite+F3X4 BranchSiteNull+F1X4 Branch+F3X4 Branch3+F",
    ),
}


@pytest.mark.parametrize("kind", NAMES)
def test_a_model_is_printed_by_the_name_that_gives_it(kind):
    alignment, names = NAMES[kind]
    assert [name_of(pj.parse_model(x, alignment)) for x in names.split()] == names.split()


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("GTR+F+I+I+R3", "GTR+F+I+R3"),
        ("ASC_DNA", "GTR+ASC"),
        ("MIX{F81,HKY}+FO", "MIX{F81+FO,HKY+FO}"),
    ],
)
def test_other_ways_to_write_one_model(text, same):
    first, second = (jax.tree.flatten(pj.parse_model(x, DNA)) for x in (text, same))
    assert first[1] == second[1]
    assert_allclose(np.hstack([*map(np.ravel, first[0])]), np.hstack([*map(np.ravel, second[0])]))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("M0+G100000", 512),
        ("M0+R99999999999", 512),
        ("Branch10000000000", 1000),
        ("MULTI99_MK", 36),
    ],
)
def test_a_huge_count_is_refused_with_its_limit(text, limit):
    with pytest.raises(pj.InputError, match=f"to {limit},"):
        pj.parse_model(text, CODONS)
