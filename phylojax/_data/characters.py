"""What single columns show: whether they vary, and how many states a character has."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Integer

from phylojax._data.alignment import Alignment, with_assumptions
from phylojax._data.partitions import kind_of

_FIRST_LOOK = 256  # the sites in which to look for a constant one before looking in all


class CharacterType(NamedTuple):
    """The morphological characters that have one number of states, ordered or not."""

    states: int  # up to the highest that any taxon has, as in MrBayes
    ordered: bool
    packed_sites: bytes  # bytes, so that the type is hashable

    @property
    def sites(self) -> Integer[np.ndarray, " site"]:
        return np.frombuffer(self.packed_sites, np.int32)


def character_types(alignment: Alignment) -> list[CharacterType]:
    """The character types of a morphological alignment. Other data have none."""
    alphabet = alignment.alphabet
    has_order = alignment._assumptions.ordered and kind_of(alphabet.name) == "discrete"
    if not (alphabet.name == "morphology" or has_order) or len(alphabet.states) == 2:
        return []
    highest = len(alphabet.states) - alphabet.allowed[:, ::-1].argmax(axis=1)
    needed = np.where(alphabet.is_missing, 2, highest.clip(2)).astype(np.uint16)
    states = needed[alignment._matrix()].max(axis=0)
    ordered = np.isin(np.arange(len(states)), list(alignment._assumptions.ordered)) & (states > 2)
    types = []
    for count, order in sorted(set(zip(states.tolist(), ordered.tolist(), strict=True))):
        sites = np.flatnonzero((states == count) & (ordered == order))
        types.append(CharacterType(count, order, sites.astype(np.int32).tobytes()))
    return types


def may_be_constant(alignment: Alignment) -> Bool[np.ndarray, " site"]:
    """For each site, whether some state is allowed by every taxon."""
    bits = np.packbits(alignment.alphabet.allowed, axis=1)
    common = np.full((alignment.n_sites, bits.shape[1]), 255, np.uint8)
    for row in alignment._matrix():
        common &= bits[row]
    return np.asarray(common.any(axis=1))


def states_shown(alignment: Alignment, sites: slice = slice(None)) -> Integer[np.ndarray, " site"]:
    """How many states the taxa have or may have at each site, missing data aside."""
    alphabet = alignment.alphabet
    bits = np.packbits(alphabet.allowed & ~alphabet.is_missing[:, None], axis=1)
    codes = alignment._matrix()[:, sites]
    shown = np.zeros((codes.shape[1], bits.shape[1]), np.uint8)
    for row in codes:
        shown |= bits[row]
    return np.unpackbits(shown, axis=1).sum(axis=1)


def certain_states(alignment: Alignment) -> Integer[np.ndarray, "taxon site"]:
    """The state of each cell, or -1 if it is ambiguous or missing."""
    allowed = alignment.alphabet.allowed
    states = np.where(allowed.sum(axis=1) == 1, allowed.argmax(axis=1), -1).astype(np.int16)
    return states[alignment._matrix()]


def site_counts(alignment: Alignment) -> tuple[int, int, int, int]:
    """The sites, their distinct patterns, and those that are constant and parsimony-informative."""
    codes, allowed = alignment._matrix(), alignment.alphabet.allowed
    states = certain_states(alignment)
    repeated = sum((states == state).sum(axis=0) > 1 for state in range(allowed.shape[1]))
    meanings = np.unique(allowed, axis=0, return_inverse=True)[1].ravel().astype(np.int16)
    patterns = len({column.tobytes() for column in meanings[codes].T})
    constant = int(may_be_constant(alignment).sum())
    return alignment.n_sites, patterns, constant, int(np.greater(repeated, 1).sum())


def has_constant_site(alignment: Alignment) -> bool:
    """Whether the data hold constant sites, counting taxa that have been removed too.

    Among SNPs, a site may show one state because the other was masked. That does not count.
    """
    if alignment._assumptions.all_varied:
        return False
    if (states_shown(alignment, slice(_FIRST_LOOK)) == 1).mean() > 0.5:  # which settles most data
        return True
    shown = states_shown(alignment)
    if (shown == 2).mean() <= 0.5:
        return bool((shown == 1).any())
    return not alignment.alphabet.is_missing[alignment._matrix()[:, shown == 1]].any(axis=0).all()


def as_subset_of(whole: Alignment, subset: Alignment) -> Alignment:
    """The subset of taxa, which still counts as SNP data if the whole had no constant site."""
    if len(subset.names) == len(whole.names) or has_constant_site(whole):
        return subset
    return with_assumptions(subset, dataclasses.replace(subset._assumptions, all_varied=True))
