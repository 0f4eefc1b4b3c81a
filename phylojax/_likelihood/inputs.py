"""Checks the arrays that a likelihood takes beside a model: lengths, weights, tips and matrices."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from phylojax._likelihood.branches import Lengths
from phylojax._models.parameters import as_array, shape_of
from phylojax._models.partitioned import check_same_parts
from phylojax._trees.tree import as_lengths, describe_branch
from phylojax._util.errors import InputError, is_traced


def checked_array(
    given: Any, name: str, axes: Mapping[str, int | None], least: float = 0
) -> Float[Array, "..."]:
    """A float array with these axes, each of any length if None, and with values in range."""
    array = given if is_traced(given) and isinstance(given, Array) else as_array(given, name)
    array, wanted = array.astype(float), list(axes.values())
    if (
        array.ndim != len(axes)
        or not array.size
        or any(size not in (None, actual) for size, actual in zip(wanted, array.shape, strict=True))
    ):
        told = ", ".join(axis if size is None else f"{axis}: {size}" for axis, size in axes.items())
        raise InputError(f"{name} must have the axes [{told}], but the shape is {array.shape}.")
    if not is_traced(array) and not (is_valid := _in_range(np.asarray(array), least)).all():
        place = np.argwhere(~is_valid)[0].tolist()
        rule = "finite and not negative" if least > -np.inf else "finite"
        value = np.asarray(array)[tuple(place)]
        raise InputError(f"{name} must be {rule}, but the one at {place} is {value}.")
    return array


def _in_range(values: Any, least: float) -> Any:
    return (values >= least) & (abs(values) < np.inf)


def are_valid(values: Array | None) -> Bool[Array, ""] | bool:
    """The same check of the values, for use inside jit."""
    return values is None or _in_range(values, 0).all()


def checked_indices(given: Any, count: int, name: str) -> Integer[Any, " chosen"]:
    """Positions from 0. Traced ones that are out of range give NaN later."""
    indices = jnp.asarray(given) if is_traced(given) else np.asarray(given)
    is_list = indices.ndim == 1 and indices.size and indices.dtype.kind in "iu"
    if not is_list or not (is_traced(indices) or ((indices >= 0) & (indices < count)).all()):
        raise InputError(
            f"The {name} must be a list of one or more positions from 0 to {count - 1}, not "
            f"{given!r:.60}."
        )
    return indices.astype(np.int32)


def checked_lengths(
    lengths: Any, tips: Sequence[str], branches: int, parts: tuple[str, ...]
) -> Lengths:
    if parts and isinstance(lengths, Mapping):
        check_same_parts(list(lengths), parts, "The lengths")
        lengths = jnp.stack([as_lengths(lengths[part], branches) for part in parts])
    separate = parts and shape_of(lengths)[:-1] == (len(parts),)
    lengths = as_lengths(lengths, branches, rows=(len(parts),) if separate else ())
    if not is_traced(lengths):
        for row in np.atleast_2d(np.asarray(lengths)):
            _check_values(row, tips)
    return lengths


def _check_values(lengths: Float[np.ndarray, " branch"], names: Sequence[str]) -> None:
    if np.isnan(lengths).all():
        raise InputError(
            "The tree has no branch lengths. Give it some with with_lengths, or fit them."
        )
    if not (is_valid := (lengths >= 0) & (lengths < np.inf)).all():
        node = is_valid.argmin()
        fault = "negative" if lengths[node] < 0 else "infinite" if lengths[node] > 0 else "missing"
        raise InputError(
            f"The length of the branch above {describe_branch(names, int(node))} is {fault} "
            f"({lengths[node]}). Lengths must be finite and at least 0: correct it, or fit them."
        )
