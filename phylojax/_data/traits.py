"""Discrete traits, whose states are labels such as "forest"."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Integer

from phylojax._data.alphabets import Alphabet, DerivedAlphabet
from phylojax._util.errors import InputError, TaxonError, listing, suggestion
from phylojax._util.tables import means_unknown

_CONTINENTS = {"AF", "AS", "EU", "OC", "SA"}  # beside which NA may be North America
_NEIGHBOURS_OF_NAMIBIA = {"AO", "BW", "ZA", "ZM", "ZW"}  # whose code is NA
_MIXED_CASE = re.compile("[a-z][A-Z]")  # as in the genotype AaBb
_PROBABILITY = re.compile(r"(?:^|[:=(] ?)(?:0?\.\d+|\d+%)\)?$")  # 0.99, UK:0.99 or UK (99%)


def encode_traits(
    traits: Mapping[str, Any], states: Sequence[Any] | None
) -> tuple[Alphabet, Integer[np.ndarray, "taxon 1"]]:
    """The trait's alphabet, and each taxon's code in it."""
    cells = {name: _labels(name, value) for name, value in traits.items()}
    counts = Counter(label for cell in cells.values() for label in sorted(cell))
    known = _states_among(counts) if states is None else [_label(state) for state in states]
    if len(known) < 2 or len(set(known)) < len(known):
        raise InputError(f"A trait needs two or more distinct states, but has {known}.")
    spellings = {_plain(state): state for state in known}
    if len(spellings) < len(known):  # case tells the states apart
        spellings = {}
    meanings = {x: spellings.get(_plain(x), x) for x in counts} | {x: x for x in known}
    allowed = [
        _allowed(name, {meanings[label] for label in cell}, known) for name, cell in cells.items()
    ]
    symbols = {(state,): state for state in known} | {tuple(known): "?"}
    symbols = symbols | {cell: "|".join(cell) for cell in allowed if cell not in symbols}
    ambiguous = [(symbol, cell) for cell, symbol in symbols.items() if len(cell) > 1]
    alphabet = DerivedAlphabet(known, ambiguous, "trait", labelled=True)
    codes = {cell: code for code, cell in enumerate(symbols)}
    return alphabet, np.array([[codes[cell]] for cell in allowed], np.int32)


def _states_among(counts: Counter[str]) -> list[str]:
    """The labels that are states, sorted. Labels that mean the same take the commonest form."""
    is_doubtful = {
        "None": True,
        "-": "+" in counts,
        "NA": not _CONTINENTS.isdisjoint(counts) or not _NEIGHBOURS_OF_NAMIBIA.isdisjoint(counts),
        "ND": sum(len(label) == len("ND") for label in counts) == 1,  # or else North Dakota
    }
    for label in counts:
        if is_doubtful.get(label):
            raise InputError(
                f"{label!r} is ambiguous: it may be a state, or mean that the trait is unknown. "
                "Write ? for what is unknown and another label for the state, or list the states."
            )
    by_spelling: dict[str, list[str]] = {}
    for label, _ in counts.most_common():
        if not means_unknown(label):
            by_spelling.setdefault(_plain(label), []).append(label)
    for first, *others in by_spelling.values():
        is_word = len(first) > 2 and not any(map(_MIXED_CASE.search, [first, *others]))
        if others and not is_word:
            raise InputError(
                f"The labels {listing([first, *others])} differ only in case or punctuation. If "
                "they are one state, spell them alike. Otherwise rename them, or list the states."
            )
    states = [spellings[0] for spellings in by_spelling.values()]
    return sorted(states, key=lambda x: (int(x), x) if x.isdecimal() else (np.inf, x))


def _plain(label: str) -> str:
    """A key that is the same for `New York`, `new_york` and `New York.`."""
    return unicodedata.normalize("NFKC", label).casefold().replace("_", " ").removesuffix(".")


def _allowed(name: str, labels: set[str], states: list[str]) -> tuple[str, ...]:
    others = sorted(labels.difference(states))
    if strays := [x for x in others if not means_unknown(x) and x not in ("None", "ND")]:
        raise TaxonError(
            f"The trait of {name!r} is {strays[0]!r}, which is no state. "
            f"{suggestion(strays[0], states)}",
            name,
        )
    return tuple(state for state in states if state in labels or others or not labels)


def _labels(name: str, value: Any) -> set[str]:
    """The labels in a cell. None has no labels: it is unknown even where "None" is a state."""
    is_several = isinstance(value, set | frozenset | list | tuple) or np.ndim(value) > 0
    given = list(value) if is_several else [value]
    labels = set() if any(x is None for x in given) else set(map(_label, given))
    if (
        hasattr(value, "items")
        or any(isinstance(x, tuple | list) for x in given)
        or (len(given) > 1 and any(map(_PROBABILITY.search, labels)))
    ):
        raise TaxonError(
            f"The trait of {name!r} has probabilities, which are not supported: {value!r:.60}. "
            "Give one label, or the set of those that are possible.",
            name,
        )
    return labels


def _label(value: Any) -> str:
    """The value as a label. 1.0 is `1`, since pandas makes floats of a column with a gap."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
