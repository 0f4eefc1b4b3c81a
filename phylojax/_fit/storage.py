"""The file of a fit: one JSON object."""

from typing import Any

import equinox as eqx
import numpy as np

from phylojax._io.archive import check_format, decode_tree, encode_tree
from phylojax._models import named_parameters, storage
from phylojax._models.lowering import lower_parts
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned
from phylojax._util.errors import InputError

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


def encode(fields: dict[str, Any]) -> dict[str, Any]:
    trees, errors, covariance = fields["trees"], fields["standard_errors"], fields["covariance"]
    return {
        "format": FORMAT,
        "version": VERSION,
        **{name: kind(fields[name]) for name, kind in _PLAIN.items()},
        "log_likelihood": storage.numbers(fields["log_likelihood"]),
        "model": storage.encode(fields["model"]),
        "tree": encode_tree(fields["tree"]),
        "lengths_by_part": trees and {k: storage.numbers(x.lengths) for k, x in trees.items()},
        "standard_errors": errors and {k: storage.numbers(x) for k, x in errors.items()},
        **({} if covariance is None else {"covariance": storage.numbers(covariance)}),
        **({"undetermined": fields["undetermined"]} if fields["undetermined"] else {}),
    }


def decode(stored: dict[str, Any]) -> dict[str, Any]:
    if "format" not in stored and "log_likelihood" in stored:
        raise InputError("This is a summary, as --json prints it. To save a fit, use --save.")
    check_format(stored, FORMAT, VERSION)
    tree, model = decode_tree(stored["tree"]), storage.decode(stored["model"])
    if not isinstance(model, Model | Partitioned):
        raise TypeError
    named_parameters.check(model)
    names = model.names if isinstance(model, Partitioned) else ()
    eqx.filter_eval_shape(lower_parts, model, names, np.ones(len(names) or 1))
    lengths, errors = stored["lengths_by_part"], stored["standard_errors"]
    return {name: kind(stored[name]) for name, kind in _PLAIN.items()} | {
        "model": model,
        "tree": tree,
        "trees": lengths and {k: tree.with_lengths(np.array(x, float)) for k, x in lengths.items()},
        "standard_errors": errors and {k: np.array(x, float) for k, x in errors.items()},
        "covariance": np.array(stored["covariance"], float) if "covariance" in stored else None,
        "undetermined": {name: str(x) for name, x in stored.get("undetermined", {}).items()},
    }
