"""Sampling dates, from a table or from the names of the taxa."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from phylojax._data.dates import (
    MONTH_NAME,
    Date,
    are_dates,
    interpret,
    looks_like_date,
    span,
)
from phylojax._io import table
from phylojax._io.table import TableRow
from phylojax._util import files
from phylojax._util.errors import InputError, TaxonError, check_names, listing, suggestion
from phylojax._util.tables import means_unknown

_EARLIEST_YEAR, _LATEST_YEAR = 1500, 2100  # a number in a name passes for a year between these

_YEAR = r"(?:1[89]|20)\d\d"
_ISO_DATE = rf"{_YEAR}(?:-(?:\d\d?|xx)){{1,2}}"
_CALENDAR_DATE = re.compile(
    rf"(?<![0-9a-z])(?:{_ISO_DATE}(?:/{_ISO_DATE})?|{_YEAR}_[01]\d_[0-3]\d"
    rf"|{_YEAR}\.\d\d?\.\d\d?|(?<=[|_@ ]){_YEAR}/\d\d?/\d\d?"
    rf"|(?<=[|_@ ])(?:\d\d?-\d\d?-|\d\d?/\d\d?/|\d\d?\.\d\d?\.|[0-3]\d_[0-3]\d_){_YEAR}"
    rf"|(?:[0-3]?\d([-_/. ]?))?(?:{MONTH_NAME})(?(1)\1|[-_/. ]?){_YEAR}"
    rf"|(?:{MONTH_NAME})([-_/ ])[0-3]?\d\2{_YEAR}"
    rf"|{_YEAR}([-_/. ]?)(?:{MONTH_NAME})(?:\3[0-3]?\d)?)(?=$|[|_/@ ])",
    re.ASCII | re.IGNORECASE,
)
# Such numbers may also be those of an isolate, as in A/Oita/3/1983 or A/swine/Iowa/15/3/1999.
_DATE_OR_ISOLATE = re.compile(
    rf"[-|_/@ ]([0-3]?\d([-_/.])[0-3]?\d\2{_YEAR}|(?<=[|_@ ])(?:0[1-9]|1[012])[-/]{_YEAR})$",
    re.ASCII,
)
# Ends of names whose last number may be no date, or only a piece of an age.
_SECOND_YEAR = re.compile(rf"(?<![0-9A-Za-z]){_YEAR}[-|_/@ ](?:.*[-|_/@ ])?1[567]\d\d$", re.ASCII)
_SPLIT_AGE = re.compile(r"[|_/@ ](?:\d+-\d+|\d{1,3}[_ ]0\d\d)(?:_?y?BP)?$", re.ASCII)
_MONTH_OR_WORD = re.compile(rf"(?:{MONTH_NAME})[_/ ].*|.*[_/ ](?:{MONTH_NAME})", re.IGNORECASE)
_UNKNOWN = r"\?|NA|[Uu]nknown|XXXX-XX-XX"
_LAST_NUMBER = re.compile(
    rf"(?:^|[|_/@ -])(\d{{4}}(?:\.\d+)?)$|[|_@ ](-?\d+(?:\.\d+)?|{_UNKNOWN})$", re.ASCII
)
_LAST_AGE = re.compile(rf"[|_/@ -](-?\d+(?:\.\d+)?|{_UNKNOWN})(?:_?y?BP)?$", re.ASCII)

_DATE_HEADINGS = "date", "collectiondate", "samplingdate", "sampledate"
_OF_SAMPLING = re.compile(r"\b(?:collect|sampl|isolat(?:ed|ion))")
_OF_OTHER_EVENTS = re.compile(
    r"submi|release|creat|updat|modif|birth|\bborn|\bdob\b|publi|deposit|receiv|sequenc(?:ed|ing)"
)
_AGE = re.compile(
    r"\b(?:(?:tip|sample|node)?(?:age|height)s?|(?:cal|[km]?y|[km]?yrs?|years?|ka)?bp"
    r"|[km](?:a|ya|yrs?)|ago|before|bce?)\b"
)
_NOT_AGE = re.compile(r"\b(?:host|patient|length|size|ad|ce)\b")  # "length (bp)", "year BC/AD"
_LSD_COUNT = re.compile(r"\s*(\d{1,9})[ \t,;]*(?:#.*)?\n", re.ASCII)
_MOST_TITLES = 20


def read_dates(
    source: files.Source,
    column: str | None = None,
    *,
    ages: bool | None = None,
    taxa: Sequence[str] | None = None,
) -> dict[str, Date]:
    """Read a table of sampling dates.

    Args:
        source: A path or an open file.
        column: The heading of the dates. By default, the one that best fits dates of sampling.
        ages: Whether the numbers are times before the present. Each date is then minus the age,
            in the table's unit. By default they are if the heading is one such as `age` or `BP`.
        taxa: The names of the tips, such as `tree.names`. The names are then read from the column
            that has most of them. By default, from one with a heading such as `name` or `strain`.

    Returns:
        For each name a decimal year, a pair `(earliest, latest)`, or None if the date is unknown.
    """
    with files.opened(source) as content:
        rows, heading = _names_and_dates(content.whole(), column, ages, taxa)
        are_ages = _means_ages(heading) if ages is None else ages
        dates = _dates_of(rows, are_ages)
        if ages is None and are_ages:
            _check_ages(dates, heading)
        elif ages is None and table.plain_heading(heading) != "time":
            _check_years(dates)
        return dates


def _names_and_dates(
    content: str, column: str | None, ages: bool | None, taxa: Sequence[str] | None
) -> tuple[list[tuple[int, str, str]], str]:
    """The line, name and date of each row, and the heading of the dates if there is one."""
    header, *rows = _after_titles(_rows(content))
    if len(header.cells) < 2:
        raise InputError("It needs a column of names and a column of dates.")
    if column is None:
        rows = _with_whole_dates(header, rows)
    date_at = _date_column(header, rows, ages) if column is None else _named_column(header, column)
    if date_at is None:
        return _without_header([header, *rows], taxa), ""
    columns = [k for k in (*table.name_columns(header), *range(len(header.cells))) if k != date_at]
    name_at = table.matching_column(rows, columns, taxa)
    return [(line, cells[name_at], cells[date_at]) for line, cells in rows], header.cells[date_at]


def _words(heading: str) -> str:
    return re.sub(r"[\W\d_]+|(?<=[a-z]{3})(?=[A-Z])", " ", heading).lower().strip()


def _means_ages(heading: str) -> bool:
    return bool(_AGE.search(_words(heading))) and not _NOT_AGE.search(_words(heading))


def _rows(content: str) -> list[TableRow]:
    """The table's rows. LSD2's files start with a count, and may have remarks after `#`."""
    if not (count := _LSD_COUNT.match(content)):
        return table.ragged(content)
    lines = [re.sub(r"(?<!\S)#.*", "", line) for line in content.split("\n")]
    closed_up = [re.sub(r"\([^()]*\)", lambda x: "".join(x[0].split()), line) for line in lines]
    _, *rows = table.ragged("\n".join(" ".join(line.split()) for line in closed_up))
    if not rows or len(rows) != int(count[1]):
        raise InputError(f"Its first line promises {count[1]} dates, but {len(rows)} follow.")
    return rows


def _headings(row: TableRow) -> list[str]:
    return [table.plain_heading(cell) for cell in row.cells]


def _is_given_date(cell: str) -> bool:
    return bool(cell) and looks_like_date(cell)


def _is_header(row: TableRow) -> bool:
    headings = _headings(row)
    is_dated = any("date" in x for x in headings) or any(map(_means_ages, row.cells))
    is_named = bool(table.name_columns(row)) or "date" in headings or "age" in headings
    return is_dated and is_named and not any(map(_is_given_date, row.cells))


def _after_titles(rows: list[TableRow]) -> list[TableRow]:
    if headers := [k for k, row in enumerate(rows[:_MOST_TITLES]) if _is_header(row)]:
        first = headers[-1]
    else:
        first = next((k for k, row in enumerate(rows) if any(row.cells[1:])), 0)
    if _is_given_date([*rows[first].cells, ""][1]):  # no header, so a name alone has no date
        undated = [row for row in rows[:first] if len(row.cells) > 1]
        return table.squared([*undated, *rows[first:]], len(rows[first].cells))
    (line, headings), *rows = rows[first:]
    joined = " ".join(headings[1:]).strip()  # spaces may have split "years before present"
    if all(len(row.cells) <= 2 for row in rows) and (
        _means_ages(joined) or joined.endswith("date")
    ):
        headings = [headings[0], joined]
    return table.squared([TableRow(line, headings), *rows])


def _with_whole_dates(header: TableRow, rows: list[TableRow]) -> list[TableRow]:
    """The rows, in which a column of years has the month and day of any columns that go with it."""
    headings, rows = _headings(header), [TableRow(line, cells.copy()) for line, cells in rows]
    for k, heading in enumerate(headings):
        wanted = [heading.replace("year", unit) for unit in ("year", "month", "day")]
        if "year" in heading and wanted[1] in headings:
            places = [headings.index(x) for x in wanted if x in headings]
            for _, cells in rows:
                known = itertools.takewhile(
                    lambda x: not means_unknown(x), (cells[j] for j in places)
                )
                cells[k] = "-".join(known)
    return rows


def _named_column(header: TableRow, column: str) -> int:
    headings, wanted = _headings(header), table.plain_heading(str(column))
    if headings.count(wanted) != 1:
        raise InputError(f"No one column is headed {column!r}. {suggestion(column, header.cells)}")
    return headings.index(wanted)


def _date_column(header: TableRow, rows: list[TableRow], ages: bool | None) -> int | None:
    """The column of dates, or else of ages (which may be patients'). None without a header."""
    if any(map(_is_given_date, header.cells[1:3])) and not _is_header(header):
        return None
    aged = [k for k, cell in enumerate(header.cells) if _means_ages(cell)]
    any_date = [k for k, heading in enumerate(_headings(header)) if "date" in heading]
    dated = (aged if ages else []) or _of_sampling(header, rows, aged) or aged or any_date
    if ages is None and dated != aged:  # beside the ages of old samples, a date may be of a dig
        dated = sorted({*dated, *(k for k in aged if not _may_be_of_patients(header, rows, k))})
    if not dated and table.name_columns(header):
        raise InputError(
            f"No column is headed 'date' or 'age'. Name one of {listing(header.cells)}."
        )
    if len(dated) > 1:
        names = listing([header.cells[k] for k in dated])
        raise InputError(f"Several columns hold dates: {names}. Name one as the column.")
    return dated[0] if dated else None


def _may_be_of_patients(header: TableRow, rows: list[TableRow], column: int) -> bool:
    is_plain = _words(header.cells[column]).removesuffix(" years") in ("age", "height")
    return is_plain and not any(re.match(r"\d[,.]?\d{3}", row.cells[column]) for row in rows)


def _of_sampling(header: TableRow, rows: list[TableRow], aged: list[int]) -> list[int]:
    """The columns that are likeliest to hold the dates of sampling, by heading and by content."""
    headings, words = _headings(header), list(map(_words, header.cells))
    if exact := [headings.index(x) for x in _DATE_HEADINGS if x in headings]:
        return exact[:1]
    columns = {
        k: [row.cells[k] for row in rows]
        for k in range(len(words))
        if k not in aged and not _OF_OTHER_EVENTS.search(words[k])
    }
    headed = [k for k in columns if re.search(r"date|year|^time$", headings[k])]
    # With two columns there is no choice, and nothing to show that the first row is a header.
    unheaded = set(columns) - {0, *table.name_columns(header)} if len(words) > 2 else set()
    dated = {*headed, *(k for k in unheaded if are_dates(columns[k], bare_years=not headed))}
    dated = {k for k in dated if _OF_SAMPLING.search(words[k])} or dated
    # A column of years adds nothing to one that has the same years with their days.
    return [
        k
        for k in sorted(dated)
        if not any(
            columns[j] != columns[k] and all(map(str.__contains__, columns[j], columns[k]))
            for j in dated
        )
    ]


def _without_header(rows: list[TableRow], taxa: Sequence[str] | None) -> list[tuple[int, str, str]]:
    """The line, name and date of each row, where the dates are in the column after the names."""
    name_at = table.matching_column(rows, list(range(len(rows[0].cells) - 1)), taxa)
    for line, cells in rows:
        name, date, *rest = cells[name_at:]
        may_be_split = date.lstrip("-").isdigit() and any(re.match(r"\d", cell) for cell in rest)
        if may_be_split or any(are_dates([cell], bare_years=False) for cell in rest):
            raise InputError(
                f"Line {line}: {date} may be the date of {name!r}, or only a part of its name or "
                "date. Give the table a header, and put tabs between its columns."
            )
    return [(line, cells[name_at], cells[name_at + 1]) for line, cells in rows]


def _dates_of(rows: list[tuple[int, str, str]], ages: bool) -> dict[str, Date]:
    if not rows:
        raise InputError("It has a header, but no dates.")
    if unnamed := [line for line, name, _ in rows if not name]:
        raise InputError(f"Line {unnamed[0]} has no name.")
    texts = {name: date for _, name, date in rows}
    try:
        dates = interpret(texts, ages)
        for _, name, date in rows:
            if date != texts[name] and interpret(texts | {name: date}, ages)[name] != dates[name]:
                raise TaxonError(f"{name!r} has two dates, {date!r} and {texts[name]!r}.", name)
    except TaxonError as error:
        line = next(line for line, name, _ in rows if name == error.taxon)
        raise InputError(f"Line {line}: {error}") from None
    return dates


def _numbers(dates: Mapping[str, Date]) -> dict[str, float]:
    return {name: date for name, date in dates.items() if isinstance(date, float)}


def _check_ages(dates: Mapping[str, Date], heading: str) -> None:
    numbers = _numbers(dates).values()
    if any(numbers) and min(numbers) >= 0:
        raise InputError(
            f"The heading {heading!r} means times before the present, but the numbers under it are "
            "negative. Remove their signs or, if they run forwards, head the column 'date'."
        )


def _check_years(dates: Mapping[str, Date]) -> None:
    """Refuse such numbers as 40627, a spreadsheet's count of days, unless time starts near 0."""
    if any(0 <= span(date)[0] < _EARLIEST_YEAR for date in set(dates.values())):
        return
    if large := [(name, x) for name, x in _numbers(dates).items() if x >= 10_000]:
        name, number = large[0]
        raise InputError(
            f"The date of {name!r} is {number:.12g}, which is no year. If it is a calendar day "
            "that a spreadsheet turned into a number, write it as 2011-03-25. Otherwise head the "
            "column 'age' for times before the present, or 'time' for times that run forwards."
        )


def dates_from_names(
    names: Iterable[str], pattern: str | None = None, *, ages: bool | None = None
) -> dict[str, Date]:
    """The dates that the names of taxa hold, as in `A/Oita/3/1983` or `EM096|2014-05-26`.

    Args:
        names: The names of the taxa, such as `tree.names`.
        pattern: A regular expression whose one group is the date. By default it is a calendar date
            anywhere in the name, or else the year that ends it.
        ages: Whether the numbers are times before the present, as in `bison_12000`. Each date is
            then minus the age. By default they are not.
    """
    names = [names] if isinstance(names, str) else list(names)
    check_names(names)
    if pattern is not None:
        texts = _matched_by(_compiled(pattern), names)
    else:
        texts = _usual_dates(names, bool(ages))
    if lacking := [name for name in names if name not in texts]:
        raise InputError(
            f"No date was found in {listing(lacking)}. Give a pattern that finds it, or a table."
        )
    dates = interpret({name: texts[name].replace("_", "-") for name in names}, bool(ages))
    odd = [name for name, x in _numbers(dates).items() if not _EARLIEST_YEAR < x < _LATEST_YEAR]
    if odd and pattern is None and ages is None:
        raise InputError(
            f"{odd[0]!r} ends in {texts[odd[0]]}, which is no likely year. If the names end in "
            "times before the present, say so with ages=True (--ages in a shell). Otherwise give "
            r"a pattern that finds the date, such as '_([-\d.]+)$' for this number."
        )
    return dates


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        finder = re.compile(pattern)
    except (re.error, TypeError) as error:
        raise InputError(f"{pattern!r} is not a regular expression: {error}.") from None
    if finder.groups != 1:
        raise InputError(rf"The pattern needs one group, as in '_(\d{{4}})_', unlike '{pattern}'.")
    return finder


def _matched_by(finder: re.Pattern[str], names: list[str]) -> dict[str, str]:
    matches = {name: match for name in names if (match := finder.search(name))}
    return {name: x[x.lastindex] if x.lastindex else "?" for name, x in matches.items()}


def _usual_dates(names: list[str], ages: bool) -> dict[str, str]:
    """Each name's calendar date, or else its last number, with a day and month if all have them."""
    for name in names:
        if end := (_SPLIT_AGE if ages else _SECOND_YEAR).search(name):
            raise InputError(
                f"{name!r} ends in {end[0]!r}, so it is ambiguous which number is its date. Give a "
                "pattern that finds the date, or a table."
            )
    clear = _calendar_dates(names)
    if ages:
        return _matched_by(_LAST_AGE, names) | clear
    dates = _matched_by(_DATE_OR_ISOLATE, names)
    doubtful, undated = dates.keys() - clear, len(names) - len(dates | clear)
    if 0 < undated <= len(doubtful):
        raise InputError(
            f"It is ambiguous whether {min(doubtful)!r} ends in a calendar date, or in the number "
            "of an isolate and a year. Give a pattern that finds the date, or a table."
        )
    return _matched_by(_LAST_NUMBER, names) | ({} if undated else dates) | clear


def _is_isolate(match: re.Match[str]) -> bool:
    """Whether another year follows what looks like a date, as in `A/Perth/2009-10/2012`."""
    year = re.match(rf"/({_YEAR})(?![-\d])", match.string[match.end() :])
    return year is not None and year[1] not in match[0]


def _calendar_dates(names: list[str]) -> dict[str, str]:
    """The calendar date in each name that has one."""
    texts = {}
    for name in names:
        matches = itertools.filterfalse(_is_isolate, _CALENDAR_DATE.finditer(name))
        dates = list(dict.fromkeys(match[0] for match in matches))
        if len(dates) > 1:
            raise InputError(
                f"{name!r} has several dates: {listing(dates)}. Give a pattern that finds the "
                "date of sampling."
            )
        if dates:
            texts[name] = dates[0]
    doubtful = [name for name, date in texts.items() if _MONTH_OR_WORD.fullmatch(date)]
    if doubtful and len(doubtful) <= len(names) - len(texts):  # such as Cape_May_2011
        raise InputError(
            f"It is ambiguous whether {texts[doubtful[0]]!r} in {doubtful[0]!r} names a month, "
            "since other names have none. Give a pattern that finds the date, or a table."
        )
    return texts
