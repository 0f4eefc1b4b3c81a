"""PHYLIP, and PAML's form of it. The layout is the one that fits the header."""

import itertools
import re
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from phylojax._io import records
from phylojax._io.records import Matrix, Record
from phylojax._util.errors import InputError, listing, warn

HEADER = re.compile(r"[ \t]*([0-9]{1,18})[ \t]+([0-9]{1,18})((?:[ \t]+[A-Za-z][A-Za-z \t]*)?)\s*")
_GENES = re.compile(r"\s*G\s*\d+(\s[\d\s]*)?")
_NUCLEOTIDES = "ACGTUNRYSWKMBDHV"
_NOT_BASES = str.maketrans("", "", "ACGTUNacgtun-?.")
_END = re.compile(r"(?i)\s*//\s*end of file")
_LONGEST_WORD = 8  # the most letters of states that a word in a note might have by chance
_STOPS = "*", "TAA", "TAG", "TGA"
_STRAY = re.compile(r"[^A-Za-z0-9?*.-]")
_Line = tuple[int, str]  # its number and its text, which is not blank
_PAML_END = re.compile(r"\s\s|\t")
_END_OF_NAME = re.compile(r"[^\sa-z]*+[a-z]\S*+\s++[^a-z\s][^a-z]*+")
_COUNTER = re.compile(r"^\s*+\d++\s|(?<=\s)\d++\s*+$")


class _Sequence(NamedTuple):
    record: Record
    end: int  # the index of the first line after the row


def relaxed(line: str) -> tuple[str, str]:
    """The name, which is the first word, and the rest of the line."""
    name, *rest = line.split(None, 1)
    return name, "".join(rest)


def paml(line: str) -> tuple[str, str]:
    """The name, which ends at two spaces, and the rest of the line."""
    name, *rest = _PAML_END.split(line.lstrip(), maxsplit=1)
    return name.strip(), "".join(rest)


def strict(line: str) -> tuple[str, str]:
    """The name in ten columns, or "" if it is plainly shorter or longer, and the rest."""
    name, rest = line[:10].strip(), line[10:]
    is_shorter = _PAML_END.search(name) and not name.split()[-1].islower()
    is_longer = line[9:10].strip() and _END_OF_NAME.fullmatch(rest)
    return "" if is_shorter or is_longer else name, rest


class _PhylipLayout(NamedTuple):
    """A way to lay out rows. It gives rows of any length, so that a bad file can be explained."""

    named: Callable[[str], tuple[str, str]]
    is_interleaved: bool
    has_counters: bool  # numbers that give positions, which PAML passes over

    def states(self, text: str) -> str:
        if self.has_counters:
            return "" if text.strip().isdigit() else records.squeezed(_COUNTER.sub("", text))
        return records.squeezed(text)

    def first_line(self, line: str) -> tuple[str, str]:
        name, rest = self.named(line)
        if self.has_counters and (words := rest.rsplit(None, 1))[1:] and words[1].isdigit():
            rest = words[0]
        return name, records.squeezed(rest)

    def rows(
        self, lines: Sequence[_Line], start: int, taxa: int, sites: int
    ) -> Iterator[_Sequence]:
        return (_interleaved if self.is_interleaved else _sequential)(
            self, lines, start, taxa, sites
        )


_LAYOUTS = [
    _PhylipLayout(named, is_interleaved, has_counters)
    for has_counters in (False, True)
    for is_interleaved in (False, True)
    for named in (relaxed, paml, strict)
]


def _sequential(
    layout: _PhylipLayout, lines: Sequence[_Line], at: int, taxa: int, sites: int
) -> Iterator[_Sequence]:
    for _ in range(taxa):
        while layout.has_counters and at + 1 < len(lines) and _is_counter(lines[at], sites):
            at += 1
        if at >= len(lines):
            return
        (number, line), at = lines[at], at + 1
        name, first = layout.first_line(line)
        pieces, length = [first], len(first)
        while length < sites and at < len(lines):
            more = layout.states(lines[at][1])
            if length + len(more) > sites and length and not _goes_on(pieces[-1], more):
                break
            pieces.append(more)
            length, at = length + len(more), at + 1
        yield _Sequence(Record(number, name, "".join(pieces)), at)


def _is_counter(line: _Line, sites: int) -> bool:
    return line[1].strip() == str(sites)


def _goes_on(before: str, after: str) -> bool:
    """Whether a line that makes its row too long belongs to it all the same."""
    return len(after) <= len(before) and set(after.upper()) <= set(before.upper() + "ACGTN-?.")


