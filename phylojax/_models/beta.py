"""Quantiles of the beta distribution, differentiable to any order in its two shapes."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

_LEAST, _MOST = 1e-3, 1e3
_TERMS = 120  # of the continued fraction: enough for the largest shapes


def beta_medians(p: Array, q: Array, categories: int) -> Float[Array, " category"]:
    """The medians of equally likely bins. Beyond its limits, a shape stays at the limit."""
    p, q = (jnp.where(x < _LEAST, _LEAST, jnp.where(x > _MOST, _MOST, x)) for x in (p, q))
    wanted = np.log((np.arange(categories) + 0.5) / categories)

    def excess(logit: Array) -> Array:
        return _log_distribution(logit, p, q)[0] - wanted

    def solve(_: object, start: Array) -> Array:
        """The log of the distribution function is concave in the logit, so Newton converges."""
        shapes = jax.lax.stop_gradient((p, q))

        def step(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
            value, slope = _log_distribution(state[0], *shapes)
            return state[0] - (value - wanted) / slope, abs(value - wanted).max(), state[2] + 1

        enough = jnp.finfo(start.dtype).eps ** 0.6  # the last step squares it
        first = start, jnp.asarray(np.inf, start.dtype), 0
        return jax.lax.while_loop(lambda x: (x[1] > enough) & (x[2] < 100), step, first)[0]

    mode = jnp.full(categories, jax.lax.stop_gradient(jnp.log(p / q)))
    logits = jax.lax.custom_root(excess, mode, solve, lambda g, y: y / g(jnp.ones_like(y)))
    return jax.nn.sigmoid(logits)


def _log_distribution(logit: Array, p: Array, q: Array) -> tuple[Array, Array]:
    """log I(x; p, q), and its slope in the logit of x. The fraction is DLMF 8.17.22."""
    log_beta = gammaln(p) + gammaln(q) - gammaln(p + q)
    log_density = p * jax.nn.log_sigmoid(logit) + q * jax.nn.log_sigmoid(-logit) - log_beta
    upper = logit > jnp.log((p + 1) / (q + 1))  # there the other tail converges faster
    a, b = jnp.where(upper, q, p), jnp.where(upper, p, q)
    x = jax.nn.sigmoid(jnp.where(upper, -logit, logit))

    def unwind(rest: Array, m: Array) -> tuple[Array, None]:
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        return 1 + odd / (1 + even / rest), None

    counts = jnp.arange(_TERMS // 2, dtype=x.dtype)
    fraction = jax.lax.scan(unwind, jnp.ones_like(x), counts, reverse=True)[0]
    log_tail = log_density - jnp.log(a * fraction)
    value = jnp.where(upper, jnp.log(-jnp.expm1(jnp.where(upper, log_tail, -1))), log_tail)
    return value, jnp.exp(log_density - value)
