import pytest

import phylojax as pj

TREE = pj.parse_newick("((a,b)90,((c,d),e),f);")


def test_the_nearest_mark_counts_and_a_clades_reaches_its_tips():
    tree = pj.parse_newick("((a #3,b) #1,((c,d) $2,e #0) $1,f);")
    assert tree.marks.tolist() == [3, 0, 2, 2, 0, 0, 1, 2, 1]


def test_a_branch_or_a_whole_clade_is_marked_by_its_tips():
    assert TREE.mark(["c", "e"]).newick() == "((a,b)90,((c,d),e) #1,f);"
    assert (
        TREE.mark("f").mark(["a", "b"], 2, clade=True).newick()
        == "((a #2,b #2)90 #2,((c,d),e),f #1);"
    )
    assert (TREE.common_ancestor(["d", "e"]), TREE.labels[6:8]) == (8, ("90", ""))
    assert not TREE.marks.any()


def test_in_an_unrooted_tree_a_clade_may_span_the_last_node():
    assert (
        TREE.mark(["a", "b", "f"], clade=True).newick() == "((a #1,b #1)90 #1,((c,d),e) #1,f #1);"
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: TREE.mark(["a", "c"]), "is the root"),
        (lambda: TREE.mark("x"), "no tip 'x'"),
        (lambda: TREE.with_marks([1]), "9 whole numbers"),
        (
            lambda: pj.Likelihood(pj.Alignment({"a": "A", "b": "C"}), pj.parse_newick("(a#1,b);")),
            "needs a space",
        ),
    ],
)
def test_bad_marks_are_explained(make, message):
    with pytest.raises(pj.InputError, match=message):
        make()


def test_marks_are_read_in_quotes_and_straight_after_a_length():
    assert pj.parse_newick("((a:0.1#2,b)'#1':0.2,c);").marks.tolist() == [2, 0, 0, 1]
