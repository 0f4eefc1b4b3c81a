"""Plots of a dating run: its time tree and its population history."""

from typing import TYPE_CHECKING

import numpy as np

from phylojax._trees import layout as layouts
from phylojax._util.errors import InputError, whole_number
from phylojax.plot import _names as naming
from phylojax.plot import _tree as trees
from phylojax.plot._axes import add_legend, axes_for, palette
from phylojax.plot._labels import size_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from phylojax.bayes._dating.result import Dating


def time_tree(
    dating: "Dating",
    *,
    names: bool | None = None,
    unit: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the tree against dates, with 95% intervals. A trait or the rates colour the branches.

    Args:
        dating: The result of `bayes.date`.
        names: Show the tips' names. By default they are shown if there is room.
        unit: The unit of time, for the labels. By default, years if the tips have dates.
        ax: The matplotlib axes to draw on. By default, a new figure that suits the tree's size.
    """
    unit = _unit_of(dating, unit)
    tree, dates, trait = dating.tree, dating.dates, dating.trait
    names, ax = trees.canvas(tree, "rectangular", names, ax)
    points, lines, angles = layouts.rectangular(np.asarray(tree.parents), np.asarray(tree.lengths))
    shift = np.array([dates.mean[-1], 0])
    drawing = layouts.Layout(points + shift, lines + shift, angles)

    colors = np.full(len(lines), "0.15")
    if trait:
        colors = palette(len(trait))[np.argmax(list(trait.values()), axis=0)[:-1]]
        add_legend(ax, list(trait), palette(len(trait)))
    elif dating.branch_rates:
        colors = dating.branch_rates.mean
    width = float(np.clip(300 / len(tree.names), 0.8, 4))
    ax.hlines(points[:, 1], dates.low, dates.high, color="0.6", alpha=0.45, linewidth=width)
    label = f"Rate (substitutions per site per {unit.removesuffix('s')})"
    trees.draw_branches(ax, drawing, colors, "viridis", label)
    trees.set_rows(ax, len(tree.names))
    ax.set_xlim(right=dating.present + 0.005 * (dating.present - dates.low[-1]))
    _date_axis(ax, unit)
    if names:
        naming.in_rows(ax, drawing, tree.names)
    return ax


def history(dating: "Dating", *, unit: str | None = None, ax: "Axes | None" = None) -> "Axes":
    """Draw the population size or the reproduction number through time, with its 95% interval.

    Args:
        dating: The result of `bayes.date`.
        unit: The unit of time, for the labels. By default, years if the tips have dates.
        ax: The matplotlib axes to draw on. By default, a new figure.
    """
    unit = _unit_of(dating, unit)
    if (curve := dating.history) is None:
        raise InputError("This tree prior has no population size or reproduction number to draw.")
    ax = axes_for(ax, 8, 4)
    ax.fill_between(curve.dates, curve.low, curve.high, alpha=0.25, linewidth=0)
    ax.plot(curve.dates, curve.median)
    if curve.name == "population_size":
        _log_axis(ax)
        label = f"Effective population size\n\N{MULTIPLICATION SIGN} generation time ({unit})"
        ax.set_ylabel(label, parse_math=False)
    elif curve.name == "reproduction_number":
        ax.axhline(1, color="0.4", linestyle=":")
        ax.set(ylabel="Reproduction number", ylim=(0, None))
    else:
        ax.set_ylabel(curve.name, parse_math=False)
    ax.set_xlim(curve.dates.min(), curve.dates.max())
    _date_axis(ax, unit)
    ax.spines[["right", "top"]].set_visible(False)
    return ax


def trait_moves(
    dating: "Dating", *, routes: int = 9, unit: str | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Draw the expected moves between the trait's states in each period, as stacked bars.

    Args:
        dating: The result of `bayes.date` with a trait.
        routes: The number of the busiest routes that have colours. The rest are grey.
        unit: The unit of time, for the labels. By default, years if the tips have dates.
        ax: The matplotlib axes to draw on. By default, a new figure.
    """
    unit = _unit_of(dating, unit)
    if (moves := dating.trait_moves) is None:
        raise InputError("This run has no moves of a trait to draw.")
    ax, states = axes_for(ax, 8, 4.5), moves.states
    by_route = moves.counts.reshape(len(moves.counts), -1).T
    order = np.argsort(-by_route.sum(axis=1), kind="stable")[: len(states) * (len(states) - 1)]
    busiest, others = np.split(order, [whole_number(routes, "routes", least=1)])
    names = (divmod(route, len(states)) for route in busiest)
    labels = [f"{states[origin]} \N{RIGHTWARDS ARROW} {states[goal]}" for origin, goal in names]
    layers, colors = list(by_route[busiest]), list(palette(len(busiest)))
    if others.size:
        layers.append(by_route[others].sum(axis=0))
        labels.append("other routes")
        colors.append(np.array([0.82, 0.82, 0.82, 1]))
    for layer, top, color in zip(layers, np.cumsum(layers, axis=0), colors, strict=True):
        ax.bar(
            moves.dates[:-1], layer, np.diff(moves.dates), top - layer, align="edge", color=color
        )
    add_legend(ax, labels, np.array(colors))
    ax.set(xlim=moves.dates[[0, -1]], ylabel="Expected moves in the period")
    _date_axis(ax, unit)
    ax.spines[["right", "top"]].set_visible(False)
    return ax


def _unit_of(dating: "Dating", given: str | None) -> str:
    """The unit of time. If the tips have no dates, the calibrations may be in any unit."""
    if not hasattr(type(dating), "root_date"):
        raise InputError(f"Expected the result of bayes.date, but got {dating!r:.60}.")
    return given or ("years" if dating.present else "time units")


def _date_axis(ax: "Axes", unit: str) -> None:
    ax.set_xlabel(f"Date ({unit})", parse_math=False)
    ax.ticklabel_format(axis="x", useOffset=False)
    ax.locator_params(axis="x", nbins=int(np.clip(size_of(ax)[0] / 60, 3, 8)))


def _log_axis(ax: "Axes") -> None:
    """Give the y axis a log scale with plain numbers, and more ticks if its range is narrow."""
    from matplotlib import ticker

    ax.set_yscale("log")
    low, high = ax.get_ylim()
    if high < 300 * low:
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(ticker.NullFormatter())
    if high < 5 * low:
        ax.yaxis.set_major_locator(ticker.AutoLocator())
