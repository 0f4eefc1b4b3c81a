"""Derivatives of any order, in any mode, of functions that JAX cannot reverse or see into.

Let f(x) be such a function, as the log-likelihoods of the patterns are. There are two primitives:

    values(x, v1..vk)      = the k-th derivative of f along v1..vk
    gradient(x, w, v1..vk) = the gradient of w . values(x, v1..vk)

Both are linear in w and in each v, and their derivatives and transposes are again these two. For
k = 0 they are an engine's own sweeps, and otherwise forward derivatives of those.
They are primitives because JAX can drop a nested `custom_jvp`, and `custom_vjp` bars forward mode.

Every operand has one leading batch axis, so that `vmap` becomes a single call of an engine. In the
data, such as a plan, that axis has length 1 for each array that the batch shares.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, PyTree

from phylojax._util.jit import along, map_members

_values_p = Primitive("phylojax_values")
_gradient_p = Primitive("phylojax_gradient")  # gives the values too, as they come free


@dataclasses.dataclass(frozen=True)
class Differentiable:
    """A function of `data`, which hold no floats that it is differentiated by, and of `x`.

    Attributes:
        evaluate: Takes `(data, x, weights, directions)` with batch axes, as `Engine.evaluate` does.
        shape: Gives the shape of the values, without a batch axis, from such `data` and `x`.
        narrow: Takes `data`, and a truth value for each array of `x`: whether anything reads its
            gradient. It returns the data with which `evaluate` may leave the others out.
    """

    evaluate: Callable[[Any, Any, Array | None, Sequence[Any]], Any]
    shape: Callable[[Any, Any], tuple[int, ...]]
    narrow: Callable[[Any, Any], Any] = lambda data, _: data

    @classmethod
    def by_hand(cls, function: Callable[..., Any], shape: Any) -> "Differentiable":
        """From `function(data, x, weights)` in JAX, which is differentiated only forward."""

        def of_member(data: Any, x: Any, weights: Array | None, directions: Any) -> Any:
            return along(lambda at: function(data, at, weights), x, directions)

        return cls(lambda *operands: map_members(of_member, operands, at_once=2**30), shape)

    def __call__(self, data: Any, x: PyTree) -> Array:
        return _with_batch_axis(functools.partial(_values, self), data, x)

    def with_gradient(
        self, data: Any, x: PyTree, weights: Array, read: Sequence[bool] | None = None
    ) -> tuple[Array, PyTree]:
        """The values, and the gradient of their weighted sum by those arrays that are `read`."""
        return _with_batch_axis(functools.partial(_gradient, self, read=read), data, x, weights)


def _with_batch_axis(function: Callable[..., Any], *operands: Any) -> Any:
    return jax.tree.map(
        lambda leaf: leaf[0], function(*jax.tree.map(lambda leaf: leaf[None], operands))
    )


def _bind(primitive: Primitive, function: Differentiable, read: Any, *operands: Any) -> list[Array]:
    leaves, structure = jax.tree.flatten(operands)
    return primitive.bind(*leaves, function=function, structure=structure, read=read and (*read,))


def _values(function: Differentiable, data: Any, x: PyTree, directions: Sequence = ()) -> Array:
    return _bind(_values_p, function, None, data, x, None, list(directions))[0]


def _gradient(
    function: Differentiable,
    data: Any,
    x: PyTree,
    weights: Array,
    directions: Sequence = (),
    read: Sequence[bool] | None = None,
) -> tuple[Array, PyTree]:
    values, *gradient = _bind(_gradient_p, function, read, data, x, weights, list(directions))
    return values, jax.tree.unflatten(jax.tree.structure(x), gradient)


def _evaluate(*leaves: Array, function: Differentiable, structure: Any, read: Any) -> list[Array]:
    data, x, *others = jax.tree.unflatten(structure, leaves)
    data = function.narrow(data, jax.tree.unflatten(jax.tree.structure(x), read)) if read else data
    return jax.tree.leaves(function.evaluate(data, x, *others))


def _shapes(*leaves: Any, function: Differentiable, structure: Any, read: Any) -> list[Any]:
    data, x, weights, _ = jax.tree.unflatten(structure, leaves)
    inputs = jax.tree.leaves(x)
    shapes = [(inputs[0].shape[0], *function.shape(data, x))]
    shapes += [] if weights is None else [leaf.shape for leaf in inputs]
    return [jax.core.ShapedArray(shape, inputs[0].dtype) for shape in shapes]


def _is_zero(tangent: Any) -> bool:
    return all(map(_is_symbolic, jax.tree.leaves(tangent, is_leaf=_is_symbolic)))


def _is_symbolic(tangent: Any) -> bool:
    return isinstance(tangent, ad.Zero)


def _filled(tangents: Any, like: PyTree) -> PyTree:
    leaves = jax.tree.leaves(tangents, is_leaf=_is_symbolic)
    return jax.tree.unflatten(jax.tree.structure(like), map(ad.instantiate_zeros, leaves))


def summed(terms: list[Any], like: Any) -> Any:
    if not terms:
        return jax.tree.map(jnp.zeros_like, like)
    return jax.tree.map(lambda *leaves: functools.reduce(jnp.add, leaves), *terms)


def _jvp(
    primals: Sequence[Array],
    tangents: Sequence[Any],
    *,
    function: Differentiable,
    structure: Any,
    read: Any,
) -> tuple[list[Array], list[Array]]:
    data, x, weights, directions = jax.tree.unflatten(structure, primals)
    _, dx, dweights, ddirections = jax.tree.unflatten(structure, tangents)
    varied = [] if _is_zero(dx) else [[*directions, _filled(dx, x)]]
    for k, tangent in enumerate(ddirections):
        if not _is_zero(tangent):
            varied.append([*directions[:k], _filled(tangent, x), *directions[k + 1 :]])
    changes = [_values(function, data, x, others) for others in varied]
    if weights is None:
        values = _values(function, data, x, directions)
        return [values], [summed(changes, values)]
    reverse = functools.partial(_gradient, function, data, x, read=read)
    values, gradient = reverse(weights, directions)
    gradients = [reverse(weights, others)[1] for others in varied]
    if not _is_zero(dweights):
        gradients.append(reverse(dweights, directions)[1])
    tangents = summed(changes, values), summed(gradients, gradient)
    return jax.tree.leaves((values, gradient)), jax.tree.leaves(tangents)


def _transpose(
    cotangents: Sequence[Any], *leaves: Any, function: Differentiable, structure: Any, read: Any
) -> list[Any]:
    data, x, weights, directions = jax.tree.unflatten(structure, leaves)
    count, is_linear = len(jax.tree.leaves(x)), list(map(ad.is_undefined_primal, leaves))
    starts = range(len(leaves) - count * len(directions), len(leaves), count)
    unknown = [any(is_linear[start : start + count]) for start in starts]
    known = [v for v, linear in zip(directions, unknown, strict=True) if not linear]
    if not any(unknown):
        values = _values(function, data, x, [*known, _filled(cotangents[1:], x)])
        return [values if linear else None for linear in is_linear]
    if weights is None:
        weights = ad.instantiate_zeros(cotangents[0])
    else:  # derivatives are symmetric, so the cotangent takes the direction's place
        known.append(_filled(cotangents[1:], x))
    start = starts[unknown.index(True)]
    read = is_linear[start : start + count]
    results = jax.tree.leaves(_gradient(function, data, x, weights, known, read)[1])
    return [results[k - start] if linear else None for k, linear in enumerate(is_linear)]


def _batch(
    primitive: Primitive, leaves: Sequence[Array], axes: Sequence[int | None], **static: Any
) -> tuple[list[Array], list[int]]:
    in_data = static["structure"].children()[0].num_leaves
    outer = next(
        leaf.shape[axis] for leaf, axis in zip(leaves, axes, strict=True) if axis is not None
    )
    moved = [
        leaf[None] if axis is None else jnp.moveaxis(leaf, axis, 0)
        for leaf, axis in zip(leaves, axes, strict=True)
    ]
    inner = moved[-1].shape[1]

    def merged(k: int, leaf: Array) -> Array:
        if k < in_data and leaf.shape[:2] == (1, 1):
            return leaf[0]
        shape = leaf.shape[2:]
        return jnp.broadcast_to(leaf, (outer, inner, *shape)).reshape(outer * inner, *shape)

    results = primitive.bind(*(merged(*pair) for pair in enumerate(moved)), **static)
    return [leaf.reshape(outer, inner, *leaf.shape[1:]) for leaf in results], [0] * len(results)


for _primitive in (_values_p, _gradient_p):
    _primitive.multiple_results = True
    _primitive.def_impl(jax.jit(_evaluate, static_argnames=("function", "structure", "read")))
    _primitive.def_abstract_eval(_shapes)
    mlir.register_lowering(_primitive, mlir.lower_fun(_evaluate, multiple_results=True))
    ad.primitive_jvps[_primitive] = _jvp
    ad.primitive_transposes[_primitive] = _transpose
    batching.primitive_batchers[_primitive] = functools.partial(_batch, _primitive)
