"""The name under which the sampler of topologies imports the distributions of heights."""

from phylojax.bayes._priors.node_heights import AbstractHeightDistribution

AbstractTreePrior = AbstractHeightDistribution
