import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support import plain

PAIR = pj.parse_newick("(a:0.1,b:0.2);")


def test_sequences_come_back_as_given_in_upper_case():
    alignment = pj.Alignment({"b": "acgu-?", "a": "NRYKMX"})
    assert (alignment.names, alignment.n_sites) == (("b", "a"), 6)
    assert alignment.to_dict() == {"b": "ACGU-?", "a": "NRYKMX"}
    assert repr(alignment) == "Alignment(2 taxa, 6 sites, dna)"


@pytest.mark.parametrize(
    ("sequence", "name", "states"),
    [
        ("ACGTRN-", "dna", 4),
        ("---", "dna", 4),
        ("MKVLEF*", "protein", 20),
        ("0101?", "binary", 2),
        ("0142-", "morphology", 5),
    ],
)
def test_the_alphabet_is_detected(sequence, name, states):
    alphabet = pj.Alignment({"a": sequence}).alphabet
    assert (alphabet.name, len(alphabet.states)) == (name, states)


def test_a_protein_that_could_be_dna_needs_its_alphabet():
    with pytest.raises(pj.InputError, match="could be protein"):
        pj.Alignment({"a": "MKVDHSRW"})


@pytest.mark.parametrize(
    ("alphabet", "codes"),
    [
        ("dna", plain.IUPAC | {"-": "ACGT", "?": "ACGT"}),
        ("protein", {"B": "DN", "Z": "EQ", "J": "IL", "X": "ARNDCQEGHILKMFPSTWYV"}),
    ],
)
def test_an_ambiguous_symbol_sums_over_its_states(alphabet, codes):
    symbols = codes["?" if alphabet == "dna" else "X"] + "".join(codes)
    alignment = pj.Alignment({"a": symbols, "b": "A" * len(symbols)}, alphabet)
    model = pj.GTR(frequencies=np.arange(len(alignment.alphabet.states)) + 1)
    chances = dict(
        zip(symbols, np.exp(pj.Likelihood(alignment, PAIR).sites(model, PAIR.lengths)), strict=True)
    )
    for code, states in codes.items():
        assert_allclose(chances[code], sum(chances[state] for state in states), rtol=1e-12)


def test_a_site_of_a_codon_alignment_is_a_codon():
    alignment = pj.Alignment({"a": "AUGAAYA--TTT", "b": "ATGAACATGTTT"}, "codon")
    assert (alignment.n_sites, alignment.to_dict()["a"]) == (4, "AUGAAYA--TTT")
    assert alignment.alphabet.states[:3] == ("AAA", "AAC", "AAG")
    meant = [{"a": f"ATG{codon}---TTT", "b": "ATGAACATGTTT"} for codon in ("AAC", "AAT")]
    each = [pj.log_likelihood(pj.Alignment(rows, "codon"), PAIR, "GTR+FQ") for rows in meant]
    assert pj.log_likelihood(alignment, PAIR, "GTR+FQ") == pytest.approx(np.logaddexp(*each))


@pytest.mark.parametrize(
    ("code", "stops"),
    [(1, "TAA TAG TGA"), (2, "AGA AGG TAA TAG"), (5, "TAA TAG"), (6, "TGA"), (22, "TAA TCA TGA")],
)
def test_the_genetic_code_decides_the_states(code, stops):
    states = pj.Alignment({"a": "ATG"}, "codon", genetic_code=code).alphabet.states
    assert len(states) == 64 - len(stops.split())
    assert not set(states) & set(stops.split())


def test_stop_codons_are_missing_data_with_one_warning():
    with pytest.warns(pj.InputWarning, match="are 2, the first in 'b' at site 2") as caught:
        stopped = pj.Alignment({"a": "ATGAAACCC", "b": "ATGTAATGA"}, "codon")
    assert [warning.filename for warning in caught] == [__file__]
    gapped = pj.Alignment({"a": "ATGAAACCC", "b": "ATG------"}, "codon")
    assert pj.log_likelihood(stopped, PAIR, "GTR+FQ") == pj.log_likelihood(gapped, PAIR, "GTR+FQ")


