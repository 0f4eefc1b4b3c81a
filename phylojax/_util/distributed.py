"""Programs that run on a mesh, or that several processes must go through in step."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

_LARGEST_CONSTANT = 2**16  # elements


def _is_spread(array: Any) -> bool:
    return isinstance(array, jax.Array) and len(array.sharding.device_set) > 1


def _is_data(array: Any) -> bool:
    return _is_spread(array) or array.size > _LARGEST_CONSTANT


def closes_over_mesh(function: Callable[..., Any], *arguments: Any) -> bool:
    if jax.device_count() == 1:
        return False
    return any(map(_is_spread, jax.make_jaxpr(function)(*arguments).consts))


def jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit`, for a function that closes over data. They become arguments.

    XLA would take minutes and gigabytes to fold a large array in as a constant, and it cannot
    compile in one of which other processes hold a part.
    """

    @functools.cache
    def prepared(structure: Any, *kinds: Any) -> Callable[..., Any]:
        shapes = (jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in kinds)
        traced, results = jax.make_jaxpr(function, return_shape=True)(*structure.unflatten(shapes))

        def run(data: list[Any], *leaves: Any) -> Any:
            constants = [
                constant if x is None else x
                for x, constant in zip(data, traced.consts, strict=True)
            ]
            outputs = jax.core.eval_jaxpr(traced.jaxpr, constants, *leaves)
            return jax.tree.unflatten(jax.tree.structure(results), outputs)

        with jax.ensure_compile_time_eval():
            data = [jnp.asarray(x) if _is_data(x) else None for x in traced.consts]
        return functools.partial(jax.jit(run, **options), data)

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        return prepared(structure, *map(jax.typeof, leaves))(*leaves)

    return call


def agreed(number: float, is_spread: bool) -> float:
    """The first process's number, for a choice that depends on the clock."""
    if not is_spread or jax.process_count() == 1:
        return number
    return float(multihost_utils.broadcast_one_to_all(np.float32(number)))
