"""The model of an analysis, from its `model` argument, the partition file and the defaults."""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from phylojax._data import characters
from phylojax._data.alignment import Alignment
from phylojax._data.partitioned_data import Parts
from phylojax._models.model import VARIABLE, Model, as_model
from phylojax._models.partitioned import AnyModel, Partitioned, as_whole, check_same_parts
from phylojax._models.strings import defaults, families
from phylojax._models.strings.parse import parse_model, read
from phylojax._util.errors import InputError, listing, located, warn

ModelChoice = AnyModel | str | Mapping[str, AnyModel | str] | None


class Candidates(NamedTuple):
    """The models among which "auto" chooses, for a partition whose file names only a matrix."""

    model_strings: tuple[str, ...]


def choose(
    given: Any,
    parts: Parts,
    *,
    proportional: bool = False,
    shared: Iterable[str] = (),
    dna_model: str = defaults.DNA_MODEL,
    estimates: bool = True,
) -> Model | Partitioned:
    """The model for some data, from the `model` argument that an analysis was `given`.

    `dna_model` is the default for DNA. If the analysis `estimates` parameters, a model string that
    lacks a needed ascertainment correction brings a warning.
    """
    if isinstance(given, Partitioned):
        return as_whole(given)
    choices, corrections = choices_by_part(given, parts), defaults.corrections(parts)
    models, corrected = {}, {}
    for (name, choice), data, correction in zip(
        choices.items(), parts.alignments, corrections, strict=True
    ):
        if choice is None:
            choice = defaults.default_model(data, correction, dna_model)
            if correction and choice.endswith(correction):
                corrected[name] = correction
        with located(f"Partition {name!r}") if parts.names else contextlib.nullcontext():
            advised = correction if estimates else ""
            models[name] = _model(choice, data, advised, subject_of([name], parts))
    if corrected:
        defaults.report_correction(max(corrected.values()), subject_of(list(corrected), parts))
    if not parts.names:
        return as_whole(models[""])
    has_rates = all("scale" in model._fixed for model in models.values())  # RAxML-NG's +BU{...}
    rates = np.ones(len(models)) if proportional and not has_rates else None
    return as_whole(Partitioned(models, rates, shared=shared))


def subject_of(names: list[str], parts: Parts) -> str:
    """What a message calls these partitions."""
    noun = "partitions" if len(names) > 1 else "partition"
    return f"the {noun} {listing(names)}" if parts.names else "the alignment"


def _model(choice: Any, data: Alignment, correction: str, subject: str) -> Model:
    if not isinstance(choice, str):
        return as_model(choice)
    model = parse_model(choice, data)
    if model.ascertainment is None and correction:
        defaults.warn_of_no_correction(data, correction, subject)
    if model.ascertainment == VARIABLE:
        _report_constant_sites(data, subject)
    return model


def _report_constant_sites(data: Alignment, subject: str) -> None:
    count = int(characters.may_be_constant(data).sum())
    if count == data.n_sites:
        raise InputError(f"The model takes only variable sites, and {subject} has none.")
    if count:
        warn(
            f"The model takes only variable sites, so it leaves out {count} of the {data.n_sites} "
            f"in {subject}, which are constant or may be."
        )


def choices_by_part(given: Any, parts: Parts) -> dict[str, Any]:
    """The model or model string of each partition, or None for its default.

    A dict overrules the partition file, which overrules a single model. A single model applies only
    to partitions of its kind of data, and adds its options to the file's models. Unpartitioned data
    have the name `""`.
    """
    if not parts.names:
        if isinstance(given, Mapping):
            raise InputError("A dict of models needs partitions.")
        return {"": given}
    named = given if isinstance(given, Mapping) else {}
    check_same_parts([*named, *parts.names], parts.names, "The models")
    single = None if isinstance(given, Mapping) else given
    choices, is_used = {}, single is None
    for name, data, label, suits in zip(
        parts.names, parts.alignments, parts.models, _suits(single, parts), strict=True
    ):
        if name in named:
            choices[name] = named[name]
        elif label and _is_model(label, name, has_other=single is not None):
            with located(f"Partition {name!r}"):
                choices[name] = _completed(label, single, data, suits)
            is_used |= choices[name] is not label
        else:
            choices[name] = single if suits else None
            is_used |= suits
    if not is_used:
        warn(
            f"The model {given!r:.60} is not used, since the partitions have their own models. "
            "Take the models out of the file, or in Python give a dict of models."
        )
    return choices


def _suits(single: Any, parts: Parts) -> list[bool]:
    """Whether the single model suits each partition's data. If it suits none, it goes to all."""
    kind = families.kind_of_data(single) if isinstance(single, str) else None
    suits = [kind in families.kinds_of_alphabet(data.alphabet) for data in parts.alignments]
    return suits if any(suits) else [True] * len(suits)


def _completed(label: str, single: Any, data: Alignment, suits: bool) -> str | Model | Candidates:
    """The file's model, with those options of the single model that it lacks.

    RAxML's files name only a matrix, as in `WAG, gene = 1-300`, and leave the rest to the command.
    """
    with located(f"Model {label!r:.200}"):
        options = read(label)[1]
    has_rates = "rates" in options or "invariant" in options
    if single is None and label.upper() in ("DNAF", "DNAX"):  # `DNA`, with a kind of frequencies
        single = defaults.DNA_MODEL
    if isinstance(single, Model) and not has_rates and single.rates is not None:
        model = parse_model(label, data)
        invariant = None if model.ascertainment else single.invariant
        held = model._fixed | (single._fixed & {"invariant"})
        return dataclasses.replace(model, rates=single.rates, invariant=invariant, _fixed=held)
    if is_auto(single) and not has_rates:
        rates = defaults.RATES_OF_VARIABLE_SITES if "ascertainment" in options else defaults.RATES
        return Candidates(tuple(label + option for option in rates))
    if not isinstance(single, str) or is_auto(single):
        return label
    with located(f"Model {single!r:.200}"):
        offered = read(single)[1]
    wanted = set() if has_rates else {"rates", "invariant"}
    if suits:
        wanted |= {"frequencies", "profiles", "ascertainment"}
    if "ascertainment" in options:
        wanted.discard("invariant")
    lent = [f"+{term}" for kind, term in offered.items() if kind in wanted - set(options)]
    return label + "".join(lent) if lent else label


def is_auto(choice: Any) -> bool:
    return isinstance(choice, str) and choice.lower() == "auto"


def _is_model(label: str, part: str, has_other: bool) -> bool:
    """Whether a partition's label is a model string, and not a data type, a number or a name.

    If no other model was given, an unknown word is taken for a model, and so leads to an error.
    """
    if families.is_data_type(label):
        return False
    if families.is_known(label) or not set(label).isdisjoint("+{"):
        return True
    return not (has_other or label.isdigit() or label == part)
