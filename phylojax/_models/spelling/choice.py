"""The model of some data, from whatever a caller and a partition file give."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from phylojax._data.parts import Parts
from phylojax._errors import InputError, located, warn
from phylojax._models.model import Model, as_model
from phylojax._models.partitioned import AnyModel, Partitioned, as_whole, check_same_parts
from phylojax._models.spelling import families
from phylojax._models.spelling.parse import parse_model

ModelChoice = AnyModel | str | Mapping[str, AnyModel | str] | None


def choices_by_part(given: Any, parts: Parts) -> dict[str, Any]:
    """A dict overrules the partition file, and that overrules a single choice or the default."""
    named = given if isinstance(given, Mapping) else {}
    check_same_parts([*named, *parts.names], parts.names, "The models")
    choices, unused = {}, given is not None and not named
    for name, alignment, text in zip(parts.names, parts.alignments, parts.models, strict=True):
        if name in named or (text and text != name and _is_model(text)):
            choices[name] = named.get(name, text)
        else:
            default = families.default_for(alignment.alphabet)
            choices[name], unused = default if named or given is None else given, False
    if unused:
        warn(
            f"The model {given!r:.60} is not used, since the partitions give every part its own. "
            "To overrule them, give a dict of models."
        )
    return choices


def _is_model(label: str) -> bool:
    """A partition file may give a data type or a part's number instead. Six digits are ties."""
    return not families.is_data_type(label) and not (label.isdigit() and len(label) != 6)


def choose(
    given: Any, parts: Parts, *, proportional: bool = False, shared: Iterable[str] = ()
) -> Model | Partitioned:
    if isinstance(given, Partitioned):
        return as_whole(given)
    if not parts.names:
        if isinstance(given, Mapping):
            raise InputError("A dict of models needs partitions.")
        given = families.default_for(parts.alignments[0].alphabet) if given is None else given
        return as_whole(
            parse_model(given, parts.alignments[0]) if isinstance(given, str) else given
        )
    models = {}
    for (name, model), data in zip(
        choices_by_part(given, parts).items(), parts.alignments, strict=True
    ):
        with located(f"Part {name!r}"):
            models[name] = parse_model(model, data) if isinstance(model, str) else as_model(model)
    return as_whole(Partitioned(models, np.ones(len(models)) if proportional else None, shared))
