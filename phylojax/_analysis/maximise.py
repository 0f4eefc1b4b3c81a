"""Maximises an objective: runs of L-BFGS, and the test that ends them."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from phylojax._analysis.climb import Scaling, climb
from phylojax._analysis.objective import Objective, Point
from phylojax._analysis.starts import leave_plateaus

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
        enough = max(tolerance, objective.rounding * abs(point.value))
        before, point = point.value, leave_plateaus(objective, point, enough / 10)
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


def _settle_at_zero(objective: Objective, point: Point) -> Point:
    """Makes exactly zero the lengths that only tend to it."""
    lengths, slopes = point.x[: objective.branches], point.gradient[: objective.branches]
    vanishing = np.pad(lengths < -slopes / objective.sites**2, (0, len(point.x) - len(lengths)))
    settled = objective(np.where(vanishing, 0, point.x)) if vanishing.any() else point
    return settled if settled.value >= point.value - 1e-12 * abs(point.value) else point
