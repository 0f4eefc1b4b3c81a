import io
import itertools
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose

import phylojax as pj

HOSTILE = "<img src=x>$\\oops$"
TREE = pj.Tree(["a", HOSTILE, "c", "d"], [4, 4, 5, 5, 5], [1, 2, 3, 4, 0.5])


def drawn(function, *arguments, **options):
    ax = function(*arguments, ax=Figure().add_subplot(), **options)
    ax.figure.savefig(io.BytesIO())
    return ax


@pytest.mark.parametrize("layout", ["rectangular", "unrooted"])
def test_branches_are_as_long_as_their_lengths_and_carry_their_values(layout):
    pies = [[0.5, 0.5, 0], [0.2, 0.3, 0.5]]
    ax = drawn(
        pj.plot.tree,
        TREE,
        layout=layout,
        colors=np.arange(5),
        support=[0.97, np.nan],
        pies=pies,
        states="xyz",
    )
    lines, wedges = ax.collections
    assert_allclose([np.hypot(*(x[-1] - x[-2])) for x in lines.get_segments()], TREE.lengths)
    assert lines.get_array().tolist() == [0, 1, 2, 3, 4]
    assert_allclose(wedges.get_offsets()[0], lines.get_segments()[4][-1])
    assert len(wedges.get_paths()) == 5
    assert [text.get_text() for text in ax.texts] == [*TREE.names, "0.97"]


def test_a_trees_own_support_and_marks_show_and_it_needs_no_lengths():
    ax = drawn(pj.plot.tree, pj.parse_newick("((a,b)88/100 #1,c);"))
    assert ax.texts[-1].get_text() == "88/100"
    assert len(np.unique(ax.collections[0].get_colors(), axis=0)) == 2


def test_support_follows_its_splits_to_another_rooting():
    tree = pj.parse_newick("((a:1,b:1)91:1,c:1,(d:1,(e:1,f:1)73:1)82:1);")
    other = tree.root_at_outgroup("f").ladderize()
    given = drawn(pj.plot.tree, other, support=pj.Support(tree, np.asarray(tree.support)))
    own = drawn(pj.plot.tree, other)
    found, expected = ({x.get_text(): x.get_position() for x in ax.texts} for ax in (given, own))
    assert found == expected
    assert {"91", "82", "73"} <= set(found)
    with pytest.raises(pj.InputError, match=r"not Support\. Give its \.tree"):
        pj.plot.tree(pj.Support(tree, np.asarray(tree.support)))


def test_sites_above_a_threshold_are_numbered_from_one():
    ax = drawn(pj.plot.sites, [0.1, 0.99, 0.5, 0.96], threshold=0.95, label="P")
    assert [text.get_text() for text in ax.texts] == ["2", "4"]
    assert ax.get_yticks().max() == pytest.approx(1)
    stacked = drawn(pj.plot.sites, [[0.2, 0.8], [0.6, 0.4]], states=["slow", "fast"])
    assert_allclose(stacked.patches[1].get_data().baseline, [0.2, 0.6])
    assert stacked.get_ylim()[0] == 0


def overlapping(texts):
    boxes = [Text.get_window_extent(text).padded(-1) for text in texts]  # without their pointers
    return any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_support_may_be_by_branch_and_of_several_kinds():
    values = np.array([np.nan] * 4 + [87.54])
    ax = drawn(pj.plot.tree, TREE, support=[values, values.round()], names=False)
    assert [text.get_text() for text in ax.texts] == ["87.5/88"]


@pytest.mark.parametrize("layout", ["rectangular", "unrooted"])
def test_support_on_short_branches_does_not_overlap(primates, layout):
    ax = drawn(pj.plot.tree, primates[1], layout=layout, support=["99.9/100"] * 10, names=False)
    assert len(ax.texts) == 10
    assert not overlapping(ax.texts)


@pytest.mark.parametrize("layout", ["rectangular", "unrooted"])
def test_crowded_support_is_thinned_from_the_smallest_clades_and_a_note_says_so(layout):
    tips = 1024  # a balanced tree, in which each label is the size of its clade
    tree = pj.Tree([f"t{k}" for k in range(tips)], tips + np.arange(2 * tips - 2) // 2)
    sizes = [2**k for k in range(1, 10) for _ in range(tips // 2**k)]
    note, *shown = drawn(pj.plot.tree, tree, layout=layout, support=[*sizes, None]).texts
    assert note.get_text() == f"There is room for the support of {len(shown)} of 1,022 branches"
    assert [text.get_text() for text in shown[:3]] == ["512", "512", "256"]
    assert not overlapping([note, *shown])


def test_the_names_of_identical_tips_are_spread_around_an_unrooted_tree():
    names = [f"t{k}" for k in range(40)]
    tree = pj.parse_newick(f"(({':0,'.join(names[2:])}:0):1,t0:1,t1:1);")
    ax = drawn(pj.plot.tree, tree)
    assert [text.get_text() for text in ax.texts] == list(tree.names)
    at = ax.transData.transform([text.xy for text in ax.texts]) * 72 / ax.figure.dpi
    assert min(np.hypot(*(a - b)) for a, b in itertools.combinations(at, 2)) > 8


def test_names_stay_within_the_given_axes_or_are_left_out():
    ax = drawn(pj.plot.tree, TREE, layout="rectangular")
    assert max(text.get_window_extent().x1 for text in ax.texts) <= ax.bbox.x1
    star = pj.Tree([f"t{k}" for k in range(150)], [150] * 150)
    assert not drawn(pj.plot.tree, star, layout="rectangular").texts


def test_a_long_alignment_keeps_its_peaks_and_their_numbers_stay_apart():
    values = np.full(100_001, 0.1)
    values[[0, 50_000, 50_001, 100_000]] = 1
    ax = drawn(pj.plot.sites, values, threshold=0.95)
    tops, edges, _ = ax.patches[0].get_data()
    assert len(tops) <= 500
    assert (edges[-1], (tops == 1).sum()) == (100_001.5, 3)
    assert [text.get_text() for text in ax.texts] == ["1", "50001", "50002", "100001"]
    assert not overlapping(ax.texts)
    stacked = drawn(pj.plot.sites, np.tile(np.eye(2), (2000, 1)))
    assert_allclose(stacked.patches[0].get_data().values, 0.5)


@pytest.mark.parametrize(
    "option",
    [{"colors": [1, 2]}, {"pies": np.ones((2, 9, 4))}, {"support": [1]}, {"layout": "fan"}],
)
def test_values_that_do_not_fit_the_tree_are_explained(option):
    with pytest.raises(pj.InputError, match=next(iter(option))):
        drawn(pj.plot.tree, TREE, **option)


def test_names_stay_text_in_a_notebook():
    alignment = pj.Alignment(dict(zip(TREE.names, ["ACGT", "ACGA", "AGGA", "TCGA"], strict=True)))
    result = pj.fit(alignment, TREE, "JC", partitions={HOSTILE: range(4)})
    for shown in (TREE, alignment, result):
        assert "&lt;img src=x&gt;" in shown._repr_html_()
        assert "<img" not in shown._repr_html_()


def test_matplotlib_is_not_imported_until_a_plot_is_drawn():
    program = "import sys, phylojax; print('matplotlib' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
