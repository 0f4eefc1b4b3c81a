"""codeml's site and branch-site models, in which omega varies among sites."""

import abc
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jaxtyping import Array, Float

from phylojax._models.parameters import parameter
from phylojax._models.rates import MOST_CATEGORIES
from phylojax._models.substitution import AbstractProcess, AbstractSubstitution, Process, shares
from phylojax._util.errors import InputError, whole_number

_LEAST, _MOST = 1e-3, 1e3  # the shapes of a beta distribution are clipped to this range
_TERMS = 120  # of its continued fraction: enough for the largest shapes


def _with_omega(codons: Any, omega: Array | None) -> Any:
    return eqx.tree_at(lambda model: model.omega, codons, omega, is_leaf=lambda x: x is None)


def _without_omega(codons: Any) -> Any:
    if not isinstance(codons, AbstractSubstitution) or "omega" not in codons.__dataclass_fields__:
        raise InputError(f"A site model starts with GY94(...) or MG94(...), not {codons!r:.60}.")
    return _with_omega(codons, None)


class AbstractOmegaClasses(AbstractProcess):
    """Classes of sites that differ only in omega, and share one scale."""

    codons: AbstractSubstitution = eqx.field(converter=_without_omega)

    @property
    @abc.abstractmethod
    def class_weights(self) -> Float[Array, " class"]:
        """The proportion of sites in each class."""

    @property
    @abc.abstractmethod
    def class_omegas(self) -> Float[Array, "class *mark"]:
        """The omega of each class."""

    def _process(self) -> Process:
        weights, omegas = self.class_weights, self.class_omegas
        each = jax.vmap(lambda omega: _with_omega(self.codons, omega)._process())(omegas.ravel())
        states = each.frequencies.shape[-1]
        return Process(
            each.matrices.reshape(len(weights), -1, states, states),
            each.speeds.reshape(len(weights), -1),
            weights,
            each.frequencies.reshape(len(weights), -1, states)[:, 0],
        )


def _weights(*default: float) -> Any:
    return parameter("simplex", default=default, shape=(len(default),))


def _joined(*pieces: Array | float | Sequence[Array | float]) -> Array:
    return jnp.hstack([jnp.asarray(piece, float) for piece in pieces])


class M1a(AbstractOmegaClasses):
    """Nearly neutral: a class with `omega0` below 1, and a class with omega 1.

    Args:
        codons: The `GY94` or `MG94` that gives kappa and the frequencies. Its omega is ignored.
        weights: The proportions of conserved and neutral sites; by default 0.6 and 0.4.
        omega0: The omega of the conserved sites, from 0 to below 1; by default 0.2.
    """

    weights: Float[Array, "2"] = _weights(0.6, 0.4)
    omega0: Float[Array, ""] = parameter("proportion", default=0.2, shape=())

    @property
    def class_weights(self) -> Float[Array, "2"]:
        return shares(self.weights)

    @property
    def class_omegas(self) -> Float[Array, "2"]:
        return _joined(self.omega0, 1)


class M2a(AbstractOmegaClasses):
    """Positive selection: the classes of M1a, and one with `omega2` of at least 1.

    Args:
        codons: The `GY94` or `MG94` that gives kappa and the frequencies. Its omega is ignored.
        weights: The proportions of conserved, neutral and selected sites; by default 0.6, 0.3, 0.1.
        omega0: The omega of the conserved sites, from 0 to below 1; by default 0.2.
        omega2: The omega of the selected sites, at least 1; by default 3.
    """

    weights: Float[Array, "3"] = _weights(0.6, 0.3, 0.1)
    omega0: Float[Array, ""] = parameter("proportion", default=0.2, shape=())
    omega2: Float[Array, ""] = parameter("selected", default=3.0, shape=())

    @property
    def class_weights(self) -> Float[Array, "3"]:
        return shares(self.weights)

    @property
    def class_omegas(self) -> Float[Array, "3"]:
        return _joined(self.omega0, 1, self.omega2)


class M7(AbstractOmegaClasses):
    """Omega has a beta(`p`, `q`) distribution, taken as the medians of equally likely categories.

    Args:
        codons: The `GY94` or `MG94` that gives kappa and the frequencies. Its omega is ignored.
        p: The first shape of the beta distribution; by default 0.5.
        q: The second shape of the beta distribution; by default 1.
        categories: The number of categories of the beta distribution; by default 10.
    """

    p: Float[Array, ""] = parameter("positive", default=0.5, shape=())
    q: Float[Array, ""] = parameter("positive", default=1.0, shape=())
    categories: int = eqx.field(static=True, default=10, kw_only=True)

    def __post_init__(self) -> None:
        self.categories = whole_number(self.categories, "M7's categories", 1, MOST_CATEGORIES)

    @property
    def class_weights(self) -> Float[Array, " class"]:
        return jnp.full(self.categories, 1 / self.categories)

    @property
    def class_omegas(self) -> Float[Array, " class"]:
        return beta_medians(self.p, self.q, self.categories)


