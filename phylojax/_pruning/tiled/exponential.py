"""P(t) = exp(Q t) on every branch, and its derivative, by uniformisation and squaring.

With `speed` the largest rate of leaving a state, R = I + Q / speed is a stochastic matrix, and

    P(t) = sum over m of Poisson(m; speed * t) * R^m.

The powers of R serve all branches. A long branch is halved until the sum is short, and its matrix
squared back. No term is negative, so the smallest probabilities keep their relative accuracy.
Nothing is assumed of Q: it may be irreversible, or have tied eigenvalues or zero frequencies.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax import _hardware as hardware
from phylojax._pruning.tiled.arithmetic import (
    dot,
    exponent_of,
    largest,
    power_of_two,
    product,
    total,
)

_TERMS = 16  # enough below half a jump; see kTerms in native/exponential.h

Rates = Float[Array, "part component label state state"]
Powers = Float[Array, "part component label term state state"]
Times = Float[Array, "part branch class"]
Matrices = Float[Array, "part branch class state state"]


class Exponential:
    """Makes `matrices`, and keeps what `reverse` needs, by part, component, branch and class."""

    def __init__(self, rates: Rates, times: Times, labels: Int32[Array, " branch"]) -> None:
        parts, components, label_count, states, _ = rates.shape
        self.identity = np.eye(states, dtype=bool)[None, None, None]
        rates = jnp.where(self.identity, 0, rates)
        leaving = total(rates)[..., None]
        speed = jax.lax.stop_gradient(largest(leaving[..., 0])[..., None, None])
        self.speed = jnp.where(speed > 0, speed, 1)
        self.jump = jnp.where(self.identity, self.speed - leaving, rates) / self.speed
        self.powers, self._by_jump = (_in_a_loop if _is_looped() else _by_doubling)(self.jump)

        speeds = self.speed[..., 0, 0] if label_count == 1 else self.speed[:, :, labels, 0, 0]
        times = times.reshape(parts, len(labels), components, -1).swapaxes(1, 2)
        jumps = times * speeds[..., None]
        jumps *= jnp.where((jumps >= 0) & (jumps < jnp.finfo(jumps.dtype).max / 2**24), 1, np.nan)
        self.squarings = jnp.where(jumps >= 0.5, exponent_of(jumps) + 2, 0)
        self.most = self.squarings.max()
        shrink = power_of_two(-self.squarings, jumps.dtype)
        self.jumps_per_time = speeds[..., None] * shrink
        self.weights = _poisson(jumps * shrink)[..., None, :]
        if label_count > 1:
            chosen = labels[:, None] == np.arange(label_count)[None, :]
            self.weights = jnp.where(chosen[None, None, :, None, :, None], self.weights, 0)
        self.halved = self._combine(self.powers)
        self.matrices: Matrices = _by_class(
            jax.lax.fori_loop(0, self.most, self._square, self.halved)
        )

    def _combine(self, powers: Array) -> Array:
        return jnp.einsum("pgbklm,pglmij->pgbkij", self.weights, powers, precision="highest")

    def _when(self, count: Array, new: Array, old: Array) -> Array:
        return jnp.where((count < self.squarings)[..., None, None], new, old)

    def _square(self, count: Array, matrices: Array) -> Array:
        square = product(matrices, matrices)
        # Probabilities are made to sum to one again, or each squaring would double their error.
        return self._when(count, square / total(square)[..., None], matrices)

    def reverse(self, gradient: Matrices) -> tuple[Rates, Times]:
        """Takes a gradient back from the matrices to the rates and times."""

        def unsquare(count: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            # Powers of one matrix commute, so these steps can run upward, with nothing stored.
            matrices, gradient = state
            new = product(matrices.mT, gradient) + product(gradient, matrices.mT)
            # P's rows sum to one, so a constant in a row of its gradient is inert, but doubles.
            return self._square(count, matrices), self._when(count, new - new[..., :1], gradient)

        parts, components, branches, *rest = self.halved.shape
        gradient = gradient.reshape(parts, branches, components, *rest).swapaxes(1, 2)
        gradient = jax.lax.fori_loop(0, self.most, unsquare, (self.halved, gradient))[1]
        slopes = self._combine(dot(self.powers, self.jump[:, :, :, None]) - self.powers)
        by_times = (gradient * slopes).sum(axis=(-2, -1)) * self.jumps_per_time
        by_powers = jnp.einsum("pgbklm,pgbkij->pglmij", self.weights, gradient, precision="highest")
        by_jump = self._by_jump(by_powers)
        diagonal = total(jnp.where(self.identity, by_jump, 0))[..., None]
        return (by_jump - diagonal) / self.speed, _by_class(by_times)


def _is_looped() -> bool:
    return hardware.platform() == "cpu"


def _in_a_loop(jump: Rates) -> tuple[Powers, Callable[[Powers], Rates]]:
    """The powers, and what takes a gradient back from them. A CPU compiles this the soonest."""

    def reverse(by_powers: Powers) -> Rates:
        def horner(count: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            # The derivative by R is the sum over a and b of R'^a @ by_powers[a + b + 1] @ R'^b.
            right = by_powers[:, :, :, _TERMS - count] + dot(state[0], jump.mT)
            return right, right + dot(jump.mT, state[1])

        return jax.lax.fori_loop(1, _TERMS, horner, (jnp.zeros_like(jump),) * 2)[1]

    powers = jax.lax.scan(lambda x, _: (dot(x, jump), x), _identity_like(jump), length=_TERMS)[1]
    return jnp.moveaxis(powers, 0, 3), reverse


def _by_doubling(jump: Rates) -> tuple[Powers, Callable[[Powers], Rates]]:
    """The same in a quarter of the launches, each of which an accelerator must wait for."""

    def powers_of(jump: Rates) -> Powers:
        powers = jump[:, :, :, None]
        while powers.shape[3] < _TERMS:
            powers = jnp.concatenate([powers, product(powers, powers[:, :, :, -1:])], axis=3)
        return jnp.concatenate([_identity_like(jump)[:, :, :, None], powers[:, :, :, :-1]], axis=3)

    powers, reverse = jax.vjp(powers_of, jump)
    return powers, lambda by_powers: reverse(by_powers)[0]


def _identity_like(jump: Rates) -> Rates:
    return jnp.broadcast_to(np.eye(jump.shape[-1], dtype=jump.dtype), jump.shape)


def _by_class(array: Array) -> Array:
    parts, _, branches, _, *rest = array.shape
    return array.swapaxes(1, 2).reshape(parts, branches, -1, *rest)


def _poisson(mean: Float[Array, " *shape"]) -> Float[Array, "*shape term"]:
    """Powers are products of repeated squares, which is one kernel, and smooth at zero."""
    m = np.arange(_TERMS).reshape((1,) * mean.ndim + (-1,))
    square = mean[..., None]
    terms = jnp.exp(-square) * (1 / np.vectorize(math.factorial)(m)).astype(mean.dtype)
    for bit in range((_TERMS - 1).bit_length()):
        terms, square = jnp.where(m >> bit & 1 == 1, terms * square, terms), square * square
    return terms
