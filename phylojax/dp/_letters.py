"""Sequences of letters, as arrays of numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from phylojax._util.errors import InputError

_UNKNOWN = -1


def as_list(given: Any, role: str) -> list[str]:
    """One sequence, or those of a list."""
    if isinstance(given, Mapping):
        raise InputError(f"Give each {role} in a list, and not in a dict: list(x.values()).")
    is_many = np.iterable(given) and not hasattr(given, "upper")  # as bytes and Biopython's have
    sequences = list(given) if is_many else [given]
    for sequence in sequences:
        if not isinstance(sequence, str):
            raise InputError(f"A {role} must be a string, not {sequence!r:.60}.")
    return sequences


def encode(
    sequences: list[str], codes: Mapping[str, int], role: str, advice: str = "", lead: int = 0
) -> list[np.ndarray]:
    """Whatever the case. Each starts with `lead` zeros, for a table's empty prefix."""
    table = np.full(256, _UNKNOWN, np.int8)
    for letter, code in codes.items():
        table[[ord(letter.upper()), ord(letter.lower())]] = code
    text = "".join([" " * lead + x for x in sequences]).encode("ascii", "backslashreplace")
    found = np.frombuffer(text.translate(table.tobytes()), np.int8).copy()
    ends = np.cumsum([lead + len(x) for x in sequences]).tolist()
    starts = [0, *ends[:-1]]
    if lead:
        found[starts] = 0
    if len(found) != ends[-1] or found.min(initial=0) == _UNKNOWN:
        for number, sequence in enumerate(sequences, 1):
            if problem := unknown_letter(sequence, codes):
                which = f"{role.capitalize()} {number}" if len(sequences) > 1 else f"The {role}"
                raise InputError(f"{which} has {problem}. {advice}".strip())
    return [found[start:end] for start, end in zip(starts, ends, strict=True)]


def unknown_letter(sequence: str, known: Mapping[str, int]) -> str:
    """The first, in words; or nothing."""
    if not (others := {x for x in set(sequence) if not x.isascii() or x.upper() not in known}):
        return ""
    place = min(map(sequence.index, others))
    return f"{sequence[place]!r} at position {place + 1}, which is not one of {''.join(known)}"
