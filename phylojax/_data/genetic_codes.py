"""The NCBI genetic codes, and the stop codons that betray a wrong code or reading frame."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8

from phylojax._util.errors import InputError

CODONS = tuple("".join(bases) for bases in itertools.product("ACGT", repeat=3))
STOP = "*"

_STANDARD = "KNKNTTTTRSRSIIMIQHQHPPPPRRRRLLLLEDEDAAAAGGGGVVVV*Y*YSSSS*CWCLFLF"
_DIFFERENCES = {
    1: "",
    2: "AGA* AGG* ATAM TGAW",
    3: "ATAM CTAT CTCT CTGT CTTT TGAW",
    4: "TGAW",
    5: "AGAS AGGS ATAM TGAW",
    6: "TAAQ TAGQ",
    9: "AAAN AGAS AGGS TGAW",
    10: "TGAC",
    11: "",
    12: "CTGS",
    13: "AGAG AGGG ATAM TGAW",
    14: "AAAN AGAS AGGS TAAY TGAW",
    15: "TAGQ",
    16: "TAGL",
    21: "AAAN AGAS AGGS ATAM TGAW",
    22: "TAGL TCA*",
    23: "TTA*",
    24: "AGAS AGGK TGAW",
    25: "TGAG",
    26: "CTGA",
    27: "TAAQ TAGQ TGAW",
    28: "TAAQ TAGQ TGAW",
    29: "TAAY TAGY",
    30: "TAAE TAGE",
    31: "TAAE TAGE TGAW",
    32: "TAGW",
    33: "AGAS AGGK TAAY TGAW",
}


def translation(genetic_code: int) -> dict[str, str]:
    """The amino acid of each codon, or `STOP`, in alphabetical order of the codons."""
    if genetic_code not in _DIFFERENCES:
        raise InputError(
            f"There is no genetic code {genetic_code!r}. Give the number of an NCBI table: "
            f"{', '.join(map(str, _DIFFERENCES))}."
        )
    changes = {entry[:3]: entry[3] for entry in _DIFFERENCES[genetic_code].split()}
    return dict(zip(CODONS, _STANDARD, strict=True)) | changes


# Shares of all codons. About 4% are stops out of frame, and 2% under the wrong code.
_SUSPICIOUS, _HOPELESS = 0.004, 0.02
_MOST_LEFT = 0.2  # the share of the stops that a frame or code which fits may leave
_MOST_SEQUENCES = 200
_UNKNOWN = len(CODONS)  # a codon with a gap or an ambiguity
# The commoner tables first. Those with no stop codon at all would fit anything.
_CODES = 1, 2, 5, 4, 9, 13, 3, 14, 21, 24, 25, 10, 6, 15, 16, 22, 23, 29, 30, 32, 33
_COMMON_CODES = 4
_RARE_CODE = 5  # the cost of a remedy that needs one of the others
_BASES = np.full(256, 4, np.uint8)
_BASES[list(b"ACGTUacgtu")] = [0, 1, 2, 3, 3] * 2

Bases = UInt8[np.ndarray, "taxon base"]  # A, C, G and T as 0 to 3, and anything else as 4


class _Remedy(NamedTuple):
    """Another reading frame or code for the sequences. The likeliest sorts first."""

    cost: int  # how unlikely the mistake is: a rare code or the other strand costs more
    rank: int  # the code's place among the common ones
    stops: int
    advice: str


def check_reading_frame(sequences: Iterable[str], genetic_code: int) -> None:
    """Refuse sequences that have stop codons all through them, and say what would fit."""
    rows = list(sequences)
    rows = rows[:: 1 + len(rows) // _MOST_SEQUENCES]
    bases = _BASES[np.frombuffer("".join(rows).encode(), np.uint8)].reshape(len(rows), -1)
    codons = _codons(bases)
    stops = _inner_stops(codons, genetic_code)
    count, share = int(stops.sum()), stops.sum() / max(1, (codons != _UNKNOWN).sum())
    if share < _SUSPICIOUS or stops.any(axis=1).mean() <= 0.5 or stops.any(axis=0).sum() < 2:
        return
    remedies = [x for x in _remedies(bases, genetic_code) if x.stops <= _MOST_LEFT * count]
    if not remedies and share < _HOPELESS:
        return
    advice = "No other reading frame or code fits either: look for frameshifts and introns."
    if remedies:
        advice = min(remedies).advice
        if min(remedies).cost >= _RARE_CODE:  # such codes have few stops, so they fit much else
            advice += " That code is rare, so look for frameshifts and introns first."
    raise InputError(
        f"Under genetic code {genetic_code}, {share:.1%} of the codons are stops inside the "
        f"sequences. {advice} If the stops are real, as in pseudogenes, replace them with NNN."
    )


def _codons(bases: Bases) -> UInt8[np.ndarray, "taxon codon"]:
    triples = bases[:, : bases.shape[1] // 3 * 3].reshape(len(bases), bases.shape[1] // 3, 3)
    numbers = 16 * triples[..., 0] + 4 * triples[..., 1] + triples[..., 2]
    return np.where((triples == 4).any(axis=2), _UNKNOWN, numbers)


def _inner_stops(
    codons: UInt8[np.ndarray, "taxon codon"], genetic_code: int
) -> Bool[np.ndarray, "taxon codon"]:
    """The stop codons that neither end a sequence nor come just before a start codon."""
    is_stop = np.array([*(acid == STOP for acid in translation(genetic_code).values()), False])
    following = np.pad(codons, ((0, 0), (0, 1)), constant_values=_UNKNOWN)[:, 1:]
    goes_on = np.logical_or.accumulate(following[:, ::-1] != _UNKNOWN, axis=1)[:, ::-1]
    return is_stop[codons] & goes_on & (following != CODONS.index("ATG"))


def _remedies(bases: Bases, genetic_code: int) -> Iterator[_Remedy]:
    """A remedy for each reading frame under each genetic code."""
    frames = [(_codons(shifted), frame) for shifted, frame in _frames(bases)]
    for rank, code in enumerate(dict.fromkeys([genetic_code, *_CODES])):
        other_code = f"genetic code {code} (--genetic-code {code} in a shell)" if rank else ""
        for number, (codons, frame) in enumerate(frames):
            changes = [change for change in (other_code, frame) if change]
            cost = 0 if number == 0 else 2 if number < 3 else 3
            cost += 0 if rank == 0 else 2 if code in _CODES[:_COMMON_CODES] else _RARE_CODE
            stops = int(_inner_stops(codons, code).sum())
            yield _Remedy(cost, rank, stops, f"They fit {', with '.join(changes)}.")


def _frames(bases: Bases) -> Iterator[tuple[Bases, str]]:
    """The six reading frames, from the given one on, each with its description."""
    yield bases, ""
    yield bases[:, 1:], "the reading frame that starts at base 2: remove the first column"
    yield bases[:, 2:], "the reading frame that starts at base 3: remove the first two columns"
    other_strand = np.where(bases < 4, 3 - bases, 4)[:, ::-1]
    for start in range(3):
        yield other_strand[:, start:], f"the reverse complement, from its base {start + 1}"
