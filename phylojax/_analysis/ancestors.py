"""Ancestral states."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._data.alphabets import Alphabet
from phylojax._likelihood import partials
from phylojax._likelihood.binding import (
    BoundGroup,
    Lengths,
    bind,
    matrices_of,
    nan_if_invalid,
)
from phylojax._likelihood.likelihood import AnyLengths, Likelihood, arguments_of
from phylojax._likelihood.prepared import PreparedData
from phylojax._models.model import Model
from phylojax._models.partitioned import AnyModel, Partitioned
from phylojax._util.tables import Tabular


class AncestralStates(eqx.Module, Tabular):
    """Reconstructed states. Row k is for the inner node `n_tips + k`, so the root is last.

    Attributes:
        states: Indices into the model's states, which are the alphabet's unless some are hidden;
            -1 for an impossible or unassigned site.
        probabilities: The marginal probability of each state.
        joint_probabilities: The probability of each site's joint reconstruction, if one was made.
    """

    states: Integer[Array, "inner site"]
    probabilities: Float[Array, "inner site state"]
    joint_probabilities: Float[Array, " site"] | None
    _parts: Integer[Array, " site"] = eqx.field(repr=False)
    _shown: Integer[Array, "inner site"] = eqx.field(repr=False)  # the states, as data show them
    _alphabets: tuple[Alphabet, ...] = eqx.field(static=True, repr=False)
    _tips: int = eqx.field(static=True, repr=False)

    def _symbols(self) -> np.ndarray:
        states, parts = np.asarray(self._shown), np.asarray(self._parts)
        cells = np.full(states.shape, "?" if (parts >= 0).all() else "", object)
        for part, alphabet in enumerate(self._alphabets):
            symbols = np.array([*alphabet.states, "?" * alphabet.width], object)
            cells[:, parts == part] = symbols[states[:, parts == part]]
        return cells

    def to_dict(self) -> dict[int, str]:
        """The sequence of each inner node, by its number. A trait's labels are joined by tabs."""
        between = "\t" * any(alphabet.is_labelled for alphabet in self._alphabets)
        return {node: between.join(row) for node, row in enumerate(self._symbols(), self._tips)}

    def _columns(self) -> dict[str, Any]:
        states, chances = np.asarray(self.states), np.asarray(self.probabilities)
        nodes, sites = np.indices(states.shape).reshape(2, -1)
        return {
            "node": nodes + self._tips,
            "site": sites + 1,
            "state": self._symbols().ravel().tolist(),
            "probability": chances[nodes, sites, states.ravel()],
        }


def ancestral_states(
    likelihood: Likelihood, model: AnyModel, lengths: AnyLengths, *, joint: bool = False
) -> AncestralStates:
    """The most probable state at each inner node and site, and the probabilities of all states.

    The marginal probabilities are differentiable.

    Args:
        likelihood: The data on a tree.
        model: A model with the values to use, such as `result.model` of a fit.
        lengths: The branch lengths, in the order of the tree's, such as `result.lengths` of a fit.
        joint: Take the states from the most probable history of each site, over all nodes and the
            site's class together. By default each node has its own most probable state.
    """
    return _reconstruct(*arguments_of(likelihood, model, lengths), bool(joint))


def branch_ends(likelihood: Likelihood, model: Model, lengths: Lengths) -> tuple[Array, Array]:
    """The first site's vectors `[branch, class, state]` at the top and bottom of each branch.

    Joined by its transition matrix, they give the posterior of the class and the two states.
    """
    (bound,) = bind(*arguments_of(likelihood, model, lengths))
    sides = partials.by_pattern(bound, lambda chunk: [x.swapaxes(0, 1) for x in chunk.sides()[1:]])
    return sides[0][0], sides[1][0]


def node_probabilities(
    likelihood: Likelihood, model: Model, lengths: Lengths
) -> Float[Array, "node site state"]:
    """The marginal probabilities at all nodes, tips included, for unpartitioned data."""
    prepared, whole, lengths = arguments_of(likelihood, model, lengths)
    (bound,), tips = bind(prepared, whole, lengths), likelihood.n_taxa
    matrices = matrices_of(bound)[0, :tips]

    def of_chunk(chunk: partials.PatternChunk) -> Float[Array, "pattern tip state"]:
        logs, _, exponents, outside = chunk.vectors()
        above = outside[:tips] * jnp.exp2(-exponents[:tips])
        allowed = chunk.tips().swapaxes(0, 1)
        varying = jnp.einsum("tpki,tkij->ptj", above, matrices, precision="highest") * allowed
        return varying + chunk.invariant(logs)[:, None]

    at_tips = partials.by_site(prepared, [partials.by_pattern(bound, of_chunk)]).swapaxes(0, 1)
    return jnp.concatenate([at_tips, _reconstruct(prepared, whole, lengths, False).probabilities])


@eqx.filter_jit
def _reconstruct(
    prepared: PreparedData, model: Model | Partitioned, lengths: Lengths, joint: bool
) -> AncestralStates:
    groups, branches = bind(prepared, model, lengths), len(prepared.parents)
    tips = len(groups[0].plan.patterns.symbols)
    a_child = (
        jnp.zeros(branches + 1, np.int32)
        .at[prepared.parents]
        .max(np.arange(branches, dtype=np.int32))[tips:]
    )

    def of_chunk(chunk: partials.PatternChunk) -> tuple[Array, Array, Array, Array | None]:
        logs, posteriors = chunk.posteriors()
        marginal = posteriors[a_child].sum(axis=2) + chunk.invariant(logs)[None]
        marginal = marginal.swapaxes(0, 1)
        states, chances = marginal.argmax(axis=-1).astype(np.int32), None
        if joint:
            history, best = chunk.best_states()
            states, chances = history[:, tips:], jnp.exp(best - logs)
        emission = chunk.bound.lowered.emission
        if emission is None or emission.shape[1] == emission.shape[2]:
            return marginal, states, states, chances
        return marginal, states, emission[chunk.part].argmax(axis=1)[states], chances

    by_group = [partials.by_pattern(bound, of_chunk) for bound in groups]
    marginal, states, shown, chances = partials.by_site(prepared, by_group)
    marginal = marginal.swapaxes(0, 1) * nan_if_invalid(groups)
    return AncestralStates(
        states=jnp.where(marginal.sum(axis=-1) > 0, states.T, -1),
        probabilities=marginal,
        joint_probabilities=None if chances is None else chances * nan_if_invalid(groups),
        _parts=partials.by_site(prepared, list(map(_parts, groups)), fill=-1),
        _shown=jnp.where(marginal.sum(axis=-1) > 0, shown.T, -1),
        _alphabets=prepared.alphabets,
        _tips=tips,
    )


def _parts(bound: BoundGroup) -> Integer[Array, " pattern"]:
    parts = jnp.asarray(bound.parts)
    return partials.by_pattern(
        bound, lambda chunk: jnp.full(len(chunk.patterns), parts[bound.owner_of(chunk.part)])
    )
