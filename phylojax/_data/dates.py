"""Sampling dates, as decimal years."""

import calendar
import datetime
import functools
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from phylojax._util.errors import InputError, TaxonError
from phylojax._util.tables import means_unknown

Date = float | tuple[float, float] | None  # a time, the earliest and latest, or unknown

_MONTHS = "january february march april may june july august september october november december"
MONTH_NAME = "|".join(f"{name}|{name[:3]}" for name in _MONTHS.split()) + "|sept"

_NO_DATE = re.compile(r"xxxx(?:-xx){0,2}|0000-00-00|none|nat|nd")
_CLOCK = re.compile(
    r"(?<=\d)(?:[t ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?|t\d\d) ?(?:[ap]m|z|utc|[+-]\d\d(?::?\d\d)?)?"
    r"(?=$|/)",
    re.ASCII,
)

_NUMBER = re.compile(r"[+-]?(?:\d++[.,]?\d*+|[.,]\d+)(?:e[+-]?\d+)?", re.ASCII)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([,. '])\d{3}(?:\1\d{3})*+(?:(?!\1)[.,]\d+)?", re.ASCII)

_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})", re.ASCII)
_DECADE = re.compile(r"(\d{3}x|\d\dxx|\dxxx)(?:-xx){0,2}", re.ASCII)
# What dateutil is given. It would also guess a century, or take a plain number for a day.
_MONTH, _DAY = rf"[-/., ]*(?:{MONTH_NAME})[-/., ]*", r"\d\d?(?:st|nd|rd|th)?"
_CALENDAR = re.compile(
    r"\d{4}(?:[-/](?:\d\d?|xx?)|([-/.])(?:\d\d?|xx?)\1(?:\d\d?|xx?))|(?:\d\d?[-/]|0[1-9]\.)\d{4}"
    rf"|\d{{4}}{_MONTH}(?:{_DAY})?|(?=\w)(?:(?:{_DAY})?{_MONTH}|{_MONTH}{_DAY},?[-/ ])\d{{4}}",
    re.ASCII,
)
_RECENT_YEAR = re.compile(r"(?:19|20)\d\d(?:\.\d+)?", re.ASCII)
_COMPACT = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[012])([0-3]\d)", re.ASCII)
_UNKNOWN_FIELDS = re.compile(r"(?:[-/.](?:xx?|00))+$|^00(?!\d)|(?<=[a-z])\W*00(?!\d)")
_MONTH_OR_DECIMAL = re.compile(r"\d{4}\.(?:0?[1-9]|1[012])|(?:[1-9]|1[012])\.\d{4}", re.ASCII)

# Each form of a range has its two ends as groups. An end that is empty or unknown is open.
_BOUNDS = [
    re.compile(form)
    for form in (
        r"\[([^:\[\]]*):([^:\[\]]*)\]",  # TreeTime
        r"(?=.*\d{4})([^:\[\]]*):([^:\[\]]*)",  # IQ-TREE
        r"b\(([^,]+),([^,]+)\)",  # LSD2: between, lower bound and upper bound
        r"l\((.+)()\)",
        r"u\(()(.+)\)",
    )
]
_PERIODS = [  # in these, a year stands for all of it
    re.compile(form)
    for form in (
        r"(?=[^/]*\d{4})([^/]+)/(?=.*\d{4})([^/]+)",  # INSDC
        r"(\d{4})-(\d{4})",
        r"(.+?)(?: to | - )(.+)",
    )
]
_AGE_RANGE = re.compile(r"(?!\d{4}-\d\d?$)([\d.,]+)-([\d.,]+)")  # unlike 2011-03
_LONGEST = 100  # characters


class _Conventions(NamedTuple):
    """What the dates of one table or tree show of how they are written."""

    day_first: bool
    has_calendar: bool
    has_dotted_days: bool
    decimal_marks: set[str]
    has_whole_numbers: bool  # below 1000


class _AmbiguousError(ValueError):
    """A date with two meanings. The message completes "The date is ..., which"."""


