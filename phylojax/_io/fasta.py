"""FASTA."""

import re
from collections.abc import Iterable, Iterator, Mapping

from phylojax._io import records
from phylojax._io.records import Matrix, Record
from phylojax._util.errors import InputError

_BLANKS = " \t\ufeff"  # joining files leaves byte order marks inside
# HyPhy writes a tree after the last sequence. A line of states may start with (01) or (0,1) too.
_TREE = re.compile(r"\n[ \t]*+\((?![^,():\n]*+\)|\w(?:, ?\w)*+\)(?!;))")


def parse(pieces: Iterable[str]) -> list[Matrix]:
    rows, has_dots = [], False
    for record in with_headers(pieces):
        rows.append(record)
        has_dots = has_dots or "." in record.sequence  # while it is in the processor's cache
    rows = named(rows, [""] * len(rows))
    return [Matrix(records.dots_as_gaps(rows) if has_dots else rows)]


def named(rows: list[Record], suffixes: list[str]) -> list[Record]:
    """The records, named by the first word of each header, or by all of it if those collide."""
    names = [row.name.split()[0] + suffix for row, suffix in zip(rows, suffixes, strict=True)]
    if len(set(names)) < len(names):
        names = [row.name + suffix for row, suffix in zip(rows, suffixes, strict=True)]
    pairs = zip(rows, names, strict=True)
    rows = [x if name == x.name else Record(x.line, name, x.sequence) for x, name in pairs]
    records.check_distinct(rows)
    return rows


def with_headers(pieces: Iterable[str]) -> Iterator[Record]:
    """Each sequence, named by its whole header."""
    line = 1
    for entry in _entries(pieces):
        if not entry.startswith(">"):
            line += entry.count("\n")
            continue
        start = entry.find("\n") + 1 or len(entry)
        if not (header := entry[1:start].strip()):
            raise InputError(f"The header on line {line} has no name.")
        sequence, count = _sequence(entry, start)
        if "(" in sequence and (tree := _TREE.search(entry)):
            sequence, _ = _sequence(entry[: tree.start() + 1], start)
        yield Record(line, header, sequence)
        line += 1 + count


def tree_text(pieces: Iterable[str]) -> str:
    """The tree after the sequences, padded so that it keeps its line numbers; or `""`."""
    lines, last = 0, ""
    for entry in _entries(pieces):
        lines, last = lines + last.count("\n"), entry
    if not (tree := _TREE.search(last)):
        return ""
    return "\n" * (lines + last.count("\n", 0, tree.start())) + last[tree.start() :]


def _sequence(entry: str, start: int) -> tuple[str, int]:
    """The sequence that starts there, and the number of its lines."""
    if entry.find("\n", start) == len(entry) - 1 and ";" not in entry:
        return records.squeezed(entry[start:-1]), 1
    lines = entry[start:].split("\n")
    kept = [line for line in lines if not line.lstrip().startswith(";")] if ";" in entry else lines
    return records.squeezed("".join(kept).replace("\ufeff", "")), len(lines) - 1


def _entries(pieces: Iterable[str]) -> Iterator[str]:
    """The text before the first header, and then the text from each header to the next."""
    held, is_blank = list[str](), True  # whether the line is blank so far
    for piece in pieces:
        start, at = 0, piece.find(">")
        while at >= 0:
            begin = piece.rfind("\n", 0, at) + 1
            if (begin or is_blank) and not piece[begin:at].strip(_BLANKS):
                yield "".join([*held, piece[start:at]]) if held else piece[start:at]
                held, start = [], at
            end = piece.find("\n", at)
            at = piece.find(">", end) if end >= 0 else -1
        held.append(piece[start:])
        begin = piece.rfind("\n") + 1
        is_blank = bool(begin or is_blank) and not piece[begin:].strip(_BLANKS)
    yield "".join(held)


def write(rows: Mapping[str, str]) -> Iterator[str]:
    is_whole = len({name.split()[0] for name in rows}) < len(rows)
    records.check_writable(rows, "FASTA", r"^\s|\s$" if is_whole else r"\s", "without white space")
    return (f">{name}\n{row}\n" for name, row in rows.items())
