"""The tree, and its construction from Newick text."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer

from phylojax._data.taxa import renamed
from phylojax._trees import annotations, bridges, clades, editing, layout, levels, newick
from phylojax._trees.annotations import NO_NOTES, Note, Notes
from phylojax._util.errors import (
    InputError,
    check_names,
    is_traced,
    listing,
    located,
    warn,
    whole_number,
)
from phylojax._util.tables import Tabular

NO_TREE = "There is no tree here. Newick looks like '((a:0.1,b:0.2):0.05,c:0.3);'."


class Tree(eqx.Module, Tabular):
    """A tree with named tips and branch lengths. It may have polytomies and branches of length 0.

    Tips are the nodes `0..n-1`, in the order of `names`, and the root is the last node.

    Args:
        names: The names of the tips.
        parents: The parent of each node but the root.
        lengths: The length of the branch above each node but the root, or NaN where it is unknown.
            By default all are unknown.
        rooted: Whether the tree is rooted. By default it is if the root has two children.

    Attributes:
        names: The names of the tips, as a tuple.
        parents: The parent of each node but the root, as a NumPy array.
        lengths: The length of the branch above each node but the root, as a JAX array.
        rooted: Whether the tree is rooted.
    """

    names: tuple[str, ...] = eqx.field(static=True)
    parents: Integer[np.ndarray, " branch"]
    lengths: Float[Array, " branch"]
    rooted: bool = eqx.field(static=True)
    _notes: Notes = eqx.field(static=True)

    def __init__(
        self,
        names: Sequence[str],
        parents: ArrayLike | Sequence[int],
        lengths: ArrayLike | Sequence[float] | None = None,
        *,
        rooted: bool | None = None,
        _notes: Notes = NO_NOTES,
    ) -> None:
        self.names = tuple(names)
        check_names(self.names)
        self.parents = _checked_parents(parents, len(self.names))
        count = len(self.parents)
        self.lengths = as_lengths(np.full(count, np.nan) if lengths is None else lengths, count)
        if rooted is None:
            is_full = count == 2 * len(self.names) - 2
            rooted = is_full if is_traced(parents) else _has_binary_root(self.parents)
        self.rooted, self._notes = rooted, _notes

    @staticmethod
    def from_biopython(tree: Any) -> "Tree":
        """Convert a tree of `Bio.Phylo`, with its confidences and comments."""
        return parse_newick(bridges.from_biopython(tree))

    @staticmethod
    def from_dendropy(tree: Any) -> "Tree":
        """Convert a `dendropy.Tree`, with its labels and annotations."""
        return parse_newick(bridges.from_dendropy(tree))

    def _arrays(self) -> tuple[Any, Any]:
        """The parents and lengths as NumPy arrays."""
        if is_traced(self) or np.ndim(self.lengths) != 1:
            raise InputError("This takes one tree, outside jit and vmap.")
        return np.asarray(self.parents), np.asarray(self.lengths)

    def with_lengths(self, lengths: ArrayLike | Sequence[float]) -> "Tree":
        """A copy of the tree with other branch lengths: one for each node but the root."""
        return eqx.tree_at(lambda tree: tree.lengths, self, as_lengths(lengths, len(self.parents)))

    @property
    def labels(self) -> tuple[str, ...]:
        """The label of each node: a tip's name, an inner node's name or support, or else `""`."""
        notes = self._notes.by_node()
        inner = range(len(self.names), len(self.parents) + 1)
        return (*self.names, *(notes[node].label if node in notes else "" for node in inner))

    @property
    def title(self) -> str:
        """The tree's name in a NEXUS file, such as `STATE_1000`; or `""`."""
        return self._notes.title

    @property
    def support(self) -> Float[np.ndarray, " branch"]:
        """The support of each inner branch, from its label or its comments; elsewhere NaN."""
        values = np.full(len(self.parents) + 1, np.nan)
        for node, note in self._notes.by_node().items():
            values[node] = annotations.support(note) if node >= len(self.names) else np.nan
        return values[:-1]

    @property
    def annotations(self) -> list[dict[str, Any]]:
        """The values in each node's comments, as a dict. The root also has the whole tree's."""
        values: list[dict[str, Any]] = [{} for _ in range(len(self.parents))]
        values.append(annotations.parse(self._notes.preamble))
        for node, note in self._notes.by_node().items():
            values[node] |= annotations.parse(note.comment + note.branch_comment)
        return values

    def with_annotations(self, columns: Mapping[str, Any]) -> "Tree":
        """A copy of the tree with these annotations added. They replace any of the same key.

        Args:
            columns: For each key, a value for each node or each branch: a number, a text or a
                list. Where it is None, the node is left without that key.
        """
        count, notes = len(self.parents), self._notes.by_node()
        if not isinstance(columns, Mapping) or any(
            np.shape(np.asarray(x, object))[:1] not in [(count,), (count + 1,)]
            for x in columns.values()
        ):
            raise InputError(f"Annotations are a dict, with {count} or {count + 1} values a key.")
        lists = {key: np.asarray(x, object).tolist() for key, x in columns.items()}
        for node in range(count + 1):
            values = {key: column[node] for key, column in lists.items() if node < len(column)}
            notes[node] = annotations.updated(notes.get(node, Note()), values)
        return with_notes(self, self._notes.with_nodes(notes))

    def clade(self, node: int) -> tuple[str, ...]:
        """The names of the tips that descend from a node, which is given by its number."""
        node = whole_number(node, "The node", least=0, most=len(self.parents))
        below = sorted(levels.downward(levels.children_of(np.asarray(self.parents)), node))
        return tuple(self.names[tip] for tip in below if tip < len(self.names))

    def common_ancestor(self, taxa: Iterable[str]) -> int:
        """The number of the most recent common ancestor of the tips with these names."""
        return clades.common_ancestor(np.asarray(self.parents), clades.tips_named(taxa, self.names))

    @property
    def marks(self) -> Integer[np.ndarray, " branch"]:
        """The class of each branch, for models that differ among branches: 1 for `#1`, else 0."""
        return clades.read_marks(self._notes, self.parents)

    def with_marks(self, marks: ArrayLike | Sequence[int]) -> "Tree":
        """A copy of the tree with other marks: a whole number from 0 for each branch."""
        marks = np.asarray(marks)
        if marks.shape != (len(self.parents),) or marks.dtype.kind not in "biu" or marks.min() < 0:
            raise InputError(f"Marks are {len(self.parents)} whole numbers from 0: one a branch.")
        return with_notes(self, clades.write_marks(self._notes, marks.astype(int)))

    def mark(self, taxa: str | Iterable[str], mark: int = 1, *, clade: bool = False) -> "Tree":
        """A copy of the tree with a mark on the branch above the common ancestor of some tips.

        Args:
            taxa: The names of the tips, or the name of one tip.
            mark: The class to put the branch in. The default is 1, the foreground.
            clade: Whether to mark all the branches below that one too. By default they are not.
        """
        tips = clades.tips_named(taxa, self.names)
        stem, inside = clades.branches_of(
            np.asarray(self.parents), tips, len(self.names), self.rooted
        )
        chosen = (np.arange(len(inside)) == stem) | (inside & bool(clade))
        return self.with_marks(np.where(chosen, mark, self.marks))

    def select(self, taxa: Iterable[str]) -> "Tree":
        """The tree pruned to the tips with these names. Distances between them are unchanged."""
        tips = sorted(clades.tips_named(taxa, self.names))
        return editing.select(self, tips)

    def rename(self, names: Mapping[str, str]) -> "Tree":
        """A copy of the tree with tips renamed, by a dict from old names to new ones."""
        # The arrays bypass the constructor, since they may be those of a batch of trees.
        ladder = levels.ladder(len(self.names), np.shape(self.parents)[-1])
        new = Tree(
            renamed(self.names, names, "tree"), ladder, rooted=self.rooted, _notes=self._notes
        )
        return jax.tree.unflatten(jax.tree.structure(new), jax.tree.leaves(self))

    def root_at_outgroup(self, taxa: str | Iterable[str]) -> "Tree":
        """The tree rooted halfway along the branch between the named tips and all the others."""
        return editing.root_at_outgroup(self, clades.tips_named(taxa, self.names))

    def root_at_midpoint(self) -> "Tree":
        """The tree rooted halfway between the two tips that are farthest apart."""
        return editing.root_at_midpoint(self)

    def unroot(self) -> "Tree":
        """The unrooted tree. If the root has two branches, they are merged into one."""
        return editing.unroot(self)

    def ladderize(self, *, reverse: bool = False) -> "Tree":
        """The tree with smaller clades first, or larger if `reverse`. Tips are renumbered."""
        return editing.ladderize(self, bool(reverse))

    def newick(self) -> str:
        """The tree as Newick text, with lengths in full precision, and its labels and comments."""
        return newick.write(self, rooting=self.rooted != _has_binary_root(self._arrays()[0]))

    def to_biopython(self) -> Any:
        """Convert to a tree of `Bio.Phylo`."""
        return bridges.to_biopython(self)

    def to_dendropy(self, taxon_namespace: Any = None) -> Any:
        """Convert to a `dendropy.Tree`, in the given taxon namespace or by default a new one."""
        return bridges.to_dendropy(self, taxon_namespace)

    def _columns(self) -> dict[str, Any]:
        (parents, lengths), values = self._arrays(), self.annotations
        columns = {
            "node": np.arange(len(values)),
            "label": list(self.labels),
            "parent": np.append(parents, -1),
            "length": np.append(lengths, np.nan),
            "support": np.append(self.support, np.nan),
        }
        for key in dict.fromkeys(key for row in values for key in row):
            columns[f"&{key}" if key in columns else key] = [row.get(key) for row in values]
        return columns

    def __repr__(self) -> str:
        kind = "rooted" if self.rooted else "unrooted"
        return f"Tree({len(self.names)} tips, {np.shape(self.parents)[-1]} branches, {kind})"

    def _repr_html_(self) -> str | None:
        if np.ndim(self.lengths) != 1:
            return None
        return layout.svg(repr(self), self.names, *self._arrays())


