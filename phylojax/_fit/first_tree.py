"""The tree on which models are chosen and a search begins, if the user gives none."""

import numpy as np

from phylojax._data import taxa
from phylojax._data.partitioned_data import Parts
from phylojax._fit import bionj
from phylojax._fit.parsimony import StepwiseAddition
from phylojax._likelihood.partition_data import columns_on
from phylojax._trees import levels
from phylojax._trees.tree import Tree
from phylojax._util import progress as bars
from phylojax._util.errors import InputError

_MOST_JOINED = 500  # taxa for BIONJ, whose time grows with their cube


def first_tree(parts: Parts, progress: bool | None = False) -> Tree:
    """The BIONJ tree of few taxa, or a parsimony tree of many."""
    names = taxa.union(alignment.names for alignment in parts.alignments)
    if len(names) < 2:
        raise InputError(f"A tree needs at least two sequences, but there is only {names[0]!r}.")
    if len(names) == 2:
        return Tree(names, [2, 2], rooted=False)
    columns = columns_on(parts, Tree(names, levels.ladder(len(names), len(names))))
    if len(names) <= _MOST_JOINED:
        unrooted, lengths = bionj.bionj(bionj.distances(columns))
    else:
        track = bars.tracker(progress, "Starting tree")
        unrooted, lengths = StepwiseAddition(columns).tree(np.random.default_rng(0), track=track)
    parents, edges = unrooted.hung(0, is_root=False)
    return Tree(names, parents, np.maximum(lengths[edges], 0), rooted=False)
