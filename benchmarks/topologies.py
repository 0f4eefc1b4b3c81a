"""Sampling of trees beside MrBayes. docs/speed.md explains the method."""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import PHYLOJAX, heading, keep_to_cores, show
from fits import save
from workloads import real_paths

import phylojax as pj

MODELS = {
    "ds1": ("JC", "lset nst=1; prset statefreqpr=fixed(equal);"),
    "kobert59": ("GTR+FO+G4", "lset nst=6 rates=gamma;"),
}
MRBAYES = """begin mrbayes;
set autoclose=yes nowarn=yes seed={seed} swapseed={seed};
execute data.nex; {model} prset brlenspr=unconstrained:exp(10);
mcmc ngen=1000000000 nruns=1 samplefreq=100 printfreq=1000000 checkpoint=no;
end;
"""
Frequencies = dict[frozenset[str], float]


def lay_out(name: str, folder: Path) -> None:
    if not (paths := real_paths(name)):
        sys.exit(f"{name} is not under PHYLOJAX_TEST_DATA.")
    save(pj.read_alignment(paths[0]), pj.read_tree(paths[1]), folder)
    pj.write_alignment(pj.read_alignment(folder / "data.fasta"), folder / "data.nex")


def run_for(seconds: float, command: Sequence[str], folder: Path) -> None:
    silent = subprocess.DEVNULL
    with subprocess.Popen(
        command, cwd=folder, stdin=silent, stdout=silent, stderr=silent
    ) as process:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(seconds)
            raise RuntimeError(f"{command} ended early")
        process.kill()


def of_phylojax(name: str, folder: Path, seconds: float, seed: int) -> Frequencies:
    options = f"--model {MODELS[name][0]} --chains 1 --warmup 60 --draws 100000000 --seed {seed}"
    options += " --prior lengths=Exponential(10) --overwrite -o run --checkpoint-every 1"
    options += " --prior shape=Exponential(1)" * ("+G" in MODELS[name][0])
    run_for(seconds, [*PHYLOJAX, "sample", "data.fasta", *options.split()], folder)
    return pj.bayes.TreePosterior.load(folder / "run.npz").split_frequencies


def of_mrbayes(name: str, folder: Path, seconds: float, seed: int) -> Frequencies:
    (folder / "run.nex").write_text("#NEXUS\n" + MRBAYES.format(seed=seed, model=MODELS[name][1]))
    run_for(seconds, ["mb", "run.nex"], folder)
    written = (folder / "data.nex.t").read_text()
    (folder / "whole.t").write_text(written[: written.rindex(";") + 1] + "\nend;\n")
    trees = pj.read_trees(folder / "whole.t")
    found, names = pj.split_frequencies(trees[len(trees) // 4 :]), frozenset(trees[0].names)
    return {names - tips if "t0" in tips else tips: share for tips, share in found.items()}


def sample(name: str, folder: Path, options: argparse.Namespace) -> None:
    def kept(program: str, seconds: float, seed: int) -> Frequencies:
        path = (options.keep or folder) / f"{name}-{program}-{seconds:g}-{seed}.json"
        if not path.exists():
            run = of_mrbayes if program == "MrBayes" else of_phylojax
            found = run(name, folder, seconds, seed).items()
            path.write_text(json.dumps([(sorted(tips), share) for tips, share in found]))
        return {frozenset(tips): share for tips, share in json.loads(path.read_text())}

    seeds, programs = range(1, options.seeds + 1), ("MrBayes", "phylojax")
    runs = {(x, seed): kept(x, options.seconds, seed) for seed in seeds for x in programs}
    reference = kept("phylojax", options.reference_seconds, seed=0)
    for program in programs:
        errors = [
            np.array([own.get(x, 0) - reference.get(x, 0) for x in own | reference])
            for own in (runs[program, seed] for seed in seeds)
        ]
        largest, lengths = [abs(x).max() for x in errors], [np.linalg.norm(x) for x in errors]
        show(name, program, ", ".join(f"{x:.2f}" for x in largest), f"{np.mean(lengths):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help="real DNA sets")
    parser.add_argument("--seconds", type=float, default=120, help="of each sampling run")
    parser.add_argument("--reference-seconds", type=float, default=900)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder that keeps finished sampling runs")
    options = parser.parse_args()
    if not shutil.which("mb"):
        parser.error("the peer is missing: apt-get install mrbayes")
    keep_to_cores()
    os.environ["PHYLOJAX_CACHE"] = ""  # so that every run pays for compiling
    heading("problem", "program", "largest error, by seed", "mean root of summed squares")
    for name in options.problems or MODELS:
        with tempfile.TemporaryDirectory() as temporary:
            lay_out(name, Path(temporary))
            sample(name, Path(temporary), options)


if __name__ == "__main__":
    main()
