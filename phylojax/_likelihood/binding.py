"""Joins a model and branch lengths to prepared data, as the arguments of an engine."""

import dataclasses
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from phylojax._data.alphabets import Alphabet
from phylojax._data.characters import CharacterType
from phylojax._data.genetic_codes import translation
from phylojax._engine.contract import Parameters, Patterns
from phylojax._engine.engine import Plan
from phylojax._engine.jax import exponential
from phylojax._engine.patterns import is_variable, one_by_one, part_of
from phylojax._likelihood.branches import Lengths, parameters_of, times_of
from phylojax._likelihood.inputs import are_valid
from phylojax._likelihood.prepared import Group, PreparedData
from phylojax._models.codon import genetic_codes_of
from phylojax._models.lowering import (
    Lowered,
    Stack,
    in_one_shape,
    is_per_site,
    join,
    lower_parts,
    on_fewer_states,
    with_invariant_class,
)
from phylojax._models.mk import MkByCharacter
from phylojax._models.model import VARIABLE, Ascertainment, Model
from phylojax._models.partitioned import Partitioned, check_same_parts, site_counts
from phylojax._util.errors import InputError


class BoundGroup(NamedTuple):
    """One group of partitions under a model, ready for an engine."""

    plan: Plan
    parameters: Parameters
    weights: Float[Array, " pattern"]
    valid: Bool[Array, ""]
    parts: tuple[int, ...]
    ascertainments: list[Ascertainment]
    # What the parameters came from, unless the matrices were given.
    lowered: Any = None
    times: Any = None
    has_invariant_class: bool = False  # see `with_invariant_class`
    # If each pattern is a partition to the engine, the position in `parts` of its true partition.
    owners: Integer[Array, " pattern"] | None = None

    def owner_of(self, part: Array) -> Array:
        """The position in `parts` of one of the engine's partitions."""
        return part if self.owners is None else self.owners[part]


def checked_stacks(prepared: PreparedData, model: Model | Partitioned) -> list[Stack]:
    if isinstance(model, Partitioned) and not prepared.names:
        raise InputError("A Partitioned model needs data with partitions.")
    if isinstance(model, Partitioned):
        check_same_parts(model.names, prepared.names, "The models")
    if is_per_site(model):
        _check_site_by_site(prepared, model)
    stacks = lower_parts(model, prepared.names, prepared.sizes, prepared.setup.padded)
    for stack in stacks:
        check_marks(stack, prepared.marks)
        for alphabet, part in {prepared.alphabets[part]: part for part in stack.parts}.items():
            data = f"the part {prepared.names[part]!r}" if prepared.names else "the alignment"
            check_alphabet(stack, alphabet, data)
    return stacks


def bind(prepared: PreparedData, model: Model | Partitioned, lengths: Lengths) -> list[BoundGroup]:
    stacks = checked_stacks(prepared, model)
    models = {part: stack.model for stack in stacks for part in stack.parts}

    bound = []
    for index, group in enumerate(prepared.groups):
        plan, parts, own = group.plan, set(group.parts), [models[part] for part in group.parts]
        members, owners = [stack for stack in stacks if stack.parts[0] in parts], None
        by_site = any(is_per_site(stack.model) for stack in members)
        if any(x.ascertainment is not None for x in own) and (by_site or prepared.tips is not None):
            raise InputError(
                "Neither BySite nor probabilities at the tips can correct for ascertainment, in "
                "any partition with that number of states."
            )
        if by_site:
            lowered, valid = _by_pattern(prepared, index, members, isinstance(model, Partitioned))
            plan, owners = site_by_site(plan), part_of(plan.patterns)
        else:
            lowered = join(members)
            valid = lowered.valid.all()
            if any(group.types):
                lowered = by_character_type(lowered, group.parts, group.types, models)
        if lowered.changes is not None or lowered.matrices.shape[2] < prepared.marks:
            labels = jnp.zeros_like(plan.steps.labels)  # the model ignores the marks
            plan = dataclasses.replace(plan, steps=plan.steps._replace(labels=labels))
        # The engines' own term for invariant sites knows only of sets of states.
        has_sets = lowered.emission is None and prepared.tips is None and _has_sets(plan)
        if has_class := not has_sets and any(x.invariant is not None for x in own):
            lowered = with_invariant_class(lowered)
        of_parts = lengths if lengths.ndim == 1 else lengths[np.array(group.parts)]
        if by_site and lengths.ndim > 1:
            of_parts = jnp.asarray(of_parts)[owners]
        times = times_of(lowered, of_parts, prepared.timeline)
        result = with_data(
            prepared, index, plan, parameters_of(lowered, times), lowered.emission, valid
        )
        result = result._replace(
            lowered=lowered, times=times, has_invariant_class=has_class, owners=owners
        )
        bound.append(_ascertained(result, own))
    return bound


