"""Tables, as spreadsheets save them."""

import csv
import io
import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from phylojax._data.taxa import meanings
from phylojax._util.errors import InputError
from phylojax._util.tables import as_written

# Of several such columns, the first kind is the likeliest to hold the names of the tips.
_NAME_HEADINGS = "name", "taxon", "taxa", "strain", "tip", "sample", "accession", "id"
_DECIMAL_YEAR = re.compile(r"(?<= )\d{4},(?!(?:19|20)\d\d$)\d+$")
_QUOTED = re.compile(r'"[^"]*"|\([^()]*\)')  # or in brackets, as LSD2's b(2009,2012)
_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)  # around a table pasted from Markdown
_TIME_OF_DAY = re.compile(r"(?<=\d) \d\d?:\d\d(?::\d\d)?(?!\S)")


class TableRow(NamedTuple):
    line: int
    cells: list[str]


def parse(text: str) -> list[TableRow]:
    """The table's rows, padded to one length, from the first that has several cells."""
    rows = ragged(text)
    return squared(list(itertools.dropwhile(lambda row: not any(row.cells[1:]), rows)) or rows)


def _separator(lines: list[str]) -> str:
    """The separator that most lines have. A comma comes last, since it may be within a number.

    `csv.Sniffer` would split `a;2011,5` at its comma, and fails on a title above the header.
    """
    plain = [_DECIMAL_YEAR.sub("", _QUOTED.sub("", line)) for line in lines if line]
    counts = {sign: sum(sign in line for line in plain) for sign in "\t;,"}
    best = max(counts, key=counts.__getitem__)
    spaced = sum(" " in line and best not in line for line in plain)
    return best if counts[best] and 2 * counts[best] >= spaced else " "


def ragged(text: str) -> list[TableRow]:
    """The rows that are not empty. The separator is a tab, semicolon or comma, or else spaces."""
    hint, _, rest = text.partition("\n")
    if hint.lower().startswith("sep=") and len(hint) == len("sep=;"):  # a line for Excel
        text = "\n" + rest
    lines = [line.strip(" ") for line in _CODE_FENCE.sub("", text).split("\n")]
    if (separator := _separator(lines)) == " ":
        lines = [_TIME_OF_DAY.sub("", line).replace("\t", " ") for line in lines]
    reader = csv.reader(
        io.StringIO("\n".join(lines)), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        rows = [
            TableRow(reader.line_num, [as_written(" ".join(x.split())) for x in cells])
            for cells in filter(None, reader)
        ]
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} is not a row of a table: {error}.") from None
    if not (rows := [row for row in rows if any(row.cells)]):
        raise InputError("The table is empty.")
    return rows


def squared(rows: list[TableRow], width: int = 0) -> list[TableRow]:
    """The rows, padded to the width of the first, or to `width` if that is more."""
    width = max(width, *(k for k, cell in enumerate(rows[0].cells, 1) if cell))
    for row in rows:
        if any(row.cells[width:]):
            raise InputError(f"Line {row.line} has more cells than the header, which has {width}.")
    return [
        row if len(row.cells) == width else TableRow(row.line, (row.cells + [""] * width)[:width])
        for row in rows
    ]


def number(row: TableRow, column: int, least: float = -math.inf) -> float:
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell := row.cells[column]):
        raise InputError(
            f"Line {row.line} has {cell!r}, whose comma may be a decimal point, or not."
        )
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        value = math.nan
    if not (math.isfinite(value) and value >= least):
        wanted = f"a number from {least:g}" if math.isfinite(least) else "a number"
        raise InputError(f"Line {row.line} has {cell!r:.40} where {wanted} belongs.")
    return value


def plain_heading(cell: str) -> str:
    """The heading in lower case, without spaces or punctuation."""
    return re.sub(r"[\W_]", "", cell.lower())


def name_columns(header: TableRow) -> list[int]:
    """The columns that are headed as names of taxa, the likeliest first."""
    headings = [plain_heading(cell) for cell in header.cells]
    return [
        column
        for kind in _NAME_HEADINGS
        for column, heading in enumerate(headings)
        if heading in (kind, kind + "id", kind + "name")
    ]


def matching_column(rows: list[TableRow], columns: list[int], taxa: Sequence[str] | None) -> int:
    """Of these columns, the first that names as many of the taxa as any does."""
    if taxa is None:
        return columns[0]
    return max(columns, key=lambda k: len(meanings({row.cells[k] for row in rows}, taxa)))
