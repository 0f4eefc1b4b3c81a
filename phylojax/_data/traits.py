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
_WEIGHTED = re.compile(
    r"(?P<label>.+?) ?[:=(] ?(?P<number>-?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|nan) ?"
    r"(?P<percent>%?)\)?",
    re.IGNORECASE,
)
_RUN_TOGETHER = re.compile(r"[:=(] ?(?:[01]?[.,]\d+|\d+%)\)?[;,/& ]+\w.*[:=(] ?[\d.]")  # A:.9;B:.1
_SEVERAL = set | frozenset | list | tuple


def encode_traits(
    traits: Mapping[str, Any], states: Sequence[Any] | None
) -> tuple[Alphabet, Integer[np.ndarray, "taxon 1"]]:
    """The trait's alphabet, and each taxon's code in it."""
    listed = set() if states is None else set(map(_label, states))
    certain = listed or _lone_labels(traits)
    traits = {name: _split(value, certain) for name, value in traits.items()}
    weights = {name: _weights(name, value, certain) for name, value in traits.items()}
    cells = {name: set(weights[name] or _labels(name, x, certain)) for name, x in traits.items()}
    if states is None:
        _check_no_stray_probabilities(cells, weights)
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
            # One entry alone would read back as a label, so another state is shown with its 0.
            spare = [state for state in known if state not in cell][:1] if len(cell) == 1 else []
            shown.append("|".join(f"{state}:{by_state[state]!r}" for state in (*cell, *spare)))
            weighted[shown[-1]] = cell, tuple(float(by_state[state]) for state in cell)
        else:
            shown.append(symbols.setdefault(cell, "|".join(cell)))
    ambiguous = [(symbol, cell) for cell, symbol in symbols.items() if len(cell) > 1]
    ambiguous += [(symbol, cell) for symbol, (cell, _) in weighted.items()]
    chances = [(symbol, values) for symbol, (_, values) in weighted.items()]
    alphabet = DerivedAlphabet(known, ambiguous, "trait", labelled=True, weights=chances)
    codes = {symbol: code for code, symbol in enumerate(alphabet.symbols)}
    return alphabet, np.array([[codes[symbol]] for symbol in shown], np.int32)


def _lone_labels(traits: Mapping[str, Any]) -> set[str]:
    """The labels that fill a cell alone. They are never taken for probabilities."""
    cells = (list(x) if isinstance(x, _SEVERAL) else [x] for _, x in traits.items())
    labels = {_label(cell[0]) for cell in cells if len(cell) == 1}
    return {label for label in labels if "|" not in label}


def _split(value: Any, certain: set[str]) -> Any:
    """The entries of `UK:0.9|FR:0.1`, as `to_dict` writes them. Other text is one label."""
    if not isinstance(value, str) or "|" not in value or value in certain:
        return value
    entries = [entry.strip() for entry in value.split("|")]
    return entries if _has_probabilities(entries, certain) else value


def _has_probabilities(entries: list[str], certain: set[str]) -> bool:
    """Whether the entries of a cell are meant as probabilities, unlike `O:3|O:9`."""
    matches = [x for entry in entries if entry not in certain and (x := _WEIGHTED.fullmatch(entry))]
    if any(x["label"] in certain or x["percent"] or not x["number"].isdecimal() for x in matches):
        return True
    return len(matches) == len(entries) and all(x["number"] in ("0", "1") for x in matches)


def _parse_probabilities(name: str, entries: list[str]) -> dict[str, float]:
    weights = {}
    for entry in entries:
        if not (match := _WEIGHTED.fullmatch(entry)):
            raise _unreadable(name, f"{entry!r} has none")
        if match["label"] in weights:
            raise _unreadable(name, f"{match['label']!r} has two")
        number = float(match["number"].replace(",", "."))
        weights[match["label"]] = number / 100 if match["percent"] else number
    return weights


def _unreadable(name: str, cause: str) -> TaxonError:
    return TaxonError(
        f"The trait of {name!r} has probabilities that cannot be read: {cause}. Give each state "
        "one, as in {'UK': 0.9, 'FR': 0.1}, or in a table as UK:0.9|FR:0.1. If these are labels, "
        "list the states.",
        name,
    )


def _check_no_stray_probabilities(
    cells: Mapping[str, set[str]], weights: Mapping[str, Mapping[str, float]]
) -> None:
    """Refuse `UK:0.9;FR:0.1`, and a lone `UK:0.9` if another cell gives UK a probability."""
    weighted = {label for cell in weights.values() for label in cell}
    for name, cell in cells.items():
        for label in sorted(cell - weighted):
            if _RUN_TOGETHER.search(label):
                raise _unreadable(name, f"those in {label!r:.60} are not separated by |")
            if (match := _WEIGHTED.match(label)) and match["label"] in weighted:
                raise _unreadable(name, f"{label!r:.60} needs a | and a second state")


def _weights(name: str, value: Any, certain: set[str]) -> dict[str, float]:
    """A cell's probabilities by label: from a dict, or from two or more entries like `UK:0.9`."""
    if not hasattr(value, "items"):
        entries = list(map(_label, value)) if isinstance(value, _SEVERAL) else []
        if len(entries) < 2 or not _has_probabilities(entries, certain):
            return {}
        value = _parse_probabilities(name, entries)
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


def _labels(name: str, value: Any, certain: set[str]) -> set[str]:
    """The labels in a cell. None has no labels: it is unknown even where "None" is a state."""
    is_several = isinstance(value, _SEVERAL) or np.ndim(value) > 0
    given = list(value) if is_several else [value]
    labels = set() if any(x is None for x in given) else set(map(_label, given))
    if any(isinstance(x, tuple | list) for x in given) or (
        len(given) > 1 and any(map(_PROBABILITY.search, labels - certain))
    ):
        raise _unreadable(name, f"{value!r:.60}")
    return labels


def _label(value: Any) -> str:
    """The value as a label. 1.0 is `1`, since pandas makes floats of a column with a gap."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
