"""Reading frames, genetic codes, ambiguous codons and aligners' gap symbols."""

import numpy as np
import pytest

import phylojax as pj
from phylojax._data.strands import reverse_complement

LYSOZYME = pj.read_alignment(pj.example_path("lysozyme.fasta")).to_dict()


def changed(change):
    return {name: change(row) for name, row in LYSOZYME.items()}


def with_tga_for_tryptophan(row):
    return "".join(row[k : k + 3].replace("TGG", "TGA") for k in range(0, len(row), 3))


@pytest.mark.parametrize(
    ("change", "code", "message"),
    [
        (lambda row: row[1:-2], 1, "They fit the reading frame that starts at base 3"),
        (lambda row: row[2:], 1, "They fit the reading frame that starts at base 2"),
        (lambda row: reverse_complement(row) * 2, 1, "reverse complement, from its base 1"),
        (with_tga_for_tryptophan, 1, "They fit genetic code 5"),
        (str, 2, "They fit genetic code 1"),
        (lambda row: (row[1:-2] + row[2:-1] + reverse_complement(row)) * 2, 1, "frameshifts"),
    ],
)
def test_the_wrong_frame_or_code_is_refused_with_the_one_that_fits(change, code, message):
    with pytest.raises(pj.InputError, match=message):
        pj.Alignment(changed(change), genetic_code=code)


def test_a_part_is_checked_when_it_is_read_as_codons():
    with pytest.raises(pj.InputError, match=r"Partition 'gene'.*starts at base 3"):
        pj.Alignment(LYSOZYME).split({"gene": pj.Part(range(1, 388), alphabet="codon")})


def test_stray_stops_and_the_ends_of_genes_stay_missing_data():
    genes = changed(lambda row: ("ATG" + row[:90] + "TAA") * 4)
    first = next(iter(LYSOZYME))
    pseudogene = LYSOZYME | {first: "TAATGATAGGCT" * 4 + LYSOZYME[first][48:]}
    for rows in genes, pseudogene:
        with pytest.warns(pj.InputWarning, match="Stop codons count as missing"):
            pj.Alignment(rows, "codon")


def test_an_ambiguous_codon_counts_towards_those_that_it_stands_for():
    alignment = pj.Alignment({"a": "ATGTRGAAY", "b": "ATGA-G???"}, "codon")
    frequencies = dict(
        zip(alignment.alphabet.states, alignment.observed_frequencies(), strict=True)
    )
    expected = {"ATG": 0.5, "TGG": 0.25, "AAC": 0.125, "AAT": 0.125}
    assert {codon: x for codon, x in frequencies.items() if x} == pytest.approx(expected)


@pytest.mark.parametrize("symbol", "!~*")
@pytest.mark.parametrize("alphabet", [None, "codon"])
def test_other_aligners_gaps_are_gaps(symbol, alphabet):
    alignment = pj.Alignment({"a": f"ATG{symbol}CT", "b": "ATGGCT"}, alphabet)
    assert alignment.to_dict()["a"] == "ATG-CT"


def test_codon_positions_allow_a_partial_last_codon():
    parts = pj.codon_positions(8, "12,3")
    assert np.array_equal(parts["pos12"].sites, [0, 1, 3, 4, 6, 7])
    assert np.array_equal(parts["pos3"].sites, [2, 5])


@pytest.mark.slow
def test_ambiguous_codons_give_codemls_fit(large_data):
    """From codeml 4.9j, with CodonFreq = 3 and cleandata = 0."""
    rng, rows = np.random.default_rng(0), {}
    for name, row in (
        pj.read_alignment(large_data / "data/hiv_env/alignment.fasta").to_dict().items()
    ):
        rows[name] = "".join("RY"[base in "CT"] if rng.random() < 0.02 else base for base in row)
    tree = pj.read_tree(large_data / "data/hiv_env/tree.nwk")
    result = pj.fit(pj.Alignment(rows, "codon"), tree, "M0+F")
    assert result.log_likelihood == pytest.approx(-1127.562085, abs=1e-3)
    assert result.parameters["omega"] == pytest.approx(0.89865, abs=1e-3)


def test_the_frame_is_checked_under_another_alignments_alphabet():
    alphabet = pj.Alignment(LYSOZYME, "codon").alphabet
    with pytest.raises(pj.InputError, match="reading frame"):
        pj.Alignment(changed(lambda row: row[1:-2]), alphabet)
