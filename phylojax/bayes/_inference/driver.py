"""What `nuts` and `mcmc` share: their options, and runs that go on to a target and are saved."""

import dataclasses
import inspect
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from phylojax._io import checkpoints
from phylojax._models.constraints import CONSTRAINTS
from phylojax._search.search import checked_seed
from phylojax._util import distributed, files, hardware
from phylojax._util import progress as bars
from phylojax._util.errors import (
    LIMITS,
    InputError,
    expect,
    one_of,
    suggestion,
    warn,
    within_limits,
)
from phylojax.bayes._arguments import acceptance, checked, positive
from phylojax.bayes._inference import storage
from phylojax.bayes._inference.hmc import METHODS
from phylojax.bayes._inference.posterior import MOST_R_HAT, Posterior

OR_ELSE = (
    "So it cannot be continued. Go on with the options and the version of phylojax that it was run "
    "with, or start a new run. Its draws can still be read, with `load`."
)
OTHER_PROBLEM = f"The earlier run has other data, or another model or prior. {OR_ELSE}"
_DRAWS = 1000

Tick = Callable[[int], None]  # takes how many draws each chain has made, with the warm-up's


class Run(Protocol):
    settings: dict[str, Any]

    @property
    def is_spread(self) -> bool:
        """Whether it is on a mesh, so that all processes must act alike."""

    def begin(self) -> None:
        """Places the chains, unless an earlier run has."""

    def advance(self, goal: int, tick: Tick) -> Iterator[None]:
        """Until each chain has kept so many draws. It yields wherever the run may be saved."""

    def so_far(self, goal: int) -> Posterior: ...

    def split_error(self) -> float:
        """The greatest standard error of any split's frequency, at the last `so_far`."""


@dataclasses.dataclass(frozen=True)
class Noted:
    """A model, with notes for its posterior and checkpoints to keep."""

    model: Callable[[], Any]
    notes: dict[str, Any]

    def __call__(self) -> Any:
        return self.model()


def notes_of(model: Any) -> dict[str, Any]:
    return dict(model.notes) if isinstance(model, Noted) else {}


class Aim(NamedTuple):
    """When a run ends."""

    draws: int
    max_draws: int
    ess: float | None
    split_error: float | None


def checked_aim(draws: Any, max_draws: Any, target_ess: Any, target_error: Any = None) -> Aim:
    return Aim(
        within_limits(draws, "draws"),
        within_limits(max_draws, "max_draws"),
        None if target_ess is None else float(positive(target_ess, "target_ess")),
        None if target_error is None else float(positive(target_error, "target_error")),
    )


def checked_settings(
    chains: Any, warmup: Any, seed: Any, target_accept: Any, chain_method: Any
) -> dict[str, Any]:
    """What the draws depend on, and so must stay the same when a run is resumed."""
    one_of(chain_method or METHODS[0], METHODS, "chain method")
    return {
        "chains": within_limits(chains, "chains"),
        "warmup": within_limits(warmup, "warmup"),
        "seed": checked_seed(seed),
        "target_accept": acceptance(target_accept),
    }


def chosen_method(given: str | None, earlier: Posterior | None, is_spread: bool) -> str:
    has_room = hardware.platform() == "cpu" or jax.local_device_count() > 1
    usual = "parallel" if has_room and not is_spread else "vectorized"
    method = given or (earlier._run["chain_method"] if earlier else usual)
    if method == "parallel" and is_spread:
        raise InputError("On a mesh the chains are vectorized, and its axis 'chains' spreads them.")
    return method


def earlier_run(
    resume: Any, checkpoint: Any, overwrite: bool, method: str | None
) -> Posterior | None:
    """Without a `method`, it may be of either sampler."""
    path = None if checkpoint is None else files.check_destination(checkpoint, True)
    if path and overwrite:
        checkpoints.check_replaceable(path, storage.is_archive)
    elif path and path.exists():
        if resume is not None:
            raise InputError(f"{checkpoint} holds a run already. Resume that one, or the other.")
        resume = Posterior.load(checkpoint)
    if resume is not None:
        resume = getattr(resume, "posterior", resume)
        expect(resume, Posterior, method or "date")
        if resume.method == "svi":
            raise InputError("Only a run of NUTS can be resumed, or one over topologies.")
        if method not in (None, resume.method):
            raise InputError(f"Only one of this run and the earlier samples topologies. {OR_ELSE}")
    return resume


