"""From the text of sequences to positions in an alphabet's symbols."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from jaxtyping import Integer, UInt8

from phylojax._data import alphabets
from phylojax._data.alphabets import Alphabet
from phylojax._errors import InputError, TaxonError, check_names


def decode(
    sequences: Mapping[str, str], alphabet: str | Alphabet | None, genetic_code: int | None
) -> tuple[Alphabet, Integer[np.ndarray, "taxon site"]]:
    characters = _characters(sequences)
    counts = np.sum([np.bincount(row, minlength=128) for row in characters], axis=0)
    seen = {chr(code): int(counts[code]) for code in np.flatnonzero(counts)}
    chosen = alphabets.choose(alphabet, genetic_code, seen)
    codes = _encode(characters, tuple(sequences), chosen)
    codes.flags.writeable = False
    return chosen, codes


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
