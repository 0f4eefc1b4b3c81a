"""Rates that jump from one epoch to the next, and a warp of time that hides the jumps from NUTS.

A node's density has its epoch's rate as a factor, so it jumps whenever the node crosses a change.
Gradients cannot see a jump, and NUTS stalls. So NUTS moves the nodes in warped time, whose slope
jumps the other way. With that Jacobian the density is continuous, and the posterior is still exact.
"""

import numbers
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._util.errors import InputError, is_traced
from phylojax.bayes._arguments import positive

EASING = 0.3
Times = Float[Array, " time"]
Rates = Float[Array, " epoch"]


class Epochs(NamedTuple):
    changes: Float[Array, " change"]  # the heights at which the epochs meet
    reaches: Float[Array, " change"]  # how far time is warped on either side of each

    @property
    def starts(self) -> Float[Array, " epoch"]:
        return jnp.append(np.zeros(1), self.changes)

    def at(self, heights: Times) -> Integer[Array, " time"]:
        return jnp.searchsorted(self.changes, heights, method="compare_all")

    def integral(self, rates: Rates, heights: Times) -> Times:
        """The integral of the epochs' rates, from 0 to each height."""
        totals = jnp.append(np.zeros(1), jnp.cumsum(jnp.diff(self.starts) * rates[:-1]))
        epoch = self.at(heights)
        return totals[epoch] + rates[epoch] * (heights - self.starts[epoch])

    def warp(self, rates: Rates) -> "Warp | None":
        """The warp for a density in which each inner node has its epoch's rate as a factor."""
        return Warp(*self, jnp.diff(jnp.log(rates)) / 2) if len(self.changes) else None


class Warp(NamedTuple):
    """The map from warped times to heights: the identity at each change and beyond its reach.

    In between it is a monotone rational quadratic (Gregory and Delbourgo 1982).
    """

    changes: Float[Array, " change"]
    reaches: Float[Array, " change"]
    log_slopes: Float[Array, " change"]  # just below each change; just above, they are negated

    def _near(self, times: Times) -> tuple[Array, ...]:
        """Whether the nearest change is in reach; its height, signed reach and slope; and the
        distance to it as a share of the reach.
        """
        middles = (self.changes[1:] + self.changes[:-1]) / 2
        nearest = jnp.searchsorted(middles, times, method="compare_all")
        change, reach, log_slope = (x[nearest] for x in self)
        side, is_near = jnp.where(times > change, 1, -1), abs(times - change) < reach
        share = jnp.where(is_near, abs(times - change), 0) / jnp.where(is_near, reach, 1)
        return is_near, change, side * reach, jnp.exp(-side * log_slope), share

    def heights(self, times: Times) -> Times:
        is_near, change, reach, slope, x = self._near(times)
        bend = (slope - 1) * x * (1 - x)
        return jnp.where(is_near, change + reach * (x + bend) / (1 + bend), times)

    def slopes(self, times: Times) -> Times:
        is_near, _, _, slope, x = self._near(times)
        bend = (slope - 1) * x * (1 - x)
        return jnp.where(is_near, (1 + (slope - 1) * (1 - x) ** 2) / (1 + bend) ** 2, 1)

    def times(self, heights: Times) -> Times:
        is_near, change, reach, slope, y = self._near(heights)
        square = (slope - 1) * (y - 1)
        x = 2 * y / (1 - square + jnp.sqrt((1 - square) ** 2 + 4 * square * y))
        return jnp.where(is_near, change + reach * x, heights)


def check_easing(easing: float) -> None:
    if not isinstance(easing, numbers.Real) or not 0 <= float(easing) <= 1:
        raise InputError(f"easing must be a number from 0 to 1, not {easing!r:.60}.")


def epochs(changes: Any, easing: float) -> Epochs:
    if np.ndim(changes) != 1:
        raise InputError(f"changes must be a list of heights, not {changes!r:.60}.")
    if not is_traced(changes) and (np.diff(changes) <= 0).any():
        raise InputError("changes must increase, from the latest tip into the past.")
    check_easing(easing)
    heights = positive(changes, "changes", len(changes))
    widths = jnp.diff(jnp.append(np.zeros(1), heights))
    return Epochs(heights, easing / 2 * jnp.minimum(widths, jnp.append(widths[1:], widths[-1:])))
