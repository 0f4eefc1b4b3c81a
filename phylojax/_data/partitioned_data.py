"""The data of a likelihood, as one alignment for each partition."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Integer

from phylojax._data import partitions as partitioning
from phylojax._data.alignment import Alignment, apply_assumptions, check_single, with_assumptions
from phylojax._data.alphabets import Alphabet
from phylojax._data.characters import as_subset_of
from phylojax._data.partitions import Part, Partitions, parts_by_kind
from phylojax._util.errors import InputError, is_traced, warn

Data = Alignment | Mapping[str, Alignment]


class Parts(NamedTuple):
    """The data, split into partitions. Unpartitioned data are one partition, without a name."""

    names: tuple[str, ...]
    alignments: list[Alignment]
    models: list[str | None]  # the model strings of a partition file
    positions: Integer[np.ndarray, " site"]  # in the whole alignment, partition by partition
    n_sites: int  # of the whole alignment
    source: Alignment | None = None  # the alignment that was split


@dataclasses.dataclass(frozen=True)
class Outline:
    """The shape of `Parts`, without the sequences. It is hashable, and so static under jit."""

    sizes: tuple[int, ...]
    n_sites: int
    source: Alphabet | None  # the alphabet of the alignment that was split
    _positions: bytes

    @classmethod
    def of(cls, parts: Parts) -> "Outline":
        sizes = tuple(alignment.n_sites for alignment in parts.alignments)
        source = None if parts.source is None else parts.source.alphabet
        return cls(sizes, parts.n_sites, source, parts.positions.astype(np.int32).tobytes())

    @classmethod
    def of_one(cls, sites: int) -> "Outline":
        """That of data without partitions."""
        return cls((sites,), sites, None, np.arange(sites, dtype=np.int32).tobytes())

    @property
    def positions(self) -> list[Integer[np.ndarray, " site"]]:
        """The positions of each partition's sites in the whole alignment."""
        return np.split(np.frombuffer(self._positions, np.int32), np.cumsum(self.sizes)[:-1])


def as_parts(data: Any, partitions: Partitions | None) -> Parts:
    """The data as an analysis takes them: split, and without what a NEXUS file leaves out."""
    if isinstance(data, Parts):
        return data
    parts = _split(data, partitions)
    wholes = parts.alignments if parts.source is None else [parts.source]
    pending = [x._assumptions for x in wholes if x._assumptions and not x._assumptions.is_applied]
    for assumptions in pending:
        if assumptions.problem:
            raise InputError(f"The NEXUS file's commands cannot be followed. {assumptions.problem}")
        warn(assumptions.describe())
    return _with_assumptions_applied(parts) if pending else parts


def _with_assumptions_applied(parts: Parts) -> Parts:
    """The data without excluded sites, deleted taxa, and partitions that those leave empty."""
    alignments, sites = zip(*map(apply_assumptions, parts.alignments), strict=True)
    alignments = tuple(map(as_subset_of, parts.alignments, alignments))
    kept = [part for part, alignment in enumerate(alignments) if alignment.codes.size]
    if not kept:
        raise InputError("The NEXUS file excludes all the sites, or deletes all the taxa.")
    positions = Outline.of(parts).positions
    return parts._replace(
        names=parts.names and tuple(parts.names[part] for part in kept),
        alignments=[alignments[part] for part in kept],
        models=[parts.models[part] for part in kept],
        positions=np.concatenate([positions[part][sites[part]] for part in kept]),
    )


def _split(data: Any, partitions: Partitions | None) -> Parts:
    if is_traced(data):
        raise InputError("Prepare the Likelihood outside jit, and pass it in as an argument.")
    by_name = isinstance(data, Mapping) and bool(data)
    alignments = list(data.values()) if by_name else [data]
    for alignment in alignments:
        check_single(alignment)
    if partitions is None and not by_name and data._kinds:
        partitions = parts_by_kind(data._kinds)
    if partitions is None:
        if any(alignment.alphabet.name == "mixed" for alignment in alignments):
            raise InputError("A mixed alignment needs partitions, to tell its kinds of data apart.")
        total = sum(alignment.n_sites for alignment in alignments)
        names = tuple(data) if by_name else ()
        return Parts(names, alignments, [None] * len(alignments), np.arange(total), total)
    if by_name:
        raise InputError("A dict of alignments is partitioned already. See Alignment.split.")
    width = data.alphabet.width
    parts = partitioning.checked(partitions, data.n_sites * width)
    if not all(isinstance(part, Part) for part in partitions.values()):  # else the reader warned
        partitioning.warn_of_unassigned(parts, data.n_sites * width)
    if assumptions := partitioning.assumptions_of(parts):
        data = with_assumptions(data, data._assumptions | assumptions)
    pieces = data.split(parts)
    positions = [
        part.sites[:: pieces[name].alphabet.width] // width for name, part in parts.items()
    ]
    models = [part.model for part in parts.values()]
    return Parts(
        tuple(parts), list(pieces.values()), models, np.concatenate(positions), data.n_sites, data
    )
