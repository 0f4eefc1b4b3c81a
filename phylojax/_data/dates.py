"""Sampling dates, as decimal years."""

import calendar
import datetime
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from phylojax._errors import InputError, TaxonError

Date = float | tuple[float, float] | None  # a time, the earliest and latest, or unknown

_UNKNOWN = {"", "?", "na", "n/a", "xxxx-xx-xx", "xxxx"}
_DECIMAL = r"[+-]?(?:\d++[.,]?\d*+|[.,]\d+)(?:e[+-]?\d+)?"
_NUMBER = re.compile(_DECIMAL, re.ASCII)
_RANGE = re.compile(r"\[([^:\[\]]+):([^\[\]]+)\]")
_CLOCK = re.compile(
    r"[t ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m|z|utc|[+-]\d\d(?::?\d\d)?)?$", re.ASCII
)
_YEAR_FIRST = re.compile(r"(\d{4})([-/.])(\d\d?|xx?|[a-z]{3,9})(?:\2(\d\d?|xx?))?", re.ASCII)
_DECADE = re.compile(r"(\d{1,3})(x{1,3})(?:-xx){0,2}", re.ASCII)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})", re.ASCII)
_NAMED_MONTH = re.compile(r"(?:(\d\d?)[- /])?([a-z]{3,9})[- /](\d{4})", re.ASCII)
_MONTHS = "january february march april may june july august september october november december"


def interpret(texts: Mapping[str, str]) -> dict[str, Date]:
    """They are read together, since some forms depend on what the others are."""
    plain = {name: _plain(text) for name, text in texts.items()}
    day_first = _day_first(plain)
    has_calendar = any(
        text not in _UNKNOWN and not _NUMBER.fullmatch(text) and not _RANGE.fullmatch(text)
        for text in plain.values()
    )
    dates = {}
    for name, text in plain.items():
        try:
            dates[name] = _date(text, day_first, has_calendar)
        except (ValueError, OverflowError):
            raise TaxonError(
                f"The date of {name!r} is {texts[name]!r:.60}, which is no date. Write 2011-03-25, "
                "2011-03, 2011.23 or [2011.2:2011.7], or ? if it is unknown.",
                name,
            ) from None
    return dates


def looks_like_date(text: str) -> bool:
    """Whether it is meant as one, even if there is no such day."""
    forms = _NUMBER, _RANGE, _YEAR_FIRST, _DECADE, _YEAR_LAST, _NAMED_MONTH
    return _plain(text) in _UNKNOWN or any(form.fullmatch(_plain(text)) for form in forms)


def _plain(text: str) -> str:
    return _CLOCK.sub("", text.strip().lower().replace("\N{MINUS SIGN}", "-"))


def _day_first(texts: Mapping[str, str]) -> bool:
    found = [match for text in texts.values() if (match := _YEAR_LAST.fullmatch(text))]
    day_first = [x[0] for x in found if int(x[1]) > 12 >= int(x[3])]
    month_first = [x[0] for x in found if int(x[3]) > 12 >= int(x[1])]
    if day_first and month_first:
        raise InputError(
            f"In {day_first[0]!r} the day comes first, but in {month_first[0]!r} the month does. "
            "Write dates as 2011-03-25."
        )
    if found and not day_first and not month_first and all(int(x[1]) <= 12 for x in found):
        raise InputError(
            f"No date shows whether the day or the month comes first in {found[0][0]!r}. Write "
            "dates as 2011-03-25."
        )
    return bool(day_first)


def _date(text: str, day_first: bool, has_calendar: bool) -> Date:
    if text in _UNKNOWN:
        return None
    if has_calendar and re.fullmatch(r"\d{4}", text, re.ASCII):
        return _on_calendar(text, None, None)
    if _NUMBER.fullmatch(text):
        if not math.isfinite(number := float(text.replace(",", "."))):
            raise ValueError
        return number
    if match := _RANGE.fullmatch(text):
        first, last = (_date(end.strip(), day_first, False) for end in match.groups())
        if first is None or last is None or span(first)[0] > span(last)[1]:
            raise ValueError
        return span(first)[0], span(last)[1]
    if match := _YEAR_FIRST.fullmatch(text):
        return _on_calendar(match[1], match[3], match[4])
    if (match := _DECADE.fullmatch(text)) and len(match[1] + match[2]) == len("2011"):
        years = 10.0 ** len(match[2])
        return int(match[1]) * years, (int(match[1]) + 1) * years
    if match := _YEAR_LAST.fullmatch(text):
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        return _on_calendar(match[4], month, day)
    if match := _NAMED_MONTH.fullmatch(text):
        return _on_calendar(match[3], match[2], match[1])
    raise ValueError


def _on_calendar(year: str, month: str | None, day: str | None) -> Date:
    """A day is its midpoint. A month or a year is its whole span."""
    month, day = (None if part in ("x", "xx") else part for part in (month, day))
    if month is None:
        if day is not None:
            raise ValueError
        return float(year), float(year) + 1
    named = [name.startswith(month) for name in _MONTHS.split()]
    number = int(month) if month.isdigit() else named.index(True) + 1
    first = datetime.date(int(year), number, int(day or 1))
    if day is not None:
        return _after(first, 0.5)
    return _after(first, 0), _after(first, calendar.monthrange(first.year, number)[1])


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
