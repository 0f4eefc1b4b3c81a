"""The heights that dates and calibrations leave open to each node."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from phylojax._trees import levels
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError
from phylojax.bayes._priors.calibrations import Placed


class Bounds(NamedTuple):
    """A node's `low` is at least that of each node below it. Its `high` is its own."""

    low: Float[np.ndarray, " node"]
    high: Float[np.ndarray, " node"]


def bounds_of(
    tree: Tree, tips: Float[np.ndarray, "tip 2"], calibrations: Sequence[Placed], likely: bool
) -> Bounds:
    """With `likely`, the far tails of a calibration count as closed."""
    parents, count = np.asarray(tree.parents), len(tree.parents) + 1
    low, high = np.zeros(count), np.full(count, np.inf)
    low[: len(tips)], high[: len(tips)] = tips.T
    why_low = [f"the date of {name!r}" for name in tree.names] + [""] * (count - len(tips))
    why_high = list(why_low)

    def check(node: int, room: bool) -> None:
        if not room:
            raise InputError(
                f"{why_high[node]} contradicts {why_low[node]}: it allows an age of at most "
                f"{high[node]:.6g}, where one above {low[node]:.6g} is needed. Ages count back "
                "from the latest tip, and an ancestor is older than its descendants."
            )

    def raise_low(node: int, height: float, why: str) -> None:
        if height > low[node] or not why_low[node]:
            low[node], why_low[node] = max(height, low[node]), why

    for calibration in calibrations:
        (least, most), node = calibration.likely if likely else calibration.ends, calibration.node
        if most < high[node]:
            high[node], why_high[node] = most, calibration.title
        if least > 0:
            raise_low(node, least, calibration.title.replace("The", "the", 1))
    for node in reversed(levels.downward(levels.children_of(parents), count - 1)):
        check(node, low[node] <= high[node])
        if node < count - 1:
            raise_low(parents[node], low[node], why_low[node])
            check(parents[node], low[node] < high[parents[node]])
    return Bounds(low, high)
