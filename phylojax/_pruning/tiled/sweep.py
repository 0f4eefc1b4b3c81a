"""Pruning in JAX: up the tree for the value, and down again for the gradient.

JAX never reverses these loops, which would copy the buffer at every step. It does differentiate
them in forward mode, which gives all the higher derivatives.
"""

import math
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax._pruning.contract import Parameters, Patterns, Steps, Vectors
from phylojax._pruning.tiled.arithmetic import FEW_STATES, power_of_two, product, shift_of, total
from phylojax._pruning.tiled.exponential import Exponential
from phylojax._pruning.tiled.plan import TiledPlan

Problem = tuple[Patterns, Steps, TiledPlan]
Buffer = Float[Array, "row class state"]
Tiles = Float[Array, "tile row class state"]

_NONE = -(2**30)  # below every exponent


def values(problem: Problem, parameters: Parameters) -> Float[Array, " pattern"]:
    return _Sweep(problem, parameters).log_likelihoods


def gradient(
    problem: Problem, parameters: Parameters, weights: Float[Array, " pattern"]
) -> tuple[Float[Array, " pattern"], Parameters]:
    sweep = _Sweep(problem, parameters)
    return sweep.log_likelihoods, sweep.reverse(weights)[0]


def vectors(problem: Problem, parameters: Parameters, weights: Float[Array, " pattern"]) -> Vectors:
    """For a dense plan of one block."""
    sweep = _Sweep(problem, parameters)
    buffers = sweep.rows, sweep.exponents.astype(weights.dtype), sweep.reverse(weights)[1]
    by_node = (x[sweep.offset :].reshape(-1, len(weights), *x.shape[1:])[:-1] for x in buffers)
    return Vectors(sweep.log_likelihoods, *by_node)


