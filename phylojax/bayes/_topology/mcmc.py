"""`mcmc`, which has the driver run `TreeKernel`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from phylojax._util import jit
from phylojax._util.errors import InputError
from phylojax.bayes._inference import driver
from phylojax.bayes._inference.driver import ChainStates, Named
from phylojax.bayes._inference.laplace import NO_DENSITY
from phylojax.bayes._inference.posterior import Posterior
from phylojax.bayes._topology.augmentation import check_room
from phylojax.bayes._topology.joint import Joint
from phylojax.bayes._topology.kernel import TreeKernel, TreeState
from phylojax.bayes._topology.result import SplitTrace, TreePosterior, has_ancestry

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
    ancestral_states: bool | None = None,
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
        arguments: The positional arguments of the model.
        draws: The number of draws that each run keeps.
        chains: The number of independent runs.
        warmup: The number of draws of each run that tune the sampler, and are not kept.
        coupled: The number of Metropolis-coupled chains in a run. All but the first are heated.
        heating: The k-th heated chain has the likelihood to the power `(1 + heating) ** -k`. By
            default, 1.8 over the square root of the number of branches.
        stones: The number of stepping stones for the marginal likelihood: further coupled chains,
            whose powers fall to 0. By default there are none.
        moves: The number of tree moves in each draw. By default 2 for each branch, or 6 with NUTS.
        algorithm: `"HMC"`, the default for an unrooted tree, or `"NUTS"`, the one for a time tree.
        ancestral_states: Sample the states at all nodes, in place of summing them out. That is far
            faster on an outbreak. By default it is done on a time tree of close sequences.
        lengths: The name of the site with an unrooted tree's branch lengths.
        target_error: Go on after `draws`, until no split's frequency has a larger standard error.
            By default there is no such target.
        target_ess: Go on after `draws`, until all quantities have this effective sample size, and
            an R-hat under 1.01. By default there is no such target.
        max_draws: The number of draws of each run at which to give up on the targets.
        target_accept: The acceptance rate to tune the trajectories for.
        seed: The random seed. The same seed gives the same draws.
        init: Values of any sites to start from, or a list of such dicts, one for each run.
        chain_method: `"vectorized"` makes all runs in one call, and is the default on a single
            accelerator. `"parallel"` gives each run a device or a thread of its own.
        resume: An earlier result to extend.
        checkpoint: A file that always holds the run so far. If it exists, the run goes on from it.
        checkpoint_every: The seconds between updates of the checkpoint.
        overwrite: Start anew even if the checkpoint exists.
        progress: Show a progress bar. By default, only on a terminal or in a notebook.
    """
    options = driver.RunOptions(
        "mcmc",
        draws=draws,
        chains=chains,
        warmup=warmup,
        target_ess=target_ess,
        target_error=target_error,
        max_draws=max_draws,
        target_accept=target_accept,
        seed=seed,
        chain_method=chain_method,
        resume=resume,
        checkpoint=checkpoint,
        checkpoint_every=checkpoint_every,
        overwrite=overwrite,
    )
    chosen: Any = {"coupled": coupled, "heating": heating, "stones": stones, "moves": moves}
    chosen |= {"algorithm": algorithm, "ancestral_states": ancestral_states}
    kernel = TreeKernel(model, target_accept=target_accept, lengths=lengths, **chosen)
    options.settings |= {name: np.asarray(x).item() for name, x in chosen.items()}
    inits = inits_of(init, chains)
    lacks_states = options.earlier is not None and not has_ancestry(options.earlier)
    kernel._bind(warmup, arguments, {}, False if lacks_states else None)
    if (
        isinstance(model, driver.Noted)
        and model.moves
        and moves is None
        and not kernel._augmentation
    ):
        kernel._count = options.settings["moves"] = model.moves
    sampler = TreeSampler(kernel, inits, seed)
    return TreePosterior(driver.Run(sampler, options, model).complete(progress))


