"""Values along an alignment."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import ArrayLike

from phylojax._errors import InputError
from phylojax.plot._axes import add_legend, axes_for, palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NUMBERED = 20


def sites(
    values: ArrayLike,
    *,
    label: str = "",
    threshold: float | None = None,
    states: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a bar for each site. Sites are numbered from 1.

    Args:
        values: One for each site, or a row of probabilities, which are stacked.
        label: What the values are.
        threshold: A line is drawn here, and the sites above it are picked out.
        states: The name of each column of probabilities, for a legend.
        ax: Where to draw. By default, in a new figure.
    """
    table = np.asarray(None if hasattr(values, "_fields") else values)  # a record, and no field
    if table.ndim not in (1, 2) or not table.size or table.dtype.kind not in "biuf":
        raise InputError(f"Expected a number or a row for each site, not {values!r:.40}.")
    table = np.where(np.isfinite(table), table, 0).reshape(len(table), -1)
    ax = axes_for(ax, 9, 3)
    tops, edges, colors = (
        table.cumsum(axis=1),
        np.arange(len(table) + 1) + 0.5,
        palette(table.shape[1]),
    )
    for top, own, color in zip(tops.T, table.T, colors, strict=True):
        ax.stairs(top, edges, baseline=top - own, fill=True, color=color, linewidth=0)
    if states is not None:
        add_legend(ax, states, colors)
    if threshold is not None:
        above = np.flatnonzero(tops[:, -1] > threshold)
        ax.axhline(threshold, color="0.4", linewidth=0.8, linestyle="--")
        ax.plot(above + 1, tops[above, -1], "o", color="C3", markersize=3)
        for site in above if len(above) <= _MOST_NUMBERED else ():
            place = site + 1, tops[site, -1]
            ax.annotate(
                str(site + 1), place, (0, 4), textcoords="offset points", ha="center", size=7
            )
        ax.margins(y=0.1)
    ax.set(xlabel="Site", xlim=(edges[0], edges[-1]))
    ax.set_ylabel(label, parse_math=False)
    ax.locator_params(axis="x", integer=True)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
