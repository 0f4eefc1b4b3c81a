"""Discrete traits, whose states are labels such as "forest"."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Integer

from phylojax._data import alphabets
from phylojax._data.alphabets import Alphabet
from phylojax._errors import InputError, TaxonError, suggestion, warn

_UNKNOWN = {"", "?", "-", "NA", "nan", "NaN", "None", "<NA>"}


def encode(
    traits: Mapping[str, Any], states: Sequence[Any] | None
) -> tuple[Alphabet, Integer[np.ndarray, "taxon 1"]]:
    known = [] if states is None else [_label(state) for state in states]
    cells = {name: _labels(value) for name, value in traits.items()}
    seen = set().union(*cells.values())
    if states is None and (doubtful := sorted(seen & {"NA", "None"})):
        warn(f"{doubtful[0]!r} was read as an unknown trait. If it is a state, list the states.")
    unknown = _UNKNOWN - set(known)
    known = known or sorted(
        seen - unknown, key=lambda x: (int(x), x) if x.isdecimal() else (np.inf, x)
    )
    if len(known) < 2 or len(set(known)) < len(known):
        raise InputError(f"A trait needs two or more distinct states, but has {known}.")
    for name, cell in cells.items():
        for label in cell - unknown - set(known):
            raise TaxonError(
                f"The trait of {name!r} is {label!r}, which is no state. "
                f"{suggestion(label, known)}",
                name,
            )
    allowed = [
        tuple(state for state in known if state in cell or cell & unknown or not cell)
        for cell in cells.values()
    ]
    symbols = {(state,): state for state in known} | {tuple(known): "?"}
    symbols = symbols | {cell: "|".join(cell) for cell in allowed if cell not in symbols}
    alphabet = alphabets.labelled(known, [(x, cell) for cell, x in symbols.items() if cell[1:]])
    codes = {cell: code for code, cell in enumerate(symbols)}
    return alphabet, np.array([[codes[cell]] for cell in allowed], np.int32)


def _labels(value: Any) -> set[str]:
    """Empty for None, which is unknown even where "None" is a state."""
    given = value if isinstance(value, set | frozenset | list | tuple) else [value]
    return set() if any(x is None for x in given) else set(map(_label, given))


def _label(value: Any) -> str:
    """A column of whole numbers turns to floats in pandas as soon as one is missing."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
