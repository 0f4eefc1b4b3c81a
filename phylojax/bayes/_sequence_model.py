"""The model of the sequences in `sample` and `date`, and the labels of its parameters."""

from collections.abc import Iterable
from typing import Any

from phylojax._data.alignment import Alignment
from phylojax._data.partitioned_data import Parts
from phylojax._models.gamma import with_medians
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned
from phylojax._models.strings.choice import choose
from phylojax._util.errors import InputError
from phylojax.bayes._priors.parameters import free_parameters

_DNA_MODEL = "HKY+FO+G4"


def sequence_model(
    given: Any, parts: Parts, shared: Iterable[str], medians: bool = False
) -> Model | Partitioned:
    if shared and not parts.names:
        raise InputError("shared ties parameters across partitions, so it needs partitions.")
    if isinstance(given, str) and given.lower() == "auto":
        raise InputError(
            "Choose the model first, with choose_model or `phylojax fit --model auto`."
        )
    model = choose(
        given, parts, proportional=len(parts.names) > 1, shared=shared, dna_model=_DNA_MODEL
    )
    return with_medians(model) if medians else model


def parameter_labels(model: Model | Partitioned, data: Alignment) -> dict[str, list[str]]:
    """The labels along the first axis of each site that goes by partition or by state."""
    parts = model.names if isinstance(model, Partitioned) else ()
    by_site = {"part_rates": list(parts)}
    for entry in free_parameters(model):
        names = entry.parts
        if isinstance(entry.owner, Partitioned):
            names = parts
        elif entry.name == "frequencies" and isinstance(model, Model) and not entry.stacked:
            names = data.alphabet.states
        if names and entry.key == entry.name:
            by_site[entry.key] = list(names)
    return by_site