def _interleaved(
    layout: _PhylipLayout, lines: Sequence[_Line], start: int, taxa: int, sites: int
) -> Iterator[_Sequence]:
    """Interleaved rows. The first tells the number of blocks, and blocks may repeat the names."""
    heads, later = lines[start : start + taxa], list[int]()
    if len(heads) < taxa:
        return
    name, first = layout.first_line(heads[0][1])
    length, is_named = len(first), None

    def piece(at: int, taxon: str) -> str:
        given, rest = layout.first_line(lines[at][1]) if is_named else ("", "")
        return (rest if given == taxon else "") if is_named else layout.states(lines[at][1])

    for at in range(start + taxa, len(lines)):
        if len(later) % taxa == 0 and length >= sites:
            break
        if layout.has_counters and not layout.states(lines[at][1]):
            continue
        if is_named is None:
            is_named = all(
                layout.named(again)[0] == layout.named(head)[0] and layout.named(again)[1].strip()
                for (_, head), (_, again) in zip(heads, lines[at : at + taxa], strict=False)
            )
        length += len(piece(at, name)) if len(later) % taxa == 0 else 0
        later.append(at)
    end = later[-1] + 1 if later else start + taxa
    for row, (number, line) in enumerate(heads):
        name, first = layout.first_line(line)
        sequence = "".join([first, *(piece(at, name) for at in later[row::taxa])])
        yield _Sequence(Record(number, name, sequence), end)


class _Reading(NamedTuple):
    layout: _PhylipLayout
    rows: list[_Sequence]

    @property
    def sequences(self) -> list[str]:
        return [row.record.sequence for row in self.rows]


def parse(text: str) -> list[Matrix]:
    numbered = enumerate(text.split("\n"), 1)
    lines = [(number, line) for number, line in numbered if line.strip() not in ("", ">")]
    matrices, at = list[Matrix](), 0
    while at < len(lines) and (header := HEADER.fullmatch(lines[at][1])):
        taxa, sites, options = int(header[1]), int(header[2]), header[3].upper()
        start = _after_options(lines, at + 1, options, sites)
        if matrices and not _has_data(lines, start, matrices[0].records, sites):
            break  # PAML's users keep other headers among their notes
        if not taxa or not sites:
            raise InputError(f"The header on line {lines[at][0]} promises no data.")
        reading = _best(lines, start, taxa, sites, options)
        rows, at = [row.record for row in reading.rows], _after(reading, lines, sites)
        records.check_distinct(rows)
        matrices.append(Matrix(records.as_in_first(rows, ".")))
    return matrices


def _after_options(lines: Sequence[_Line], at: int, options: str, sites: int) -> int:
    """The first line after PAML's G lines, which give genes' lengths or each site's gene."""
    if re.fullmatch(r"[\sGISC]*P[\sGISC]*", options):
        raise InputError("PAML's option P, for patterns with counts, is not supported.")
    if "G" not in options or at >= len(lines) or not (genes := _GENES.fullmatch(lines[at][1])):
        return at
    left, at = 0 if (genes[1] or "").strip() else sites, at + 1
    while left > 0 and at < len(lines) and (digits := records.squeezed(lines[at][1])).isdigit():
        left, at = left - len(digits), at + 1
    return at


def _best(lines: Sequence[_Line], start: int, taxa: int, sites: int, options: str) -> _Reading:
    readings = _fitting(lines, start, taxa, sites)
    if not (readings := readings or _trimmed(lines, start, taxa, sites, "G" in options)):
        raise _misfit(lines, start, taxa, sites)
    if {"I", "S"} & set(words := options.split()):
        readings = [x for x in readings if x.layout.is_interleaved == ("I" in words)] or readings
    # Read in the wrong layout, the letters of names get into the sequences.
    for is_odd in (
        _STRAY.search,
        _has_digits,
        lambda row: row.translate(_NOT_BASES),
        _has_two_cases,
    ):
        if all(x.sequences == readings[0].sequences for x in readings):
            break
        readings = [x for x in readings if not any(map(is_odd, x.sequences))] or readings
    if any(x.sequences != readings[0].sequences for x in readings):
        raise InputError(
            "It fits its header both as sequential and as interleaved PHYLIP. Say which it is, "
            "with an S or an I after the header's two numbers."
        )
    return readings[0]


def _has_digits(row: str) -> bool:
    """Whether the row has both digits and letters."""
    return bool(re.search("[0-9]", row) and re.search("[A-Za-z]", row))


