"""Clades and splits that every sampled topology must have."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Integer

from phylojax._trees import binary, splits
from phylojax._trees.binary import Parents
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, listing


class TopologyConstraint(NamedTuple):
    """The required sets of tips, each hashed to the sum of its tips' random 64-bit weights.

    It is checked at every move inside jit, where integers cannot have a bit for each tip.
    """

    weights: Integer[np.ndarray, " node"]  # 0 at inner nodes
    sums: Integer[np.ndarray, " set"]  # in order; a split has one for each side
    groups: Integer[np.ndarray, " set"]  # the number of the clade or split that each belongs to
    wanted: Bool[np.ndarray, " group"]  # all true

    def held(self, parents: Parents) -> tuple[Bool[Array, " branch"], Bool[Array, ""]]:
        """The branches that the constraint requires, and whether the tree has them all."""
        below = binary.from_tips(parents, jnp.asarray(self.weights), "add")[:-1]
        places = jnp.searchsorted(self.sums[:-1], below, method="scan_unrolled")
        is_held, count = jnp.asarray(self.sums)[places] == below, len(self.wanted)
        groups = jnp.where(is_held, jnp.asarray(self.groups)[places], count)
        return is_held, ~jnp.asarray(self.wanted).at[groups].set(False, mode="drop").any()


def constraint_on(start: Tree, rooted: list[int], unrooted: list[int]) -> TopologyConstraint | None:
    """The constraint to these clades and splits, or None if every tree has them all."""
    count, whole = len(start.names), (1 << len(start.names)) - 1
    if not start.rooted:
        rooted, unrooted = [], rooted + unrooted
    kept = {x for x in rooted if not splits.is_trivial(x, count, rooted=True)}
    pairs = {
        frozenset((x, x ^ whole)) for x in unrooted if not splits.is_trivial(x, count, rooted=False)
    }
    groups = [[x] for x in sorted(kept)] + sorted(sorted(x) for x in pairs if x.isdisjoint(kept))
    if not groups:
        return None
    below = set(splits.of_branches(np.asarray(start.parents), range(count), rooted=True))
    for sides in groups:
        if below.isdisjoint(sides):
            tips = sorted(splits.members(min(sides, key=int.bit_count), start.names))
            raise InputError(f"The starting tree has no clade of {listing(tips)}.")
    weights = np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64)
    sets = [(tips, number) for number, sides in enumerate(groups) for tips in sides]
    sums = np.array([weights[splits.as_mask(tips, count)].sum() for tips, _ in sets])
    order = sums.argsort()
    return TopologyConstraint(
        np.pad(weights, (0, len(start.parents) + 1 - count)),
        sums[order],
        np.array([number for _, number in sets], np.int32)[order],
        np.ones(len(groups), bool),
    )
