"""The first rows and columns of an alignment, in colour, for notebooks."""

from collections.abc import Sequence
from html import escape

import numpy as np

from phylojax._data.alphabets import Alphabet

_MOST_ROWS, _MOST_COLUMNS = 20, 72
_GOLDEN_ANGLE = 137.5  # successive hues stay apart


def corner(title: str, names: Sequence[str], alphabet: Alphabet, codes: np.ndarray) -> str:
    def cell(code: int) -> str:
        text = escape(alphabet._symbols[code])
        if code >= len(alphabet.states):
            return text
        hue = (120 + code * _GOLDEN_ANGLE) % 360
        return f'<span style="background:hsla({hue:.0f},70%,55%,.4)">{text}</span>'

    sites = _MOST_COLUMNS // alphabet._width
    between, more = " " * alphabet._labelled, " ..." * (codes.shape[1] > sites)
    shown = [name[:40] for name in names[:_MOST_ROWS]]
    lines = [
        f"{escape(name.ljust(max(map(len, shown))))}  {between.join(map(cell, row[:sites]))}{more}"
        for name, row in zip(shown, codes, strict=False)
    ]
    lines += [f"and {len(names) - len(shown)} more"] * (len(names) > len(shown))
    return f"<div>{escape(title)}<pre>{'<br>'.join(lines)}</pre></div>"
