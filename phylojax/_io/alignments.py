"""Reading and writing alignments."""

from collections.abc import Iterable

from phylojax._data.alignment import Alignment, assumptions_in, check_single, from_codes, kinds_in
from phylojax._data.alphabets import Alphabet
from phylojax._io import (
    clustal,
    fasta,
    formats,
    nexus_assumptions,
    nexus_matrix,
    phylip,
    stockholm,
    variants,
)
from phylojax._io.records import Matrix
from phylojax._util import files
from phylojax._util.errors import InputError, TaxonError, located

_ENDINGS = {
    "fasta": "",
    "phylip": ".phy .phylip",
    "phylip-strict": "",
    "paml": ".paml .nuc",
    "nexus": ".nex .nexus .nxs",
    "clustal": ".aln .clustal",
    "stockholm": ".sto .stk .stockholm",
}


def read_alignment(
    source: files.Source,
    alphabet: str | Alphabet | None = None,
    *,
    genetic_code: int | None = None,
    reference: files.Source | None = None,
) -> Alignment:
    """Read FASTA, PHYLIP, NEXUS, Clustal, Stockholm, MAPLE's format or VCF, compressed or not.

    Args:
        source: A path or an open file. The format is told from its content.
        alphabet: `"dna"`, `"protein"`, `"codon"`, `"binary"`, `"morphology"`, `"genotype"`,
            `"mixed"` or an `Alphabet`.
            By default it is the one that the file declares, or else is detected.
        genetic_code: The number of an NCBI table, for codons. The default is 1, the standard code.
        reference: A FASTA file with the reference genome of a VCF, or of a MAPLE file that does
            not start with its own.
    """
    first, *others = _matrices(source, reference)
    if others:
        raise InputError(
            f"{files.name_of(source)}: It holds {len(others) + 1} alignments, where one is needed. "
            "Keep one; in Python, read_alignments gives them all."
        )
    return _alignment(first, source, alphabet, genetic_code)


def read_alignments(
    source: files.Source, alphabet: str | Alphabet | None = None, *, genetic_code: int | None = None
) -> list[Alignment]:
    """Read all the alignments of a PHYLIP, NEXUS or Stockholm file, in order.

    Args:
        source: A path or an open file. The format is told from its content.
        alphabet: `"dna"`, `"protein"`, `"codon"`, `"binary"`, `"morphology"`, `"genotype"`,
            `"mixed"` or an `Alphabet`.
            By default it is the one that the file declares, or else is detected.
        genetic_code: The number of an NCBI table, for codons. The default is 1, the standard code.
    """
    return [_alignment(matrix, source, alphabet, genetic_code) for matrix in _matrices(source)]


def _matrices(source: files.Source, reference: files.Source | None = None) -> list[Matrix]:
    references = None if reference is None else variants.read_references(reference)
    with files.opened(source) as content:
        matrices = _parse(content.limited(), references)
        if not matrices or not all(matrix.records for matrix in matrices):
            raise InputError("There are no sequences in it.")
    return matrices


def _parse(content: files.Text, references: variants.References | None) -> list[Matrix]:
    form = formats.of_alignment(content.head())
    if form == "fasta" and variants.is_maple(content):
        return variants.parse_maple(content, references)
    if references and form != "vcf":
        raise InputError("It has whole sequences. A reference is for VCF and MAPLE's format.")
    match form:
        case "vcf":
            return variants.parse_vcf(content, references)
        case "fasta":
            return fasta.parse(content)
        case "nexus":
            return nexus_matrix.parse(content)
        case "phylip":
            try:
                return phylip.parse(content.whole())
            except InputError:
                formats.refuse_tree(content.head())  # PAML's trees have a header too
                raise
        case "clustal":
            return clustal.parse(content.whole())
    return stockholm.parse(content.whole())


def _alignment(
    matrix: Matrix, source: files.Source, alphabet: str | Alphabet | None, genetic_code: int | None
) -> Alignment:
    if alphabet is None and (genetic_code is None or matrix.kinds):
        alphabet, genetic_code = matrix.alphabet, None
    try:
        sequences = {record.name: record.sequence for record in matrix.records}
        alignment = Alignment(sequences, alphabet, genetic_code=genetic_code)
    except InputError as error:
        taxon = error.taxon if isinstance(error, TaxonError) else None
        line = "".join(f", line {record.line}" for record in matrix.records if record.name == taxon)
        raise InputError(f"{files.name_of(source)}{line}: {error}") from None
    kinds = matrix.kinds if alignment.alphabet.name == "mixed" else ()
    if not kinds and not matrix.assumptions:
        return alignment
    codes = alignment.codes
    return from_codes(alignment.names, alignment.alphabet, codes, kinds, matrix.assumptions)


def write_alignment(
    alignment: Alignment,
    destination: files.Destination,
    *,
    format: str | None = None,
    interleave: bool = False,
    overwrite: bool = False,
) -> None:
    """Write an alignment.

    Args:
        alignment: The alignment to write.
        destination: A path or an open file. `.gz`, `.xz`, `.zst` or `.bz2` compresses it.
        format: `"fasta"`, `"phylip"`, `"phylip-strict"`, `"paml"`, `"nexus"`, `"clustal"` or
            `"stockholm"`. By default it follows from the name's ending, or else is FASTA.
        interleave: Whether to write PHYLIP, PAML's format or NEXUS in blocks of 60 columns. By
            default each sequence takes one line.
        overwrite: Whether to replace an existing file. By default that is an error.
    """
    check_single(alignment)
    form = formats.to_write(format, destination, _ENDINGS)
    if alignment.alphabet.is_labelled:
        raise InputError("These formats cannot hold the labels of a trait. Use write_csv.")
    if interleave and form in ("fasta", "stockholm"):
        raise InputError(f"The format {form!r} is not written interleaved.")
    with located(files.name_of(destination)):
        content = "".join(_lines(alignment, form, bool(interleave)))
        if form.startswith(("phylip", "paml")):
            _check_layout(content, alignment)
    files.write(content, destination, overwrite)


def _lines(alignment: Alignment, form: str, interleave: bool) -> Iterable[str]:
    rows = alignment.to_dict()
    if form == "nexus":
        matrix = nexus_matrix.write(rows, alignment.alphabet, kinds_in(alignment), interleave)
        return [*matrix, *nexus_assumptions.write(assumptions_in(alignment), alignment.names)]
    for name, row in rows.items():
        if sign := next(filter(row.__contains__, "{.;>_~"), None):
            what = "cells such as {01}" if sign == "{" else f"the symbol {sign!r}"
            raise InputError(
                f"The format {form!r} cannot hold {what}, as in {name!r}. Write NEXUS."
            )
    if form in ("fasta", "clustal", "stockholm"):
        return {"fasta": fasta, "clustal": clustal, "stockholm": stockholm}[form].write(rows)
    return phylip.write(rows, form, interleave)


def _check_layout(content: str, alignment: Alignment) -> None:
    """Refuse PHYLIP whose names would be misread, since nothing says where a name ends."""
    try:
        names = tuple(record.name for record in phylip.parse(content)[0].records)
    except InputError:
        names = ()
    if names != alignment.names:
        raise InputError(
            "In this format, names and sequences could not be told apart again. Write NEXUS."
        )
