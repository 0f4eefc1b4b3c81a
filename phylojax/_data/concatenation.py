"""Joining genes into one alignment."""

from collections.abc import Mapping

import numpy as np

from phylojax._data import alphabets
from phylojax._data.alignment import Alignment, from_codes, on_taxa, with_assumptions
from phylojax._data.assumptions import NO_ASSUMPTIONS
from phylojax._data.decoding import decode
from phylojax._data.partitions import Kinds, Part, column_kinds, kind_of, kind_runs
from phylojax._data.taxa import meanings, union
from phylojax._util.errors import InputError, expect, located


def concatenate(genes: Mapping[str, Alignment]) -> tuple[Alignment, dict[str, Part]]:
    """Join the alignments of several genes side by side. A taxon that a gene lacks has `?` there.

    Args:
        genes: The alignment of each gene, by name. If their alphabets differ, the joined alignment
            is `"mixed"`, and each partition keeps its gene's alphabet.

    Returns:
        The joined alignment, and a partition for each gene, by name.
    """
    if not isinstance(genes, Mapping) or {type(name) for name in genes} != {str}:
        raise InputError(f"Expected a dict of gene names and alignments, not {genes!r:.60}.")
    for gene in genes.values():
        expect(gene, Alignment, "read_alignment")
    names, rows = union(gene.names for gene in genes.values()), []
    for gene in genes.values():
        known = meanings(gene.names, names)
        rows.append({known.get(name, name): row for row, name in enumerate(gene.names)})
    pieces = {
        label: on_taxa(gene, names, [row_of.get(name, -1) for name in names])
        for (label, gene), row_of in zip(genes.items(), rows, strict=True)
    }
    sizes = [piece.n_sites * piece.alphabet.width for piece in pieces.values()]
    parts = {
        label: Part(np.arange(end - size, end), alphabet=_stated(piece.alphabet))
        for (label, piece), size, end in zip(pieces.items(), sizes, np.cumsum(sizes), strict=True)
    }
    first, *others = pieces.values()
    assumptions = NO_ASSUMPTIONS
    for piece, part in zip(pieces.values(), parts.values(), strict=True):
        if piece._assumptions:
            assumptions |= piece._assumptions.select(np.arange(sum(sizes)) - part.sites[0])
    if any(piece.alphabet != first.alphabet for piece in others):
        return with_assumptions(_mixed(pieces, sizes), assumptions), parts
    codes = np.hstack([piece.codes for piece in pieces.values()])
    runs = [piece._kinds for piece in pieces.values()]
    kinds = sum(runs, ()) if all(runs) else ()
    return from_codes(names, first.alphabet, codes, kinds, assumptions), parts


def _stated(alphabet: alphabets.Alphabet) -> str | alphabets.Alphabet | None:
    if alphabet.name == "mixed":
        return None
    return alphabet.name if alphabet in (alphabets.DNA, alphabets.PROTEIN) else alphabet


def _mixed(pieces: dict[str, Alignment], sizes: list[int]) -> Alignment:
    runs: Kinds = ()
    for (label, piece), size in zip(pieces.items(), sizes, strict=True):
        alphabet = piece.alphabet
        if alphabet.is_labelled or not set("".join(alphabet.states)) <= set(alphabets.MIXED.states):
            with located(f"Gene {label!r}"):
                raise InputError(
                    "Its states are not letters or digits, so it cannot join other kinds of data. "
                    "Use the dict as it is: fit and Likelihood take one."
                )
        runs += piece._kinds or ((kind_of(alphabet.name), size),)
    texts = [piece.to_dict() for piece in pieces.values()]
    joined = {name: "".join(text[name] for text in texts) for name in texts[0]}
    is_known = all(x._kinds or x.alphabet.name != "mixed" for x in pieces.values())
    runs = kind_runs(column_kinds(runs)) if is_known else ()
    return from_codes(list(joined), *decode(joined, "mixed", None), runs)