def check_same(earlier: Posterior, settings: Mapping[str, Any]) -> None:
    for name, value in settings.items():
        if (stored := earlier._run.get(name)) != value:
            raise InputError(f"The earlier run has {name} {stored}, not {value}. {OR_ELSE}")


def options_of(sampler: Callable[..., Any]) -> list[str]:
    """Those that `sample` and `date` hand on. They name the site of the lengths themselves."""
    parameters = inspect.signature(sampler).parameters.values()
    return [x.name for x in parameters if x.kind == x.KEYWORD_ONLY and x.name != "lengths"]


def handed_on(
    caller: Callable[..., Any],
    sampler: Callable[..., Any],
    given: dict[str, Any],
    targets: Mapping[str, float],
) -> dict[str, Any]:
    """With the `targets` unless `draws` is given, and any earlier run as `resume`."""
    method, known = sampler.__name__, options_of(sampler)
    for name in set(given) - set(known):
        advice = suggestion(name, [*options_of(caller), *known])
        raise InputError(f"{method.upper()} has no option {name!r}. {advice}")
    for name in LIMITS:  # the sampler checks them too, but only after the search for its start
        if given.get(name) is not None:
            within_limits(given[name], name)
    if targets and "draws" not in given:
        most = within_limits(given["max_draws"], "max_draws")
        given = {"draws": min(_DRAWS, most), **targets, **given}
    earlier = earlier_run(
        given.get("resume"), given.get("checkpoint"), given.get("overwrite", False), method
    )
    # With overwrite, the sampler does not read the checkpoint again.
    return given if earlier is None else given | {"resume": earlier, "overwrite": True}


class Checkpoint:
    def __init__(self, path: str | os.PathLike[str] | None, every: Any) -> None:
        self._path = path
        interval = float(checked(every, "checkpoint_every", CONSTRAINTS["nonnegative"]))
        self._schedule = checkpoints.Schedule(interval)

    def save(self, run: Run, goal: int) -> Posterior:
        with self._schedule.saving():
            found = run.so_far(goal)
            if self._path is not None and (jax.process_index() == 0 or not run.is_spread):
                found.save(self._path, overwrite=True)
        return found

    def keep_up(self, run: Run, goal: int, tick: Tick) -> Posterior:
        """Advances the run, and saves it now and then, on Ctrl-C and at the end."""
        is_kept = self._path is not None
        try:
            for _ in run.advance(goal, tick):
                if is_kept and distributed.agreed(self._schedule.is_due, run.is_spread):
                    self.save(run, goal)
            return self.save(run, goal)
        except KeyboardInterrupt:
            if is_kept:
                self.save(run, goal)
            raise


def carry_out(
    run: Run, aim: Aim, earlier: Posterior | None, checkpoint: Checkpoint, progress: bool | None
) -> Posterior:
    goal, warmup = max(aim.draws, earlier._run["goal"] if earlier else 0), run.settings["warmup"]
    with bars.counter(progress, "Compiling", warmup + goal) as bar:

        def tick(done: int) -> None:
            bar.total, bar.desc = warmup + goal, "Sampling"
            bar.update(done - bar.n)

        checkpoints.save()  # what found the chains' start
        run.begin()
        while True:
            found, faults = checkpoint.keep_up(run, goal, tick), []
            tick(warmup + goal)
            factor = _shortfall(found, aim.ess) if aim.ess else 1
            if factor > 1:
                faults.append(f"The least effective sample size is {found.min_ess:.0f}")
            if aim.split_error and (error := run.split_error()) > aim.split_error:
                bar.set_postfix_str(f"split error {error:.3f}")
                factor = max(factor, float(np.clip((error / aim.split_error) ** 2, 1.2, 2)))
                faults.append(f"A split's frequency has the standard error {error:.3f}")
            if not faults or goal >= aim.max_draws:
                break
            goal = min(math.ceil(factor * goal), aim.max_draws)
    if problems := found.problems or [f"{fault}, at max_draws." for fault in faults]:
        warn(" ".join(problems), RuntimeWarning)
    return found


def _shortfall(found: Posterior, wanted: float) -> float:
    """By what factor to lengthen the chains. R-hat - 1 falls about as their length grows."""
    factor = np.fmax(wanted / found.min_ess, (found.max_r_hat - 1) / (MOST_R_HAT - 1))
    return 1 if factor < 1 else float(np.clip(np.nan_to_num(1.1 * factor, nan=2), 1.2, 2))
