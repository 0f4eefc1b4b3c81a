"""Stored results and checkpoints, each with a format name and a version, and the tree codec.

A file is one JSON object, or a NumPy archive of plain arrays with such an object as its header.
"""

import contextlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from phylojax._models import storage
from phylojax._trees.annotations import Note, Notes
from phylojax._trees.tree import Tree, arrays_of, notes_of, with_notes
from phylojax._util import files
from phylojax._util.errors import InputError, located

_DAMAGE = ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError
_ZIP_DAMAGE = EOFError, OSError, zipfile.BadZipFile, zlib.error

T = TypeVar("T")
FileName = str | os.PathLike[str]
Header = dict[str, Any]
Arrays = dict[str, dict[str, np.ndarray]]  # by section, and then by name


def write(stored: dict[str, Any], destination: files.Destination, overwrite: bool) -> None:
    lines = (f" {json.dumps(key)}: {json.dumps(x, allow_nan=False)}" for key, x in stored.items())
    files.write("{\n" + ",\n".join(lines) + "\n}\n", destination, overwrite)


def read(source: files.Source, decode: Callable[[dict[str, Any]], T], kind: str) -> T:
    content = files.read(source)
    with explaining_damage(source, kind):
        return decode(json.loads(content))


def write_arrays(header: Header, arrays: Arrays, path: FileName, overwrite: bool) -> None:
    """Write a NumPy archive. Its members are numbered, since an array's name may be any text."""
    header = header | {"names": {section: list(named) for section, named in arrays.items()}}
    members: dict[str, Any] = {
        f"{section}_{k}": array
        for section, named in arrays.items()
        for k, array in enumerate(named.values())
    }
    content = io.BytesIO()
    np.savez(content, **members, header=np.frombuffer(json.dumps(header).encode(), np.uint8))
    files.write_bytes(content.getbuffer(), path, overwrite)


def read_arrays(path: FileName, decode: Callable[[Header, Arrays], T], kind: str) -> T:
    content = io.BytesIO(files.read_bytes(path))
    with explaining_damage(path, kind), np.load(content, allow_pickle=False) as members:
        header = json.loads(members["header"].tobytes())
        arrays = {
            section: {name: members[f"{section}_{k}"] for k, name in enumerate(names)}
            for section, names in header["names"].items()
        }
        return decode(header, arrays)


def has_arrays(path: FileName) -> bool:
    """Whether a file is a NumPy archive, even one that was cut short."""
    return files.read_bytes(path, most=2) == b"PK"


@contextlib.contextmanager
def explaining_damage(source: files.Source, kind: str) -> Iterator[None]:
    """Report any failure to decode a file's content as damage to the file."""
    with located(files.name_of(source)):
        try:
            yield
        except InputError:
            raise
        except (*_DAMAGE, *_ZIP_DAMAGE):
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
    """A tree as JSON. Unlike Newick, this keeps the numbers of the nodes."""
    (parents, lengths), notes = arrays_of(tree), notes_of(tree)
    return {
        "names": tree.names,
        "parents": parents.tolist(),
        "lengths": storage.numbers(lengths),
        "rooted": bool(tree.rooted),
        "title": notes.title,
        "comments": notes.preamble,
        "notes": [[node, *note] for node, note in notes.nodes],
    }


def decode_tree(stored: dict[str, Any]) -> Tree:
    nodes = tuple((int(node), Note(*map(str, note))) for node, *note in stored["notes"])
    notes = Notes(str(stored["comments"]), nodes, str(stored["title"]))
    arrays = np.array(stored["parents"]), np.array(stored["lengths"], float)
    tree = with_notes(Tree(stored["names"], *arrays, rooted=bool(stored["rooted"])), notes)
    if (tree.marks < 0).any():
        raise ValueError
    return tree
