"""The result of a dating run."""

from typing import TYPE_CHECKING

import numpy as np

from phylojax._errors import InputError
from phylojax._trees import layout as layouts
from phylojax.plot import _tree as trees
from phylojax.plot._axes import add_legend, axes_for, palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from phylojax.bayes._dating.result import Dating


def time_tree(dating: "Dating", *, names: bool | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw the tree against dates, with 95% intervals. A trait or the rates colour the branches.

    Args:
        dating: The result of `bayes.date`.
        names: Show those of the tips. By default they show if there is room.
        ax: Where to draw. By default, in a new figure that suits the tree's size.
    """
    _check(dating)
    tree, dates, trait = dating.tree, dating.dates, dating.trait
    names, ax = trees.canvas(tree, "rectangular", names, ax)
    points, lines, angles = layouts.rectangular(np.asarray(tree.parents), np.asarray(tree.lengths))
    shift = np.array([dates.mean[-1], 0])
    drawing = layouts.Layout(points + shift, lines + shift, angles)

    colors = np.full(len(lines), "0.15")
    if trait:
        colors = palette(len(trait))[np.argmax(list(trait.values()), axis=0)[:-1]]
        add_legend(ax, list(trait), palette(len(trait)))
    elif "branch_rates" in dating.posterior.draws:
        colors = dating._by_node["branch_rates"].mean
    width = float(np.clip(300 / len(tree.names), 0.5, 4))
    ax.hlines(points[:, 1], dates.low, dates.high, color="0.6", alpha=0.45, linewidth=width)
    trees.draw_branches(ax, drawing, colors, "viridis", "substitutions per site and unit of time")
    ax.set(xlabel="date", yticks=[], ylim=(len(tree.names), -1))
    ax.set_xlim(right=dating.present + 0.005 * (dating.present - dates.low[-1]))
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.spines[["left", "right", "top"]].set_visible(False)
    if names:
        trees.draw_names(ax, drawing, tree.names)
    return ax


def history(dating: "Dating", *, ax: "Axes | None" = None) -> "Axes":
    """Draw the population size or the reproduction number through time, with its 95% interval.

    Args:
        dating: The result of `bayes.date`.
        ax: Where to draw. By default, in a new figure.
    """
    _check(dating)
    if (found := dating.history) is None:
        raise InputError("A Yule prior has no population size or reproduction number to draw.")
    ax = axes_for(ax, 8, 4)
    ax.fill_between(found.dates, found.low, found.high, alpha=0.25, linewidth=0)
    ax.plot(found.dates, found.median)
    if found.name == "population_size":
        ax.set(yscale="log", ylabel="effective population size x generation time")
    else:
        ax.axhline(1, color="0.4", linestyle=":")
        ax.set(ylabel="reproduction number", ylim=(0, None))
    ax.set(xlabel="date", xlim=(found.dates.min(), found.dates.max()))
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.spines[["right", "top"]].set_visible(False)
    return ax


def _check(dating: object) -> None:
    if not hasattr(type(dating), "root_date"):
        raise InputError(f"Expected the result of bayes.date, but got {dating!r:.60}.")
