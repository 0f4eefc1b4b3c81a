"""For all branches at once: derivatives with respect to their lengths, and substitution counts."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._likelihood import ascertainment, partials
from phylojax._likelihood.binding import BoundGroup, Lengths, bind, nan_if_invalid
from phylojax._likelihood.counts import changes, generators_of
from phylojax._likelihood.likelihood import AnyLengths, Likelihood, arguments_of
from phylojax._likelihood.prepared import PreparedData
from phylojax._models import stacked
from phylojax._models.lowering import has_epochs
from phylojax._models.model import Model
from phylojax._models.partitioned import AnyModel, Partitioned
from phylojax._util.errors import InputError


class BranchDerivatives(NamedTuple):
    """Derivatives of the log-likelihood. With separate lengths, each partition has a row.

    Attributes:
        first: The gradient with respect to the branch lengths.
        second: The diagonal of the Hessian.
    """

    first: Float[Array, "*part branch"]
    second: Float[Array, "*part branch"]


def branch_derivatives(
    likelihood: Likelihood, model: AnyModel, lengths: AnyLengths
) -> BranchDerivatives:
    """The first and second derivative with respect to each branch length, in linear time.

    Args:
        likelihood: The data on a tree.
        model: A model with the values to use, such as `result.model` of a fit.
        lengths: The branch lengths, in the order of the tree's, such as `result.lengths` of a fit.
    """
    prepared, model, lengths = arguments_of(likelihood, model, lengths)
    if has_epochs(model):
        raise InputError("Under epochs, a length moves other branches in time. Use jax.hessian.")
    return _derivatives(prepared, model, lengths)


@eqx.filter_jit
def _derivatives(
    prepared: PreparedData, model: Model | Partitioned, lengths: Lengths
) -> BranchDerivatives:
    groups = bind(prepared, model, lengths)
    derivatives = stacked.in_order([_summed_by_part(bound, _of_parts(bound)) for bound in groups])
    derivatives = derivatives.swapaxes(0, 1) if lengths.ndim > 1 else derivatives.sum(axis=0)
    return BranchDerivatives(*(derivatives * nan_if_invalid(groups)))


def _summed_by_part(bound: BoundGroup, values: Array) -> tuple[list[int], Array]:
    """The parts, and for each the sum of the values over its types of characters."""
    parts, rows = np.unique(bound.parts, return_inverse=True)
    if len(parts) < len(rows):
        values = jax.ops.segment_sum(values, rows, len(parts))
    return parts.tolist(), values


def _of_parts(bound: BoundGroup) -> Float[Array, "part 2 branch"]:
    def total(chunk: partials.PatternChunk) -> Array:
        weights = chunk.weights[:, None, None]
        return jnp.where(weights > 0, weights * _of_patterns(chunk), 0).sum(axis=0)

    sums = partials.by_part(bound, total)
    return sums + _of_correction(bound) if ascertainment.applies(bound) else sums


def _of_patterns(chunk: partials.PatternChunk) -> Float[Array, "pattern 2 branch"]:
    """The derivative of P(t) is Q P(t), and an inside vector has been through P(t) already."""
    _, inside, _, outside = chunk.vectors()
    generators, rates = (
        generators_of(chunk.bound, chunk.part),
        chunk.bound.lowered.rates[chunk.part],
    )
    shape = (*inside.shape[:2], *rates.shape, -1)

    def differentiate(vectors: Array) -> Array:
        moved = jnp.einsum("bgij,bpgkj->bpgki", generators, vectors, precision="highest")
        return moved * rates[None, None, :, :, None]

    once = differentiate(inside.reshape(shape))
    first, second = (
        (x * outside.reshape(shape)).sum(axis=(2, 3, 4)).T for x in (once, differentiate(once))
    )
    return jnp.stack([first, second - first**2], axis=1)


def _of_correction(bound: BoundGroup) -> Float[Array, "part 2 branch"]:
    """The derivatives of the ascertainment correction, through the constant patterns."""
    logs = jax.lax.stop_gradient(ascertainment.constant_logs(bound))
    derivatives = partials.by_pattern(ascertainment.constants(bound), _of_patterns)
    derivatives = jnp.where(
        logs[..., None, None] > -jnp.inf, derivatives.reshape(*logs.shape, 2, -1), 0
    )
    gradient, bend = jax.linearize(jax.grad(lambda x: ascertainment.by_part(bound, x).sum()), logs)
    bent = (derivatives[:, :, 0] * jax.vmap(bend, -1, -1)(derivatives[:, :, 0])).sum(axis=1)
    return (gradient[..., None, None] * derivatives).sum(axis=1).at[:, 1].add(bent)


def substitution_counts(likelihood: Likelihood, model: AnyModel, lengths: AnyLengths) -> Any:
    """The expected number of changes on each branch, given the data, summed over the sites.

    The array has the axes `[branch, from, to]`. With partitions, there is a dict of such arrays.
    It is differentiable.

    Args:
        likelihood: The data on a tree.
        model: A model with the values to use, such as `result.model` of a fit.
        lengths: The branch lengths, in the order of the tree's, such as `result.lengths` of a fit.
    """
    prepared, model, lengths = arguments_of(likelihood, model, lengths)
    counts_of = {
        part: counts
        for group, by_part in zip(prepared.groups, _counts(prepared, model, lengths), strict=True)
        for part, counts in zip(dict.fromkeys(group.parts), by_part, strict=True)
    }
    return {name: counts_of[part] for part, name in enumerate(prepared.names)} or counts_of[0]


@eqx.filter_jit
def _counts(prepared: PreparedData, model: Model | Partitioned, lengths: Lengths) -> list[Array]:
    def of_group(bound: BoundGroup) -> Float[Array, "part branch state state"]:
        if bound.owners is not None:
            return partials.by_part(bound, lambda chunk: changes(bound, chunk.part, chunk.ends()))
        ends = partials.ends(bound.plan, bound.parameters, bound.weights)
        return jax.lax.map(lambda x: changes(bound, *x), (jnp.arange(len(ends)), ends))

    groups = bind(prepared, model, lengths)
    return [_summed_by_part(bound, of_group(bound))[1] * nan_if_invalid(groups) for bound in groups]
