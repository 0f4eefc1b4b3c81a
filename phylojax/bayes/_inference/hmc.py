"""numpyro's NUTS kernel, run in stretches on a target that a metric has made round."""

import operator
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from phylojax._util import distributed, hardware, jit
from phylojax.bayes._inference.mass_matrix import Metric
from phylojax.bayes._inference.target import Target

METHODS = "parallel", "vectorized"
_LONGEST_STRETCH = 100
_DEPTHS = 6, 10  # of shallow and of deep trajectories


class State(NamedTuple):
    """All that the next draw of each chain depends on, besides its number."""

    point: Float[np.ndarray, "chain free"]  # in the metric's coordinates, as is the gradient
    potential: Float[np.ndarray, " chain"]
    gradient: Float[np.ndarray, "chain free"]
    step_size: Float[np.ndarray, " chain"]


class Stretch(NamedTuple):
    """Its arrays have an axis for the chains, and then one for the draws."""

    states: State
    positions: Float[np.ndarray, "chain draw free"]
    statistics: dict[str, np.ndarray]

    @property
    def last(self) -> State:
        return State(*(x[:, -1] for x in self.states))


class _Orders(NamedTuple):
    first: Any
    length: Any
    gains: Any
    deep: Any


def rounded(target: Target, metric: Metric) -> Any:
    """The potential in the metric's coordinates. It reuses the target's traced gradient."""

    @jax.custom_vjp
    def potential(point: Array) -> Array:
        return forward(point)[0]

    def forward(point: Array) -> tuple[Array, Array]:
        value, gradient = target.value_and_gradient(metric.position(point))
        return value, metric.pull(gradient)

    potential.defvjp(forward, lambda gradient, weight: (weight * gradient,))
    return potential


class Chains:
    def __init__(self, target: Target, method: str, seed: int, target_accept: float) -> None:
        self._target, self._seed, self._target_accept = target, seed, target_accept
        self._length, self._advance = 1, Runner(self._run, method, own=2, shared=2)

    def _run(self, chain: Array, state: State, metric: Metric, orders: _Orders) -> Stretch:
        begin, step = hmc(rounded(self._target, metric), algo="NUTS")
        blank = begin(
            ParamInfo(*state[:3]),
            num_warmup=1,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            trajectory_length=None,
            max_tree_depth=_DEPTHS,
        )
        key = jax.random.fold_in(jax.random.key(self._seed), chain)

        def draw(k: Array, carry: tuple[State, Stretch]) -> tuple[State, Stretch]:
            state, rows = carry
            found = step(
                blank._replace(
                    i=orders.deep.astype(blank.i.dtype),  # numpyro's first depth is for i = 0
                    z=state.point,
                    potential_energy=state.potential,
                    z_grad=state.gradient,
                    adapt_state=blank.adapt_state._replace(step_size=state.step_size),
                    rng_key=jax.random.fold_in(key, orders.first + k),
                )
            )
            change = jnp.exp(orders.gains[k] * (found.accept_prob - self._target_accept))
            state = State(found.z, found.potential_energy, found.z_grad, state.step_size * change)
            row = Stretch(state, metric.position(found.z), _statistics(found))
            return state, jax.tree.map(lambda x, own: x.at[k].set(own), rows, row)

        rows = jax.tree.map(
            lambda x: jnp.zeros((_LONGEST_STRETCH, *x.shape), x.dtype),
            Stretch(state, state.point, _statistics(blank)),
        )
        return jax.lax.fori_loop(0, orders.length, draw, (state, rows))[1]

    def run(
        self, state: State, metric: Metric, first: int, gains: np.ndarray, deep: bool = True
    ) -> Iterator[Stretch]:
        """A draw for each gain, which is how fast the step size adapts. They count from `first`.

        A stretch lasts about a second. The draws do not depend on where it ends.
        """
        while len(gains):
            started, count = time.monotonic(), min(self._length, len(gains))
            padded = np.pad(gains[:count], (0, _LONGEST_STRETCH - count))
            orders = _Orders(first, count, padded, deep)
            found = self._advance(np.arange(len(state.point)), state, metric, orders)
            stretch = jax.tree.map(operator.itemgetter(np.s_[:, :count]), found)
            pace = count / max(time.monotonic() - started, 1e-3)
            self._length = int(
                distributed.agreed(np.clip(pace, 1, _LONGEST_STRETCH), self._target.is_spread)
            )
            yield stretch
            state, first, gains = stretch.last, first + count, gains[count:]


class Runner:
    """Runs a function of one chain on all. The first arguments have a row for each."""

    def __init__(self, function: Callable[..., Any], method: str, own: int, shared: int) -> None:
        self._own, self._is_vectorized, self._is_compiled = own, method == "vectorized", False
        if self._is_vectorized:
            function = jax.vmap(function, (0,) * own + (None,) * shared)
        self._compiled = distributed.jit(function, compiler_options=jit.options(2))

    def __call__(self, *arguments: Any) -> Any:
        if self._is_vectorized:
            return jax.device_get(self._compiled(*arguments))
        count, devices = len(jax.tree.leaves(arguments)[0]), jax.local_devices()

        def of_chain(chain: int) -> Any:
            own = jax.tree.map(operator.itemgetter(chain), arguments[: self._own])
            with jax.default_device(devices[chain % len(devices)]):
                return jax.device_get(self._compiled(*own, *arguments[self._own :]))

        found = [] if self._is_compiled else [of_chain(0)]  # or every thread would compile it
        self._is_compiled = True
        pool = ThreadPoolExecutor(max(len(devices), hardware.cores()))
        try:
            found += pool.map(of_chain, range(len(found), count))
        finally:  # after Ctrl-C, the checkpoint must not wait for a slow draw
            pool.shutdown(wait=False, cancel_futures=True)
        return jax.tree.map(lambda *x: np.stack(x), *found)


def joined(*arrays: np.ndarray) -> np.ndarray:
    """One after another, along the axis of the draws."""
    return np.concatenate(arrays, axis=1)


def _statistics(state: Any) -> dict[str, Any]:
    return {
        "acceptance_rate": state.accept_prob,
        "diverging": state.diverging,
        "energy": state.energy,
        "n_steps": state.num_steps,
    }
