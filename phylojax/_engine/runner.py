"""Runs one program after another from the host, on messages that it keeps between them."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._engine.operations import FIELDS, Buffers, GroupData, Program, Slots

AT_ONCE = 512  # the most instructions of a program


class Runner(abc.ABC):
    """It is made for one model, and for a table of lengths that it reads and changes in place."""

    @abc.abstractmethod
    def run(self, instructions: bytes, least: float) -> list[float]:
        """The score of each instruction. A rough FIT that cannot reach `least` may stop short."""

    @abc.abstractmethod
    def log_likelihoods(self) -> list[Float[Any, " pattern"]]:
        """Those of each group's patterns, after a program that ended with a SCORE."""


class JitRunner(Runner):
    """For any engine, through its `empty_buffer` and `run_program`."""

    def __init__(
        self, engine: Any, slots: Slots, data: Sequence[GroupData], lengths: np.ndarray
    ) -> None:
        self._data, structure = jax.tree.flatten(list(data))
        begin, self._run = _compiled(engine, slots, structure)
        self._buffers, self._lengths = begin(self._data), lengths

    def run(self, instructions: bytes, least: float) -> list[float]:
        fields, packed = (
            np.frombuffer(instructions, np.int32),
            np.zeros(AT_ONCE * FIELDS + 1, np.int32),
        )
        packed[: len(fields)], packed[-1] = fields, len(fields) // FIELDS
        self._buffers, output, self._logs = self._run(
            self._buffers, self._data, packed, self._lengths
        )
        output = np.asarray(output)
        self._lengths[:] = output[AT_ONCE:].reshape(self._lengths.shape)
        return output[: packed[-1]].tolist()

    def log_likelihoods(self) -> list[Float[Any, " pattern"]]:
        return self._logs


@functools.cache
def _compiled(engine: Any, slots: Slots, structure: Any) -> tuple[Callable, Callable]:
    """The arguments are few and flat, since each costs time."""

    def begin(data: list[Array]) -> Buffers:
        return [engine.empty_buffer(slots, group) for group in structure.unflatten(data)]

    def run(buffers: Buffers, data: list[Array], packed: Array, lengths: Array) -> Any:
        program = Program(packed[:-1].reshape(-1, FIELDS), packed[-1], lengths)
        buffers, results = engine.run_program(
            slots, structure.unflatten(data), buffers, program, fits=True
        )
        output = jnp.concatenate([results.scores, results.lengths.ravel()])
        return buffers, output, results.log_likelihoods

    return jax.jit(begin), jax.jit(run, donate_argnums=0)
