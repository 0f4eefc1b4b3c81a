"""The likelihood of a tree that changes a little at a time."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int32

from phylojax._engine.operations import SCORE, SEND, Buffers, Program, Slots
from phylojax._likelihood.binding import Bound, Lengths, spoiler
from phylojax._likelihood.likelihood import AnyLengths, Likelihood, arguments_of, checked_lengths
from phylojax._likelihood.partition_data import (
    bound_for_programs,
    empty_buffers,
    sheets_of,
    total,
    without_underflow,
)
from phylojax._models.partitioned import AnyModel
from phylojax._trees import binary, levels
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, is_traced


class Version(NamedTuple):
    """Each node has two slots. An update writes to the one that its version does not use."""

    parents: Int32[Array, " branch"]
    lengths: Float[Array, "branch column"]
    sides: Bool[Array, " branch"]
    log_likelihood: Float[Array, ""]


class Scorer:
    """What stays the same from one version to the next."""

    def __init__(self, groups: list[Bound], separate: bool) -> None:
        plan = groups[0].plan
        self.groups, self.sheets = groups, sheets_of(groups, separate)
        self.tips, self.spoiler = len(plan.patterns.symbols), spoiler(groups)
        inner = len(plan.steps.labels) - self.tips
        self.setup, self.room = plan.setup, Slots(self.tips, 2 * self.tips, 2 * inner)

    def start(self, parents: Array, lengths: Lengths) -> tuple[Buffers, Version]:
        unknown = jnp.full_like(jnp.atleast_2d(lengths).T, jnp.nan)
        blank = Version(parents, unknown, jnp.zeros(len(parents), bool), jnp.zeros(()))
        stores = empty_buffers(self.setup.engine, self.room, self.sheets)
        return self.update(stores, blank, parents, lengths)

    def update(
        self, stores: Buffers, old: Version, parents: Array, lengths: Lengths
    ) -> tuple[Buffers, Version]:
        """Only the messages between the changes and the root are sent again."""
        room, tips, root = self.room, self.tips, len(parents)
        lengths, nodes = jnp.atleast_2d(lengths).T, np.arange(root, dtype=np.int32)
        changed = jnp.append((lengths != old.lengths).any(axis=1), True)
        changed = changed.at[parents].max(parents != old.parents)
        order, is_stale = binary.upward_from(parents, changed)
        sides = old.sides ^ is_stale[:-1]
        slots = room.first_light + 2 * nodes + sides
        pairs, at_root = binary.children(parents, tips)
        own_data = np.stack([nodes[:tips], np.full(tips, room.nothing)], axis=1)
        sources = jnp.concatenate([own_data, slots[pairs]])
        blank = np.zeros((root, 1), np.int32)
        sends: list[Any] = [blank + SEND, slots[:, None], sources, blank, blank, nodes[:, None]]
        last = [SCORE, 0, *slots[at_root], *[room.nothing] * (3 - len(at_root)), 0, -1]
        table = jnp.concatenate([jnp.concatenate(sends, axis=1), jnp.array([last])])
        program = Program(table[order].astype(np.int32), is_stale.sum(dtype=np.int32), lengths)
        sheets, program = jax.lax.stop_gradient((self.sheets, program))
        stores, found = self.setup.engine.run_program(room, sheets, stores, program, fits=False)
        logs = without_underflow(self.sheets, found, parents, self.setup)
        value = total(self.groups, logs) * self.spoiler
        return stores, Version(parents, lengths, sides, value)


def chosen(condition: ArrayLike, first: Any, second: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


class Incremental(eqx.Module):
    """A scored tree, with the rows that let a like tree be scored in a fraction of the time.

    It is a pytree, and its methods return a new one. Carry it through `lax.scan` or a loop inside
    jit, where its rows change in place. It has no derivatives.

    Args:
        likelihood: The data. Its own topology does not matter.
        model: It stays the same for all trees.
        tree: A binary tree on the same taxa, rooted or not.
        lengths: In place of the tree's own, as for parts with separate lengths.
    """

    _likelihood: Likelihood
    _model: Any
    _stores: Buffers
    _now: Version
    _before: Version

    def __init__(
        self, likelihood: Likelihood, model: AnyModel, tree: Tree, lengths: AnyLengths | None = None
    ) -> None:
        expect(likelihood, Likelihood, "Likelihood(alignment, tree)")
        self._likelihood = likelihood.with_tree(tree)
        own = tree.lengths if lengths is None else lengths
        _, self._model, own = arguments_of(self._likelihood, model, own)
        self._stores, self._now = _start(self._likelihood, self._model, _parents(tree), own)
        self._before = self._now

    @property
    def log_likelihood(self) -> Float[Array, ""]:
        """The log-likelihood of the latest tree."""
        return self._now.log_likelihood

    def update(self, tree: Tree, lengths: AnyLengths | None = None) -> "Incremental":
        """Score another tree. That is fast if few nodes differ.

        Args:
            tree: A binary tree with the same tips in the same order, and as many branches.
            lengths: In place of the tree's own.
        """
        expect(tree, Tree, "read_tree or parse_newick")
        names, (branches, columns) = self._likelihood._names, self._now.lengths.shape
        if (tree.names, np.shape(tree.parents)) != (names, (branches,)):
            raise InputError(
                f"This tree needs the tips of the first in their order, and {branches} branches."
            )
        parts = self._likelihood._prepared.names * (columns > 1)
        own = checked_lengths(tree.lengths if lengths is None else lengths, names, branches, parts)
        own = jnp.broadcast_to(own, (columns, branches)) if parts else own
        return _update(self, _parents(tree), own)

    def undo(self, where: ArrayLike = True) -> "Incremental":
        """As before the last update, if `where` is true. Nothing is computed again."""
        now = chosen(where, self._before, self._now)
        return eqx.tree_at(lambda x: (x._now, x._before), self, (now, now))


def _parents(tree: Tree) -> Array:
    if not is_traced(tree.parents) or len(tree.parents) < 2 * len(tree.names) - 3:
        binary.check(tree.parents, len(tree.names))
    return jnp.asarray(tree.parents, np.int32)


def _guarded(parents: Array, lengths: Lengths, tips: int) -> tuple[Array, Lengths]:
    """What is no binary tree is scored as one that is, with lengths that spoil the result."""
    valid = levels.is_tree(parents, tips) & binary.is_binary(parents, tips)
    valid &= (lengths >= 0).all()
    parents = jnp.where(valid, parents, levels.ladder(tips, len(parents)))
    return parents, jnp.where(valid, lengths, jnp.nan)


@eqx.filter_jit
def _start(
    likelihood: Likelihood, model: Any, parents: Array, lengths: Lengths
) -> tuple[Buffers, Version]:
    scorer = Scorer(bound_for_programs(likelihood._prepared, model), lengths.ndim > 1)
    return scorer.start(*_guarded(parents, lengths, scorer.tips))


@eqx.filter_jit
def _update(state: Incremental, parents: Array, lengths: Lengths) -> Incremental:
    groups = bound_for_programs(state._likelihood._prepared, state._model)
    scorer = Scorer(groups, lengths.ndim > 1)
    found = scorer.update(state._stores, state._now, *_guarded(parents, lengths, scorer.tips))
    return eqx.tree_at(lambda x: (x._stores, x._now, x._before), state, (*found, state._now))
