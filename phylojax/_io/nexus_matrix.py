"""Alignments in NEXUS: the matrix of a DATA or CHARACTERS block."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from phylojax._data import alphabets, polymorphisms
from phylojax._data.alphabets import DISCRETE_STATES, Alphabet
from phylojax._data.assumptions import Assumptions
from phylojax._data.partitions import Kinds, column_kinds, kind_of, kind_runs
from phylojax._io import nexus, nexus_assumptions, ranges, records
from phylojax._io.records import Matrix, Record
from phylojax._trees.scanner import unquoted
from phylojax._util.errors import InputError, listing

_FIRST_STAND_IN, _MOST_CELLS = 0xF0000, 0xFFFD  # a private plane of Unicode
_STAND_IN = re.compile("[\U000f0000-\U000ffffd]")
_ALPHABETS = dict.fromkeys(["dna", "rna", "nucleotide"], "dna") | {
    "protein": "protein",
    "standard": "discrete",
    "restriction": "discrete",
    "binary": "discrete",
}
_EQUATION = re.compile(r"(\S)\s*=\s*(\{[^}]*\}|\([^)]*\)|\S)")


class Format(NamedTuple):
    """What the FORMAT command of a matrix declares."""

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
        return self.settings.get(
            "datatype", "standard" if "symbols" in self.settings else ""
        ).lower()

    @property
    def symbols(self) -> list[str]:
        """The declared states. PhyML's may have several characters each: `"00 01 02"`."""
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
    def is_genotype(self) -> bool:
        """Whether it declares genotypes as `write` does. NEXUS has no datatype for them."""
        states = "".join(alphabets.GENOTYPES.states)
        symbols, equate = (self.settings.get(key, "").upper() for key in ("symbols", "equate"))
        return symbols == states and f"N={{{states}}}" in equate

    @property
    def renamed(self) -> dict[str, str]:
        """What the file's own symbols stand for."""
        equations = _EQUATION.findall(self.settings.get("equate", "").upper())
        if self.is_genotype:
            equations = [x for x in equations if x[0] not in alphabets.GENOTYPES.symbols]
        meanings = dict(equations) | {self.sign("gap"): "-", self.sign("missing"): "?"}
        return {x: meaning for x, meaning in meanings.items() if x not in ("", meaning)}

    def check(self) -> None:
        if self.datatype and not self.datatype.startswith("mixed"):
            _alphabet(self.datatype)
        if self.has("tokens"):
            raise InputError("States that are whole words (TOKENS) are not supported.")
        symbols = set(self.settings.get("symbols", ""))
        if self.has("respectcase") and len({x.upper() for x in symbols}) < len(symbols):
            raise InputError("States that differ only in case (RESPECTCASE) are not supported.")

    def check_states(self, rows: Sequence[Record]) -> None:
        """Refuse undeclared symbols, since a stray letter would add numbered states."""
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
        """The declared alphabet. Numbered states end at the last used: editors declare more."""
        if self.datatype.startswith("mixed"):
            return "mixed"
        if self.is_genotype:
            return "genotype"
        if self.datatype != "standard" or len(states := self.symbols) < 2:
            return (self.datatype and _alphabet(self.datatype)) or None
        if set(states) == set("ACGT"):
            return "dna"
        is_numbered = {"0", "1"} <= set(states) <= set(DISCRETE_STATES)
        return "discrete" if is_numbered else Alphabet(states, name="morphology")

    def kinds(self, columns: int) -> Kinds:
        """The kinds of data in MrBayes's `mixed(Standard:1-166,DNA:167-3246)`."""
        if not self.datatype.startswith("mixed"):
            return ()
        by_column = np.full(columns, "", object)
        _, *items = re.split(r"([a-z]+)\s*:", self.datatype.partition("(")[2].rstrip(")"))
        for name, listed in zip(items[::2], items[1::2], strict=True):
            by_column[ranges.parse(listed, name, columns)] = _alphabet(name)
        if (undeclared := np.flatnonzero(by_column == "")).size:
            raise InputError(f"The mixed datatype says nothing of site {undeclared[0] + 1}.")
        return kind_runs(by_column)


