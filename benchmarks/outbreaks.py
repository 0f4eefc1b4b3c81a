"""Dating without a tree, beside BEAST and Delphy. docs/speed.md explains the method.

Delphy has no package. Set DELPHY to its program.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import beast
import jax
import numpy as np
import numpyro
from bayes import data_of
from common import PHYLOJAX, heading, keep_to_cores, measured, shared, show
from numpyro.distributions import LogNormal

import phylojax as pj
from phylojax._util import distributed
from phylojax.bayes._inference.posterior import estimate

# Our flags, and Delphy's. The skygrid is that of Delphy's authors, with its smoothness held.
OUTBREAKS = {
    "sarscov2_757": ("--tree-prior exponential", "--v0-pop-model exponential"),
    "ebola1610": (
        "--tree-prior skygrid --epochs 25 --cutoff 2 --prior population_step=0.283",
        "--v0-pop-model skygrid --v0-skygrid-num-parameters 25 --v0-skygrid-cutoff 2 "
        "--v0-skygrid-prior-double-half-time 0.5 --v0-skygrid-disable-low-pop-barrier",
    ),
}
COMPARED = {"clock_rate": "clock.rate", "tree_length": "treeLength", "root_date": "age(root)"}


def ours(name: str, *flags: str) -> tuple[Any, dict[str, Any]]:
    folder = shared(f"data/{name}")
    alignment = next(folder.glob("alignment.fasta*")).name
    run = measured([*PHYLOJAX, "date", alignment, "--dates", "dates.tsv", "--json", *flags], folder)
    return run, json.loads(run.printed)


def influenza(options: argparse.Namespace) -> None:
    if not beast.is_installed():
        sys.exit("BEAST is missing: apt-get install beast-mcmc")
    peer = beast.run(beast.analysis(*data_of("fluA"), options.states, sample_topology=True))
    # Both sides count their log-densities. BEAST's numbered nodes stand for no one clade.
    columns = (x for name, x in peer.columns.items() if not name.isdigit() and name != "state")
    ess = min(estimate(x[None, len(x) // 10 :], is_chain=True).ess for x in columns)
    priors = [f"--prior={parameter}={prior}" for parameter, prior in beast.PRIORS.items()]
    run, found = ours("fluA", "--gamma-medians", *priors)
    ratio = found["min_ess"] / run.cpu_seconds / (ess / peer.seconds)
    heading("fluA", "BEAST s", "its ESS", "phylojax s", "its ESS", "ESS/s ratio")
    figures = peer.seconds, ess, run.cpu_seconds, found["min_ess"], ratio
    show("no tree", *(f"{x:.0f}" for x in figures))


def delphy(name: str, steps: int) -> tuple[float, dict[str, np.ndarray]]:
    """Its CPU seconds, and its log without the first tenth."""
    folder = shared(f"data/{name}")
    rows = pj.read_alignment(folder / "alignment.fasta.gz").to_dict()
    dates = dict(line.split("\t") for line in (folder / "dates.tsv").read_text().splitlines())
    with tempfile.TemporaryDirectory() as temporary:
        entries = (f">t{k}|{dates[taxon]}\n{row}\n" for k, (taxon, row) in enumerate(rows.items()))
        Path(temporary, "data.fasta").write_text("".join(entries))
        given = f"--v0-in-fasta data.fasta --v0-threads 1 --v0-seed 1 --v0-steps {steps}"
        given += f" --v0-log-every {steps // 3000} --v0-out-log-file log {OUTBREAKS[name][1]}"
        run = measured([os.environ["DELPHY"], *given.split()], temporary)
        lines = Path(temporary, "log").read_text().splitlines()
    header, *table = (line.split() for line in lines if not line.startswith("#"))
    return run.cpu_seconds, dict(zip(header, np.array(table[300:], float).T, strict=False))


def genomes(options: argparse.Namespace) -> None:
    for name in options.outbreaks:
        flags = "--model HKY+FO --target-ess 200 " + OUTBREAKS[name][0]
        run, found = ours(name, *flags.split())
        print(f"\n{run.seconds:.0f} s, {run.cpu_seconds:.0f} CPU s, {run.megabytes:.0f} MiB.")
        print(*found["problems"] or ["It has converged."], flush=True)
        seconds, log = delphy(name, options.steps) if "DELPHY" in os.environ else (0, {})
        if log:
            print(f"Delphy took {seconds:.0f} CPU s.")
        heading(name, "mean", "SD", "ESS", "Delphy's", "its SD", "its ESS", "ESS/s ratio")
        for parameter, column in COMPARED.items():
            own = found["parameters"][parameter]
            cells = [f"{own['mean']:.7g}", f"{own['sd']:.2g}", f"{own['ess']:.0f}"]
            if log:
                peer = estimate(log[column][None], is_chain=True)
                ratio = own["ess"] / run.cpu_seconds / (peer.ess / seconds)
                cells += f"{peer.mean:.7g}", f"{peer.sd:.2g}", f"{peer.ess:.0f}", f"{ratio:.1f}"
            show(parameter, *cells)


def sweep(tips: int) -> tuple[float, float]:
    """The seconds and the gradients of a trajectory with its regrafts, on one outbreak."""
    dates = {f"t{k}": date for k, date in enumerate(np.linspace(0, 1, tips))}
    truth = pj.bayes.simulate_coalescent(dates, 0.8, seed=0).tree
    data = pj.simulate(truth, "JC", 30_000, seed=0, lengths=0.001 * truth.lengths).alignment
    start, likelihood = pj.bayes.TimeTree(truth, dates), pj.Likelihood(data, truth)

    def model() -> None:
        timetree = pj.bayes.sample_topology(start)
        prior = pj.bayes.ConstantCoalescent(
            timetree, numpyro.sample("size", LogNormal(np.log(0.8)))
        )
        rate = numpyro.sample("rate", LogNormal(np.log(0.001)))
        lengths = pj.bayes.strict_clock(timetree, numpyro.sample("heights", prior), rate)
        numpyro.sample(
            "y", pj.bayes.Phylo(likelihood.with_tree(timetree.tree), pj.JC(), lengths), obs=data
        )

    kernel = pj.bayes.TreeKernel(model)
    warmup, draws = (max(count * 400 // tips, 4) for count in (100, 40))
    state, step = (
        kernel.init(jax.random.PRNGKey(0), warmup, None, (), {}),
        distributed.jit(kernel._next),
    )
    for _ in range(warmup):
        state = jax.block_until_ready(step(state))
    started, gradients = time.process_time(), 0
    for _ in range(draws):
        gradients += int((state := step(state)).trajectories["n_steps"][0])
    sweeps = draws * kernel._cycles
    return (time.process_time() - started) / sweeps, gradients / sweeps


def scaling(_: argparse.Namespace) -> None:
    heading("genomes", "s a sweep", "gradients", "ratio")
    small, large = sweep(400), sweep(4000)
    for tips, (seconds, gradients) in (400, small), (4000, large):
        show(str(tips), f"{seconds:.3f}", f"{gradients:.0f}", f"{seconds / small[0]:.1f}")


def main() -> None:
    parts = {x.__name__: x for x in (influenza, genomes, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--outbreaks", nargs="+", default=list(OUTBREAKS), choices=OUTBREAKS)
    parser.add_argument("--states", type=int, default=10_000_000, help="of BEAST")
    parser.add_argument("--steps", type=int, default=300_000_000, help="of Delphy")
    parser.add_argument("--cores", type=int, default=1, help="for phylojax's chains")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}")
    keep_to_cores(options.cores)
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
