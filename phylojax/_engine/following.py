"""Hands a program to an engine."""

from collections.abc import Sequence
from typing import Any

import jax

from phylojax._engine.jax import operations as tiled
from phylojax._engine.native import operations as native
from phylojax._engine.operations import Program, Results, Room, Sheet
from phylojax._util import hardware
from phylojax._util.errors import InputError

Stores = list[Any]  # one for each sheet, in the engine's own form


def empty_stores(room: Room, sheets: Sequence[Sheet]) -> Stores:
    def make() -> Stores:
        engine = native if room.engine == "native" else tiled
        return [engine.empty_store(room, sheet) for sheet in sheets]

    needed = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(jax.eval_shape(make)))
    if needed > hardware.memory():
        raise InputError(
            f"To rearrange this tree takes about {needed / 2**30:.3g} GiB, but the device has "
            f"{hardware.memory() / 2**30:.3g}. Use fewer sites, taxa or rate categories."
        )
    return make()


def follow(
    room: Room, sheets: Sequence[Sheet], stores: Stores, program: Program, fits: bool = True
) -> tuple[Stores, Results]:
    """Without `fits`, the program has no FIT. Nothing here is differentiable."""
    sheets, program = jax.lax.stop_gradient((sheets, program))
    if room.engine == "native":
        return native.follow(room, sheets, stores, program)
    return tiled.follow(room, sheets, stores, program, fits)
