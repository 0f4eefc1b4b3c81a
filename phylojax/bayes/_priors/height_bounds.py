"""The place from which the sampler of topologies imports the bounds of heights."""

from phylojax.bayes._priors.calibrations import Bounds

__all__ = ["Bounds"]
