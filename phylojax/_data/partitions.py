"""Partitions: named sets of an alignment's columns."""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Integer

from phylojax._data.alphabets import NAMES, Alphabet
from phylojax._data.assumptions import NO_ASSUMPTIONS, Assumptions
from phylojax._util.errors import InputError, one_of, warn


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Part:
    """Some columns of an alignment.

    Attributes:
        sites: Their positions, from 0. In a codon alignment they count nucleotides.
        model: What a partition file says of the part: a model's spelling, or a data type.
        alphabet: That of its data, where the alignment as a whole has another.
    """

    sites: Integer[np.ndarray, " site"]
    model: str | None = None
    alphabet: str | Alphabet | None = None

    def __post_init__(self) -> None:
        sites = np.asarray(sorted(self.sites) if isinstance(self.sites, set) else self.sites)
        if sites.ndim != 1 or sites.dtype.kind not in "iu" or not sites.size or sites.min() < 0:
            raise InputError(
                f"A part needs a list of one or more positions, from 0, not {self.sites!r:.60}."
            )
        object.__setattr__(self, "sites", np.unique(sites).astype(int))
        if self.alphabet is not None and not isinstance(self.alphabet, Alphabet):
            one_of(name := str(self.alphabet).lower(), NAMES, "alphabet")
            object.__setattr__(self, "alphabet", name)

    def __repr__(self) -> str:
        return f"Part({len(self.sites)} sites, model={self.model!r})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class PartWithAssumptions(Part):
    """A part from a NEXUS file that also excludes sites, deletes taxa or orders characters."""

    assumptions: Assumptions = NO_ASSUMPTIONS  # about the whole alignment


def assumptions_of(parts: Mapping[str, Part]) -> Assumptions:
    carried = {part.assumptions for part in parts.values() if isinstance(part, PartWithAssumptions)}
    return functools.reduce(operator.or_, carried, NO_ASSUMPTIONS)


Partitions = Mapping[str, Part | Sequence[int] | np.ndarray]


def _as_part(given: Any) -> Part:
    return given if isinstance(given, Part) else Part(given)


def checked(partitions: Any, columns: int | None) -> dict[str, Part]:
    """The parts, if they lie within the alignment and apart from each other."""
    if not isinstance(partitions, Mapping) or not partitions:
        raise InputError(
            f"Partitions are a dict of names and parts, not {partitions!r:.60}. To read a file, "
            "use read_partitions."
        )
    parts = {name: _as_part(x) for name, x in partitions.items()}
    columns = columns or max(int(part.sites[-1]) + 1 for part in parts.values())
    owners = np.full(columns, -1)
    for number, (name, part) in enumerate(parts.items()):
        if not isinstance(name, str):
            raise InputError(f"A part's name must be text, not {name!r}.")
        check_end(name, int(part.sites[-1]) + 1, columns)
        for site in part.sites[owners[part.sites] >= 0][:1]:
            raise InputError(
                f"The parts {list(parts)[owners[site]]!r} and {name!r} overlap, first at site "
                f"{site + 1} (counting from 1). Put each site in one part."
            )
        owners[part.sites] = number
    return parts


def data_type(part: Part) -> str | None:
    """What IQ-TREE calls its alphabet."""
    if code := getattr(part.alphabet, "genetic_code", None):
        return f"CODON{code}"
    name = part.alphabet.name if isinstance(part.alphabet, Alphabet) else part.alphabet
    types = {"dna": "DNA", "protein": "AA", "codon": "CODON", "binary": "BIN"}
    return name and types.get(name, "MORPH")


def check_end(name: str, last: int, columns: int) -> None:
    if last > columns:
        raise InputError(
            f"The part {name!r} reaches site {last}, but the alignment has {columns}. Partitions "
            "count from 1 in files and from 0 in Python, and they count nucleotides, never codons."
        )


def warn_of_unassigned(parts: Mapping[str, Part], columns: int) -> None:
    left = np.setdiff1d(np.arange(columns), np.concatenate([x.sites for x in parts.values()]))
    left = np.setdiff1d(left, list(assumptions_of(parts).excluded))
    if left.size:
        warn(
            f"Sites in no part are left out of the likelihood. There are {left.size}, from site "
            f"{left[0] + 1} on (counting from 1)."
        )


def codon_positions(sites: int | Partitions, positions: str = "1,2,3") -> dict[str, Part]:
    """Parts for the positions in a codon, named `pos1`, `pos2` and `pos3`.

    Args:
        sites: The number of nucleotides in an alignment that starts a codon. Or parts, each of
            which is then split likewise, into `gene_pos1` and so on.
            The last codon may be partial.
        positions: Which go together: `"12,3"` gives `pos12` and `pos3`, and `"12"` just `pos12`.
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
        raise InputError(f"Expected a number of nucleotides, or parts, not {sites!r:.60}.")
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
