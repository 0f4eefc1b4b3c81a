"""The base classes of substitution models, and helpers for rate matrices."""

import abc
from typing import TYPE_CHECKING, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._models.parameters import AbstractParameterised
from phylojax._util.errors import InputError


class Process(NamedTuple):
    """A mixture of components, each with a rate matrix for each mark that a branch can have.

    Normalising sums take absolute values, so that an invalid negative number keeps its sign.
    """

    matrices: Float[Array, "*site component mark state state"]  # with zero diagonals
    speeds: Float[Array, "*site component mark"]  # the mean rate of each matrix
    weights: Float[Array, "*site component"]  # these sum to 1
    frequencies: Float[Array, "*site component state"]  # at the root; these sum to 1

    def mean_speed(self) -> Float[Array, "*site mark"]:
        return (self.weights[..., None] * self.speeds).sum(axis=-2)

    def times(self, factor: Float[Array, "*site mark"]) -> "Process":
        return self._replace(
            matrices=self.matrices * factor[..., None, :, None, None],
            speeds=self.speeds * abs(factor)[..., None, :],
        )


def reciprocal(speed: Array) -> Array:
    """1 / speed, or 1 for a speed of zero, as when only one state has a frequency above zero."""
    return 1 / jnp.where(speed == 0, 1, speed)


def shares(weights: Float[Array, "*batch k"]) -> Float[Array, "*batch k"]:
    return weights / abs(weights).sum(axis=-1, keepdims=True)


class AbstractProcess(AbstractParameterised):
    """A substitution model, or a combination of several, such as `Mixture` or `ByBranch`."""

    @abc.abstractmethod
    def _process(self) -> Process: ...


class AbstractSubstitution(AbstractProcess):
    """A Markov process on the states of a site. Subclass it to write your own.

    A subclass has `frequencies`, as a field or a property, and `rate_matrix`. The frequencies are
    those at the root, and are divided by their sum. The process need not be reversible.
    """

    if TYPE_CHECKING:  # which would not let a property stand for a field

        @property
        def frequencies(self) -> Float[Array, " state"]: ...

    else:
        frequencies: eqx.AbstractVar[Float[Array, " state"]]

    @abc.abstractmethod
    def rate_matrix(self) -> Float[Array, "state state"]:
        """The rate from each state (row) to each other (column), on any scale.

        The diagonal is not used.
        """

    def _process(self) -> Process:
        name, given = type(self).__name__, self.frequencies
        if callable(given) or not callable(self.rate_matrix):
            raise InputError(
                f"In {name}, `frequencies` must be a field or a property, and `rate_matrix` a "
                "method."
            )
        frequencies, matrix = jnp.asarray(given, float), jnp.asarray(self.rate_matrix(), float)
        if frequencies.ndim != 1 or matrix.shape != frequencies.shape * 2:
            raise InputError(
                f"{name} has frequencies of shape {frequencies.shape} and a rate matrix of shape "
                f"{matrix.shape}. For n states, they must be (n,) and (n, n)."
            )
        matrix, frequencies = jnp.where(np.eye(len(matrix)) > 0, 0, matrix), shares(frequencies)
        speed = abs((self._scaled_at(frequencies)[:, None] * matrix).sum())
        return Process(matrix[None, None], speed[None, None], jnp.ones(1), frequencies[None])

    def _scaled_at(self, root: Float[Array, " state"]) -> Float[Array, " state"]:
        """The frequencies at which the mean rate is taken."""
        return root


class AbstractReversible(AbstractSubstitution):
    """A substitution model that is reversible for all values of its parameters."""


def mean_rate(process: AbstractProcess) -> Float[Array, "*site mark"]:
    """The mean rate of a process before a `Model` scales it to 1."""
    return process._process().mean_speed()


def expect_process(value: object, place: str) -> None:
    if not isinstance(value, AbstractProcess):
        raise InputError(
            f"{place} takes a substitution model, such as HKY(), not {value!r:.60}. From a model "
            "string, parse_model(text).substitution gives one."
        )


def with_diagonal(rates: Float[Array, "*batch state state"]) -> Float[Array, "*batch state state"]:
    """The rate matrix with its diagonal set so that each row sums to zero."""
    diagonal = np.broadcast_to(np.eye(rates.shape[-1], dtype=bool), rates.shape)
    rates = jnp.where(diagonal, 0, rates)
    return jnp.where(diagonal, -rates.sum(axis=-1, keepdims=True), rates)


def reversible(
    exchangeabilities: Float[Array, " pair"], frequencies: Float[Array, " state"]
) -> Float[Array, "state state"]:
    """The rate matrix for exchangeabilities that run along the upper triangle, row by row."""
    states = len(frequencies)
    pair = np.zeros((states, states), np.int32)
    pair[np.triu_indices(states, 1)] = np.arange(len(exchangeabilities))
    return with_diagonal(exchangeabilities[pair + pair.T] * frequencies[None, :])
