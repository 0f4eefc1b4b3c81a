"""Continuous traits under Brownian motion, by Felsenstein's independent contrasts.

Under an Ornstein-Uhlenbeck process, a subtree estimates its root's trait times a factor, which
decays along each branch. To divide by that factor would overflow. So its log is carried up the
tree, and a contrast uses only the ratio of two factors, the smaller over the larger.
"""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from phylojax._data.taxa import meanings
from phylojax._trees import fold
from phylojax._trees.tree import Tree, describe_branch, with_parents
from phylojax._util.errors import InputError, is_traced, listing
from phylojax._util.jit import tree_where
from phylojax.dp._tree_folds import floats, known_lengths, nan_unless, topology


class _Subtree(NamedTuple):
    """A node's traits as estimated from the tips below it, with their contrasts' log density."""

    mean: Float[Array, " trait"]
    variance: Float[Array, "trait trait"]
    is_seen: Bool[Array, " trait"]
    is_exact: Bool[Array, " trait"]  # observed at a distance of 0 from the node
    is_singular: Bool[Array, ""]  # two values of some trait are at a distance of 0
    log_density: Float[Array, ""]


class _Decayed(NamedTuple):
    """A subtree whose mean estimates `exp(-decay)` times its root's trait."""

    subtree: _Subtree
    decay: Float[Array, ""]


def brownian_log_likelihood(
    traits: Mapping[str, Any] | ArrayLike,
    tree: Tree,
    rate: ArrayLike = 1.0,
    *,
    root: ArrayLike | None = None,
) -> Float[Array, ""]:
    """The log density of continuous traits that evolve by Brownian motion.

    Args:
        traits: A number or a vector for each tip: a dict by name, or an array in the order of
            `tree.names`. NaN is a missing value.
        tree: A tree with branch lengths. Two tips that have the same trait must not be at a
            distance of 0. Its topology and branch lengths may be traced.
        rate: The variance gained per unit of branch length: one number, one for each trait, or a
            covariance matrix. The default is 1.
        root: The traits at the root. By default they are integrated out under a flat prior, which
            gives the restricted likelihood (REML).
    """
    (parents, is_tree), lengths = topology(tree), valid_lengths(tree)
    plan = fold.joins(parents, len(tree.names))
    values = _by_tip(traits, tree.names)
    count = values.shape[1]
    if root is not None:
        root = _numbers(root, "The root", [(), (count,)])
    total, is_singular = _log_likelihood(plan, values, lengths, _rate(rate, count), root)
    check_distances(tree, is_singular)
    return nan_unless(is_tree, total)


def valid_lengths(tree: Tree) -> Float[Array, "*tree branch"]:
    lengths = known_lengths(tree)
    if not is_traced(lengths) and (bad := ~np.isfinite(x := np.asarray(lengths)) | (x < 0)).any():
        place = describe_branch(tree.names, int(bad.nonzero()[-1][0]))
        raise InputError(f"The length above {place} is {x[bad][0]}. Make it finite, and 0 or more.")
    return lengths


def check_distances(tree: Tree, is_singular: Bool[Array, "*batch node"]) -> None:
    if is_traced(is_singular) or not (singular := np.asarray(is_singular)).any():
        return
    member = tuple(np.argwhere(singular)[0, :-1])
    tree = with_parents(tree, np.broadcast_to(tree.parents, singular[..., 1:].shape)[member])
    clade = min(map(tree.clade, np.flatnonzero(singular[member]).tolist()), key=len)
    raise InputError(
        f"Among {listing(clade)}, a tip is at a distance of 0 from another, or from the given "
        "root, so the traits have no density. Lengthen its branch, or make its traits NaN."
    )


