"""What partitions and per-site models cost. docs/speed.md explains the method."""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import numpy as np
from common import heading, keep_to_cores, show
from measure import fastest_times
from problems import simulate
from workloads import real_paths

import phylojax as pj

Cells = list[list[str]]


def compiled(likelihood: pj.Likelihood, model: Any, lengths: Any) -> tuple[Callable, float]:
    """A call of the value and all gradients, and the seconds that tracing and compiling took."""
    function = jax.value_and_grad(lambda m, x, f: f(m, x), argnums=(0, 1))
    started = time.perf_counter()
    program = jax.jit(function).lower(model, lengths, likelihood).compile()
    seconds = time.perf_counter() - started
    return lambda: jax.block_until_ready(program(model, lengths, likelihood)), seconds


def row(name: str, seconds: float, compiling: float) -> list[str]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return [name, f"{seconds * 1e3:.1f}", f"{compiling:.1f}", f"{peak:.0f}"]


def whole_and_in_parts(name: str, alignment: Any, tree: pj.Tree, parts: Any, engine: str) -> Cells:
    def model(data: pj.Alignment) -> pj.Model:
        return pj.parse_model("GTR+FO+G4", data)

    models = {part: model(data) for part, data in alignment.split(parts).items()}
    problems = {
        f"{name}, whole": (pj.Likelihood(alignment, tree, engine=engine), model(alignment)),
        f"{name}, {len(parts):,} parts": (
            pj.Likelihood(alignment, tree, partitions=parts, engine=engine),
            pj.Partitioned(models, np.ones(len(parts))),
        ),
    }
    compiled(problems[f"{name}, whole"][0], pj.JC(), tree.lengths)  # warms up the compiler
    programs = {key: compiled(*problem, tree.lengths) for key, problem in problems.items()}
    times = fastest_times({key: call for key, (call, _) in programs.items()})
    return [row(key, times[key], seconds) for key, (_, seconds) in programs.items()]


def genes(engine: str) -> Cells:
    if not (paths := real_paths("kobert128")):
        return [["kobert128 is not under PHYLOJAX_TEST_DATA", "", "", ""]]
    alignment = pj.read_alignment(paths[0])
    parts = pj.read_partitions(paths[1].with_name("partitions.txt"), alignment.n_sites)
    return whole_and_in_parts("kobert128", alignment, pj.read_tree(paths[1]), parts, engine)


def many(engine: str) -> Cells:
    problem = simulate(50, 50_000)
    parts = {f"locus{k}": range(50 * k, 50 * k + 50) for k in range(1000)}
    alignment, tree = pj.Alignment(problem.sequences()), pj.parse_newick(problem.newick())
    return whole_and_in_parts("50x50000", alignment, tree, parts, engine)


def profiles(engine: str) -> Cells:
    problem = simulate(200, 2000, 20)
    alignment, tree = pj.Alignment(problem.sequences()), pj.parse_newick(problem.newick())
    frequencies = np.random.default_rng(0).dirichlet(np.ones(20), 2000)
    model = pj.Model(pj.BySite(pj.Empirical("LG"), frequencies=frequencies), pj.Gamma())
    likelihood = pj.Likelihood(alignment, tree, per_site=True, engine=engine)
    call, seconds = compiled(likelihood, model, tree.lengths)
    started = time.perf_counter()
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(call()))
    return [row("protein-200x2000, per site", time.perf_counter() - started, seconds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="auto")
    engine = parser.parse_args().engine
    keep_to_cores()
    heading("problem", "+gradient ms", "compile s", "process MB")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for problem in (genes, many, profiles):
            for cells in pool.submit(problem, engine).result():
                show(*cells)


if __name__ == "__main__":
    main()
