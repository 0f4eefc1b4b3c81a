"""Reading unaligned sequences."""

from collections import Counter

from phylojax._io import fasta, fastq, formats
from phylojax._util import files


def read_sequences(source: files.Source) -> dict[str, str]:
    """Read unaligned sequences in FASTA or FASTQ, compressed or not.

    A name is the first word of its header, or all of it if first words collide. Mates with one
    header get `/1` and `/2` after their name.

    Args:
        source: A path or an open file. The format is told from its content.

    Returns:
        The sequences by name, in upper case and in the file's order. Empty ones are kept.
    """
    with files.opened(source) as content:
        is_fastq = formats.of_sequences(content.head()) == "fastq"
        rows = list((fastq if is_fastq else fasta).with_headers(content.limited()))
        rows = fasta.named(rows, _mate_suffixes([row.name for row in rows], is_fastq))
        return {row.name: row.sequence.upper() for row in rows}


def _mate_suffixes(headers: list[str], is_fastq: bool) -> list[str]:
    """`/1` and `/2` for headers that come twice. In FASTA, only if the whole file is of pairs."""
    counts = Counter(headers)
    if len(counts) == len(headers) or not (is_fastq or headers[::2] == headers[1::2]):
        return [""] * len(headers)
    last = {header: k for k, header in enumerate(headers)}
    return [f"/{1 + (last[x] == k)}" if counts[x] == 2 else "" for k, x in enumerate(headers)]
