"""The clades and subsplits that a distribution over topologies knows, and their numbers in a tree.

A subsplit divides a clade in two, and each of the two parts is a side. An unrooted tree hangs from
tip 0, whose branch leads to the clade of all the others. A rooted one has one more branch, above
its root. A clade's key is the sum of its tips' random 64-bit weights.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int32, Integer, UInt64

from phylojax._trees import binary
from phylojax._trees.binary import Parents
from phylojax._util import jit

_ODD = np.uint64(0x9E3779B97F4A7C15)  # mixes the keys of a clade and its sibling


class Branches(NamedTuple):
    """The branches of one topology, as numbers that can index a table of parameters.

    A rooted tree has one more at the end, above its root. An unrooted one hangs from tip 0.

    Attributes:
        split: The number of the branch's split or clade, below `n_splits`. For a tip's branch it
            is the tip's own number.
        below: The number of the subsplit at its lower end, below `n_subsplits`. Tips share one.
        above: The number of the subsplit at its upper end, with the side that the branch takes,
            below `2 * n_subsplits`.
        parent: The branch above it. The top branch has itself.
        sibling: The other branch below that one. The top branch has itself.
    """

    split: Int32[Array, " branch"]
    below: Int32[Array, " branch"]
    above: Int32[Array, " branch"]
    parent: Int32[Array, " branch"]
    sibling: Int32[Array, " branch"]

    def _of(self, chosen: Any) -> "Branches":
        """Only some. One whose parent or sibling is not among them has itself there."""
        own = jnp.arange(len(chosen), dtype=np.int32)
        places = jnp.full(len(self.split), -1, np.int32).at[chosen].set(own)
        *numbers, parent, sibling = (x[chosen] for x in self)
        links = (jnp.where(places[x] < 0, own, places[x]) for x in (parent, sibling))
        return Branches(*numbers, *links)


class Hung(NamedTuple):
    """A topology as it hangs from its top branch."""

    keys: UInt64[Any, " branch"]
    sizes: Int32[Any, " branch"]
    parent: Int32[Any, " branch"]


def _weights(tips: int) -> UInt64[np.ndarray, " tip"]:
    return np.random.default_rng(0).integers(2**64, size=tips, dtype=np.uint64)


def hung(parents: Parents) -> Hung:
    count, tips = len(parents), (len(parents) + 3) // 2
    columns = np.stack([_weights(tips), np.ones(tips, np.uint64), np.arange(tips) == 0], axis=1)
    sums = binary.from_tips(parents, jnp.pad(columns, ((0, count + 1 - tips), (0, 0))), "add")
    own = jnp.arange(count, dtype=np.int32)
    if count % 2 == 0:
        return Hung(sums[:, 0], sums[:, 1].astype(np.int32), jnp.append(parents, np.int32(count)))
    is_turned = sums[:-1, 2] > 0
    sums = jnp.where(is_turned[:, None], sums[-1:] - sums[:-1], sums[:-1])
    upper, lower = jnp.where(is_turned, own, parents), jnp.where(is_turned, parents, own)
    entering = jnp.zeros(count + 1, np.int32).at[lower].set(own)
    return Hung(sums[:, 0], sums[:, 1].astype(np.int32), entering[upper])


def all_hung(parents: Integer[np.ndarray, "tree branch"]) -> Hung:
    return jax.device_get(jit.quick_jit(_each_hung, 1)(parents.astype(np.int32)))


def _each_hung(parents: Array) -> Hung:
    return jax.lax.map(hung, parents)


def find(table: Any, keys: Any) -> tuple[Any, Bool[Array, "..."]]:
    """The places of some keys in a sorted table, and whether it has them."""
    search = np.searchsorted if isinstance(keys, np.ndarray) else jnp.searchsorted
    places = search(table, keys).clip(max=len(table) - 1)
    return places, table[places] == keys


class Subsplits(NamedTuple):
    """Some clades, and all the ways to divide one of them into two others.

    The last number of a split or a subsplit stands for any that is not among them.
    """

    sizes: Int32[Any, " split"]
    sides: Int32[Any, " side"]  # the split of each; the last subsplit has the top, and the unknown
    divided: Int32[Any, " subsplit"]  # the split that each divides, in order
    numbers: Int32[Any, " known"]  # of the side with each key
    keys: UInt64[Any, " known"]  # of the sides, in order

    @staticmethod
    def of(trees: Hung) -> "Subsplits":
        keys, first = np.unique(trees.keys, return_index=True)
        sizes, count = np.ravel(trees.sizes)[first], len(keys)
        tips = (trees.keys.shape[1] + 3) // 2
        of_tips = np.searchsorted(keys, trees.keys[0, :tips])
        order = np.concatenate([of_tips, np.setdiff1d(np.arange(count), of_tips)])
        splits = np.argsort(order)  # by key
        triples = splits[_subsplits(keys, sizes, _least_keys(keys, sizes, trees))]
        triples = triples[triples[:, 0].argsort(kind="stable")]
        top, pairs = splits[sizes.argmax()], keys[order][triples[:, 1:]]
        known = np.append(pairs * _ODD + pairs[:, ::-1], keys[order][[top]] * _ODD)
        numbers = (
            np.append(sizes[order], 0),
            np.append(triples[:, 1:], [top, count]),
            np.append(triples[:, 0], count),
            known.argsort(),
        )
        return Subsplits._make(
            jax.device_put([*(x.astype(np.int32) for x in numbers), np.sort(known)])
        )

    def branches(self, tree: Hung) -> Branches:
        own, last = jnp.arange(len(tree.keys), dtype=np.int32), len(self.divided) - 1
        places, is_known = find(self.keys, tree.keys * (_ODD - 1) + tree.keys[tree.parent])
        above = jnp.where(is_known, self.numbers[places], 2 * last + 1)
        is_top = tree.parent == own
        into = jnp.where(is_top, len(own), tree.parent)
        below = jnp.full_like(own, last).at[into].min(above // 2, mode="drop")
        both = jnp.zeros_like(own).at[into].add(own, mode="drop")
        sibling = jnp.where(is_top, own, both[tree.parent] - own)
        tips = (len(own) + 3) // 2
        split = jnp.where(own < tips, own, self.sides[above])
        return Branches(split, below, above, tree.parent, sibling)


def _least_keys(keys: np.ndarray, sizes: np.ndarray, trees: Hung) -> np.ndarray:
    """For each clade, the number of its tip with the least key."""
    wholes = np.searchsorted(keys, np.take_along_axis(trees.keys, trees.parent, axis=1))
    parts, one_part = np.searchsorted(keys, trees.keys), np.zeros(len(keys), int)
    one_part[wholes[wholes != parts]] = parts[wholes != parts]
    other_part, least = np.searchsorted(keys, keys - keys[one_part]), np.arange(len(keys))
    for size in range(2, sizes.max() + 1):
        clades = np.flatnonzero(sizes == size)
        least[clades] = np.minimum(least[one_part[clades]], least[other_part[clades]])
    return least


def _subsplits(keys: np.ndarray, sizes: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Each clade that is the union of two others, with the one that has its least tip first."""
    found = []
    for tip in np.unique(least):
        group = np.flatnonzero(least == tip)
        for whole in group[sizes[group] > 1]:
            parts = group[sizes[group] < sizes[whole]]
            others, is_clade = find(keys, keys[whole] - keys[parts])
            found.append(np.stack([np.full_like(parts, whole), parts, others], axis=1)[is_clade])
    return np.concatenate(found)
