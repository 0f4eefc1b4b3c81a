"""The file of a run: a NumPy archive of plain arrays, one of which is a header in JSON."""

import io
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from phylojax._io.archive import check_format, decode_tree, encode_tree
from phylojax._trees.plain import Note, Notes
from phylojax._trees.tree import Tree
from phylojax._util import files
from phylojax._util.errors import InputError, located

FORMAT, VERSION = "phylojax posterior", 2
Groups = dict[str, dict[str, np.ndarray]]
_DAMAGE = EOFError, KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile, zlib.error


def write(
    header: dict[str, Any], groups: Groups, path: str | os.PathLike[str], overwrite: bool
) -> None:
    """Arrays are numbered within their group, since a site's name may be any text."""
    names = {group: list(arrays) for group, arrays in groups.items()}
    header = {"format": FORMAT, "version": VERSION, "names": names, **header}
    members: dict[str, Any] = {
        f"{group}_{k}": array
        for group, arrays in groups.items()
        for k, array in enumerate(arrays.values())
    }
    content = io.BytesIO()
    members["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(content, **members)
    files.write_bytes(content.getbuffer(), path, overwrite)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Groups]:
    content = io.BytesIO(files.read_bytes(path))
    with located(str(path)):
        try:
            with np.load(content, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                check_format(header, FORMAT, VERSION)
                if header["version"] == 1:
                    for key in {"tree", "fitted"} & set(header["notes"]):
                        header["notes"][key] = encode_tree(_tree_of_version_1(header["notes"][key]))
                return header, {
                    group: {name: archive[f"{group}_{k}"] for k, name in enumerate(names)}
                    for group, names in header["names"].items()
                }
        except InputError:
            raise
        except _DAMAGE:
            raise InputError("This is no run saved by phylojax, or it is damaged.") from None


def is_archive(path: Path) -> bool:
    """Even one that was cut short."""
    return files.read_bytes(path, most=2) == b"PK"


tree_to_json, tree_from_json = encode_tree, decode_tree


def _tree_of_version_1(stored: dict[str, Any]) -> Tree:
    tree = Tree(stored["names"], stored["parents"], stored["lengths"], rooted=True)
    labels = enumerate(stored["labels"], len(tree.names))
    notes = Notes(nodes=tuple((node, Note(label)) for node, label in labels if label))
    return tree._with(_notes=notes).with_marks(stored["marks"])
