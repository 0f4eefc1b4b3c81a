"""The coalescent: each pair of lineages joins at rate 1 / population size."""

import abc

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from phylojax._models.constraints import CONSTRAINTS
from phylojax.bayes._arguments import checked, positive
from phylojax.bayes._priors.epochs import EASING, Times, Warp, epochs
from phylojax.bayes._priors.timetree import TimeTree
from phylojax.bayes._priors.tree_prior import AbstractTreePrior


class _AbstractCoalescent(AbstractTreePrior):
    @abc.abstractmethod
    def _history(self, heights: Times) -> tuple[Times, Times]:
        """The log of the size, and the integral of 1 / size from height 0."""

    def _log_density(self, heights: Float[Array, " node"]) -> Float[Array, ""]:
        """Summed by parts, each node counts by the change that it makes in the number of pairs."""
        splits = self._splits()
        order = jnp.argsort(jax.lax.stop_gradient(heights))
        above = (
            jnp.zeros_like(splits).at[order].set(-jnp.cumsum(splits[order]), unique_indices=True)
        )
        below = above + splits
        log_sizes, exposures = self._history(heights)
        waits = (below * (below - 1) - above * (above - 1)) / 2 * exposures
        # At absurd sizes the terms cancel. Their rounding error must not pass for a high density.
        waits += 16 * jnp.finfo(waits.dtype).eps * abs(waits)
        return -(jnp.maximum(splits, 0) * log_sizes + waits).sum()


class ConstantCoalescent(_AbstractCoalescent):
    """A population of constant size.

    Args:
        timetree: The tree whose heights it is for.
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
    """A population whose size at height h is `population_size * exp(-growth_rate * h)`.

    Args:
        timetree: The tree whose heights it is for.
        population_size: At the latest tip: the effective size times the generation time.
        growth_rate: Per unit of time. It is negative in a decline.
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
    """A population whose size changes at given heights (Gill et al. 2013).

    Args:
        timetree: The tree whose heights it is for.
        population_sizes: One for each epoch, the latest first.
        changes: The heights between the epochs, so one fewer.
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
