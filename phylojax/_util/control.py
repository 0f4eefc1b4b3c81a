"""Control flow for code that runs both on the host, in NumPy, and inside jit."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from phylojax._util.errors import is_traced
from phylojax._util.jit import tree_where

T = TypeVar("T")


def namespace(*values: Any) -> Any:
    return jnp if is_traced(values) else np


def loop(goes_on: Callable[[T], Any], step: Callable[[T], T], state: T) -> T:
    if is_traced(state):
        return jax.lax.while_loop(goes_on, step, state)
    while goes_on(state):
        state = step(state)
    return state


def either(condition: Any, first: T, second: T) -> T:
    if is_traced(condition):
        return tree_where(condition, first, second)
    return first if condition else second


def only_if(condition: Any, function: Callable[[], T], otherwise: T) -> T:
    if is_traced(condition):
        return jax.lax.cond(condition, function, lambda: otherwise)
    return function() if condition else otherwise


def each_row(function: Callable[[Any], Any], rows: Any, xp: Any) -> Any:
    """The results for the rows of an array, stacked."""
    if xp is jnp:
        return jax.lax.map(function, rows)
    return jax.tree.map(lambda *results: np.stack(results), *map(function, rows))
