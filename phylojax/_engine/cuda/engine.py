"""The CUDA engine: it loads and calls the kernels, and leaves the rest to the JAX engine."""

import ctypes
import functools
import importlib.util
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int32

from phylojax._engine.contract import Parameters
from phylojax._engine.engine import Plan
from phylojax._engine.jax import tiles
from phylojax._engine.jax.arithmetic import total
from phylojax._engine.jax.engine import JaxEngine
from phylojax._engine.jax.evaluation import Adjoints, Matrices, Terms, Walk
from phylojax._engine.repeats import check_count
from phylojax._util import hardware

CALL_NAME = "phylojax_walk"


def register(path: str, platform: str) -> None:
    jax.local_devices()  # start the backend, so that a refusal comes now and not later
    handler = jax.ffi.pycapsule(ctypes.CDLL(path).phylojax_walk)
    jax.ffi.register_ffi_target(CALL_NAME, handler, platform=platform)


@functools.cache
def load(platform: str) -> str:
    """Register the kernels, and return why they cannot run on this platform, or `""`."""
    if platform != "gpu":
        return f"it runs on a GPU, and JAX is using a {platform.upper()}"
    if (spec := importlib.util.find_spec(f"{__package__}.kernel")) is None:
        return "it is built only if phylojax is installed with PHYLOJAX_CUDA=1 and nvcc"
    try:
        register(str(spec.origin), "CUDA")
    except (OSError, RuntimeError) as error:
        return f"it could not be loaded: {error}"
    return ""


_call = functools.partial(jax.ffi.ffi_call, CALL_NAME, vmap_method="expand_dims")
_AS_PLANNED: dict[str, Any] = {"mode": "promise_in_bounds"}


class _KernelWalk:
    def __init__(self, plan: Plan, parameters: Parameters) -> None:
        load(hardware.platform())  # a likelihood may have been unpickled
        tiled, self.table = tiles.with_table(plan, parameters)
        self.has_tip_vectors = parameters.has_tip_vectors
        self.count = tiled.sources.size // 2
        check_count(self.count)
        # Only padding starts from the row of ones, and the prior, whose matrix is no identity.
        counts = ((tiled.sources[:, 0] != 0) | (not plan.tiles)).sum(axis=-1, dtype=np.int32)
        self.plan = tiled.sources, tiled.matrices, jnp.maximum(counts, tiled.matrices != 1)
        self.roots = tiled.roots - (1 + len(self.table))

    def up(self, matrices: Matrices) -> tuple[Terms, Int32[Array, "pattern class"]]:
        self.shape, matrices = matrices.shape, jax.lax.collapse(matrices, 0, 2)
        table = jnp.pad(self.table.astype(matrices.dtype), ((1, 0), (0, 0)), constant_values=1)
        _, classes, states, _ = matrices.shape
        results = [
            jax.ShapeDtypeStruct((classes, self.count, states), table.dtype),
            jax.ShapeDtypeStruct((classes, self.count), np.int32),
        ]
        rows, exponents = _call(results)(*self.plan, table, matrices.mT)
        self.kept = table, matrices, rows, exponents
        terms, powers = (x.at[:, self.roots].get(**_AS_PLANNED) for x in (rows, exponents))
        return total(terms).T, powers.T

    def down(self, by_terms: Terms) -> Adjoints:
        table, matrices, rows, _ = self.kept
        adjoints = jnp.zeros_like(rows).at[:, self.roots].add(by_terms.T[..., None], **_AS_PLANNED)
        operands = *self.plan, *self.kept, adjoints
        results = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (rows, matrices)]
        if self.has_tip_vectors:
            results.append(jax.ShapeDtypeStruct((len(rows), *table.shape), table.dtype))
        call = _call(results, input_output_aliases={len(operands) - 1: 0})
        _, by_matrices, *more = call(*operands)
        by_table = more[0][:, 1:].swapaxes(0, 1) if more else None
        return Adjoints(by_matrices.reshape(self.shape), by_table)


class CudaEngine(JaxEngine):
    name = "cuda"

    def obstacle(self, platform: str) -> str:
        return load(platform)

    def walk(self, plan: Plan, parameters: Parameters) -> Walk:
        return _KernelWalk(plan, parameters)
