"""`phylojax compare`."""

import argparse
import json

import numpy as np

from phylojax._cli import data, devices, outputs
from phylojax._io.trees import read_trees
from phylojax._search.tree_tests import compare_trees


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
        shared=data.listed(options.shared),
        seed=options.seed,
        engine=options.engine,
        progress=not options.quiet,
    )
    columns = {name: np.asarray(x).tolist() for name, x in result._columns().items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    outputs.show(json.dumps({"trees": rows}) if options.json else result)
