"""Rates that change from one epoch to the next.

If a rate jumps, so does the density whenever a node crosses the change. Gradients cannot see a
jump, and NUTS stalls. So a rate eases from one value to the next, over part of an epoch.
"""

import numbers
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._errors import InputError, is_traced
from phylojax.bayes._arguments import positive

EASING = 0.3
Times = Float[Array, " time"]


class Epochs(NamedTuple):
    changes: Float[Array, " change"]  # the heights between the epochs
    ramps: Float[Array, " change"]  # the time that each change takes; it is centred on its height

    @property
    def starts(self) -> Float[Array, " epoch"]:
        return jnp.append(np.zeros(1), self.changes)

    def at(self, heights: Times) -> Integer[Array, " time"]:
        return jnp.searchsorted(self.changes, heights, method="compare_all")

    def eased(self, rates: Float[Array, " epoch"], heights: Times) -> tuple[Times, Times]:
        """The rate at each height, and its integral from 0. Easing alters both only on ramps."""
        if not len(self.changes):
            return jnp.broadcast_to(rates, heights.shape), rates[0] * heights
        middles = (self.changes[1:] + self.changes[:-1]) / 2
        nearest = jnp.searchsorted(middles, heights, method="compare_all")
        totals = jnp.cumsum(jnp.diff(self.starts) * rates[:-1])
        table = jnp.stack([self.changes, self.ramps, totals, rates[:-1], rates[1:]], axis=1)
        change, ramp, total, before, after = table[nearest].T
        past = heights - change
        inside = abs(past) < ramp / 2
        share = jnp.where(inside, past / jnp.where(inside, ramp, 1) + 0.5, past > 0)
        gained = jnp.where(inside, ramp * share**2 / 2, jnp.where(past > 0, past, 0))
        return (
            before * (1 - share) + after * share,
            total + before * past + (after - before) * gained,
        )


def epochs(changes: Any, easing: float) -> Epochs:
    if np.ndim(changes) != 1:
        raise InputError(f"changes must be a list of heights, not {changes!r:.60}.")
    if not is_traced(changes) and (np.diff(changes) <= 0).any():
        raise InputError("changes must increase, from the latest tip into the past.")
    if not isinstance(easing, numbers.Real) or not 0 <= float(easing) <= 1:
        raise InputError(f"easing must be a number from 0 to 1, not {easing!r:.60}.")
    heights = positive(changes, "changes", len(changes))
    widths = jnp.diff(jnp.append(np.zeros(1), heights))
    return Epochs(heights, easing * jnp.minimum(widths, jnp.append(widths[1:], widths[-1:])))