@jax.jit
def _log_likelihood(
    plan: fold.Joins, values: Array, lengths: Array, rate: Array, root: Array | None
) -> tuple[Float[Array, ""], Bool[Array, " node"]]:
    def jointly(values: Array, rate: Array, root: Array | None) -> tuple[Array, Array]:
        lift = functools.partial(_lift, rate=rate)
        nodes = fold.upward(lift, _combine, plan, jax.vmap(_observed)(values), lengths)
        top = jax.tree.map(lambda x: x[-1], nodes)
        top = top if root is None else _combine(top, _observed(root))
        is_valid = ~top.is_singular & (lengths >= 0).all() & (jnp.diag(_factor(rate)) > 0).all()
        is_valid &= root is None or jnp.isfinite(root).all()
        total = top.log_density * jnp.where(is_valid, 1, jnp.nan)
        return total, nodes.is_singular.at[-1].set(top.is_singular)

    count = values.shape[1]
    root = None if root is None else jnp.broadcast_to(root, count)
    with jax.default_matmul_precision("highest"):
        if rate.ndim == 2:
            return jointly(values, (rate + rate.T) / 2, root)
        rates = jnp.broadcast_to(rate, count)[:, None, None]
        roots = None if root is None else root[:, None]
        totals, is_singular = jax.vmap(jointly)(values.T[..., None], rates, roots)
    return totals.sum(), is_singular.any(axis=0)


def ornstein_uhlenbeck(
    plan: fold.Joins,
    values: Float[Array, " tip"],
    means: Float[Array, " tip"],
    errors: Float[Array, " tip"],
    variances: Float[Array, " node"],
    decays: Float[Array, " branch"],
) -> tuple[Float[Array, ""], Bool[Array, " node"]]:
    """The log density of one trait, and the nodes whose subtrees have no density.

    Args:
        plan: The tree's joins.
        values: The observed values, or NaN.
        means: The expected values.
        errors: The variance of each value about its tip's trait.
        variances: The variance of each node's trait, given its parent's. The root's is last.
        decays: For each branch, minus the log of the share of the parent's trait that is kept.
    """

    def measured(value: Array, mean: Array, error: Array) -> _Decayed:
        tip = _lift(_observed(value[None]), error, 1.0)
        return _Decayed(tip._replace(mean=tip.mean - mean), zero)

    def lift(below: _Decayed, branch: tuple[Array, Array]) -> _Decayed:
        variance, decay = branch
        subtree = _lift(below.subtree, variance, jnp.exp(-2 * below.decay))
        return _Decayed(subtree, below.decay + decay)

    def combine(left: _Decayed, right: _Decayed) -> _Decayed:
        has_left, has_right = left.subtree.is_seen[0], right.subtree.is_seen[0]
        is_nearer = has_left & (~has_right | (left.decay <= right.decay))
        near, far = tree_where(is_nearer, (left, right), (right, left))
        ratio = jnp.exp(jnp.where(has_left & has_right, near.decay - far.decay, 0))
        return _Decayed(_combine(near.subtree, far.subtree, ratio), near.decay)

    zero = jnp.zeros((), values.dtype)
    with jax.default_matmul_precision("highest"):
        tips = jax.vmap(measured)(values, means, errors)
        nodes = fold.upward(lift, combine, plan, tips, (variances[:-1], decays))
        # The root's prior acts as a measurement of 0, which has not decayed.
        prior = measured(zero, zero, variances[-1])
        top = combine(prior, jax.tree.map(lambda x: x[-1], nodes)).subtree
    total = nan_unless(~top.is_singular, top.log_density)
    return total, nodes.subtree.is_singular.at[-1].set(top.is_singular)


def _observed(values: Float[Array, " trait"]) -> _Subtree:
    is_seen, zero = ~jnp.isnan(values), jnp.zeros((), values.dtype)
    variance = jnp.full(2 * values.shape, zero)
    return _Subtree(jnp.where(is_seen, values, 0), variance, is_seen, is_seen, zero > 0, zero)


def _lift(below: _Subtree, length: Array, rate: Array | float) -> _Subtree:
    variance, is_exact = below.variance + length * rate, below.is_exact & (length == 0)
    return below._replace(variance=variance, is_exact=is_exact)


