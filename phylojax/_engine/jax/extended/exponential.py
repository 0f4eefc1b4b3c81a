"""The method of tiled/exponential.py in extended range, for one node at a time.

The series has enough terms for a path through all the states.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax._engine.jax.arithmetic import exponent_of, integer_powers
from phylojax._engine.jax.exponential import uniformised
from phylojax._engine.jax.extended.numbers import Extended, extend, where, zeros

_SPARE_TERMS = 14  # enough below half a jump

Rates = Float[Array, "label class state state"]


class Exponential:
    """A node's matrices are [class, state, state], and powers have a term and a label before."""

    def __init__(
        self, rates: Rates, times: Float[Array, "node class"], labels: Int32[Array, " node"]
    ) -> None:
        speed, jump = uniformised(rates)
        self.labels, self.speed, self.jump = labels, extend(speed), extend(jump)
        self.terms = rates.shape[-1] + _SPARE_TERMS
        identity = extend(jnp.broadcast_to(np.eye(rates.shape[-1]), rates.shape))
        self.powers = jax.lax.scan(lambda x, _: (x @ self.jump, x), identity, length=self.terms)[1]
        jumps = times * speed[labels, :, 0, 0]
        self.squarings = jnp.where(jumps >= 0.5, exponent_of(jumps) + 2, 0)
        self.most = self.squarings.max(axis=1)
        self.weights = _poisson(extend(jumps, -self.squarings), self.terms)

    def matrices(self, node: Array) -> Extended:
        def square(count: Array, matrices: Extended) -> Extended:
            return self._when(count, node, _square(matrices), matrices)

        return jax.lax.fori_loop(0, self.most[node], square, self._halved(node))

    def reverse(
        self, node: Array, matrices: Extended, gradient: Extended, by_powers: Extended
    ) -> tuple[Float[Array, " class"], Extended]:
        """From a gradient by the matrices: that by the times, and `by_powers` with its share."""

        def unsquare(count: Array, state: tuple[Extended, Extended]) -> tuple[Extended, Extended]:
            power, gradient = state
            new = power.transposed() @ gradient + gradient @ power.transposed()
            new -= (matrices * new).sum(-1)[..., None]  # a constant is inert, but would double
            return _square(power), self._when(count, node, new, gradient)

        label, halved = self.labels[node], self._halved(node)
        gradient = jax.lax.fori_loop(0, self.most[node], unsquare, (halved, gradient))[1]
        slopes = (self.jump[label] @ halved - halved) * self.speed[label]
        by_times = (gradient * slopes).sum(-2, -1).rounded(-self.squarings[node])
        summed = by_powers[:, label] + self.weights[:, node] * gradient[None]
        return by_times, by_powers.updated(label, summed, axis=1)

    def by_rates(self, by_powers: Extended) -> Rates:
        def horner(count: Array, state: tuple[Extended, Extended]) -> tuple[Extended, Extended]:
            right = by_powers[self.terms - count] + state[0] @ self.jump.transposed()
            return right, right + self.jump.transposed() @ state[1]

        start = zeros(*self.jump.shape)
        by_jump = jax.lax.fori_loop(1, self.terms, horner, (start, start))[1]
        diagonal = Extended(jnp.diagonal(by_jump.pairs, axis1=-2, axis2=-1)[..., None])
        return ((by_jump - diagonal) / self.speed).rounded()

    def _halved(self, node: Array) -> Extended:
        return (self.weights[:, node] * self.powers[:, self.labels[node]]).sum(0)

    def _when(self, count: Array, node: Array, new: Extended, old: Extended) -> Extended:
        return where((count < self.squarings[node])[:, None, None], new, old)


def _square(matrices: Extended) -> Extended:
    """Probabilities are made to sum to one again, or each squaring would double their error."""
    square = matrices @ matrices
    return square / square.sum(-1)[..., None]


def _poisson(mean: Extended, terms: int) -> Extended:
    """[term, node, class, 1, 1]"""
    factorials = [math.factorial(m) for m in range(terms)]
    counts, bits, reciprocals = np.transpose(
        [(m, x.bit_length(), 2 ** x.bit_length() / x) for m, x in enumerate(factorials)]
    )[..., None, None]
    powers = jnp.moveaxis(integer_powers(mean.mantissa, terms), -1, 0)
    mantissas = powers * reciprocals * jnp.exp(-mean.rounded())[None]
    return extend(mantissas, counts * mean.exponent[None] - bits)[..., None, None]
