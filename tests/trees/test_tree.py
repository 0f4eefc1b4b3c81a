import numpy as np
import pytest

import phylojax as pj

from support.problems import random_tree


def edges(tree):
    below = [{name} for name in tree.names] + [
        set() for _ in range(len(tree.parents) + 1 - len(tree.names))
    ]
    for node, parent in enumerate(tree.parents):
        below[parent] |= below[node]
    return {
        frozenset(tips): length for tips, length in zip(below, tree.lengths.tolist(), strict=False)
    }


def test_tips_come_first_and_inner_nodes_follow_their_children():
    tree = pj.parse_newick("((a:1,b:2):5,(c:3,d:0,e:4):0);")
    assert tree.names == ("a", "b", "c", "d", "e")
    assert tree.parents.tolist() == [5, 5, 6, 6, 6, 7, 7]
    assert tree.lengths.tolist() == [1, 2, 3, 0, 4, 5, 0]


@pytest.mark.parametrize(
    ("text", "rooted"),
    [("((a,b),c);", True), ("(a,b,c);", False), ("[&U] ((a,b),c);", False), ("[&r](a,b,c);", True)],
)
def test_rootedness_is_read_and_written(text, rooted):
    tree = pj.parse_newick(text)
    assert tree.rooted == pj.parse_newick(tree.newick()).rooted == rooted


@pytest.mark.parametrize(
    "text",
    [
        "((a,b),c);",
        "((a:1e-07,b)95/0.98:0.5,c:0.0)root;",
        "('a b':1.0,'it''s':2.0,'(x),[y]:;':3.0,007:4.0,é_1:5.0,'x#1':6.0);",
        "[&lnP=-3]((a[&rate={1,2}]:1.0[&&NHX:S=x],b:2.0):1.0[100],c:2.0);",
        "((a #1,b:1.0 #2) $1,c);",
    ],
)
def test_names_labels_comments_and_marks_are_written_back(text):
    tree = pj.parse_newick(text)
    assert tree.newick() == tree.with_lengths(tree.lengths).newick() == text


def test_a_node_with_one_child_is_merged_with_it():
    tree = pj.parse_newick("((((a:1,b:2):1):2,(c:1):0.5):7);")
    assert tree.newick() == "((a:1.0,b:2.0):3.0,c:1.5);"


def test_random_trees_survive_writing_and_reading_exactly():
    rng = np.random.default_rng(0)
    for tips in range(2, 40):
        tree = random_tree(rng, tips, polytomies=True)
        assert edges(pj.parse_newick(tree.newick())) == edges(tree)


def test_negative_lengths_are_kept_with_a_warning():
    with pytest.warns(pj.InputWarning, match="'b'"):
        assert pj.parse_newick("(a:1,b:-0.5);").lengths.tolist() == [1, -0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no tree"),
        ("((a,b),c", "parentheses are closed"),
        ("(a,b));", "outside all parentheses"),
        ("(a,\n b:x);", "line 2, column 4.*'x' is not a number"),
        ("(a:nan,b);", "'nan' is not a number"),
        ("(a:1e999,b);", "not a number"),
        ("(a:,b);", "no branch length"),
        ("(a:1:2,b);", "out of place"),
        ("(a:1 b:2);", "not a number"),
        ("(a\nb,c);", "comma missing"),
        ("((a,b)(c,d));", "comma is missing"),
        ("(a,b)\n(a,b);", "semicolon is missing"),
        ("(a,,b);", "no name"),
        ("('a,b);", "quote is never closed"),
        ("(a[x,b);", "never closed"),
        ("(a,b,a);", "Duplicate taxon name 'a'"),
        ("(a);", "at least two tips"),
        ("a;", "starts with"),
        ("(a,b);(a,b);", "2 trees"),
    ],
)
def test_malformed_newick_is_explained(text, message):
    with pytest.raises(pj.InputError, match=message):
        pj.parse_newick(text)


@pytest.mark.filterwarnings("ignore::phylojax.InputWarning")
def test_damaged_newick_gives_a_tree_or_an_input_error():
    rng, refused = np.random.default_rng(0), 0
    for _ in range(1500):
        text = list("[&R] (('a b':1,c[x]:2e-1)9:0.5,(d #1,e),f);")
        for _ in range(rng.integers(1, 4)):
            text[rng.integers(len(text))] = rng.choice([*"(),:;'[]#-1x \n", ""])
        try:
            tree = pj.parse_newick("".join(text))
        except pj.InputError:
            refused += 1
        else:
            assert pj.parse_newick(tree.newick()).names == tree.names
    assert 500 < refused < 1500


@pytest.mark.parametrize(
    ("parents", "message"),
    [
        ([4, 4, 4], "from 4 to 6 integers"),
        ([4.0] * 4, "integers"),
        ([4, 4, 4, 9], "inner node"),
        ([4, 4, 4, 0], "inner node"),
        ([4, 5, 5, 5, 5], "two or more children"),
        ([4, 5, 6, 6, 5, 4], "cycle"),
    ],
)
def test_parents_must_describe_a_tree(parents, message):
    with pytest.raises(pj.InputError, match=message):
        pj.Tree(list("abcd"), parents)


def test_decimal_commas_are_not_read_as_more_tips():
    with pytest.raises(pj.InputError, match="decimal commas"):
        pj.parse_newick("(a:0,1,b:0,2);")
    assert pj.parse_newick("(1:1,2:1,3:2);").names == ("1", "2", "3")
