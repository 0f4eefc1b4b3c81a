"""What the readers of alignments give, and what they have in common."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from phylojax._data.alphabets import Alphabet
from phylojax._data.assumptions import NO_ASSUMPTIONS, Assumptions
from phylojax._data.partitions import Kinds
from phylojax._util.errors import InputError


class Record(NamedTuple):
    line: int
    name: str
    sequence: str


class Matrix(NamedTuple):
    records: list[Record]
    alphabet: str | Alphabet | None = None  # if the file declares one
    kinds: Kinds = ()
    assumptions: Assumptions = NO_ASSUMPTIONS


def from_words(line: int, name: str, words: list[str]) -> Record:
    if not words:
        raise InputError(f"Line {line} needs a name and a sequence, but is {name[:40]!r}.")
    return Record(line, name, "".join(words))


def squeezed(text: str) -> str:
    """A line without its blanks. Looking for one character is much faster than splitting."""
    if not text.isascii() or " " in text or "\t" in text or "\v" in text:
        return "".join(text.split())
    return text


def check_distinct(records: Sequence[Record]) -> None:
    if len({record.name for record in records}) == len(records):
        return
    lines: dict[str, int] = {}
    for line, name, _ in records:
        if name in lines:
            raise InputError(
                f"Duplicate taxon name {name!r}, on lines {lines[name]} and {line}. Give each "
                "taxon its own name."
            )
        lines[name] = line


def joined(pieces: Sequence[Record]) -> list[Record]:
    """Interleaved rows, joined by name."""
    rows: dict[str, list[Record]] = {}
    for piece in pieces:
        rows.setdefault(piece.name, []).append(piece)
    # A name is there twice if it comes again within the first block, and twice as often as others.
    groups = list(rows.values())
    *others, most = sorted(groups, key=len) or [[]]
    if others and len(most) >= 2 * len(others[-1]) and most[1].line < groups[-1][0].line:
        check_distinct(most)
    return [row[0]._replace(sequence="".join(x.sequence for x in row)) for row in rows.values()]


def dots_as_gaps(records: list[Record]) -> list[Record]:
    dotted = next((record for record in records if "." in record.sequence), None)
    if dotted is None:
        return records
    if dotted is not records[0]:
        raise InputError(
            f"The sequence of {dotted.name!r} (line {dotted.line}) has dots, which may mean gaps "
            "or 'the same as the first sequence'. Replace them with '-' or with the states."
        )
    return [record._replace(sequence=record.sequence.replace(".", "-")) for record in records]


def as_in_first(records: list[Record], sign: str) -> list[Record]:
    """The rows, all of one length, with the first row's state in the place of each `sign`."""
    if sign in (first := records[0]).sequence:
        raise InputError(
            f"The first sequence, {first.name!r} on line {first.line}, has a {sign!r}, which means "
            "'the same as the first sequence'. If it is a gap, write '-'."
        )

    def points(text: str) -> np.ndarray:
        return np.frombuffer(text.encode("utf-32-le"), np.uint32)

    def filled(text: str) -> str:
        return (
            np.where(points(text) == ord(sign), states, points(text)).tobytes().decode("utf-32-le")
        )

    states = points(first.sequence)
    return [x._replace(sequence=filled(x.sequence)) if sign in x.sequence else x for x in records]


def check_writable(names: Iterable[str], format: str, barred: str = "", advice: str = "") -> None:
    """Refuse names with control characters, or with a match of the pattern `barred`."""
    pattern = re.compile("[\0-\b\n-\x1f\x85\u2028\u2029\ufeff]" + (barred and f"|{barred}"))
    for name in names:
        if pattern.search(name):
            raise InputError(
                f"{format} cannot hold the name {name!r}. Rename the taxon"
                + (f", {advice}; or write NEXUS." if advice else ".")
            )


def blocks(
    rows: Mapping[str, Sequence[str]], width: int, gap: int = 1, *, repeat_names: bool = True
) -> Iterator[str]:
    """Interleaved lines, each with a name and `width` characters, and blank lines between."""
    room = min(max(map(len, rows)), 80)
    for start in range(0, len(next(iter(rows.values()))), width):
        if start:
            yield "\n"
        for name, row in rows.items():
            label = name if repeat_names or not start else ""
            cells = row[start : start + width]
            text = cells if isinstance(cells, str) else "".join(cells)
            yield f"{label:{room}}{' ' * gap}{text}\n"
