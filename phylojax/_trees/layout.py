"""Where the nodes of a tree lie in a drawing, and a small drawing in SVG."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from phylojax._trees import clades, levels
from phylojax._trees.levels import HostParents

_WIDTH, _ROW, _LETTER, _MARGIN = 420, 15, 7.5, 8  # in pixels
_MOST_NAMED, _MOST_DRAWN = 80, 5000  # tips


class Layout(NamedTuple):
    points: Float[np.ndarray, "node 2"]
    lines: Float[np.ndarray, "branch corner 2"]  # each from the parent to the node
    angles: Float[np.ndarray, " node"]  # the direction in which each branch ends, in radians


def _spans(parents: HostParents) -> tuple[list[int], list[list[int]], np.ndarray]:
    """The nodes from the root down, their children, and the rows of their first and last tips."""
    children = levels.children_in_order(parents)
    order = levels.downward(children, len(parents))
    sizes = clades.counts_below(parents, (node for node in order if not children[node]))
    firsts = np.zeros(len(children))
    for node in order:
        firsts[children[node]] = firsts[node] + levels.starts(sizes[children[node]])
    return order, children, np.stack([firsts, firsts + sizes - 1], axis=1)


def drawn_lengths(lengths: Float[np.ndarray, " branch"]) -> Float[np.ndarray, " branch"]:
    """The lengths to draw: all 1 if none is known, or else with 0 for unknown or negative ones."""
    known = np.isfinite(lengths)
    return np.where(known, np.maximum(lengths, 0), 0) if known.any() else np.ones(len(lengths))


def rectangular(parents: HostParents, lengths: np.ndarray) -> Layout:
    """A phylogram: x is the distance from the root; tips lie at y = 0, 1, ... in Newick order."""
    order, children, spans = _spans(parents)
    points = np.stack([levels.summed_from_root(parents, lengths), spans[:, 0]], axis=1)
    for node in reversed(order):
        if children[node]:
            points[node, 1] = (points[children[node][0], 1] + points[children[node][-1], 1]) / 2
    corners = np.stack([points[parents, 0], points[:-1, 1]], axis=1)
    return Layout(
        points, np.stack([points[parents], corners, points[:-1]], axis=1), 0 * points[:, 0]
    )


def unrooted(parents: HostParents, lengths: np.ndarray) -> Layout:
    """The equal-angle layout: each subtree has a wedge in proportion to its number of tips."""
    _, _, spans = _spans(parents)
    angles = 2 * np.pi * spans.mean(axis=1) / (spans[-1, 1] + 1)
    steps = lengths[:, None] * np.stack([np.cos(angles[:-1]), np.sin(angles[:-1])], axis=1)
    points = levels.summed_from_root(parents, steps)
    return Layout(points, np.stack([points[parents], points[:-1]], axis=1), angles)


def svg(title: str, names: Sequence[str], parents: np.ndarray, lengths: np.ndarray) -> str:
    """A small picture of a tree for notebooks, as HTML. It needs no plotting library."""
    if len(names) > _MOST_DRAWN:
        return f"<div>{escape(title)}</div>"
    points, lines, _ = rectangular(parents, drawn_lengths(lengths))
    shown = [name[:60] for name in names] if len(names) <= _MOST_NAMED else []
    scale = np.array([_WIDTH / (points[:, 0].max() or 1), _ROW if shown else 600 / len(names)])
    points, lines = points * scale + _MARGIN, lines * scale + _MARGIN
    path = "".join(f"M{a[0]:.1f} {a[1]:.1f}V{b[1]:.1f}H{b[0]:.1f}" for a, _, b in lines)
    labels = "".join(
        f'<text x="{x + 4:.1f}" y="{y + 4:.1f}">{escape(name)}</text>'
        for name, (x, y) in zip(shown, points, strict=False)
    )
    width = _WIDTH + 3 * _MARGIN + _LETTER * max(map(len, shown), default=0)
    return (
        f'<div>{escape(title)}<br><svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" '
        f'height="{points[:, 1].max() + _MARGIN:.0f}" font-size="12" fill="currentColor">'
        f'<path d="{path}" fill="none" stroke="currentColor"/>{labels}</svg></div>'
    )
