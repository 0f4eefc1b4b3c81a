"""Corrections for data whose constant sites were left out."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._engine import meshes, pruning
from phylojax._engine.patterns import constant_patterns, is_variable, part_of
from phylojax._likelihood.binding import BoundGroup, is_left_out
from phylojax._likelihood.prepared import PreparedData
from phylojax._models.model import CONDITIONAL, LEWIS, VARIABLE, Model
from phylojax._models.partitioned import Partitioned, stacked_models
from phylojax._util.errors import InputError, is_traced, listing

Logs = Float[Array, "part state"]  # of the chance of each constant pattern


def applies(bound: BoundGroup) -> bool:
    return any(kind is not None for kind in bound.ascertainments)


def constants(bound: BoundGroup) -> BoundGroup:
    """The same model, with the data replaced by one constant site per state and partition."""
    patterns = constant_patterns(bound.plan.patterns, len(bound.parts))
    if len(set(bound.parts)) < len(bound.parts):  # a taxon has data in a part if in any type of it
        states, is_same = patterns.table.shape[1], np.equal.outer(bound.parts, bound.parts)
        has_data = ((patterns.symbols[:, ::states] != states)[:, :, None] & is_same[None]).any(1)
        symbols = jnp.where(jnp.repeat(has_data, states, axis=1), patterns.constant[None], states)
        patterns = dataclasses.replace(patterns, symbols=symbols)
    plan = bound.plan.on_other(patterns)
    return bound._replace(plan=plan, weights=jnp.ones(len(patterns.constant), bound.weights.dtype))


def constant_logs(bound: BoundGroup) -> Logs:
    logs = pruning.pattern_log_likelihoods(constants(bound).plan, bound.parameters)
    return logs.reshape(len(bound.parts), -1)


def _for_each_site(bound: BoundGroup, logs: Logs) -> Float[Array, " part"]:
    """The correction of each site by Lewis (2001): it is conditional on being variable."""
    lewis = np.array([kind in CONDITIONAL for kind in bound.ascertainments])
    constant = jnp.where(lewis, jax.nn.logsumexp(logs, axis=1), -1)
    return jnp.where(lewis, -jnp.log(-jnp.expm1(constant)), 0)


def corrected(
    bound: BoundGroup, by_pattern: Float[Array, " pattern"], logs: Logs
) -> Float[Array, " pattern"]:
    """The log-likelihoods of the patterns, with their corrections. Those left out have 0."""
    patterns = bound.plan.patterns
    by_pattern += _for_each_site(bound, logs)[part_of(patterns)] * _nan_if_constant(bound)
    if VARIABLE in bound.ascertainments:
        return jnp.where(is_left_out(patterns, bound.ascertainments), 0, by_pattern)
    return by_pattern


def by_part(bound: BoundGroup, logs: Logs) -> Float[Array, " part"]:
    """The whole correction. Known numbers of constant sites count as data."""
    counts, totals = np.zeros(logs.shape), np.zeros(len(logs))
    for part, kind in enumerate(bound.ascertainments):
        if kind not in (None, *CONDITIONAL) and bound.parts.index(bound.parts[part]) == part:
            (counts if isinstance(kind, tuple) else totals)[part] = kind
    known = (counts * jnp.where(counts > 0, logs, 0)).sum(axis=1)
    known += totals * jax.nn.logsumexp(logs, axis=1)
    sizes = jax.ops.segment_sum(
        bound.weights.astype(float), part_of(bound.plan.patterns), len(logs)
    )
    return (sizes * _for_each_site(bound, logs) + known) * _nan_if_constant(bound)


def _nan_if_constant(bound: BoundGroup) -> Float[Array, ""]:
    """NaN if a site is constant under `+ASC`, which inside jit cannot raise an error; else 1."""
    lewis = jnp.asarray([kind == LEWIS for kind in bound.ascertainments])
    patterns = bound.plan.patterns
    faults = lewis[part_of(patterns)] & (bound.weights > 0) & ~is_variable(patterns)
    return jnp.where(faults.any(), jnp.nan, 1)


def check_variable(prepared: PreparedData, model: Model | Partitioned) -> None:
    """Refuse constant sites under Lewis's correction, which assumes that there are none."""
    if isinstance(model, Model):
        parts = list(range(len(prepared.alphabets))) if model.ascertainment == LEWIS else []
    else:
        stacks = [
            x for x, member in stacked_models(model).stacks() if member.ascertainment == LEWIS
        ]
        names = {model.names[row] for stack in stacks for row in stack.rows}
        parts = [part for part, name in enumerate(prepared.names) if name in names]
    if not parts or is_traced(prepared):
        return
    faults = []
    for group in prepared.groups:
        patterns = meshes.on_host(group.plan.patterns)
        owners = np.repeat(patterns.blocks[:, 0], patterns.blocks[:, 2])
        faults.append(
            np.isin(np.take(group.parts, owners, mode="clip"), parts) & ~is_variable(patterns)
        )
    if (sites := np.flatnonzero(np.hstack([*faults, False])[np.asarray(prepared.sites)])).size:
        raise InputError(
            f"+ASC assumes that every site varies, but these do not, or may not, given their "
            f"missing data: site {listing((sites + 1).tolist())} (counting from 1). Remove them, "
            "or write +ASC_VAR to leave them out, or drop +ASC."
        )


def is_conditional(model: Model | Partitioned) -> bool:
    """Whether the sites of every partition are conditional on varying."""
    members = (
        [model] if isinstance(model, Model) else [x for _, x in stacked_models(model).stacks()]
    )
    return all(member.ascertainment in CONDITIONAL for member in members)
