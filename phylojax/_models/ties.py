"""Which parameters of several models are one and the same."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from phylojax._models.named_parameters import Parameter, no_such_parameter, parameters_of, within
from phylojax._models.parameters import lies_in, title_of
from phylojax._util.errors import InputError, is_traced


class Use(NamedTuple):
    """A shared parameter in one stack of like models."""

    stack: str
    entry: Parameter


def find_ties(stacks: Mapping[str, Sequence[Any]], shared: Iterable[str]) -> list[list[Use]]:
    """The uses of each shared parameter. The first holds its value: one that fixes it, if any."""
    shared = [shared] if isinstance(shared, str) else list(shared)
    entries = {key: parameters_of(models[0]) for key, models in stacks.items()} if shared else {}
    roles: dict[tuple[str, int], tuple[str, Use]] = {}
    for name in shared:
        found = [Use(key, entry) for key in entries for entry in within(entries[key], name)]
        if not found:
            raise no_such_parameter(name, [entry for own in entries.values() for entry in own])
        for use in found:
            role = use.entry.path if lies_in(use.entry.path, name) else use.entry.within_owner
            roles[use.stack, use.entry.position] = role, use
    ties: dict[str, list[Use]] = {}
    for role, use in roles.values():
        ties.setdefault(role, []).append(use)
    for uses in ties.values():
        uses.sort(key=lambda use: not use.entry.fixed)
        for stack, entry in uses:
            values = [jax.tree.leaves(model)[entry.position] for model in stacks[stack]]
            _check(entry, values, uses[0].entry)
    return list(ties.values())


def _meaning(entry: Parameter) -> tuple[Any, ...]:
    """What must agree, besides a name and a shape, for two parameters to mean the same."""
    owner = type(entry.owner) if entry.field.name in ("weights", "rates") else None
    ties = getattr(entry.owner, "ties", None) if entry.field.name == "exchangeabilities" else None
    return entry.constraint, owner, ties


def _check(entry: Parameter, values: Sequence[Any], source: Parameter) -> None:
    if np.shape(entry.value) != np.shape(source.value):
        fault = f"its shapes differ: {np.shape(source.value)} and {np.shape(entry.value)}"
    elif _meaning(entry) != _meaning(source):
        titles = (title_of(x.owner, x.field) for x in (source, entry))
        fault = f"it has two meanings: {' and another, '.join(titles)}"
    elif (
        entry.fixed
        and not is_traced((values, source.value))
        and np.ptp([*values, source.value], axis=0).any()
    ):
        fault = "it is fixed at different values. Free it, or give it one; for frequencies, use +FO"
    else:
        return
    raise InputError(f"{entry.within_owner} cannot be shared, since {fault}.")
