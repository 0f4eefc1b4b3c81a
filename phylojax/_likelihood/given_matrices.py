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
from phylojax._util.errors import InputError


class Transitions(NamedTuple):
    """What takes the place of one partition's model. The first axis is of length 1, or by site."""

    matrices: Float[Array, "part branch class state state"]
    root: Float[Array, "part class state"]
    emission: Float[Array, "part state observed"] | None


def checked(prepared: PreparedData, matrices: Any, root: Any, emission: Any) -> list[Transitions]:
    """The transitions of each partition."""

    def of_part(given: Any, name: str, what: str) -> Any:
        if not (prepared.names and isinstance(given, Mapping)):
            return given
        check_same_parts(list(given), prepared.names, what)
        return given[name]

    given = {"The matrices": matrices, "The root weights": root, "The emissions": emission}
    return [
        _checked(prepared, len(alphabet.states), *(of_part(x, name, k) for k, x in given.items()))
        for name, alphabet in zip(prepared.names or [""], prepared.alphabets, strict=True)
    ]


def _checked(
    prepared: PreparedData, states: int, matrices: Any, root: Any, emission: Any
) -> Transitions:
    if emission is not None:
        emission = checked_array(emission, "The emission", {"state": None, "observed": states})
        states = len(emission)
    by_site = prepared.per_site and len(shape_of(matrices)) == 5
    if by_site:
        binding.check_site_by_site(prepared, "Matrices for each site")
    first = {"site": len(prepared.sites)} if by_site else {}
    axes = {"branch": len(prepared.parents), "class": None, "from": states, "to": states}
    matrices = checked_array(matrices, "The transition probabilities", first | axes, -rounding())
    axes = {"class": matrices.shape[-3], "state": states}
    root = checked_array(root, "The root weights", first | axes)
    if not by_site:
        matrices, root = matrices[None], root[None]
    if emission is not None:
        emission = jnp.broadcast_to(emission, (len(root), *emission.shape))
    return Transitions(matrices, root, emission)


def bind(prepared: PreparedData, by_part: list[Transitions]) -> list[binding.BoundGroup]:
    bound = []
    for index, group in enumerate(prepared.groups):
        given, plan = [by_part[part] for part in group.parts], group.plan
        if len(given[0].root) > 1:
            plan = binding.site_by_site(plan)
            given = [binding.in_order_of_patterns(prepared, index, given[0])]
        matrices, root, emission = _joined(given)
        parameters = Parameters(None, None, root, jnp.zeros_like(root[:, 0]), matrices)
        valid = are_valid(root) & are_valid(emission)
        bound.append(binding.with_data(prepared, index, plan, parameters, emission, valid))
    return bound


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
