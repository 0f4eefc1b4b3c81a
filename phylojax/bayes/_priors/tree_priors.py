"""The tree priors of `date`: each is a distribution of node heights, with its parameters' priors.

To add one, subclass `AbstractTreePrior`. To give it a name in `date` and on the command line, list
it in `TREE_PRIORS`. The densities themselves are in `coalescent.py` and `birth_death.py`.
"""

import abc
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpy.typing as npt
import numpyro
from numpyro.distributions import Distribution, Exponential, LogNormal, Normal, Uniform

from phylojax._util.errors import InputError, within_limits
from phylojax.bayes._arguments import SHARE, positive
from phylojax.bayes._priors.birth_death import BirthDeath, FossilisedBirthDeath, Yule
from phylojax.bayes._priors.coalescent import ConstantCoalescent, ExponentialCoalescent, Skygrid
from phylojax.bayes._priors.epochs import EASING, check_easing
from phylojax.bayes._priors.parameters import AbstractComponent, ParameterSampler, class_named
from phylojax.bayes._priors.timetree import TimeTree

_SHARE_ABOVE_0 = SHARE._replace(
    description="above 0 and at most 1", holds=lambda x: (x > 0) & (x <= 1)
)


class HistorySource(NamedTuple):
    """The sites from which `Dating.history` is computed. It is saved with the run.

    Attributes:
        site: The site with the quantity: one positive number for each epoch, the latest first.
        name: What the quantity is, as `History.name`.
        growth_rate: The site with its exponential growth rate, if it has no epochs and grows.
    """

    site: str
    name: str = "population_size"
    growth_rate: str | None = None


class AbstractTreePrior(AbstractComponent, abc.ABC):
    """A tree prior for `date`. A subclass defines `distribution` and `default_priors`.

    Attributes:
        name: The prior's name in the summary. By default, the name of its class.
        hidden: Sites to leave out of the summary and the log.
        history: The sites that give the result's `history`. By default it has none.
        models_sampling: Whether the tips' dates are part of the process. If so, no tip is earlier
            than the earliest known date.
        has_sampled_ancestors: Whether its distribution lets tips be ancestors of other tips. If so,
            even a fixed topology is sampled by `mcmc`.
    """

    history: HistorySource | None = None
    models_sampling = False
    has_sampled_ancestors = False

    def changes(self, timetree: TimeTree, root_height: float) -> npt.ArrayLike:
        """The heights at which the epochs meet, given a guess at the root's. By default, none."""
        return ()

    @abc.abstractmethod
    def distribution(
        self, timetree: TimeTree, changes: np.ndarray, sample: ParameterSampler
    ) -> Distribution:
        """The distribution of the node heights, such as a `Skygrid` or a `HeightDistribution`.

        Args:
            timetree: The time tree. If topologies are sampled, its `tree.parents` are traced.
            changes: The heights that the method `changes` gave.
            sample: `sample(name)` gives the value of one of the `default_priors`' parameters.
        """


class ConstantPrior(AbstractTreePrior):
    """The tree prior `"constant"`: `ConstantCoalescent`, with the parameter `population_size`."""

    name, history = "constant", HistorySource("population_size")

    def default_priors(self, root_height: float, clock_rate: float) -> Mapping[str, Distribution]:
        return _size_prior(root_height)

    def distribution(
        self, timetree: TimeTree, changes: np.ndarray, sample: ParameterSampler
    ) -> Distribution:
        return ConstantCoalescent(timetree, sample("population_size", "positive"))


class ExponentialPrior(AbstractTreePrior):
    """The tree prior `"exponential"`: `ExponentialCoalescent`, with its two parameters."""

    name, history = "exponential", HistorySource("population_size", growth_rate="growth_rate")

    def default_priors(self, root_height: float, clock_rate: float) -> Mapping[str, Distribution]:
        return _size_prior(root_height) | {"growth_rate": Normal(0.0, 10 / root_height)}

    def distribution(
        self, timetree: TimeTree, changes: np.ndarray, sample: ParameterSampler
    ) -> Distribution:
        size = sample("population_size", "positive")
        return ExponentialCoalescent(timetree, size, sample("growth_rate"))