class M8(AbstractOmegaClasses):
    """Positive selection: the beta of M7, and a class with `omega` of at least 1.

    Args:
        codons: The `GY94` or `MG94` that gives kappa and the frequencies. Its omega is ignored.
        weights: The proportions of beta-distributed and selected sites; by default 0.9 and 0.1.
        p: The first shape of the beta distribution; by default 0.5.
        q: The second shape of the beta distribution; by default 1.
        omega: The omega of the selected sites, at least 1; by default 3.
        categories: The number of categories of the beta distribution; by default 10.
    """

    weights: Float[Array, "2"] = _weights(0.9, 0.1)
    p: Float[Array, ""] = parameter("positive", default=0.5, shape=())
    q: Float[Array, ""] = parameter("positive", default=1.0, shape=())
    omega: Float[Array, ""] = parameter("selected", default=3.0, shape=())
    categories: int = eqx.field(static=True, default=10, kw_only=True)

    def __post_init__(self) -> None:
        self.categories = whole_number(self.categories, "M8's categories", 1, MOST_CATEGORIES)

    @property
    def class_weights(self) -> Float[Array, " class"]:
        beta, selected = shares(self.weights)
        return _joined(jnp.full(self.categories, beta / self.categories), selected)

    @property
    def class_omegas(self) -> Float[Array, " class"]:
        return _joined(beta_medians(self.p, self.q, self.categories), self.omega)


class BranchSite(AbstractOmegaClasses):
    """Branch-site model A: like M1a, but some sites have `omega2` on the branches marked 1.

    Args:
        codons: The `GY94` or `MG94` that gives kappa and the frequencies. Its omega is ignored.
        weights: The proportions of conserved, neutral and selected sites; by default 0.6, 0.3, 0.1.
            The third is split in the ratio of the first two, into codeml's classes 2a and 2b.
        omega0: The omega of the conserved sites, from 0 to below 1; by default 0.2.
        omega2: The omega of the selected sites on the marked branches, at least 1; by default 3.
    """

    weights: Float[Array, "3"] = _weights(0.6, 0.3, 0.1)
    omega0: Float[Array, ""] = parameter("proportion", default=0.2, shape=())
    omega2: Float[Array, ""] = parameter("selected", default=3.0, shape=())

    @property
    def class_weights(self) -> Float[Array, "4"]:
        weights = shares(self.weights)
        return _joined(weights[:2], weights[2] * shares(weights[:2]))

    @property
    def class_omegas(self) -> Float[Array, "4 2"]:
        """The omega of each class on the background and on the foreground branches."""
        background = _joined(self.omega0, 1, self.omega0, 1)
        return jnp.stack([background, _joined(self.omega0, 1, self.omega2, self.omega2)], axis=1)


def beta_medians(p: Array, q: Array, categories: int) -> Float[Array, " category"]:
    """The medians of equally likely bins of beta(p, q), differentiable to any order."""
    p, q = (jnp.where(x < _LEAST, _LEAST, jnp.where(x > _MOST, _MOST, x)) for x in (p, q))
    wanted = np.log((np.arange(categories) + 0.5) / categories)

    def excess(logit: Array) -> Array:
        return _log_distribution(logit, p, q)[0] - wanted

    def solve(_: object, start: Array) -> Array:
        """The log of the distribution function is concave in the logit, so Newton converges."""
        shapes = jax.lax.stop_gradient((p, q))

        def step(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
            value, derivative = _log_distribution(state[0], *shapes)
            return state[0] - (value - wanted) / derivative, abs(value - wanted).max(), state[2] + 1

        enough = jnp.finfo(start.dtype).eps ** 0.6  # the last step squares it
        first = start, jnp.asarray(np.inf, start.dtype), 0
        return jax.lax.while_loop(lambda x: (x[1] > enough) & (x[2] < 100), step, first)[0]

    mode = jnp.full(categories, jax.lax.stop_gradient(jnp.log(p / q)))
    logits = jax.lax.custom_root(excess, mode, solve, lambda g, y: y / g(jnp.ones_like(y)))
    return jax.nn.sigmoid(logits)


def _log_distribution(logit: Array, p: Array, q: Array) -> tuple[Array, Array]:
    """log I(x; p, q), by DLMF 8.17.22, and its derivative with respect to the logit of x."""
    log_beta = gammaln(p) + gammaln(q) - gammaln(p + q)
    log_density = p * jax.nn.log_sigmoid(logit) + q * jax.nn.log_sigmoid(-logit) - log_beta
    upper = logit > jnp.log((p + 1) / (q + 1))  # there the other tail converges faster
    a, b = jnp.where(upper, q, p), jnp.where(upper, p, q)
    x = jax.nn.sigmoid(jnp.where(upper, -logit, logit))

    def unwind(rest: Array, m: Array) -> tuple[Array, None]:
        odd = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        even = (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2))
        return 1 + odd / (1 + even / rest), None

    counts = jnp.arange(_TERMS // 2, dtype=x.dtype)
    fraction = jax.lax.scan(unwind, jnp.ones_like(x), counts, reverse=True)[0]
    log_tail = log_density - jnp.log(a * fraction)
    value = jnp.where(upper, jnp.log(-jnp.expm1(jnp.where(upper, log_tail, -1))), log_tail)
    return value, jnp.exp(log_density - value)
