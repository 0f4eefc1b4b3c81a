import io
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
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
    assert [text.get_text() for text in ax.texts] == ["0.97", *TREE.names]


def test_a_trees_own_support_and_marks_show_and_it_needs_no_lengths():
    ax = drawn(pj.plot.tree, pj.parse_newick("((a,b)88/100 #1,c);"))
    assert ax.texts[0].get_text() == "88/100"
    assert len(np.unique(ax.collections[0].get_colors(), axis=0)) == 2


def test_sites_above_a_threshold_are_numbered_from_one():
    ax = drawn(pj.plot.sites, [0.1, 0.99, 0.5, 0.96], threshold=0.95, label="P")
    assert [text.get_text() for text in ax.texts] == ["2", "4"]
    stacked = drawn(pj.plot.sites, [[0.2, 0.8], [0.6, 0.4]], states=["slow", "fast"])
    assert_allclose(stacked.patches[1].get_data().baseline, [0.2, 0.6])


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