def parse_newick(text: str) -> Tree:
    """The one tree in some Newick text, such as `"((a:0.1,b:0.2):0.05,c:0.3);"`."""
    if not isinstance(text, str):
        raise InputError(
            f"Newick must be text, not {type(text).__name__}. For files, use read_tree."
        )
    return parse_one(newick.split([text.replace("\r\n", "\n").replace("\r", "\n")]))


def notes_of(tree: Tree) -> Notes:
    return tree._notes


def arrays_of(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """The parents and lengths of one untraced tree, as NumPy arrays."""
    return tree._arrays()


def with_notes(tree: Tree, notes: Notes) -> Tree:
    return dataclasses.replace(tree, _notes=notes)


def with_parents(tree: Tree, parents: Any) -> Tree:
    """The tree with another topology, unchecked. Lengths and notes stay with the node numbers."""
    return eqx.tree_at(lambda x: x.parents, tree, parents)


def parse_all(texts: Iterable[newick.TreeText]) -> Iterator[Tree]:
    has_warned = False
    for written in texts:
        names, parents, lengths, rooted, notes = newick.parse(written)
        with located(f"In the tree on line {written.line}"):
            if written.translate:
                names, notes = written.translate(names, notes)
            tree = Tree(names, parents, lengths, rooted=rooted, _notes=notes)
        if not has_warned and (negative := np.flatnonzero(lengths < 0).tolist()):
            has_warned, places = True, (describe_branch(tree.names, x) for x in negative[:5])
            warn(
                f"Negative branch lengths were kept, above {', '.join(places)}"
                f"{' and others' * (len(negative) > 5)}. A fit can start from them, but a "
                "likelihood cannot use them."
            )
        yield tree


def parse_one(texts: Iterator[newick.TreeText]) -> Tree:
    if (first := next(texts, None)) is None:
        raise InputError(NO_TREE)
    if first.promised != 1 and (others := sum(1 for _ in texts)):
        newick.parse(first)  # an error in the first tree is reported instead
        raise InputError(
            f"There are {others + 1} trees, where one is needed. Keep one; in Python, read_trees "
            "gives them all."
        )
    return next(parse_all([first]))


def describe_branch(names: Sequence[str], node: int) -> str:
    return repr(names[node]) if node < len(names) else f"inner node {node}"


def as_lengths(lengths: Any, count: int, rows: tuple[int, ...] = ()) -> Float[Array, "*row branch"]:
    """The lengths as a float array, checked to have one for each of `count` branches."""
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


def _has_binary_root(parents: Integer[np.ndarray, " branch"]) -> bool:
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
    parents = parents.astype(np.int64)
    if parents.min() < tips or parents.max() > root:
        raise InputError(f"Every parent must be an inner node, from {tips} to {root}.")
    children = np.bincount(parents, minlength=root + 1)[tips:]
    if lonely := (np.flatnonzero(children < 2) + tips).tolist():
        raise InputError(f"Inner nodes need two or more children, unlike node {listing(lonely)}.")
    if not (parents > np.arange(root)).all() and len(levels.from_root(parents)) <= root:
        raise InputError("`parents` has a cycle: not every node leads to the root.")
    parents = parents.astype(np.int32)
    parents.flags.writeable = False
    return parents
