"""What is known of the age of a clade."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro.distributions import Distribution

from phylojax._data.dates import span
from phylojax._data.taxa import positions_of
from phylojax._trees import levels
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, listing, located
from phylojax.bayes._priors.parameters import as_prior, ends_of

# Two distributions contradict each other if even the extremes of so many draws do not meet.
_DRAWS = 10_000

Ends = tuple[float, float]


class Calibration:
    """The age or the date of a node. Each is a number, `(low, high)` or a distribution.

    Args:
        clade: Tips, whose common ancestor is meant; or the label of an inner node, or `"root"`.
        age: The time before the latest tip. Either end of a pair may be None.
        date: The same, on the scale of the tips' dates.
    """

    clade: tuple[str, ...]

    def __init__(self, clade: str | Iterable[str], *, age: Any = None, date: Any = None) -> None:
        if not isinstance(clade, Iterable):
            raise InputError(f"A clade is a list of tips, a label or 'root', not {clade!r:.60}.")
        self.clade = (clade,) if isinstance(clade, str) else tuple(clade)
        if (age is None) == (date is None):
            raise InputError("A calibration needs either an age or a date.")
        self._is_date, given = age is None, date if age is None else age
        with located(self._title):
            self._prior, self._ends, self._likely, self._typical = _interpret(given)
            if np.isinf(self._likely).all():
                raise InputError("It needs a low end, a high end, or both.")
            if not self._is_date and self._ends[1] < 0:
                raise InputError("An age cannot be negative.")

    @property
    def _title(self) -> str:
        return f"The calibration of {listing(self.clade, most=3)}"

    def __repr__(self) -> str:
        value = self._ends if self._prior is None else type(self._prior).__name__
        return f"Calibration({self.clade}, {'date' if self._is_date else 'age'}={value})"


def _interpret(given: Any) -> tuple[Distribution | None, Ends, Ends, Ends]:
    """The density if it is not flat; and the hard ends, those at all likely, and typical ones."""
    if isinstance(given, Distribution) or (isinstance(given, str) and "(" in given):
        prior = as_prior(given)
        if not isinstance(prior, Distribution) or prior.shape() or not (ends := ends_of(prior)):
            raise InputError("Its distribution must be of one number, with fixed arguments.")
        with jax.ensure_compile_time_eval():
            draws = np.asarray(prior.sample(jax.random.key(0), (_DRAWS,)))
        least, low, high, most = np.percentile(draws, [0, 25, 75, 100]).tolist()
        return prior, ends, (least, most), (low, high)
    try:
        return None, span(given), span(given), span(given)
    except (TypeError, ValueError):
        raise InputError(
            f"It must be a number, a low and a high end in that order, or a distribution, not "
            f"{given!r:.60}."
        ) from None


class Placed(NamedTuple):
    """A calibration on a tree. Its variable is `shift + sign * height`."""

    node: int
    title: str
    prior: Distribution | None
    shift: float
    sign: float
    ends: list[float]  # as heights
    likely: list[float]
    typical: list[float]


def place(calibration: Calibration, tree: Tree, present: float) -> Placed:
    with located(calibration._title):
        node = node_of(calibration.clade, tree)
        if node < len(tree.names):
            raise InputError("It names one tip. Name two or more, or give that tip a date.")
    shift, sign = (present, -1.0) if calibration._is_date else (0.0, 1.0)
    ranges = (
        sorted(sign * (x - shift) for x in pair)
        for pair in (calibration._ends, calibration._likely, calibration._typical)
    )
    return Placed(node, calibration._title, calibration._prior, shift, sign, *ranges)


def tips_of(calibration: Calibration, tree: Tree) -> list[int]:
    """Those that it names, or all that are below the node that it names."""
    clade = calibration.clade
    return positions_of(
        clade if len(clade) > 1 else tree.clade(node_of(clade, tree)), tree.names, "tree"
    )


def check_labels(calibrations: list[Calibration], given: Tree, rerooted: Tree) -> None:
    """Under a new root, a labelled node may lead to other tips."""

    def tips_below(clade: tuple[str, ...], tree: Tree) -> set[int]:
        below = levels.downward(levels.children_of(np.asarray(tree.parents)), node_of(clade, tree))
        return {node for node in below if node < len(tree.names)}

    for clade in (x.clade for x in calibrations):
        if len(clade) == 1 and clade[0] and clade[0] in given.labels[len(given.names) :]:
            is_kept = clade[0] in rerooted.labels
            if not is_kept or tips_below(clade, given) != tips_below(clade, rerooted):
                raise InputError(
                    f"The best root lies inside the calibrated clade {clade[0]!r}. Root the tree."
                )


def node_of(clade: tuple[str, ...], tree: Tree) -> int:
    if len(clade) == 1 and clade[0] and clade[0] not in tree.names:
        if tree.labels.count(clade[0]) > 1:
            raise InputError("Several nodes have that label. Name tips of the clade instead.")
        if clade[0] in tree.labels:
            return tree.labels.index(clade[0])
        if clade[0] == "root":
            return len(tree.parents)
    return tree.common_ancestor(clade)
