"""Calls the CUDA kernels. What lies around the walk over the tree is left to JAX."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax._engine.cuda import library
from phylojax._engine.jax import plan as tiles
from phylojax._engine.jax.arithmetic import total
from phylojax._engine.jax.evaluation import Matrices, Terms
from phylojax._engine.plan import Plan
from phylojax._engine.repeats import check_count
from phylojax._util import hardware

_call = functools.partial(jax.ffi.ffi_call, library.CALL_NAME, vmap_method="expand_dims")
_AS_PLANNED: dict[str, Any] = {"mode": "promise_in_bounds", "unique_indices": True}


class Walk:
    def __init__(self, plan: Plan) -> None:
        library.obstacle(hardware.platform())  # a likelihood may have been unpickled
        own = plan.tiles or tiles.dense(plan.patterns, plan.steps)
        self.count = own.sources.size // 2
        check_count(self.count)
        # Only padding starts from the row of ones, and the prior, whose matrix is no identity.
        counts = (own.sources[:, 0] != 0).sum(axis=-1, dtype=np.int32)
        self.plan = own.sources, own.matrices, jnp.maximum(counts, own.matrices != 1)
        self.roots = own.roots - (1 + len(plan.patterns.table))

    def up(
        self, table: Float[Array, "symbol state"], matrices: Matrices
    ) -> tuple[Terms, Int32[Array, "pattern class"]]:
        self.shape, matrices = matrices.shape, jax.lax.collapse(matrices, 0, 2)
        table = jnp.pad(table, ((1, 0), (0, 0)), constant_values=1)
        _, classes, states, _ = matrices.shape
        results = [
            jax.ShapeDtypeStruct((classes, self.count, states), table.dtype),
            jax.ShapeDtypeStruct((classes, self.count), np.int32),
        ]
        rows, exponents = _call(results)(*self.plan, table, matrices.mT)
        self.kept = table, matrices, rows, exponents
        terms, powers = (x.at[:, self.roots].get(**_AS_PLANNED) for x in (rows, exponents))
        return total(terms).T, powers.T

    def down(self, by_terms: Terms) -> Matrices:
        _, matrices, rows, _ = self.kept
        adjoints = jnp.zeros_like(rows).at[:, self.roots].set(by_terms.T[..., None], **_AS_PLANNED)
        operands = *self.plan, *self.kept, adjoints
        results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (rows, matrices)]
        call = _call(results, input_output_aliases={len(operands) - 1: 0})
        return call(*operands)[1].reshape(self.shape)
