"""Small matrix products, and exact scaling by powers of two."""

import functools
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

FEW_STATES = 4


def dot(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")  # or accelerators would round the operands


def product(
    a: Float[Array, "*batch i k"], b: Float[Array, "*batch k j"]
) -> Float[Array, "*batch i j"]:
    """`a @ b`. Written out, a tiny product fuses with its neighbours, as a call cannot."""
    if a.shape[-1] > FEW_STATES:
        return dot(a, b)
    terms = (a[..., :, k, None] * b[..., None, k, :] for k in range(a.shape[-1]))
    return functools.reduce(operator.add, terms)


def total(x: Float[Array, "*batch k"]) -> Float[Array, " *batch"]:
    """The sum along the last axis, written out if that is short."""
    return (
        x.sum(axis=-1) if x.shape[-1] > FEW_STATES else functools.reduce(operator.add, _columns(x))
    )


def largest(x: Array) -> Array:
    """The maximum along the last axis, written out if that is short."""
    return (
        x.max(axis=-1) if x.shape[-1] > FEW_STATES else functools.reduce(jnp.maximum, _columns(x))
    )


def _columns(x: Array) -> list[Array]:
    return [x[..., k] for k in range(x.shape[-1])]


def shift_of(rows: Float[Array, "*batch k"]) -> Int32[Array, " *batch"]:
    """The exponent of each row's largest entry.

    XLA may compute this in several kernels. A sum could round differently in each, but a maximum
    is exact.
    """
    return exponent_of(largest(jax.lax.stop_gradient(rows)))


def exponent_of(x: Float[Array, " *shape"]) -> Int32[Array, " *shape"]:
    """floor(log2(x)) for positive x, and 0 for zero."""
    info = jnp.finfo(x.dtype)
    bits = jax.lax.bitcast_convert_type(jax.lax.stop_gradient(x), np.dtype(f"int{info.bits}"))
    biased = (bits >> info.nmant).astype(np.int32) & (2 * info.maxexp - 1)
    return jnp.where(biased == 0, 0, biased - (info.maxexp - 1))


def power_of_two(exponent: Int32[Array, " *shape"], dtype: np.dtype) -> Float[Array, " *shape"]:
    """2**exponent, and zero where that would be subnormal."""
    info = jnp.finfo(dtype)
    biased = jnp.maximum(exponent + (info.maxexp - 1), 0).astype(f"int{info.bits}")
    return jax.lax.bitcast_convert_type(biased << info.nmant, dtype)


def integer_powers(x: Float[Array, " *shape"], count: int) -> Float[Array, "*shape power"]:
    """The powers of x from 0, as products of repeated squares: one kernel, smooth at zero."""
    m = np.arange(count).reshape((1,) * x.ndim + (-1,))
    square, powers = x[..., None], jnp.ones((*x.shape, count), x.dtype)
    for bit in range((count - 1).bit_length()):
        powers, square = jnp.where(m >> bit & 1 == 1, powers * square, powers), square * square
    return powers


@jax.custom_batching.custom_vmap
def largest_in_batch(x: Array) -> Array:
    """The maximum over the members of a vmap, so that a loop or branch on it stays unbatched."""
    return x


@largest_in_batch.def_vmap
def _of_batch(_: int, __: Any, members: Array) -> tuple[Array, bool]:
    return largest_in_batch(members.max()), False


def take(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def add_at(array: Array, values: Array, index: Array) -> Array:
    return array.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)
