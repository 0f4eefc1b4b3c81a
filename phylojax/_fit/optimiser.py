"""Maximum likelihood by L-BFGS, preconditioned with the curvature, and its convergence test.

`fit` runs these steps on the host, and `optimum` runs the same inside jit.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from phylojax._fit import lbfgs
from phylojax._fit.curvature import Curvature
from phylojax._fit.objective import Objective, Point, Vector
from phylojax._fit.starts import leave_plateaus, lift_lengths
from phylojax._io import checkpoints
from phylojax._models.storage import numbers
from phylojax._util.control import either, loop, namespace, only_if

_FIRST_RUN, _LONGEST_RUN = 12, 300  # steps before the curvature is measured again
_LONGEST_STEP = 0.3, 2.0  # in the root of a length, and in a parameter; further on lie plateaus
_WINDOW, _SHORT_WINDOW = 5, 2  # a run ends when this many steps gain next to nothing


class Scaling:
    """The curvature near a point, and the change of coordinates that evens it out.

    A branch of length t has curvature near sites / t, so that of its square root is the same for
    all branches, and the root may take either sign. The model's curvature is measured.
    """

    def __init__(self, objective: Objective, point: Point) -> None:
        self.branches, self.sites, self.xp = objective.branches, objective.sites, namespace(point.x)
        self.unit = 0.5 / self.sites**0.5
        self.model = Curvature(objective, point)
        gradient = self.model.onto_axes(point.gradient[self.branches :])
        # Towards a boundary the likelihood levels off exponentially, with curvature equal to slope.
        self.curvatures = self.xp.maximum(abs(self.model.values), abs(gradient))
        self.widths = self.xp.maximum(self.curvatures, 1e-3) ** -0.5
        self.origin = point.x[self.branches :]

    def model_step(self, z: Vector) -> Vector:
        return self.model.from_axes(z[self.branches :] * self.widths)

    def start(self, point: Point) -> Vector:
        return self.xp.concatenate([point.x[: self.branches] ** 0.5 / self.unit, 0 * self.origin])

    def unscaled(self, z: Vector) -> Vector:
        return self.xp.concatenate(
            [(z[: self.branches] * self.unit) ** 2, self.origin + self.model_step(z)]
        )

    def gradient(self, z: Vector, point: Point) -> Vector:
        of_roots = 2 * self.unit**2 * z[: self.branches] * point.gradient[: self.branches]
        return self.xp.concatenate(
            [of_roots, self.model.onto_axes(point.gradient[self.branches :]) * self.widths]
        )

    def remaining(self, point: Point) -> Any:
        """The gain of a Newton step in the lengths themselves: in their roots, zero is flat."""
        xp, lengths, gradient = self.xp, point.x[: self.branches], point.gradient[: self.branches]
        steps = xp.maximum(gradient * xp.maximum(lengths, 1 / self.sites) / self.sites, -lengths)
        along = self.model.onto_axes(point.gradient[self.branches :])
        least = np.finfo(along.dtype).tiny
        return (steps @ gradient + (along**2 / xp.maximum(self.curvatures, least)).sum()) / 2

    def longest_step(self, direction: Vector) -> Any:
        changes = direction[: self.branches] * self.unit, self.model_step(direction)
        each = zip(changes, _LONGEST_STEP, strict=True)
        return 1 / self.xp.maximum(*(abs(change).max(initial=0) / most for change, most in each))


class Progress(NamedTuple):
    """All that the next run of L-BFGS depends on."""

    point: Point
    iterations: Any = 0
    gained: Any = np.inf  # in the last run
    run_length: Any = _FIRST_RUN


class ConvergenceTest(NamedTuple):
    converged: Any = False
    has_ended: Any = False
    remaining: Any = np.inf  # what a Newton step would gain
    enough: Any = 0.0  # the tolerance, or what rounding allows


Report = Callable[[float, float], None]


def _advance(
    objective: Objective,
    progress: Progress,
    tolerance: float,
    max_iterations: int,
    escape: Callable[[Objective, Point, Any], Point],
    report: Report = lambda *_: None,
) -> tuple[Progress, ConvergenceTest]:
    """Escape from any plateau, test for convergence, and unless that ends it, run L-BFGS."""
    (point, iterations, gained, run_length), xp = progress, namespace(progress.point.x)
    # Rounding sets a floor to what can be seen.
    enough = xp.maximum(tolerance, objective.rounding * abs(point.value))
    before, point = point.value, escape(objective, point, enough / 10)
    scaling = Scaling(objective, point)
    remaining, gained = scaling.remaining(point), gained + (point.value - before)
    converged = xp.maximum(remaining, gained) < enough
    has_ended = converged | (iterations >= max_iterations) | xp.logical_not(gained > 0)
    most = xp.where(has_ended, 0, xp.minimum(run_length, max_iterations - iterations))
    end, steps = _run(objective, scaling, point, most, enough / 30, report)
    gained = either(has_ended, gained, end.value - point.value)
    progress = Progress(end, iterations + steps, gained, xp.minimum(3 * run_length, _LONGEST_RUN))
    return progress, ConvergenceTest(converged, has_ended, remaining, enough)


def _run(
    objective: Objective, scaling: Scaling, point: Point, most: Any, least_gain: Any, report: Report
) -> tuple[Point, Any]:
    """Take at most so many steps of L-BFGS, and give the last point and their number."""
    window = _SHORT_WINDOW if objective.is_dear else _WINDOW

    def evaluate(z: Vector, known: Point | None = None) -> lbfgs.Iterate:
        point = known or objective(scaling.unscaled(z))
        return lbfgs.Iterate(z, point.value, scaling.gradient(z, point), point)

    def goes_on(state: Any) -> Any:
        ascent, values, steps = state
        is_gaining = (steps < window) | (values[-1] - values[0] >= least_gain)
        return ascent.has_risen & (steps < most) & is_gaining

    def step(state: Any) -> Any:
        ascent = lbfgs.step(evaluate, state[0], scaling.longest_step)
        values = scaling.xp.append(state[1][1:], ascent.here.value)
        report(values[-1], values[-1] - values[0])
        return ascent, values, state[2] + ascent.has_risen

    first = lbfgs.start(evaluate(scaling.start(point), point))
    latest = scaling.xp.full(window + 1, point.value)
    ascent, _, steps = loop(goes_on, step, (first, latest, 0))
    return ascent.here.extra, steps


def _settle_at_zero(objective: Objective, point: Point) -> Point:
    """The point with exactly zero for the lengths that tend to zero."""
    lengths, gradient = point.x[: objective.branches], point.gradient[: objective.branches]
    xp, rest = namespace(point.x), len(point.x) - len(lengths)
    vanishing = xp.pad(lengths < -gradient / objective.sites**2, (0, rest))
    settled = only_if(vanishing.any(), lambda: objective(xp.where(vanishing, 0, point.x)), point)
    return either(settled.value >= point.value - 1e-12 * abs(point.value), settled, point)


def converge(
    objective: Objective, x: Vector, tolerance: float, max_iterations: int
) -> tuple[Progress, ConvergenceTest]:
    """Maximise an objective inside jit."""

    def advance(state: Any) -> tuple[Progress, ConvergenceTest]:
        return _advance(objective, state[0], tolerance, max_iterations, lift_lengths)

    first = Progress(objective(x)), ConvergenceTest()
    progress, test = loop(lambda state: ~state[1].has_ended, advance, first)
    return progress._replace(point=_settle_at_zero(objective, progress.point)), test


class Outcome(NamedTuple):
    point: Point
    converged: bool
    message: str
    iterations: int


Verdict = tuple[bool, str] | None  # once a fit has ended: whether it converged, and the message


def maximise(
    objective: Objective, point: Point, tolerance: float, max_iterations: int, report: Report
) -> Outcome:
    """Maximise an objective on the host. Each step reports its value and the recent gain."""
    if not len(point.x):
        message = (
            "Solved for the weights." if objective.solved else "There was nothing to estimate."
        )
        return Outcome(point, True, message, 0)
    name = f"fit of {len(point.x)} to {tolerance:g} in {max_iterations}"
    with checkpoints.task(name, point.value) as task:
        restored = task.restore(functools.partial(_decoded, objective))
        progress, verdict = restored or (Progress(point), None)
        while verdict is None:
            progress, test = _advance(
                objective, progress, tolerance, max_iterations, leave_plateaus, report
            )
            if test.converged:
                progress = progress._replace(point=_settle_at_zero(objective, progress.point))
            verdict = _verdict(progress, test, max_iterations)
            task.record(functools.partial(_encoded, progress, verdict))
    return Outcome(progress.point, *verdict, int(progress.iterations))


def _verdict(progress: Progress, test: ConvergenceTest, max_iterations: int) -> Verdict:
    if test.converged:
        return True, f"Converged to within {test.enough:.2g} log units."
    if not test.has_ended:
        return None
    cause = f"it reached {max_iterations=}" if progress.gained > 0 else "no step improves it"
    left = f"A Newton step would gain {test.remaining:.1g} log units."
    return False, f"The fit did not converge: {cause}. {left}"


def _encoded(progress: Progress, verdict: Verdict) -> dict[str, Any]:
    point = {"x": numbers(progress.point.x), "value": progress.point.value}
    counts = {name: numbers(x) for name, x in progress._asdict().items() if name != "point"}
    return {"point": point, **counts, "verdict": verdict}


def _decoded(objective: Objective, stored: dict[str, Any]) -> tuple[Progress, Verdict] | None:
    """The saved progress, or None if its point now gives another log-likelihood."""
    point = objective(np.array(stored["point"]["x"], float))
    if not math.isclose(point.value, stored["point"]["value"], rel_tol=1e-9):
        return None
    counts = stored["iterations"], float(stored["gained"]), stored["run_length"]
    return Progress(point, *counts), stored["verdict"]
