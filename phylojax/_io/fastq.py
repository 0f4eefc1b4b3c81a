"""FASTQ."""

import itertools
import re
from collections.abc import Iterable, Iterator

from phylojax._io.records import Record, squeezed
from phylojax._util.errors import InputError

_Lines = Iterator[tuple[int, str]]
_RECORD = re.compile(r"(?m)^@(.+)\n(?:[A-Za-z]+\n)+\+\1?\n")


def with_headers(pieces: Iterable[str]) -> Iterator[Record]:
    """Each read, named by its whole header. Qualities are checked for length, and dropped."""
    lines = _lines(pieces)
    for line, text in lines:
        if not text.startswith("@"):
            raise InputError(
                f"Line {line} should start a read with '@', but starts with {text[:30]!r}. Check "
                "that the read before it has one quality for each letter."
            )
        if not (header := text[1:].strip()):
            raise InputError(f"The header on line {line} has no name.")
        read = Record(line, header, _sequence(lines, header, line))
        _pass_qualities(lines, read)
        yield read


def _sequence(lines: _Lines, header: str, line: int) -> str:
    rows = list[str]()
    for _, text in lines:
        if text[0] == "+":
            return squeezed("".join(rows))
        if text[0] in "@>":
            break
        rows.append(text)
    raise InputError(
        f"The read {header[:60]!r} on line {line} is cut short: it has no '+' line and no "
        "qualities. Mend it or remove it."
    )


def _pass_qualities(lines: _Lines, read: Record) -> None:
    """Skip a read's qualities. They may start with '@' or '+', so they must be counted."""
    rows, count, size = list[str](), 0, len(read.sequence)
    while count < size and (text := next(lines, (0, ""))[1]):
        rows.append(text)
        count += len(text)
    # Too few can add up to the right number with the next read, which would then be lost.
    if count != size or (len(rows) > 4 and _RECORD.search("\n".join(rows))):
        end = next((k for k, row in enumerate(rows) if k and row[0] == "@"), len(rows))
        raise InputError(
            f"The read {read.name[:60]!r} on line {read.line} has {size} letters, but "
            f"{sum(map(len, rows[:end]))} qualities. It is damaged or cut short: mend it or "
            "remove it."
        )


def _lines(pieces: Iterable[str]) -> _Lines:
    """The lines that are not blank, with their numbers."""
    held, count = list[str](), 0
    for piece in itertools.chain(pieces, "\n"):
        held.append(piece)
        if "\n" in piece:
            *whole, rest = "".join(held).replace("\ufeff", "").split("\n")
            yield from ((k, x) for k, x in enumerate(map(str.strip, whole), count + 1) if x)
            held, count = [rest], count + len(whole)
