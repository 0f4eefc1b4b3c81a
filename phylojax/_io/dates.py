"""Sampling dates, from a table or from the names of the taxa."""

import re
from collections.abc import Iterable

from phylojax import _text as text
from phylojax._data.dates import Date, interpret, looks_like_date
from phylojax._errors import InputError, TaxonError, check_names, listing, suggestion, warn
from phylojax._io import table

# Of several such columns, the first kind is the likeliest to hold the names of the tips.
_NAME_HEADINGS = "name", "taxon", "taxa", "strain", "tip", "sample", "accession", "id"
_DATE_HEADINGS = "date", "collectiondate", "samplingdate", "sampledate"
_MOST_TITLES = 20
_DAY_AS_NUMBER = re.compile(r"[34]\d{4}|(?:19|20)\d\d(?:0[1-9]|1[012])[0-3]\d")
_NOT_OF_SAMPLING = re.compile("submi|release|creat|updat|modif")
_CALENDAR_DATE = re.compile(
    r".*(?<![0-9A-Za-z])((?:1[89]|20)\d\d(?:(?:-(?:\d\d?|[Xx]{2})){1,2}|_[01]\d_[0-3]\d)"
    r"|(?<=[|_@ ])\d\d?(?:-\d\d?-|/\d\d?/|-[A-Za-z]{3}-)\d{4})(?=$|[|_/@ ])",
    re.ASCII,
)
_YEAR = r"\d{4}(?:\.\d+)?"
_LAST_NUMBER = re.compile(rf"(?:^|[|_/@ -])({_YEAR})$|[|_@ ](-?\d+(?:\.\d+)?|\?|NA)$", re.ASCII)


def read_dates(source: text.Source, column: str | None = None) -> dict[str, Date]:
    """Read a table of sampling dates: for each name a year, `(earliest, latest)`, or None.

    Args:
        source: A path or an open file.
        column: The heading of the dates, if there are several or it does not say "date".
    """
    with text.opened(source) as content, text.without_collection():
        return _parse(content.whole(), column)


def _parse(content: str, column: str | None) -> dict[str, Date]:
    rows, name_at, date_at = _columns(content, column)
    if not rows:
        raise InputError("It has a header, but no dates.")
    if unnamed := [row.line for row in rows if not row.cells[name_at]]:
        raise InputError(f"Line {unnamed[0]} has no name.")
    dates: dict[str, Date] = {}
    texts = {row.cells[name_at]: row.cells[date_at] for row in rows}
    for row in rows:
        name, own = row.cells[name_at], row.cells[date_at]
        try:
            dates = dates or interpret(texts)
            if own != texts[name] and interpret(texts | {name: own})[name] != dates[name]:
                raise TaxonError(f"{name!r} has two dates, {own!r} and {texts[name]!r}.", name)
        except TaxonError as error:
            line = next(x.line for x in rows if x.cells[name_at] == error.taxon)
            raise InputError(f"Line {line}: {error}") from None
    if days := [x for x in texts.values() if _DAY_AS_NUMBER.fullmatch(x)]:
        warn(
            f"Dates such as {days[0]} were read as plain numbers. If they are calendar days, as a "
            "spreadsheet may have turned them, write them as 2011-03-25."
        )
    return dates


def _headings(row: table.Row) -> list[str]:
    return [re.sub(r"[\W_]", "", cell.lower()) for cell in row.cells]


def _after_titles(rows: list[table.Row]) -> list[table.Row]:
    def is_header(row: table.Row) -> bool:
        own = _headings(row)
        has_name = any(x.removesuffix("id").removesuffix("name") in _NAME_HEADINGS for x in own)
        is_dated = any("date" in x for x in own) and not any(map(_is_given_date, row.cells))
        return is_dated and (has_name or "name" in own or "date" in own)

    if headers := [k for k, row in enumerate(rows[:_MOST_TITLES]) if is_header(row)]:
        return table.squared(rows[headers[-1] :])
    first = next((k for k, row in enumerate(rows) if any(row.cells[1:])), 0)
    if _is_given_date([*rows[first].cells, ""][1]):  # no header, so a name alone has no date
        undated = [row for row in rows[:first] if len(row.cells) > 1]
        return table.squared([*undated, *rows[first:]], len(rows[first].cells))
    return table.squared(rows[first:])


