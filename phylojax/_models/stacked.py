"""Several models held as one: like ones are stacked, and tied parameters are stored once."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import keystr

from phylojax._models.named_parameters import Parameter, matching, no_such_parameter, parameters_of
from phylojax._models.parameters import AbstractStacks, as_array
from phylojax._models.ties import find_ties
from phylojax._util.errors import InputError, is_traced


class Stack(NamedTuple):
    """Leaves are named by their paths. Those that do not vary have no axis of rows."""

    rows: Sequence[int]  # the members in it
    varying: frozenset[str]
    ties: tuple[tuple[str, str, str], ...] = ()  # a leaf left out, and the stack and leaf it shares


class Members(AbstractStacks):
    """Each stack is filed under the name of its first member, or else its number."""

    _stacks: dict[str, Any]
    layout: tuple[tuple[str, Stack], ...] = eqx.field(static=True)

    def __len__(self) -> int:
        return sum(len(stack.rows) for _, stack in self.layout)

    def rows_of(self, keys: tuple[Any, ...]) -> tuple[str, ...] | None:
        stack = dict(self.layout)[keys[1].key]
        if keystr(keys[2:]) not in stack.varying:
            return None
        return tuple(self.names[row] for row in stack.rows) if self.names else ()

    def stacks(self) -> Iterator[tuple[Stack, Any]]:
        """Each stack as a model, with the leaves that it shares put back, and their marks."""
        for key, stack in self.layout:
            shared = {path: _leaves(self._stacks[to])[at] for path, to, at in stack.ties}
            model = _replaced(self._stacks[key], shared)
            for path, to, at in stack.ties:
                if source := _entries(self._stacks[to]).get(at):  # it has none if leaves are None
                    _entries(model)[path].mark(source.fixed)
            yield stack, model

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

        def mapped(stack: Stack, model: Any) -> Any:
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
    """Of a shared parameter, one use keeps its value, and the others are left out."""
    like: dict[Hashable, list[int]] = {}
    for row, model in enumerate(models):
        leaves, structure = jax.tree.flatten(model)
        kinds = tuple(np.shape(x) if eqx.is_array_like(x) else x for x in leaves)
        like.setdefault((structure, kinds), []).append(row)
    rows_of = {names[rows[0]] if names else str(rows[0]): rows for rows in like.values()}
    groups = {key: [models[row] for row in rows] for key, rows in rows_of.items()}
    paths = {key: list(_leaves(group[0], nones=False)) for key, group in groups.items()}
    sources = {
        (stack, paths[stack][entry.position]): (
            uses[0].stack,
            paths[uses[0].stack][uses[0].entry.position],
        )
        for uses in find_ties(groups, shared)
        for stack, entry in uses
    }

    stacks, layout = {}, []
    for key, group in groups.items():
        columns = zip(paths[key], zip(*map(jax.tree.leaves, group), strict=True), strict=True)
        has_axis = len(group) > 1 or bool(names)  # a lone member needs none, unless it is a part
        varying = {
            path: _stacked(values)
            for path, values in columns
            if has_axis and eqx.is_array_like(values[0]) and (key, path) not in sources
        }
        left_out = {
            use[1]: source for use, source in sources.items() if use[0] == key and use != source
        }
        stacks[key] = _replaced(group[0], varying | dict.fromkeys(left_out))
        ties = tuple((path, *source) for path, source in left_out.items())
        layout.append((key, Stack(tuple(rows_of[key]), frozenset(varying), ties)))
    return Members(stacks, tuple(layout), names=tuple(names))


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
    stack = Stack(range(counts.pop()), frozenset(leaves))
    return Members({"0": _replaced(model, leaves)}, (("0", stack),))


def repeat(model: Any, count: int) -> Members:
    return Members({"0": model}, (("0", Stack(range(count), frozenset())),))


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
