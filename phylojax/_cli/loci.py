"""`phylojax search` on several alignments: a tree for each, or one for all of them together."""

import argparse
import contextlib
import functools
import itertools
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from phylojax._cli import data, fit, outgroup, outputs, signals
from phylojax._data import taxa
from phylojax._data.alignment import Alignment
from phylojax._data.concatenation import concatenate
from phylojax._data.partitions import codon_positions
from phylojax._fit import storage
from phylojax._fit.result import FitResult
from phylojax._io import checkpoints
from phylojax._io.alignments import read_alignment
from phylojax._io.trees import read_tree, write_trees
from phylojax._search.constraint import ConstraintTree
from phylojax._trees.tree import Tree
from phylojax._util import cluster, workers
from phylojax._util import progress as bars
from phylojax._util.errors import InputError, warn
from phylojax._util.tables import aligned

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
        advice = "" if flags[0] in _OF_ONE_FILE else ", unless you --concatenate them"
        raise InputError(f"--{flags[0].replace('_', '-')} is not for several alignments{advice}.")
    written = _earlier_outputs(options)
    options.more = paths = [path for own in given for path in _files_in(own, written)]
    return dict(zip(data.names_of(paths), paths, strict=True))


def _earlier_outputs(options: argparse.Namespace) -> set[str]:
    """The files that this command has written before. Any others in a folder are inputs."""
    paths = outputs.paths_by_flags(options)
    if "checkpoint" not in paths or not paths["checkpoint"].exists():
        return set()
    return {os.path.realpath(x) for x in paths.values() if x.is_file() and not _is_alignment(x)}


def _is_alignment(path: Path) -> bool:
    with contextlib.suppress(InputError):
        return read_alignment(path) is not None
    return False


def _files_in(path: str, own: set[str]) -> list[str]:
    """A folder's files in order, without hidden ones and this run's own."""
    if not os.path.isdir(path):
        return [path]
    files = [x for x in sorted(Path(path).iterdir()) if x.is_file() and x.name[0] != "."]
    if not (files := [x for x in files if os.path.realpath(x) not in own]):
        raise InputError(f"{path}: The folder has no files.")
    return list(map(str, files))


def _for_file(options: argparse.Namespace, path: str) -> argparse.Namespace:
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


class _Locus(NamedTuple):
    """One that can be read."""

    options: argparse.Namespace
    task: str  # its name in the checkpoint, which changes with its data
    taxa: tuple[str, ...]
    memory: int  # roughly, of its search


def search_each(
    options: argparse.Namespace,
    files: outputs.Outputs,
    paths: dict[str, str],
    constraint: Tree | None,
    search: Search,
) -> None:
    found, failures, loci, stage = dict[str, Any](), dict[str, str](), dict[str, _Locus](), 0.0

    def note(name: str, outcome: dict[str, Any] | str) -> None:
        if isinstance(outcome, str):
            failures[name] = outcome
            warn(f"{name} has no tree: {outcome}")
        else:
            found[name] = outcome
            with checkpoints.task(loci[name].task) as task:
                task.record(lambda: outcome)
            for message in outcome["warnings"]:
                warn(f"{name}: {message}")
        bar.update()

    _check_same_settings(options, constraint)
    try:
        with bars.counter(not options.quiet, "Loci", len(paths)) as bar:
            for name, path in paths.items():
                try:
                    loci[name] = _read(_for_file(options, path), name)
                except InputError as error:
                    note(name, str(error))
            if not failures:  # a name may be in a file that could not be read
                names = taxa.union(x.taxa for x in loci.values())
                ConstraintTree.of(constraint, names)
                outgroup.checked(options.outgroup, names, constraint)
            for name, locus in loci.items():
                with checkpoints.task(locus.task) as task:
                    stored = task.restore(dict)
                if stored:
                    note(name, stored)
            pending = [name for name in loci if name not in found]
            jobs = [functools.partial(_searched, loci[name], search) for name in pending]
            size = workers.JobSize(max((loci[name].memory for name in pending), default=0))
            cluster.run_all(jobs, lambda k, outcome: note(pending[k], outcome), size)
        if not found:
            raise InputError("No locus has a tree.")
        stage = math.inf
    finally:  # a run that is stopped still gives the trees that it has
        if found:
            results = {x: _decoded(found[x]) for x in paths if x in found}
            ended = [x for x in paths if x in found or x in failures]
            _report(options, files, results, failures, ended, stage)


def _check_same_settings(options: argparse.Namespace, constraint: Tree | None) -> None:
    """Loci may be added or mended, and replicates added, when a run is resumed."""
    is_file = os.path.isfile(options.model or "")
    own: dict[str, Any] = {"alignment": None, "more": None, "bootstrap": None}
    own |= {"constraint": constraint and constraint.newick()}
    own |= {"model": Path(options.model).read_bytes().hex() if is_file else options.model}
    with checkpoints.task("options") as task:
        task.check(lambda: checkpoints.digest(outputs.settings_of(options) | own))


def _read(options: argparse.Namespace, name: str) -> _Locus:
    alignment, _, _ = data.read(options)
    task = f"locus {name} {checkpoints.digest(alignment.to_dict(), options.bootstrap)[:16]}"
    memory = _BYTES_PER_STATE * alignment.codes.size * len(alignment.alphabet.states)
    return _Locus(options, task, alignment.names, memory)


def _searched(locus: _Locus, search: Search) -> dict[str, Any] | str:
    """The result as JSON, or why there is none."""
    if next(_begun) % _LOCI_COMPILED == 0:
        jax.clear_caches()
    try:
        alignment, _, partitions = data.read(locus.options)
        job = functools.partial(search, locus.options, alignment, partitions)
        with checkpoints.task(locus.task):
            (result, kinds), caught = workers.outcome_of(job)
    except (InputError, MemoryError, jax.errors.JaxRuntimeError) as error:
        if signals.received() or isinstance(error, checkpoints.OtherRunError):
            raise
        return str(error) or "The memory ran out."
    warnings = list(dict.fromkeys(message for message, _ in caught))
    return {"fit": storage.encode(vars(result)), "support": kinds, "warnings": warnings}


def _decoded(stored: dict[str, Any]) -> tuple[FitResult, list[str]]:
    return FitResult(**storage.decode(stored["fit"])), stored["support"]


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
