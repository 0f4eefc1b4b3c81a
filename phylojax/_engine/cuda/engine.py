"""The CUDA engine: it loads and calls the kernels, and leaves the rest to the JAX engine."""

import ctypes
import functools
import importlib.util
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax._engine.engine import Plan
from phylojax._engine.jax import tiles
from phylojax._engine.jax.arithmetic import total
from phylojax._engine.jax.engine import JaxEngine
from phylojax._engine.jax.evaluation import Matrices, Terms, Walk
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
_AS_PLANNED: dict[str, Any] = {"mode": "promise_in_bounds", "unique_indices": True}


class _KernelWalk:
    def __init__(self, plan: Plan) -> None:
        load(hardware.platform())  # a likelihood may have been unpickled
        tiled = plan.tiles or tiles.dense(plan.patterns, plan.steps)
        self.count = tiled.sources.size // 2
        check_count(self.count)
        # Only padding starts from the row of ones, and the prior, whose matrix is no identity.
        counts = (tiled.sources[:, 0] != 0).sum(axis=-1, dtype=np.int32)
        self.plan = tiled.sources, tiled.matrices, jnp.maximum(counts, tiled.matrices != 1)
        self.roots = tiled.roots - (1 + len(plan.patterns.table))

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


class CudaEngine(JaxEngine):
    name = "cuda"

    def obstacle(self, platform: str) -> str:
        return load(platform)

    def walk(self, plan: Plan) -> Walk:
        return _KernelWalk(plan)
