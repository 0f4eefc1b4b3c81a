"""FASTA."""

from collections.abc import Mapping
from typing import NamedTuple

from phylojax._errors import InputError


class Record(NamedTuple):
    line: int
    name: str
    sequence: str


def parse(text: str) -> list[Record]:
    """A name is the first word of its header, unless first words collide: then all of it."""
    entries: list[tuple[int, str, list[str]]] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        line = line.removeprefix("\ufeff")  # left by joining files
        if line.startswith(">"):
            if not line[1:].strip():
                raise InputError(f"The header on line {number} has no name.")
            entries.append((number, line[1:].strip(), []))
        elif line and not line.startswith(";"):
            if not entries:
                raise InputError(
                    f"This is not FASTA: line {number} is {line[:30]!r}, where a header that "
                    "starts with '>' should be. Convert the alignment to FASTA."
                )
            entries[-1][2].extend(line.split())
    if not entries:
        raise InputError("There are no sequences in it.")
    whole = len({header.split()[0] for _, header, _ in entries}) < len(entries)
    records = [
        Record(line, header if whole else header.split()[0], "".join(pieces))
        for line, header, pieces in entries
    ]
    _check_duplicates(records)
    return _dots_as_gaps(records)


def _check_duplicates(records: list[Record]) -> None:
    lines: dict[str, int] = {}
    for line, name, _ in records:
        if lines.setdefault(name, line) != line:
            raise InputError(
                f"Duplicate taxon name {name!r}, on lines {lines[name]} and {line}. Give each "
                "taxon its own name."
            )


def _dots_as_gaps(records: list[Record]) -> list[Record]:
    dotted = next((record for record in records if "." in record.sequence), None)
    if dotted is None:
        return records
    if dotted is not records[0]:
        raise InputError(
            f"The sequence of {dotted.name!r} (line {dotted.line}) has dots, which may mean gaps "
            "or 'the same as the first sequence'. Replace them with '-' or with the states."
        )
    return [record._replace(sequence=record.sequence.replace(".", "-")) for record in records]


def write(sequences: Mapping[str, str]) -> str:
    text = "".join(f">{name}\n{sequence}\n" for name, sequence in sequences.items())
    for name, record in zip(sequences, parse(text.replace("\r", "\n")), strict=False):
        if record.name != name:
            raise InputError(
                f"In FASTA the name {name!r} would be read back as {record.name!r}. Rename the "
                "taxon, without white space."
            )
    return text