def _combine(left: _Subtree, right: _Subtree, ratio: Array | float = 1.0) -> _Subtree:
    """Join two sister estimates. A trait that both have is corrected by their contrast.

    The right one estimates `ratio` times what the left one does. Unless that is 1, the left one
    must have every trait that the right one has.
    """
    shared, identity = left.is_seen & right.is_seen, jnp.eye(len(left.mean))
    contrast = jnp.where(shared, ratio * left.mean - right.mean, 0)
    spread = ratio**2 * left.variance + right.variance
    spread = jnp.where(shared[:, None] & shared[None], spread, identity)
    inverse, log_determinant = _inverted(spread)
    covariance = jnp.where(left.is_seen[:, None], ratio * left.variance, -right.variance)
    from_right = jnp.diag(~left.is_seen) + jnp.where(shared[None], covariance, 0) @ inverse
    from_left = identity - ratio * from_right
    terms = contrast @ inverse @ contrast + log_determinant + shared.sum() * np.log(2 * np.pi)
    return _Subtree(
        from_left @ left.mean + from_right @ right.mean,
        # As a sum, which does not cancel when one branch is far shorter than the other.
        from_left @ left.variance @ from_left.T + from_right @ right.variance @ from_right.T,
        left.is_seen | right.is_seen,
        left.is_exact | right.is_exact,
        left.is_singular | right.is_singular | (left.is_exact & right.is_exact).any(),
        left.log_density + right.log_density - terms / 2,
    )


def _factor(matrix: Array) -> Array:
    return jnp.sqrt(matrix) if len(matrix) == 1 else jnp.linalg.cholesky(matrix)


def _inverted(matrix: Array) -> tuple[Array, Array]:
    """The inverse and the log of the determinant, by Gauss-Jordan elimination.

    LAPACK would be slower on so small a matrix, and two batches in it at once can deadlock XLA.
    """

    def eliminate(matrix: Array, k: Array) -> tuple[Array, Array]:
        pivot, is_k = matrix[k, k], jnp.arange(len(matrix)) == k
        row = jnp.where(is_k, 1, matrix[k]) / pivot
        others = jnp.where(is_k[None], 0, matrix) - jnp.outer(matrix[:, k], row)
        return jnp.where(is_k[:, None], row[None], others), jnp.log(pivot)

    inverse, logs = jax.lax.scan(eliminate, matrix, jnp.arange(len(matrix)), unroll=3)
    return inverse, logs.sum()


def in_tip_order(traits: Any, names: tuple[str, ...]) -> Any:
    """A dict or a pandas object as a list with an item for each tip, or anything else as it is."""
    if hasattr(traits, "columns"):  # a DataFrame, whose items are its columns
        traits = dict(zip(traits.index, np.asarray(traits), strict=True))
    if hasattr(traits, "items"):
        by_name = dict(traits.items())
        tips = meanings(by_name, names)
        if extra := [name for name in by_name if name not in tips]:
            raise InputError(f"The tree has no tip {listing(extra)}. Rename or drop the traits.")
        by_tip = {tips[name]: value for name, value in by_name.items()}
        if missing := [name for name in names if name not in by_tip]:
            raise InputError(
                f"There are no traits for {listing(missing)}. Give NaN for unknown ones."
            )
        traits = [by_tip[name] for name in names]
    return traits


def _by_tip(traits: Any, names: tuple[str, ...]) -> Any:
    traits = in_tip_order(traits, names)
    values = floats(traits, "The traits, with as many for every tip, must be numbers")
    if values.shape[:1] != (len(names),) or values.ndim > 2 or not values.size:
        raise InputError(
            f"The tree has {len(names)} tips, but the traits have shape {values.shape}. Give a "
            "number or a vector for each tip."
        )
    if not is_traced(values) and np.isinf(values).any():
        raise InputError("A trait is infinite. Give NaN for a missing value.")
    return values.reshape(len(names), -1)


def _rate(given: Any, count: int) -> Any:
    rate = _numbers(given, "The rate", [(), (count,), (count, count)])
    if is_traced(rate):
        return rate
    is_symmetric = abs(rate - rate.T).max() <= 1e-6 * abs(rate).max()
    if not is_symmetric or (np.linalg.eigvalsh(rate) if rate.ndim == 2 else rate).min() <= 0:
        raise InputError("A rate must be positive, and a matrix symmetric and positive definite.")
    return rate


def _numbers(given: Any, name: str, shapes: list[tuple[int, ...]]) -> Any:
    values = floats(given, f"{name} must be numbers")
    if values.shape not in shapes:
        wanted = " or ".join(map(str, shapes))
        raise InputError(f"{name} has shape {values.shape}, but these traits need {wanted}.")
    if not is_traced(values) and not np.isfinite(values).all():
        raise InputError(f"{name} must be finite, not {given!r:.60}.")
    return values
