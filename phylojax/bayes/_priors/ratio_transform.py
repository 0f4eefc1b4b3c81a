"""The ratio transform (Fourment and Darling 2019; Ji et al. 2023).

A node lies at some ratio of the way from the least height that the nodes below allow to the height
of its parent, or to its own greatest if that is less. Tips with uncertain dates and calibrated
nodes follow the same rule. Under a prior with epochs, inner nodes follow it in warped time.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from numpyro.distributions import constraints
from numpyro.distributions.transforms import Transform, biject_to

from phylojax._trees import binary, fold
from phylojax._util.errors import expect
from phylojax.bayes._priors.epochs import Warp
from phylojax.bayes._priors.height_bounds import Bounds
from phylojax.bayes._priors.timetree import TimeTree

Heights = Float[Array, "*batch node"]
Free = Float[Array, "*batch free"]


class OnTree(constraints.Constraint):
    """The heights that a time tree allows."""

    event_dim = 1

    def __init__(self, timetree: TimeTree) -> None:
        self.timetree = timetree

    def __call__(self, heights: Any) -> Bool[Array, "*batch"]:
        low, high = self.timetree._bounds
        slack = 1e-9 * (1 + abs(self.timetree.present))  # for heights that were read from text

        def holds(own: Float[Array, " node"]) -> Array:
            within = (own >= low - slack) & (own <= high + slack)
            return within.all() & (self.timetree.durations(own) >= 0).all()

        return jnp.vectorize(holds, signature="(n)->()")(self.timetree._heights(heights))

    def feasible_like(self, prototype: Any) -> Heights:
        return jnp.broadcast_to(self.timetree.start, jnp.shape(prototype))

    def tree_flatten(self) -> Any:
        return (self.timetree,), (("timetree",), {})

    def __repr__(self) -> str:
        return f"the heights of {self.timetree}"


class OnEpochs(OnTree, constraints.greater_than):
    """The same heights, to be sampled in warped time.

    The warp depends on other sites. numpyro expects that only of a support with a `lower_bound`.
    """

    def __init__(self, timetree: TimeTree, warp: Warp) -> None:
        self.timetree, self.warp, self.lower_bound = timetree, warp, timetree._bounds.low

    def tree_flatten(self) -> Any:
        names = "timetree", "warp", "lower_bound"
        return (self.timetree, self.warp, self.lower_bound), (names, {})


class RatioTransform(Transform):
    """From one real number for each free node of a time tree to the heights of all its nodes.

    The numbers are the logits of the ratios, shifted so that zeros give an evenly spaced tree. For
    a root without a greatest age, it is the log of its height above the least.
    """

    domain = constraints.real_vector

    def __init__(self, timetree: TimeTree) -> None:
        expect(timetree, TimeTree, "TimeTree(tree, dates)")
        self.timetree = timetree

    @property
    def codomain(self) -> OnTree:
        """The heights that the time tree allows."""
        return OnTree(self.timetree)

    def __call__(self, x: Any) -> Heights:
        """The heights."""
        return jnp.vectorize(self._forward, signature="(f)->(n)")(x)

    def _forward(self, x: Float[Array, " free"]) -> Float[Array, " node"]:
        even, free = self.timetree._even, self.timetree._free
        return self._placed(jnp.asarray(even).at[free].add(x, unique_indices=True))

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
        if timetree._order is not None:
            return fold.downward(_place, timetree._order, root, (gaps[:-1], low[:-1], high[:-1]))
        # A node's height is min(slope * its parent's + shift, most), and such maps compose.
        slopes, shifts = (1 - gaps).at[-1].set(0), (gaps * low).at[-1].set(root)
        steps = slopes, shifts, slopes * jnp.minimum(high, root) + shifts
        _, heights, most = binary.from_root(timetree.tree.parents, steps, _compose, (0, root, root))
        return jnp.where(low < high, jnp.minimum(heights, most), low)

    def _rooms(self, heights: Float[Array, " node"]) -> tuple[Array, Array, Any]:
        """For each node, the room below it and above it, and the height of a unit of that room."""
        return *self._rooms_within(heights, self.timetree._bounds), 1

    def _rooms_within(self, heights: Float[Array, " node"], bounds: Bounds) -> tuple[Array, Array]:
        timetree, (low, high) = self.timetree, bounds
        tops = jnp.minimum(heights[timetree.tree.parents], high[:-1])
        above = jnp.append(
            tops - heights[:-1], jnp.where(timetree._is_capped, high[-1] - heights[-1], 1)
        )
        return heights - low, above

    def _inverse(self, y: Any) -> Free:
        def logits(heights: Float[Array, " node"]) -> Float[Array, " free"]:
            (below, above, _), free = self._rooms(heights), self.timetree._free
            return jnp.log(below[free] / above[free]) - self.timetree._even[free]

        return jnp.vectorize(logits, signature="(n)->(f)")(self.timetree._heights(y))

    def log_abs_det_jacobian(self, x: Any, y: Any, intermediates: Any = None) -> Array:
        """The Jacobian is triangular, since a height depends only on those above it."""

        def logs(free: Float[Array, " free"], heights: Float[Array, " node"]) -> Array:
            timetree, (below, _, unit) = self.timetree, self._rooms(heights)
            gaps = jax.nn.log_sigmoid(-(free + timetree._even[timetree._free]))
            return (
                jnp.log((below * unit)[timetree._free]).sum()
                + gaps[:-1].sum()
                + jnp.where(timetree._is_capped, gaps[-1:], 0).sum()
            )

        return jnp.vectorize(logs, signature="(f),(n)->()")(x, y)

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """That of the heights."""
        return (*shape[:-1], len(self.timetree.start))

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """That of the free numbers."""
        return (*shape[:-1], len(self.timetree._free))

    def tree_flatten(self) -> Any:
        """It is a pytree."""
        return (self.timetree,), (("timetree",), {})


class _WarpedTransform(RatioTransform):
    """Tips are placed in plain time, since their density has no jump for a warp to cancel."""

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
        own = jax.nn.sigmoid(-logits[:tips]), low[:tips], high[:tips]
        return jnp.append(_place(inner[self.timetree.tree.parents[:tips]], own), inner[tips:])

    def _rooms(self, heights: Float[Array, " node"]) -> tuple[Array, Array, Any]:
        times = self.warp.times(heights)
        warped = *self._rooms_within(times, self._warped_bounds), self.warp.slopes(times)
        pick = functools.partial(jnp.where, self._is_tip)
        return jax.tree.map(pick, super()._rooms(heights), warped)

    def tree_flatten(self) -> Any:
        return (self.timetree, self.warp), (("timetree", "warp"), {})


def _place(parent: Array, node: tuple[Any, Any, Any]) -> Array:
    """Measured from the top, so that rounding cannot lift a node above its parent."""
    gap, low, high = node
    top = jnp.where(parent < high, parent, high)
    return top - gap * (top - low)


def _compose(upper: tuple[Array, ...], lower: tuple[Array, ...]) -> tuple[Array, ...]:
    slope, shift, most = lower
    return slope * upper[0], slope * upper[1] + shift, jnp.minimum(slope * upper[2] + shift, most)


biject_to.register(OnTree, lambda constraint: RatioTransform(constraint.timetree))
biject_to.register(OnEpochs, lambda x: _WarpedTransform(x.timetree, x.warp))
