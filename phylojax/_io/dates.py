"""Sampling dates, from a table or from the names of the taxa."""

import re
from collections.abc import Iterable, Mapping, Sequence

from phylojax._data.dates import MONTH_NAME, Date, interpret, span
from phylojax._io import date_columns, table
from phylojax._util import files
from phylojax._util.errors import InputError, TaxonError, check_names, listing

_EARLIEST_YEAR, _LATEST_YEAR = 1500, 2100  # of a number that passes for a year with no more said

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
_MONTH_OR_WORD = re.compile(rf"(?:{MONTH_NAME})[_/ ].*|.*[_/ ](?:{MONTH_NAME})", re.IGNORECASE)
_UNKNOWN = r"\?|NA|[Uu]nknown|XXXX-XX-XX"
_LAST_NUMBER = re.compile(
    rf"(?:^|[|_/@ -])(\d{{4}}(?:\.\d+)?)$|[|_@ ](-?\d+(?:\.\d+)?|{_UNKNOWN})$", re.ASCII
)
_LAST_AGE = re.compile(rf"[|_/@ -](-?\d+(?:\.\d+)?|{_UNKNOWN})(?:_?y?BP)?$", re.ASCII)


def read_dates(
    source: files.Source,
    column: str | None = None,
    *,
    ages: bool | None = None,
    taxa: Sequence[str] | None = None,
) -> dict[str, Date]:
    """Read a table of sampling dates: for each name a year, `(earliest, latest)`, or None.

    Args:
        source: A path or an open file.
        column: The heading of the dates, if there are several or it does not say "date".
        ages: Whether the numbers are times before the present. Each date is then minus the age,
            in the table's unit. By default they are under a heading such as `age` or `years BP`.
        taxa: The names of the tips, such as `tree.names`. The names are then read from the column
            that has most of them. By default, from one with a heading such as `name` or `strain`.
    """
    with files.opened(source) as content:
        rows, heading = date_columns.find(content.whole(), column, ages, taxa)
        are_ages = date_columns.means_ages(heading) if ages is None else ages
        dates = _dates_of(rows, are_ages)
        if ages is None and are_ages:
            _check_ages(dates, heading)
        elif ages is None and table.plain_heading(heading) != "time":
            _check_years(dates)
        return dates


def _dates_of(rows: list[table.Row], ages: bool) -> dict[str, Date]:
    if not rows:
        raise InputError("It has a header, but no dates.")
    if unnamed := [line for line, (name, _) in rows if not name]:
        raise InputError(f"Line {unnamed[0]} has no name.")
    texts = {name: date for _, (name, date) in rows}
    try:
        dates = interpret(texts, ages)
        for _, (name, date) in rows:
            if date != texts[name] and interpret(texts | {name: date}, ages)[name] != dates[name]:
                raise TaxonError(f"{name!r} has two dates, {date!r} and {texts[name]!r}.", name)
    except TaxonError as error:
        line = next(line for line, (name, _) in rows if name == error.taxon)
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
    if any(date is not None and 0 <= span(date)[0] < _EARLIEST_YEAR for date in dates.values()):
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
        names: Such as `tree.names`.
        pattern: A regular expression whose one group is the date. By default it is a calendar date
            anywhere in the name, or else the year that ends it.
        ages: Whether the numbers are times before the present, as in `bison_12000`. Each date is
            then minus the age. By default they are not.
    """
    names = [names] if isinstance(names, str) else list(names)
    check_names(names)
    if pattern is not None:
        texts = _found_by(_compiled(pattern), names)
    else:
        texts = _found_by(_LAST_AGE if ages else _LAST_NUMBER, names) | _calendar_dates(names)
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


def _found_by(finder: re.Pattern[str], names: list[str]) -> dict[str, str]:
    matches = {name: match for name in names if (match := finder.search(name))}
    return {name: x[x.lastindex] if x.lastindex else "?" for name, x in matches.items()}


def _calendar_dates(names: list[str]) -> dict[str, str]:
    """The calendar date in each name that has one."""
    texts = {}
    for name in names:
        found = list(dict.fromkeys(match[0] for match in _CALENDAR_DATE.finditer(name)))
        if len(found) > 1:
            raise InputError(
                f"{name!r} has several dates: {listing(found)}. Give a pattern that finds the "
                "date of sampling."
            )
        if found:
            texts[name] = found[0]
    doubtful = [name for name, date in texts.items() if _MONTH_OR_WORD.fullmatch(date)]
    if doubtful and len(doubtful) <= len(names) - len(texts):  # such as Cape_May_2011
        raise InputError(
            f"It is ambiguous whether {texts[doubtful[0]]!r} in {doubtful[0]!r} names a month, "
            "since other names have none. Give a pattern that finds the date, or a table."
        )
    return texts
