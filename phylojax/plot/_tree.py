"""A tree."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import ArrayLike

from phylojax._errors import InputError, expect
from phylojax._trees import layout as layouts
from phylojax._trees.layout import Layout
from phylojax._trees.tree import Tree
from phylojax.plot._axes import add_legend, axes_for, palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_NAMED = {"rectangular": 200, "unrooted": 80}
_FONT = 8  # points
_ROW = 0.17  # inches


def tree(
    tree: Tree,
    *,
    layout: str | None = None,
    colors: ArrayLike | Sequence[Any] | None = None,
    color_label: str = "",
    cmap: str = "viridis",
    support: bool | ArrayLike | Sequence[Any] | None = None,
    pies: ArrayLike | None = None,
    states: Sequence[str] | None = None,
    names: bool | None = None,
    unit: str = "substitutions per site",
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a tree.

    Args:
        tree: One without lengths is drawn with equal ones.
        layout: `"rectangular"` or `"unrooted"`. By default, the first if the tree is rooted.
        colors: For each branch, a number or a matplotlib colour. By default, those of its marks.
        color_label: What the numbers are, for the colour bar.
        cmap: The name of their colour map.
        support: A number or text for each inner node; or True for the tree's own labels, which by
            default show whenever the names do.
        pies: A row of probabilities for each inner node, or for every node.
        states: The name of each column of `pies`, for a legend.
        names: Show those of the tips. By default they show if there is room.
        unit: That of the branch lengths.
        ax: Where to draw. By default, in a new figure that suits the tree's size.
    """
    expect(tree, Tree, "read_tree or parse_newick")
    layout = layout or ("rectangular" if tree.rooted else "unrooted")
    if layout not in _MOST_NAMED:
        raise InputError(f"The layout must be 'rectangular' or 'unrooted', not {layout!r}.")
    tips, lengths = len(tree.names), np.asarray(tree.lengths)
    names, ax = canvas(tree, layout, names, ax, _ROW if pies is None else 1.5 * _ROW)
    place = layouts.rectangular if layout == "rectangular" else layouts.unrooted
    drawing = place(np.asarray(tree.parents), layouts.drawn_lengths(lengths))

    if colors is None:
        colors = [f"C{mark + 2}" if mark else "0.15" for mark in tree.marks]
    draw_branches(ax, drawing, colors, cmap, color_label)
    support = names if support is None else support
    if support is not False:
        _support(
            ax, drawing, tree.labels[tips:] if support is True else support, tips, pies is not None
        )
    if pies is not None:
        _pies(ax, drawing, np.asarray(pies), tips, states)
    scale = unit if np.isfinite(lengths).any() else None
    (_distance_axis if layout == "rectangular" else _scale_bar)(ax, drawing, scale)
    if names:
        draw_names(ax, drawing, tree.names)
    if names and layout == "unrooted":
        _make_room(ax, drawing, tree.names)
    return ax


def canvas(
    tree: Tree, layout: str, names: bool | None, ax: "Axes | None", row: float = _ROW
) -> tuple[bool, "Axes"]:
    """Whether names are shown, and where to draw."""
    names = len(tree.names) <= _MOST_NAMED[layout] if names is None else names
    height = max(2.5, 1.2 + len(tree.names) * row) if names else 9
    return names, axes_for(ax, 8, min(height, 600) if layout == "rectangular" else 8)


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
    else:
        lines.set_color(colors)
    ax.add_collection(lines)
    ax.autoscale_view()


def _text(ax: "Axes", text: str, point: Any, offset: Any, **style: Any) -> Any:
    """A name is never read as mathematics."""
    return ax.annotate(text, point, offset, textcoords="offset points", parse_math=False, **style)


def draw_names(ax: "Axes", drawing: Layout, names: Sequence[str]) -> None:
    for name, point, angle in zip(names, drawing.points, drawing.angles, strict=False):
        leftward, offset = np.cos(angle) < 0, (7 * np.cos(angle), 7 * np.sin(angle))
        turn = {"rotation": np.degrees(angle) + 180 * leftward, "rotation_mode": "anchor"}
        _text(
            ax,
            name,
            point,
            offset,
            size=_FONT,
            ha="right" if leftward else "left",
            va="center",
            **turn,
        )


def _make_room(ax: "Axes", drawing: Layout, names: Sequence[str]) -> None:
    """Names are sized in points, so the room that they need depends on the scale that they set."""
    tips, angles = drawing.points[: len(names)], drawing.angles[: len(names)]
    side = min(ax.bbox.size) * 72 / ax.figure.dpi
    shares = np.array([min(0.35, (7 + 0.62 * _FONT * len(name)) / side) for name in names])
    reach, ends = shares[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1), tips
    for _ in range(10):
        ends = tips + reach * np.ptp(ends, axis=0).max()
    ax.update_datalim(ends)
    ax.autoscale_view()


def _support(ax: "Axes", drawing: Layout, values: Any, tips: int, beside_pies: bool) -> None:
    inner = drawing.points[tips:]
    if np.shape(values) != (len(inner),):
        raise InputError(f"support must have a value for each of the {len(inner)} inner nodes.")
    for value, point in zip(np.asarray(values).tolist(), inner, strict=True):
        text = (
            ""
            if value is None or value != value
            else f"{value:.3g}"
            if isinstance(value, float)
            else str(value)
        )
        if text:
            offset = -7 if beside_pies else -2, 2
            _text(ax, text, point, offset, size=_FONT - 1, ha="right", va="bottom", color="0.35")


def _pies(
    ax: "Axes", drawing: Layout, shares: np.ndarray, tips: int, states: Sequence[str] | None
) -> None:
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
    wedges = PathCollection(
        [Path.wedge(a, b) for a, b in zip(starts[rows, columns], ends[rows, columns], strict=True)],
        sizes=[float(np.clip(1500 / tips, 3, 36))],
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


def _distance_axis(ax: "Axes", drawing: Layout, unit: str | None) -> None:
    ax.set(
        yticks=[],
        ylim=(drawing.points[:, 1].max() * 1.005 + 0.7, -0.005 * len(drawing.points) - 0.7),
    )
    ax.spines[["left", "top", "right"]].set_visible(False)
    if unit is None:
        ax.set_axis_off()
    else:
        ax.set_xlabel(f"Distance from the root ({unit})", parse_math=False)


def _scale_bar(ax: "Axes", drawing: Layout, unit: str | None) -> None:
    from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    if unit is not None and (span := np.ptp(drawing.points, axis=0).max()) > 0:
        size = 10 ** np.floor(np.log10(span / 3))
        bar = AnchoredSizeBar(ax.transData, size, f"{size:g} {unit}", "lower left", frameon=False)
        ax.add_artist(bar)
