"""Tables of probabilities whose rows and columns have names."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from phylojax._models.parameters import as_array
from phylojax._util.errors import InputError, is_traced, listing, located, one_of

TOLERANCE = 1e-5  # of a sum, which may have been taken in single precision


def names_of(given: Iterable[str] | None, keyed: Sequence[Any], kind: str) -> tuple[str, ...]:
    """Those given, or else the keys of the dicts among `keyed`, in order of first appearance."""
    keys = (key for table in keyed if isinstance(table, Mapping) for key in table)
    if not isinstance(given, Iterable | None):
        raise InputError(f"{kind}s must be a list of names, not {given!r:.60}.")
    names = tuple(dict.fromkeys(keys) if given is None else given)
    if not names:
        raise InputError(f"The {kind}s have no names. Give {kind}s=, or probabilities as dicts.")
    if others := [name for name in names if not isinstance(name, str)]:
        raise InputError(f"The name of a {kind} must be text, not {listing(others)}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Duplicate {kind} {listing(repeated)}. Give each {kind} its own name.")
    return tuple(map(str, names))


def as_row(given: Any, names: tuple[str, ...], kind: str, title: str) -> Any:
    """From a dict, in which what is left out is zero, or from a list."""
    if isinstance(given, Mapping):
        given = _in_order(given, names, kind, title, 0.0)
    row: Any = as_array(given, title)
    if row.shape != (len(names),):
        raise InputError(
            f"{title} must have one number for each {kind}, {len(names)} in all, but have shape "
            f"{row.shape}."
        )
    if is_traced(row):
        return row
    row = np.asarray(row)
    for k in np.flatnonzero(~(row >= 0))[:1]:
        raise InputError(f"{title} must be from 0 to 1, but that of {names[k]!r} is {row[k]}.")
    return row


def as_rows(
    given: Any, states: tuple[str, ...], names: tuple[str, ...], kind: str, title: str
) -> list[Any]:
    """One for each state. They stay apart, so that those which are not traced can be checked."""
    if isinstance(given, Mapping):
        given = _in_order(given, states, "state", title, {})
    elif not isinstance(given, list | tuple):
        given = as_array(given, title)
        given = list(given if is_traced(given) else np.asarray(given)) if given.ndim else []
    if len(given) != len(states):
        raise InputError(f"{title} must have a row for each of the {len(states)} states.")
    return [
        as_row(row, names, kind, f"{title} of {state!r}")
        for state, row in zip(states, given, strict=True)
    ]


def _in_order(given: Mapping, names: tuple[str, ...], kind: str, title: str, absent: Any) -> list:
    with located(title):
        for key in given.keys() - set(names):
            one_of(key, names, kind)
    return [given.get(name, absent) for name in names]


def joined(rows: Any) -> Any:
    if rows is None:
        return None
    return jnp.asarray(rows) if is_traced(rows) else as_array(rows, "Probabilities")


def check_sum(row: Any, title: str, rest: Any = 0.0) -> None:
    if not is_traced((row, rest)) and not abs((total := row.sum() + rest) - 1) <= TOLERANCE:
        raise InputError(f"{title} sum to {total:.7g}. They must sum to 1.")


def check_no_cycle(transitions: list[Any], silent: Sequence[int], states: tuple[str, ...]) -> None:
    visible = [k for k in silent if not is_traced(transitions[k])]
    sources = {states[j]: [states[i] for i in visible if transitions[i][j] > 0] for j in silent}
    try:
        graphlib.TopologicalSorter(sources).prepare()
    except graphlib.CycleError as error:
        raise InputError(
            f"The silent states {' -> '.join(map(repr, error.args[1]))} form a cycle. Give one of "
            "them emissions, or remove a transition."
        ) from None