def _alphabet(datatype: str) -> str:
    if datatype not in _ALPHABETS:
        raise InputError(
            f"The datatype {datatype!r:.40} is not supported. Data may be DNA, RNA, protein, "
            "standard, restriction or mixed."
        )
    return _ALPHABETS[datatype]


def _format_settings(alphabet: Alphabet, kinds: Kinds) -> str:
    """The settings that declare these data."""
    if alphabet.name == "mixed":
        ends = np.cumsum([count for _, count in kinds]).tolist()
        spans = [
            f"{kind.replace('discrete', 'standard')}:{end - count + 1}-{end}"
            for (kind, count), end in zip(kinds, ends, strict=True)
        ]
        return f"datatype=mixed({','.join(spans)})" if kinds else ""
    if kind_of(alphabet.name) != "discrete":
        return f"datatype={kind_of(alphabet.name)}"
    symbols = (" " if alphabet.width > 1 else "").join(alphabet.states)
    equations = [
        f"{symbol}={{{''.join(states)}}}"
        for symbol, states in alphabet.meanings.items()
        if len(symbol) == 1 and symbol not in ("-", "?", *alphabet.states)
    ]
    equate = f' equate="{" ".join(equations)}"' if equations else ""
    return f'datatype=standard symbols="{symbols}"{equate}'


def parse(pieces: Iterable[str]) -> list[Matrix]:
    matrices, taxa, form = [], nexus.Taxa(), Format({})
    count = columns = None
    instructions = []
    for command in nexus.commands(pieces):
        taxa.follow(command)
        if nexus_assumptions.applies(command):
            instructions.append(command)
        if command.block == "unaligned":
            raise InputError("An UNALIGNED block is not supported. Align the sequences first.")
        if command.block not in ("taxa", "data", "characters"):
            continue
        if command.word == "begin":
            form, count, columns = Format({}), None, None
        elif command.word == "dimensions":
            count, columns = (nexus.whole_number(command, key) for key in ("ntax", "nchar"))
        elif command.word == "format":
            form = Format({**form.settings, **command.settings})
        elif command.word == "matrix":
            if columns is None:
                raise InputError(f"The matrix on line {command.line} has no 'dimensions nchar='.")
            form.check()
            names = taxa.names
            matrices.append(
                _MatrixReader(command, form, names, count or len(names), columns).matrix()
            )
    if not matrices:
        raise InputError(
            "This NEXUS file has no alignment: no DATA or CHARACTERS block has a matrix."
        )
    return [_with_assumptions(matrix, instructions, len(matrices)) for matrix in matrices]


def _with_assumptions(matrix: Matrix, commands: list[nexus.Command], matrices: int) -> Matrix:
    if not commands:
        return matrix
    names = [record.name for record in matrix.records]
    columns = len(polymorphisms.CELL.sub("?", matrix.records[0].sequence))
    is_discrete = matrix.alphabet not in ("dna", "protein")
    assumptions = nexus_assumptions.parse(commands, columns, names, is_discrete)
    if assumptions and (matrices > 1 or getattr(matrix.alphabet, "width", 1) > 1):
        assumptions = Assumptions(
            problem="Sites can be excluded or ordered, and taxa deleted, only in a file with one "
            "matrix whose states are single symbols."
        )
    return matrix._replace(assumptions=assumptions)


