"""Time whole fits beside IQ-TREE, codeml and RAxML-NG. docs/speed.md explains the method."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import heading, keep_to_cores, show
from workloads import real_paths

import phylojax as pj

CODEML = """seqfile = data.fasta
treefile = tree.nwk
outfile = out.txt
seqtype = 1
CodonFreq = 2
model = 0
NSsites = 8
ncatG = 10
icode = 0
fix_kappa = 0
kappa = 2
fix_omega = 0
omega = 3
fix_blength = 1
cleandata = 0
method = {method}
"""


def timed(
    command: Sequence[str], folder: Path, repeats: int, cache: bool = False
) -> tuple[float, str]:
    """The least wall time of a whole process, and what it printed.

    Each run pays for compiling. With `cache`, it also fills an empty compilation cache.
    """
    times = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as empty:
            variables = os.environ | {"PHYLOJAX_CACHE": empty if cache else ""}
            started = time.perf_counter()
            run = subprocess.run(
                command, cwd=folder, env=variables, capture_output=True, text=True, check=True
            )
            times.append(time.perf_counter() - started)
    return min(times), run.stdout


def ours(model: str, folder: Path, repeats: int, cache: bool = False) -> tuple[float, float]:
    command = [sys.executable, "-m", "phylojax", "fit", "data.fasta", "--tree", "tree.nwk"]
    seconds, printed = timed([*command, "--model", model, "--json"], folder, repeats, cache)
    return seconds, json.loads(printed)["log_likelihood"]


def iqtree(folder: Path, repeats: int) -> tuple[float, float]:
    options = "-s data.fasta -te tree.nwk -m GTR+FO+G4 -nt 1 -keep-ident -seed 1 -redo"
    seconds, printed = timed(["iqtree2", *options.split()], folder, repeats)
    return seconds, float(re.findall(r"BEST SCORE FOUND : (\S+)", printed)[0])


def raxml_ng(program: str, folder: Path, repeats: int) -> tuple[float, float]:
    options = "--evaluate --msa data.fasta --tree tree.nwk --model GTR+FO+G4 --threads 1 --redo"
    seconds, printed = timed([program, *options.split(), "--seed", "1"], folder, repeats)
    return seconds, float(re.findall(r"Final LogLikelihood: (\S+)", printed)[0])


def codeml(folder: Path, method: int) -> tuple[float, float]:
    (folder / "codeml.ctl").write_text(CODEML.format(method=method))
    seconds, _ = timed(["codeml", "codeml.ctl"], folder, 1)
    return seconds, float(re.findall(r"lnL\(.*\):\s*(\S+)", (folder / "out.txt").read_text())[0])


def save(alignment: pj.Alignment, tree: pj.Tree, folder: Path) -> None:
    """With plain names, which every program takes."""
    rows, names = alignment.to_dict(), [f"t{k}" for k in range(len(tree.names))]
    renamed = {new: rows[old] for new, old in zip(names, tree.names, strict=True)}
    pj.write_alignment(pj.Alignment(renamed, alignment.alphabet), folder / "data.fasta")
    pj.write_tree(pj.Tree(names, tree.parents, tree.lengths), folder / "tree.nwk")


def simulated_codons() -> tuple[pj.Alignment, pj.Tree]:
    """25 taxa and 300 codons under M8. The tree is unrooted."""
    rng = np.random.default_rng(0)
    clades = [f"t{k}" for k in range(25)]

    def joined(count: int) -> str:
        taken = (clades.pop(rng.integers(len(clades))) for _ in range(count))
        return f"({','.join(f'{x}:{rng.exponential(0.12) + 0.005:.4f}' for x in taken)})"

    while len(clades) > 3:
        clades.append(joined(2))
    tree = pj.parse_newick(joined(3))
    model = pj.M8(pj.GY94(3.0, frequencies=rng.dirichlet([20] * 61)), p=0.4, q=1.5)
    return pj.simulate(tree, model, 300, seed=0).alignment, tree


def first_result(names: Sequence[str], program: str, repeats: int) -> None:
    """How long a new user waits for a small fit, and how much of that is importing JAX."""
    heading("problem", "phylojax s", "import jax s", "RAxML-NG s", "phylojax lnL", "RAxML-NG lnL")
    for name in names:
        if not (paths := real_paths(name)):
            print(f"{name} is not under PHYLOJAX_TEST_DATA.", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory() as temporary, warnings.catch_warnings(action="ignore"):
            folder = Path(temporary)
            save(pj.read_alignment(paths[0]), pj.read_tree(paths[1]), folder)
            own = ours("GTR+FO+G4", folder, repeats, cache=True)
            importing, _ = timed([sys.executable, "-c", "import jax"], folder, repeats)
            peer = raxml_ng(program, folder, repeats)
        times = (f"{seconds:.2f}" for seconds in (own[0], importing, peer[0]))
        show(name, *times, f"{own[1]:.3f}", f"{peer[1]:.3f}")


def whole_fits(names: Sequence[str], repeats: int) -> None:
    heading("problem", "peer", "peer s", "phylojax s", "ratio", "lnL above peer")
    for name in names:
        with tempfile.TemporaryDirectory() as temporary, warnings.catch_warnings(action="ignore"):
            folder = Path(temporary)
            if name == "M8":
                save(*simulated_codons(), folder)
                own = ours("M8", folder, repeats)
                peers = {f"codeml, method {k}": codeml(folder, k) for k in (0, 1)}
            elif paths := real_paths(name):
                save(pj.read_alignment(paths[0]), pj.read_tree(paths[1]), folder)
                own = ours("GTR+FO+G4", folder, repeats)
                peers = {"IQ-TREE": iqtree(folder, repeats)}
            else:
                print(f"{name} is not under PHYLOJAX_TEST_DATA.", file=sys.stderr)
                continue
        for peer, (seconds, value) in peers.items():
            times = f"{seconds:.1f}", f"{own[0]:.1f}", f"{seconds / own[0]:.1f}x"
            show(name, peer, *times, f"{own[1] - value:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help="real DNA sets, or M8")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--first-result",
        action="store_true",
        help="small fits with an empty cache, beside the RAxML-NG that the variable RAXML_NG names",
    )
    options = parser.parse_args()
    keep_to_cores()
    if options.first_result:
        if not (program := shutil.which(os.environ.get("RAXML_NG", "raxml-ng"))):
            parser.error("the peer is missing: set RAXML_NG to the path of raxml-ng")
        names = options.problems or ["kobert354", "kobert59"]
        first_result(names, os.path.abspath(program), options.repeats)
    else:
        if not shutil.which("iqtree2") or not shutil.which("codeml"):
            parser.error("the peers are missing: apt-get install iqtree paml")
        names = options.problems or ["dengue352", "kobert404", "kobert128", "M8"]
        whole_fits(names, options.repeats)


if __name__ == "__main__":
    main()
