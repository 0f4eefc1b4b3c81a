"""What information criteria count in the data: sites, and the frequencies that were observed."""

import numpy as np
from jaxtyping import Float

from phylojax._data.alignment import Alignment, frequencies_with
from phylojax._data.characters import may_be_constant
from phylojax._data.partitioned_data import Outline, Parts
from phylojax._models import codon
from phylojax._models.model import VARIABLE, Model
from phylojax._models.named_parameters import parameters_of
from phylojax._models.partitioned import Partitioned


def count_sites(
    model: Model | Partitioned, parts: Parts, weights: Float[np.ndarray, " site"] | None = None
) -> int:
    """The sample size: the weight of the sites in the likelihood, and known constant sites."""
    weights = np.ones(parts.n_sites) if weights is None else weights
    count, models = 0.0, _by_partition(model, parts)
    positions = Outline.of(parts).positions
    for part_model, alignment, sites in zip(models, parts.alignments, positions, strict=True):
        count += weights[sites].sum()
        if part_model.ascertainment == VARIABLE:
            count -= weights[sites][may_be_constant(alignment)].sum()
        elif not isinstance(part_model.ascertainment, str | None):
            count += np.sum(part_model.ascertainment)
    return max(round(count), 1)


def _by_partition(model: Model | Partitioned, parts: Parts) -> list[Model]:
    if isinstance(model, Model):
        return [model] * len(parts.alignments)
    return list(map(model.models.__getitem__, parts.names))


def count_observed(model: Model | Partitioned, parts: Parts) -> int:
    """How many degrees of freedom the model's fixed frequencies take from the data."""
    count, pooled = 0, set[int]()
    for part_model, alignment in zip(_by_partition(model, parts), parts.alignments, strict=True):
        degrees = _degrees(part_model, alignment)
        count += sum(degrees)
        if not degrees and parts.source is not None and parts.source.alphabet == alignment.alphabet:
            pooled |= _degrees(part_model, parts.source)
    return count + sum(pooled)


def _degrees(model: Model, alignment: Alignment) -> set[int]:
    """The degrees of freedom of each kind of observed frequencies that the model uses."""
    held = [x for x in parameters_of(model) if x.fixed and x.field.name.endswith("frequencies")]
    if not held:
        return set()
    constant_sites = model.ascertainment if isinstance(model.ascertainment, tuple) else ()
    schemes = [(frequencies_with(alignment, constant_sites), len(alignment.alphabet.states) - 1)]
    if alignment.alphabet.genetic_code is not None:
        for scheme, degrees in (("F1x4", 3), ("F3x4", 9)):
            schemes.append((codon.codon_frequencies(alignment, scheme), degrees))
            schemes.append((codon.nucleotide_frequencies(alignment, scheme), degrees))
    values = [np.asarray(entry.value) for entry in held]
    return {degrees for observed, degrees in schemes if any(_holds(x, observed) for x in values)}


def _holds(values: np.ndarray, observed: np.ndarray) -> bool:
    """Whether the values, or a row of them, are the observed frequencies and are not all equal."""
    if values.shape[-observed.ndim :] != observed.shape or np.ptp(observed) < 1e-9:
        return False
    rows = values.reshape(-1, observed.size)
    return bool(np.isclose(rows, observed.ravel(), rtol=1e-6).all(axis=1).any())
