"""The ways in which a PHYLIP or PAML file may lay out its rows.

Each gives rows of whatever length it finds, so that the best of them can explain a bad file.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from phylojax._io.records import Record, squeezed

Line = tuple[int, str]  # its number and its text, which is not blank
_PAML_END = re.compile(r"\s\s|\t")
_END_OF_NAME = re.compile(r"[^\sa-z]*+[a-z]\S*+\s++[^a-z\s][^a-z]*+")
_COUNTER = re.compile(r"^\s*+\d++\s|(?<=\s)\d++\s*+$")


class Row(NamedTuple):
    record: Record
    end: int  # the position of the line after its last


def relaxed(line: str) -> tuple[str, str]:
    name, *rest = line.split(None, 1)
    return name, "".join(rest)


def paml(line: str) -> tuple[str, str]:
    """Two spaces end the name."""
    name, *rest = _PAML_END.split(line.lstrip(), maxsplit=1)
    return name.strip(), "".join(rest)


def strict(line: str) -> tuple[str, str]:
    """The name takes ten columns. It is empty if the line plainly has a shorter or a longer one."""
    name, rest = line[:10].strip(), line[10:]
    is_shorter = _PAML_END.search(name) and not name.split()[-1].islower()
    is_longer = line[9:10].strip() and _END_OF_NAME.fullmatch(rest)
    return "" if is_shorter or is_longer else name, rest


class Layout(NamedTuple):
    named: Callable[[str], tuple[str, str]]
    is_interleaved: bool
    has_counters: bool  # numbers that give positions, which PAML passes over

    def states(self, text: str) -> str:
        if self.has_counters:
            return "" if text.strip().isdigit() else squeezed(_COUNTER.sub("", text))
        return squeezed(text)

    def first_line(self, line: str) -> tuple[str, str]:
        name, rest = self.named(line)
        if self.has_counters and (words := rest.rsplit(None, 1))[1:] and words[1].isdigit():
            rest = words[0]
        return name, squeezed(rest)

    def rows(self, lines: Sequence[Line], start: int, taxa: int, sites: int) -> Iterator[Row]:
        return (_interleaved if self.is_interleaved else _sequential)(
            self, lines, start, taxa, sites
        )


LAYOUTS = [
    Layout(named, is_interleaved, has_counters)
    for has_counters in (False, True)
    for is_interleaved in (False, True)
    for named in (relaxed, paml, strict)
]


def _sequential(
    layout: Layout, lines: Sequence[Line], at: int, taxa: int, sites: int
) -> Iterator[Row]:
    for _ in range(taxa):
        while layout.has_counters and at + 1 < len(lines) and _is_counter(lines[at], sites):
            at += 1
        if at >= len(lines):
            return
        (number, line), at = lines[at], at + 1
        name, first = layout.first_line(line)
        pieces, length = [first], len(first)
        while length < sites and at < len(lines):
            more = layout.states(lines[at][1])
            if length + len(more) > sites and length and not _goes_on(pieces[-1], more):
                break
            pieces.append(more)
            length, at = length + len(more), at + 1
        yield Row(Record(number, name, "".join(pieces)), at)


def _is_counter(line: Line, sites: int) -> bool:
    return line[1].strip() == str(sites)


def _goes_on(before: str, after: str) -> bool:
    """Whether a line that makes its row too long belongs to it all the same."""
    return len(after) <= len(before) and set(after.upper()) <= set(before.upper() + "ACGTN-?.")


def _interleaved(
    layout: Layout, lines: Sequence[Line], start: int, taxa: int, sites: int
) -> Iterator[Row]:
    """The first row tells how many blocks there are. Later ones may repeat the names."""
    heads, later = lines[start : start + taxa], list[int]()
    if len(heads) < taxa:
        return
    name, first = layout.first_line(heads[0][1])
    length, is_named = len(first), None

    def piece(at: int, own: str) -> str:
        given, rest = layout.first_line(lines[at][1]) if is_named else ("", "")
        return (rest if given == own else "") if is_named else layout.states(lines[at][1])

    for at in range(start + taxa, len(lines)):
        if len(later) % taxa == 0 and length >= sites:
            break
        if layout.has_counters and not layout.states(lines[at][1]):
            continue
        if is_named is None:
            is_named = all(
                layout.named(again)[0] == layout.named(head)[0] and layout.named(again)[1].strip()
                for (_, head), (_, again) in zip(heads, lines[at : at + taxa], strict=False)
            )
        length += len(piece(at, name)) if len(later) % taxa == 0 else 0
        later.append(at)
    end = later[-1] + 1 if later else start + taxa
    for row, (number, line) in enumerate(heads):
        name, first = layout.first_line(line)
        sequence = "".join([first, *(piece(at, name) for at in later[row::taxa])])
        yield Row(Record(number, name, sequence), end)
