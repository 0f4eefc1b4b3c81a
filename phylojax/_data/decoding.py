"""From the text of sequences to positions in an alphabet's symbols."""

from collections import Counter
from collections.abc import Mapping
from typing import NoReturn

import numpy as np
from jaxtyping import Integer

from phylojax._data import alphabets, polymorphisms
from phylojax._data.alphabets import Alphabet
from phylojax._data.genetic_codes import check_reading_frame
from phylojax._util.errors import InputError, TaxonError, check_names

Codes = Integer[np.ndarray, "taxon site"]
_SAMPLE, _GROUP = 20_000, 2**18  # the characters to detect an alphabet by, and to count at once
# MACSE writes ! for a frameshift, GeneDoc and BioEdit ~ for a gap, and assemblers * for a pad.
_OTHER_GAPS = "!~*"


def decode(
    sequences: Mapping[str, str], alphabet: str | Alphabet | None, genetic_code: int | None
) -> tuple[Alphabet, Codes]:
    """The alphabet, given or detected, and the position of each cell among its symbols."""
    _check_text(sequences)
    try:
        return _decode(sequences, [], alphabet, genetic_code)
    except InputError:  # few alignments have cells such as {01}, so look for them only now
        rows, cells = polymorphisms.extract(sequences)
        if not cells:
            raise
    return _decode(rows, cells, alphabet, genetic_code)


def _decode(
    rows: Mapping[str, str],
    cells: polymorphisms.Cells,
    alphabet: str | Alphabet | None,
    genetic_code: int | None,
) -> tuple[Alphabet, Codes]:
    _check_lengths(rows)
    stride = 1 + len(rows) * len(next(iter(rows.values()))) // _SAMPLE
    members = Counter("".join(members for _, _, members in cells))
    counts = _counts(rows, stride) + members
    if stride > 1 and not alphabets.follows_from_sample(alphabet, counts):
        counts = _counts(rows, 1) + members
    chosen = alphabets.choose(alphabet, genetic_code, counts)
    if cells and chosen.genetic_code is not None:
        rows, cells = polymorphisms.as_iupac(rows, cells), []
    codes = _encode(rows, chosen)
    if cells:
        chosen, codes = polymorphisms.insert(cells, tuple(rows), chosen, codes)
    codes.flags.writeable = False
    return chosen, codes


def _check_text(sequences: Mapping[str, str]) -> None:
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


def _check_lengths(sequences: Mapping[str, str]) -> None:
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


def _counts(sequences: Mapping[str, str], stride: int) -> Counter[str]:
    """How often each character occurs, in a sample of about one in `stride`."""
    counts, rows = np.zeros(128, int), list(sequences.values())
    step = min(stride, 1 + len(rows) // 256)
    rows, stride = rows[::step], stride // step | 1 if stride > 1 else 1
    group = 1 + _GROUP * stride // len(rows[0])
    for first in range(0, len(rows), group):
        some = enumerate(rows[first : first + group], first)
        text = "".join(row[k % stride :: stride] for k, row in some).upper()
        counts += np.bincount(np.frombuffer(text.encode(), np.uint8), minlength=128)
    return Counter({chr(code): int(counts[code]) for code in np.flatnonzero(counts)})


def _encode(sequences: Mapping[str, str], alphabet: Alphabet) -> Codes:
    width, length = len(alphabet.states[0]), len(next(iter(sequences.values())))
    if length % width:
        if alphabet.genetic_code is not None:
            check_reading_frame(sequences.values(), alphabet.genetic_code)
        raise InputError(
            f"The sequences have length {length}, which is not a multiple of "
            f"{'three' if width == 3 else width}, as the {alphabet.name} alphabet needs."
        )
    symbols = [symbol for symbol in alphabet.symbols if len(symbol) == width]
    look_up = _single_symbols if width == 1 else _long_symbols
    codes = look_up(list(sequences.values()), symbols)
    if codes.max() >= len(symbols):
        gaps = str.maketrans(dict.fromkeys(set(_OTHER_GAPS) - set("".join(symbols)), "-"))
        codes = look_up([row.translate(gaps) for row in sequences.values()], symbols)
    if codes.max() >= len(symbols):
        _refuse(sequences, alphabet, *divmod(int(codes.argmax()), length // width))
    return codes


def _single_symbols(rows: list[str], symbols: list[str]) -> Codes:
    table = bytearray(b"\xff" * 256)
    for code, symbol in enumerate(symbols):
        table[ord(symbol)] = table[ord(symbol.lower())] = code
    codes = np.empty((len(rows), len(rows[0])), np.uint8)
    flat, length = codes.data.cast("B"), len(rows[0])
    for k, row in enumerate(rows):  # a bytearray translates without checking for changes
        flat[k * length : (k + 1) * length] = bytearray(row, "ascii").translate(table)
    return codes


def _long_symbols(rows: list[str], symbols: list[str]) -> Codes:
    """The codes of symbols such as codons, from a trie that all sites walk at once."""
    characters = np.frombuffer("".join(rows).upper().encode(), np.uint8).reshape(len(rows), -1)
    width, unknown = len(symbols[0]), len(symbols)
    codes, prefixes = np.zeros((), np.uint8), np.zeros(unknown, int)
    for k, column in enumerate(np.array(symbols, bytes).view(np.uint8).reshape(unknown, width).T):
        longer = np.unique(prefixes * 128 + column, return_inverse=True)[1]
        longer = np.arange(unknown) if k == width - 1 else longer
        table = np.full((unknown + 1, 128), unknown, np.min_scalar_type(unknown))
        table[prefixes, column] = longer
        codes, prefixes = table[codes, characters[:, k::width]], longer
    return codes


def _refuse(sequences: Mapping[str, str], alphabet: Alphabet, taxon: int, site: int) -> NoReturn:
    (name, row), width = list(sequences.items())[taxon], len(alphabet.states[0])
    raise TaxonError(
        f"Unknown symbol {row[site * width : (site + 1) * width].upper()!r} in {name!r} at site "
        f"{site + 1}: it is not in the {alphabet.name} alphabet. Correct it, or give another "
        "alphabet.",
        name,
    )
