import csv
import io
import subprocess
import sys

import dendropy
import numpy as np
import pytest
from Bio import Align, Phylo

import phylojax as pj

NEWICK = "[&R] (('it''s':1.0,b_c[&rate=0.5]:2.0)95:0.5,(d,'e f':0.0)clade:3.0,g:1.0);"


@pytest.mark.parametrize("library", ["biopython", "dendropy"])
def test_trees_of_any_depth_go_there_and_back(library):
    ladder = "(" * 2999 + "t0" + "".join(f",t{k})" for k in range(1, 3000)) + ";"
    for text in NEWICK, ladder:
        theirs = getattr(pj.parse_newick(text), f"to_{library}")()
        assert getattr(pj.Tree, f"from_{library}")(theirs).newick() == text


def test_trees_that_the_libraries_read_are_converted():
    text = "((a:1.0,b:2.0)95:0.5,c:3.0);"
    assert pj.Tree.from_biopython(Phylo.read(io.StringIO(text), "newick")).newick() == text
    assert pj.Tree.from_dendropy(dendropy.Tree.get(data=text, schema="newick")).newick() == text
    assert pj.parse_newick(text).to_biopython().distance("a", "c") == 4.5


@pytest.mark.parametrize(
    ("rows", "alphabet"),
    [
        ({"a": "ACGR-", "A": "ACN?T"}, "dna"),
        ({"a": "ACGU", "b": "ACGU"}, "dna"),
        ({"a": "ACGT", "b": "A{AG}X*"}, "protein"),
        ({"a": "0{12}?", "b": "3-{12}"}, "morphology"),
    ],
)
def test_alignments_go_to_dendropy_and_back(rows, alphabet):
    again = pj.Alignment.from_dendropy(pj.Alignment(rows, alphabet).to_dendropy())
    assert (again.to_dict(), again.alphabet.name) == (rows, alphabet)


def test_biopythons_newer_alignment_keeps_its_gaps():
    theirs = Align.read(io.StringIO(">a\nAC-T\n>b\nA-GT\n"), "fasta")
    assert pj.Alignment.from_biopython(theirs).to_dict() == {"a": "AC-T", "b": "A-GT"}


@pytest.mark.parametrize("kind", [pj.Tree, pj.Alignment])
@pytest.mark.parametrize("library", ["biopython", "dendropy"])
def test_other_objects_are_refused(kind, library):
    with pytest.raises(pj.InputError, match="Expected"):
        getattr(kind, f"from_{library}")("file.txt")


def test_none_of_the_libraries_is_needed():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['Bio', 'dendropy', 'pandas']));"
        "import phylojax as pj; tree = pj.parse_newick('(a,b);');"
        "tree.write_csv(sys.stdout); tree.to_pandas()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert '0,"a",2' in done.stdout
    assert "pip install pandas" in done.stderr


def test_a_tree_is_a_table_of_its_nodes():
    table = pj.parse_newick(NEWICK).to_pandas()
    assert table.loc[1, ["label", "parent", "length", "rate"]].tolist() == ["b_c", 5, 2, 0.5]
    assert (len(table), table.support[5], table.parent.iloc[-1]) == (8, 95, -1)


def test_results_are_tables(primates):
    alignment, tree = primates
    ranking = pj.choose_model(alignment, tree, ["JC", "K80{4}+G4"])
    result, likelihood = ranking.best, pj.Likelihood(alignment, tree)
    assert ranking.to_pandas().bic["K80{4}+G4"] == result.bic
    assert result.to_pandas().loc["kappa", ["value", "fixed"]].tolist() == [4, True]
    sites = pj.site_posteriors(likelihood, result.model, result.lengths).to_pandas()
    assert sites.log_likelihood.sum() == pytest.approx(result.log_likelihood)
    assert sites.index[[0, -1]].tolist() == [1, 898]
    ancestors = pj.ancestral_states(likelihood, result.model, result.lengths)
    root = ancestors.to_pandas().loc[21]
    assert "".join(root.state) == ancestors.to_dict()[21]
    np.testing.assert_array_equal(root.probability, ancestors.probabilities[-1].max(axis=1))


RISKY = ["=1+1", "+a", "-b", "@c", "007", "1e5", "3/4", "SEPT2", "'=x", "TRUE", " =y"]


def test_names_stay_text_in_a_spreadsheet_and_come_back(tmp_path):
    safe = ["Uria", "2b", "a;=b", 'q"é,']
    traits = pj.Alignment.from_traits({x: "ab"[k % 2] for k, x in enumerate(RISKY + safe)})
    traits.write_csv(tmp_path / "traits.csv")
    with (tmp_path / "traits.csv").open(encoding="utf-8-sig") as file:
        assert [row[0] for row in csv.reader(file)] == ["taxon", *(f"'{x}" for x in RISKY), *safe]
    again = pj.read_traits(tmp_path / "traits.csv")
    assert list(again.to_dict().items()) == list(traits.to_dict().items())


def test_names_stay_text_in_html():
    name = "<script>&'\""
    tree, rows = pj.Tree([name, "b"], [2, 2], [1, 1]), pj.Alignment({name: "AC", "b": "AG"})
    result = pj.fit({name: rows, "other": rows}, tree, "JC")
    for thing in tree, rows, result, tree.to_pandas():
        assert "<script>" not in thing._repr_html_()
        assert "&lt;script&gt;" in thing._repr_html_()
