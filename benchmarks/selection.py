"""Tests of selection beside HyPhy, as whole processes. docs/speed.md explains the method."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from common import heading, keep_to_cores, show
from fits import save, timed
from workloads import real_paths

import phylojax as pj

GENES = Path(__file__).parents[1] / "tests/support/data/selection"
HYPHY = ["/usr/lib/hyphy/bin/hyphy-avx", "CPU=1", "LIBPATH=/usr/share/hyphy"]
ANALYSES = Path("/usr/share/hyphy/TemplateBatchFiles/SelectionAnalyses")
TESTS = "FEL", "MEME", "BUSTED", "aBSREL", "RELAX"
ALTERNATIVES = "Unconstrained model", "Full adaptive model", "RELAX alternative"
ENVELOPE = slice(840, 2319)  # dengue's gene E


def gene(name: str) -> tuple[pj.Alignment, pj.Tree]:
    if name != "dengue":
        return pj.read_alignment(GENES / f"{name}.fasta", "codon"), pj.read_tree(
            GENES / f"{name}.nwk"
        )
    if (paths := real_paths("dengue352")) is None:
        sys.exit("dengue needs PHYLOJAX_TEST_DATA.")
    alignment, tree = (
        pj.Alignment(pj.read_alignment(paths[0]).select(sites=ENVELOPE).to_dict(), "codon"),
        pj.read_tree(paths[1]),
    )
    sequences = alignment.to_dict()
    distinct = list({sequences[name]: name for name in reversed(tree.names)}.values())
    taxa = [distinct[k] for k in np.linspace(0, len(distinct) - 1, 100).astype(int)]
    return alignment.select(taxa), tree.select(taxa).unroot()


def agreement(test: str, ours: Any, theirs: Any) -> str:
    if test in ("FEL", "MEME"):
        p_values = np.array(theirs["MLE"]["content"]["0"])[:, 4 if test == "FEL" else 6]
        is_near = abs(p_values - [site["p_value"] for site in ours["sites"]]) <= 0.05
        return f"{is_near.mean():.1%} of p-values"
    (best,) = (
        fit["Log Likelihood"] for name, fit in theirs["fits"].items() if name in ALTERNATIVES
    )
    return f"{ours['log_likelihood'] - best:+.3f} log units"


def compare(name: str, test: str, patience: float | None) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder, (alignment, tree) = Path(temporary), gene(name)
        save(alignment, tree, folder)
        if test == "RELAX":
            marked = pj.Tree([f"t{k}" for k in range(len(tree.names))], tree.parents).with_marks(
                tree.marks
            )
            (folder / "tree.nwk").write_text(marked.newick().replace(" #1", "{Test}"))
        command = [
            sys.executable,
            "-m",
            "phylojax",
            "selection",
            "data.fasta",
            "--tree",
            "tree.nwk",
        ]
        seconds, printed = timed([*command, "--test", test, "--json"], folder, 1, cache=True)
        command = [
            *HYPHY,
            f"{ANALYSES}/{test}.bf",
            "--alignment",
            "data.fasta",
            "--tree",
            "tree.nwk",
        ]
        command += ["--output", str(folder / "out.json")]
        command += ["--test", "Test", "--models", "Minimal"] if test == "RELAX" else []
        try:
            limit = ["timeout", f"{patience * seconds:.0f}"] if patience else []
            theirs, _ = timed([*limit, *command], folder, 1)
        except subprocess.CalledProcessError as error:
            if error.returncode != 124 or not patience:
                raise
            cells = f">{patience * seconds:.0f}", f">{patience:g}x", ""
        else:
            results = json.loads(printed), json.loads((folder / "out.json").read_text())
            cells = f"{theirs:.0f}", f"{theirs / seconds:.1f}x", agreement(test, *results)
        show(f"{name}, {test}", f"{seconds:.1f}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--genes", nargs="+", default=["lysin"], help="hiv_env lysin lysozyme dengue"
    )
    parser.add_argument("--tests", nargs="+", default=TESTS, choices=TESTS)
    parser.add_argument("--patience", type=float, help="stop HyPhy after this many times our time")
    options = parser.parse_args()
    keep_to_cores()
    heading("gene and test", "ours s", "HyPhy s", "ratio", "agreement")
    for name in options.genes:
        for test in options.tests:
            compare(name, test, options.patience)


if __name__ == "__main__":
    main()
