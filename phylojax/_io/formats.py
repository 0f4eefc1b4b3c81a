"""Telling a format: from a file's content to read it, and from its name to write it."""

import re
from collections.abc import Mapping

from phylojax._io import clustal, nexus, phylip
from phylojax._util import files
from phylojax._util.errors import InputError, one_of

_SAM = r"@(?:HD|SQ|RG|PG|CO)\t"
_UNSUPPORTED = {
    _SAM: "SAM",
    r">(?:P1|F1|DL|DC|RL|RC|N1|N3|XX);": "PIR",
    r"LOCUS\s": "GenBank",
    r"ID   ": "EMBL",
    r"(?i)#mega": "MEGA",
    r"!![AN]A_MULTIPLE|(?i:pileup)|.*\bMSF: ": "MSF",
    r"##maf": "MAF",
    r"(?i)(?:xread|nstates|mxram)\b": "TNT",
    r"COUNTSFILE": "PoMo's counts",
    r"<[?!A-Za-z]": "XML",
    r'\{\s*"': "JSON",
}
_NEWICK = re.compile(r"[\d\s]*+(?:\[[^\]]*+\]\s*+)*\(")
_REMARKS = re.compile(r"(?:[ \t]*+(?:[;#].*+)?\n)*+[ \t]*+")


def _refuse_unsupported(head: str, advice: str) -> None:
    for pattern, name in _UNSUPPORTED.items():
        if re.match(pattern, head):
            raise InputError(f"This format, {name}, is not supported. Convert it to {advice}.")


def _is_fastq(head: str) -> bool:
    return head.startswith("@") and not re.match(_SAM, head)


def of_sequences(head: str) -> str:
    if not head:
        raise InputError("There are no sequences in it.")
    if _is_fastq(head):
        return "fastq"
    _refuse_unsupported(head, "FASTA or FASTQ")
    try:
        form = of_alignment(head)
    except InputError:
        what = "a tree in Newick" if _NEWICK.match(head) else repr(head.partition("\n")[0][:30])
        raise InputError(
            f"This is not FASTA or FASTQ: it starts with {what}, not with '>' or '@' and a name."
        ) from None
    if form != "fasta":
        name = form.upper() if form in ("nexus", "phylip", "vcf") else form.title()
        raise InputError(
            f"This is {name}, where FASTA or FASTQ is needed. Convert it to FASTA; in Python, "
            "read_alignment reads an alignment, and its to_dict gives the sequences."
        )
    return form


def of_alignment(head: str) -> str:
    if not head:
        raise InputError("There are no sequences in it.")
    if _is_fastq(head):
        raise InputError(
            "This is FASTQ, which holds unaligned reads, where an alignment is needed. Read it "
            "with read_sequences, or give it to `phylojax place` as --queries."
        )
    if head.startswith(("##fileformat=VCF", "#CHROM")):
        return "vcf"
    _refuse_unsupported(head, "FASTA or NEXUS")
    first = head.partition("\n")[0]
    if re.match(r"(?i)#\s*stockholm", first):
        return "stockholm"
    body = head[match.end() :] if (match := _REMARKS.match(head)) else head
    if body.startswith(">") and not re.match("(?i)#nexus", head):
        return "fasta"
    if phylip.HEADER.fullmatch(first):
        return "phylip"
    if nexus.is_nexus(head):
        return "nexus"
    refuse_tree(head)
    if clustal.ALIGNERS.search(first) or re.search(r"(?m)^ {4,}+[*:.][*:. ]*+$", head):
        return "clustal"
    raise InputError(
        "This is not FASTA, PHYLIP, NEXUS, Clustal, Stockholm, MAPLE's format or VCF: it starts "
        f"with {first[:30]!r}."
    )


def refuse_tree(head: str) -> None:
    if _NEWICK.match(head):
        raise InputError("This is a tree in Newick, where an alignment is needed.")


def of_trees(head: str) -> str:
    _refuse_unsupported(head, "Newick or NEXUS")
    if head.startswith("##fileformat=VCF"):
        raise InputError("This is VCF, where a tree is needed.")
    if head.startswith(">"):
        return "fasta"
    if _is_fastq(head):
        raise InputError("These are reads in FASTQ, where a tree is needed.")
    return "nexus" if nexus.is_nexus(head) and not _NEWICK.match(head) else "newick"


def to_write(given: str | None, destination: files.Destination, known: Mapping[str, str]) -> str:
    """The format to write. `known` has the endings of each format, with the default first."""
    if given is None:
        suffix = files.suffix_of(destination)
        return next(
            (x for x, endings in known.items() if suffix in endings.split()), next(iter(known))
        )
    one_of(str(given).lower(), known, "format")
    return given.lower()
