"""The driver of `nuts`, `mcmc` and `vi`: options, the run loop, the stopping rule and resuming."""

import abc
import dataclasses
import inspect
import math
import operator
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from phylojax._io import archive, checkpoints
from phylojax._models.constraints import CONSTRAINTS
from phylojax._util import distributed, hardware, jit
from phylojax._util import progress as bars
from phylojax._util.errors import (
    LIMITS,
    InputError,
    checked_seed,
    expect,
    one_of,
    suggestion,
    warn,
    within_limits,
)
from phylojax.bayes._arguments import acceptance, checked, positive
from phylojax.bayes._inference.posterior import MOST_R_HAT, Posterior

OR_ELSE = (
    "So it cannot be continued. Go on with the options and the version of phylojax that it was run "
    "with, or start a new run. Its draws can still be read, with `load`."
)
OTHER_PROBLEM = f"The earlier run has other data, or another model or prior. {OR_ELSE}"
_DRAWS = 1000
_LONGEST_BATCH = 100  # draws in one call of the compiled code

Named = dict[str, np.ndarray]


class ChainStates(NamedTuple):
    """All that the next draw depends on, besides its number."""

    each: PyTree  # with a row for each chain
    shared: PyTree = None


class Sampler(abc.ABC):
    """What the driver runs: an `init`, a `step`, and how to report and restore their results."""

    model: Callable[[], Any]
    is_sharded = False  # on a mesh, so that all processes must act alike
    batch_seconds = 1.0
    titles = "Sampling", "Sampling"  # of the progress bar, in the warm-up and after it
    windows: tuple[int, ...] = ()  # the draws of the warm-up after which to call `adapt`

    @abc.abstractmethod
    def init(self) -> ChainStates:
        """The states before the first draw."""

    @abc.abstractmethod
    def restore(self, earlier: Posterior) -> ChainStates | None:
        """The last states of an earlier run, or None if it had another model or other data."""

    @abc.abstractmethod
    def step(self, state: PyTree, shared: PyTree, chain: Array, draw: Array) -> tuple[Any, Any]:
        """One draw of one chain, inside jit: the next state, and a row of results to keep."""

    @abc.abstractmethod
    def report(self, rows: PyTree) -> tuple[Named, Named]:
        """The draws and statistics of some rows, whose first axes are chain and draw."""

    @abc.abstractmethod
    def header(self, draws: Named) -> dict[str, Any]:
        """What to save of a run besides its settings, as JSON, given all its draws so far."""

    def adapt(self, states: ChainStates, rows: PyTree, window: int) -> ChainStates:
        """The states tuned with the rows of all chains, at the end of one of the `windows`."""
        return states

    def check(self, states: ChainStates) -> None:  # noqa: B027
        """Raise an error if the chains cannot go on from these states."""

    def split_error(self) -> float:
        """The greatest standard error of a split's frequency, as of the last `header`."""
        return 0


class RunOptions:
    """The checked options that all samplers take. `nuts` documents them."""

    def __init__(
        self,
        method: str,
        *,
        draws: int,
        chains: int,
        warmup: int,
        target_ess: float | None,
        target_error: float | None = None,
        max_draws: int,
        target_accept: float,
        seed: int,
        chain_method: str | None,
        resume: Any,
        checkpoint: archive.FileName | None,
        checkpoint_every: float,
        overwrite: bool,
    ) -> None:
        self.method, self._chain_method = method, chain_method
        self.draws = within_limits(draws, "draws")
        self.max_draws = within_limits(max_draws, "max_draws")
        self.target_ess, self.target_error = (
            None if value is None else float(positive(value, name))
            for name, value in (("target_ess", target_ess), ("target_error", target_error))
        )
        one_of(chain_method or "parallel", ("parallel", "vectorized"), "chain method")
        self.settings: dict[str, Any] = {  # the draws depend on these, so resuming must keep them
            "chains": within_limits(chains, "chains"),
            "warmup": within_limits(warmup, "warmup"),
            "seed": checked_seed(seed),
            "target_accept": acceptance(target_accept),
        }
        interval = float(checked(checkpoint_every, "checkpoint_every", CONSTRAINTS["nonnegative"]))
        self.checkpoint = _checkpoint(checkpoint, overwrite, interval)
        self.earlier = earlier_run(resume, checkpoint, overwrite, method)

    def chain_method(self, is_sharded: bool) -> str:
        has_room = hardware.platform() == "cpu" or jax.local_device_count() > 1
        usual = "parallel" if has_room and not is_sharded else "vectorized"
        method = self._chain_method or (
            self.earlier._run["chain_method"] if self.earlier else usual
        )
        if method == "parallel" and is_sharded:
            raise InputError(
                "On a mesh the chains are vectorized, and its axis 'chains' spreads them."
            )
        return method


