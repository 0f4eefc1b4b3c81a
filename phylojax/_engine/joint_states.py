"""The most probable states of all inner nodes together (Pupko et al. 2000)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax._engine.contract import Parameters, Patterns, Steps, sets_of_states, tip_vectors
from phylojax._engine.jax.exponential import transition_matrices


def best_states(
    patterns: Patterns, steps: Steps, parameters: Parameters
) -> tuple[Int32[Array, "node pattern"], Float[Array, " pattern"]]:
    """For one part: the states in the best history and class, and the log of their probability.

    This is pruning with a maximum in place of each sum, except over the states that a tip allows.
    The states that are given for the tips mean nothing.
    """
    matrices, root = transition_matrices(parameters, steps.labels)[0], parameters.root[0]
    tips, count = patterns.symbols.shape
    nodes, states, each = len(steps.branches), root.shape[-1], np.arange(count)

    def up(node: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        best, choices = state  # by the state at the upper end of the node's branch
        branch = steps.branches[node]
        logs = jnp.log(jnp.where(branch < 0, np.eye(states)[None], matrices[branch]))
        options = logs[None] + best[steps.children[node - tips]].sum(axis=0)[:, :, None, :]
        choice = options.argmax(axis=-1).astype(choices.dtype)
        return best.at[node].set(options.max(axis=-1)), choices.at[node].set(choice)

    allowed, above_tips = tip_vectors(patterns, parameters), matrices[steps.branches[:tips]]
    best = jnp.log(jnp.einsum("nkij,npj->npki", above_tips, allowed, precision="highest"))
    best = jnp.pad(best, ((0, nodes - tips), (0, 0), (0, 0), (0, 0)))
    best, choices = jax.lax.fori_loop(tips, nodes, up, (best, jnp.zeros(best.shape, np.int32)))
    at_root = (best[-1] + jnp.log(root)[None]).reshape(count, -1)
    classes, top = jnp.divmod(at_root.argmax(axis=1).astype(np.int32), states)

    def down(done: Array, history: Array) -> Array:
        node = nodes - 1 - done
        children = steps.children[node - tips]
        return history.at[children].set(choices[children][:, each, classes, history[node]])

    history = jax.lax.fori_loop(0, nodes - tips, down, jnp.tile(top, (nodes, 1)))
    constant = sets_of_states(patterns, parameters)[patterns.constant]
    invariant = jnp.log(constant * parameters.invariant)
    unchanged = invariant.max(axis=1) > at_root.max(axis=1)
    history = jnp.where(unchanged[None], invariant.argmax(axis=1).astype(np.int32)[None], history)
    return history, jnp.maximum(invariant.max(axis=1), at_root.max(axis=1))
