"""Dates, matched to the tips of a tree."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from phylojax._data import taxa
from phylojax._data.dates import span
from phylojax._util.errors import InputError, listing, warn

Dates = Mapping[str, Any]
Spans = Float[np.ndarray, "tip 2"]  # the earliest and latest date of each; infinite if unknown


def spans_of(dates: Dates | None, tips: Sequence[str]) -> Spans:
    """The earliest and latest date of each tip. Without dates, all tips lie at time 0."""
    if dates is None:
        return np.zeros((len(tips), 2))
    if not hasattr(dates, "items"):
        raise InputError(f"Dates are a dict by name, as from read_dates, not {dates!r:.60}.")
    dates = dict(dates.items())
    meant = taxa.meanings(dates, tips)
    if strays := [name for name in dates if name not in meant]:
        raise InputError(
            f"{len(strays)} of the {len(dates)} dates name no tip of the tree: {listing(strays)}. "
            f"Tips have names such as {tips[0]!r}. Correct or remove them; in a shell, "
            "--ignore-extra-dates skips them. If another column of the table has the tips' names, "
            "give read_dates taxa=tree.names."
        )
    by_tip = {meant[name]: _span(name, date) for name, date in dates.items()}
    spans = np.array([by_tip.get(tip, span(None)) for tip in tips])
    if not np.isfinite(spans).any():
        raise InputError("No tip has a known date. If all are of one time, give no dates.")
    if lacking := [tip for tip in tips if tip not in by_tip]:
        warn(f"These tips have no date, so theirs count as unknown: {listing(lacking)}.")
    return spans


def _span(name: str, date: Any) -> tuple[float, float]:
    try:
        first, last = span(date)
        if first == np.inf or last == -np.inf:
            raise ValueError
        return first, last
    except (TypeError, ValueError):
        raise InputError(
            f"The date of {name!r} is {date!r:.60}. It must be a year, a calendar date, "
            "(earliest, latest) or None."
        ) from None


def middles(spans: Spans) -> Float[np.ndarray, " tip"]:
    """The middle of each tip's span, or NaN if the span is open at either end."""
    known = np.isfinite(spans).all(axis=1)
    return np.where(known, np.where(known[:, None], spans, 0).mean(axis=1), np.nan)


def have_spread(spans: Spans) -> bool:
    """Whether some tip is certainly earlier than another."""
    (first, last), early, late = spans.T, spans[:, 1].argmin(), spans[:, 0].argmax()
    touch = last[early] == first[late] and (first[early] < last[early] or first[late] < last[late])
    return bool(last[early] < first[late] or touch)
