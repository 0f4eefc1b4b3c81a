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
from phylojax._models.lowering import part_rates
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned
from phylojax.bayes import _clocks as clocks
from phylojax.bayes._arguments import SHARE
from phylojax.bayes._birth_death import BirthDeath, Yule, has_past_tips
from phylojax.bayes._coalescent import ConstantCoalescent, ExponentialCoalescent, Skygrid
from phylojax.bayes._priors import Priors, draw, prior_names, sample_model
from phylojax.bayes._timetree import TimeTree

CLOCKS = {
    "strict": ("clock_rate",),
    "lognormal": ("clock_rate", "clock_spread"),
    "autocorrelated": ("clock_rate", "clock_spread"),
    "local": ("clock_rate", "clock_factors"),
}
_BIRTH_DEATH = "reproduction_number", "removal_rate", "sampling_proportion"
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
    "sampling_proportion": SHARE._replace(
        description="above 0 and at most 1", holds=lambda x: (x > 0) & (x <= 1)
    ),
}


def default_priors(depth: float) -> dict[str, Distribution]:
    """`depth` is a first guess at the root's height, and gives rates their unit."""
    return {
        "clock_rate": LogNormal(-7.0, 4.0),
        "clock_spread": Exponential(3.0),
        "clock_factors": LogNormal(0.0, 1.0),
        "population_size": LogNormal(2.0, 4.0),
        "growth_rate": Normal(0.0, 10 / depth),
        "population_step": Exponential(2.0),
        "birth_rate": LogNormal(np.log(3 / depth), 2.0),
        "reproduction_number": LogNormal(0.0, 1.0),
        "removal_rate": LogNormal(np.log(10 / depth), 1.5),
        "sampling_proportion": Uniform(0.0, 1.0),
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
    depth: float
    priors: Priors
    logged: dict[str, tuple[int, bool]]  # nodes whose age is a site, or if true, whose date is
    sequences: tuple[Likelihood, Model | Partitioned]
    trait: tuple[Likelihood, Model] | None
    prior_only: bool

    def __call__(self) -> None:
        rate = self._draw("clock_rate")
        heights = jnp.asarray(numpyro.sample("heights", self._tree_prior()))
        lengths, durations = self._lengths(heights, rate), self.timetree.durations(heights)
        numpyro.deterministic("root_date", self.timetree.present - heights[-1])
        numpyro.deterministic("root_height", heights[-1])
        numpyro.deterministic("tree_length", durations.sum())
        for name, (node, is_date) in self.logged.items():
            own = heights[node]
            numpyro.deterministic(name, self.timetree.present - own if is_date else own)
        if self.clock != "strict":
            numpyro.deterministic("mean_rate", lengths.sum() / durations.sum())
            numpyro.deterministic("branch_rates", lengths / durations)
        model = self._sample(self.sequences[1], "")
        if isinstance(model, Partitioned) and model._rates is not None:
            prepared = self.sequences[0]._prepared
            numpyro.deterministic("part_rates", part_rates(model, prepared.names, prepared.sizes))
        if not self.prior_only:
            numpyro.factor("sequences", self.sequences[0](model, lengths))
        if self.trait:
            arguments = self.trait_arguments(heights)
            if not self.prior_only:
                numpyro.factor("trait", self.trait[0](*arguments))

    def trait_arguments(self, heights: Array) -> tuple[Model, Array]:
        assert self.trait
        lengths = self._draw("trait_rate") * self.timetree.durations(heights)
        return self._sample(self.trait[1], TRAIT), lengths

    def _sample(self, model: Any, prefix: str) -> Any:
        given = [name for name in prior_names(model) if prefix + name in self.priors]
        return sample_model(model, {x: self.priors[prefix + x] for x in given}, prefix=prefix)

    def _draw(self, name: str, *shape: int) -> Array:
        prior = self.priors.get(name, default_priors(self.depth)[name])
        constraint = _RANGES.get(name, CONSTRAINTS["positive"])
        value = draw(name, prior, shape, constraint, hold_at_start=name in _SPREADS)
        return value if isinstance(prior, Distribution) else numpyro.deterministic(name, value)

    def _lengths(self, heights: Array, rate: Array) -> Array:
        timetree = self.timetree
        if self.clock == "strict":
            return clocks.strict_clock(timetree, heights, rate)
        if self.clock == "local":
            factors = self._draw("clock_factors", int(timetree.tree.marks.max()))
            return clocks.local_clock(timetree, heights, rate * jnp.append(np.ones(1), factors))
        clock = clocks.lognormal_clock if self.clock == "lognormal" else clocks.autocorrelated_clock
        return clock(timetree, heights, rate, self._draw("clock_spread"))

    def _tree_prior(self) -> Distribution:
        timetree, kind = self.timetree, self.tree_prior
        if kind == "yule":
            return Yule(timetree, self._draw("birth_rate"))
        if kind.startswith("birth-death"):
            return self._birth_death()
        size = self._draw("population_size")
        if kind == "constant":
            return ConstantCoalescent(timetree, size)
        if kind == "exponential":
            return ExponentialCoalescent(timetree, size, self._draw("growth_rate"))
        steps = clocks.deviates("population_deviates", len(self.changes))
        walk = self._draw("population_step") * jnp.append(np.zeros(1), jnp.cumsum(steps))
        sizes = numpyro.deterministic("population_sizes", size * jnp.exp(walk - walk.mean()))
        return Skygrid(timetree, sizes, self.changes, easing=self.easing)

    def _birth_death(self) -> Distribution:
        timetree, changes = self.timetree, self.changes
        make = functools.partial(BirthDeath, timetree, changes=changes, easing=self.easing)
        numbers = self._draw("reproduction_number", *[len(changes) + 1] * bool(len(changes)))
        rates, share = (numbers, self._draw("removal_rate")), self._draw("sampling_proportion")
        if not has_past_tips(timetree):
            return make(*rates, present_sampling=share)
        # Without this, the lack of samples before sampling began would count as evidence.
        sampled = np.append(0, changes) <= timetree._bounds.high[: len(timetree.tree.names)].max()
        return make(*rates, share * sampled)
