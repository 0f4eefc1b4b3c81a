"""Time phylojax beside BEAGLE, libpll and libpll-2. docs/speed.md explains the method."""

import argparse
import ctypes
import multiprocessing
import os
import statistics
from concurrent.futures import ProcessPoolExecutor

import jax
import peers
from common import heading, keep_to_cores, show
from measure import Row, measure
from workloads import GROUPS

HEADINGS = "peer", "peer ms", "ms", "+gradient ms", "value", "+gradient", "prepare s", "compile s"


def run(group: str, name: str, engine: str, cores: int, topologies: int) -> Row:
    make = GROUPS[group][name]
    assert make is not None
    return measure(make(), engine, cores, topologies)


def plot(ratios: dict[str, tuple[float, float]], path: str) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, ax = pyplot.subplots(figsize=(7, 1 + 0.24 * len(ratios)), layout="constrained")
    for k, label in enumerate(["value", "value and all gradients"]):
        ax.plot([own[k] for own in ratios.values()], list(ratios), "os"[k], label=label)
    ax.axvline(1, color="0.3", linewidth=1)
    ax.set(xscale="log", xlabel="speed beside the fastest peer's value alone")
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.invert_yaxis()
    ax.grid(axis="y", color="0.9")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, metadata={"Date": None} if path.endswith(".svg") else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        default=["real-dna", "protein", "codon", "bundled"],
        help="problems or groups",
    )
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--engine", default="auto")
    parser.add_argument(
        "--new-topology",
        action="store_true",
        help="the tree is an argument of jit, and libpll-2 finds its repeats at each call",
    )
    parser.add_argument(
        "--topologies",
        type=int,
        default=0,
        metavar="N",
        help="as --new-topology, but vmap over N different trees; times are per tree",
    )
    parser.add_argument("--plot", metavar="FILE", help="draw the ratios too; it needs matplotlib")
    options = parser.parse_args()
    known = [*GROUPS, *(name for group in GROUPS.values() for name in group)]
    if unknown := set(options.workloads) - set(known):
        parser.error(f"unknown {sorted(unknown)}; choose from {known}")
    try:
        ctypes.CDLL("libhmsbeagle.so.1"), ctypes.CDLL("libpll.so.0")
    except OSError:
        parser.error("the peers are missing: apt-get install libhmsbeagle1v5 libpll0")
    library = os.environ.get("LIBPLL2")
    if library and not os.path.isfile(library):
        parser.error(f"LIBPLL2 must name the shared library of libpll-2, but is {library}")
    topologies = max(options.topologies, int(options.new_topology))
    keep_to_cores(options.cores)

    print(
        f"JAX {jax.__version__}, engine {options.engine}, {options.cores} core(s); "
        f"{peers.versions()}"
    )
    if not library:
        print("LIBPLL2 is not set, so libpll-2, the only peer with site repeats, is left out.")
    if topologies:
        print(f"Each call is given {topologies} tree(s), and times are per tree.")
    heading("problem", *HEADINGS, "MB")
    absent, found = [], {}
    # A new process for each problem, so that none finds code compiled or memory ready.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for group, members in GROUPS.items():
            names = [name for name in members if {group, name} & set(options.workloads)]
            absent += [name for name in names if members[name] is None]
            ratios = []
            for name in filter(members.get, names):
                task = group, name, options.engine, options.cores, topologies
                row = pool.submit(run, *task).result()
                seconds = row.peer_seconds, row.value_seconds, row.gradient_seconds
                ratios.append(
                    (row.peer_seconds / row.value_seconds, row.peer_seconds / row.gradient_seconds)
                )
                found[name] = ratios[-1]
                costs = (
                    f"{row.prepare_seconds:.2f}",
                    f"{row.compile_seconds:.1f}",
                    f"{row.megabytes:.0f}",
                )
                show(
                    name,
                    row.peer,
                    *(f"{x * 1e3:.3f}" for x in seconds),
                    *(f"{x:.2f}x" for x in ratios[-1]),
                    *costs,
                )
            if len(ratios) == len(members):
                means = (
                    f"{statistics.geometric_mean(column):.2f}x"
                    for column in zip(*ratios, strict=True)
                )
                show(f"{group}, geometric mean", "", "", "", "", *means, "", "", "")
    if options.plot:
        plot(found, options.plot)
    if absent:
        print(f"\nNot found under PHYLOJAX_TEST_DATA, so left out: {', '.join(absent)}.")


if __name__ == "__main__":
    main()
