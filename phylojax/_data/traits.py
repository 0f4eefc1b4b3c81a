"""Discrete traits, whose states are labels such as "forest"."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Integer

from phylojax._data.alphabets import Alphabet, DerivedAlphabet, checked_weights
from phylojax._util.errors import InputError, TaxonError, listing, suggestion
from phylojax._util.tables import means_unknown

_CONTINENTS = {"AF", "AS", "EU", "OC", "SA"}  # beside which NA may be North America
_NEIGHBOURS_OF_NAMIBIA = {"AO", "BW", "ZA", "ZM", "ZW"}  # whose code is NA
_MIXED_CASE = re.compile("[a-z][A-Z]")  # as in the genotype AaBb
_PROBABILITY = re.compile(r"(?:^|[:=(] ?)(?:0?\.\d+|\d+%)\)?$")  # 0.99, UK:0.99 or UK (99%)
_WEIGHTED = re.compile(r"(.+?) ?[:=(] ?((?:[01]?\.\d+|[01])(?:e-\d+)?(?!.*%)|[\d.]+(?=%))(%?)\)?")


def encode_traits(
    traits: Mapping[str, Any], states: Sequence[Any] | None
) -> tuple[Alphabet, Integer[np.ndarray, "taxon 1"]]:
    """The trait's alphabet, and each taxon's code in it."""
    weights = {name: _weights(name, value) for name, value in traits.items()}
    cells = {name: set(weights[name] or _labels(name, value)) for name, value in traits.items()}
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
    shown, weighted = [], {}
    for name, cell in zip(cells, allowed, strict=True):
        by_state = Counter[str]()
        for label, weight in weights[name].items():
            by_state.update({meanings[label]: weight})
        if not set(by_state) <= set(known):
            raise TaxonError(f"The trait of {name!r} has a probability for what is no state.", name)
        if by_state and list(by_state.values()) != [1]:
            shown.append("|".join(f"{state}:{by_state[state]!r}" for state in cell))
            weighted[shown[-1]] = cell, tuple(float(by_state[state]) for state in cell)
        else:
            shown.append(symbols.setdefault(cell, "|".join(cell)))
    ambiguous = [(symbol, cell) for cell, symbol in symbols.items() if len(cell) > 1]
    ambiguous += [(symbol, cell) for symbol, (cell, _) in weighted.items()]
    chances = [(symbol, values) for symbol, (_, values) in weighted.items()]
    alphabet = DerivedAlphabet(known, ambiguous, "trait", labelled=True, weights=chances)
    codes = {symbol: code for code, symbol in enumerate(alphabet.symbols)}
    return alphabet, np.array([[codes[symbol]] for symbol in shown], np.int32)


def _weights(name: str, value: Any) -> dict[str, float]:
    """A cell's probabilities by label: from a dict, or from several labels such as `UK:0.9`."""
    if not hasattr(value, "items"):
        texts = value if isinstance(value, list | tuple | set | frozenset) else ()
        matches = [_WEIGHTED.fullmatch(x.strip()) if isinstance(x, str) else None for x in texts]
        if not matches or not all(matches):
            return {}
        value = {x[1]: float(x[2]) / (100 if x[3] else 1) for x in matches if x}
    try:
        weights = checked_weights(value, f"The trait of {name!r}")
    except InputError as error:
        raise TaxonError(str(error), name) from None
    return {_label(label): weight for label, weight in weights.items()}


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
    if any(isinstance(x, tuple | list) for x in given) or (
        len(given) > 1 and any(map(_PROBABILITY.search, labels))
    ):
        raise TaxonError(
            f"The trait of {name!r} has probabilities that cannot be read: {value!r:.60}. Give "
            "each state one, as in {'UK': 0.9, 'FR': 0.1}, or in a table as UK:0.9|FR:0.1.",
            name,
        )
    return labels


def _label(value: Any) -> str:
    """The value as a label. 1.0 is `1`, since pandas makes floats of a column with a gap."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
