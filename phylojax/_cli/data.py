"""Reads the data that the flags name."""

import argparse
import dataclasses
import sys

from phylojax._data import alphabets
from phylojax._data.alignment import Alignment
from phylojax._data.partitions import Part, codon_positions
from phylojax._errors import InputError
from phylojax._io.alignments import read_alignment
from phylojax._io.partitions import read_partitions
from phylojax._io.trees import read_tree
from phylojax._models.spelling.families import alphabet_of
from phylojax._trees.comparison import common_taxa
from phylojax._trees.tree import Tree


def read(options: argparse.Namespace) -> tuple[Alignment, Tree | None, dict[str, Part] | None]:
    if options.alignment is None:
        raise InputError("Give an alignment for the tree.")
    alignment, parts = _alignment(options), None
    tree = None if options.tree is None else read_tree(options.tree)
    if options.prune:
        if tree is None:
            raise InputError("--prune needs a tree.")
        sizes = len(alignment.names), len(tree.names)
        alignment, tree = common_taxa(alignment, tree)
        if not options.quiet:
            print(
                f"phylojax: Kept {len(tree.names)} taxa, of the alignment's {sizes[0]} and the "
                f"tree's {sizes[1]}.",
                file=sys.stderr,
            )
    columns = alignment.n_sites * alignment.alphabet._width
    if options.partitions is not None:
        parts = read_partitions(options.partitions, columns)
        for name, part in parts.items():
            if part.alphabet == "codon" and options.genetic_code is not None:
                parts[name] = dataclasses.replace(
                    part, alphabet=alphabets.codons(options.genetic_code)
                )
    if options.codon_positions is not None:
        parts = codon_positions(parts or columns, options.codon_positions)
    return alignment, tree, parts


def _alignment(options: argparse.Namespace) -> Alignment:
    alphabet = options.alphabet
    if alphabet is None and alphabet_of(options.model or "") == "codon":
        alphabet = "codon"
    try:
        return read_alignment(options.alignment, alphabet, genetic_code=options.genetic_code)
    except InputError as error:
        if options.partitions is None or alphabet is not None:
            raise
        try:  # the parts may be of several kinds
            return read_alignment(options.alignment, "mixed")
        except InputError:
            raise error from None


def listed(names: str) -> list[str]:
    return [name.strip() for name in names.split(",") if name.strip()]
