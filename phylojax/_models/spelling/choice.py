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
    single = None if named else given
    choices, from_file = {}, 0
    for name, alignment, label in zip(parts.names, parts.alignments, parts.models, strict=True):
        if name in named:
            choices[name] = named[name]
        elif label and _is_model(label, name, has_other=single is not None):
            choices[name], from_file = label, from_file + 1
        else:
            choices[name] = families.default_for(alignment.alphabet) if single is None else single
    if single is not None and from_file == len(choices):
        warn(
            f"The model {given!r:.60} is not used, since the partitions give every part its own. "
            "Take the models out of the file, or in Python give a dict of models."
        )
    return choices


def _is_model(label: str, part: str, has_other: bool) -> bool:
    """A file may label a part with a data type, a number or any word instead.

    If no other model is at hand, an unknown word is taken for a model, and so is an error.
    """
    if families.is_data_type(label):
        return False
    if families.is_known(label) or not set(label).isdisjoint("+{"):
        return True
    return not (has_other or label.isdigit() or label == part)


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
    rates = np.ones(len(models)) if proportional else None
    return as_whole(Partitioned(models, rates, shared=shared))
