"""The numpyro model behind `date`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array
from numpyro import handlers
from numpyro.distributions import Distribution, LogNormal

from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.lowering import has_epochs
from phylojax._models.model import Model
from phylojax._trees.tree import Tree, with_parents
from phylojax._util.errors import InputError, expect, listing, located
from phylojax.bayes._dating.clades import Kept
from phylojax.bayes._dating.inputs import Sequences
from phylojax.bayes._dating.trait import PREFIX as TRAIT
from phylojax.bayes._dating.trait import Trait
from phylojax.bayes._phylo import Phylo, as_observed
from phylojax.bayes._priors import parameters
from phylojax.bayes._priors.calibrations import Calibration
from phylojax.bayes._priors.clocks import AbstractClock
from phylojax.bayes._priors.node_heights import AbstractHeightDistribution
from phylojax.bayes._priors.parameters import ParameterSampler, Priors, prior_names
from phylojax.bayes._priors.timetree import TimeTree
from phylojax.bayes._priors.tree_priors import AbstractTreePrior
from phylojax.bayes._sequence_model import parameter_labels
from phylojax.bayes._topology.distribution import sample_topology


@dataclasses.dataclass(frozen=True)
class Components:
    """The pieces of the model that have parameters."""

    clock: AbstractClock
    tree_prior: AbstractTreePrior
    sequences: Sequences
    trait: Trait | None

    def checked_priors(self, given: Priors | None) -> Priors:
        """The user's priors, each parsed, and each for a parameter that the model has."""
        of_clock = {"clock_rate": None, **self.clock.default_priors(1.0, 1.0)}
        names = [*of_clock, *self.tree_prior.default_priors(1.0, 1.0)]
        names += prior_names(self.sequences.model)
        if self.trait:
            names += [TRAIT + name for name in ("rate", *prior_names(self.trait.model))]
        if repeated := [x for x in self.default_priors(1.0, 1.0) if names.count(x) > 1]:
            raise InputError(f"Two parameters have the same name: {listing(repeated)}. Rename one.")
        priors = {}
        for name, prior in parameters.check_names(given, names).items():
            with located(f"The prior of {name}"):
                priors[name] = parameters.as_prior(prior)
        return priors

    def default_priors(self, root_height: float, clock_rate: float) -> dict[str, Distribution]:
        return {
            "clock_rate": LogNormal(np.log(clock_rate), 4.0),
            "trait_rate": LogNormal(np.log(1 / root_height), 2.0),
            **self.clock.default_priors(root_height, clock_rate),
            **self.tree_prior.default_priors(root_height, clock_rate),
        }

    def likelihoods(self, tree: Tree) -> dict[str, Likelihood]:
        by_site = {"sequences": self.sequences.likelihood(tree)}
        if self.trait:
            by_site["trait"] = Likelihood(self.trait.data, tree, engine=self.sequences.engine)
        return by_site

    def labels(self, tree: Tree) -> dict[str, list[str]]:
        """For sites that are vectors, the marks, partitions or states that their entries are of."""
        return (
            self.clock.labels(tree)
            | (self.trait.labels() if self.trait else {})
            | parameter_labels(self.sequences.model, self.sequences.parts.alignments[0])
        )


