"""Progress on standard error: a bar on a terminal or in a notebook, and plain lines in a log."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

_FIRST_INTERVAL, _LONGEST_INTERVAL = 10, 3600  # seconds between the lines of a log


class _LogLines:
    """A stream for tqdm that keeps a bar's first and last state, and ever fewer in between."""

    def __init__(self) -> None:
        self._unwritten, self._due, self._interval = "", -math.inf, _FIRST_INTERVAL

    def write(self, text: str) -> None:
        self._unwritten = text.strip() or self._unwritten
        is_last = text == "\n"
        if self._unwritten and (is_last or monotonic() >= self._due) and sys.stderr is not None:
            print(self._unwritten, file=sys.stderr, flush=True)
            self._unwritten, self._due = "", monotonic() + self._interval
            self._interval = min(2 * self._interval, _LONGEST_INTERVAL)


def _bar(wanted: bool | None, description: str, **options: Any) -> Any:
    """If `wanted` is None, progress is shown only on a terminal or in a notebook."""
    from tqdm import tqdm

    if "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()):
        return tqdm(desc=description, disable=wanted is not None and not wanted, **options)
    # A width of 0 leaves out the meter, and a fixed position the movements of the cursor.
    options |= {"file": _LogLines(), "ncols": 0, "position": 0, "mininterval": 1}
    if "bar_format" in options:
        options |= {"bar_format": options["bar_format"].replace("|{bar:20}|", ""), "ncols": None}
    return tqdm(desc=description, disable=not wanted, **options)


@contextmanager
def convergence(
    wanted: bool | None, description: str, tolerance: float
) -> Iterator[Callable[[float, float], None]]:
    """A bar for an optimisation, to which each step reports its log-likelihood and its gain.

    Gains shrink about geometrically, so the bar shows how far their logarithm has fallen.
    """
    layout = "{desc}: {percentage:3.0f}%|{bar:20}| {elapsed}{postfix}"
    with _bar(wanted, description, total=1.0, bar_format=layout, miniters=0) as bar:
        largest = tolerance

        def report(log_likelihood: float, gain: float) -> None:
            nonlocal largest
            largest, least = max(largest, gain), tolerance / 30
            done = math.log(largest / max(gain, least)) / math.log(largest / least)
            bar.set_postfix_str(f"log-likelihood {log_likelihood:.3f}", refresh=False)
            bar.update(max(0, min(done, 0.99) - bar.n))

        yield report
        bar.n = 1.0


def tracker(wanted: bool | None, description: str) -> Callable[[list[Any]], Iterable[Any]]:
    """A function that wraps a list, so that iterating over it shows progress."""
    return lambda items: _bar(wanted, description, iterable=items)


def counter(wanted: bool | None, description: str, total: int | None = None) -> Any:
    """A tqdm bar that the caller updates."""
    return _bar(wanted, description, total=total, unit="", miniters=0)
