"""Calls the kernel's runner of programs directly, since XLA's call takes longer than most do."""

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from phylojax._engine import blocks
from phylojax._engine.native import library, operations
from phylojax._engine.operations import FIELDS, TOO_LARGE, GroupData, Slots
from phylojax._engine.runner import AT_ONCE, Runner
from phylojax._util import threads
from phylojax._util.errors import InputError

_OUTWARD_BYTES, _LEAST_OUTWARD, _MOST_OUTWARD = 2**26, 6, 48  # of those kept; see message_store.h
_BYTES_PER_THREAD = 2**15  # of a message: with less, a thread mostly waits
_TYPES = np.uint16, float, np.int32, np.int32, float, np.int32, *[float] * 6  # of GroupArrays


def outward_messages(message_bytes: float) -> int:
    """How many are kept, if one has this size."""
    return int(np.clip(_OUTWARD_BYTES / message_bytes, _LEAST_OUTWARD, _MOST_OUTWARD))


class NativeRunner(Runner):
    def __init__(self, slots: Slots, data: Sequence[GroupData], lengths: np.ndarray) -> None:
        kernel, data = library.load().functions, jax.device_get(list(data))
        size = sum(len(x.weights) * operations.row_bytes(x.parameters) for x in data)
        team = min(threads.allowed(), max(size // _BYTES_PER_THREAD, 1))
        settings = [slots.tips, slots.slots - slots.spare, slots.slots, outward_messages(size)]
        sizes, self._arrays = zip(*map(_described, data), strict=True)
        addresses = np.array([[x.ctypes.data for x in own] for own in self._arrays], np.uintp)
        tables = np.array([*settings, *lengths.shape, team, len(data)]), np.array(sizes), addresses
        self._lengths, self._handle = lengths, ctypes.c_void_p()
        arguments = (x.ctypes.data for x in (*tables, lengths))
        _check(kernel.phylojax_open_runner(*arguments, ctypes.byref(self._handle)))
        weakref.finalize(self, kernel.phylojax_close_runner, self._handle).atexit = False
        self._run, self._scores = kernel.phylojax_run, (ctypes.c_double * AT_ONCE)()

    def run(self, instructions: bytes, least: float) -> list[float]:
        count = len(instructions) // (4 * FIELDS)
        _check(self._run(self._handle, instructions, count, least, self._scores))
        return self._scores[:count]

    def log_likelihoods(self) -> list[Float[Any, " pattern"]]:
        return [own[-1].copy() for own in self._arrays]


def _described(data: GroupData) -> tuple[list[int], list[np.ndarray]]:
    """The sizes and the arrays of one group, as program_runner.h lists them."""
    cut = blocks.cut(blocks.part_sizes(data.patterns), operations.MOST_PATTERNS - 1)
    arrays = operations.arrays_of(data)
    arrays[3] = cut
    parts, classes, states = data.parameters.root.shape
    sizes = [len(cut), len(data.weights), len(data.patterns.table), parts]
    sizes += [data.parameters.rates.shape[1], classes, states, len(arrays[-1])]
    pairs = zip([*arrays, np.zeros(len(data.weights))], _TYPES, strict=True)
    return sizes, [np.ascontiguousarray(x, kind) for x, kind in pairs]


def _check(failure: bytes | None) -> None:
    if failure is None:
        return
    if failure:
        raise RuntimeError(failure.decode())
    raise InputError(f"The memory ran out while the tree was rearranged. {TOO_LARGE}")
