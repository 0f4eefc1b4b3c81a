"""NUTS on a fixed topology, with a warm-up in which all chains tune one mass matrix."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax.bayes._inference import driver, hmc, laplace, mass_matrix
from phylojax.bayes._inference.driver import ChainStates, Named
from phylojax.bayes._inference.mass_matrix import MassMatrix
from phylojax.bayes._inference.posterior import Posterior
from phylojax.bayes._inference.target import Target

# The share of the warm-up at which each window ends. The last tunes only the step size.
_WINDOW_ENDS = np.array([0.06, 0.16, 0.38, 0.8, 1])
_EARLY = 2  # windows, in which the mass matrix may still be poor
_DEPTHS = 6, 10  # the most doublings of a trajectory in the early windows, and afterwards
_STEEP = 10  # times the median gradient of the best chain


def nuts(
    model: Callable[..., Any],
    *arguments: Any,
    draws: int = 1000,
    chains: int = 4,
    warmup: int = 250,
    target_ess: float | None = None,
    max_draws: int = 20_000,
    target_accept: float = 0.85,
    seed: int = 0,
    init: Mapping[str, Any] | None = None,
    chain_method: str | None = None,
    resume: Posterior | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float = 10,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Posterior:
    """Sample a numpyro model with numpyro's NUTS, from near the mode and with a fitted mass matrix.

    Args:
        model: A function that calls numpyro.
        arguments: The positional arguments of the model.
        draws: The number of draws that each chain keeps.
        chains: The number of chains.
        warmup: The number of draws of each chain that tune the sampler, and are not kept.
        target_ess: Go on after `draws`, until all quantities have this effective sample size, and
            an R-hat under 1.01. By default, stop at `draws`.
        max_draws: The number of draws of each chain at which to give up on `target_ess`.
        target_accept: The acceptance rate to tune for. Nearer to 1, steps are smaller and diverge
            less often.
        seed: The random seed. The same seed gives the same draws.
        init: Values of any sites, from which to look for the mode. By default, the priors' centres.
        chain_method: `"vectorized"` runs all chains in one call, and is the default on a single
            accelerator and on a mesh. `"parallel"` runs each on a device or a thread of its own.
        resume: An earlier result to extend.
        checkpoint: A file that always holds the run so far. If it exists, the run goes on from it.
        checkpoint_every: The seconds between updates of the checkpoint.
        overwrite: Start anew even if the checkpoint exists.
        progress: Show a progress bar. By default, only on a terminal or in a notebook.
    """
    options = driver.RunOptions(
        "nuts",
        draws=draws,
        chains=chains,
        warmup=warmup,
        target_ess=target_ess,
        max_draws=max_draws,
        target_accept=target_accept,
        seed=seed,
        chain_method=chain_method,
        resume=resume,
        checkpoint=checkpoint,
        checkpoint_every=checkpoint_every,
        overwrite=overwrite,
    )
    sampler = NutsSampler(Target(model, arguments, init), **options.settings)
    return driver.Run(sampler, options, model).complete(progress)


class NutsState(NamedTuple):
    point: Float[Array, " free"]  # in whitened coordinates, as is the gradient
    potential: Float[Array, ""]
    gradient: Float[Array, " free"]
    step_size: Float[Array, ""]


class NutsSampler(driver.Sampler):
    """The chains share their mass matrix. A row holds a state, its position and its statistics."""

    def __init__(
        self, target: Target, chains: int, warmup: int, seed: int, target_accept: float
    ) -> None:
        self.model, self.is_sharded = target.model, target.is_sharded
        self.windows = tuple(np.round(_WINDOW_ENDS * warmup).astype(int).tolist())
        self._target, self._chains, self._seed = target, chains, seed
        self._target_accept = target_accept

    def init(self) -> ChainStates:
        mass = laplace.approximate(self._target)
        return self._at(laplace.scattered(self._target, mass, self._chains, self._seed), mass, 0.1)

    def _at(self, positions: np.ndarray, mass: MassMatrix, step_size: float) -> ChainStates:
        values, gradients = map(np.array, zip(*map(self._target.evaluate, positions), strict=True))
        sizes = np.full(len(positions), step_size)
        each = NutsState._make([mass.point(positions), values, mass.pull(gradients), sizes])
        return ChainStates(each, mass)

    def step(self, state: NutsState, shared: MassMatrix, chain: Array, draw: Array) -> Any:
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(self._seed), chain), draw)
        keys, starts = jax.random.split(key, 3), np.array([0, *self.windows])
        start = hmc.Phase(state.point, jax.random.normal(keys[1], state.point.shape), *state[1:3])
        depth = jnp.where(draw < starts[_EARLY], *_DEPTHS)
        potential = shared.whitened(self._target)
        end, statistics = hmc.transition(potential, start, state.step_size, keys[2], depth=depth)
        # In each window the log step size follows the acceptance rate, by Robbins and Monro's rule.
        age = draw - jnp.where(starts <= draw, starts, 0).max()
        gain = jnp.where(draw < starts[-1], 2 / (age + 3) ** 0.6, 0)
        change = jnp.exp(gain * (statistics["acceptance_rate"] - self._target_accept))
        state = NutsState(end.point, end.potential, end.gradient, state.step_size * change)
        return state, (state, shared.position(end.point), statistics)

    def adapt(self, states: ChainStates, rows: Any, window: int) -> ChainStates:
        (history, positions, _), mass = rows, states.shared
        steepness, count = np.linalg.norm(history.gradient, axis=2), positions.shape[1]
        usual = steepness < _STEEP * np.median(steepness, axis=1).min() + 1
        # A chain that starts on a cliff would stay and spoil the mass matrix. It joins the others.
        moving = (usual.mean(axis=1) >= 0.5) | (window >= _EARLY)
        latest = positions[moving][:, ::-1].swapaxes(0, 1).reshape(-1, positions.shape[2])
        step_size = np.exp(np.log(history.step_size[moving, count // 2 :]).mean())
        usual[:, : count // 3 if window == 0 else 0] = False
        if window < len(self.windows) - 1 and usual.any():
            mass = mass_matrix.refined(mass, positions[usual], mass.push(history.gradient[usual]))
        return self._at(latest[np.arange(len(positions)) % len(latest)], mass, step_size)

    def report(self, rows: Any) -> tuple[Named, Named]:
        draws, log_densities = self._target.report(rows[1])
        return draws, rows[2] | log_densities

    def header(self, draws: Named) -> dict[str, Any]:
        return {"sites": self._target.layout}

    def restore(self, earlier: Posterior) -> ChainStates | None:
        """The earlier states, if this model gives the same density and sites at their positions."""
        if earlier._run["sites"] != self._target.layout:
            return None
        arrays: Any = earlier._arrays
        mass = MassMatrix(*(arrays[name] for name in MassMatrix._fields))
        state = NutsState(*(arrays[name] for name in NutsState._fields))
        positions = mass.position(state.point)
        pairs: list[Any] = [([self._target.evaluate(x)[0] for x in positions], state.potential)]
        if earlier.n_draws:
            sites = self._target.report(positions[:, None])[0]
            if set(sites) != set(earlier.draws):
                return None
            pairs += [(x, earlier.draws[name][:, -1:]) for name, x in sites.items()]
        tolerance = min(1e6 * jnp.finfo(jnp.result_type(float)).eps, 1e-4)
        agrees = all(
            np.shape(x) == y.shape and np.allclose(x, y, tolerance, tolerance, equal_nan=True)
            for x, y in pairs
        )
        return ChainStates(state, mass) if agrees else None
