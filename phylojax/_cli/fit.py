"""Estimate branch lengths and model parameters on a given tree."""

import argparse
import json
from typing import Any

import numpy as np

from phylojax._analysis.fit import fit
from phylojax._analysis.result import FitResult
from phylojax._data import alphabets
from phylojax._errors import InputError
from phylojax._io import files, text
from phylojax._models.parameters import parameters_of
from phylojax._models.spelling import name_of

_DEFAULT_MODELS = {"dna": "GTR+G4"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("alignment", metavar="ALIGNMENT", help="a FASTA file, gzipped or not")
    add("--tree", metavar="FILE", help="a Newick file; it need not have branch lengths")
    add("--model", metavar="TEXT", help="such as 'HKY{2}+FO+I+G4'; for DNA the default is GTR+G4")
    add("--alphabet", metavar="NAME", help=f"{', '.join(alphabets.NAMES)}; by default, detected")
    add("--genetic-code", metavar="N", type=int, help="an NCBI table, for codons")
    add("--fix-lengths", action="store_true", help="keep the tree's branch lengths")
    add("--standard-errors", action="store_true", help="compute them too")
    add("--engine", metavar="NAME", default="auto", help="auto, native or jax")
    add("--output", "-o", metavar="FILE", help="write the fitted tree here too")
    add("--overwrite", action="store_true", help="let --output replace a file")
    add("--json", action="store_true", help="print one JSON object, and not the summary")
    add("--quiet", "-q", action="store_true", help="show no progress")


def run(options: argparse.Namespace) -> None:
    if options.output is not None:
        text.check_destination(options.output, options.overwrite)  # before the work, not after
    alignment = files.read_alignment(
        options.alignment, options.alphabet, genetic_code=options.genetic_code
    )
    if options.tree is None:
        raise InputError("A fit needs a topology. Give a Newick file with --tree.")
    tree = files.read_tree(options.tree)
    model = _DEFAULT_MODELS.get(alignment.alphabet.name) if options.model is None else options.model
    if model is None:
        raise InputError(
            f"There is no default model for {alignment.alphabet.name} data. Give --model."
        )
    result = fit(
        alignment,
        tree,
        model,
        fix_lengths=options.fix_lengths,
        standard_errors=options.standard_errors,
        engine=options.engine,
        progress=not options.quiet,
    )
    try:
        if options.output is not None:
            files.write_tree(result.tree, options.output, overwrite=options.overwrite)
    finally:  # neither a failed write nor a closed pipe may lose the result
        if options.json:
            print(json.dumps(_as_json(result), allow_nan=False))
        else:
            print(f"{result}\n\n{result.tree.newick()}")


def _as_json(result: FitResult) -> dict[str, Any]:
    def plain(arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        return {
            name: np.where(np.isfinite(x), x, np.array(None)).tolist() for name, x in arrays.items()
        }

    errors = result.standard_errors
    return {
        "log_likelihood": result.log_likelihood,
        "tree": result.tree.newick(),
        "model": name_of(result.model),
        "parameters": plain(result.parameters),
        "fixed": [entry.name for entry in parameters_of(result.model) if entry.fixed],
        "standard_errors": None if errors is None else plain(errors),
        "n_parameters": result.n_parameters,
        "converged": result.converged,
        "message": result.message,
        "iterations": result.iterations,
        "engine": result.engine,
    }
