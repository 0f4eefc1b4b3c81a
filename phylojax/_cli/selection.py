"""`phylojax selection`."""

import argparse
import functools
import json
import math
from pathlib import Path
from typing import Any

import numpy as np

import phylojax
from phylojax._analysis.selection.result import SelectionTest, SelectionTests
from phylojax._analysis.selection.run import check_marks_are_kept, on_taxa_of, selection_test
from phylojax._cli import data, devices, figures, outputs
from phylojax._data.alignment import Alignment
from phylojax._trees.tree import Tree
from phylojax._util import files
from phylojax._util.errors import InputError, warn
from phylojax._util.tables import PlainTable


def run(options: argparse.Namespace) -> None:
    if options.plot is not None:
        figures.check(options.plot, several=len(options.alignments) > 1)
    with outputs.named_by_flags(options) as out:
        devices.use_fastest_for_moves(options)
        results = _tested(options)
        is_single = len(options.alignments) == 1
        summary = next(iter(results.values())) if is_single else results
        try:
            out.write(_writers(options, results, summary))
        finally:  # a failed write must not lose the result
            outputs.show(_as_text(summary) if options.json else summary)


def _tested(options: argparse.Namespace) -> SelectionTests:
    paths, trees = options.alignments, options.tree or [None]
    if len(trees) not in (1, len(paths)):
        raise InputError(f"Give one --tree, or one for each of the {len(paths)} genes in order.")
    options.branches = branches = options.branches or ("marked" if options.foreground else None)
    common: Any = {"branches": branches, "engine": options.engine, "progress": not options.quiet}
    names = data.names_of(paths)
    if len(paths) == 1:
        result = selection_test(*_read(options, paths[0], trees[0]), options.test, **common)
        return SelectionTests({names[0]: result}, {})
    genes, failures = {}, {}
    for name, path, tree in zip(names, paths, trees * len(paths), strict=False):
        try:
            genes[name] = _read(options, path, tree)
        except InputError as error:
            failures[name] = str(error)
    if not genes:
        raise InputError(f"No gene could be read. {failures[names[0]]}")
    for name, why in failures.items():
        warn(f"{name} was not tested: {why}")
    alignments = {name: alignment for name, (alignment, _) in genes.items()}
    own_trees = {name: tree for name, (_, tree) in genes.items()}
    results = selection_test(alignments, own_trees, options.test, **common)
    return SelectionTests(results.results, failures | results.failures)


def _read(options: argparse.Namespace, path: str, tree_path: str | None) -> tuple[Alignment, Tree]:
    files = {"alignment": path, "tree": tree_path, "reference": None}
    alignment = data.alignment_of(own := argparse.Namespace(**vars(options) | files))
    if (tree := data.tree_of(own, alignment)) is None:
        raise InputError(f"{path} needs a --tree. `phylojax search` can find one.")
    tree = whole = data.with_foreground(tree, options.foreground)
    if options.prune:
        alignment, tree = data.pruned(options, alignment, whole)
    elif len(options.alignments) > 1:
        tree = on_taxa_of(alignment, whole)
    check_marks_are_kept(whole, tree, options.test, options.branches)
    return alignment, tree


def _writers(
    options: argparse.Namespace, results: SelectionTests, summary: SelectionTest | SelectionTests
) -> dict[str, outputs.Writer]:
    def save(path: Path, overwrite: bool) -> None:
        files.write(_as_text(summary) + "\n", path, overwrite)

    table = summary if isinstance(summary, SelectionTest) else _joined(results)
    plots = [
        functools.partial(phylojax.plot.selection, result, title=gene)
        for gene, result in results.items()
        if options.plot is not None
    ]
    return {
        "output": save if files.suffix_of(options.output or "") == ".json" else table.write_csv,
        "output_genes": results.write_csv,
        "save": save,
        "plot": functools.partial(figures.write, plots),
    }


def _joined(results: SelectionTests) -> PlainTable:
    """The tables of all the genes, one after another."""
    columns: dict[str, list[Any]] = {"gene": []}
    for gene, result in results.items():
        own = result.branches or result.sites
        for name, column in own.items():
            columns.setdefault(name, []).extend(_plain(column))
        columns["gene"] += [gene] * len(column)
    return PlainTable(columns)


def _as_text(summary: SelectionTest | SelectionTests) -> str:
    if isinstance(summary, SelectionTest):
        return json.dumps(_as_json(summary), allow_nan=False)
    q_values = summary.q_values
    genes = [{"gene": k, "q_value": q_values[k]} | _as_json(x) for k, x in summary.items()]
    return json.dumps({"genes": genes, "failures": summary.failures}, allow_nan=False)


def _as_json(result: SelectionTest) -> dict[str, Any]:
    def rows(columns: dict[str, Any]) -> list[dict[str, Any]]:
        cells = zip(*map(_plain, columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in cells]

    names = "test", "log_likelihood", "null_log_likelihood", "statistic", "p_value", "converged"
    return {name: getattr(result, name) for name in names} | {
        "parameters": {name: _plain(x) for name, x in result.parameters.items()},
        "tree": result.tree.newick(),
        "sites": rows(result.sites),
        "branches": result.branches and rows(result.branches),
    }


def _plain(value: Any) -> Any:
    """Lists of Python's numbers, with None for one that is not finite."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
