"""Many Metropolis-Hastings steps on the topology, with the other parameters held."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from phylojax._likelihood.incremental import Scorer, Version, chosen
from phylojax._likelihood.likelihood import arguments_of
from phylojax._likelihood.partition_data import bound_for_programs
from phylojax.bayes._topology.joint import Joint, Sites, Values
from phylojax.bayes._topology.moves import Moves, Shape


class Rearranged(NamedTuple):
    values: Values
    densities: Float[Array, "2"]  # the log prior and the log-likelihood
    acceptance_rate: Float[Array, ""]


class _Point(NamedTuple):
    shape: Shape
    versions: list[Version]  # one for each phylo
    densities: Float[Array, "2"]  # up to a constant


def rearrange(
    joint: Joint, values: Values, power: Array, changes: Array, count: int, key: PRNGKeyArray
) -> Rearranged:
    """`changes` is as for `Moves`, and must not depend on the values."""

    def values_at(shape: Shape) -> Values:
        return values | {joint.topology: shape.parents, joint.sizes: shape.sizes}

    def point(shape: Shape, sites: Sites, scored: list[Any]) -> tuple[list[Any], _Point]:
        versions = [version for _, version in scored]
        densities = joint.densities(sites, only_moved=True)
        densities += np.array([0, 1]) * sum(version.log_likelihood for version in versions)
        return [stores for stores, _ in scored], _Point(shape, versions, densities)

    def step(state: tuple[Any, _Point, Array], given: Any) -> tuple[Any, None]:
        (stores, old, accepted), (kind, uniform) = state, given
        shape, hastings = jax.lax.switch(kind, moves.proposals, old.shape, uniform[:-1])
        shape = chosen(hastings > -np.inf, shape, old.shape)  # or it might be no tree
        sites = joint.at(values_at(shape))
        each = zip(scorers, stores, old.versions, _lengths(joint, sites), strict=True)
        stores, new = point(shape, sites, [x.update(a, b, shape.parents, c) for x, a, b, c in each])
        prior, likelihood = new.densities - old.densities
        is_accepted = jnp.log(uniform[-1]) < prior + power * likelihood + hastings
        return (
            stores,
            chosen(is_accepted, new, old),
            accepted + is_accepted * is_counted[kind],
        ), None

    sites = joint.at(values)
    constraint = sites[joint.topology]["fn"].constraint
    moves = Moves(len(joint.names), joint.is_dated, changes * power, constraint)
    shape = moves.shape(values[joint.topology], values[joint.sizes])[0]
    scorers = [_scorer(joint.phylo(sites[name])) for name in joint.phylos]
    each = zip(scorers, _lengths(joint, sites), strict=True)
    stores, last = point(shape, sites, [x.start(shape.parents, own) for x, own in each])
    constant = joint.densities(sites) - joint.densities(sites, only_moved=True)
    rate = jnp.zeros(())
    if count and len(joint.names) + joint.is_dated > 3:
        kinds = np.resize(np.array(moves.cycle, np.int32), count)
        is_counted = jnp.array([move != moves.rehang for move in moves.proposals])
        uniforms = jax.random.uniform(key, (count, shape.random_numbers + 1))
        (_, last, rate), _ = jax.lax.scan(step, (stores, last, rate), (kinds, uniforms))
    return Rearranged(values_at(last.shape), last.densities + constant, rate / max(count, 1))


def _scorer(phylo: Any) -> Scorer:
    prepared, model, lengths = arguments_of(phylo.likelihood, phylo.model, phylo.lengths)
    return Scorer(bound_for_programs(prepared, model), lengths.ndim > 1)


def _lengths(joint: Joint, sites: Sites) -> list[Array]:
    phylos = (sites[name]["fn"] for name in joint.phylos)
    return [arguments_of(x.likelihood, x.model, x.lengths)[2] for x in phylos]


def changes_per_unit(joint: Joint, values: Values) -> Array:
    sites, sizes = joint.at(values), values[joint.sizes]
    spans = sizes[values[joint.topology]] - sizes[:-1] if joint.is_dated else sizes
    counts = (sites[name]["fn"].likelihood.n_sites for name in joint.phylos)
    return (
        sum(n * x.mean() for n, x in zip(counts, _lengths(joint, sites), strict=True))
        / spans.mean()
    )
