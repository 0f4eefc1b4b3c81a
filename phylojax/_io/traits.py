"""Discrete traits, from a table."""

from collections.abc import Sequence

from phylojax import _text as text
from phylojax._data.alignment import Alignment
from phylojax._errors import InputError, check_names, listing, suggestion
from phylojax._io import table


def read_traits(
    source: text.Source, column: str | None = None, *, states: Sequence[str] | None = None
) -> Alignment:
    """Read a discrete trait from a CSV or TSV table with a header, and taxa in its first column.

    Args:
        source: A path or an open file.
        column: The trait's heading. It can be left out if there is one trait.
        states: As for `Alignment.from_traits`. A cell such as `forest|sea` allows either.
    """
    with text.opened(source) as content, text.without_collection():
        (_, (_, *headings)), *rows = table.parse(content.whole())
        if not headings or not rows:
            raise InputError("It needs a header, a column of taxa and a column for a trait.")
        if column is None and len(headings) > 1:
            raise InputError(f"It has several traits. Give one as the column: {listing(headings)}.")
        if column not in headings:
            column = next((x for x in headings if x.lower() == str(column).lower()), column)
        if column is not None and headings.count(column) != 1:
            raise InputError(f"No one column is headed {column!r}. {suggestion(column, headings)}")
        position = 1 + headings.index(column or headings[0])
        if any(row.cells[position] == headings[position - 1] for row in rows):
            raise InputError(f"It needs a header, but {headings[position - 1]!r} is a state too.")
        check_names([row.cells[0] for row in rows])
        cells = {row.cells[0]: row.cells[position].split("|") for row in rows}
        return Alignment.from_traits(cells, states)
