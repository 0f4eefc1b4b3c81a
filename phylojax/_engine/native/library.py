"""Finds the compiled kernel that suits this processor, and registers it with XLA."""

import ctypes
import functools
import importlib.util
import os
from typing import Any, NamedTuple

import jax

from phylojax._util.errors import InputError

TARGETS = ("baseline", "avx2", "avx512")
CALL_NAME, PROGRAM_CALL_NAME = "phylojax_prune", "phylojax_follow"
STEPS_CALL_NAME, HISTORY_CALL_NAME = "phylojax_steps", "phylojax_histories"
_COUNT, _ADDRESS = ctypes.c_int64, ctypes.c_void_p
_SIGNATURES: dict[str, tuple[list[Any], Any]] = {
    "find_rows": ([_COUNT] * 2 + [_ADDRESS] * 4, _COUNT),
    "open_runner": ([_ADDRESS] * 5, ctypes.c_char_p),
    "run": ([_ADDRESS, ctypes.c_char_p, _COUNT, ctypes.c_double, _ADDRESS], ctypes.c_char_p),
    "close_runner": ([_ADDRESS], None),
}


class Status(NamedTuple):
    target: str | None
    problem: str = ""  # why there is no target
    functions: Any = None  # those that are called outside XLA


def _open(target: str) -> ctypes.CDLL:
    spec = importlib.util.find_spec(f"{__package__}.kernel_{target}")
    if spec is None:
        raise OSError("it was not built when phylojax was installed, which needs a C++17 compiler")
    return ctypes.CDLL(spec.origin)


@functools.cache
def load() -> Status:
    """Registers the widest kernel that runs here, and is no wider than PHYLOJAX_KERNEL."""
    widest = os.environ.get("PHYLOJAX_KERNEL") or TARGETS[-1]
    if widest not in TARGETS:
        raise InputError(f"PHYLOJAX_KERNEL is {widest!r}, but must be one of {', '.join(TARGETS)}.")
    try:
        target, library = "baseline", _open("baseline")
    except OSError as error:
        return Status(None, str(error))
    for wider in TARGETS[1 : min(library.phylojax_supported_targets(), TARGETS.index(widest) + 1)]:
        try:
            target, library = wider, _open(wider)
        except OSError:  # the compiler was too old for it
            break
    try:
        jax.local_devices(backend="cpu")  # starts it, so that a refusal comes now and not later
        for name in CALL_NAME, PROGRAM_CALL_NAME, STEPS_CALL_NAME, HISTORY_CALL_NAME:
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(library[name]), platform="cpu")
    except RuntimeError as error:
        return Status(None, f"this JAX refused it: {error}")
    for name, (arguments, result) in _SIGNATURES.items():
        function = getattr(library, f"phylojax_{name}")
        function.argtypes, function.restype = arguments, result
    return Status(target, functions=library)
