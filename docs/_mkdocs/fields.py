"""Gives Equinox modules their constructors, which do not exist until the classes are made."""

import dataclasses
import inspect
from typing import Any

import equinox as eqx
import griffe


class Fields(griffe.Extension):
    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        if not cls.path.startswith("phylojax._models."):
            return
        kind = getattr(griffe.dynamic_import(cls.module.path), cls.name, None)
        if not (isinstance(kind, type) and issubclass(kind, eqx.Module)):
            return
        fields = {field.name: field for field in dataclasses.fields(kind)}
        for name in fields.keys() & cls.members.keys():
            cls[name].value, cls[name].labels = None, set()
        if "__init__" in cls.members:
            return
        parameters = [
            griffe.Parameter(
                name,
                kind=griffe.ParameterKind[own.kind.name.lower()],
                annotation=cls[name].annotation if name in fields else None,
                default=None if own.default is own.empty else repr(own.default),
            )
            for name, own in inspect.signature(kind.__init__).parameters.items()
            if not name.startswith("_")
        ]
        cls["__init__"] = griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
