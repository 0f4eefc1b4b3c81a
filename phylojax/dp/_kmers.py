"""Indexes reads, counts their k-mers with the bases around them, and walks the k-mer graph."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Integer, UInt8, UInt64

from phylojax._data.strands import reverse_complement

Letters = UInt8[np.ndarray, " letter"]
Indices = Integer[np.ndarray, " _"]
Keys = UInt64[np.ndarray, " _"]

UNKNOWN = 4  # the code of any letter but ACGTU
STRIDE = 64  # the most bases that one walk adds
GOING, LOOP, FORK, LOW_DEPTH = range(4)

_CODES = bytes(min("ACGT".find(chr(x).upper().replace("U", "T")) % 5, UNKNOWN) for x in range(256))
_MOST_READS = 64  # for one seed, so that a run of As or a very deep sample cannot fill the memory
_RADIX, _SALT = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93
_CHANCE = 1e-4  # a second base is a fork if errors would give as many reads less often than this


def encoded(sequences: Iterable[str]) -> Letters:
    """The sequences end to end, each followed by an unknown letter, so that no k-mer spans two."""
    text = "N".join([*sequences, ""])
    return np.frombuffer(text.encode("ascii", "replace").translate(_CODES), np.uint8)


def _ranges(counts: Indices) -> tuple[Indices, Indices]:
    """The pairs (i, j) with j below `counts[i]`."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return groups, np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]


def _seeds(letters: Letters, starts: Indices, size: int) -> tuple[Indices, Indices]:
    """The seeds at `starts` that have no unknown letter: their indices and their 2-bit codes."""
    words, flags = np.zeros(len(starts), np.uint32), np.zeros(len(starts), np.uint8)
    for offset in range(size):
        column = letters[offset:][starts]
        words = words << 2 | column
        flags |= column
    known = np.flatnonzero(flags < UNKNOWN)
    return known, words[known].astype(np.int64)


