"""Partitions, which are named sets of columns, and the kinds of data in a mixed alignment."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Integer

from phylojax._data.alphabets import NAMES, Alphabet
from phylojax._data.assumptions import NO_ASSUMPTIONS, Assumptions
from phylojax._util.errors import InputError, one_of, warn


def _positions(given: Any) -> Integer[np.ndarray, " site"]:
    sites = np.asarray(sorted(given) if isinstance(given, set) else given)
    if sites.ndim != 1 or sites.dtype.kind not in "iu" or not sites.size or sites.min() < 0:
        raise InputError(
            f"A partition needs a list of one or more positions, from 0, not {given!r:.60}."
        )
    return np.unique(sites).astype(int)


def _known_alphabet(given: str | Alphabet | None) -> str | Alphabet | None:
    if given is None or isinstance(given, Alphabet):
        return given
    one_of(name := str(given).lower(), NAMES, "alphabet")
    return name


class Part(eqx.Module):
    """One partition: a set of an alignment's columns.

    Attributes:
        sites: The positions of the columns, from 0. In a codon alignment they count nucleotides.
        model: The model string or data type that a partition file gives. By default there is none.
        alphabet: The alphabet of the partition's data. By default it is the alignment's.
    """

    sites: Integer[np.ndarray, " site"] = eqx.field(converter=_positions)
    model: str | None = None
    alphabet: str | Alphabet | None = eqx.field(default=None, converter=_known_alphabet)

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"Part({len(self.sites)} sites, model={self.model!r})"


class PartWithAssumptions(Part):
    """A partition from a NEXUS file that also excludes sites, deletes taxa or orders characters."""

    assumptions: Assumptions = NO_ASSUMPTIONS  # about the whole alignment


def assumptions_of(parts: Mapping[str, Part]) -> Assumptions:
    carried = {part.assumptions for part in parts.values() if isinstance(part, PartWithAssumptions)}
    return functools.reduce(operator.or_, carried, NO_ASSUMPTIONS)


Partitions = Mapping[str, Part | Sequence[int] | np.ndarray]


def _as_part(given: Any) -> Part:
    return given if isinstance(given, Part) else Part(given)


def checked(partitions: Any, columns: int | None) -> dict[str, Part]:
    """The partitions as `Part`s. They must lie within the alignment, and not overlap."""
    if not isinstance(partitions, Mapping) or not partitions:
        raise InputError(
            f"Partitions are a dict of names and sites, not {partitions!r:.60}. To read a file, "
            "use read_partitions."
        )
    parts = {name: _as_part(x) for name, x in partitions.items()}
    columns = columns or max(int(part.sites[-1]) + 1 for part in parts.values())
    owners = np.full(columns, -1)
    for number, (name, part) in enumerate(parts.items()):
        if not isinstance(name, str):
            raise InputError(f"A partition's name must be text, not {name!r}.")
        check_end(name, int(part.sites[-1]) + 1, columns)
        if (shared := part.sites[owners[part.sites] >= 0]).size:
            raise InputError(
                f"The partitions {list(parts)[owners[shared[0]]]!r} and {name!r} overlap, first "
                f"at site {shared[0] + 1} (counting from 1). Put each site in one partition."
            )
        owners[part.sites] = number
    return parts


def data_type(part: Part) -> str | None:
    """IQ-TREE's name for the partition's alphabet, if it has one."""
    if code := getattr(part.alphabet, "genetic_code", None):
        return f"CODON{code}"
    name = part.alphabet.name if isinstance(part.alphabet, Alphabet) else part.alphabet
    types = {"dna": "DNA", "protein": "AA", "codon": "CODON", "binary": "BIN", "genotype": None}
    return name and types.get(name, "MORPH")


def check_end(name: str, last: int, columns: int) -> None:
    if last > columns:
        raise InputError(
            f"The partition {name!r} reaches site {last}, but the alignment has {columns}. Sites "
            "count from 1 in files and from 0 in Python, and they count nucleotides, never codons."
        )


def warn_of_unassigned(parts: Mapping[str, Part], columns: int) -> None:
    left = np.setdiff1d(np.arange(columns), np.concatenate([x.sites for x in parts.values()]))
    left = np.setdiff1d(left, list(assumptions_of(parts).excluded))
    if left.size:
        warn(
            f"Sites in no partition are left out of the likelihood. There are {left.size}, from "
            f"site {left[0] + 1} on (counting from 1)."
        )


def codon_positions(sites: int | Partitions, positions: str = "1,2,3") -> dict[str, Part]:
    """Partitions for the three positions in a codon, named `pos1`, `pos2` and `pos3`.

    Args:
        sites: The number of nucleotides in an alignment that starts at a codon's first base. Or a
            dict of genes and their sites, each of which is split into `gene_pos1` and so on. The
            last codon may be incomplete.
        positions: The positions that share a partition: `"12,3"` gives `pos12` and `pos3`, and
            `"12"` gives only `pos12`. By default each position has its own.
    """
    groups = str(positions).replace(" ", "").split(",")
    digits = "".join(groups)
    if not all(groups) or not set(digits) <= set("123") or len(set(digits)) < len(digits):
        raise InputError(f"Codon positions look like '1,2,3' or '12,3', not {positions!r}.")
    if isinstance(sites, int | np.integer):
        genes = {"": Part(np.arange(sites))}
    elif isinstance(sites, Mapping):
        genes = {f"{name}_": _as_part(x) for name, x in sites.items()}
    else:
        raise InputError(f"Expected a number of nucleotides, or partitions, not {sites!r:.60}.")
    parts = {}
    for prefix, gene in genes.items():
        if len(gene.sites) < 3:
            raise InputError(
                f"The length of {repr(prefix[:-1]) if prefix else 'the alignment'} is "
                f"{len(gene.sites)}, which is less than a codon."
            )
        for group in groups:
            chosen = np.concatenate([gene.sites[int(digit) - 1 :: 3] for digit in group])
            parts[f"{prefix}pos{group}"] = dataclasses.replace(gene, sites=chosen)
    return parts


# The kinds of data in a mixed alignment: runs of "dna", "protein" or "discrete" columns.
Kinds = tuple[tuple[str, int], ...]


def kind_of(alphabet: str) -> str:
    return {"dna": "dna", "codon": "dna", "protein": "protein"}.get(alphabet, "discrete")


def column_kinds(kinds: Kinds) -> np.ndarray:
    return np.repeat(np.array([kind for kind, _ in kinds], object), [count for _, count in kinds])


def kind_runs(columns: np.ndarray) -> Kinds:
    return tuple((kind, len(list(run))) for kind, run in itertools.groupby(columns.tolist()))


def select_kinds(kinds: Kinds, sites: np.ndarray) -> Kinds:
    return kinds and kind_runs(column_kinds(kinds)[sites])


def kind_of_sites(kinds: Kinds, sites: np.ndarray) -> str | None:
    """The one kind of data at these sites, or None if it must be detected."""
    present = sorted({kind for kind, _ in select_kinds(kinds, sites)})
    if len(present) > 1:
        raise InputError(
            f"It holds both {' and '.join(present)} data. Give each its own partition."
        )
    return present[0] if present else None


def parts_by_kind(kinds: Kinds) -> dict[str, Part]:
    """A partition for each kind of data."""
    columns = column_kinds(kinds)
    return {
        "morphology" if kind == "discrete" else kind: Part(np.flatnonzero(columns == kind))
        for kind in dict(kinds)
    }
