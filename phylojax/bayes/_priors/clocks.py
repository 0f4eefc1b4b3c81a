"""Molecular clocks, which turn node heights into branch lengths in substitutions per site.

The functions are for numpyro programs, and the classes for `date`. To add a clock to `date`,
subclass `AbstractClock`. To give it a name there and on the command line, list it in `CLOCKS`.
"""

import abc
from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, ArrayLike, Float
from numpyro.distributions import Distribution, Exponential, LogNormal, Normal

from phylojax._models.constraints import CONSTRAINTS
from phylojax._trees import binary, fold
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect
from phylojax.bayes._arguments import checked, positive
from phylojax.bayes._priors.parameters import AbstractComponent, ParameterSampler, class_named
from phylojax.bayes._priors.timetree import TimeTree

Lengths = Float[Array, " branch"]


def strict_clock(timetree: TimeTree, heights: ArrayLike, rate: ArrayLike) -> Lengths:
    """Branch lengths under one `rate`, in substitutions per site and unit of time."""
    return _durations(timetree, heights) * positive(rate, "The rate")


def local_clock(timetree: TimeTree, heights: ArrayLike, rates: ArrayLike) -> Lengths:
    """Branch lengths under one of the `rates` for each mark, the unmarked branches' rate first."""
    durations, marks = _durations(timetree, heights), timetree.tree.marks
    if not marks.any():
        raise InputError(
            "A local clock needs marked branches: '$1' after a clade in Newick, tree.mark(taxa, "
            "clade=True) in Python, or --local-clade in a shell."
        )
    return durations * positive(rates, "The rates", int(marks.max()) + 1)[timetree.marks]


def lognormal_clock(
    timetree: TimeTree,
    heights: ArrayLike,
    rate: ArrayLike,
    spread: ArrayLike,
    *,
    name: str = "clock_deviates",
) -> Lengths:
    """Branch lengths under an independent lognormal rate on each branch (Drummond et al. 2006).

    Args:
        timetree: The time tree.
        heights: The height of each node of the time tree.
        rate: The mean rate, in substitutions per site and unit of time.
        spread: The standard deviation of the log rates.
        name: The name of the numpyro site at which a standard normal is sampled for each branch.
    """
    lengths, spread = strict_clock(timetree, heights, rate), _spread(spread)
    return lengths * jnp.exp(spread * _deviates(name, len(lengths)) - spread**2 / 2)


def autocorrelated_clock(
    timetree: TimeTree,
    heights: ArrayLike,
    rate: ArrayLike,
    spread: ArrayLike,
    *,
    name: str = "clock_deviates",
) -> Lengths:
    """Branch lengths under a rate in geometric Brownian motion (Kishino et al. 2001).

    A branch's rate is the mean of the rates at its two ends.

    Args:
        timetree: The time tree.
        heights: The height of each node of the time tree.
        rate: The rate at the root, in substitutions per site and unit of time.
        spread: The standard deviation that the log of the rate gains from the root to height 0.
        name: The name of the numpyro site at which a standard normal is sampled for each branch.
    """
    lengths, spread = strict_clock(timetree, heights, rate), _spread(spread)
    shares = timetree.durations(heights) / timetree._heights(heights)[-1]
    sizes = spread * jnp.sqrt(shares + 1e-300)  # a square root has no gradient at 0
    changes = sizes * _deviates(name, len(lengths)) - sizes**2 / 2
    if timetree._order is None:
        logs = binary.from_root(timetree.tree.parents, jnp.append(changes, 0), jnp.add, 0)
    else:
        logs = fold.downward(jnp.add, timetree._order, jnp.zeros_like(spread), changes)
    factors = jnp.exp(logs)
    return lengths * (factors[:-1] + factors[timetree.tree.parents]) / 2


def _durations(timetree: TimeTree, heights: ArrayLike) -> Lengths:
    expect(timetree, TimeTree, "TimeTree(tree, dates)")
    return timetree.durations(heights)


def _spread(spread: ArrayLike) -> Array:
    return checked(spread, "The spread", CONSTRAINTS["nonnegative"])