def interpret(texts: Mapping[str, str], ages: bool = False) -> dict[str, Date]:
    """Read dates together, since some forms depend on what the others are.

    Args:
        texts: The date of each taxon, as it is written.
        ages: Whether they are times before the present. Each date is then minus the age.
    """
    plain = {text: _plain(text) for text in dict.fromkeys(texts.values())}
    conventions = _conventions(plain.values(), ages)
    read = functools.cache(lambda text: (_from_age if ages else _date)(plain[text], conventions))
    dates = {}
    for name, text in texts.items():
        try:
            dates[name] = read(text)
        except (ValueError, OverflowError) as error:
            fault = (
                "is no age. Write 12000 or [11500:12500], or ? if it is unknown"
                if ages
                else "is no date. Write 2011-03-25, 2011-03, 2011.23 or [2011.2:2011.7], or ? if "
                "it is unknown"
            )
            raise TaxonError(
                f"The {'age' if ages else 'date'} of {name!r} is {text!r:.60}, which "
                f"{error if isinstance(error, _AmbiguousError) else fault}.",
                name,
            ) from None
    return dates


def looks_like_date(text: str) -> bool:
    """Whether the text is meant as a date, even if there is no such day."""
    text = _plain(text)
    return all(_is_unknown(x) or _is_number(x) or _is_calendar(x) for x in _ends(text) or [text])


def are_dates(texts: Iterable[str], bare_years: bool) -> bool:
    """Whether most of a column's first known texts are calendar dates, or if allowed, years."""
    known = itertools.islice(itertools.filterfalse(_is_unknown, map(_plain, texts)), 100)
    verdicts = [_is_calendar(x) or (bare_years and bool(_RECENT_YEAR.fullmatch(x))) for x in known]
    return 2 * sum(verdicts) > len(verdicts)


def _plain(text: str) -> str:
    text = " ".join(text.lower().split())
    return _CLOCK.sub("", re.sub("[\N{MINUS SIGN}\N{EN DASH}]", "-", text))


def _is_unknown(text: str) -> bool:
    return means_unknown(text) or bool(_NO_DATE.fullmatch(text))


def _is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text) or _THOUSANDS.fullmatch(text))


def _is_calendar(text: str) -> bool:
    return any(form.fullmatch(text) for form in (_CALENDAR, _COMPACT, _YEAR_LAST, _DECADE))


def _ends(text: str, forms: Iterable[re.Pattern[str]] = (*_BOUNDS, *_PERIODS)) -> list[str]:
    """The two ends of a range, or an empty list if the text is not a range."""
    if len(text) > _LONGEST or _is_unknown(text):
        return []
    match = next(filter(None, (form.fullmatch(text) for form in forms)), None)
    return [end.strip() for end in match.groups()] if match else []


def _conventions(texts: Iterable[str], ages: bool) -> _Conventions:
    texts = list(texts)
    singles = [x for text in texts for x in _ends(text) or [text]]
    days = [] if ages else [text for text in singles if _is_calendar(text)]
    return _Conventions(
        day_first=_day_first(days),
        has_calendar=bool(days) or any(_ends(text, _PERIODS) for text in texts),
        has_dotted_days=any("." in text for text in days),
        decimal_marks={_decimal_mark(text) for text in singles if _is_number(text)} - {""},
        has_whole_numbers=any(re.fullmatch(r"-?\d{1,3}", text) for text in singles),
    )


def _day_first(texts: Iterable[str]) -> bool:
    matches = [match for text in texts if (match := _YEAR_LAST.fullmatch(text))]
    day_first = [x[0] for x in matches if int(x[1]) > 12 >= int(x[3])]
    month_first = [x[0] for x in matches if int(x[3]) > 12 >= int(x[1])]
    if day_first and month_first:
        raise InputError(
            f"In {day_first[0]!r} the day comes first, but in {month_first[0]!r} the month does. "
            "Write dates as 2011-03-25."
        )
    if matches and not day_first and not month_first and all(int(x[1]) <= 12 for x in matches):
        raise InputError(
            f"No date shows whether the day or the month comes first in {matches[0][0]!r}. Write "
            "dates as 2011-03-25."
        )
    return bool(day_first)


def _decimal_mark(number: str) -> str:
    """The decimal mark that a number proves. `12,000` and `12.000` prove none."""
    marks = re.findall("[.,]", number)
    if not (grouped := _THOUSANDS.fullmatch(number)) or grouped[1] not in marks:
        return "".join(marks)
    return {",": ".", ".": ","}[grouped[1]] if len(marks) > 1 else ""


