"""FASTA."""

import re
from collections.abc import Iterable, Iterator, Mapping

from phylojax._io import records
from phylojax._io.records import Matrix, Record
from phylojax._util.errors import InputError

_BLANKS = " \t\ufeff"  # the mark is left by joining files
# HyPhy writes a tree after the last sequence. A line of states may start with (01) or (0,1) too.
_TREE = re.compile(r"\n[ \t]*+\((?![^,():\n]*+\)|\w(?:, ?\w)*+\)(?!;))")


def parse(pieces: Iterable[str]) -> list[Matrix]:
    """A name is the first word of its header, unless first words collide: then all of it."""
    found, has_dots = [], False
    for record in with_headers(pieces):
        found.append(record)
        has_dots = has_dots or "." in record.sequence  # while it is in the cache
    if len({*(words := [record.name.split()[0] for record in found])}) == len(found):
        found = [Record(x.line, word, x.sequence) for x, word in zip(found, words, strict=True)]
    records.check_distinct(found)
    return [Matrix(records.dots_as_gaps(found) if has_dots else found)]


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
    """What follows the sequences, on the lines that it has in the file; or `""`."""
    lines, last = 0, ""
    for entry in _entries(pieces):
        lines, last = lines + last.count("\n"), entry
    if not (tree := _TREE.search(last)):
        return ""
    return "\n" * (lines + last.count("\n", 0, tree.start())) + last[tree.start() :]


def _sequence(entry: str, start: int) -> tuple[str, int]:
    """With the number of its lines."""
    if entry.find("\n", start) == len(entry) - 1 and ";" not in entry:
        return records.squeezed(entry[start:-1]), 1
    lines = entry[start:].split("\n")
    kept = [line for line in lines if not line.lstrip().startswith(";")] if ";" in entry else lines
    return records.squeezed("".join(kept).replace("\ufeff", "")), len(lines) - 1


def _entries(pieces: Iterable[str]) -> Iterator[str]:
    """The text before the first header, and then that from each header to the next."""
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
    advice = "without white space"
    is_whole = len({name.split()[0] for name in rows}) < len(rows)
    records.check_writable(rows, "FASTA", r"^\s|\s$" if is_whole else r"\s", advice)
    return (f">{name}\n{row}\n" for name, row in rows.items())
