"""Calls the CUDA kernels. What lies around the walk over the tree is left to JAX."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax import _hardware as hardware
from phylojax._pruning.contract import PRIOR
from phylojax._pruning.cuda import library
from phylojax._pruning.evaluation import Matrices
from phylojax._pruning.native.plan import dense
from phylojax._pruning.plan import Plan
from phylojax._pruning.repeats import check_count

_call = functools.partial(jax.ffi.ffi_call, library.CALL_NAME, vmap_method="expand_dims")


class Walk:
    def __init__(self, plan: Plan) -> None:
        library.obstacle(hardware.platform())  # a likelihood may have been unpickled
        patterns, (spans, pairs) = plan.patterns, plan.rows or dense(plan.patterns)
        children, branches, _ = plan.route or plan.steps
        self.patterns = len(patterns.constant)
        self.count = len(pairs) if plan.rows else len(branches) * self.patterns
        check_count(self.count)
        uses = (branches if plan.route else jnp.asarray(branches).at[-1].set(PRIOR)) - PRIOR
        counts = spans[..., 1:]  # nodes of a dense plan share their pairs, but not their rows
        firsts = jnp.cumsum(counts, dtype=np.int32).reshape(counts.shape) - counts
        self.plan = children, uses, patterns.blocks, jnp.concatenate([spans, firsts], -1), pairs

    def up(
        self, table: Float[Array, "symbol state"], matrices: Matrices
    ) -> tuple[Float[Array, "pattern class"], Int32[Array, "pattern class"]]:
        classes, states = matrices.shape[2:4]
        rows, terms, like = (classes, self.count), (self.patterns, classes), jax.ShapeDtypeStruct
        results = [
            *(like((*rows, states), table.dtype), like(rows, np.int32)),
            *(like(terms, table.dtype), like(terms, np.int32)),
        ]
        values, exponents, sums, powers = _call(results)(*self.plan, table, matrices)
        self.kept = table, matrices, values, exponents
        return sums, powers

    def down(self, by_terms: Float[Array, "pattern class"]) -> Matrices:
        _, matrices, values, _ = self.kept
        results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (values, matrices)]
        return _call(results)(*self.plan, *self.kept, by_terms)[1]