def _number(text: str, conventions: _Conventions) -> float:
    if not _is_number(text):
        raise ValueError
    if grouped := _THOUSANDS.fullmatch(text):
        marks = {_decimal_mark(text)} - {""} or conventions.decimal_marks
        # Whoever pads the decimals of 1.500 would pad those of 800 too.
        is_padded_alone = text.endswith("0") and conventions.has_whole_numbers
        if len(marks) != 1 and (grouped[1] == "," or (grouped[1] == "." and is_padded_alone)):
            raise _AmbiguousError(
                f"is ambiguous: its {grouped[1]!r} may separate thousands or decimals. Write "
                f"{text.replace(grouped[1], '')} or {float(text.replace(',', '.'))}"
            )
        if grouped[1] not in (marks or {"."}):
            text = text.replace(grouped[1], "")
    if not math.isfinite(number := float(text.replace(",", "."))):
        raise ValueError
    return number


def _from_age(text: str, conventions: _Conventions) -> Date:
    if _is_unknown(text):
        return None
    if not (ends := _ends(text, (*_BOUNDS, *_PERIODS, _AGE_RANGE))):
        return 0.0 - _number(text, conventions)
    latest, earliest = (
        open_end if _is_unknown(end) else 0.0 - _number(end, conventions)
        for end, open_end in zip(ends, (math.inf, -math.inf), strict=True)
    )
    return min(earliest, latest), max(earliest, latest)  # the older end is often written first


def _date(text: str, conventions: _Conventions) -> Date:
    if not (ends := _ends(text)):
        return _single_date(text, conventions)
    if text.startswith("["):
        conventions = conventions._replace(has_calendar=False)
    first, last = (span(_single_date(end, conventions)) for end in ends)
    if first[0] > last[1]:
        raise ValueError
    return first[0], last[1]


def _single_date(text: str, conventions: _Conventions) -> Date:
    if _is_unknown(text):
        return None
    if conventions.has_calendar and re.fullmatch(r"\d{4}", text, re.ASCII):
        return _on_calendar(text)
    if conventions.has_calendar and text == "0":
        raise _AmbiguousError("is no year on the calendar. Write ? if the date is unknown")
    if conventions.has_dotted_days and _MONTH_OR_DECIMAL.fullmatch(text):
        raise _AmbiguousError(
            "is ambiguous: beside calendar dates with dots, it may be a month or a decimal year. "
            "Write days as 2011-03-25, and months as 2011-03"
        )
    if match := _YEAR_LAST.fullmatch(text):
        return _on_calendar(match.expand(r"\4-\3-\1" if conventions.day_first else r"\4-\1-\3"))
    if match := _COMPACT.fullmatch(text):
        return _on_calendar("-".join(match.groups()))
    if _CALENDAR.fullmatch(text):
        return _on_calendar(text)
    if match := _DECADE.fullmatch(text):
        return float(match[1].replace("x", "0")), float(match[1].replace("x", "9")) + 1
    return _number(text, conventions)


def _on_calendar(text: str) -> Date:
    """The midpoint of a day, or the whole span of a month or a year."""
    from dateutil import parser

    fields = re.findall(rf"\d+|x+|{MONTH_NAME}", _UNKNOWN_FIELDS.sub("", text))
    if len(fields) == 1:
        return float(fields[0]), float(fields[0]) + 1
    day = parser.parse("-".join(fields), default=datetime.datetime(9999, 1, 1))
    if f"{day.year:04}" not in fields:  # dateutil takes a year such as 0012 for a month or a day
        raise ValueError
    if len(fields) == 3:
        return _after(day, 0.5)
    return _after(day, 0), _after(day, calendar.monthrange(day.year, day.month)[1])


def _after(day: datetime.date, days: float) -> float:
    return day.year + (day.timetuple().tm_yday - 1 + days) / (365 + calendar.isleap(day.year))


def span(date: Any) -> tuple[float, float]:
    """The earliest and latest time, of a date in any of the forms that Python programs hold."""
    if isinstance(date, np.datetime64):  # as a float, it would count nanoseconds
        return span(None if np.isnat(date) else str(date))
    if isinstance(date, str):
        return span(interpret({date: date})[date])
    if isinstance(date, datetime.date) and date == date:  # pandas has a date that is not one
        return span(_after(date, 0.5))
    if isinstance(date, tuple | list) or getattr(date, "shape", ()) == (2,):
        first, last = date
        if (ends := (span(first)[0], span(last)[1]))[0] > ends[1]:
            raise ValueError
        return ends
    if date is None or date != date:
        return -math.inf, math.inf
    return float(date), float(date)
