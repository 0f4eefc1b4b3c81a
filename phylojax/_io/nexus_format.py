"""What the FORMAT command of a NEXUS matrix declares."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from phylojax._data import kinds
from phylojax._data.alphabets import DISCRETE_STATES, Alphabet
from phylojax._data.kinds import Kinds
from phylojax._io import ranges
from phylojax._io.records import Record
from phylojax._util.errors import InputError

_ALPHABETS = dict.fromkeys(["dna", "rna", "nucleotide"], "dna") | {
    "protein": "protein",
    "standard": "discrete",
    "restriction": "discrete",
    "binary": "discrete",
}
_EQUATION = re.compile(r"(\S)\s*=\s*(\{[^}]*\}|\([^)]*\)|\S)")


class Format(NamedTuple):
    settings: Mapping[str, str]

    def has(self, flag: str) -> bool:
        values = [value for key, value in self.settings.items() if key.startswith(flag)]
        return bool(values) and values[0].lower() not in ("no", "false")

    def sign(self, key: str) -> str:
        if len(value := self.settings.get(key, "")) > 1:
            raise InputError(f"The {key} symbol must be one character, not {value!r:.40}.")
        return value.upper()

    @property
    def datatype(self) -> str:
        return self.settings.get("datatype", "standard" * ("symbols" in self.settings)).lower()

    @property
    def symbols(self) -> list[str]:
        """PhyML's may have several characters each: `"00 01 02"`."""
        words = self.settings.get("symbols", "").upper().split()
        characters = list("".join(words))
        if len(set(characters)) < len(characters) and len({*map(len, words)} - {1}) == 1:
            return words if len(words) > 1 else list(dict.fromkeys(characters))
        if span := re.fullmatch(r"(\w)~(\w)", "".join(words)):
            return list(map(chr, range(ord(span[1]), ord(span[2]) + 1)))
        return [x for x in dict.fromkeys(characters) if x not in "-?" + "".join(self.renamed)]

    @property
    def width(self) -> int:
        return len(self.symbols[0]) if self.symbols and self.datatype == "standard" else 1

    @property
    def renamed(self) -> dict[str, str]:
        """What the file's own symbols stand for."""
        equations = _EQUATION.findall(self.settings.get("equate", "").upper())
        own = dict(equations) | {self.sign("gap"): "-", self.sign("missing"): "?"}
        return {symbol: meaning for symbol, meaning in own.items() if symbol not in ("", meaning)}

    def check(self) -> None:
        if self.datatype and not self.datatype.startswith("mixed"):
            _alphabet(self.datatype)
        if self.has("tokens"):
            raise InputError("States that are whole words (TOKENS) are not supported.")
        symbols = set(self.settings.get("symbols", ""))
        if self.has("respectcase") and len({x.upper() for x in symbols}) < len(symbols):
            raise InputError("States that differ only in case (RESPECTCASE) are not supported.")

    def check_states(self, rows: Sequence[Record]) -> None:
        """Or a stray letter would add states to numbered ones."""
        if self.alphabet() != "discrete" or (self.datatype == "standard" and not self.symbols):
            return
        declared = str.maketrans("", "", "".join(self.symbols) + "01-?{}")
        for line, name, sequence in rows:
            if strays := sequence.upper().translate(declared):
                raise InputError(
                    f"The row of {name!r} (line {line}) has {strays[0]!r}, which is not among the "
                    "declared symbols."
                )

    def alphabet(self) -> str | Alphabet | None:
        """Numbered states go up to the last that is used, since editors declare far more."""
        if self.datatype.startswith("mixed"):
            return "mixed"
        if self.datatype != "standard" or len(own := self.symbols) < 2:
            return (self.datatype and _alphabet(self.datatype)) or None
        if set(own) == set("ACGT"):
            return "dna"
        is_numbered = {"0", "1"} <= set(own) <= set(DISCRETE_STATES)
        return "discrete" if is_numbered else Alphabet(own, name="morphology")

    def kinds(self, columns: int) -> Kinds:
        """Of MrBayes's `mixed(Standard:1-166,DNA:167-3246)`."""
        if not self.datatype.startswith("mixed"):
            return ()
        found = np.full(columns, "", object)
        _, *items = re.split(r"([a-z]+)\s*:", self.datatype.partition("(")[2].rstrip(")"))
        for name, listed in zip(items[::2], items[1::2], strict=True):
            found[ranges.parse(listed, name, columns)] = _alphabet(name)
        for site in np.flatnonzero(found == "")[:1]:
            raise InputError(f"The mixed datatype says nothing of site {site + 1}.")
        return kinds.as_runs(found)


def _alphabet(datatype: str) -> str:
    if datatype not in _ALPHABETS:
        raise InputError(
            f"The datatype {datatype!r:.40} is not supported. Data may be DNA, RNA, protein, "
            "standard, restriction or mixed."
        )
    return _ALPHABETS[datatype]


def write(alphabet: Alphabet, own: Kinds) -> str:
    """The settings that declare these data."""
    if alphabet.name == "mixed":
        ends = np.cumsum([count for _, count in own]).tolist()
        spans = [
            f"{kind.replace('discrete', 'standard')}:{end - count + 1}-{end}"
            for (kind, count), end in zip(own, ends, strict=True)
        ]
        return f"datatype=mixed({','.join(spans)})" if own else ""
    if kinds.kind_of(alphabet.name) != "discrete":
        return f"datatype={kinds.kind_of(alphabet.name)}"
    symbols = (" " * (alphabet._width > 1)).join(alphabet.states)
    equations = [
        f"{symbol}={{{''.join(states)}}}"
        for symbol, states in alphabet._ambiguous
        if len(symbol) == 1 and symbol not in "-?"
    ]
    equate = f' equate="{" ".join(equations)}"' * bool(equations)
    return f'datatype=standard symbols="{symbols}"{equate}'
