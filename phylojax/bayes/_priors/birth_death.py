"""Trees that grow by births, and are thinned by deaths and sampling."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from phylojax._util.errors import InputError, is_traced
from phylojax.bayes._arguments import SHARE, checked, positive
from phylojax.bayes._priors.epochs import EASING, Warp, epochs
from phylojax.bayes._priors.timetree import TimeTree
from phylojax.bayes._priors.tree_prior import AbstractTreePrior


class Yule(AbstractTreePrior):
    """Pure birth, given the number of tips, which are all of one time (Gernhard 2008).

    Args:
        timetree: The tree whose heights it is for.
        birth_rate: That of each lineage, per unit of time.
    """

    pytree_data_fields = ("birth_rate",)

    def __init__(self, timetree: TimeTree, birth_rate: ArrayLike) -> None:
        self.birth_rate = positive(birth_rate, "birth_rate")
        super().__init__(timetree)
        if timetree._has_past_tips:
            raise InputError(
                "The Yule prior is for tips of one time. For dated tips, choose birth-death or a "
                "coalescent."
            )

    def _log_density(self, heights: Float[Array, " node"]) -> Float[Array, ""]:
        births, rate = len(self.timetree.tree.names) - 1, self.birth_rate
        return births * jnp.log(rate) - rate * self.timetree.durations(heights).sum()


class BirthDeath(AbstractTreePrior):
    """Birth and death with sampling through time, and its skyline (Stadler et al. 2013).

    A sampled lineage is removed. Each of the first three numbers may be one for each epoch, the
    latest first.

    Args:
        timetree: The tree whose heights it is for.
        reproduction_number: The birth rate over the removal rate.
        removal_rate: The rate of death or sampling: in an epidemic, of becoming uninfectious.
        sampling_proportion: The share of the removals that are samples.
        changes: The heights between the epochs.
        present_sampling: The chance that a lineage alive at height 0 is sampled then. If it is
            above 0, the tips at height 0 were sampled so.
        origin: The height at which the process began with one lineage, which left some sample.
            Without it the process begins at the root, and both sides left samples.
        easing: The share of an epoch over which the sampler smooths each jump of the birth rate. It
            affects the speed of sampling, and not the density.
    """

    pytree_data_fields = (
        "reproduction_number",
        "removal_rate",
        "sampling_proportion",
        "_epochs",
        "present_sampling",
        "origin",
    )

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
        self.present_sampling = checked(present_sampling, "present_sampling", SHARE)
        self.origin = None if origin is None else positive(origin, "origin")
        super().__init__(timetree)
        if not is_traced(sampling_proportion) and not np.any(sampling_proportion):
            if timetree._has_past_tips:
                raise InputError("Tips from the past need a sampling_proportion above 0.")
            if not is_traced(present_sampling) and not present_sampling:
                raise InputError("Give a sampling_proportion or a present_sampling above 0.")

    def _log_density(self, heights: Float[Array, " node"]) -> Float[Array, ""]:
        """A branch gives the ratio of the flow at its ends, so each node counts by its splits."""
        tips, splits = len(self.timetree.tree.names), self._splits()
        top = heights[-1] if self.origin is None else self.origin
        log_flow, seen = self._flow(jnp.append(heights, top))
        epoch = self._epochs.at(heights)
        births = (self.reproduction_number * self.removal_rate)[epoch]
        sampling = (self.sampling_proportion * self.removal_rate)[epoch[:tips]]
        at_present = (heights[:tips] == 0) & (self.present_sampling > 0)
        total = jnp.log(jnp.where(at_present, self.present_sampling, sampling)).sum()
        total += (splits * log_flow[:-1] + jnp.maximum(splits, 0) * jnp.log(births)).sum()
        if self.origin is None:
            return total + log_flow[-1] - jnp.log(births[-1]) - 2 * jnp.log(seen[-1])
        return jnp.where(top >= heights[-1], total + log_flow[-1] - jnp.log(seen[-1]), -jnp.inf)

    def _warp(self) -> Warp | None:
        return self._epochs.warp(self.reproduction_number * self.removal_rate)

    def _flow(self, times: Array) -> tuple[Array, Array]:
        """The log-chance that a lineage runs unseen to 0, and the chance that it has a sample."""
        births = self.reproduction_number * self.removal_rate
        rates = births, births - self.removal_rate, self.sampling_proportion * self.removal_rate
        starts, epoch = self._epochs.starts, self._epochs.at(times)

        def cross(state: tuple[Array, Array], own: tuple[Array, ...]) -> tuple[tuple, tuple]:
            return _advance(*state, *own), state

        start = jnp.zeros_like(self.present_sampling), self.present_sampling
        widths = jnp.diff(starts, append=starts[-1:])
        states = jax.lax.scan(cross, start, (*rates, widths))[1]
        own = [x[epoch] for x in (*states, *rates)] + [times - starts[epoch]]
        return _advance(*own)


def _advance(
    log_flow: Array, seen: Array, birth: Array, growth: Array, sampling: Array, time: Array
) -> tuple[Array, Array]:
    """Solves `seen' = sampling + growth * seen - birth * seen**2`, further into the past.

    In this form, sums have terms of one sign, even where sampling is rare or growth is zero.
    """
    sampling = sampling + 1e-15 * birth  # or without growth the speed would be 0
    speed = jnp.sqrt(growth**2 + 4 * birth * sampling)
    decay, spent = jnp.exp(-speed * time), -jnp.expm1(-speed * time) / speed
    large = (speed + abs(growth)) / 2
    small = birth * sampling / large
    up, down = jnp.where(growth > 0, large, small), jnp.where(growth > 0, small, large)
    divisor = decay + spent * (birth * seen + down)
    later = (seen * (decay + spent * up) + sampling * spent) / divisor
    return log_flow - speed * time - 2 * jnp.log(divisor), later
