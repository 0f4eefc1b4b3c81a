"""Other programs' files, given to the flags that name data."""

import json
import math
from pathlib import Path

import pytest

import phylojax as pj
from phylojax._cli.main import main

DATA = Path(__file__).parents[1] / "support/data/meanings"
ROWS = {"a": "ATGGCTAAAGGT", "b": "ATGGCCAAAGGT", "c": "ATGGCTAGAGGA", "d": "ATGACTAGAGGA"}
NEWICK = "((a:0.1,b:0.1):0.1,c:0.1,d:0.1);"


def scored(capsys, *arguments):
    assert main(["fit", *map(str, arguments), "--fix-lengths", "--json", "--quiet"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_model_may_be_a_file_of_raxml_ng(tmp_path, capsys):
    model = "GTR{1.2/4.5/1.2/1.0/6.0/1.0}+FU{0.3/0.2/0.2/0.3}+G4m{1.0}"
    given = DATA / "dna.fa", "--tree", DATA / "t.nwk", "--model", tmp_path / "gtr.bestModel"
    given[-1].write_text(f"{model}, noname = 1-600\n")
    assert scored(capsys, *given)["log_likelihood"] == pytest.approx(-2940.328, abs=1e-3)
    given[-1].write_text(f"{model}, first = 1-300\nJC, second = 301-600\n")
    assert scored(capsys, *given)["model"] == {"first": "GTR+F+G4", "second": "JC"}


def test_a_model_may_name_more_states_than_the_data_show(capsys):
    given = DATA / "three_states.fa", "--tree", DATA / "t.nwk", "--model", "MULTI5_MK"
    assert scored(capsys, *given)["log_likelihood"] == pytest.approx(-545.408, abs=1e-3)


def test_hyphys_alignment_brings_its_tree(tmp_path, capsys):
    path = tmp_path / "hyphy.fna"
    path.write_text("".join(f">{name}\n{row}\n" for name, row in ROWS.items()) + f"\n{NEWICK}\n")
    expected = pj.log_likelihood(pj.Alignment(ROWS), pj.parse_newick(NEWICK), "JC")
    assert scored(capsys, path, "--model", "JC")["log_likelihood"] == pytest.approx(float(expected))


@pytest.mark.filterwarnings("ignore:As the NEXUS file asks")
def test_deleted_taxa_leave_the_tree_and_charsets_are_chosen_by_name(tmp_path, capsys):
    pj.write_alignment(pj.Alignment(ROWS), path := tmp_path / "data.nex")
    sets = "charset x = 1-6; charset y = 7-12; charset both = x y;"
    path.write_text(f"{path.read_text()}begin mrbayes; {sets} delete b; end;")
    (tmp_path / "t.nwk").write_text(NEWICK)
    found = scored(capsys, path, "--tree", tmp_path / "t.nwk", "--model", "JC", "--charsets", "x,y")
    assert list(found["model"]) == ["x", "y"]
    assert set(pj.parse_newick(found["tree"]).names) == {"a", "c", "d"}


@pytest.mark.filterwarnings("always:The tree in")
def test_a_tree_in_the_alignments_file_is_not_passed_over_in_silence(tmp_path, capsys):
    path, newick = tmp_path / "hyphy.fna", NEWICK.replace("d", "e")
    path.write_text("".join(f">{name}\n{row}\n" for name, row in ROWS.items()) + f"\n{newick}\n")
    assert main(["fit", str(path), "--model", "JC", "--fix-lengths"]) == 2
    assert "its taxa differ in 'd', 'e'" in capsys.readouterr().err


def test_a_model_of_genotypes_implies_their_alphabet(tmp_path, capsys):
    (tmp_path / "cells.fa").write_text(">a\nACRT\n>b\nACRT\n")
    (tmp_path / "cells.nwk").write_text("(a:0,b:0);")
    given = tmp_path / "cells.fa", "--tree", tmp_path / "cells.nwk"
    result = scored(capsys, *given, "--model", "GT10{1/1/1/1/1/1}+FQ")
    assert result["log_likelihood"] == pytest.approx(4 * math.log(0.1))
