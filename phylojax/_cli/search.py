"""`phylojax search`."""

import argparse
import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from phylojax._cli import data, devices, fit, loci, model_choice, outgroup, outputs, paper
from phylojax._data.alignment import Alignment
from phylojax._fit.result import FitResult
from phylojax._io.checkpoints import OtherRunError
from phylojax._io.trees import read_tree, read_trees, write_trees
from phylojax._search import concordance
from phylojax._search.constraint import on_taxa
from phylojax._search.search import INTERRUPTED, search
from phylojax._search.support import Support, bootstrap, sh_alrt
from phylojax._search.ultrafast import ultrafast_bootstrap
from phylojax._trees.splits import labelled
from phylojax._trees.tree import Tree
from phylojax._util import cluster, threads
from phylojax._util.errors import InputError, located

Supports = dict[str, Support]


def run(options: argparse.Namespace) -> None:
    _check_flags(options)
    model_choice.check(options)
    devices.set_up(options.threads, options.distributed)
    with threads.limited(options.threads):
        cluster.led(functools.partial(_analyse, options))


def _analyse(options: argparse.Namespace) -> None:
    paths = loci.paths_of(options)
    with outputs.named_by_flags(options) as files:
        devices.use_fastest_for_moves(options)
        constraint = None if options.constraint is None else read_tree(options.constraint)
        if paths is None:
            _search_one(options, files, constraint, *data.read(options))
        elif options.concatenate:
            _search_one(options, files, constraint, *loci.concatenated(options, paths))
        else:
            search_locus = functools.partial(_search_locus, constraint)
            loci.search_each(options, files, paths, constraint, search_locus)


def _check_flags(options: argparse.Namespace) -> None:
    if options.bootstrap and options.ufboot:
        raise InputError("Give --bootstrap or --ufboot, but not both.")
    for flag in "bootstrap_trees", "transfer":
        if getattr(options, flag) and not (options.bootstrap or options.ufboot):
            raise InputError(f"--{flag.replace('_', '-')} needs --bootstrap or --ufboot.")
    if options.bnni and not options.ufboot:
        raise InputError("--bnni needs --ufboot.")


def _common(options: argparse.Namespace, partitions: Any) -> dict[str, Any]:
    common = {"partitions": partitions, "branch_lengths": options.branch_lengths}
    return common | {"seed": options.seed, "engine": options.engine, "progress": not options.quiet}


def _search_one(
    options: argparse.Namespace,
    files: outputs.Outputs,
    constraint: Tree | None,
    alignment: Alignment,
    start: Tree | None,
    partitions: Any,
) -> None:
    """The tree is written before each kind of support is computed, and once more at the end."""
    names = outgroup.checked(options.outgroup, alignment.names, constraint)
    genes = _gene_trees(options, alignment)
    outgroup.warn_early(names, alignment, partitions, start, constraint)
    partitions = model_choice.choose(options, files, alignment, start, partitions)
    result = search(
        alignment,
        options.model,
        start=start,
        constraint=constraint,
        effort=options.effort,
        **fit.model_options(options) | _common(options, partitions),
    )
    root = outgroup.rooting(result, names)
    if result.message == INTERRUPTED:
        return fit.report(
            files, paper.Analysis(options, alignment, partitions, root(result), []), support=[]
        )
    supports, is_written = Supports(), False
    checkpoint = files.paths.get("bootstrap_checkpoint")
    wanted = _wanted(options, alignment, partitions, constraint, genes, result, checkpoint)
    try:
        for kind, compute in wanted.items():
            files.write(fit.writers(root(_with_labels(result, supports))), stage=1 + len(supports))
            supports[kind] = compute(supports)
        replicates = {"bootstrap_trees": functools.partial(write_trees, _replicates(supports))}
        final = root(_with_labels(result, supports))
        analysis = paper.Analysis(options, alignment, partitions, final, list(supports))
        files.write(fit.writers(final) | replicates | analysis.writers())
        is_written = True
    finally:  # even if the support is interrupted or a write fails, the tree is printed
        fit.show(options, root(_with_labels(result, supports)), is_written, support=list(supports))


def _search_locus(
    constraint: Tree | None, options: argparse.Namespace, alignment: Alignment, partitions: Any
) -> tuple[FitResult, list[str]]:
    """The constraint and the outgroup hold for those of their taxa that the locus has."""
    constraint = constraint and on_taxa(constraint, alignment.names)
    names = outgroup.among(options.outgroup, alignment.names)
    common = fit.model_options(options) | _common(options, partitions)
    result = search(
        alignment, options.model, constraint=constraint, effort=options.effort, **common
    )
    if result.message == INTERRUPTED:
        raise KeyboardInterrupt
    supports, root = Supports(), outgroup.rooting(result, names)
    for kind, compute in _wanted(options, alignment, partitions, constraint, [], result).items():
        supports[kind] = compute(supports)
    return root(_with_labels(result, supports)), list(supports)


def _gene_trees(options: argparse.Namespace, alignment: Alignment) -> list[Tree]:
    if options.gcf is None:
        return []
    genes = read_trees(options.gcf)
    with located(options.gcf):  # so that their taxa are checked before the search
        concordance.gene_splits(genes, alignment.names)
    return genes


def _wanted(
    options: argparse.Namespace,
    alignment: Alignment,
    partitions: Any,
    constraint: Tree | None,
    genes: list[Tree],
    result: FitResult,
    checkpoint: Any = None,
) -> dict[str, Callable[[Supports], Support]]:
    """How to compute each kind of support that was asked for, from the earlier kinds."""
    tree = result.tree
    given: Any = {"alignment": alignment, "tree": tree, "model": result.model} | _common(
        options, partitions
    )
    within = given | {"constraint": constraint}
    kinds: dict[str, tuple[Any, Callable[[Supports], Support]]] = {
        "sh_alrt": (options.alrt, lambda _: sh_alrt(replicates=options.alrt, **given)),
        "bootstrap": (
            options.bootstrap,
            lambda _: _bootstrap(replicates=options.bootstrap, checkpoint=checkpoint, **within),
        ),
        "ufboot": (
            options.ufboot,
            lambda _: ultrafast_bootstrap(replicates=options.ufboot, nni=options.bnni, **within),
        ),
        "transfer": (
            options.transfer,
            lambda x: concordance.transfer_bootstrap(tree, _replicates(x)),
        ),
        "gcf": (genes, lambda _: concordance.gene_concordance(tree, genes)),
        "scf": (
            options.scf,
            lambda _: concordance.site_concordance(
                alignment, tree, quartets=options.scf, partitions=partitions, seed=options.seed
            ),
        ),
    }
    return {kind: compute for kind, (is_wanted, compute) in kinds.items() if is_wanted}


def _replicates(supports: Supports) -> list[Tree]:
    return [tree for support in supports.values() for tree in support.trees]


def _bootstrap(**arguments: Any) -> Support:
    try:
        return bootstrap(**arguments)
    except OtherRunError:  # the search's checkpoint matched, so this one is from an older run
        return bootstrap(overwrite=True, **arguments)


def _with_labels(result: FitResult, supports: Supports) -> FitResult:
    """The result with support as its trees' labels. Two kinds are joined as in `87.5/92`."""
    if not supports:
        return result
    columns = (support.tree.labels[:-1] for support in supports.values())
    labels = ["/".join(row) if any(row) else "" for row in zip(*columns, strict=True)]
    trees = result.trees and {name: labelled(tree, labels) for name, tree in result.trees.items()}
    return dataclasses.replace(result, tree=labelled(result.tree, labels), trees=trees)
