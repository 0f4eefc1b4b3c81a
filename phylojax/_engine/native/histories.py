"""The C++ kernel's operations on histories: the state of every site at every node of a tree."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int32, PRNGKeyArray, UInt8

from phylojax._engine.native import library

MOST_SYMBOLS = 256


class Observed(NamedTuple):
    """The data of one partition."""

    symbols: UInt8[Any, "tip pattern"]
    columns: Int32[Any, " site"]  # the pattern of each site
    table: Float[Any, "symbol state"]


class StateHistory(NamedTuple):
    """The states of one partition. Its field names are part of the format of saved runs."""

    root: UInt8[Array, " site"]
    changes: Int32[Array, "room 4"]  # branch, site, from and to; the unused rows have branch -1


class Evolution(NamedTuple):
    """The model of one partition on the tree's branches."""

    rates: Float[Array, "class epoch state state"]  # diagonals are not read
    root: Float[Array, "class state"]  # class weight times root frequency
    lengths: Float[Array, "epoch branch"]


class Movable(NamedTuple):
    """One partition, with what gives its lengths on any other topology."""

    observed: Observed
    history: StateHistory
    evolution: Evolution
    speeds: Float[Array, " branch"]  # length per unit of time
    edges: Float[Array, " change"]  # the heights at which the epochs meet


def _call(operation: str, like: Any, *arguments: Any) -> Any:
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in jax.tree.leaves(like)]
    kernel = jax.ffi.ffi_call(library.HISTORY_CALL_NAME, shapes, vmap_method="sequential")
    results = kernel(*jax.tree.leaves(arguments), operation=operation)
    return jax.tree.unflatten(jax.tree.structure(like), results)


def _seed(key: PRNGKeyArray) -> Array:
    return jax.random.bits(key, (), np.uint64)


def log_probability(
    parents: Array, observed: Observed, history: StateHistory, evolution: Evolution
) -> Float[Array, ""]:
    """The log-probability of the states at all nodes. It has first derivatives by `evolution`."""
    return _score((parents, observed, history), evolution)


@jax.custom_vjp
def _score(given: Any, evolution: Evolution) -> Array:
    return _with_gradient(given, evolution)[0]


def _with_gradient(given: Any, evolution: Evolution) -> tuple[Array, Evolution]:
    return _call("score", (np.zeros(()), evolution), given, evolution)


_score.defvjp(_with_gradient, lambda by, weight: (None, jax.tree.map(lambda x: weight * x, by)))


def redraw(
    parents: Array,
    observed: Observed,
    history: StateHistory,
    evolution: Evolution,
    sites: Int32[Any, " chosen"],
    most: int,
    key: PRNGKeyArray,
) -> StateHistory:
    """A Gibbs update of these sites, of about `most` that change twice, and of missing data."""
    given = parents, observed, history, evolution
    return _call("redraw", history, given, _seed(key), np.int32(most), sites)


class Regrafted(NamedTuple):
    parents: Int32[Array, " branch"]
    heights: Float[Array, " node"]
    rearranged: Int32[Any, ""]  # the moves that changed the topology
    prior_gain: Float[Any, ""]  # under the tabulated prior
    histories: list[StateHistory]


def regraft(
    parents: Array,
    heights: Array,
    parts: Sequence[Movable],
    prior: tuple[Float[Array, " bin"], Float[Array, " bin"]] | None,
    required: tuple[Any, Any, Any] | None,
    count: Array,
    key: PRNGKeyArray,
) -> Regrafted:
    """The tree after `count` regrafts. tree_prior.h explains `prior` and `required`.

    Without a `prior`, all nodes keep their heights.
    """
    if required is None:
        required = np.zeros(len(heights), np.uint64), np.zeros(0, np.uint64), np.zeros(0, np.int32)
    count, table = jnp.asarray(count, np.int32), prior or (np.zeros(0), np.zeros(0))
    like = Regrafted(parents, heights, count, np.zeros(()), [part.history for part in parts])
    return _call("regraft", like, parents, heights, _seed(key), count, table, required, parts)
