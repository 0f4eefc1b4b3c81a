"""Sankoff's weighted parsimony."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer

from phylojax._data.alignment import Alignment
from phylojax._data.alphabets import MIXED, Alphabet
from phylojax._data.taxa import match
from phylojax._trees import fold
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, is_traced
from phylojax._util.tables import Tabular
from phylojax.dp._tree_folds import floats, nan_unless, topology

_BLOCK = 128  # sites at a time, which bounds the memory for the tables of costs


class Parsimony(eqx.Module, Tabular):
    """The parsimony score of an alignment on a tree, and one most parsimonious history.

    Attributes:
        score: The total cost over all sites.
        site_scores: The least cost of each site; infinite if the costs allow no history.
        states: The ancestral states, as indices into the alphabet's states; -1 if a site has no
            allowed history. Row k is the inner node `n_tips + k`, so the root is last.
    """

    score: Float[Array, ""]
    site_scores: Float[Array, " site"]
    states: Integer[Array, "inner site"]
    _alphabet: Alphabet = eqx.field(static=True, repr=False)
    _tips: int = eqx.field(static=True, repr=False)

    def _symbols(self) -> np.ndarray:
        symbols = np.array([*self._alphabet.states, "?" * self._alphabet.width], object)
        return symbols[np.asarray(self.states)]

    def to_dict(self) -> dict[int, str]:
        """The sequence of each inner node, by node number. Trait labels are separated by tabs."""
        between = "\t" if self._alphabet.is_labelled else ""
        return {node: between.join(row) for node, row in enumerate(self._symbols(), self._tips)}

    def _columns(self) -> dict[str, Any]:
        nodes, sites = np.indices(self.states.shape).reshape(2, -1)
        symbols = self._symbols().ravel().tolist()
        return {"node": nodes + self._tips, "site": sites + 1, "state": symbols}


def parsimony(alignment: Alignment, tree: Tree, costs: ArrayLike | None = None) -> Parsimony:
    """Sankoff's parsimony: the least total cost of changes, and the ancestral states.

    Args:
        alignment: The data. An ambiguous or missing symbol takes the cheapest of its states.
        tree: The tree. Its branch lengths are ignored, and a polytomy is a single ancestor.
        costs: `costs[i, j]` is the cost of a branch from parent state i to child state j. Infinity
            forbids the change. By default every change costs 1.
    """
    expect(alignment, Alignment, "read_alignment")
    (parents, is_tree), tips, alphabet = topology(tree), len(tree.names), alignment.alphabet
    if alphabet == MIXED:
        raise InputError("A mixed alignment has several alphabets. Split it, and score each one.")
    codes = alignment.codes[np.array(match(tree.names, alignment.names))]
    plans = fold.joins(parents, tips), fold.schedule(parents)
    costs = nan_unless(is_tree, _checked(costs, len(alphabet.states)))
    score, site_scores, states = _sankoff(*plans, codes, alphabet.allowed, costs)
    return Parsimony(score, site_scores, states, alphabet, tips)


@jax.jit
def _sankoff(
    up: fold.Joins, down: fold.Schedule, codes: Array, allowed: Array, costs: Array
) -> tuple[Array, Array, Array]:
    def lift(below: Float[Array, "state site"], _: None) -> Float[Array, "state site"]:
        return (costs[:, :, None] + below[None]).min(axis=1)

    def choose(above: Integer[Array, " site"], below: Float[Array, "state site"]) -> Array:
        return (costs[above].T + below).argmin(axis=0)

    def of_block(codes: Integer[Array, "tip site"]) -> tuple[Array, Array]:
        at_tips = jnp.where(allowed[codes].mT, 0, jnp.inf).astype(costs.dtype)
        least = fold.upward(lift, jnp.add, up, at_tips, None)
        states = fold.downward(choose, down, least[-1].argmin(axis=0), least[:-1])
        return least[-1].min(axis=0), states[len(codes) :].T.astype(np.int32)

    tips, sites = codes.shape
    width = min(sites, _BLOCK)
    blocks = jnp.pad(codes, ((0, 0), (0, -sites % width))).reshape(tips, -1, width).swapaxes(0, 1)
    scores, states = (jax.lax.collapse(x, 0, 2)[:sites] for x in jax.lax.map(of_block, blocks))
    scores *= jnp.where((costs >= 0).all(), 1, jnp.nan)
    return scores.sum(), scores, jnp.where(jnp.isfinite(scores)[None], states.T, -1)


def _checked(costs: Any, states: int) -> Any:
    if costs is None:
        return 1 - np.eye(states)
    matrix = floats(costs, "The costs must be a matrix of numbers")
    if matrix.shape != (states, states):
        raise InputError(
            f"The alphabet has {states} states, so the costs must have shape {(states, states)}, "
            f"not {matrix.shape}."
        )
    if not is_traced(matrix) and not (matrix >= 0).all():
        raise InputError("Costs cannot be negative or NaN. An infinite one forbids a change.")
    return matrix
