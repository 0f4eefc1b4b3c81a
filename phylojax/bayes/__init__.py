"""Bayesian phylogenetics in numpyro."""

# ArviZ 1 leaves a lazy numpyro. If a submodule is imported first, it runs twice and loses its own.
from numpyro import distributions as _distributions  # noqa: F401

from phylojax.bayes._birth_death import BirthDeath, Yule
from phylojax.bayes._calibrations import Calibration
from phylojax.bayes._clocks import autocorrelated_clock, local_clock, lognormal_clock, strict_clock
from phylojax.bayes._coalescent import ConstantCoalescent, ExponentialCoalescent, Skygrid
from phylojax.bayes._dating.date import date
from phylojax.bayes._dating.result import Dating, History
from phylojax.bayes._genealogy import Genealogy, simulate_coalescent
from phylojax.bayes._lengths import CompoundDirichlet
from phylojax.bayes._nuts import nuts
from phylojax.bayes._phylo import Alignments, Phylo
from phylojax.bayes._posterior import Estimate, Posterior
from phylojax.bayes._priors import sample_model
from phylojax.bayes._regression import RootToTip, TemporalSignal, date_randomisation, root_to_tip
from phylojax.bayes._svi import svi
from phylojax.bayes._timetree import TimeTree
from phylojax.bayes._topologies.kernel import TreeKernel
from phylojax.bayes._topologies.mcmc import mcmc
from phylojax.bayes._topologies.result import MarginalLikelihood, TreePosterior
from phylojax.bayes._topologies.sample import sample
from phylojax.bayes._topologies.site import sample_topology

__all__ = [
    "Alignments",
    "BirthDeath",
    "Calibration",
    "CompoundDirichlet",
    "ConstantCoalescent",
    "Dating",
    "Estimate",
    "ExponentialCoalescent",
    "Genealogy",
    "History",
    "MarginalLikelihood",
    "Phylo",
    "Posterior",
    "RootToTip",
    "Skygrid",
    "TemporalSignal",
    "TimeTree",
    "TreeKernel",
    "TreePosterior",
    "Yule",
    "autocorrelated_clock",
    "date",
    "date_randomisation",
    "local_clock",
    "lognormal_clock",
    "mcmc",
    "nuts",
    "root_to_tip",
    "sample",
    "sample_model",
    "sample_topology",
    "simulate_coalescent",
    "strict_clock",
    "svi",
]