class _MatrixReader:
    """A MATRIX command's reader. While it measures rows, a cell such as `{01}` is one character."""

    def __init__(
        self, command: nexus.Command, form: Format, taxa: list[str], count: int, columns: int
    ) -> None:
        self.form, self.taxa, self.count, self.columns = form, taxa, count, columns
        self.length = count if form.has("transpose") else columns * form.width
        self.is_unlabelled = form.has("nolabels") or form.settings.get("labels", "").lower() == "no"
        self.cells: dict[str, str] = {}
        self.lines, number = [], command.line
        for line in nexus.without_end(command.rest).split("\n"):
            if line.strip():
                self.lines.append((number, line))
            number += 1 + (line.count("\v") if "\v" in line else 0)

    def stand_in(self, cell: re.Match[str]) -> str:
        if len(self.cells) >= _MOST_CELLS:
            raise InputError(f"It has more than {_MOST_CELLS} different sets of states.")
        sign = chr(_FIRST_STAND_IN + len(self.cells))
        return self.cells.setdefault(polymorphisms.members_of(cell[0]), sign)

    def with_stand_ins(self, text: str) -> str:
        return polymorphisms.CELL.sub(self.stand_in, text) if "{" in text or "(" in text else text

    def named(self, line: str, row: int) -> tuple[str, int]:
        """The name that starts the line, and where it ends."""
        if self.is_unlabelled:
            labels = () if self.form.has("transpose") else self.taxa
            return labels[row % len(labels)] if labels else str(row + 1), 0
        match = nexus.NAME.search(line)
        return (unquoted(match[0]), match.end()) if match else ("", len(line))

    def interleaved(self) -> list[Record]:
        pieces = []
        for row, (number, line) in enumerate(self.lines):
            name, end = self.named(line, row)
            pieces.append(Record(number, name, records.squeezed(self.with_stand_ins(line[end:]))))
        return records.joined(pieces)

    def named_once(self) -> list[Record]:
        """Rows that are interleaved with names in the first block only, as PhyML allows."""
        rows, count = [], self.count or len(self.lines)
        for row, (number, line) in enumerate(self.lines[:count]):
            name, end = self.named(line, row)
            text = "".join([line[end:], *(x for _, x in self.lines[row + count :: count])])
            rows.append(Record(number, name, records.squeezed(self.with_stand_ins(text))))
        return rows

    def on_one_line(self) -> list[Record]:
        """Rows of which several may share a line."""
        rows: list[Record] = []
        for number, line in self.lines:
            words = iter(nexus.NAME.findall(self.with_stand_ins(line)))
            for name in words:
                sequence = ""
                while len(sequence) < self.length and (word := next(words, "")):
                    sequence += word
                rows.append(Record(number, unquoted(name), sequence))
        return rows

    def sequential(self) -> list[Record]:
        rows, at = list[Record](), 0
        while at < len(self.lines):
            (number, line), at = self.lines[at], at + 1
            name, end = self.named(line, len(rows))
            pieces = [records.squeezed(self.with_stand_ins(line[end:]))]
            length = len(pieces[0])
            while length < self.length and at < len(self.lines):
                more = records.squeezed(self.with_stand_ins(self.lines[at][1]))
                if length and length + len(more) > self.length:
                    break
                pieces.append(more)
                length, at = length + len(more), at + 1
            rows.append(Record(number, name, "".join(pieces)))
        return rows

    def check(self, rows: list[Record]) -> None:
        is_turned = self.form.has("transpose")
        (wide, tall), count = ("nchar", "ntax"), self.columns if is_turned else self.count
        wide, tall = (tall, wide) if is_turned else (wide, tall)
        for line, name, sequence in rows:
            if len(sequence) != self.length:
                raise InputError(
                    f"The row of {name!r:.60} (line {line}) has {len(sequence) // self.form.width} "
                    f"characters, but {wide} is {self.length // self.form.width}."
                )
        records.check_distinct(rows)
        if len(rows) != (count or len(rows)) or not rows:
            given = {row.name for row in rows}
            lacking = [name for name in self.taxa if name not in given]
            raise InputError(
                f"The matrix has {len(rows)} rows, but {tall} is {count}."
                + (f" It lacks {listing(lacking)}." if 0 < len(lacking) < len(self.taxa) else "")
            )

    def layouts(self) -> list[Callable[[], list[Record]]]:
        """The layouts to try, the declared one first. Repeated names mean interleaved rows."""
        names = [self.named(line, row)[0] for row, (_, line) in enumerate(self.lines)]
        if self.count > 1 and set(names[: self.count]) == set(names[self.count :]):
            return [self.interleaved]
        if self.form.has("interleav"):
            return [self.interleaved, self.sequential, self.named_once]
        return [self.sequential, self.interleaved, self.named_once, self.on_one_line]

    def rows(self) -> list[Record]:
        errors = []
        for layout in self.layouts():
            try:
                self.check(rows := layout())
            except InputError as error:
                errors.append(error)
            else:
                return rows
        raise errors[0]

    def matrix(self) -> Matrix:
        rows, form = self.rows(), self.form
        if form.has("transpose"):
            if len(self.taxa) != self.count:
                raise InputError("A transposed matrix needs the names of its taxa, as TAXLABELS.")
            columns = map("".join, zip(*(row.sequence for row in rows), strict=True))
            rows = [Record(rows[0].line, *pair) for pair in zip(self.taxa, columns, strict=True)]
        known, numbered = set(self.taxa), {str(k): x for k, x in enumerate(self.taxa, 1)}
        if known.isdisjoint(row.name for row in rows):
            rows = [row._replace(name=numbered.get(row.name, row.name)) for row in rows]
        if form.sign("matchchar") or form.renamed:
            rows = [Record(line, name, sequence.upper()) for line, name, sequence in rows]
        if form.sign("matchchar"):
            rows = records.as_in_first(rows, form.sign("matchchar"))
        kinds = form.kinds(self.columns)
        if self.cells or form.renamed:
            rows = self.with_cells(rows, kinds)
        form.check_states(rows)
        return Matrix(rows, form.alphabet(), kinds)

    def with_cells(self, rows: list[Record], kinds: Kinds) -> list[Record]:
        """The rows with cells for their stand-ins, and standard symbols for the file's."""
        renamed = str.maketrans(self.form.renamed)
        plain = str.maketrans({k: x.strip("{}()") for k, x in self.form.renamed.items()})
        members = {sign: members.translate(plain) for members, sign in self.cells.items()}
        is_dna = column_kinds(kinds) == "dna" if kinds else None

        def cell(match: re.Match[str]) -> str:
            if (states := members.get(match[0])) is None:
                return match[0]
            if is_dna is not None and is_dna[match.start()]:
                return polymorphisms.symbol_of(states, alphabets.DNA) or f"{{{states}}}"
            return f"{{{states}}}"

        def restored(row: str) -> str:
            if members:  # the cells come first, while each column is one character
                row = _STAND_IN.sub(cell, row)
            return row.translate(renamed) if not members else _outside_cells(row, renamed)

        return [row._replace(sequence=restored(row.sequence)) for row in rows]


