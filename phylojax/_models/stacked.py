"""Several models held as one, for mixtures, partitions and models by branch or by site.

Models of the same structure are stacked along a first axis and run under vmap, so compile time
hardly grows with their number. A parameter that models share is stored only once.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import keystr

from phylojax._models.named_parameters import (
    Parameter,
    matching,
    no_such_parameter,
    parameters_of,
    with_fixed,
    within,
)
from phylojax._models.parameters import AbstractStacks, as_array, lies_in, title_of
from phylojax._util.errors import InputError, is_traced


class StackLayout(NamedTuple):
    """The models in one stack. Leaves are named by their pytree paths."""

    rows: Sequence[int]  # the numbers of its models
    varying: frozenset[str]  # the leaves that have a first axis of rows
    ties: tuple[tuple[str, str, str], ...] = ()  # a shared leaf, and the stack and leaf storing it


class StackedModels(AbstractStacks):
    """A list of models as stacks, each keyed by its first model's partition name or number."""

    _stacks: dict[str, Any]
    layout: tuple[tuple[str, StackLayout], ...] = eqx.field(static=True)

    def __len__(self) -> int:
        return sum(len(stack.rows) for _, stack in self.layout)

    def rows_of(self, keys: tuple[Any, ...]) -> tuple[str, ...] | None:
        stack = dict(self.layout)[keys[1].key]
        if keystr(keys[2:]) not in stack.varying:
            return None
        return tuple(self.names[row] for row in stack.rows) if self.names else ()

    def stacks(self) -> Iterator[tuple[StackLayout, Any]]:
        """Each stack as one model, with its shared leaves put back, fixed or free as stored."""
        for key, stack in self.layout:
            shared = {path: _leaves(self._stacks[to])[at] for path, to, at in stack.ties}
            model = _replaced(self._stacks[key], shared)
            for path, to, at in stack.ties:
                if source := _entries(self._stacks[to]).get(at):  # absent if the leaves are None
                    model = with_fixed(model, [_entries(model)[path]], source.fixed)
            yield stack, model

    def models(self, wanted: Sequence[int] | None = None) -> list[Any]:
        """The models with these numbers, unstacked; by default all."""
        models = dict.fromkeys(range(len(self)) if wanted is None else wanted)
        for stack, model in self.stacks():
            leaves = {path: x for path, x in _leaves(model).items() if path in stack.varying}
            on_host = leaves if is_traced(leaves) else jax.device_get(leaves)
            for k, row in enumerate(stack.rows):
                if row in models:
                    values = jax.tree.map(lambda x, k=k: _on_device(x[k]), on_host)
                    models[row] = _replaced(model, values)
        return list(models.values())

    def count_with_own_parameters(self) -> int:
        """How many of the models have a free parameter that is not common to them all."""
        users = Counter((to, at) for _, stack in self.layout for _, to, at in stack.ties)
        count = 0
        for key, stack in self.layout:
            free = [path for path, x in _entries(self._stacks[key]).items() if not x.fixed]
            if any(x in stack.varying or users[key, x] < len(self.layout) - 1 for x in free):
                count += len(stack.rows)
        return count

    def __repr__(self) -> str:
        return ", ".join(map(repr, (model for _, model in self.stacks())))

    def map(self, function: Callable[[Any], Any]) -> list[tuple[Sequence[int], Any]]:
        """For each stack, the numbers of its models and the vmapped function's results."""

        def mapped(stack: StackLayout, model: Any) -> Any:
            leaves = {path: x for path, x in _leaves(model).items() if path in stack.varying}
            each = jax.vmap(lambda x: function(_replaced(model, x)), axis_size=len(stack.rows))
            return each(leaves)

        return [(stack.rows, mapped(stack, model)) for stack, model in self.stacks()]


def in_order(stacks: Sequence[tuple[Sequence[int], Any]]) -> Any:
    """Concatenates equally shaped results of `StackedModels.map`, in the order of the models."""
    if len(stacks) == 1:
        return stacks[0][1]
    order = np.argsort(np.concatenate([rows for rows, _ in stacks]))
    return jax.tree.map(lambda *pieces: jnp.concatenate(pieces)[order], *(x for _, x in stacks))


