"""Time Smith-Waterman scores beside parasail and Biopython, on one core; and their memory."""

import ctypes
import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import parasail
from Bio import Align
from Bio.Align import substitution_matrices
from common import heading, keep_to_cores, show
from measure import peak_megabytes

import phylojax as pj

PAIRS, BIOPYTHON_PAIRS, ROUNDS = 10_000, 500, 3
M_MMAP_THRESHOLD = -3
MODES = "sw_striped_8", "sw_striped_16", "sw_striped_sat", "sw_scan_16"
HEADINGS = "pairs", "phylojax", "first call", "parasail", "its mode", "ratio", "Biopython", "ratio"


def make_pairs(letters: str, are_related: bool) -> tuple[list[str], list[str]]:
    """A related target holds as much of its query as fits, with a tenth of the letters redrawn."""
    random, table, queries, targets = np.random.default_rng(0), np.array(list(letters)), [], []
    for _ in range(PAIRS):
        a, b = (random.choice(table, random.integers(*x)) for x in ((150, 301), (100, 1001)))
        if are_related:
            size = min(len(a), len(b))
            b[-size:] = np.where(random.random(size) < 0.1, b[-size:], a[:size])
        queries.append("".join(a))
        targets.append("".join(b))
    return queries, targets


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    started, found = time.perf_counter(), call()
    return time.perf_counter() - started, found


def compare(
    title: str, scoring: pj.dp.Scoring, matrix: Any, pairs: tuple[list[str], list[str]]
) -> None:
    gaps, both = (int(scoring.gap_open), int(scoring.gap_extend)), list(zip(*pairs, strict=True))
    aligner = Align.PairwiseAligner(
        mode="local", open_gap_score=-gaps[0], extend_gap_score=-gaps[1]
    )
    aligner.substitution_matrix = substitution_matrices.Array(
        scoring.letters, 2, np.array(scoring.matrix)
    )

    def peer(mode: str) -> list[int]:
        function = getattr(parasail, mode)
        return [function(a, b, *gaps, matrix).score for a, b in both]

    calls: dict[str, Callable[[], Any]] = {
        "phylojax": lambda: pj.dp.alignment_scores(*pairs, scoring, mode="local"),
        "Biopython": lambda: [aligner.score(a, b) for a, b in both[:BIOPYTHON_PAIRS]],
        **{mode: functools.partial(peer, mode) for mode in MODES},
    }
    (first, expected), cells = (
        timed(calls["phylojax"]),
        np.cumsum([len(a) * len(b) for a, b in both]),
    )
    speeds = dict.fromkeys(calls, 0.0)
    for name, call in list(calls.items()) * ROUNDS:
        seconds, found = timed(call)
        if np.array_equal(found, expected[: len(found)]):
            speeds[name] = max(speeds[name], cells[len(found) - 1] / seconds / 1e9)
        elif name != "sw_striped_8":  # which gives up at a score that does not fit
            raise RuntimeError(f"{name} gives other scores")
    ours, mode = speeds["phylojax"], max(MODES, key=speeds.__getitem__)
    peers = [f"{speeds[mode]:.2f}", mode, f"{ours / speeds[mode]:.2f}x"]
    peers += [f"{speeds['Biopython']:.2f}", f"{ours / speeds['Biopython']:.1f}x"]
    show(title, f"{ours:.2f}", f"{first:.1f} s", *peers)


def main() -> None:
    keep_to_cores()
    print(f"Billions of cell updates a second, on {PAIRS} pairs of 150-300 by 100-1,000 letters")
    heading(*HEADINGS)
    dna = pj.dp.Scoring.dna(), parasail.matrix_create("ACGT", 2, -3)
    compare("random DNA", *dna, make_pairs("ACGT", False))
    compare("related DNA", *dna, make_pairs("ACGT", True))
    protein = pj.dp.Scoring.blosum62(), parasail.blosum62
    compare("random protein", *protein, make_pairs("ARNDCQEGHILKMFPSTWYV", False))
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**16)  # so that freed buffers leave the process
    for length in 2000, 4000, 8000:
        pairs = ["AC" * (length // 2)] * 64, "AG" * (length // 2)
        call = functools.partial(pj.dp.alignment_scores, *pairs, mode="local")
        call()
        print(f"64 pairs of {length} by {length} letters: {peak_megabytes(call):.1f} MB")


if __name__ == "__main__":
    main()