def _symbols(rows: Sequence[Record]) -> set[str]:
    """The symbols in a sample of the rows."""
    return set("".join(row.sequence[:1000] for row in rows[:20]))


def _names_end_in_states(rows: list[Record]) -> bool:
    """Whether names have swallowed states, as they do if the header promises too few sites."""
    states, words = _symbols(rows) | set("ACGT-"), [row.name.split()[1:] for row in rows]
    shortest = 4 if "0" in states else 2  # names often end in small numbers
    return all(x and len(x[-1]) >= shortest and set(x[-1]) <= states for x in words)


def _has_two_cases(row: str) -> bool:
    return row != row.upper() and row != row.lower()


def _fitting(lines: Sequence[_Line], start: int, taxa: int, sites: int) -> list[_Reading]:
    def fits(row: _Sequence) -> bool:
        return bool(row.record.name) and len(row.record.sequence) == sites

    readings: list[_Reading] = []
    for layout in _LAYOUTS:
        # A long row on each line leaves no doubt, and trying the rest would take time.
        is_certain = readings and readings[0].rows[-1].end == start + taxa and sites > 100
        if is_certain or (
            layout.has_counters and readings and not _has_digits(readings[0].sequences[0])
        ):
            break
        rows = list(itertools.takewhile(fits, layout.rows(lines, start, taxa, sites)))
        taken = [row.record for row in rows]
        lost_states = layout.has_counters and not _symbols(taken).isdisjoint(string.digits)
        if len(rows) == taxa and not lost_states and not _names_end_in_states(taken):
            readings.append(_Reading(layout, rows))
    return readings


def _trimmed(
    lines: Sequence[_Line], start: int, taxa: int, sites: int, is_paml: bool
) -> list[_Reading]:
    """The reading that ignores the rest of each row's last line, as PAML does with stop codons."""

    def fits(row: _Sequence) -> bool:
        more = row.record.sequence[sites:].upper()
        is_stop = (
            more in _STOPS and sites % len(more) == 0 and row.record.line < lines[row.end - 1][0]
        )
        return len(row.record.sequence) >= sites and (is_paml or is_stop or not more)

    for layout in (x for x in _LAYOUTS if x.named is paml and not x.is_interleaved):
        rows = list(itertools.takewhile(fits, layout.rows(lines, start, taxa, sites)))
        if len(rows) == taxa and not any(re.search(r"\d", x.record.sequence) for x in rows):
            long = [x.record.name for x in rows if len(x.record.sequence) > sites]
            warn(
                f"The header promises {sites} sites. As in PAML, what comes after them was left "
                f"out of {listing(long)}."
            )
            cut = (x.record._replace(sequence=x.record.sequence[:sites]) for x in rows)
            return [
                _Reading(layout, [_Sequence(x, row.end) for x, row in zip(cut, rows, strict=True)])
            ]
    return []


def _is_lettered(lines: Sequence[_Line]) -> bool:
    return any(re.search("[A-Za-z]{8}", records.squeezed(line[10:])) for _, line in lines)


def _misfit(lines: Sequence[_Line], start: int, taxa: int, sites: int) -> InputError:
    """The error of the layout that comes nearest to fitting."""

    def miscount(count: int) -> InputError:
        return InputError(f"The header promises {taxa} sequences, but there are {count}.")

    # The first block of an interleaved file ends at a blank line, or where the names end.
    def is_block(k: int) -> bool:
        return lines[k][0] > lines[k - 1][0] + 1 or lines[k][1][0].isspace()

    first = next((k for k in range(start + 1, len(lines)) if is_block(k)), len(lines)) - start
    if first > 1 and first != taxa:
        whole = [x for x in _fitting(lines, start, first, sites) if x.layout.is_interleaved]
        if whole:
            return miscount(first)

    def faults(rows: list[Record]) -> tuple[int, ...]:
        wrong = sum(not x.name or len(x.sequence) != sites for x in rows)
        strays = sum(len(x.sequence[:200].translate(_NOT_BASES)) for x in rows)
        lengths = {len(x.sequence) for x in rows}
        return wrong + abs(taxa - len(rows)), len(lengths), 0 in lengths, strays

    tried = (
        [row.record for row in x.rows(lines, start, taxa, sites)]
        for x in _LAYOUTS
        if not x.has_counters or _is_lettered(lines[start:][:3])
    )
    named = (x for x in tried if x and all(row.name for row in x) and not _names_end_in_states(x))
    rows = min(named, key=faults, default=[])
    for line, name, sequence in rows:
        if len(sequence) != sites:
            return InputError(
                f"The sequence of {name!r:.60} (line {line}) has {len(sequence)} sites, but the "
                f"header promises {taxa} sequences of {sites}. No PHYLIP layout fits."
            )
    return miscount(len(rows))


