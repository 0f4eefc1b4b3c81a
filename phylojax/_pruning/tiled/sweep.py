"""Pruning in JAX: up the tree for the value, and down again for the gradient.

JAX never reverses these loops, which would copy the buffer at every step. It does differentiate
them in forward mode, which gives all the higher derivatives.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax._pruning.contract import Parameters, Patterns, Steps, Vectors
from phylojax._pruning.tiled.arithmetic import FEW_STATES, exponent_of, power_of_two, product
from phylojax._pruning.tiled.exponential import transition_matrices
from phylojax._pruning.tiled.plan import TiledPlan, dense, tip_rows

Problem = tuple[Patterns, Steps, TiledPlan]
Matrices = Float[Array, "part branch class state state"]
Buffer = Float[Array, "row class state"]
Tiles = Float[Array, "tile row class state"]


def values(problem: Problem, parameters: Parameters) -> Float[Array, " pattern"]:
    return _Sweep(problem, parameters).log_likelihoods


def gradient(
    problem: Problem, parameters: Parameters, weights: Float[Array, " pattern"]
) -> tuple[Float[Array, " pattern"], Parameters]:
    sweep = _Sweep(problem, parameters)
    return sweep.log_likelihoods, sweep.reverse(weights)[0]


def vectors(
    patterns: Patterns, steps: Steps, parameters: Parameters, weights: Float[Array, " pattern"]
) -> Vectors:
    """For one block of one part."""
    (tips, count), inner = patterns.symbols.shape, tip_rows(1, patterns)
    # With a symbol for each tip and pattern there would be too many rows, so the tips keep sharing
    # theirs, and their outside vectors are taken before they are summed.
    sweep = _Sweep((patterns, steps, dense(patterns, steps, 1)), parameters)
    _, adjoints, by_child = sweep.reverse(weights, keep=True)
    shape = (-1, count, *adjoints.shape[1:])
    outside = jnp.zeros((2 * tips - 1, *shape[1:]), adjoints.dtype)
    outside = outside.at[steps.children.ravel()].set(by_child.reshape(shape)).at[-1].set(adjoints[-count:])
    at_tips = np.arange(tips)[:, None] * len(patterns.table) + patterns.symbols
    rows = jnp.concatenate([at_tips, jnp.arange(inner, len(adjoints)).reshape(-1, count)])
    return Vectors(sweep.log_likelihoods, sweep.rows[rows], sweep.exponents[rows].astype(adjoints.dtype), outside)


def _take(array: Array, *index: Array) -> Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _add(array: Array, values: Array, *index: Array) -> Array:
    return array.at[index].add(values, mode="promise_in_bounds", wrap_negative_indices=False)


def _times(matrices: Float[Array, "tile class state state"], rows: Tiles) -> Tiles:
    if rows.shape[-1] > FEW_STATES:
        return jnp.einsum("tcij,trcj->trci", matrices, rows, precision="highest")
    return product(matrices[:, None], rows[..., None])[..., 0]


def _total(rows: Array) -> Array:
    if rows.shape[-1] > FEW_STATES:
        return rows.sum(axis=-1)
    return sum(rows[..., k] for k in range(rows.shape[-1]))


class _Sweep:
    """The way up. It keeps what `reverse` needs for the way down."""

    def __init__(self, problem: Problem, parameters: Parameters) -> None:
        self.patterns, steps, self.plan = problem
        self.parameters, self.tip_branches = parameters, steps.branches[: len(self.patterns.symbols)]
        matrices, self.reverse_matrices = transition_matrices(parameters.rates, parameters.times, steps.labels)
        identity = jnp.broadcast_to(jnp.eye(matrices.shape[-1], dtype=matrices.dtype), matrices[:, :1].shape)
        self.matrices = jnp.concatenate([identity, matrices], axis=1)  # at branch + 1
        self.offset = tip_rows(len(matrices), self.patterns)
        self.batch_rows = self.plan.sources[0, 0].size
        self.rows, self.exponents = self._prune()
        self.log_likelihoods, self.reverse_root = jax.vjp(
            self._mix, _take(self.rows, self.plan.roots[:, 1]), parameters.root, parameters.invariant
        )

    def _tips(self, matrices: Matrices) -> Buffer:
        at_tips = matrices[:, self.tip_branches + 1]
        rows = jnp.einsum("pncij,yj->pnyci", at_tips, self.patterns.table, precision="highest")
        return rows.reshape(-1, *rows.shape[-2:])

    def _prune(self) -> tuple[Buffer, Int32[Array, "row class"]]:
        def step(batch: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            rows, exponents = state
            (left, right), (part, branch) = self.plan.sources[batch], self.plan.matrices[batch].T
            joined = _take(rows, left) * _take(rows, right)
            shift = exponent_of(_total(joined))
            joined *= power_of_two(-shift, joined.dtype)[..., None]
            new = _times(_take(self.matrices, part, branch + 1), joined)
            shift += _take(exponents, left) + _take(exponents, right)
            return self._put(rows, new, batch), self._put(exponents, shift, batch)

        tips = self._tips(self.matrices)
        rows = jnp.pad(tips, ((0, len(self.plan.sources) * self.batch_rows), (0, 0), (0, 0)))
        return jax.lax.fori_loop(0, len(self.plan.sources), step, (rows, jnp.zeros(rows.shape[:2], np.int32)))

    def _put(self, buffer: Array, tiles: Array, batch: Array) -> Array:
        rows = tiles.reshape(-1, *buffer.shape[1:])
        return jax.lax.dynamic_update_slice_in_dim(buffer, rows, self.offset + batch * self.batch_rows, 0)

    def _get(self, buffer: Array, batch: Array) -> Array:
        rows = jax.lax.dynamic_slice_in_dim(buffer, self.offset + batch * self.batch_rows, self.batch_rows)
        return rows.reshape(*self.plan.sources.shape[2:], *buffer.shape[1:])

    def _mix(self, rows: Buffer, root: Array, invariant: Array) -> Float[Array, " pattern"]:
        """Sums the classes and the invariant term, which is one more class with exponent 0."""
        part, top_rows = self.plan.roots.T
        constant = _total(_take(self.patterns.table, self.patterns.constant) * invariant[part])
        terms = jnp.concatenate([_total(rows * root[part]), constant[:, None]], axis=1)
        exponents = jnp.pad(_take(self.exponents, top_rows), ((0, 0), (0, 1)))
        top = jnp.where(terms > 0, exponents, -(2**30)).max(axis=1, keepdims=True)
        # Only a term of zero can lie above the top. The cap keeps its derivative finite.
        gaps = jnp.minimum(exponents - top, jnp.finfo(rows.dtype).maxexp // 2)
        total = (terms * power_of_two(gaps, rows.dtype)).sum(axis=1)
        return jnp.log(total) + top[:, 0].astype(rows.dtype) * math.log(2)

    def reverse(self, weights: Array, keep: bool = False) -> tuple[Parameters, Buffer, Any]:
        """The gradient, the adjoints of the rows and, if kept, what each step gave its children."""
        def step(state: tuple[Array, Array, Array], batch: Array) -> tuple[Any, Any]:
            adjoints, by_matrix, given = state
            sources, (part, branch) = self.plan.sources[batch], self.plan.matrices[batch].T
            children = _take(self.rows, sources)
            joined = children[0] * children[1]
            given *= power_of_two(-exponent_of(_total(joined)), joined.dtype)[..., None]
            outer = jnp.einsum("trci,trcj->tcij", given, joined, precision="highest")
            by_child = _times(_take(self.matrices, part, branch + 1).mT, given)[None] * children[::-1]
            adjoints = _add(adjoints, by_child, sources)
            # Reading the next batch's adjoints before the scatter would make XLA copy the buffer.
            state = adjoints, _add(by_matrix, outer, part, branch + 1), self._get(adjoints, batch - 1)
            return state, by_child if keep else None

        by_rows, by_root, by_invariant = self.reverse_root(weights)
        adjoints = _add(jnp.zeros_like(self.rows), by_rows, self.plan.roots[:, 1])
        batches = jnp.arange(len(self.plan.sources))
        start = adjoints, jnp.zeros_like(self.matrices), self._get(adjoints, batches[-1])
        (adjoints, by_matrix, _), kept = jax.lax.scan(step, start, batches, reverse=True)
        by_matrix += jax.linear_transpose(self._tips, self.matrices)(adjoints[: self.offset])[0]
        return Parameters(*self.reverse_matrices(by_matrix[:, 1:]), by_root, by_invariant), adjoints, kept
