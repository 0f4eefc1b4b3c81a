"""What every substitution model provides."""

import abc
from typing import TYPE_CHECKING

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._models.parameters import AbstractParameterised


class AbstractSubstitution(AbstractParameterised):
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


def reversible(
    exchangeabilities: Float[Array, " pair"], frequencies: Float[Array, " state"]
) -> Float[Array, "state state"]:
    """The rate matrix for exchangeabilities that run along the upper triangle, row by row."""
    states = len(frequencies)
    pair = np.zeros((states, states), np.int32)
    pair[np.triu_indices(states, 1)] = np.arange(len(exchangeabilities))
    diagonal = np.eye(states, dtype=bool)
    rates = jnp.where(diagonal, 0, exchangeabilities[pair + pair.T] * frequencies[None, :])
    return jnp.where(diagonal, -rates.sum(axis=1, keepdims=True), rates)
