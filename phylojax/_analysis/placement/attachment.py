"""The log-likelihood gained by attaching a query to a branch of the reference tree.

Given the reference, each site has a posterior over its class and its state at the point of
attachment. The query's letter is predicted from that posterior, along the pendant branch.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._likelihood import partials
from phylojax._likelihood.binding import BoundGroup, bind
from phylojax._likelihood.branches import transition_matrices
from phylojax._likelihood.prepared import PreparedData
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned
from phylojax._models.substitution import with_diagonal
from phylojax._util.jit import tree_where

PENDANTS = np.array([0.002, 0.02, 0.2])  # the pendant lengths that every branch is scored with
_SHORTEST, _LONGEST = 1e-9, 10.0
_TOLERANCE, _MOST_STEPS = 1e-6, 100


class Reference(NamedTuple):
    prepared: PreparedData
    model: Model | Partitioned
    lengths: Float[Array, " branch"]
    allowed: Float[Any, "symbol state"]  # the states that each of the queries' symbols allows

    def bound(self) -> BoundGroup:
        return bind(self.prepared, self.model, self.lengths)[0]


class BranchPartials(NamedTuple):
    """The partial likelihoods at the upper and the lower end of some branches."""

    above: Float[Array, "pattern branch class state"]
    below: Float[Array, "pattern branch class state"]
    invariant: Float[Array, "pattern state"]
    parts: Integer[Array, " pattern"]


class QuerySites(NamedTuple):
    """A query's sites, as the distinct pairs of a reference pattern and a query symbol."""

    patterns: Integer[Any, " pair"]
    symbols: Integer[Any, " pair"]
    counts: Float[Any, " pair"]


def _matrices(bound: BoundGroup, lengths: Array) -> Float[Array, "part length class state state"]:
    return transition_matrices(bound.lowered, lengths, jnp.zeros(len(lengths), np.int32))


def _sides(chunk: partials.PatternChunk, branches: Any) -> BranchPartials:
    logs, above, below = chunk.sides()
    above, below = (x[branches].swapaxes(0, 1) for x in (above, below))
    return BranchPartials(above, below, chunk.invariant(logs), jnp.full(len(logs), chunk.part))


@eqx.filter_jit
def sides_of(reference: Reference, branches: Integer[Any, " chosen"]) -> BranchPartials:
    return partials.by_pattern(reference.bound(), lambda chunk: _sides(chunk, branches))


@eqx.filter_jit
def at_midpoints(
    reference: Reference, counts: Float[Any, "pattern symbol query"]
) -> Float[Array, "query branch pendant"]:
    """The gain of each query at each branch's midpoint, by one product per block of patterns."""
    bound = reference.bound()
    halves = _matrices(bound, reference.lengths / 2)
    letters = _matrices(bound, jnp.asarray(PENDANTS)) @ reference.allowed.T[None, None, None]

    def of_chunk(chunk: partials.PatternChunk) -> Array:
        above, below, invariant, _ = _sides(chunk, slice(None))
        half = halves[chunk.part]
        middle = _einsum("pbki,bkij->pbkj", above, half) * _einsum("bkij,pbkj->pbki", half, below)
        ratios = _einsum("pbki,lkis->psbl", middle, letters[chunk.part])
        ratios += (invariant @ reference.allowed.T)[:, :, None, None]
        weights = counts[chunk.patterns] * (chunk.weights > 0)[:, None, None]
        return _einsum("psq,psbl->qbl", weights, _log(ratios))

    return partials.by_part(bound, of_chunk).sum(axis=0)


def _einsum(rule: str, *arrays: Array) -> Array:
    return jnp.einsum(rule, *arrays, precision="highest")


def _log(ratios: Array) -> Array:
    return jnp.log(jnp.maximum(ratios, jnp.finfo(ratios.dtype).tiny))


