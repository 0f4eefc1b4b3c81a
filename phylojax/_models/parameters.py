"""Parameters: how a model declares them, and how they are found and checked."""

import abc
import dataclasses
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from phylojax._errors import InputError, is_traced, suggestion
from phylojax._models.constraints import CONSTRAINTS, Constraint


def parameter(
    constraint: str = "real",
    *,
    default: Any = ...,
    shape: tuple[int, ...] | None = None,
) -> Any:
    """Declare a field of a model as a parameter: `kappa: jax.Array = pj.parameter("positive")`.

    Args:
        constraint: `"real"`, `"positive"`, `"nonnegative"`, `"proportion"` (from 0 to below 1),
            `"selected"` (an omega of at least 1), `"simplex"` (weights that are divided by their
            sum) or `"relative"` (rates of which only the ratios matter).
        default: The starting value, if the constructor is given none.
        shape: The shape that the value must have, if that is known.
    """
    if constraint not in CONSTRAINTS:
        raise InputError(
            f"There is no constraint {constraint!r}. {suggestion(constraint, CONSTRAINTS)}"
        )
    metadata = {"constraint": constraint, "shape": shape}
    if default is ...:
        return eqx.field(metadata=metadata)
    if isinstance(default, int | float | tuple | None):
        return eqx.field(default=default, metadata=metadata)
    return eqx.field(default_factory=lambda: default, metadata=metadata)


if TYPE_CHECKING:  # constructors take numbers and lists, though their fields hold arrays

    class _Module:
        __dataclass_fields__: ClassVar[dict[str, dataclasses.Field]]

        def __init__(self, *values: Any, **named: Any) -> None: ...

else:
    _Module = eqx.Module


class AbstractParameterised(_Module):
    """A model, or a piece of one. Its numbers become float arrays, and are checked."""

    _fixed: frozenset[str] = eqx.field(static=True, default=frozenset(), kw_only=True, repr=False)

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if _holds_numbers(field, value):
                name = _title(self, field)
                object.__setattr__(self, field.name, as_array(value, name))
                _check(getattr(self, field.name), field, name)

    def __repr__(self) -> str:
        shown = (
            f"{field.name.lstrip('_')}={_show(getattr(self, field.name))}"
            + " (fixed)" * any(_lies_in(path, field.name.lstrip("_")) for path in self._fixed)
            for field in dataclasses.fields(self)
            if field.repr
        )
        return f"{type(self).__name__}({', '.join(shown)})"


class AbstractStacks(eqx.Module):
    """Holds models whose leaves may have a first axis more than their fields declare."""

    @abc.abstractmethod
    def rows_of(self, keys: tuple[Any, ...]) -> tuple[str, ...] | None:
        """For a leaf, the names of any parts along that axis. None if it has no such axis."""


def _title(owner: AbstractParameterised, field: dataclasses.Field) -> str:
    return f"{type(owner).__name__}'s {field.name.lstrip('_')}"


def shape_of(values: object) -> tuple[int, ...]:
    """The shape of an array, or of a list that may hold traced numbers."""
    if isinstance(values, list | tuple):
        return (len(values), *(shape_of(values[0]) if values else ()))
    return getattr(values, "shape", ())


def _show(value: Any) -> str:
    if not eqx.is_inexact_array(value) or is_traced(value) or value.size > 20:
        ours = isinstance(value, AbstractParameterised | AbstractStacks)
        return repr(value) if ours else eqx.tree_pformat(value)
    text = np.array2string(np.asarray(value), separator=", ", formatter={"all": "{:.5g}".format})
    return " ".join(text.split())


def _lies_in(path: str, name: str) -> bool:
    return f"{path}.".startswith(f"{name}.")


