"""Estimate branch lengths and model parameters on a given tree."""

import argparse
import json
import math
from typing import Any

import numpy as np

from phylojax import _text as text
from phylojax._analysis.fit import LINKS, fit
from phylojax._analysis.result import FitResult
from phylojax._cli import data, devices
from phylojax._errors import InputError, warn
from phylojax._io.trees import write_trees
from phylojax._models.lowering import follows_marks
from phylojax._models.model import Model
from phylojax._models.spelling.naming import name_of
from phylojax._trees.tree import Tree


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data.add_arguments(parser)
    add = parser.add_argument
    add("--tree", metavar="FILE", help="Newick or NEXUS; it need not have branch lengths")
    add("--foreground", metavar="TAXA", action="append", help="mark the branch to a,b,... as #1")
    add("--model", metavar="TEXT", help="such as 'HKY{2}+FO+I+G4', LG+G4 or M8; or auto")
    add("--criterion", metavar="NAME", default="BIC", help="for --model auto: AIC, AICc or BIC")
    add("--branch-lengths", metavar="HOW", help=f"across parts: {', '.join(LINKS)}")
    add("--shared", metavar="NAMES", help="parameters with one value in all parts: kappa,shape")
    add("--fix-lengths", action="store_true", help="keep the tree's branch lengths")
    add("--standard-errors", action="store_true", help="compute them too")
    add("--engine", metavar="NAME", default="auto", help="auto, native, jax or cuda")
    add("--dtype", metavar="NAME", help="float64, or float32 for speed")
    add("--output", "-o", metavar="FILE", help="write the fitted tree too; as NEXUS for .nex")
    add("--save", metavar="FILE", help="write the whole result, for FitResult.load")
    add("--overwrite", action="store_true", help="let --output and --save replace files")
    add("--json", action="store_true", help="print one JSON object, and not the summary")
    add("--quiet", "-q", action="store_true", help="show no progress")


def run(options: argparse.Namespace) -> None:
    paths = [x for x in (options.output, options.save) if x is not None]
    # They are checked before the work, not after.
    if len({text.check_destination(x, options.overwrite).resolve() for x in paths}) < len(paths):
        raise InputError("--save and --output name the same file.")
    alignment, tree, partitions = data.read(options)
    for taxa in options.foreground or ():
        tree = tree.mark(taxa if taxa in tree.names else data.listed(taxa))
    devices.use_fastest(options, alignment, tree, partitions)
    result = fit(
        alignment,
        tree,
        options.model,
        partitions=partitions,
        branch_lengths=options.branch_lengths,
        shared=data.listed(options.shared or ""),
        criterion=options.criterion,
        fix_lengths=options.fix_lengths,
        standard_errors=options.standard_errors,
        engine=options.engine,
        dtype=options.dtype,
        progress=not options.quiet,
    )
    if options.foreground and not follows_marks(result.model):
        warn("This model is the same on all branches, so --foreground has no effect.")
    try:
        if options.save is not None:
            result.save(options.save, overwrite=options.overwrite)
        if options.output is not None:
            write_trees(_trees(result), options.output, overwrite=options.overwrite)
    finally:  # neither a failed write nor a closed pipe may lose the result
        if options.json:
            print(json.dumps(_as_json(result), allow_nan=False))
        else:
            print(result, "", *(tree.newick() for tree in _trees(result)), sep="\n")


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
