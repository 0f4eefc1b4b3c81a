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
from common import PHYLOJAX, heading, keep_to_cores, measured, show

import phylojax as pj

MODELS = {
    **dict.fromkeys(
        ["DS1", "DS2", "DS3", "DS4"], ("JC", "lset nst=1; prset statefreqpr=fixed(equal);")
    ),
    "kobert59": ("GTR+FO+G4", "lset nst=6 rates=gamma;"),
}
# MrBayes drops whatever follows `execute` on its line.
MRBAYES = """begin mrbayes;
set autoclose=yes nowarn=yes seed={seed} swapseed={seed};
execute data.nex;
{model} prset brlenspr=unconstrained:exp(10);
mcmc ngen=1000000000 nruns=1 samplefreq=100 printfreq=1000000 checkpoint=no;
end;
"""
Frequencies = dict[frozenset[str], float]


def shared(name: str) -> Path:
    if not (path := Path(os.environ.get("PHYLOJAX_TEST_DATA", ""), name).resolve()).exists():
        sys.exit(f"{name} is not under PHYLOJAX_TEST_DATA.")
    return path


def lay_out(name: str, folder: Path) -> list[str]:
    """Write the alignment with plain names, and return its own."""
    path = shared(f"data/ds/{name}.fasta" if name[:2] == "DS" else f"data/{name}/alignment.fasta")
    rows = pj.read_alignment(path).to_dict()
    renamed = pj.Alignment({f"t{k}": row for k, row in enumerate(rows.values())})
    for ending in "fasta", "nex":
        pj.write_alignment(renamed, folder / f"data.{ending}")
    return list(rows)


def without_first(found: Frequencies, count: int) -> Frequencies:
    names = frozenset(f"t{k}" for k in range(count))
    return {names - tips if "t0" in tips else tips: share for tips, share in found.items()}


def of_long_runs(name: str, names: list[str]) -> Frequencies:
    """The means of ten published runs of MrBayes."""
    rows = (
        x.split("\t") for x in shared(f"data/ds/{name}.splits.tsv").read_text().splitlines()[1:]
    )
    found = {
        frozenset(f"t{names.index(x)}" for x in tips.split(",")): float(p) for p, _, tips in rows
    }
    return without_first(found, len(names))


def errors_of(own: Frequencies, reference: Frequencies) -> np.ndarray:
    return np.array([own.get(x, 0) - reference.get(x, 0) for x in own | reference])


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
    return without_first(pj.split_frequencies(trees[len(trees) // 4 :]), len(trees[0].names))


def variational(name: str, names: list[str], folder: Path, options: argparse.Namespace) -> None:
    known = json.loads(shared("reference/marginal_likelihoods.json").read_text())[name]["log"]
    flags = (
        "sample data.fasta --method vi --model JC --prior lengths=Exponential(10) --json --quiet"
    )
    for seed in range(1, options.seeds + 1):
        run = measured([*PHYLOJAX, *flags.split(), f"--seed={seed}"], folder)
        found, largest = json.loads(run.printed), ""
        if name in MODELS:
            own = {frozenset(x["taxa"]): x["frequency"] for x in found["splits"]}
            largest = f"{abs(errors_of(own, of_long_runs(name, names))).max():.3f}"
        log, error = found["marginal_likelihood"].values()
        figures = (f"{x:.2f}" for x in (known, log, error, found["pareto_k"]))
        sizes = f"{run.cpu_seconds:.0f}", f"{run.megabytes:.0f}"
        show(name, str(seed), *figures, largest, str(found["converged"]), *sizes)


def chains(name: str, names: list[str], folder: Path, options: argparse.Namespace) -> None:
    def kept(program: str, seconds: float, seed: int) -> Frequencies:
        path = (options.keep or folder) / f"{name}-{program}-{seconds:g}-{seed}.json"
        if not path.exists():
            run = of_mrbayes if program == "MrBayes" else of_phylojax
            found = run(name, folder, seconds, seed).items()
            path.write_text(json.dumps([(sorted(tips), share) for tips, share in found]))
        return {frozenset(tips): share for tips, share in json.loads(path.read_text())}

    seeds, programs = range(1, options.seeds + 1), ("MrBayes", "phylojax")
    runs = {(x, seed): kept(x, options.seconds, seed) for seed in seeds for x in programs}
    if name[:2] == "DS":
        reference = of_long_runs(name, names)
    else:
        reference = kept("phylojax", options.reference_seconds, seed=0)
    for program in programs:
        errors = [errors_of(runs[program, seed], reference) for seed in seeds]
        largest, lengths = [abs(x).max() for x in errors], [np.linalg.norm(x) for x in errors]
        show(name, program, ", ".join(f"{x:.2f}" for x in largest), f"{np.mean(lengths):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help="DS1 to DS8, or kobert59")
    parser.add_argument("--vi", action="store_true", help="variational inference, on DS1 to DS8")
    parser.add_argument("--seconds", type=float, default=120, help="of each sampling run")
    parser.add_argument("--reference-seconds", type=float, default=900)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="a folder that keeps finished sampling runs")
    options = parser.parse_args()
    if not options.vi and not shutil.which("mb"):
        parser.error("the peer is missing: apt-get install mrbayes")
    keep_to_cores()
    os.environ["PHYLOJAX_CACHE"] = ""  # so that every run pays for compiling
    if options.vi:
        columns = "published", "ours", "its error", "Pareto k", "split error", "converged"
        heading("problem", "seed", *columns, "s", "MiB")
    else:
        heading("problem", "program", "largest error, by seed", "mean root of summed squares")
    for name in options.problems or ([f"DS{k}" for k in range(1, 9)] if options.vi else MODELS):
        with tempfile.TemporaryDirectory() as temporary:
            names = lay_out(name, Path(temporary))
            (variational if options.vi else chains)(name, names, Path(temporary), options)


if __name__ == "__main__":
    main()
