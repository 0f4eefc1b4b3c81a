"""Results as tables, for pandas and for spreadsheets."""

import csv
import importlib
import io
import math
import re
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from phylojax._util import files

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_NOT_TEXT = re.compile(
    rf"(?is)'*+\s*+(?:[=+\-@].*|[$(.]?\d[\d\s.,:/%e+)-]*|(?:\d+[ /-]?)?{_MONTH}[ /-]?\d+"
    rf"|\d+[ /-]?{_MONTH}|true|false)"
)


def optional(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ImportError(
            f"This needs {package}, which is optional. Install it: pip install {package.lower()}"
        ) from None


def as_text(cell: str) -> str:
    """With the apostrophe that tells a spreadsheet to leave it alone, if it needs one."""
    return "'" + cell if _NOT_TEXT.fullmatch(cell) else cell


def as_written(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell.removeprefix("'") if _NOT_TEXT.fullmatch(cell) else cell


def aligned(rows: list[list[str]]) -> list[str]:
    """As lines, with the first column to the left and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    ]


class Tabular:
    def _columns(self) -> dict[str, Any]:
        """The first is the index."""
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """As a pandas `DataFrame`."""
        columns = {name: _plain(x) for name, x in self._columns().items()}
        return optional("pandas", "pandas").DataFrame(columns).set_index(next(iter(columns)))

    def write_csv(self, destination: files.Destination, *, overwrite: bool = False) -> None:
        """Write the table of `to_pandas`, without pandas.

        Args:
            destination: A path or an open file. A name that ends in `.tsv` gets tabs.
            overwrite: Replace the file if it exists.
        """
        columns, content = self._columns(), io.StringIO()
        writer = csv.writer(
            content,
            delimiter="\t" if files.suffix_of(destination) == ".tsv" else ",",
            quoting=csv.QUOTE_NONNUMERIC,  # or a semicolon in a name could start a cell
            lineterminator="\n",
        )
        rows = zip(*(np.asarray(_plain(x), object) for x in columns.values()), strict=True)
        writer.writerow(map(_cell, columns))
        writer.writerows(map(_cell, row) for row in rows)
        written = content.getvalue()
        # Without the mark, Excel takes UTF-8 for the local encoding.
        files.write("\ufeff" * (not written.isascii()) + written, destination, overwrite)


def _plain(column: Any) -> Any:
    return column if isinstance(column, list) else np.asarray(column)


def _cell(value: Any) -> Any:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list):
        value = "{" + ",".join(map(str, value)) + "}"
    return as_text(value) if isinstance(value, str) else value


def html_table(title: str, rows: Sequence[Sequence[str]], *, headings: bool = False) -> str:
    lines = []
    for number, row in enumerate(rows):
        tags = ["th" if (number if headings else k) == 0 else "td" for k in range(len(row))]
        styles = [f"text-align:{'right' if headings and k else 'left'}" for k in range(len(row))]
        cells = (
            f'<{tag} style="{style}">{escape(cell)}</{tag}>'
            for tag, style, cell in zip(tags, styles, row, strict=True)
        )
        lines.append(f"<tr>{''.join(cells)}</tr>")
    return f"<div><b>{escape(title)}</b><table>{''.join(lines)}</table></div>"
