"""The kinds of data in a mixed alignment, as runs of columns."""

import itertools

import numpy as np

from phylojax._data.partitions import Part
from phylojax._util.errors import InputError

Kinds = tuple[tuple[str, int], ...]  # "dna", "protein" or "discrete", and how many columns


def kind_of(alphabet: str) -> str:
    return {"dna": "dna", "codon": "dna", "protein": "protein"}.get(alphabet, "discrete")


def by_column(kinds: Kinds) -> np.ndarray:
    return np.repeat(np.array([kind for kind, _ in kinds], object), [count for _, count in kinds])


def as_runs(columns: np.ndarray) -> Kinds:
    return tuple((kind, len(list(run))) for kind, run in itertools.groupby(columns.tolist()))


def select(kinds: Kinds, sites: np.ndarray) -> Kinds:
    return kinds and as_runs(by_column(kinds)[sites])


def of_sites(kinds: Kinds, sites: np.ndarray) -> str | None:
    """The alphabet of these sites, or None if it must be detected."""
    found = sorted({kind for kind, _ in select(kinds, sites)})
    if len(found) > 1:
        raise InputError(f"It holds both {' and '.join(found)} data. Give each a part of its own.")
    return found[0] if found else None


def as_parts(kinds: Kinds) -> dict[str, Part]:
    """A part for each kind."""
    columns = by_column(kinds)
    return {
        "morphology" if kind == "discrete" else kind: Part(np.flatnonzero(columns == kind))
        for kind in dict(kinds)
    }
