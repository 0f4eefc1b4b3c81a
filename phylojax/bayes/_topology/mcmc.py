"""Runs of coupled chains over topologies, which go on to a target and can be resumed."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from phylojax._util import jit
from phylojax._util.errors import InputError
from phylojax.bayes._inference import driver
from phylojax.bayes._inference.hmc import Runner, joined
from phylojax.bayes._inference.laplace import NO_DENSITY
from phylojax.bayes._inference.posterior import Posterior
from phylojax.bayes._topology.kernel import TreeKernel, TreeState
from phylojax.bayes._topology.result import TreePosterior
from phylojax.bayes._topology.split_diagnostics import SplitRecord

_LONGEST_STRETCH, _STRETCH_SECONDS = 100, 3  # each stretch pays for fresh memory

Init = Mapping[str, Any]


def mcmc(
    model: Callable[..., Any],
    *arguments: Any,
    draws: int = 1000,
    chains: int = 4,
    warmup: int = 250,
    coupled: int = 1,
    heating: float | None = None,
    stones: int | None = None,
    moves: int | None = None,
    algorithm: str | None = None,
    lengths: str = "lengths",
    target_error: float | None = None,
    target_ess: float | None = None,
    max_draws: int = 20_000,
    target_accept: float = 0.8,
    seed: int = 0,
    init: Init | Sequence[Init] | None = None,
    chain_method: str | None = None,
    resume: TreePosterior | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float = 10,
    overwrite: bool = False,
    progress: bool | None = None,
) -> TreePosterior:
    """Sample a numpyro model that calls `sample_topology`, with `TreeKernel`.

    Args:
        model: A function that calls numpyro.
        arguments: The model's.
        draws: How many each chain keeps.
        chains: How many independent runs there are.
        warmup: The draws of each that tune the sampler, and are not kept.
        coupled: The chains of each run, as for `TreeKernel`, like the next five.
        heating: How much hotter each is than the last.
        stones: How many stepping stones lead to the marginal likelihood.
        moves: The tree moves of each draw.
        algorithm: `"HMC"` or `"NUTS"`.
        lengths: The site with an unrooted tree's branch lengths.
        target_error: Go on after `draws`, until no split's frequency has a larger standard error.
        target_ess: As for `nuts`, like the rest.
        max_draws: Give up on the targets after so many draws of each chain.
        target_accept: The acceptance rate of the trajectories.
        seed: The same seed gives the same draws.
        init: For any sites, the values to start from; or a list of such dicts, one for each run.
        chain_method: `"parallel"` or `"vectorized"`, for the runs. Coupled chains are vectorized.
        resume: An earlier result to extend.
        checkpoint: A file that always holds the run so far. If it exists, the run goes on from it.
        checkpoint_every: The seconds between its updates.
        overwrite: Start anew even if the checkpoint exists.
        progress: Show a bar. By default, only on a terminal or in a notebook.
    """
    aim = driver.checked_aim(draws, max_draws, target_ess, target_error)
    settings = driver.checked_settings(chains, warmup, seed, target_accept, chain_method)
    saver = driver.Checkpoint(checkpoint, checkpoint_every)
    earlier = driver.earlier_run(resume, checkpoint, overwrite, "mcmc")
    options: Any = {"coupled": coupled, "heating": heating, "stones": stones, "moves": moves}
    options |= {"algorithm": algorithm}
    kernel = TreeKernel(model, target_accept=target_accept, lengths=lengths, **options)
    settings |= {name: np.asarray(x).item() for name, x in options.items()}
    settings["chain_method"] = driver.chosen_method(chain_method, earlier, is_spread=False)
    if earlier is not None:
        driver.check_same(earlier, settings)
    kernel._bind(warmup, arguments, {})
    run = _Run(kernel, settings, _first_states(kernel, init, chains, seed), driver.notes_of(model))
    if earlier is not None:
        run.restore(earlier)
    return TreePosterior(driver.carry_out(run, aim, earlier, saver, progress))


def _first_states(kernel: TreeKernel, init: Any, chains: int, seed: int) -> TreeState:
    inits = [init or {}] * chains if isinstance(init, Mapping | None) else list(init)
    if len(inits) != chains or not all(isinstance(own, Mapping) for own in inits):
        raise InputError(f"init must be a dict of sites and values, or {chains} of them.")
    first = jax.jit(
        lambda k, own: kernel._first(jax.random.fold_in(jax.random.PRNGKey(seed), k), own),
        compiler_options=jit.options(0),
    )
    states = [
        first(k, {name: np.asarray(x) for name, x in own.items()}) for k, own in enumerate(inits)
    ]
    return jax.tree.map(lambda *x: np.stack(x), *states)


def _by_path(state: TreeState) -> dict[str, np.ndarray]:
    return {jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(state)}


class _Run:
    is_spread = False

    def __init__(
        self, kernel: TreeKernel, settings: dict[str, Any], state: TreeState, notes: dict[str, Any]
    ) -> None:
        self.kernel, self.settings, self.state, self.notes = kernel, settings, state, notes
        joint = kernel._joint
        self.pieces: list[Any] = []  # draws and statistics
        self.length = 1  # of the next stretch
        self.record = SplitRecord(len(joint.names), joint.is_dated)
        self.runner = Runner(self._stretch, settings["chain_method"], own=1, shared=1)
        self._density = jax.jit(joint.log_densities, compiler_options=jit.options(0))

    @property
    def done(self) -> int:
        return int(self.state.hmc_state.i[0, 0])

    def _row(self, state: TreeState) -> tuple[dict[str, Any], dict[str, Any]]:
        own = jax.tree.map(lambda x: x[0], state.hmc_state)
        return self.kernel.postprocess_fn((), {})(state.z), {
            "log_prior": state.log_prior,
            "log_likelihood": state.log_likelihoods[0],
            "acceptance_rate": own.accept_prob,
            "diverging": own.diverging,
            "energy": own.energy,
            "n_steps": own.num_steps,
            "tree_acceptance_rate": state.tree_acceptance_rate,
            "coupled_log_likelihoods": state.log_likelihoods,
            "swapped": state.swapped[:-1],
        }

    def _stretch(self, state: TreeState, count: Any) -> Any:
        def draw(k: Any, carry: Any) -> Any:
            state = self.kernel._next(carry[0])
            return state, jax.tree.map(lambda x, own: x.at[k].set(own), carry[1], self._row(state))

        like = jax.eval_shape(self._row, state)
        rows = jax.tree.map(lambda x: jnp.zeros((_LONGEST_STRETCH, *x.shape), x.dtype), like)
        return jax.lax.fori_loop(0, count, draw, (state, rows))

    def restore(self, earlier: Posterior) -> None:
        fresh, kept = _by_path(self.state), earlier._arrays
        agrees = all(name in kept and kept[name].shape == x.shape for name, x in fresh.items())
        if agrees and earlier._run["names"] == list(self.kernel._joint.names):
            self.state = jax.tree.unflatten(jax.tree.structure(self.state), map(kept.get, fresh))
            found = self._density(jax.tree.map(lambda x: x[0], self.state.z))
            stored = self.state.log_prior[0], self.state.log_likelihoods[0, 0]
            if not self.done or np.allclose(found, stored, 1e4 * np.finfo(found.dtype).eps, 1e-6):
                if earlier.draws:  # a stored run may lack the energies
                    unknown = {"energy": np.nan * earlier.statistics["log_prior"]}
                    self.pieces = [(earlier.draws, unknown | earlier.statistics)]
                return
        raise InputError(driver.OTHER_PROBLEM)

    def begin(self) -> None:
        """The chains are in place from the start."""

    def advance(self, goal: int, tick: driver.Tick) -> Iterator[None]:
        warmup = self.settings["warmup"]
        while (done := self.done) < warmup + goal:
            count = min(self.length, (warmup if done < warmup else warmup + goal) - done)
            started = time.monotonic()
            state, rows = self.runner(self.state, count)
            if not np.isfinite(state.log_prior + state.log_likelihoods[:, 0]).all():
                raise InputError(NO_DENSITY)
            rows = jax.tree.map(lambda x, end=count: x[:, :end].copy(), rows)
            self.state, self.pieces = state, self.pieces + [rows] * (done >= warmup)
            pace = count / (time.monotonic() - started)
            self.length = int(np.clip(_STRETCH_SECONDS * pace, 1, _LONGEST_STRETCH))
            tick(self.done)
            yield

    def split_error(self) -> float:
        return self.record.error()

    def so_far(self, goal: int) -> Posterior:
        joint, draws, statistics = self.kernel._joint, dict[str, Any](), dict[str, Any]()
        if self.pieces:
            draws, statistics = jax.tree.map(joined, *self.pieces)
            draws = {name: draws[name] for name in joint.order}
            self.pieces = [(draws, statistics)]
        run = self.settings | {
            "goal": goal,
            "powers": self.kernel._powers.tolist(),
            "names": list(joint.names),
            "is_dated": joint.is_dated,
            "by_node": joint.by_node,
            "split_deviation": self.record.update(draws[joint.topology]).deviation()
            if draws
            else None,
        }
        arrays = _by_path(self.state)
        return Posterior("mcmc", draws, statistics, run, arrays, self.notes, joint.model)
