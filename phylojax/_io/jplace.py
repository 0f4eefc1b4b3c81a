"""The jplace format, version 3: Matsen, Hoffman, Gallagher and Stamatakis 2012."""

from collections.abc import Mapping, Sequence
from typing import Any

from phylojax._trees import levels, newick
from phylojax._trees.annotations import Note, Notes
from phylojax._trees.tree import Tree, arrays_of, with_notes

FIELDS = "edge_num", "likelihood", "like_weight_ratio", "distal_length", "pendant_length"


def document(
    tree: Tree, placements: Mapping[str, Sequence[Sequence[Any]]], metadata: dict[str, Any]
) -> dict[str, Any]:
    """The jplace document. A placement lists `FIELDS`, but gives the node below each edge."""
    parents, _ = arrays_of(tree)
    children, pending, order = levels.children_in_order(parents), [len(parents)], []
    while pending:
        order.append(pending.pop())
        pending += children[order[-1]]
    edges = {node: edge for edge, node in enumerate(order[:0:-1])}  # as they end in the text
    notes = tuple((node, Note(branch_comment=f"{{{edge}}}")) for node, edge in edges.items())
    return {
        "version": 3,
        "tree": newick.write(with_notes(tree, Notes("", notes))),
        "fields": list(FIELDS),
        "placements": [
            {"p": [[edges[node], *rest] for node, *rest in places], "n": [name]}
            for name, places in placements.items()
        ],
        "metadata": metadata,
    }
