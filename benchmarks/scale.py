"""Cores, precision, Hessians, processes, memory and hardware. docs/speed.md explains the method."""

import argparse
import ctypes
import importlib.util
import multiprocessing
import os
import re
import socket
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import heading, keep_to_cores, show
from jax.flatten_util import ravel_pytree
from measure import fastest_times
from problems import GAMMA_SHAPE, Problem, simulate
from workloads import ALPHABETS, GROUPS, real_paths

import phylojax as pj

PROBLEMS = {name: make for group in GROUPS.values() for name, make in group.items() if make}
LARGE: list[str] = [name for name in ("kobert128", "dengue352-codon") if name in PROBLEMS] or [
    "128x10000"
]
REAL = [name for name in (*GROUPS["real-dna"], "hsp90", *GROUPS["codon"]) if name in PROBLEMS]
SPAWN = multiprocessing.get_context("spawn")


def apart(function: Callable[..., Any], *arguments: Any) -> Future:
    """In a new process, which may choose its cores before any thread starts."""
    pool = ProcessPoolExecutor(1, SPAWN)
    future = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return future


def inputs(problem: Problem) -> tuple[pj.Alignment, pj.Tree, pj.Model]:
    alignment = pj.Alignment(problem.sequences(), ALPHABETS[len(problem.frequencies)])
    rates = pj.Gamma(GAMMA_SHAPE, len(problem.rates)) if len(problem.rates) > 1 else None
    model = pj.Model(pj.GTR(problem.exchangeabilities, problem.frequencies), rates)
    return alignment, pj.parse_newick(problem.newick()), model


def calls(
    likelihood: pj.Likelihood, *arguments: Any, mapped: bool = False
) -> list[Callable[[], Any]]:
    """For the value, and for the value and all gradients."""

    def score(given: Any, own: pj.Likelihood) -> jax.Array:
        return own(*given)

    def compiled(function: Callable[..., Any]) -> Callable[[], Any]:
        function = jax.vmap(function, (0, None)) if mapped else function
        own = jax.jit(function).lower(arguments, likelihood).compile()
        return lambda: jax.block_until_ready(own(arguments, likelihood))

    return [compiled(score), compiled(jax.value_and_grad(score))]


def on_cores(problem: Problem, cores: int) -> list[float]:
    """Seconds for the value, and with all gradients."""
    keep_to_cores(cores)
    alignment, tree, model = inputs(problem)
    value, gradient = calls(pj.Likelihood(alignment, tree), *jax.device_put((model, tree.lengths)))
    return list(fastest_times({"value": value, "gradient": gradient}).values())


def two_cores(names: list[str]) -> None:
    heading("problem", "one core ms", "+gradient ms", "two cores", "+gradient")
    for name in names or [*REAL, "protein-200x2000", "10000x1000"]:
        problem = PROBLEMS[name]()
        runs = np.array([apart(on_cores, problem, cores).result() for cores in (1, 2, 1, 2)])
        one, two = runs[::2].min(0), runs[1::2].min(0)
        show(name, *(f"{x * 1e3:.3f}" for x in one), *(f"{x:.2f}x" for x in one / two))


def division(names: list[str]) -> None:
    """The kernel's jobs. Threads need no longer than their mean work plus the longest path."""
    library: Any = importlib.util.find_spec("phylojax._engine.native.kernel_baseline")
    describe = ctypes.CDLL(library.origin).phylojax_describe_jobs
    heading("problem", "blocks", "jobs", "work / longest path", "of 16 cores, at least")
    for name in names or [*REAL, "protein-200x2000", "10000x1000"]:
        alignment, tree, _ = inputs(problem := PROBLEMS[name]())
        plan: Any = jax.device_get(pj.Likelihood(alignment, tree)._prepared.groups[0].plan)
        blocks, states = len(plan.rows.spans), len(problem.frequencies)
        sizes = np.array([len(tree.names) + 1, blocks, len(problem.rates), states], np.int64)
        found = np.empty((blocks, 3))
        for spans, out in zip(plan.rows.spans, found, strict=True):
            describe(*(ctypes.c_void_p(x.ctypes.data) for x in (sizes, plan.route[0], spans, out)))
        (jobs, work, _), path = found.sum(axis=0), found[:, 2].max()
        busy = work / ((work - path) / 16 + path)
        show(name, str(blocks), f"{jobs:.0f}", f"{work / path:.1f}", f"{busy:.1f}")


