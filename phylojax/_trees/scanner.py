"""The syntax that Newick and NEXUS share: numbers, quotes, comments and statements."""

import re
from collections.abc import Iterable

from phylojax._util.errors import InputError

NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
QUOTED = r"""'[^']*+(?:''[^']*+)*'(?!')|"[^"]*+(?:""[^"]*+)*"(?!")"""
# A quote opens a name only as its first character, so 5'UTR and Côte_d'Ivoire need none.
OPENING = r"(?<![^\s(),:;=*\]])"
MOST_CHARACTERS = 2**31
_BODY = re.compile(
    rf"""(?:[^;\['"]++|\[[^\[\]]*+\]|{OPENING}(?:{QUOTED})|(?!{OPENING})['"]){{0,1000}}"""
)
_BRACKET = re.compile(r"[\[\]]")
_BLANK = re.compile(r"\s*")
_AHEAD = 4096


def unquoted(name: str) -> str:
    return name[1:-1].replace(name[0] * 2, name[0]) if re.fullmatch(QUOTED, name) else name


def end_of_comment(text: str, start: int) -> int | None:
    """The position after the comment that opens at `start`, or None. Comments may be nested."""
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] == "[" else -1
        if depth == 0:
            return bracket.end()
    return None


class Scanner:
    """Moves through a text that comes in pieces, and holds little more than one statement."""

    def __init__(self, pieces: Iterable[str]) -> None:
        self._pieces, self._text, self._position = iter(pieces), "", 0
        self.line = self.column = 1

    def _read_more(self) -> bool:
        """Reads on, unless the text has ended. The buffer grows fast, so rescans cost little."""
        rest, more, size = self._text[self._position :], [], 0
        if len(rest) > MOST_CHARACTERS:
            raise InputError(f"The statement on line {self.line} is over the limit of 2 GiB.")
        for piece in self._pieces:
            more.append(piece)
            if (size := size + len(piece)) > max(3 * len(rest), _AHEAD):
                break
        if size:
            self._text, self._position = "".join([rest, *more]), 0
        return size > 0

    def _take(self, end: int) -> str:
        taken, self._position = self._text[self._position : end], end
        if (last := taken.rfind("\n")) >= 0:
            self.line, self.column = self.line + taken.count("\n"), -last
        self.column += len(taken)
        return taken

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Matches the pattern at the current position, and moves past the match."""
        if len(self._text) - self._position < _AHEAD:
            self._read_more()
        while (match := pattern.match(self._text, self._position)) and match.end() == len(
            self._text
        ):
            if not self._read_more():
                break
        if match:
            self._take(match.end())
        return match

    def next_character(self) -> str:
        """Skips white space and returns the next character, or `""` at the end."""
        self.match(_BLANK)
        return self._text[self._position : self._position + 1]

    def comment(self) -> str:
        while (end := end_of_comment(self._text, self._position)) is None:
            if not self._read_more():
                raise InputError(f"The comment on line {self.line} is never closed.")
        return self._take(end)

    def _next_delimiter(self, start: int) -> int:
        """The next semicolon, bracket or quote. `find` is many times faster than a pattern."""
        end = len(self._text)
        for sign in ";['\"":
            if (position := self._text.find(sign, start, end)) >= 0:
                end = position
        return end

    def statement(self) -> str:
        """The text up to the next semicolon, which is skipped, or up to the end."""
        position = self._next_delimiter(self._position)
        while True:
            match = _BODY.match(self._text, position)
            if match and match.end() > position:
                position = match.end()
                continue
            sign = self._text[position : position + 1]
            if sign == ";":
                statement = self._take(position)
                self._take(position + 1)
                return statement
            if sign == "[" and (end := end_of_comment(self._text, position)):
                position = end
            elif self._read_more():
                position = self._next_delimiter(self._position)
            elif sign in ("", "["):
                return self._take(len(self._text))
            else:  # a quote that is never closed
                position += 1
