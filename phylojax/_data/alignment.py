"""Aligned sequences."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float, Integer

from phylojax._data import alphabets, bridges, display, editing, kinds, reading_frames
from phylojax._data import traits as labels
from phylojax._data.alphabets import Alphabet
from phylojax._data.assumptions import NO_ASSUMPTIONS, Assumptions
from phylojax._data.decoding import decode
from phylojax._data.genetic_codes import STOP, translation
from phylojax._data.kinds import Kinds
from phylojax._data.partitions import Part, Partitions, checked
from phylojax._data.taxa import positions_of, renamed
from phylojax._util.errors import InputError, check_names, expect, is_traced, located, warn
from phylojax._util.tables import Tabular


class Alignment(eqx.Module, Tabular):
    """Named sequences of equal length.

    Args:
        sequences: The sequence of each taxon. Case is ignored. A cell such as `{01}` allows
            each of its states.
        alphabet: `"dna"`, `"protein"`, `"codon"`, `"binary"`, `"morphology"` or an `Alphabet`.
            All but codons are detected if it is left out. `"mixed"` leaves it to the partitions.
        genetic_code: The number of an NCBI table, for codons. The default is the standard code.

    Attributes:
        names: Those of the taxa, in order.
        alphabet: The one that was given or detected, as an `Alphabet`.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    alphabet: Alphabet = eqx.field(static=True)
    _codes: Integer[np.ndarray, "taxon site"]  # positions in the alphabet's symbols
    _kinds: Kinds = eqx.field(static=True)  # of a mixed alignment, if they are known
    _assumptions: Assumptions = eqx.field(static=True, default=NO_ASSUMPTIONS)  # of a NEXUS file

    def __init__(
        self,
        sequences: Mapping[str, str],
        alphabet: str | Alphabet | None = None,
        *,
        genetic_code: int | None = None,
    ) -> None:
        self.alphabet, self._codes = decode(sequences, alphabet, genetic_code)
        self.names, self._kinds, self._assumptions = tuple(sequences), (), NO_ASSUMPTIONS
        if self.alphabet.genetic_code is not None:
            if not isinstance(alphabet, Alphabet):  # or else its frame has been settled already
                reading_frames.check(sequences.values(), self.alphabet.genetic_code)
            _warn_of_stops([(self, np.arange(self.n_sites), "at site")])

    @classmethod
    def from_traits(
        cls, traits: Mapping[str, Any], states: Sequence[Any] | None = None
    ) -> "Alignment":
        """One site, whose states are labels: `{"fox": "forest", "seal": "sea"}`.

        Args:
            traits: The label of each taxon, a set of possible labels, or None if it is unknown.
            states: All the labels, in order. By default, those that occur, sorted.
        """
        if not hasattr(traits, "items") or not len(traits):
            raise InputError(f"Traits are a dict of names and labels, not {traits!r:.60}.")
        names = [name for name, _ in traits.items()]
        check_names(names)
        return from_codes(names, *labels.encode(traits, states))

    @classmethod
    def from_biopython(
        cls,
        records: Any,
        alphabet: str | Alphabet | None = None,
        *,
        genetic_code: int | None = None,
    ) -> "Alignment":
        """From a `MultipleSeqAlignment`, an `Align.Alignment`, or `SeqRecord`s, by their ids."""
        return cls(bridges.from_biopython(records), alphabet, genetic_code=genetic_code)

    @classmethod
    def from_dendropy(
        cls, matrix: Any, alphabet: str | Alphabet | None = None, *, genetic_code: int | None = None
    ) -> "Alignment":
        """From a `CharacterMatrix` of discrete data."""
        rows, declared = bridges.from_dendropy(matrix)
        alphabet = alphabet or (declared if genetic_code is None else None)
        return cls(rows, alphabet, genetic_code=genetic_code)

    @property
    def n_sites(self) -> int:
        """The number of columns. In a codon alignment, a site is a codon."""
        return self._codes.shape[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of taxa and sites, after any axes that vmap has added."""
        return self._codes.shape

    @property
    def ndim(self) -> int:
        """The length of `shape`. numpyro asks an observation for both."""
        return self._codes.ndim

    def _matrix(self) -> Integer[np.ndarray, "taxon site"]:
        check_single(self)
        return np.asarray(self._codes)

    def to_dict(self) -> dict[str, str]:
        """The sequences as they were given, in upper case. Tabs part the labels of a trait."""
        codes, own = self._matrix(), self.alphabet._symbols
        if self.alphabet._labelled or len(set(map(len, own))) > 1:
            between, symbols = "\t" * self.alphabet._labelled, np.array(own, object)
            rows = [between.join(symbols[row]) for row in codes]
        else:
            symbols = np.array(own, dtype=bytes)
            rows = [symbols[row].tobytes().decode() for row in codes]
        return dict(zip(self.names, rows, strict=True))

    def to_biopython(self) -> Any:
        """As a `MultipleSeqAlignment`."""
        return bridges.to_biopython(self.to_dict(), self.alphabet)

    def to_dendropy(self, taxon_namespace: Any = None) -> Any:
        """As a `CharacterMatrix` of the right kind."""
        return bridges.to_dendropy(self.to_dict(), self.alphabet, taxon_namespace)

    def _columns(self) -> dict[str, Any]:
        heading = "trait" if self.alphabet._labelled else "sequence"
        return {"taxon": list(self.names), heading: list(self.to_dict().values())}

    def select(self, taxa: str | Iterable[str] | None = None, sites: Any = None) -> "Alignment":
        """Some of the taxa, some of the sites, or both, in the order given.

        Args:
            taxa: Their names.
            sites: Positions from 0, a slice, or a truth value for each site. A codon is one site.
        """
        names, codes, own = self.names, self._matrix(), self._kinds
        assumptions = self._assumptions
        if taxa is not None:
            rows = positions_of(taxa, names, "alignment")
            names, codes = tuple(names[row] for row in rows), codes[rows]
            check_names(names)
        if sites is not None:
            columns = editing.site_positions(sites, self.n_sites)
            codes, own = codes[:, columns], kinds.select(own, columns)
            assumptions = assumptions.select(_columns_of(columns, self.alphabet._width))
        return from_codes(names, self.alphabet, codes, own, assumptions)

    def rename(self, names: Mapping[str, str]) -> "Alignment":
        """With a new name for each taxon that the dict of old names and new ones has."""
        new = renamed(self.names, names, "alignment")
        changes = dict(zip(self.names, new, strict=True))
        deleted = (changes.get(name, name) for name in self._assumptions.deleted)
        assumptions = self._assumptions.with_deleted(deleted)
        return from_codes(new, self.alphabet, self._codes, self._kinds, assumptions)

    def translate(self, genetic_code: int | None = None) -> "Alignment":
        """The amino acids of DNA or codons: `*` for a stop, `-` for `---`, and `X` if in doubt.

        Args:
            genetic_code: The number of an NCBI table. By default that of the codons, or else 1.
        """
        if self.alphabet.name not in ("dna", "codon"):
            raise InputError(f"Only DNA and codons can be translated, not {self.alphabet.name}.")
        genetic_code = (self.alphabet.genetic_code or 1) if genetic_code is None else genetic_code
        _, codons = decode(self.to_dict(), "codon", genetic_code)
        acids = editing.amino_acids(genetic_code)[codons]
        assumptions = self._assumptions.select(3 * np.arange(acids.shape[1]))
        return from_codes(self.names, alphabets.PROTEIN, acids, (), assumptions)

    def split(self, partitions: Partitions) -> dict[str, "Alignment"]:
        """An alignment for each part, by name.

        Args:
            partitions: For each name a `Part` or a list of sites, as from `read_partitions`.
        """
        check_single(self)
        pieces, decoded = {}, []
        for name, part in checked(partitions, self.n_sites * self.alphabet._width).items():
            with located(f"Part {name!r}"):
                pieces[name] = piece = piece_of(self, part)
                if (code := piece.alphabet.genetic_code) and piece.alphabet != self.alphabet:
                    reading_frames.check(piece.to_dict().values(), code)
            if piece.alphabet != self.alphabet:
                decoded.append(
                    (piece, part.sites[:: piece.alphabet._width], f"in {name!r} at site")
                )
        _warn_of_stops(decoded)
        return pieces

    def observed_frequencies(self) -> Float[np.ndarray, " state"]:
        """The observed frequency of each state, as `+F` uses it.

        As in IQ-TREE, ambiguous and missing characters are shared among their states in
        proportion to the estimate, in eight rounds. Wholly missing codons do not count.
        """
        return self._frequencies(constant_sites=())

    def _frequencies(self, constant_sites: Sequence[float]) -> Float[np.ndarray, " state"]:
        """As if the alignment also had so many constant sites of each state."""
        allowed = self.alphabet._allowed
        counts = np.pad(constant_sites, (0, len(allowed) - len(constant_sites))) * len(self.names)
        counts = sum((np.bincount(row, minlength=len(allowed)) for row in self._matrix()), counts)
        if self.alphabet.genetic_code is not None:
            counts = counts * ~allowed.all(axis=1)
        frequencies = np.full(allowed.shape[1], 1 / allowed.shape[1])
        used = np.flatnonzero(counts)
        for _ in range(8 if used.size else 0):
            shares = allowed[used] * frequencies
            frequencies = np.take(counts, used) @ (shares / shares.sum(axis=1, keepdims=True))
            frequencies /= frequencies.sum()
        return frequencies

    def __repr__(self) -> str:
        return f"Alignment({len(self.names)} taxa, {self.n_sites} sites, {self.alphabet.name})"

    def _repr_html_(self) -> str | None:
        codes = np.asarray(self._codes)
        return (
            display.corner(repr(self), self.names, self.alphabet, codes)
            if codes.ndim == 2
            else None
        )


def check_single(alignment: Alignment) -> None:
    """It is one alignment, and not the many that vmap gives."""
    expect(alignment, Alignment, "read_alignment")
    if alignment.ndim != 2:
        raise InputError("This is a stack of alignments. Take one with jax.tree.map.")


def from_codes(
    names: Sequence[str],
    alphabet: Alphabet,
    codes: Any,
    own_kinds: Kinds = (),
    assumptions: Assumptions = NO_ASSUMPTIONS,
) -> Alignment:
    """The codes may be traced."""
    alignment = object.__new__(Alignment)
    vars(alignment).update(names=tuple(names), alphabet=alphabet, _codes=codes, _kinds=own_kinds)
    vars(alignment).update(_assumptions=assumptions)
    return alignment


def on_taxa(alignment: Alignment, names: Sequence[str], rows: Sequence[int]) -> Alignment:
    """With these rows under these names. Where the row is -1, the data are missing."""
    missing = alignment.alphabet._symbols.index("?" * alignment.alphabet._width)
    codes = alignment._matrix()[list(rows)]
    codes[np.less(rows, 0)] = missing
    return from_codes(names, alignment.alphabet, codes, alignment._kinds, alignment._assumptions)


def with_assumptions(alignment: Alignment, assumptions: Assumptions) -> Alignment:
    return from_codes(
        alignment.names, alignment.alphabet, alignment._codes, alignment._kinds, assumptions
    )


def apply_assumptions(alignment: Alignment) -> tuple[Alignment, Integer[np.ndarray, " site"]]:
    """The alignment without its excluded sites and deleted taxa, and the sites that are left."""
    assumptions, width = alignment._assumptions, alignment.alphabet._width
    sites = np.arange(alignment.n_sites)
    if not assumptions or assumptions.is_applied:
        return alignment, sites
    is_excluded = np.isin(_columns_of(sites, width), list(assumptions.excluded)).reshape(-1, width)
    if (is_excluded.any(axis=1) != is_excluded.all(axis=1)).any():
        raise InputError(
            "The NEXUS file excludes a part of a codon. Exclude whole codons, or read it as DNA."
        )
    sites = sites[~is_excluded[:, 0]]
    rows = [row for row, name in enumerate(alignment.names) if name not in assumptions.deleted]
    applied = dataclasses.replace(assumptions.select(_columns_of(sites, width)), is_applied=True)
    codes = alignment._codes if is_traced(alignment) else np.asarray(alignment._codes)
    names = [alignment.names[row] for row in rows]
    return from_codes(
        names, alignment.alphabet, codes[np.array(rows, int)][:, sites], (), applied
    ), sites


def _columns_of(sites: Integer[np.ndarray, " site"], width: int) -> Integer[np.ndarray, " column"]:
    return (sites[:, None] * width + np.arange(width)).ravel()


def piece_of(whole: Alignment, part: Part) -> Alignment:
    width = whole.alphabet._width
    sites = part.sites[::width] // width
    if not np.array_equal(_columns_of(sites, width), part.sites):
        raise InputError(
            f"It splits a codon. A part of a {whole.alphabet.name} alignment counts nucleotides, "
            "and takes all of each codon; to model codon positions, read the alignment as DNA."
        )
    codes = whole._codes if is_traced(whole) else np.asarray(whole._codes)
    assumptions = whole._assumptions.select(part.sites)
    piece = from_codes(whole.names, whole.alphabet, codes[:, sites], (), assumptions)
    # Nucleotides pass for amino acids, and codons for nucleotides, until a part says otherwise.
    kind, wanted = whole.alphabet.name, getattr(part.alphabet, "name", part.alphabet)
    is_narrower = wanted in {"dna": ["codon"], "protein": ["dna", "codon"]}.get(kind, [])
    # Numbered states go up to the last in the whole alignment, until a part says how many it has.
    counts_states = wanted == "binary" or isinstance(part.alphabet, Alphabet)
    is_recounted = counts_states and {kind, wanted} <= {"binary", "morphology"}
    if kind == "mixed" or is_narrower or (is_recounted and part.alphabet != whole.alphabet):
        alphabet = part.alphabet or kinds.of_sites(whole._kinds, sites)
        return from_codes(whole.names, *decode(piece.to_dict(), alphabet, None), (), assumptions)
    return piece


def _warn_of_stops(pieces: Sequence[tuple[Alignment, np.ndarray, str]]) -> None:
    """One warning for all. With each piece come the places of its sites, and what to call them."""
    count, first = 0, ""
    for piece, places, called in pieces:
        if (code := piece.alphabet.genetic_code) is None:
            continue
        acids = translation(code)
        is_stop = [acids.get(x.replace("U", "T")) == STOP for x in piece.alphabet._symbols]
        taxa, sites = np.nonzero(np.array(is_stop)[piece._codes])
        count += taxa.size
        if taxa.size and not first:
            first = (
                f"{piece.names[taxa[0]]!r} {called} {places[sites[0]] + 1}. If that is a surprise, "
                f"check the reading frame and the genetic code, which is {code}."
            )
    if count:
        warn(f"Stop codons count as missing data. There are {count}, the first in {first}")
