"""Clustal, as many aligners write it."""

import itertools
from collections.abc import Iterator, Mapping

from phylojax._errors import InputError
from phylojax._io import records
from phylojax._io.records import Matrix, Record


def parse(text: str) -> list[Matrix]:
    lines = (
        (k, line.split()) for k, line in enumerate(text.split("\n"), 1) if line.strip(" \t*:.")
    )
    (_, header), pieces = next(lines, (0, [])), []
    for number, (name, *words) in (x for x in lines if x[1]):
        if [name] == header[:1] and words == header[1:]:
            raise InputError(f"A second alignment starts on line {number}. Give each its own file.")
        if len(words) > 1 and words[-1].isdigit():  # the residues so far
            words.pop()
        if not words:
            raise InputError(f"Line {number} needs a name and a sequence, but is {name[:40]!r}.")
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
