"""L-BFGS for fits and for the samplers' start: optax's direction, and a line search on the host."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from phylojax._fit.objective import Vector
from phylojax._util.jit import quick_jit

_MEMORY = 30
_TRIALS = 25  # of one line search


class Iterate(NamedTuple):
    x: Vector
    value: float  # -inf where the function is not defined
    gradient: Vector
    extra: Any = None  # for the caller


@functools.cache
def _lbfgs() -> tuple[Callable[..., Any], Callable[..., Any]]:
    import optax

    method = optax.scale_by_lbfgs(memory_size=_MEMORY)
    return quick_jit(method.init), quick_jit(method.update)


def ascend(
    evaluate: Callable[[Vector], Iterate], here: Iterate, longest: Callable[[Vector], float]
) -> Iterator[Iterate]:
    """Ever higher iterates, until none is found. `longest` limits the step along a direction."""
    init, update = _lbfgs()
    state = init(here.x)
    while True:
        descent, state = update(-here.gradient, state, here.x)
        direction = -np.asarray(descent, float)
        if not here.gradient @ direction > 0:
            return
        if (better := _line_search(evaluate, here, direction, longest(direction))) is None:
            return
        yield (here := better)


def _line_search(
    evaluate: Callable[[Vector], Iterate], start: Iterate, direction: Vector, longest: float
) -> Iterate | None:
    """A step that meets the weak Wolfe conditions, or else the best that rises enough.

    It runs on the host, so the likelihood is compiled once, and not again inside a search.
    """
    slope, step = start.gradient @ direction, min(1.0, longest)
    low, high, best = 0.0, np.inf, None
    for _ in range(_TRIALS):
        trial = evaluate(start.x + step * direction)
        gain = trial.value - start.value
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
        if step * slope < 1e-16 * abs(start.value):
            break
    return best
