"""One run of L-BFGS, in coordinates in which the likelihood is about equally curved."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from phylojax._fit.curvature import Curvature
from phylojax._fit.objective import Objective, Point, Vector
from phylojax._util.jit import quick_jit

_MEMORY = 30
_LONGEST_STEP = 0.3, 2.0  # in the root of a length, and in a parameter; further on lie plateaus
_TRIALS = 25


class Scaling:
    """The curvature near a point, and the change of coordinates that evens it out.

    A branch of length t has curvature near sites / t, so that of its square root is the same for
    all branches, and the root may take either sign. The model's curvature is measured.
    """

    def __init__(self, objective: Objective, point: Point) -> None:
        self.branches, self.sites = objective.branches, objective.sites
        self.unit = 0.5 / np.sqrt(self.sites)
        self.model = Curvature(objective, point)
        slopes = self.model.onto_axes(point.gradient[self.branches :])
        # Towards a boundary the likelihood levels off exponentially, with curvature equal to slope.
        self.curvatures = np.maximum(abs(self.model.values), abs(slopes))
        self.widths = 1 / np.sqrt(np.maximum(self.curvatures, 1e-3))
        self.origin = point.x[self.branches :]

    def model_step(self, z: Vector) -> Vector:
        return self.model.from_axes(z[self.branches :] * self.widths)

    def start(self, point: Point) -> Vector:
        return np.concatenate([np.sqrt(point.x[: self.branches]) / self.unit, 0 * self.origin])

    def plain(self, z: Vector) -> Vector:
        return np.concatenate(
            [(z[: self.branches] * self.unit) ** 2, self.origin + self.model_step(z)]
        )

    def gradient(self, z: Vector, point: Point) -> Vector:
        by_root = 2 * self.unit**2 * z[: self.branches] * point.gradient[: self.branches]
        return np.concatenate(
            [by_root, self.model.onto_axes(point.gradient[self.branches :]) * self.widths]
        )

    def remaining(self, point: Point) -> float:
        """What a Newton step would gain, in plain lengths: in their roots, zero is always flat."""
        lengths, slopes = point.x[: self.branches], point.gradient[: self.branches]
        steps = np.maximum(slopes * np.maximum(lengths, 1 / self.sites) / self.sites, -lengths)
        along = self.model.onto_axes(point.gradient[self.branches :])
        return float(steps @ slopes + (along**2 / np.maximum(self.curvatures, 1e-300)).sum()) / 2


@functools.cache
def _lbfgs() -> tuple[Callable[..., Any], Callable[..., Any]]:
    import optax

    method = optax.scale_by_lbfgs(memory_size=_MEMORY)
    return quick_jit(method.init), quick_jit(method.update)


class _Trial(NamedTuple):
    z: Vector
    point: Point
    gradient: Vector


def climb(objective: Objective, scaling: Scaling, point: Point) -> Iterator[Point]:
    """Ever better points, until a step finds none."""

    def visit(z: Vector) -> _Trial:
        reached = objective(scaling.plain(z))
        return _Trial(z, reached, scaling.gradient(z, reached))

    init, update = _lbfgs()
    z = scaling.start(point)
    here, state = _Trial(z, point, scaling.gradient(z, point)), init(z)
    while True:
        descent, state = update(-here.gradient, state, here.z)
        direction = -np.asarray(descent, float)
        changes = direction[: scaling.branches] * scaling.unit, scaling.model_step(direction)
        reach = max(
            abs(change).max(initial=0) / most
            for change, most in zip(changes, _LONGEST_STEP, strict=True)
        )
        if not here.gradient @ direction > 0:
            return
        better = _line_search(visit, here, direction, 1 / reach)
        if better is None:
            return
        here = better
        yield here.point


def _line_search(
    visit: Callable[[Vector], _Trial], start: _Trial, direction: Vector, longest: float
) -> _Trial | None:
    """A step that meets the weak Wolfe conditions, or else the best that rises enough.

    It runs on the host, so the likelihood is compiled once, and not again inside a search.
    """
    slope, step = start.gradient @ direction, min(1.0, longest)
    low, high, best = 0.0, np.inf, None
    for _ in range(_TRIALS):
        trial = visit(start.z + step * direction)
        gain = trial.point.value - start.point.value
        if gain > 1e-4 * step * slope:
            low, best = step, trial
            if trial.gradient @ direction <= 0.9 * slope or step >= longest:
                break
        else:
            high = step
        if high == np.inf:
            step = min(4 * step, longest)
        elif low == 0:  # to the top of the parabola through what is known
            step *= np.clip(0.5 * step * slope / (step * slope - gain), 0.1, 0.5)
        else:
            step = (low + high) / 2
        if step * slope < 1e-16 * abs(start.point.value):
            break
    return best
