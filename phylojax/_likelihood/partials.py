"""The inside and outside vectors, computed a block of patterns at a time to bound memory."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._engine import joint_states, meshes, pruning
from phylojax._engine.contract import Parameters, Vectors, sets_of_states, tip_vectors
from phylojax._engine.engine import Plan
from phylojax._engine.jax.arithmetic import exponent_of, power_of_two
from phylojax._engine.jax.exponential import transition_matrices
from phylojax._engine.patterns import block_of, select
from phylojax._likelihood.binding import BoundGroup
from phylojax._likelihood.prepared import PreparedData
from phylojax._util.jit import without_derivatives

_CELLS_AT_ONCE = 2**22
_HEADROOM = 40  # bits below the largest float, which are left for sums

Side = Float[Array, "branch pattern class state"]


class PatternChunk(NamedTuple):
    """A block of patterns of one partition. Repeats of the last, with weight zero, fill it up."""

    bound: BoundGroup
    part: Integer[Array, ""]
    patterns: Integer[Array, " pattern"]
    weights: Float[Array, " pattern"]

    def _vectors(self) -> Vectors:
        plan, parameters = self._problem()
        parameters = without_derivatives(parameters, "This analysis")
        return plan.setup.engine.vectors(plan.patterns, plan.steps, parameters)

    def _problem(self) -> tuple[Plan, Parameters]:
        plan = in_doubles(self.bound.plan.on_other(select(self.bound.plan.patterns, self.patterns)))
        return plan, self.bound.parameters.select(self.part, self.patterns)

    def _steps(self) -> Integer[Array, " branch"]:
        """The node of the plan below each branch."""
        branches = self.bound.plan.steps.branches
        order = jnp.argsort(jnp.where(branches < 0, len(branches), branches))
        return order[: len(self.bound.plan.steps.labels)]

    def posteriors(self) -> tuple[Float[Array, " pattern"], Side]:
        """The log-likelihoods, and the posterior of class and state at the top of each branch."""
        plan, parameters = self._problem()
        ones, cells = jnp.ones_like(self.weights), parameters.root.shape[1:]
        tilts = jnp.zeros((len(plan.steps.branches), len(ones), *cells), ones.dtype)
        logs, gradient = pruning.pattern_log_likelihoods.with_gradient(
            plan, parameters._replace(tilts=tilts), ones
        )
        return logs, gradient.tilts[self._steps()]

    def tips(self) -> Float[Array, "tip pattern state"]:
        plan, parameters = self._problem()
        return tip_vectors(plan.patterns, parameters)

    def vectors(self) -> Vectors:
        """The inside and outside vectors at the upper end of each branch of the tree."""
        logs, *by_node = self._vectors()
        return Vectors(logs, *(array[self._steps()] for array in by_node))

    def sides(self) -> tuple[Float[Array, " pattern"], Side, Side]:
        """The log-likelihoods, and the vectors at the upper and at the lower end of each branch.

        Joined by its transition matrix, they give the posterior of the class and the two states.
        """
        logs, inside, exponents, outside = self._vectors()
        tips, children = self.tips()[:, :, None], self.bound.plan.steps.children[:-1]
        tips = jnp.broadcast_to(tips, inside[: len(tips)].shape)
        shifts = exponent_of(inside)
        below = jnp.concatenate([tips, _shifted(inside, -shifts)[children].prod(axis=1)])
        powers = jnp.concatenate([jnp.zeros_like(tips), (exponents + shifts)[children].sum(axis=1)])
        top = jnp.where(below > 0, powers, powers.min(axis=-1, keepdims=True))
        # On a branch of length zero no state meets another, so each may have a scale of its own.
        room = jnp.finfo(outside.dtype).maxexp - _HEADROOM - exponent_of(outside)
        scales = jnp.minimum(top.max(axis=-1, keepdims=True), exponents + room)
        above, below = _shifted(outside, scales - exponents), _shifted(below, powers - scales)
        return logs, above[self._steps()], below[self._steps()]

    def ends(self) -> Float[Array, "branch class state state"]:
        return ends(*self._problem(), self.weights)[0]

    def invariant(self, logs: Float[Array, " pattern"]) -> Float[Array, "pattern state"]:
        """The posterior probability that a pattern is invariant, in each state."""
        plan, parameters = self._problem()
        allowed = sets_of_states(plan.patterns, parameters)[plan.patterns.constant]
        most = 0.99 * math.log(jnp.finfo(logs.dtype).max)  # reached only where the prior is 0
        return allowed * parameters.invariant * jnp.exp(jnp.minimum(-logs, most))[:, None]

    def best_states(self) -> tuple[Integer[Array, "pattern node"], Float[Array, " pattern"]]:
        """The most probable history, by node of the tree, and the log of its joint probability."""
        plan, parameters = self._problem()
        parameters = without_derivatives(parameters, "A joint reconstruction")
        states, logs = joint_states.best_states(plan.patterns, plan.steps, parameters)
        return states[jnp.append(self._steps(), len(states) - 1)].T, logs


def in_doubles(plan: Plan) -> Plan:
    return dataclasses.replace(plan, setup=dataclasses.replace(plan.setup, single=False))


def ends(
    plan: Plan, parameters: Parameters, weights: Float[Array, " pattern"]
) -> Float[Array, "part branch class state state"]:
    """Times a transition probability, this is the expected number of sites with those ends."""
    matrices = transition_matrices(parameters, plan.steps.labels)
    given = parameters._replace(rates=None, times=None, matrices=matrices)
    return pruning.pattern_log_likelihoods.with_gradient(in_doubles(plan), given, weights)[
        1
    ].matrices


def _shifted(x: Array, power: Array) -> Array:
    """`x * 2**power`, kept finite."""
    limit = jnp.finfo(x.dtype).maxexp - _HEADROOM
    power = jnp.clip(power, -2 * limit, 2 * limit).astype(np.int32)
    first, second = (power_of_two(half, x.dtype) for half in (power // 2, power - power // 2))
    return jnp.minimum(x * first * second, 2.0 ** (limit + 1))


def _chunks(bound: BoundGroup) -> tuple[Callable[[Array], PatternChunk], int, int]:
    """A function that makes each chunk, the number of chunks in a plan's block, and their size."""
    patterns = bound.plan.patterns
    cells = len(bound.plan.steps.branches) * bound.parameters.root[0].size
    count = -(-patterns.width // max(1, _CELLS_AT_ONCE // cells))
    size = -(-patterns.width // count)

    def chunk(index: Array) -> PatternChunk:
        part, first, length = patterns.blocks[index // count]
        offsets = index % count * size + jnp.arange(size, dtype=np.int32)
        chosen = first + jnp.minimum(offsets, length - 1)
        return PatternChunk(
            bound, part, chosen, jnp.where(offsets < length, bound.weights[chosen], 0)
        )

    return chunk, count, size


def by_pattern(bound: BoundGroup, function: Callable[[PatternChunk], Any]) -> Any:
    """Join the results of `function`, whose first axis runs over the patterns of a chunk."""
    patterns, (chunk, count, size) = bound.plan.patterns, _chunks(bound)
    indices = jnp.arange(len(patterns.blocks) * count, dtype=np.int32)
    results = jax.lax.map(lambda index: function(chunk(index)), indices)
    block = block_of(patterns)
    places = block * (count * size) + jnp.arange(len(block)) - patterns.blocks[block, 1]
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[places], results)


def by_part(
    bound: BoundGroup, function: Callable[[PatternChunk], Array]
) -> Float[Array, "part ..."]:
    """The sum of the function over the chunks of each part."""
    chunk, count, _ = _chunks(bound)

    def add(index: Array, totals: Array) -> Array:
        block = chunk(index)
        return totals.at[bound.owner_of(block.part)].add(function(block))

    like = jax.eval_shape(lambda index: function(chunk(index)), np.int32(0))
    totals = jnp.zeros((len(bound.parts), *like.shape), like.dtype)
    return jax.lax.fori_loop(
        np.int32(0), np.int32(len(bound.plan.patterns.blocks) * count), add, totals
    )


def by_site(prepared: PreparedData, results: Sequence[Any], fill: float = 0) -> Any:
    """Expand results from the patterns of each group to the sites, padding groups to one shape."""

    def gather(*arrays: Array) -> Array:
        shape = np.max([array.shape for array in arrays], axis=0)
        padded = [jnp.pad(x, [(0, 0), *((0, n) for n in (shape - x.shape)[1:])]) for x in arrays]
        return jnp.concatenate(padded).at[prepared.sites].get(mode="fill", fill_value=fill)

    return meshes.everywhere(prepared.setup.mesh, jax.tree.map(gather, *results))
