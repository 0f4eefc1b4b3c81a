"""NEXUS, as blocks of commands."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from phylojax._errors import InputError

QUOTED = r"""'(?:[^']|'')*'|"[^"]*\""""
# A quote opens a name only as its first character, so 5'UTR needs none.
_SPECIAL = re.compile(rf"[\[\];]|(?<![\w'])(?:{QUOTED})")
_BRACKET = re.compile(r"[\[\]]")


class Command(NamedTuple):
    line: int
    block: str  # in lower case, as is the word
    word: str
    rest: str


def is_nexus(text: str) -> bool:
    return bool(re.search(r"(?im)^\s*(#nexus|begin\s+\w+\s*;|charset\s+[^,=]*=)", text))


def unquoted(name: str) -> str:
    return name[1:-1].replace(name[0] * 2, name[0]) if re.fullmatch(QUOTED, name) else name


def commands(text: str) -> Iterator[Command]:
    block, line = "", 1
    for statement in _statements(re.sub(r"(?i)#nexus", "", text, count=1)):
        word, *rest = re.split(r"\s+|(?=\*)", statement.strip(), maxsplit=1)
        start = line + statement.count("\n", 0, len(statement) - len(statement.lstrip()))
        line += statement.count("\n")
        if word.lower() in ("begin", "end", "endblock"):
            block = "".join(rest).lower()
        elif word:
            yield Command(start, block, word.lower(), "".join(rest))


def _statements(text: str) -> Iterator[str]:
    """The text between semicolons. Of a comment, only its line ends are left."""
    pieces, position = [], 0
    while match := _SPECIAL.search(text, position):
        pieces.append(text[position : match.start()])
        position = match.end()
        if match[0] == ";":
            yield "".join(pieces)
            pieces = []
        elif match[0] == "[":
            position = _end_of_comment(text, match.start())
            pieces.append(" " + "\n" * text.count("\n", match.start(), position))
        else:
            pieces.append(match[0])
    yield "".join([*pieces, text[position:]])


def _end_of_comment(text: str, start: int) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] == "[" else -1
        if depth == 0:
            return bracket.end()
    raise InputError(f"The comment on line {text.count(chr(10), 0, start) + 1} is never closed.")
