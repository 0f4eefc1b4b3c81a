"""Prepared data in padded shapes, which genes of different sizes share."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from phylojax._engine import meshes, padding
from phylojax._engine.contract import bucket
from phylojax._engine.engine import Plan, Setup
from phylojax._engine.padding import Capacity, pad
from phylojax._likelihood.prepared import PreparedData

# The native engine skips padding, so a few capacities do. Beyond them, compiling matters little.
_NATIVE = [
    Capacity(tips, 0, patterns, patterns // 128, 2048, tips * patterns // 2, 0)
    for tips, patterns in [(64, 2048), (256, 2048), (64, 16384), (1024, 2048), (256, 16384)]
]
# The other engines pay for some padding, so each of their axes at most doubles.
_LEAST, _MOST_CELLS = Capacity(16, 0, 256, 1, 256, 0, 32), 2**15


def with_plans(prepared: PreparedData, plans: Sequence[Plan]) -> PreparedData:
    pairs = zip(prepared.groups, plans, strict=True)
    groups = tuple(dataclasses.replace(group, plan=plan) for group, plan in pairs)
    return dataclasses.replace(prepared, groups=groups)


def planned(prepared: PreparedData, setup: Setup, room: Capacity) -> list[Plan]:
    return [
        padding.planned(group.plan, prepared.parents, setup, room, prepared.per_site)
        for group in prepared.groups
    ]


def padded(prepared: PreparedData, room: Capacity, sites: int) -> PreparedData:
    """Data on the host, whose plans are from `planned`, padded but for their large arrays."""
    sizes, branches = [len(group.weights) for group in prepared.groups], 2 * room.tips - 2
    groups = tuple(
        dataclasses.replace(
            x, plan=padding.padded(x.plan, room), weights=pad(x.weights, room.patterns)
        )
        for x in prepared.groups
    )
    shifts = np.cumsum([0, *(room.patterns - size for size in sizes)], dtype=np.int32)
    places = prepared.sites + shifts[np.searchsorted(np.cumsum(sizes), prepared.sites, "right")]
    parents = np.where(prepared.parents == len(prepared.parents), branches, prepared.parents)
    return dataclasses.replace(
        prepared,
        groups=groups,
        sites=pad(places[:sites], sites, fill=len(sizes) * room.patterns),
        parents=pad(parents, branches, fill=branches),
    )


def in_common_shape(prepared: PreparedData, setup: Setup) -> PreparedData | None:
    """Small data in one of a few shapes, good for their total log-likelihood alone; else None."""
    plans = [group.plan for group in prepared.groups]
    is_dense = plans[0].route is None
    has_inputs = prepared.weights is not None or prepared.heights is not None
    room_for = _native_room if setup.engine.plans_share_shapes else _doubled
    if is_dense or has_inputs or setup.mesh or not (room := room_for(Capacity.of(*plans))):
        return None
    symbols = max(room.symbols, *(2 * x.patterns.table.shape[1] + 32 for x in plans))
    prepared = meshes.on_host(prepared)
    plans = planned(prepared, setup, room._replace(symbols=symbols))
    if not (room := room_for(Capacity.of(*plans))):
        return None
    prepared = padded(with_plans(prepared, plans), room, sites=0)
    return jax.device_put(with_plans(prepared, [_whole(x.plan, room) for x in prepared.groups]))


def _native_room(needs: Capacity) -> Capacity | None:
    rooms = (x._replace(symbols=bucket(needs.symbols, 1), batches=needs.batches) for x in _NATIVE)
    return next((room for room in rooms if np.less_equal(needs, room).all()), None)


def _doubled(needs: Capacity) -> Capacity | None:
    if needs.tips * needs.patterns > _MOST_CELLS:
        return None
    return Capacity(*(max(bucket(x, 1), least) for x, least in zip(needs, _LEAST, strict=True)))


def _whole(plan: Plan, room: Capacity) -> Plan:
    pairs = zip(padding.large_arrays(plan), padding.large_padding(plan, room), strict=True)
    return padding.with_large_arrays(plan, [pad(x, *size, fill=fill) for x, (size, fill) in pairs])
