"""The objective of variational inference over trees."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp
from jaxtyping import Array, ArrayLike, Float

from phylojax._util.errors import InputError

_MOST_GAIN = 50.0  # of the bound by one draw, which is infinite if all the others are impossible


def multi_sample_bound(log_weights: ArrayLike, log_topologies: ArrayLike) -> Float[Array, ""]:
    """The log of the mean weight, whose gradient is an unbiased estimate of its expectation's.

    For continuous values that is the doubly reparameterised gradient (Tucker et al. 2019). For
    topologies it is VIMCO's (Mnih and Rezende 2016), with a baseline that also covers the draw's
    share of the weight (Lievin et al. 2020). Both vanish if the approximation is exact.

    Args:
        log_weights: For each of two or more draws, the model's log-density less that of the
            approximation. Score the draws with the approximation under `stop_gradient`, so that
            gradients pass only through the drawn values.
        log_topologies: The log-probability of each draw's topology, with its gradient.
    """
    log_weights, log_topologies = jnp.asarray(log_weights), jnp.asarray(log_topologies)
    if log_weights.ndim != 1 or log_weights.shape != log_topologies.shape or len(log_weights) < 2:
        raise InputError("Give a log weight and a log-probability for each of two or more draws.")
    count, logs = len(log_weights), jax.lax.stop_gradient(log_weights)
    bound, shares = logsumexp(logs) - np.log(count), jax.nn.softmax(logs)
    others = logsumexp(jnp.where(np.eye(count), -np.inf, logs), axis=1) - np.log(count - 1)
    signals = jnp.minimum(bound - others, _MOST_GAIN) - shares + 1 / count
    is_drawn = jnp.isfinite(logs)
    surrogate = jnp.where(is_drawn, shares**2 * log_weights, 0).sum() + signals @ log_topologies
    return bound + jnp.where(is_drawn.any(), surrogate - jax.lax.stop_gradient(surrogate), 0)
