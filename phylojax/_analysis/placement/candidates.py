"""Which branches are worth a close look, for each query."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Bool, Float

from phylojax._analysis.placement import attachment
from phylojax._analysis.placement.attachment import Reference, Sites
from phylojax.dp import _batches as batches

_FIRST = 3  # so many of the best branches at their midpoints are always optimised
_MARGIN = 7.0  # in log-likelihood: beyond it a branch has under a thousandth of the best's weight
_NUMBERS_AT_ONCE = 2**26
_PAIRS_AT_ONCE = 64


class Placer:
    """Holds the vectors of as many branches as fit."""

    def __init__(self, reference: Reference, thorough: bool) -> None:
        self.reference, self.thorough = reference, thorough
        self.parents, self.lengths = jax.device_get((reference.prepared.parents, reference.lengths))
        one = jax.eval_shape(lambda: attachment.sides_of(reference, np.zeros(1, np.int32))).above
        self.patterns = len(one)
        groups = -(-len(self.parents) * one.size // _NUMBERS_AT_ONCE)
        self.group_size = -(-len(self.parents) // groups)
        self.sides = functools.lru_cache(1)(self._sides)
        self.width = int(
            np.clip(_NUMBERS_AT_ONCE // 4 // (len(one) * len(reference.allowed)), 1, 1024)
        )

    def _sides(self, group: int) -> attachment.Sides:
        branches = group * self.group_size + np.arange(self.group_size, dtype=np.int32)
        return attachment.sides_of(self.reference, np.minimum(branches, len(self.parents) - 1))

    def __call__(
        self, queries: Sequence[Sites]
    ) -> tuple[Float[np.ndarray, "3 query branch"], Bool[np.ndarray, "query branch"]]:
        """The gains, distal lengths and pendant lengths; and which of them were optimised.

        A midpoint can hide a good place near the end of a long branch. So the search spreads from
        each good branch to those that touch it, until no more are good.
        """
        width = min(self.width, 1 << (len(queries) - 1).bit_length())
        counts = np.zeros((self.patterns, len(self.reference.allowed), width))
        for k, sites in enumerate(queries):
            counts[sites.patterns, sites.symbols, k] = sites.counts
        tried = np.asarray(attachment.at_midpoints(self.reference, counts))[: len(queries)]
        gains, pendants = tried.max(axis=2), attachment.PENDANTS[tried.argmax(axis=2)]
        found = np.stack([gains, np.broadcast_to(self.lengths / 2, gains.shape), pendants])
        is_done, is_wanted = np.zeros(gains.shape, bool), _is_good(gains) | self.thorough
        np.put_along_axis(is_wanted, np.argsort(-gains, axis=1)[:, :_FIRST], True, axis=1)
        while (pairs := np.argwhere(is_wanted & ~is_done)).size:
            for group in np.unique(groups := pairs[:, 1] // self.group_size).tolist():
                self._optimise(group, pairs[groups == group], queries, found)
            is_done |= is_wanted
            is_wanted = self._touching(_is_good(found[0]))
        return found, is_done

    def _optimise(
        self, group: int, pairs: np.ndarray, queries: Sequence[Sites], found: np.ndarray
    ) -> None:
        sizes = np.array([[len(queries[query].counts)] for query in pairs[:, 0]])
        for size in np.unique(
            padded := [batches.rounded(x, 1) for x in sizes[:, 0].tolist()]
        ).tolist():
            own = pairs[np.equal(padded, size)]
            for start in range(0, len(own), _PAIRS_AT_ONCE):
                rows, branches = own[start : start + _PAIRS_AT_ONCE].T
                columns = zip(*(queries[row] for row in rows), strict=True)
                sites = Sites(*(batches.stacked(x, size).T for x in columns))
                given = (
                    branches % self.group_size,
                    self.lengths[branches],
                    found[2, rows, branches],
                    sites,
                )
                spare = _PAIRS_AT_ONCE - len(rows)
                given = jax.tree.map(
                    lambda x, n=spare: np.pad(x, [(0, n)] + [(0, 0)] * (x.ndim - 1)), given
                )
                results = attachment.optimised(
                    self.reference, self.sides(group), np.array(len(rows)), *given
                )
                found[:, rows, branches] = np.asarray(results)[:, : len(rows)]

    def _touching(
        self, chosen: Bool[np.ndarray, "query branch"]
    ) -> Bool[np.ndarray, "query branch"]:
        nodes = np.pad(chosen, ((0, 0), (0, 1)))
        rows, branches = np.nonzero(chosen)
        nodes[rows, self.parents[branches]] = True
        return nodes[:, :-1] | nodes[:, self.parents]


def _is_good(gains: np.ndarray) -> np.ndarray:
    return gains > gains.max(axis=1, keepdims=True) - _MARGIN