def in_both_precisions(name: str) -> dict[str, float]:
    keep_to_cores()
    alignment, tree, model = inputs(PROBLEMS[name]())
    found = {}
    for dtype in "float64", "float32":
        likelihood = pj.Likelihood(alignment, tree, dtype=dtype)
        found[f"{dtype} value"], found[f"{dtype} gradient"] = calls(likelihood, model, tree.lengths)
    error = abs(float(found["float32 value"]() / found["float64 value"]()) - 1)
    return fastest_times(found) | {"error": error}


def precision(names: list[str]) -> None:
    heading("problem", "float32", "+gradient", "relative error")
    for name in names or LARGE:
        run = apart(in_both_precisions, name).result()
        ratios = (run[f"float64 {x}"] / run[f"float32 {x}"] for x in ("value", "gradient"))
        show(name, *(f"{x:.2f}x" for x in ratios), f"{run['error']:.0e}")


def gradient_and_product(name: str) -> list[float]:
    """Seconds for a gradient and a Hessian-vector product, by the lengths and the whole model."""
    keep_to_cores()
    alignment, tree, model = inputs(PROBLEMS[name]())
    likelihood, rng = pj.Likelihood(alignment, tree), np.random.default_rng(0)
    point = jax.device_put((model, tree.lengths))
    direction = jax.tree.map(lambda x: x * rng.normal(size=x.shape), point)
    gradient = jax.jit(jax.grad(lambda given, own: own(*given)))
    product = jax.jit(lambda x, v, own: jax.jvp(lambda y: gradient(y, own), (x,), (v,))[1])
    timed = {
        "gradient": lambda: jax.block_until_ready(gradient(point, likelihood)),
        "product": lambda: jax.block_until_ready(product(point, direction, likelihood)),
    }
    assert all(np.isfinite(ravel_pytree(call())[0]).all() for call in timed.values())
    return list(fastest_times(timed, rounds=5).values())


def hessian_products(names: list[str]) -> None:
    heading("problem", "gradient ms", "Hessian-vector product ms", "gradients")
    for name in names or REAL:
        gradient, product = apart(gradient_and_product, name).result()
        show(name, f"{gradient * 1e3:.3f}", f"{product * 1e3:.3f}", f"{product / gradient:.1f}x")


def time_of_fit(paths: tuple[Path, Path], standard_errors: bool) -> float:
    """With compilation."""
    keep_to_cores()
    warnings.simplefilter("ignore")
    alignment, tree = pj.read_alignment(paths[0]), pj.read_tree(paths[1])
    started = time.perf_counter()
    pj.fit(alignment, tree, "GTR+FO+G4", standard_errors=standard_errors, progress=False)
    return time.perf_counter() - started


def standard_errors(names: list[str]) -> None:
    heading("problem", "fit s", "with standard errors", "ratio")
    for name in names or ["kobert354"]:
        if not (paths := real_paths(name)):
            print(f"{name} is not under PHYLOJAX_TEST_DATA.")
            continue
        plain, full = (apart(time_of_fit, paths, wanted).result() for wanted in (False, True))
        show(name, f"{plain:.1f}", f"{full:.1f}", f"{full / plain:.1f}x")


def in_process(rank: int, count: int, port: int) -> tuple[float, float, float]:
    keep_to_cores(first=rank)
    if count > 1:
        jax.distributed.initialize(f"127.0.0.1:{port}", count, rank)
    alignment, tree, model = inputs(PROBLEMS["128x100000"]())
    mesh = jax.make_mesh((count,), ("patterns",)) if count > 1 else None
    own = calls(pj.Likelihood(alignment, tree, mesh=mesh), model, tree.lengths)
    times = np.empty((40, 2))  # a fixed number, since the processes must keep in step
    for index in np.ndindex(times.shape):
        start = time.perf_counter()
        own[index[1]]()
        times[index] = time.perf_counter() - start
    value = float(own[0]())
    jax.distributed.shutdown()
    return value, times[:, 0].min(), times[:, 1].min()


