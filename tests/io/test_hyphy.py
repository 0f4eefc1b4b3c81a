"""HyPhy's files, in the forms that HyPhy 2.5.47 writes and reads."""

import io

import pytest

import phylojax as pj
from phylojax._io.trees import tree_beside_alignment

ROWS = {"a": "ATGGCT", "b": "ATGGCC", "c": "ATGGAT", "d": "ATGACT"}
FASTA = "".join(f">{name}\n{row}\n" for name, row in ROWS.items())
TREE = "((a:0.1,b:0.1):0.1,c:0.1,d:0.1);"
MATRIX = "".join(f"'{name}' {row}\n" for name, row in ROWS.items())
NEXUS = f"#NEXUS\nBEGIN DATA; DIMENSIONS NTAX=4 NCHAR=6; FORMAT DATATYPE=DNA; MATRIX\n{MATRIX};END;"


@pytest.mark.parametrize(
    "text",
    [
        f"{FASTA}\n{TREE}\n",
        f"{FASTA}\n\n{TREE[:-1]}",
        f"{FASTA}  {TREE.replace(',', ',' + chr(10))}",
        f"{NEXUS}\nBEGIN TREES;\n\tTREE tree = {TREE}\nEND;",
    ],
)
def test_an_alignment_may_hold_its_tree(text):
    assert pj.read_alignment(io.StringIO(text)).to_dict() == ROWS
    assert pj.read_tree(io.StringIO(text)).newick() == TREE
    assert tree_beside_alignment(io.StringIO(text), list(ROWS)).newick() == TREE


@pytest.mark.parametrize("text", [FASTA, NEXUS, f"{FASTA}{TREE}\n{TREE}"])
def test_an_alignment_without_exactly_one_tree_gives_none(text):
    assert tree_beside_alignment(io.StringIO(text), list(ROWS)) is None


def test_the_tree_may_spell_names_as_hyphy_does():
    text = ">Pan-1\nA\n>Homo\nA\n>c\nA\n(PAN_1,HOMO,C);"
    taxa = pj.read_alignment(io.StringIO(text)).names
    assert tree_beside_alignment(io.StringIO(text), taxa).names == taxa


def test_a_fault_in_the_tree_is_named_by_its_line():
    with pytest.raises(pj.InputError, match="line 10"):
        pj.read_tree(io.StringIO(f"{FASTA}\n((a,b),c,d;"))


@pytest.mark.parametrize("cell", ["(01)", "(0,1)"])
def test_a_line_that_starts_with_a_cell_is_no_tree(cell):
    assert pj.read_alignment(io.StringIO(f">a\n010\n>b\n0\n{cell}1\n")).to_dict()["b"] == "0{01}1"


@pytest.mark.parametrize(
    ("labelled", "marked"),
    [
        ("((a{Foreground},b),c,d);", "((a #1,b),c,d);"),
        ("((a{FG}:1,b:2{FG}){FG}:3,c,d);", "((a:1 #1,b:2 #1):3 #1,c,d);"),
        ("(('a a'{Test},b{REFERENCE})Node1{Test},c,d);", "(('a a' #1,b)Node1 #1,c,d);"),
        ("((a{Group2},b {Group1})95{Group2},c{Background},d);", "((a #2,b #1)95 #2,c,d);"),
    ],
)
def test_labels_in_braces_mark_branches(labelled, marked):
    assert pj.parse_newick(labelled).newick() == pj.parse_newick(marked).newick()


def test_braces_in_a_quoted_name_are_part_of_it():
    tree = pj.parse_newick(pj.Tree(["a{x}", "b"], [2, 2]).newick())
    assert (tree.names, tree.marks.any()) == (("a{x}", "b"), False)


def test_labels_and_marks_are_not_mixed():
    with pytest.raises(pj.InputError, match="both HyPhy's labels"):
        pj.parse_newick("((a{Test},b) #1,c,d);")
