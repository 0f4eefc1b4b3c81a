"""Finds the names and the dates in a table, and whether its dates are ages."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from phylojax._data.dates import looks_like_date
from phylojax._io import table
from phylojax._io.table import Row
from phylojax._util.errors import InputError, listing, suggestion

_DATE_HEADINGS = "date", "collectiondate", "samplingdate", "sampledate"
_NOT_OF_SAMPLING = re.compile("submi|release|creat|updat|modif")
_AGE = re.compile(
    r"\b(?:(?:tip|sample|node)?(?:age|height)s?|(?:cal|[km]?y|[km]?yrs?|years?|ka)?bp"
    r"|[km](?:a|ya|yrs?)|ago|before|bce?)\b"
)
_NOT_AGE = re.compile(r"\b(?:host|patient|length|size|ad|ce)\b")  # "length (bp)", "year BC/AD"
_LSD_COUNT = re.compile(r"\s*(\d{1,9})[ \t,;]*(?:#.*)?\n", re.ASCII)
_MOST_TITLES = 20


class DateColumns(NamedTuple):
    rows: list[Row]  # each has a name and a date
    heading: str  # of the dates; empty if there is no header


def find(
    content: str, column: str | None, ages: bool | None, taxa: Sequence[str] | None
) -> DateColumns:
    """The arguments are those of `read_dates`."""
    header, *rows = _after_titles(_rows(content))
    if len(header.cells) < 2:
        raise InputError("It needs a column of names and a column of dates.")
    headings = _headings(header)
    if {"year", "month"} <= set(headings) and not any("date" in x for x in headings):
        header, *rows = _with_whole_dates(header, rows)
    date_at = _date_column(header, rows, ages) if column is None else _named_column(header, column)
    if date_at is None:
        return DateColumns(_without_header([header, *rows], taxa), "")
    columns = [k for k in (*table.name_columns(header), *range(len(header.cells))) if k != date_at]
    name_at = table.matching_column(rows, columns, taxa)
    pairs = [Row(line, [cells[name_at], cells[date_at]]) for line, cells in rows]
    return DateColumns(pairs, header.cells[date_at])


def means_ages(heading: str) -> bool:
    words = re.sub(r"[\W\d_]+|(?<=[a-z]{3})(?=[A-Z])", " ", heading).lower()
    return bool(_AGE.search(words)) and not _NOT_AGE.search(words)


def _rows(content: str) -> list[Row]:
    """LSD2's files start with the number of rows, and may have remarks after `#`."""
    if not (count := _LSD_COUNT.match(content)):
        return table.ragged(content)
    lines = [re.sub(r"(?<!\S)#.*", "", line) for line in content.split("\n")]
    closed_up = [re.sub(r"\([^()]*\)", lambda x: "".join(x[0].split()), line) for line in lines]
    _, *rows = table.ragged("\n".join(" ".join(line.split()) for line in closed_up))
    if not rows or len(rows) != int(count[1]):
        raise InputError(f"Its first line promises {count[1]} dates, but {len(rows)} follow.")
    return rows


def _headings(row: Row) -> list[str]:
    return [table.plain_heading(cell) for cell in row.cells]


def _is_given_date(cell: str) -> bool:
    return bool(cell) and looks_like_date(cell)


def _is_header(row: Row) -> bool:
    headings = _headings(row)
    is_dated = any("date" in x for x in headings) or any(map(means_ages, row.cells))
    is_named = bool(table.name_columns(row)) or "date" in headings or "age" in headings
    return is_dated and is_named and not any(map(_is_given_date, row.cells))


def _after_titles(rows: list[Row]) -> list[Row]:
    if headers := [k for k, row in enumerate(rows[:_MOST_TITLES]) if _is_header(row)]:
        first = headers[-1]
    else:
        first = next((k for k, row in enumerate(rows) if any(row.cells[1:])), 0)
    if _is_given_date([*rows[first].cells, ""][1]):  # no header, so a name alone has no date
        undated = [row for row in rows[:first] if len(row.cells) > 1]
        return table.squared([*undated, *rows[first:]], len(rows[first].cells))
    (line, headings), *rows = rows[first:]
    joined = " ".join(headings[1:]).strip()  # spaces may have split "years before present"
    if all(len(row.cells) <= 2 for row in rows) and (means_ages(joined) or joined.endswith("date")):
        headings = [headings[0], joined]
    return table.squared([Row(line, headings), *rows])


def _with_whole_dates(header: Row, rows: list[Row]) -> list[Row]:
    """With a last column of dates, from the columns year, month and day."""
    headings = _headings(header)
    places = [headings.index(x) for x in ("year", "month", "day") if x in headings]
    return [Row(header.line, [*header.cells, "date"])] + [
        Row(line, [*cells, "-".join(cells[k] for k in places).rstrip("-")]) for line, cells in rows
    ]


def _named_column(header: Row, column: str) -> int:
    headings, wanted = _headings(header), table.plain_heading(str(column))
    if headings.count(wanted) != 1:
        raise InputError(f"No one column is headed {column!r}. {suggestion(column, header.cells)}")
    return headings.index(wanted)


def _date_column(header: Row, rows: list[Row], ages: bool | None) -> int | None:
    """None if this is no header. Dates come before ages, which may be those of patients."""
    if any(map(_is_given_date, header.cells[1:3])) and not _is_header(header):
        return None
    headings = dict(enumerate(_headings(header)))
    any_date = [k for k, heading in headings.items() if "date" in heading]
    aged = [k for k, cell in enumerate(header.cells) if means_ages(cell)]
    choices = [
        aged if ages else [],
        [k for x in _DATE_HEADINGS for k, heading in headings.items() if heading == x][:1],
        [k for k in any_date if not _NOT_OF_SAMPLING.search(headings[k])],
        [
            k
            for k, heading in headings.items()
            if re.fullmatch("(collection|sampling)?years?", heading)
        ],
        [k for k, heading in headings.items() if heading == "time"],
        aged,
        any_date,
    ]
    dated = next(filter(None, choices), [])
    if ages is None and dated != aged:  # no patient is so old, and a date may be of a dig
        ancient = [k for k in aged if any(re.match(r"\d{4}", row.cells[k]) for row in rows)]
        dated = sorted({*dated, *ancient})
    if not dated and table.name_columns(header):
        raise InputError(
            f"No column is headed 'date' or 'age'. Name one of {listing(header.cells)}."
        )
    if len(dated) > 1:
        names = listing([header.cells[k] for k in dated])
        raise InputError(f"Several columns hold dates: {names}. Name one as the column.")
    return dated[0] if dated else None


def _without_header(rows: list[Row], taxa: Sequence[str] | None) -> list[Row]:
    """The dates follow the names."""
    name_at = table.matching_column(rows, list(range(len(rows[0].cells) - 1)), taxa)
    for line, cells in rows:
        name, date, *rest = cells[name_at:]
        if date.lstrip("-").isdigit() and any(re.match(r"\d", cell) for cell in rest):
            raise InputError(
                f"Line {line}: {date} may be the date of {name!r}, or only a part of its name or "
                "date. Give the table a header, and put tabs between its columns."
            )
    return [Row(line, cells[name_at : name_at + 2]) for line, cells in rows]
