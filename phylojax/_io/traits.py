"""Discrete traits, from a table."""

from collections.abc import Sequence

from phylojax._data.alignment import Alignment
from phylojax._io import table
from phylojax._util import files
from phylojax._util.errors import InputError, check_names, listing, suggestion


def read_traits(
    source: files.Source,
    column: str | None = None,
    *,
    states: Sequence[str] | None = None,
    taxa: Sequence[str] | None = None,
) -> Alignment:
    """Read a discrete trait from a CSV or TSV table with a header.

    Args:
        source: A path or an open file.
        column: The trait's heading. By default the table must have just one trait.
        states: All the labels, in order. By default, those that occur, sorted. A cell such as
            `forest|sea` allows either, and `forest:0.9|sea:0.1` gives their probabilities.
        taxa: The names of the tips, such as `tree.names`. The names are then read from the column
            that has most of them. By default, from the first that does not just number the rows.
    """
    with files.opened(source) as content:
        header, *rows = table.parse(content.whole())
        if len(header.cells) < 2 or not rows:
            raise InputError("It needs a header, a column of taxa and a column for a trait.")
        name_at = _name_column(header, rows, column, taxa)
        trait_at = _trait_column(header, rows, name_at, column)
        if any(row.cells[trait_at] == header.cells[trait_at] for row in rows):
            raise InputError(f"It needs a header, but {header.cells[trait_at]!r} is a state too.")
        check_names([row.cells[name_at] for row in rows])
        cells = {row.cells[name_at]: row.cells[trait_at].split("|") for row in rows}
        return Alignment.from_traits(cells, states)


def _numbers_rows(rows: list[table.TableRow]) -> bool:
    """Whether the first column counts up from 0 or 1, as pandas, R and databases write it."""
    first = [row.cells[0].removesuffix(".0") for row in rows]
    return any(first == [str(k + start) for k in range(len(rows))] for start in (0, 1))


def _name_column(
    header: table.TableRow,
    rows: list[table.TableRow],
    trait: str | None,
    taxa: Sequence[str] | None,
) -> int:
    headed = table.name_columns(header)
    if not _numbers_rows(rows):
        likeliest = [0, *headed]
    elif not header.cells[0] and len(header.cells) > 2:
        likeliest = [*headed, 1]
    else:
        likeliest = headed
    columns = [*likeliest, *range(len(header.cells))]
    others = [k for k in columns if header.cells[k].lower() != str(trait).lower()]
    return table.matching_column(rows, others or columns, taxa)


def _trait_column(
    header: table.TableRow, rows: list[table.TableRow], name_at: int, column: str | None
) -> int:
    headings = {k: heading for k, heading in enumerate(header.cells) if k != name_at}
    if column is None:
        not_traits = table.name_columns(header) + ([0] if _numbers_rows(rows) else [])
        columns = [k for k in headings if k not in not_traits] or list(headings)
        if len(columns) > 1:
            traits = listing([headings[k] for k in columns])
            raise InputError(f"It has several traits. Give one as the column: {traits}.")
        return columns[0]
    columns = [k for k, heading in headings.items() if heading == column]
    columns = columns or [k for k, x in headings.items() if x.lower() == str(column).lower()]
    if len(columns) != 1:
        raise InputError(
            f"No one column is headed {column!r}. {suggestion(column, headings.values())}"
        )
    return columns[0]
