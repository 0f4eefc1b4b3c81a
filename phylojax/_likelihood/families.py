"""The prepared data of many families, from which any one can be taken inside jit.

Arrays that grow with the tips alone, or the sites alone, are padded and stacked. Those that grow
with both lie end to end, so one large family does not make the others large.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Integer

from phylojax._engine import meshes, padding
from phylojax._engine.contract import Stored, bucket
from phylojax._engine.engine import Plan, Setup
from phylojax._engine.padding import Capacity, pad
from phylojax._engine.repeats import check_count
from phylojax._likelihood.padded import padded, planned, with_plans
from phylojax._likelihood.prepared import PreparedData
from phylojax._trees.levels import starts
from phylojax._util.errors import InputError


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Ragged:
    """Arrays of different shapes, flattened and laid end to end."""

    values: Stored
    starts: Integer[Stored, " family"]
    shapes: Integer[Stored, "family axis"]
    room: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    fill: int = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray], lengths: tuple[int, ...], fill: int) -> "Ragged":
        values, room = (
            np.concatenate([x.ravel() for x in arrays]),
            (*lengths, *arrays[0].shape[len(lengths) :]),
        )
        firsts, shapes = (
            starts(np.array([x.size for x in arrays])),
            np.array([x.shape for x in arrays]),
        )
        return cls(pad(values, bucket(len(values), 2)), firsts, shapes, room, fill)

    def member(self, family: Array) -> Array:
        """The array of one family, padded."""
        place, is_inside = jnp.zeros(self.room, self.starts.dtype), True
        for axis, size in enumerate(self.shapes[family]):
            index = jax.lax.broadcasted_iota(place.dtype, self.room, axis)
            place, is_inside = place * size + index, is_inside & (index < size)
        values = self.values.at[self.starts[family] + place].get(mode="clip")
        return jnp.where(is_inside, values, self.fill)


class Families(NamedTuple):
    prepared: PreparedData  # stacked, and without the plans' large arrays
    large: list[list[Any]]  # those of each group
    lengths: Float[Stored, "family branch"]
    counts: dict[str, Integer[Stored, " family"]]  # the true length of each axis of `widths`

    @classmethod
    def of(cls, members: list[PreparedData], lengths: list[Any], setup: Setup) -> "Families":
        _check_alike(members)
        sizes = [
            (len(x.groups[0].plan.patterns.symbols), len(x.parents), len(x.sites)) for x in members
        ]
        counts = dict(zip(("tip", "branch", "site"), np.transpose(sizes), strict=True))
        counts["state"] = np.full(len(members), max(len(x.states) for x in members[0].alphabets))
        alone, marks = members[0].setup, max(x.marks for x in members)
        room = _room([group.plan for x in members for group in x.groups])
        members = [with_plans(x, planned(x, alone, room)) for x in members]
        room = _room([group.plan for x in members for group in x.groups])
        sites = bucket(int(counts["site"].max()), 4)
        members = [padded(x, room, sites) for x in members]
        by_group = [
            _split([x.groups[k].plan for x in members], room) for k in range(len(members[0].groups))
        ]
        mesh = setup.mesh and Mesh(setup.mesh.devices.ravel(), (meshes.CHAINS,))
        small = [
            dataclasses.replace(
                with_plans(x, [_on_mesh(plans[k], mesh) for plans, _ in by_group]),
                marks=marks,
                alphabets=members[0].alphabets,
            )
            for k, x in enumerate(members)
        ]
        families = cls(
            jax.tree.map(lambda *arrays: np.stack(arrays), *small),
            [large for _, large in by_group],
            np.stack([pad(np.asarray(x), 2 * room.tips - 2) for x in lengths]),
            counts,
        )
        return meshes.place(mesh, families, jax.tree.map(lambda _: -1, families))

    @property
    def widths(self) -> dict[str, int]:
        branches, sites = self.lengths.shape[-1], self.prepared.sites.shape[-1]
        states = max(len(alphabet.states) for alphabet in self.prepared.alphabets)
        return {"tip": branches // 2 + 1, "branch": branches, "site": sites, "state": states}

    @property
    def mesh(self) -> Mesh | None:
        return self.prepared.setup.mesh

    def member(self, family: Integer[Array, ""]) -> PreparedData:
        """The padded data of one family. A negative position gives NaN."""
        prepared, plans = jax.tree.map(lambda x: x[family], self.prepared), []
        for group, large in zip(prepared.groups, self.large, strict=True):
            arrays = [x.member(family) if isinstance(x, Ragged) else x for x in large]
            plans.append(padding.with_large_arrays(group.plan, arrays).valid_if(family >= 0))
        return with_plans(prepared, plans)


def _check_alike(members: Sequence[PreparedData]) -> None:
    first = members[0]
    for family, own in enumerate(members):
        if [x.states for x in own.alphabets] != [
            x.states for x in first.alphabets
        ] or own.names != first.names:
            raise InputError(
                f"All families need one alphabet and the same partitions, but family {family} has "
                f"{list(own.alphabets)}, and family 0 has {list(first.alphabets)}."
            )
        if any(any(group.types) for group in own.groups):
            raise InputError(
                f"Family {family} has morphological characters with different numbers of states. "
                "Read it with an Alphabet of those states, or make the families partitions."
            )


def _room(plans: Sequence[Plan]) -> Capacity:
    return Capacity(*(bucket(size, 4) for size in Capacity.of(*plans)))


def _on_mesh(plan: Plan, mesh: Mesh | None) -> Plan:
    return dataclasses.replace(plan, setup=dataclasses.replace(plan.setup, mesh=mesh))


def _split(plans: list[Plan], room: Capacity) -> tuple[list[Plan], list[Any]]:
    """The plans without their large arrays, and those. The kernel reads its rows where they lie."""
    columns = list(zip(*map(padding.large_arrays, plans), strict=True))
    pairs = zip(columns, padding.large_padding(plans[0], room), strict=True)
    large: list[Any] = [Ragged.of(arrays, *how) for arrays, how in pairs]
    if plans[0].rows:
        rows, firsts = large[-1].values.reshape(-1, 2), large[-1].starts // 2
        check_count(len(rows))
        large[-1] = rows
        for plan, first in zip(plans, firsts.tolist(), strict=True):
            plan.rows.spans[..., 0] += first  # type: ignore[union-attr]
    return [padding.with_large_arrays(x, [None] * len(large)) for x in plans], large