def _outside_cells(row: str, table: Mapping[int, str]) -> str:
    pieces = re.split(f"({polymorphisms.CELL.pattern})", row)
    return "".join(x if k % 2 else x.translate(table) for k, x in enumerate(pieces))


def write(
    rows: Mapping[str, str], alphabet: Alphabet, kinds: Kinds, interleave: bool
) -> Iterator[str]:
    records.check_writable(rows, "NEXUS")
    if set("".join(alphabet.states)) & set("()[]{};,'\"=~"):
        raise InputError(f"NEXUS cannot hold the states {listing(alphabet.states)}.")
    first = polymorphisms.CELL.sub("?", next(iter(rows.values())))
    columns = len(first) // (1 if alphabet.name == "codon" else alphabet.width)
    settings = [
        _format_settings(alphabet, kinds),
        "missing=? gap=-",
        "interleave" if interleave else "",
    ]
    yield f"#NEXUS\n\nbegin data;\ndimensions ntax={len(rows)} nchar={columns};\n"
    yield f"format {' '.join(filter(None, settings))};\nmatrix\n"
    labelled = {nexus.taxon(name): _cells(row) for name, row in rows.items()}
    yield from records.blocks(labelled, 60 if interleave else len(first), gap=2)
    yield ";\nend;\n"


def _cells(row: str) -> Sequence[str]:
    return re.findall(r"\{[^{}]*\}|.", row) if "{" in row else row
