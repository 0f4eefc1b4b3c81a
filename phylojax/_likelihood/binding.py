"""Joins a model and branch lengths to prepared data, as the arguments of an engine."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from phylojax._data.alphabets import Alphabet
from phylojax._data.characters import CharacterType
from phylojax._data.genetic_codes import translation
from phylojax._engine.contract import Parameters, Patterns
from phylojax._engine.engine import Plan
from phylojax._engine.jax import exponential
from phylojax._engine.patterns import is_variable, part_of
from phylojax._likelihood.prepared import PreparedData
from phylojax._models.codon import genetic_codes_of
from phylojax._models.lowering import Lowered, Stack, join, lower_parts, on_fewer_states
from phylojax._models.mixtures import BySite
from phylojax._models.mk import MkByCharacter
from phylojax._models.model import VARIABLE, Ascertainment, Model
from phylojax._models.partitioned import Partitioned, check_same_parts
from phylojax._util.errors import InputError

Lengths = Float[Array, "*part branch"]


class BoundGroup(NamedTuple):
    """One group of partitions under a model, ready for an engine."""

    plan: Plan
    parameters: Parameters
    weights: Float[Array, " pattern"]
    lowered: Lowered
    parts: tuple[int, ...]
    ascertainments: list[Ascertainment]


def bind(prepared: PreparedData, model: Model | Partitioned, lengths: Lengths) -> list[BoundGroup]:
    if isinstance(model, Partitioned) and not prepared.names:
        raise InputError("A Partitioned model needs data with partitions.")
    if isinstance(model, Partitioned):
        check_same_parts(model.names, prepared.names, "The models")
    stacks = lower_parts(model, prepared.names, prepared.sizes)
    for stack in stacks:
        check_marks(stack, prepared.marks)
        _check_sites(stack, prepared)
        for alphabet, part in {prepared.alphabets[part]: part for part in stack.parts}.items():
            data = f"the part {prepared.names[part]!r}" if prepared.names else "the alignment"
            check_alphabet(stack, alphabet, data)
    models = {part: stack.model for stack in stacks for part in stack.parts}

    bound = []
    for group in prepared.groups:
        plan, parts = group.plan, set(group.parts)
        lowered = join([stack for stack in stacks if stack.parts[0] in parts])
        if any(group.types):
            lowered = by_character_type(lowered, group.parts, group.types, models)
        if prepared.per_site:
            count = len(group.weights)
            lowered = Lowered(*(jnp.broadcast_to(x, (count, *x.shape[1:])) for x in lowered))
        if lowered.matrices.shape[2] < prepared.marks:  # the model ignores them
            labels = jnp.zeros_like(plan.steps.labels)
            plan = dataclasses.replace(plan, steps=plan.steps._replace(labels=labels))
        at = np.array(group.parts)
        parameters = _parameters(lowered, lengths if lengths.ndim == 1 else lengths[at])
        parameters = Parameters(*(x.astype(group.weights.dtype) for x in parameters))
        corrections, weights = [models[part].ascertainment for part in group.parts], group.weights
        if VARIABLE in corrections:
            weights = jnp.where(is_left_out(plan.patterns, corrections), 0, weights)
        bound.append(BoundGroup(plan, parameters, weights, lowered, group.parts, corrections))
    return bound


def is_left_out(
    patterns: Patterns, ascertainments: Sequence[Ascertainment]
) -> Bool[Array, " pattern"]:
    """Whether each pattern may be constant, in a partition that takes only variable sites."""
    is_selective = jnp.asarray([kind == VARIABLE for kind in ascertainments])
    return is_selective[part_of(patterns)] & ~is_variable(patterns)


def by_character_type(
    lowered: Lowered,
    parts: Sequence[int],
    types: Sequence[CharacterType | None],
    models: Mapping[int, Model],
) -> Lowered:
    """The model for each type of character: ordered or not, and with its number of states."""
    rows = np.unique(parts, return_inverse=True)[1]
    lowered, most = Lowered(*(x[rows] for x in lowered)), lowered.root.shape[-1]
    states = [
        kind.states if kind and isinstance(models[part].substitution, MkByCharacter) else most
        for part, kind in zip(parts, types, strict=True)
    ]
    ordered = [kind is not None and kind.ordered for kind in types]
    if min(states) == most and not any(ordered):
        return lowered
    return on_fewer_states(lowered, states, ordered)


def _parameters(lowered: Lowered, lengths: Lengths) -> Parameters:
    parts, _, _, states = lowered.root.shape
    rule = "b,pk->pbk" if lengths.ndim == 1 else "pb,pk->pbk"
    times = jnp.einsum(rule, lengths, lowered.rates.reshape(parts, -1), precision="highest")
    root = lowered.root.reshape(parts, -1, states)
    return Parameters(lowered.matrices, times, root, lowered.invariant)


def transition_matrices(
    lowered: Lowered, lengths: Lengths, marks: Integer[Array, " branch"]
) -> Float[Array, "part branch class state state"]:
    return exponential.transition_matrices(_parameters(lowered, lengths), marks)


def nan_if_invalid(bound: Sequence[BoundGroup]) -> Float[Array, ""]:
    """1, or NaN for an invalid model. Multiplying by it makes the gradient NaN too."""
    return jnp.where(jnp.concatenate([x.lowered.valid for x in bound]).all(), 1, jnp.nan)


def check_alphabet(stack: Stack, alphabet: Alphabet, data: str) -> None:
    name, states = type(stack.model.substitution).__name__, stack.lowered.root.shape[-1]
    for code in genetic_codes_of(stack.model) if alphabet.genetic_code else ():
        if translation(code) != translation(alphabet.genetic_code or 1):
            raise InputError(
                f"This {name} model has genetic code {code}, but {data} has code "
                f"{alphabet.genetic_code}. Give both the same genetic_code."
            )
    if states != len(alphabet.states):
        raise InputError(
            f"This {name} model has {states} states, but {data} is {alphabet.name}, with "
            f"{len(alphabet.states)}. Choose a model for that alphabet, or give another alphabet."
        )
    if isinstance(stack.model.ascertainment, tuple) and len(stack.model.ascertainment) != states:
        raise InputError(f"The ascertainment must have {states} counts, one for each state.")


def check_marks(stack: Stack, marks: int) -> None:
    if (labels := stack.lowered.matrices.shape[2]) not in (1, marks):
        has = f"marks up to #{marks - 1}" if marks > 1 else "no marks"
        raise InputError(
            f"This {type(stack.model.substitution).__name__} model is for branches with marks up "
            f"to #{labels - 1}, but the tree has {has}. Mark branches in Newick, as in "
            "'(a,b) #1', or with tree.mark. 'Branch3' is the branch model for marks up to #2."
        )


def _check_sites(stack: Stack, prepared: PreparedData) -> None:
    if prepared.per_site and stack.model.ascertainment is not None:
        raise InputError("A likelihood with per_site=True cannot correct for ascertainment.")
    if not isinstance(stack.model.substitution, BySite):
        return
    if not prepared.per_site:
        raise InputError("BySite needs a Likelihood with per_site=True, and no partitions.")
    if len(stack.lowered.root) != len(prepared.sites):
        raise InputError(
            f"This BySite model has {len(stack.lowered.root)} sites, but the alignment has "
            f"{len(prepared.sites)}."
        )
