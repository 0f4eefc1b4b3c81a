"""Times the readers beside Biopython's, and shows how time and memory grow with the input."""

import argparse
import functools
import math
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from Bio import AlignIO, Phylo

import phylojax as pj

# The format, and Biopython's name for it.
ALIGNMENTS = {
    "fasta": "fasta",
    "fasta, wrapped": "fasta",
    "phylip": "phylip-relaxed",
    "nexus": "nexus",
    "clustal": "clustal",
    "stockholm": "stockholm",
}


def write_alignment(path: Path, form: str, taxa: int) -> None:
    letters = np.frombuffer(b"ACGT-", np.uint8)[
        np.random.default_rng(0).integers(0, 5, (taxa, 10**4))
    ]
    rows = {f"taxon_{k}": row.tobytes().decode() for k, row in enumerate(letters)}
    if form == "fasta, wrapped":
        lines = (
            [f">{k}", *(x[at : at + 60] for at in range(0, len(x), 60))] for k, x in rows.items()
        )
        path.write_text("".join("\n".join(entry) + "\n" for entry in lines))
    else:
        pj.write_alignment(pj.Alignment(rows), path, format=form, overwrite=True)


def write_tree(path: Path, tips: int) -> None:
    """Write a balanced tree with a length on every branch, and support on the inner ones."""
    rng = np.random.default_rng(0)
    nodes = [f"taxon_{k}" for k in range(tips)]
    while len(nodes) > 1:
        ends = [
            f"{node}:{length:.8f}" for node, length in zip(nodes, rng.random(tips), strict=False)
        ]
        pairs = [f"({a},{b})95" for a, b in zip(ends[::2], ends[1::2], strict=False)]
        nodes = pairs + nodes[2 * len(pairs) :]
    path.write_text(nodes[0] + ";\n")


def best_seconds(*calls: Callable[[], object]) -> list[float]:
    """The least time of each call, over interleaved rounds: two, or as many as take 5 s."""
    best, rounds, deadline = [math.inf] * len(calls), 0, time.perf_counter() + 5
    while (rounds := rounds + 1) <= 2 or time.perf_counter() < deadline:
        for k, call in enumerate(calls):
            start = time.perf_counter()
            call()
            best[k] = min(best[k], time.perf_counter() - start)
    return best


def peak_megabytes(call: Callable[[], object]) -> float:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def report(name: str, folder: Path, read: Callable, peer: Callable[[], object]) -> None:
    large, small = (functools.partial(read, folder / size) for size in ("large", "small"))
    seconds, tenth, theirs = best_seconds(large, small, peer)
    memory = peak_megabytes(large)
    print(
        f"| {name} | {seconds:.2f} s | {theirs:.2f} s | {theirs / seconds:.1f}x | {memory:.0f} MB "
        f"| {seconds / tenth:.1f}x | {memory / peak_megabytes(small):.1f}x |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=[*ALIGNMENTS, "newick"])
    print(
        "| File | phylojax | Biopython | Ratio | Memory | Time over a tenth's | Memory likewise |"
    )
    with tempfile.TemporaryDirectory() as name:
        large, small = Path(name, "large"), Path(name, "small")
        for form in parser.parse_args().formats:
            if form == "newick":
                write_tree(large, 100_000)
                write_tree(small, 10_000)
                report(form, Path(name), pj.read_tree, lambda: Phylo.read(large, "newick"))
            else:
                write_alignment(large, form, 5000)
                write_alignment(small, form, 500)
                peer = functools.partial(AlignIO.read, large, ALIGNMENTS[form])
                report(form, Path(name), pj.read_alignment, peer)


if __name__ == "__main__":
    main()
