"""Cells that allow several states, written `{01}` or `(0,1)`."""

import re
import string
from collections.abc import Iterable, Mapping

import numpy as np

from phylojax._data import alphabets
from phylojax._data.alphabets import Alphabet, DerivedAlphabet
from phylojax._util.errors import TaxonError

CELL = re.compile(r"\{[^{}()]*\}|\([^{}()]*\)")
Cells = list[tuple[int, int, str]]  # for each cell: its taxon, its column and its states


def members_of(cell: str) -> str:
    """The symbols that a cell lists, sorted: `012` for `(2,0,1)` or `{0~2}`."""
    listed = re.sub(r"[\s,/&]", "", cell[1:-1]).upper()
    spans = re.sub(r"(\d)~(\d)", lambda x: string.digits[int(x[1]) : int(x[2]) + 1] or "~", listed)
    return "".join(sorted(set(spans)))


def extract(sequences: Mapping[str, str]) -> tuple[dict[str, str], Cells]:
    """The sequences with `?` in the place of each such cell, and the cells."""
    rows, cells = dict(sequences), []
    for taxon, (name, row) in enumerate(sequences.items()):
        if "{" in row or "(" in row:
            lost = 0
            for cell in CELL.finditer(row):
                cells.append((taxon, cell.start() - lost, members_of(cell[0])))
                lost += len(cell[0]) - 1
            rows[name] = CELL.sub("?", row)
    return rows, cells


def symbol_of(members: str, alphabet: Alphabet) -> str | None:
    """The symbol for a set of states, such as `R` or else `{01}`. None if they are not states."""
    meanings = alphabet.meanings
    if not members or not set(members) <= set(meanings):
        return None
    if len(members) == 1:
        return members
    allowed = {state for member in members for state in meanings[member]}
    letters = (x for x, states in meanings.items() if set(states) == allowed and x.isalpha())
    return next(letters, "{" + members + "}")


def _symbols_of(cells: Cells, names: tuple[str, ...], alphabet: Alphabet) -> list[str]:
    symbols = {members: symbol_of(members, alphabet) for members in {x for _, _, x in cells}}
    for taxon, column, members in cells:
        if symbols[members] is None:
            raise TaxonError(
                f"The cell {{{members:.40}}} in {names[taxon]!r} at site {column + 1} is no set of "
                f"states of the {alphabet.name} alphabet.",
                names[taxon],
            )
    return [symbols[members] or "" for _, _, members in cells]


def _extended(alphabet: Alphabet, symbols: Iterable[str]) -> Alphabet:
    """The alphabet, with those of these symbols that it lacks."""
    meanings = alphabet.meanings
    more = tuple(
        (symbol, tuple(x for x in alphabet.states if any(x in meanings[m] for m in symbol[1:-1])))
        for symbol in sorted(set(symbols) - set(meanings))
    )
    if not more:
        return alphabet
    rest = alphabet.name, alphabet.genetic_code, alphabet.is_labelled, alphabet._weights
    return DerivedAlphabet(alphabet.states, alphabet._ambiguous + more, *rest)


def insert(
    cells: Cells, names: tuple[str, ...], alphabet: Alphabet, codes: np.ndarray
) -> tuple[Alphabet, np.ndarray]:
    """The alphabet and the codes, with the cells in their places."""
    symbols = _symbols_of(cells, names, alphabet)
    alphabet = _extended(alphabet, symbols)
    position = {symbol: code for code, symbol in enumerate(alphabet.symbols)}
    codes = codes.astype(np.min_scalar_type(len(position)))
    taxa, columns, _ = zip(*cells, strict=True)
    codes[taxa, columns] = [position[symbol] for symbol in symbols]
    return alphabet, codes


def as_iupac(sequences: Mapping[str, str], cells: Cells) -> dict[str, str]:
    """The sequences that `extract` gave, with a nucleotide code for each cell."""
    names, rows = tuple(sequences), [list(row) for row in sequences.values()]
    for (taxon, column, _), code in zip(
        cells, _symbols_of(cells, names, alphabets.DNA), strict=True
    ):
        rows[taxon][column] = code
    return dict(zip(names, map("".join, rows), strict=True))
