"""Distributions over node heights, and the ratio transform under which they are sampled.

In the ratio transform (Fourment and Darling 2019; Ji et al. 2023), a node lies at some ratio of the
way from the least height that the nodes below allow to the height of its parent, or to its own
upper bound if that is less. Tips with uncertain dates and calibrated nodes follow the same rule.
Under a prior with epochs, inner nodes follow it in warped time.
"""

import abc
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.transforms import Transform, biject_to

from phylojax._trees import binary, fold
from phylojax._util.errors import expect
from phylojax.bayes._priors.calibrations import Bounds
from phylojax.bayes._priors.epochs import Warp
from phylojax.bayes._priors.timetree import TimeTree

Heights = Float[Array, "*batch node"]
Free = Float[Array, "*batch free"]


class AbstractHeightDistribution(Distribution):
    """The joint density of node heights and topology, times the calibrations' densities."""

    pytree_data_fields: tuple[str, ...] = ("timetree",)
    has_sampled_ancestors = False  # whether a tip may lie at its parent's height

    def __init__(self, timetree: TimeTree) -> None:
        expect(timetree, TimeTree, "TimeTree(tree, dates)")
        self.timetree = timetree
        super().__init__((), timetree.start.shape, validate_args=False)

    @constraints.dependent_property(is_discrete=False, event_dim=1)
    def support(self) -> "OnTree":
        """The heights that the time tree allows."""
        warp = self._warp()
        return OnTree(self.timetree) if warp is None else OnEpochs(self.timetree, warp)

    def _warp(self) -> Warp | None:
        """The warp of time that makes the density continuous, if it jumps between epochs."""
        return None

    def _terms(self, times: Array) -> tuple[Array, Array] | None:
        """The density as the regrafts of an outbreak take it, if it has that form.

        At each time: the log of the factor for an inner node, and the integral from 0 of the rate
        at which each pair of lineages joins.
        """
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
        """Not available: on a given topology, heights cannot be drawn directly."""
        raise NotImplementedError(
            "Heights on a given topology cannot be drawn directly. Run nuts on the model without "
            "its data, and give those draws to Predictive."
        )

    def _added_lineages(self) -> Float[Array, " node"]:
        """How many lineages each node adds, forward in time: -1 at a tip, and 1 at a fork."""
        parents = self.timetree.tree.parents
        return jnp.full(len(parents) + 1, -1.0).at[parents].add(1)


class HeightDistribution(AbstractHeightDistribution):
    """A distribution over node heights, with a density of your own.

    Args:
        timetree: The time tree whose node heights are distributed.
        log_density: A JAX function from the heights of all nodes, tips included, to the joint
            log-density of those heights and the topology. The calibrations are added to it.
    """

    pytree_data_fields = ("_function",)

    def __init__(self, timetree: TimeTree, log_density: Callable[[Array], ArrayLike]) -> None:
        self._function = jax.tree_util.Partial(log_density)
        super().__init__(timetree)

    def _log_density(self, heights: Float[Array, " node"]) -> Float[Array, ""]:
        return self._function(heights)


class OnTree(constraints.Constraint):
    """The heights that a time tree allows."""

    event_dim = 1

    def __init__(self, timetree: TimeTree) -> None:
        self.timetree = timetree

    def __call__(self, heights: Any) -> Bool[Array, "*batch"]:
        low, high = self.timetree._bounds
        slack = 1e-9 * (1 + abs(self.timetree.present))  # for heights that were read from text

        def holds(draw: Float[Array, " node"]) -> Array:
            within = (draw >= low - slack) & (draw <= high + slack)
            return within.all() & (self.timetree.durations(draw) >= 0).all()

        return jnp.vectorize(holds, signature="(n)->()")(self.timetree._heights(heights))

    def feasible_like(self, prototype: Any) -> Heights:
        return jnp.broadcast_to(self.timetree.start, jnp.shape(prototype))

    def tree_flatten(self) -> Any:
        return (self.timetree,), (("timetree",), {})

    def __repr__(self) -> str:
        return f"the heights of {self.timetree}"


class OnEpochs(OnTree, constraints.greater_than):
    """The heights that a time tree allows, to be sampled in warped time.

    The warp depends on other sites. numpyro's `MCMC` rebuilds a transform for each draw only if the
    support has a `lower_bound`, hence the second base class.
    """

    def __init__(self, timetree: TimeTree, warp: Warp) -> None:
        self.timetree, self.warp, self.lower_bound = timetree, warp, timetree._bounds.low

    def tree_flatten(self) -> Any:
        names = "timetree", "warp", "lower_bound"
        return (self.timetree, self.warp, self.lower_bound), (names, {})


