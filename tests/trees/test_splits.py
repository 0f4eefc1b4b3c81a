import dendropy
import numpy as np
import pytest

import phylojax as pj
from phylojax._trees import splits

from support.problems import random_tree
from support.topologies import regrafted


def parsed(*texts):
    return list(map(pj.parse_newick, texts))


def test_frequencies_consensus_and_credibility_are_dendropys():
    rng = np.random.default_rng(0)
    first = random_tree(rng, 12).unroot()
    trees = [pj.Tree(first.names, *regrafted(rng, first.parents, first.lengths)) for _ in range(41)]
    trees = [tree.ladderize(reverse=k % 2) for k, tree in enumerate(trees)]
    theirs = dendropy.TreeList.get(data="".join(x.newick() for x in trees), schema="newick")
    for tips, share in pj.split_frequencies(iter(trees)).items():
        assert share == pytest.approx(theirs.frequency_of_bipartition(labels=tips))
    for ours, own in [
        (pj.consensus(trees, above=0.7), theirs.consensus(0.7)),
        (pj.maximum_clade_credibility(iter(trees)), theirs.maximum_product_of_split_support_tree()),
    ]:
        assert pj.robinson_foulds(ours, pj.Tree.from_dendropy(own)) == 0


@pytest.mark.parametrize("rooted", [False, True])
def test_hashes_are_equal_where_the_sets_are(rooted):
    rng, sets, hashes = np.random.default_rng(0), [], []
    for _ in range(30):
        tree = np.asarray(random_tree(rng, 6).parents), rng.permutation(6).tolist(), rooted
        sets += splits.of_branches(*tree)
        hashes += splits.of_branches(*tree, hashed=True)
    assert len(set(sets)) == len(set(hashes)) == len(set(zip(sets, hashes, strict=True)))


def test_a_consensus_has_frequencies_and_mean_lengths():
    trees = parsed(
        "(a:1,b:1,(c:1,(d:1,e:1):2):4);", "(a:3,b:1,(d:1,(c:1,e:1):9):2);",
        "((d:1,e:1):4,(b:1,c:1):1,a:2);", "[&U]((a:2,b:1):1,(d:1,(c:1,e:1):9):2);",
    )  # fmt: skip
    assert pj.consensus(trees).newick() == "(a:2.0,b:1.0,(c:1.0,d:1.0,e:1.0)0.75:3.0);"
    assert len(pj.consensus(trees, above=0).parents) == 7
    assert len(pj.consensus(trees, above=1).parents) == 5


def test_rooted_trees_have_clades():
    trees = parsed("(((a,b),c),d);", "((a,b),(c,d));")
    expected = {frozenset("ab"): 1, frozenset("abc"): 0.5, frozenset("cd"): 0.5}
    assert pj.split_frequencies(trees) == expected
    assert pj.split_frequencies(trees, rooted=False) == {frozenset("cd"): 1}
    assert pj.consensus(trees).rooted


@pytest.mark.parametrize(
    ("trees", "message"),
    [
        ([], "no trees"),
        (parsed("(a,b,c);", "(a,(b,c));"), "Only some of the trees are rooted"),
        ("(a,b,c);", "list of trees"),
        (parsed("(a,b,c);", "(a,b,d);"), "lack 'c', 'd'"),
    ],
)
def test_bad_trees_are_named(trees, message):
    with pytest.raises(pj.InputError, match=message):
        pj.consensus(trees)
