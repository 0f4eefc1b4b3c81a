"""The parameters of models: how they are declared, checked, named and fixed."""

import abc
import dataclasses
import functools
import numbers
import types
import typing
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import AbstractArray, Array

from phylojax._models.constraints import CONSTRAINTS, Constraint
from phylojax._util.errors import InputError, is_traced, suggestion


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
            sum) or `"relative"` (rates of which only the ratios matter). The default is `"real"`.
        default: The starting value if the constructor is given none. By default one is required.
        shape: The shape that the value must have. By default any shape is accepted.
    """
    if constraint not in CONSTRAINTS:
        raise InputError(
            f"There is no constraint {constraint!r}. {suggestion(constraint, CONSTRAINTS)}"
        )
    metadata = {"constraint": constraint, "shape": shape}
    field = functools.partial(eqx.field, converter=_converted, metadata=metadata)
    if default is ...:
        return field()
    if isinstance(default, int | float | tuple | None):
        return field(default=default)
    return field(default_factory=lambda: default)


if TYPE_CHECKING:  # constructors take numbers and lists, though their fields hold arrays

    class _Module:
        __dataclass_fields__: ClassVar[dict[str, dataclasses.Field]]

        def __init__(self, *values: Any, **named: Any) -> None: ...

else:
    _Module = eqx.Module


@jax.tree_util.register_static
class FixedNames(frozenset[str]):
    """The names of a module's fixed parameters.

    This is a pytree node without leaves. So it is static under jit, but unlike a static field it
    can be replaced by `jax.tree.map`, without calling the module's constructor again.
    """


class AbstractParameterised(_Module):
    """A model or a component of one. Its numbers are converted to float arrays and checked.

    Fields that are declared with `parameter` have a converter. A user's undeclared fields have
    none, so their numbers are converted as the constructor assigns them.
    """

    _fixed: frozenset[str] = eqx.field(
        default=FixedNames(), converter=FixedNames, kw_only=True, repr=False
    )

    if not TYPE_CHECKING:  # which would take `__setattr__` to allow any attribute

        def __new__(cls, *args: Any, **kwargs: Any) -> Any:
            self = super().__new__(cls)
            for field in dataclasses.fields(cls):  # a user's `__init__` may not assign these
                if _is_undeclared_parameter(cls, field, field.default):
                    setattr(self, field.name, field.default)
            return self

        def __setattr__(self, name: str, value: Any) -> None:
            field = self.__dataclass_fields__.get(name)
            if field and _is_undeclared_parameter(type(self), field, value):
                value = _converted(value)
            super().__setattr__(name, value)

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None and types.NoneType in _annotated_types(type(self), field):
                continue
            if isinstance(value, AbstractParameterised) and any(
                x in type(value).__mro__ for x in _annotated_types(type(self), field)
            ):
                continue
            if "constraint" in field.metadata or _is_undeclared_parameter(type(self), field, value):
                name = title_of(self, field)
                is_converted = isinstance(value, jax.Array) and value.dtype.kind == "f"
                check_value(value if is_converted else as_array(value, name), field, name)

    def __repr__(self) -> str:
        shown = []
        for field in dataclasses.fields(self):
            name = field.name.lstrip("_")
            if field.repr:
                suffix = " (fixed)" if any(lies_in(path, name) for path in self._fixed) else ""
                shown.append(f"{name}={_show(getattr(self, field.name))}{suffix}")
        return f"{type(self).__name__}({', '.join(shown)})"


class AbstractStacks(eqx.Module):
    """A holder of stacked models, whose leaves may have an extra first axis."""

    names: tuple[str, ...] = eqx.field(static=True, default=(), kw_only=True)  # of any partitions

    @abc.abstractmethod
    def rows_of(self, keys: tuple[Any, ...]) -> tuple[str, ...] | None:
        """The names of any partitions along a leaf's extra axis, or None if it has no such axis."""


