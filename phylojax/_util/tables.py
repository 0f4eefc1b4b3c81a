"""Tables: as text, as HTML, for pandas and for spreadsheets."""

import csv
import importlib
import io
import math
import re
import textwrap
from collections.abc import Collection, Sequence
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
# Words for an unknown value: INSDC's, as in "missing: lab stock", and those of R and others.
_UNKNOWN = re.compile(
    r"[?.\-\N{EN DASH}\N{EM DASH}]*|#?n/a|na|n\.[ad]\.?|<na>|nan|null|no[ _]data|missing(?::.*)?"
    r"|missing[ _]data|unk|un(?:known|determined|specified|available)|restricted[ _]access"
    r"|not[ _](?:applicable|available|collected|determined|known|provided|recorded|reported)",
    re.IGNORECASE,
)


def means_unknown(text: str) -> bool:
    return bool(_UNKNOWN.fullmatch(text))


def optional(module: str, package: str) -> Any:
    """Import a module of an optional package, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ImportError(
            f"This needs {package}, which is optional. Install it: pip install {package.lower()}"
        ) from None


def as_text(cell: str) -> str:
    """The cell, after an apostrophe if a spreadsheet would take it for anything but text."""
    return "'" + cell if _NOT_TEXT.fullmatch(cell) else cell


def as_written(cell: str) -> str:
    """The cell without the apostrophe that `as_text` adds."""
    return cell[1:] if cell.startswith("'") and _NOT_TEXT.fullmatch(cell) else cell


def aligned(
    rows: Sequence[Sequence[str]], left: Collection[int] = (0,), wrap_at: int | None = None
) -> list[str]:
    """The lines of a text table.

    Args:
        rows: The cells of each row, headings included.
        left: The columns that are aligned to the left. The others are aligned to the right.
        wrap_at: The width of a line, past which the last column goes on in further lines.
    """
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [(x.ljust if k in left else x.rjust)(widths[k]) for k, x in enumerate(row)]
        line, indent = "  ".join(cells).rstrip(), " " * sum(width + 2 for width in widths[:-1])
        lines += textwrap.wrap(line, wrap_at, subsequent_indent=indent) if wrap_at else [line]
    return lines


class Tabular:
    """A result that can be given as a table."""

    def _columns(self) -> dict[str, Any]:
        """The table's columns by heading. The first is the index."""
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """The table, as a pandas `DataFrame`."""
        columns = {name: _plain(x) for name, x in self._columns().items()}
        return optional("pandas", "pandas").DataFrame(columns).set_index(next(iter(columns)))

    def write_csv(self, destination: files.Destination, *, overwrite: bool = False) -> None:
        """Write the table as CSV. This does not need pandas.

        Args:
            destination: A path or an open file. A name that ends in `.tsv` gets tabs.
            overwrite: Whether to replace an existing file. By default that is an error.
        """
        columns, content = self._columns(), io.StringIO()
        writer = csv.writer(
            content,
            delimiter="\t" if files.suffix_of(destination) == ".tsv" else ",",
            quoting=csv.QUOTE_NONNUMERIC,  # or a semicolon in a name could start a cell
            lineterminator="\n",
        )
        cells = (
            x if isinstance(x, list) else np.asarray(_plain(x), object) for x in columns.values()
        )
        rows = zip(*cells, strict=True)
        writer.writerow(map(_cell, columns))
        writer.writerows(map(_cell, row) for row in rows)
        written = content.getvalue()
        # Without a byte order mark, Excel takes UTF-8 for the local encoding.
        files.write(written if written.isascii() else "\ufeff" + written, destination, overwrite)


class PlainTable(Tabular):
    """A table of these columns."""

    def __init__(self, columns: dict[str, Any]) -> None:
        self._by_heading = columns

    def _columns(self) -> dict[str, Any]:
        return self._by_heading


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
