"""Alignments that are stored as differences from a reference: MAPLE's format, and VCF."""

import io
import re
from collections.abc import Iterable, Iterator

import numpy as np

from phylojax._io import fasta, records
from phylojax._io.records import Matrix, Record
from phylojax._util import files
from phylojax._util.errors import InputError, listing, located, warn

_DIFFERENCE = re.compile(r"[ \t]*([A-Za-z?-])[ \t]+(\d+)(?:[ \t]+(\d+))?[ \t]*")
_AFTER_HEADER = re.compile(r">[^>\n]*+\s++[A-Za-z?-][ \t]++\d++(?:[ \t]++\d++)?[ \t]*+(?:\n|$)")
_IUPAC = np.frombuffer(b"-ACMGRSVTWYHKDBN", np.uint8)  # by the bits of A, C, G and T
_BITS = np.full(256, 15, np.uint8)
_BITS[_IUPAC] = np.arange(16)
_FIXED_COLUMNS = 9  # of VCF, before the samples
_PASSED = ("PASS", ".")
_END = re.compile(r"(?:^|;)END=(\d{1,18})(?:;|$)")

References = dict[str, bytes]


def read_references(source: files.Source) -> References:
    with files.opened(source) as content:
        if not content.head().startswith(">"):
            raise InputError("The reference must be in FASTA.")
        return {x.name: _encoded(x.sequence) for x in fasta.parse(content.limited())[0].records}


def _encoded(sequence: str) -> bytes:
    if not sequence or not re.fullmatch("[A-Za-z?*-]+", sequence):
        raise InputError("The reference must be a sequence of letters.")
    return sequence.upper().encode()


def _lines(pieces: Iterable[str]) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    numbered = enumerate(io.StringIO("".join(pieces)), 1)
    return (
        (number, text) for number, line in numbered if (text := line.strip(" \n\ufeff")).strip()
    )


def _check_size(count: int, sites: int) -> None:
    if count * sites > files.MOST_BYTES:
        raise InputError(
            f"It is too large: {count} sequences of {sites} sites are over the limit of "
            f"{files.MOST_BYTES / 2**30:g} GiB. Take fewer."
        )


def is_maple(pieces: Iterable[str]) -> bool:
    """Whether text that starts like FASTA has differences after its first sequence."""
    text, past_first = "", 0
    for piece in pieces:  # a bacterial reference takes many pieces
        text = text[-1000:] + piece
        if _AFTER_HEADER.search(text):
            return True
        if (past_first := past_first + bool(past_first or "\n>" in text)) > 1:
            break
    return False


def parse_maple(pieces: Iterable[str], references: References | None) -> list[Matrix]:
    """The first entry may be the reference. The others' lines are a state, a site and a length."""
    entries: list[tuple[int, str, list[tuple[int, str]]]] = []
    for number, line in _lines(pieces):
        if line.startswith(">"):
            if not line[1:].strip():
                raise InputError(f"The header on line {number} has no name.")
            entries.append((number, line[1:].strip(), []))
        elif entries:
            entries[-1][2].append((number, line))
    if entries[0][2] and not _DIFFERENCE.fullmatch(entries[0][2][0][1]):
        own = _encoded(records.squeezed("".join(line for _, line in entries.pop(0)[2])))
        if references and list(references.values()) != [own]:
            raise InputError("It starts with a reference, which differs from the one given.")
    elif not references or len(references) > 1:
        raise InputError(
            "This is MAPLE's format without its reference. Give one sequence in FASTA as the "
            "reference (--reference in a shell)."
        )
    else:
        (own,) = references.values()
    _check_size(len(entries), len(own))
    rows = [Record(number, name, _applied(lines, own)) for number, name, lines in entries]
    return [Matrix(fasta.named(rows, [""] * len(rows)))]


def _applied(lines: list[tuple[int, str]], reference: bytes) -> str:
    sequence, end = bytearray(reference), 0
    for number, line in lines:
        if not (match := _DIFFERENCE.fullmatch(line)):
            raise InputError(
                f"Line {number} must have a state, its site and perhaps a length, such as 't 241' "
                f"or 'n 1 54', but is {line[:40]!r}."
            )
        start, length = int(match[2][:18]) - 1, int((match[3] or "1")[:18])
        if not end <= start < start + length <= len(reference):
            raise InputError(
                f"Line {number} names a site out of order, or not among the reference's 1 to "
                f"{len(reference)}."
            )
        sequence[start : (end := start + length)] = match[1].upper().encode() * length
    return sequence.decode()


def parse_vcf(pieces: Iterable[str], references: References | None) -> list[Matrix]:
    """The sequences have the reference's sites, one contig after another."""
    if not references:
        raise InputError(
            "This is VCF, which lists only the sites that vary. Give its reference genome in FASTA "
            "too (--reference in a shell)."
        )
    lines = (x for x in _lines(pieces) if not x[1].startswith("##"))
    header_line, header = next(lines, (0, ""))
    names = header.rstrip().split("\t")[_FIXED_COLUMNS:]
    if not header.startswith("#CHROM") or not names:
        raise InputError("It needs the line #CHROM, with tabs and a column for each sample.")
    records.check_distinct([Record(header_line, name, "") for name in names])
    genomes = _Genomes(references, len(names))
    for number, line in lines:
        with located(f"Line {number}"):
            genomes.apply(line.rstrip().split("\t"))
    if genomes.filtered:
        warn(f"{genomes.filtered} records of the VCF failed a filter, and count as unknown.")
    if genomes.inserted:
        warn(f"{genomes.inserted} records of the VCF have insertions, which are left out.")
    rows = (row.tobytes().decode() for row in genomes.cells)
    return [Matrix([Record(header_line, *pair) for pair in zip(names, rows, strict=True)], "dna")]


