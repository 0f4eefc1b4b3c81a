"""The coalescent, in which each pair of lineages joins at rate 1 / population size."""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
from jaxtyping import Array, ArrayLike, Float

from phylojax._models.constraints import CONSTRAINTS
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, check_names, checked_seed, listing
from phylojax._util.jit import packed_argsort
from phylojax.bayes._arguments import checked, positive
from phylojax.bayes._priors.epochs import EASING, Times, Warp, epochs
from phylojax.bayes._priors.node_heights import AbstractHeightDistribution
from phylojax.bayes._priors.timetree import TimeTree
from phylojax.bayes._priors.tip_dates import Dates, spans_of


def _ascending(heights: Float[Array, " node"]) -> Array:
    """`argsort` of heights that are not negative, by all but their last bits.

    Only heights that agree to about ten digits can swap, and the density is continuous there.
    """
    if heights.dtype != np.float64:
        return jnp.argsort(heights)
    return packed_argsort(heights.view(np.int64) >> len(heights).bit_length())


class _AbstractCoalescent(AbstractHeightDistribution):
    @abc.abstractmethod
    def _history(self, heights: Times) -> tuple[Times, Times]:
        """At each height, the log of the population size and the integral of 1 / size from 0."""

    def _terms(self, times: Times) -> tuple[Times, Times]:
        log_sizes, exposures = self._history(times)
        return -log_sizes, exposures

    def _log_density(self, heights: Float[Array, " node"]) -> Float[Array, ""]:
        """After summation by parts, a node's weight is its change to the number of pairs."""
        added = self._added_lineages()
        order = _ascending(jax.lax.stop_gradient(heights))
        above = jnp.zeros_like(added).at[order].set(-jnp.cumsum(added[order]), unique_indices=True)
        below = above + added
        log_sizes, exposures = self._history(heights)
        waits = (below * (below - 1) - above * (above - 1)) / 2 * exposures
        # At absurd sizes the terms cancel. Their rounding error must not pass for a high density.
        waits += 16 * jnp.finfo(waits.dtype).eps * abs(waits)
        return -(jnp.maximum(added, 0) * log_sizes + waits).sum()


class ConstantCoalescent(_AbstractCoalescent):
    """The coalescent in a population of constant size.

    Args:
        timetree: The time tree whose node heights are distributed.
        population_size: The effective size times the generation time.
    """

    pytree_data_fields = ("population_size",)

    def __init__(self, timetree: TimeTree, population_size: ArrayLike) -> None:
        self.population_size = positive(population_size, "population_size")
        super().__init__(timetree)

    def _history(self, heights: Times) -> tuple[Times, Times]:
        size = self.population_size
        return jnp.full_like(heights, jnp.log(size)), heights * (1 / size)


class ExponentialCoalescent(_AbstractCoalescent):
    """The coalescent with the size `population_size * exp(-growth_rate * h)` at height h.

    Args:
        timetree: The time tree whose node heights are distributed.
        population_size: The effective size times the generation time, at the latest tip.
        growth_rate: The rate of growth, per unit of time. It is negative in a decline.
    """

    pytree_data_fields = ("population_size", "growth_rate")

    def __init__(
        self, timetree: TimeTree, population_size: ArrayLike, growth_rate: ArrayLike
    ) -> None:
        self.population_size = positive(population_size, "population_size")
        self.growth_rate = checked(growth_rate, "growth_rate", CONSTRAINTS["real"])
        super().__init__(timetree)

    def _history(self, heights: Times) -> tuple[Times, Times]:
        x = self.growth_rate * heights
        small = abs(x) < 1e-5
        safe = jnp.where(small, 1, x)
        stretch = jnp.where(small, 1 + x / 2 + x * x / 6, jnp.expm1(safe) / safe)
        return jnp.log(self.population_size) - x, heights * stretch / self.population_size


class Skygrid(_AbstractCoalescent):
    """The coalescent in a population whose size changes at given heights (Gill et al. 2013).

    Args:
        timetree: The time tree whose node heights are distributed.
        population_sizes: The effective size times the generation time, for each epoch, the latest
            first.
        changes: The heights at which the epochs meet, in increasing order.
        easing: The share of an epoch over which the sampler smooths each jump of the size. It
            affects the speed of sampling, and not the density.
    """

    pytree_data_fields = ("population_sizes", "_epochs")

    def __init__(
        self,
        timetree: TimeTree,
        population_sizes: ArrayLike,
        changes: ArrayLike,
        *,
        easing: float = EASING,
    ) -> None:
        self._epochs = epochs(changes, easing)
        count = len(self._epochs.changes) + 1
        self.population_sizes = positive(population_sizes, "population_sizes", count)
        super().__init__(timetree)

    def _history(self, heights: Times) -> tuple[Times, Times]:
        sizes, epoch = self.population_sizes, self._epochs.at(heights)
        return jnp.log(sizes)[epoch], self._epochs.integral(1 / sizes, heights)

    def _warp(self) -> Warp | None:
        return self._epochs.warp(1 / self.population_sizes)


class Genealogy(NamedTuple):
    """A simulated time tree.

    Attributes:
        tree: The rooted tree, with branch lengths in units of time.
        dates: The date of each node. The root is the last.
    """

    tree: Tree
    dates: Float[np.ndarray, " node"]


def simulate_coalescent(
    dates: Dates, population_sizes: npt.ArrayLike, changes: npt.ArrayLike = (), *, seed: int
) -> Genealogy:
    """Simulate a topology and the dates of its nodes under the coalescent.

    Args:
        dates: The exact date of each tip, by name.
        population_sizes: The effective size times the generation time. With `changes`, one for each
            epoch, the latest first.
        changes: The times before the latest tip at which the epochs meet. By default, none.
        seed: The random seed. The same seed gives the same tree.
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
