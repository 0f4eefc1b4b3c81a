"""What tips, matrices, batches and loops of fits cost. docs/speed.md explains the method."""

import argparse
import multiprocessing
import re
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from common import heading, keep_to_cores, show
from measure import fastest_times
from problems import GAMMA_SHAPE, simulate
from workloads import ALPHABETS, GROUPS, real_paths

import phylojax as pj

PROBLEMS = {name: make for group in GROUPS.values() for name, make in group.items() if make}
SETS = "ds1 kobert354 kobert128 flu1441 hsp90 protein-200x2000 hiv_env dengue352-codon"


def gradient(function: Callable[..., Any], given: Any, data: Any) -> Callable[[], Any]:
    given = jax.device_put(given)
    program = jax.jit(jax.value_and_grad(function)).lower(given, data).compile()
    return lambda: jax.block_until_ready(program(given, data))


def emissions_and_matrices() -> None:
    heading("problem", "plain ms", "emission", "matrices")
    for name in (name for name in SETS.split() if name in PROBLEMS):
        problem = PROBLEMS[name]()
        states, tree = len(problem.frequencies), pj.parse_newick(problem.newick())
        likelihood = pj.Likelihood(pj.Alignment(problem.sequences(), ALPHABETS[states]), tree)
        rates = pj.Gamma(GAMMA_SHAPE) if len(problem.rates) > 1 else None
        plain = pj.Model(pj.GTR(problem.exchangeabilities, problem.frequencies), rates)
        noisy = pj.Model(plain.substitution, rates, emission=pj.SequencingError().matrix(states))
        given = pj.transition_matrices(plain, tree.lengths), pj.root_weights(plain)
        calls = {
            "plain": gradient(lambda x, own: own(*x), (plain, tree.lengths), likelihood),
            "emission": gradient(lambda x, own: own(*x), (noisy, tree.lengths), likelihood),
            "matrices": gradient(lambda x, own: own.from_transitions(*x), given, likelihood),
        }
        first, *others = fastest_times(calls).values()
        show(name, f"{first * 1e3:.3g}", *(f"{x / first:.2f}x" for x in others))


def by_a_fold(given: Any, tree: pj.Tree) -> jax.Array:
    """Felsenstein's pruning, as a user would write it with `fold_up`."""
    model, lengths, tips = given

    def lift(state: Any, matrices: jax.Array) -> Any:
        return jnp.einsum("kij,skj->ski", matrices, state[0]), state[1]

    def combine(left: Any, right: Any) -> Any:
        size = (both := left[0] * right[0]).max(axis=(1, 2))
        return both / size[:, None, None], left[1] + right[1] + jnp.log(size)

    matrices = pj.transition_matrices(model, lengths)
    start = jnp.repeat(tips[:, :, None], matrices.shape[1], axis=2), jnp.zeros(tips.shape[:2])
    partials, logs = pj.dp.fold_up(lift, combine, tree, start, branches=matrices)
    return (jnp.log((partials[-1] * pj.root_weights(model)).sum(axis=(1, 2))) + logs[-1]).sum()


def free_tips() -> None:
    heading("problem", "tips ms", "fold ms", "ratio")
    for name in "ds1", "kobert354":
        if not (paths := real_paths(name)):
            continue
        alignment, tree = pj.read_alignment(paths[0]), pj.read_tree(paths[1])
        tips = 0.96 * alignment.alphabet.allowed[alignment.select(tree.names).codes] + 0.01
        given = pj.Model(pj.GTR(), pj.Gamma(GAMMA_SHAPE)), tree.lengths, tips
        likelihood = pj.Likelihood(alignment, tree, per_site=True)
        calls = {
            "tips": gradient(lambda x, own: own(*x[:2], tips=x[2]), given, likelihood),
            "fold": gradient(lambda x, _, tree=tree: by_a_fold(x, tree), given, None),
        }
        np.testing.assert_allclose(calls["tips"]()[0], calls["fold"]()[0], rtol=1e-10)
        ours, fold = fastest_times(calls).values()
        show(name, f"{ours * 1e3:.3g}", f"{fold * 1e3:.3g}", f"{fold / ours:.0f}x")


def families(count: int, states: int) -> tuple[list[pj.Alignment], list[pj.Tree]]:
    """Of 8 to 50 taxa, and 80 to 500 sites."""
    sizes = np.random.default_rng(0).integers([8, 80], [51, 501], (count, 2)).tolist()
    problems = [simulate(taxa, sites, states, seed=k) for k, (taxa, sites) in enumerate(sizes)]
    alignments = [pj.Alignment(x.sequences(), ALPHABETS[states]) for x in problems]
    return alignments, [pj.parse_newick(x.newick()) for x in problems]


def epoch() -> None:
    (alignments, trees), model = families(1000, 20), pj.Model(pj.Empirical("LG"), pj.Gamma())
    step = jax.jit(jax.value_and_grad(lambda x, some: some(*x).sum()))
    started = time.perf_counter()
    batch = pj.LikelihoodBatch(alignments, trees)
    marks = [time.perf_counter()]
    for _ in range(2):
        for chosen in np.random.default_rng(0).permutation(len(batch)).reshape(-1, 25):
            some = batch.take(chosen)
            jax.block_until_ready(step((model, some.lengths), some))
        marks.append(time.perf_counter())
    bare, sample = 0.0, range(0, len(batch), 50)
    for k in sample:
        likelihood = pj.Likelihood(alignments[k], trees[k])
        call = gradient(lambda x, own: own(*x), (model, trees[k].lengths), likelihood)
        bare += fastest_times({"": call})[""] * len(batch) / len(sample)
    heading("1,000 protein families", "prepare s", "epoch 1", "epoch 2", "bare", "limit")
    show("", *(f"{x:.1f}" for x in (*np.diff([started, *marks]), bare, 3 * bare + 15)))


def many_fits() -> None:
    events, megabytes = list[str](), []
    genes = list(zip(*families(500, 4), strict=True))

    def note(event: str, duration_secs: float, **_: Any) -> None:
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    started = time.perf_counter()
    for gene in genes:
        assert pj.fit(*gene, "GTR+G4").converged
        status = Path("/proc/self/status").read_text()
        megabytes.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024)
    count = sum(name.endswith("backend_compile_duration") for name in events)
    heading("500 fits of DNA", "seconds", "compiled", "MB added by the last 400")
    show(
        "",
        f"{time.perf_counter() - started:.0f}",
        str(count),
        f"{megabytes[-1] - megabytes[99]:.0f}",
    )


def main() -> None:
    known = {"inputs": emissions_and_matrices, "tips": free_tips, "epoch": epoch, "fits": many_fits}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="|".join(known), default=list(known))
    keep_to_cores()
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for section in parser.parse_args().sections:
            pool.submit(known[section]).result()


if __name__ == "__main__":
    main()
