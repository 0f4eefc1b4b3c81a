"""Progress bars, on standard error."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any


def _bar(wanted: bool | None, description: str, **options: Any) -> Any:
    """By default a bar shows only where someone is watching: on a terminal, or in a notebook."""
    from tqdm import tqdm

    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    shown = watched if wanted is None else wanted
    return tqdm(desc=description, disable=not shown, mininterval=0.1 if watched else 10, **options)


@contextmanager
def convergence(
    wanted: bool | None, description: str, tolerance: float
) -> Iterator[Callable[[float, float], None]]:
    """Gains shrink about geometrically, so the bar shows how far their log has fallen."""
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
    return lambda items: _bar(wanted, description, iterable=items)


def counter(wanted: bool | None, description: str, total: int | None = None) -> Any:
    return _bar(wanted, description, total=total, unit="")
