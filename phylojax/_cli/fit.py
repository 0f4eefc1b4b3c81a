"""`phylojax fit`."""

import argparse
import functools
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from phylojax._cli import data, devices, model_choice, outputs, paper, proteins
from phylojax._data.alignment import Alignment
from phylojax._fit.fit import fit
from phylojax._fit.result import FitResult, trees_to_show
from phylojax._io import checkpoints
from phylojax._io.trees import write_trees
from phylojax._models.lowering import follows_marks
from phylojax._models.model import Model
from phylojax._models.strings.naming import name_of
from phylojax._search.search import INTERRUPTED, search
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, warn


def model_options(options: argparse.Namespace) -> dict[str, Any]:
    return {
        "branch_lengths": options.branch_lengths,
        "shared": data.listed(options.shared),
        "criterion": options.criterion,
    }


def run(options: argparse.Namespace) -> None:
    model_choice.check(options)
    with outputs.named_by_flags(options) as files:
        alignment, tree, partitions = data.read(options)
        outputs.check_same_run(options, alignment, tree, partitions)
        partitions = model_choice.choose(options, files, alignment, tree, partitions)
        result = _fitted(options, files, alignment, tree, partitions)
        report(files, paper.Analysis(options, alignment, partitions, result, []))


def _fitted(
    options: argparse.Namespace,
    files: outputs.Outputs,
    alignment: Alignment,
    tree: Tree | None,
    partitions: Any,
) -> FitResult:
    common: Any = model_options(options) | {"partitions": partitions, "progress": not options.quiet}
    if tree is None:
        if options.foreground or options.fix_lengths:
            raise InputError("--foreground and --fix-lengths need a tree. Give it with --tree.")
        devices.use_fastest_for_moves(options)
        searched = search(alignment, options.model, engine=options.engine, **common)
        if searched.message == INTERRUPTED or not (options.standard_errors or options.dtype):
            return searched
        files.write(writers(searched), stage=1)
        tree, options.model, common["shared"] = searched.tree, searched.model, ()
    tree = data.with_foreground(tree, options.foreground)
    devices.use_fastest(options, alignment, tree, partitions)
    common |= {"fix_lengths": options.fix_lengths, "engine": options.engine, "dtype": options.dtype}

    def fitted(standard_errors: bool) -> FitResult:
        with checkpoints.task("fit"):  # a second call starts from the first one's optimum
            return fit(alignment, tree, options.model, standard_errors=standard_errors, **common)

    if options.standard_errors and "checkpoint" in files.paths:
        files.write(writers(fitted(standard_errors=False)), stage=2)
    result = fitted(options.standard_errors)
    if options.foreground and not follows_marks(result.model):
        warn("This model is the same on all branches, so --foreground has no effect.")
    return result


def writers(result: FitResult) -> dict[str, outputs.Writer]:
    trees = functools.partial(write_trees, trees_to_show(result))
    return {"save": result.save, "output": trees, **proteins.writers(result.model)}


def report(files: outputs.Outputs, analysis: paper.Analysis, **more_json: Any) -> None:
    """Write and print the final result of a run."""
    result, is_written = analysis.result, False
    try:
        if result.message == INTERRUPTED:
            files.write(writers(result), stage=0)
        else:
            files.write(writers(result) | analysis.writers())
        is_written = True
    finally:  # neither a failed write nor a closed pipe may lose the result
        show(analysis.options, result, is_written, **more_json)
    if result.message == INTERRUPTED:
        raise KeyboardInterrupt


def show(
    options: argparse.Namespace, result: FitResult, is_written: bool, **more_json: Any
) -> None:
    if options.json:
        outputs.show(json.dumps(as_json(result) | more_json, allow_nan=False))
    else:
        path = options.output if is_written else None
        outputs.show(result, "", *tree_lines(trees_to_show(result), path))


def tree_lines(trees: Sequence[Tree], path: str | Path | None) -> list[str]:
    """The end of a summary: the trees in Newick, or on a terminal the file that holds them."""
    if path is not None and Path(path).is_file() and sys.stdout and sys.stdout.isatty():
        return [f"The {'tree was' if len(trees) == 1 else 'trees were'} written to {path}."]
    return [tree.newick() for tree in trees]


def as_json(result: FitResult) -> dict[str, Any]:
    def plain(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        return {
            name: np.where(np.isfinite(x), x, np.array(None)).tolist() for name, x in arrays.items()
        }

    newicks = [tree.newick() for tree in trees_to_show(result)]
    errors, model = result.standard_errors, result.model
    return {
        "log_likelihood": result.log_likelihood,
        "tree": result.tree.newick(),
        "trees": result.trees and dict(zip(result.trees, newicks, strict=True)),
        "model": name_of(model)
        if isinstance(model, Model)
        else {name: name_of(member) for name, member in model.models.items()},
        "parameters": plain(result.parameters),
        "fixed": result.fixed,
        "undetermined": result.undetermined,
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
