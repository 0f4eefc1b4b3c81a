"""NUTS that needs no tuning, runs to a target, and can be resumed."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from phylojax._util.errors import InputError
from phylojax.bayes._inference import driver
from phylojax.bayes._inference import warmup as warm
from phylojax.bayes._inference.hmc import Chains, State, Stretch, joined
from phylojax.bayes._inference.mass_matrix import Metric
from phylojax.bayes._inference.posterior import Posterior
from phylojax.bayes._inference.target import Target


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
        arguments: The model's.
        draws: How many each chain keeps.
        chains: How many there are.
        warmup: The draws of each chain that tune the sampler, and are not kept.
        target_ess: Go on after `draws`, until all quantities have this effective sample size, and
            an R-hat under 1.01.
        max_draws: Give up on that after so many draws of each chain.
        target_accept: The acceptance rate. Nearer to 1, steps are smaller and diverge less often.
        seed: The same seed gives the same draws.
        init: For any sites, the values from which to look for the mode.
        chain_method: `"vectorized"` runs all chains in one call, and is the default on a single
            accelerator and on a mesh. `"parallel"` runs each on a device or a thread of its own.
        resume: An earlier result to extend.
        checkpoint: A file that always holds the run so far. If it exists, the run goes on from it.
        checkpoint_every: The seconds between its updates.
        overwrite: Start anew even if the checkpoint exists.
        progress: Show a bar. By default, only on a terminal or in a notebook.
    """
    aim = driver.checked_aim(draws, max_draws, target_ess)
    settings = driver.checked_settings(chains, warmup, seed, target_accept, chain_method)
    saver = driver.Checkpoint(checkpoint, checkpoint_every)
    earlier = driver.earlier_run(resume, checkpoint, overwrite, "nuts")
    target = Target(model, arguments, init)
    settings["chain_method"] = driver.chosen_method(chain_method, earlier, target.is_spread)
    run = _Run(target, settings, earlier, driver.notes_of(model))
    return driver.carry_out(run, aim, earlier, saver, progress)


class _Run:
    def __init__(
        self,
        target: Target,
        settings: dict[str, Any],
        earlier: Posterior | None,
        notes: dict[str, Any],
    ) -> None:
        self.target, self.settings, self.kept, self.notes = target, settings, earlier, notes
        self.is_spread = target.is_spread
        self.chains = Chains(
            target, settings["chain_method"], settings["seed"], settings["target_accept"]
        )
        self.pending: list[Stretch] = []
        if earlier is not None:
            self.sampler = self._restored(earlier)

    def begin(self) -> None:
        if self.kept is None:
            self.sampler = warm.begin(self.target, self.settings["chains"], self.settings["seed"])

    def _restored(self, earlier: Posterior) -> warm.Sampler:
        driver.check_same(earlier, self.settings)
        metric = Metric(*(earlier._arrays[name] for name in Metric._fields))
        state = State(*(earlier._arrays[name] for name in State._fields))
        if earlier._run["sites"] != self.target.layout or not self._agrees(earlier, metric, state):
            raise InputError(driver.OTHER_PROBLEM)
        return warm.Sampler(metric, state, earlier._run["done"])

    def _agrees(self, earlier: Posterior, metric: Metric, state: State) -> bool:
        """Whether this model gives the same density and sites where the earlier chains stand."""
        positions = metric.position(state.point)
        pairs = [([self.target.evaluate(x)[0] for x in positions], state.potential)]
        if earlier.n_draws:
            sites = self.target.report(positions[:, None])[0]
            if set(sites) != set(earlier.draws):
                return False
            pairs += [(x, earlier.draws[name][:, -1:]) for name, x in sites.items()]
        tolerance = min(1e6 * jnp.finfo(jnp.result_type(float)).eps, 1e-4)
        return all(
            np.shape(x) == y.shape and np.allclose(x, y, tolerance, tolerance, equal_nan=True)
            for x, y in pairs
        )

    def advance(self, goal: int, tick: driver.Tick) -> Iterator[None]:
        warmup = self.settings["warmup"]
        while self.sampler.done < warmup:
            self.sampler = warm.window(self.target, self.chains, self.sampler, warmup, tick)
            yield
        metric, state, done = self.sampler
        for stretch in self.chains.run(state, metric, done, np.zeros(warmup + goal - done)):
            done += stretch.positions.shape[1]
            self.pending, self.sampler = (
                [*self.pending, stretch],
                warm.Sampler(metric, stretch.last, done),
            )
            tick(done)
            yield

    def split_error(self) -> float:
        return 0

    def so_far(self, goal: int) -> Posterior:
        metric, state, done = self.sampler
        pieces = [(self.kept.draws, self.kept.statistics)] if self.kept else []
        if self.pending:
            _, positions, statistics = jax.tree.map(joined, *self.pending)
            draws, logs = self.target.report(positions)
            pieces.append((draws, statistics | logs))
        pieces = [piece for piece in pieces if piece[0]] or [({}, {})]
        draws, statistics = (
            {name: joined(*(piece[k][name] for piece in pieces)) for name in pieces[0][k]}
            for k in range(2)
        )
        run = self.settings | {"done": done, "goal": goal, "sites": self.target.layout}
        arrays = metric._asdict() | state._asdict()
        found = Posterior("nuts", draws, statistics, run, arrays, self.notes, self.target.model)
        self.kept, self.pending = found, []
        return found