def _by_pattern(
    prepared: PreparedData, index: int, stacks: Sequence[Stack], is_partitioned: bool
) -> tuple[Lowered, Bool[Array, ""]]:
    """The model of each pattern of a group that has a `BySite` model, and whether all are valid."""
    if not is_partitioned:
        lowered = stacks[0].lowered
        valid = lowered.valid.all() & (len(lowered.root) >= prepared.sizes[0])
        return in_order_of_patterns(prepared, index, lowered), valid
    group, each, first = prepared.groups[index], [], 0
    rows: dict[int, np.ndarray] = {}
    for parts, model, lowered in stacks:
        places = [k for k, part in enumerate(group.parts) if part in parts]
        if is_per_site(model):
            rows |= dict.fromkeys(places, first + np.arange(len(lowered.root)))
        else:
            typed = [group.parts[k] for k in places], [group.types[k] for k in places]
            lowered = by_character_type(lowered, *typed, dict.fromkeys(parts, model))
            rows |= {k: np.array([first + row]) for row, k in enumerate(places)}
        each.append(lowered)
        first += len(lowered.root)
    lowered = jax.tree.map(lambda *x: jnp.concatenate(x), *in_one_shape(each))
    chosen, valid = rows_of_patterns(prepared, group, [rows[k] for k in sorted(rows)])
    return jax.tree.map(lambda x: x[chosen], lowered), valid & lowered.valid.all()


def rows_of_patterns(
    prepared: PreparedData, group: Group, rows: Sequence[Integer[np.ndarray, " _site"]]
) -> tuple[Integer[Array, " pattern"], Bool[Array, ""]]:
    """The row of each pattern in some array, if each site is a pattern. Padding repeats a site.

    Each of the group's `parts` has one of `rows`: a row for each site of the partition, or one for
    all. The second result is false if any has another length.
    """
    counts = np.array(list(map(len, rows)))
    valid = jnp.all((counts == 1) | (counts == prepared.sizes[np.array(group.parts)]))
    rows = [
        x if kind is None else x.take(kind.sites, mode="clip")
        for x, kind in zip(rows, group.types, strict=True)
    ]
    owners, ends = part_of(group.plan.patterns), np.cumsum([0, *map(len, rows)])
    within = jnp.arange(len(owners)) - jnp.searchsorted(owners, owners)
    first, last = jnp.asarray(ends[:-1])[owners], jnp.asarray(ends[1:] - 1)[owners]
    return jnp.asarray(np.concatenate(rows))[jnp.minimum(first + within, last)], valid


def _has_sets(plan: Plan) -> bool:
    return plan.patterns.table.dtype == bool


def _ascertained(bound: BoundGroup, models: Sequence[Model]) -> BoundGroup:
    corrections, weights = [model.ascertainment for model in models], bound.weights
    if VARIABLE in corrections:
        weights = jnp.where(is_left_out(bound.plan.patterns, corrections), 0, weights)
    return bound._replace(weights=weights, ascertainments=corrections)


def with_data(
    prepared: PreparedData,
    index: int,
    plan: Plan,
    parameters: Parameters,
    emission: Float[Array, "part state observed"] | None,
    valid: Any,
) -> BoundGroup:
    """A group with the weights of its patterns, and with any vectors at its tips."""
    group, table = prepared.groups[index], plan.patterns.table
    weights = group.weights
    if prepared.weights is not None:
        places = prepared.sites - _first_pattern(prepared, index)
        weights = jax.ops.segment_sum(prepared.weights, places, len(weights)).astype(weights.dtype)
    if prepared.tips is not None:
        tips = prepared.tips[..., : table.shape[1]]
        tips = in_order_of_patterns(prepared, index, tips, axis=1)
        if emission is not None:
            by_pattern = emission[part_of(plan.patterns)] if len(emission) > 1 else emission[0]
            rule = "tpo,pso->tps" if len(emission) > 1 else "tpo,so->tps"
            tips = jnp.einsum(rule, tips, by_pattern, precision="highest")
        parameters = parameters._replace(tips=tips)
    elif emission is not None:
        table = jnp.einsum(
            "yo,pso->pys", table.astype(emission.dtype), emission, precision="highest"
        )
        parameters = parameters._replace(table=table)
    elif not _has_sets(plan):
        parameters = parameters._replace(table=jnp.tile(table, (len(parameters.root), 1, 1)))
    valid &= are_valid(prepared.weights) & are_valid(prepared.tips)
    valid &= plan.is_valid is None or plan.is_valid
    parameters = jax.tree.map(lambda x: x.astype(weights.dtype), parameters)
    return BoundGroup(plan, parameters, weights, valid, group.parts, [None] * len(group.parts))


