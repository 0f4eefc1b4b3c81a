"""Where sampling starts: a normal approximation at the mode."""

import numpy as np
from jaxtyping import Float

from phylojax._util.errors import InputError
from phylojax.bayes._inference import mass_matrix
from phylojax.bayes._inference.mass_matrix import MassMatrix
from phylojax.bayes._inference.target import Position, Target

# The warm-up needs only a point nearby. In a hierarchical model, even the mode is no better.
_MOST_STEPS = 300
# Beyond this size, the whole Hessian costs more than the warm-up that it saves.
_LARGEST_HESSIAN = 2000
_PROBES = 64
_STEPS = np.logspace(-1, -12, 12)
_SURE = 4.0  # a standard deviation up to which the curvature is believed

NO_DENSITY = (
    "The model's density is zero or undefined where sampling would start. Check that the data are "
    "possible under it, or give other starting values as init."
)


def approximate(target: Target) -> MassMatrix:
    mode = _climb(target)
    least = target.evaluate(mode)[0]

    def curvature(direction: Position) -> Position:
        """Over a fair step, since a mode may lie on a kink, which would pass for a narrow well."""
        for step in _STEPS:
            ends = [target.evaluate(mode + sign * step * direction) for sign in (1, -1)]
            if all(is_finite(*end) and end[0] < least + 10 for end in ends):
                return (ends[0][1] - ends[1][1]) / (2 * step)
        return direction

    def allowed(move: Position) -> float:
        """A density may be flat at its mode and steep nearby, so long moves are tried out."""
        share = 1.0
        while share * np.linalg.norm(move) > _SURE and not all(
            target.evaluate(mode + sign * share * move)[0] < least + 2 for sign in (-1, 1)
        ):
            share /= 2
        return share

    if len(mode) <= _LARGEST_HESSIAN:
        hessian = np.array([curvature(direction) for direction in np.eye(len(mode))])
        hessian *= np.outer(~target.held, ~target.held) | np.eye(len(mode), dtype=bool)
        return mass_matrix.from_hessian(
            mode, (hessian + hessian.T) / 2, lambda moves: np.array([allowed(x) for x in moves])
        )
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, len(mode)))
    sizes = np.sqrt(np.mean([curvature(probe) ** 2 for probe in probes], axis=0))
    return mass_matrix.diagonal(mode, np.maximum(sizes, _SURE**-2) ** -0.5)


def _climb(target: Target) -> Position:
    from scipy.optimize import minimize

    if not is_finite(*(first := target.evaluate(target.start))):
        raise InputError(NO_DENSITY)

    def potential(position: Position) -> tuple[float, Position]:
        result = target.evaluate(position)
        if not is_finite(*result):
            return first[0] + abs(first[0]) + 1, 0 * position
        return result[0], result[1] * ~target.held

    options = {"maxiter": _MOST_STEPS, "maxcor": 20, "ftol": 1e-11}
    return minimize(potential, target.start, jac=True, method="L-BFGS-B", options=options).x


def is_finite(value: float, gradient: Position) -> bool:
    return bool(np.isfinite(value) and np.isfinite(gradient).all())


def scattered(
    target: Target, mass: MassMatrix, count: int, seed: int
) -> Float[np.ndarray, "n free"]:
    """Draws from the approximation, each brought nearer until its density is about as expected."""
    points = np.random.default_rng(seed).normal(size=(count, len(mass.centre)))
    limit = target.evaluate(mass.centre)[0] + 2 * len(mass.centre) + 10
    for point in points:
        for _ in range(50):
            result = target.evaluate(mass.position(point))
            if is_finite(*result) and result[0] < limit:
                break
            point /= 2
    return mass.position(points)
