"""The soft bounds of MCMCtree, as a distribution of ages."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from numpyro.distributions import Distribution, constraints

from phylojax._util.errors import InputError

_HARD = 1e-10  # a tail with less than this, such as MCMCtree's 1e-300, is none


class SoftBounds(Distribution):
    """An age between bounds that it may pass (Yang and Rannala 2006; Inoue et al. 2010).

    With both bounds it is MCMCtree's `B`, flat between them. With only `high` it is `U`, flat from
    0. With only `low` it is `L`, a truncated Cauchy distribution. The density is continuous: it
    falls as a power below `low`, and exponentially above `high`.

    Args:
        low: The least likely age. By default there is none.
        high: The greatest likely age. By default there is none.
        low_tail: The probability of an age below `low`. With 0, that bound is hard.
        high_tail: The probability of an age above `high`. With 0, that bound is hard.
        offset: Without `high`, how far the mode lies above `low`, as a multiple of `low`.
        scale: Without `high`, the Cauchy distribution's scale, as a multiple of `low`.
    """

    pytree_aux_fields = ("low", "high", "low_tail", "high_tail", "offset", "scale")

    def __init__(
        self,
        low: float | None = None,
        high: float | None = None,
        low_tail: float = 0.025,
        high_tail: float = 0.025,
        *,
        offset: float = 0.1,
        scale: float = 1.0,
    ) -> None:
        self.low, self.high = float(low or 0), math.inf if high is None else float(high)
        self.offset, self.scale = float(offset), float(scale)
        if not 0 <= self.low < self.high or (not self.low and high is None):
            raise InputError("Soft bounds are a low age above 0, a higher one, or both.")
        if not (min(low_tail, high_tail, offset) >= 0 and low_tail + high_tail < 1 and scale > 0):
            raise InputError(
                "The tails of soft bounds are probabilities with a sum below 1. The offset may not "
                "be negative, and the scale must be above 0."
            )
        self.low_tail = float(low_tail) if self.low and low_tail > _HARD else 0.0
        self.high_tail = float(high_tail) if high is not None and high_tail > _HARD else 0.0
        super().__init__(validate_args=False)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> Any:
        """All ages, but for those beyond a hard bound."""
        least = 0.0 if self.low_tail else self.low
        if self.high_tail or self.high == math.inf:
            return constraints.greater_than(least)
        return constraints.interval(least, self.high)

    @property
    def _angle(self) -> float:
        """That of the Cauchy distribution at `low`, where it is cut off."""
        return math.atan(-self.offset / self.scale)

    def _inside(self, age: Any, xp: Any = np) -> Any:
        """The density between the bounds."""
        mass = 1 - self.low_tail - self.high_tail
        if self.high < math.inf:
            return mass / (self.high - self.low) * xp.ones_like(age, float)
        shift = (age / self.low - 1 - self.offset) / self.scale
        return mass / ((math.pi / 2 - self._angle) * self.scale * self.low * (1 + shift**2))

    @property
    def _power(self) -> float:
        return float(self._inside(self.low)) * self.low / self.low_tail

    @property
    def _decay(self) -> float:
        return float(self._inside(self.high)) / self.high_tail

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """The log-density of an age."""
        logs = jnp.log(self._inside(jnp.clip(value, self.low, self.high), jnp))
        if self.low_tail:
            logs += (self._power - 1) * jnp.log(jnp.clip(value / self.low, 1e-300, 1))
        if self.high_tail:
            logs -= self._decay * jnp.maximum(value - self.high, 0)
        return jnp.where(self.support(value), logs, -jnp.inf)

    def icdf(self, q: Any) -> Array:
        """The age below which this share of the distribution lies."""
        share = (q - self.low_tail) / (1 - self.low_tail - self.high_tail)
        if self.high < math.inf:
            ages = self.low + share * (self.high - self.low)
        else:
            angles = self._angle + share * (math.pi / 2 - self._angle)
            ages = self.low * (1 + self.offset + self.scale * jnp.tan(angles))
        if self.low_tail:
            ages = jnp.where(share < 0, self.low * (q / self.low_tail) ** (1 / self._power), ages)
        if self.high_tail:
            above = self.high - jnp.log((1 - q) / self.high_tail) / self._decay
            ages = jnp.where(share > 1, above, ages)
        return jnp.asarray(ages)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        """Draw ages."""
        return self.icdf(jax.random.uniform(key, sample_shape))


def _lower(low: float, offset: float = 0.1, scale: float = 1.0, tail: float = 0.025) -> SoftBounds:
    return SoftBounds(low, None, tail, offset=offset, scale=scale)


def _upper(high: float, tail: float = 0.025) -> SoftBounds:
    return SoftBounds(None, high, high_tail=tail)


OF_MCMCTREE: dict[str, Any] = {"B": SoftBounds, "L": _lower, "U": _upper}
