"""Bayesian phylogenetics in numpyro."""

# ArviZ 1 loads numpyro lazily. It must be loaded in full before any of its submodules is imported.
from numpyro import distributions as _distributions  # noqa: F401

from phylojax.bayes._dating.date import date
from phylojax.bayes._dating.result import Dating, History
from phylojax.bayes._dating.root_to_tip import (
    RootToTip,
    TemporalSignal,
    date_randomisation,
    root_to_tip,
)
from phylojax.bayes._dating.trait_moves import TraitMoves
from phylojax.bayes._inference.nuts import nuts
from phylojax.bayes._inference.posterior import Estimate, Posterior
from phylojax.bayes._inference.svi import svi
from phylojax.bayes._phylo import Alignments, Phylo
from phylojax.bayes._priors.birth_death import BirthDeath, FossilisedBirthDeath, Yule
from phylojax.bayes._priors.branch_lengths import CompoundDirichlet
from phylojax.bayes._priors.calibrations import Calibration
from phylojax.bayes._priors.clocks import (
    AbstractClock,
    AutocorrelatedClock,
    LocalClock,
    LognormalClock,
    StrictClock,
    autocorrelated_clock,
    local_clock,
    lognormal_clock,
    strict_clock,
)
from phylojax.bayes._priors.coalescent import (
    ConstantCoalescent,
    ExponentialCoalescent,
    Genealogy,
    Skygrid,
    simulate_coalescent,
)
from phylojax.bayes._priors.node_heights import HeightDistribution
from phylojax.bayes._priors.parameters import ParameterSampler, sample_model
from phylojax.bayes._priors.soft_bounds import SoftBounds
from phylojax.bayes._priors.timetree import TimeTree
from phylojax.bayes._priors.tree_priors import (
    AbstractTreePrior,
    BirthDeathPrior,
    BirthDeathSkylinePrior,
    ConstantPrior,
    ExponentialPrior,
    FossilisedBirthDeathPrior,
    HistorySource,
    SkygridPrior,
    YulePrior,
)
from phylojax.bayes._sample import sample
from phylojax.bayes._topology.distribution import sample_topology
from phylojax.bayes._topology.kernel import TreeKernel
from phylojax.bayes._topology.mcmc import mcmc
from phylojax.bayes._topology.result import MarginalLikelihood, TreePosterior
from phylojax.bayes._traits import ContinuousTrait
from phylojax.bayes._variational.bound import multi_sample_bound
from phylojax.bayes._variational.families import SplitFamily
from phylojax.bayes._variational.network import SubsplitNetwork
from phylojax.bayes._variational.support import Branches
from phylojax.bayes._variational.topologies import neighbour_joining, split_array
from phylojax.bayes._variational.vi import vi

__all__ = [
    "AbstractClock",
    "AbstractTreePrior",
    "Alignments",
    "AutocorrelatedClock",
    "BirthDeath",
    "BirthDeathPrior",
    "BirthDeathSkylinePrior",
    "Branches",
    "Calibration",
    "CompoundDirichlet",
    "ConstantCoalescent",
    "ConstantPrior",
    "ContinuousTrait",
    "Dating",
    "Estimate",
    "ExponentialCoalescent",
    "ExponentialPrior",
    "FossilisedBirthDeath",
    "FossilisedBirthDeathPrior",
    "Genealogy",
    "HeightDistribution",
    "History",
    "HistorySource",
    "LocalClock",
    "LognormalClock",
    "MarginalLikelihood",
    "ParameterSampler",
    "Phylo",
    "Posterior",
    "RootToTip",
    "Skygrid",
    "SkygridPrior",
    "SoftBounds",
    "SplitFamily",
    "StrictClock",
    "SubsplitNetwork",
    "TemporalSignal",
    "TimeTree",
    "TraitMoves",
    "TreeKernel",
    "TreePosterior",
    "Yule",
    "YulePrior",
    "autocorrelated_clock",
    "date",
    "date_randomisation",
    "local_clock",
    "lognormal_clock",
    "mcmc",
    "multi_sample_bound",
    "neighbour_joining",
    "nuts",
    "root_to_tip",
    "sample",
    "sample_model",
    "sample_topology",
    "simulate_coalescent",
    "split_array",
    "strict_clock",
    "svi",
    "vi",
]
