"""The driver's sampler for `vi`: its warm-up trains a guide, whose draws it then resamples."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from phylojax._util import distributed, jit
from phylojax._util.jit import tree_where
from phylojax.bayes._inference import driver
from phylojax.bayes._inference.driver import ChainStates, Named
from phylojax.bayes._inference.posterior import Posterior
from phylojax.bayes._topology.joint import Values
from phylojax.bayes._topology.mcmc import AbstractTreeSampler
from phylojax.bayes._variational import pilot as pilots
from phylojax.bayes._variational.families import SplitFamily
from phylojax.bayes._variational.guide import Approximated, Guide
from phylojax.bayes._variational.network import Stacked, SubsplitNetwork

_WINDOW = 20  # steps of training between checkpoints
_BOUNDS = 2, 16  # in a step: so many multi-sample bounds, each of so many draws
_CANDIDATES = 16  # for each draw that is kept
_LEAST_COVERAGE = 0.5, 0.95  # of the short chains' own support, and of the user's


class LastDraw(NamedTuple):
    """A chain's last draw. Its field names are part of the format of saved runs."""

    z: Values
    log_prior: Float[Array, ""]
    log_likelihood: Float[Array, ""]
    log_weight: Float[Array, ""]


class Training(NamedTuple):
    """What the chains share. Its field names are part of the format of saved runs."""

    guide: Any  # its arrays
    optimiser: Any
    start: list[SplitFamily]  # from which the user's family was made, if there is one


