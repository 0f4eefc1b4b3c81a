"""Arrays in which every entry has an exponent of its own, and so cannot underflow.

Logarithms would have the range too, but gradients have signs, and a zero has derivatives.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Complex, Float

from phylojax._engine.jax.arithmetic import exponent_of, power_of_two

# A larger derivative is cut to this power of two, so that the chain rule keeps it finite.
LARGEST = 1000
_ZERO = -1e300j  # its exponent gives way to any other


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Extended:
    """`mantissa * 2**exponent`. A zero keeps its exponent, which is that of its derivatives.

    The two are held as one complex number. As two arrays, they would take twice as long to compile.
    """

    pairs: Complex[Array, " *shape"]

    @property
    def mantissa(self) -> Float[Array, " *shape"]:
        return jax.lax.real(self.pairs)

    @property
    def exponent(self) -> Float[Array, " *shape"]:
        return jax.lax.imag(jax.lax.stop_gradient(self.pairs))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pairs.shape

    def __getitem__(self, index: Any) -> "Extended":
        return Extended(self.pairs[index])

    def updated(self, index: Array, new: "Extended", axis: int = 0) -> "Extended":
        return Extended(jax.lax.dynamic_update_index_in_dim(self.pairs, new.pairs, index, axis))

    def transposed(self) -> "Extended":
        return Extended(self.pairs.mT)

    @jax.jit
    def __mul__(self, other: "Extended") -> "Extended":
        return _pair(self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __truediv__(self, other: "Extended") -> "Extended":
        return _pair(self.mantissa / other.mantissa, self.exponent - other.exponent)

    @jax.jit
    def __add__(self, other: "Extended") -> "Extended":
        return _add(self, other)

    def __sub__(self, other: "Extended") -> "Extended":
        return self + _pair(-other.mantissa, other.exponent)

    @jax.jit
    def __matmul__(self, other: "Extended") -> "Extended":
        return (self[..., :, :, None] * other[..., None, :, :]).sum(-2)

    def sum(self, *axes: int) -> "Extended":
        return _sum(self, tuple(axis % self.pairs.ndim for axis in axes))

    @jax.jit
    def rounded(self, power: ArrayLike = 0) -> Float[Array, " *shape"]:
        """As floats, after multiplying by `2**power`."""
        exponent = jax.lax.clamp(-2.0 * LARGEST, self.exponent + power, 1.0 * LARGEST)
        return self.mantissa * power_of_two(exponent.astype(np.int32), np.dtype(float))

    def log(self) -> Float[Array, " *shape"]:
        return jnp.log(self.mantissa) + self.exponent * math.log(2)


def _pair(mantissa: Array, exponent: Array) -> Extended:
    return Extended(jax.lax.complex(mantissa, exponent))


@jax.jit
def extend(x: Float[Array, " *shape"], power: ArrayLike = 0) -> Extended:
    """`x * 2**power`, with mantissas of size 1 to 2."""
    shift = exponent_of(x)
    return _pair(x * power_of_two(-shift, x.dtype), shift.astype(x.dtype) + power)


def zeros(*shape: int) -> Extended:
    return Extended(jnp.full(shape, _ZERO))


def where(condition: Array, a: Extended, b: Extended) -> Extended:
    return Extended(jnp.where(condition, a.pairs, b.pairs))


def _add(a: Extended, b: Extended) -> Extended:
    is_zero = a.mantissa == 0
    is_second = jnp.where(is_zero == (b.mantissa == 0), b.exponent > a.exponent, is_zero)
    top = jnp.where(is_second, b.exponent, a.exponent)
    return extend(a.rounded(-top) + b.rounded(-top), top)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
@functools.partial(jax.jit, static_argnums=1)
def _sum(terms: Extended, axes: tuple[int, ...]) -> Extended:
    return jax.lax.reduce(terms, zeros(), _add, axes)


@_sum.defjvp
def _sum_jvp(
    axes: tuple[int, ...], primals: tuple[Extended], tangents: tuple[Extended]
) -> tuple[Extended, Extended]:
    total, changes = _sum(*primals, axes), _pair(tangents[0].mantissa, primals[0].exponent)
    change = changes.rounded(-jnp.expand_dims(total.exponent, axes)).sum(axes)
    return total, _pair(change, jnp.zeros_like(change))
