"""The parameters of a whole model, and their names."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from phylojax._models.constraints import Constraint
from phylojax._models.parameters import (
    AbstractParameterised,
    AbstractStacks,
    check_value,
    constraint_of,
    lies_in,
    title_of,
)
from phylojax._util.errors import InputError, suggestion


class Parameter(NamedTuple):
    """One float leaf of a model. The examples are for a part `COI` that has two gamma shapes."""

    within_owner: str  # in the innermost piece of the model: `shape`
    path: str  # from the model, or from its part: `rates.shape`
    name: str  # as users see it: the first of those, or the second if that is ambiguous
    key: str  # unique in the whole model: `COI.rates.shape`
    value: Array
    position: int  # among the model's leaves
    owner: AbstractParameterised
    field: dataclasses.Field
    stacked: int  # how many of its first axes run over the members of a structure
    parts: tuple[str, ...]  # those along its first axis, in a partitioned model

    @property
    def constraint(self) -> Constraint:
        return constraint_of(self.field)

    @property
    def fixed(self) -> bool:
        return self.within_owner in self.owner._fixed

    def mark(self, fixed: bool) -> None:
        """This changes the owner, which must be a new copy."""
        others = self.owner._fixed - {self.within_owner}
        vars(self.owner)["_fixed"] = others | {self.within_owner} if fixed else others


def parameters_of(model: AbstractParameterised | AbstractStacks) -> list[Parameter]:
    if not isinstance(model, AbstractParameterised | AbstractStacks):
        raise InputError(
            f"Expected a model, not {model!r:.60}. To make one from its spelling, use parse_model."
        )
    found = [
        _parameter(model, keys, leaf, position)
        for position, (keys, leaf) in enumerate(jax.tree.leaves_with_path(model))
        if eqx.is_inexact_array(leaf) or isinstance(leaf, float)
    ]
    uses = Counter((x.parts[:1], x.name) for x in found)
    found = [x if uses[x.parts[:1], x.name] == 1 else x._replace(name=x.path) for x in found]
    names = Counter(x.name for x in found)
    return [
        x._replace(key=f"{x.parts[0]}.{x.name}" if x.parts and names[x.name] > 1 else x.name)
        for x in found
    ]


def _parameter(model: Any, keys: tuple[Any, ...], leaf: Any, position: int) -> Parameter:
    """Walks down to a leaf. Its owner is the innermost piece of the model on the way."""
    node, owner, depth, stacked, parts, first = model, model, 0, 0, tuple[str, ...](), 0
    for k, key in enumerate(keys):
        if isinstance(node, AbstractParameterised):
            owner, depth = node, k
        if isinstance(node, AbstractStacks):
            rows, first = node.rows_of(keys[k:]), k + 2 if node.names else first
            stacked, parts = stacked + (rows is not None), rows or parts
        if isinstance(key, jax.tree_util.GetAttrKey):
            node = getattr(node, key.name)
        elif isinstance(node, list | tuple | dict):
            node = node[key.key if isinstance(node, dict) else key.idx]
    name, field = _path(keys[depth:]), owner.__dataclass_fields__[keys[depth].name]
    path = _path(keys[first:])
    return Parameter(name, path, name, name, leaf, position, owner, field, stacked, parts)


def _path(keys: tuple[Any, ...]) -> str:
    """Private fields on the way are left out."""
    shown = [key for key in keys[:-1] if not getattr(key, "name", "").startswith("_")]
    return (
        jax.tree_util.keystr((*shown, keys[-1]), simple=True, separator=".")
        .removeprefix("_")
        .replace("._", ".")
    )


def within(entries: Sequence[Parameter], name: str) -> list[Parameter]:
    """Those in a field or on a path of this name."""
    return [x for x in entries if lies_in(x.path, name) or lies_in(x.within_owner, name)]


def matching(entries: Sequence[Parameter], name: str) -> list[Parameter]:
    """The parameter of exactly this name, or else all `within` it; in a part, that part's."""
    if exact := [x for x in entries if x.name == name and not x.parts]:
        return exact
    settled = {x.parts[0] for x in entries if x.name == name}
    return [x for x in within(entries, name) if x.name == name or settled.isdisjoint(x.parts[:1])]


def no_such_parameter(name: str, entries: Sequence[Parameter]) -> InputError:
    known = [entry.name for entry in entries]
    advice = suggestion(name, known, cutoff=0.75) if known else "It has none."
    return InputError(f"The model has no parameter {name!r}. {advice}")


def by_name(model: AbstractParameterised, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """From an array for each parameter's key to the names that users see, with parts apart."""
    named: dict[str, Any] = {}
    for entry in parameters_of(model):
        if entry.key in arrays and entry.parts:
            rows = zip(entry.parts, arrays[entry.key], strict=True)
            named |= {f"{part}.{entry.name}": np.asarray(row) for part, row in rows}
        elif entry.key in arrays:
            named[entry.name] = arrays[entry.key]
    return named


def check(model: AbstractParameterised | AbstractStacks) -> None:
    """Checks the shapes again, and the values unless they are traced: leaves can be replaced."""
    for entry in parameters_of(model):
        check_value(entry.value, entry.field, title_of(entry.owner, entry.field), entry.stacked)


def conditions(model: AbstractParameterised) -> list[Bool[Array, "..."]]:
    """What must hold of the values, for when they are traced. Weights of all zeros give 0 / 0."""
    return [entry.constraint.holds(jnp.asarray(entry.value)) for entry in parameters_of(model)]
