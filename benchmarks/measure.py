"""Times one problem in phylojax and in the peers, and checks that they agree."""

import ctypes
import itertools
import math
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import peers
from problems import GAMMA_SHAPE, Problem
from workloads import ALPHABETS

import phylojax as pj
from phylojax import Likelihood  # now, so that loading it is not timed

ROUNDS, ROUND_SECONDS = 10, 0.05


class Row(NamedTuple):
    peer: str
    peer_seconds: float
    value_seconds: float
    gradient_seconds: float
    prepare_seconds: float
    compile_seconds: float  # of the slower function
    megabytes: float


def fastest_times(calls: dict[str, Callable[[], object]], rounds: int = ROUNDS) -> dict[str, float]:
    """Best seconds per call, taken in interleaved rounds so that noise hits all alike."""
    best = dict.fromkeys(calls, math.inf)
    for _, (name, call) in itertools.product(range(rounds), calls.items()):
        deadline = time.perf_counter() + ROUND_SECONDS
        while (start := time.perf_counter()) < deadline:
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def peak_megabytes(call: Callable[[], object]) -> float:
    """How far resident memory rises during a call. Linux only."""

    def peak() -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed memory unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    call()
    return peak() - before


def measure(problem: Problem, engine: str, cores: int, topologies: int = 0) -> Row:
    """Times are per tree. With `topologies`, so many trees are an argument of jit.

    Several are vmapped. Each is a few moves from the first, on which the peers are timed.
    """
    alignment = pj.Alignment(problem.sequences(), ALPHABETS[len(problem.frequencies)])
    tree = pj.parse_newick(problem.newick())
    started = time.perf_counter()
    likelihood = Likelihood(alignment, tree, engine=engine)
    prepare = time.perf_counter() - started
    others = [problem.rearranged(seed) for seed in range(1, topologies)]
    if others:
        tree = pj.stack_trees([tree, *(pj.parse_newick(other.newick()) for other in others)])
    data = likelihood, jax.device_put(tree) if topologies else None

    def score(
        parameters: list[jax.Array], likelihood: Likelihood, tree: pj.Tree | None
    ) -> jax.Array:
        lengths, exchangeabilities, frequencies, shape = parameters
        rates = pj.Gamma(shape, len(problem.rates)) if len(problem.rates) > 1 else None
        likelihood = likelihood if tree is None else likelihood.with_tree(tree)
        return likelihood(pj.Model(pj.GTR(exchangeabilities, frequencies), rates), lengths)

    given = tree.lengths, problem.exchangeabilities, problem.frequencies, GAMMA_SHAPE
    parameters = [jnp.asarray(x, float) for x in given]
    compiled, compile_seconds = [], 0.0
    for function in (score, jax.value_and_grad(score)):
        mapped = jax.vmap(function, ([0, None, None, None], None, 0)) if others else function
        started = time.perf_counter()
        compiled.append(jax.jit(mapped).lower(parameters, *data).compile())
        compile_seconds = max(compile_seconds, time.perf_counter() - started)
    value, gradient = compiled
    plan = sum(leaf.nbytes for leaf in jax.tree.leaves(likelihood)) / 2**20
    megabytes = plan + peak_megabytes(lambda: jax.block_until_ready(gradient(parameters, *data)))

    ours = np.column_stack([value(parameters, *data), gradient(parameters, *data)[0]])
    for other, values in zip(others, ours[1:], strict=True):
        check_agreement(values, "beagle", peers.beagle(other, 1, rescale=True)())
    calls = peers.set_ups(problem, cores, new_topology=topologies > 0)
    for name, call in calls.items():
        check_agreement(ours[0], name, call())
    changing = itertools.cycle([[x * (1 + k / 100) for x in parameters] for k in range(5)])
    times = fastest_times(
        {
            **calls,
            "value": lambda: jax.block_until_ready(value(next(changing), *data)),
            "gradient": lambda: jax.block_until_ready(gradient(next(changing), *data)),
        }
    )
    peer = min(calls, key=times.__getitem__)
    value_seconds, gradient_seconds = times["value"] / len(ours), times["gradient"] / len(ours)
    return Row(
        peer, times[peer], value_seconds, gradient_seconds, prepare, compile_seconds, megabytes
    )


def check_agreement(ours: np.ndarray, peer: str, theirs: float) -> None:
    if not all(math.isclose(x, theirs, rel_tol=1e-9) for x in ours):
        raise RuntimeError(f"phylojax gives {ours}, but {peer} gives {theirs}")
