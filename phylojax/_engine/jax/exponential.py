"""P(t) = exp(Q t) on every branch, and its derivative, by uniformisation and squaring.

With `speed` the largest rate of leaving a state, R = I + Q / speed is a stochastic matrix, and

    P(t) = sum over m of Poisson(m; speed * t) * R^m.

The powers of R serve all branches. A long branch is halved until the sum is short, and its matrix
squared back. No term is negative, so the smallest probabilities keep their relative accuracy.
Nothing is assumed of Q: it may be irreversible, or have tied eigenvalues or zero frequencies.

A short sum misses the changes that take many jumps, as between distant ordered states. If its last
term is not negligible in every entry, each branch is halved as if it had one more jump for each
step of the longest possible path.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax._engine.contract import Parameters
from phylojax._engine.jax.arithmetic import (
    FEW_STATES,
    dot,
    exponent_of,
    integer_powers,
    largest,
    power_of_two,
    product,
    total,
)
from phylojax._engine.primitives import Differentiable
from phylojax._util import hardware

_TERMS = 16  # enough below half a jump; see kTerms in native/exponential.h
_NEGLIGIBLE = 1e-10  # the last term's share of an entry; those left out have far less
_PLAIN_SQUARINGS = 10  # see `unsquare`
_RECIPROCALS = np.array([1 / math.factorial(m) for m in range(_TERMS)])

Rates = Float[Array, "part component label state state"]
Powers = Float[Array, "part component label term state state"]
Times = Float[Array, "part branch class"]
Matrices = Float[Array, "part branch class state state"]


class Uniformisation:
    """Computes the transition `matrices`, and keeps what `reverse` needs."""

    def __init__(self, rates: Rates, times: Times, labels: Int32[Array, " branch"]) -> None:
        parts, components, label_count, states, _ = rates.shape
        self.identity = np.eye(states, dtype=bool)[None, None, None]
        self.speed, self.jump = uniformised(rates)
        powers_of = _in_a_loop if hardware.platform() == "cpu" else _by_doubling
        self.powers, self._by_jump = powers_of(self.jump)

        def by_branch(x: Array) -> Array:
            return (x if label_count == 1 else x[:, :, labels])[..., None]

        speeds = by_branch(self.speed[..., 0, 0])
        times = times.reshape(parts, len(labels), components, -1).swapaxes(1, 2)
        jumps = times * speeds
        jumps *= jnp.where((jumps >= 0) & (jumps < jnp.finfo(jumps.dtype).max / 2**24), 1, np.nan)
        span = jumps + by_branch(_longest_path(self.powers)) if states > FEW_STATES else jumps
        self.squarings = jnp.where(span >= 0.5, exponent_of(span) + 2, 0)
        self.most = self.squarings.max()
        shrink = power_of_two(-self.squarings, jumps.dtype)
        self.jumps_per_time = speeds * shrink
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
            # Taking one out costs accuracy where P's diagonal is tiny, so it waits until it must.
            diagonal = total(jnp.where(self.identity[None] & (count >= _PLAIN_SQUARINGS), new, 0))
            new -= diagonal[..., None]
            return self._square(count, matrices), self._when(count, new, gradient)

        parts, components, branches, *rest = self.halved.shape
        gradient = gradient.reshape(parts, branches, components, *rest).swapaxes(1, 2)
        gradient = jax.lax.fori_loop(0, self.most, unsquare, (self.halved, gradient))[1]
        slopes = self._combine(dot(self.powers, self.jump[:, :, :, None]) - self.powers)
        by_times = (gradient * slopes).sum(axis=(-2, -1)) * self.jumps_per_time
        by_powers = jnp.einsum("pgbklm,pgbkij->pglmij", self.weights, gradient, precision="highest")
        by_jump = self._by_jump(by_powers)
        diagonal = total(jnp.where(self.identity, by_jump, 0))[..., None]
        return (by_jump - diagonal) / self.speed, _by_class(by_times)


def uniformised(rates: Float[Array, "*batch state state"]) -> tuple[Array, Array]:
    """The speed, with two axes of length 1, and the stochastic matrix R."""
    identity = np.eye(rates.shape[-1], dtype=bool)[(None,) * (rates.ndim - 2)]
    rates = jnp.where(identity, 0, rates)
    leaving = total(rates)[..., None]
    speed = jax.lax.stop_gradient(largest(leaving[..., 0])[..., None, None])
    speed = jnp.where(speed > 0, speed, 1)
    return speed, jnp.where(identity, speed - leaving, rates) / speed


def _longest_path(powers: Powers) -> Int32[Array, "part component label"]:
    """A bound on the jumps between two states; or 0 if the series converges at half a jump."""
    weights = _RECIPROCALS / 2.0 ** np.arange(_TERMS)
    weights[-1] /= -_NEGLIGIBLE
    weights = weights.astype(powers.dtype)[None, None, None, :, None, None]
    margins = (jax.lax.stop_gradient(powers) * weights).sum(axis=3)
    return (margins < 0).any(axis=(-2, -1)) * np.int32(powers.shape[-1] - 1)


def _in_a_loop(jump: Rates) -> tuple[Powers, Callable[[Powers], Rates]]:
    """The powers of R, and the function that takes a gradient back. A CPU compiles this soonest."""

    def reverse(by_powers: Powers) -> Rates:
        def horner(count: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            # The derivative by R is the sum over a and b of R'^a @ by_powers[a + b + 1] @ R'^b.
            right = by_powers[:, :, :, _TERMS - count] + dot(state[0], jump.mT)
            return right, right + dot(jump.mT, state[1])

        return jax.lax.fori_loop(1, _TERMS, horner, (jnp.zeros_like(jump),) * 2)[1]

    powers = jax.lax.scan(lambda x, _: (dot(x, jump), x), _identity_like(jump), length=_TERMS)[1]
    return jnp.moveaxis(powers, 0, 3), reverse


def _by_doubling(jump: Rates) -> tuple[Powers, Callable[[Powers], Rates]]:
    """Like `_in_a_loop`, in a quarter of the kernel launches, which suits an accelerator."""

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
    reciprocals = _RECIPROCALS.astype(mean.dtype)[(None,) * mean.ndim]
    return jnp.exp(-mean)[..., None] * reciprocals * integer_powers(mean, _TERMS)


def _with_gradient(labels: Array, x: tuple[Rates, Times], weights: Matrices | None) -> Any:
    exponential = Uniformisation(*x, labels)
    if weights is None:
        return exponential.matrices
    return exponential.matrices, exponential.reverse(weights)


_matrices = Differentiable.by_hand(_with_gradient, lambda _, x: (*x[1].shape[1:], *x[0].shape[-2:]))


def transition_matrices(parameters: Parameters, labels: Int32[Any, " branch"]) -> Matrices:
    """P(t) on every branch, for uses other than pruning. It has derivatives of any order."""
    if parameters.matrices is not None:
        return parameters.matrices
    return _matrices(jnp.asarray(labels), (parameters.rates, parameters.times))