@dataclasses.dataclass(frozen=True)
class SkygridPrior(AbstractTreePrior):
    """The tree prior `"skygrid"`: a `Skygrid` whose log sizes follow a Gaussian random walk.

    Args:
        epochs: The number of epochs, all but the oldest of one length; or the ages between them.
        cutoff: The height at which the oldest epoch begins. By default, a guess at the root's.
        easing: The share of an epoch over which the sampler smooths each jump of the size.
    """

    epochs: int | Sequence[float] = 10
    cutoff: float | None = None
    easing: float = EASING

    name, history, hidden = "skygrid", HistorySource("population_sizes"), ("population_deviates",)

    def default_priors(self, root_height: float, clock_rate: float) -> Mapping[str, Distribution]:
        return _size_prior(root_height) | {"population_step": Exponential(2.0)}

    def changes(self, timetree: TimeTree, root_height: float) -> npt.ArrayLike:
        return _changes(self.epochs, self.cutoff, root_height)

    def distribution(
        self, timetree: TimeTree, changes: np.ndarray, sample: ParameterSampler
    ) -> Distribution:
        size = sample("population_size", "positive")
        step_size = sample("population_step", "nonnegative", hold_at_start=True)
        # The steps are sampled in units of about their posterior's width, whether that is set by
        # `step_size` or by the coalescences in two epochs. Either extreme alone makes a funnel.
        width = jnp.sqrt(1 + step_size**2 * len(timetree.tree.names) / (2 * len(changes) + 2))
        steps = numpyro.sample(
            "population_deviates", Normal(0, width).expand([len(changes)]).to_event()
        )
        walk = step_size / width * jnp.append(np.zeros(1), jnp.cumsum(jnp.asarray(steps)))
        sizes = numpyro.deterministic("population_sizes", size * jnp.exp(walk - walk.mean()))
        return Skygrid(timetree, sizes, changes, easing=self.easing)


class YulePrior(AbstractTreePrior):
    """The tree prior `"yule"`: `Yule`, with the parameter `birth_rate`."""

    name = "yule"

    def default_priors(self, root_height: float, clock_rate: float) -> Mapping[str, Distribution]:
        return {"birth_rate": LogNormal(np.log(3 / root_height), 2.0)}

    def distribution(
        self, timetree: TimeTree, changes: np.ndarray, sample: ParameterSampler
    ) -> Distribution:
        return Yule(timetree, sample("birth_rate", "positive"))


class BirthDeathPrior(AbstractTreePrior):
    """The tree prior `"birth-death"`: `BirthDeath` from the root, with constant rates."""

    name, history = "birth-death", HistorySource("reproduction_number", "reproduction_number")
    models_sampling, easing = True, EASING

    def default_priors(self, root_height: float, clock_rate: float) -> Mapping[str, Distribution]:
        return {
            "reproduction_number": LogNormal(0.0, 1.0),
            "removal_rate": LogNormal(np.log(10 / root_height), 1.5),
            "sampling_proportion": Uniform(0.0, 1.0),
            "present_sampling": Uniform(0.0, 1.0),
        }

    def distribution(
        self, timetree: TimeTree, changes: np.ndarray, sample: ParameterSampler
    ) -> Distribution:
        make = functools.partial(BirthDeath, timetree, changes=changes, easing=self.easing)
        shape = (len(changes) + 1,) if len(changes) else ()
        rates = sample("reproduction_number", "positive", shape), sample("removal_rate", "positive")
        proportion = sample("sampling_proportion", _SHARE_ABOVE_0)
        if not timetree.has_past_tips:
            if "present_sampling" in sample.given:
                raise InputError(
                    "All tips are of one time, so the share of living lineages in the tree is "
                    "sampling_proportion. Give that the prior of present_sampling."
                )
            return make(*rates, present_sampling=proportion)
        living = _present_sampling(timetree, sample)
        # Without this, the lack of samples before sampling began would count as evidence.
        has_samples = np.append(0, changes) <= timetree.tip_bounds.max()
        return make(*rates, proportion * has_samples, present_sampling=living)


@dataclasses.dataclass(frozen=True)
class BirthDeathSkylinePrior(BirthDeathPrior):
    """The tree prior `"birth-death-skyline"`: each epoch has its own reproduction number.

    Args:
        epochs: The number of epochs, all but the oldest of one length; or the ages between them.
        cutoff: The height at which the oldest epoch begins. By default, 1.05 times the age of the
            oldest tip, or if all tips have one date, a guess at the root's height.
        easing: The share of an epoch over which the sampler smooths each jump of the birth rate.
    """

    epochs: int | Sequence[float] = 5
    cutoff: float | None = None
    easing: float = EASING

    name = "birth-death-skyline"

    def changes(self, timetree: TimeTree, root_height: float) -> npt.ArrayLike:
        return _changes(self.epochs, self.cutoff, 1.05 * timetree.tip_bounds.max() or root_height)


