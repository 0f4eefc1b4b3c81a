"""Draws a tree, with its colours, support values and pie charts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import ArrayLike

from phylojax._search.support import Support
from phylojax._trees import clades, splits
from phylojax._trees import layout as layouts
from phylojax._trees.layout import Layout
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect
from phylojax.plot import _labels as labels
from phylojax.plot import _names as naming
from phylojax.plot._axes import add_legend, axes_for, palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

_MOST_NAMED = {"rectangular": 200, "unrooted": 80}  # in a new figure
_MOST_SUPPORTED = 40  # the most support values to show if the tips' names are hidden
_FEW = 16  # this many names have room in any layout and any axes
_ROW, _WIDE_ROW, _LARGEST = 0.18, 0.25, 600  # inches


def tree(
    tree: Tree,
    *,
    layout: str | None = None,
    colors: ArrayLike | Sequence[Any] | None = None,
    color_label: str = "",
    cmap: str = "viridis",
    support: bool | Support | ArrayLike | Sequence[Any] | None = None,
    pies: ArrayLike | None = None,
    states: Sequence[str] | None = None,
    names: bool | None = None,
    unit: str = "substitutions per site",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a tree, and return the axes.

    Arrays follow this tree's node numbers, which rooting and ladderizing change.

    Args:
        tree: The tree. If it has no branch lengths, all branches are drawn equally long.
        layout: `"rectangular"` or `"unrooted"`. The default is rectangular for a rooted tree, and
            for one with support values and 17 to 200 tips.
        colors: A number or a matplotlib colour for each branch. By default, marks set the colours.
        color_label: The label of the colour bar, if `colors` are numbers.
        cmap: The name of the colour map, if `colors` are numbers.
        support: A `Support`, which is matched to this tree's splits; or a number or text for each
            branch or inner node; or a list of these, shown as `87.5/92`. True shows the tree's own
            labels, which is the default if names are shown. A note says if some did not fit.
        pies: Probabilities to draw as pie charts: a row for each inner node, or for every node.
        states: The name of each column of `pies`, for a legend.
        names: Whether to show the tips' names. By default they are shown if there is room.
        unit: The unit of the branch lengths, for the axis or the scale bar.
        ax: The matplotlib axes to draw in. By default, those of a new figure sized for the tree.
    """
    expect(tree, Tree, "read_tree or parse_newick")
    tips, lengths = len(tree.names), np.asarray(tree.lengths)
    if support is None or support is True:
        texts = list(tree.labels[tips:])
    else:
        texts = _as_text(_matched(support, tree), tips, len(lengths))
    is_crowded = any(texts) and _FEW < tips <= _MOST_NAMED["rectangular"]
    layout = layout or ("rectangular" if tree.rooted or is_crowded else "unrooted")
    if layout not in _MOST_NAMED:
        raise InputError(f"The layout must be 'rectangular' or 'unrooted', not {layout!r}.")
    row = _WIDE_ROW if pies is not None or any(texts) else _ROW
    names, ax = canvas(tree, layout, names, ax, row)
    place = layouts.rectangular if layout == "rectangular" else layouts.unrooted
    drawing = place(np.asarray(tree.parents), layouts.drawn_lengths(lengths))

    if colors is None:
        colors = [f"C{mark + 2}" if mark else "0.15" for mark in tree.marks]
    draw_branches(ax, drawing, colors, cmap, color_label)
    radius = 0.0 if pies is None else _pies(ax, drawing, np.asarray(pies), tips, states)
    scale = unit if np.isfinite(lengths).any() else None
    if layout == "rectangular":
        _distance_axis(ax, tree, scale)
        named = naming.in_rows(ax, drawing, tree.names) if names else None
    else:
        _scale_bar(ax, drawing, scale)
        named = naming.around(ax, drawing, tree.names) if names else None
    if any(texts) and (names or support is not None):
        _support(ax, tree, drawing, texts, named, radius)
    return ax


