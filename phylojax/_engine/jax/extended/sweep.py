"""Plain pruning in extended range, a node at a time. native/extended_sweep.h is the same in C++."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._engine.contract import Parameters, Patterns, Steps
from phylojax._engine.jax.extended.exponential import Exponential
from phylojax._engine.jax.extended.numbers import Extended, extend, where, zeros

_LARGEST_OUTSIDE = 900  # as an exponent


class Sweep:
    """The way up, for the parameters of one part. Vectors are by node, pattern, class and state."""

    def __init__(self, patterns: Patterns, steps: Steps, parameters: Parameters) -> None:
        def step(inside: Extended, node: Array) -> tuple[Extended, Extended]:
            matrices = self.exponential.matrices(node)
            moved = (matrices[None] * self._below(inside, node)[:, :, None]).sum(-1)
            return inside.updated(node, moved), matrices

        self.patterns, self.steps, self.parameters = patterns, steps, parameters
        classes, states = parameters.root.shape
        rates = jnp.repeat(parameters.rates, classes // len(parameters.rates), axis=0)
        times = jnp.where(steps.branches[:, None] < 0, 0, parameters.times[steps.branches])
        self.exponential = Exponential(rates.swapaxes(0, 1), times, steps.labels[steps.branches])
        self.nodes = jnp.arange(len(steps.branches), dtype=np.int32)
        start = zeros(len(self.nodes), len(patterns.constant), classes, states)
        self.inside, self.matrices = jax.lax.scan(step, start, self.nodes)
        self.allowed = patterns.table[patterns.constant]
        invariant = extend((self.allowed * parameters.invariant[None]).sum(axis=1))
        self.likelihoods = (self.inside[-1] * extend(parameters.root)[None]).sum(1, 2) + invariant

    def gradient(self, weights: Float[Array, " pattern"]) -> Parameters:
        """That of the weighted sum of the log-likelihoods."""

        def step(state: Any, node: Array) -> tuple[Any, Array]:
            (outside, by_below, by_powers), matrices = state, self.matrices[node]
            by_matrices = (outside[..., None] * self._below(self.inside, node)[:, :, None]).sum(0)
            by_times, by_powers = self.exponential.reverse(node, matrices, by_matrices, by_powers)
            by_below = by_below.updated(node, (outside[..., None] * matrices[None]).sum(-2))
            # Reading the next node's vector before that update would make XLA copy the buffer.
            return (self._outside(by_below, node - 1), by_below, by_powers), by_times

        self.places = jnp.argsort(self.steps.children.ravel())  # of each node among the children
        divisors = where(weights == 0, extend(jnp.ones_like(weights)), self.likelihoods)
        slopes = (extend(weights) / divisors)[:, None, None]
        at_root = slopes * extend(self.parameters.root)[None]
        start = at_root, zeros(*self.inside.shape), zeros(*self.exponential.powers.shape)
        (_, self.by_below, by_powers), by_node = jax.lax.scan(step, start, self.nodes, reverse=True)

        rates, times = self.parameters.rates, self.parameters.times
        by_rates = self.exponential.by_rates(by_powers).swapaxes(0, 1)
        return Parameters(
            rates=by_rates.reshape(len(rates), -1, *rates.shape[1:]).sum(axis=1),
            times=jax.ops.segment_sum(by_node, self.steps.branches, len(times)),
            root=(slopes * self.inside[-1]).rounded().sum(axis=0),
            invariant=(slopes[:, 0].rounded() * self.allowed).sum(axis=0),
        )

    def by_node(self) -> list[Array]:
        """After `gradient`: the inside vectors, their exponents, and the outside vectors."""
        inside, outside = self.inside[:-1], self._outside(self.by_below, self.nodes[:-1])
        shared = inside.sum(-1)[..., None].exponent
        room = jnp.where(outside.mantissa == 0, np.inf, _LARGEST_OUTSIDE - outside.exponent)
        exponents = jnp.minimum(shared, room)
        return [inside.rounded(-exponents), exponents, outside.rounded(exponents)]

    def _below(self, inside: Extended, node: Array) -> Extended:
        """At the lower end of a node's branch."""
        tips = len(self.patterns.symbols)
        left, right = self.steps.children[jnp.maximum(node - tips, 0)]
        shown = self.patterns.table[self.patterns.symbols[jnp.minimum(node, tips - 1)]]
        return where(node < tips, extend(shown)[:, None], inside[left] * inside[right])

    def _outside(self, by_below: Extended, node: Array) -> Extended:
        """At the upper end."""
        place = self.places[node]
        parent, sibling = (
            len(self.patterns.symbols) + place // 2,
            self.steps.children.ravel()[place ^ 1],
        )
        return by_below[parent] * self.inside[sibling]