class Run:
    """Chains that go on until the stopping rule holds, and are saved on the way."""

    def __init__(self, sampler: Sampler, options: RunOptions, model: Any) -> None:
        self._sampler, self._options = sampler, options
        self._notes = dict(model.notes) if isinstance(model, Noted) else {}
        method = options.chain_method(sampler.is_sharded)
        self._settings: dict[str, Any] = options.settings | {"chain_method": method}
        self._batch, self._batch_size = _over_chains(self._one_batch, method), 1
        self._goal, self._done = options.draws, 0  # `done` counts the warm-up too
        self._rows: list[PyTree] = []  # not reported yet
        self._reported: list[tuple[Named, Named]] = []
        if earlier := options.earlier:
            for name, value in self._settings.items():
                if (stored := earlier._run.get(name)) != value:
                    raise InputError(f"The earlier run has {name} {stored}, not {value}. {OR_ELSE}")
            if (states := sampler.restore(earlier)) is None:
                raise InputError(OTHER_PROBLEM)
            self._states, self._done = states, earlier._run["done"]
            self._goal = max(self._goal, earlier._run["goal"])
            if earlier.draws:
                self._reported = [(earlier.draws, earlier.statistics)]

    def unchecked(self, progress: bool | None) -> Posterior:
        """The first goal of a new run, whether or not its chains converge."""
        with bars.counter(progress, "Compiling", self._settings["warmup"] + self._goal) as bar:
            self._states = self._sampler.init()
            return self._reach_goal(bar)

    def complete(self, progress: bool | None) -> Posterior:
        options = self._options
        with bars.counter(progress, "Compiling", self._settings["warmup"] + self._goal) as bar:
            checkpoints.save()  # the searches for the chains' start
            if options.earlier is None:
                self._states = self._sampler.init()
            while True:
                posterior, faults = self._reach_goal(bar), []
                factor = _shortfall(posterior, options.target_ess) if options.target_ess else 1
                if factor > 1:
                    faults.append(f"The least effective sample size is {posterior.min_ess:.0f}")
                wanted = options.target_error
                if wanted and (error := self._sampler.split_error()) > wanted:
                    bar.set_postfix_str(f"split error {error:.3f}")
                    factor = max(factor, float(np.clip((error / wanted) ** 2, 1.2, 2)))
                    faults.append(f"A split's frequency has the standard error {error:.3f}")
                if not faults or self._goal >= options.max_draws:
                    break
                self._goal = min(math.ceil(factor * self._goal), options.max_draws)
        if problems := posterior.problems or [f"{fault}, at max_draws." for fault in faults]:
            warn(" ".join(problems), RuntimeWarning)
        return posterior

    def _reach_goal(self, bar: Any) -> Posterior:
        """Draw up to the goal. Save when that is due, on Ctrl-C, and at the end."""
        sampler, warmup = self._sampler, self._settings["warmup"]
        try:
            for window, end in enumerate(sampler.windows):  # a window is saved only when whole
                if batches := list(self._batches(end, bar)):
                    rows = _joined([rows for _, rows, _ in batches])
                    self._states, self._done = sampler.adapt(batches[-1][0], rows, window), end
                    self._save_if_due()
            for end in warmup, warmup + self._goal:
                for states, rows, done in self._batches(end, bar):
                    kept = [*self._rows, rows] if done > warmup else []
                    self._states, self._rows, self._done = states, kept, done
                    self._save_if_due()
            bar.update(warmup + self._goal - bar.n)
            return self._save()
        except KeyboardInterrupt:
            if self._options.checkpoint:
                self._save()
            raise

    def _batches(self, end: int, bar: Any) -> Iterator[tuple[ChainStates, PyTree, int]]:
        """The states, rows and draw count after each batch. Draws do not depend on batch sizes."""
        sampler, states, done = self._sampler, self._states, self._done
        while done < end:
            started, count = time.monotonic(), min(self._batch_size, end - done)
            chains = np.arange(self._settings["chains"])
            each, rows = self._batch((chains, states.each), (states.shared, done, count))
            states, done = states._replace(each=each), done + count
            sampler.check(states)
            size = sampler.batch_seconds * count / max(time.monotonic() - started, 1e-3)
            size = np.clip(size, 1, _LONGEST_BATCH)
            self._batch_size = int(distributed.agreed(size, sampler.is_sharded))
            warmup = self._settings["warmup"]
            bar.total, bar.desc = warmup + self._goal, sampler.titles[done > warmup]
            bar.update(done - bar.n)
            yield states, jax.tree.map(lambda x, count=count: x[:, :count].copy(), rows), done

    def _one_batch(self, of_chain: tuple[Array, PyTree], of_all: tuple[Any, ...]) -> Any:
        (chain, state), (shared, first, count) = of_chain, of_all
        step = distributed.jit(self._sampler.step)  # so that it is traced once

        def draw(k: Array, carry: tuple[PyTree, PyTree]) -> tuple[PyTree, PyTree]:
            state, row = step(carry[0], shared, chain, first + k)
            return state, jax.tree.map(lambda rows, x: rows.at[k].set(x), carry[1], row)

        row = jax.eval_shape(step, state, shared, chain, first)[1]
        rows = jax.tree.map(lambda x: jnp.zeros((_LONGEST_BATCH, *x.shape), x.dtype), row)
        return jax.lax.fori_loop(0, count, draw, (state, rows))

    def _save_if_due(self) -> None:
        if (checkpoint := self._options.checkpoint) and checkpoint.is_due(self._sampler.is_sharded):
            self._save()

    def _save(self) -> Posterior:
        if (checkpoint := self._options.checkpoint) is None:
            return self._posterior()
        with checkpoint.saving() as path:
            posterior = self._posterior()
            if jax.process_index() == 0 or not self._sampler.is_sharded:
                posterior.save(path, overwrite=True)
        return posterior

    def _posterior(self) -> Posterior:
        sampler = self._sampler
        if self._rows:
            pieces = [*self._reported, sampler.report(_joined(self._rows))]
            each = zip(_joined(pieces), pieces[-1], strict=True)  # JAX sorts the keys of a dict
            draws, statistics = ({name: x[name] for name in order} for x, order in each)
            self._reported, self._rows = [(draws, statistics)], []
        draws, statistics = self._reported[0] if self._reported else ({}, {})
        run = self._settings | {"done": self._done, "goal": self._goal} | sampler.header(draws)
        saved = run, by_path(self._states.each) | by_path(self._states.shared), self._notes
        return Posterior(self._options.method, draws, statistics, *saved, sampler.model)


