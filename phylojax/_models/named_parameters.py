"""The parameters of a whole model, and their names."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from phylojax._models.constraints import Constraint
from phylojax._models.parameters import (
    AbstractParameterised,
    AbstractStacks,
    FixedNames,
    check_value,
    constraint_of,
    lies_in,
    title_of,
)
from phylojax._util.errors import InputError, suggestion

Module = TypeVar("Module")


class Parameter(NamedTuple):
    """One float leaf of a model. The examples are for a partition `COI` with two shapes."""

    within_owner: str  # its path in its owner: `shape`
    path: str  # its path in the model, or in its partition's model: `rates.shape`
    name: str  # as users see it: `within_owner`, or `path` if that is ambiguous
    key: str  # unique in the whole model: `COI.rates.shape`
    value: Array
    position: int  # among the model's leaves
    owner: AbstractParameterised  # the innermost component of the model that holds it
    owner_keys: tuple[Any, ...]  # the pytree path of the owner
    field: dataclasses.Field
    stacked: int  # how many of its first axes run over stacked models
    parts: tuple[str, ...]  # the partitions along its first axis, in a partitioned model

    @property
    def constraint(self) -> Constraint:
        return constraint_of(self.field)

    @property
    def fixed(self) -> bool:
        return self.within_owner in self.owner._fixed


def parameters_of(model: AbstractParameterised | AbstractStacks) -> list[Parameter]:
    if not isinstance(model, AbstractParameterised | AbstractStacks):
        raise InputError(
            f"Expected a model, not {model!r:.60}. For a model string, use parse_model."
        )
    entries = [
        _parameter(model, keys, leaf, position)
        for position, (keys, leaf) in enumerate(jax.tree.leaves_with_path(model))
        if eqx.is_inexact_array(leaf) or isinstance(leaf, float)
    ]
    uses = Counter((x.parts[:1], x.name) for x in entries)
    entries = [x if uses[x.parts[:1], x.name] == 1 else x._replace(name=x.path) for x in entries]
    names = Counter(x.name for x in entries)
    return [
        x._replace(key=f"{x.parts[0]}.{x.name}" if x.parts and names[x.name] > 1 else x.name)
        for x in entries
    ]


def _parameter(model: Any, keys: tuple[Any, ...], leaf: Any, position: int) -> Parameter:
    """Describes a leaf, by walking down to it from the top of the model."""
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
    return Parameter(
        name, path, name, name, leaf, position, owner, keys[:depth], field, stacked, parts
    )


def _path(keys: tuple[Any, ...]) -> str:
    """A pytree path as a dotted name, without the private fields on the way."""
    shown = [key for key in keys[:-1] if not getattr(key, "name", "").startswith("_")]
    return (
        jax.tree_util.keystr((*shown, keys[-1]), simple=True, separator=".")
        .removeprefix("_")
        .replace("._", ".")
    )


def with_fixed(model: Module, parameters: Iterable[Parameter], fixed: bool = True) -> Module:
    """A copy of the model in which these of its parameters are fixed, or else free."""
    by_owner: dict[tuple[Any, ...], set[str]] = {}
    for entry in parameters:
        by_owner.setdefault(entry.owner_keys, set()).add(entry.within_owner)

    def changed(keys: tuple[Any, ...], node: Any) -> Any:
        if not isinstance(node, FixedNames) or not (names := by_owner.get(keys[:-1])):
            return node
        return FixedNames(node | names if fixed else node - names)

    return jax.tree.map_with_path(changed, model, is_leaf=lambda x: isinstance(x, FixedNames))


def within(entries: Sequence[Parameter], name: str) -> list[Parameter]:
    """The parameters that lie in a field or on a path of this name."""
    return [x for x in entries if lies_in(x.path, name) or lies_in(x.within_owner, name)]


def matching(entries: Sequence[Parameter], name: str) -> list[Parameter]:
    """The parameter of exactly this name or else all `within` it, decided for each partition."""
    if exact := [x for x in entries if x.name == name and not x.parts]:
        return exact
    settled = {x.parts[0] for x in entries if x.name == name}
    return [x for x in within(entries, name) if x.name == name or settled.isdisjoint(x.parts[:1])]


def no_such_parameter(name: str, entries: Sequence[Parameter]) -> InputError:
    known = [entry.name for entry in entries]
    advice = suggestion(name, known, cutoff=0.75) if known else "It has none."
    return InputError(f"The model has no parameter {name!r}. {advice}")


def by_name(model: AbstractParameterised, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Renames arrays from parameters' keys to the names that users see, one for each partition."""
    named: dict[str, Any] = {}
    for entry in parameters_of(model):
        if entry.key in arrays and entry.parts:
            rows = zip(entry.parts, arrays[entry.key], strict=True)
            named |= {f"{part}.{entry.name}": np.asarray(row) for part, row in rows}
        elif entry.key in arrays:
            named[entry.name] = arrays[entry.key]
    return named


def check(model: AbstractParameterised | AbstractStacks, stacked: bool = False) -> None:
    """Checks shapes and untraced values again, since leaves can be replaced after construction."""
    for entry in parameters_of(model):
        title = title_of(entry.owner, entry.field)
        check_value(entry.value, entry.field, title, entry.stacked + stacked)


def conditions(model: AbstractParameterised) -> list[Bool[Array, "..."]]:
    """Whether each value meets its constraint, as arrays. All-zero weights show as NaN instead."""
    return [entry.constraint.holds(jnp.asarray(entry.value)) for entry in parameters_of(model)]