def canvas(
    tree: Tree, layout: str, names: bool | None, ax: "Axes | None", row: float = _ROW
) -> tuple[bool, "Axes"]:
    """Whether to show the tips' names, and the axes to draw in."""
    tips, rectangular = len(tree.names), layout == "rectangular"
    if rectangular:
        needed = tips * labels.LINE * 0.8
    else:  # the width of a ring of names
        needed = 1.1 * (tips * labels.LINE / np.pi + 2 * naming.reaches(tree.names).max())
    if names is None and ax is None:
        names = tips <= _MOST_NAMED[layout]
    elif names is None and ax is not None:
        width, height = labels.size_of(ax)
        names = tips <= _FEW or needed <= (height if rectangular else min(width, height))
    if rectangular:
        return bool(names), axes_for(ax, 8, min(2 + tips * row, _LARGEST) if names else 9)
    side = float(np.clip(1.3 * needed / 72, 8, _LARGEST / 6)) if names else 8
    return bool(names), axes_for(ax, side, side)


def draw_branches(ax: "Axes", drawing: Layout, colors: Any, cmap: str, label: str) -> None:
    from matplotlib.collections import LineCollection

    count = len(drawing.lines)
    if not hasattr(colors, "__len__") or isinstance(colors, str) or len(colors) != count:
        raise InputError(f"colors must have a number or a colour for each of the {count} branches.")
    width = float(np.clip(30 / np.sqrt(count), 0.4, 1.6))
    lines = LineCollection(list(drawing.lines), linewidths=width, capstyle="round")
    if np.ndim(colors[0]) == 0 and not isinstance(colors[0], str):
        lines.set(array=np.asarray(colors, float), cmap=cmap)
        bar = ax.figure.colorbar(lines, ax=ax, location="bottom", shrink=0.5, aspect=30, pad=0.02)
        bar.set_label(label, parse_math=False)
        bar.ax.locator_params(axis="x", nbins=5)
    else:
        lines.set_color(colors)
    ax.add_collection(lines)
    ax.autoscale_view()


def _matched(support: Any, tree: Tree) -> Any:
    """Replace each `Support` by its values for the branches of this tree."""
    if isinstance(support, list | tuple):
        return [_matched(item, tree) for item in support]
    if not isinstance(support, Support):
        return support
    values = np.full(len(tree.parents), np.nan)
    for rooted in False, tree.rooted and support.tree.rooted:  # a root divides a split in two
        tally = splits.Tally([tree], rooted)
        known = dict(zip(tally.sets_of(support.tree), support.values, strict=True))
        values = np.array(list(map(known.get, tally.sets_of(tree), values)))
    return values


def _as_text(support: Any, tips: int, branches: int) -> list[str]:
    """The support label of each inner node."""
    if support is False:
        return []
    inner, table = branches + 1 - tips, np.atleast_2d(np.asarray(support, object))
    if table.ndim != 2 or table.shape[1] not in (inner, branches):
        raise InputError(
            f"support must have a value for each of the {branches} branches, like `Support.values`,"
            f" or for each of the {inner} inner nodes."
        )

    def shown(value: Any) -> str:
        if value is None or value != value:
            return ""
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    rows = [list(map(shown, row)) for row in table.T[tips if table.shape[1] == branches else 0 :]]
    return ["/".join(row) if any(row) else "" for row in rows] + [""] * (inner - len(rows))


