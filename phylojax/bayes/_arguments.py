"""Checks of the numbers that priors, clocks and samplers take."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from phylojax._models.constraints import CONSTRAINTS, Constraint
from phylojax._util.errors import InputError, is_traced

SHARE = CONSTRAINTS["proportion"]._replace(
    description="from 0 to 1", holds=lambda x: (x >= 0) & (x <= 1)
)


def checked(value: Any, name: str, constraint: Constraint, size: int | None = None) -> Array:
    """A valid number, or `size` of them by broadcasting. An invalid traced value becomes NaN."""
    try:
        array = jnp.asarray(value, float) if is_traced(value) else np.asarray(value, float)
    except (TypeError, ValueError):
        array = None
    if array is None or array.shape not in ((), (size,)):
        wanted = "a number" if size is None else f"a number, or {size} of them"
        raise InputError(f"{name} must be {wanted}, not {value!r:.60}.")
    return jnp.broadcast_to(within(array, name, constraint), () if size is None else (size,))


def within(array: Any, name: str, constraint: Constraint) -> Any:
    """An array whose values are all valid. An invalid traced value becomes NaN."""
    if is_traced(array):
        return array * jnp.where(constraint.holds(array), 1, jnp.nan)
    if not (holds := constraint.holds(array)).all():
        raise InputError(f"{name} must be {constraint.description}, not {array[~holds][0]}.")
    return array


def positive(value: Any, name: str, size: int | None = None) -> Array:
    return checked(value, name, CONSTRAINTS["positive"], size)


def acceptance(value: Any) -> float:
    inside = SHARE._replace(description="above 0 and below 1", holds=lambda x: (x > 0) & (x < 1))
    return float(checked(value, "target_accept", inside))
