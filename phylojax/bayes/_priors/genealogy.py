"""Dated trees drawn from the coalescent."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from phylojax._search.search import checked_seed
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, check_names, listing
from phylojax.bayes._arguments import positive
from phylojax.bayes._priors.epochs import epochs
from phylojax.bayes._priors.tip_dates import Dates, spans_of


class Genealogy(NamedTuple):
    """A simulated tree in time.

    Attributes:
        tree: It is rooted, and its lengths are in units of time.
        dates: That of each of its nodes. The root is the last.
    """

    tree: Tree
    dates: Float[np.ndarray, " node"]


def simulate_coalescent(
    dates: Dates, population_sizes: ArrayLike, changes: ArrayLike = (), *, seed: int
) -> Genealogy:
    """Draw a topology and its dates: each pair of lineages joins at rate 1 / population size.

    Args:
        dates: The exact date of each tip, by name.
        population_sizes: The effective size times the generation time. With `changes`, one for each
            epoch, the latest first.
        changes: Where the epochs meet, in time before the latest tip, as for `Skygrid`.
        seed: The same seed gives the same tree.
    """
    if not hasattr(dates, "items") or len(dates) < 2:
        raise InputError(f"Give the dates of two or more tips, by name, not {dates!r:.60}.")
    check_names(names := list(dict(dates.items())))
    first, last = spans_of(dates, names).T
    if vague := [name for name, is_vague in zip(names, first < last, strict=True) if is_vague]:
        raise InputError(
            f"A simulation needs exact dates, but these tips lack one: {listing(vague)}."
        )
    ends = np.append(np.asarray(epochs(changes, 0).changes), np.inf)
    if np.size(population_sizes) > len(ends) == 1:
        raise InputError("Several population_sizes need changes: the heights between their epochs.")
    sizes = np.asarray(positive(population_sizes, "population_sizes", len(ends)))
    rng, heights = np.random.default_rng(checked_seed(seed)), list(last.max() - last)

    parents = np.zeros(2 * len(names) - 2, int)
    waiting, lineages = list(np.argsort(last, kind="stable")), list[int]()
    now, epoch = 0.0, 0
    while waiting or len(lineages) > 1:
        pairs = len(lineages) * (len(lineages) - 1) / 2
        joining = now + rng.exponential(sizes[epoch] / pairs) if pairs else np.inf
        sampling = heights[waiting[-1]] if waiting else np.inf
        now = min(joining, sampling, ends[epoch])  # a wait has no memory, so it may be drawn anew
        if now == sampling:
            lineages.append(waiting.pop())
        elif now == joining:
            for _ in range(2):
                parents[lineages.pop(rng.integers(len(lineages)))] = len(heights)
            lineages.append(len(heights))
            heights.append(now)
        else:
            epoch += 1
    ages = np.array(heights)
    tree = Tree(names, parents, ages[parents] - ages[:-1], rooted=True)
    return Genealogy(tree, np.append(last, last.max() - ages[len(names) :]))
