import io
from pathlib import Path

import numpy as np
import pytest

import phylojax as pj

FOLDER = Path(__file__).with_name("inputs") / "trees"
POSTERIOR = "#NEXUS\nbegin trees; translate 1 a, 2 'b; c', 3 d;\n" + "".join(
    f"tree STATE_{k} [&lnP=-{k}] = [&R] ((1:{k},2:1):1,3:1);\n" for k in range(10)
)


def read(text, **options):
    return pj.read_trees(io.StringIO(text), **options)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, range(10)),
        ({"burn_in": 3, "thin": 3}, [3, 6, 9]),
        ({"burn_in": 0.25}, range(2, 10)),
        ({"burn_in": 0.7, "thin": 2}, [7, 9]),
        ({"burn_in": 1}, range(1, 10)),
    ],
)
def test_burn_in_and_thinning(options, kept):
    trees = read(POSTERIOR, **options)
    assert [(x.title, x.lengths[0]) for x in trees] == [(f"STATE_{k}", k) for k in kept]
    assert trees[0].names == ("a", "b; c", "d")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"burn_in": 10}, "only 10"), ({"burn_in": 1.5}, "share"), ({"thin": 0}, "thin")],
)
def test_a_bad_burn_in_or_thinning_is_refused(options, message):
    with pytest.raises(pj.InputError, match=message):
        read(POSTERIOR, **options)


def test_trees_are_given_before_a_later_fault_is_met():
    trees = pj.iter_trees(io.StringIO(POSTERIOR + "tree last = ((1:1,2"), burn_in=9)
    assert next(trees).title == "STATE_9"
    with pytest.raises(pj.InputError, match=r"line 13.*parentheses"):
        next(trees)


def test_beast_annotations_are_values_and_are_written_back(tmp_path):
    tree = pj.read_tree(FOLDER / "beast_annotated.tree")
    assert tree.annotations == [
        {"rate": 1.1e-3, "place": "North, outer"},
        {"height_95%_HPD": [2.4, 2.6]},
        {"rate": 9e-4},
        {"rate": 1e-3},
        {"posterior": 0.98, "place.set": ["a", "b"]},
        {"rate": 0.002},
        {"lnP": -81.5, "joint": -90.25, "height": 5.0},
    ]
    pj.write_tree(tree, tmp_path / "out.nex")
    again = pj.read_tree(tmp_path / "out.nex")
    assert (again.title, again.newick()) == ("TREE1", tree.newick())
    changed = tree.with_annotations({"rate": [None, 7] * 3}).annotations
    assert changed[:3] == [{"place": "North, outer"}, {"height_95%_HPD": [2.4, 2.6], "rate": 7}, {}]


@pytest.mark.parametrize(
    ("node", "support"),
    [("95:1", 95), ("87.5/1/100:1", 100), (":1[58]", 58), ("[&prob=0.5]:1", 0.5), ("x:1", np.nan)],
)
def test_support_is_found_wherever_programs_put_it(node, support):
    tree = pj.parse_newick(f"((a,b){node},c,d);")
    np.testing.assert_array_equal(tree.support, [np.nan] * 4 + [support])


def test_nhx_figtrees_colours_and_codemls_omegas_are_annotations():
    assert pj.parse_newick("(a:1[&&NHX:S=x:B=9],b #0.25);").annotations[:2] == [
        {"S": "x", "B": 9},
        {"omega": 0.25},
    ]
    text = "#NEXUS begin taxa; taxlabels a[&!color=#ff0000] b; end;"
    (tree,) = read(text + "begin trees; tree * t = (2,a)\nend;")
    assert (tree.names, tree.labels[-1]) == (("b", "a"), "")
    assert tree.annotations[1] == {"!color": "#ff0000"}


def test_pamls_counts_remarks_and_notes_are_passed_over():
    text = " 3 2\n(a#1,b,c);  / a remark; with ((\n(a,#2 b,c); [another]\n// end of file\n(1(2"
    assert [x.newick() for x in read(text)] == ["(a #1,b,c);", "(a,b #2,c);"]
    assert pj.read_tree(io.StringIO("3 1\n(a,b,c);\n(b,a,c);\nNotes")).names == ("a", "b", "c")


@pytest.mark.parametrize("text", ["1 (a,b);\n2 (b,a);", "(a,b);\n//\n(b,a);"])
def test_no_tree_is_taken_for_a_note_without_pamls_counts(text):
    assert [x.names for x in read(text)] == [("a", "b"), ("b", "a")]


def test_each_trees_block_has_its_own_translate_table():
    text = POSTERIOR + "end; begin trees; tree x = (1,2); end;"
    assert read(text, burn_in=10)[0].names == ("1", "2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#NEXUS begin data; end;", "no tree"),
        ("#NEXUS begin trees; translate 1 a\n2 b; tree x = (1,2);", "translate table on line 1"),
        ("#NEXUS begin trees; translate 1 a, 2 a; tree x = (1,2);", "Duplicate taxon name 'a'"),
        ("#NEXUS begin trees;\ntree (a,b);", "Line 2"),
        ("#NEXUS begin trees;\n tree x = (a,b:y);", "line 2, column 16"),
        ("#NEXUS begin taxa; taxlabels a b; end; begin trees; tree x = (1,3);", "'3'"),
        ("(a,b);\nand then (b,a);", "line 2"),
        (">a\nACGT", "FASTA"),
        ("<phyloxml>", "XML"),
    ],
)
def test_faults_are_explained(text, message):
    with pytest.raises(pj.InputError, match=message):
        read(text)
