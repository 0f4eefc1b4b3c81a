"""codeml's models of selection that varies among sites."""

import abc
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from phylojax._models.beta import beta_medians
from phylojax._models.parameters import parameter
from phylojax._models.rates import MOST_CATEGORIES
from phylojax._models.substitution import AbstractProcess, AbstractSubstitution, Process, shares
from phylojax._util.errors import InputError, whole_number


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
        codons: A `GY94` or `MG94`, for what the classes share. Its own omega is dropped.
        weights: The proportions of conserved and neutral sites.
        omega0: That of the conserved sites, from 0 to below 1.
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
        codons: A `GY94` or `MG94`, for what the classes share. Its own omega is dropped.
        weights: The proportions of conserved, neutral and selected sites.
        omega0: That of the conserved sites, from 0 to below 1.
        omega2: That of the selected sites.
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
    """Omega follows a beta(`p`, `q`), as the medians of equally likely categories.

    Args:
        codons: A `GY94` or `MG94`, for what the classes share. Its own omega is dropped.
        p: The first shape of the beta distribution.
        q: Its second shape.
        categories: Into how many it is cut.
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
        codons: A `GY94` or `MG94`, for what the classes share. Its own omega is dropped.
        weights: The proportions of sites in the beta distribution and in the selected class.
        p: The first shape of the beta distribution.
        q: Its second shape.
        omega: That of the selected sites.
        categories: Into how many the beta distribution is cut.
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
    """Branch-site model A: M1a, but that some sites have `omega2` on the branches marked 1.

    Args:
        codons: A `GY94` or `MG94`, for what the classes share. Its own omega is dropped.
        weights: The proportions of conserved, neutral and selected sites. The selected ones are
            split in the proportion of the first two, which gives codeml's classes 0, 1, 2a and 2b.
        omega0: That of the conserved sites, from 0 to below 1.
        omega2: That of the selected sites on the marked branches: at least 1.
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
        """In the background and in the foreground."""
        background = _joined(self.omega0, 1, self.omega0, 1)
        return jnp.stack([background, _joined(self.omega0, 1, self.omega2, self.omega2)], axis=1)
