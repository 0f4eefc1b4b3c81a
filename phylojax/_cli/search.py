"""`phylojax search`."""

import argparse
import dataclasses
import functools
from typing import Any

from phylojax._cli import data, devices, fit, outputs, proteins
from phylojax._fit.result import FitResult
from phylojax._io.checkpoints import OtherRunError
from phylojax._io.trees import write_trees
from phylojax._search.search import INTERRUPTED, search
from phylojax._search.support import Support, bootstrap, sh_alrt
from phylojax._trees.splits import labelled
from phylojax._util.errors import InputError


def run(options: argparse.Namespace) -> None:
    if options.bootstrap_trees is not None and not options.bootstrap:
        raise InputError("--bootstrap-trees needs --bootstrap.")
    with outputs.named_by_flags(options) as files:
        alignment, tree, partitions = data.read(options)
        devices.use_fastest_for_moves(options)
        common: dict[str, Any] = {"partitions": partitions, "progress": not options.quiet}
        common |= {"seed": options.seed, "engine": options.engine}
        result = search(
            alignment,
            proteins.model_to_use(options, files, alignment, partitions),
            start=tree,
            effort=options.effort,
            **fit.model_options(options),
            **common,
        )
        if result.message == INTERRUPTED:
            return fit.report(options, files, result, support=[])
        common |= {"alignment": alignment, "tree": result.tree, "model": result.model}
        _add_support(options, files, result, common | {"branch_lengths": options.branch_lengths})


def _add_support(
    options: argparse.Namespace, files: outputs.Outputs, result: FitResult, common: dict[str, Any]
) -> None:
    """The tree is written before each kind of support is computed, and once more at the end."""
    supports: dict[str, Support] = {}
    more_files: dict[str, outputs.Writer] = {}
    is_written = False
    try:
        if options.alrt:
            files.write(fit.writers(result), stage=1)
            supports["sh_alrt"] = sh_alrt(replicates=options.alrt, **common)
        if options.bootstrap:
            files.write(fit.writers(_with_labels(result, supports)), stage=1 + len(supports))
            checkpoint = files.paths.get("bootstrap_checkpoint")
            support = _bootstrap(replicates=options.bootstrap, checkpoint=checkpoint, **common)
            supports["bootstrap"] = support
            more_files["bootstrap_trees"] = functools.partial(write_trees, support.trees)
        files.write(fit.writers(_with_labels(result, supports)) | more_files)
        is_written = True
    finally:  # even if the support is interrupted or a write fails, the tree is printed
        fit.show(options, _with_labels(result, supports), is_written, support=list(supports))


def _bootstrap(**arguments: Any) -> Support:
    try:
        return bootstrap(**arguments)
    except OtherRunError:  # the search's checkpoint matched, so this one is from an older run
        return bootstrap(overwrite=True, **arguments)


def _with_labels(result: FitResult, supports: dict[str, Support]) -> FitResult:
    """The result with support as its trees' labels. Two kinds are joined as in `87.5/92`."""
    if not supports:
        return result
    columns = (support.tree.labels[:-1] for support in supports.values())
    labels = list(map("/".join, zip(*columns, strict=True)))
    trees = result.trees and {name: labelled(tree, labels) for name, tree in result.trees.items()}
    return dataclasses.replace(result, tree=labelled(result.tree, labels), trees=trees)
