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
from numpyro.infer.hmc import hmc
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import ParamInfo
from numpyro.util import is_prng_key

from phylojax._util.errors import InputError, is_traced, one_of, within_limits
from phylojax.bayes._arguments import acceptance, positive
from phylojax.bayes._inference.target import check_program
from phylojax.bayes._topology.joint import Joint, Values
from phylojax.bayes._topology.metropolis import changes_per_unit, rearrange

ALGORITHMS = "HMC", "NUTS"
_MOVES_PER_BRANCH = {"HMC": 2, "NUTS": 6}
_LENGTH, _MOST_STEPS = 2.0, 12  # of a trajectory of HMC; its length is in standard deviations
_HEATING = 1.8  # over the root of the number of branches: then about a third of swaps succeed
_STONE_SKEW = 1 / 0.3  # the powers are quantiles of Beta(0.3, 1), as Xie et al. (2011) advise
_DEPTHS = 6, 8  # of NUTS, during the warm-up and after it
_LARGEST_DENSE = 40  # of the parameters besides the tree's
_FIRST_VARIANCE = 0.02  # of those


class TreeState(NamedTuple):
    """`z` and the statistics are of the first, cold chain. The rest have a row for each chain."""

    z: Values
    log_prior: Float[Array, ""]
    log_likelihoods: Float[Array, " coupled"]
    tree_acceptance_rate: Float[Array, ""]
    swapped: Array  # whether each chain has just traded places with the next
    values: Values
    hmc_state: Any
    changes: Float[Array, ""]
    rng_key: PRNGKeyArray