def _holds_numbers(field: dataclasses.Field, value: Any) -> bool:
    kind = str(field.type)
    if field.metadata.get("static") or (value is None and re.search("None|Optional", kind)):
        return False
    if "constraint" in field.metadata or field.name == "frequencies":
        return True
    leaves = jax.tree.leaves(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(x, int | float) or (eqx.is_array(x) and not x.ndim) for x in leaves):
        return eqx.is_inexact_array(value)
    kinds = {jnp.result_type(x).kind for x in leaves}
    # Whole numbers are parameters too, unless the field is annotated as holding integers.
    return "f" in kinds or (kinds == {"i"} and not re.search(r"\b(u?int|U?Int)", kind))


def as_array(value: Any, name: str) -> Array:
    try:
        with jax.ensure_compile_time_eval():  # a constant stays checkable inside jit
            if is_traced(value):
                return jnp.asarray(value, float)
            return jax.device_put(np.asarray(value).astype(float, casting="same_kind"))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numeric, not {value!r:.60}.") from None


def _constraint(field: dataclasses.Field) -> Constraint:
    undeclared = "simplex" if field.name == "frequencies" else "real"
    return CONSTRAINTS[field.metadata.get("constraint", undeclared)]


def _check(value: Any, field: dataclasses.Field, name: str, stacked: int = 0) -> None:
    constraint, shape = _constraint(field), field.metadata.get("shape")
    own = np.shape(value)[stacked:]
    if shape not in (None, own) or (constraint.scale_free and not own):
        wanted = "be one number" if shape == () else f"have shape {shape}" if shape else "be a list"
        raise InputError(
            f"{name} must {wanted}, but has shape {np.shape(value)}. For a batch of models, use "
            "jax.vmap."
        )
    if is_traced(value):
        return
    value = np.asarray(value)
    if not constraint.holds(value).all() or (constraint.scale_free and not value.any(-1).all()):
        raise InputError(f"{name} must be {constraint.description}, but is {value!s:.300}.")


class Parameter(NamedTuple):
    """One float leaf of a model."""

    name: str  # the field's name, or its whole path where that alone is ambiguous in its part
    key: str  # unique in the whole model
    path: str
    within_owner: str
    value: Array
    position: int  # among the model's leaves
    owner: AbstractParameterised
    field: dataclasses.Field
    stacked: int  # how many of its first axes run over the members of a structure
    parts: tuple[str, ...]  # those along its first axis, in a partitioned model

    @property
    def constraint(self) -> Constraint:
        return _constraint(self.field)

    @property
    def fixed(self) -> bool:
        return self.within_owner in self.owner._fixed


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
        if isinstance(node, AbstractStacks) and (rows := node.rows_of(keys[k:])) is not None:
            stacked += 1
            parts, first = (rows, k + 2) if rows else (parts, first)
        if isinstance(key, jax.tree_util.GetAttrKey):
            node = getattr(node, key.name)
        elif isinstance(node, list | tuple | dict):
            node = node[key.key if isinstance(node, dict) else key.idx]
    name, field = _path(keys[depth:]), owner.__dataclass_fields__[keys[depth].name]
    path = _path(keys[first:])
    return Parameter(name, name, path, name, leaf, position, owner, field, stacked, parts)


def _path(keys: tuple[Any, ...]) -> str:
    """Private fields on the way are left out."""
    shown = [key for key in keys[:-1] if not getattr(key, "name", "").startswith("_")]
    return (
        jax.tree_util.keystr((*shown, keys[-1]), simple=True, separator=".")
        .removeprefix("_")
        .replace("._", ".")
    )


def matching(entries: Sequence[Parameter], name: str) -> list[Parameter]:
    """The parameters of exactly this name, or else all in a field or path of this name."""
    for rule in (
        lambda x: x.key == name,
        lambda x: x.name == name,
        lambda x: _lies_in(x.path, name) or _lies_in(x.within_owner, name),
    ):
        if found := list(filter(rule, entries)):
            break
    return found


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
        _check(entry.value, entry.field, _title(entry.owner, entry.field), entry.stacked)


def conditions(model: AbstractParameterised) -> list[Bool[Array, "..."]]:
    """What must hold of the values, for when they are traced. Weights of all zeros give 0 / 0."""
    return [entry.constraint.holds(jnp.asarray(entry.value)) for entry in parameters_of(model)]
