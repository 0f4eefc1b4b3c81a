"""Calibrations of clades' ages, and the bounds that they and the dates put on node heights."""

import copy
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from numpyro.distributions import Distribution

from phylojax._data.dates import span
from phylojax._data.taxa import positions_of
from phylojax._trees import levels
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, listing, located
from phylojax.bayes._priors.parameters import as_prior, ends_of

# Two distributions contradict each other if even the extremes of so many draws do not meet.
_DRAWS = 10_000

_SIGNS = re.compile(r"\s*(?:>\s*([\d.eE+-]+)\s*)?(?:<\s*([\d.eE+-]+)\s*)?")
_CALLED = re.compile(r"\s*([BLUG])\s*[({]([\d\s.,eE+-]+)[)}]\s*")
_OF_MCMCTREE = re.compile(r"\s*(?:[<>@]|(?:[BLUG]|S[NT]|S2N)\s*[({])\s*[\d.]", re.IGNORECASE)

Ends = tuple[float, float]


class Calibration:
    """What is known of the age or the date of an inner node. Give one of the two.

    Args:
        clade: Tips, whose common ancestor is meant; or the label of an inner node, or `"root"`.
        age: The node's time before the latest tip: a number, a distribution, or hard bounds
            `(low, high)`, of which either may be None.
        date: The node's date, on the scale of the tips' dates: a number, a distribution, or bounds.
    """

    clade: tuple[str, ...]

    def __init__(self, clade: str | Iterable[str], *, age: Any = None, date: Any = None) -> None:
        if not isinstance(clade, Iterable):
            raise InputError(f"A clade is a list of tips, a label or 'root', not {clade!r:.60}.")
        self.clade = (clade,) if isinstance(clade, str) else tuple(clade)
        if (age is None) == (date is None):
            raise InputError("A calibration needs either an age or a date.")
        self._youngest = 0.0  # the age of the latest tip
        self.is_date, given = age is None, date if age is None else age
        with located(self._title):
            self._prior, self._ends, self._likely, self._typical = _interpret(given)
            if np.isinf(self._likely).all():
                raise InputError("It needs a low end, a high end, or both.")
            if not self.is_date and self._ends[1] < 0:
                raise InputError("An age cannot be negative.")

    def _with_youngest(self, age: float) -> "Calibration":
        """The same, on a scale of ages on which the latest tip has this one."""
        other = copy.copy(self)
        other._youngest = age
        return other

    def _scale(self, present: float) -> tuple[float, float]:
        """Its age or date at height 0, and what a unit of height adds to that."""
        return (present, -1.0) if self.is_date else (self._youngest, 1.0)

    @property
    def _title(self) -> str:
        return f"The calibration of {listing(self.clade, most=3)}"

    def __repr__(self) -> str:
        value = self._ends if self._prior is None else type(self._prior).__name__
        return f"Calibration({self.clade}, {'date' if self.is_date else 'age'}={value})"


def _of_mcmctree(text: str) -> str | None:
    """The text of a prior, if this is a calibration as MCMCtree's trees have them."""
    if match := _CALLED.fullmatch(text):
        return f"{match[1].replace('G', 'Gamma')}({match[2]})"
    if not (match := _SIGNS.fullmatch(text)) or not any(ends := match.groups()):
        return None
    return f"{'B' if all(ends) else 'L' if ends[0] else 'U'}({','.join(filter(None, ends))})"


def in_labels(tree: Tree) -> list[tuple[Calibration, tuple[str, ...]]]:
    """The calibration and clade of each inner node with a label such as `'B(6,8)'` or `>6<8`."""
    children, found = levels.children_in_order(np.asarray(tree.parents)), []
    for node, label in enumerate(tree.labels):
        if node >= len(tree.names) and _OF_MCMCTREE.match(label):
            if not (prior := _of_mcmctree(label)):
                raise InputError(
                    f"The label {label[:60]!r} looks like a calibration, but is none of B(low,"
                    "high), L(low), U(high), G(shape,rate) and >low<high. Rewrite or remove it."
                )
            sides = [tree.clade(children[node][k])[0] for k in (0, -1)]
            found.append(
                (
                    Calibration("root" if node == len(tree.parents) else sides, age=prior),
                    tree.clade(node),
                )
            )
    return found


def _interpret(given: Any) -> tuple[Distribution | None, Ends, Ends, Ends]:
    """The distribution, if any, and three ranges: its support, its extreme draws, its quartiles."""
    given = (isinstance(given, str) and _of_mcmctree(given)) or given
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
    """A calibration placed on a node. Its age or date is `shift + sign * height`."""

    node: int
    title: str
    prior: Distribution | None
    shift: float
    sign: float
    ends: list[float]  # the three ranges of `_interpret`, as heights
    likely: list[float]
    typical: list[float]


def place(calibration: Calibration, tree: Tree, present: float) -> Placed:
    with located(calibration._title):
        node = node_of(calibration.clade, tree)
        if node < len(tree.names):
            raise InputError("It names one tip. Name two or more, or give that tip a date.")
    shift, sign = calibration._scale(present)
    ranges = (
        sorted(sign * (x - shift) for x in pair)
        for pair in (calibration._ends, calibration._likely, calibration._typical)
    )
    return Placed(node, calibration._title, calibration._prior, shift, sign, *ranges)


def as_list(calibrations: Any) -> list[Calibration]:
    listed = list(calibrations) if isinstance(calibrations, Iterable) else [calibrations]
    for calibration in listed:
        expect(calibration, Calibration, "Calibration(clade, age=...)")
    return listed


def has_greatest_age(calibration: Calibration) -> bool:
    return bool(np.isfinite(calibration._likely[0 if calibration.is_date else 1]))


def tips_of(calibration: Calibration, tree: Tree) -> list[int]:
    """The tips that a calibration names, or all tips below the node that it names by label."""
    clade = calibration.clade
    return positions_of(
        clade if len(clade) > 1 else tree.clade(node_of(clade, tree)), tree.names, "tree"
    )


def check_labels(calibrations: list[Calibration], given: Tree, rerooted: Tree) -> None:
    """Refuse a calibration by label if rerooting has changed the tips below that label."""
    for calibration in calibrations:
        clade = calibration.clade
        if len(clade) == 1 and clade[0] and clade[0] in given.labels[len(given.names) :]:
            is_kept = clade[0] in rerooted.labels
            if not is_kept or set(tips_of(calibration, given)) != set(
                tips_of(calibration, rerooted)
            ):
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


class Bounds(NamedTuple):
    """Bounds on node heights. Lower bounds pass up to the ancestors; upper bounds do not pass."""

    low: Float[np.ndarray, " node"]
    high: Float[np.ndarray, " node"]


def bounds_of(
    tree: Tree, tips: Float[np.ndarray, "tip 2"], calibrations: Sequence[Placed], likely: bool
) -> Bounds:
    """The bounds of all nodes. With `likely`, a distribution ends at its most extreme draws."""
    parents, count = np.asarray(tree.parents), len(tree.parents) + 1
    low, high = np.zeros(count), np.full(count, np.inf)
    low[: len(tips)], high[: len(tips)] = tips.T
    why_low = [f"the date of {name!r}" for name in tree.names] + [""] * (count - len(tips))
    why_high = list(why_low)

    def check(node: int, is_possible: bool) -> None:
        if not is_possible:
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
