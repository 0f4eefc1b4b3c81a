"""Plain pruning in extended range, a node at a time, for the patterns that underflow has harmed.

It uses the method of exponential.py, with enough terms for a path through all the states.
native/extended_sweep.h is the same in C++.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax._engine.contract import Parameters, Patterns, Steps, sets_of_states, tip_vectors
from phylojax._engine.jax.arithmetic import exponent_of, integer_powers
from phylojax._engine.jax.exponential import uniformised
from phylojax._engine.jax.extended_numbers import Extended, extend, where, zeros

_SPARE_TERMS = 14  # enough below half a jump

Rates = Float[Array, "label class state state"]


class ExtendedUniformisation:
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
        """Take a gradient back from a node's matrices to its times, and add to `by_powers`."""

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


class GivenMatrices:
    """What `ExtendedUniformisation` does, for transition matrices that are given."""

    powers = np.zeros(0)

    def __init__(self, matrices: Float[Array, "node class state state"]) -> None:
        self.by_node = matrices

    def matrices(self, node: Array) -> Extended:
        return extend(self.by_node[node])

    def reverse(
        self, node: Array, matrices: Extended, gradient: Extended, by_powers: Extended
    ) -> tuple[Float[Array, "class state state"], Extended]:
        return gradient.rounded(), by_powers


_LARGEST_OUTSIDE = 900  # as an exponent


def _transitions(steps: Steps, parameters: Parameters) -> Any:
    classes, states = parameters.root.shape[1:]
    if parameters.matrices is not None:
        given, identity = parameters.matrices[0, steps.branches], np.eye(states)[None, None]
        return GivenMatrices(jnp.where(steps.branches[:, None, None, None] < 0, identity, given))
    rates = jnp.repeat(parameters.rates[0], classes // parameters.rates.shape[1], axis=0)
    times = jnp.where(steps.branches[:, None] < 0, 0, parameters.times[0, steps.branches])
    return ExtendedUniformisation(rates.swapaxes(0, 1), times, steps.labels[steps.branches])


class ExtendedSweep:
    """The sweep to the root, for one partition. Vectors are [node, pattern, class, state]."""

    def __init__(self, patterns: Patterns, steps: Steps, parameters: Parameters) -> None:
        def step(inside: Extended, node: Array) -> tuple[Extended, Extended]:
            matrices = self.exponential.matrices(node)
            moved = (matrices[None] * self._below(inside, node)[:, :, None]).sum(-1)
            return inside.updated(node, self._tilted(moved, node)), matrices

        self.patterns, self.steps, self.parameters = patterns, steps, parameters
        self.tips, self.root = tip_vectors(patterns, parameters), parameters.root[0]
        (classes, states), self.exponential = self.root.shape, _transitions(steps, parameters)
        self.nodes = jnp.arange(len(steps.branches), dtype=np.int32)
        start = zeros(len(self.nodes), len(patterns.constant), classes, states)
        self.inside, self.matrices = jax.lax.scan(step, start, self.nodes)
        self.allowed = sets_of_states(patterns, parameters)[patterns.constant]
        invariant = extend((self.allowed * parameters.invariant).sum(axis=1))
        self.likelihoods = (self.inside[-1] * extend(parameters.root)).sum(1, 2) + invariant

    def gradient(self, weights: Float[Array, " pattern"]) -> Parameters:
        """The gradient of the weighted sum of the log-likelihoods."""

        def step(state: Any, node: Array) -> tuple[Any, Array]:
            (outside, by_below, by_powers), matrices = state, self.matrices[node]
            outside = self._tilted(outside, node)
            by_matrices = (outside[..., None] * self._below(self.inside, node)[:, :, None]).sum(0)
            by_times, by_powers = self.exponential.reverse(node, matrices, by_matrices, by_powers)
            by_below = by_below.updated(node, (outside[..., None] * matrices[None]).sum(-2))
            # Reading the next node's vector before that update would make XLA copy the buffer.
            return (self._outside(by_below, node - 1), by_below, by_powers), by_times

        self.places = jnp.argsort(self.steps.children.ravel())  # of each node among the children
        divisors = where(weights == 0, extend(jnp.ones_like(weights)), self.likelihoods)
        slopes = (extend(weights) / divisors)[:, None, None]
        at_root = slopes * extend(self.parameters.root)
        start = at_root, zeros(*self.inside.shape), zeros(*self.exponential.powers.shape)
        (_, self.by_below, by_powers), by_node = jax.lax.scan(step, start, self.nodes, reverse=True)

        given, tips = self.parameters, len(self.tips)
        by_branch = jax.ops.segment_sum(by_node, self.steps.branches, len(self.steps.labels))[None]
        gradient = given._replace(
            root=(slopes * self.inside[-1]).rounded().sum(axis=0)[None],
            invariant=(slopes[:, 0].rounded() * self.allowed).sum(axis=0)[None],
        )
        by_tips = self.by_below[:tips].rounded().sum(axis=2)
        by_tips = jnp.where(self.steps.branches[:tips, None, None] < 0, 0, by_tips)
        if given.tips is not None:
            gradient = gradient._replace(tips=by_tips)
        elif given.table is not None:
            by_table = jnp.zeros_like(given.table).at[0, self.patterns.symbols].add(by_tips)
            gradient = gradient._replace(table=by_table)
        if given.tilts is not None:
            below = (self._outside(self.by_below, self.nodes[:-1]) * self.inside[:-1]).rounded()
            above = (at_root * self.inside[-1]).rounded()
            gradient = gradient._replace(tilts=jnp.concatenate([below, above[None]]))
        if given.matrices is not None:
            return gradient._replace(matrices=by_branch)
        by_rates = self.exponential.by_rates(by_powers).swapaxes(0, 1)
        by_rates = by_rates.reshape(*given.rates.shape[:2], -1, *given.rates.shape[2:]).sum(axis=2)
        return gradient._replace(rates=by_rates, times=by_branch)

    def by_node(self) -> list[Array]:
        """After `gradient`: the inside vectors, their exponents, and the outside vectors."""
        inside, outside = self.inside[:-1], self._outside(self.by_below, self.nodes[:-1])
        shared = inside.sum(-1)[..., None].exponent
        room = jnp.where(outside.mantissa == 0, np.inf, _LARGEST_OUTSIDE - outside.exponent)
        exponents = jnp.minimum(shared, room)
        return [inside.rounded(-exponents), exponents, outside.rounded(exponents)]

    def _tilted(self, vector: Extended, node: Array) -> Extended:
        tilts = self.parameters.tilts
        return vector if tilts is None else vector * extend(jnp.exp(tilts[node]))

    def _below(self, inside: Extended, node: Array) -> Extended:
        """The inside vector at the lower end of a node's branch."""
        tips = len(self.patterns.symbols)
        left, right = self.steps.children[jnp.maximum(node - tips, 0)]
        shown = jnp.where(self.steps.branches[node] < 0, 1, self.tips[jnp.minimum(node, tips - 1)])
        return where(node < tips, extend(shown)[:, None], inside[left] * inside[right])

    def _outside(self, by_below: Extended, node: Array) -> Extended:
        """The outside vector at the upper end of a node's branch."""
        place = self.places[node]
        parent, sibling = (
            len(self.patterns.symbols) + place // 2,
            self.steps.children.ravel()[place ^ 1],
        )
        return by_below[parent] * self.inside[sibling]
