"""Aligned sequences."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

import equinox as eqx
import numpy as np
from jaxtyping import Float, Integer

from phylojax._data import alphabets, bridges
from phylojax._data.alphabets import Alphabet
from phylojax._data.assumptions import NO_ASSUMPTIONS, Assumptions
from phylojax._data.decoding import decode
from phylojax._data.genetic_codes import STOP, check_reading_frame, translation
from phylojax._data.partitions import Kinds, Part, Partitions, checked, kind_of_sites, select_kinds
from phylojax._data.taxa import positions_of, renamed
from phylojax._data.traits import encode_traits
from phylojax._util.errors import InputError, check_names, expect, is_traced, located, warn
from phylojax._util.tables import Tabular

_SHOWN_TAXA, _SHOWN_COLUMNS = 20, 72  # in a notebook
_GOLDEN_ANGLE = 137.5  # between the hues of successive states, which keeps them apart


class _Encoded(NamedTuple):
    """The fields of an alignment whose sequences need no decoding."""

    names: tuple[str, ...]
    alphabet: Alphabet
    codes: Any
    kinds: Kinds
    assumptions: Assumptions


class Alignment(eqx.Module, Tabular):
    """Named sequences of equal length.

    Args:
        sequences: The sequence of each taxon. Case is ignored. A cell such as `{01}` allows
            each of its states.
        alphabet: `"dna"`, `"protein"`, `"codon"`, `"binary"`, `"morphology"`, `"genotype"` or an
            `Alphabet`. By default it is detected, though never as codons or genotypes. With
            `"mixed"`, each partition has its own.
        genetic_code: The number of an NCBI table, for codons. The default is 1, the standard code.

    Attributes:
        names: The names of the taxa, in order.
        alphabet: The `Alphabet` that was given or detected.
        codes: For each taxon and site, the position of its symbol in `alphabet.symbols`.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    alphabet: Alphabet = eqx.field(static=True)
    codes: Integer[np.ndarray, "taxon site"]
    _kinds: Kinds = eqx.field(static=True)  # of a mixed alignment, if they are known
    _assumptions: Assumptions = eqx.field(static=True, default=NO_ASSUMPTIONS)  # of a NEXUS file

    def __init__(
        self,
        sequences: Mapping[str, str],
        alphabet: str | Alphabet | None = None,
        *,
        genetic_code: int | None = None,
        _encoded: _Encoded | None = None,
    ) -> None:
        if _encoded is not None:
            self.names, self.alphabet, self.codes, self._kinds, self._assumptions = _encoded
            return
        self.alphabet, self.codes = decode(sequences, alphabet, genetic_code)
        self.names, self._kinds, self._assumptions = tuple(sequences), (), NO_ASSUMPTIONS
        if self.alphabet.genetic_code is not None:
            check_reading_frame(sequences.values(), self.alphabet.genetic_code)
            _warn_of_stops([(self, np.arange(self.n_sites), "at site")])

    @classmethod
    def from_traits(
        cls, traits: Mapping[str, Any], states: Sequence[Any] | None = None
    ) -> "Alignment":
        """An alignment of one discrete trait, such as `{"fox": "forest", "seal": "sea"}`.

        Args:
            traits: The label of each taxon, a set of possible labels, a dict of labels and their
                probabilities, or None if it is unknown. Probabilities may also be text, as
                `to_dict` writes them: `a:0.9|b:0.1`.
            states: All the labels, in order. By default, those that occur, sorted.
        """
        if not hasattr(traits, "items") or not len(traits):
            raise InputError(f"Traits are a dict of names and labels, not {traits!r:.60}.")
        names = [name for name, _ in traits.items()]
        check_names(names)
        return from_codes(names, *encode_traits(traits, states))

    @classmethod
    def from_biopython(
        cls,
        records: Any,
        alphabet: str | Alphabet | None = None,
        *,
        genetic_code: int | None = None,
    ) -> "Alignment":
        """An alignment from Biopython's sequences. Each is named by its `id`.

        Args:
            records: A `MultipleSeqAlignment`, an `Align.Alignment`, or `SeqRecord`s.
            alphabet: An `Alphabet`, or its name such as `"dna"`. By default it is detected.
            genetic_code: The number of an NCBI table, for codons. The default is 1.
        """
        return cls(bridges.from_biopython(records), alphabet, genetic_code=genetic_code)

    @classmethod
    def from_dendropy(
        cls, matrix: Any, alphabet: str | Alphabet | None = None, *, genetic_code: int | None = None
    ) -> "Alignment":
        """An alignment from DendroPy's sequences.

        Args:
            matrix: A `CharacterMatrix` of discrete data.
            alphabet: An `Alphabet`, or its name such as `"dna"`. By default it is the matrix's.
            genetic_code: The number of an NCBI table, for codons. The default is 1.
        """
        rows, declared = bridges.from_dendropy(matrix)
        alphabet = alphabet or (declared if genetic_code is None else None)
        return cls(rows, alphabet, genetic_code=genetic_code)

    @property
    def n_sites(self) -> int:
        """The number of columns. In a codon alignment, a site is a codon."""
        return self.codes.shape[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of taxa and sites, after any axes that vmap has added."""
        return self.codes.shape

    @property
    def ndim(self) -> int:
        """The number of axes in `shape`. numpyro needs both of an observation."""
        return self.codes.ndim

    def _matrix(self) -> Integer[np.ndarray, "taxon site"]:
        check_single(self)
        return np.asarray(self.codes)

    def to_dict(self) -> dict[str, str]:
        """The sequences as they were given, in upper case. Tabs separate a trait's labels."""
        codes, symbols = self._matrix(), self.alphabet.symbols
        if self.alphabet.is_labelled or len(set(map(len, symbols))) > 1:
            between, table = "\t" if self.alphabet.is_labelled else "", np.array(symbols, object)
            rows = [between.join(table[row]) for row in codes]
        else:
            table = np.array(symbols, dtype=bytes)
            rows = [table[row].tobytes().decode() for row in codes]
        return dict(zip(self.names, rows, strict=True))

    def to_biopython(self) -> Any:
        """The alignment as Biopython's `MultipleSeqAlignment`."""
        return bridges.to_biopython(self.to_dict(), self.alphabet)

    def to_dendropy(self, taxon_namespace: Any = None) -> Any:
        """The alignment as DendroPy's `CharacterMatrix` for its kind of data.

        Args:
            taxon_namespace: The `TaxonNamespace` to use, such as a tree's. By default a new one.
        """
        return bridges.to_dendropy(self.to_dict(), self.alphabet, taxon_namespace)

    def _columns(self) -> dict[str, Any]:
        heading = "trait" if self.alphabet.is_labelled else "sequence"
        return {"taxon": list(self.names), heading: list(self.to_dict().values())}

    def select(self, taxa: str | Iterable[str] | None = None, sites: Any = None) -> "Alignment":
        """The alignment of some of the taxa, some of the sites, or both, in the order given.

        Args:
            taxa: The names of the taxa to keep. By default all are kept.
            sites: The sites to keep: positions from 0, a slice, or a truth value for each site. A
                codon is one site. By default all are kept.
        """
        names, codes, kinds = self.names, self._matrix(), self._kinds
        assumptions = self._assumptions
        if taxa is not None:
            rows = positions_of(taxa, names, "alignment")
            names, codes = tuple(names[row] for row in rows), codes[rows]
            check_names(names)
        if sites is not None:
            columns = _site_positions(sites, self.n_sites)
            codes, kinds = codes[:, columns], select_kinds(kinds, columns)
            assumptions = assumptions.select(_columns_of(columns, self.alphabet.width))
        return from_codes(names, self.alphabet, codes, kinds, assumptions)

    def rename(self, names: Mapping[str, str]) -> "Alignment":
        """The alignment with some of its taxa renamed.

        Args:
            names: The new name for each old one. Old names that no taxon has are ignored.
        """
        new = renamed(self.names, names, "alignment")
        changes = dict(zip(self.names, new, strict=True))
        deleted = (changes.get(name, name) for name in self._assumptions.deleted)
        assumptions = self._assumptions.with_deleted(deleted)
        return from_codes(new, self.alphabet, self.codes, self._kinds, assumptions)

    def translate(self, genetic_code: int | None = None) -> "Alignment":
        """The protein alignment, with `*` for a stop, `-` for `---`, and `X` where in doubt.

        Args:
            genetic_code: The number of an NCBI table. By default the alignment's own, or else 1.
        """
        if self.alphabet.name not in ("dna", "codon"):
            raise InputError(f"Only DNA and codons can be translated, not {self.alphabet.name}.")
        genetic_code = (self.alphabet.genetic_code or 1) if genetic_code is None else genetic_code
        _, codons = decode(self.to_dict(), "codon", genetic_code)
        acids = alphabets.amino_acids(genetic_code)[codons]
        assumptions = self._assumptions.select(3 * np.arange(acids.shape[1]))
        return from_codes(self.names, alphabets.PROTEIN, acids, (), assumptions)

    def split(self, partitions: Partitions) -> dict[str, "Alignment"]:
        """An alignment for each partition, by name.

        Args:
            partitions: For each name a `Part` or a list of sites, as from `read_partitions`.
        """
        check_single(self)
        pieces, decoded = {}, []
        for name, part in checked(partitions, self.n_sites * self.alphabet.width).items():
            with located(f"Partition {name!r}"):
                pieces[name] = piece = piece_of(self, part)
                if (code := piece.alphabet.genetic_code) and piece.alphabet != self.alphabet:
                    check_reading_frame(piece.to_dict().values(), code)
            if piece.alphabet != self.alphabet:
                decoded.append((piece, part.sites[:: piece.alphabet.width], f"in {name!r} at site"))
        _warn_of_stops(decoded)
        return pieces

    def observed_frequencies(self) -> Float[np.ndarray, " state"]:
        """The observed frequency of each state, as `+F` uses it.

        As in IQ-TREE, ambiguous and missing characters are shared among their states in
        proportion to the estimate, in eight rounds. Wholly missing codons do not count.
        """
        return frequencies_with(self, constant_sites=())

    def __repr__(self) -> str:
        return f"Alignment({len(self.names)} taxa, {self.n_sites} sites, {self.alphabet.name})"

    def _repr_html_(self) -> str | None:
        """The first rows and columns, in colour."""
        if self.ndim != 2:
            return None
        alphabet, sites = self.alphabet, _SHOWN_COLUMNS // self.alphabet.width

        def cell(code: int) -> str:
            text, hue = escape(alphabet.symbols[code]), (120 + code * _GOLDEN_ANGLE) % 360
            coloured = f'<span style="background:hsla({hue:.0f},70%,55%,.4)">{text}</span>'
            return coloured if code < len(alphabet.states) else text

        names = [name[:40] for name in self.names[:_SHOWN_TAXA]]
        between, more = " " if alphabet.is_labelled else "", " ..." if self.n_sites > sites else ""
        lines = [
            f"{escape(name.ljust(max(map(len, names))))}  {between.join(map(cell, row))}{more}"
            for name, row in zip(names, self._matrix()[:, :sites], strict=False)
        ]
        if len(self.names) > len(names):
            lines.append(f"and {len(self.names) - len(names)} more")
        return f"<div>{escape(repr(self))}<pre>{'<br>'.join(lines)}</pre></div>"


def _site_positions(sites: Any, count: int) -> Integer[np.ndarray, " site"]:
    try:
        chosen = sorted(sites) if isinstance(sites, set) else sites
        chosen = chosen if isinstance(chosen, slice) else np.atleast_1d(chosen)
        positions = np.arange(count)[chosen]
    except (IndexError, TypeError, ValueError):
        positions = np.arange(0)
    if positions.ndim != 1 or not positions.size:
        raise InputError(
            f"Sites are one or more positions from 0 to {count - 1}, a slice, or {count} truth "
            f"values, not {sites!r:.60}."
        )
    return positions


def check_single(alignment: Alignment) -> None:
    """Refuse anything but one alignment, such as the stack that vmap gives."""
    expect(alignment, Alignment, "read_alignment")
    if alignment.ndim != 2:
        raise InputError("This is a stack of alignments. Take one with jax.tree.map.")


def from_codes(
    names: Sequence[str],
    alphabet: Alphabet,
    codes: Any,
    kinds: Kinds = (),
    assumptions: Assumptions = NO_ASSUMPTIONS,
) -> Alignment:
    """An alignment from positions in the alphabet's symbols, which may be traced."""
    names = tuple(map(str, names))  # Equinox would take NumPy's strings for arrays
    return Alignment({}, _encoded=_Encoded(names, alphabet, codes, kinds, assumptions))


def on_taxa(alignment: Alignment, names: Sequence[str], rows: Sequence[int]) -> Alignment:
    """The alignment of these rows under these names. Row -1 is wholly missing data."""
    missing = alignment.alphabet.symbols.index("?" * alignment.alphabet.width)
    codes = alignment._matrix()[list(rows)]
    codes[np.less(rows, 0)] = missing
    return from_codes(names, alignment.alphabet, codes, alignment._kinds, alignment._assumptions)


def with_assumptions(alignment: Alignment, assumptions: Assumptions) -> Alignment:
    return from_codes(
        alignment.names, alignment.alphabet, alignment.codes, alignment._kinds, assumptions
    )


def apply_assumptions(alignment: Alignment) -> tuple[Alignment, Integer[np.ndarray, " site"]]:
    """The alignment without its excluded sites and deleted taxa, and the sites that are left."""
    assumptions, width = alignment._assumptions, alignment.alphabet.width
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
    codes = alignment.codes if is_traced(alignment) else np.asarray(alignment.codes)
    names = [alignment.names[row] for row in rows]
    return from_codes(
        names, alignment.alphabet, codes[np.array(rows, int)][:, sites], (), applied
    ), sites


def _columns_of(sites: Integer[np.ndarray, " site"], width: int) -> Integer[np.ndarray, " column"]:
    return (sites[:, None] * width + np.arange(width)).ravel()


def piece_of(whole: Alignment, part: Part) -> Alignment:
    """The alignment of one partition, in the partition's alphabet."""
    width = whole.alphabet.width
    sites = part.sites[::width] // width
    if not np.array_equal(_columns_of(sites, width), part.sites):
        raise InputError(
            f"It splits a codon. A partition of a {whole.alphabet.name} alignment counts "
            "nucleotides, and takes all of each codon; to model codon positions, read the "
            "alignment as DNA."
        )
    codes = whole.codes if is_traced(whole) else np.asarray(whole.codes)
    assumptions = whole._assumptions.select(part.sites)
    piece = from_codes(whole.names, whole.alphabet, codes[:, sites], (), assumptions)
    # Unless the partition says so, DNA passes for protein, and codons and genotypes for DNA.
    kind, wanted = whole.alphabet.name, getattr(part.alphabet, "name", part.alphabet)
    narrower = {"dna": ["codon", "genotype"], "protein": ["dna", "codon", "genotype"]}
    is_narrower = wanted in narrower.get(kind, [])
    # Numbered states go up to the last in the alignment, unless the partition gives its own.
    counts_states = wanted == "binary" or isinstance(part.alphabet, Alphabet)
    is_recounted = counts_states and {kind, wanted} <= {"binary", "morphology"}
    if kind == "mixed" or is_narrower or (is_recounted and part.alphabet != whole.alphabet):
        alphabet = part.alphabet or kind_of_sites(whole._kinds, sites)
        return from_codes(whole.names, *decode(piece.to_dict(), alphabet, None), (), assumptions)
    return piece


def _warn_of_stops(pieces: Sequence[tuple[Alignment, np.ndarray, str]]) -> None:
    """Warn once of all stop codons. Each piece has its sites' positions, and words for them."""
    count, first = 0, ""
    for piece, places, called in pieces:
        if (code := piece.alphabet.genetic_code) is None:
            continue
        acids = translation(code)
        is_stop = [acids.get(x.replace("U", "T")) == STOP for x in piece.alphabet.symbols]
        taxa, sites = np.nonzero(np.array(is_stop)[piece.codes])
        count += taxa.size
        if taxa.size and not first:
            first = (
                f"{piece.names[taxa[0]]!r} {called} {places[sites[0]] + 1}. If that is a surprise, "
                f"check the reading frame and the genetic code, which is {code}."
            )
    if count:
        warn(f"Stop codons count as missing data. There are {count}, the first in {first}")


def assumptions_in(alignment: Alignment) -> Assumptions:
    """What the alignment's NEXUS file asks of analyses."""
    return alignment._assumptions


def kinds_in(alignment: Alignment) -> Kinds:
    """The kinds of data along a mixed alignment, if they are known."""
    return alignment._kinds


def frequencies_with(
    alignment: Alignment, constant_sites: Sequence[float]
) -> Float[np.ndarray, " state"]:
    """The observed frequencies, after adding these numbers of constant sites, by state."""
    allowed = alignment.alphabet.likelihoods
    counts = np.pad(constant_sites, (0, len(allowed) - len(constant_sites))) * len(alignment.names)
    counts = sum((np.bincount(row, minlength=len(allowed)) for row in alignment._matrix()), counts)
    if alignment.alphabet.genetic_code is not None:
        counts = counts * ~alignment.alphabet.is_missing
    frequencies = np.full(allowed.shape[1], 1 / allowed.shape[1])
    used = np.flatnonzero(counts)
    if not used.size:
        return frequencies
    for _ in range(8):
        shares = allowed[used] * frequencies
        frequencies = np.take(counts, used) @ (shares / shares.sum(axis=1, keepdims=True))
        frequencies /= frequencies.sum()
    return frequencies
