"""Parameters: how a model declares them."""

import abc
import dataclasses
import re
from typing import TYPE_CHECKING, Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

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
        vars(self).setdefault("_fixed", frozenset())  # or equal models could differ in structure
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if _holds_numbers(field, value):
                name = title_of(self, field)
                object.__setattr__(self, field.name, as_array(value, name))
                check_value(getattr(self, field.name), field, name)

    def __repr__(self) -> str:
        shown = (
            f"{field.name.lstrip('_')}={_show(getattr(self, field.name))}"
            + " (fixed)" * any(lies_in(path, field.name.lstrip("_")) for path in self._fixed)
            for field in dataclasses.fields(self)
            if field.repr
        )
        return f"{type(self).__name__}({', '.join(shown)})"


class AbstractStacks(eqx.Module):
    """Holds models whose leaves may have a first axis more than their fields declare."""

    names: tuple[str, ...] = eqx.field(static=True, default=(), kw_only=True)  # if they are parts

    @abc.abstractmethod
    def rows_of(self, keys: tuple[Any, ...]) -> tuple[str, ...] | None:
        """For a leaf, the names of any parts along that axis. None if it has no such axis."""


def title_of(owner: AbstractParameterised, field: dataclasses.Field) -> str:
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


def lies_in(path: str, name: str) -> bool:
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


def constraint_of(field: dataclasses.Field) -> Constraint:
    undeclared = "simplex" if field.name == "frequencies" else "real"
    return CONSTRAINTS[field.metadata.get("constraint", undeclared)]


def check_value(value: Any, field: dataclasses.Field, name: str, stacked: int = 0) -> None:
    constraint, shape = constraint_of(field), field.metadata.get("shape")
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
