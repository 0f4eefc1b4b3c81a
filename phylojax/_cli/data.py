"""Reads the alignment, tree and partitions that the flags name."""

import argparse
import dataclasses
import os
import sys
from collections import Counter
from pathlib import Path

from phylojax._data import alphabets
from phylojax._data.alignment import Alignment, assumptions_in
from phylojax._data.alphabets import Alphabet
from phylojax._data.partitions import Part, codon_positions
from phylojax._data.taxa import meanings, unshared
from phylojax._io.alignments import read_alignment
from phylojax._io.nexus import is_nexus
from phylojax._io.partitions import read_partitions
from phylojax._io.trees import read_tree, tree_beside_alignment
from phylojax._models.strings.families import alphabet_of, is_data_type
from phylojax._trees.comparison import common_taxa
from phylojax._trees.tree import Tree
from phylojax._util import files
from phylojax._util.errors import InputError, listing, warn


def read(options: argparse.Namespace) -> tuple[Alignment, Tree | None, dict[str, Part] | None]:
    if options.alignment is None:
        raise InputError("Give an alignment for the tree.")
    alignment, parts = alignment_of(options), None
    tree = tree_of(options, alignment)
    if options.prune:
        if tree is None:
            raise InputError("--prune needs a tree.")
        alignment, tree = pruned(options, alignment, tree)
    columns = alignment.n_sites * alignment.alphabet.width
    if options.partitions is None and _is_partition_file(options.model):
        parts = _parts_of_model_file(options, columns)
    elif options.partitions is not None:
        parts = read_partitions(options.partitions, columns, charsets=listed(options.charsets))
    elif options.charsets is not None:
        parts = read_partitions(options.alignment, columns, charsets=listed(options.charsets))
    if parts is not None and options.genetic_code is not None:
        for name, part in parts.items():
            if part.alphabet == "codon":
                codons = alphabets.codons(options.genetic_code)
                parts[name] = dataclasses.replace(part, alphabet=codons)
    if options.codon_positions is not None:
        parts = codon_positions(parts or columns, options.codon_positions)
    return alignment, tree, parts


def pruned(options: argparse.Namespace, alignment: Alignment, tree: Tree) -> tuple[Alignment, Tree]:
    before = f"the alignment's {len(alignment.names)} and the tree's {len(tree.names)}"
    alignment, tree = common_taxa(alignment, tree)
    remark(options, f"Kept {len(tree.names)} taxa, of {before}.")
    return alignment, tree


def with_foreground(tree: Tree, clades: list[str] | None) -> Tree:
    for taxa in clades or ():
        tree = tree.mark(taxa if taxa in tree.names else listed(taxa))
    return tree


def tree_of(options: argparse.Namespace, alignment: Alignment) -> Tree | None:
    tree = _tree(options, alignment)
    return None if tree is None else _without_deleted(tree, alignment)


def _tree(options: argparse.Namespace, alignment: Alignment) -> Tree | None:
    """The tree of --tree, or else the one in the alignment's file, where HyPhy keeps it."""
    if options.tree is not None:
        return read_tree(options.tree)
    can_be_read_again = os.path.isfile(options.alignment)  # unlike a pipe
    if options.command not in ("fit", "place", "selection") or not can_be_read_again:
        return None
    tree = tree_beside_alignment(options.alignment, alignment.names)
    if tree is None:
        return None
    if (others := unshared(tree.names, alignment.names)) and not options.prune:
        warn(f"The tree in {options.alignment} is not used: its taxa differ in {listing(others)}.")
        return None
    remark(options, f"Using the tree in {options.alignment}.")
    return tree


def _is_partition_file(model: str | None) -> bool:
    """Whether --model names a partition file, such as the `.bestModel` of RAxML-NG."""
    if model is None or not os.path.isfile(model):
        return False
    content = files.read(model)
    lines = (line for line in map(str.strip, content.split("\n")) if line and line[0] != "#")
    return is_nexus(content) or "=" in next(lines, "")  # a PAML matrix starts with numbers


def _parts_of_model_file(options: argparse.Namespace, columns: int) -> dict[str, Part] | None:
    """The partitions in the file of --model. A single one with all sites just sets the model."""
    parts = read_partitions(options.model, columns, charsets=listed(options.charsets))
    first, *others = parts.values()
    if others or len(first.sites) < columns or first.alphabet not in (None, "dna", "protein"):
        options.model = None
        return parts
    options.model = None if is_data_type(first.model or "DNA") else first.model
    return None


def _without_deleted(tree: Tree, alignment: Alignment) -> Tree:
    deleted = set(meanings(assumptions_in(alignment).deleted, tree.names).values())
    return tree.select([tip for tip in tree.names if tip not in deleted]) if deleted else tree


def alignment_of(options: argparse.Namespace) -> Alignment:
    alphabet = options.alphabet
    implied = alphabet_of(options.model or "")
    counts_states = isinstance(implied, Alphabet) and options.partitions is None
    if alphabet is None and (implied in ("codon", "genotype") or counts_states):
        alphabet = implied
    try:
        return read_alignment(
            options.alignment,
            alphabet,
            genetic_code=options.genetic_code,
            reference=options.reference,
        )
    except InputError as error:
        has_parts = options.partitions is not None or _is_partition_file(options.model)
        if not has_parts or alphabet is not None:
            raise
        try:  # the partitions may have different alphabets
            return read_alignment(options.alignment, "mixed")
        except InputError:
            raise error from None


def listed(names: str | None) -> list[str]:
    """The names in a flag's comma-separated value."""
    return [name.strip() for name in (names or "").split(",") if name.strip()]


def remark(options: argparse.Namespace, text: str) -> None:
    """Tell the user, on standard error, of a choice that was made for them."""
    if not options.quiet:
        print(f"phylojax: {text}", file=sys.stderr)


def names_of(paths: list[str]) -> list[str]:
    """The names of the files without their endings, or the whole paths if those are alike."""
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"Give each file only once. These are repeated: {listing(repeated)}.")
    stems = [Path(path).name.rpartition(files.suffix_of(path) or "/")[0] for path in paths]
    return stems if all(stems) and len(set(stems)) == len(stems) else paths