def inits_of(init: Init | Sequence[Init] | None, chains: int) -> list[Init]:
    inits = [init or {}] * chains if isinstance(init, Mapping | None) else list(init)
    if len(inits) != chains or not all(isinstance(values, Mapping) for values in inits):
        raise InputError(f"init must be a dict of sites and values, or {chains} of them.")
    return inits


class AbstractTreeSampler(driver.Sampler):
    """A sampler of topologies, whose rows are the sites' values and some statistics."""

    batch_seconds = 3.0  # each batch pays for fresh memory

    def __init__(self, joint: Joint) -> None:
        self._joint, self.model = joint, joint.model
        self._splits = SplitTrace(len(joint.names), joint.is_dated)

    def report(self, rows: tuple[Named, Named]) -> tuple[Named, Named]:
        return {name: rows[0][name] for name in self._joint.order}, rows[1]

    def header(self, draws: Named) -> dict[str, Any]:
        joint = self._joint
        deviation = self._splits.update(draws[joint.topology]).deviation() if draws else None
        return {
            "names": list(joint.names),
            "is_dated": joint.is_dated,
            "by_node": joint.by_node,
            "split_deviation": deviation,
        }

    def split_error(self) -> float:
        return self._splits.error()


class TreeSampler(AbstractTreeSampler):
    """Each of the driver's chains is a run of coupled chains, which tune themselves."""

    def __init__(self, kernel: TreeKernel, inits: list[Init], seed: int) -> None:
        super().__init__(kernel._joint)
        self._kernel = kernel
        if kernel._augmentation:
            for init in inits:
                kernel._augmentation.allow_for(init)
        first = jax.jit(
            lambda k, init: kernel._first(jax.random.fold_in(jax.random.PRNGKey(seed), k), init),
            compiler_options=jit.options(0),
        )
        states = [
            first(k, {name: np.asarray(x) for name, x in init.items()})
            for k, init in enumerate(inits)
        ]
        self._first = jax.tree.map(lambda *x: np.stack(x), *states)

    def init(self) -> ChainStates:
        return ChainStates(self._first)

    def step(self, state: TreeState, shared: None, chain: Array, draw: Array) -> Any:
        state = self._kernel._next(state)
        statistics = {name: x[0] for name, x in state.trajectories.items()} | {
            "log_prior": state.log_prior,
            "log_likelihood": state.log_likelihoods[0],
            "tree_acceptance_rate": state.tree_acceptance_rate,
            "coupled_log_likelihoods": state.log_likelihoods,
            "swapped": state.swapped[:-1],
        }
        return state, (self._kernel.postprocess_fn((), {})(state.z), statistics)

    def check(self, states: ChainStates) -> None:
        if not np.isfinite(states.each.log_prior + states.each.log_likelihoods[:, 0]).all():
            raise InputError(NO_DENSITY)
        if states.each.ancestry and states.each.tuning.draws.min() > self._kernel._warmup:
            check_room(states.each.ancestry)

    def header(self, draws: Named) -> dict[str, Any]:
        return {"powers": self._kernel._powers.tolist()} | super().header(draws)

    def restore(self, earlier: Posterior) -> ChainStates | None:
        """The earlier states, if this model gives the same density at the first of them."""
        fresh, saved = driver.by_path(self._first), earlier._arrays
        fits = all(  # the room for changes depends on the start
            name in saved and (saved[name].shape == x.shape or name.endswith(".changes"))
            for name, x in fresh.items()
        )
        if not fits or earlier._run["names"] != list(self._joint.names):
            return None
        state = jax.tree.unflatten(jax.tree.structure(self._first), map(saved.get, fresh))
        density = jax.jit(self._joint.log_densities, compiler_options=jit.options(0))
        now = density(jax.tree.map(lambda x: x[0], state.z))
        before = state.log_prior[0], state.log_likelihoods[0, 0]
        agrees = np.allclose(now, before, 1e4 * np.finfo(now.dtype).eps, 1e-6)
        return ChainStates(state) if agrees or not earlier._run["done"] else None
