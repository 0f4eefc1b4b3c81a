"""Plots values along an alignment."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import ArrayLike

from phylojax._analysis.selection.result import LEVEL, STRONG_EVIDENCE, SelectionTest
from phylojax._util.errors import InputError, expect
from phylojax.plot import _labels as labels
from phylojax.plot._axes import add_legend, axes_for, palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_BARS, _WINDOWS = 2000, 500  # over 2000 sites are drawn as about 500 windows


def sites(
    values: ArrayLike,
    *,
    label: str = "",
    threshold: float | None = None,
    states: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a bar for each site, numbered from 1, and return the axes.

    With over 2,000 sites, a bar shows a window of sites: its extremes, or its mean probabilities.

    Args:
        values: A number for each site, or a row of probabilities, which are drawn stacked.
        label: The label of the vertical axis.
        threshold: Draw a line at this value, and highlight the sites above it. They are numbered
            if there is room.
        states: The name of each column of probabilities, for a legend.
        ax: The matplotlib axes to draw in. By default, those of a new figure.
    """
    table = np.asarray(None if hasattr(values, "_fields") else values)  # refuses a named tuple
    if table.ndim not in (1, 2) or not table.size or table.dtype.kind not in "biuf":
        raise InputError(f"Expected a number or a row for each site, not {values!r:.40}.")
    table = np.where(np.isfinite(table), table, 0).reshape(len(table), -1)
    ax = axes_for(ax, 9, 3)
    window = -(-len(table) // _WINDOWS) if len(table) > _MOST_BARS else 1
    edges, colors = np.append(np.arange(0, len(table), window), len(table)), palette(table.shape[1])
    for (foot, top), color in zip(_bars(table, edges), colors, strict=True):
        # A lone peak needs an outline, or it can fall between two pixels.
        outline = {"edgecolor": color, "linewidth": 0.3 if len(colors) == 1 else 0}
        ax.stairs(top, edges + 0.5, baseline=foot, fill=True, facecolor=color, **outline)
    if states is not None:
        add_legend(ax, states, colors)
    if threshold is not None:
        _pick_out(ax, table.sum(axis=1), threshold)
    statistic = "extreme" if len(colors) == 1 else "mean"
    title = f"Site (a bar is the {statistic} of {window:,})" if window > 1 else "Site"
    ax.set(xlabel=title, xlim=(0.5, len(table) + 0.5))
    if table.min() >= 0:
        ax.set_ylim(bottom=0)
    ax.set_ylabel(label, parse_math=False, wrap=True)
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def selection(result: SelectionTest, *, title: str = "", ax: "Axes | None" = None) -> "Axes":
    """Draw the evidence of selection at each site, and return the axes.

    Under FEL and MEME a bar is minus the logarithm of the p-value, and points down where selection
    is negative. Under BUSTED and RELAX it is the logarithm of the evidence ratio. Otherwise it is
    the probability that omega is above 1.

    Args:
        result: A test of one gene, from `selection_test`.
        title: The name of the gene, to stand above the plot with that of the test.
        ax: The matplotlib axes to draw in. By default, those of a new figure.
    """
    expect(result, SelectionTest, "selection_test")
    columns, values = result.sites, np.zeros(result.sites["site"].max())
    if "p_value" in columns:
        is_negative = columns.get("beta", np.inf) < columns["alpha"]
        sizes = -np.log10(np.maximum(columns["p_value"], 1e-300))
        values[columns["site"] - 1] = np.where(is_negative, -sizes, sizes)
        label = "-log10 p" + (" (down: negative selection)" if "beta" in columns else "")
        ax = sites(values, label=label, threshold=-np.log10(LEVEL), ax=ax)
    elif "evidence_ratio" in columns:
        values[columns["site"] - 1] = np.log10(columns["evidence_ratio"])
        ax = sites(values, label="log10 evidence ratio", threshold=np.log10(STRONG_EVIDENCE), ax=ax)
    else:
        values[columns["site"] - 1] = columns["probability"]
        ax = sites(values, label="Probability that omega is above 1", threshold=1 - LEVEL, ax=ax)
    ax.set_title(f"{title}: {result.test}" if title else result.test, parse_math=False)
    return ax


def _bars(table: np.ndarray, edges: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each column, the bottom and the top of its bar in each window."""
    if table.shape[1] == 1:
        low, high = (x.reduceat(table[:, 0], edges[:-1]) for x in (np.minimum, np.maximum))
        return [(np.minimum(low, 0), np.maximum(high, 0))]
    means = np.add.reduceat(table, edges[:-1]) / np.diff(edges)[:, None]
    tops = means.cumsum(axis=1)
    return list(zip((tops - means).T, tops.T, strict=True))


def _pick_out(ax: "Axes", values: np.ndarray, threshold: float) -> None:
    """Highlight the sites above the threshold, and number them in a row along the top."""
    above = np.flatnonzero(values > threshold) + 1
    ax.axhline(threshold, color="0.4", linewidth=0.8, linestyle="--")
    ax.plot(above, values[above - 1], "o", color="C3", markersize=3, clip_on=False)
    gap = labels.width_of(f"{len(values)} ", labels.SMALL) / labels.size_of(ax)[0]
    if not 0 < len(above) * gap <= 1:
        return
    ax.margins(y=0.17)
    if values.min() >= 0 and max(values.max(), threshold) <= 1 + 1e-9:  # probabilities
        ax.set_yticks([y for y in ax.get_yticks() if 0 <= y <= min(1 + 1e-9, ax.get_ylim()[1])])
    places = labels.spread((above - 0.5) / len(values), gap, 0, 1)
    style: Any = {"size": labels.SMALL, "ha": "center", "va": "top", "arrowprops": labels.POINTER}
    for site, place in zip(above, places, strict=True):
        point = site, values[site - 1]
        ax.annotate(str(site), point, (place, 1), textcoords="axes fraction", **style)
