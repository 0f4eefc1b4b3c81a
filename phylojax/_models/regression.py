"""Rates of change from a regression on predictors, as in phylogeography."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._models.parameters import parameter, shape_of
from phylojax._models.substitution import AbstractSubstitution, with_diagonal
from phylojax._util.errors import InputError


class RateRegression(AbstractSubstitution):
    """The log of each rate is a weighted sum of predictors (Lemey et al. 2014).

    The states are equally likely at the root, and the mean rate is taken over equal frequencies.

    Args:
        predictors: An array `[predictor, from, to]`, such as the values of `read_predictors`. They
            are fixed, and their diagonals are not used.
        coefficients: The weight of each predictor. By default all are 0.
    """

    predictors: Float[Array, "predictor state state"] = parameter()
    coefficients: Float[Array, " predictor"] = parameter(default=None)

    def __post_init__(self) -> None:
        shape = shape_of(self.predictors)
        if self.coefficients is None:
            self.coefficients = np.zeros(shape[:1])
        if len(shape) != 3 or shape[1] != shape[2] or shape_of(self.coefficients) != shape[:1]:
            raise InputError(
                "RateRegression takes a square matrix and a coefficient for each predictor, but "
                f"their shapes are {shape} and {shape_of(self.coefficients)}."
            )
        self._fixed = self._fixed | {"predictors"}

    @property
    def frequencies(self) -> Float[Array, " state"]:
        """The frequencies at the root."""
        return jnp.full(self.predictors.shape[-1], 1 / self.predictors.shape[-1])

    def rate_matrix(self) -> Float[Array, "state state"]:
        logs = jnp.einsum("p,pij->ij", self.coefficients, self.predictors, precision="highest")
        logs = jnp.where(np.eye(len(logs), dtype=bool), -np.inf, logs)
        return with_diagonal(jnp.exp(logs - logs.max()))
