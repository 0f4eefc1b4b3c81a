"""A small picture of a tree, for notebooks. It needs no plotting library."""

from collections.abc import Sequence
from html import escape

import numpy as np

from phylojax._trees import layout

_WIDTH, _ROW, _LETTER, _MARGIN = 420, 15, 7.5, 8
_MOST_NAMED, _MOST_DRAWN = 80, 5000


def picture(title: str, names: Sequence[str], parents: np.ndarray, lengths: np.ndarray) -> str:
    if len(names) > _MOST_DRAWN:
        return f"<div>{escape(title)}</div>"
    points, lines, _ = layout.rectangular(parents, layout.drawn_lengths(lengths))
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
