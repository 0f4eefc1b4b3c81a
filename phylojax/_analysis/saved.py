"""The file of a fit: one JSON object."""

import contextlib
import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import equinox as eqx
import numpy as np

from phylojax import _text as text
from phylojax._errors import InputError, located
from phylojax._models import inventory, storage
from phylojax._models.lowering import lower_parts
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned
from phylojax._trees.plain import Note, Notes, Plain
from phylojax._trees.tree import Tree, from_plain

FORMAT, VERSION = "phylojax fit", 1
_PLAIN = {
    "log_likelihood": float,
    "converged": bool,
    "message": str,
    "n_parameters": int,
    "n_sites": int,
    "iterations": int,
    "engine": str,
}
_DAMAGE = ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError

T = TypeVar("T")


def encode(fields: dict[str, Any]) -> dict[str, Any]:
    trees, errors = fields["trees"], fields["standard_errors"]
    return {
        "format": FORMAT,
        "version": VERSION,
        **{name: kind(fields[name]) for name, kind in _PLAIN.items()},
        "log_likelihood": storage.numbers(fields["log_likelihood"]),
        "model": storage.encode(fields["model"]),
        "tree": encode_tree(fields["tree"]),
        "lengths_by_part": trees and {k: storage.numbers(x.lengths) for k, x in trees.items()},
        "standard_errors": errors and {k: storage.numbers(x) for k, x in errors.items()},
        **({"undetermined": fields["undetermined"]} if fields["undetermined"] else {}),
    }


def write(stored: dict[str, Any], destination: text.Destination, overwrite: bool) -> None:
    lines = (f" {json.dumps(key)}: {json.dumps(x, allow_nan=False)}" for key, x in stored.items())
    text.write("{\n" + ",\n".join(lines) + "\n}\n", destination, overwrite)


def read(source: text.Source, decode: Callable[[dict[str, Any]], T], kind: str) -> T:
    content = text.read(source)
    with explaining_damage(source, kind):
        return decode(json.loads(content))


@contextlib.contextmanager
def explaining_damage(source: text.Source, kind: str) -> Iterator[None]:
    """For code that decodes what a file held, and fails in any way if that is not as it was."""
    with located(text.name_of(source)):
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


def decode(stored: dict[str, Any]) -> dict[str, Any]:
    if "format" not in stored and "log_likelihood" in stored:
        raise InputError("This is a summary, as --json prints it. To save a fit, use --save.")
    check_format(stored, FORMAT, VERSION)
    tree, model = decode_tree(stored["tree"]), storage.decode(stored["model"])
    if not isinstance(model, Model | Partitioned):
        raise TypeError
    inventory.check(model)
    names = model.names if isinstance(model, Partitioned) else ()
    eqx.filter_eval_shape(lower_parts, model, names, np.ones(len(names) or 1))
    lengths, errors = stored["lengths_by_part"], stored["standard_errors"]
    return {name: kind(stored[name]) for name, kind in _PLAIN.items()} | {
        "model": model,
        "tree": tree,
        "trees": lengths and {k: tree.with_lengths(np.array(x, float)) for k, x in lengths.items()},
        "standard_errors": errors and {k: np.array(x, float) for k, x in errors.items()},
        "undetermined": {name: str(x) for name, x in stored.get("undetermined", {}).items()},
    }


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
