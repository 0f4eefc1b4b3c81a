"""NUTS that needs no tuning, runs to a target, and can be resumed."""

import dataclasses
import math
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from phylojax import _hardware as hardware
from phylojax import _text as text
from phylojax._analysis import progress as bars
from phylojax._analysis import together
from phylojax._errors import InputError, expect, one_of, warn, whole_number
from phylojax._models.constraints import CONSTRAINTS
from phylojax.bayes import _warmup as warm
from phylojax.bayes._arguments import checked, positive
from phylojax.bayes._chains import METHODS, Chains, State, Stretch
from phylojax.bayes._metric import Metric
from phylojax.bayes._posterior import MOST_R_HAT, Posterior
from phylojax.bayes._target import Target

OR_ELSE = "Go on with what it was run with, or start a new run."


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
    _notes: Mapping[str, Any] | None = None,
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
    draws, max_draws = whole_number(draws, "draws", 4), whole_number(max_draws, "max_draws", 4)
    wanted = None if target_ess is None else float(positive(target_ess, "target_ess"))
    pause = float(checked(checkpoint_every, "checkpoint_every", CONSTRAINTS["nonnegative"]))
    positive(target_accept, "target_accept")
    resume = earlier_run(resume, checkpoint, overwrite)
    settings: dict[str, Any] = {
        "chains": whole_number(chains, "chains", least=1),
        "warmup": whole_number(warmup, "warmup", least=20),
        "seed": whole_number(seed, "The seed", 0, 2**31 - 1),
        "target_accept": float(checked(target_accept, "target_accept", CONSTRAINTS["proportion"])),
    }
    target = Target(model, arguments, init)
    settings["chain_method"] = chosen_method(chain_method, resume, target.is_spread)
    run = _Run(target, settings, resume, dict(_notes or {}), checkpoint, pause)
    with bars.counter(progress, "Sampling") as bar:
        found = run.to(max(draws, resume._run["goal"] if resume else 0), bar)
        while wanted and found.n_draws < max_draws and (factor := shortfall(found, wanted)) > 1:
            found = run.to(min(math.ceil(factor * found.n_draws), max_draws), bar)
    problems = list(found.problems)
    if wanted and not problems and found.min_ess < wanted:
        problems.append(f"The least effective sample size is {found.min_ess:.0f}, at max_draws.")
    if problems:
        warn(" ".join(problems), RuntimeWarning)
    return found


def chosen_method(given: str | None, resume: Posterior | None, is_spread: bool) -> str:
    one_of(given or METHODS[0], METHODS, "chain method")
    has_room = hardware.platform() == "cpu" or jax.local_device_count() > 1
    usual = "parallel" if has_room and not is_spread else "vectorized"
    method = given or (resume._run["chain_method"] if resume else usual)
    if method == "parallel" and is_spread:
        raise InputError("On a mesh the chains are vectorized, and its axis 'chains' spreads them.")
    return method


def earlier_run(
    resume: Any, checkpoint: Any, overwrite: bool, method: str = "nuts"
) -> Posterior | None:
    if (
        checkpoint is not None
        and text.check_destination(checkpoint, True).exists()
        and not overwrite
    ):
        if resume is not None:
            raise InputError(f"{checkpoint} holds a run already. Resume that one, or the other.")
        resume = Posterior.load(checkpoint)
    if resume is not None:
        resume = getattr(resume, "posterior", resume)
        expect(resume, Posterior, method)
        if resume.method == "svi":
            raise InputError("Only a run of NUTS can be resumed, or one over topologies.")
        if resume.method != method:
            raise InputError(f"Only one of this run and the earlier samples topologies. {OR_ELSE}")
    return resume


def check_settings(earlier: Posterior, settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if earlier._run[name] != value:
            raise InputError(
                f"The earlier run has {name} {earlier._run[name]}, not {value}. {OR_ELSE}"
            )


def shortfall(found: Posterior, wanted: float) -> float:
    """By what factor to lengthen the chains. R-hat - 1 falls about as their length grows."""
    factor = np.fmax(wanted / found.min_ess, (found.max_r_hat - 1) / (MOST_R_HAT - 1))
    return 1 if factor < 1 else float(np.clip(np.nan_to_num(1.1 * factor, nan=2), 1.2, 2))


@dataclasses.dataclass
class _Run:
    target: Target
    settings: dict[str, Any]
    kept: Posterior | None
    notes: dict[str, Any]
    checkpoint: str | os.PathLike[str] | None
    pause: float

    def __post_init__(self) -> None:
        options = self.settings
        self.chains = Chains(
            self.target, options["chain_method"], options["seed"], options["target_accept"]
        )
        self.pending: list[Stretch] = []
        self.due = time.monotonic() + self.pause
        if self.kept is None:
            self.sampler = warm.begin(self.target, options["chains"], options["seed"])
        else:
            self.sampler = self._restored(self.kept)

    def _restored(self, earlier: Posterior) -> warm.Sampler:
        check_settings(earlier, self.settings)
        metric = Metric(*(earlier._arrays[name] for name in Metric._fields))
        state = State(*(earlier._arrays[name] for name in State._fields))
        if earlier._run["sites"] != self.target.layout or not self._agrees(earlier, metric, state):
            raise InputError(
                f"The earlier run has other data, or another model or prior. {OR_ELSE}"
            )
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

    def to(self, goal: int, bar: Any) -> Posterior:
        """Until each chain has kept so many draws."""
        warmup = self.settings["warmup"]
        bar.total = warmup + goal
        bar.update(self.sampler.done - bar.n)
        try:
            while self.sampler.done < warmup:
                self.sampler = warm.window(
                    self.target, self.chains, self.sampler, warmup, bar.update
                )
                self._save_if_due(goal)
            metric, state, done = self.sampler
            for stretch in self.chains.run(state, metric, done, np.zeros(warmup + goal - done)):
                done += stretch.positions.shape[1]
                self.pending, self.sampler = (
                    [*self.pending, stretch],
                    warm.Sampler(metric, stretch.last, done),
                )
                bar.update(done - bar.n)
                self._save_if_due(goal)
        except KeyboardInterrupt:
            self._save(goal)
            raise
        self._save(goal)
        return self._so_far(goal)

    def _save_if_due(self, goal: int) -> None:
        now = time.monotonic()
        if self.checkpoint is not None and together.agreed(now >= self.due, self.target.is_spread):
            self._save(goal)
            self.due = now + max(self.pause, 5 * (time.monotonic() - now))

    def _save(self, goal: int) -> None:
        if self.checkpoint is not None:
            found = self._so_far(goal)
            if jax.process_index() == 0 or not self.target.is_spread:
                found.save(Path(self.checkpoint), overwrite=True)

    def _so_far(self, goal: int) -> Posterior:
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
        found = Posterior("nuts", draws, statistics, run, arrays, self.notes)
        self.kept, self.pending = found, []
        return found


def joined(*arrays: np.ndarray) -> np.ndarray:
    return np.concatenate(arrays, axis=1)
