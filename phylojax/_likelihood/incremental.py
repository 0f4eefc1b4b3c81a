"""The likelihood of a tree that changes a little at a time."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int32

from phylojax._engine.operations import SCORE, SEND, Buffers, Program, Slots
from phylojax._likelihood.binding import BoundGroup, Lengths, nan_if_invalid
from phylojax._likelihood.inputs import checked_lengths
from phylojax._likelihood.likelihood import AnyLengths, Likelihood, arguments_of
from phylojax._likelihood.partition_data import (
    bound_for_programs,
    empty_buffers,
    groups_data,
    total,
    without_underflow,
)
from phylojax._models.partitioned import AnyModel
from phylojax._trees import binary, levels
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, is_traced
from phylojax._util.jit import tree_where, without_derivatives


class Version(NamedTuple):
    """A scored tree. Each node has two slots, and an update writes to the one not in use."""

    parents: Int32[Array, " branch"]
    lengths: Float[Array, "branch column"]
    sides: Bool[Array, " branch"]
    log_likelihood: Float[Array, ""]


class IncrementalScorer:
    """The data and model under which successive versions of a tree are scored."""

    def __init__(self, groups: list[BoundGroup], separate: bool) -> None:
        plan = groups[0].plan
        self.groups, self.data = groups, groups_data(groups, separate)
        self.tips, self.nan_if_invalid = len(plan.patterns.symbols), nan_if_invalid(groups)
        inner = len(plan.steps.labels) - self.tips
        self.setup, self.layout = plan.setup, Slots(self.tips, 2 * self.tips, 2 * inner)

    def start(self, parents: Array, lengths: Lengths) -> tuple[Buffers, Version]:
        unknown = jnp.full_like(jnp.atleast_2d(lengths).T, jnp.nan)
        blank = Version(parents, unknown, jnp.zeros(len(parents), bool), jnp.zeros(()))
        buffers = empty_buffers(self.setup.engine, self.layout, self.data)
        return self.update(buffers, blank, parents, lengths)

    def update(
        self, buffers: Buffers, old: Version, parents: Array, lengths: Lengths
    ) -> tuple[Buffers, Version]:
        """Score a new tree. Only the messages between the changes and the root are computed."""
        layout, tips, root = self.layout, self.tips, len(parents)
        lengths, nodes = jnp.atleast_2d(lengths).T, np.arange(root, dtype=np.int32)
        changed = jnp.append((lengths != old.lengths).any(axis=1), True)
        changed = changed.at[parents].max(parents != old.parents)
        order, is_stale = binary.upward_from(parents, changed)
        sides = old.sides ^ is_stale[:-1]
        slots = layout.first_light + 2 * nodes + sides
        pairs, at_root = binary.children(parents, tips)
        own_data = np.stack([nodes[:tips], np.full(tips, layout.nothing)], axis=1)
        sources = jnp.concatenate([own_data, slots[pairs]])
        blank = np.zeros((root, 1), np.int32)
        sends: list[Any] = [blank + SEND, slots[:, None], sources, blank, blank, nodes[:, None]]
        last = [SCORE, 0, *slots[at_root], *[layout.nothing] * (3 - len(at_root)), 0, -1]
        table = jnp.concatenate([jnp.concatenate(sends, axis=1), jnp.array([last])])
        program = Program(table[order].astype(np.int32), is_stale.sum(dtype=np.int32), lengths)
        data, program = jax.lax.stop_gradient((self.data, program))
        buffers, results = self.setup.engine.run_program(layout, data, buffers, program, fits=False)
        logs = without_underflow(self.data, results, parents, self.setup)
        value = total(self.groups, logs) * self.nan_if_invalid
        return buffers, Version(parents, lengths, sides, value)


class Incremental(eqx.Module):
    """A scored tree, with the partial likelihoods that let a similar tree be scored quickly.

    It is a pytree, and its methods return a new one. Carry it through `lax.scan` or a loop inside
    jit, where its buffers change in place. It has no derivatives.

    Args:
        likelihood: The data. The topology that it was prepared with does not matter.
        model: The model, which stays the same for all trees.
        tree: A binary tree on the same taxa, rooted or not.
        lengths: Branch lengths to use in place of the tree's, such as a dict by partition.
    """

    _names: tuple[str, ...] = eqx.field(static=True)
    _likelihood: Likelihood
    _model: Any
    _buffers: Buffers
    _now: Version
    _before: Version

    def __init__(
        self, likelihood: Likelihood, model: AnyModel, tree: Tree, lengths: AnyLengths | None = None
    ) -> None:
        expect(likelihood, Likelihood, "Likelihood(alignment, tree)")
        self._names, self._likelihood = tree.names, likelihood.with_tree(tree)
        checked = tree.lengths if lengths is None else lengths
        _, self._model, checked = arguments_of(self._likelihood, model, checked)
        self._buffers, self._now = _start(self._likelihood, self._model, _parents(tree), checked)
        self._before = self._now

    @property
    def log_likelihood(self) -> Float[Array, ""]:
        """The log-likelihood of the latest tree."""
        return self._now.log_likelihood

    def update(self, tree: Tree, lengths: AnyLengths | None = None) -> "Incremental":
        """Score another tree. This is fast if few nodes differ.

        Args:
            tree: A binary tree with the same tips in the same order, and as many branches.
            lengths: Branch lengths to use in place of the tree's.
        """
        expect(tree, Tree, "read_tree or parse_newick")
        names, (branches, columns) = self._names, self._now.lengths.shape
        if (tree.names, np.shape(tree.parents)) != (names, (branches,)):
            raise InputError(
                f"This tree needs the tips of the first in their order, and {branches} branches."
            )
        parts = self._likelihood.part_names if columns > 1 else ()
        checked = checked_lengths(
            tree.lengths if lengths is None else lengths, names, branches, parts
        )
        checked = jnp.broadcast_to(checked, (columns, branches)) if parts else checked
        return _update(self, _parents(tree), checked)

    def undo(self, where: ArrayLike = True) -> "Incremental":
        """Go back to the tree before the last update, if `where` is true. Nothing is recomputed."""
        now = tree_where(where, self._before, self._now)
        return eqx.tree_at(lambda x: (x._now, x._before), self, (now, now))


def _parents(tree: Tree) -> Array:
    if not is_traced(tree.parents) or len(tree.parents) < 2 * len(tree.names) - 3:
        binary.check(tree.parents, len(tree.names))
    return jnp.asarray(tree.parents, np.int32)


def _constants(values: Any) -> Any:
    floats, others = eqx.partition(values, eqx.is_inexact_array)
    return eqx.combine(without_derivatives(floats, "Incremental"), others)


def _guarded(parents: Array, lengths: Lengths, tips: int) -> tuple[Array, Lengths]:
    """Replace parents that are no binary tree by a ladder with NaN lengths."""
    valid = levels.is_tree(parents, tips) & binary.is_binary(parents, tips)
    valid &= (lengths >= 0).all()
    parents = jnp.where(valid, parents, levels.ladder(tips, len(parents)))
    return parents, jnp.where(valid, lengths, jnp.nan)


@eqx.filter_jit
def _start(
    likelihood: Likelihood, model: Any, parents: Array, lengths: Lengths
) -> tuple[Buffers, Version]:
    likelihood, model, lengths = _constants((likelihood, model, lengths))
    scorer = IncrementalScorer(bound_for_programs(likelihood._prepared, model), lengths.ndim > 1)
    return scorer.start(*_guarded(parents, lengths, scorer.tips))


@eqx.filter_jit
def _update(state: Incremental, parents: Array, lengths: Lengths) -> Incremental:
    state, lengths = _constants((state, lengths))
    groups = bound_for_programs(state._likelihood._prepared, state._model)
    scorer = IncrementalScorer(groups, lengths.ndim > 1)
    updated = scorer.update(state._buffers, state._now, *_guarded(parents, lengths, scorer.tips))
    return eqx.tree_at(lambda x: (x._buffers, x._now, x._before), state, (*updated, state._now))
