"""Joining genes into one alignment."""

from collections.abc import Mapping

import numpy as np

from phylojax._data import alphabets, kinds
from phylojax._data.alignment import Alignment, from_codes, on_taxa, with_assumptions
from phylojax._data.assumptions import NO_ASSUMPTIONS
from phylojax._data.decoding import decode
from phylojax._data.partitions import Part
from phylojax._data.taxa import meanings, union
from phylojax._util.errors import InputError, expect, located


def concatenate(genes: Mapping[str, Alignment]) -> tuple[Alignment, dict[str, Part]]:
    """The genes side by side, and a part for each. A taxon that a gene lacks has `?` there.

    Args:
        genes: An alignment for each name. If their alphabets differ, that of the whole is
            `"mixed"`, and each part has its own.

    Returns:
        The whole alignment, and its parts by name.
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
        label: on_taxa(gene, names, [own.get(name, -1) for name in names])
        for (label, gene), own in zip(genes.items(), rows, strict=True)
    }
    sizes = [piece.n_sites * piece.alphabet._width for piece in pieces.values()]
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
    codes = np.hstack([piece._codes for piece in pieces.values()])
    runs = [piece._kinds for piece in pieces.values()]
    own_kinds = sum(runs, ()) if all(runs) else ()
    return from_codes(names, first.alphabet, codes, own_kinds, assumptions), parts


def _stated(alphabet: alphabets.Alphabet) -> str | alphabets.Alphabet | None:
    if alphabet.name == "mixed":
        return None
    return alphabet.name if alphabet in (alphabets.DNA, alphabets.PROTEIN) else alphabet


def _mixed(pieces: dict[str, Alignment], sizes: list[int]) -> Alignment:
    runs: kinds.Kinds = ()
    for (label, piece), size in zip(pieces.items(), sizes, strict=True):
        own = piece.alphabet
        if own._labelled or not set("".join(own.states)) <= set(alphabets.MIXED.states):
            with located(f"Gene {label!r}"):
                raise InputError(
                    "Its states are not letters or digits, so it cannot join other kinds of data. "
                    "Use the dict as it is: fit and Likelihood take one."
                )
        runs += piece._kinds or ((kinds.kind_of(own.name), size),)
    texts = [piece.to_dict() for piece in pieces.values()]
    joined = {name: "".join(text[name] for text in texts) for name in texts[0]}
    is_known = all(x._kinds or x.alphabet.name != "mixed" for x in pieces.values())
    runs = kinds.as_runs(kinds.by_column(runs)) if is_known else ()
    return from_codes(list(joined), *decode(joined, "mixed", None), runs)
