"""Parameters: how a model declares them, and how they are checked, fixed and freed."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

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
            `"simplex"` (weights that are divided by their sum) or `"relative"` (rates of which
            only the ratios matter).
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


class AbstractParameterised(eqx.Module):
    """A model, or a piece of one. Its numbers become float arrays, and are checked."""

    _fixed: frozenset[str] = eqx.field(static=True, default=frozenset(), kw_only=True, repr=False)

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if _holds_numbers(field, value):
                name = f"{type(self).__name__}'s {field.name}"
                object.__setattr__(self, field.name, _as_array(value, name))
                _check(getattr(self, field.name), field, name)

    def __repr__(self) -> str:
        shown = (
            f"{field.name}={_show(getattr(self, field.name))}"
            + " (fixed)" * any(_lies_in(path, field.name) for path in self._fixed)
            for field in dataclasses.fields(self)
            if field.repr
        )
        return f"{type(self).__name__}({', '.join(shown)})"


M = TypeVar("M", bound=AbstractParameterised)


def _show(value: Any) -> str:
    if not eqx.is_inexact_array(value) or is_traced(value) or value.size > 20:
        return repr(value) if isinstance(value, AbstractParameterised) else eqx.tree_pformat(value)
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


def _as_array(value: Any, name: str) -> Array:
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


def _check(value: Any, field: dataclasses.Field, name: str) -> None:
    constraint, shape = _constraint(field), field.metadata.get("shape")
    if shape not in (None, np.shape(value)) or (constraint.scale_free and not np.ndim(value)):
        wanted = "be one number" if shape == () else f"have shape {shape}" if shape else "be a list"
        raise InputError(
            f"{name} must {wanted}, but has shape {np.shape(value)}. For a batch of models, use "
            "jax.vmap."
        )
    if is_traced(value):
        return
    value = np.asarray(value)
    if not constraint.holds(value).all() or (constraint.scale_free and not value.any(-1).all()):
        raise InputError(f"{name} must be {constraint.description}, but is {value}.")


class Parameter(NamedTuple):
    """One float leaf of a model."""

    name: str  # the field's name, or its whole path where that alone is ambiguous
    path: str
    within_owner: str
    value: Array
    constraint: Constraint
    fixed: bool
    position: int  # among the model's leaves
    owner: AbstractParameterised
    field: dataclasses.Field


def parameters_of(model: AbstractParameterised) -> list[Parameter]:
    if not isinstance(model, AbstractParameterised):
        raise InputError(
            f"Expected a model, not {model!r:.60}. To make one from its spelling, use parse_model."
        )
    found = []
    for position, (keys, leaf) in enumerate(jax.tree.flatten_with_path(model)[0]):
        if eqx.is_inexact_array(leaf) or isinstance(leaf, float):
            owner, depth = _owner(model, keys)
            field = owner.__dataclass_fields__[keys[depth].name]
            name, path = (
                jax.tree_util.keystr(k, simple=True, separator=".") for k in (keys[depth:], keys)
            )
            fixed = name in owner._fixed
            found.append(
                Parameter(name, path, name, leaf, _constraint(field), fixed, position, owner, field)
            )
    uses = Counter(entry.name for entry in found)
    return [entry if uses[entry.name] == 1 else entry._replace(name=entry.path) for entry in found]


def _owner(
    model: AbstractParameterised, keys: tuple[Any, ...]
) -> tuple[AbstractParameterised, int]:
    """The innermost piece of the model on the path to a leaf, and how deep it lies."""
    node: Any = model
    owner = model, 0
    for depth, key in enumerate(keys):
        if isinstance(node, AbstractParameterised):
            owner = node, depth
        if isinstance(key, jax.tree_util.GetAttrKey):
            node = getattr(node, key.name)
        elif isinstance(node, list | tuple | dict):
            node = node[key.key if isinstance(node, dict) else key.idx]
    return owner


def check(model: AbstractParameterised) -> None:
    """Checks the shapes again, and the values unless they are traced: leaves can be replaced."""
    for entry in parameters_of(model):
        _check(entry.value, entry.field, f"{type(entry.owner).__name__}'s {entry.field.name}")


def conditions(model: AbstractParameterised) -> list[Bool[Array, "..."]]:
    """What must hold of the values, for when they are traced. Weights of all zeros give 0 / 0."""
    return [entry.constraint.holds(jnp.asarray(entry.value)) for entry in parameters_of(model)]


def fix(model: M, *names: str) -> M:
    """A copy of the model in which these parameters are held; all, if none is named."""
    return _mark(model, names, frozenset.union)


def free(model: M, *names: str) -> M:
    """A copy of the model in which these parameters are estimated; all, if none is named."""
    return _mark(model, names, frozenset.difference)


def _mark(model: M, names: tuple[str, ...], change: Callable[..., frozenset[str]]) -> M:
    model = jax.tree.map(lambda leaf: leaf, model)  # new modules, which are ours to mark
    entries = parameters_of(model)
    chosen = [] if names else entries
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"Give each name as an argument of its own, not as {name!r:.60}.")
        matches = [x for x in entries if _lies_in(x.path, name) or _lies_in(x.within_owner, name)]
        if not matches:
            known = [entry.field.name for entry in entries]
            advice = suggestion(name, known, cutoff=0.75) if known else "It has none."
            raise InputError(f"The model has no parameter {name!r}. {advice}")
        chosen += matches
    for entry in chosen:
        object.__setattr__(entry.owner, "_fixed", change(entry.owner._fixed, {entry.within_owner}))
    return model


def unconstrain(model: M) -> tuple[dict[str, Array], Callable[[Mapping[str, Array]], M]]:
    """The model's free parameters as unconstrained numbers, and the function that puts them back.

    Only what the data can identify is given: four frequencies become three log-ratios, and six
    exchangeabilities five.
    """
    entries = [entry for entry in parameters_of(model) if not entry.fixed]
    images = {entry.name: entry.constraint.to_free(jnp.asarray(entry.value)) for entry in entries}
    start = {name: image for name, image in images.items() if image.size}
    leaves, structure = jax.tree.flatten(model)

    def rebuild(free: Mapping[str, Array]) -> M:
        if not isinstance(free, Mapping) or set(free) != set(start):
            raise InputError(f"Expected a dict with the keys {list(start)}, not {free!r:.200}.")
        changed = list(leaves)
        for entry in entries:
            if entry.name in start:
                changed[entry.position] = entry.constraint.from_free(jnp.asarray(free[entry.name]))
        return jax.tree.unflatten(structure, changed)

    return start, rebuild
