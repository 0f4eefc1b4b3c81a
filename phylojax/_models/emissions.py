"""Emissions: the probability of each observation at a tip, given its true state."""

import abc

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._models.parameters import AbstractParameterised, parameter
from phylojax._models.substitution import AbstractSubstitution


class AbstractEmission(AbstractParameterised):
    """A model of errors in the data, for a `Model`'s `emission`. Subclass it to write your own."""

    @abc.abstractmethod
    def matrix(self, states: int) -> Float[Array, "state observed"]:
        """The probability of each observed state (column), given each true state (row).

        Args:
            states: The number of true states.
        """


class SequencingError(AbstractEmission):
    """Each state at a tip may be misread, as any of the others with equal probability.

    Args:
        error: The probability that a state is misread; by default 0.01.
    """

    error: Float[Array, ""] = parameter("proportion", default=0.01, shape=())

    def matrix(self, states: int) -> Float[Array, "state state"]:
        return jnp.where(np.eye(states, dtype=bool), 1 - self.error, self.error / (states - 1))


class AbstractHidden(AbstractSubstitution):
    """A substitution model with more states than the data can tell apart."""

    @staticmethod
    @abc.abstractmethod
    def shown(states: int) -> Integer[np.ndarray, " state"]:
        """The state of the data that each of so many states shows."""
