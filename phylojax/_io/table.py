"""Tables, as spreadsheets save them."""

import csv
import io
import itertools
from typing import NamedTuple

from phylojax._errors import InputError
from phylojax._tables import as_written


class Row(NamedTuple):
    line: int
    cells: list[str]


def parse(text: str) -> list[Row]:
    """Rows of equal length. The separator is a tab, comma or semicolon, or else spaces."""
    hint, _, rest = text.partition("\n")
    if hint.lower().startswith("sep=") and len(hint) == len("sep=;"):  # a line for Excel
        text = "\n" + rest
    lines = [line.strip(" ") for line in text.split("\n")]
    separator = max("\t,;", key=lambda x: sum(x in line for line in lines))
    separator = separator if separator in text else " "
    reader = csv.reader(
        io.StringIO("\n".join(lines)), delimiter=separator, skipinitialspace=True, strict=True
    )
    try:
        rows = [
            Row(reader.line_num, [as_written(" ".join(x.split())) for x in cells])
            for cells in reader
        ]
    except csv.Error as error:
        raise InputError(f"Line {reader.line_num} is not a row of a table: {error}.") from None
    rows = [row for row in rows if any(row.cells)]
    rows = list(itertools.dropwhile(lambda row: not any(row.cells[1:]), rows)) or rows  # titles
    if not rows:
        raise InputError("The table is empty.")
    width = max(k for k, cell in enumerate(rows[0].cells, 1) if cell)
    for row in rows:
        if any(row.cells[width:]):
            raise InputError(f"Line {row.line} has more cells than the header, which has {width}.")
    return [Row(line, (cells + [""] * width)[:width]) for line, cells in rows]
