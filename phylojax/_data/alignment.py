"""Aligned sequences."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Float, Integer, UInt8

from phylojax._data import alphabets, display
from phylojax._data import traits as labels
from phylojax._data.alphabets import Alphabet
from phylojax._data.genetic_codes import STOP, translation
from phylojax._data.partitions import Part, Partitions, checked
from phylojax._errors import InputError, TaxonError, check_names, located, warn


class Alignment(eqx.Module):
    """Named sequences of equal length.

    Args:
        sequences: The sequence of each taxon. Case is ignored.
        alphabet: `"dna"`, `"protein"`, `"codon"`, `"binary"`, `"morphology"` or an `Alphabet`.
            All but codons are detected if it is left out. `"mixed"` leaves it to the partitions.
        genetic_code: The number of an NCBI table, for codons. The default is the standard code.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    alphabet: Alphabet = eqx.field(static=True)
    _codes: Integer[np.ndarray, "taxon site"]  # positions in the alphabet's symbols

    def __init__(
        self,
        sequences: Mapping[str, str],
        alphabet: str | Alphabet | None = None,
        *,
        genetic_code: int | None = None,
    ) -> None:
        characters = _characters(sequences)
        counts = np.sum([np.bincount(row, minlength=128) for row in characters], axis=0)
        seen = {chr(code): int(counts[code]) for code in np.flatnonzero(counts)}
        self.names = tuple(sequences)
        self.alphabet = alphabets.choose(alphabet, genetic_code, seen)
        self._codes = _encode(characters, self.names, self.alphabet)
        self._codes.flags.writeable = False
        if self.alphabet.genetic_code is not None:
            _warn_of_stops(self._codes, self.names, self.alphabet, self.alphabet.genetic_code)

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

    @property
    def n_sites(self) -> int:
        """The number of columns. In a codon alignment, a site is a codon."""
        return self._codes.shape[-1]

    def to_dict(self) -> dict[str, str]:
        """The sequences as they were given, in upper case. Tabs part the labels of a trait."""
        codes = np.asarray(self._codes)
        if self.alphabet._labelled:
            rows = ["\t".join(self.alphabet._symbols[code] for code in row) for row in codes]
        else:
            symbols = np.array(self.alphabet._symbols, dtype=bytes)
            rows = [symbols[row].tobytes().decode() for row in codes]
        return dict(zip(self.names, rows, strict=True))

    def split(self, partitions: Partitions) -> dict[str, "Alignment"]:
        """An alignment for each part."""
        pieces = {}
        for name, part in checked(partitions, self.n_sites * self.alphabet._width).items():
            with located(f"Part {name!r}"):
                pieces[name] = _piece(self, part)
        return pieces

    def observed_frequencies(self) -> Float[np.ndarray, " state"]:
        """The observed frequency of each state, as `+F` uses it.

        As in IQ-TREE, ambiguous and missing characters are shared among their states in
        proportion to the estimate, in eight rounds. Of codons, only complete ones count.
        """
        return self._frequencies(constant_sites=())

    def _frequencies(self, constant_sites: Sequence[float]) -> Float[np.ndarray, " state"]:
        """As if the alignment also had so many constant sites of each state."""
        allowed = self.alphabet._allowed
        counts = np.pad(constant_sites, (0, len(allowed) - len(constant_sites))) * len(self.names)
        counts = sum(
            (np.bincount(row, minlength=len(allowed)) for row in np.asarray(self._codes)), counts
        )
        if self.alphabet.genetic_code is not None:
            counts = counts * (allowed.sum(axis=1) == 1)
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


def from_codes(names: Sequence[str], alphabet: Alphabet, codes: Any) -> Alignment:
    """The codes may be traced."""
    alignment = object.__new__(Alignment)
    vars(alignment).update(names=tuple(names), alphabet=alphabet, _codes=codes)
    return alignment


