"""Coordinates for rates and weights whose estimates often lie on a bound, and an ascent in them.

Each value is a square near its bounds. A bound is then a smooth peak at a finite place, where in
logarithms it would be a plateau without end.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from phylojax._fit import lbfgs
from phylojax._fit.objective import Vector

_LONGEST_STEP = 0.7
_MOST_STEPS = 2000
_OFF_ZERO = 0.3  # widths, which costs about a twentieth of a log unit

Coordinates = dict[str, Any]
Function = Callable[[Any], tuple[Any, Any]]  # gives a value and its gradient


def rate(x: Array, most: float) -> Array:
    """From 0 to `most`, and exponential in between."""
    return most * jnp.tanh(jnp.sinh(jnp.clip(x, -40, 40)) ** 2 / most)


def of_rate(value: Any) -> Any:
    return np.arcsinh(np.sqrt(value))


def fraction(x: Array) -> Array:
    """From 0 to 1."""
    return jnp.sin(x) ** 2


def of_fraction(value: Any) -> Any:
    return np.arcsin(np.sqrt(np.minimum(value, 1)))


def proportions(x: Array) -> Array:
    """Weights that sum to 1 along the last axis."""
    return x**2 / (x**2).sum(axis=-1, keepdims=True)


class Peak(NamedTuple):
    x: Any
    value: float
    converged: bool


def highest(*peaks: Peak) -> Peak:
    return max(peaks, key=lambda peak: peak.value)


def climb(function: Function, x: Any, widths: Any, tolerance: float, window: int = 10) -> Peak:
    """L-BFGS, until `window` steps together gain less than the tolerance.

    `x` is an array or `Coordinates`, and `widths` are about its standard errors. With a window of
    0, which suits few coordinates, the gain expected of the next step must be that small.
    """
    leaves, structure = jax.tree.flatten(x)
    ends, units = np.cumsum([np.size(leaf) for leaf in leaves]).tolist(), _flat(widths)
    places = list(zip(leaves, [0, *ends], ends, strict=False))

    def point(z: Vector) -> Any:
        flat = z * units
        return jax.tree.unflatten(structure, [flat[i:j].reshape(np.shape(x)) for x, i, j in places])

    def evaluate(z: Vector) -> lbfgs.Iterate:
        value, gradient = function(point(z))
        value, gradient = float(value), _flat(gradient) * units
        return lbfgs.Iterate(z, value if np.isfinite(value + gradient.sum()) else -np.inf, gradient)

    ascent = lbfgs.start(evaluate(_flat(x) / units))
    values = [ascent.here.value]
    while ascent.has_risen and len(values) <= _MOST_STEPS:
        ascent = lbfgs.step(evaluate, ascent, lambda z: _LONGEST_STEP / abs(z * units).max())
        values.append(ascent.here.value)
        recent = values[-1] - values[-1 - window] if len(values) > window else np.inf
        if (recent if window else lbfgs.expected_gain(ascent)) < tolerance:
            break
    converged = bool(np.isfinite(values[-1])) and len(values) <= _MOST_STEPS
    return Peak(point(ascent.here.x), values[-1], converged)


def _flat(arrays: Any) -> Vector:
    return np.concatenate([np.asarray(leaf).ravel() for leaf in jax.tree.leaves(arrays)])


def off_zero(x: Coordinates, widths: Coordinates) -> Coordinates:
    """A start near `x`. A coordinate that is 0 has no gradient, and would never move."""
    return {name: np.maximum(abs(x[name]), _OFF_ZERO * widths[name]) for name in x}