def processes() -> None:
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    one = apart(in_process, 0, 1, port).result()
    two, _ = (x.result() for x in [apart(in_process, rank, 2, port) for rank in (0, 1)])
    print(
        f"128x100000 in two processes: {one[1] / two[1]:.2f}x, {one[2] / two[2]:.2f}x with the "
        f"gradient; relative difference {abs(two[0] / one[0] - 1):.0e}"
    )


def megabytes(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def write_problem(taxa: int, patterns: int, length: float, folder: Path) -> None:
    alignment, tree, _ = inputs(simulate(taxa, patterns, mean_length=length))
    pj.write_alignment(alignment, folder / "alignment", overwrite=True)
    pj.write_tree(tree, folder / "tree", overwrite=True)


def peak(folder: Path, count: int, engine: str) -> tuple[float, float, float]:
    """From reading the files to the gradient: beyond the imports, in all, and as estimated."""
    before = megabytes("VmRSS")
    alignment, tree = pj.read_alignment(folder / "alignment"), pj.read_tree(folder / "tree")
    model: Any = pj.Model(pj.GTR(), pj.Gamma(GAMMA_SHAPE))
    pieces = np.array_split(np.arange(alignment.n_sites), count)
    parts = {str(k): sites for k, sites in enumerate(pieces)} if count > 1 else None
    model = pj.Partitioned(dict.fromkeys(parts, model)) if parts else model
    likelihood = pj.Likelihood(alignment, tree, partitions=parts, engine=engine)
    assert jnp.isfinite(calls(likelihood, model, tree.lengths)[1]()[0])
    estimate = pj.estimate_memory(likelihood, model).gradient / 2**20
    return megabytes("VmHWM") - before, megabytes("VmHWM"), estimate


def memory() -> None:
    print("| taxa | patterns | parts | engine | MB beyond the imports | in all | estimate |")
    for taxa, patterns, parts, length, engines in (
        (1000, 7000, 10, 0.005, ["native"]),
        (128, 1_000_000, 1, 0.05, ["native", "jax"]),
        (100_000, 1000, 1, 0.005, ["native"]),
    ):
        with tempfile.TemporaryDirectory() as folder:
            apart(write_problem, taxa, patterns, length, Path(folder)).result()
            for engine in engines:
                sizes = " | ".join(
                    f"{x:.0f}" for x in apart(peak, Path(folder), parts, engine).result()
                )
                print(f"| {taxa:,} | {patterns:,} | {parts} | {engine} | {sizes} |", flush=True)


def share_of_peak(name: str) -> tuple[float, float, float]:
    """GFLOP/s of the rows' products alone, and of a large matrix product."""
    keep_to_cores()
    problem = PROBLEMS[name]()
    alignment, tree, model = inputs(problem)
    likelihood, states = pj.Likelihood(alignment, tree), len(problem.frequencies)
    plan = likelihood._prepared.groups[0].plan
    assert plan.rows
    assert plan.route
    has_product = np.asarray(plan.route.branches >= 0) & (
        np.arange(len(plan.route.branches)) > len(tree.names)
    )
    rows = int(np.asarray(plan.rows.spans)[:, has_product, 1].sum())
    value, gradient = calls(likelihood, model, tree.lengths)
    square, product = jnp.ones((1024, 1024)), jax.jit(jnp.matmul)
    times = fastest_times(
        {
            "value": value,
            "gradient": gradient,
            "peak": lambda: product(square, square).block_until_ready(),
        }
    )
    work = rows * len(problem.rates) * 2 * states**2 / 1e9
    return work / times["value"], 3 * work / times["gradient"], 2 * 1024**3 / 1e9 / times["peak"]


def arithmetic() -> None:
    print("| problem | GFLOP/s | +gradient | a large matrix product |")
    for name in *LARGE, "protein-200x2000":
        print(f"| {name} | {' | '.join(f'{x:.1f}' for x in apart(share_of_peak, name).result())} |")


# Each problem with its number of chains, and each engine with its cores, which a GPU lacks.
BESIDE_A_GPU = {
    "primates": 1,
    "kobert128": 1,
    "128x100000": 1,
    "10000x1000": 1,
    "ladder-1000x1000": 1,
    "protein-200x2000": 1,
    "dengue352-codon": 1,
    "dengue352": 64,
}
WAYS = [("native", 1), ("native", len(os.sched_getaffinity(0))), ("jax", 0), ("cuda", 0)]
DTYPES = "float64", "float32"
_compiled: dict[str, Callable[[], Any]] = {}  # of a worker, from one of its tasks to the next


def compile_in_worker(problem: Problem, chains: int, engine: str, cores: int, core: int) -> None:
    if cores:
        keep_to_cores(cores, first=core if cores == 1 else 0)
        jax.config.update("jax_platforms", "cpu")
    alignment, tree, model = inputs(problem)
    arguments = jax.device_put((model, tree.lengths))
    if chains > 1:
        spread = np.linspace(1, 1.1, chains)
        arguments = jax.tree.map(lambda x: jnp.stack([x * k for k in spread]), arguments)
    for dtype in DTYPES:
        likelihood = pj.Likelihood(alignment, tree, engine=engine, dtype=dtype)
        own = calls(likelihood, *arguments, mapped=chains > 1)
        _compiled[f"{dtype} value"], _compiled[f"{dtype} gradient"] = own


def time_in_worker() -> tuple[dict[str, float], list[tuple[np.ndarray, np.ndarray]]]:
    """With the value and the gradient in each precision."""
    found = [_compiled[f"{dtype} gradient"]() for dtype in DTYPES]
    numbers = [(np.asarray(value), np.asarray(ravel_pytree(slopes)[0])) for value, slopes in found]
    return fastest_times(_compiled), numbers


def engines() -> None:
    """All compile at once, each in its own process, and are then timed one at a time."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # for they share the GPU
    made = {name: apart(PROBLEMS[name]) for name in BESIDE_A_GPU if name in PROBLEMS}
    workers, compiling = {}, []
    for k, name in enumerate(made):
        for way in WAYS:
            worker = workers[name, way] = ProcessPoolExecutor(1, SPAWN)
            task = made[name].result(), BESIDE_A_GPU[name], *way, k % WAYS[1][1]
            compiling.append(worker.submit(compile_in_worker, *task))
    for future in compiling:
        future.result()
    print("| problem | engine | cores | ms | +gradient | float32 | +gradient | differences |")
    expected: dict[str, Any] = {}
    for (name, (engine, cores)), worker in workers.items():
        times, numbers = worker.submit(time_in_worker).result()
        worker.shutdown()
        first = expected.setdefault(name, numbers[0])
        errors = [
            f"{abs(x - y).max() / abs(y).max():.0e}"
            for own in numbers
            for x, y in zip(own, first, strict=True)
        ]
        cells = name, engine, cores or "GPU", *(f"{x * 1e3:.3g}" for x in times.values())
        print(f"| {' | '.join(map(str, cells))} | {' '.join(errors)} |", flush=True)


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or its threads would wait for the one core
    known: dict[str, Callable[[], None]] = {
        "cores": lambda: two_cores(options.problems),
        "division": lambda: division(options.problems),
        "precision": lambda: precision(options.problems),
        "hessian": lambda: hessian_products(options.problems),
        "standard-errors": lambda: standard_errors(options.problems),
        "processes": processes,
        "memory": memory,
        "arithmetic": arithmetic,
        "engines": engines,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="|".join(known), default=list(known)[:-1])
    parser.add_argument(
        "--problems",
        nargs="+",
        default=[],
        choices=PROBLEMS,
        metavar="NAME",
        help="in place of the usual problems of the sections from cores to standard-errors",
    )
    options = parser.parse_args()
    for section in options.sections:
        known[section]()
        print(flush=True)


if __name__ == "__main__":
    main()