def _piece(whole: Alignment, part: Part) -> Alignment:
    width = whole.alphabet._width
    sites = part.sites[::width] // width
    if not np.array_equal((sites[:, None] * width + np.arange(width)).ravel(), part.sites):
        raise InputError(
            f"It splits a codon. A part of a {whole.alphabet.name} alignment counts nucleotides, "
            "and takes all of each codon; to model codon positions, read the alignment as DNA."
        )
    piece = from_codes(whole.names, whole.alphabet, np.asarray(whole._codes)[:, sites])
    # Nucleotides pass for amino acids, and codons for nucleotides, until a part says otherwise.
    change = whole.alphabet.name, getattr(part.alphabet, "name", part.alphabet)
    if change[0] == "mixed" or change in [
        ("dna", "codon"),
        ("protein", "dna"),
        ("protein", "codon"),
    ]:
        return Alignment(piece.to_dict(), part.alphabet)
    return piece


def _characters(sequences: Mapping[str, str]) -> UInt8[np.ndarray, "taxon character"]:
    if not isinstance(sequences, Mapping) or not sequences:
        raise InputError(
            "An alignment is made from a dict of names and sequences, with at least one entry. "
            "To read a file, use read_alignment."
        )
    check_names(list(sequences))
    for name, row in sequences.items():
        if not isinstance(row, str):
            raise InputError(f"The sequence of {name!r} must be text, not {type(row).__name__}.")
        if not row.isascii():
            position, symbol = next((i, c) for i, c in enumerate(row, 1) if not c.isascii())
            raise TaxonError(f"Unknown symbol {symbol!r} in {name!r} at position {position}.", name)
    usual = Counter(map(len, sequences.values())).most_common(1)[0][0]
    for name, row in sequences.items():
        if len(row) != usual:
            other = next(other for other in sequences if len(sequences[other]) == usual)
            raise TaxonError(
                f"The sequence of {name!r} has length {len(row)}, but that of {other!r} has "
                f"length {usual}. Align the sequences first.",
                name,
            )
    if usual == 0:
        raise InputError("The sequences are empty.")
    text = "".join(sequences.values()).encode().upper()
    return np.frombuffer(text, np.uint8).reshape(len(sequences), usual)


def _encode(
    characters: UInt8[np.ndarray, "taxon character"], names: tuple[str, ...], alphabet: Alphabet
) -> Integer[np.ndarray, "taxon site"]:
    symbols = np.array(alphabet._symbols, dtype=bytes)
    width, unknown = symbols.itemsize, len(symbols)
    if characters.shape[1] % width:
        raise InputError(
            f"The sequences have length {characters.shape[1]}, which is not a multiple of "
            f"{'three' if width == 3 else width}, as the {alphabet.name} alphabet needs."
        )
    # A trie of the symbols, walked for all sites at once, one character at a time.
    codes, prefixes = np.zeros((), np.uint8), np.zeros(unknown, int)
    for k, column in enumerate(symbols.view(np.uint8).reshape(unknown, width).T):
        longer = np.unique(prefixes * 128 + column, return_inverse=True)[1]
        longer = np.arange(unknown) if k == width - 1 else longer
        table = np.full((unknown + 1, 128), unknown, np.min_scalar_type(unknown))
        table[prefixes, column] = longer
        codes, prefixes = table[codes, characters[:, k::width]], longer
    if codes.max() == unknown:
        taxon, site = divmod(int(codes.argmax()), characters.shape[1] // width)
        symbol = characters[taxon, site * width : (site + 1) * width].tobytes().decode()
        raise TaxonError(
            f"Unknown symbol {symbol!r} in {names[taxon]!r} at site {site + 1}: it is not in the "
            f"{alphabet.name} alphabet. Correct it, or give another alphabet.",
            names[taxon],
        )
    return codes


def _warn_of_stops(
    codes: Integer[np.ndarray, "taxon site"], names: tuple[str, ...], alphabet: Alphabet, code: int
) -> None:
    amino_acids = translation(code)
    is_stop = np.array([amino_acids.get(s.replace("U", "T")) == STOP for s in alphabet._symbols])
    taxa, sites = np.nonzero(is_stop[codes])
    if taxa.size:
        warn(
            f"Stop codons count as missing data. There are {taxa.size}, the first in "
            f"{names[taxa[0]]!r} at site {sites[0] + 1}. If that is a surprise, check the reading "
            f"frame and the genetic code, which is {code}."
        )