class RatioTransform(Transform):
    """The map from one real number for each free node of a time tree to all its node heights.

    The numbers are the logits of the ratios, shifted so that zeros give an evenly spaced tree. For
    a root without an upper bound, the number is the log of its height above its lower bound.
    """

    domain = constraints.real_vector

    def __init__(self, timetree: TimeTree) -> None:
        expect(timetree, TimeTree, "TimeTree(tree, dates)")
        self.timetree = timetree

    @property
    def codomain(self) -> OnTree:
        return OnTree(self.timetree)

    def __call__(self, x: Any) -> Heights:
        def heights(shifts: Float[Array, " free"]) -> Float[Array, " node"]:
            even, free = self.timetree._even, self.timetree._free
            placed = self._placed(jnp.asarray(even).at[free].add(shifts, unique_indices=True))
            if (ancestors := self.timetree._ancestors) is None:
                return placed
            tips = len(ancestors)
            above = placed[self.timetree.tree.parents[:tips]]
            return jnp.append(jnp.where(ancestors, above, placed[:tips]), placed[tips:])

        return jnp.vectorize(heights, signature="(f)->(n)")(x)

    def _placed(self, logits: Float[Array, " node"]) -> Float[Array, " node"]:
        return self._within(logits, self.timetree._bounds)

    def _within(self, logits: Float[Array, " node"], bounds: Bounds) -> Float[Array, " node"]:
        timetree, (low, high), gaps = self.timetree, bounds, jax.nn.sigmoid(-logits)
        cap = jnp.where(timetree._is_capped, high[-1], low[-1])
        root = jnp.where(
            timetree._is_capped,
            _place(cap, (gaps[-1], low[-1], cap)),
            low[-1] + jnp.exp(logits[-1]),
        )
        if order := timetree._order or timetree._serial:
            return fold.downward(_place, order, root, (gaps[:-1], low[:-1], high[:-1]))
        # A node's height is min(slope * its parent's + shift, most), and such maps compose.
        slopes, shifts = (1 - gaps).at[-1].set(0), (gaps * low).at[-1].set(root)
        steps = slopes, shifts, slopes * jnp.minimum(high, root) + shifts
        _, heights, most = binary.from_root(timetree.tree.parents, steps, _compose, (0, root, root))
        return jnp.where(low < high, jnp.minimum(heights, most), low)

    def _distances(self, heights: Float[Array, " node"]) -> tuple[Array, Array, Any]:
        """For each node, its distances from its lower and upper bounds, and their unit in time."""
        return *self._distances_within(heights, self.timetree._bounds), 1

    def _distances_within(
        self, heights: Float[Array, " node"], bounds: Bounds
    ) -> tuple[Array, Array]:
        timetree, (low, high) = self.timetree, bounds
        tops = jnp.minimum(heights[timetree.tree.parents], high[:-1])
        above = jnp.append(
            tops - heights[:-1], jnp.where(timetree._is_capped, high[-1] - heights[-1], 1)
        )
        return heights - low, above

    def _inverse(self, y: Any) -> Free:
        def logits(heights: Float[Array, " node"]) -> Float[Array, " free"]:
            (below, above, _), free = self._distances(heights), self.timetree._free
            shifts = jnp.log(below[free] / above[free]) - self.timetree._even[free]
            return jnp.where(self.timetree._is_spare, 0, shifts)

        return jnp.vectorize(logits, signature="(n)->(f)")(self.timetree._heights(y))

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        """The Jacobian is triangular, since a height depends only on those above it."""

        def logs(free: Float[Array, " free"], heights: Float[Array, " node"]) -> Array:
            timetree, (below, _, unit) = self.timetree, self._distances(heights)
            gaps = jax.nn.log_sigmoid(-(free + timetree._even[timetree._free]))
            has_top = (np.arange(len(free)) < len(free) - 1) | timetree._is_capped
            sizes = jnp.where(timetree._is_spare, 1, (below * unit)[timetree._free])
            terms = jnp.log(sizes) + jnp.where(has_top, gaps, 0)
            return jnp.where(timetree._is_spare, -(free**2) / 2, terms).sum()

        return jnp.vectorize(logs, signature="(f),(n)->()")(x, y)

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], len(self.timetree.start))

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], len(self.timetree._free))

    def tree_flatten(self) -> Any:
        return (self.timetree,), (("timetree",), {})


class _WarpedTransform(RatioTransform):
    """The ratio transform in warped time. Tips stay in plain time: their density has no jumps."""

    def __init__(self, timetree: TimeTree, warp: Warp) -> None:
        self.timetree, self.warp = timetree, warp

    @property
    def _warped_bounds(self) -> Bounds:
        return jax.tree.map(self.warp.times, self.timetree._bounds)

    @property
    def _is_tip(self) -> Bool[Array, " node"]:
        return jnp.arange(len(self.timetree.start)) < len(self.timetree.tree.names)

    def _placed(self, logits: Float[Array, " node"]) -> Float[Array, " node"]:
        (low, high), tips = self.timetree._bounds, len(self.timetree.tree.names)
        inner = jnp.where(
            low < high, self.warp.heights(self._within(logits, self._warped_bounds)), low
        )
        of_tips = jax.nn.sigmoid(-logits[:tips]), low[:tips], high[:tips]
        return jnp.append(_place(inner[self.timetree.tree.parents[:tips]], of_tips), inner[tips:])

    def _distances(self, heights: Float[Array, " node"]) -> tuple[Array, Array, Any]:
        times = self.warp.times(heights)
        warped = *self._distances_within(times, self._warped_bounds), self.warp.slopes(times)
        pick = functools.partial(jnp.where, self._is_tip)
        return jax.tree.map(pick, super()._distances(heights), warped)

    def tree_flatten(self) -> Any:
        return (self.timetree, self.warp), (("timetree", "warp"), {})


def _place(parent: Array, node: tuple[Any, Any, Any]) -> Array:
    """A node's height, measured from the top so that rounding cannot lift it above its parent."""
    gap, low, high = node
    top = jnp.where(parent < high, parent, high)
    return top - gap * (top - low)


def _compose(upper: tuple[Array, ...], lower: tuple[Array, ...]) -> tuple[Array, ...]:
    slope, shift, most = lower
    return slope * upper[0], slope * upper[1] + shift, jnp.minimum(slope * upper[2] + shift, most)


biject_to.register(OnTree, lambda constraint: RatioTransform(constraint.timetree))
biject_to.register(OnEpochs, lambda x: _WarpedTransform(x.timetree, x.warp))