def by_path(state: PyTree) -> Named:
    """The arrays of a state under their names in a file, such as `tuning.step_size`."""
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


def _joined(pieces: list[PyTree]) -> PyTree:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=1), *pieces)


def _shortfall(posterior: Posterior, wanted: float) -> float:
    """The factor by which to lengthen the chains. R-hat - 1 falls about as their length grows."""
    factor = np.fmax(wanted / posterior.min_ess, (posterior.max_r_hat - 1) / (MOST_R_HAT - 1))
    return 1 if factor < 1 else float(np.clip(np.nan_to_num(1.1 * factor, nan=2), 1.2, 2))


def _over_chains(function: Callable[[Any, Any], Any], method: str) -> Callable[[Any, Any], Any]:
    """A function of one chain, mapped over the rows of its first argument by vmap or threads."""
    if method == "vectorized":
        mapped = distributed.jit(jax.vmap(function, (0, None)), compiler_options=jit.options(2))
        return lambda each, shared: jax.device_get(mapped(each, shared))
    compiled, is_compiled = distributed.jit(function, compiler_options=jit.options(2)), False

    def in_threads(each: PyTree, shared: PyTree) -> PyTree:
        nonlocal is_compiled
        count, devices = len(jax.tree.leaves(each)[0]), jax.local_devices()

        def of_chain(chain: int) -> PyTree:
            row = jax.tree.map(operator.itemgetter(chain), each)
            with jax.default_device(devices[chain % len(devices)]):
                return jax.device_get(compiled(row, shared))

        results = [] if is_compiled else [of_chain(0)]  # or every thread would compile it
        is_compiled, pool = True, ThreadPoolExecutor(max(len(devices), hardware.cores()))
        try:
            results += pool.map(of_chain, range(len(results), count))
        finally:  # after Ctrl-C, the checkpoint must not wait for a slow draw
            pool.shutdown(wait=False, cancel_futures=True)
        return jax.tree.map(lambda *x: np.stack(x), *results)

    return in_threads


