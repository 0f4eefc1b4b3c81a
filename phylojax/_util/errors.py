"""How bad and suspicious input is reported."""

import difflib
import numbers
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized

# The least and the most of each count that sizes a run, by the name of its argument or flag.
LIMITS = {
    "alrt": (1, 100_000),
    "bootstrap": (1, 100_000),
    "chains": (1, 1_000),
    "coupled": (1, 100),
    "draws": (4, 10_000_000),
    "epochs": (2, 1_000),
    "max_draws": (4, 10_000_000),
    "moves": (0, 1_000_000),
    "pilot": (20, 1_000_000),
    "replicates": (100, 1_000_000),
    "scf": (1, 100_000),
    "stones": (1, 1_000),
    "threads": (1, 100_000),
    "ufboot": (100, 100_000),
    "warmup": (20, 1_000_000),
}


class InputError(ValueError):
    """Input that cannot be used. The message names the cause, and what to change."""


class TaxonError(InputError):
    """A fault in the data of one taxon. A reader adds the line where that taxon is."""

    def __init__(self, message: str, taxon: str = "") -> None:
        super().__init__(message)
        self.taxon = taxon


class InputWarning(UserWarning):
    """Input that can be used, but is probably not what was meant."""


def warn(message: str, category: type[Warning] = InputWarning) -> None:
    """Warn at the nearest line of the user's own code."""
    libraries = (str(Path(__file__).parent.parent), str(Path(jax.__file__).parent.parent))
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(libraries):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def whole_number(value: Any, name: str, least: int, most: int | None = None) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) <= (most or int(value)):
        span = f"from {least}" + (f" to {most}" if most else "")
        raise InputError(f"{name} must be a whole number {span}, not {value!r:.60}.")
    return int(value)


def within_limits(value: Any, name: str) -> int:
    return whole_number(value, name, *LIMITS[name])


def expect(value: Any, kind: type, source: str) -> None:
    if isinstance(value, kind):
        return
    if isinstance(getattr(value, field := kind.__name__.lower(), None), kind):
        raise InputError(
            f"Expected {kind.__name__}, not {type(value).__name__}. Give its .{field}."
        )
    raise InputError(f"Expected {kind.__name__}, as from {source}, but got {value!r:.60}.")


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put the name of a file, or another place, before any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def is_traced(value: Any) -> bool:
    """Whether JAX is tracing any part of `value`, so that its numbers cannot be checked."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value))


_is_forked = False


def check_not_forked() -> None:
    """A forked child has none of JAX's threads, and would wait for them for ever."""
    if _is_forked:
        raise RuntimeError(
            "This process was forked after JAX had started, so it cannot compute. Start workers "
            "with spawn: multiprocessing.get_context('spawn')."
        )


def _after_fork() -> None:
    """The child may still read and write files. It is refused only where it would hang."""

    def refuse_to_compile(event: str, *_: Any, **__: Any) -> None:
        if "backend_compile" in event:
            check_not_forked()

    global _is_forked
    if _is_forked := backends_are_initialized():
        jax.monitoring.register_scalar_listener(refuse_to_compile)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def listing(items: Sequence[Any], most: int = 5) -> str:
    shown = ", ".join(map(repr, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def suggestion(given: Any, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence that offers the nearest of the known names, or else all of them."""
    by_lower = {name.lower(): name for name in known}
    if near := difflib.get_close_matches(str(given).lower(), by_lower, cutoff=cutoff):
        return f"Did you mean {' or '.join(repr(by_lower[name]) for name in near)}?"
    return f"Choose from {listing(list(by_lower.values()), most=30)}."


def one_of(value: Any, known: Iterable[str], kind: str) -> None:
    if value not in (known := list(known)):
        raise InputError(f"There is no {kind} {value!r}. {suggestion(value, known)}")


def check_names(names: Sequence[str]) -> None:
    """Taxon names are distinct, non-empty text."""
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"A taxon's name must be non-empty text, not {name!r}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Duplicate taxon name {listing(repeated)}. Give each taxon its own name.")


def checked_seed(seed: int) -> int:
    return whole_number(seed, "The seed", 0, 2**31 - 1)
