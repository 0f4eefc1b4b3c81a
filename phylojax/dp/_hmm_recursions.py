"""The forward, backward and Viterbi algorithms. The last axis of an array is the sequence."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Integer

# Either symbols or log emission probabilities.
Observed = Integer[Array, "site sequence"] | Float[Array, "site state sequence"]
Lengths = Integer[Array, " sequence"]
Edges = Float[Array, "state+1 state+1"]  # the last row is the start, the last column the end

_STRETCH = 16  # sites between rescalings, whose logarithm costs more than a small step
_FEW_STATES = 6  # up to this many, an unrolled matrix product is faster than matmul


class Chain(NamedTuple):
    """The log probabilities of an HMM whose silent states have been bypassed."""

    edges: Edges
    emissions: Float[Array, "state symbol"]
    valid: Bool[Array, ""]


def log(x: Array) -> Array:
    """The logarithm, with a gradient of zero at zero."""
    return jnp.where(x == 0, -jnp.inf, jnp.log(jnp.where(x == 0, 1, x)))


def _peak(logs: Array) -> Array:
    top = jax.lax.stop_gradient(logs).max(axis=0)
    return jnp.where(top == -jnp.inf, 0, top)


def _log_sum(logs: Array) -> Array:
    top = _peak(logs)
    return top + log(jnp.exp(logs - top[None]).sum(axis=0))


def _log_max(logs: Array) -> Array:
    top = logs.max(axis=0)
    return jnp.where(top == -jnp.inf, -jnp.inf, top)  # no gradient where there is no path


def bypass_silent(
    edges: Edges, silent: tuple[int, ...], best: bool
) -> tuple[Edges, Integer[Array, "state+1 state+1"], Bool[Array, ""]]:
    """Bypass the silent states, by summing the paths through them or by taking the `best`.

    Returns the new edges, the first step of each best path, and whether there is no silent cycle.
    """
    hops = jnp.broadcast_to(jnp.arange(len(edges)), edges.shape)
    if not silent:
        return edges, hops, jnp.array(True)

    def through(known: tuple[Array, Array], state: Array) -> tuple[tuple[Array, Array], None]:
        edges, hops = known
        detour = edges[:, state, None] + edges[None, state, :]
        hops = jnp.where(detour > edges, hops[:, state, None], hops)
        return ((_log_max if best else _log_sum)(jnp.stack([edges, detour])), hops), None

    at = jnp.array(silent)
    (edges, hops), _ = jax.lax.scan(through, (edges, hops), at)
    return edges.at[:, at].set(-jnp.inf), hops, (edges[at, at] == -jnp.inf).all()


def _emitted(chain: Chain, site: Array) -> Float[Array, "state sequence"]:
    return site if site.ndim == 2 else jnp.take(chain.emissions, site, axis=1, mode="clip")


def _within(observed: Observed, lengths: Lengths) -> Bool[Array, "site sequence"]:
    return jnp.arange(len(observed))[:, None] < lengths[None]


def _nan_if_invalid(
    chain: Chain, observed: Observed, lengths: Lengths
) -> Float[Array, " sequence"]:
    """A factor for the results: 1, or NaN for traced inputs that are invalid."""
    if observed.ndim == 3:
        known = (observed < jnp.inf).all(axis=1)
    else:
        known = (observed >= 0) & (observed.astype(int) < chain.emissions.shape[1])
    known = (known | ~_within(observed, lengths)).all(axis=0)
    return jnp.where(chain.valid & known & (lengths >= 0) & (lengths <= len(observed)), 1, jnp.nan)


def _sweep(
    chain: Chain, observed: Observed, lengths: Lengths, join: Callable[[Array], Array]
) -> tuple[Float[Array, " sequence"], Float[Array, "site state sequence"]]:
    """The forward pass in logs: each sequence's score, and each state's, up to a constant."""

    @jax.checkpoint  # or the gradient would keep a matrix for each site
    def step(carry: tuple[Array, Array], site: tuple[Array, Array]) -> tuple[Any, Array]:
        (ahead, shift), (seen, live) = carry, site
        here = ahead[:-1] + jnp.where(live[None], _emitted(chain, seen), 0)
        top = _peak(here)
        here -= top[None]  # or a long sequence would lose digits
        onward = join(here[:, None] + chain.edges[:-1, :, None])
        return (jnp.where(live[None], onward, ahead), shift + jnp.where(live, top, 0)), here

    start = jnp.repeat(chain.edges[-1, :, None], len(lengths), axis=1), jnp.zeros(len(lengths))
    (ahead, shift), scores = jax.lax.scan(step, start, (observed, _within(observed, lengths)))
    return jnp.where(ahead[-1] == -jnp.inf, -jnp.inf, ahead[-1] + shift), scores


def _in_logs(chain: Chain, observed: Observed, lengths: Lengths) -> Float[Array, " sequence"]:
    return _sweep(chain, observed, lengths, _log_sum)[0]


@jax.custom_jvp
def _scaled(chain: Chain, symbols: Array, lengths: Lengths) -> Float[Array, " sequence"]:
    """The forward algorithm on scaled probabilities, or in logs if a path could underflow.

    Scaling protects only the likeliest state, and later sites may rule out all but the rarest.
    """
    emissions, edges = jnp.exp(chain.emissions), jnp.exp(chain.edges)
    rarest = sum(jnp.where(x > -jnp.inf, x, 0).min() for x in (chain.edges, chain.emissions))
    floor = jnp.exp(jnp.log(4 * jnp.finfo(edges.dtype).tiny) - rarest)

    def step(carry: tuple[Array, Array], site: list[Array]) -> tuple[Any, None]:
        (ahead, least), (seen, live) = carry, site
        here = ahead[:-1] * jnp.take(emissions, seen, axis=1, mode="clip")
        if len(here) <= _FEW_STATES:
            onward = sum(edges[k, :, None] * here[None, k] for k in range(len(here)))
        else:
            onward = jnp.matmul(edges[:-1].T, here, precision="highest")
        least = jnp.where((ahead > 0) & (ahead < least), ahead, least)
        return (jnp.where(live[None], onward, ahead), least), None

    def stretch(carry: tuple[Array, ...], sites: list[Array]) -> tuple[Any, None]:
        (ahead, least), _ = jax.lax.scan(step, (carry[0], carry[1]), sites)
        scale = jnp.where(ahead.any(axis=0), ahead.sum(axis=0), 1)
        return (ahead / scale[None], least, carry[2] + jnp.log(scale)), None

    count = -(-len(symbols) // _STRETCH)
    stretches = [
        jnp.pad(x, [(0, -len(x) % _STRETCH), (0, 0)]).reshape(count, _STRETCH, len(lengths))
        for x in (symbols, _within(symbols, lengths))
    ]
    ahead = jnp.repeat(edges[-1, :, None], len(lengths), axis=1)
    start = ahead, jnp.ones_like(ahead), jnp.zeros(len(lengths))
    (ahead, least, shift), _ = jax.lax.scan(stretch, start, stretches)
    return jax.lax.cond(
        least.min(initial=1) > floor,
        lambda: jnp.log(ahead[-1]) + shift,
        lambda: _in_logs(chain, symbols, lengths),
    )


_scaled.defjvp(functools.partial(jax.jvp, _in_logs))


@jax.jit
def forward(chain: Chain, observed: Observed, lengths: Lengths) -> Float[Array, " sequence"]:
    method = _scaled if observed.ndim == 2 else _in_logs
    return method(chain, observed, lengths) * _nan_if_invalid(chain, observed, lengths)


@jax.jit
def posterior(
    chain: Chain, observed: Observed, lengths: Lengths
) -> Float[Array, "sequence site state"]:
    """Posterior state probabilities: the forward score's gradient in the log emissions."""
    logs = jax.vmap(functools.partial(_emitted, chain))(observed)
    gradient = jax.grad(lambda x: _in_logs(chain, x, lengths).sum())(logs)
    return gradient.transpose(2, 0, 1) * _nan_if_invalid(chain, observed, lengths)[:, None, None]


@jax.jit
def viterbi(
    chain: Chain, observed: Observed, lengths: Lengths
) -> tuple[Float[Array, " sequence"], Integer[Array, "sequence site"]]:
    score, scores = _sweep(chain, observed, lengths, _log_max)
    score *= _nan_if_invalid(chain, observed, lengths)

    def back(following: Array, site: tuple[Array, Array]) -> tuple[Array, Array]:
        here, live = site
        state = (here + chain.edges[:-1, following]).argmax(axis=0)
        return jnp.where(live, state, following), jnp.where(live & (score > -jnp.inf), state, -1)

    end = jnp.full(len(lengths), len(chain.edges) - 1, int)
    _, states = jax.lax.scan(back, end, (scores, _within(observed, lengths)), reverse=True)
    return score, states.T
