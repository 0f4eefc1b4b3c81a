"""Stored results: JSON with a format and a version, and the one way to put a tree in it."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from phylojax._models import storage
from phylojax._trees.plain import Note, Notes, Plain
from phylojax._trees.tree import Tree, from_plain
from phylojax._util import files
from phylojax._util.errors import InputError, located

_DAMAGE = ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError

T = TypeVar("T")


def write(stored: dict[str, Any], destination: files.Destination, overwrite: bool) -> None:
    lines = (f" {json.dumps(key)}: {json.dumps(x, allow_nan=False)}" for key, x in stored.items())
    files.write("{\n" + ",\n".join(lines) + "\n}\n", destination, overwrite)


def read(source: files.Source, decode: Callable[[dict[str, Any]], T], kind: str) -> T:
    content = files.read(source)
    with explaining_damage(source, kind):
        return decode(json.loads(content))


@contextlib.contextmanager
def explaining_damage(source: files.Source, kind: str) -> Iterator[None]:
    """For code that decodes what a file held, and fails in any way if that is not as it was."""
    with located(files.name_of(source)):
        try:
            yield
        except InputError:
            raise
        except _DAMAGE:
            raise InputError(f"This is no {kind}, or it is damaged.") from None


def check_format(stored: dict[str, Any], name: str, newest: int) -> None:
    if stored["format"] != name:
        raise KeyError
    if stored["version"] > newest:
        raise InputError(
            f"It has format version {stored['version']}, and this phylojax reads up to {newest}. "
            "Upgrade phylojax."
        )


def encode_tree(tree: Tree) -> dict[str, Any]:
    """Unlike Newick, it keeps the numbers of the nodes."""
    names, parents, lengths, rooted, notes = tree._plain()
    return {
        "names": names,
        "parents": parents.tolist(),
        "lengths": storage.numbers(lengths),
        "rooted": bool(rooted),
        "title": notes.title,
        "comments": notes.preamble,
        "notes": [[node, *note] for node, note in notes.nodes],
    }


def decode_tree(stored: dict[str, Any]) -> Tree:
    nodes = tuple((int(node), Note(*map(str, note))) for node, *note in stored["notes"])
    notes = Notes(str(stored["comments"]), nodes, str(stored["title"]))
    arrays = np.array(stored["parents"]), np.array(stored["lengths"], float)
    tree = from_plain(Plain(stored["names"], *arrays, bool(stored["rooted"]), notes))
    if (tree.marks < 0).any():
        raise ValueError
    return tree
