"""Conversion from Biopython and DendroPy (to Newick text) and to them, without recursion."""

import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from phylojax._data.bridges import taxa_in
from phylojax._trees import annotations, levels, newick
from phylojax._trees.annotations import Note
from phylojax._trees.scanner import NUMBER
from phylojax._util.errors import InputError
from phylojax._util.tables import optional

if TYPE_CHECKING:
    from phylojax._trees.tree import Tree

_Described = tuple[Sequence[Any], Any, float | None, str]  # children, label, length and comment


def _as_newick(root: Any, describe: Callable[[Any], _Described], rooted: bool | None) -> str:
    pieces, pending = [{None: "", True: "[&R]", False: "[&U]"}[rooted]], [root]
    while pending:
        if isinstance(item := pending.pop(), str):
            pieces.append(item)
            continue
        children, label, length, comment = describe(item)
        ending = newick.quoted("" if label is None else str(label)) + comment
        ending += "" if length is None or math.isnan(length) else f":{float(length)!r}"
        pending.append(f"){ending}" if children else ending)
        for child in reversed(children):
            pending += [child, ","]
        if children:
            pending[-1] = "("
    return "".join(pieces)


def _bracketed(comments: Sequence[Any]) -> str:
    return "".join(f"[{re.sub(r'[][]', '', str(x))}]" for x in comments if x)


def from_biopython(tree: Any) -> str:
    def describe(clade: Any) -> _Described:
        label, comment = clade.name, _bracketed([getattr(clade, "comment", None)])
        if clade.clades and clade.confidence is not None:
            support = f"{float(clade.confidence):.15g}"
            label, comment = (label, f"{comment}[{support}]") if label else (support, comment)
        return clade.clades, label, clade.branch_length, comment

    if not hasattr(getattr(tree, "root", None), "clades"):
        raise InputError(f"Expected a tree of Bio.Phylo, not {tree!r:.60}.")
    # Biopython calls every Newick tree unrooted, unless it is told otherwise.
    return _as_newick(tree.root, describe, getattr(tree, "rooted", None) or None)


def from_dendropy(tree: Any) -> str:
    def with_numbers(value: Any) -> Any:
        """Convert an annotation's numeric strings to floats, which DendroPy does not do."""
        if isinstance(value, list | tuple):
            return [with_numbers(x) for x in value]
        if isinstance(value, str) and NUMBER.fullmatch(value) and not re.match(r"0\d", value):
            return float(value)
        return value if isinstance(value, int | float) else re.sub(r'["\[\]]', "", str(value))

    def describe(node: Any) -> _Described:
        values = {
            x.name: with_numbers(x.value) for x in (*node.annotations, *node.edge.annotations)
        }
        comment = annotations.updated(Note(), values).comment + _bracketed(node.comments)
        label = node.taxon.label if node.taxon else node.label
        return node.child_nodes(), label, node.edge.length, comment

    if not hasattr(tree, "seed_node"):
        raise InputError(f"Expected a dendropy.Tree, not {tree!r:.60}.")
    return _as_newick(tree.seed_node, describe, tree.is_rooted)


def _nodes(tree: "Tree") -> list[tuple[Note, float | None, list[int]]]:
    """The note, branch length and children of each node."""
    parents, branch_lengths = tree._arrays()
    notes, lengths = tree._notes.by_node(), [*branch_lengths.tolist(), math.nan]
    return [
        (notes.get(node, Note()), None if math.isnan(lengths[node]) else lengths[node], children)
        for node, children in enumerate(levels.children_in_order(parents))
    ]


def to_biopython(tree: "Tree") -> Any:
    kinds, nodes = optional("Bio.Phylo.Newick", "Biopython"), _nodes(tree)
    clades = [kinds.Clade(length) for _, length, _ in nodes]
    for node, (clade, (note, _, children)) in enumerate(zip(clades, nodes, strict=True)):
        clade.clades = [clades[child] for child in children]
        clade.comment = (note.comment + note.branch_comment).replace("][&", ",")[1:-1] or None
        if NUMBER.fullmatch(note.label):
            clade.confidence = float(note.label)
        else:
            clade.name = (note.label or None) if children else tree.names[node]
    return kinds.Tree(clades[-1], bool(tree.rooted), name=tree.title or None)


def to_dendropy(tree: "Tree", namespace: Any) -> Any:
    dendropy, nodes = optional("dendropy", "DendroPy"), _nodes(tree)
    if namespace is None:
        namespace = dendropy.TaxonNamespace(is_case_sensitive=True)
    made = [dendropy.Node(label=note.label or None, edge_length=x) for note, x, _ in nodes]
    for node, taxon in zip(made, taxa_in(namespace, tree.names), strict=False):
        node.taxon = taxon
    for node, (note, _, children) in zip(made, nodes, strict=True):
        node.set_child_nodes([made[child] for child in children])
        node.comments = re.findall(r"\[([^&\[\]][^\[\]]*)\]", note.comment + note.branch_comment)
        for key, value in annotations.parse(note.comment + note.branch_comment).items():
            node.annotations.add_new(key, value)
    return dendropy.Tree(
        seed_node=made[-1],
        taxon_namespace=namespace,
        is_rooted=tree.rooted,
        label=tree.title or None,
    )
