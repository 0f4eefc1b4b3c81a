"""The trees of a Newick file, among PAML's counts and notes."""

import re
from collections.abc import Iterable, Iterator

from phylojax._trees.newick import Written
from phylojax._trees.scanner import Scanner
from phylojax._util.errors import InputError

_COUNTS = re.compile(r"(?:\d{1,9}[ \t]+)?(\d{1,9})(?=[ \t]*[\n\[/])")
_REMARK = re.compile(r"[ \t]*+(?:/[^\n]*|\[[^&\[\]\n]*\][ \t]*(?=\n))")  # after a tree, on its line
_NUMBERING = re.compile(r"\d[\d \t]{0,20}(?=\()")
_LINE = re.compile(r"[^\n]{0,4000}")
_SEPARATOR = re.compile("[;\ufeff]")
_END = re.compile(r"(?i)//\s*end\b")


def split(pieces: Iterable[str]) -> Iterator[Written]:
    scanner, count, promised = Scanner(pieces), 0, None
    comments: list[str] = []
    while sign := scanner.next_character():
        line, column = scanner.line, scanner.column
        if sign == "(":
            yield Written(scanner.statement(), line, column, tuple(comments), promised)
            scanner.match(_REMARK)
            count, comments = count + 1, []
        elif sign == "[":
            comments.append(scanner.comment())
        elif counts := scanner.match(_COUNTS):
            count, promised = 0, int(counts[1])
        elif not (scanner.match(_SEPARATOR) or scanner.match(_NUMBERING)):
            rest = match[0].strip() if (match := scanner.match(_LINE)) else ""
            if _END.match(rest) or (promised and (count >= promised or rest == "//")):
                return  # the rest is notes
            if not rest.startswith("//"):
                raise InputError(
                    f"Malformed Newick at line {line}, column {column}: a tree starts with '(', "
                    f"not {rest[:30]!r}."
                )
