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
    plans, is_native = [group.plan for group in prepared.groups], setup.engine.plans_share_shapes
    needs, has_inputs = (
        Capacity.of(*plans),
        prepared.weights is not None or prepared.heights is not None,
    )
    if not plans[0].tiles or has_inputs or setup.mesh is not None:  # dense, or one of many trees
        return None
    room = (
        _native_room(needs)
        if is_native
        else _doubled(needs._replace(rows=0, batches=0, width=0, blocks=0))
    )
    if room is None or not (is_native or needs.tips * needs.patterns <= _MOST_CELLS):
        return None
    symbols = max(bucket(needs.symbols, 1), *(2 * x.patterns.table.shape[1] + 32 for x in plans))
    prepared = meshes.on_host(prepared)
    plans = planned(prepared, setup, room._replace(symbols=symbols))
    needs = Capacity.of(*plans)
    room = Capacity(*np.maximum(room, needs if is_native else _doubled(needs)).tolist())
    prepared = padded(with_plans(prepared, plans), room, sites=0)
    return jax.device_put(with_plans(prepared, [_whole(x.plan, room) for x in prepared.groups]))


def _native_room(needs: Capacity) -> Capacity | None:
    needs = needs._replace(symbols=0, batches=0)
    return next((room for room in _NATIVE if np.less_equal(needs, room).all()), None)


def _doubled(needs: Capacity) -> Capacity:
    return Capacity(*(max(bucket(x, 1), least) for x, least in zip(needs, _LEAST, strict=True)))


def _whole(plan: Plan, room: Capacity) -> Plan:
    pairs = zip(padding.large_arrays(plan), padding.large_padding(plan, room), strict=True)
    return padding.with_large_arrays(plan, [pad(x, *size, fill=fill) for x, (size, fill) in pairs])
