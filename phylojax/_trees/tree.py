"""The tree."""

from collections.abc import Iterable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer

from phylojax._errors import InputError, check_names, is_traced, listing, warn
from phylojax._trees import clades, levels, newick, svg


class Tree(eqx.Module):
    """A tree with named tips and branch lengths. It may have polytomies and branches of length 0.

    Tips are the nodes `0..n-1`, in the order of `names`, and the root is the last node.

    Args:
        names: The names of the tips.
        parents: The parent of each node but the root.
        lengths: The length of the branch above each node but the root; NaN where it is unknown.
        rooted: Whether the root is meant. By default it is if it has two children.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    parents: Integer[np.ndarray, " branch"]
    lengths: Float[Array, " branch"]
    rooted: bool = eqx.field(static=True)
    _notes: newick.Notes = eqx.field(static=True)

    def __init__(
        self,
        names: Sequence[str],
        parents: ArrayLike | Sequence[int],
        lengths: ArrayLike | Sequence[float] | None = None,
        *,
        rooted: bool | None = None,
    ) -> None:
        self.names = tuple(names)
        check_names(self.names)
        self.parents = _checked_parents(parents, len(self.names))
        count = len(self.parents)
        self.lengths = as_lengths(np.full(count, np.nan) if lengths is None else lengths, count)
        if rooted is None:
            rooted = (
                count == 2 * len(self.names) - 2 if is_traced(parents) else _forks(self.parents)
            )
        self.rooted = rooted
        self._notes = newick.Notes()

    def with_lengths(self, lengths: ArrayLike | Sequence[float]) -> "Tree":
        """The same tree with other branch lengths."""
        return eqx.tree_at(lambda tree: tree.lengths, self, as_lengths(lengths, len(self.parents)))

    @property
    def labels(self) -> tuple[str, ...]:
        """For each node, a tip's name or an inner node's label, such as its support; or `""`."""
        notes = dict(self._notes.nodes)
        inner = range(len(self.names), len(self.parents) + 1)
        return (*self.names, *(notes[node].label if node in notes else "" for node in inner))

    def common_ancestor(self, taxa: Iterable[str]) -> int:
        """The most recent node that all these tips descend from."""
        return clades.common_ancestor(np.asarray(self.parents), clades.tips_named(taxa, self.names))

    @property
    def marks(self) -> Integer[np.ndarray, " branch"]:
        """The class of each branch, for models that differ among branches: 1 for `#1`, else 0."""
        return clades.read_marks(self._notes, self.parents)

    def with_marks(self, marks: ArrayLike | Sequence[int]) -> "Tree":
        """The same tree with other marks."""
        marks = np.asarray(marks)
        if marks.shape != (len(self.parents),) or marks.dtype.kind not in "biu" or marks.min() < 0:
            raise InputError(f"Marks are {len(self.parents)} whole numbers from 0: one a branch.")
        tree = jax.tree.map(lambda leaf: leaf, self)
        object.__setattr__(tree, "_notes", clades.write_marks(self._notes, marks.astype(int)))
        return tree

    def mark(self, taxa: str | Iterable[str], mark: int = 1, *, clade: bool = False) -> "Tree":
        """A copy with the branch to these tips' common ancestor marked, or their whole clade."""
        tips = clades.tips_named(taxa, self.names)
        stem, inside = clades.branches_of(
            np.asarray(self.parents), tips, len(self.names), self.rooted
        )
        chosen = (np.arange(len(inside)) == stem) | (inside & bool(clade))
        return self.with_marks(np.where(chosen, mark, self.marks))

    def newick(self) -> str:
        """The tree as Newick text, with lengths in full precision, and its labels and comments."""
        parents = np.asarray(self.parents)
        rooted = None if self.rooted == _forks(parents) else self.rooted
        lengths = np.asarray(self.lengths).tolist()
        if np.isinf(lengths).any():
            raise InputError("Newick cannot hold a branch of infinite length.")
        return newick.write(newick.Parsed(self.names, parents, lengths, rooted, self._notes))

    def __repr__(self) -> str:
        kind = "rooted" if self.rooted else "unrooted"
        return f"Tree({len(self.names)} tips, {np.shape(self.parents)[-1]} branches, {kind})"

    def _repr_html_(self) -> str | None:
        if np.ndim(self.lengths) != 1:
            return None
        return svg.picture(
            repr(self), self.names, np.asarray(self.parents), np.asarray(self.lengths)
        )


