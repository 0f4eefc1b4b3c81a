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


def fastest_times(calls: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Best seconds per call, taken in interleaved rounds so that noise hits all alike."""
    best = dict.fromkeys(calls, math.inf)
    for _, (name, call) in itertools.product(range(ROUNDS), calls.items()):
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


def measure(problem: Problem, engine: str, cores: int) -> Row:
    alignment = pj.Alignment(problem.sequences(), ALPHABETS[len(problem.frequencies)])
    tree = pj.parse_newick(problem.newick())
    started = time.perf_counter()
    likelihood = Likelihood(alignment, tree, engine=engine)
    prepare = time.perf_counter() - started

    def score(parameters: list[jax.Array], likelihood: Likelihood) -> jax.Array:
        lengths, exchangeabilities, frequencies, shape = parameters
        rates = pj.Gamma(shape, len(problem.rates)) if len(problem.rates) > 1 else None
        return likelihood(pj.Model(pj.GTR(exchangeabilities, frequencies), rates), lengths)

    given = tree.lengths, problem.exchangeabilities, problem.frequencies, GAMMA_SHAPE
    parameters = [jnp.asarray(x, float) for x in given]
    compiled, compile_seconds = [], 0.0
    for function in (score, jax.value_and_grad(score)):
        started = time.perf_counter()
        compiled.append(jax.jit(function).lower(parameters, likelihood).compile())
        compile_seconds = max(compile_seconds, time.perf_counter() - started)
    value, gradient = compiled
    plan = sum(leaf.nbytes for leaf in jax.tree.leaves(likelihood)) / 2**20
    megabytes = plan + peak_megabytes(
        lambda: jax.block_until_ready(gradient(parameters, likelihood))
    )

    calls = peers.set_ups(problem, cores)
    ours = float(value(parameters, likelihood)), float(gradient(parameters, likelihood)[0])
    for name, call in calls.items():
        if not all(math.isclose(x, call(), rel_tol=1e-9) for x in ours):
            raise RuntimeError(f"phylojax gives {ours}, but {name} gives {call()}")
    changing = itertools.cycle([[x * (1 + k / 100) for x in parameters] for k in range(5)])
    times = fastest_times(
        {
            **calls,
            "value": lambda: jax.block_until_ready(value(next(changing), likelihood)),
            "gradient": lambda: jax.block_until_ready(gradient(next(changing), likelihood)),
        }
    )
    peer = min(calls, key=times.__getitem__)
    return Row(
        peer, times[peer], times["value"], times["gradient"], prepare, compile_seconds, megabytes
    )
