"""The terms of a model string, such as `GTR{1,3,1,1,3}` and `G4`, between its plus signs."""

import re
from typing import NamedTuple

from phylojax._util.errors import InputError

_TERM = re.compile(r"\s*(?P<name>[^{}]*[^{}\s])\s*(?:\{(?P<braces>.*)\})?\s*", re.DOTALL)
_SIGN = re.compile(r"""(?<![\w'])(?:'(?:[^']|'')*'|"[^"]*")|.""", re.DOTALL)


class Term(NamedTuple):
    written: str
    braces: str | None = None
    states: int | None = None  # if the name fixes their number, as MULTI5_MK does

    def __str__(self) -> str:
        return self.written if self.braces is None else f"{self.written}{{{self.braces}}}"

    @property
    def name(self) -> str:
        return self.written.upper()

    def lists_all_rates(self, count: int) -> bool:
        """Whether it has RAxML-NG's form: every one of the distinct rates, with slashes between."""
        return "/" in (self.braces or "") and len(self.values()) == count

    def values(self, *counts: int) -> list[float]:
        """The numbers in its braces, of which there must be one of these counts."""
        try:
            values = [float(x) for x in re.split(r"[,/]|\}\s*\{", self.braces or "") if self.braces]
        except ValueError:
            raise InputError(
                f"The braces of {self.written!r} must hold numbers, with commas between."
            ) from None
        if counts and len(values) not in counts:
            wanted = "1 value" if counts[0] == 1 else f"{counts[0]} values"
            raise InputError(f"{self.written} takes {wanted}, not {len(values)}.")
        return values


def terms_of(text: str) -> list[Term]:
    terms = []
    for piece in split_outside_braces(text, "+"):
        match = _TERM.fullmatch(piece)
        if match is None:
            raise InputError(
                f"Cannot read {piece!r}. Models look like 'GTR+G4' or 'HKY{{2.5}}+I{{0.2}}'."
            )
        terms.append(Term(match["name"], match["braces"]))
    return terms


def split_outside_braces(text: str, separator: str) -> list[str]:
    """Splits the text at each separator that is neither in braces nor in quotes."""
    pieces, depth, start = [], 0, 0
    for sign in _SIGN.finditer(text):
        depth += (sign[0] == "{") - (sign[0] == "}")
        if sign[0] == separator and depth == 0:
            pieces.append(text[start : sign.start()])
            start = sign.end()
    return [*pieces, text[start:]]
