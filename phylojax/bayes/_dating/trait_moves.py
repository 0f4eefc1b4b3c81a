"""The expected number of a trait's changes between each pair of states, through time."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from phylojax._util.tables import Tabular

Vectors = Float[np.ndarray, "branch state"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TraitMoves(Tabular):
    """The posterior mean of the number of changes of a trait, by period, origin and destination.

    Attributes:
        states: The trait's states.
        dates: The ends of the periods, in increasing order. The first is the root's earliest date.
        counts: The changes as `[period, from, to]`.
    """

    states: tuple[str, ...]
    dates: Float[np.ndarray, " end"]
    counts: Float[np.ndarray, "period state state"]

    def _columns(self) -> dict[str, Any]:
        period, origin, goal = np.nonzero(np.ones_like(self.counts) - np.eye(len(self.states)))
        ends = {"start": self.dates[period], "end": self.dates[period + 1]}
        states = {"from": [self.states[k] for k in origin], "to": [self.states[k] for k in goal]}
        return ends | states | {"moves": self.counts[period, origin, goal]}

    def __repr__(self) -> str:
        return f"TraitMoves({len(self.states)} states, {self.counts.sum():.1f} moves)"


class Lineages(NamedTuple):
    """One class of the trait on one tree. At any point, the vectors multiply to a posterior."""

    tops: Float[np.ndarray, " branch"]  # heights
    bottoms: Float[np.ndarray, " branch"]
    above: Vectors  # at the tops
    below: Vectors  # at the bottoms
    rates: Float[np.ndarray, "epoch state state"]  # per unit of time, with zero diagonals
    edges: Float[np.ndarray, " change"]  # the heights between the epochs


def expected_moves(
    lineages: Lineages, cuts: Float[np.ndarray, " cut"]
) -> Float[np.ndarray, "period state state"]:
    """The changes below the first of these heights, between each two, and above the last."""
    tops, bottoms, above, below, rates, edges = lineages
    above, below, slices = above.copy(), below.copy(), []
    for high, low in itertools.pairwise([np.inf, *np.union1d(cuts, edges)[::-1], 0]):
        times = np.minimum(tops, high) - np.maximum(bottoms, low)
        rows, epoch = np.flatnonzero(times > 0), np.searchsorted(edges, low, "right")
        stretch = _Stretch(rates[epoch], times[rows])
        slices.append((np.searchsorted(cuts, low, "right"), rows, stretch, above[rows]))
        above[rows] = stretch.downward(above[rows])
    counts = np.zeros((len(cuts) + 1, *rates.shape[1:]))
    for period, rows, stretch, at_top in reversed(slices):
        moves, below[rows] = stretch.upward(at_top, below[rows])
        counts[period] += moves
    return counts


class _Stretch:
    """Branches within one epoch, by uniformisation: a Poisson number of jumps by one matrix."""

    def __init__(self, rates: np.ndarray, times: np.ndarray) -> None:
        exits = rates.sum(axis=1)
        speed = exits.max() or 1
        self._moving, means = rates / speed, speed * times
        self._jump, most = self._moving + np.diag(1 - exits / speed), means.max(initial=0)
        counts = np.arange(int(most + 6 * most**0.5) + 12)[:, None]
        logs = special.xlogy(counts, means) - means - special.gammaln(counts + 1)
        self._weights = np.exp(logs)[:, :, None]

    def _powers(self, above: Vectors) -> np.ndarray:
        steps = itertools.repeat(self._jump, len(self._weights) - 1)
        return np.array(list(itertools.accumulate(steps, np.matmul, initial=above)))

    def downward(self, above: Vectors) -> Vectors:
        return (self._weights * self._powers(above)).sum(axis=0)

    def upward(self, above: Vectors, below: Vectors) -> tuple[np.ndarray, Vectors]:
        """The expected changes, and the vectors from below at the top."""
        after, pairs = np.zeros_like(below), np.zeros_like(self._jump)
        for before, weights in zip(self._powers(above)[::-1], self._weights[::-1], strict=True):
            pairs += before.T @ after
            after = weights * below + after @ self._jump.T
        return pairs * self._moving, after
