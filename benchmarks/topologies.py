"""MCMC on trees beside MrBayes, and variational inference. See docs/speed.md."""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import PHYLOJAX, heading, keep_to_cores, measured, shared, show

import phylojax as pj

WITH_LONG_RUNS = "DS1", "DS2", "DS3", "DS4"
MODEL = "--model JC --prior lengths=Exponential(10)"
# MrBayes drops whatever follows `execute` on its line.
MRBAYES = """begin mrbayes;
set autoclose=yes nowarn=yes seed={seed} swapseed={seed};
execute data.nex;
lset nst=1; prset statefreqpr=fixed(equal) brlenspr=unconstrained:exp(10);
mcmc ngen=1000000000 nruns=1 samplefreq=100 printfreq=1000000 checkpoint=no;
end;
"""
Frequencies = dict[frozenset[str], float]


def lay_out(name: str, folder: Path) -> list[str]:
    """Write the alignment with plain names, and return its own."""
    rows = pj.read_alignment(shared(f"data/ds/{name}.fasta")).to_dict()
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


def of_phylojax(folder: Path, seconds: float, seed: int) -> Frequencies:
    options = f"{MODEL} --chains 1 --warmup 60 --draws 10000000 --seed {seed}"
    options += " --overwrite -o run --checkpoint-every 1"
    run_for(seconds, [*PHYLOJAX, "sample", "data.fasta", *options.split()], folder)
    return pj.bayes.TreePosterior.load(folder / "run.npz").split_frequencies


def of_mrbayes(folder: Path, seconds: float, seed: int) -> Frequencies:
    (folder / "run.nex").write_text("#NEXUS\n" + MRBAYES.format(seed=seed))
    run_for(seconds, ["mb", "run.nex"], folder)
    written = (folder / "data.nex.t").read_text()
    (folder / "whole.t").write_text(written[: written.rindex(";") + 1] + "\nend;\n")
    trees = pj.read_trees(folder / "whole.t")
    return without_first(pj.split_frequencies(trees[len(trees) // 4 :]), len(trees[0].names))


def variational(name: str, names: list[str], folder: Path, options: argparse.Namespace) -> None:
    known = json.loads(shared("reference/marginal_likelihoods.json").read_text())[name]["log"]
    flags = f"sample data.fasta --method vi {MODEL} --json --quiet"
    for seed in range(1, options.seeds + 1):
        run = measured([*PHYLOJAX, *flags.split(), f"--seed={seed}"], folder)
        found, largest = json.loads(run.printed), ""
        if name in WITH_LONG_RUNS:
            own = {frozenset(x["taxa"]): x["frequency"] for x in found["splits"]}
            largest = f"{abs(errors_of(own, of_long_runs(name, names))).max():.3f}"
        log, error = found["marginal_likelihood"].values()
        figures = (f"{x:.2f}" for x in (known, log, error, found["pareto_k"]))
        sizes = f"{run.cpu_seconds:.0f}", f"{run.megabytes:.0f}"
        show(name, str(seed), *figures, largest, str(found["converged"]), *sizes)


def chains(name: str, names: list[str], folder: Path, options: argparse.Namespace) -> None:
    reference = of_long_runs(name, names)
    for program, run in ("MrBayes", of_mrbayes), ("phylojax", of_phylojax):
        found = (run(folder, options.seconds, seed) for seed in range(1, options.seeds + 1))
        errors = [errors_of(own, reference) for own in found]
        largest, lengths = [abs(x).max() for x in errors], [np.linalg.norm(x) for x in errors]
        show(name, program, ", ".join(f"{x:.3f}" for x in largest), f"{np.mean(lengths):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help="DS1 to DS4, or with --vi to DS8")
    parser.add_argument("--vi", action="store_true", help="variational inference, on DS1 to DS8")
    parser.add_argument("--seconds", type=float, default=120, help="of each sampling run")
    parser.add_argument("--seeds", type=int, default=3)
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
    every = [f"DS{k}" for k in range(1, 9)] if options.vi else WITH_LONG_RUNS
    for name in options.problems or every:
        with tempfile.TemporaryDirectory() as temporary:
            names = lay_out(name, Path(temporary))
            (variational if options.vi else chains)(name, names, Path(temporary), options)


if __name__ == "__main__":
    main()
