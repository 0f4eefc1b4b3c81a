"""The Yule and birth-death distributions of node heights, with and without fossils."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from phylojax._models.constraints import CONSTRAINTS
from phylojax._util.errors import InputError, is_traced
from phylojax.bayes._arguments import SHARE, checked, positive
from phylojax.bayes._priors.epochs import EASING, Epochs, Warp, epochs
from phylojax.bayes._priors.node_heights import AbstractHeightDistribution
from phylojax.bayes._priors.timetree import TimeTree


class Yule(AbstractHeightDistribution):
    """The pure-birth process, given the number of tips, which all have one date (Gernhard 2008).

    Args:
        timetree: The time tree whose node heights are distributed.
        birth_rate: The rate at which each lineage splits, per unit of time.
    """

    pytree_data_fields = ("birth_rate",)

    def __init__(self, timetree: TimeTree, birth_rate: ArrayLike) -> None:
        self.birth_rate = positive(birth_rate, "birth_rate")
        super().__init__(timetree)
        if timetree.has_past_tips:
            raise InputError(
                "The Yule prior is for tips of one time. For dated tips, choose birth-death or a "
                "coalescent."
            )

    def _log_density(self, heights: Float[Array, " node"]) -> Float[Array, ""]:
        births, rate = len(self.timetree.tree.names) - 1, self.birth_rate
        return births * jnp.log(rate) - rate * self.timetree.durations(heights).sum()

    def _terms(self, times: Array) -> tuple[Array, Array]:
        return -self.birth_rate * times, jnp.zeros_like(times)


class _AbstractBirthDeath(AbstractHeightDistribution):
    pytree_data_fields: tuple[str, ...] = ("_epochs", "present_sampling", "origin")
    _epochs: Epochs

    def __init__(
        self, timetree: TimeTree, present_sampling: Any, origin: Any, sampling: Any, name: str
    ) -> None:
        self.present_sampling = checked(present_sampling, "present_sampling", SHARE)
        self.origin = None if origin is None else positive(origin, "origin")
        super().__init__(timetree)
        if not is_traced(sampling) and not np.any(sampling):
            if timetree.has_past_tips:
                raise InputError(f"Tips from the past need a {name} above 0.")
            if not is_traced(present_sampling) and not present_sampling:
                raise InputError(f"Give a {name} or a present_sampling above 0.")

    @property
    @abc.abstractmethod
    def _rates(self) -> tuple[Array, Array, Array]:
        """By epoch: that of birth; that of birth less those of death and sampling; and sampling."""

    def _of_survivors(self, heights: Array, seen: Array, births: Array, at_present: Array) -> Any:
        """The log of the factor on the density if sampling does not remove a lineage."""
        return 0

    def _log_density(self, heights: Float[Array, " node"]) -> Float[Array, ""]:
        """A branch adds the difference in log flow between its ends, so the sum is over nodes."""
        tips, added = len(self.timetree.tree.names), self._added_lineages()
        top = heights[-1] if self.origin is None else self.origin
        log_flow, seen = self._flow(jnp.append(heights, top))
        epoch = self._epochs.at(heights)
        births, sampling = self._rates[0][epoch], self._rates[2][epoch[:tips]]
        at_present = (heights[:tips] == 0) & (self.present_sampling > 0)
        total = jnp.log(jnp.where(at_present, self.present_sampling, sampling)).sum()
        total += self._of_survivors(heights, seen[:tips], births, at_present)
        total += (added * log_flow[:-1] + jnp.maximum(added, 0) * jnp.log(births)).sum()
        if self.origin is None:
            return total + log_flow[-1] - jnp.log(births[-1]) - 2 * jnp.log(seen[-1])
        return jnp.where(top >= heights[-1], total + log_flow[-1] - jnp.log(seen[-1]), -jnp.inf)

    def _terms(self, times: Array) -> tuple[Array, Array]:
        births = self._rates[0][self._epochs.at(times)]
        return self._flow(times)[0] + jnp.log(births), jnp.zeros_like(times)

    def _warp(self) -> Warp | None:
        return self._epochs.warp(self._rates[0])

    def _flow(self, times: Array) -> tuple[Array, Array]:
        """For a lineage at each time, two probabilities: that it reaches height 0 with no
        observed event (the flow, as a log), and that it leaves a sample (`seen`).
        """
        rates, starts, epoch = self._rates, self._epochs.starts, self._epochs.at(times)

        def cross(state: tuple[Array, Array], span: tuple[Array, ...]) -> tuple[tuple, tuple]:
            return _advance(*state, *span), state

        start = jnp.zeros_like(self.present_sampling), self.present_sampling
        widths = jnp.diff(starts, append=starts[-1:])
        states = jax.lax.scan(cross, start, (*rates, widths))[1]
        in_epoch = [x[epoch] for x in (*states, *rates)] + [times - starts[epoch]]
        return _advance(*in_epoch)


class BirthDeath(_AbstractBirthDeath):
    """The birth-death process with serial sampling, and its skyline (Stadler et al. 2013).

    A sampled lineage is removed. The reproduction number, the removal rate and the sampling
    proportion are each one number, or one for each epoch, the latest first.

    Args:
        timetree: The time tree whose node heights are distributed.
        reproduction_number: The birth rate over the removal rate.
        removal_rate: The rate of death or sampling, per unit of time. In an epidemic, it is the
            rate of becoming uninfectious.
        sampling_proportion: The proportion of the removals that are samples.
        changes: The heights at which the epochs meet, in increasing order. By default, none.
        present_sampling: The probability that a lineage alive at height 0 is sampled then. If it
            is above 0, all tips at height 0 count as such samples.
        origin: The height at which the process began with one lineage, which left some sample.
            By default the process begins at the root, and both sides left samples.
        easing: The share of an epoch over which the sampler smooths each jump of the birth rate. It
            affects the speed of sampling, and not the density.
    """

    pytree_data_fields = ("reproduction_number", "removal_rate", "sampling_proportion")

    def __init__(
        self,
        timetree: TimeTree,
        reproduction_number: ArrayLike,
        removal_rate: ArrayLike,
        sampling_proportion: ArrayLike = 0.0,
        *,
        changes: ArrayLike | tuple[()] = (),
        present_sampling: ArrayLike = 0.0,
        origin: ArrayLike | None = None,
        easing: float = EASING,
    ) -> None:
        self._epochs = epochs(changes, easing)
        count = len(self._epochs.changes) + 1
        self.reproduction_number = positive(reproduction_number, "reproduction_number", count)
        self.removal_rate = positive(removal_rate, "removal_rate", count)
        self.sampling_proportion = checked(sampling_proportion, "sampling_proportion", SHARE, count)
        super().__init__(
            timetree, present_sampling, origin, sampling_proportion, "sampling_proportion"
        )

    @property
    def _rates(self) -> tuple[Array, Array, Array]:
        births = self.reproduction_number * self.removal_rate
        return births, births - self.removal_rate, self.sampling_proportion * self.removal_rate


class FossilisedBirthDeath(_AbstractBirthDeath):
    """The fossilised birth-death process (Heath et al. 2014; Gavryushkina et al. 2014).

    A lineage lives on after it leaves a fossil. A tip at its parent's height is a sampled ancestor,
    and `mcmc` samples which tips are. Each rate is one number, or one for each epoch, the latest
    first.

    Args:
        timetree: The time tree whose node heights are distributed.
        birth_rate: The rate at which each lineage splits, per unit of time.
        death_rate: The rate at which each lineage dies out.
        fossil_rate: The rate at which each lineage leaves a fossil that is in the tree.
        changes: The heights at which the epochs meet, in increasing order. By default, none.
        present_sampling: The probability that a lineage alive at height 0 is in the tree. If it is
            above 0, all tips at height 0 count as living. The default is 1.
        origin: The height at which the process began with one lineage, which left some sample.
            By default the process begins with a split at the root, and both sides left samples.
        easing: The share of an epoch over which the sampler smooths each jump of the birth rate. It
            affects the speed of sampling, and not the density.
    """

    pytree_data_fields = ("birth_rate", "death_rate", "fossil_rate")
    has_sampled_ancestors = True

    def __init__(
        self,
        timetree: TimeTree,
        birth_rate: ArrayLike,
        death_rate: ArrayLike,
        fossil_rate: ArrayLike,
        *,
        changes: ArrayLike | tuple[()] = (),
        present_sampling: ArrayLike = 1.0,
        origin: ArrayLike | None = None,
        easing: float = EASING,
    ) -> None:
        self._epochs = epochs(changes, easing)
        count, nonnegative = len(self._epochs.changes) + 1, CONSTRAINTS["nonnegative"]
        self.birth_rate = positive(birth_rate, "birth_rate", count)
        self.death_rate = checked(death_rate, "death_rate", nonnegative, count)
        self.fossil_rate = checked(fossil_rate, "fossil_rate", nonnegative, count)
        super().__init__(timetree, present_sampling, origin, fossil_rate, "fossil_rate")

    @property
    def _rates(self) -> tuple[Array, Array, Array]:
        growth = self.birth_rate - self.death_rate - self.fossil_rate
        return self.birth_rate, growth, self.fossil_rate

    def _of_survivors(self, heights: Array, seen: Array, births: Array, at_present: Array) -> Array:
        """A fossil tip left no later sample. Each split has two orders; an ancestor has none."""
        parents = self.timetree.tree.parents[: len(seen)]
        is_ancestor = self.timetree.sampled_ancestors(heights)
        unseen = jnp.log1p(-jnp.where(at_present | is_ancestor, 0, seen))
        total = jnp.where(is_ancestor, -jnp.log(2 * births[parents]), unseen).sum()
        total += (len(seen) - 1) * np.log(2)
        lacks_split = (is_ancestor & (parents == len(heights) - 1)).any() & (self.origin is None)
        return jnp.where(lacks_split, -jnp.inf, total)


def _advance(
    log_flow: Array, seen: Array, birth: Array, growth: Array, sampling: Array, time: Array
) -> tuple[Array, Array]:
    """Solve `seen' = sampling + growth * seen - birth * seen**2`, further into the past.

    In this form, sums have terms of one sign, even where sampling is rare or growth is zero.
    """
    sampling = sampling + 1e-15 * birth  # keeps the speed above 0 when growth is 0
    speed = jnp.sqrt(growth**2 + 4 * birth * sampling)
    decay, spent = jnp.exp(-speed * time), -jnp.expm1(-speed * time) / speed
    large = (speed + abs(growth)) / 2
    small = birth * sampling / large
    up, down = jnp.where(growth > 0, large, small), jnp.where(growth > 0, small, large)
    divisor = decay + spent * (birth * seen + down)
    later = (seen * (decay + spent * up) + sampling * spent) / divisor
    return log_flow - speed * time - 2 * jnp.log(divisor), later