def gather(
    models: Sequence[Any], shared: Iterable[str], names: Sequence[str] = ()
) -> StackedModels:
    """Stack a list of models. A shared parameter is stored in one stack, and is None in others."""
    like: dict[Hashable, list[int]] = {}
    for row, model in enumerate(models):
        leaves, structure = jax.tree.flatten(model)
        kinds = tuple(np.shape(x) if eqx.is_array_like(x) else x for x in leaves)
        like.setdefault((structure, kinds), []).append(row)
    rows_of = {names[rows[0]] if names else str(rows[0]): rows for rows in like.values()}
    alike = {key: [models[row] for row in rows] for key, rows in rows_of.items()}
    paths = {
        key: list(_leaves(stack_models[0], nones=False)) for key, stack_models in alike.items()
    }
    sources: dict[tuple[str, str], tuple[str, str]] = {}
    for uses in _find_ties(alike, shared):
        places = [(stack, paths[stack][entry.position]) for stack, entry in uses]
        sources |= dict.fromkeys(places, places[0])

    stacks, layout = {}, []
    for key, stack_models in alike.items():
        columns = zip(
            paths[key], zip(*map(jax.tree.leaves, stack_models), strict=True), strict=True
        )
        has_axis = len(stack_models) > 1 or bool(names)  # a lone model has none, unless named
        varying = {
            path: _stacked(values)
            for path, values in columns
            if has_axis and eqx.is_array_like(values[0]) and (key, path) not in sources
        }
        left_out = {
            use[1]: source for use, source in sources.items() if use[0] == key and use != source
        }
        stacks[key] = _replaced(stack_models[0], varying | dict.fromkeys(left_out))
        ties = tuple((path, *source) for path, source in left_out.items())
        layout.append((key, StackLayout(tuple(rows_of[key]), frozenset(varying), ties)))
    return StackedModels(stacks, tuple(layout), names=tuple(names))


def vary(model: Any, values: Mapping[str, Any]) -> StackedModels:
    """Copies of a model that differ in these parameters, each given with an extra first axis."""
    entries, paths, leaves = parameters_of(model), list(_leaves(model, nones=False)), {}
    for name, given in values.items():
        matches = matching(entries, name)
        if len(matches) != 1:
            raise no_such_parameter(name, entries)
        array, shape = as_array(given, name), np.shape(matches[0].value)
        if array.shape[1:] != shape or not array.ndim or not len(array):
            raise InputError(
                f"{name} has shape {shape}, so several need shape {('n', *shape)}, not "
                f"{array.shape}.".replace("'", "")
            )
        leaves[paths[matches[0].position]] = array
    counts = {len(array) for array in leaves.values()}
    if len(counts) != 1:
        raise InputError(
            "Give the parameters that vary by name, as in omega=[0.1, 1], with equally many values "
            "of each. Or give a list of models."
        )
    stack = StackLayout(range(counts.pop()), frozenset(leaves))
    return StackedModels({"0": _replaced(model, leaves)}, (("0", stack),))


def repeat(model: Any, count: int) -> StackedModels:
    return StackedModels({"0": model}, (("0", StackLayout(range(count), frozenset())),))


def _leaves(tree: Any, nones: bool = True) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(tree, is_leaf=lambda x: nones and x is None)
    return {keystr(keys): leaf for keys, leaf in pairs}


def _entries(model: Any) -> dict[str, Parameter]:
    paths = list(_leaves(model, nones=False))
    return {paths[entry.position]: entry for entry in parameters_of(model)}


def _replaced(tree: Any, leaves: Mapping[str, Any]) -> Any:
    return jax.tree.map_with_path(
        lambda keys, leaf: leaves.get(keystr(keys), leaf), tree, is_leaf=lambda x: x is None
    )


def _stacked(values: Sequence[Any]) -> jax.Array:
    return jnp.stack(values) if is_traced(values) else _on_device(np.stack(values))


def _on_device(array: Any) -> jax.Array:
    with jax.ensure_compile_time_eval():  # a constant stays checkable inside jit
        return array if is_traced(array) else jax.device_put(array)


class _Use(NamedTuple):
    """A shared parameter in one stack."""

    stack: str
    entry: Parameter


def _find_ties(stacks: Mapping[str, Sequence[Any]], shared: Iterable[str]) -> list[list[_Use]]:
    """The uses of each shared parameter. The first, a fixed one if any, stores the value."""
    shared = [shared] if isinstance(shared, str) else list(shared)
    entries = {key: parameters_of(models[0]) for key, models in stacks.items()} if shared else {}
    roles: dict[tuple[str, int], tuple[str, _Use]] = {}
    for name in shared:
        named = [_Use(key, entry) for key in entries for entry in within(entries[key], name)]
        if not named:
            raise no_such_parameter(
                name, [entry for listed in entries.values() for entry in listed]
            )
        for use in named:
            role = use.entry.path if lies_in(use.entry.path, name) else use.entry.within_owner
            roles[use.stack, use.entry.position] = role, use
    ties: dict[str, list[_Use]] = {}
    for role, use in roles.values():
        ties.setdefault(role, []).append(use)
    for uses in ties.values():
        uses.sort(key=lambda use: not use.entry.fixed)
        for stack, entry in uses:
            values = [jax.tree.leaves(model)[entry.position] for model in stacks[stack]]
            _check_shareable(entry, values, uses[0].entry)
    return list(ties.values())


def _meaning(entry: Parameter) -> tuple[Any, ...]:
    """What must agree, besides a name and a shape, for two parameters to mean the same."""
    owner = type(entry.owner) if entry.field.name in ("weights", "rates") else None
    ties = getattr(entry.owner, "ties", None) if entry.field.name == "exchangeabilities" else None
    return entry.constraint, owner, ties


def _check_shareable(entry: Parameter, values: Sequence[Any], source: Parameter) -> None:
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
