"""What the JAX and CUDA engines share: all that comes before and after the walk over the tree."""

import copy
import math
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32

from phylojax._engine.contract import Parameters, rounding, sets_of_states
from phylojax._engine.engine import Plan
from phylojax._engine.jax.arithmetic import (
    add_at,
    dot,
    exponent_of,
    largest,
    power_of_two,
    take,
    total,
)
from phylojax._engine.jax.exponential import Uniformisation
from phylojax._engine.patterns import part_of

_NONE = -(2**30)  # below every exponent

# The root's weights on a diagonal, an identity, and then the matrix of each branch.
Matrices = Float[Array, "part matrix class state state"]
Terms = Float[Array, "pattern class"]


class Adjoints(NamedTuple):
    """The gradient with respect to what a walk takes."""

    matrices: Matrices
    table: Float[Array, "symbol class state"] | None  # if the tips have vectors
    tilts: Float[Array, "node pattern class state"] | None = None


class Walk(Protocol):
    def up(self, matrices: Matrices) -> tuple[Terms, Int32[Array, "pattern class"]]:
        """The likelihood of each pattern in each class, and its exponent."""

    def down(self, by_terms: Terms) -> Adjoints: ...


def _without(is_trace: Array, x: Array) -> Array:
    """Zero in place of a mere trace, but with the derivative that it has."""
    return jnp.where(is_trace, x - jax.lax.stop_gradient(x), x)


class ClassSum:
    """Sums the classes of each pattern, and its invariant term, into a log-likelihood.

    A class contributes `terms * 2**exponents`. The invariant term has exponent 0.
    """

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
        """The derivatives of the weighted sum with respect to `terms` and `invariant`."""
        shares = weights / jnp.where((weights == 0) & (self.sums == 0), 1, self.sums)
        return shares[:, None] * self.factors, shares * self.invariant_factor


class Evaluation:
    """The sweep from the tips to the root. It keeps what `gradient` needs for the sweep back."""

    def __init__(self, plan: Plan, walk: Walk, parameters: Parameters) -> None:
        self.plan, self.walk, self.table = plan, walk, sets_of_states(plan.patterns, parameters)
        self.parameters = parameters
        self.dtype = np.float32 if plan.setup.single else parameters.root.dtype
        self.constants = (
            plan.tiles.constants
            if plan.tiles
            else part_of(plan.patterns) * len(self.table) + plan.patterns.constant
        )
        if (given := parameters.matrices) is None:
            self.exponential = Uniformisation(parameters.rates, parameters.times, plan.steps.labels)
            self.transitions = self.exponential.matrices
        else:
            is_valid = ((given >= -rounding()) & (given < np.inf)).all()
            self.transitions = _without(given < 0, given) * jnp.where(is_valid, 1, np.nan)
        # On a route, a class without weight gets a trace of it. Rows of zeros could not be
        # rescaled, and the derivative by the weight would be lost on the way.
        self.is_empty = is_empty = (largest(parameters.root) == 0) & (plan.route is not None)
        root = parameters.root + is_empty[..., None] * 2.0 ** (jnp.finfo(self.dtype).minexp // 3)
        # The root weights are one more matrix, so that their gradient needs no code of its own.
        root = root[:, None, :, :, None]
        self.identity = np.eye(root.shape[-2], dtype=root.dtype)[None, None, None]
        extra = root * self.identity, jnp.ones_like(root) * self.identity
        self.matrices = jnp.concatenate([*extra, self._flipped(self.transitions)], axis=1)
        self.invariant = take(dot(parameters.invariant, self.table.T).ravel(), self.constants)
        self.terms, self.exponents = self._up(walk, self.matrices)
        self.is_trace = (
            take(is_empty, self.constants // len(self.table)) if len(root) > 1 else is_empty
        )
        self.mixture = self._mixture(self.terms, self.exponents)
        self.log_likelihoods = self.mixture.log_likelihoods

    def _up(self, walk: Walk, matrices: Matrices) -> tuple[Terms, Int32[Array, "pattern class"]]:
        return walk.up(matrices.astype(self.dtype))

    def _mixture(self, terms: Terms, exponents: Int32[Array, "pattern class"]) -> ClassSum:
        return ClassSum(_without(self.is_trace, terms), exponents, self.invariant)

    def by_class(self) -> Float[Array, "pattern class"]:
        """Roughly, the log-likelihood in each class. An empty one has that of its trace."""
        logs = (self.exponents + exponent_of(self.terms)) * math.log(2)
        return jnp.where(self.terms == 0, -np.inf, logs)

    def upper_bounds(self, floor: float) -> Float[Array, " pattern"]:
        """The log-likelihoods, had every probability of change been larger by `floor`."""
        at_root = self._up(copy.copy(self.walk), jax.lax.stop_gradient(self.matrices) + floor)
        return self._mixture(*at_root).log_likelihoods

    def _flipped(self, matrices: Array) -> Array:
        if self.plan.route is None:
            return matrices
        return jnp.where(self.plan.route.flipped[None, :, None, None, None], matrices.mT, matrices)

    def gradient(self, weights: Float[Array, " pattern"]) -> Parameters:
        by_terms, by_constant = self.mixture.reverse(weights)
        adjoints = self.walk.down(by_terms.astype(self.dtype))
        by_matrices, by_table, by_tilts = jax.tree.map(lambda x: x.astype(weights.dtype), adjoints)
        by_symbol = jnp.zeros(len(by_matrices) * len(self.table), weights.dtype)
        by_symbol = add_at(by_symbol, by_constant, self.constants).reshape(len(by_matrices), -1)
        by_branches = _without(self.is_empty[:, None, :, None, None], by_matrices[:, 2:])
        by_branches, given = self._flipped(by_branches), self.parameters
        gradient = given._replace(
            root=total(by_matrices[:, 0] * self.identity[0]),
            invariant=dot(by_symbol, self.table),
            tilts=by_tilts,
        )
        if given.tips is not None:
            gradient = gradient._replace(tips=by_table.sum(axis=1).reshape(given.tips.shape))
        elif given.table is not None:
            by_table = by_table.reshape(*given.table.shape[:2], *by_table.shape[1:])
            by_table = _without(self.is_empty[:, None, :, None], by_table)
            gradient = gradient._replace(table=by_table.sum(axis=2))
        if given.matrices is not None:
            return gradient._replace(matrices=by_branches)
        by_rates, by_times = self.exponential.reverse(by_branches)
        return gradient._replace(rates=by_rates, times=by_times)
