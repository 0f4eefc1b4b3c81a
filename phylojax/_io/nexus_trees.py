"""A tree with values at its nodes, in the NEXUS that FigTree and BEAST's tools read."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from phylojax._trees import newick
from phylojax._trees.tree import Tree


def write(tree: Tree, columns: Mapping[str, Any]) -> str:
    """A column has a number, a text or a list for each node, or for each but the root."""
    notes = []
    for node, label in enumerate(tree.labels):
        values = [f"{name}={_value(x[node])}" for name, x in columns.items() if node < len(x)]
        values += [f"label={_value(label)}"] * bool(label and node >= len(tree.names))
        notes.append((node, newick.Note(comment=f"[&{','.join(values)}]")))
    numbers = [str(tip + 1) for tip in range(len(tree.names))]
    arrays = np.asarray(tree.parents), np.asarray(tree.lengths).tolist()
    body = newick.write(
        newick.Parsed(numbers, *arrays, tree.rooted, newick.Notes("", tuple(notes)))
    )
    names = ["'" + name.replace("'", "''") + "'" for name in tree.names]
    lines = [
        "#NEXUS",
        "Begin taxa;",
        f"\tDimensions ntax={len(names)};",
        "\tTaxlabels",
        *(f"\t\t{name}" for name in names),
        "\t;",
        "End;",
        "Begin trees;",
        "\tTranslate",
        ",\n".join(f"\t\t{number} {name}" for number, name in zip(numbers, names, strict=True)),
        "\t;",
        f"tree TREE1 = {body}",
        "End;",
    ]
    return "\n".join(lines) + "\n"


def _value(value: Any) -> str:
    if isinstance(value, str):  # the readers have no escapes for these signs
        return '"' + re.sub(r'["\[\]{},]', "_", value) + '"'
    return "{" + ",".join(map(_value, value)) + "}" if np.ndim(value) else f"{value:.10g}"
