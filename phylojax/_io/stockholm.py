"""Stockholm, of Pfam, Rfam and HMMER. Its markup is passed over."""

import itertools
from collections.abc import Iterator, Mapping

from phylojax._io import records
from phylojax._io.records import Matrix, Record
from phylojax._util.errors import InputError


def parse(text: str) -> list[Matrix]:
    alignments: list[list[Record]] = [[]]
    for number, line in enumerate(text.split("\n"), 1):
        name, *words = line.split() or ["#"]
        if name == "//" and not words:
            alignments.append([])
        elif not name.startswith("#"):
            alignments[-1].append(records.from_words(number, name, words))
            if len(alignments[-1]) > 1 and alignments[-1][-2].line == number - 1:
                records.check_distinct(alignments[-1][-2:])
    if alignments[-1]:
        raise InputError(
            "This Stockholm file does not end in '//', so it may have been cut short. If it is "
            "whole, add that line."
        )
    return [
        Matrix(list(map(_with_gaps, records.joined(pieces)))) for pieces in alignments if pieces
    ]


def _with_gaps(row: Record) -> Record:
    return row._replace(sequence=row.sequence.replace(".", "-").replace("_", "-").replace("~", "-"))


def write(rows: Mapping[str, str]) -> Iterator[str]:
    records.check_writable(rows, "Stockholm", r"\s|^#|^//", "without white space or a first '#'")
    body = records.blocks(rows, len(next(iter(rows.values()))))
    return itertools.chain(["# STOCKHOLM 1.0\n"], body, ["//\n"])
