"""New figures, colours and legends. matplotlib is imported only when a plot is drawn."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from phylojax._util.errors import InputError
from phylojax._util.tables import optional
from phylojax.plot._labels import LINE, size_of, width_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes_for(ax: "Axes | None", width: float, height: float) -> "Axes":
    if ax is not None:
        return ax
    pyplot = optional("matplotlib.pyplot", "matplotlib")
    return pyplot.subplots(figsize=(width, height), layout="constrained")[1]


def palette(count: int) -> np.ndarray:
    from matplotlib import colormaps

    if count <= colormaps["tab20"].N:
        return colormaps["tab10" if count <= colormaps["tab10"].N else "tab20"](np.arange(count))
    return colormaps["turbo"](np.linspace(0, 1, count))


def add_legend(ax: "Axes", labels: Sequence[Any], colors: np.ndarray) -> None:
    from matplotlib.patches import Patch

    if len(labels) != len(colors):
        raise InputError(f"There are {len(colors)} states, but {len(labels)} names for them.")
    handles = [Patch(color=color) for color in colors]
    column = 4 * LINE + max(width_of(str(label), 9) for label in labels)
    legend = ax.legend(
        handles,
        list(map(str, labels)),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=int(np.clip(size_of(ax)[0] // column, 1, len(labels))),
        frameon=False,
        fontsize="small",
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
