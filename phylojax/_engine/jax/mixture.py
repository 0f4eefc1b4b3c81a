"""Sums the classes of each pattern, and its invariant term, into a log-likelihood."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float, Int32

from phylojax._engine.jax.arithmetic import largest, power_of_two, total

_NONE = -(2**30)  # below every exponent


class Mixture:
    """A class contributes `terms * 2**exponents`. The invariant term has exponent 0."""

    def __init__(
        self,
        terms: Float[Array, "pattern class"],
        exponents: Int32[Array, "pattern class"],
        invariant: Float[Array, " pattern"],
    ) -> None:
        """The terms may have a narrower type than the sums, which have the invariant term's."""

        def factor(gap: Array, like: Array) -> Array:
            # Only a term of zero can lie far above the top. The cap keeps its derivative finite.
            return power_of_two(
                jnp.minimum(gap, jnp.finfo(like.dtype).maxexp // 2), invariant.dtype
            )

        top = largest(jnp.where(terms > 0, exponents, _NONE))
        top = jnp.where((invariant > 0) | (top == _NONE), 0, top)
        self.factors, self.invariant_factor = (
            factor(exponents - top[:, None], terms),
            factor(-top, invariant),
        )
        self.sums = total(terms * self.factors) + invariant * self.invariant_factor
        self.log_likelihoods = jnp.log(self.sums) + top.astype(invariant.dtype) * math.log(2)

    def reverse(self, weights: Float[Array, " pattern"]) -> tuple[Array, Array]:
        """The derivatives of the weighted sum by `terms` and by `invariant`."""
        shares = weights / jnp.where((weights == 0) & (self.sums == 0), 1, self.sums)
        return shares[:, None] * self.factors, shares * self.invariant_factor