class ReadIndex:
    """The reads and their reverse complements, indexed by consecutive, non-overlapping seeds."""

    def __init__(self, sequences: Sequence[str], min_k: int) -> None:
        self.seed = min(min_k, 15)
        self.letters = encoded([*sequences, reverse_complement("N".join(sequences))])
        lengths = np.fromiter(map(len, sequences), np.int64, len(sequences))
        lengths = np.concatenate([lengths, lengths[::-1]])
        self.sizes = lengths + 1
        self.starts = np.cumsum(self.sizes) - self.sizes
        reads, ranks = _ranges(lengths // self.seed)
        known, words = _seeds(self.letters, self.starts[reads] + ranks * self.seed, self.seed)
        self.index = np.sort(words << 32 | reads[known])

    def matching(self, windows: Sequence[str]) -> tuple[Indices, Indices]:
        """The (window, read) pairs that share a seed, as two arrays sorted by window."""
        letters = encoded(windows)
        starts, words = _seeds(letters, np.arange(len(letters) - self.seed), self.seed)
        owners = np.repeat(np.arange(len(windows)), [len(x) + 1 for x in windows])[starts]
        first, last = np.searchsorted(self.index, [words << 32, (words + 1) << 32])
        taken = np.minimum(last - first, _MOST_READS)
        seeds, ranks = _ranges(taken)
        hits = self.index[first[seeds] + ranks * (last - first)[seeds] // taken[seeds]]
        return np.divmod(np.unique(owners[seeds] << 32 | hits & 0xFFFFFFFF), 1 << 32)

    def letters_of(self, reads: Indices) -> tuple[Letters, Indices]:
        """The encoded letters of these reads, and for each letter its index in `reads`."""
        places, offsets = _ranges(self.sizes[reads])
        return self.letters[self.starts[reads][places] + offsets], places


class KmerTable(NamedTuple):
    """A row for each k-mer of each contig end. The empty row 0 stands for any absent k-mer.

    Attributes:
        before: How many reads have each base before the k-mer.
        after: How many reads have each base after the k-mer.
        joins: For a walk that came by each base, whether other reads come by another.
        forks: For a walk that leaves by each base, whether other reads leave by another.
        first: The k-mer's first base.
        following: The row that each base leads to.
        seen: Whether the contig has the k-mer already.
    """

    before: Integer[np.ndarray, "row 4"]
    after: Integer[np.ndarray, "row 4"]
    joins: Bool[np.ndarray, "row 4"]
    forks: Bool[np.ndarray, "row 4"]
    first: Integer[np.ndarray, " row"]
    following: Integer[np.ndarray, "row 4"]
    seen: Bool[np.ndarray, " row"]


def _hashes(letters: Letters, owners: Indices, ks: Indices) -> tuple[Indices, Keys]:
    """The end positions of the k-mers without unknown letters, and their 64-bit hashes.

    A hash is a difference of running sums, so any k costs the same. It includes the owner.
    """
    places = np.arange(len(letters))
    runs = places - np.maximum.accumulate(np.where(letters == UNKNOWN, places, -1))
    ends = np.flatnonzero(runs >= ks[owners])
    owners = owners[ends]
    powers, inverses = (
        np.full(len(letters), pow(_RADIX, sign, 2**64), np.uint64).cumprod() for sign in (1, -1)
    )
    sums = np.zeros(len(letters) + 1, np.uint64)
    np.cumsum(powers * letters, out=sums[1:])
    hashes = (sums[ends + 1] - sums[ends + 1 - ks[owners]]) * inverses[ends]
    return ends, hashes + owners.astype(np.uint64) * np.uint64(_SALT)


def tabulate(
    letters: Letters, owners: Indices, ks: Indices, min_depth: int, error_rate: float
) -> tuple[Keys, KmerTable]:
    """The sorted hashes of rows 1 and up, and the table. `owners` has each letter's contig end."""
    ends, hashes = _hashes(letters, owners, ks)
    keys, kinds, counts = np.unique(hashes, return_inverse=True, return_counts=True)
    is_kept = counts >= min_depth  # most of the others are errors
    rows = np.zeros(len(letters), np.int32)
    rows[ends] = (np.cumsum(is_kept) * is_kept)[kinds]
    ends, size = np.flatnonzero(rows), is_kept.sum() + 1
    kmer_rows, starts = rows[ends], ends + 1 - ks[owners[ends]]
    before, after = (
        np.bincount(kmer_rows * 5 + letters[at], minlength=size * 5).reshape(size, 5)[:, :4]
        for at in (starts - 1, ends + 1)
    )
    first, following = np.zeros(size, np.int32), np.zeros((size, 5), np.int32)
    first[kmer_rows] = letters[starts]
    following[kmer_rows, letters[ends + 1]] = rows[ends + 1]
    joins, forks = _has_rival(before, error_rate), _has_rival(after, error_rate)
    seen = np.zeros(size, bool)
    return keys[is_kept], KmerTable(before, after, joins, forks, first, following[:, :4], seen)


def _has_rival(counts: Integer[np.ndarray, "row 4"], error_rate: float) -> np.ndarray:
    """For each base, whether another has too many reads to be an error."""
    from scipy import special

    rows, bases = np.nonzero(counts >= 2)
    count, depth = counts[rows, bases], counts.sum(axis=1)[rows]
    is_real = 3 * count >= depth
    is_real[~is_real] = special.bdtrc(count[~is_real] - 1, depth[~is_real], error_rate) < _CHANCE
    real = np.zeros(counts.shape, np.int8)
    real[rows, bases] = is_real
    return real.sum(axis=1, keepdims=True) > real


def rows_of(keys: Keys, letters: Letters, owners: Indices, ks: Indices) -> Indices:
    """The row of the k-mer that ends at each letter."""
    ends, hashes = _hashes(letters, owners, ks)
    first, last = (np.searchsorted(keys, hashes, side) for side in ("left", "right"))
    rows = np.zeros(len(letters), np.int32)
    rows[ends] = np.where(last > first, last, 0)
    return rows


def review(
    table: KmerTable,
    rows: Integer[np.ndarray, "end letter"],
    letters: Integer[np.ndarray, "end letter"],
    ks: Indices,
    added: Indices,
    min_depth: int,
) -> tuple[Indices, Bool[np.ndarray, "end letter"]]:
    """Find where the last letters of each end are shared with the reads of another sequence.

    Waiting for the fork at a repeat's exit would not do: a deep copy can outvote a thin one there.

    Returns:
        How many letters ago such reads joined, if they have not left since; and whether, at each
        letter, reads leave that were never seen to join.
    """
    width = rows.shape[1]
    columns, is_known, bases = np.arange(width), letters < UNKNOWN, letters % UNKNOWN
    behind = np.arange(len(rows))[:, None], np.maximum(columns - ks[:, None], 0)
    joins = table.joins[rows, bases[behind]] & is_known[behind] & (columns >= ks[:, None])
    # Where no reads come the way that the contig was given, it has an error or a variant.
    joins &= (table.before[rows, bases[behind]] >= min_depth) | (columns >= width - added[:, None])
    leaves = np.pad(table.forks[rows[:, :-1], bases[:, 1:]] & is_known[:, 1:], [(0, 0), (1, 0)])
    stays = joins & (columns >= (leaves * columns).max(axis=1, keepdims=True))
    shared = (stays * (width - 1 - columns + ks[:, None])).max(axis=1)
    return shared, leaves & (joins.cumsum(axis=1) == joins)


def walk(table: KmerTable, rows: Indices, limits: Indices, min_depth: int) -> tuple[Indices, ...]:
    """Walk from each of `rows` along the commonest next base, for at most `limits` steps.

    Returns:
        For each walk, its bases, their number, and what stopped it, if anything.
    """

    def padded(array: np.ndarray, least: int) -> np.ndarray:
        while least < len(array):
            least *= 4
        result = np.zeros((least, *array.shape[1:]), bool if array.dtype == bool else np.int32)
        result[: len(array)] = array
        return result

    table = KmerTable(*(padded(column, 2**14) for column in table))
    walks = _walk(table, padded(rows, 64), padded(limits, 64), min_depth)
    return tuple(np.asarray(x)[: len(rows)] for x in walks)


@jax.jit
def _walk(
    table: KmerTable, rows: Integer[Array, " end"], limits: Integer[Array, " end"], min_depth: int
) -> tuple[Array, Array, Array]:
    depths = table.after[rows].sum(axis=1)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        time, rows, is_going, is_joined, path, bases, counts, stops = state
        after = table.after[rows]
        base, depth = after.argmax(axis=1), after.sum(axis=1)
        lead = after.max(axis=1) - jnp.where(jnp.arange(4)[None] == base[:, None], 0, after).max(1)
        is_loop = (rows > 0) & (table.seen[rows] | (path == rows[:, None]).any(axis=1))
        is_fork = is_joined | table.forks[rows, base]
        stop = jnp.select([is_loop, is_fork, lead < min_depth], [LOOP, FORK, LOW_DEPTH], GOING)
        stops = jnp.where(is_going, stop, stops).astype(jnp.int32)
        # Recruited reads thin out with the distance, until a fork could go unseen.
        is_going &= (stop == GOING) & (time < limits) & (3 * depth >= 2 * depths)
        following = table.following[rows, base]
        is_joined = table.joins[following, table.first[rows]]
        path, bases = path.at[:, time].set(rows), bases.at[:, time].set(base.astype(jnp.int32))
        return time + 1, following, is_going, is_joined, path, bases, counts + is_going, stops

    zeros, blank = jnp.zeros_like(rows), jnp.zeros((len(rows), STRIDE), jnp.int32)
    start: Any = (jnp.int32(0), rows, zeros == 0, zeros != 0, blank, blank, zeros, zeros)
    *_, bases, counts, stops = jax.lax.while_loop(
        lambda state: (state[0] < STRIDE) & state[2].any(), step, start
    )
    return bases, counts, stops
