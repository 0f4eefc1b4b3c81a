"""Maximises an objective: runs of L-BFGS, and the test that ends them."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from phylojax._fit.lbfgs import Scaling, climb
from phylojax._fit.objective import Objective, Point
from phylojax._fit.starts import leave_plateaus
from phylojax._io import checkpoints
from phylojax._models.storage import numbers

_FIRST_RUN, _LONGEST_RUN = 12, 300  # steps before the curvature is measured again
_WINDOW = 5  # a run ends when this many steps gain next to nothing


class Outcome(NamedTuple):
    point: Point
    converged: bool
    message: str
    iterations: int


class _Progress(NamedTuple):
    """All that the next run of L-BFGS depends on; or with a `verdict`, the end of the fit."""

    point: Point
    iterations: int = 0
    gained: float = np.inf  # in the last run
    run_length: int = _FIRST_RUN
    verdict: tuple[bool, str] | None = None  # whether it converged, and the message

    def encode(self) -> dict[str, Any]:
        point = {"x": numbers(self.point.x), "value": self.point.value}
        return self._asdict() | {"point": point, "gained": numbers(self.gained)}

    @classmethod
    def decode(cls, objective: Objective, stored: dict[str, Any]) -> "_Progress | None":
        """None if this objective has another value there, for then it is of another fit."""
        point = objective(np.array(stored["point"]["x"], float))
        if not math.isclose(point.value, stored["point"]["value"], rel_tol=1e-9):
            return None
        return cls(**stored)._replace(point=point, gained=float(stored["gained"]))


def maximise(
    objective: Objective,
    point: Point,
    tolerance: float,
    max_iterations: int,
    report: Callable[[float, float], None],
) -> Outcome:
    """`report` is told the log-likelihood and its recent gain after each step."""
    if not len(point.x):
        return Outcome(point, True, "There was nothing to estimate.", 0)
    name = f"fit of {len(point.x)} to {tolerance:g} in {max_iterations}"
    with checkpoints.task(name, point.value) as task:
        progress = task.restore(functools.partial(_Progress.decode, objective)) or _Progress(point)
        while progress.verdict is None:
            progress = _advance(objective, progress, tolerance, max_iterations, report)
            task.record(progress.encode)
    return Outcome(progress.point, *progress.verdict, progress.iterations)


def _advance(
    objective: Objective,
    progress: _Progress,
    tolerance: float,
    max_iterations: int,
    report: Callable[[float, float], None],
) -> _Progress:
    """Tests for convergence, and then makes one run of L-BFGS."""
    point, iterations, gained, run_length, _ = progress
    # Rounding sets a floor to what can be seen.
    enough = max(tolerance, objective.rounding * abs(point.value))
    before, point = point.value, leave_plateaus(objective, point, enough / 10)
    scaling = Scaling(objective, point)
    remaining = scaling.remaining(point)
    gained += point.value - before
    if max(remaining, gained) < enough:
        message = f"Converged to within {enough:.2g} log units."
        return _Progress(_settle_at_zero(objective, point), iterations, verdict=(True, message))
    if iterations >= max_iterations or gained <= 0:
        cause = "no step improves it" if gained <= 0 else f"it reached {max_iterations=}"
        left = f"A Newton step would gain {remaining:.1g} log units."
        message = f"The fit did not converge: {cause}. {left}"
        return _Progress(point, iterations, verdict=(False, message))

    values, steps = [point.value], climb(objective, scaling, point)
    for point in itertools.islice(steps, min(run_length, max_iterations - iterations)):
        values.append(point.value)
        recent = point.value - values[-_WINDOW - 1 :][0]
        report(point.value, recent)
        if len(values) > _WINDOW and recent < enough / 30:
            break
    iterations += len(values) - 1
    return _Progress(point, iterations, point.value - values[0], min(3 * run_length, _LONGEST_RUN))


def _settle_at_zero(objective: Objective, point: Point) -> Point:
    """Makes exactly zero the lengths that only tend to it."""
    lengths, slopes = point.x[: objective.branches], point.gradient[: objective.branches]
    vanishing = np.pad(lengths < -slopes / objective.sites**2, (0, len(point.x) - len(lengths)))
    settled = objective(np.where(vanishing, 0, point.x)) if vanishing.any() else point
    return settled if settled.value >= point.value - 1e-12 * abs(point.value) else point
