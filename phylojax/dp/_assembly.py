"""Local assembly: extends contigs with the reads that match their ends."""

import dataclasses
import functools
import numbers
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from phylojax._data.strands import reverse_complement
from phylojax._util.errors import InputError, whole_number
from phylojax._util.tables import Tabular
from phylojax.dp import _kmers as kmers
from phylojax.dp._kmers import Indices, Letters, ReadIndex, encoded

Sequences = Mapping[Any, str] | Iterable[str]

_STOPS = {kmers.LOOP: "loop", kmers.FORK: "fork", kmers.LOW_DEPTH: "low depth"}
_K_STEP = 8
_MOST_ENDS, _MOST_LETTERS = 1024, 2**20  # in one k-mer table


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ExtendedContigs(Tabular):
    """The result of `extend_contigs`. Each attribute is a dict keyed by contig name.

    Attributes:
        sequences: The given contig, with the added bases at both ends.
        added: The number of bases added, as (left, right).
        stops: Why the extension stopped, as (left, right): `"fork"`, `"loop"`, `"low depth"`,
            `"limit"` at `max_added`, or `"too short"` if the contig is shorter than `min_k`.
        k: The last k-mer length that was tried, as (left, right).
    """

    sequences: dict[Any, str]
    added: dict[Any, tuple[int, int]]
    stops: dict[Any, tuple[str, str]]
    k: dict[Any, tuple[int, int]]

    def _columns(self) -> dict[str, Any]:
        pairs: dict[str, dict[Any, Any]] = {"added": self.added, "stop": self.stops, "k": self.k}
        return {
            "contig": list(self.sequences),
            "length": [len(sequence) for sequence in self.sequences.values()],
            **{
                f"{side}_{title}": [pair[at] for pair in column.values()]
                for at, side in enumerate(("left", "right"))
                for title, column in pairs.items()
            },
        }

    def __repr__(self) -> str:
        added = sum(map(sum, self.added.values()))
        stops = dict(Counter(stop for pair in self.stops.values() for stop in pair))
        return f"ExtendedContigs({len(self.sequences)} contigs, {added} bases added, stops {stops})"


class _WalkOptions(NamedTuple):
    k: int
    min_k: int
    max_k: int
    min_depth: int
    error_rate: float
    max_added: int

    @property
    def window(self) -> int:
        """The bases of an end that recruit reads: enough to find a repeat entered in one walk."""
        return self.max_k + self.min_k + kmers.STRIDE


class _ContigEnd:
    """The right end of a contig or of its reverse complement, and the choice of its next k."""

    def __init__(self, contig: str, options: _WalkOptions) -> None:
        size = options.window
        # A walk around a circle meets the contig's start first, so the middle is not needed.
        self.given = contig if len(contig) <= 2 * size else f"{contig[:size]}N{contig[-size:]}"
        self.options, self.added, self.k = options, "", options.k
        self.stop = "too short" if len(contig) < options.min_k else ""
        self.is_done = bool(self.stop)
        self.shared = 0  # how many of the last bases also occur in another sequence
        self.fresh = 0  # how many bases the last walk added

    @property
    def room(self) -> int:
        """The most steps of the next walk. To resolve a repeat, a k-mer must start before it."""
        left = min(self.options.max_added - len(self.added), kmers.STRIDE)
        return min(left, self.k - self.shared) if self.shared else left

    def review(self, shared: int, forks: np.ndarray) -> None:
        """Undo the last walk back to any fork that only the newly recruited reads reveal."""
        if (missed := forks[len(forks) - self.fresh :]).any():
            self.added = self.added[: missed.argmax() - self.fresh]
            self.stop, self.is_done = "fork", True
        elif len(self.added) == self.options.max_added:
            self.stop, self.is_done = "limit", True
        self.shared, self.fresh = max(self.shared, shared), 0

    def extend(self, bases: str) -> None:
        self.added += bases
        self.k, self.stop, self.shared, self.fresh = self.options.k, "", 0, len(bases)

    def retry(self, stop: int) -> None:
        """Choose the next k after a walk that added nothing, or give up. k never turns back."""
        if stop == kmers.FORK and not self.shared:
            self.shared = self.options.window  # a longer k could settle it only by losing reads
        reason = "fork" if self.room <= 0 and stop != kmers.LOOP else _STOPS[stop]
        if is_thin := reason == "low depth":
            k = max(self.k - _K_STEP, self.options.min_k)
        else:
            k = min(max(self.k, self.shared) + _K_STEP, self.options.max_k)
        is_reversed = bool(self.stop) and is_thin != (self.stop == "low depth")
        self.is_done = is_reversed or k == self.k or k <= self.shared
        self.k = self.k if self.is_done else k
        self.stop = reason if self.stop in ("", "low depth") else self.stop


