"""Maximum likelihood by L-BFGS, preconditioned with the curvature, and its convergence test."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from phylojax._fit import lbfgs
from phylojax._fit.curvature import Curvature
from phylojax._fit.objective import Objective, Point, Vector
from phylojax._fit.starts import leave_plateaus
from phylojax._io import checkpoints
from phylojax._models.storage import numbers

_FIRST_RUN, _LONGEST_RUN = 12, 300  # steps before the curvature is measured again
_LONGEST_STEP = 0.3, 2.0  # in the root of a length, and in a parameter; further on lie plateaus
_WINDOW = 5  # a run ends when this many steps gain next to nothing


class Scaling:
    """The curvature near a point, and the change of coordinates that evens it out.

    A branch of length t has curvature near sites / t, so that of its square root is the same for
    all branches, and the root may take either sign. The model's curvature is measured.
    """

    def __init__(self, objective: Objective, point: Point) -> None:
        self.branches, self.sites = objective.branches, objective.sites
        self.unit = 0.5 / np.sqrt(self.sites)
        self.model = Curvature(objective, point)
        gradient = self.model.onto_axes(point.gradient[self.branches :])
        # Towards a boundary the likelihood levels off exponentially, with curvature equal to slope.
        self.curvatures = np.maximum(abs(self.model.values), abs(gradient))
        self.widths = 1 / np.sqrt(np.maximum(self.curvatures, 1e-3))
        self.origin = point.x[self.branches :]

    def model_step(self, z: Vector) -> Vector:
        return self.model.from_axes(z[self.branches :] * self.widths)

    def start(self, point: Point) -> Vector:
        return np.concatenate([np.sqrt(point.x[: self.branches]) / self.unit, 0 * self.origin])

    def unscaled(self, z: Vector) -> Vector:
        return np.concatenate(
            [(z[: self.branches] * self.unit) ** 2, self.origin + self.model_step(z)]
        )

    def gradient(self, z: Vector, point: Point) -> Vector:
        of_roots = 2 * self.unit**2 * z[: self.branches] * point.gradient[: self.branches]
        return np.concatenate(
            [of_roots, self.model.onto_axes(point.gradient[self.branches :]) * self.widths]
        )

    def remaining(self, point: Point) -> float:
        """The gain of a Newton step in the lengths themselves: in their roots, zero is flat."""
        lengths, gradient = point.x[: self.branches], point.gradient[: self.branches]
        steps = np.maximum(gradient * np.maximum(lengths, 1 / self.sites) / self.sites, -lengths)
        along = self.model.onto_axes(point.gradient[self.branches :])
        return float(steps @ gradient + (along**2 / np.maximum(self.curvatures, 1e-300)).sum()) / 2

    def longest_step(self, direction: Vector) -> float:
        changes = direction[: self.branches] * self.unit, self.model_step(direction)
        each = zip(changes, _LONGEST_STEP, strict=True)
        return 1 / max(abs(change).max(initial=0) / most for change, most in each)


def _ascend(objective: Objective, scaling: Scaling, point: Point) -> Iterator[Point]:
    def evaluate(z: Vector, known: Point | None = None) -> lbfgs.Iterate:
        point = known or objective(scaling.unscaled(z))
        return lbfgs.Iterate(z, point.value, scaling.gradient(z, point), point)

    start = evaluate(scaling.start(point), point)
    return (step.extra for step in lbfgs.ascend(evaluate, start, scaling.longest_step))


class Outcome(NamedTuple):
    point: Point
    converged: bool
    message: str
    iterations: int


class _Progress(NamedTuple):
    """All that the next run of L-BFGS depends on. With a `verdict`, the fit has ended."""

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
        """The saved progress, or None if its point now gives another log-likelihood."""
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
    """Maximise an objective. After each step, `report` gets its value and its recent gain."""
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
    """Test for convergence, and then make one run of L-BFGS."""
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

    values, steps = [point.value], _ascend(objective, scaling, point)
    for point in itertools.islice(steps, min(run_length, max_iterations - iterations)):
        values.append(point.value)
        recent = point.value - values[-_WINDOW - 1 :][0]
        report(point.value, recent)
        if len(values) > _WINDOW and recent < enough / 30:
            break
    iterations += len(values) - 1
    return _Progress(point, iterations, point.value - values[0], min(3 * run_length, _LONGEST_RUN))


def _settle_at_zero(objective: Objective, point: Point) -> Point:
    """The point with exactly zero for the lengths that tend to zero."""
    lengths, gradient = point.x[: objective.branches], point.gradient[: objective.branches]
    vanishing = np.pad(lengths < -gradient / objective.sites**2, (0, len(point.x) - len(lengths)))
    settled = objective(np.where(vanishing, 0, point.x)) if vanishing.any() else point
    return settled if settled.value >= point.value - 1e-12 * abs(point.value) else point
