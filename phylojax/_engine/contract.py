"""The arrays that all engines take and return. A new kind of input is a field of `Parameters`."""

import dataclasses
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32, Integer, Shaped

Stored: TypeAlias = Any  # a NumPy array while a plan is made, and a JAX array afterwards


class Parameters(NamedTuple):
    """What an engine differentiates.

    A pattern's likelihood is a sum over classes. On a branch, a class runs for its time under the
    rate matrix of its component and the branch's label. The classes divide evenly among the
    components, in order. Diagonals of the rate matrices are not read, and have gradient zero.

    The other fields are optional. With a `table` or `tips`, the `invariant` term is left out.
    """

    rates: Float[Stored, "part component label state state"]  # None, if `matrices` are given
    times: Float[Stored, "part branch class"]  # likewise
    root: Float[Array, "part class state"]  # class weight times root frequency
    invariant: Float[Array, "part state"]  # added for each state that all of the tips allow
    matrices: Float[Stored, "part branch class state state"] = None  # transition probabilities
    table: Float[Stored, "part symbol state"] = None  # in place of the patterns' own table
    tips: Float[Stored, "tip pattern state"] = None  # in place of the symbols of a dense plan
    # Zeros, for a dense plan of one block. Their exponentials multiply the vector at the upper end
    # of each node's branch, so the gradient by them is the posterior of the class and state there.
    tilts: Float[Stored, "node pattern class state"] = None

    @property
    def has_tip_vectors(self) -> bool:
        return self.table is not None or self.tips is not None

    def pattern_axes(self) -> "Parameters":
        """The axis of each array along which the patterns lie, or -1 if it goes by partition."""
        by_pattern = jax.tree.map(lambda _: 1, {"tips": self.tips, "tilts": self.tilts})
        return jax.tree.map(lambda _: -1, self)._replace(**by_pattern)

    def select(self, part: Array, chosen: Integer[Array, " chosen"]) -> "Parameters":
        """Those of some patterns of one partition."""
        return jax.tree.map(
            lambda x, axis: x[part, None] if axis < 0 else x[:, chosen], self, self.pattern_axes()
        )

    def plus(self, more: "Parameters", part: Array, chosen: Array) -> "Parameters":
        """Add a gradient by what `select` gave."""

        def add(x: Array, y: Array, axis: int) -> Array:
            return x.at[part].add(y[0]) if axis < 0 else x.at[:, chosen].add(y)

        return jax.tree.map(add, self, more, self.pattern_axes())


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Patterns:
    """The distinct columns of each partition, one partition after another, cut into blocks.

    In a padded plan the last blocks are empty, and the last patterns lie in no block.
    """

    symbols: Integer[Stored, "tip pattern"]  # rows of the table
    table: Shaped[Stored, "symbol state"]  # whether a symbol allows each state, or its weight there
    constant: Integer[Stored, " pattern"]  # the table's row for the states that all tips allow
    blocks: Integer[Stored, "block 3"]  # part, first pattern, number of patterns
    width: int = dataclasses.field(metadata={"static": True})  # no block has more patterns


class Steps(NamedTuple):
    """A tree as binary steps. Tips come first, and each other node follows its two children.

    A tip without a branch is padding, and its vector is all ones.
    """

    children: Integer[Stored, "inner 2"]
    branches: Integer[Stored, " node"]  # -1 at the root and within a polytomy: no change happens
    labels: Integer[Stored, " branch"]


PRIOR = -2


class Route(NamedTuple):
    """The same tree hung from its middle, where it has the fewest rows, whatever the model.

    The root's weights become one more tip, the last, whose branch is `PRIOR`. On the way from there
    to the middle, branches run against time, so their matrices are transposed. Any padding
    follows the root, and its children are -1.
    """

    children: Integer[Stored, "inner 2"]
    branches: Integer[Stored, " node"]
    flipped: Bool[Stored, " branch"]


class Rows(NamedTuple):
    """The rows of every node in every block.

    A tip has a row for each symbol that it shows, and the first of its pair is that symbol. An
    inner node has a row for each distinct pair of its children's rows, and the root for each
    pattern.
    """

    spans: Integer[Stored, "block node 2"]  # the first row, and the number of rows
    pairs: Integer[Stored, "row 2"]


class TiledPlan(NamedTuple):
    """The rows in batches of tiles, as jax/tiles.py lays them out."""

    sources: Int32[Stored, "batch 2 tile row"]  # the rows of the left and right child
    matrices: Int32[Stored, "batch tile"]  # the matrix that the tile is multiplied by
    roots: Int32[Stored, " pattern"]  # the row at the root
    constants: Int32[Stored, " pattern"]  # the position of its constant symbol in [part, symbol]


class Vectors(NamedTuple):
    """The two messages that meet at the upper end of the branch above each node but the root.

    `inside * 2**exponents` is the probability of the data below, given the state there.
    `outside * likelihood / 2**exponents` is the joint probability of that state, the class and all
    other data. So `inside * outside` is the posterior probability of class and state.
    The states of a vector share an exponent, but for any whose outside entry would then overflow.
    """

    log_likelihoods: Float[Array, " pattern"]
    inside: Float[Array, "node pattern class state"]
    exponents: Float[Array, "node pattern class state"]
    outside: Float[Array, "node pattern class state"]


def bucket(size: int, per_doubling: int = 8) -> int:
    """Round up to one of a few sizes, so that problems of similar size share compiled code."""
    step = max(1, (1 << (size - 1).bit_length()) // (2 * per_doubling))
    return -(-size // step) * step


def rounding() -> float:
    """How far below zero a given probability may be. It then counts as 0; further down, as NaN."""
    return 1e4 * float(jnp.finfo(jnp.result_type(float)).eps)


def sets_of_states(patterns: Patterns, parameters: Parameters) -> Float[Array, "symbol state"]:
    """The table of the invariant term, which is also that of the tips unless they have vectors."""
    if parameters.has_tip_vectors:
        shape = *patterns.table.shape[:-1], parameters.root.shape[-1]
        return jnp.zeros(shape, parameters.root.dtype)
    return patterns.table.astype(parameters.root.dtype)


def tip_vectors(patterns: Patterns, parameters: Parameters) -> Float[Array, "tip pattern state"]:
    """The vector at each tip, for the patterns of one partition."""
    if parameters.tips is not None:
        return parameters.tips
    if parameters.table is not None:
        return parameters.table[0, patterns.symbols]
    return sets_of_states(patterns, parameters)[patterns.symbols]
