"""Test which of some trees the data reject, by the KH, SH and AU tests."""

import argparse
import json

import numpy as np

from phylojax._analysis.fit import LINKS
from phylojax._analysis.searching.tree_tests import compare_trees
from phylojax._cli import data, devices
from phylojax._io.trees import read_trees


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data.add_arguments(parser)
    parser.set_defaults(tree=None)
    add = parser.add_argument
    add(
        "--trees",
        metavar="FILE",
        required=True,
        nargs="+",
        help="Newick or NEXUS, with two or more in all",
    )
    add("--model", metavar="TEXT", help="as for fit")
    add("--branch-lengths", metavar="HOW", help=f"across parts: {', '.join(LINKS)}")
    add("--shared", metavar="NAMES", help="parameters with one value in all parts: kappa,shape")
    add("--replicates", metavar="N", type=int, default=10_000, help="by default 10,000")
    add("--seed", metavar="N", type=int, default=0, help="by default 0")
    add("--engine", metavar="NAME", default="auto", help="auto, native or jax")
    add("--json", action="store_true", help="print one JSON object, and not the table")
    add("--quiet", "-q", action="store_true", help="show no progress")


def run(options: argparse.Namespace) -> None:
    alignment, _, partitions = data.read(options)
    devices.use_fastest_for_moves(options)
    result = compare_trees(
        alignment,
        [tree for path in options.trees for tree in read_trees(path)],
        options.model,
        replicates=options.replicates,
        partitions=partitions,
        branch_lengths=options.branch_lengths,
        shared=data.listed(options.shared or ""),
        seed=options.seed,
        engine=options.engine,
        progress=not options.quiet,
    )
    columns = {name: np.asarray(x).tolist() for name, x in result._columns().items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    print(json.dumps({"trees": rows}) if options.json else result)
