"""`--outgroup`, which roots the tree that a search has found."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from phylojax._cli.data import listed
from phylojax._data import taxa
from phylojax._data.alignment import Alignment
from phylojax._data.partitioned_data import as_parts
from phylojax._fit.first_tree import first_tree
from phylojax._fit.result import FitResult
from phylojax._search.constraint import ConstraintTree
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, listing, located, warn


def _given(text: str | None, names: Sequence[str]) -> list[str]:
    return [text] if text and text in names else listed(text)


def checked(text: str | None, names: Sequence[str], constraint: Tree | None) -> list[str]:
    """The outgroup's taxa, after the checks that need no search."""
    with located("--outgroup"):
        tips = set(taxa.positions_of(_given(text, names), names, "alignment")) if text else set()
    if len(tips) == len(names):
        raise InputError("The outgroup cannot be all of the taxa.")
    if not ConstraintTree.of(constraint, names).allows(sum(1 << tip for tip in tips)):
        raise InputError(
            "The outgroup cannot be a clade, since that conflicts with the constraint."
        )
    return [names[tip] for tip in sorted(tips)]


def warn_early(
    outgroup: list[str],
    alignment: Alignment,
    partitions: Any,
    start: Tree | None,
    constraint: Tree | None,
) -> None:
    """Only the search shows whether the outgroup is a clade, but the starting tree gives a hint."""
    if len(outgroup) < 2 or constraint is not None:
        return
    tree = start or first_tree(as_parts(alignment, partitions))
    try:
        tree.root_at_outgroup(outgroup)
    except InputError:
        warn(
            f"The outgroup {listing(outgroup)} is no clade of the starting tree, so it may be none "
            "of the best tree. To make it a clade, stop and give a --constraint."
        )


def among(text: str | None, names: Sequence[str]) -> list[str]:
    """Those of the outgroup's taxa that a locus has."""
    present = list(taxa.meanings(_given(text, names), names).values())
    if text and not 0 < len(present) < len(names):
        warn("The locus has none of the outgroup, or nothing else, so its tree is not rooted.")
        return []
    return present


def rooting(result: FitResult, outgroup: list[str]) -> Callable[[FitResult], FitResult]:
    """The function that roots this result, with or without labels."""
    if outgroup and result.tree.rooted:
        warn("The model is not reversible, so it has placed the root. --outgroup is not used.")
    if not outgroup or result.tree.rooted:
        return lambda same: same
    try:
        result.tree.root_at_outgroup(outgroup)
    except InputError:
        warn(
            f"The outgroup {listing(outgroup)} is no clade of the best tree, which is rooted at "
            f"{outgroup[0]} alone. To make it a clade, give a --constraint."
        )
        outgroup = outgroup[:1]

    def rooted(own: FitResult) -> FitResult:
        trees = own.trees and {k: x.root_at_outgroup(outgroup) for k, x in own.trees.items()}
        return dataclasses.replace(own, tree=own.tree.root_at_outgroup(outgroup), trees=trees)

    return rooted
