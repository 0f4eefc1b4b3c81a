"""Joins transition matrices that the user gives to prepared data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._engine.contract import Parameters, rounding
from phylojax._likelihood import binding
from phylojax._likelihood.inputs import are_valid, checked_array
from phylojax._likelihood.prepared import PreparedData
from phylojax._models.parameters import shape_of
from phylojax._models.partitioned import check_same_parts
from phylojax._util.errors import InputError, is_traced


class Transitions(NamedTuple):
    """What takes the place of one partition's model. The first axis is of length 1, or by site."""

    matrices: Float[Array, "part branch class state state"]
    root: Float[Array, "part class state"]
    emission: Float[Array, "part state observed"] | None


Given = list[Transitions] | Transitions


def checked(prepared: PreparedData, matrices: Any, root: Any, emission: Any) -> Given:
    """The transitions of each partition, or else of each site of the whole alignment."""

    def of_part(given: Any, name: str, what: str) -> Any:
        if not (prepared.names and isinstance(given, Mapping)):
            return given
        check_same_parts(list(given), prepared.names, what)
        return given[name]

    given = {"The matrices": matrices, "The root weights": root, "The emissions": emission}
    names, sizes = prepared.names or [""], [None] * len(prepared.alphabets)
    if not isinstance(matrices, Mapping) and prepared.per_site and len(shape_of(matrices)) == 5:
        if len(prepared.groups) > 1 or isinstance(root, Mapping) or isinstance(emission, Mapping):
            raise InputError("These partitions need a dict of matrices, each for its own sites.")
        states = len(prepared.alphabets[0].states)
        return _checked(prepared, states, len(prepared.sites), matrices, root, emission)
    if not is_traced(prepared.sizes):
        sizes = np.asarray(prepared.sizes).tolist()
    return [
        _checked(prepared, len(own.states), size, *(of_part(x, name, k) for k, x in given.items()))
        for name, own, size in zip(names, prepared.alphabets, sizes, strict=True)
    ]


def _checked(
    prepared: PreparedData, states: int, sites: int | None, matrices: Any, root: Any, emission: Any
) -> Transitions:
    if emission is not None:
        emission = checked_array(emission, "The emission", {"state": None, "observed": states})
        states = len(emission)
    by_site = prepared.per_site and len(shape_of(matrices)) == 5
    first = {"site": sites or shape_of(matrices)[0]} if by_site else {}
    axes = {"branch": len(prepared.parents), "class": None, "from": states, "to": states}
    matrices = checked_array(matrices, "The transition probabilities", first | axes, -rounding())
    axes = {"class": matrices.shape[-3], "state": states}
    root = checked_array(root, "The root weights", first | axes)
    if not by_site:
        matrices, root = matrices[None], root[None]
    if emission is not None:
        emission = jnp.broadcast_to(emission, (len(root), *emission.shape))
    return Transitions(matrices, root, emission)


def bind(prepared: PreparedData, by_part: Given) -> list[binding.BoundGroup]:
    bound = []
    for index, group in enumerate(prepared.groups):
        (matrices, root, emission), valid = _of_group(prepared, index, by_part)
        plan = binding.site_by_site(group.plan) if len(root) > len(group.parts) else group.plan
        parameters = Parameters(None, None, root, jnp.zeros_like(root[:, 0]), matrices)
        valid &= are_valid(root) & are_valid(emission)
        bound.append(binding.with_data(prepared, index, plan, parameters, emission, valid))
    return bound


def _of_group(prepared: PreparedData, index: int, by_part: Given) -> tuple[Transitions, Any]:
    """The transitions by partition or by pattern, and whether they have the right lengths."""
    if isinstance(by_part, Transitions):
        return binding.in_order_of_patterns(prepared, index, by_part), True
    group = prepared.groups[index]
    given = [by_part[part] for part in group.parts]
    joined, ends = _joined(given), np.cumsum([len(x.root) for x in given])
    if ends[-1] == len(given):
        return joined, True
    rows = np.split(np.arange(ends[-1]), ends[:-1])
    chosen, valid = binding.rows_of_patterns(prepared, group, rows)
    return jax.tree.map(lambda x: x[chosen], joined), valid


def _joined(given: list[Transitions]) -> Transitions:
    """Partitions with fewer classes get more, of weight zero."""
    if len({(x.root.shape[-1], x.emission is None) for x in given}) > 1:
        raise InputError("Partitions of one alphabet need emissions of one shape, or none at all.")
    classes = max(x.root.shape[1] for x in given)

    def padded(x: Transitions) -> Transitions:
        if not (more := classes - x.root.shape[1]):
            return x
        matrices = x.matrices[:, :, np.minimum(np.arange(classes), classes - more - 1)]
        return Transitions(matrices, jnp.pad(x.root, ((0, 0), (0, more), (0, 0))), x.emission)

    return jax.tree.map(lambda *x: jnp.concatenate(x), *map(padded, given))
