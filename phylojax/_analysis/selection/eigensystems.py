"""Transition probabilities of codons at any synonymous and nonsynonymous rate.

HyPhy's models mix such processes along a branch, some of them at rates that would take a series
many squarings. An eigensystem gives each in one product, as P(t) = I + V expm1(lambda t) W.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_LEAST_GAP = 1e-11  # between two eigenvalues, relative to the greatest in size


class Eigensystems(NamedTuple):
    """For each class, the rate matrix `right @ diag(values) @ left`."""

    values: Float[Array, "class mode"]
    right: Float[Array, "class codon mode"]
    left: Float[Array, "class mode codon"]

    def each(self) -> Float[Array, "class codon codon"]:
        """The transition matrix of each class in one unit of time."""
        changes = (self.right * jnp.expm1(self.values)[:, None]) @ self.left
        return _not_negative(np.eye(self.values.shape[-1])[None] + changes)

    def mixed(
        self, weights: Float[Array, "#time class"], times: Float[Array, " time"]
    ) -> Float[Array, "time codon codon"]:
        """For each time, the weighted sum of the classes' transition matrices."""
        states = self.values.shape[-1]
        factors = weights[:, :, None] * jnp.expm1(times[:, None, None] * self.values[None])
        modes = jnp.einsum("kim,kmj->kmij", self.right, self.left)
        changes = factors.reshape(len(times), -1) @ modes.reshape(-1, states**2)
        staying = weights.sum(axis=1)[:, None, None] * np.eye(states)[None]
        return _not_negative(staying + changes.reshape(-1, states, states))


@jax.custom_jvp
def _not_negative(probabilities: Any) -> Array:
    """Rounding leaves a change that is impossible on either side of 0. Its derivative is kept."""
    return jnp.maximum(probabilities, 0)


_not_negative.defjvps(lambda tangent, *_: tangent)


class Mutation(NamedTuple):
    """The two halves of a neutral rate matrix of mean rate 1, in their symmetric form."""

    synonymous: Float[Array, "codon codon"]
    nonsynonymous: Float[Array, "codon codon"]
    frequencies: Float[Array, " codon"]

    def mean_rate(self, omega: Any) -> Array:
        """The substitutions per codon in a unit of time, at a synonymous rate of 1."""
        share = -(self.frequencies * self.synonymous.diagonal()).sum()
        return share + omega * (1 - share)

    def at(self, alpha: Float[Array, "#class"], beta: Float[Array, " class"]) -> Eigensystems:
        """The processes with these synonymous and nonsynonymous rates."""
        matrices = alpha[:, None, None] * self.synonymous[None]
        values, vectors = _eigh(matrices + beta[:, None, None] * self.nonsynonymous[None])
        roots = jnp.sqrt(self.frequencies)[None]
        return Eigensystems(values, vectors / roots[:, :, None], vectors.mT * roots[:, None, :])


@jax.custom_jvp
def _eigh(matrices: Float[Array, "class state state"]) -> tuple[Array, Array]:
    """The eigensystems of symmetric generators, with tied eigenvalues moved slightly apart.

    The derivative of P(t) is then a sum of divided differences that are all well defined.
    """
    # One at a time, since two batches in LAPACK at once can deadlock XLA's pool.
    values, vectors = jax.lax.map(lambda x: jnp.linalg.eigh(x, symmetrize_input=False), matrices)
    gaps = (_LEAST_GAP * abs(values[:, :1]) + 1e-100) * np.arange(values.shape[1])[None, ::-1]
    return jax.lax.cummin(values.at[:, -1].set(0) + gaps, axis=1, reverse=True) - gaps, vectors


@_eigh.defjvp
def _eigh_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple:
    values, vectors = _eigh(*primals)
    change, identity = vectors.mT @ tangents[0] @ vectors, np.eye(values.shape[1])[None]
    inverse_gaps = (1 - identity) / (values[:, None, :] - values[:, :, None] + identity)
    return (values, vectors), ((change * identity).sum(axis=1), vectors @ (change * inverse_gaps))
