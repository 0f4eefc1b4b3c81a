"""Models of rates across sites: the base class and free rates (+R). For +G, see gamma.py."""

import abc

import numpy as np
from jaxtyping import Array, Float

from phylojax._models.parameters import AbstractParameterised, parameter, shape_of
from phylojax._models.substitution import shares
from phylojax._util.errors import InputError

MOST_CATEGORIES = 512  # beyond this, the slowest gamma rate at the least shape underflows


class AbstractRates(AbstractParameterised):
    """A discrete distribution of rates across sites. Subclass it to write your own.

    Both properties may have any scale: a model makes the weights sum to 1, and the mean rate 1.
    """

    @property
    @abc.abstractmethod
    def category_weights(self) -> Float[Array, " category"]:
        """The probability of each category."""

    @property
    @abc.abstractmethod
    def category_rates(self) -> Float[Array, " category"]:
        """The rate of each category."""


class FreeRates(AbstractRates):
    """Free rates across sites (`+R`): the weight and the rate of each category are parameters.

    Args:
        weights: The probability of each category. By default there are four equal ones.
        rates: The relative rate of each category. By default they span a factor of 20.
    """

    weights: Float[Array, " category"] = parameter("simplex", default=None)
    rates: Float[Array, " category"] = parameter("relative", default=None)

    def __post_init__(self) -> None:
        given = [shape_of(x) for x in (self.weights, self.rates) if x is not None] or [(4,)]
        if len(set(given)) > 1 or len(given[0]) != 1 or not given[0][0]:
            raise InputError(
                "FreeRates takes a list of weights and as many rates. For three categories at "
                "their defaults, write FreeRates([1, 1, 1])."
            )
        if self.weights is None:
            self.weights = np.full(given[0], 1 / given[0][0])
        if self.rates is None:
            self.rates = np.geomspace(0.15, 3, given[0][0])

    @property
    def category_weights(self) -> Float[Array, " category"]:
        """The probability of each category."""
        return shares(self.weights)

    @property
    def category_rates(self) -> Float[Array, " category"]:
        """The rate of each category. Their mean is 1."""
        return self.rates / (shares(self.weights) * self.rates).sum(axis=-1, keepdims=True)
