"""Clustal, as many aligners write it."""

import itertools
import re
from collections.abc import Iterator, Mapping

from phylojax._io import records
from phylojax._io.records import Matrix
from phylojax._util.errors import InputError

ALIGNERS = re.compile(
    r"(?i)clustal|muscle|mafft|kalign|prank|probcons|msaprobs|coffee|\balignment\b"
)
_SPACED_NAME = re.compile(r"((?:\S++ )+\S++)\s\s++[^\d\s]")


def parse(text: str) -> list[Matrix]:
    lines = [(k, line) for k, line in enumerate(text.split("\n"), 1) if line.strip(" \t\xa0*:.")]
    (first, header), pieces = (lines or [(0, "")])[0], []
    has_header = ALIGNERS.search(header) or len(lines) < 2 or lines[1][0] > first + 1
    for number, line in lines[bool(has_header) :]:
        if has_header and line == header:
            raise InputError(f"A second alignment starts on line {number}. Give each its own file.")
        name, *words = line.split() or [""]
        if len(words) > 1 and words[-1].isdigit():  # the residues so far
            words.pop()
        if len(words) > 1 and (spaced := _SPACED_NAME.match(line)):
            name, words = spaced[1], words[spaced[1].count(" ") :]
        pieces.append(records.from_words(number, name, words))
    for _, run in itertools.groupby(enumerate(pieces), lambda pair: pair[1].line - pair[0]):
        if len(block := [piece for _, piece in run]) < len(pieces) or len(block) < 4:
            records.check_distinct(block)
    return [Matrix(records.dots_as_gaps(records.joined(pieces)))]


def write(rows: Mapping[str, str]) -> Iterator[str]:
    records.check_writable(rows, "Clustal", r"\s|^[*:.]+$", "without white space")
    return itertools.chain(
        ["CLUSTAL multiple sequence alignment\n\n\n"], records.blocks(rows, 60, 6)
    )
