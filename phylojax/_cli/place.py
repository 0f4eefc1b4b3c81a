"""Align reads or other sequences to a reference alignment, and place them on its tree."""

import argparse
import json

from phylojax._analysis.placing.place import place
from phylojax._analysis.placing.result import Placements
from phylojax._analysis.searching.search import INTERRUPTED, search
from phylojax._cli import data, devices, fit
from phylojax._errors import InputError
from phylojax._io.alignments import write_alignment
from phylojax._io.sequences import read_sequences
from phylojax._tables import aligned


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data.add_arguments(parser)
    add = parser.add_argument
    add(
        "--tree",
        metavar="FILE",
        help="the reference's, in Newick or NEXUS; by default, searched for",
    )
    add("--queries", metavar="FILE", required=True, help="FASTA or FASTQ, of either strand")
    add("--model", metavar="TEXT", help="as for fit")
    add("--shared", metavar="NAMES", help="parameters with one value in all parts: kappa,shape")
    add("--fix-lengths", action="store_true", help="keep the tree's branch lengths")
    add("--aligned", action="store_true", help="the queries are in the reference's columns already")
    add("--thorough", action="store_true", help="optimise the attachment on every branch")
    add("--max-placements", metavar="N", type=int, default=7, help="for each query; by default 7")
    add("--engine", metavar="NAME", default="auto", help="auto, native or jax")
    add("--output", "-o", metavar="FILE", help="write the placements, as jplace")
    add("--output-alignment", metavar="FILE", help="write the queries in the reference's columns")
    add("--overwrite", action="store_true", help="replace files that exist")
    add("--json", action="store_true", help="print the jplace document, and not the table")
    add("--quiet", "-q", action="store_true", help="show no progress")


def run(options: argparse.Namespace) -> None:
    fit.check_outputs(options, "output", "output_alignment")
    alignment, tree, partitions = data.read(options)
    queries, model, shared = (
        read_sequences(options.queries),
        options.model,
        data.listed(options.shared or ""),
    )
    devices.use_fastest_for_moves(options)
    common = {"partitions": partitions, "engine": options.engine, "progress": not options.quiet}
    if tree is None:
        if options.fix_lengths:
            raise InputError("--fix-lengths needs a tree. Give it with --tree.")
        found = search(alignment, model, shared=shared, **common)
        if found.message == INTERRUPTED:
            raise KeyboardInterrupt
        tree, model, shared = found.tree, found.model, []
    result = place(
        alignment,
        tree,
        queries,
        model,
        shared=shared,
        fix_lengths=options.fix_lengths,
        aligned=options.aligned,
        thorough=options.thorough,
        max_placements=options.max_placements,
        **common,
    )
    try:
        if options.output is not None:
            result.write_jplace(options.output, overwrite=options.overwrite)
        if options.output_alignment is not None and result.alignment is not None:
            write_alignment(result.alignment, options.output_alignment, overwrite=options.overwrite)
    finally:  # a failed write must not lose the result
        print(json.dumps(result.to_jplace(), allow_nan=False) if options.json else _table(result))


def _table(result: Placements) -> str:
    rows, clades = [["query", "strand", "weight", "pendant"]], ["branch above"]
    turned = set(result.reversed)
    for name, best in result.best.items():
        rows.append(
            [name, "+-"[name in turned], f"{best.weight_ratio:.3f}", f"{best.pendant_length:.5f}"]
        )
        first, *others = result.tree.clade(best.branch)
        clades.append(f"{first} to {others[-1]} ({len(others) + 1} tips)" if others else first)
    lines = [f"{line}  {clade}" for line, clade in zip(aligned(rows), clades, strict=True)]
    return "\n".join(
        [*lines, *(f"{name} was not placed: {why}." for name, why in result.unplaced.items())]
    )
