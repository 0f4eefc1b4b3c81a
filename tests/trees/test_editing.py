import dendropy
import jax
import numpy as np
import pytest
from dendropy.calculate import treecompare

import phylojax as pj

from support.problems import random_tree


def random_trees(count=60):
    rng = np.random.default_rng(0)
    return [(random_tree(rng, rng.integers(3, 14), polytomies=True), rng) for _ in range(count)]


def distances(tree):
    """Between the tips, and from each to the root, by name."""
    above = np.array([[x in tree.clade(k) for k in range(len(tree.parents))] for x in tree.names])
    rows, lengths = dict(zip(tree.names, above, strict=True)), np.asarray(tree.lengths)
    between = {(a, b): (x ^ y) @ lengths for a, x in rows.items() for b, y in rows.items()}
    return between, {name: row @ lengths for name, row in rows.items()}


def test_rooting_unrooting_and_ladderizing_keep_all_distances_and_splits():
    for tree, rng in random_trees():
        outgroup = tree.clade(rng.integers(len(tree.parents)))
        others = set(tree.names) - set(outgroup)
        rooted = [tree.root_at_outgroup(x) for x in (outgroup, others)]
        for edited in *rooted, tree.root_at_midpoint(), tree.unroot(), tree.ladderize():
            assert distances(edited)[0] == pytest.approx(distances(tree)[0])
            assert pj.robinson_foulds(edited, tree) == 0
        for edited in rooted:
            sides = np.flatnonzero(edited.parents == len(edited.parents))
            assert {frozenset(edited.clade(x)) for x in sides} == {
                *map(frozenset, (outgroup, others))
            }
            assert (edited.rooted, edited.lengths[sides[0]]) == (True, edited.lengths[sides[1]])


def test_the_midpoint_is_half_the_longest_path_from_the_farthest_tip():
    for tree, _ in [*random_trees(), (pj.parse_newick("(a:1,b:3);"), None)]:
        between, depths = distances(tree.root_at_midpoint())
        assert max(depths.values()) == pytest.approx(max(between.values()) / 2)


def test_selected_tips_keep_their_distances():
    for tree, rng in random_trees():
        kept = rng.permutation(tree.names)[: rng.integers(2, len(tree.names))].tolist()
        between, whole = distances(tree.select(kept))[0], distances(tree)[0]
        assert between == pytest.approx({(a, b): whole[a, b] for a in kept for b in kept})


def test_support_and_marks_stay_with_their_splits():
    tree = pj.parse_newick("((a:1,b:1)90:1 #1,((c:1,d:1)70:1,e:1)80:1,f:1);")
    assert tree.root_at_outgroup("c").newick() == (
        "(((((a:1.0,b:1.0)90:1.0 #1,f:1.0)80:1.0,e:1.0)70:1.0,d:1.0):0.5,c:0.5);"
    )
    assert tree.select(list("acde")).newick() == "(a:3.0 #1,(c:1.0,d:1.0)70:1.0,e:1.0);"


def test_ladderizing_puts_the_smaller_clade_first():
    tree = pj.parse_newick("(((a,b)x,c),d);")
    assert tree.ladderize().newick() == "(d,(c,(a,b)x));"
    assert tree.ladderize().ladderize(reverse=True).newick() == tree.newick()


@pytest.mark.parametrize("rooted", [False, True])
def test_robinson_foulds_is_dendropys(rooted):
    for first, rng in random_trees():
        second = random_tree(rng, len(first.names), polytomies=True)
        taxa, rooting = dendropy.TaxonNamespace(), "force-rooted" if rooted else "force-unrooted"
        theirs = [
            dendropy.Tree.get(
                data=x.newick(), schema="newick", taxon_namespace=taxa, rooting=rooting
            )
            for x in (first, second)
        ]
        expected = treecompare.symmetric_difference(*theirs)
        assert pj.robinson_foulds(first, second, rooted=rooted) == expected
    pair = map(pj.parse_newick, ["((a,b),c,(d,e));", "((a,c),b,(d,e));"])
    assert pj.robinson_foulds(*pair, normalize=True) == 0.5


