"""Helpers for jit. Some programs take longer to optimise than to run, so get little of that."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, ArrayLike

from phylojax._util.errors import InputError

T = TypeVar("T")


@functools.cache
def quick_jit(function: Callable[..., Any], level: int = 0) -> Callable[..., Any]:
    """`jax.jit`, with little optimisation on a CPU. What is not an array is static.

    Level 1 takes three times as long to compile, and vectorises the loops.
    """

    def compiled(arrays: list[Any], others: tuple[Any, ...], structure: Any) -> Any:
        leaves = [
            other if array is None else array for array, other in zip(arrays, others, strict=True)
        ]
        return function(*jax.tree.unflatten(structure, leaves))

    @functools.cache  # not before the first call, since `options` starts JAX's backend
    def jitted() -> Callable[..., Any]:
        return jax.jit(compiled, static_argnums=(1, 2), compiler_options=options(level))

    def call(*arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        arrays = [leaf if eqx.is_array(leaf) else None for leaf in leaves]
        return jitted()(arrays, tuple(None if eqx.is_array(x) else x for x in leaves), structure)

    return call


@functools.cache
def options(level: int) -> dict[str, Any]:
    """The compiler options for an optimisation level from 0 to 3 that this XLA knows."""
    wanted: dict[str, Any] = {
        "xla_backend_optimization_level": level,
        "xla_cpu_use_fusion_emitters": False,
    }
    choices = [wanted, *({name: value} for name, value in wanted.items())]
    for choice in choices if jax.default_backend() == "cpu" else ():
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: ()).lower().compile(choice)
            return choice
    return {}


def tree_where(condition: ArrayLike, first: T, second: T) -> T:
    """`jnp.where` on each leaf of two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def packed_argsort(keys: Array) -> Array:
    """A stable `argsort` of integers that can be multiplied by their number without overflow.

    XLA sorts a single array several times faster than two.
    """
    packed = keys * len(keys) + jnp.arange(len(keys), dtype=keys.dtype)
    return (jnp.sort(packed) % len(keys)).astype(jnp.int32)


def along(function: Callable[[T], Any], at: T, directions: Sequence[T]) -> Any:
    """The function's derivative along each of the directions in turn, in forward mode."""
    if not directions:
        return function(at)
    return jax.jvp(lambda x: along(function, x, directions[1:]), (at,), (directions[0],))[1]


def map_members(function: Callable[..., Any], operands: Any, at_once: int | None = None) -> Any:
    """Map over the first axis of the operands, `at_once` or one by one. Length 1 is shared."""
    leaves, structure = jax.tree.flatten(operands)

    def of_member(own: list[Any]) -> Any:
        chosen = (x[0] if y is None else y for x, y in zip(leaves, own, strict=True))
        return function(*jax.tree.unflatten(structure, chosen))

    differing = [None if len(leaf) == 1 else leaf for leaf in leaves]
    if all(leaf is None for leaf in differing):
        return jax.tree.map(lambda leaf: leaf[None], of_member(differing))
    return jax.lax.map(of_member, differing, batch_size=at_once)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def without_derivatives(arrays: T, subject: str) -> T:
    """The arrays as they are. To differentiate through them is an error, and not a silent zero."""
    return arrays


@without_derivatives.defjvp
def _refuse(subject: str, *_: Any) -> NoReturn:
    raise InputError(f"{subject} has no derivatives. Apply jax.lax.stop_gradient to its inputs.")


def tangent_of(function: Callable, primals: tuple, tangents: tuple) -> Any:
    """The tangent from `jax.jvp`, skipping constant inputs, whose derivatives may be infinite."""
    moves = jax.tree.map(
        lambda x: not isinstance(x, SymbolicZero) and x.dtype != jax.dtypes.float0, tangents
    )
    moving, held = eqx.partition(primals, moves)
    changes = eqx.filter(tangents, moves)
    return jax.jvp(lambda x: function(*eqx.combine(x, held)), (moving,), (changes,))[1]
