"""What partitions, per-site models and mixtures cost. docs/speed.md explains the method."""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import heading, keep_to_cores, show
from measure import fastest_times
from problems import CODONS, simulate
from workloads import real_paths

import phylojax as pj

Cells = list[list[str]]


def compiled(
    likelihood: pj.Likelihood,
    free: Any,
    lengths: Any,
    build: Callable[..., Any] = lambda model: model,
    *fixed: Any,
) -> tuple[Callable, float]:
    """A call of the value and gradient, and the seconds that tracing and compiling took.

    The model is `build(free, *fixed)`, and the gradient is by `free` and the lengths.
    """
    function = jax.value_and_grad(lambda m, x, f, *rest: f(build(m, *rest), x), argnums=(0, 1))
    arguments = free, lengths, likelihood, *fixed
    started = time.perf_counter()
    program = jax.jit(function).lower(*arguments).compile()
    seconds = time.perf_counter() - started
    return lambda: jax.block_until_ready(program(*arguments)), seconds


def best_time(call: Callable[[], Any]) -> float:
    """Of few calls, since one may take seconds. The first also checks the result."""
    started = time.perf_counter()
    result = call()
    first = time.perf_counter() - started
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(result))
    return min(first, fastest_times({"call": call}, rounds=1 if first > 2 else 5)["call"])


def row(name: str, seconds: float, compiling: float, note: str = "") -> list[str]:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return [name, f"{seconds * 1e3:.1f}", f"{compiling:.1f}", f"{peak:.0f}", note]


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
        return [["kobert128 is not under PHYLOJAX_TEST_DATA", "", "", "", ""]]
    alignment = pj.read_alignment(paths[0])
    parts = pj.read_partitions(paths[1].with_name("partitions.txt"), alignment.n_sites)
    return whole_and_in_parts("kobert128", alignment, pj.read_tree(paths[1]), parts, engine)


def many(engine: str) -> Cells:
    problem = simulate(50, 50_000)
    parts = {f"locus{k}": range(50 * k, 50 * k + 50) for k in range(1000)}
    alignment, tree = pj.Alignment(problem.sequences()), pj.parse_newick(problem.newick())
    return whole_and_in_parts("50x50000", alignment, tree, parts, engine)


def under_lg(tips: int, sites: int, engine: str) -> tuple[pj.Alignment, pj.Tree, float, list[str]]:
    """Simulated proteins and their tree, with the seconds and the row of LG+G4."""
    problem = simulate(tips, sites, 20)
    alignment, tree = pj.Alignment(problem.sequences()), pj.parse_newick(problem.newick())
    model = pj.Model(pj.Empirical("LG"), pj.Gamma())
    call, compiling = compiled(pj.Likelihood(alignment, tree, engine=engine), model, tree.lengths)
    seconds = best_time(call)
    return alignment, tree, seconds, row(f"protein-{tips}x{sites}, LG+G4", seconds, compiling)


def profiles(engine: str) -> Cells:
    def model(frequencies: jax.Array, shape: jax.Array) -> pj.Model:
        return pj.Model(pj.BySite(pj.Empirical("LG"), frequencies=frequencies), pj.Gamma(shape))

    alignment, tree, shared, first = under_lg(200, 2000, engine)
    frequencies, shape = np.random.default_rng(0).dirichlet(np.ones(20), 2000), jnp.array(1.0)
    likelihood = pj.Likelihood(alignment, tree, per_site=True, engine=engine)
    rows = [first]
    for name, (call, compiling) in {
        "free": compiled(likelihood, frequencies, tree.lengths, model, shape),
        "fixed": compiled(likelihood, shape, tree.lengths, lambda a, f: model(f, a), frequencies),
    }.items():
        seconds = best_time(call)
        note = f"{seconds / shared:.1f}x LG+G4"
        rows.append(row(f"a {name} profile per site", seconds, compiling, note))
    return rows


def mixture(engine: str) -> Cells:
    alignment, tree, shared, first = under_lg(50, 5000, engine)
    frequencies = np.random.default_rng(0).dirichlet(np.ones(20), 60)
    model = pj.Model(pj.Mixture(pj.Empirical("LG"), frequencies=frequencies), pj.Gamma())
    call, compiling = compiled(pj.Likelihood(alignment, tree, engine=engine), model, tree.lengths)
    seconds = best_time(call)
    note = f"{seconds / len(frequencies) / shared:.2f}x LG+G4 per class"
    return [first, row("60 profiles x 4 rates", seconds, compiling, note)]


def expcm_model(free: dict[str, jax.Array], preferences: jax.Array) -> pj.BySite:
    """ExpCM (Bloom 2017) is FMutSel in which a codon's fitness is beta times its log preference."""
    neutral = pj.MG94(free["kappa"], free["omega"], free["phi"])
    frequencies = neutral.frequencies * preferences ** free["beta"]
    frequencies /= frequencies.sum(1, keepdims=True)
    selected = pj.MG94(free["kappa"], free["omega"], free["phi"], neutral.frequencies)
    return pj.BySite(selected, codon_frequencies=frequencies, shared_scale=True)


def expcm(engine: str) -> Cells:
    """At the estimates of phydms, whose log-likelihood is -4877.65."""
    if not (paths := real_paths("phydms_ha")):
        return [["phydms_ha is not under PHYLOJAX_TEST_DATA", "", "", "", ""]]
    alignment, tree = pj.read_alignment(paths[0], "codon"), pj.read_tree(paths[1])
    table = np.genfromtxt(paths[1].with_name("preferences.csv"), delimiter=",", names=True)
    acids = pj.Alignment({"codons": "".join(CODONS)}, "codon").translate().to_dict()["codons"]
    preferences = np.column_stack([table[acid] for acid in acids])
    phi = [0.399598, 0.178458, 0.222436, 0.199508]
    estimates = {"beta": 2.10815, "kappa": 5.14259, "omega": 0.521605, "phi": phi}
    free = {name: jnp.array(value) for name, value in estimates.items()}
    likelihood = pj.Likelihood(alignment, tree, per_site=True, engine=engine)
    call, compiling = compiled(likelihood, free, tree.lengths, expcm_model, preferences)
    return [row("phydms_ha, ExpCM", best_time(call), compiling, f"lnL {call()[0]:.2f}")]


def main() -> None:
    known = {problem.__name__: problem for problem in (genes, many, profiles, expcm, mixture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", metavar="|".join(known), default=list(known))
    parser.add_argument("--engine", default="auto")
    options = parser.parse_args()
    if unknown := set(options.problems) - set(known):
        parser.error(f"unknown {sorted(unknown)}; choose from {list(known)}")
    keep_to_cores()
    heading("problem", "+gradient ms", "compile s", "process MB", "note")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        for name in options.problems:
            for cells in pool.submit(known[name], options.engine).result():
                show(*cells)


if __name__ == "__main__":
    main()
