"""Expected numbers of substitutions, from the expected numbers of sites with each pair of ends."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._engine.primitives import Differentiable
from phylojax._likelihood.binding import BoundGroup
from phylojax._likelihood.branches import through_epochs
from phylojax._models.substitution import with_diagonal

_TERMS = 16  # of a series for the exponential, enough below half a jump


def generators_of(bound: BoundGroup, part: Array) -> Float[Array, "branch component state state"]:
    return with_diagonal(bound.lowered.matrices[part]).swapaxes(0, 1)[bound.plan.steps.labels]


def changes(
    bound: BoundGroup, part: Array, ends: Float[Array, "branch class state state"]
) -> Float[Array, "branch state state"]:
    """Expected counts: each rate times the derivative with respect to it, the diagonal held."""
    times, matrices = bound.times[part], with_diagonal(bound.lowered.matrices[part])
    is_timed = bound.lowered.changes is not None
    generators = matrices.swapaxes(0, 1)[:, None] if is_timed else generators_of(bound, part)[None]
    exponents = generators[:, :, :, None] * times.reshape(*times.shape[:2], len(matrices), -1, 1, 1)
    exponents = jax.lax.collapse(exponents, 2, 4)
    by_exponents = jax.vjp(lambda x: through_epochs(_exponentials((), x)), exponents)[1](ends)[0]
    is_change = ~np.eye(ends.shape[-1], dtype=bool)[None, None, None]
    return jnp.where(is_change, exponents * by_exponents, 0).sum(axis=(0, 2))


def _with_gradient(_: Any, exponents: Array, weights: Array | None) -> Any:
    def each(function: Any, *arrays: Array) -> Array:
        flat = tuple(x.reshape(-1, *x.shape[-2:]) for x in arrays)
        return jax.lax.map(lambda x: function(*x), flat).reshape(exponents.shape)

    values = each(_exponential, exponents)
    if weights is None:
        return values
    return values, each(lambda x, w: jax.jvp(_exponential, (x.T,), (w,))[1], exponents, weights)


_exponentials = Differentiable.by_hand(_with_gradient, lambda _, exponents: exponents.shape[1:])


def _exponential(exponent: Float[Array, "state state"]) -> Float[Array, "state state"]:
    """The exponential of a matrix near a generator, from terms that are never negative.

    It is halved as if each step of the longest path between two states were one more jump.
    """
    identity, jumps = jnp.eye(len(exponent)), jax.lax.stop_gradient(-exponent.diagonal().min())
    squarings = jnp.frexp(jumps + len(exponent))[1] + 1
    halved = jnp.ldexp(1.0, -squarings) * (exponent + jumps * identity)
    dot = functools.partial(jnp.matmul, precision="highest")
    series = jax.lax.fori_loop(
        0, _TERMS, lambda m, x: identity + dot(halved, x) / (_TERMS - m), identity
    )
    start = series * jnp.exp(-jnp.ldexp(jumps, -squarings))
    return jax.lax.fori_loop(0, squarings, lambda _, x: dot(x, x), start)
