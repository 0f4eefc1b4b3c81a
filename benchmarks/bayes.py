"""Time Bayesian dating beside BEAST and BEAGLE. docs/speed.md explains the method."""

import argparse
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import beast
import jax
import numpy as np
import numpyro
import peers
from common import heading, keep_to_cores, show
from fits import timed
from measure import fastest_times
from numpyro.distributions import LogNormal
from numpyro.infer.util import initialize_model
from workloads import load, real_paths

import phylojax as pj
from phylojax.bayes._inference.diagnostics import diagnose


def paths_of(name: str) -> tuple[Path, Path]:
    if not (paths := real_paths(name)):
        sys.exit(f"{name} is not under PHYLOJAX_TEST_DATA.")
    return paths


def data_of(name: str) -> tuple[pj.Alignment, pj.Tree, dict]:
    alignment, tree = paths_of(name)
    dates, in_time = pj.read_dates(tree.with_name("dates.tsv")), tree.with_name("timetree.nwk")
    if in_time.exists():
        return pj.read_alignment(alignment), pj.read_tree(in_time), dates
    return pj.read_alignment(alignment), pj.bayes.root_to_tip(pj.read_tree(tree), dates).tree, dates


def ours(name: str, *options: str) -> tuple[float, dict[str, Any]]:
    alignment = paths_of(name)[0]
    command = [sys.executable, "-m", "phylojax", "date", alignment.name, "--tree", "timetree.nwk"]
    command += ["--dates", "dates.tsv", "--fix-topology", "--gamma-medians", "--json", *options]
    command += [f"--prior={parameter}={prior}" for parameter, prior in beast.PRIORS.items()]
    seconds, printed = timed(command, alignment.parent, repeats=1)
    return seconds, json.loads(printed)


def least_ess(run: beast.Run) -> float:
    columns = np.array([x for name, x in run.columns.items() if name not in ("state", "data")]).T
    return float(np.nanmin(diagnose(columns[None, len(columns) // 10 :])[0]))


def sampling(options: argparse.Namespace) -> None:
    heading(
        "fluA", "BEAST s", "its ESS", "phylojax s", "its ESS", "ESS/s ratio", "R-hat", "diverged"
    )
    for clock in ("strict", "lognormal"):
        peer = beast.run(beast.analysis(*data_of("fluA"), options.states, clock))
        (seconds, found), ess = ours("fluA", "--clock", clock), least_ess(peer)
        figures = peer.seconds, ess, seconds, found["min_ess"]
        ratio = found["min_ess"] / seconds / (ess / peer.seconds)
        checks = f"{found['max_r_hat']:.3f}", str(found["divergences"])
        show(clock, *(f"{x:.0f}" for x in figures), f"{ratio:.0f}x", *checks)


def large(_: argparse.Namespace) -> None:
    heading("dengue352", "seconds", "least ESS")
    peer = beast.run(beast.analysis(*data_of("dengue352"), 50_000, rate=3e-4))
    show("BEAST, 50,000 states", f"{peer.seconds:.0f}", f"{least_ess(peer):.0f}")
    seconds, found = ours("dengue352", "--draws", "250", "--warmup", "100")
    show("phylojax, 4 x 250 draws", f"{seconds:.0f}", f"{found['min_ess']:.0f}")


def gradient_of(name: str, clock: str, with_data: bool, chains: int = 0) -> Callable[[], object]:
    """Of the whole potential; or without data, of all that leads up to the likelihood."""
    alignment, tree, dates = data_of(name)
    timetree = pj.bayes.TimeTree(tree, dates)
    likelihood = pj.Likelihood(alignment, timetree.tree)

    def model() -> None:
        size = numpyro.sample("size", LogNormal(2, 2))
        prior: Any = pj.bayes.ConstantCoalescent(timetree, size)
        if clock != "strict":
            sizes = numpyro.sample("sizes", LogNormal(np.full(20, np.log(4))))
            prior = pj.bayes.Skygrid(timetree, sizes, np.linspace(0, timetree.start[-1], 20)[1:])
        arguments = [
            timetree,
            numpyro.sample("heights", prior),
            numpyro.sample("rate", LogNormal()),
        ]
        arguments += [] if clock == "strict" else [numpyro.sample("spread", LogNormal(-1))]
        lengths = getattr(pj.bayes, f"{clock}_clock")(*arguments)
        sites = pj.bayes.sample_model(pj.Model(pj.HKY(), pj.Gamma()))
        if with_data:
            numpyro.sample("y", pj.bayes.Phylo(likelihood, sites, lengths), obs=alignment)
        else:
            numpyro.factor("stand-in", -(lengths**2).sum())

    start = numpyro.infer.init_to_value(values={"heights": timetree.start, "rate": 0.003})
    found = initialize_model(jax.random.key(0), model, init_strategy=start)
    point, function = found.param_info.z, jax.value_and_grad(found.potential_fn)
    if chains:
        point = jax.tree.map(lambda x: np.stack([x + 0.01 * k for k in range(chains)]), point)
        function = jax.vmap(function)
    compiled, point = jax.jit(function).lower(point).compile(), jax.device_put(point)
    return lambda: jax.block_until_ready(compiled(point))


def chains(_: argparse.Namespace) -> None:
    heading("ms a gradient", "one chain", "four vmapped", "ratio")
    for name in ("fluA", "dengue352", "flu1441"):
        times = fastest_times({str(k): gradient_of(name, "strict", True, k) for k in (0, 4)})
        one, four = times["0"], times["4"] / 4
        show(name, f"{1e3 * one:.3f}", f"{1e3 * four:.3f}", f"{four / one:.2f}")


def overhead(_: argparse.Namespace) -> None:
    heading("flu1441, no likelihood", "ms", "BEAGLE ms", "share")
    beagle = peers.set_ups(load(*paths_of("flu1441")), cores=1)["beagle"]
    kinds = ("strict", "lognormal", "autocorrelated")
    calls = {clock: gradient_of("flu1441", clock, with_data=False) for clock in kinds}
    times = fastest_times(calls | {"beagle": beagle})
    for clock in kinds:
        name, own = f"{clock}, {'constant' if clock == 'strict' else 'skygrid'}", times[clock]
        show(
            name, f"{1e3 * own:.2f}", f"{1e3 * times['beagle']:.1f}", f"{own / times['beagle']:.3f}"
        )


def variational(_: argparse.Namespace) -> None:
    heading("fluA by SVI", "seconds", "NUTS s", "parameter", "shift in SDs", "SD ratio")
    for clock in ("strict", "lognormal"):
        run = partial(ours, "fluA", "--clock", clock, "--method")
        (seconds, fitted), (longer, sampled) = run("svi"), run("nuts")
        for name in ("clock_rate", "root_date", "population_size", "clock_spread"):
            if exact := sampled["parameters"].get(name):
                own = fitted["parameters"][name]
                shift, ratio = (own["mean"] - exact["mean"]) / exact["sd"], own["sd"] / exact["sd"]
                show(clock, f"{seconds:.0f}", f"{longer:.0f}", name, f"{shift:.2f}", f"{ratio:.2f}")


def main() -> None:
    parts = {x.__name__: x for x in (sampling, large, chains, overhead, variational)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--states", type=int, default=1_500_000, help="of BEAST, on fluA")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}")
    if {"sampling", "large"} & set(options.parts) and not beast.is_installed():
        parser.error("BEAST is missing: apt-get install beast-mcmc")
    keep_to_cores()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
