"""What a query adds to the reference's log-likelihood, when it is attached to a branch.

Given the reference, each site has a posterior of its class and of its state at the point of
attachment. The query's letter is predicted from that, along the pendant branch.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._likelihood import partials
from phylojax._likelihood.binding import Bound, bind, transition_matrices
from phylojax._likelihood.prepared import Prepared
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned
from phylojax._models.substitution import with_diagonal

PENDANTS = np.array([0.002, 0.02, 0.2])  # at which every branch is tried
_SHORTEST, _LONGEST = 1e-9, 10.0
_TOLERANCE, _MOST_STEPS = 1e-6, 100


class Reference(NamedTuple):
    prepared: Prepared
    model: Model | Partitioned
    lengths: Float[Array, " branch"]
    allowed: Float[Any, "symbol state"]  # the symbols that the queries have

    def bound(self) -> Bound:
        return bind(self.prepared, self.model, self.lengths)[0]


class Sides(NamedTuple):
    above: Float[Array, "pattern branch class state"]
    below: Float[Array, "pattern branch class state"]
    invariant: Float[Array, "pattern state"]
    parts: Integer[Array, " pattern"]


class Sites(NamedTuple):
    """A query's distinct pairs of a reference pattern and a symbol of its own."""

    patterns: Integer[Any, " pair"]
    symbols: Integer[Any, " pair"]
    counts: Float[Any, " pair"]


def _matrices(bound: Bound, lengths: Array) -> Float[Array, "part length class state state"]:
    return transition_matrices(bound.lowered, lengths, jnp.zeros(len(lengths), np.int32))


def _sides(chunk: partials.Chunk, branches: Any) -> Sides:
    logs, above, below = chunk.sides()
    above, below = (x[branches].swapaxes(0, 1) for x in (above, below))
    return Sides(above, below, chunk.invariant(logs), jnp.full(len(logs), chunk.part))


@eqx.filter_jit
def sides_of(reference: Reference, branches: Integer[Any, " chosen"]) -> Sides:
    return partials.by_pattern(reference.bound(), lambda chunk: _sides(chunk, branches))


@eqx.filter_jit
def at_midpoints(
    reference: Reference, counts: Float[Any, "pattern symbol query"]
) -> Float[Array, "query branch pendant"]:
    """For all queries and branches, as one matrix product for each chunk of patterns."""
    bound = reference.bound()
    halves = _matrices(bound, reference.lengths / 2)
    letters = _matrices(bound, jnp.asarray(PENDANTS)) @ reference.allowed.T[None, None, None]

    def of_chunk(chunk: partials.Chunk) -> Array:
        above, below, invariant, _ = _sides(chunk, slice(None))
        half = halves[chunk.part]
        middle = _times("pbki,bkij->pbkj", above, half) * _times("bkij,pbkj->pbki", half, below)
        ratios = _times("pbki,lkis->psbl", middle, letters[chunk.part])
        ratios += (invariant @ reference.allowed.T)[:, :, None, None]
        own = counts[chunk.patterns] * (chunk.weights > 0)[:, None, None]
        return _times("psq,psbl->qbl", own, _log(ratios))

    return partials.by_part(bound, of_chunk).sum(axis=0)


def _times(rule: str, *arrays: Array) -> Array:
    return jnp.einsum(rule, *arrays, precision="highest")


def _log(ratios: Array) -> Array:
    return jnp.log(jnp.maximum(ratios, jnp.finfo(ratios.dtype).tiny))