def parse_newick(text: str) -> Tree:
    """The one tree in some Newick text."""
    if not isinstance(text, str):
        raise InputError(
            f"Newick must be text, not {type(text).__name__}. For files, use read_tree."
        )
    return only(parse_trees(text))


def parse_trees(text: str) -> list[Tree]:
    trees, negative = [], []
    for names, parents, lengths, rooted, notes in newick.parse(text):
        tree = Tree(names, parents, np.array(lengths), rooted=rooted)
        object.__setattr__(tree, "_notes", notes)
        trees.append(tree)
        negative += [describe_branch(names, i) for i, length in enumerate(lengths) if length < 0]
    if not trees:
        raise InputError("There is no tree here. Newick looks like '((a:0.1,b:0.2):0.05,c:0.3);'.")
    if negative:
        warn(
            f"Negative branch lengths were kept, above {', '.join(negative[:5])}"
            f"{' and others' * (len(negative) > 5)}. A fit can start from them, but a likelihood "
            "cannot use them."
        )
    return trees


def only(trees: list[Tree]) -> Tree:
    if len(trees) > 1:
        raise InputError(
            f"There are {len(trees)} trees, where one is needed. Keep one; in Python, read_trees "
            "gives them all."
        )
    return trees[0]


def describe_branch(names: Sequence[str], node: int) -> str:
    return repr(names[node]) if node < len(names) else f"inner node {node}"


def as_lengths(lengths: Any, count: int, rows: tuple[int, ...] = ()) -> Float[Array, "*row branch"]:
    """One float for each of `count` branches."""
    try:
        array = jnp.asarray(lengths, float) if is_traced(lengths) else _on_device(lengths)
    except (TypeError, ValueError):
        raise InputError(
            f"Branch lengths must be numbers, such as tree.lengths, not {lengths!r:.60}."
        ) from None
    if array.shape != (*rows, count):
        raise InputError(
            f"The tree has {count} branches, but the lengths have shape {array.shape}. Give one "
            "length for each branch, and use jax.vmap for a batch."
        )
    return array


def _on_device(values: Any) -> Array:
    with jax.ensure_compile_time_eval():  # a constant stays checkable inside jit
        if isinstance(values, jax.Array):
            return values.astype(float)
        return jax.device_put(np.array(values, float))


def _forks(parents: Integer[np.ndarray, " branch"]) -> bool:
    return int(np.count_nonzero(parents == len(parents))) == 2


def _checked_parents(given: Any, tips: int) -> Any:
    if tips < 2:
        raise InputError(f"A tree needs at least two tips, but this has {tips}.")
    parents = jnp.asarray(given) if is_traced(given) else np.asarray(given)
    if (
        parents.ndim != 1
        or parents.dtype.kind not in "iu"
        or not tips <= len(parents) < 2 * tips - 1
    ):
        raise InputError(
            f"With {tips} tips, `parents` must be from {tips} to {2 * tips - 2} integers: one for "
            f"each node but the root. It has shape {parents.shape} and type {parents.dtype}."
        )
    if not isinstance(parents, np.ndarray):
        return parents.astype(np.int32)
    root = len(parents)
    if parents.min() < tips or parents.max() > root:
        raise InputError(f"Every parent must be an inner node, from {tips} to {root}.")
    children = levels.children_of(parents)
    if lonely := [node for node in range(tips, root + 1) if len(children[node]) < 2]:
        raise InputError(f"Inner nodes need two or more children, unlike node {listing(lonely)}.")
    if len(levels.downward(children, root)) <= root:
        raise InputError("`parents` has a cycle: not every node leads to the root.")
    parents = parents.astype(np.int32)
    parents.flags.writeable = False
    return parents