def test_an_alphabet_of_ones_own_has_its_states_and_ambiguities():
    alphabet = pj.Alphabet(["aa", "ab", "bb"], {"a*": ["aa", "ab"]})
    alignment = pj.Alignment({"a": "aaaba*--", "b": "bbbbbbbb"}, alphabet)
    first, second, either, missing = np.exp(
        pj.Likelihood(alignment, PAIR).sites(pj.GTR([1, 2, 3]), PAIR.lengths)
    )
    assert_allclose([either, missing], [first + second, 1 / 3], rtol=1e-12)


def test_frequencies_share_out_ambiguous_characters():
    assert_allclose(pj.Alignment({"a": "AACG"}).observed_frequencies(), [0.5, 0.25, 0.25, 0])
    assert_allclose(
        pj.Alignment({"a": "AAAGRRCC"}).observed_frequencies(),
        [9 / 16, 4 / 16, 3 / 16, 0],
        atol=1e-4,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ({"a": "ACG", "b": "ACGT", "c": "ACGT"},),
            "'a' has length 3, but that of 'b' has length 4",
        ),
        (({"a": "ACGTACGT", "b": "ACJTACGT"},), "'J' in 'b' at site 3.*dna"),
        (({"a": "MKL1"},), "'1' in 'a' at site 4.*protein"),
        (({"a": "AC\u2013T"},), "'a' at position 3"),
        (({"a": "ATGAJG"}, "codon"), "'AJG' in 'a' at site 2"),
        (({"a": "ATGA"}, "codon"), "not a multiple of three"),
        (({"a": "ACGT"}, "proteins"), "Did you mean 'protein'"),
        (({"a": "", "b": ""},), "empty"),
        (({},), "at least one"),
        (("genes.fasta",), "read_alignment"),
        (({1: "ACGT"},), "non-empty text"),
        (({"a": list("ACGT")},), "must be text"),
    ],
)
def test_bad_sequences_are_explained(arguments, message):
    with pytest.raises(pj.InputError, match=message):
        pj.Alignment(*arguments)


def test_bad_alphabets_are_explained():
    with pytest.raises(pj.InputError, match="no genetic code 7"):
        pj.Alignment({"a": "ATG"}, "codon", genetic_code=7)
    with pytest.raises(pj.InputError, match="only to the alphabet 'codon'"):
        pj.Alignment({"a": "ATG"}, "dna", genetic_code=2)
    for arguments in [("A",), ("AA",), (["A", "BC"],), ("AB", {"X": "AC"}), ("A-",)]:
        with pytest.raises(pj.InputError, match=r"states|symbol"):
            pj.Alphabet(*arguments)


def test_alphabets_and_partitions_cannot_be_changed():
    with pytest.raises(AttributeError):
        pj.Alphabet("01").states = ("a", "b")
    with pytest.raises(AttributeError):
        pj.Part([0, 1]).sites = [2]


@pytest.mark.parametrize(
    "alignment",
    [
        pj.Alignment({"a": "ATG", "b": "ATR"}, "codon"),
        pj.Alignment({"a": "0{01}2", "b": "012"}),
        pj.Alignment.from_traits({"a": "sea", "b": "land"}),
    ],
)
def test_an_alphabet_equals_its_pickled_copy_and_no_other(alignment):
    copy = pickle.loads(pickle.dumps(alignment))
    assert {copy.alphabet} == {alignment.alphabet} != {pj.Alphabet("012", name="morphology")}
    assert copy.to_dict() == alignment.to_dict()


@pytest.mark.filterwarnings("error")
def test_names_may_be_numpys_strings():
    traits = pj.Alignment.from_traits(dict(zip(np.array(["a", "b"]), "xy", strict=True)))
    assert traits.rename({"a": np.str_("c")}).names == ("c", "b")
