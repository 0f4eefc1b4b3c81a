"""Pruning in JAX: up the tree for the value, and down again for the gradient.

JAX never reverses these loops, which would copy the buffer at every step. It does differentiate
them in forward mode, which gives all the higher derivatives.
"""

import math
import operator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax._pruning.contract import Parameters, Patterns, Steps, Vectors
from phylojax._pruning.tiled.arithmetic import (
    FEW_STATES,
    dot,
    power_of_two,
    product,
    shift_of,
    total,
)
from phylojax._pruning.tiled.exponential import Exponential
from phylojax._pruning.tiled.mixture import Mixture
from phylojax._pruning.tiled.plan import TiledPlan

Problem = tuple[Patterns, Steps, TiledPlan]
Buffer = Float[Array, "row class state"]
Tiles = Float[Array, "tile row class state"]


def values(problem: Problem, parameters: Parameters) -> Float[Array, " pattern"]:
    return _Sweep(problem, parameters).mixture.log_likelihoods


def gradient(
    problem: Problem, parameters: Parameters, weights: Float[Array, " pattern"]
) -> tuple[Float[Array, " pattern"], Parameters]:
    sweep = _Sweep(problem, parameters)
    return sweep.mixture.log_likelihoods, sweep.reverse(weights)[0]


def vectors(problem: Problem, parameters: Parameters, weights: Float[Array, " pattern"]) -> Vectors:
    """For a dense plan of one block."""
    sweep = _Sweep(problem, parameters)
    buffers = sweep.rows, sweep.exponents.astype(weights.dtype), sweep.reverse(weights)[1]
    by_node = (x[sweep.offset :].reshape(-1, len(weights), *x.shape[1:])[:-1] for x in buffers)
    return Vectors(sweep.mixture.log_likelihoods, *by_node)


def _take(array: Array, index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _add(array: Array, values: Array, index: Array) -> Array:
    return array.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def _slice(array: Array, start: Array, count: int) -> Array:
    return jax.lax.dynamic_slice_in_dim(array, start, count, allow_negative_indices=False)


def _times(matrices: Float[Array, "tile class state state"], rows: Tiles) -> Tiles:
    if rows.shape[-1] > FEW_STATES:
        return jnp.einsum("tcij,trcj->trci", matrices, rows, precision="highest")
    return product(matrices[:, None], rows[..., None])[..., 0]


class _Sweep:
    """The way up. It keeps what `reverse` needs for the way down."""

    def __init__(self, problem: Problem, parameters: Parameters) -> None:
        patterns, steps, self.plan = problem
        self.table, self.parts = patterns.table, len(parameters.root)
        self.offset = 1 + len(self.table)
        self.batch_rows = math.prod(self.plan.sources.shape[2:])
        self.exponential = Exponential(parameters.rates, parameters.times, steps.labels)
        # The root weights are one more matrix, so that their gradient needs no code of its own.
        root = parameters.root[:, None, :, :, None]
        self.identity = np.eye(root.shape[-2], dtype=root.dtype)[None, None, None]
        extra = root * self.identity, jnp.ones_like(root) * self.identity
        by_part = jnp.concatenate([*extra, self.exponential.matrices], axis=1)
        self.matrices = jax.lax.collapse(by_part, 0, 2)
        self.rows, self.exponents = self._prune()
        self.mixture = Mixture(
            total(_take(self.rows, self.plan.roots)),
            _take(self.exponents, self.plan.roots),
            _take(dot(parameters.invariant, self.table.T).ravel(), self.plan.constants),
        )

    def _prune(self) -> tuple[Buffer, Int32[Array, "row class"]]:
        def step(batch: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            rows, exponents = state
            sources, which = self._batch(batch)
            joined = operator.mul(*_take(rows, sources))
            shift = shift_of(joined)
            joined *= power_of_two(-shift, joined.dtype)[..., None]
            new = _times(_take(self.matrices, which), joined)
            shift += operator.add(*_take(exponents, sources))
            return self._put(rows, new, batch), self._put(exponents, shift, batch)

        batches, (classes, states) = len(self.plan.sources), self.matrices.shape[1:3]
        table = jnp.broadcast_to(self.table[:, None], (len(self.table), classes, states))
        rows = jnp.pad(table, ((1, batches * self.batch_rows), (0, 0), (0, 0)), constant_values=1)
        return jax.lax.fori_loop(0, batches, step, (rows, jnp.zeros(rows.shape[:2], np.int32)))

    def reverse(self, weights: Float[Array, " pattern"]) -> tuple[Parameters, Buffer]:
        """The gradient, and the adjoints of the rows."""

        def step(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            batch, given, adjoints, by_matrix = state
            sources, which = self._batch(batch)
            children = _take(self.rows, sources)
            joined = operator.mul(*children)
            given *= power_of_two(-shift_of(joined), joined.dtype)[..., None]
            outer = jnp.einsum("trci,trcj->tcij", given, joined, precision="highest")
            by_matrix = _add(by_matrix, outer, which)
            by_joined = _times(_take(self.matrices, which).mT, given)
            adjoints = _add(adjoints, by_joined[None] * children[::-1], sources)
            # Reading the next batch's adjoints before the scatter would make XLA copy the buffer.
            return batch - 1, self._get(adjoints, batch - 1), adjoints, by_matrix

        by_terms, by_constant = self.mixture.reverse(weights)
        by_rows = jnp.broadcast_to(by_terms[..., None], (*by_terms.shape, self.rows.shape[-1]))
        adjoints = _add(jnp.zeros_like(self.rows), by_rows, self.plan.roots)
        last = jnp.asarray(len(self.plan.sources) - 1)
        start = last, self._get(adjoints, last), adjoints, jnp.zeros_like(self.matrices)
        *_, adjoints, by_matrix = jax.lax.while_loop(lambda state: state[0] >= 0, step, start)

        by_matrix = by_matrix.reshape(self.parts, -1, *by_matrix.shape[1:])
        by_symbol = jnp.zeros(self.parts * len(self.table), weights.dtype)
        by_symbol = _add(by_symbol, by_constant, self.plan.constants).reshape(self.parts, -1)
        gradient = Parameters(
            *self.exponential.reverse(by_matrix[:, 2:]),
            root=total(by_matrix[:, 0] * self.identity[0]),
            invariant=dot(by_symbol, self.table),
        )
        return gradient, adjoints

    def _batch(self, batch: Array) -> tuple[Array, Array]:
        return _slice(self.plan.sources, batch, 1)[0], _slice(self.plan.matrices, batch, 1)[0]

    def _get(self, buffer: Array, batch: Array) -> Array:
        rows = _slice(buffer, self.offset + batch * self.batch_rows, self.batch_rows)
        return rows.reshape(*self.plan.sources.shape[2:], *buffer.shape[1:])

    def _put(self, buffer: Array, tiles: Array, batch: Array) -> Array:
        rows, start = jax.lax.collapse(tiles, 0, 2), self.offset + batch * self.batch_rows
        return jax.lax.dynamic_update_slice_in_dim(
            buffer, rows, start, 0, allow_negative_indices=False
        )