def extend_contigs(
    contigs: Sequences,
    reads: Sequences,
    *,
    k: int = 31,
    min_k: int = 15,
    max_k: int = 79,
    min_depth: int = 2,
    error_rate: float = 0.01,
    max_added: int = 1000,
) -> ExtendedContigs:
    """Extend both ends of each contig for as long as the reads agree on the next base.

    Args:
        contigs: DNA sequences, as a dict by name or as a list, whose names are 0, 1 and so on.
        reads: Reads of either strand, as a dict or a list. K-mers with a letter other than ACGTU
            are ignored.
        k: The k-mer length to start with.
        min_k: The shortest k-mer to try when the depth is too low.
        max_k: The longest k-mer to try at a fork or a loop. Longer repeats stop the extension.
        min_depth: How many more reads must support the next base than any other base.
        error_rate: The per-base error rate of the reads, used to tell errors from real forks.
        max_added: The largest number of bases to add at each end.
    """
    k, min_k = whole_number(k, "k", 4, 255), whole_number(min_k, "min_k", 4, 255)
    max_k = whole_number(max_k, "max_k", 4, 255)
    if not min_k <= k <= max_k:
        raise InputError(f"k is {k}, but must be from min_k to max_k, here {min_k} to {max_k}.")
    if not isinstance(error_rate, numbers.Real) or not 0 <= error_rate < 1:
        raise InputError(f"error_rate must be a share from 0 to below 1, not {error_rate!r:.60}.")
    min_depth = whole_number(min_depth, "min_depth", 1, 10**9)
    max_added = whole_number(max_added, "max_added", 1)
    options = _WalkOptions(k, min_k, max_k, min_depth, float(error_rate), max_added)
    named = _by_name(contigs, "contig")
    index = ReadIndex(list(_by_name(reads, "read").values()), min_k)
    new_end = functools.partial(_ContigEnd, options=options)
    pairs = {name: (new_end(reverse_complement(x)), new_end(x)) for name, x in named.items()}
    ends = [end for pair in pairs.values() for end in pair]
    while ends := [end for end in ends if not end.is_done]:
        for start in range(0, len(ends), _MOST_ENDS):
            _recruit_and_walk(ends[start : start + _MOST_ENDS], index, options)
    return ExtendedContigs(
        {x: reverse_complement(a.added) + named[x] + b.added for x, (a, b) in pairs.items()},
        {x: (len(a.added), len(b.added)) for x, (a, b) in pairs.items()},
        {x: (a.stop, b.stop) for x, (a, b) in pairs.items()},
        {x: (a.k, b.k) for x, (a, b) in pairs.items()},
    )


def _by_name(sequences: Sequences, kind: str) -> Mapping[Any, str]:
    if isinstance(sequences, str | bytes) or not isinstance(sequences, Iterable):
        raise InputError(
            f"The {kind}s must be a dict or a list of sequences, not {sequences!r:.60}. "
            "read_sequences reads them from a file."
        )
    named = sequences if isinstance(sequences, Mapping) else dict(enumerate(sequences))
    for name, sequence in named.items():
        if not isinstance(sequence, str):
            raise InputError(f"The {kind} {name!r} must be text, not {sequence!r:.60}.")
    return named


def _recruit_and_walk(ends: list[_ContigEnd], index: ReadIndex, options: _WalkOptions) -> None:
    windows = [(end.given + end.added)[-options.window :] for end in ends]
    owners, reads = index.matching(windows)
    sizes = np.bincount(owners, index.sizes[reads], len(ends))
    firsts = np.unique((np.cumsum(sizes) - sizes) // _MOST_LETTERS, return_index=True)[1]
    for first, last in zip(firsts, [*firsts[1:], len(ends)], strict=True):
        chosen = slice(*np.searchsorted(owners, [first, last]))
        letters, places = index.letters_of(reads[chosen])
        _walk(ends[first:last], letters, owners[chosen][places] - first, options)


def _walk(ends: list[_ContigEnd], letters: Letters, owners: Indices, options: _WalkOptions) -> None:
    ks, added = np.array([(end.k, len(end.added)) for end in ends]).T
    keys, table = kmers.tabulate(letters, owners, ks, options.min_depth, options.error_rate)
    sequences = [(end.given + end.added).rjust(options.window, "N") for end in ends]
    letters, sizes = encoded(sequences), np.array([len(x) + 1 for x in sequences])
    rows = kmers.rows_of(keys, letters, np.repeat(np.arange(len(ends)), sizes), ks)
    windows = np.cumsum(sizes)[:, None] - 1 + np.arange(-options.window, 0)
    table.seen[np.delete(rows, windows[:, -1])] = True
    reviews = kmers.review(table, rows[windows], letters[windows], ks, added, options.min_depth)
    for end, shared, forks in zip(ends, *reviews, strict=True):
        end.review(int(shared), forks)
    limits = np.array([end.room for end in ends])
    walks = kmers.walk(table, rows[windows[:, -1]], limits, options.min_depth)
    for end, bases, count, stop in zip(ends, *walks, strict=True):
        if end.is_done:
            continue
        if count:  # the reason it stopped is checked again with the reads of the new end
            end.extend("".join("ACGT"[base] for base in bases[:count]))
        else:
            end.retry(stop)
