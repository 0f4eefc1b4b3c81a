"""Helpers for jit. Some programs take longer to optimise than to run, so get little of that."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import ArrayLike

T = TypeVar("T")


@functools.cache
def quick_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """`jax.jit`, with little optimisation on a CPU. What is not an array is static."""

    @functools.partial(jax.jit, static_argnums=(1, 2), compiler_options=options(0))
    def compiled(arrays: list[Any], others: tuple[Any, ...], structure: Any) -> Any:
        leaves = [
            other if array is None else array for array, other in zip(arrays, others, strict=True)
        ]
        return function(*jax.tree.unflatten(structure, leaves))

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
        return compiled(arrays, tuple(None if eqx.is_array(x) else x for x in leaves), structure)

    return call


@functools.cache
def options(level: int) -> dict[str, Any]:
    """The compiler options for an optimisation level from 0 to 3 that this XLA knows."""
    wanted: dict[str, Any] = {
        "xla_backend_optimization_level": level,
        "xla_cpu_use_fusion_emitters": False,
    }
    nothing, known = jax.jit(lambda: ()).lower(), {}
    for name, value in wanted.items() if jax.default_backend() == "cpu" else ():
        try:
            nothing.compile({name: value})
            known[name] = value
        except jax.errors.JaxRuntimeError:
            pass
    return known


def tree_where(condition: ArrayLike, first: T, second: T) -> T:
    """`jnp.where` on each leaf of two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)
