"""Text that stays clear of other text. Sizes are in points, of which an inch has 72."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FONT, SMALL = 8, 7
LINE = 10  # from one line of text to the next
POINTER: dict[str, Any] = {"arrowstyle": "-", "color": "0.6", "linewidth": 0.5, "shrinkA": 0}
# Where a label may lie beside its place, best first, and how much further off, with a pointer.
_SIDES = np.array([(-1, 1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (1, -1)])
_DISTANCES = np.array([0, 7, 14, 22])
_GRAIN = 2  # between the dots that stand for a line

Points = Float[np.ndarray, "point 2"]


def width_of(text: str, size: float) -> float:
    return 0.62 * size * len(text)


def size_of(ax: "Axes") -> Float[np.ndarray, " 2"]:
    return ax.bbox.size * 72 / ax.figure.dpi


def on_page(ax: "Axes", data: np.ndarray) -> np.ndarray:
    return ax.transData.transform(data.reshape(-1, 2)).reshape(data.shape) * 72 / ax.figure.dpi


def write(ax: "Axes", text: str, point: Any, offset: Any, **style: Any) -> None:
    """A name is never read as mathematics."""
    ax.annotate(text, point, offset, textcoords="offset points", parse_math=False, **style)


def spread(places: np.ndarray, gap: float, low: float, high: float) -> np.ndarray:
    """Rising numbers, moved a little so that they are a gap apart and within bounds."""
    steps = gap * np.arange(len(places))
    slack = places - steps
    level = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    return np.clip(level, low + gap / 2, high - gap / 2 - steps[-1]) + steps


def dots_along(starts: Points, ends: Points) -> Points:
    counts = 2 + (np.hypot(*(ends - starts).T) / _GRAIN).astype(int)
    shares = np.concatenate([np.linspace(0, 1, count) for count in counts])[:, None]
    return np.repeat(starts, counts, axis=0) + shares * np.repeat(ends - starts, counts, axis=0)


def write_clear_of(
    ax: "Axes", texts: Sequence[str], places: Points, ink: Points, margin: float
) -> None:
    """Each text goes by its place, where it covers least of the ink and of the texts before it.

    The places are in the data's units, and the ink is on the page.
    """
    sides, distances = np.tile(_SIDES, (len(_DISTANCES), 1)), np.repeat(_DISTANCES, len(_SIDES))
    gaps = sides * (np.array([[margin, 1.5]]) + distances[:, None])
    gaps[:, 1] += (sides[:, 0] == 0) * sides[:, 1] * margin
    for text, place, at in zip(texts, places, on_page(ax, places), strict=True):
        if not text:
            continue
        half = np.array([[width_of(text, SMALL) / 2 + 0.5, SMALL / 2]])
        offsets = gaps + sides * half
        near = ink[abs(ink[:, 1] - at[1]) < abs(offsets[:, 1]).max() + SMALL] - at[None]
        covered = (abs(near[None] - offsets[:, None]) < half[None]).all(axis=2).sum(axis=1)
        best = np.argmin(covered + distances / 8)
        pointer = POINTER | {"shrinkB": margin - 2} if distances[best] else None
        style = {"size": SMALL, "color": "0.3", "ha": "center", "va": "center_baseline"}
        write(ax, text, place, offsets[best], arrowprops=pointer, **style)
        rows = (at + offsets[best])[None] + half * np.array([[0, -1], [0, 0], [0, 1]])
        ink = np.vstack([ink, dots_along(rows - half * [[1, 0]], rows + half * [[1, 0]])])
