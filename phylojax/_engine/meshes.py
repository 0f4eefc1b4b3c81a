"""Arrays on a mesh of devices, which may belong to several processes."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from phylojax._util.errors import InputError, is_traced

PATTERNS, CHAINS = "patterns", "chains"


def checked(mesh: Any) -> Mesh | None:
    """The same mesh with automatic axes, on which the compiler places the rest of a program."""
    if mesh is None:
        return None
    if not isinstance(mesh, Mesh) or not set(mesh.axis_names) <= {PATTERNS, CHAINS}:
        raise InputError(
            f"A mesh has the axes {PATTERNS!r} and {CHAINS!r}, or one of them, as from "
            f"jax.make_mesh((jax.device_count(),), ({PATTERNS!r},)). This is {mesh!r:.80}."
        )
    return Mesh(mesh.devices, mesh.axis_names)


def size(mesh: Mesh | None, axis: str) -> int:
    return 1 if mesh is None else mesh.shape.get(axis, 1)


def spec(mesh: Mesh, axis: int, first: Sequence[str | None] = ()) -> PartitionSpec:
    """The sharding of an array whose patterns lie along `axis`, after any `first` axes."""
    is_cut = axis >= 0 and PATTERNS in mesh.axis_names
    return PartitionSpec(*first, *([None] * axis + [PATTERNS] if is_cut else []))


def own_shards(mesh: Mesh | None) -> list[int]:
    if mesh is None:
        return [0]
    places: Any = NamedSharding(mesh, spec(mesh, 0)).addressable_devices_indices_map
    return sorted({index[0].start or 0 for index in places((size(mesh, PATTERNS),)).values()})


def largest(mesh: Mesh | None, number: int) -> int:
    """The largest of the numbers that the processes give."""
    if mesh is None or not mesh.is_multi_process:
        return number
    with jax.ensure_compile_time_eval():
        return int(multihost_utils.process_allgather(np.int32(number)).max())


def join(mesh: Mesh | None, pieces: Sequence[Any]) -> Any:
    """Concatenate the pieces of this process's shards into arrays on the mesh."""
    whole = jax.tree.map(lambda *x: np.concatenate(x) if x[1:] else x[0], *pieces)
    if mesh is None:
        return whole
    shards = own_shards(mesh)

    def spread(array: np.ndarray) -> jax.Array:
        share = len(array) // len(shards)

        def own(index: Any) -> np.ndarray:
            return np.split(array, len(shards))[shards.index((index[0].start or 0) // share)]

        return jax.make_array_from_callback(
            (share * size(mesh, PATTERNS), *array.shape[1:]),
            NamedSharding(mesh, spec(mesh, 0)),
            own,
        )

    with jax.ensure_compile_time_eval():
        return jax.tree.map(spread, whole)


def place(mesh: Mesh | None, tree: Any, axes: Any) -> Any:
    """Put arrays on the mesh. Every process has the whole of them, and keeps its shards."""

    def put(leaf: Any, axis: int) -> Any:
        if is_traced(leaf) or (mesh is not None and isinstance(leaf, jax.Array)):
            return leaf
        if mesh is None:
            return jax.device_put(leaf)
        array = np.asarray(leaf, jax.dtypes.canonicalize_dtype(np.result_type(leaf)))
        sharding = NamedSharding(mesh, spec(mesh, axis))
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    with jax.ensure_compile_time_eval():
        return jax.tree.map(put, tree, axes)


def on_host(tree: Any) -> Any:
    """Fetch arrays as NumPy arrays. All processes must call this together."""

    def fetch(leaf: Any) -> np.ndarray:
        if not isinstance(leaf, jax.Array) or leaf.is_fully_addressable or leaf.is_fully_replicated:
            return np.asarray(leaf)
        with jax.ensure_compile_time_eval():
            return multihost_utils.process_allgather(leaf, tiled=True)

    return jax.tree.map(fetch, tree)


def everywhere(mesh: Mesh | None, tree: Any) -> Any:
    """Inside jit, give every process the whole of these results."""
    if mesh is None:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, PartitionSpec()))
