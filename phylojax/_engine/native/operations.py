"""Has the C++ kernel follow a program. Its store is one array for each sheet."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from phylojax._engine.native import library
from phylojax._engine.operations import Program, Results, Room, Sheet

_LEAST_CUT = 512  # see program_call.h


def empty_store(room: Room, sheet: Sheet) -> Array:
    """Large enough for the layout of any processor, in doubles."""
    (classes, states), patterns = sheet.parameters.root.shape[-2:], sheet.patterns
    values = -(-classes // 2) * 8 if states <= 4 else classes * -(-states // 8) * 8
    row = values + -(-classes // 4) * 2  # with the exponents
    blocks = len(patterns.blocks) + len(sheet.weights) // _LEAST_CUT
    tags = classes * (2 * room.slots + 48)  # with what aligns each piece
    size = room.dense * len(sheet.weights) * row
    size += blocks * (room.light * len(patterns.table) * row + tags)
    return jnp.zeros(-(-size // 8) * 8, np.float64)


def follow(
    room: Room, sheets: Sequence[Sheet], stores: Sequence[Array], program: Program
) -> tuple[list[Array], Results]:
    library.load()  # a likelihood may have been unpickled

    @jax.custom_batching.custom_vmap
    def call(stores: list[Array], others: list[list[Array]]) -> list[Array]:
        (instructions, count, lengths), batch = others[0], stores[0].shape[:-1]
        arguments, aliases = [instructions, count, lengths], {}
        shapes = [lengths.shape[-2:], instructions.shape[-2:-1], ()]
        for store, own, sheet in zip(stores, others[1:], sheets, strict=True):
            aliases[len(arguments)] = len(shapes)
            arguments += [store, *own]
            shapes += [store.shape[-1:], sheet.weights.shape]
        results = [jax.ShapeDtypeStruct((*batch, *shape), np.float64) for shape in shapes]
        results[2] = jax.ShapeDtypeStruct(batch, bool)
        kernel = jax.ffi.ffi_call(library.PROGRAM_CALL_NAME, results, input_output_aliases=aliases)
        return list(
            kernel(*arguments, light=np.int64(room.first_dense), slots=np.int64(room.slots))
        )

    @call.def_vmap
    def of_batch(size: int, is_batched: Any, *arguments: Any) -> tuple[list[Array], list[bool]]:
        """Members share what they can, but each needs a store of its own."""
        stores, others = jax.tree.map(
            lambda x, has: x if has else x[None], arguments, tuple(is_batched)
        )
        found = call([jnp.broadcast_to(x, (size, *x.shape[1:])) for x in stores], others)
        return found, [True] * len(found)

    others = [
        [data.symbols, data.table, data.constant, data.blocks, weights, columns, *parameters]
        for data, weights, columns, parameters in sheets
    ]
    lengths, scores, has_underflowed, *by_sheet = call(list(stores), [list(program), *others])
    return by_sheet[::2], Results(lengths, scores, by_sheet[1::2], has_underflowed)
