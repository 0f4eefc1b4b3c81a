"""Arithmetic for selecting sites and for translating."""

import functools
import itertools
from typing import Any

import numpy as np
from jaxtyping import Integer, UInt8

from phylojax._data import alphabets
from phylojax._data.genetic_codes import translation
from phylojax._util.errors import InputError


def site_positions(sites: Any, count: int) -> Integer[np.ndarray, " site"]:
    try:
        chosen = sorted(sites) if isinstance(sites, set) else sites
        chosen = chosen if isinstance(chosen, slice) else np.atleast_1d(chosen)
        positions = np.arange(count)[chosen]
    except (IndexError, TypeError, ValueError):
        positions = np.arange(0)
    if positions.ndim != 1 or not positions.size:
        raise InputError(
            f"Sites are one or more positions from 0 to {count - 1}, a slice, or {count} truth "
            f"values, not {sites!r:.60}."
        )
    return positions


@functools.cache
def amino_acids(genetic_code: int) -> UInt8[np.ndarray, " symbol"]:
    """For each symbol of the codon alphabet, its position among those of proteins."""
    acids = translation(genetic_code)
    bases = alphabets.DNA._meanings

    def acid_of(codon: str) -> str:
        if codon in ("---", "???"):
            return codon[0]
        found = {acids["".join(x)] for x in itertools.product(*map(bases.__getitem__, codon))}
        return found.pop() if len(found) == 1 and "-" not in codon else "X"

    codons, protein = alphabets.codons(genetic_code)._symbols, alphabets.PROTEIN._symbols
    return np.array([protein.index(acid_of(codon)) for codon in codons], np.uint8)
