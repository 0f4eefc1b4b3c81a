"""Plots values along an alignment."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import ArrayLike

from phylojax._util.errors import InputError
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
