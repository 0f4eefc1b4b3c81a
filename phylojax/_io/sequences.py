"""Reading unaligned sequences."""

from collections import Counter

from phylojax._io import fasta, fastq, formats, records
from phylojax._io.records import Record
from phylojax._util import files


def read_sequences(source: files.Source) -> dict[str, str]:
    """Read unaligned FASTA or FASTQ, gzipped or not, from a path or an open file.

    A name is the first word of its header, or all of it if first words collide. Mates with one
    header get `/1` and `/2` after their name.

    Returns:
        The sequences by name, in upper case and in the file's order. Empty ones are kept.
    """
    with files.opened(source) as content:
        is_fastq = formats.of_sequences(content.head()) == "fastq"
        found = list((fastq if is_fastq else fasta).with_headers(content.limited()))
        found = _named(found, _mate_marks([record.name for record in found], is_fastq))
        return {record.name: record.sequence.upper() for record in found}


def _mate_marks(headers: list[str], is_fastq: bool) -> list[str]:
    """In FASTA a repeated header is more likely a mistake, unless the whole file is of pairs."""
    counts = Counter(headers)
    if len(counts) == len(headers) or not (is_fastq or headers[::2] == headers[1::2]):
        return [""] * len(headers)
    last = {header: k for k, header in enumerate(headers)}
    return [f"/{1 + (last[x] == k)}" if counts[x] == 2 else "" for k, x in enumerate(headers)]


def _named(found: list[Record], marks: list[str]) -> list[Record]:
    names = [record.name.split()[0] + mark for record, mark in zip(found, marks, strict=True)]
    if len(set(names)) < len(names):
        names = [record.name + mark for record, mark in zip(found, marks, strict=True)]
    found = [Record(x.line, name, x.sequence) for x, name in zip(found, names, strict=True)]
    records.check_distinct(found)
    return found
