"""The engines that there are, and the choice among them."""

import functools

import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike

from phylojax._engine import meshes
from phylojax._engine.cuda.engine import CudaEngine
from phylojax._engine.engine import Engine, Setup
from phylojax._engine.jax.engine import JaxEngine
from phylojax._engine.native import library
from phylojax._engine.native.engine import NativeEngine
from phylojax._util import hardware
from phylojax._util.errors import InputError, one_of, warn

# "auto" takes the last one that can run. The first runs anywhere.
ENGINES = {engine.name: engine for engine in (JaxEngine(), NativeEngine(), CudaEngine())}


def usable_engines(platform: str) -> list[Engine]:
    return [engine for engine in ENGINES.values() if not engine.obstacle(platform)]


def choose_setup(name: str, dtype: DTypeLike | None = None, mesh: Mesh | None = None) -> Setup:
    one_of(name, ["auto", *ENGINES], "engine")
    mesh = meshes.checked(mesh)
    platform = hardware.platform() if mesh is None else mesh.devices.flat[0].platform
    engine = ENGINES.get(name) or _fastest(platform)
    if obstacle := engine.obstacle(platform):
        raise InputError(f"The {name} engine is not available: {obstacle}. Use the engine 'jax'.")
    return Setup(engine, _is_single(dtype), mesh)


def _fastest(platform: str) -> Engine:
    if (obstacle := NativeEngine().obstacle(platform)) and obstacle == library.load().problem:
        _warn_once(f"phylojax is using its slower JAX engine, not the native one: {obstacle}.")
    return usable_engines(platform)[-1]


def _is_single(dtype: DTypeLike | None) -> bool:
    widest = np.dtype(jnp.result_type(float))
    try:
        name = widest.name if dtype is None else np.dtype(dtype).name
    except TypeError:
        name = repr(dtype)
    if name not in ("float32", "float64"):
        raise InputError(f"The dtype must be 'float64' or 'float32', not {name:.40}.")
    if np.dtype(name).itemsize > widest.itemsize:
        raise InputError("64-bit floats are turned off. Unset JAX_ENABLE_X64, or leave dtype out.")
    return name == "float32"


@functools.cache
def _warn_once(message: str) -> None:
    warn(message, RuntimeWarning)