def _support(
    ax: "Axes", tree: Tree, drawing: Layout, texts: list[str], named: Layout | None, radius: float
) -> None:
    """Write support beside each node and its pie of `radius`, or if unrooted beside its branch.

    The largest clades are labelled first. If some labels do not fit, a note says how many do.
    """
    tips, is_unrooted = len(tree.names), drawing.angles.any()
    places = nodes = drawing.points[tips:]
    if is_unrooted:
        places = np.vstack([drawing.lines[tips:].mean(axis=1), nodes[-1:]])
    margin = 2 if is_unrooted else 2 + radius
    sizes = clades.counts_below(np.asarray(tree.parents), range(tips))[tips:]
    sizes = np.minimum(sizes, tips - sizes) if is_unrooted else sizes
    wanted = [k for k in np.argsort(-sizes, kind="stable") if texts[k]]
    tried = wanted if named else wanted[:_MOST_SUPPORTED]

    def spots() -> list[labels.Spot | None]:
        ax.figure.figure.draw_without_rendering()  # which settles the layout
        corners, centres = labels.on_page(ax, drawing.lines), labels.on_page(ax, nodes)
        lines = labels.dots_along(corners[:, :-1].reshape(-1, 2), corners[:, 1:].reshape(-1, 2))
        rim = np.linspace(0, 2 * np.pi, 20) if radius else ()
        solid = [centres[:0], *(centres + radius * np.array([[np.cos(x), np.sin(x)]]) for x in rim)]
        solid += [naming.ink_of(ax, named, tree.names)] if named else []
        words = [texts[k] for k in tried]
        return labels.find_spots(ax, words, places[tried], lines, np.vstack(solid), margin)

    placed = spots()
    if sum(map(bool, placed)) < len(wanted):
        note = _note(ax)
        placed = spots()  # again, since the note takes room
        count = f"{sum(map(bool, placed)):,} of {len(wanted):,}"
        note.set_text(f"There is room for the support of {count} branches")
    for k, spot in zip(tried, placed, strict=True):
        if spot:
            labels.write_at(ax, texts[k], places[k], spot, margin)


def _note(ax: "Axes") -> "Text":
    """Reserve a line of text below the axes and their label, to be filled in later."""
    above = ax.xaxis.label if ax.axison else ax
    style: Any = {"size": "small", "color": "0.3", "ha": "center", "va": "top"}
    return ax.annotate("Support", (0.5, 0), (0, -3), above, "offset points", **style)


def _pies(
    ax: "Axes", drawing: Layout, shares: np.ndarray, tips: int, states: Sequence[str] | None
) -> float:
    """Draw the pie charts, and return their radius in points."""
    from matplotlib.collections import PathCollection
    from matplotlib.path import Path
    from matplotlib.transforms import IdentityTransform

    nodes = len(drawing.points)
    if shares.ndim != 2 or len(shares) not in (nodes, nodes - tips):
        raise InputError(
            f"pies must have a row for each of the {nodes - tips} inner nodes, or for all {nodes} "
            f"nodes, not shape {shares.shape}. For one site, give probabilities[:, site]."
        )
    ends = 360 * shares.cumsum(axis=1) / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300)
    starts, colors = np.pad(ends[:, :-1], ((0, 0), (1, 0))), palette(shares.shape[1])
    rows, columns = np.nonzero(ends - starts > 0.5)  # in degrees
    area = float(np.clip(1500 / tips, 5, 36))
    wedges = PathCollection(
        [Path.wedge(a, b) for a, b in zip(starts[rows, columns], ends[rows, columns], strict=True)],
        sizes=[area],
        offsets=drawing.points[-len(shares) :][rows],
        offset_transform=ax.transData,
        transform=IdentityTransform(),
        facecolors=colors[columns],
        linewidths=0,
        zorder=3,
        clip_on=False,
    )
    ax.add_collection(wedges, autolim=False)
    if states is not None:
        add_legend(ax, states, colors)
    return area**0.5


def set_rows(ax: "Axes", tips: int) -> None:
    """Put the first tip at the top, and hide every axis but the bottom one."""
    margin = 0.7 + 0.01 * tips
    ax.set(yticks=[], ylim=(tips - 1 + margin, -margin))
    ax.spines[["left", "top", "right"]].set_visible(False)


def _distance_axis(ax: "Axes", tree: Tree, unit: str | None) -> None:
    set_rows(ax, len(tree.names))
    if unit is None:
        ax.set_axis_off()
    else:
        title = "Distance from the root" if tree.rooted else "Distance"
        ax.set_xlabel(f"{title} ({unit})", parse_math=False)


def _scale_bar(ax: "Axes", drawing: Layout, unit: str | None) -> None:
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    if unit is not None and (span := np.ptp(drawing.points, axis=0).max()) > 0:
        size = 10 ** np.floor(np.log10(span / 3))
        label = f"1.0 {unit}" if size == 1 else f"{size:g} {unit}"
        bar = AnchoredSizeBar(ax.transData, size, label, "lower left", sep=5, frameon=False)
        bar.txt_label.get_children()[0].set(parse_math=False, size="small")
        ax.add_artist(bar)
