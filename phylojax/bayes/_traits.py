"""A continuous trait on a tree, as a numpyro distribution."""

import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float
from numpyro.distributions import Distribution, biject_to, constraints

from phylojax._models.constraints import CONSTRAINTS, Constraint
from phylojax._trees import fold
from phylojax._trees.tree import Tree, with_parents
from phylojax._util.errors import InputError, expect, is_traced, located, one_of
from phylojax.bayes._arguments import SHARE, within
from phylojax.dp._brownian import check_distances, in_tip_order, ornstein_uhlenbeck, valid_lengths
from phylojax.dp._tree_folds import floats, nan_unless, topology

_REAL, _POSITIVE, _NONNEGATIVE = (CONSTRAINTS[x] for x in ("real", "positive", "nonnegative"))


class _RealOrMissing(constraints.ParameterFreeConstraint):
    event_dim = 1

    def __call__(self, x: Any) -> Any:
        return ~jnp.isinf(x).any(axis=-1)

    def feasible_like(self, prototype: Any) -> Array:
        return jnp.zeros_like(prototype)


biject_to.register(_RealOrMissing, lambda _: biject_to(constraints.real_vector))


class ContinuousTrait(Distribution):
    """The values of a continuous trait at the tips of a tree, in the order of `tree.names`.

    The trait evolves by Brownian motion, or with `alpha` by an Ornstein-Uhlenbeck process. Its
    distribution is multivariate normal, and is scored and sampled in time linear in the tips.
    Leading axes of any argument are batch axes.

    Args:
        tree: A tree with branch lengths, or several from `stack_trees`. Its last node is the root.
            Its topology and branch lengths may be traced.
        mean: The expected value: one number, or one for each tip along the last axis, such as
            `X @ beta` in a regression. The default is 0.
        rate: The variance gained per unit of branch length, sigma squared. The default is 1.
        alpha: The strength of the pull towards the mean, per unit of branch length. The default is
            0, which is Brownian motion.
        root: With `"fixed"`, the default, the process starts at the mean. With `"stationary"` it
            starts with the variance `rate / (2 * alpha)`, so `alpha` must be above 0.
        pagel_lambda: A factor from 0 to 1 on the covariances between tips, which keep their
            variances. The default is 1.
        error_variance: The variance of the measurement error: one number, or one for each tip
            along the last axis. The default is 0.
    """

    support = _RealOrMissing()
    pytree_data_fields = ("tree", "_process")

    def __init__(
        self,
        tree: Tree,
        mean: ArrayLike = 0.0,
        rate: ArrayLike = 1.0,
        *,
        alpha: ArrayLike = 0.0,
        root: str = "fixed",
        pagel_lambda: ArrayLike = 1.0,
        error_variance: ArrayLike = 0.0,
    ) -> None:
        expect(tree, Tree, "read_tree or stack_trees")
        one_of(root, ("fixed", "stationary"), "kind of root")
        valid_lengths(tree)
        if is_stationary := root == "stationary":
            alpha = _numbers(alpha, "With a stationary root, alpha", _POSITIVE)
        errors = _at_tips(error_variance, "error_variance", tree)
        self.tree = tree
        self._process = process = _Process(
            within(_at_tips(mean, "mean", tree), "mean", _REAL),
            _numbers(rate, "rate", _POSITIVE),
            _numbers(alpha, "alpha", _NONNEGATIVE),
            _numbers(pagel_lambda, "pagel_lambda", SHARE),
            within(errors, "error_variance", _NONNEGATIVE),
            is_stationary,
        )
        batch_shape = _broadcast(
            tree=tree.lengths.shape[:-1],
            mean=process.mean.shape[:-1],
            rate=process.rate.shape,
            alpha=process.alpha.shape,
            pagel_lambda=process.pagel_lambda.shape,
            error_variance=process.error_variance.shape[:-1],
        )
        super().__init__(batch_shape, (len(tree.names),), validate_args=False)

    @property
    def mean(self) -> Float[Array, "*batch tip"]:
        """The expected value at each tip."""
        return jnp.broadcast_to(self._process.mean, self.shape())

    def log_prob(self, value: Any, intermediates: Any = None) -> Float[Array, "*batch"]:
        """The log density of a value for each tip. Those that are NaN are integrated out."""
        values = _at_tips(value, "The trait", self.tree, is_shared=False)
        if not is_traced(values) and np.isinf(values).any():
            raise InputError("A trait is infinite. Give NaN for a missing value.")
        _broadcast(distribution=self.batch_shape, trait=values.shape[:-1])

        def score(parents: Any, lengths: Array, process: _Process, values: Array) -> Any:
            plans = fold.joins(parents, len(values)), fold.schedule(parents)
            return process.log_density(*plans, lengths, values)

        total, is_singular = self._over_batch(score, values, "(tip)->(),(node)")
        check_distances(self.tree, is_singular)
        return total

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Float[Array, "*batch tip"]:
        """Draw a value for each tip, with its measurement error."""

        def draw(parents: Any, lengths: Array, process: _Process, noise: Array) -> Array:
            return process.draw(fold.schedule(parents), lengths, noise)

        count = self.tree.lengths.shape[-1] + 1 + 2 * len(self.tree.names)
        noise = jax.random.normal(key, (*sample_shape, *self.batch_shape, count))
        return self._over_batch(draw, noise, "(noise)->(tip)")

    def _over_batch(self, function: Callable[..., Any], last: Array, signature: str) -> Any:
        """`function(parents, lengths, process, last)` for each member of the batch."""
        parameters, structure = jax.tree.flatten(self._process)

        def one(parents: Any, lengths: Array, *arrays: Array) -> Any:
            parents, is_tree = topology(with_parents(self.tree, parents).with_lengths(lengths))
            process = jax.tree.unflatten(structure, arrays[:-1])
            return nan_unless(is_tree, function(parents, lengths, process, arrays[-1]))

        signature = f"(branch),(tip),(),(),(),(tip),{signature}"
        if self.tree.parents.ndim == 1:  # one topology must stay concrete
            each = jnp.vectorize(one, excluded={0}, signature=signature)
        else:
            each = jnp.vectorize(one, signature=f"(branch),{signature}")
        with jax.numpy_rank_promotion("allow"):
            return each(self.tree.parents, self.tree.lengths, *parameters, last)