class Resampler(AbstractTreeSampler):
    """Iterated importance resampling (Andrieu et al. 2010), whose chains keep the posterior."""

    titles = "Training", "Sampling"

    def __init__(self, model: Approximated, family: Any, settings: dict[str, Any]) -> None:
        super().__init__(model.joint)
        self._model, self._family, self._settings = model, family, settings
        steps = settings["warmup"]
        self.windows = (*range(_WINDOW, steps, _WINDOW), steps)
        rate = optax.cosine_decay_schedule(settings["learning_rate"], steps)
        self._optimiser = optax.chain(optax.zero_nans(), optax.adam(rate, eps=1e-4))
        self._keys = jax.random.split(jax.random.fold_in(jax.random.key(settings["seed"]), 2**31))
        self._train = distributed.jit(self._steps, compiler_options=jit.options(2))

    def _default_guide(self, pilot: pilots.Pilot, given: np.ndarray | None) -> Guide:
        parents, names = pilot.values[self._joint.topology], self._joint.names
        own = (parents, pilot.weights) if given is None else (given, np.ones(len(given)))
        network = SubsplitNetwork(Stacked(names, own[0]), own[1])
        return self._model.fitted(network, pilot.values, pilot.weights)

    def _first_states(self, guide: Guide, values: Named) -> ChainStates:
        start: Any = []
        if self._family:
            start = guide.families[self._joint.sizes]
            own = {self._joint.sizes: [self._family(x) for x in start]}
            guide = Guide(guide.network, guide.families | own, guide.others)
        arrays, self._rest = eqx.partition(guide, eqx.is_array)
        optimiser = self._optimiser.init(eqx.filter(arrays, eqx.is_inexact_array))
        density = distributed.jit(self._joint.log_densities, compiler_options=jit.options(0))
        kept = LastDraw._make([values, *np.asarray(density(values)), np.array(-np.inf)])
        each = jax.tree.map(lambda x: np.stack([x] * self._settings["chains"]), kept)
        return ChainStates(each, jax.device_get(Training(arrays, optimiser, start)))

    def start_from(self, pilot: pilots.Pilot, given: np.ndarray | None) -> None:
        share, error = pilots.coverage(pilot.values[self._joint.topology], pilot.is_cold, given)
        is_covered = share >= _LEAST_COVERAGE[given is not None]
        self._coverage = {"share": share, "error": error, "is_enough": is_covered}
        values = {name: x[0] for name, x in pilot.values.items()}
        self._first = self._first_states(self._default_guide(pilot, given), values)

    def init(self) -> ChainStates:
        return self._first

    def restore(self, earlier: Posterior) -> ChainStates | None:
        joint, saved = self._joint, earlier._arrays
        shapes = jax.eval_shape(lambda: joint.start({}))
        values = {name: saved.get(f"z.{name}", np.zeros(1))[0] for name in shapes}
        if earlier._run["names"] != list(joint.names) or any(
            values[name].shape != x.shape for name, x in shapes.items()
        ):
            return None
        alone = pilots.Pilot({name: x[None] for name, x in values.items()}, np.ones(1, bool))
        guide = self._default_guide(alone, None)
        of_start = {
            name.replace("start.", f"guide.families.{joint.sizes}.", 1): x
            for name, x in saved.items()
            if name.startswith("start.")
        }
        start = _filled(Training(guide, None, []), saved | of_start)
        if start is None:
            return None
        fresh = self._first_states(start.guide, values)
        states = ChainStates(*(_filled(x, saved) for x in fresh))
        sizes = (jax.tree.map(np.shape, x) for x in (fresh, states))
        if next(sizes) != next(sizes):
            return None
        now, before = ([x.each.log_prior[0], x.each.log_likelihood[0]] for x in (fresh, states))
        self._coverage = earlier._run["coverage"]
        return states if np.allclose(now, before, 1e-9, 1e-6) else None

    def _steps(self, training: Training, first: Array, last: Array) -> Training:
        weights, tables = eqx.partition(training.guide, eqx.is_inexact_array)

        def loss(weights: Any, key: Array) -> Array:
            return -self._model.bound(eqx.combine(weights, tables, self._rest), key, _BOUNDS)

        def step(number: Array, state: tuple[Any, Any]) -> tuple[Any, Any]:
            gradient = jax.grad(loss)(state[0], jax.random.fold_in(self._keys[0], number))
            updates, optimiser = self._optimiser.update(gradient, state[1])
            return optax.apply_updates(state[0], updates), optimiser

        weights, optimiser = jax.lax.fori_loop(first, last, step, (weights, training.optimiser))
        return training._replace(guide=eqx.combine(weights, tables), optimiser=optimiser)

    def adapt(self, states: ChainStates, rows: Any, window: int) -> ChainStates:
        ends = np.array([0, *self.windows])[window : window + 2]
        return states._replace(shared=jax.device_get(self._train(states.shared, *ends)))

    def step(self, state: LastDraw, shared: Training, chain: Array, draw: Array) -> Any:
        key = jax.random.fold_in(jax.random.fold_in(self._keys[1], chain), draw)
        state, logs = jax.lax.cond(
            draw < self._settings["warmup"],
            lambda: (state, jnp.zeros(_CANDIDATES)),
            lambda: self._resampled(state, eqx.combine(shared.guide, self._rest), key),
        )
        sites = self._joint.at(state.z)
        statistics = {"log_prior": state.log_prior, "log_likelihood": state.log_likelihood}
        values = {name: sites[name]["value"] for name in self._joint.order}
        return state, (values, statistics | {"log_weights": logs})

    def _resampled(self, state: LastDraw, guide: Guide, key: Array) -> tuple[LastDraw, Array]:
        keys = jax.random.split(key)
        draws = self._model.draw(guide, keys[0], _CANDIDATES)
        logs, each = jax.lax.map(lambda x: self._model.scored(*x), (draws.parents, draws.points))
        logs = jnp.nan_to_num(logs - draws.log_guides, nan=-np.inf, neginf=-np.inf)
        chosen = jax.random.categorical(keys[1], jnp.append(state.log_weight, logs)) - 1
        (values, likelihood), weight = jax.tree.map(lambda x: x[chosen], (each, logs))
        prior = self._joint.densities(self._joint.at(values))[0]
        return tree_where(chosen < 0, state, LastDraw(values, prior, likelihood, weight)), logs

    def trained(self, training: Training) -> tuple[SubsplitNetwork, Any]:
        guide = eqx.combine(jax.device_put(training.guide), self._rest)
        first, *others = families = guide.families[self._joint.sizes]
        return guide.network, families if others else first

    def header(self, draws: Named) -> dict[str, Any]:
        return super().header(draws) | {"coverage": self._coverage}


def _filled(like: Any, saved: Named) -> Any:
    """A pytree with the saved arrays in its places, or None if any is missing."""
    names = driver.by_path(like)
    if not names.keys() <= saved.keys():
        return None
    return jax.tree.unflatten(jax.tree.structure(like), map(saved.get, names))
