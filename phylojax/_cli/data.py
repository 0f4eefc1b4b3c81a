"""The flags that say what the data are."""

import argparse
import dataclasses

from phylojax._data import alphabets
from phylojax._data.alignment import Alignment
from phylojax._data.partitions import Part, codon_positions
from phylojax._errors import InputError
from phylojax._io import files
from phylojax._models.spelling.families import alphabet_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("alignment", metavar="ALIGNMENT", help="a FASTA file, gzipped or not")
    add("--alphabet", metavar="NAME", help=f"{', '.join(alphabets.NAMES)}; by default, detected")
    add("--genetic-code", metavar="N", type=int, help="an NCBI table, for codons")
    add("--partitions", metavar="FILE", help="a RAxML or NEXUS partition file")
    add("--codon-positions", metavar="GROUPS", help="split the sites, or each part: 1,2,3 or 12,3")


def read(options: argparse.Namespace) -> tuple[Alignment, dict[str, Part] | None]:
    alignment, parts = _alignment(options), None
    columns = alignment.n_sites * alignment.alphabet._width
    if options.partitions is not None:
        parts = files.read_partitions(options.partitions, columns)
        for name, part in parts.items():
            if part.alphabet == "codon" and options.genetic_code is not None:
                parts[name] = dataclasses.replace(
                    part, alphabet=alphabets.codons(options.genetic_code)
                )
    if options.codon_positions is not None:
        parts = codon_positions(parts or columns, options.codon_positions)
    return alignment, parts


def _alignment(options: argparse.Namespace) -> Alignment:
    alphabet = options.alphabet
    if alphabet is None and alphabet_of(options.model or "") == "codon":
        alphabet = "codon"
    try:
        return files.read_alignment(options.alignment, alphabet, genetic_code=options.genetic_code)
    except InputError as error:
        if options.partitions is None or alphabet is not None:
            raise
        try:  # the parts may be of several kinds
            return files.read_alignment(options.alignment, "mixed")
        except InputError:
            raise error from None


def listed(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]
