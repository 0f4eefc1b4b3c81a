"""Models as JSON. Loading never imports a user's class, which must be defined already."""

import copy
import dataclasses
import functools
import importlib
import math
import pkgutil
from collections.abc import Iterator
from typing import Any

import equinox as eqx
import jax
import numpy as np

from phylojax import _models
from phylojax._models.model import Model
from phylojax._models.parameters import AbstractParameterised, FixedNames
from phylojax._models.stacked import StackedModels, StackLayout
from phylojax._util.errors import InputError

_COLLECTIONS = {"tuple": tuple, "list": list, "frozenset": frozenset}


def numbers(array: Any) -> Any:
    """An array as nested lists. NaN and infinities become text, since JSON lacks them."""
    array = np.asarray(array)
    if np.isfinite(array).all():
        return array.tolist()
    return np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()


def encode(value: Any) -> Any:
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if eqx.is_array_like(value) and (kind := np.asarray(value).dtype.kind) in "biuf":
        return {
            "array" if kind == "f" else "booleans" if kind == "b" else "integers": numbers(value)
        }
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if type(value) in _COLLECTIONS.values():
        items = sorted(value, key=repr) if isinstance(value, frozenset) else value
        return {type(value).__name__: list(map(encode, items))}
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return {"dict": {key: encode(item) for key, item in value.items()}}
    if isinstance(value, StackedModels):
        stacks = [
            {"key": key, "rows": encode(stack.rows), "varying": sorted(stack.varying)}
            | {"ties": stack.ties, "model": encode(value._stacks[key])}
            for key, stack in value.layout
        ]
        return {"stacks": stacks, "names": list(value.names)}
    if isinstance(value, eqx.Module):
        fields = {key: encode(getattr(value, x)) for key, x in _fields(type(value)).items()}
        if isinstance(value, Model) and value.emission is None:
            del fields["emission"]
        fixed = {"fixed": sorted(value._fixed)} if isinstance(value, AbstractParameterised) else {}
        return {"class": _name(type(value)), "fields": fields, **fixed}
    raise InputError(f"JSON cannot hold {value!r:.60}, which is in this model. Use pickle.")


def _fields(kind: Any) -> dict[str, str]:
    """A class's field names, keyed by their names in the file."""
    names = [field.name for field in dataclasses.fields(kind) if field.name != "_fixed"]
    return {name if name[1:] in names else name.removeprefix("_"): name for name in names}


def _name(kind: type) -> str:
    """A class's name in the file. phylojax's classes omit their private module, which may move."""
    module = "phylojax" if kind.__module__.startswith("phylojax.") else kind.__module__
    return f"{module}.{kind.__name__}"


def _subclasses(kind: type) -> Iterator[type]:
    subclass: type
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


@functools.cache
def _import_shipped_models() -> None:
    """Imports every model class, which the package otherwise does only on first use."""
    for module in pkgutil.walk_packages(_models.__path__, f"{_models.__name__}."):
        importlib.import_module(module.name)


def _class_named(name: str) -> type:
    """The last class defined under this name, or else a user's namesake in another module."""
    _import_shipped_models()
    short = name.rpartition(".")[2]
    classes = [x for x in _subclasses(eqx.Module) if x.__name__ == short]
    moved = [x for x in classes if not _name(x).startswith("phylojax.")]
    if not (classes := [x for x in classes if _name(x) == name] or moved):
        raise InputError(f"Its model needs the class {name}. Define or import that first.")
    return classes[-1]


def decode(stored: Any) -> Any:
    match stored:
        case None | str() | int() | float():
            return stored
        case {"array": values}:
            return jax.device_put(np.array(values, float))
        case {"integers": values}:
            return np.array(values, int)
        case {"booleans": values}:
            return np.array(values, bool)
        case {"range": [start, stop, step]}:
            return range(start, stop, step)
        case {"dict": items}:
            return {key: decode(item) for key, item in items.items()}
        case {"stacks": stacks, "names": names}:
            layout = (
                (
                    x["key"],
                    StackLayout(decode(x["rows"]), frozenset(x["varying"]), _ties(x["ties"])),
                )
                for x in stacks
            )
            models = {x["key"]: decode(x["model"]) for x in stacks}
            return StackedModels(models, tuple(layout), names=tuple(names))
        case {"class": name, "fields": given}:
            kind = _class_named(name)
            fields, given = _fields(kind), {"emission": None} | given if kind is Model else given
            if set(fields) != set(given):
                raise InputError(f"{name} has the fields {list(fields)}, but it has {list(given)}.")
            values = {fields[key]: decode(item) for key, item in given.items()}
            if issubclass(kind, AbstractParameterised):
                values["_fixed"] = FixedNames(stored["fixed"])
            return copy.copy(_Pickled(kind, values))
    ((label, items),) = stored.items()
    return _COLLECTIONS[label](map(decode, items))


def _ties(stored: Any) -> tuple[tuple[str, str, str], ...]:
    return tuple((leaf, stack, source) for leaf, stack, source in stored)


@dataclasses.dataclass
class _Pickled:
    """A module in the form of pickle's protocol, from which `copy.copy` restores it.

    Its constructor cannot be used: none takes stacked values, and a user's may take anything.
    """

    kind: type
    fields: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (self.kind,), self.fields
