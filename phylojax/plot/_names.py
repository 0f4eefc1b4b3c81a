"""Writes the names of a tree's tips."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from phylojax._trees.layout import Layout
from phylojax.plot import _labels as labels
from phylojax.plot._labels import FONT, LINE, Points

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GAP = 7  # points, from a tip to its name
_MOST_AT_TIPS = 16  # in an unrooted tree. With more tips, the names stand in a ring


def _directions(angles: np.ndarray) -> Points:
    return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def reaches(names: Sequence[str]) -> np.ndarray:
    """The distance in points from each tip to the end of its name."""
    return np.array([_GAP + labels.width_of(name, FONT) for name in names])


def _shares(names: Sequence[str], side: float) -> np.ndarray:
    return np.minimum(reaches(names) / side, 0.35)


def in_rows(ax: "Axes", drawing: Layout, names: Sequence[str]) -> Layout:
    """Write the names of a rectangular tree. Returns their starting points and directions."""
    places = Layout(drawing.points[: len(names)], drawing.lines[:0], np.zeros(len(names)))
    if ax.figure.figure.get_layout_engine() is None:  # nothing else makes room
        left, right = ax.get_xlim()
        spans = (places.points[:, 0] - left) / (1 - _shares(names, labels.size_of(ax)[0]))
        ax.set_xlim(left, max(right, left + spans.max()))
    _write(ax, places, names)
    return places


def around(ax: "Axes", drawing: Layout, names: Sequence[str]) -> Layout:
    """Write the names of an unrooted tree, at its tips or in a ring with dotted lines to them."""
    from matplotlib.collections import LineCollection

    side = min(labels.size_of(ax))
    tips, angles = drawing.points[: len(names)], drawing.angles[: len(names)]
    places, shares = Layout(tips, drawing.lines[:0], angles), _shares(names, side)
    if len(names) > _MOST_AT_TIPS:
        places = _ring(tips, angles, LINE / (side * (0.45 - shares.max())))
        ax.add_collection(
            LineCollection(list(places.lines), colors="0.45", linewidths=0.6, linestyles=":")
        )
    # Names are sized in points, so the room that they need depends on the scale that they set.
    ends = places.points
    for _ in range(10):
        reach = shares[:, None] * np.ptp(ends, axis=0).max()
        ends = places.points + reach * _directions(places.angles)
    ax.update_datalim(ends)
    ax.autoscale_view()
    _write(ax, places, names)
    return places


def _ring(tips: Points, angles: np.ndarray, least_angle: float) -> Layout:
    """Extend each tip branch to a circle, and spread the ends out along it."""
    centre, ways = (tips.min(axis=0) + tips.max(axis=0))[None] / 2, _directions(angles)
    along, squares = ((tips - centre) * ways).sum(axis=1), ((tips - centre) ** 2).sum(axis=1)
    radius = 1.02 * np.sqrt(squares.max()) or 1
    met = tips + (np.sqrt(along**2 + radius**2 - squares) - along)[:, None] * ways
    turns = np.arctan2(*(met - centre).T[::-1])
    rising = np.sort(turns)
    gaps = np.diff(rising, append=rising[0] + 2 * np.pi)
    seam = (rising + gaps / 2)[gaps.argmax()]
    turns = (turns - seam) % (2 * np.pi)
    order = np.argsort(turns)
    turns[order] = labels.spread(turns[order], min(least_angle, gaps.mean()), 0, 2 * np.pi)
    ends = centre + 1.12 * radius * _directions(turns + seam)
    return Layout(ends, np.stack([tips, met, ends], axis=1), turns + seam)


def _write(ax: "Axes", places: Layout, names: Sequence[str]) -> None:
    ways = _directions(places.angles)
    for name, point, angle, way in zip(names, places.points, places.angles, ways, strict=True):
        side, flip = ("right", 180) if way[0] < 0 else ("left", 0)
        turn = {"rotation": np.degrees(angle) + flip, "rotation_mode": "anchor"}
        labels.write(ax, name, point, _GAP * way, size=FONT, ha=side, va="center", **turn)


def ink_of(ax: "Axes", places: Layout, names: Sequence[str]) -> Points:
    """Dots, in points, along the top, middle and bottom of each name, for labels to avoid."""
    at, ways = labels.on_page(ax, places.points), _directions(places.angles)
    starts, ends = at + _GAP * ways, at + reaches(names)[:, None] * ways
    up = FONT / 2 * _directions(places.angles + np.pi / 2)
    return np.vstack([labels.dots_along(starts + k * up, ends + k * up) for k in (-1, 0, 1)])
