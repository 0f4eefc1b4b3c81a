"""Support that needs no likelihood: the transfer bootstrap, and concordance factors."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from phylojax._data import taxa
from phylojax._data.alignment import Alignment
from phylojax._data.characters import certain_states
from phylojax._data.partitioned_data import as_parts
from phylojax._data.partitions import Partitions
from phylojax._search.support import Support, supported
from phylojax._trees import levels, splits
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, checked_seed, expect, whole_number


def transfer_bootstrap(tree: Tree, trees: Iterable[Tree]) -> Support:
    """The transfer bootstrap expectation (Lemoine et al. 2018), which suits trees of many taxa.

    A replicate supports a branch in part, by how few taxa must move to make one of its own splits.

    Args:
        tree: The tree whose branches are scored.
        trees: The replicates' trees, on the same taxa, such as `bootstrap(...).trees`.
    """
    expect(tree, Tree, "search or read_tree")
    tally, tips, others = splits.Tally([tree], rooted=False), len(tree.names), _listed(trees)
    sets = tally.sets_of(tree)
    signs, total = _signs(sets, tips), np.zeros(len(sets))
    for other in others:  # a product of signs is the number of tips that agree, less the others
        total += (tips - abs(signs @ _signs(tally.sets_of(other), tips).T).max(axis=1)) / 2
    most = (tips - abs(signs.sum(axis=1))) / 2 - 1
    return supported(tree, sets, (100 * (1 - total / len(others) / np.maximum(most, 1))).tolist())


def _signs(sets: list[int], tips: int) -> np.ndarray:
    return np.where([splits.as_mask(x, tips) for x in sets], np.float32(1), np.float32(-1))


def _listed(trees: Any) -> list[Tree]:
    if (
        isinstance(trees, str | Tree)
        or not isinstance(trees, Iterable)
        or not (listed := list(trees))
    ):
        raise InputError(f"Expected a list of trees, as from read_trees, not {trees!r:.60}.")
    for tree in listed:
        expect(tree, Tree, "read_trees")
    return listed


def _quartets(tree: Tree) -> tuple[list[int], dict[int, tuple[int, int, int, int]]]:
    """Each branch's split, and for inner ones the two clades at one end and the two at the other.

    A branch next to a polytomy has no four clades.
    """
    expect(tree, Tree, "search or read_tree")
    tips, parents = range(len(tree.names)), np.asarray(tree.unroot().parents)
    below, children = splits.of_branches(parents, tips, rooted=True), levels.children_of(parents)
    everything, around = (1 << len(tips)) - 1, {}
    for node in range(len(tips), len(parents)):
        clades = [below[x] for x in (*children[node], *children[parents[node]]) if x != node]
        clades += [everything ^ below[parents[node]]] if parents[node] < len(parents) else []
        if len(children[node]) == 2 and len(clades) == 4:
            around[below[node]] = around[everything ^ below[node]] = tuple(clades)
    return splits.of_branches(np.asarray(tree.parents), tips, rooted=False), around  # type: ignore[return-value]


def gene_concordance(tree: Tree, gene_trees: Iterable[Tree]) -> Support:
    """The gene concordance factor (Minh et al. 2020): the share of genes that have each branch.

    A gene counts for a branch if it has a taxon from each of the four clades around it.

    Args:
        tree: The species tree.
        gene_trees: The tree of each gene. They may lack taxa.
    """
    (sets, around), genes = _quartets(tree), gene_splits(gene_trees, tree.names)

    def factor(split: int) -> float:
        decisive = [(has, own) for has, own in genes if all(x & has for x in around[split])]
        agreeing = sum(split & has in own or ~split & has in own for has, own in decisive)
        return 100 * agreeing / len(decisive) if decisive else math.nan

    return supported(tree, sets, [factor(x) if x in around else math.nan for x in sets])


def gene_splits(trees: Iterable[Tree], names: Sequence[str]) -> list[tuple[int, set[int]]]:
    """For each tree, the set of its tips among `names`, and those below its branches."""
    genes = []
    for tree in _listed(trees):
        places = taxa.positions_of(tree.names, names, "species tree")
        below = splits.of_branches(np.asarray(tree.parents), places, rooted=True)
        genes.append((sum(1 << place for place in places), set(below)))
    return genes


def site_concordance(
    alignment: Alignment,
    tree: Tree,
    *,
    quartets: int = 100,
    partitions: Partitions | None = None,
    seed: int = 0,
) -> Support:
    """The site concordance factor (Minh et al. 2020): the share of sites that favour each branch.

    For a quartet with a taxon from each clade around the branch, a site counts if it has two states
    twice each. The share is averaged over quartets. Without any signal it is about a third.

    Args:
        alignment: The sequences.
        tree: The tree whose branches are scored.
        quartets: How many quartets to draw for each branch, by default 100. A branch that has no
            more uses all of its own.
        partitions: The partitions of the alignment, if they tell its kinds of data or omit sites.
        seed: The seed of the random numbers. The same seed gives the same result.
    """
    expect(alignment, Alignment, "read_alignment")
    (sets, around), pieces = _quartets(tree), as_parts(alignment, partitions).alignments
    count, rng = whole_number(quartets, "quartets", 1), np.random.default_rng(checked_seed(seed))
    rows = np.hstack([certain_states(x)[taxa.match(tree.names, x.names)] for x in pieces])

    def factor(split: int) -> float:
        clades = [np.flatnonzero(splits.as_mask(x, len(rows))) for x in around[split]]
        if math.prod(sizes := [len(x) for x in clades]) <= count:
            chosen = np.indices(sizes).reshape(4, -1)
        else:
            chosen = rng.integers(sizes, size=(count, 4)).T
        a, b, c, d = (rows[clade[k]] for clade, k in zip(clades, chosen, strict=True))
        votes = np.stack(
            [_paired(*x).sum(axis=1) for x in ((a, b, c, d), (a, c, b, d), (a, d, b, c))]
        )
        votes = votes[:, votes.any(axis=0)]
        return 100 * float(np.mean(votes[0] / votes.sum(axis=0))) if votes.size else math.nan

    factors = {x: factor(x) for x in dict.fromkeys(sets) if x in around}
    return supported(tree, sets, [factors.get(x, math.nan) for x in sets])


def _paired(a: Any, b: Any, c: Any, d: Any) -> Bool[np.ndarray, "quartet site"]:
    return (a == b) & (c == d) & (a != c) & (a >= 0) & (c >= 0)