@dataclasses.dataclass(frozen=True)
class FossilisedBirthDeathPrior(AbstractTreePrior):
    """The tree prior `"fossilised-birth-death"`: `FossilisedBirthDeath` from the root.

    As in MrBayes and BEAST 2, each epoch has a `diversification_rate` (birth less death), a
    `turnover` (death over birth) and a `fossil_proportion` (fossils over fossils and deaths).

    Args:
        epochs: The number of epochs, or the ages at which they meet. By default there is one.
        cutoff: With a number of epochs, the height at which the oldest begins. By default, 1.05
            times the age of the oldest tip.
        easing: The share of an epoch over which the sampler smooths each jump of the birth rate.
    """

    epochs: int | Sequence[float] = ()
    cutoff: float | None = None
    easing: float = EASING

    name, models_sampling, has_sampled_ancestors = "fossilised-birth-death", True, True

    def default_priors(self, root_height: float, clock_rate: float) -> Mapping[str, Distribution]:
        shares = dict.fromkeys(
            ["turnover", "fossil_proportion", "present_sampling"], Uniform(0.0, 1.0)
        )
        return {"diversification_rate": LogNormal(np.log(3 / root_height), 1.5), **shares}

    def changes(self, timetree: TimeTree, root_height: float) -> npt.ArrayLike:
        youngest, oldest = max(-timetree.present, 0), timetree.tip_bounds.max()
        if not np.ndim(self.epochs):
            return _changes(self.epochs, self.cutoff, 1.05 * oldest or root_height)
        if np.any((heights := _changes(self.epochs, self.cutoff, 1) - youngest) <= 0):
            raise InputError(f"The epochs must meet before the latest tip, at age {youngest:g}.")
        return heights

    def distribution(
        self, timetree: TimeTree, changes: np.ndarray, sample: ParameterSampler
    ) -> Distribution:
        shape = (len(changes) + 1,) if len(changes) else ()
        growth = sample("diversification_rate", "positive", shape)
        turnover, share = (
            sample(x, "proportion", shape) for x in ("turnover", "fossil_proportion")
        )
        births = growth / (1 - turnover)
        rates = births, births * turnover, births * turnover * share / (1 - share)
        if timetree.present < 0 and "present_sampling" in sample.given:
            raise InputError("No tip has age 0, so none is living. Leave out present_sampling.")
        living = 0.0 if timetree.present < 0 else _present_sampling(timetree, sample)
        return FossilisedBirthDeath(
            timetree, *rates, changes=changes, present_sampling=living, easing=self.easing
        )


TREE_PRIORS: list[type[AbstractTreePrior]] = [
    ConstantPrior,
    ExponentialPrior,
    SkygridPrior,
    YulePrior,
    BirthDeathPrior,
    BirthDeathSkylinePrior,
    FossilisedBirthDeathPrior,
]


def as_tree_prior(
    given: str | AbstractTreePrior, epochs: Any, cutoff: float | None, easing: float
) -> AbstractTreePrior:
    """The object for a tree prior's name and the options of its epochs."""
    if isinstance(given, AbstractTreePrior):
        if epochs is not None or (cutoff, easing) != (None, EASING):
            raise InputError("Give epochs, cutoff and easing to the tree prior's own constructor.")
        return given
    kind: Any = class_named(given, TREE_PRIORS, "tree prior")
    check_easing(easing)
    if hasattr(kind, "epochs"):
        _changes(epochs := kind.epochs if epochs is None else epochs, cutoff, 1)  # only to check
        return kind(epochs, cutoff, easing)
    if epochs is not None or cutoff is not None:
        names = ", ".join(x.name for x in TREE_PRIORS if hasattr(x, "epochs"))
        raise InputError(f"epochs and cutoff are for the tree priors {names}.")
    return kind()


def _size_prior(root_height: float) -> dict[str, Distribution]:
    return {"population_size": LogNormal(np.log(root_height), 4.0)}


def _changes(epochs: Any, cutoff: float | None, usual: float) -> np.ndarray:
    """The heights between the epochs. `usual` is the cutoff if none is given."""
    if not np.ndim(epochs):
        cutoff = float(positive(usual if cutoff is None else cutoff, "cutoff"))
        return np.linspace(0, cutoff, within_limits(epochs, "epochs"))[1:]
    if cutoff is not None:
        raise InputError("A cutoff goes with a number of epochs, and not with their ages.")
    return np.unique(positive(epochs, "The ages between the epochs", len(epochs)))


def _present_sampling(timetree: TimeTree, sample: ParameterSampler) -> Any:
    """It is 0 unless several tips lie at the present, and not merely because dates are rounded."""
    low, high = timetree.tip_bounds.T
    ties = np.unique(low[(low == high) & (low > 0)], return_counts=True)[1].max(initial=1)
    has_living = (high == 0).sum() > (1 if timetree.present == 0 else 2 * ties)
    return (
        sample("present_sampling", SHARE)
        if has_living or "present_sampling" in sample.given
        else 0.0
    )