def components(model: Any, kind: Any) -> list[Any]:
    """The outermost components of a model that are instances of `kind`."""
    nodes = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def fixed_names(model: AbstractParameterised) -> frozenset[str]:
    """The model's own fields that are fixed, without those of its components."""
    return model._fixed


def title_of(owner: AbstractParameterised, field: dataclasses.Field) -> str:
    return f"{type(owner).__name__}'s {field.name.lstrip('_')}"


def shape_of(values: object) -> tuple[int, ...]:
    """The shape of an array, or of a list that may hold traced numbers."""
    if isinstance(values, list | tuple):
        return (len(values), *(shape_of(values[0]) if values else ()))
    return getattr(values, "shape", ())


def _show(value: Any) -> str:
    if not eqx.is_inexact_array(value) or is_traced(value) or value.size > 20:
        is_model = isinstance(value, AbstractParameterised | AbstractStacks)
        return repr(value) if is_model else eqx.tree_pformat(value)
    text = np.array2string(np.asarray(value), separator=", ", formatter={"all": "{:.5g}".format})
    return " ".join(text.split())


def lies_in(path: str, name: str) -> bool:
    """Whether a dotted path is `name` or starts with it."""
    return f"{path}.".startswith(f"{name}.")


def _is_undeclared_parameter(owner: type, field: dataclasses.Field, value: Any) -> bool:
    """Whether a value is a parameter although its field is not declared with `parameter`."""
    if field.metadata.get("static") or "constraint" in field.metadata:
        return False
    if field.name == "frequencies":
        return value is not dataclasses.MISSING
    leaves = jax.tree.leaves(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(x, int | float) or (eqx.is_array(x) and not x.ndim) for x in leaves):
        return eqx.is_inexact_array(value)
    kinds = {jnp.result_type(x).kind for x in leaves}
    if kinds == {"i"}:  # such as `kappa=2`
        return not any(map(_is_integer_type, _annotated_types(owner, field)))
    return "f" in kinds


def _annotated_types(owner: type, field: dataclasses.Field) -> Iterator[Any]:
    """A field's type and those inside it: `list[int] | None` has `int` and `NoneType`."""
    pending = [field.type]
    if isinstance(field.type, str):  # as under `from __future__ import annotations`
        holder = types.new_class("Holder")
        holder.__annotations__, holder.__module__ = {"type": field.type}, owner.__module__
        try:
            pending = [typing.get_type_hints(holder)["type"]]
        except NameError:
            pending = [types.NoneType]  # a type that is unknown here may allow None
    while pending:
        yield (kind := pending.pop())
        pending += typing.get_args(kind)


def _is_integer_type(kind: Any) -> bool:
    if isinstance(kind, type) and issubclass(kind, AbstractArray):
        return kind.dtype.__name__.startswith(("Int", "UInt"))
    return isinstance(kind, type) and issubclass(kind, numbers.Integral) and kind is not bool


def _converted(value: Any) -> Any:
    """Numbers as a float array. Anything else is left for `__check_init__` to refuse by name."""
    try:
        return None if value is None else as_array(value, "")
    except InputError:
        return value


def as_array(value: Any, name: str) -> Array:
    try:
        with jax.ensure_compile_time_eval():  # a constant stays checkable inside jit
            if is_traced(value):
                return jnp.asarray(value, float)
            return jax.device_put(np.asarray(value).astype(float, casting="same_kind"))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numeric, not {value!r:.60}.") from None


def constraint_of(field: dataclasses.Field) -> Constraint:
    undeclared = "simplex" if field.name == "frequencies" else "real"
    return CONSTRAINTS[field.metadata.get("constraint", undeclared)]


def check_value(value: Any, field: dataclasses.Field, name: str, stacked: int = 0) -> None:
    constraint, shape = constraint_of(field), field.metadata.get("shape")
    actual = np.shape(value)[stacked:]
    if shape not in (None, actual) or (constraint.scale_free and not actual):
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
