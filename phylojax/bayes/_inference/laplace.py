"""Where sampling starts: the Laplace approximation, a normal distribution at the mode."""

import numpy as np
from jaxtyping import Float

from phylojax._fit import lbfgs
from phylojax._util.errors import InputError
from phylojax.bayes._inference import mass_matrix
from phylojax.bayes._inference.mass_matrix import MassMatrix
from phylojax.bayes._inference.target import Position, Target

# The warm-up needs only a point nearby. In a hierarchical model, even the mode is no better.
_MOST_STEPS = 300
_TOLERANCE = 1e-11  # the relative gain of a step at which the optimisation ends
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
    mode = _mode(target)
    least = target.evaluate(mode)[0]

    def curvature(direction: Position) -> Position:
        """The Hessian times a direction, over a long step, since the mode may lie on a kink."""
        for step in _STEPS:
            ends = [target.evaluate(mode + sign * step * direction) for sign in (1, -1)]
            if all(is_finite(*end) and end[0] < least + 10 for end in ends):
                return (ends[0][1] - ends[1][1]) / (2 * step)
        return direction

    def allowed(move: Position) -> float:
        """The share of a move that stays near the mode's density, which may be flat only there."""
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


def _mode(target: Target) -> Position:
    def evaluate(position: Position) -> lbfgs.Iterate:
        potential, gradient = target.evaluate(position)
        value = -potential if is_finite(potential, gradient) else -np.inf
        return lbfgs.Iterate(position, value, -gradient * ~target.held)

    if (best := evaluate(target.start)).value == -np.inf:
        raise InputError(NO_DENSITY)
    ascent = lbfgs.start(best)
    for _ in range(_MOST_STEPS):
        ascent = lbfgs.step(evaluate, ascent, lambda _: np.inf)
        gain, best = ascent.here.value - best.value, ascent.here
        if gain <= _TOLERANCE * max(abs(best.value), 1):
            break
    return best.x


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
