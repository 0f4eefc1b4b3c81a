"""P(t) = exp(Q t) on every branch, and its derivative, by uniformisation and squaring.

With `speed` the largest rate of leaving a state, R = I + Q / speed is a stochastic matrix, and

    P(t) = sum over m of Poisson(m; speed * t) * R^m.

The powers of R serve all branches. A long branch is halved until the sum is short, and its matrix
squared back. No term is negative, so the smallest probabilities keep their relative accuracy.
Nothing is assumed of Q: it may be irreversible, or have tied eigenvalues or zero frequencies.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax._pruning.tiled.arithmetic import exponent_of, power_of_two, product

_TERMS = 16  # enough below half a jump; see kTerms in native/exponential.h

Rates = Float[Array, "part component label state state"]
Times = Float[Array, "part branch class"]
Matrices = Float[Array, "part branch class state state"]


def transition_matrices(
    rates: Rates, times: Times, labels: Int32[Array, " branch"]
) -> tuple[Matrices, Callable[[Matrices], tuple[Rates, Times]]]:
    """The matrices, and the function that takes a gradient back from them to rates and times."""
    halved, reverse_series, squarings = jax.vjp(lambda *x: _series(*x, labels), rates, times, has_aux=True)

    def squared(count: Array, matrices: Matrices) -> Matrices:
        square = product(matrices, matrices)
        # Probabilities are made to sum to one again, or each squaring would double their error.
        return when(count, square / square.sum(axis=-1, keepdims=True), matrices)

    def when(count: Array, new: Matrices, old: Matrices) -> Matrices:
        return jnp.where((count < squarings)[..., None, None], new, old)

    def reverse_square(count: Array, state: tuple[Matrices, Matrices]) -> tuple[Matrices, Matrices]:
        # Powers of one matrix commute, so these steps can run upward, with nothing stored.
        matrices, gradient = state
        new = product(matrices.mT, gradient) + product(gradient, matrices.mT)
        # Rows of P sum to one, so a constant in a row of its gradient is inert. It would double.
        new -= jnp.diagonal(new, axis1=-2, axis2=-1)[..., None]
        return squared(count, matrices), when(count, new, gradient)

    def reverse(gradient: Matrices) -> tuple[Rates, Times]:
        return reverse_series(jax.lax.fori_loop(0, squarings.max(), reverse_square, (halved, gradient))[1])

    return jax.lax.fori_loop(0, squarings.max(), squared, halved), reverse


def _series(rates: Rates, times: Times, labels: Int32[Array, " branch"]) -> tuple[Matrices, Int32[Array, "part branch class"]]:
    """The matrices of the halved times, and how often each time was halved."""
    parts, components, label_count, states, _ = rates.shape
    identity = np.eye(states, dtype=bool)[None, None, None]
    rates = jnp.where(identity, 0, rates)
    leaving = rates.sum(axis=-1, keepdims=True)
    speed = jax.lax.stop_gradient(jnp.maximum(leaving.max(axis=-2, keepdims=True), 2.0**-30))
    square = jnp.where(identity, 1 - leaving / speed, rates / speed)
    powers = jnp.stack([jnp.broadcast_to(identity, square.shape).astype(square.dtype), square], axis=3)
    while powers.shape[3] < _TERMS:
        square = product(square, square)
        powers = jnp.concatenate([powers, product(powers, square[:, :, :, None])], axis=3)

    speeds = jnp.swapaxes(speed[:, :, labels, 0, 0], 1, 2)
    jumps = times.reshape(parts, len(labels), components, -1) * speeds[..., None]
    jumps *= jnp.where((jumps >= 0) & (jumps < jnp.finfo(jumps.dtype).max / 2**24), 1, np.nan)
    squarings = jnp.where(jumps >= 0.5, exponent_of(jumps) + 2, 0)
    jumps *= power_of_two(-squarings, jumps.dtype)
    terms = [jnp.exp(-jumps)]
    for m in range(1, _TERMS):
        terms.append(terms[-1] * (jumps * (1 / m)))
    chosen = (labels[:, None] == np.arange(label_count)[None, :])[None, :, None, None, :, None]
    weights = jnp.where(chosen, jnp.stack(terms, axis=-1)[..., None, :], 0)
    matrices = jnp.einsum("pbgklm,pglmij->pbgkij", weights, powers, precision="highest")
    return matrices.reshape(*times.shape, states, states), squarings.reshape(times.shape)