@eqx.filter_jit
def optimised(
    reference: Reference,
    sides: Sides,
    count: Any,
    places: Array,
    lengths: Array,
    pendants: Array,
    sites: Sites,
) -> Float[Array, "3 pair"]:
    """The gains, distal lengths and pendant lengths of the first `count` of these queries."""
    bound = reference.bound()
    lowered = bound.lowered
    rates = with_diagonal(lowered.matrices[:, :, 0])[:, :, None] * lowered.rates[..., None, None]
    generators = jax.lax.collapse(rates, 1, 3)[:, None]

    def one(k: Array, results: Array) -> Array:
        place, length, pendant, own = jax.tree.map(
            lambda x: x[k], (places, lengths, pendants, sites)
        )
        above, below = (x[own.patterns, place] for x in sides[:2])
        allowed = reference.allowed[own.symbols]
        constant = (sides.invariant[own.patterns] * allowed).sum(axis=1)
        parts = sides.parts[own.patterns] if len(generators) > 1 else None

        def evaluate(x: Array) -> tuple[Array, Array, Array]:
            orders = [_matrices(bound, jnp.array([length - x[0], x[0], x[1]]))]
            for _ in range(2):
                orders.append(_times("pzkij,plkjm->plkim", generators, orders[-1]))
            matrices = jnp.stack(orders, axis=2)
            ratio, slope, bend = jax.vmap(
                lambda part, *x: _ratio(matrices[0 if part is None else part], *x), out_axes=-1
            )(parts, above, below, allowed)
            ratio = jnp.maximum(ratio + constant, jnp.finfo(ratio.dtype).tiny ** 0.25)
            slope = slope / ratio[None]
            bend = bend / ratio[None, None] - slope[:, None] * slope[None]
            return jnp.log(ratio) @ own.counts, slope @ own.counts, bend @ own.counts

        low, high = jnp.array([0, _SHORTEST]), jnp.array([length, _LONGEST])
        gain, x = _climb(evaluate, jnp.array([length / 2, pendant]), low, high)
        return results.at[:, k].set(jnp.append(gain, x))

    return jax.lax.fori_loop(0, count, one, jnp.zeros((3, len(places))))


def _ratio(
    matrices: Float[Array, "3 order class state state"], above: Array, below: Array, allowed: Array
) -> tuple[Array, Array, Array]:
    """A site's, with its gradient and Hessian by the distal and pendant lengths."""
    upper = jax.vmap(jax.vmap(jnp.dot), (None, 0))(above, matrices[0])
    lower = jax.vmap(jax.vmap(jnp.dot), (0, None))(matrices[1], below)
    letter = matrices[2] @ allowed
    # As the distal length grows, the upper piece of the branch shrinks.
    point = (
        upper[0] * lower[0],
        upper[0] * lower[1] - upper[1] * lower[0],
        upper[0] * lower[2] - 2 * upper[1] * lower[1] + upper[2] * lower[0],
    )

    def by(distal: int, pendant: int) -> Array:
        return (point[distal] * letter[pendant]).sum()

    bend = jnp.array([[by(2, 0), by(1, 1)], [by(1, 1), by(0, 2)]])
    return by(0, 0), jnp.array([by(1, 0), by(0, 1)]), bend


def _climb(evaluate: Any, start: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Newton's method in a box of trust. It stays off the bounds, where a log may be steep."""

    def step(state: Any) -> Any:
        count, _, trust, x, trial, best = state
        found = evaluate(trial)
        is_better = found[0] > best[0]
        x, best = jax.tree.map(lambda a, b: jnp.where(is_better, a, b), (trial, found), (x, best))
        trust = jnp.where(is_better, jnp.minimum(2 * trust, 0.97), trust / 4)
        reach = jnp.minimum(high - x, jnp.array([np.inf, 30 * x[1] + 1e-3]))
        move, gain = _best_move(best[1], best[2], trust * (low - x), trust * reach)
        return count + 1, gain, trust, x, x + move, best

    nothing = jnp.array(-np.inf, start.dtype), jnp.zeros(2), jnp.zeros((2, 2))
    state = 0, jnp.array(np.inf, start.dtype), jnp.ones(()), start, start, nothing
    state = jax.lax.while_loop(lambda x: (x[0] < _MOST_STEPS) & (x[1] > _TOLERANCE), step, state)
    return state[-1][0], state[3]


def _best_move(slope: Array, bend: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The top of a quadratic in a rectangle is inside it, or is the top of one of its sides."""
    (a, b), (_, d) = bend
    inside = jnp.array([b * slope[1] - d * slope[0], b * slope[0] - a * slope[1]]) / (a * d - b * b)
    moves = [inside]
    for held, free in (0, 1), (1, 0):
        for edge in low[held], high[held]:
            rise = slope[free] + b * edge
            along = rise / jnp.maximum(-bend[free, free], 0)
            moves.append(jnp.array([edge, along][:: 1 - 2 * held]))
    tried = jnp.clip(jnp.nan_to_num(jnp.array(moves)), low[None], high[None])
    gains = tried @ slope + (tried @ bend * tried).sum(axis=1) / 2
    return tried[gains.argmax()], gains.max()