def _is_given_date(cell: str) -> bool:
    return bool(cell) and looks_like_date(cell)


def _joined_days(header: table.Row, rows: list[table.Row]) -> list[table.Row]:
    """With the whole date as a last cell, from the columns year, month and day."""
    places = [
        _headings(header).index(x) for x in ("year", "month", "day") if x in _headings(header)
    ]
    return [
        table.Row(line, [*cells, "-".join(cells[k] for k in places).rstrip("-")])
        for line, cells in rows
    ]


def _columns(content: str, column: str | None) -> tuple[list[table.Row], int, int]:
    """The rows after any header, and the places of the name and the date in them."""
    header, *rows = _after_titles(table.ragged(content))
    if len(header.cells) < 2:
        raise InputError("It needs a column of names and a column of dates.")
    headings = _headings(header)
    if {"year", "month"} <= set(headings) and not any("date" in x for x in headings):
        rows, headings = _joined_days(header, rows), [*headings, "date"]
    if column is not None:
        wanted = re.sub(r"[\W_]", "", str(column).lower())
        if headings.count(wanted) != 1:
            raise InputError(
                f"No one column is headed {column!r}. {suggestion(column, header.cells)}"
            )
        dated = [headings.index(wanted)]
    elif _is_given_date(header.cells[1]):
        if re.fullmatch(r"\d{1,3} \d{4}\b.*", " ".join(header.cells[1:3])):
            warn(
                f"The date of {header.cells[0]!r} was read as {header.cells[1]}. If that is part "
                "of its name, put a tab or a comma between the columns."
            )
        return [header, *rows], 0, 1
    else:
        dated = [k for x in _DATE_HEADINGS for k, own in enumerate(headings) if own == x][:1]
        any_date = [k for k, own in enumerate(headings) if "date" in own]
        dated = dated or [k for k in any_date if not _NOT_OF_SAMPLING.search(headings[k])]
        dated = (
            dated or [k for k, own in enumerate(headings) if own in ("year", "time")] or any_date
        )
    if not dated:  # there is no header, and the first date is empty or at fault
        return [header, *rows], 0, 1
    if len(dated) > 1:
        names = listing([header.cells[k] for k in dated])
        raise InputError(f"Several columns hold dates: {names}. Name one as the column.")
    others = [k for k in range(len(headings)) if k != dated[0]]
    named = [
        k
        for kind in _NAME_HEADINGS
        for k in others
        if headings[k] in (kind, kind + "id", kind + "name")
    ]
    return rows, (named or others)[0], dated[0]


def dates_from_names(names: Iterable[str], pattern: str | None = None) -> dict[str, Date]:
    """The dates that the names of taxa hold, as in `A/Oita/3/1983` or `EM096|2014-05-26`.

    Args:
        names: Such as `tree.names`.
        pattern: A regular expression whose one group is the date. By default it is a calendar date
            anywhere in the name, or else the number that ends it.
    """
    names = [names] if isinstance(names, str) else list(names)
    check_names(names)
    try:
        finders = [_CALENDAR_DATE, _LAST_NUMBER] if pattern is None else [re.compile(pattern)]
    except (re.error, TypeError) as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}.") from None
    if pattern is not None and finders[0].groups != 1:
        raise InputError(rf"The pattern needs one group, as in '_(\d{{4}})_', unlike '{pattern}'.")
    texts = {}
    for name in names:
        if match := next(filter(None, (finder.search(name) for finder in finders)), None):
            texts[name] = (match[match.lastindex] if match.lastindex else "?").replace("_", "-")
    if lacking := [name for name in names if name not in texts]:
        raise InputError(
            f"No date was found in {listing(lacking)}. Give a pattern that finds it, or a table."
        )
    dates = interpret(texts)
    odd = [x for x, date in dates.items() if isinstance(date, float) and not 1500 < date < 2200]
    if odd and pattern is None:
        warn(f"The date of {odd[0]!r} was read as {dates[odd[0]]:g}. If wrong, give a pattern.")
    return dates