def _first_pattern(prepared: PreparedData, index: int) -> int:
    return sum(len(group.weights) for group in prepared.groups[:index])


def site_by_site(plan: Plan) -> Plan:
    return dataclasses.replace(plan, patterns=one_by_one(plan.patterns))


def in_order_of_patterns(prepared: PreparedData, index: int, by_site: Any, axis: int = 0) -> Any:
    """Arrays by site, for a group in which each site is a pattern. Padding repeats some site."""
    group, sites = prepared.groups[index], np.arange(len(prepared.sites), dtype=np.int32)
    count, places = len(group.weights), prepared.sites - _first_pattern(prepared, index)
    is_in_order = not prepared.names and not any(group.types) and not prepared.setup.padded
    if is_in_order and count == len(sites) and prepared.setup.shards == 1:
        return by_site
    order = (
        jnp.zeros(count, np.int32).at[places].set(sites, mode="drop", wrap_negative_indices=False)
    )
    return jax.tree.map(lambda x: jnp.take(x, order, axis=axis, mode="clip"), by_site)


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
    lowered, most = jax.tree.map(lambda x: x[rows], lowered), lowered.root.shape[-1]
    states = [
        kind.states if kind and isinstance(models[part].substitution, MkByCharacter) else most
        for part, kind in zip(parts, types, strict=True)
    ]
    ordered = [kind is not None and kind.ordered for kind in types]
    if min(states) == most and not any(ordered):
        return lowered
    return on_fewer_states(lowered, states, ordered)


def matrices_of(bound: BoundGroup) -> Float[Array, "part branch class state state"]:
    return exponential.transition_matrices(bound.parameters, bound.plan.steps.labels)


def nan_if_invalid(bound: Sequence[BoundGroup]) -> Float[Array, ""]:
    """1, or NaN for an invalid model. Multiplying by it makes the gradient NaN too."""
    return jnp.where(functools.reduce(operator.and_, (x.valid for x in bound)), 1, jnp.nan)


def check_alphabet(stack: Stack, alphabet: Alphabet, data: str) -> None:
    name, states = type(stack.model.substitution).__name__, stack.lowered.observed_states
    for code in genetic_codes_of(stack.model) if alphabet.genetic_code else ():
        if translation(code) != translation(alphabet.genetic_code or 1):
            raise InputError(
                f"This {name} model has genetic code {code}, but {data} has code "
                f"{alphabet.genetic_code}. Give both the same genetic_code."
            )
    if states != len(alphabet.states) and stack.model.emission is not None:
        raise InputError(
            f"The emission has {states} observed states, but {data} is {alphabet.name}, with "
            f"{len(alphabet.states)}. It needs a column for each state of the data."
        )
    if states != len(alphabet.states):
        raise InputError(
            f"This {name} model has {states} states, but {data} is {alphabet.name}, with "
            f"{len(alphabet.states)}. Choose a model for that alphabet, or give another alphabet."
        )
    if isinstance(stack.model.ascertainment, tuple) and len(stack.model.ascertainment) != states:
        raise InputError(f"The ascertainment must have {states} counts, one for each state.")


def check_marks(stack: Stack, marks: int) -> None:
    if (labels := stack.lowered.matrices.shape[2]) not in (
        1,
        marks,
    ) and stack.lowered.changes is None:
        has = f"marks up to #{marks - 1}" if marks > 1 else "no marks"
        raise InputError(
            f"This {type(stack.model.substitution).__name__} model is for branches with marks up "
            f"to #{labels - 1}, but the tree has {has}. Mark branches in Newick, as in "
            "'(a,b) #1', or with tree.mark. 'Branch3' is the branch model for marks up to #2."
        )


def _check_site_by_site(prepared: PreparedData, model: Model | Partitioned) -> None:
    if not prepared.per_site:
        raise InputError("BySite needs a Likelihood with per_site=True.")
    if prepared.setup.padded and prepared.names:
        raise InputError("In a batch, BySite cannot be combined with partitions.")
    sites = len(prepared.sites)
    if (count := site_counts(model).get("", sites)) != sites and not prepared.setup.padded:
        raise InputError(f"This BySite model has {count} sites, but the alignment has {sites}.")


def check_site_counts(
    prepared: PreparedData, model: Model | Partitioned, sizes: Sequence[int]
) -> None:
    """Refuse a partition's `BySite` model if it has another number of sites than the partition."""
    counts = site_counts(model) if prepared.per_site else {}
    for name, size in zip(prepared.names, sizes, strict=False):
        if counts.get(name, size) != size:
            raise InputError(
                f"The BySite model of the partition {name!r} has {counts[name]} sites, but the "
                f"partition has {size}. Give each partition a model of its own sites."
            )
