"""Clustal, as many aligners write it."""

import itertools
import re
from collections.abc import Iterator, Mapping

from phylojax._errors import InputError
from phylojax._io import records
from phylojax._io.records import Matrix, Record

_CONSERVATION = re.compile(r"[\s*:.]*")


def parse(text: str) -> list[Matrix]:
    header, *lines = [
        x for x in enumerate(text.split("\n"), 1) if not _CONSERVATION.fullmatch(x[1])
    ]
    pieces = []
    for number, line in lines:
        name, *words = line.split()
        if line.split() == header[1].split():
            raise InputError(f"A second alignment starts on line {number}. Give each its own file.")
        if len(words) > 1 and words[-1].isdigit():  # the residues so far
            words.pop()
        if not words:
            raise InputError(f"Line {number} needs a name and a sequence, but is {line[:40]!r}.")
        pieces.append(Record(number, name, "".join(words)))
    for _, run in itertools.groupby(enumerate(pieces), lambda pair: pair[1].line - pair[0]):
        if len(block := [piece for _, piece in run]) < len(pieces) or len(block) < 4:
            records.check_distinct(block)
    return [Matrix(records.dots_as_gaps(records.joined(pieces)))]


def write(rows: Mapping[str, str]) -> Iterator[str]:
    records.check_writable(rows, "Clustal", r"\s|^[*:.]+$", "without white space")
    return itertools.chain(
        ["CLUSTAL multiple sequence alignment\n\n\n"], records.blocks(rows, 60, 6)
    )