@eqx.filter_jit
def optimised(
    reference: Reference,
    sides: BranchPartials,
    count: Any,
    places: Array,
    lengths: Array,
    pendants: Array,
    sites: QuerySites,
) -> Float[Array, "3 pair"]:
    """The best gain, distal length and pendant length of the first `count` attachments."""
    bound = reference.bound()
    lowered = bound.lowered
    rates = with_diagonal(lowered.matrices[:, :, 0])[:, :, None] * lowered.rates[..., None, None]
    generators = jax.lax.collapse(rates, 1, 3)[:, None]

    def one(k: Array, results: Array) -> Array:
        place, length, pendant = places[k], lengths[k], pendants[k]
        query = jax.tree.map(lambda x: x[k], sites)
        above, below = (x[query.patterns, place] for x in sides[:2])
        allowed = reference.allowed[query.symbols]
        constant = (sides.invariant[query.patterns] * allowed).sum(axis=1)
        parts = sides.parts[query.patterns] if len(generators) > 1 else None

        def evaluate(x: Array) -> tuple[Array, Array, Array]:
            orders = [_matrices(bound, jnp.array([length - x[0], x[0], x[1]]))]
            for _ in range(2):
                orders.append(_einsum("pzkij,plkjm->plkim", generators, orders[-1]))
            matrices = jnp.stack(orders, axis=2)
            ratio, gradient, hessian = jax.vmap(
                lambda part, *x: _ratio(matrices[0 if part is None else part], *x), out_axes=-1
            )(parts, above, below, allowed)
            ratio = jnp.maximum(ratio + constant, jnp.finfo(ratio.dtype).tiny ** 0.25)
            gradient = gradient / ratio[None]
            hessian = hessian / ratio[None, None] - gradient[:, None] * gradient[None]
            return jnp.log(ratio) @ query.counts, gradient @ query.counts, hessian @ query.counts

        low, high = jnp.array([0, _SHORTEST]), jnp.array([length, _LONGEST])
        gain, x = _newton(evaluate, jnp.array([length / 2, pendant]), low, high)
        return results.at[:, k].set(jnp.append(gain, x))

    return jax.lax.fori_loop(0, count, one, jnp.zeros((3, len(places))))


def _ratio(
    matrices: Float[Array, "3 order class state state"], above: Array, below: Array, allowed: Array
) -> tuple[Array, Array, Array]:
    """A site's likelihood ratio, with its gradient and Hessian in (distal, pendant) length."""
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

    hessian = jnp.array([[by(2, 0), by(1, 1)], [by(1, 1), by(0, 2)]])
    return by(0, 0), jnp.array([by(1, 0), by(0, 1)]), hessian


def _newton(evaluate: Any, start: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Maximise by trust-region Newton steps, staying off the bounds, where a log may be steep."""

    def step(state: Any) -> Any:
        count, _, trust, x, trial, best = state
        tried = evaluate(trial)
        is_better = tried[0] > best[0]
        x, best = tree_where(is_better, (trial, tried), (x, best))
        trust = jnp.where(is_better, jnp.minimum(2 * trust, 0.97), trust / 4)
        reach = jnp.minimum(high - x, jnp.array([np.inf, 30 * x[1] + 1e-3]))
        move, gain = _best_move(best[1], best[2], trust * (low - x), trust * reach)
        return count + 1, gain, trust, x, x + move, best

    nothing = jnp.array(-np.inf, start.dtype), jnp.zeros(2), jnp.zeros((2, 2))
    state = 0, jnp.array(np.inf, start.dtype), jnp.ones(()), start, start, nothing
    state = jax.lax.while_loop(lambda x: (x[0] < _MOST_STEPS) & (x[1] > _TOLERANCE), step, state)
    return state[-1][0], state[3]


def _best_move(gradient: Array, hessian: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Maximise a quadratic in a rectangle: try its stationary point and the best of each side."""
    (a, b), (_, d), (x, y) = *hessian, gradient
    moves = [jnp.array([b * y - d * x, b * x - a * y]) / (a * d - b * b)]
    for held, free in (0, 1), (1, 0):
        for edge in low[held], high[held]:
            rise = gradient[free] + b * edge
            along = rise / jnp.maximum(-hessian[free, free], 0)
            moves.append(jnp.array([edge, along][:: 1 - 2 * held]))
    tried = jnp.clip(jnp.nan_to_num(jnp.array(moves)), low[None], high[None])
    gains = tried @ gradient + (tried @ hessian * tried).sum(axis=1) / 2
    return tried[gains.argmax()], gains.max()
