"""The default variational families: of a value for each branch, and of the other parameters."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Float
from numpyro.distributions import Distribution, constraints

from phylojax.bayes._variational.network import SubsplitNetwork
from phylojax.bayes._variational.support import Branches

_SLOPE = 8 / np.pi  # the square of the slope at 0 of the logit of the normal distribution function
_PRIOR_DRAWS = 10.0  # the weight that pulls an estimate for one split to that for all


def _exponential(normal: Array) -> Array:
    """Nearly the exponential distribution's quantile, for that of the normal."""
    return jax.nn.softplus(normal * jnp.sqrt(_SLOPE + normal**2 / 4))


def _normal(exponential: Array) -> tuple[Array, Array]:
    """The inverse of `_exponential`, and the log of its derivative."""
    log_share = jnp.log(-jnp.expm1(-exponential))
    logit = exponential + log_share
    root = jnp.sqrt(_SLOPE**2 + logit**2)
    factor = (_SLOPE + root) / 2
    return logit / jnp.sqrt(factor), jnp.log(jnp.sqrt(factor) / root) - log_share


class _Chained(Distribution):
    """Normal values, each correlated with those of the branch's parent and sibling.

    Lengths are a function of them that gives an exponential distribution near 0, and nearly a
    gamma further out. Their sum is then raised to a power, since all may stretch together.
    """

    pytree_data_fields = ("_units", "_table", "_parent", "_sibling", "_power")

    def __init__(self, branches: Branches, units: Array, table: Array, power: Array | None) -> None:
        own = np.arange(len(units))
        is_second = (branches.above % 2 == 1) & (branches.sibling != own)
        links = jnp.tanh(table[:, 2:]) * jnp.stack([branches.parent != own, is_second], axis=1)
        self._table = table[:, 0], jnp.exp(table[:, 1]), links.T, jnp.sqrt(1 - links.T**2)
        self._units, self._power = units, power
        self._parent, self._sibling = branches.parent, branches.sibling
        super().__init__((), own.shape, validate_args=False)

    @constraints.dependent_property(is_discrete=False, event_dim=1)
    def support(self) -> Any:
        each = constraints.real if self._power is None else constraints.positive
        return constraints.independent(each, 1)

    def _stretched(self, lengths: Array, power: Array) -> tuple[Array, Array]:
        """The lengths with their sum to a power, about the medians' sum; and the log Jacobian."""
        usual = (self._units * _exponential(self._table[0])).sum()
        log_factor = (power - 1) * jnp.log(lengths.sum() / usual)
        jacobian = jnp.log(power) + len(self._units) * log_factor
        return lengths * jnp.exp(log_factor), jacobian

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        noise = jax.random.normal(key, sample_shape + self.event_shape)
        return jnp.vectorize(self._of_noise, signature="(n)->(n)")(noise)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return jnp.vectorize(self._log_density, signature="(n)->()")(value)

    def quantile(self, share: Array) -> Array:
        """Before any stretch."""
        values = self._table[0] + self._table[1] * jax.scipy.special.ndtri(share)
        return self._units * (values if self._power is None else _exponential(values))

    def _of_noise(self, noise: Array) -> Array:
        centre, scale, links, rests = self._table
        noise = rests[0] * (links[1] * noise[self._sibling] + rests[1] * noise)

        def double(_: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            values, link, above = state
            return values + link * values[above], link * link[above], above[above]

        first = noise, links[0], self._parent
        values = centre + scale * jax.lax.fori_loop(0, len(scale).bit_length(), double, first)[0]
        if self._power is None:
            return self._units * values
        return self._stretched(self._units * _exponential(values), self._power)[0]

    def _log_density(self, value: Array) -> Array:
        centre, scale, links, rests = self._table
        values, total = value / self._units, -jnp.log(self._units * scale * rests.prod(0)).sum()
        if self._power is not None:
            value, jacobian = self._stretched(value, 1 / self._power)
            values, slopes = _normal(value / self._units)
            total += jacobian + slopes.sum()
        values = (values - centre) / scale
        noise = (values - links[0] * values[self._parent]) / rests[0]
        noise = (noise - links[1] * noise[self._sibling]) / rests[1]
        return total + jax.scipy.stats.norm.logpdf(noise).sum()


class SplitFamily(eqx.Module):
    """The default distribution of branch lengths, given a topology. `vi` makes and trains it.

    Each length is nearly gamma, and correlated with its neighbours. Its parameters are sums of a
    term for its split and one for the subsplit at each of its ends.
    """

    _units: Float[Array, " split"]
    # A centre, the log of a scale, and the links to the parent and the sibling:
    _by_split: Float[Array, "split 4"]
    _by_below: Float[Array, "subsplit 4"]
    _by_above: Float[Array, "side 4"]
    _log_power: Float[Array, ""] | None  # for lengths; other values may have any sign

    @property
    def n_splits(self) -> int:
        """The number of rows of a table that `Branches.split` indexes."""
        return len(self._by_split)

    @property
    def n_subsplits(self) -> int:
        """The number of rows of a table that `Branches.below` indexes. `above` needs twice that."""
        return len(self._by_below)

    def quantile(self, branches: Branches, shares: ArrayLike) -> Float[Array, "*shares branch"]:
        """About these quantiles of each length, without gradients, to start other families."""
        each = jnp.vectorize(self._chained(branches).quantile, signature="()->(n)")
        return jax.lax.stop_gradient(each(shares))

    def __call__(self, branches: Branches) -> Distribution:
        """The distribution of the lengths of these branches."""
        return self._chained(branches)

    def _chained(self, branches: Branches) -> _Chained:
        table = self._by_split[branches.split]
        table += self._by_below[branches.below]
        table += self._by_above[branches.above]
        units = jax.lax.stop_gradient(self._units)[branches.split]
        power = None if self._log_power is None else jnp.exp(self._log_power)
        return _Chained(branches, units, table, power)

    def __repr__(self) -> str:
        return f"SplitFamily({self.n_splits - 1} splits)"


def fitted_family(
    network: SubsplitNetwork,
    branches: Branches,
    values: Float[np.ndarray, "draw branch"],
    weights: Float[np.ndarray, " draw"],
    are_lengths: bool,
) -> SplitFamily:
    """The family with about the moments of some draws."""
    weights = np.broadcast_to(weights[:, None], values.shape)
    numbers = branches.split, branches.below, branches.above
    counts = network.n_splits, network.n_subsplits, 2 * network.n_subsplits

    def means(x: np.ndarray, usual: Any, prior: float = _PRIOR_DRAWS, kind: int = 0) -> np.ndarray:
        sums = (
            np.bincount(numbers[kind].ravel(), y.ravel(), counts[kind])
            for y in (weights * x, weights)
        )
        return (next(sums) + prior * usual) / (next(sums) + prior)

    def centres(x: np.ndarray) -> np.ndarray:
        """A split that was never seen is like the rare ones."""
        rarity = weights / np.bincount(numbers[0].ravel(), weights.ravel())[numbers[0]] ** 2
        return means(x, np.average(x, weights=rarity), 1e-3)

    typical = centres(values)
    squares = (values - typical[branches.split]) ** 2 + 1e-12 * values**2 + 1e-300
    if are_lengths:  # the scale of a gamma distribution is its variance over its mean
        ratios = squares / typical[branches.split]
        units = means(ratios, np.average(ratios, weights=weights))
        values = np.asarray(_normal(values / units[branches.split])[0])
    else:
        units = np.sqrt(means(squares, np.average(squares, weights=weights)))
        values = values / units[branches.split]
    tables = [np.zeros((count, 4)) for count in counts]
    tables[0][:, 0] = centres(values)
    values = values - tables[0][branches.split, 0]
    for kind in 1, 2, 1, 2:
        values += tables[kind][numbers[kind], 0]
        tables[kind][:, 0] = means(values, 0, kind=kind)
        values -= tables[kind][numbers[kind], 0]
    scales = np.sqrt(means(values**2, 1))
    tables[0][:, 1], values = np.log(scales), values / scales[branches.split]
    for column, others in enumerate([branches.parent, branches.sibling], 2):
        other = np.take_along_axis(values, np.asarray(others), axis=1) * (
            others != np.arange(others.shape[1])
        )
        link = means(values * other, 0, 10 * _PRIOR_DRAWS).clip(-0.9, 0.9)
        tables[0][:, column], link = np.arctanh(link), link[branches.split]
        values = (values - link * other) / np.sqrt(1 - link**2)
    return SplitFamily(*jax.device_put([units, *tables, np.zeros(()) if are_lengths else None]))


class ConditionalNormal(eqx.Module):
    """A normal distribution of some parameters, whose mean follows the size of the tree."""

    # Of the size and the parameters together, in the draws that it was fitted to:
    centre: Float[Array, " column"]
    root: Float[Array, "column column"]  # of the covariance
    # What is learnt, in the coordinates that those whiten:
    shift: Float[Array, " parameter"]
    slope: Float[Array, " parameter"]
    factor: Float[Array, "parameter parameter"]

    @staticmethod
    def fitted(draws: Float[np.ndarray, "draw column"]) -> "ConditionalNormal":
        count, covariance = draws.shape[1] - 1, np.atleast_2d(np.cov(draws.T, bias=True))
        covariance += np.diag(np.diag(covariance) * count / len(draws) + 1e-12)
        zeros = np.zeros(count), np.zeros(count), np.zeros((count, count))
        return ConditionalNormal(
            *jax.device_put([draws.mean(axis=0), np.linalg.cholesky(covariance), *zeros])
        )

    def _given(self, size: Array) -> tuple[Array, Array]:
        """The mean and a triangular root of the covariance."""
        centre, root = jax.lax.stop_gradient((self.centre, self.root))
        size = (size - centre[0]) / root[0, 0]
        mean = centre[1:] + root[1:, 0] * size + root[1:, 1:] @ (self.shift + self.slope * size)
        factor = jnp.tril(self.factor, -1) / np.sqrt(len(centre))
        return mean, root[1:, 1:] @ (factor + jnp.diag(jnp.exp(jnp.diag(self.factor))))

    def sample(self, key: Any, size: Array) -> Array:
        mean, root = self._given(size)
        return mean + root @ jax.random.normal(key, mean.shape)

    def log_prob(self, value: Array, size: Array) -> Array:
        mean, root = self._given(size)
        noise = solve_triangular(root, value - mean, lower=True)
        return (jax.scipy.stats.norm.logpdf(noise) - jnp.log(jnp.diag(root))).sum()
