"""A starting tree from distances, by BIONJ (Gascuel 1997)."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from phylojax._likelihood.partition_data import Columns
from phylojax._trees.unrooted import UnrootedTree

_MOST_SATURATED = 0.95


def distances(groups: Sequence[Columns]) -> Float[np.ndarray, "tip tip"]:
    """Jukes-Cantor distances, over the sites where both tips have an unambiguous state."""
    tips = len(groups[0].patterns.symbols)
    shared, same, by_chance = np.zeros((3, tips, tips))
    for patterns, weights in groups:
        states = patterns.table.shape[1]

        def both(shows: np.ndarray, weights: np.ndarray = weights) -> np.ndarray:
            return (shows * weights[None].astype(np.float32)) @ shows.T.astype(np.float32)

        shared += (known := both(patterns.symbols < states))
        by_chance += known * (1 - 1 / states)
        same += sum(both(patterns.symbols == state) for state in range(states))
    has_any = shared > 0
    saturation = np.clip((shared - same) / np.where(has_any, by_chance, 1), 0, _MOST_SATURATED)
    corrected = -by_chance / np.where(has_any, shared, 1) * np.log1p(-saturation)
    return np.where(has_any, corrected, corrected.max()) * (1 - np.eye(tips))


def bionj(
    distances: Float[np.ndarray, "tip tip"],
) -> tuple[UnrootedTree, Float[np.ndarray, " edge"]]:
    tips = len(distances)
    unrooted, lengths = UnrootedTree(tips), np.zeros(2 * tips - 3)
    arrows, both = list(range(0, 2 * tips, 2)), np.stack([distances, distances])
    for count in range(tips, 3, -1):
        apart, variances = both[:, :count, :count]
        sums = apart.sum(axis=1) / (count - 2)
        criterion = apart - sums[:, None] - sums[None, :]
        np.fill_diagonal(criterion, np.inf)
        i, j = sorted(divmod(int(criterion.argmin()), count))
        pair_lengths = (apart[i, j] + (sums[i] - sums[j]) * np.array([1, -1])) / 2
        lean = (variances[j] - variances[i]).sum() / (2 * (count - 2) * variances[i, j] + 1e-300)
        share = np.clip(0.5 + lean, 0, 1)
        less = [
            [share * pair_lengths[0] + (1 - share) * pair_lengths[1]],
            [share * (1 - share) * variances[i, j]],
        ]
        both[:, i] = both[:, :, i] = share * both[:, i] + (1 - share) * both[:, j] - np.array(less)
        both[:, i, i] = 0
        lengths[[arrows[i] >> 1, arrows[j] >> 1]] = pair_lengths
        joined = 2 * (2 * tips - count)
        unrooted.link([(joined + 1, arrows[i], arrows[j])])
        both[:, j] = both[:, count - 1]  # the last takes the place that is free
        both[:, :, j] = both[:, :, count - 1]
        arrows[i], arrows[j] = joined, arrows[count - 1]
    unrooted.link([(arrows[0], arrows[1], arrows[2])])
    apart = both[0, :3, :3]
    lengths[[arrow >> 1 for arrow in arrows[:3]]] = apart.sum(axis=1) - apart.sum() / 4
    return unrooted, lengths
