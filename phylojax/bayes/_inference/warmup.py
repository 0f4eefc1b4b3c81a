"""The warm-up: windows of draws, after each of which all chains get one better metric."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from phylojax.bayes._inference import laplace
from phylojax.bayes._inference import mass_matrix as metrics
from phylojax.bayes._inference.hmc import Chains, State, joined
from phylojax.bayes._inference.mass_matrix import Metric
from phylojax.bayes._inference.target import Target

# The share of the warm-up at which each window ends. The last tunes only the step size.
_ENDS = np.array([0.06, 0.16, 0.38, 0.8, 1])
# In so many of the windows the metric may still be poor, and trajectories are kept short.
_SHALLOW = 2
_STEEP = 10  # times the median gradient of the best chain


class Sampler(NamedTuple):
    """The chains at some draw of a run."""

    metric: Metric
    state: State
    done: int  # draws of each chain, with those of the warm-up


def begin(target: Target, chains: int, seed: int) -> Sampler:
    metric = laplace.approximate(target)
    positions = laplace.scattered(target, metric, chains, seed)
    return Sampler(metric, _state(target, metric, positions, step_size=0.1), 0)


def _state(
    target: Target, metric: Metric, positions: Float[np.ndarray, "chain free"], step_size: float
) -> State:
    values, gradients = map(np.array, zip(*map(target.evaluate, positions), strict=True))
    sizes = np.full(len(positions), step_size)
    return State(metric.point(positions), values, metric.pull(gradients), sizes)


def window(
    target: Target, chains: Chains, sampler: Sampler, warmup: int, tick: Callable[[int], object]
) -> Sampler:
    """Runs to the end of the next one."""
    (metric, state, done), ends = sampler, np.round(_ENDS * warmup).astype(int)
    number = int(np.searchsorted(ends, done, side="right"))
    count, stretches = int(ends[number]) - done, []
    # The log of the step size follows the acceptance rate in shrinking steps (Robbins and Monro).
    gains = 2 / (np.arange(count) + 3) ** 0.6
    for stretch in chains.run(state, metric, done, gains, deep=number >= _SHALLOW):
        stretches.append(stretch)
        tick(done + sum(own.positions.shape[1] for own in stretches))
    states, positions, _ = jax.tree.map(joined, *stretches)
    steepness = np.linalg.norm(states.gradient, axis=2)
    usual = steepness < _STEEP * np.median(steepness, axis=1).min() + 1
    # A chain may start on a cliff, where it would stay and spoil the metric. It joins the others.
    moving = (usual.mean(axis=1) >= 0.5) | (number >= _SHALLOW)
    latest = positions[moving][:, ::-1].swapaxes(0, 1).reshape(-1, positions.shape[2])
    step_size = np.exp(np.log(states.step_size[moving, count // 2 :]).mean())
    usual[:, : count // 3 if number == 0 else 0] = False
    if done + count < warmup and usual.any():
        metric = metrics.refined(metric, positions[usual], metric.push(states.gradient[usual]))
    starts = latest[np.arange(len(positions)) % len(latest)]
    return Sampler(metric, _state(target, metric, starts, step_size), done + count)
