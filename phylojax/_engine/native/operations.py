"""Has the C++ kernel run a program of operations. Each group has one array as its buffer."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from phylojax._engine.contract import Parameters, sets_of_states
from phylojax._engine.native import library
from phylojax._engine.operations import GroupData, Program, ProgramResults, Slots
from phylojax._util.control import namespace

MOST_PATTERNS = 1024  # of a block; see messages.h


def row_bytes(parameters: Parameters) -> int:
    """The most that one row of a message takes on any processor, with its exponents."""
    classes, states = parameters.root.shape[-2:]
    values = -(-classes // 2) * 8 if states <= 4 else classes * -(-states // 8) * 8
    return 8 * values + -(-classes // 4) * 16


def empty_buffer(slots: Slots, data: GroupData) -> Array:
    """An array of doubles that is large enough for the layout of any processor."""
    patterns, count, classes = data.patterns, len(data.weights), data.parameters.root.shape[-2]
    blocks = len(patterns.blocks) + count // MOST_PATTERNS
    rows = slots.dense * count + slots.light * min(blocks * len(patterns.table), count)
    headers = 2 * count + blocks * (4 * classes + 4 * 64)  # with what aligns each piece
    size = rows * row_bytes(data.parameters) + (slots.light + slots.dense) * headers
    return jnp.zeros(-(-size // 64) * 8, np.float64)


def arrays_of(data: GroupData) -> list[Any]:
    """Those of one group, in the kernel's order."""
    patterns, weights, columns, parameters = data
    xp, sets = namespace(patterns.table, parameters.root), sets_of_states(patterns, parameters)
    tables = sets[None] if parameters.table is None else parameters.table
    # No tip shows the empty set, whose zeros would call for rescaling.
    tables = xp.where(patterns.table.any(axis=1)[None, :, None], tables, 1)
    common = patterns.symbols, sets, patterns.constant, patterns.blocks, weights, columns
    return [*common, *parameters[:4], tables]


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

    others = map(arrays_of, data)
    lengths, scores, has_underflowed, *by_group = call(list(buffers), [list(program), *others])
    return by_group[::2], ProgramResults(lengths, scores, by_group[1::2], has_underflowed)
