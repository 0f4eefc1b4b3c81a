"""Alignments in NEXUS: the matrix of a DATA or CHARACTERS block."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from phylojax._data import alphabets, kinds, polymorphisms
from phylojax._data.alphabets import Alphabet
from phylojax._data.assumptions import Assumptions
from phylojax._data.kinds import Kinds
from phylojax._io import nexus, nexus_assumptions, nexus_format, records
from phylojax._io.nexus_format import Format
from phylojax._io.records import Matrix, Record
from phylojax._trees.scanner import unquoted
from phylojax._util.errors import InputError, listing

_FIRST_STAND_IN, _MOST_CELLS = 0xF0000, 0xFFFD  # a private plane of Unicode
_STAND_IN = re.compile("[\U000f0000-\U000ffffd]")


def parse(pieces: Iterable[str]) -> list[Matrix]:
    found, taxa, form = [], nexus.Taxa(), Format({})
    count = columns = None
    instructions = []
    for command in nexus.commands(pieces):
        taxa.follow(command)
        if command.block in nexus.SET_BLOCKS:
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
            found.append(_Reader(command, form, names, count or len(names), columns).matrix())
    if not found:
        raise InputError(
            "This NEXUS file has no alignment: no DATA or CHARACTERS block has a matrix."
        )
    return [_with_assumptions(matrix, instructions, len(found)) for matrix in found]


def _with_assumptions(matrix: Matrix, commands: list[nexus.Command], matrices: int) -> Matrix:
    if not commands:
        return matrix
    names = [record.name for record in matrix.records]
    columns = len(polymorphisms.CELL.sub("?", matrix.records[0].sequence))
    is_discrete = matrix.alphabet not in ("dna", "protein")
    assumptions = nexus_assumptions.parse(commands, columns, names, is_discrete)
    if assumptions and (matrices > 1 or getattr(matrix.alphabet, "_width", 1) > 1):
        assumptions = Assumptions(
            problem="Sites can be excluded or ordered, and taxa deleted, only in a file with one "
            "matrix whose states are single symbols."
        )
    return matrix._replace(assumptions=assumptions)


class _Reader:
    """While rows are measured, one character stands in for each cell such as `{01}`."""

    def __init__(
        self, command: nexus.Command, form: Format, taxa: list[str], count: int, columns: int
    ) -> None:
        self.form, self.taxa, self.count, self.columns = form, taxa, count, columns
        self.length = count if form.has("transpose") else columns * form.width
        self.cells: dict[str, str] = {}
        self.lines, number = [], command.line
        for line in nexus.without_end(command.rest).split("\n"):
            if line.strip():
                self.lines.append((number, line))
            number += 1 + (line.count("\v") if "\v" in line else 0)

    def stand_in(self, cell: re.Match[str]) -> str:
        if len(self.cells) >= _MOST_CELLS:
            raise InputError(f"It has more than {_MOST_CELLS} different sets of states.")
        own = chr(_FIRST_STAND_IN + len(self.cells))
        return self.cells.setdefault(polymorphisms.members_of(cell[0]), own)

    def with_stand_ins(self, text: str) -> str:
        return polymorphisms.CELL.sub(self.stand_in, text) if "{" in text or "(" in text else text

    def named(self, line: str, row: int) -> tuple[str, int]:
        """The name that starts the line, and where it ends."""
        if self.form.has("nolabels") or self.form.settings.get("labels", "").lower() == "no":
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
        """Interleaved as in PHYLIP, which PhyML allows."""
        rows, count = [], self.count or len(self.lines)
        for row, (number, line) in enumerate(self.lines[:count]):
            name, end = self.named(line, row)
            text = "".join([line[end:], *(x for _, x in self.lines[row + count :: count])])
            rows.append(Record(number, name, records.squeezed(self.with_stand_ins(text))))
        return rows

    def on_one_line(self) -> list[Record]:
        """Several rows may share a line."""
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
                + f" It lacks {listing(lacking)}." * (0 < len(lacking) < len(self.taxa))
            )

    def layouts(self) -> list[Callable[[], list[Record]]]:
        """The one that is declared comes first. Names that repeat leave no choice."""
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
            rows = [row._replace(sequence=row.sequence.upper()) for row in rows]
        if form.sign("matchchar"):
            rows = records.as_in_first(rows, form.sign("matchchar"))
        own = form.kinds(self.columns)
        if self.cells or form.renamed:
            rows = self.spelled_out(rows, own)
        form.check_states(rows)
        return Matrix(rows, form.alphabet(), own)

    def spelled_out(self, rows: list[Record], own: Kinds) -> list[Record]:
        renamed = str.maketrans(self.form.renamed)
        plain = str.maketrans({k: x.strip("{}()") for k, x in self.form.renamed.items()})
        members = {sign: members.translate(plain) for members, sign in self.cells.items()}
        is_dna = kinds.by_column(own) == "dna" if own else None

        def cell(match: re.Match[str]) -> str:
            if (found := members.get(match[0])) is None:
                return match[0]
            if is_dna is not None and is_dna[match.start()]:
                return polymorphisms.symbol_of(found, alphabets.DNA) or f"{{{found}}}"
            return f"{{{found}}}"

        def spelled(row: str) -> str:
            if members:  # the cells come first, while each column is one character
                row = _STAND_IN.sub(cell, row)
            return row.translate(renamed) if not members else _outside_cells(row, renamed)

        return [row._replace(sequence=spelled(row.sequence)) for row in rows]


def _outside_cells(row: str, table: Mapping[int, str]) -> str:
    pieces = re.split(f"({polymorphisms.CELL.pattern})", row)
    return "".join(x if k % 2 else x.translate(table) for k, x in enumerate(pieces))


def write(
    rows: Mapping[str, str], alphabet: Alphabet, own: Kinds, interleave: bool
) -> Iterator[str]:
    records.check_writable(rows, "NEXUS")
    if set("".join(alphabet.states)) & set("()[]{};,'\"=~"):
        raise InputError(f"NEXUS cannot hold the states {listing(alphabet.states)}.")
    first = polymorphisms.CELL.sub("?", next(iter(rows.values())))
    columns = len(first) // (1 if alphabet.name == "codon" else alphabet._width)
    settings = [nexus_format.write(alphabet, own), "missing=? gap=-", "interleave" * interleave]
    yield f"#NEXUS\n\nbegin data;\ndimensions ntax={len(rows)} nchar={columns};\n"
    yield f"format {' '.join(filter(None, settings))};\nmatrix\n"
    labelled = {nexus.taxon(name): _cells(row) for name, row in rows.items()}
    room, width = min(max(map(len, labelled)), 80), 60 if interleave else len(first)
    for start in range(0, len(first), width):
        yield "\n" * bool(start)
        for name, cells in labelled.items():
            yield f"{name:{room}}  {''.join(cells[start : start + width])}\n"
    yield ";\nend;\n"


def _cells(row: str) -> Sequence[str]:
    return re.findall(r"\{[^{}]*\}|.", row) if "{" in row else row
