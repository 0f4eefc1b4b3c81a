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
    alignments, count = dict(zip(parts.names, parts.alignments, strict=False)), 0
    for entry in parameters_of(model):
        if entry.fixed and entry.field.name.endswith("frequencies"):
            values = np.asarray(entry.value)
            rows = zip(map(alignments.get, entry.parts), values, strict=False)
            for alignment, own in rows if entry.parts else [(parts.alignments[0], values)]:
                count += _degrees(own, alignment)
    return count


def _degrees(values: np.ndarray, alignment: Alignment | None) -> int:
    assert alignment is not None
    schemes = [(alignment.observed_frequencies(), len(alignment.alphabet.states) - 1)]
    if alignment.alphabet.genetic_code is not None:
        for scheme, degrees in (("F1x4", 3), ("F3x4", 9)):
            schemes.append((codon.codon_frequencies(alignment, scheme), degrees))
            schemes.append((codon.nucleotide_frequencies(alignment, scheme), degrees))
    for observed, degrees in schemes:
        if values.shape[-observed.ndim :] == observed.shape and np.ptp(observed) > 1e-9:
            rows = values.reshape(-1, observed.size)  # those of a mixture, say
            if np.isclose(rows, observed.ravel(), rtol=1e-6).all(axis=1).any():
                return degrees
    return 0