@dataclasses.dataclass(frozen=True)
class Noted:
    """A model, with notes for its posterior and checkpoints to keep."""

    model: Callable[[], Any]
    notes: dict[str, Any]
    moves: int | None = None  # the tree moves that suit it, if each has to prune

    def __call__(self) -> Any:
        return self.model()


def _checkpoint(
    path: archive.FileName | None, overwrite: bool, interval: float = checkpoints.INTERVAL
) -> checkpoints.Checkpoint | None:
    if path is None:
        return None
    return checkpoints.Checkpoint(path, archive.has_arrays, overwrite, interval)


def earlier_run(
    resume: Any, checkpoint: archive.FileName | None, overwrite: bool, method: str | None
) -> Posterior | None:
    """The run to go on from, if any. Without a `method`, it may be a run of either sampler."""
    if (file := _checkpoint(checkpoint, overwrite)) and not file.is_new:
        if resume is not None:
            raise InputError(f"{checkpoint} holds a run already. Resume that one, or the other.")
        resume = Posterior.load(file.path)
    if resume is not None:
        resume = getattr(resume, "posterior", resume)
        expect(resume, Posterior, method or "date")
        if resume.method == "svi":
            raise InputError("Only a run of NUTS can be resumed, or one over topologies.")
        if "vi" in (method, resume.method) and method != resume.method:
            raise InputError(f"Only one of this run and the earlier is variational. {OR_ELSE}")
        if method not in (None, resume.method):
            raise InputError(f"Only one of this run and the earlier samples topologies. {OR_ELSE}")
    return resume


def options_of(sampler: Callable[..., Any]) -> list[str]:
    """The options that `sample` and `date` hand on. They name the lengths' site themselves."""
    parameters = inspect.signature(sampler).parameters.values()
    return [x.name for x in parameters if x.kind == x.KEYWORD_ONLY and x.name != "lengths"]


def handed_on(
    caller: Callable[..., Any],
    sampler: Callable[..., Any],
    given: dict[str, Any],
    targets: Mapping[str, float],
) -> dict[str, Any]:
    """The options for a sampler, checked before the caller's search for a start.

    They include the `targets` unless `draws` is given, and any earlier run as `resume`.
    """
    method, known = sampler.__name__, options_of(sampler)
    if unknown := [name for name in given if name not in known]:
        advice = suggestion(unknown[0], [*options_of(caller), *known])
        raise InputError(f"{method.upper()} has no option {unknown[0]!r}. {advice}")
    for name in LIMITS:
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
