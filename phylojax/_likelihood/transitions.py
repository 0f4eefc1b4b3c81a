"""A model's transition matrices and root weights, for `Likelihood.from_transitions`."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from phylojax._likelihood import binding, branches
from phylojax._likelihood.inputs import checked_array
from phylojax._likelihood.likelihood import AnyLengths, Likelihood, arguments_of
from phylojax._likelihood.prepared import PreparedData
from phylojax._models import named_parameters
from phylojax._models.lowering import (
    Stack,
    follows_marks,
    has_epochs,
    is_per_site,
    lower_parts,
    with_invariant_class,
)
from phylojax._models.model import Model
from phylojax._models.partitioned import AnyModel, Partitioned, as_whole
from phylojax._util.errors import InputError


def transition_matrices(
    model: AnyModel, lengths: AnyLengths, likelihood: Likelihood | None = None
) -> Any:
    """The probability of each change along each branch: an array `[branch, class, from, to]`.

    A class is one component of a mixture at one rate category; with invariant sites, each component
    has one more category, of rate 0. Partitions give a dict of such arrays, and a `BySite` model
    has a first axis of sites. It has derivatives of any order.

    Args:
        model: The model.
        lengths: The branch lengths.
        likelihood: The data on a tree. It is needed only for a model that depends on their marks,
            their topology or their partitions: `ByBranch`, `ByEpoch` or `Partitioned`.
    """
    if likelihood is not None:
        return _matrices(*arguments_of(likelihood, model, lengths))
    whole = _checked(model)
    if isinstance(whole, Partitioned) or follows_marks(whole) or has_epochs(whole):
        raise InputError(
            "This model depends on the tree or the partitions. Give the likelihood too."
        )
    return _matrices(None, whole, checked_array(lengths, "The lengths", {"branch": None}))


def root_weights(model: AnyModel) -> Any:
    """The weight of each class times its frequencies at the root: an array `[class, state]`.

    The classes are those of `transition_matrices`. Partitions give a dict of such arrays, and a
    `BySite` model has a first axis of sites.

    Args:
        model: The model.
    """
    return _roots(_checked(model))


def _checked(model: AnyModel) -> Model | Partitioned:
    named_parameters.check(whole := as_whole(model))
    return whole


@eqx.filter_jit
def _matrices(prepared: PreparedData | None, model: Model | Partitioned, lengths: Array) -> Any:
    def of_stack(stack: Stack) -> Array:
        own = lengths if lengths.ndim == 1 else lengths[np.array(stack.parts)]
        if is_per_site(stack.model) and own.ndim > 1:
            if len(own) > 1:
                raise InputError("With separate lengths, give each partition its own BySite model.")
            own = own[0]
        if prepared is None:
            return branches.transition_matrices(stack.lowered, own, np.zeros(len(own), np.int32))
        marks = prepared.groups[0].plan.steps.labels
        return branches.transition_matrices(stack.lowered, own, marks, prepared.timeline)

    if prepared is None:
        return _by_part(of_stack, model, (), lower_parts(model, (), np.ones(1)))
    return _by_part(of_stack, model, prepared.names, binding.checked_stacks(prepared, model))


@eqx.filter_jit
def _roots(model: Model | Partitioned) -> Any:
    names = model.names if isinstance(model, Partitioned) else ()
    stacks = lower_parts(model, names, jnp.ones(len(names)))
    return _by_part(lambda x: jax.lax.collapse(x.lowered.root, 1, 3), model, names, stacks)


def _by_part(function: Any, model: Model | Partitioned, names: Any, stacks: list[Stack]) -> Any:
    results: dict[int, Array] = {}
    for stack in stacks:
        if stack.model.invariant is not None:
            stack = stack._replace(lowered=with_invariant_class(stack.lowered))
        arrays = function(stack) * jnp.where(stack.lowered.valid.all(), 1, jnp.nan)
        if is_per_site(stack.model) and isinstance(model, Model):
            return arrays
        each = [arrays] if is_per_site(stack.model) else arrays
        results |= dict(zip(stack.parts, each, strict=True))
    return {name: results[part] for part, name in enumerate(names)} or results[0]
