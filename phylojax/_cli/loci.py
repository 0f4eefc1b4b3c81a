"""`phylojax search` on several alignments: a tree for each, or one for all of them together."""

import argparse
import functools
import itertools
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
from phylojax._util import cluster
from phylojax._util import progress as bars
from phylojax._util.errors import InputError, warn
from phylojax._util.tables import aligned
from phylojax._util.workers import JobSize

_LOCI_COMPILED = 20  # loci of other sizes compile anew, so only so many keep their code
_BYTES_PER_STATE = 16  # of each letter, in the partials of four rates with site repeats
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

_begun = itertools.count(1)  # the loci of this process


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
    """The other files are left out, so that loci can be added to a run that is resumed."""
    return argparse.Namespace(**vars(options) | {"alignment": path, "more": None, "quiet": True})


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
    found, failures, stage = dict[str, Any](), dict[str, str](), 0.0
    pending, tasks, largest = list[str](), dict[str, checkpoints.Task](), 0

    def note(name: str, outcome: dict[str, Any] | str) -> None:
        if isinstance(outcome, str):
            failures[name] = outcome
            warn(f"{name} has no tree: {outcome}")
        else:
            found[name] = outcome
            tasks[name].record(lambda: outcome)
        bar.update()

    try:
        with bars.counter(not options.quiet, "Loci", len(paths)) as bar:
            for name, path in paths.items():
                try:
                    tasks[name], size = _checked(_for_file(options, path), name)
                except checkpoints.OtherRunError:
                    raise
                except InputError as error:
                    note(name, str(error))
                    continue
                if stored := tasks[name].restore(dict):
                    found[name] = stored
                    bar.update()
                else:
                    pending.append(name)
                    largest = max(largest, size)
            jobs = [
                functools.partial(_searched, _for_file(options, paths[x]), x, search)
                for x in pending
            ]
            cluster.run_all(jobs, lambda k, outcome: note(pending[k], outcome), JobSize(largest))
        if not found:
            raise InputError("No locus has a tree.")
        stage = math.inf
    finally:  # a run that is stopped still gives the trees that it has
        if found:
            names = [x for x in paths if x in found or x in failures]
            results = {x: _decoded(**found[x]) for x in names if x in found}
            _report(options, files, results, failures, names, stage)


def _checked(options: argparse.Namespace, name: str) -> tuple[checkpoints.Task, int]:
    """The task of a locus that can be read, and roughly the bytes that its search needs."""
    alignment, _, partitions = data.read(options)
    with checkpoints.task(f"locus {name}") as task:
        outputs.check_same_run(options, alignment, None, partitions, task)
    return task, _BYTES_PER_STATE * alignment.codes.size * len(alignment.alphabet.states)


def _searched(options: argparse.Namespace, name: str, search: Search) -> dict[str, Any] | str:
    """The result as JSON, or why there is none."""
    if next(_begun) % _LOCI_COMPILED == 0:
        jax.clear_caches()
    try:
        alignment, _, partitions = data.read(options)
        with checkpoints.task(f"locus {name}"):
            result, kinds = search(options, alignment, partitions)
    except checkpoints.OtherRunError:
        raise
    except InputError as error:
        return str(error)
    return {"fit": storage.encode(vars(result)), "support": kinds}


def _decoded(fit: Any, support: list[str]) -> tuple[FitResult, list[str]]:
    return FitResult(**storage.decode(fit)), support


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
