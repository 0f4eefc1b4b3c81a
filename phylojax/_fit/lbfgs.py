"""L-BFGS, as pure steps: on the host for fits and the samplers' start, and in jit for `optimum`.

On the host it compiles nothing, whatever the number of coordinates.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from phylojax._fit.objective import Vector
from phylojax._util.control import either, loop, namespace

_MEMORY = 30
_TRIALS = 25  # of one line search


class Iterate(NamedTuple):
    x: Vector
    value: Any  # -inf where the function is not defined
    gradient: Vector
    extra: Any = None  # for the caller


class Ascent(NamedTuple):
    """The latest iterate, and the pairs that led to it: oldest first, each with product 1 or 0."""

    here: Iterate
    moves: Float[Any, "memory coordinate"]
    falls: Float[Any, "memory coordinate"]  # of the gradient
    inverse: Float[Any, "memory memory"]  # of the upper triangle of their products, diagonal 1
    has_risen: Any = True  # in the last step


def start(here: Iterate) -> Ascent:
    nothing = np.zeros((_MEMORY, len(here.x)), here.x.dtype)
    return Ascent(here, nothing, nothing, np.eye(_MEMORY, dtype=here.x.dtype))


def step(evaluate: Callable[[Vector], Iterate], state: Ascent, longest: Callable) -> Ascent:
    """Go to a higher iterate, if one is found. `longest` limits the step along a direction."""
    xp, here = namespace(state.here.x), state.here
    with np.errstate(all="ignore"):
        direction = _direction(state)
        better, has_risen = _line_search(evaluate, here, direction, longest(direction))
        move, fall = better.x - here.x, here.gradient - better.gradient
        size = xp.sqrt(move @ fall)
        pairs = zip(state[1:3], (move, fall), strict=True)
        moves, falls = (xp.concatenate([old[1:], new[None] / size]) for old, new in pairs)
        older, last = xp.pad(state.inverse[1:, 1:], (0, 1)), np.eye(_MEMORY, dtype=moves.dtype)[-1]
        inverse = older + xp.outer(last - older @ (moves @ falls[-1]), last)
    memory = either(size > 0, (moves, falls, inverse), state[1:4])
    return Ascent(better, *memory, has_risen)


def expected_gain(state: Ascent) -> Any:
    """What the next step would gain, if the function were the quadratic of the steps so far."""
    with np.errstate(all="ignore"):
        return state.here.gradient @ _direction(state) / 2


def _direction(state: Ascent) -> Vector:
    """The inverse curvature times the gradient, in the compact form of Byrd et al. (1994)."""
    (_, _, gradient, _), moves, falls, inverse, _ = state
    xp, latest = namespace(gradient), falls[-1] @ falls[-1]
    scale = xp.where(latest > 0, 1 / latest, xp.minimum(1, 1 / xp.linalg.norm(gradient)))
    first = inverse @ (moves @ gradient)
    rest = scale * (gradient - first @ falls)
    return rest + ((first - falls @ rest) @ inverse) @ moves


class _Bracket(NamedTuple):
    step: Any
    low: Any  # the longest step that rose enough, which gave `best`
    high: Any
    best: Iterate
    trials_left: Any


def _line_search(
    evaluate: Callable[[Vector], Iterate], start: Iterate, direction: Vector, longest: Any
) -> tuple[Iterate, Any]:
    """A step that meets the weak Wolfe conditions, or else the best that rises enough, if any."""
    xp, slope = namespace(start.x), start.gradient @ direction

    def narrowed(bracket: _Bracket) -> _Bracket:
        step, low, high, best, trials_left = bracket
        trial = evaluate(start.x + step * direction)
        gain = trial.value - start.value
        rises = gain > 1e-4 * step * slope
        is_done = rises & ((trial.gradient @ direction <= 0.9 * slope) | (step >= longest))
        low, high, best = either(rises, (step, high, trial), (low, step, best))
        # Below a step that failed, go to the top of the parabola through what is known.
        shorter = step * xp.clip(0.5 * step * slope / (step * slope - gain), 0.1, 0.5)
        shorter = xp.where(low == 0, shorter, (low + high) / 2)
        step = xp.where(high == np.inf, xp.minimum(4 * step, longest), shorter)
        is_done |= step * slope < 1e-16 * abs(start.value)
        return _Bracket(step, low, high, best, xp.where(is_done, 0, trials_left - 1))

    first = _Bracket(xp.minimum(1.0, longest), 0.0, np.inf, start, _TRIALS * (slope > 0))
    last = loop(lambda bracket: bracket.trials_left > 0, narrowed, first)
    return last.best, last.low > 0
