"""The sets of values that parameters may take, and their maps to unconstrained numbers."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

# A value on the boundary would map to infinity, so it is moved this far inside.
_MARGIN = 1e-20
# The omega of selected sites is estimated up to 999, as in codeml. Without synonymous changes it
# would grow without end, and leave no scale for Bayes empirical Bayes.
_OMEGA_SPAN = 998


class Constraint(NamedTuple):
    description: str
    holds: Callable[[Any], Any]  # takes NumPy and JAX arrays alike
    to_free: Callable[[Any], Any]  # likewise
    from_free: Callable[[Array], Array]
    scale_free: bool = False  # only ratios along the last axis matter, so all zero is invalid too
    bounded: bool = True


def _log(x: Array) -> Array:
    xp = x.__array_namespace__()
    return xp.log(xp.maximum(x, _MARGIN))


def _is_nonnegative(x: Any) -> Any:
    return (x >= 0) & (x < jnp.inf)


def _log_ratios(x: Array) -> Array:
    logs = _log(x / x.sum(axis=-1, keepdims=True))
    return logs[..., :-1] - logs[..., -1:]


def _with_last(free: Array) -> Array:
    return jnp.concatenate([free, jnp.zeros((*free.shape[:-1], 1), free.dtype)], axis=-1)


_WEIGHTS = "finite, not negative and not all zero"
CONSTRAINTS = {
    "real": Constraint(
        "finite", lambda x: abs(x) < jnp.inf, lambda x: x, lambda x: x, bounded=False
    ),
    "positive": Constraint("finite and above 0", lambda x: (x > 0) & (x < jnp.inf), _log, jnp.exp),
    "nonnegative": Constraint("finite and not negative", _is_nonnegative, _log, jnp.exp),
    "proportion": Constraint(
        "at least 0 and below 1",
        lambda x: (x >= 0) & (x < 1),
        lambda x: _log(x) - _log(1 - x),
        jax.nn.sigmoid,
    ),
    "selected": Constraint(
        "finite and at least 1",
        lambda x: (x >= 1) & (x < jnp.inf),
        lambda x: _log(x - 1) - _log(1 - (x - 1) / _OMEGA_SPAN),
        lambda x: 1 + _OMEGA_SPAN * jax.nn.sigmoid(x - math.log(_OMEGA_SPAN)),
    ),
    "simplex": Constraint(
        _WEIGHTS, _is_nonnegative, _log_ratios, lambda x: jax.nn.softmax(_with_last(x)), True
    ),
    "relative": Constraint(
        _WEIGHTS, _is_nonnegative, _log_ratios, lambda x: jnp.exp(_with_last(x)), True
    ),
}
