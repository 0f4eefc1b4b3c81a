"""Places text so that it overlaps nothing else. Sizes are in points (1/72 inch)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FONT, SMALL = 8, 7
LINE = 10  # from one line of text to the next
POINTER: dict[str, Any] = {"arrowstyle": "-", "color": "0.6", "linewidth": 0.5, "shrinkA": 0}
# The directions in which a label may lie, best first, and its extra distances, with a pointer.
_SIDES = np.array([(-1, 1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (1, -1)])
_DISTANCES = np.array([0, 7, 14, 22])
_GRAIN = 2  # the spacing of the dots that stand for a line
_MOST_COVERED = 10  # dots that one label may cover: about two lines that cross it
_OVERHANG = 40  # how far a label may reach to either side of the axes

Points = Float[np.ndarray, "point 2"]


def width_of(text: str, size: float) -> float:
    return 0.62 * size * len(text)


def size_of(ax: "Axes") -> Float[np.ndarray, " 2"]:
    return np.array([ax.bbox.width, ax.bbox.height]) * 72 / ax.figure.dpi


def on_page(ax: "Axes", data: np.ndarray) -> np.ndarray:
    """Convert data coordinates to points."""
    return ax.transData.transform(data.reshape(-1, 2)).reshape(data.shape) * 72 / ax.figure.dpi


def write(ax: "Axes", text: str, point: Any, offset: Any, **style: Any) -> None:
    """Write text at an offset from a point, without parsing `$` as mathematics."""
    ax.annotate(text, point, offset, textcoords="offset points", parse_math=False, **style)


def spread(places: np.ndarray, gap: float, low: float, high: float) -> np.ndarray:
    """Shift sorted positions so that they are at least `gap` apart and within the bounds."""
    steps = gap * np.arange(len(places))
    slack = places - steps
    level = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    return np.clip(level, low + gap / 2, high - gap / 2 - steps[-1]) + steps


def dots_along(starts: Points, ends: Points) -> Points:
    counts = 2 + (np.hypot(*(ends - starts).T) / _GRAIN).astype(int)
    shares = np.concatenate([np.linspace(0, 1, count) for count in counts])[:, None]
    return np.repeat(starts, counts, axis=0) + shares * np.repeat(ends - starts, counts, axis=0)


class Spot(NamedTuple):
    offset: Float[np.ndarray, " 2"]
    is_far: bool  # whether it needs a pointer


def find_spots(
    ax: "Axes", texts: Sequence[str], places: Points, lines: Points, solid: Points, margin: float
) -> list[Spot | None]:
    """For each text in turn, the spot near its place that covers the least of `lines`, or None.

    A spot covers no `solid` dot and no earlier text. `places` are in data coordinates, and the
    dots of `lines` and `solid` are in points.
    """
    corner = np.array([[ax.bbox.x0, ax.bbox.y0]]) * 72 / ax.figure.dpi - [[_OVERHANG, 0]]
    shape = size_of(ax).astype(int) + np.array([2 * _OVERHANG, 0])
    ink, blocked = np.zeros(shape, np.uint8), _MOST_COVERED + 1  # a cell for each square point
    for dots, weight in (lines, 1), (solid, blocked):
        cells = np.floor(dots - corner).astype(int)
        ink[tuple(cells[((cells >= 0) & (cells < shape[None])).all(axis=1)].T)] = weight

    sides, distances = np.tile(_SIDES, (len(_DISTANCES), 1)), np.repeat(_DISTANCES, len(_SIDES))
    gaps = sides * (np.array([[margin, 1.5]]) + distances[:, None])
    gaps[:, 1] += (sides[:, 0] == 0) * sides[:, 1] * margin
    spots: list[Spot | None] = []
    for text, at in zip(texts, on_page(ax, places) - corner, strict=True):
        half = np.array([[width_of(text, SMALL) / 2 + 0.5, SMALL / 2]])
        offsets = gaps + sides * half
        lows, highs = ((at[None] + offsets + x).round().astype(int) for x in (-half, half))
        boxes = [tuple(map(slice, low, high)) for low, high in zip(lows, highs, strict=True)]
        covered = np.array([ink[box].sum() for box in boxes])
        fits = (covered < blocked) & ((lows >= 0) & (highs <= shape[None])).all(axis=1)
        best = np.argmin(np.where(fits, covered + distances / 8, np.inf))
        spots.append(Spot(offsets[best], distances[best] > 0) if fits[best] else None)
        if fits[best]:
            ink[boxes[best]] = blocked
    return spots


def write_at(ax: "Axes", text: str, place: Any, spot: Spot, margin: float) -> None:
    pointer = POINTER | {"shrinkB": margin - 2} if spot.is_far else None
    style = {"size": SMALL, "color": "0.3", "ha": "center", "va": "center_baseline"}
    write(ax, text, place, spot.offset, arrowprops=pointer, **style)
