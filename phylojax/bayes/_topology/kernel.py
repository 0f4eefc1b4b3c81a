"""A numpyro kernel: a trajectory on the continuous parameters, many tree moves, and swaps."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.infer.mcmc import MCMCKernel

from phylojax._likelihood.histories import Variation, are_close
from phylojax._util import hardware
from phylojax._util.errors import InputError, is_traced, one_of, within_limits
from phylojax._util.jit import tree_where
from phylojax.bayes._arguments import acceptance, positive
from phylojax.bayes._inference import hmc
from phylojax.bayes._inference.target import check_program
from phylojax.bayes._topology.augmentation import Ancestry, Augmentation
from phylojax.bayes._topology.joint import Joint, Sites, Values
from phylojax.bayes._topology.moves import changes_per_unit, rearrange

ALGORITHMS = "HMC", "NUTS"
_MOVES_PER_BRANCH = {"HMC": 2, "NUTS": 6}
# If the ancestral states are sampled:
_REGRAFTS_PER_BRANCH = 8  # after each trajectory
TIPS_PER_TRAJECTORY = 400  # a draw of a larger tree is several, since each draw is kept
_SETTLING = 10  # trajectories, before the states are first drawn under the model's parameters
_LENGTH, _MOST_STEPS = 2.0, 12  # of a trajectory of HMC; its length is in standard deviations
_HEATING = 1.8  # over the root of the number of branches: then about a third of swaps succeed
_STONE_SKEW = 1 / 0.3  # the powers are quantiles of Beta(0.3, 1), as Xie et al. (2011) advise
_DEPTHS = 6, 8  # of NUTS, during the warm-up and after it
_LONG_ENOUGH = 2.5  # standard deviations, for NUTS on a large tree
_LARGEST_DENSE = 40, 150  # of the parameters besides the tree's; more if gradients tune them
_FIRST_VARIANCE = 0.02  # of those


class TreeState(NamedTuple):
    """The state of coupled chains. Its field names are part of the format of saved runs."""

    z: Values  # of the first, cold chain, as are the prior and the acceptance rate
    log_prior: Float[Array, ""]
    tree_acceptance_rate: Float[Array, ""]
    log_likelihoods: Float[Array, " coupled"]  # this and the next five have a row for each chain
    swapped: Array  # whether each chain has just traded places with the next
    values: Values
    tuning: hmc.Tuning
    trajectories: dict[str, Array]  # the statistics of the last ones
    trajectory_keys: PRNGKeyArray
    changes: Float[Array, ""]  # substitutions in the data, per unit of length or time
    rng_key: PRNGKeyArray
    ancestry: Ancestry | None  # if the ancestral states are sampled


class TreeKernel(MCMCKernel):
    """A kernel for numpyro's `MCMC`, on a model that calls `sample_topology`.

    Each draw is one trajectory on all continuous sites, and then many moves of the topology, which
    recompute only the partial likelihoods that they change.

    Args:
        model: A function that calls numpyro.
        coupled: The number of Metropolis-coupled chains. All but the first are heated.
        heating: The k-th heated chain has the likelihood to the power `(1 + heating) ** -k`. By
            default, 1.8 over the square root of the number of branches.
        stones: The number of stepping stones for the marginal likelihood: further coupled chains,
            whose powers fall to 0. By default there are none.
        moves: The number of tree moves in each draw. By default 2 for each branch, or 6 with NUTS.
        algorithm: `"HMC"`, the default for an unrooted tree, or `"NUTS"`, the one for a time tree.
        ancestral_states: Sample the states at all nodes, in place of summing them out. That is far
            faster on an outbreak. By default it is done on a time tree of close sequences.
        lengths: The name of the site with an unrooted tree's branch lengths.
        target_accept: The acceptance rate to tune the trajectories for.
    """

    sample_field, default_fields = "z", ("z",)

    def __init__(
        self,
        model: Callable[..., Any],
        *,
        coupled: int = 1,
        heating: float | None = None,
        stones: int | None = None,
        moves: int | None = None,
        algorithm: str | None = None,
        ancestral_states: bool | None = None,
        target_accept: float = 0.8,
        lengths: str = "lengths",
    ) -> None:
        check_program(model)
        self._coupled = within_limits(coupled, "coupled")
        self._heating = None if heating is None else float(positive(heating, "heating"))
        self._stones = None if stones is None else within_limits(stones, "stones")
        if stones and (coupled > 1 or heating):
            raise InputError("Stepping stones are coupled chains already. Give stones or coupled.")
        one_of(algorithm or ALGORITHMS[0], ALGORITHMS, "algorithm")
        self._target_accept = acceptance(target_accept)
        self._moves = None if moves is None else within_limits(moves, "moves")
        self._model, self._algorithm, self._lengths = model, algorithm, lengths
        self._ancestral_states = ancestral_states

    def _augmented(self, is_wanted: bool | None) -> Augmentation | None:
        joint = self._joint
        is_possible = joint.patterns and len(self._powers) == 1 and not joint.has_fossils
        if is_wanted and not is_possible:
            raise InputError(
                "Ancestral states are sampled on a time tree without sampled ancestors, by the "
                "native engine and without coupled chains, under a model that is the same on all "
                "branches and sites, and has no emission or ascertainment."
            )
        if not is_possible or is_wanted is False:
            return None
        by_site = {name: [Variation(*x) for x in parts] for name, parts in joint.patterns.items()}
        parts = [part for own in by_site.values() for part in own]
        return Augmentation(joint, by_site) if is_wanted or are_close(parts) else None

    def _bind(
        self, num_warmup: int, model_args: Any, model_kwargs: Any, by_default: bool | None = None
    ) -> None:
        model = functools.partial(self._model, *model_args, **(model_kwargs or {}))
        self._joint, self._warmup = Joint(model, self._lengths), num_warmup
        algorithm = self._algorithm or ALGORITHMS[self._joint.is_dated]
        self._is_nuts, branches = algorithm == "NUTS", 2 * len(self._joint.names) - 3
        heating = self._heating or _HEATING / branches**0.5
        self._powers = (1 + heating) ** -np.arange(self._coupled, dtype=float)
        if self._stones:
            self._powers = np.linspace(1, 0, self._stones + 1) ** _STONE_SKEW
        wanted = by_default if self._ancestral_states is None else bool(self._ancestral_states)
        self._augmentation, self._cycles = self._augmented(wanted), 1
        usual = _MOVES_PER_BRANCH[algorithm] * branches
        if self._augmentation:
            self._joint = self._augmentation.joint
            self._cycles = -(-len(self._joint.names) // TIPS_PER_TRAJECTORY)
            self._warmup *= self._cycles
            usual = _REGRAFTS_PER_BRANCH * branches
        self._count = usual if self._moves is None else -(-self._moves // self._cycles)

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> TreeState:
        """The first state. `init_params` holds constrained values of any sites."""
        may_change = bool(jax.tree.leaves((model_args, model_kwargs)))  # under jit_model_args
        self._bind(num_warmup, model_args, model_kwargs, False if may_change else None)
        if self._augmentation and init_params:
            self._augmentation.allow_for(init_params)
        first = jax.vmap(self._first) if jax.random.key_data(rng_key).ndim > 1 else self._first
        return jax.jit(first)(rng_key, init_params or {})

    def sample(self, state: TreeState, model_args: Any, model_kwargs: Any) -> TreeState:
        """The state after one more draw."""
        advance = self._given(model_args, model_kwargs)._next
        return jax.vmap(advance)(state) if state.log_prior.ndim else advance(state)

    def _given(self, model_args: Any, model_kwargs: Any) -> "TreeKernel":
        """The kernel for these arguments, which `jit_model_args` traces for any data."""
        if not is_traced((model_args, model_kwargs)):
            return self
        if self._augmentation:
            raise InputError("Ancestral states are of one set of data. Leave out jit_model_args.")
        kernel = copy.copy(self)
        model = functools.partial(self._model, *model_args, **(model_kwargs or {}))
        kernel._joint = self._joint.on_any_data(model)
        return kernel

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Values], Values]:
        """A function that adds the deterministic sites to a draw."""
        joint = self._given(model_args, model_kwargs)._joint

        def complete(values: Values) -> Values:
            if values[joint.topology].ndim > 1:
                return jax.vmap(complete)(values)
            sites = joint.at(values)
            return {name: sites[name]["value"] for name in joint.order}

        return complete

    def _blocks(self, free: Values) -> tuple[dict[str, Array], Callable[[Any], Values]]:
        """The blocks of the mass matrix, and a function that turns them back into sites.

        The tree's block is diagonal. A root's height joins the others, beside the clock rate.
        """
        joint = self._joint
        by_branch = [x for x in joint.by_node[2:] if x in free and self._augmentation]
        groups = {x: free[x] for x in by_branch}, free[joint.sizes]
        flat, unravel = ravel_pytree((groups, free | dict.fromkeys([joint.sizes, *by_branch])))
        cut = max(sum(x.size for x in jax.tree.leaves(groups)) - joint.is_dated, 0)
        blocks = {"tree": flat[:cut], "others": flat[cut:]}

        def join(blocks: dict[str, Array]) -> Values:
            (of_branches, sizes), others = unravel(
                jnp.concatenate([blocks.get(x, flat[:0]) for x in ("tree", "others")])
            )
            return others | of_branches | {joint.sizes: sizes}

        return {name: x for name, x in blocks.items() if x.size}, join

    def _first(self, key: PRNGKeyArray, init: Mapping[str, Any]) -> TreeState:
        values, count = self._joint.start(init), len(self._powers)
        blocks = self._blocks(self._joint.unconstrained(values, jnp.ones(()))[0])[0]
        covariances = {
            name: jnp.full(len(x), 1 if name == "tree" else _FIRST_VARIANCE, float)
            for name, x in blocks.items()
        }
        is_augmented = self._augmentation is not None
        if 1 < len(blocks.get("others", ())) <= _LARGEST_DENSE[is_augmented]:
            covariances["others"] = jnp.diag(covariances["others"])
        keys, zero = jax.random.split(key, count + 1), jnp.zeros(())
        statistics = {"acceptance_rate": zero, "energy": zero}
        statistics |= {"diverging": zero.astype(bool), "n_steps": zero.astype(int)}
        each = (
            zero,
            zero.astype(bool),
            values,
            hmc.Tuning.start(zero + 0.2, covariances, is_augmented),
            statistics,
        )
        each = jax.tree.map(lambda x: jnp.stack([x] * count), each)
        trajectory_keys = jax.vmap(lambda key: jax.random.split(key, 3)[0])(keys[1:])
        changes = changes_per_unit(self._joint, values)
        ancestry = self._augmentation and self._augmentation.start(values, self._count, key)
        ends = trajectory_keys, changes, keys[0], ancestry
        return TreeState._make([values, zero, zero, *each, *ends])

    def _depth(self, tuning: hmc.Tuning) -> Array:
        """The most doublings of NUTS.

        On a large tree it turns at a length of about pi. If it falls just short, one more doubling
        would only lead back.
        """
        depth = jnp.where(tuning.draws < self._warmup, *_DEPTHS)
        enough = jnp.ceil(jnp.log2(1 + _LONG_ENOUGH / tuning.step_size))
        return depth if self._cycles == 1 else jnp.clip(enough, 1, depth).astype(int)

    def _trajectory(
        self,
        values: Values,
        tuning: hmc.Tuning,
        key: PRNGKeyArray,
        power: Array,
        share: Array,
        log_likelihood: Callable[[Sites], Array] | None = None,
    ) -> tuple[Values, Any]:
        """The values after one trajectory, with its tuning, statistics and next random key."""
        (free, fixed), keys = self._joint.unconstrained(values, power), jax.random.split(key, 4)
        fixed = fixed._replace(log_likelihood=log_likelihood or fixed.log_likelihood)
        if self._joint.is_dated and len(self._powers) == 1 and hardware.platform() == "cpu":
            fixed = fixed._replace(tree=fixed.tree._with_serial_order())
        if self._joint.has_fossils:
            is_spare = fixed.tree._is_spare
            free[self._joint.sizes] += is_spare * jax.random.normal(keys[3], is_spare.shape)
        blocks, join = self._blocks(free)
        position = tuning.whitening(blocks)

        @jax.jit
        @jax.value_and_grad
        def potential(point: Array) -> Array:
            return self._joint.constrained(join(position(point)), fixed)[1]

        each = zip(jax.random.split(keys[1], len(blocks)), sorted(blocks), strict=True)
        momentum = jnp.concatenate([jax.random.normal(k, blocks[name].shape) for k, name in each])
        origin = jnp.zeros_like(momentum)
        start = hmc.Phase(origin, momentum, *potential(origin))
        if self._is_nuts:
            limit = {"depth": self._depth(tuning)}
        else:
            limit = {"length": share * jnp.minimum(_LENGTH, _MOST_STEPS * tuning.step_size)}
        end, statistics = hmc.transition(potential, start, tuning.step_size, keys[2], **limit)
        blocks, error = position(end.point), self._target_accept - statistics["acceptance_rate"]
        tuning = tuning.updated(blocks, end.gradient, error, self._warmup)
        return self._joint.constrained(join(blocks), fixed)[0], (tuning, statistics, keys[0])

    def _next_with_ancestors(self, state: TreeState, augmentation: Augmentation) -> TreeState:
        def cycle(carry: tuple, key: PRNGKeyArray) -> tuple[tuple, Any]:
            values, tuning, trajectory_key, ancestry = carry
            keys = jax.random.split(key, 3)
            values, (tuning, statistics, trajectory_key) = self._trajectory(
                values,
                tuning,
                trajectory_key,
                jnp.ones(()),
                jax.random.uniform(keys[0], minval=0.5),
                functools.partial(augmentation.log_likelihood, ancestry.histories),
            )
            is_settled, is_tuning = tuning.draws > _SETTLING, tuning.draws <= self._warmup
            redrawn = augmentation.redraw(values, ancestry, keys[1])
            ancestry = tree_where(is_settled, redrawn, ancestry)
            values, ancestry, rate = augmentation.rearrange(
                values, ancestry, is_settled * self._count, is_tuning, keys[2]
            )
            return (values, tuning, trajectory_key, ancestry), (statistics, rate)

        keys = jax.random.split(state.rng_key, self._cycles + 1)
        chain = jax.tree.map(lambda x: x[0], (state.values, state.tuning, state.trajectory_keys))
        first: tuple = (*chain, state.ancestry)
        (values, tuning, key, ancestry), (each, rates) = jax.lax.scan(cycle, first, keys[1:])
        statistics = {name: x[-1] for name, x in each.items()}
        statistics |= {"n_steps": each["n_steps"].sum(), "diverging": each["diverging"].any()}
        prior, likelihood = self._joint.log_densities(values)
        rows = likelihood, jnp.asarray(False), values, tuning, statistics, key
        cold, rows = (values, prior, rates.mean()), jax.tree.map(lambda x: x[None], rows)
        return TreeState._make([*cold, *rows, state.changes, keys[0], ancestry])

    def _next(self, state: TreeState) -> TreeState:
        if self._augmentation:
            return self._next_with_ancestors(state, self._augmentation)
        joint, powers = self._joint, jnp.asarray(self._powers, float)
        keys = jax.random.split(state.rng_key, len(powers) + 2)
        uniforms = jax.random.uniform(keys[1], (len(powers) + 1,))

        def advance(chain: tuple[Values, hmc.Tuning, Array], power: Array, key: Array) -> Any:
            values, of_hmc = self._trajectory(*chain, power, 0.5 + uniforms[-1] / 2)
            return rearrange(joint, values, power, state.changes, self._count, key), of_hmc

        chains = state.values, state.tuning, state.trajectory_keys
        (values, densities, rates), of_hmc = _each(advance, chains, powers, keys[2:])
        order = _swaps(powers, densities[:, 1], state.tuning.draws[0] + 1, uniforms[:-1])
        values, densities = jax.tree.map(lambda x: x[order], (values, densities))
        cold = jax.tree.map(lambda x: x[0], (values, densities[:, 0], rates))
        each = densities[:, 1], order > np.arange(len(order)), values, *of_hmc
        return TreeState._make([*cold, *each, state.changes, keys[0], None])


def _each(function: Callable[..., Any], *by_chain: Any) -> Any:
    """`vmap`, unless there is one chain: loops of unequal length are slow to compile and to run."""
    if len(jax.tree.leaves(by_chain)[0]) > 1:
        return jax.vmap(function)(*by_chain)
    return jax.tree.map(lambda x: x[None], function(*jax.tree.map(lambda x: x[0], by_chain)))


def _swaps(powers: Array, log_likelihoods: Array, draw: Array, uniforms: Array) -> Array:
    """The chains' order after swaps, which even and odd pairs try in turn (Syed et al. 2022)."""
    chain = np.arange(len(powers))
    other = jnp.clip(jnp.where((chain + draw) % 2 == 0, chain + 1, chain - 1), 0, len(chain) - 1)
    gain = (powers - powers[other]) * (log_likelihoods[other] - log_likelihoods)
    return jnp.where(jnp.log(uniforms[jnp.minimum(chain, other)]) < gain, other, chain)