def _take(array: Array, *index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _add(array: Array, values: Array, *index: Array) -> Array:
    return array.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def _times(matrices: Float[Array, "tile class state state"], rows: Tiles) -> Tiles:
    if rows.shape[-1] > FEW_STATES:
        return jnp.einsum("tcij,trcj->trci", matrices, rows, precision="highest")
    return product(matrices[:, None], rows[..., None])[..., 0]


class _Sweep:
    """The way up. It keeps what `reverse` needs for the way down."""

    def __init__(self, problem: Problem, parameters: Parameters) -> None:
        self.patterns, steps, self.plan = problem
        self.exponential = Exponential(parameters.rates, parameters.times, steps.labels)
        # The root weights are one more matrix, so that their gradient needs no code of its own.
        root = parameters.root[:, None, :, :, None]
        self.identity = np.eye(root.shape[-2], dtype=root.dtype)[None, None, None]
        extra = root * self.identity, jnp.ones_like(root) * self.identity
        self.matrices = jnp.concatenate([*extra, self.exponential.matrices], axis=1)
        self.offset, self.batch_rows = (
            1 + len(self.patterns.table),
            math.prod(self.plan.sources.shape[2:]),
        )
        self.rows, self.exponents = self._prune()
        self.log_likelihoods, self.slopes = self._mix(parameters.invariant)

    def _put(self, buffer: Array, tiles: Array, batch: Array) -> Array:
        rows = tiles.reshape(-1, *buffer.shape[1:])
        start = self.offset + batch * self.batch_rows
        return jax.lax.dynamic_update_slice_in_dim(
            buffer, rows, start, 0, allow_negative_indices=False
        )

    def _get(self, buffer: Array, batch: Array) -> Array:
        start = self.offset + batch * self.batch_rows
        rows = jax.lax.dynamic_slice_in_dim(
            buffer, start, self.batch_rows, allow_negative_indices=False
        )
        return rows.reshape(*self.plan.sources.shape[2:], *buffer.shape[1:])

    def _batch(self, batch: Array) -> tuple[Array, tuple[Array, ...]]:
        sources, matrices = (
            jax.lax.dynamic_index_in_dim(x, batch, keepdims=False, allow_negative_indices=False)
            for x in (self.plan.sources, self.plan.matrices)
        )
        return sources, (matrices[:, 0], matrices[:, 1])

    def _prune(self) -> tuple[Buffer, Int32[Array, "row class"]]:
        def step(batch: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            rows, exponents = state
            sources, which = self._batch(batch)
            joined = operator.mul(*_take(rows, sources))
            shift = shift_of(joined)
            joined *= power_of_two(-shift, joined.dtype)[..., None]
            new = _times(_take(self.matrices, *which), joined)
            shift += operator.add(*_take(exponents, sources))
            return self._put(rows, new, batch), self._put(exponents, shift, batch)

        batches, (classes, states) = len(self.plan.sources), self.matrices.shape[2:4]
        table = jnp.broadcast_to(self.patterns.table[:, None], (self.offset - 1, classes, states))
        rows = jnp.pad(table, ((1, batches * self.batch_rows), (0, 0), (0, 0)), constant_values=1)
        return jax.lax.fori_loop(0, batches, step, (rows, jnp.zeros(rows.shape[:2], np.int32)))

    def _mix(
        self, invariant: Array
    ) -> tuple[Float[Array, " pattern"], Callable[[Array], tuple[Array, Array]]]:
        """Sums the classes and the invariant term, whose exponent is 0."""
        part, roots = self.plan.roots.T
        terms, exponents = total(_take(self.rows, roots)), _take(self.exponents, roots)
        by_symbol = jnp.matmul(invariant, self.patterns.table.T, precision="highest")
        constant = _take(by_symbol, part, self.patterns.constant)
        top = jnp.where(terms > 0, exponents, _NONE).max(axis=1)
        top = jnp.where((constant > 0) | (top == _NONE), 0, top)

        def factor(gap: Array) -> Array:
            # Only a term of zero can lie far above the top. The cap keeps its derivative finite.
            return power_of_two(jnp.minimum(gap, jnp.finfo(terms.dtype).maxexp // 2), terms.dtype)

        def slopes(weights: Array) -> tuple[Array, Array]:
            shares = weights / jnp.where((weights == 0) & (sums == 0), 1, sums)
            by_constant = _add(
                jnp.zeros_like(by_symbol), shares * factor(-top), part, self.patterns.constant
            )
            return shares[:, None] * factors, jnp.matmul(
                by_constant, self.patterns.table, precision="highest"
            )

        factors = factor(exponents - top[:, None])
        sums = total(terms * factors) + constant * factor(-top)
        return jnp.log(sums) + top.astype(sums.dtype) * math.log(2), slopes

    def reverse(self, weights: Float[Array, " pattern"]) -> tuple[Parameters, Buffer]:
        """The gradient, and the adjoints of the rows."""

        def step(count: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            adjoints, by_matrix, given = state
            sources, which = self._batch(last - count)
            children = _take(self.rows, sources)
            joined = operator.mul(*children)
            given *= power_of_two(-shift_of(joined), joined.dtype)[..., None]
            outer = jnp.einsum("trci,trcj->tcij", given, joined, precision="highest")
            by_joined = _times(_take(self.matrices, *which).mT, given)
            adjoints = _add(adjoints, by_joined[None] * children[::-1], sources)
            # Reading the next batch's adjoints before the scatter would make XLA copy the buffer.
            return adjoints, _add(by_matrix, outer, *which), self._get(adjoints, last - count - 1)

        by_terms, by_invariant = self.slopes(weights)
        by_rows = jnp.broadcast_to(by_terms[..., None], (*by_terms.shape, self.rows.shape[-1]))
        adjoints = _add(jnp.zeros_like(self.rows), by_rows, self.plan.roots[:, 1])
        last = len(self.plan.sources) - 1
        start = adjoints, jnp.zeros_like(self.matrices), self._get(adjoints, jnp.asarray(last))
        adjoints, by_matrix, _ = jax.lax.fori_loop(0, last + 1, step, start)
        by_root = total(by_matrix[:, 0] * self.identity[0])
        return Parameters(
            *self.exponential.reverse(by_matrix[:, 2:]), by_root, by_invariant
        ), adjoints
