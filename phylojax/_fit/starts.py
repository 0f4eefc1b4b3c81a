"""The starting values of a fit, and the ways off plateaus where the gradient says nothing."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from phylojax._fit.objective import Objective, Point, Vector
from phylojax._models.constraints import CONSTRAINTS
from phylojax._models.mixtures import Mixture, stacks_of
from phylojax._models.model import is_scale
from phylojax._models.parameters import components, fixed_names
from phylojax._util.control import each_row, either, namespace, only_if
from phylojax._util.errors import InputError

_EQUAL_LENGTHS = 0.001, 0.01, 0.1
_SHORTEST_START, _LONGEST_START = 1e-4, 1.0
# Depths are in log units: from 1 for a rate, and from the largest for one of a set of weights.
_EXTREME_RATE, _EXTREME_WEIGHT, _MODERATE = 3, 5, 2
_TRIED_DEPTHS, _LOST_IN_ROUNDING = (0.5, 2, 4, 7, 10), 30
_MOST_TRIALS = 32  # more extreme values than this, as in many small parts, are tried in groups
_RESTARTS, _SPREAD = 3, 0.7  # of a mixture, from its given values with so much noise in log units
_HIGH_OMEGA, _RARITY = 50, 30


class _Extreme(NamedTuple):
    """A parameter that is `depth` log units from an ordinary value.

    Adding `inward` to its coordinates brings it one unit back.
    """

    coordinates: np.ndarray | np.integer
    inward: float
    depth: float
    bounded: bool

    def is_wanted(self, gradient: Vector) -> bool:
        """Whether the gradient leads further out, by more than rounding."""
        slopes = self.inward * gradient[self.coordinates]
        return bool(slopes.sum() < -1e-9 * abs(slopes).sum() and self.depth < _LOST_IN_ROUNDING)


def _moved(extremes: Iterable[_Extreme], depth: float, x: Vector) -> Vector:
    x = x.copy()
    for extreme in extremes:
        x[extreme.coordinates] += extreme.inward * (extreme.depth - depth)
    return x


def _extremes(objective: Objective, x: Vector) -> Iterator[_Extreme]:
    for k in np.flatnonzero(x[: objective.branches] > _EXTREME_RATE):
        yield _Extreme(k, -1, x[k], bounded=False)
    for entry, positions in objective.slots:
        if is_scale(entry):  # its size follows the units of the tree
            continue
        constraint = entry.constraint
        if not constraint.scale_free:
            for k in positions[abs(x[positions]) > _EXTREME_RATE]:
                yield _Extreme(k, -np.sign(x[k]), abs(x[k]), constraint.bounded)
            continue
        for row in positions.reshape(-1, positions.shape[-1]):
            top = max(0, x[row].max())
            for k in row[top - x[row] > _EXTREME_WEIGHT]:
                yield _Extreme(k, 1, top - x[k], bounded=True)
            if top > _EXTREME_WEIGHT:  # the last weight, to which the others are ratios
                yield _Extreme(row, -1, top, bounded=True)


def _at_length(objective: Objective, x: Vector, length: float) -> Vector:
    """Give the free branches this length; or with a free scale, the held ones on average."""
    x = np.where(np.arange(len(x)) < objective.branches, length, x)
    for entry, positions in objective.slots if objective.held_lengths.any() else ():
        if is_scale(entry):
            x[positions] = np.log(length / objective.held_lengths.mean())
    return x


def starts(objective: Objective) -> list[Point]:
    """Equal lengths with moderate parameters, and the given values too if they are more likely.

    There can be several peaks. With the first start, poor or missing values all lead to the same
    one; with the second, good values are not lost.
    """
    given = objective.given
    is_length = np.arange(len(given)) < objective.branches
    moderate = _moved((x for x in _extremes(objective, given) if x.bounded), _MODERATE, given)
    for parameters in (moderate, given):
        first = objective.highest(_at_length(objective, parameters, x) for x in _EQUAL_LENGTHS)
        if first.value > -np.inf:
            break
    else:
        raise InputError(
            "The likelihood is zero or undefined at the starting values. Look for a fixed branch "
            "of length 0 between different sequences, a fixed frequency of 0 for a state that "
            "occurs, or a negative rate in your own model."
        )
    lengths = np.clip(np.where(np.isnan(given), first.x, given), _SHORTEST_START, _LONGEST_START)
    if len(np.unique(lengths[is_length])) == 1:
        lengths = first.x
    second = objective(np.where(is_length, lengths, given))
    return [first, second] if second.value > first.value else [first]


def restarts(objective: Objective, peak: Point) -> Iterator[Point]:
    """Further starting values near a peak, for mixtures, which usually have several peaks."""
    mixtures = filter(_has_several_peaks, components(objective.model, Mixture))
    mixed = {id(x) for mixture in mixtures for x in jax.tree.leaves(mixture)}
    spread, selected = np.zeros(len(peak.x)), peak.x.copy()
    for entry, positions in objective.slots:
        spread[positions] = _SPREAD * (id(entry.value) in mixed and entry.constraint.bounded)
        if entry.constraint is CONSTRAINTS["selected"]:
            others = (x for x in objective.slots if x.entry.owner is entry.owner)
            for weights in (x.positions for x in others if x.entry.field.name == "weights"):
                _select_few(selected, positions, weights)
    rng, centre = np.random.default_rng(0), np.where(spread > 0, objective.given, peak.x)
    further = [
        centre + spread * rng.normal(size=len(spread)) for _ in range(_RESTARTS * spread.any())
    ]
    if (selected != peak.x).any():
        further.append(selected)
    return (point for point in map(objective, further) if point.value > -np.inf)


def _has_several_peaks(mixture: Mixture) -> bool:
    """Whether its components can trade places, since what sets them apart is estimated."""
    has_free_rates = eqx.is_array(mixture.rates) and "rates" not in fixed_names(mixture)
    return has_free_rates or stacks_of(mixture).count_with_own_parameters() > 0


def _select_few(x: Vector, omega: np.ndarray, weights: np.ndarray) -> None:
    """Bring back a class of selected sites that has vanished, small and with a high omega."""
    vanished = (x[omega] < -_EXTREME_RATE) | (x[weights].max(axis=-1) > _EXTREME_WEIGHT)
    x[omega] = np.where(vanished, np.log(_HIGH_OMEGA), x[omega])
    ratios = np.maximum(x[weights] - x[weights].max(axis=-1, keepdims=True), -_MODERATE)
    x[weights] = np.where(vanished[..., None], ratios + np.log(_RARITY), x[weights])


def moderate_start(objective: Objective) -> Vector:
    """Inside jit: the given values, but none so near a bound that its gradient says nothing."""
    low, high = np.full((2, len(objective.given)), [[-np.inf], [np.inf]])
    low[: objective.branches], high[: objective.branches] = _SHORTEST_START, _LONGEST_START
    for entry, positions in objective.slots:
        if entry.constraint.bounded and not is_scale(entry):
            low[positions], high[positions] = -_TRIED_DEPTHS[-1], _TRIED_DEPTHS[-1]
    return objective.given.clip(low, high)


def lift_lengths(objective: Objective, point: Point, _: Any = None) -> Point:
    """Tries longer lengths for those that are stuck near zero."""
    xp, slopes = namespace(point.x), point.gradient[: objective.branches]
    # The root of a length hardly moves from near zero, however much the likelihood would rise. A
    # Newton step there is slope / sites**2, and at most one substitution in all the sites.
    newton = xp.minimum(slopes / objective.sites, 1) / objective.sites
    newton = xp.pad(newton, (0, len(point.x) - len(slopes)), constant_values=-np.inf)
    stuck = point.x < newton / 10

    def lifted() -> Point:
        tried = each_row(
            lambda k: objective(xp.where(stuck, newton * k, point.x)), np.array([1, 0.1]), xp
        )
        best = Point(*(x[tried.value.argmax()] for x in tried))
        return either(best.value > point.value, best, point)

    return only_if(stuck.any(), lifted, point)


def leave_plateaus(objective: Objective, point: Point, least_gain: float) -> Point:
    """Tries better values for lengths near zero, and for whatever else lies far out."""
    point = lift_lengths(objective, point)
    suspects = [x for x in _extremes(objective, point.x) if not x.is_wanted(point.gradient)]
    size = max(1, math.ceil(len(suspects) / _MOST_TRIALS))
    for group in (suspects[k : k + size] for k in range(0, len(suspects), size)):
        nearer = [depth for depth in _TRIED_DEPTHS if depth < min(x.depth for x in group) - 1]
        moved = objective.highest(_moved(group, depth, point.x) for depth in nearer)
        point = moved if moved.value > point.value + least_gain else point
    return point
