"""Maximises an objective: where to start, how to leave flat places, and when to stop."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from phylojax._analysis.climb import Scaling, climb
from phylojax._analysis.objective import Objective, Point, Vector
from phylojax._errors import InputError

_SHORTEST_START, _LONGEST_START = 1e-4, 1.0
_FIRST_RUN, _LONGEST_RUN = 12, 300  # steps before the curvature is measured again
_WINDOW = 5  # a run ends when this many steps gain next to nothing


class Outcome(NamedTuple):
    point: Point
    converged: bool
    message: str
    iterations: int


def maximise(
    objective: Objective,
    point: Point,
    tolerance: float,
    max_iterations: int,
    report: Callable[[float, float], None],
) -> Outcome:
    """`report` is told the log-likelihood and its recent gain after each step."""
    iterations, gained = 0, np.inf
    if not len(point.x):
        return Outcome(point, True, "There was nothing to estimate.", 0)
    run_length = _FIRST_RUN
    while True:
        # Rounding sets a floor to what can be seen.
        enough = max(tolerance, 30 * float(jnp.finfo(float).eps) * abs(point.value))
        before, point = point.value, _leave_plateaus(objective, point, enough / 10)
        scaling = Scaling(objective, point)
        remaining = scaling.remaining(point)
        gained += point.value - before
        if max(remaining, gained) < enough:
            message = f"Converged to within {enough:.2g} log units."
            return Outcome(_settle_at_zero(objective, point), True, message, iterations)
        if iterations >= max_iterations or gained <= 0:
            cause = (
                "no step improves it"
                if gained <= 0
                else f"it reached max_iterations={max_iterations}"
            )
            left = f"A Newton step would gain {remaining:.1g} log units."
            message = f"The fit did not converge: {cause}. {left}"
            return Outcome(point, False, message, iterations)

        values, steps = [point.value], climb(objective, scaling, point)
        for point in itertools.islice(steps, min(run_length, max_iterations - iterations)):
            values.append(point.value)
            recent = point.value - values[-_WINDOW - 1 :][0]
            report(point.value, recent)
            if len(values) > _WINDOW and recent < enough / 30:
                break
        iterations, gained = iterations + len(values) - 1, point.value - values[0]
        run_length = min(3 * run_length, _LONGEST_RUN)


def _best(objective: Objective, candidates: Iterable[Vector]) -> Point:
    return max(map(objective, candidates), key=lambda point: point.value)


def starts(objective: Objective) -> list[Point]:
    """Equal lengths, and the given ones too if they are more likely.

    There can be several peaks. With the first start, poor or missing lengths all lead to the same
    one; with the second, good lengths are not lost.
    """
    given, parameters = np.split(objective.given, [objective.branches])
    equal = [np.full_like(given, length) for length in ((0.001, 0.01, 0.1) if len(given) else (0,))]
    point = _best(objective, (np.concatenate([lengths, parameters]) for lengths in equal))
    if point.value == -np.inf:
        raise InputError(
            "The likelihood is zero or undefined at the starting values. Look for a fixed branch "
            "of length 0 between different sequences, a fixed frequency of 0 for a state that "
            "occurs, or a negative rate in your own model."
        )
    if not len(given) or np.isnan(given).all():
        return [point]
    given = np.clip(np.where(np.isnan(given), point.x[0], given), _SHORTEST_START, _LONGEST_START)
    own = objective(np.concatenate([given, parameters]))
    return [point, own] if own.value > point.value and np.ptp(given) > 0 else [point]


def _leave_plateaus(objective: Objective, point: Point, least_gain: float) -> Point:
    """Tries better values for what is so extreme that its gradient cannot be trusted."""
    is_length = np.arange(len(point.x)) < objective.branches
    # A root of a length hardly moves from near zero, however much its likelihood would rise.
    wanted = np.where(
        is_length, np.minimum(point.gradient / objective.sites, 1) / objective.sites, 0
    )
    stuck = is_length & (point.x < wanted / 10)
    if stuck.any():
        lifted = _best(objective, (np.where(stuck, wanted * k, point.x) for k in (1, 0.1)))
        point = lifted if lifted.value > point.value else point
    for k in np.flatnonzero(abs(point.x) > 5):
        nearer = [x for x in (0.5, 2, 4, 7, 10) if x < abs(point.x[k]) - 1]
        here, sign = np.arange(len(point.x)) == k, np.sign(point.x[k])
        moved = _best(objective, (np.where(here, sign * x, point.x) for x in nearer))
        point = moved if moved.value > point.value + least_gain else point
    return point


def _settle_at_zero(objective: Objective, point: Point) -> Point:
    """Makes exactly zero the lengths that only tend to it."""
    is_length = np.arange(len(point.x)) < objective.branches
    vanishing = is_length & (point.x < -point.gradient / objective.sites**2)
    settled = objective(np.where(vanishing, 0, point.x)) if vanishing.any() else point
    return settled if settled.value >= point.value - 1e-12 * abs(point.value) else point
