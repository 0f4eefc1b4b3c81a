"""From the columns of an alignment to blocks of distinct patterns."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Integer, Shaped

from phylojax._engine import blocks as cutting
from phylojax._engine.contract import Patterns, bucket


class Compressed(NamedTuple):
    patterns: Patterns
    sites: Integer[np.ndarray, " site"]  # the pattern of each site


def compress(
    parts: Sequence[Integer[np.ndarray, "tip _site"]],
    allowed: Shaped[np.ndarray, "code state"],
    shards: int = 1,
    per_site: bool = False,
) -> Compressed:
    """Find the patterns of each partition. Sites are listed one partition after another.

    `allowed` has truth values, or weights. With `per_site`, each site stays a pattern of its own.
    """
    states = allowed.shape[1]
    used = np.zeros(len(allowed), bool)
    for codes in parts:
        for rows in np.array_split(codes, 1 + codes.size // 2**20):  # bincount widens them all
            used[np.bincount(rows.ravel()).nonzero()] = True
    table, lookup = _symbols(allowed, used)

    columns, sites, first = [], [], 0
    for codes in parts:
        shown = lookup[codes].T
        distinct, pattern_of = (shown, np.arange(len(shown))) if per_site else _distinct_rows(shown)
        if states > 4 and not per_site:
            # With many states, sorting brings together patterns that share most of their rows.
            order = np.lexsort(distinct.T[::-1])
            distinct, pattern_of = distinct[order], np.argsort(order)[pattern_of]
        columns.append(distinct)
        sites.append(pattern_of + first)
        first += len(distinct)
    spare = -first % shards if per_site else shards * bucket(-(-first // shards), 16) - first
    columns[-1] = np.concatenate(
        [columns[-1], np.full((spare, len(parts[0])), states, lookup.dtype)]
    )
    symbols = np.ascontiguousarray(np.concatenate(columns).T)

    bits = np.packbits(table > 0, axis=1)
    common = np.full((symbols.shape[1], bits.shape[1]), 255, np.uint8)
    for rows in np.array_split(symbols, 1 + symbols.size // 2**18):
        common &= np.bitwise_and.reduce(bits.take(rows, axis=0), axis=0)
    constant_rows = np.unpackbits(common, axis=1, count=states).astype(bool)
    known = len(table)
    table, symbol_of = _distinct_rows(np.concatenate([table, constant_rows]))
    size = cutting.dense_size(len(symbols), states) if per_site else cutting.USUAL
    blocks = cutting.cut([len(part) for part in columns], size, shards)
    patterns = Patterns(symbols, table, symbol_of[known:], blocks, int(blocks[:, 2].max()))
    return Compressed(patterns, np.concatenate(sites))


def uncompressed(
    parts: Sequence[Integer[Array, "tip _site"]], allowed: Shaped[np.ndarray, "code state"]
) -> Patterns:
    """Each site as a pattern of its own, for codes that are traced."""
    table, lookup = _symbols(allowed, np.ones(len(allowed), bool))
    symbols = jnp.asarray(lookup)[jnp.concatenate(parts, axis=1)]
    common = jnp.asarray(table > 0)[symbols].all(axis=0)
    constant = len(table) + np.arange(len(common), dtype=np.int32)
    blocks = cutting.cut([part.shape[1] for part in parts], cutting.USUAL)
    whole = jnp.concatenate([table, common])
    return Patterns(symbols, whole, constant, blocks, int(blocks[:, 2].max()))


def _symbols(
    allowed: Shaped[np.ndarray, "code state"], used: Bool[np.ndarray, " code"]
) -> tuple[Shaped[np.ndarray, "symbol state"], Integer[np.ndarray, " code"]]:
    """Codes that allow the same states are one symbol. The usual ones are always in the table."""
    states = allowed.shape[1]
    usual = [np.eye(states, dtype=bool), np.ones((1, states), bool), np.zeros((1, states), bool)]
    table, symbol_of = _distinct_rows(np.concatenate([*usual, allowed[used]]))
    lookup = np.zeros(len(allowed), np.min_scalar_type(len(table)))
    lookup[used] = symbol_of[states + 2 :]
    return table, lookup


def _distinct_rows(array: np.ndarray) -> tuple[np.ndarray, Integer[np.ndarray, " row"]]:
    """The distinct rows in order of first appearance, and which of them each row is."""
    array = np.ascontiguousarray(array)
    keys: list[Any] = array.view(np.dtype((np.void, array[0].nbytes))).ravel().tolist()
    numbers: dict[bytes, int] = {}
    inverse = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)
    return np.frombuffer(b"".join(numbers), array.dtype).reshape(len(numbers), -1), inverse


def block_of(patterns: Patterns) -> Integer[Array, " pattern"]:
    """The block that holds each pattern."""
    starts = jnp.zeros(len(patterns.constant), np.int32).at[patterns.blocks[1:, 1]].set(1)
    return jnp.cumsum(starts, dtype=np.int32)


def select(patterns: Patterns, chosen: Integer[Array, " chosen"], size: int = 0) -> Patterns:
    """Some patterns of one partition, as partition 0: in one block, or in blocks of this size."""
    blocks = cutting.cut([len(chosen)], size or len(chosen))
    symbols, constant = patterns.symbols[:, chosen], patterns.constant[chosen]
    return Patterns(symbols, patterns.table, constant, jnp.asarray(blocks), int(blocks[:, 2].max()))


def part_of(patterns: Patterns) -> Integer[Array, " pattern"]:
    """The partition that holds each pattern."""
    return patterns.blocks[block_of(patterns), 0]


def is_variable(patterns: Patterns) -> Bool[Array, " pattern"]:
    """Whether no state is allowed by all tips."""
    return (patterns.table.sum(axis=1) == 0)[patterns.constant]


def one_by_one(patterns: Patterns) -> Patterns:
    """Make each pattern a partition of its own, for a model that differs at every site."""
    each, count = np.arange(len(patterns.constant), dtype=np.int32), patterns.blocks[:, 2].sum()
    blocks = jnp.stack([each, jnp.minimum(each, count), each < count], axis=1).astype(np.int32)
    return dataclasses.replace(patterns, blocks=blocks, width=1)


def constant_patterns(patterns: Patterns, parts: int) -> Patterns:
    """In each part, the pattern of each state at all the tips that have any data there.

    The table starts with the symbol of each state, and then that of missing data.
    """
    states = patterns.table.shape[1]
    constant = jnp.tile(jnp.arange(states, dtype=np.int32), parts)
    blocks = jnp.asarray([(part, part * states, states) for part in range(parts)], np.int32)
    has_data = jax.ops.segment_max((patterns.symbols != states).T, part_of(patterns), parts)
    symbols = jnp.where(jnp.repeat(has_data.T, states, axis=1), constant[None], states)
    return Patterns(symbols, patterns.table, constant, blocks, states)
