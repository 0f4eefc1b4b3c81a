"""`phylojax place`."""

import argparse
import functools
import json

from phylojax._analysis.placement.place import place
from phylojax._analysis.placement.result import Placements
from phylojax._cli import data, devices, outputs
from phylojax._io.alignments import write_alignment
from phylojax._io.sequences import read_sequences
from phylojax._search.search import INTERRUPTED, search
from phylojax._util.errors import InputError
from phylojax._util.tables import aligned


def run(options: argparse.Namespace) -> None:
    with outputs.named_by_flags(options) as files:
        result = _placed(options)
        writers: dict[str, outputs.Writer] = {"output": result.write_jplace}
        if result.queries is not None:
            writers["output_alignment"] = functools.partial(write_alignment, result.queries)
        try:
            files.write(writers)
        finally:  # a failed write must not lose the result
            jplace = options.json and json.dumps(result.to_jplace(), allow_nan=False)
            outputs.show(jplace or _table(result))
        if result.queries is None and options.output_alignment is not None:
            raise InputError("No query was placed, so there is no alignment to write.")


def _placed(options: argparse.Namespace) -> Placements:
    alignment, tree, partitions = data.read(options)
    outputs.check_same_run(options, alignment, tree, partitions)
    queries = read_sequences(options.queries)
    model, shared = options.model, data.listed(options.shared)
    devices.use_fastest_for_moves(options)
    common = {"partitions": partitions, "engine": options.engine, "progress": not options.quiet}
    if tree is None:
        if options.fix_lengths:
            raise InputError("--fix-lengths needs a tree. Give it with --tree.")
        searched = search(alignment, model, shared=shared, **common)
        if searched.message == INTERRUPTED:
            raise KeyboardInterrupt
        tree, model, shared = searched.tree, searched.model, []
    return place(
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


def _table(result: Placements) -> str:
    rows, clades = [["query", "strand", "weight", "pendant"]], ["branch above"]
    reversed_names = set(result.reversed)
    for name, best in result.best.items():
        rows.append(
            [
                name,
                "+-"[name in reversed_names],
                f"{best.weight_ratio:.3f}",
                f"{best.pendant_length:.5f}",
            ]
        )
        first, *others = result.tree.clade(best.branch)
        clades.append(f"{first} to {others[-1]} ({len(others) + 1} tips)" if others else first)
    lines = [f"{line}  {clade}" for line, clade in zip(aligned(rows), clades, strict=True)]
    return "\n".join(
        [*lines, *(f"{name} was not placed: {why}." for name, why in result.unplaced.items())]
    )
