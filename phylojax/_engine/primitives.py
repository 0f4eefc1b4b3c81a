"""Derivatives of any order, in any mode, over engines that JAX cannot see into.

Let f(x) be the log-likelihoods of the patterns. There are two primitives:

    values(x, v1..vk)      = the k-th derivative of f along v1..vk
    gradient(x, w, v1..vk) = the gradient of w . values(x, v1..vk)

Both are linear in w and in each v, and their derivatives and transposes are again these two. For
k = 0 they are an engine's own sweeps. Otherwise they are forward derivatives of the JAX engine's.
They are primitives because JAX can drop a nested `custom_jvp`, and `custom_vjp` bars forward mode.

Every operand has one leading batch axis, so that `vmap` becomes a single call of an engine. A
plan's batch axis has length 1 if it is shared.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from phylojax._engine import sharding
from phylojax._engine.contract import Parameters
from phylojax._engine.engine import Plan
from phylojax._util import hardware
from phylojax._util.errors import InputError

_values_p = Primitive("phylojax_values")
_gradient_p = Primitive("phylojax_gradient")  # gives the values too, as they come free


def _bind(primitive: Primitive, plan: Plan, *operands: Any) -> list[Array]:
    leaves, structure = jax.tree.flatten((plan, *operands))
    return primitive.bind(*leaves, structure=structure)


def _values(plan: Plan, x: Parameters, directions: Sequence[Parameters] = ()) -> Array:
    return _bind(_values_p, plan, x, None, list(directions))[0]


def _gradient(
    plan: Plan, x: Parameters, weights: Array, directions: Sequence[Parameters] = ()
) -> tuple[Array, Parameters]:
    values, *gradient = _bind(_gradient_p, plan, x, weights, list(directions))
    return values, Parameters(*gradient)


def _evaluate(*leaves: Array, structure: Any) -> list[Array]:
    plan, x, weights, directions = jax.tree.unflatten(structure, leaves)
    order = len(directions) + (weights is not None)
    needed = plan.setup.engine.working_memory(plan, x, order, forward=bool(directions))
    if needed > (available := hardware.memory()):
        raise InputError(
            f"This likelihood needs about {needed / 2**30:.3g} GiB, but its device has "
            f"{available / 2**30:.3g}. Use dtype='float32', fewer rate categories or a mesh of "
            "more devices. Second derivatives, and trees that change inside jit, need the most."
        )
    return jax.tree.leaves(sharding.evaluate(plan, x, weights, directions))


def _shapes(*leaves: Any, structure: Any) -> list[Any]:
    plan, x, weights, _ = jax.tree.unflatten(structure, leaves)
    shapes = [(x.rates.shape[0], plan.patterns.constant.shape[-1])]
    shapes += [] if weights is None else [leaf.shape for leaf in x]
    return [jax.core.ShapedArray(shape, x.rates.dtype) for shape in shapes]


def _is_zero(tangent: Any) -> bool:
    return all(
        isinstance(leaf, ad.Zero) for leaf in (tangent if isinstance(tangent, tuple) else [tangent])
    )


def _filled(tangents: Sequence[Any]) -> Parameters:
    return Parameters(*map(ad.instantiate_zeros, tangents))


def _sum(terms: list[Any], like: Any) -> Any:
    if not terms:
        return jax.tree.map(jnp.zeros_like, like)
    return jax.tree.map(lambda *leaves: functools.reduce(jnp.add, leaves), *terms)


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, structure: Any
) -> tuple[list[Array], list[Array]]:
    plan, x, weights, directions = jax.tree.unflatten(structure, primals)
    _, dx, dweights, ddirections = jax.tree.unflatten(structure, tangents)
    varied = [] if _is_zero(dx) else [[*directions, _filled(dx)]]
    for k, tangent in enumerate(ddirections):
        if not _is_zero(tangent):
            varied.append([*directions[:k], _filled(tangent), *directions[k + 1 :]])
    changes = [_values(plan, x, others) for others in varied]
    if weights is None:
        values = _values(plan, x, directions)
        return [values], [_sum(changes, values)]
    values, gradient = _gradient(plan, x, weights, directions)
    gradients = [_gradient(plan, x, weights, others)[1] for others in varied]
    if not _is_zero(dweights):
        gradients.append(_gradient(plan, x, dweights, directions)[1])
    return [values, *gradient], [_sum(changes, values), *_sum(gradients, gradient)]


def _transpose(cotangents: Sequence[Any], *leaves: Any, structure: Any) -> list[Any]:
    plan, x, weights, directions = jax.tree.unflatten(structure, leaves)
    unknown = [any(map(ad.is_undefined_primal, direction)) for direction in directions]
    known = [v for v, linear in zip(directions, unknown, strict=True) if not linear]
    if weights is None:
        result: Any = _gradient(plan, x, ad.instantiate_zeros(cotangents[0]), known)[1]
    elif any(unknown):  # derivatives are symmetric, so the cotangent takes the direction's place
        result = _gradient(plan, x, weights, [*known, _filled(cotangents[1:])])[1]
    else:
        result = _values(plan, x, [*known, _filled(cotangents[1:])])
        return [result if ad.is_undefined_primal(leaf) else None for leaf in leaves]
    start = len(leaves) - len(x) * (len(directions) - unknown.index(True))
    return [
        result[k - start] if ad.is_undefined_primal(leaf) else None for k, leaf in enumerate(leaves)
    ]


def _batch(
    primitive: Primitive, leaves: Sequence[Array], axes: Sequence[int | None], *, structure: Any
) -> tuple[list[Array], list[int]]:
    in_plan = structure.children()[0].num_leaves
    outer = next(
        leaf.shape[axis] for leaf, axis in zip(leaves, axes, strict=True) if axis is not None
    )
    moved = [
        leaf[None] if axis is None else jnp.moveaxis(leaf, axis, 0)
        for leaf, axis in zip(leaves, axes, strict=True)
    ]
    inner = moved[-1].shape[1]
    shared = all(leaf.shape[:2] == (1, 1) for leaf in moved[:in_plan])

    def merged(leaf: Array) -> Array:
        shape = leaf.shape[2:]
        return jnp.broadcast_to(leaf, (outer, inner, *shape)).reshape(outer * inner, *shape)

    operands = [leaf[0] if shared and k < in_plan else merged(leaf) for k, leaf in enumerate(moved)]
    results = primitive.bind(*operands, structure=structure)
    return [leaf.reshape(outer, inner, *leaf.shape[1:]) for leaf in results], [0] * len(results)


for _primitive in (_values_p, _gradient_p):
    _primitive.multiple_results = True
    _primitive.def_impl(jax.jit(_evaluate, static_argnames="structure"))
    _primitive.def_abstract_eval(_shapes)
    mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate, multiple_results=True))
    ad.primitive_jvps[_primitive] = _jvp
    ad.primitive_transposes[_primitive] = _transpose
    batching.primitive_batchers[_primitive] = functools.partial(_batch, _primitive)


def _with_batch_axis(function: Callable[..., Any], *operands: Any) -> Any:
    return jax.tree.map(
        lambda leaf: leaf[0], function(*jax.tree.map(lambda leaf: leaf[None], operands))
    )


def pattern_log_likelihoods(plan: Plan, parameters: Parameters) -> Float[Array, " pattern"]:
    return _with_batch_axis(_values, plan, parameters)


def _weighted_sum(weights: Array, values: Array) -> Float[Array, ""]:
    return jnp.vdot(
        weights, jnp.where((weights == 0) & (values == -jnp.inf), 0, values), precision="highest"
    )


@jax.custom_jvp
def log_likelihood(
    plan: Plan, parameters: Parameters, weights: Float[Array, " pattern"]
) -> Float[Array, ""]:
    """The weighted sum over patterns. Its value and gradient take one call of the engine."""
    return _weighted_sum(weights, pattern_log_likelihoods(plan, parameters))


@functools.partial(log_likelihood.defjvp, symbolic_zeros=True)
def _log_likelihood_jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    values, gradient = _with_batch_axis(_gradient, *primals)
    total = _weighted_sum(primals[2], values)
    pairs = zip((*gradient, values), (*tangents[1], tangents[2]), strict=True)
    zero = jax.custom_derivatives.SymbolicZero
    terms = [(slope * tangent).sum() for slope, tangent in pairs if not isinstance(tangent, zero)]
    return total, _sum(terms, total)
