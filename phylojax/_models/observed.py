"""Frequencies that were counted from the data: fixed in a fit, but estimates all the same."""

import numpy as np

from phylojax._data.alignment import Alignment
from phylojax._data.parts import Parts
from phylojax._models import codon
from phylojax._models.model import Model
from phylojax._models.parameters import parameters_of
from phylojax._models.partitioned import Partitioned


def count_observed(model: Model | Partitioned, parts: Parts) -> int:
    """How many degrees of freedom the model's fixed frequencies take from the data."""
    if isinstance(model, Partitioned):
        members = model.models
        return sum(
            _count(members[name], data)
            for name, data in zip(parts.names, parts.alignments, strict=True)
        )
    return _count(model, parts.alignments[0])


def _count(model: Model, alignment: Alignment) -> int:
    held = [x for x in parameters_of(model) if x.fixed and x.field.name.endswith("frequencies")]
    if not held:
        return 0
    constant_sites = model.ascertainment if isinstance(model.ascertainment, tuple) else ()
    schemes = [(alignment._frequencies(constant_sites), len(alignment.alphabet.states) - 1)]
    if alignment.alphabet.genetic_code is not None:
        for scheme, degrees in (("F1x4", 3), ("F3x4", 9)):
            schemes.append((codon.codon_frequencies(alignment, scheme), degrees))
            schemes.append((codon.nucleotide_frequencies(alignment, scheme), degrees))
    return sum(
        next((degrees for observed, degrees in schemes if _holds(np.asarray(x.value), observed)), 0)
        for x in held
    )


def _holds(values: np.ndarray, observed: np.ndarray) -> bool:
    """Whether these are the values, or some of them, as in a mixture. Equal ones cost nothing."""
    if values.shape[-observed.ndim :] != observed.shape or np.ptp(observed) < 1e-9:
        return False
    return bool(
        np.isclose(values.reshape(-1, observed.size), observed.ravel(), rtol=1e-6).all(axis=1).any()
    )