@dataclasses.dataclass(frozen=True)
class DatingModel:
    """The joint distribution of the time tree, the parameters and the data, as a callable."""

    components: Components
    timetree: TimeTree
    calibrations: list[Calibration]
    changes: np.ndarray  # the heights at which the tree prior's epochs meet
    sample: ParameterSampler
    likelihoods: Mapping[str, Likelihood]  # by observed site
    kept: Kept | None  # None if the topology is fixed
    prior_only: bool
    as_factors: bool  # factors are traced faster than observed sites, but cannot be predicted

    def __call__(self) -> None:
        sequences, trait = self.components.sequences, self.components.trait
        rate, timetree = self.sample("clock_rate", "positive", ()), self.timetree
        if self.kept is not None:
            timetree = sample_topology(timetree, clades=self.kept.clades, splits=self.kept.splits)
        prior = self.components.tree_prior.distribution(timetree, self.changes, self.sample)
        expect(prior, AbstractHeightDistribution, "Skygrid or HeightDistribution")
        heights = jnp.asarray(numpyro.sample("heights", prior))
        lengths = self.components.clock.lengths(timetree, heights, rate, self.sample)
        durations = timetree.durations(heights)
        rows = len(sequences.parts.alignments)
        if jnp.shape(lengths) not in (durations.shape, (rows, len(durations))):
            raise InputError(
                f"A clock must give {len(durations)} branch lengths, not {lengths!r:.60}."
            )
        self._record_times(timetree, heights, durations)
        if prior.has_sampled_ancestors:
            numpyro.deterministic("sampled_ancestors", timetree.sampled_ancestors(heights).sum())
        if not self.components.clock.is_strict:
            self._record_rates(lengths, durations)
        model = self._sample_model(sequences.model, "")
        parameters.report_rates(model, self.likelihoods["sequences"])
        self._observe("sequences", as_observed(sequences.parts), timetree, heights, model, lengths)
        if trait:
            model, lengths = self._trait_model_and_lengths(durations)
            self._observe("trait", trait.data, timetree, heights, model, lengths)

    def _record_times(self, timetree: TimeTree, heights: Array, durations: Array) -> None:
        present, (low, high) = timetree.present, timetree.tip_bounds.T
        numpyro.deterministic("root_date", present - heights[-1])
        numpyro.deterministic("root_height", heights[-1])
        numpyro.deterministic("tree_length", durations.sum())
        names = timetree.tree.names
        times = {
            f"date({names[tip]})": present - heights[tip] for tip in np.flatnonzero(low < high)
        }
        for x, age in zip(self.calibrations, timetree.calibrated_heights(heights), strict=True):
            shift, sign = x._scale(present)
            times[f"{'date' if x.is_date else 'age'}({','.join(x.clade)})"] = shift + sign * age
        for name, value in times.items():  # a clade may have two calibrations, but has one site
            numpyro.deterministic(name, value)

    def _record_rates(self, lengths: Array, durations: Array) -> None:
        """They are means over the sites. The branch of a sampled ancestor has the tree's mean."""
        if lengths.ndim > 1:
            lengths = jnp.average(lengths, 0, np.array(self.likelihoods["sequences"].part_sizes))
        mean = numpyro.deterministic("mean_rate", lengths.sum() / durations.sum())
        numpyro.deterministic("branch_rates", jnp.where(durations > 0, lengths / durations, mean))

    def _observe(
        self, name: str, data: Any, timetree: TimeTree, heights: Array, model: Any, lengths: Any
    ) -> None:
        if self.prior_only:
            return
        likelihood = self.likelihoods[name]
        if self.kept is not None:
            likelihood = likelihood.with_tree(timetree.tree)
        if has_epochs(model):
            likelihood = likelihood.with_inputs(heights=heights)
        if self.as_factors:
            numpyro.factor(name, likelihood(model, lengths))
        else:
            numpyro.sample(name, Phylo(likelihood, model, lengths), obs=data)

    def _sample_model(self, model: parameters.M, prefix: str) -> parameters.M:
        given = self.sample.given
        priors = {x: given[prefix + x] for x in prior_names(model) if prefix + x in given}
        return parameters.sample_model(model, priors, prefix=prefix)

    def _trait_model_and_lengths(self, durations: Array) -> tuple[Model, Array]:
        trait = self.components.trait
        assert trait
        rate = self.sample("trait_rate", "positive", trait.rate_shape)
        return trait.at_rate(self._sample_model(trait.model, TRAIT), rate, durations)

    def trait_of_draw(self, draw: dict[str, Array]) -> tuple[Likelihood, Model, Array]:
        """The trait's likelihood, model and branch lengths in one draw."""
        tree, likelihood, heights = self.timetree.tree, self.likelihoods["trait"], draw["heights"]
        if self.kept is not None:
            tree = with_parents(tree, draw["parents"])
            likelihood = likelihood.with_tree(tree)
        durations = heights[tree.parents] - heights[:-1]
        model, lengths = handlers.substitute(self._trait_model_and_lengths, draw)(durations)
        return likelihood.with_inputs(heights=heights), model, lengths
