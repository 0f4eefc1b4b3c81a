"""Finds the compiled CUDA kernels, and registers them with XLA."""

import ctypes
import functools
import importlib.util

import jax

CALL_NAME = "phylojax_walk"


def register(path: str, platform: str) -> None:
    jax.local_devices()  # start the backend, so that a refusal comes now and not later
    handler = jax.ffi.pycapsule(ctypes.CDLL(path).phylojax_walk)
    jax.ffi.register_ffi_target(CALL_NAME, handler, platform=platform)


@functools.cache
def obstacle(platform: str) -> str:
    """Why the kernels cannot run there. If nothing is in the way, they are ready."""
    if platform != "gpu":
        return f"it runs on a GPU, and JAX is using a {platform.upper()}"
    if (spec := importlib.util.find_spec(f"{__package__}.kernel")) is None:
        return "it is built only if phylojax is installed with PHYLOJAX_CUDA=1 and nvcc"
    try:
        register(str(spec.origin), "CUDA")
    except (OSError, RuntimeError) as error:
        return f"it could not be loaded: {error}"
    return ""
