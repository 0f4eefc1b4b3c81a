"""`phylojax fit`."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from phylojax import _text as text
from phylojax._analysis.fit import fit
from phylojax._analysis.result import FitResult
from phylojax._analysis.searching.search import INTERRUPTED, search
from phylojax._cli import data, devices
from phylojax._errors import InputError, warn
from phylojax._io.trees import write_trees
from phylojax._models.lowering import follows_marks
from phylojax._models.model import Model
from phylojax._models.spelling.naming import name_of
from phylojax._trees.tree import Tree


def model_options(options: argparse.Namespace) -> dict[str, Any]:
    shared = data.listed(options.shared or "")
    return {
        "branch_lengths": options.branch_lengths,
        "shared": shared,
        "criterion": options.criterion,
    }


def run(options: argparse.Namespace) -> None:
    check_outputs(options, "save", "output")
    alignment, tree, partitions = data.read(options)
    common: Any = model_options(options) | {"partitions": partitions, "progress": not options.quiet}
    if tree is None:
        if options.foreground or options.fix_lengths:
            raise InputError("--foreground and --fix-lengths need a tree. Give it with --tree.")
        devices.use_fastest_for_moves(options)
        found = search(alignment, options.model, engine=options.engine, **common)
        if found.message == INTERRUPTED or not (options.standard_errors or options.dtype):
            return report(options, found)
        tree, options.model, common["shared"] = found.tree, found.model, ()
    for taxa in options.foreground or ():
        tree = tree.mark(taxa if taxa in tree.names else data.listed(taxa))
    devices.use_fastest(options, alignment, tree, partitions)
    result = fit(
        alignment,
        tree,
        options.model,
        fix_lengths=options.fix_lengths,
        standard_errors=options.standard_errors,
        engine=options.engine,
        dtype=options.dtype,
        **common,
    )
    if options.foreground and not follows_marks(result.model):
        warn("This model is the same on all branches, so --foreground has no effect.")
    report(options, result)


def check_outputs(options: argparse.Namespace, *names: str) -> None:
    """Before the work, not after."""
    seen: dict[Path, str] = {}
    for name in (name for name in names if getattr(options, name) is not None):
        path = text.check_destination(getattr(options, name), options.overwrite)
        if (other := seen.setdefault(path.resolve(), name)) != name:
            raise InputError(f"--{other} and --{name} name the same file.".replace("_", "-"))


def report(options: argparse.Namespace, result: FitResult, **more: Any) -> None:
    try:
        if options.save is not None:
            result.save(options.save, overwrite=options.overwrite)
        if options.output is not None:
            write_trees(_trees(result), options.output, overwrite=options.overwrite)
    finally:  # neither a failed write nor a closed pipe may lose the result
        if options.json:
            print(json.dumps(_as_json(result) | more, allow_nan=False))
        else:
            print(result, "", *(tree.newick() for tree in _trees(result)), sep="\n")
    if result.message == INTERRUPTED:
        raise KeyboardInterrupt


def _trees(result: FitResult) -> list[Tree]:
    """The tree, or with separate lengths that of each part in turn."""
    return list(result.trees.values()) if result.trees else [result.tree]


def _as_json(result: FitResult) -> dict[str, Any]:
    def plain(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        return {
            name: np.where(np.isfinite(x), x, np.array(None)).tolist() for name, x in arrays.items()
        }

    errors, model = result.standard_errors, result.model
    return {
        "log_likelihood": result.log_likelihood,
        "tree": result.tree.newick(),
        "trees": result.trees and {name: tree.newick() for name, tree in result.trees.items()},
        "model": name_of(model)
        if isinstance(model, Model)
        else {name: name_of(member) for name, member in model.models.items()},
        "parameters": plain(result.parameters),
        "fixed": result.fixed,
        "standard_errors": None if errors is None else plain(errors),
        "n_parameters": result.n_parameters,
        "aic": result.aic,
        "aicc": result.aicc if math.isfinite(result.aicc) else None,
        "bic": result.bic,
        "converged": result.converged,
        "message": result.message,
        "iterations": result.iterations,
        "engine": result.engine,
    }
