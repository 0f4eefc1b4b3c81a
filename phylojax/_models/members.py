"""Several models held as one: like ones are stacked, and tied parameters are stored once."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import keystr

from phylojax._errors import InputError, is_traced
from phylojax._models.parameters import (
    AbstractStacks,
    Parameter,
    as_array,
    matching,
    no_such_parameter,
    parameters_of,
)


class _Stack(NamedTuple):
    """Leaves are named by their paths. Those that do not vary have no axis of rows."""

    rows: Sequence[int]  # the members in it
    varying: frozenset[str]
    ties: tuple[tuple[str, str, str], ...] = ()  # a leaf left out, and the stack and leaf it shares


class Members(AbstractStacks):
    """Each stack is filed under the name of its first member, or else its number."""

    _stacks: dict[str, Any]
    layout: tuple[tuple[str, _Stack], ...] = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True, default=())

    def __len__(self) -> int:
        return sum(len(stack.rows) for _, stack in self.layout)

    def rows_of(self, keys: tuple[Any, ...]) -> tuple[str, ...] | None:
        stack = dict(self.layout)[keys[1].key]
        if keystr(keys[2:]) not in stack.varying:
            return None
        return tuple(self.names[row] for row in stack.rows) if self.names else ()

    def stacks(self) -> Iterator[tuple[_Stack, Any]]:
        """Each stack as a model, with the leaves that it shares put back."""
        for key, stack in self.layout:
            shared = {path: _leaves(self._stacks[to])[at] for path, to, at in stack.ties}
            yield stack, _replaced(self._stacks[key], shared)

    def models(self, wanted: Sequence[int] | None = None) -> list[Any]:
        """These members, or all."""
        found = dict.fromkeys(range(len(self)) if wanted is None else wanted)
        for stack, model in self.stacks():
            leaves = {path: x for path, x in _leaves(model).items() if path in stack.varying}
            on_host = leaves if is_traced(leaves) else jax.device_get(leaves)
            for k, row in enumerate(stack.rows):
                if row in found:
                    own = jax.tree.map(lambda x, k=k: _on_device(x[k]), on_host)
                    found[row] = _replaced(model, own)
        return list(found.values())

    def __repr__(self) -> str:
        return ", ".join(map(repr, (model for _, model in self.stacks())))

    def map(self, function: Callable[[Any], Any]) -> list[tuple[Sequence[int], Any]]:
        """For each stack, its members and the function's results for them, by vmap."""

        def mapped(stack: _Stack, model: Any) -> Any:
            leaves = {path: x for path, x in _leaves(model).items() if path in stack.varying}
            each = jax.vmap(lambda x: function(_replaced(model, x)), axis_size=len(stack.rows))
            return each(leaves)

        return [(stack.rows, mapped(stack, model)) for stack, model in self.stacks()]


def in_order(stacks: Sequence[tuple[Sequence[int], Any]]) -> Any:
    """Joins results of `Members.map` that have one shape, in the order of the members."""
    if len(stacks) == 1:
        return stacks[0][1]
    order = np.argsort(np.concatenate([rows for rows, _ in stacks]))
    return jax.tree.map(lambda *pieces: jnp.concatenate(pieces)[order], *(x for _, x in stacks))


def gather(models: Sequence[Any], shared: Iterable[str], names: Sequence[str] = ()) -> Members:
    """A shared parameter takes its value from the first model that fixes it, or else has it."""
    like: dict[Hashable, list[int]] = {}
    for row, model in enumerate(models):
        leaves, structure = jax.tree.flatten(model)
        kinds = tuple(np.shape(x) if eqx.is_array_like(x) else x for x in leaves)
        like.setdefault((structure, kinds), []).append(row)
    groups = {names[rows[0]] if names else str(rows[0]): rows for rows in like.values()}
    uses = _uses({key: models[rows[0]] for key, rows in groups.items()}, shared)

    stacks, layout = {}, []
    for key, rows in groups.items():
        paths = list(_leaves(models[rows[0]], nones=False))
        columns = dict(
            zip(
                paths,
                zip(*(jax.tree.leaves(models[row]) for row in rows), strict=True),
                strict=True,
            )
        )
        ties, left_out = [], dict[str, Any]()
        for use in (use for use in uses if use.stack == key):
            source = use.source(uses)
            held = jax.tree.leaves(models[groups[source.stack][0]])[source.entry.position]
            _check_tie(use.entry, columns.pop(use.path), held)
            if use is not source:
                left_out[use.path] = None
                ties.append((use.path, source.stack, source.path))
        columns = columns if names or len(rows) > 1 else {}  # parts always have their axis
        varying = {path: _stacked(x) for path, x in columns.items() if eqx.is_array_like(x[0])}
        stacks[key] = _replaced(models[rows[0]], left_out | varying)
        layout.append((key, _Stack(tuple(rows), frozenset(varying), tuple(ties))))
    return Members(stacks, tuple(layout), tuple(names))


