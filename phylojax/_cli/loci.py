"""`phylojax search` on several alignments: a tree for each, or one for all of them together."""

import argparse
import functools
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from phylojax._cli import data, fit, outputs
from phylojax._data.alignment import Alignment
from phylojax._data.concatenation import concatenate
from phylojax._data.partitions import codon_positions
from phylojax._fit import storage
from phylojax._fit.result import FitResult
from phylojax._io import checkpoints
from phylojax._io.trees import read_tree, write_trees
from phylojax._trees.tree import Tree
from phylojax._util import progress as bars
from phylojax._util.errors import InputError, warn
from phylojax._util.tables import aligned

_LOCI_COMPILED = 20  # loci of other sizes compile anew, so only so many keep their code
_OF_ONE_FILE = "partitions", "charsets", "prune"
_OF_ONE_TREE = (
    "tree",
    "save",
    "bootstrap_trees",
    "gcf",
    "guide_tree",
    "site_frequencies",
    "plot",
    "merge",
)

Search = Callable[[argparse.Namespace, Alignment, Any], tuple[FitResult, list[str]]]


def paths_of(options: argparse.Namespace) -> dict[str, str] | None:
    """The file of each locus, by name, or None if just one file was given."""
    given = [options.alignment, *options.more]
    if not options.more and not os.path.isdir(options.alignment):
        if options.concatenate:
            raise InputError("--concatenate needs several alignments, or a folder of them.")
        return None
    refused = _OF_ONE_FILE + (
        () if options.concatenate else (*_OF_ONE_TREE, *outputs.MODEL_FLAGS, *outputs.PAPER_FLAGS)
    )
    if flags := [name for name in refused if getattr(options, name, None)]:
        raise InputError(f"--{flags[0].replace('_', '-')} is not for several alignments.")
    options.more = paths = [path for own in given for path in _files_in(own, options.output)]
    return dict(zip(data.names_of(paths), paths, strict=True))


def _files_in(path: str, output: str | None) -> list[str]:
    """A folder's files in order, without hidden ones and this run's own."""
    if not os.path.isdir(path):
        return [path]
    own = [os.path.realpath(f"{output}{ending}") for ending in ("", ".checkpoint") if output]
    files = [x for x in sorted(Path(path).iterdir()) if x.is_file() and x.name[0] != "."]
    if not (files := [x for x in files if os.path.realpath(x) not in own]):
        raise InputError(f"{path}: The folder has no files.")
    return list(map(str, files))


def _for_file(options: argparse.Namespace, path: str) -> argparse.Namespace:
    return argparse.Namespace(**vars(options) | {"alignment": path, "quiet": True})


def concatenated(
    options: argparse.Namespace, paths: dict[str, str]
) -> tuple[Alignment, Tree | None, Any]:
    """The joined alignment, the starting tree, and a partition for each locus."""
    genes = {name: data.alignment_of(_for_file(options, path)) for name, path in paths.items()}
    alignment, parts = concatenate(genes)
    if options.codon_positions is not None:
        parts = codon_positions(parts, options.codon_positions)
    return alignment, None if options.tree is None else read_tree(options.tree), parts


def search_each(
    options: argparse.Namespace, files: outputs.Outputs, paths: dict[str, str], search: Search
) -> None:
    results: dict[str, tuple[FitResult, list[str]]] = {}
    failures: dict[str, str] = {}
    stage = 0.0
    try:
        for count, name in enumerate(bars.tracker(not options.quiet, "Loci")(list(paths)), 1):
            if count % _LOCI_COMPILED == 0:
                jax.clear_caches()
            try:
                results[name] = _searched(_for_file(options, paths[name]), name, search)
            except checkpoints.OtherRunError:
                raise
            except InputError as error:
                failures[name] = str(error)
                warn(f"{name} has no tree: {error}")
        if not results:
            raise InputError("No locus has a tree.")
        stage = math.inf
    finally:  # a run that is stopped still gives the trees that it has
        if results:
            _report(
                options,
                files,
                results,
                failures,
                [x for x in paths if x in results | failures],
                stage,
            )


def _searched(
    options: argparse.Namespace, name: str, search: Search
) -> tuple[FitResult, list[str]]:
    alignment, _, partitions = data.read(options)
    with checkpoints.task(f"locus {name}") as task:
        own = argparse.Namespace(**vars(options) | {"more": None})  # so that loci can be added
        outputs.check_same_run(own, alignment, None, partitions, task)
        if (stored := task.restore(dict)) is not None:
            return FitResult(**storage.decode(stored["fit"])), stored["support"]
        result, kinds = search(options, alignment, partitions)
        task.record(lambda: {"fit": storage.encode(vars(result)), "support": kinds})
        return result, kinds


def _report(
    options: argparse.Namespace,
    files: outputs.Outputs,
    results: dict[str, tuple[FitResult, list[str]]],
    failures: dict[str, str],
    names: list[str],
    stage: float,
) -> None:
    trees, path = [result.tree for result, _ in results.values()], None
    objects = {name: fit.as_json(x) | {"support": kinds} for name, (x, kinds) in results.items()}
    try:
        files.write({"output": functools.partial(write_trees, trees)}, stage)
        path = options.output
    finally:
        if options.json:
            each = [{"locus": x} | (objects.get(x) or {"error": failures[x]}) for x in names]
            outputs.show(json.dumps({"loci": each}, allow_nan=False))
        else:
            rows = [["locus", "taxa", "sites", "log-likelihood", "model"]]
            for name, (result, _) in results.items():
                model = objects[name]["model"]
                sizes = str(len(result.tree.names)), str(result.n_sites)
                shown = model if isinstance(model, str) else f"{len(model)} partitions"
                rows.append([name, *sizes, f"{result.log_likelihood:.4f}", shown])
            failed = (f"{name} has no tree: {why}" for name, why in failures.items())
            outputs.show(*aligned(rows, (0, 4)), *failed, "", *fit.tree_lines(trees, path))
