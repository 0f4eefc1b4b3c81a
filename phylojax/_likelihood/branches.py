"""From a lowered model and branch lengths to what happens on each branch."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._engine.contract import Parameters
from phylojax._engine.jax import exponential
from phylojax._engine.jax.arithmetic import product
from phylojax._models.lowering import Lowered
from phylojax._trees import binary

Lengths = Float[Array, "*part branch"]
Times = Float[Array, "part epoch branch class"]


class Timeline(NamedTuple):
    """Where branches lie in time. Without heights, their lengths are their durations."""

    parents: Integer[Array, " branch"]
    heights: Float[Array, " node"] | None = None


def times_of(lowered: Lowered, lengths: Lengths, timeline: Timeline | None) -> Times:
    """How long each class runs on each branch, in each epoch. Most models have only one."""
    rates = lowered.rates.reshape(len(lowered.rates), -1)
    if lowered.changes is None:
        rule = "b,pk->pbk" if lengths.ndim == 1 else "pb,pk->pbk"
        return jnp.einsum(rule, lengths, rates, precision="highest")[:, None]
    assert timeline is not None
    in_epochs = jax.vmap(by_epoch, (None if lengths.ndim == 1 else 0, 0, None))
    lengths = in_epochs(lengths, lowered.changes, timeline) * lowered.epoch_rates[..., None]
    return lengths[..., None] * rates[:, None, None]


def by_epoch(
    lengths: Float[Array, " branch"], changes: Float[Array, " change"], timeline: Timeline
) -> Float[Array, "epoch branch"]:
    parents, heights = jnp.asarray(timeline.parents), timeline.heights
    if heights is None:
        depths = binary.from_root(parents, jnp.append(lengths, 0), jnp.add, 0)
        heights = depths.max() - depths
    low, high, edges = heights[None, :-1], heights[None, parents], jnp.sort(changes)[:, None]
    durations = lengths[None] if timeline.heights is None else high - low
    # The part of each branch that lies below each change. A branch of no duration lies at a point.
    # Branches are half open, so a change at a node's height has the derivative from above.
    is_inside = (low <= edges) & (edges < high)
    shares = jnp.where(is_inside, (edges - low) / jnp.where(is_inside, high - low, 1), edges > low)
    shares = jnp.diff(shares, axis=0, prepend=0.0, append=1.0)
    return jnp.where(durations >= 0, shares * lengths[None], jnp.nan)


def parameters_of(lowered: Lowered, times: Times) -> Parameters:
    parts, components, _, states = lowered.root.shape
    root = lowered.root.reshape(parts, -1, states)
    if lowered.changes is None:
        return Parameters(lowered.matrices, times[:, 0], root, lowered.invariant)
    rates = lowered.matrices.swapaxes(1, 2).reshape(-1, components, 1, states, states)
    stacked = Parameters(rates, jax.lax.collapse(times, 0, 2), root, lowered.invariant)
    matrices = exponential.transition_matrices(stacked, np.zeros(times.shape[2], np.int32))
    matrices = through_epochs(matrices.reshape(*times.shape, states, states).swapaxes(0, 1))
    return Parameters(None, None, root, lowered.invariant, matrices)


def through_epochs(matrices: Float[Array, "epoch *batch state state"]) -> Array:
    """The transitions from the oldest epoch, which is last, to the latest."""
    if len(matrices) == 1:
        return matrices[0]
    return jax.lax.scan(lambda x, older: (product(older, x), None), matrices[0], matrices[1:])[0]


def transition_matrices(
    lowered: Lowered,
    lengths: Lengths,
    marks: Integer[Any, " branch"],
    timeline: Timeline | None = None,
) -> Float[Array, "part branch class state state"]:
    parameters = parameters_of(lowered, times_of(lowered, lengths, timeline))
    return exponential.transition_matrices(parameters, marks)
