"""`phylojax search`."""

import argparse
import dataclasses
import os
from collections.abc import Iterator
from typing import Any

from phylojax._analysis.result import FitResult
from phylojax._analysis.searching.search import INTERRUPTED, search
from phylojax._analysis.searching.support import Support, bootstrap, sh_alrt
from phylojax._cli import data, devices, fit
from phylojax._errors import InputError, warn, whole_number
from phylojax._io.trees import write_trees
from phylojax._trees.splits import labelled


def run(options: argparse.Namespace) -> None:
    if options.resume and (options.checkpoint is None or options.overwrite):
        raise InputError("--resume needs the --checkpoint of a run, and no --overwrite.")
    exists = options.checkpoint is not None and os.path.exists(options.checkpoint)
    if exists and not (options.resume or options.overwrite):
        raise InputError(
            f"{options.checkpoint}: The file exists. Go on with --resume, or start anew with "
            "--overwrite."
        )
    if options.resume and not exists:
        warn(f"There is no {options.checkpoint} to go on from, so the run starts anew.")
    options.anew, options.overwrite = options.overwrite, options.overwrite or exists
    fit.check_outputs(options, "save", "output", "bootstrap_trees", "checkpoint")
    for name in "alrt", "bootstrap":
        if getattr(options, name) is not None:
            whole_number(getattr(options, name), f"--{name}", least=1)
    if options.bootstrap_trees is not None and not options.bootstrap:
        raise InputError("--bootstrap-trees needs --bootstrap.")
    alignment, tree, partitions = data.read(options)
    devices.use_fastest_for_moves(options)
    common = {"partitions": partitions, "seed": options.seed, "engine": options.engine}
    result = search(
        alignment,
        options.model,
        start=tree,
        effort=options.effort,
        checkpoint=options.checkpoint,
        overwrite=options.anew,
        progress=not options.quiet,
        **fit.model_options(options),
        **common,
    )
    supports: dict[str, Support] = {}
    try:
        if result.message != INTERRUPTED:
            supports.update(_supports(options, alignment, result, common))
    finally:  # whatever stops these, the tree is not lost
        fit.report(options, _with_labels(result, supports), support=list(supports))


def _supports(
    options: argparse.Namespace, alignment: Any, result: FitResult, common: dict[str, Any]
) -> Iterator[tuple[str, Support]]:
    given = alignment, result.tree, result.model
    common = common | {"branch_lengths": options.branch_lengths}
    if options.alrt:
        yield (
            "sh_alrt",
            sh_alrt(*given, replicates=options.alrt, progress=not options.quiet, **common),
        )
    if options.bootstrap:
        found = bootstrap(
            *given,
            replicates=options.bootstrap,
            checkpoint=options.checkpoint and f"{options.checkpoint}.bootstrap",
            overwrite=options.anew,
            progress=not options.quiet,
            **common,
        )
        yield "bootstrap", found
        if options.bootstrap_trees is not None:
            write_trees(found.trees, options.bootstrap_trees, overwrite=options.overwrite)


def _with_labels(result: FitResult, supports: dict[str, Support]) -> FitResult:
    """Two values are joined as in `87.5/92`."""
    if not supports:
        return result
    labels = [
        "/".join(own) for own in zip(*(x.tree.labels[:-1] for x in supports.values()), strict=True)
    ]
    trees = result.trees and {name: labelled(tree, labels) for name, tree in result.trees.items()}
    return dataclasses.replace(result, tree=labelled(result.tree, labels), trees=trees)
