"""Has the C++ kernel run a program of operations. Each group has one array as its buffer."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from phylojax._engine.contract import Parameters, Patterns, sets_of_states
from phylojax._engine.native import library
from phylojax._engine.operations import GroupData, Program, ProgramResults, Slots

_LEAST_CUT = 512  # see program_call.h


def empty_buffer(slots: Slots, data: GroupData) -> Array:
    """An array of doubles that is large enough for the layout of any processor."""
    (classes, states), patterns = data.parameters.root.shape[-2:], data.patterns
    values = -(-classes // 2) * 8 if states <= 4 else classes * -(-states // 8) * 8
    row = values + -(-classes // 4) * 2  # with the exponents
    blocks = len(patterns.blocks) + len(data.weights) // _LEAST_CUT
    tags = classes * (2 * slots.slots + 48)  # with what aligns each piece
    size = slots.dense * len(data.weights) * row
    size += blocks * (slots.light * len(patterns.table) * row + tags)
    return jnp.zeros(-(-size // 8) * 8, np.float64)


def _table_by_part(patterns: Patterns, parameters: Parameters) -> Array:
    if parameters.table is not None:
        return parameters.table
    return sets_of_states(patterns, parameters)[None]


def run_program(
    slots: Slots, data: Sequence[GroupData], buffers: list[Array], program: Program, fits: bool
) -> tuple[list[Array], ProgramResults]:
    library.load()  # a likelihood may have been unpickled

    @jax.custom_batching.custom_vmap
    def call(buffers: list[Array], others: list[list[Array]]) -> list[Array]:
        (instructions, count, lengths), batch = others[0], buffers[0].shape[:-1]
        arguments, aliases = [instructions, count, lengths], {}
        shapes = [lengths.shape[-2:], instructions.shape[-2:-1], ()]
        for buffer, arrays, group in zip(buffers, others[1:], data, strict=True):
            aliases[len(arguments)] = len(shapes)
            arguments += [buffer, *arrays]
            shapes += [buffer.shape[-1:], group.weights.shape]
        results = [jax.ShapeDtypeStruct((*batch, *shape), np.float64) for shape in shapes]
        results[2] = jax.ShapeDtypeStruct(batch, bool)
        kernel = jax.ffi.ffi_call(library.PROGRAM_CALL_NAME, results, input_output_aliases=aliases)
        return list(
            kernel(*arguments, light=np.int64(slots.first_dense), slots=np.int64(slots.slots))
        )

    @call.def_vmap
    def of_batch(size: int, is_batched: Any, *arguments: Any) -> tuple[list[Array], list[bool]]:
        """Members share what they can, but each needs a buffer of its own."""
        buffers, others = jax.tree.map(
            lambda x, has: x if has else x[None], arguments, tuple(is_batched)
        )
        outputs = call([jnp.broadcast_to(x, (size, *x.shape[1:])) for x in buffers], others)
        return outputs, [True] * len(outputs)

    others = [
        [
            patterns.symbols,
            sets_of_states(patterns, parameters),
            patterns.constant,
            patterns.blocks,
            weights,
            columns,
            *parameters[:4],
            _table_by_part(patterns, parameters),
        ]
        for patterns, weights, columns, parameters in data
    ]
    lengths, scores, has_underflowed, *by_group = call(list(buffers), [list(program), *others])
    return by_group[::2], ProgramResults(lengths, scores, by_group[1::2], has_underflowed)
