"""What the priors on node heights have in common."""

import abc
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, constraints

from phylojax._util.errors import expect
from phylojax.bayes._priors.epochs import Warp
from phylojax.bayes._priors.ratio_transform import OnEpochs, OnTree
from phylojax.bayes._priors.timetree import TimeTree


class AbstractTreePrior(Distribution):
    """The joint density of heights and topology, times those of the calibrations."""

    pytree_data_fields: tuple[str, ...] = ("timetree",)

    def __init__(self, timetree: TimeTree) -> None:
        expect(timetree, TimeTree, "TimeTree(tree, dates)")
        self.timetree = timetree
        super().__init__((), timetree.start.shape, validate_args=False)

    @constraints.dependent_property(is_discrete=False, event_dim=1)
    def support(self) -> OnTree:
        """The heights that the time tree allows."""
        warp = self._warp()
        return OnTree(self.timetree) if warp is None else OnEpochs(self.timetree, warp)

    def _warp(self) -> Warp | None:
        """What makes the density continuous, if it jumps between epochs."""
        return None

    @property
    def _start(self) -> Any:
        return self.timetree.start

    @abc.abstractmethod
    def _log_density(self, heights: Float[Array, " node"]) -> Float[Array, ""]: ...

    def log_prob(self, value: Any, intermediates: Any = None) -> Float[Array, "*batch"]:
        """The log-density of the heights of all nodes, tips included."""

        def of_one(heights: Float[Array, " node"]) -> Float[Array, ""]:
            return self._log_density(heights) + self.timetree._calibration_density(heights)

        logs = jnp.vectorize(of_one, signature="(n)->()")(self.timetree._heights(value))
        return jnp.where(OnTree(self.timetree)(value), logs, -jnp.inf)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        """Given a topology and dates, the heights have no direct sampler."""
        raise NotImplementedError(
            "Heights on a given topology cannot be drawn directly. Run nuts on the model without "
            "its data, and give those draws to Predictive."
        )

    def _splits(self) -> Float[Array, " node"]:
        """How many lineages each node adds, forward in time: -1 at a tip, and 1 at a fork."""
        parents = self.timetree.tree.parents
        return jnp.full(len(parents) + 1, -1.0).at[parents].add(1)
