"""The rows of a tree that is not known until run time."""

import jax
import jax.numpy as jnp
import numpy as np

from phylojax._engine.contract import Patterns, Route, Rows, Steps
from phylojax._engine.native import library
from phylojax._engine.patterns import block_of
from phylojax._engine.repeats import check_count
from phylojax._engine.steps import as_route
from phylojax._util.errors import InputError


def dense(patterns: Patterns) -> Rows:
    """One row for each pattern at every node, whatever the tree."""
    tips, count = patterns.symbols.shape
    check_count((tips + 1) * count)
    if patterns.width > 2**16:
        raise InputError(f"A block holds at most 65,536 patterns, not {patterns.width:,}.")
    _, firsts, sizes = patterns.blocks.T
    # All inner nodes pair each row with the same row of their children, so they share one list.
    lists = np.minimum(np.arange(2 * tips - 1, dtype=np.int32), tips)
    spans = jnp.broadcast_arrays(firsts[:, None] + lists[None, :] * count, sizes[:, None])
    own = (jnp.arange(count) - firsts[block_of(patterns)]).astype(np.uint16)
    symbols = patterns.symbols.ravel().astype(np.uint16)
    left, right = jnp.concatenate([symbols, own]), jnp.concatenate([jnp.zeros_like(symbols), own])
    return Rows(jnp.stack(spans, axis=-1), jnp.stack([left, right], axis=-1))


def with_repeats(patterns: Patterns, steps: Steps) -> tuple[Route, Rows]:
    """From the tree's own root. It costs about as much as a dense gradient, and speeds up many."""
    nodes, count = len(steps.branches), len(patterns.constant)
    check_count(nodes * count)
    library.load()
    shapes = steps.children.shape, (nodes,), (len(patterns.blocks), nodes, 2)
    results = [jax.ShapeDtypeStruct(shape, np.int32) for shape in shapes]
    results.append(jax.ShapeDtypeStruct((nodes * count, 2), np.uint16))
    call = jax.ffi.ffi_call(library.PLAN_CALL_NAME, results, vmap_method="sequential")
    children, branches, *rows = call(
        *steps[:2], patterns.symbols.astype(np.uint16), patterns.blocks
    )
    return as_route(Steps(children, branches, steps.labels)), Rows(*rows)