class TreeKernel(MCMCKernel):
    """For numpyro's `MCMC`, on a model that calls `sample_topology`.

    Each draw is one trajectory on all continuous sites, and then many moves of the topology, which
    score only the rows of each `Phylo` site that they change.

    Args:
        model: A function that calls numpyro.
        coupled: How many chains run side by side and trade places. All but the first are heated.
        heating: The k-th heated chain has the likelihood to the power `(1 + heating) ** -k`. By
            default it suits the size of the tree.
        stones: Couple so many further chains, down to the prior, for the marginal likelihood.
        moves: The tree moves of each draw. By default two for each branch, or with NUTS six.
        algorithm: `"HMC"`, the default for an unrooted tree; or `"NUTS"`, that for a time tree.
        target_accept: The acceptance rate of the trajectories.
        lengths: The site with an unrooted tree's branch lengths.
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

    def _bind(self, num_warmup: int, model_args: Any, model_kwargs: Any) -> None:
        model = functools.partial(self._model, *model_args, **(model_kwargs or {}))
        self._joint, self._warmup = Joint(model, self._lengths), num_warmup
        algorithm = self._algorithm or ALGORITHMS[self._joint.is_dated]
        self._begin, self._step = hmc(potential_fn_gen=lambda potential: potential, algo=algorithm)
        self._is_nuts, branches = algorithm == "NUTS", 2 * len(self._joint.names) - 3
        usual = _MOVES_PER_BRANCH[algorithm] * branches
        self._count = usual if self._moves is None else self._moves
        self._powers = (1 + (self._heating or _HEATING / branches**0.5)) ** -np.arange(
            self._coupled, dtype=float
        )
        if self._stones:
            self._powers = np.linspace(1, 0, self._stones + 1) ** _STONE_SKEW

    def init(
        self, rng_key: Any, num_warmup: int, init_params: Any, model_args: Any, model_kwargs: Any
    ) -> TreeState:
        """`init_params` are values of any sites, on their own scales."""
        self._bind(num_warmup, model_args, model_kwargs)
        first = self._first if is_prng_key(rng_key) else jax.vmap(self._first)
        return jax.jit(first)(rng_key, init_params or {})

    def sample(self, state: TreeState, model_args: Any, model_kwargs: Any) -> TreeState:
        """One draw."""
        advance = self._given(model_args, model_kwargs)._next
        return advance(state) if is_prng_key(state.rng_key) else jax.vmap(advance)(state)

    def _given(self, model_args: Any, model_kwargs: Any) -> "TreeKernel":
        """Under `jit_model_args`, numpyro compiles one program for all data."""
        if not is_traced((model_args, model_kwargs)):
            return self
        kernel = copy.copy(self)
        model = functools.partial(self._model, *model_args, **(model_kwargs or {}))
        kernel._joint = self._joint.on_any_data(model)
        return kernel

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Values], Values]:
        """It adds the deterministic sites."""
        joint = self._given(model_args, model_kwargs)._joint

        def complete(values: Values) -> Values:
            if values[joint.topology].ndim > 1:
                return jax.vmap(complete)(values)
            sites = joint.at(values)
            return {name: sites[name]["value"] for name in joint.order}

        return complete

    def _blocks(self, free: Values) -> tuple[dict[str, Array], Callable[[Any], Values]]:
        """The tree's numbers are tuned one by one. A root's height goes with the clock's rate."""
        own = free[self._joint.sizes]
        flat, unravel = ravel_pytree((own, free | {self._joint.sizes: None}))
        cut = max(own.size - self._joint.is_dated, 0)
        blocks = {"tree": flat[:cut], "others": flat[cut:]}

        def join(blocks: dict[str, Array]) -> Values:
            sizes, others = unravel(
                jnp.concatenate([blocks.get(x, flat[:0]) for x in ("tree", "others")])
            )
            return others | {self._joint.sizes: sizes}

        return {name: x for name, x in blocks.items() if x.size}, join

    def _first(self, key: PRNGKeyArray, init: Mapping[str, Any]) -> TreeState:
        values, count = self._joint.start(init), len(self._powers)
        blocks = self._blocks(self._joint.unconstrained(values, jnp.ones(()))[0])[0]
        is_dense = 1 < len(blocks.get("others", ())) <= _LARGEST_DENSE
        variances = {
            (x,): jnp.full_like(own, 1 if x == "tree" else _FIRST_VARIANCE)
            for x, own in blocks.items()
        }

        def begin(key: PRNGKeyArray) -> Any:
            return self._begin(
                ParamInfo(blocks, jnp.zeros(()), blocks),  # each trajectory finds its own
                num_warmup=self._warmup,
                step_size=0.2,
                inverse_mass_matrix=variances,
                dense_mass=[("others",)] * is_dense,
                target_accept_prob=self._target_accept,
                trajectory_length=None if self._is_nuts else _LENGTH,
                max_tree_depth=_DEPTHS,
                model_args=(lambda blocks: jnp.zeros(()),),
                rng_key=key,
            )

        keys, zero = jax.random.split(key, count + 1), jnp.zeros(())
        return TreeState(
            z=values,
            log_prior=zero,
            log_likelihoods=jnp.zeros(count),
            tree_acceptance_rate=zero,
            swapped=jnp.zeros(count, bool),
            values=jax.tree.map(lambda x: jnp.stack([x] * count), values),
            hmc_state=jax.vmap(begin)(keys[1:]),
            changes=changes_per_unit(self._joint, values),
            rng_key=keys[0],
        )

    def _trajectory(
        self, values: Values, state: Any, power: Array, share: Array
    ) -> tuple[Values, Any]:
        free, given = self._joint.unconstrained(values, power)
        blocks, join = self._blocks(free)

        @jax.jit
        @jax.value_and_grad
        def both(blocks: dict[str, Array]) -> Array:
            return self._joint.constrained(join(blocks), given)[1]

        potential = jax.custom_vjp(lambda blocks: both(blocks)[0])  # so that it is traced once
        potential.defvjp(both, lambda slopes, weight: (jax.tree.map(lambda x: weight * x, slopes),))
        energy, slopes = both(blocks)
        state = state._replace(z=blocks, potential_energy=energy, z_grad=slopes)
        if not self._is_nuts:
            longest = jnp.minimum(_LENGTH, _MOST_STEPS * state.adapt_state.step_size)
            state = state._replace(trajectory_length=share * longest)
        state = self._step(state, (potential,))
        return self._joint.constrained(join(state.z), given)[0], state

    def _next(self, state: TreeState) -> TreeState:
        joint, powers = self._joint, jnp.asarray(self._powers, float)
        keys = jax.random.split(state.rng_key, len(powers) + 2)
        uniforms = jax.random.uniform(keys[1], (len(powers) + 1,))

        def advance(values: Values, hmc_state: Any, power: Array, key: PRNGKeyArray) -> Any:
            values, hmc_state = self._trajectory(values, hmc_state, power, 0.5 + uniforms[-1] / 2)
            return rearrange(joint, values, power, state.changes, self._count, key), hmc_state

        each = state.values, state.hmc_state, powers, keys[2:]
        (values, densities, rates), hmc_state = jax.vmap(advance)(*each)
        order = _swaps(powers, densities[:, 1], hmc_state.i[0], uniforms[:-1])
        values, densities = jax.tree.map(lambda x: x[order], (values, densities))
        return state._replace(
            z=jax.tree.map(lambda x: x[0], values),
            log_prior=densities[0, 0],
            log_likelihoods=densities[:, 1],
            tree_acceptance_rate=rates[0],
            swapped=order > np.arange(len(order)),
            values=values,
            hmc_state=hmc_state,
            rng_key=keys[0],
        )


def _swaps(powers: Array, log_likelihoods: Array, draw: Array, uniforms: Array) -> Array:
    """Even and odd neighbours try in turn, so a state keeps its direction (Syed et al. 2022)."""
    own = np.arange(len(powers))
    other = jnp.clip(jnp.where((own + draw) % 2 == 0, own + 1, own - 1), 0, len(own) - 1)
    gain = (powers - powers[other]) * (log_likelihoods[other] - log_likelihoods)
    return jnp.where(jnp.log(uniforms[jnp.minimum(own, other)]) < gain, other, own)
