"""Chooses the promising branches for each query, and optimises the attachments on them."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Bool, Float

from phylojax._analysis.placement import attachment
from phylojax._analysis.placement.attachment import QuerySites, Reference
from phylojax.dp import _batches as batches

_FIRST = 3  # the branches with the best midpoint scores, which are always optimised
_MARGIN = 7.0  # in log-likelihood: beyond it a branch has under a thousandth of the best's weight
_NUMBERS_AT_ONCE = 2**26
_PAIRS_AT_ONCE = 64

Attachments = Float[np.ndarray, "3 query branch"]
Chosen = Bool[np.ndarray, "query branch"]


class Placer:
    """Places batches of queries. It holds the partials of as many branches as fit in memory."""

    def __init__(self, reference: Reference, thorough: bool) -> None:
        self.reference, self.thorough = reference, thorough
        self.parents, self.lengths = jax.device_get((reference.prepared.parents, reference.lengths))
        one = jax.eval_shape(lambda: attachment.sides_of(reference, np.zeros(1, np.int32))).above
        self.patterns = len(one)
        pieces = -(-len(self.parents) * one.size // _NUMBERS_AT_ONCE)
        self.piece_size = -(-len(self.parents) // pieces)
        self.sides = functools.lru_cache(1)(self._sides)
        per_query = self.patterns * len(reference.allowed)
        self.width = int(np.clip(_NUMBERS_AT_ONCE // 4 // per_query, 1, 1024))

    def _sides(self, piece: int) -> attachment.BranchPartials:
        branches = piece * self.piece_size + np.arange(self.piece_size, dtype=np.int32)
        return attachment.sides_of(self.reference, np.minimum(branches, len(self.parents) - 1))

    def __call__(self, queries: Sequence[QuerySites]) -> tuple[Attachments, Chosen]:
        """For each query and branch: the log-likelihood gain, and the distal and pendant lengths.

        The second result says which pairs were optimised.

        A midpoint can hide a good place near the end of a long branch. So the search spreads from
        each good branch to those that touch it, until no more are good.
        """
        width = min(self.width, 1 << (len(queries) - 1).bit_length())
        counts = np.zeros((self.patterns, len(self.reference.allowed), width))
        for k, sites in enumerate(queries):
            counts[sites.patterns, sites.symbols, k] = sites.counts
        tried = np.asarray(attachment.at_midpoints(self.reference, counts))[: len(queries)]
        gains, pendants = tried.max(axis=2), attachment.PENDANTS[tried.argmax(axis=2)]
        best = np.stack([gains, np.broadcast_to(self.lengths / 2, gains.shape), pendants])
        is_done, is_wanted = np.zeros(gains.shape, bool), _is_good(gains) | self.thorough
        np.put_along_axis(is_wanted, np.argsort(-gains, axis=1)[:, :_FIRST], True, axis=1)
        while (pairs := np.argwhere(is_wanted & ~is_done)).size:
            for piece in np.unique(pieces := pairs[:, 1] // self.piece_size).tolist():
                self._optimise(piece, pairs[pieces == piece], queries, best)
            is_done |= is_wanted
            is_wanted = self._touching(_is_good(best[0]))
        return best, is_done

    def _optimise(
        self, piece: int, pairs: np.ndarray, queries: Sequence[QuerySites], best: Attachments
    ) -> None:
        sizes = np.array([batches.rounded(len(queries[k].counts), 1) for k in pairs[:, 0]])
        for size in np.unique(sizes).tolist():
            alike = pairs[sizes == size]
            for start in range(0, len(alike), _PAIRS_AT_ONCE):
                rows, branches = alike[start : start + _PAIRS_AT_ONCE].T
                columns = zip(*(queries[row] for row in rows), strict=True)
                sites = QuerySites(*(batches.stacked(x, size).T for x in columns))
                places, pendants = branches % self.piece_size, best[2, rows, branches]
                given = jax.tree.map(_padded, (places, self.lengths[branches], pendants, sites))
                sides, count = self.sides(piece), np.array(len(rows))
                results = attachment.optimised(self.reference, sides, count, *given)
                best[:, rows, branches] = np.asarray(results)[:, : len(rows)]

    def _touching(self, chosen: Chosen) -> Chosen:
        nodes = np.pad(chosen, ((0, 0), (0, 1)))
        rows, branches = np.nonzero(chosen)
        nodes[rows, self.parents[branches]] = True
        return nodes[:, :-1] | nodes[:, self.parents]


def _padded(array: np.ndarray) -> np.ndarray:
    return np.pad(array, [(0, _PAIRS_AT_ONCE - len(array))] + [(0, 0)] * (array.ndim - 1))


def _is_good(gains: np.ndarray) -> np.ndarray:
    return gains > gains.max(axis=1, keepdims=True) - _MARGIN