class _Genomes:
    """The samples' sequences, as the records of a VCF change them."""

    def __init__(self, references: References, count: int) -> None:
        self._whole = np.frombuffer(b"".join(references.values()), np.uint8)
        _check_size(count, len(self._whole))
        self._references, self.cells = references, np.tile(self._whole, (count, 1))
        starts = np.cumsum([0, *map(len, references.values())]).tolist()
        self._starts = dict(zip(references, starts, strict=False))
        self._only_contig: str | None = None
        self.filtered = self.inserted = 0

    def _sites(self, contig: str, position: str, allele: str) -> slice:
        """Those of a reference allele. A lone contig may have another name than in the FASTA."""
        if len(self._references) == 1 and contig == (self._only_contig or contig):
            self._only_contig, (contig,) = contig, self._references
        elif len(self._references) == 1 or contig not in self._references:
            known = listing([self._only_contig] if self._only_contig else list(self._references))
            raise InputError(f"The reference has no contig {contig!r} besides {known}.")
        start = int(position[:18]) - 1 if position.isdecimal() else -1
        found = self._references[contig][max(start, 0) : start + len(allele)].decode()
        if start < 0 or found != allele or not allele:
            raise InputError(
                f"It has REF {allele[:20]!r} at {position[:20]}, where the reference has "
                f"{found[:20]!r}. Give the reference that the variants were called against."
            )
        return slice(self._starts[contig] + start, self._starts[contig] + start + len(allele))

    def apply(self, fields: list[str]) -> None:
        if len(fields) != _FIXED_COLUMNS + len(self.cells):
            wanted = _FIXED_COLUMNS + len(self.cells)
            raise InputError(f"It has {len(fields)} columns, where the header has {wanted}.")
        contig, position, _, reference, others, _, passed, info, keys = fields[:_FIXED_COLUMNS]
        if keys.partition(":")[0] != "GT":
            raise InputError("Its FORMAT does not start with GT, so it has no genotypes.")
        alleles = [reference.upper(), *others.upper().split(",")]
        sites = self._sites(contig, position, alleles[0])
        if (end := _END.search(info)) and not any(map(str.isalpha, alleles[1:])):
            sites = self._extended(sites, int(end[1]) - int(position) + 1)
            alleles[0] = self._whole[sites].tobytes().decode()
        calls, which = np.unique(_genotypes(keys, fields[_FIXED_COLUMNS:]), return_inverse=True)
        states = np.array([_called(call, alleles) for call in calls.tolist()])
        is_other = states != self._whole[sites]
        if passed not in _PASSED:
            states[:], self.filtered = ord("N"), self.filtered + 1
        self.inserted += any(x.isalpha() and len(x) > len(alleles[0]) for x in alleles)
        rows = np.flatnonzero(is_other.any(axis=1)[which])
        old, new = self.cells[rows, sites], states[which[rows]]
        merged = _merged(old, new, self._whole[sites])
        self.cells[rows, sites] = np.where(is_other[which[rows]], merged, old)

    def _extended(self, sites: slice, count: int) -> slice:
        """Those of a block without variants, or of a structural variant, which END delimits."""
        limit = min((x for x in self._starts.values() if x > sites.start), default=len(self._whole))
        if not sites.stop <= sites.start + count <= limit:
            raise InputError("Its END lies before the end of REF, or past the contig.")
        return slice(sites.start, sites.start + count)


def _genotypes(keys: str, samples: list[str]) -> list[str]:
    """Each sample's GT, which is unknown if the sample failed a filter of its own."""
    if "FT" not in (names := keys.split(":")):
        return [x.partition(":")[0] for x in samples]
    each = (dict(zip(names, x.split(":"), strict=False)) for x in samples)
    return [x["GT"] if x.get("FT", ".") in _PASSED else "." for x in each]


def _merged(old: np.ndarray, new: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Records may overlap. An unknown state undoes no call, and two heterozygous calls add up."""
    first, second, usual = _BITS[old], _BITS[new], _BITS[reference]
    has_call = (old != reference) & (old != ord("N"))
    are_halves = has_call & (first & second & usual > 0) & (first != second)
    joined = np.where(are_halves, _IUPAC[(first | second) & ~usual], new)
    return np.where(has_call & (new == ord("N")), old, joined)


def _called(genotype: str, alleles: list[str]) -> np.ndarray:
    """The state at each site of the reference allele. Several alleles give an ambiguity code."""
    size, bits = len(alleles[0]), []
    for index in re.split("[/|]", genotype.lstrip("/|")):
        if index != "." and not (index.isdecimal() and int(index[:9]) < len(alleles)):
            raise InputError(f"The genotype {genotype[:20]!r} names no allele of the record.")
        allele = "." if index == "." else alleles[int(index)]
        if allele == "*":
            allele = "-" + alleles[0][1:]  # the deletion has a record of its own
        elif not allele.isalpha() or not allele.isascii():  # unknown, or a structural variant
            allele = "N" * size
        bits.append(_BITS[np.frombuffer(_on_reference(allele, alleles[0]).encode(), np.uint8)])
    return _IUPAC[np.bitwise_or.reduce(bits)]


def _on_reference(allele: str, reference: str) -> str:
    """An allele at the reference's sites. An indel lies as far left as the bases allow."""
    shorter, tail = min(len(allele), len(reference)), 0
    padding = allele[:1] == reference[:1]
    while tail < shorter - padding and allele[-1 - tail] == reference[-1 - tail]:
        tail += 1
    end = len(reference) - tail
    return allele[: shorter - tail].ljust(end, "-") + reference[end:]