class _Use(NamedTuple):
    """A shared parameter in one stack."""

    stack: str
    path: str
    entry: Parameter

    def source(self, uses: list["_Use"]) -> "_Use":
        tied = (use for use in uses if use.entry.name == self.entry.name)
        return max(tied, key=lambda use: use.entry.fixed)


def _uses(firsts: Mapping[str, Any], shared: Iterable[str]) -> list[_Use]:
    shared = [shared] if isinstance(shared, str) else list(shared)
    entries = {key: parameters_of(model) for key, model in firsts.items()} if shared else {}
    uses = {}
    for name in shared:
        found = [(key, entry) for key in entries for entry in matching(entries[key], name)]
        if not found:
            raise no_such_parameter(name, [entry for own in entries.values() for entry in own])
        for key, entry in found:
            path = list(_leaves(firsts[key], nones=False))[entry.position]
            uses[key, path] = _Use(key, path, entry)
    return list(uses.values())


def _check_tie(entry: Parameter, values: Sequence[Any], held: Any) -> None:
    if np.shape(entry.value) != np.shape(held):
        raise InputError(
            f"{entry.name} cannot be shared, since its shapes differ: {np.shape(held)} and "
            f"{np.shape(entry.value)}."
        )
    if (
        entry.fixed
        and not is_traced((values, held))
        and (np.asarray(values) != np.asarray(held)).any()
    ):
        raise InputError(
            f"{entry.name} cannot be shared, since it is fixed at different values. Free it, or "
            "give it one value. For frequencies, use +FO."
        )


def vary(model: Any, values: Mapping[str, Any]) -> Members:
    """Members that differ from one model only in these parameters, each given with a first axis."""
    entries, paths, leaves = parameters_of(model), list(_leaves(model, nones=False)), {}
    for name, given in values.items():
        found = matching(entries, name)
        if len(found) != 1:
            raise no_such_parameter(name, entries)
        array, shape = as_array(given, name), np.shape(found[0].value)
        if array.shape[1:] != shape or not array.ndim or not len(array):
            raise InputError(
                f"{name} has shape {shape}, so several need shape {('n', *shape)}, not "
                f"{array.shape}.".replace("'", "")
            )
        leaves[paths[found[0].position]] = array
    counts = {len(array) for array in leaves.values()}
    if len(counts) != 1:
        raise InputError(
            "Give the parameters that vary by name, as in omega=[0.1, 1], with equally many values "
            "of each. Or give a list of models."
        )
    stack = _Stack(range(counts.pop()), frozenset(leaves))
    return Members({"0": _replaced(model, leaves)}, (("0", stack),))


def repeat(model: Any, count: int) -> Members:
    return Members({"0": model}, (("0", _Stack(range(count), frozenset())),))


def _leaves(tree: Any, nones: bool = True) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(tree, is_leaf=lambda x: nones and x is None)
    return {keystr(keys): leaf for keys, leaf in pairs}


def _replaced(tree: Any, leaves: Mapping[str, Any]) -> Any:
    return jax.tree.map_with_path(
        lambda keys, leaf: leaves.get(keystr(keys), leaf), tree, is_leaf=lambda x: x is None
    )


def _stacked(values: Sequence[Any]) -> jax.Array:
    return jnp.stack(values) if is_traced(values) else _on_device(np.stack(values))


def _on_device(array: Any) -> jax.Array:
    with jax.ensure_compile_time_eval():  # a constant stays checkable inside jit
        return array if is_traced(array) else jax.device_put(array)