def _resembles(line: str, known: Sequence[Record], sites: int) -> bool:
    """Whether a line looks like sequence data and not a remark, by the symbols in `known`."""
    seen = _symbols(known)
    if seen <= set(_NUCLEOTIDES + _NUCLEOTIDES.lower() + "Xx-?."):
        seen |= set(_NUCLEOTIDES + "Xacgtn")
    elif any(map(str.isdigit, seen)):
        seen |= set(string.digits)
    elif any(map(str.isupper, seen)):
        seen |= set("ARNDCQEGHILKMFPSTWYVX*")
    text = line if "0" in seen else line.rstrip(string.digits + " \t")
    name = text.rstrip("".join(seen) + "-?. \t")
    states = len(records.squeezed(text[len(name) :]).strip("."))
    return states >= min(sites, _LONGEST_WORD) or (states > 0 and not name)


def _whole_rows(lines: Sequence[_Line], at: int, sites: int) -> list[_Sequence]:
    """The sequential rows that start here."""

    def fits(row: _Sequence) -> bool:
        sequence = row.record.sequence
        return (
            len(sequence) == sites and not _STRAY.search(sequence) and not _has_two_cases(sequence)
        )

    layouts = (x for x in _LAYOUTS if not x.is_interleaved and not x.has_counters)
    tried = (itertools.takewhile(fits, x.rows(lines, at, len(lines), sites)) for x in layouts)
    return max(map(list, tried), key=len)


def _has_data(lines: Sequence[_Line], at: int, known: Sequence[Record], sites: int) -> bool:
    has_lone_name = at < len(lines) and len(lines[at][1].split()) == 1
    firsts = [line for _, line in lines[at : at + 1 + has_lone_name] if not line.startswith("//")]
    return any(_resembles(x, known, sites) for x in firsts) or bool(_whole_rows(lines, at, sites))


def _after(reading: _Reading, lines: Sequence[_Line], sites: int) -> int:
    """The line where notes or the next header start. Further rows are refused."""
    known, at = [row.record for row in reading.rows], reading.rows[-1].end
    while at < len(lines) and not lines[at][1].strip("-.* \t"):  # a rule above the notes
        at += 1
    if at >= len(lines) or HEADER.fullmatch(lines[at][1]) or not _has_data(lines, at, known, sites):
        return at
    extra = _whole_rows(lines, at, sites)
    first = extra[0].record.name if extra else ""
    if not extra or (len(first) > 3 and set(first) <= _symbols(known)):  # one more block
        raise InputError(
            f"The header promises {len(known)} sequences of {sites} sites, but more data follow "
            f"on line {lines[at][0]}: {lines[at][1].strip()[:30]!r}."
        )
    count, names = len(known) + len(extra), [row.record.name for row in extra]
    problem = f"The header promises {len(known)} sequences, but there are {count}."
    if not any(_END.match(line) for _, line in lines[extra[-1].end :][:1]):
        raise InputError(f"{problem} Correct it, or remove the others.")
    warn(f"{problem} As in PAML, these were left out: {listing(names)}.")
    return len(lines)


def write(rows: Mapping[str, str], form: str, interleave: bool) -> Iterator[str]:
    if form == "phylip-strict":
        advice = "with ten characters at most"
        records.check_writable(rows, "Strict PHYLIP", r"^.{11}|^\s|\s$|\s\s|\t", advice)
        labelled, gap = {f"{name:10}": row for name, row in rows.items()}, 0
    elif form == "paml":
        advice = "without two spaces in a row"
        records.check_writable(rows, "PAML's format", r"^\s|\s$|\s\s|\t", advice)
        labelled, gap = dict(rows), 2
    else:
        records.check_writable(rows, "Relaxed PHYLIP", r"\s", "without white space")
        labelled, gap = {f"{name:9}": row for name, row in rows.items()}, 2
    sites = len(next(iter(rows.values())))
    yield f"{len(rows)} {sites}{' I' if interleave and form == 'paml' else ''}\n"
    yield from records.blocks(labelled, 60 if interleave else sites, gap, repeat_names=False)