def test_dropping_taxa_gives_the_likelihood_of_missing_data(primates):
    alignment, tree = primates
    data, pruned = pj.common_taxa(
        alignment.select(alignment.names[3:]), tree.select(tree.names[:-1])
    )
    hidden = {k: x if k in data.names else "?" * 898 for k, x in alignment.to_dict().items()}
    assert set(pruned.names) == set(alignment.names[3:]) - {tree.names[-1]}
    expected = float(pj.log_likelihood(pj.Alignment(hidden), tree, "JC"))
    assert pj.log_likelihood(data, pruned, "JC") == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda x: x.root_at_outgroup(["a", "c"]), "No branch parts 'a', 'c'"),
        (lambda x: x.root_at_outgroup(x.names), "all of the tips"),
        (lambda x: x.root_at_outgroup("z"), "no tip 'z'"),
        (lambda x: x.root_at_midpoint(), "needs a length"),
        (lambda x: x.select(["a"]), "two tips"),
        (lambda x: x.rename({"a": "b"}), "Duplicate"),
        (lambda x: x.rename({"z": "y"}), "none of the names"),
        (lambda x: x.with_annotations({"x": [1]}), "5 or 6 values"),
        (lambda x: x.with_annotations({"x": ["]"] * 5}), "brackets"),
        (lambda x: pj.robinson_foulds(x, x.rename({"a": "z"})), "'a', 'z'"),
        (lambda x: pj.common_taxa(pj.Alignment({"a": "A", "z": "C"}), x), "only one taxon"),
    ],
)
def test_impossible_edits_are_explained(edit, message):
    with pytest.raises(pj.InputError, match=message):
        edit(pj.parse_newick("((a,b),c,d);"))


def test_support_in_annotations_stays_with_its_split():
    tree = pj.parse_newick("((a:1,b:1):1 #1,(c:1,d:1)[&posterior=0.6]:1);")
    assert tree.root_at_outgroup(["c", "d"]).newick() == tree.newick()
    for edited in tree.unroot(), tree.root_at_outgroup("a"):
        assert np.nanmax(edited.support) == 0.6


def neighbourhoods(tree):
    """For each named node, the sets of tips that its branches lead to."""
    found = {}
    for node in range(len(tree.names), len(tree.parents) + 1):
        sides = {frozenset(tree.clade(child)) for child in np.flatnonzero(tree.parents == node)}
        sides.add(frozenset(tree.names) - frozenset(tree.clade(node)))
        if (name := tree.labels[node].partition("/")[0]).isalpha():
            found[name] = sides - {frozenset()}
    return found


@pytest.mark.parametrize("outgroup", ["a", "c", "e", ["a", "b"]])
def test_names_stay_with_their_nodes(outgroup):
    tree = pj.parse_newick("((a:1,b:1)AB:1,c:1,(d:1,e:1)DE:1)MID;")
    rooted = tree.root_at_outgroup(outgroup)
    for edited in rooted, rooted.unroot(), rooted.ladderize(), rooted.root_at_midpoint():
        assert neighbourhoods(edited) == neighbourhoods(tree)


def test_a_label_of_a_name_and_a_support_is_split_between_node_and_branch():
    tree = pj.parse_newick("((a,b)Node2/80/90,c,(d,e)Node3/60/70)Node1;").root_at_outgroup("a")
    assert tree.newick() == "(a,(b,(c,(d,e)Node3/60/70)Node1/80/90)Node2);"


def test_a_node_that_is_removed_takes_its_name_along():
    tree = pj.parse_newick("((((a,b),c)ABC,d)ABCD,e)root;")
    assert tree.select(["a", "b", "d"]).newick() == "((a,b),d)ABCD;"


def test_a_batch_of_trees_can_be_renamed_but_not_rerooted():
    tree = pj.parse_newick("((a:1,b:2)x:3,c:4);")
    batch = jax.vmap(tree.with_lengths)(np.ones((3, 4))).rename({"a": "z"})
    assert (batch.names, batch.lengths.shape) == (("z", "b", "c"), (3, 4))
    with pytest.raises(pj.InputError, match="one tree"):
        batch.root_at_midpoint()
