import io
import warnings

import numpy as np
import pytest

import phylojax as pj

RAXML = "GTR{1,2,1,1,2}+G4, 5'UTR = 1-9\\3, 2 - 9/3\n\n# a note\nWAGF, rest = 3-9\\3 10-.\n"
NEXUS = """#NEXUS [a [nested] comment; with 'one quote]
begin trees; charset ignored = 1-99; end;
BEGIN SETS; charset 5'UTR = 1-9\\3 2-9\\3; CharSet 'the rest' = 3-9\\3 10-.;
charpartition other = all: 1-.;
charpartition *chosen = GTR{1,2,1,1,2}+G4: 5'utr {1.5}, WAGF: 'The Rest'; END;"""


def read(text, n_sites=12):
    return pj.read_partitions(io.StringIO(text), n_sites)


@pytest.mark.parametrize("text", [RAXML, NEXUS])
def test_sites_models_and_kinds_of_data_are_read(text):
    first, second = (parts := read(text)).values()
    assert next(iter(parts)) == "5'UTR"
    assert (first.sites.tolist(), second.sites.tolist()) == (
        [0, 1, 3, 4, 6, 7],
        [2, 5, 8, 9, 10, 11],
    )
    assert (first.model, second.model, second.alphabet) == ("GTR{1,2,1,1,2}+G4", "WAGF", "protein")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("DNA, a = 1-7\nDNA, b = 7-12", "'a' and 'b' overlap, first at site 7"),
        ("DNA, a = 1-6\nDNA, a = 7-12", "Line 2: There are two partitions named 'a'"),
        ("DNA, a = 1-99999999999", "alignment has 12"),
        ("DNA, a = 0-5", "count from 1"),
        ("DNA, a = 9-5", "empty"),
        ("DNA, a = 1-5x", "where sites should be"),
        (">a\nACGT", "RAxML's or NEXUS"),
        ("", "no partitions"),
        (
            "#nexus\nbegin sets; charset a = 1-5;\ncharpartition p = x: a, y: b; end;",
            "Line 3.*no charset 'b'",
        ),
        ("#nexus begin sets; charset a = one.phy: 1-5; end;", "another file"),
        ("#nexus begin sets; [ charset a = 1-5; end;", "never closed"),
        ("#nexus begin mrbayes; charset a = 1-5; set partition = p; end;", "never defined"),
    ],
)
def test_bad_files_are_explained(text, message):
    with pytest.raises(pj.InputError, match=message):
        read(text)


def test_a_damaged_file_gives_parts_or_an_input_error():
    rng, refused = np.random.default_rng(0), 0
    for text in [RAXML, NEXUS] * 500:
        at = rng.integers(len(text))
        damaged = text[:at] + rng.choice([*"{}[]';:,=-\\.0 9*", ""]) + text[at + rng.integers(3) :]
        try:
            with warnings.catch_warnings(action="ignore"):
                assert read(damaged)
        except pj.InputError:
            refused += 1
    assert 100 < refused < 900


def test_codon_positions_split_an_alignment_or_each_gene():
    assert pj.codon_positions(6, "12,3")["pos12"].sites.tolist() == [0, 1, 3, 4]
    parts = pj.codon_positions({"a": range(3), "b": pj.Part(range(4, 10), "HKY")})
    assert (parts["b_pos1"].sites.tolist(), parts["b_pos1"].model, len(parts)) == ([4, 7], "HKY", 6)


def test_a_mixed_alignment_gets_its_alphabets_from_its_parts():
    mixed = pj.Alignment({"a": "ACGTATGEF01", "b": "ACG-ATALF12"}, "mixed")
    pieces = mixed.split(read("GTR, w = 1-4\nCODON2, x = 5-7\nLG, y = 8-9\nMULTI, z = 10-11", 11))
    assert [len(x.alphabet.states) for x in pieces.values()] == [4, 60, 20, 3]


def test_a_label_before_ranges_is_a_model_too_if_it_spells_one():
    parts = read("#nexus begin sets; charpartition p = HKY: 1-4, HKY: 5-8, loop: 9-12; end;")
    assert {k: x.model for k, x in parts.items()} == {"HKY": "HKY", "HKY_2": "HKY", "loop": None}


@pytest.mark.parametrize(
    "scheme",
    [
        "charpartition * x (CHARACTERS = 'Matrix (COI)') = a: 1-6, b: 7-12;",
        "partition 'by gene' = 2: a, b; set part='by gene';",
    ],
)
def test_mesquites_and_mrbayess_ways_to_choose_a_scheme(scheme):
    text = "begin mrbayes; charset a = 1-6; charset b = 7-12; partition one = 1: 1-12;"
    assert list(read(text + scheme)) == ["a", "b"]
