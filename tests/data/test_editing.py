import itertools

import jax
import numpy as np
import pytest
from Bio.Seq import Seq

import phylojax as pj

ALIGNMENT = pj.Alignment({"a x": "ATGGCR", "b": "ATG---", "c": "TAAG-C"})


@pytest.mark.parametrize("sites", [[0, 2, 4], slice(0, 6, 2), range(0, 6, 2), [True, False] * 3])
def test_taxa_and_sites_are_selected(sites):
    rows = ALIGNMENT.select(["c", "a_x"], sites).to_dict()
    assert list(rows.items()) == [("c", "TA-"), ("a x", "AGC")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"taxa": ["z"]}, "no taxon 'z'"),
        ({"taxa": ["b", "b"]}, "Duplicate"),
        ({"sites": [6]}, "from 0 to 5"),
        ({"sites": []}, "one or more"),
        ({"sites": [True]}, "6 truth values"),
    ],
)
def test_a_bad_selection_is_explained(options, message):
    with pytest.raises(pj.InputError, match=message):
        ALIGNMENT.select(**options)


@pytest.mark.parametrize("code", [1, 2, 5, 12])
def test_translation_is_biopythons(code):
    text = "".join(map("".join, itertools.product("ACGTRYN", repeat=3)))
    theirs = str(Seq(text).translate(code)).translate(str.maketrans("BZJ", "XXX"))
    assert pj.Alignment({"a": text}, "dna").translate(code).to_dict() == {"a": theirs}


def test_gaps_are_translated_and_codons_know_their_code():
    assert ALIGNMENT.translate().to_dict() == {"a x": "MA", "b": "M-", "c": "*X"}
    assert pj.Alignment({"a": "TGA"}, genetic_code=2).translate().to_dict() == {"a": "W"}


def test_genes_are_joined_by_name_and_what_one_lacks_is_missing():
    whole, parts = pj.concatenate({"x": ALIGNMENT, "y": pj.Alignment({"d": "AC", "a_x": "GT"})})
    assert whole.to_dict() == {"a x": "ATGGCRGT", "b": "ATG---??", "c": "TAAG-C??", "d": "??????AC"}
    assert (whole.alphabet.name, parts["y"].sites.tolist()) == ("dna", [6, 7])


def test_genes_of_different_kinds_have_the_likelihood_of_their_dict(tmp_path):
    genes = {
        "dna": ALIGNMENT,
        "codons": pj.Alignment({"b": "TGA", "c": "TGG"}, genetic_code=2),
        "protein": pj.Alignment({"b": "AC", "a x": "GT"}, "protein"),
        "form": pj.Alignment({"b": "0{12}", "c": "21"}),
    }
    models = {"dna": "JC", "codons": pj.GY94(genetic_code=2), "protein": "LG", "form": "MK"}
    tree, (whole, parts) = pj.parse_newick("(a_x:0.1,b:0.2,c:0.3);"), pj.concatenate(genes)
    expected = pytest.approx(float(pj.log_likelihood(genes, tree, models)), rel=1e-12)
    assert pj.log_likelihood(whole, tree, models, partitions=parts) == expected
    pj.write_alignment(whole, tmp_path / "whole.nex")
    for name in "parts.txt", "parts.nex":
        pj.write_partitions(parts, tmp_path / name)
        data, own = (
            pj.read_alignment(tmp_path / "whole.nex"),
            pj.read_partitions(tmp_path / name, 13),
        )
        assert pj.log_likelihood(data, tree, models, partitions=own) == expected


@pytest.mark.parametrize(
    "step",
    [
        lambda stack: stack.select(["b"]),
        lambda stack: stack.split({"first": [0, 1]}),
        lambda stack: pj.concatenate({"gene": stack}),
        pj.Alignment.to_dict,
        pj.Alignment.observed_frequencies,
    ],
)
def test_a_stack_is_not_taken_for_one_alignment(step):
    stack = jax.tree.map(lambda codes: np.stack([codes] * 3), ALIGNMENT)
    with pytest.raises(pj.InputError, match="stack of alignments"):
        step(stack)


def test_the_alphabet_of_a_part_is_named_as_that_of_an_alignment_is():
    gene = ALIGNMENT.select(["a x", "b"])
    assert gene.split({"all": pj.Part(range(6), alphabet="Codon")})["all"].n_sites == 2
    with pytest.raises(pj.InputError, match="Did you mean 'codon'"):
        pj.Part(range(6), alphabet="codons")


def test_codon_positions_take_any_sites_that_a_part_does():
    assert pj.codon_positions({"gene": set(range(3, 9))})["gene_pos2"].sites.tolist() == [4, 7]


def test_genotypes_survive_writing_and_reading(tmp_path):
    rows = {"a": "ACRN-", "b": "AYGX?"}
    cells = pj.Alignment(rows, "genotype")
    pj.write_alignment(cells, tmp_path / "cells.nex")
    back = pj.read_alignment(tmp_path / "cells.nex")
    assert (back.alphabet, back.to_dict()) == (cells.alphabet, rows)
    whole, parts = pj.concatenate({"g": cells, "d": pj.Alignment({"a": "ACGT", "b": "ACGR"})})
    for data, sets in ("whole.nex", "parts.nex"), ("whole.fasta", "parts.txt"):
        pj.write_alignment(whole, tmp_path / data)
        pj.write_partitions(parts, tmp_path / sets)
        pieces = pj.read_alignment(tmp_path / data).split(pj.read_partitions(tmp_path / sets, 9))
        assert [x.alphabet.name for x in pieces.values()] == ["genotype", "dna"]
        assert pieces["g"].to_dict() == rows
