"""Models as JSON. Loading finds classes among ours and those that exist, and imports no other."""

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
from phylojax._models.parameters import AbstractParameterised
from phylojax._models.stacked import Members, Stack
from phylojax._util.errors import InputError

_COLLECTIONS = {"tuple": tuple, "list": list, "frozenset": frozenset}


def numbers(array: Any) -> Any:
    """JSON has no NaN and no infinity, so those are text."""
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
    if isinstance(value, Members):
        stacks = [
            {"key": key, "rows": encode(stack.rows), "varying": sorted(stack.varying)}
            | {"ties": stack.ties, "model": encode(value._stacks[key])}
            for key, stack in value.layout
        ]
        return {"stacks": stacks, "names": list(value.names)}
    if isinstance(value, eqx.Module):
        fields = {key: encode(getattr(value, x)) for key, x in _fields(type(value)).items()}
        marks = {"fixed": sorted(value._fixed)} if isinstance(value, AbstractParameterised) else {}
        return {"class": _name(type(value)), "fields": fields, **marks}
    raise InputError(f"JSON cannot hold {value!r:.60}, which is in this model. Use pickle.")


def _fields(kind: Any) -> dict[str, str]:
    """By the names under which they are stored."""
    names = [field.name for field in dataclasses.fields(kind) if field.name != "_fixed"]
    return {name if name[1:] in names else name.removeprefix("_"): name for name in names}


def _name(kind: type) -> str:
    """Ours may move between private modules."""
    module = "phylojax" if kind.__module__.startswith("phylojax.") else kind.__module__
    return f"{module}.{kind.__name__}"


def _subclasses(kind: type) -> Iterator[type]:
    own: type
    for own in kind.__subclasses__():
        yield own
        yield from _subclasses(own)


@functools.cache
def _import_shipped_models() -> None:
    """The package imports each only when it is first used."""
    for module in pkgutil.walk_packages(_models.__path__, f"{_models.__name__}."):
        importlib.import_module(module.name)


def _class_named(name: str) -> type:
    """The latest, as a notebook may define one many times; or one of that name from elsewhere."""
    _import_shipped_models()
    short = name.rpartition(".")[2]
    found = [x for x in _subclasses(eqx.Module) if x.__name__ == short]
    moved = [x for x in found if not _name(x).startswith("phylojax.")]
    if not (found := [x for x in found if _name(x) == name] or moved):
        raise InputError(f"Its model needs the class {name}. Define or import that first.")
    return found[-1]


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
                (x["key"], Stack(decode(x["rows"]), frozenset(x["varying"]), _ties(x["ties"])))
                for x in stacks
            )
            models = {x["key"]: decode(x["model"]) for x in stacks}
            return _made(Members, _stacks=models, layout=tuple(layout), names=tuple(names))
        case {"class": name, "fields": given}:
            kind = _class_named(name)
            fields = _fields(kind)
            if set(fields) != set(given):
                raise InputError(f"{name} has the fields {list(fields)}, but it has {list(given)}.")
            values = {fields[key]: decode(item) for key, item in given.items()}
            if issubclass(kind, AbstractParameterised):
                values["_fixed"] = frozenset(stored["fixed"])
            return _made(kind, **values)
    ((label, items),) = stored.items()
    return _COLLECTIONS[label](map(decode, items))


def _ties(stored: Any) -> tuple[tuple[str, str, str], ...]:
    return tuple((leaf, stack, source) for leaf, stack, source in stored)


def _made(kind: type, /, **fields: Any) -> Any:
    """Constructors do not take stacked values, and a user's may take anything."""
    made: Any = object.__new__(kind)
    vars(made).update(fields)
    return made
