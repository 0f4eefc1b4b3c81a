"""The numpyro model behind `date`."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array
from numpyro.distributions import Distribution, Exponential, LogNormal, Normal, Uniform

from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.constraints import CONSTRAINTS
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned
from phylojax._util.errors import InputError
from phylojax.bayes._arguments import SHARE
from phylojax.bayes._dating.clades import Kept
from phylojax.bayes._phylo import Phylo
from phylojax.bayes._priors import clocks
from phylojax.bayes._priors.birth_death import BirthDeath, Yule
from phylojax.bayes._priors.coalescent import ConstantCoalescent, ExponentialCoalescent, Skygrid
from phylojax.bayes._priors.parameters import Priors, draw, prior_names, report_rates, sample_model
from phylojax.bayes._priors.timetree import TimeTree
from phylojax.bayes._topology.distribution import sample_topology

CLOCKS = {
    "strict": ("clock_rate",),
    "lognormal": ("clock_rate", "clock_spread"),
    "autocorrelated": ("clock_rate", "clock_spread"),
    "local": ("clock_rate", "clock_factors"),
}
_BIRTH_DEATH = "reproduction_number", "removal_rate", "sampling_proportion", "present_sampling"
TREE_PRIORS = {
    "constant": ("population_size",),
    "exponential": ("population_size", "growth_rate"),
    "skygrid": ("population_size", "population_step"),
    "yule": ("birth_rate",),
    "birth-death": _BIRTH_DEATH,
    "birth-death-skyline": _BIRTH_DEATH,
}
TRAIT = "trait_"
_SPREADS = "clock_spread", "population_step"  # their modes lie far above their likely values
_RANGES = {
    "growth_rate": CONSTRAINTS["real"],
    "clock_spread": CONSTRAINTS["nonnegative"],
    "population_step": CONSTRAINTS["nonnegative"],
    "present_sampling": SHARE,
    "sampling_proportion": SHARE._replace(
        description="above 0 and at most 1", holds=lambda x: (x > 0) & (x <= 1)
    ),
}


def default_priors(depth: float, rate: float) -> dict[str, Distribution]:
    """First guesses at the root's height and the clock rate give them the data's unit of time."""
    return {
        "clock_rate": LogNormal(np.log(rate), 4.0),
        "clock_spread": Exponential(3.0),
        "clock_factors": LogNormal(0.0, 1.0),
        "population_size": LogNormal(np.log(depth), 4.0),
        "growth_rate": Normal(0.0, 10 / depth),
        "population_step": Exponential(2.0),
        "birth_rate": LogNormal(np.log(3 / depth), 2.0),
        "reproduction_number": LogNormal(0.0, 1.0),
        "removal_rate": LogNormal(np.log(10 / depth), 1.5),
        "sampling_proportion": Uniform(0.0, 1.0),
        "present_sampling": Uniform(0.0, 1.0),
        "trait_rate": LogNormal(np.log(1 / depth), 2.0),
    }


def parameter_names(clock: str, tree_prior: str, model: Any, trait_model: Any) -> list[str]:
    of_trait = [] if trait_model is None else ["rate", *prior_names(trait_model)]
    own = *CLOCKS[clock], *TREE_PRIORS[tree_prior]
    return [*own, *prior_names(model), *(TRAIT + name for name in of_trait)]


@dataclasses.dataclass(frozen=True)
class DatingModel:
    timetree: TimeTree
    clock: str
    tree_prior: str
    changes: np.ndarray
    easing: float
    defaults: dict[str, Distribution]
    priors: Priors
    logged: dict[str, tuple[int, bool]]  # places among tips and calibrations; if true, as a date
    sequences: tuple[Likelihood, Model | Partitioned]
    trait: tuple[Likelihood, Model] | None
    prior_only: bool
    data: dict[str, Any]  # by site
    kept: Kept | None  # none if the topology is fixed
    as_factors: bool  # the data cannot then be drawn, and no trace compares them with the prepared

    def __call__(self) -> None:
        rate = self._draw("clock_rate")
        timetree = self.timetree
        if self.kept is not None:
            timetree = sample_topology(timetree, clades=self.kept.clades, splits=self.kept.splits)
        heights = jnp.asarray(numpyro.sample("heights", self._tree_prior(timetree)))
        lengths, durations = self._lengths(timetree, heights, rate), timetree.durations(heights)
        numpyro.deterministic("root_date", self.timetree.present - heights[-1])
        numpyro.deterministic("root_height", heights[-1])
        numpyro.deterministic("tree_length", durations.sum())
        watched = jnp.append(heights[: len(timetree.tree.names)], heights[timetree._calibrated])
        for name, (place, is_date) in self.logged.items():
            own = watched[place]
            numpyro.deterministic(name, self.timetree.present - own if is_date else own)
        if self.clock != "strict":
            numpyro.deterministic("mean_rate", lengths.sum() / durations.sum())
            numpyro.deterministic("branch_rates", lengths / durations)
        model = self._sample(self.sequences[1], "")
        report_rates(model, self.sequences[0])
        self._observe("sequences", self.sequences[0], timetree, model, lengths)
        if self.trait:
            self._observe("trait", self.trait[0], timetree, *self.trait_arguments(durations))

    def _observe(
        self, name: str, likelihood: Likelihood, timetree: TimeTree, *arguments: Any
    ) -> None:
        if self.prior_only:
            return
        if self.kept is not None:
            likelihood = likelihood.with_tree(timetree.tree)
        if self.as_factors:
            numpyro.factor(name, likelihood(*arguments))
        else:
            numpyro.sample(name, Phylo(likelihood, *arguments), obs=self.data[name])

    def trait_arguments(self, durations: Array) -> tuple[Model, Array]:
        assert self.trait
        lengths = self._draw("trait_rate") * durations
        return self._sample(self.trait[1], TRAIT), lengths

    def _sample(self, model: Any, prefix: str) -> Any:
        given = [name for name in prior_names(model) if prefix + name in self.priors]
        return sample_model(model, {x: self.priors[prefix + x] for x in given}, prefix=prefix)

    def _draw(self, name: str, *shape: int) -> Array:
        prior = self.priors.get(name, self.defaults[name])
        constraint = _RANGES.get(name, CONSTRAINTS["positive"])
        value = draw(name, prior, shape, constraint, hold_at_start=name in _SPREADS)
        return value if isinstance(prior, Distribution) else numpyro.deterministic(name, value)

    def _lengths(self, timetree: TimeTree, heights: Array, rate: Array) -> Array:
        if self.clock == "strict":
            return clocks.strict_clock(timetree, heights, rate)
        if self.clock == "local":
            factors = self._draw("clock_factors", int(timetree.tree.marks.max()))
            return clocks.local_clock(timetree, heights, rate * jnp.append(np.ones(1), factors))
        clock = clocks.lognormal_clock if self.clock == "lognormal" else clocks.autocorrelated_clock
        return clock(timetree, heights, rate, self._draw("clock_spread"))

    def _tree_prior(self, timetree: TimeTree) -> Distribution:
        kind = self.tree_prior
        if kind == "yule":
            return Yule(timetree, self._draw("birth_rate"))
        if kind.startswith("birth-death"):
            return self._birth_death(timetree)
        size = self._draw("population_size")
        if kind == "constant":
            return ConstantCoalescent(timetree, size)
        if kind == "exponential":
            return ExponentialCoalescent(timetree, size, self._draw("growth_rate"))
        steps = clocks.deviates("population_deviates", len(self.changes), by_branch=False)
        walk = self._draw("population_step") * jnp.append(np.zeros(1), jnp.cumsum(steps))
        sizes = numpyro.deterministic("population_sizes", size * jnp.exp(walk - walk.mean()))
        return Skygrid(timetree, sizes, self.changes, easing=self.easing)

    def _birth_death(self, sampled_tree: TimeTree) -> Distribution:
        timetree, changes = self.timetree, self.changes
        make = functools.partial(BirthDeath, sampled_tree, changes=changes, easing=self.easing)
        numbers = self._draw("reproduction_number", *[len(changes) + 1] * bool(len(changes)))
        rates, share = (numbers, self._draw("removal_rate")), self._draw("sampling_proportion")
        if not timetree._has_past_tips:
            if "present_sampling" in self.priors:
                raise InputError(
                    "All tips are of one time, so the share of living lineages in the tree is "
                    "sampling_proportion. Give that the prior of present_sampling."
                )
            return make(*rates, present_sampling=share)
        living: Any = 0.0
        if "present_sampling" in self.priors or _has_living_tips(timetree):
            living = self._draw("present_sampling")
        # Without this, the lack of samples before sampling began would count as evidence.
        sampled = np.append(0, changes) <= timetree._bounds.high[: len(timetree.tree.names)].max()
        return make(*rates, share * sampled, present_sampling=living)


def _has_living_tips(timetree: TimeTree) -> bool:
    """Whether several tips lie at the present, and not merely because the dates are rounded."""
    low, high = (ends[: len(timetree.tree.names)] for ends in timetree._bounds)
    ties = np.unique(low[(low == high) & (low > 0)], return_counts=True)[1].max(initial=1)
    return bool((high == 0).sum() > (1 if timetree.present == 0 else 2 * ties))
