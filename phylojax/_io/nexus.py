"""NEXUS, as blocks of commands."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from phylojax._trees.scanner import OPENING, QUOTED, Scanner, end_of_comment, unquoted
from phylojax._util.errors import InputError

_SIGNATURE = re.compile(r"(?i)\ufeff?#nexus")
_EMPTY = re.compile(r"[;\s]+")
_WORD = re.compile(r"[^\s\[*;]{0,100}")
_SPECIAL = re.compile(rf"""\[|(?=['"]){OPENING}(?:{QUOTED})""")
NAME = re.compile(rf"{QUOTED}|\S+")
_SETTING = re.compile(rf"""([^\s=]++)(?:\s*+=\s*+({QUOTED}|\w*+\s*+\([^)]*+\)|\S+))?""")
SET_BLOCKS = "", "sets", "assumptions", "paup", "mrbayes"
DEFINITION = re.compile(
    rf"(?P<star>\*)?\s*(?P<name>{QUOTED}|[^\s=(]+)\s*"
    r"(?P<form>\((?:'[^']*'|[^')])*\)|(?<=\s)(?:vector|standard))?\s*=(?P<body>.*)",
    re.DOTALL | re.IGNORECASE,
)
_BEGIN_AFTER_REMARK = re.compile(r"(?i)(?<!\S)begin(\s++\w++\s*+)\Z")
_PLAIN = re.compile(r"[\w.]+")
_LAST_END = re.compile(r"(?i)\n\s*+end(?:block)?\s*+\Z")


class Command(NamedTuple):
    line: int
    column: int
    block: str  # in lower case, as is the word
    word: str
    raw: str  # what follows the word, which starts at that line and column

    @property
    def rest(self) -> str:
        """The text after the word, without comments. Their line ends become vertical tabs."""
        text, pieces, position = self.raw, [], 0
        while "[" in text and (match := _SPECIAL.search(text, position)):
            pieces.append(text[position : match.start()])
            if match[0] != "[":
                position, piece = match.end(), match[0]
            elif (position := end_of_comment(text, match.start()) or 0) == 0:
                line = self.line + text.count("\n", 0, match.start())
                raise InputError(f"The comment on line {line} is never closed.")
            else:
                piece = " " + "\v" * text.count("\n", match.start(), position)
            pieces.append(piece)
        return "".join([*pieces, text[position:]])

    @property
    def names(self) -> list[str]:
        return list(map(unquoted, NAME.findall(self.rest)))

    @property
    def settings(self) -> dict[str, str]:
        """The command's settings: `a=b c` gives `{"a": "b", "c": ""}`."""
        return {key.lower(): unquoted(value) for key, value in _SETTING.findall(self.rest)}


def is_nexus(text: str) -> bool:
    return bool(
        re.search(r"(?im)(?:^|\])[ \t]*+(#nexus|begin\s++\w++\s*+;|charset\s[^,=\n]*+=)", text)
    )


def without_end(text: str) -> str:
    """The text without the block's `end`, which a command takes in if it lacks its semicolon."""
    tail = _LAST_END.search(text, max(0, len(text) - 200))
    return text[: tail.start()] if tail else text


def quoted(name: str) -> str:
    return name if _PLAIN.fullmatch(name) else "'" + name.replace("'", "''") + "'"


def taxon(name: str) -> str:
    """A taxon's name, quoted only if it must be: MrBayes reads hyphens, but not quotes."""
    return name if name[0].isalpha() and _PLAIN.fullmatch(name.replace("-", "")) else quoted(name)


def commands(pieces: Iterable[str]) -> Iterator[Command]:
    """The commands of a file, each with its block. `begin` counts as within the block."""
    scanner, block = Scanner(pieces), ""
    while sign := scanner.next_character():
        if sign == "[":
            scanner.comment()
        elif sign == ";":
            scanner.match(_EMPTY)
        elif not scanner.match(_SIGNATURE):
            word = match[0].lower() if (match := scanner.match(_WORD)) else ""
            command = Command(scanner.line, scanner.column, block, word, scanner.statement())
            if not block and word != "begin":
                command = _after_remark(command)
            if (word := command.word) in ("begin", "end", "endblock"):
                block = command.rest.strip().lower() if word == "begin" else ""
            elif not scanner.next_character():
                _ = command.rest  # refuses a comment that has swallowed the rest of the file
            yield command._replace(block=block)


def _after_remark(command: Command) -> Command:
    """The `begin` that plain text between blocks has taken in, or else the command as it is."""
    if begin := _BEGIN_AFTER_REMARK.search(command.raw, max(0, len(command.raw) - 200)):
        line = command.line + command.raw.count("\n", 0, begin.start())
        return command._replace(line=line, word="begin", raw=begin[1])
    return command


def whole_number(command: Command, key: str) -> int | None:
    value = command.settings.get(key)
    if value is not None and not re.fullmatch(r"0*[1-9][0-9]{0,17}", value):
        raise InputError(f"Line {command.line}: {key} must be a number above 0, not {value!r:.40}.")
    return None if value is None else int(value)


class Taxa:
    """The TAXA blocks read so far. Mesquite links other blocks to them by their titles."""

    def __init__(self) -> None:
        self.labels: Command | None = None  # the TAXLABELS that apply to the present block
        self._title, self._by_title = "", dict[str, Command]()

    def follow(self, command: Command) -> None:
        if command.word == "begin" and command.block in ("taxa", "data"):
            self.labels, self._title = None, ""
        elif command.word == "title" and command.block == "taxa":
            self._title = " ".join(command.names).lower()
        elif command.word == "taxlabels":
            self.labels = self._by_title[self._title] = command
        elif command.word == "link":
            self.labels = self._by_title.get(command.settings.get("taxa", "?").lower(), self.labels)

    @property
    def names(self) -> list[str]:
        return self.labels.names if self.labels else []
