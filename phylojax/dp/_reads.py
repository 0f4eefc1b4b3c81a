"""Reads of both strands, and an index that finds those which match the end of a contig."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Integer, UInt8

from phylojax._data.strands import reverse_complement

UNKNOWN = 4
Letters = UInt8[np.ndarray, " letter"]
Indices = Integer[np.ndarray, " _"]

_CODES = bytes(min("ACGT".find(chr(x).upper().replace("U", "T")) % 5, UNKNOWN) for x in range(256))
_MOST_READS = 64  # for one seed, so that a run of As or a very deep sample cannot fill the memory


def encoded(sequences: Iterable[str]) -> Letters:
    """End to end, with an unknown letter after each, so that no k-mer spans two."""
    text = "N".join([*sequences, ""])
    return np.frombuffer(text.encode("ascii", "replace").translate(_CODES), np.uint8)


def _ranges(counts: Indices) -> tuple[Indices, Indices]:
    """The pairs (i, j) with j below `counts[i]`."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return groups, np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]


def _seeds(letters: Letters, starts: Indices, size: int) -> tuple[Indices, Indices]:
    """Which of the words at `starts` have no unknown letter, and those as numbers."""
    words, flags = np.zeros(len(starts), np.uint32), np.zeros(len(starts), np.uint8)
    for offset in range(size):
        column = letters[offset:][starts]
        words = words << 2 | column
        flags |= column
    known = np.flatnonzero(flags < UNKNOWN)
    return known, words[known].astype(np.int64)


class Reads:
    """Each read and its reverse complement, indexed by seeds that tile it from its start."""

    def __init__(self, sequences: Sequence[str], min_k: int) -> None:
        self.seed = min(min_k, 15)
        self.letters = encoded([*sequences, reverse_complement("N".join(sequences))])
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        lengths = np.concatenate([lengths, lengths[::-1]])
        self.sizes = lengths + 1
        self.starts = np.cumsum(self.sizes) - self.sizes
        reads, tiles = _ranges(lengths // self.seed)
        known, words = _seeds(self.letters, self.starts[reads] + tiles * self.seed, self.seed)
        self.index = np.sort(words << 32 | reads[known])

    def matching(self, windows: Sequence[str]) -> tuple[Indices, Indices]:
        """The pairs of a window and a read that has a seed in it, in the windows' order."""
        letters = encoded(windows)
        starts, words = _seeds(letters, np.arange(len(letters) - self.seed), self.seed)
        owners = np.repeat(np.arange(len(windows)), [len(x) + 1 for x in windows])[starts]
        first, last = np.searchsorted(self.index, [words << 32, (words + 1) << 32])
        taken = np.minimum(last - first, _MOST_READS)
        seeds, ranks = _ranges(taken)
        hits = self.index[first[seeds] + ranks * (last - first)[seeds] // taken[seeds]]
        return np.divmod(np.unique(owners[seeds] << 32 | hits & 0xFFFFFFFF), 1 << 32)

    def letters_of(self, reads: Indices) -> tuple[Letters, Indices]:
        """As from `encoded`, with the place in `reads` that each letter is from."""
        places, offsets = _ranges(self.sizes[reads])
        return self.letters[self.starts[reads][places] + offsets], places