class _Process(eqx.Module):
    """The parameters of a `ContinuousTrait`. The methods take one member of its batch.

    Pagel's lambda scales the whole process, and the rest of a tip's variance joins its error.
    """

    mean: Float[Array, "*batch tip"]
    rate: Float[Array, "*batch"]
    alpha: Float[Array, "*batch"]
    pagel_lambda: Float[Array, "*batch"]
    error_variance: Float[Array, "*batch tip"]
    is_stationary: bool = eqx.field(static=True)

    @jax.jit
    def log_density(
        self, up: fold.Joins, down: fold.Schedule, lengths: Array, values: Array
    ) -> tuple[Float[Array, ""], Bool[Array, " node"]]:
        at_nodes, at_tips = self._variances(down, lengths, lambda x: x)
        errors = self.error_variance + (1 - self.pagel_lambda) * at_tips
        total, is_singular = ornstein_uhlenbeck(
            up, values, self.mean, errors, self.pagel_lambda * at_nodes, self.alpha * lengths
        )
        return nan_unless(self._is_valid(lengths) & ~jnp.isinf(values).any(), total), is_singular

    @jax.jit
    def draw(self, down: fold.Schedule, lengths: Array, noise: Array) -> Float[Array, " tip"]:
        def inherit(above: Array, branch: tuple[Array, Array]) -> Array:
            kept, change = branch
            return kept * above + change

        tips = len(self.mean)
        error, unshared, inherited = jnp.split(noise, [tips, 2 * tips])
        at_nodes, at_tips = self._variances(down, lengths, jnp.sqrt)
        changes = at_nodes * inherited
        branches = jnp.exp(-self.alpha * lengths), changes[:-1]
        nodes = fold.downward(inherit, down, changes[-1], branches)
        values = (
            self.mean
            + jnp.sqrt(self.pagel_lambda) * nodes[:tips]
            + jnp.sqrt(1 - self.pagel_lambda) * at_tips * unshared
            + jnp.sqrt(self.error_variance) * error
        )
        return nan_unless(self._is_valid(lengths), values)

    def _variances(
        self, down: fold.Schedule, lengths: Array, power: Callable[[Array], Array]
    ) -> tuple[Float[Array, " node"], Float[Array, " tip"]]:
        """A power of the variance of each node given its parent, and of each tip in all.

        The time has a factor of its own, so that the square root of 0 spoils no other derivative.
        """

        def after(times: Array) -> Array:
            return power(times) * power(self.rate * _mean_decay(2 * self.alpha * times))

        if self.is_stationary:
            at_root = power(self.rate / (2 * self.alpha))
            return jnp.append(after(lengths), at_root), jnp.full_like(self.mean, at_root)
        depths = fold.downward(jnp.add, down, jnp.zeros((), lengths.dtype), lengths)
        return jnp.append(after(lengths), 0), after(depths[: len(self.mean)])

    def _is_valid(self, lengths: Array) -> Bool[Array, ""]:
        is_finite = jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(self)])
        return is_finite.all() & _NONNEGATIVE.holds(lengths).all()


def _mean_decay(x: Array) -> Array:
    """`(1 - exp(-x)) / x`. Near 0, where its derivatives would cancel, it is a series."""
    is_small = x < 0.1
    small, large = jnp.where(is_small, x, 0), jnp.where(is_small, 1, x)
    series = jnp.polyval(np.array([1 / math.factorial(k) for k in range(11, 0, -1)]), -small)
    return jnp.where(is_small, series, -jnp.expm1(-large) / large)


def _numbers(given: Any, name: str, constraint: Constraint) -> Any:
    return within(floats(given, f"{name} must be numbers"), name, constraint)


def _at_tips(given: Any, name: str, tree: Tree, is_shared: bool = True) -> Any:
    """Values with the tips along the last axis. If `is_shared`, one value may stand for all."""
    tips = len(tree.names)
    if hasattr(given, "items"):
        with located(name):
            given = floats(in_tip_order(given, tree.names), "Give a number for each tip").T
    values = floats(given, f"{name} must be numbers")
    if values.shape[-1:] not in ([(tips,), (1,), ()] if is_shared else [(tips,)]):
        raise InputError(
            f"{name} has shape {values.shape}, but the tree has {tips} tips. Give a value for each "
            f"tip{', or one for all,' if is_shared else ''} along the last axis."
        )
    return (jnp if is_traced(values) else np).broadcast_to(values, (*values.shape[:-1], tips))


def _broadcast(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items() if shape)
        raise InputError(f"The batch shapes do not broadcast: {listed}.") from None