def _deviates(name: str, count: int) -> Float[Array, " count"]:
    """Standard normal numbers at a numpyro site, for a non-centred parameterisation."""
    prior = Normal().expand((count,)).to_event()
    return jnp.asarray(numpyro.sample(name, prior, infer={"by_branch": True}))


class AbstractClock(AbstractComponent, abc.ABC):
    """A clock for `date`. A subclass defines `lengths`, and `default_priors` for any parameters.

    Every clock also has the parameter `clock_rate`, which `date` samples for it.

    Attributes:
        name: The clock's name in the summary. By default, the name of its class.
        hidden: Sites to leave out of the summary and the log, such as those for single branches.
        is_strict: Whether all branches have one rate, so that the result needs no `branch_rates`.
        uses_marks: Whether the rates depend on the tree's marks. If not, marks bring a warning.
    """

    is_strict = False
    uses_marks = False

    @abc.abstractmethod
    def lengths(
        self, timetree: TimeTree, heights: Array, rate: Array, sample: ParameterSampler
    ) -> Lengths:
        """The branch lengths, in substitutions per site.

        Args:
            timetree: The time tree. If topologies are sampled, its `tree.parents` are traced.
            heights: The height of each node of the time tree.
            rate: The value of `clock_rate`.
            sample: `sample(name)` gives the value of one of the `default_priors`' parameters.
        """

    def labels(self, tree: Tree) -> dict[str, list[str]]:
        """For parameters that are vectors, the label of each entry in the summary and the log."""
        return {}


class StrictClock(AbstractClock):
    """The clock `"strict"`: one rate on all branches."""

    name, is_strict = "strict", True

    def lengths(
        self, timetree: TimeTree, heights: Array, rate: Array, sample: ParameterSampler
    ) -> Lengths:
        return strict_clock(timetree, heights, rate)


class _AbstractRelaxedClock(AbstractClock):
    hidden = ("clock_deviates",)

    def default_priors(self, root_height: float, clock_rate: float) -> Mapping[str, Distribution]:
        return {"clock_spread": Exponential(3.0)}

    def _spread(self, sample: ParameterSampler) -> Array:
        # The joint mode of a spread lies far above its likely values.
        return sample("clock_spread", "nonnegative", hold_at_start=True)


class LognormalClock(_AbstractRelaxedClock):
    """The clock `"lognormal"`: `lognormal_clock`, with the parameter `clock_spread`."""

    name = "lognormal"

    def lengths(
        self, timetree: TimeTree, heights: Array, rate: Array, sample: ParameterSampler
    ) -> Lengths:
        return lognormal_clock(timetree, heights, rate, self._spread(sample))


class AutocorrelatedClock(_AbstractRelaxedClock):
    """The clock `"autocorrelated"`: `autocorrelated_clock`, with the parameter `clock_spread`."""

    name = "autocorrelated"

    def lengths(
        self, timetree: TimeTree, heights: Array, rate: Array, sample: ParameterSampler
    ) -> Lengths:
        return autocorrelated_clock(timetree, heights, rate, self._spread(sample))


class LocalClock(AbstractClock):
    """The clock `"local"`: on the branches of each mark, one of `clock_factors` scales the rate."""

    name, uses_marks = "local", True

    def default_priors(self, root_height: float, clock_rate: float) -> Mapping[str, Distribution]:
        return {"clock_factors": LogNormal(0.0, 1.0)}

    def lengths(
        self, timetree: TimeTree, heights: Array, rate: Array, sample: ParameterSampler
    ) -> Lengths:
        factors = sample("clock_factors", "positive", (int(timetree.tree.marks.max()),))
        return local_clock(timetree, heights, rate * jnp.append(np.ones(1), factors))

    def labels(self, tree: Tree) -> dict[str, list[str]]:
        return {"clock_factors": [str(mark + 1) for mark in range(tree.marks.max())]}


CLOCKS: list[type[AbstractClock]] = [StrictClock, LognormalClock, AutocorrelatedClock, LocalClock]


def as_clock(given: str | AbstractClock) -> AbstractClock:
    return given if isinstance(given, AbstractClock) else class_named(given, CLOCKS, "clock")()
