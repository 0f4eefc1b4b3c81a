"""Calls the C++ kernel. Every array has a leading batch axis, which a shared plan has as 1."""

import jax
import numpy as np
from jaxtyping import Array, Float

from phylojax._pruning.contract import Parameters, Patterns, Steps, Vectors
from phylojax._pruning.native import library
from phylojax._pruning.native.plan import NativePlan

Problem = tuple[Patterns, Steps, NativePlan]


def _call(
    problem: Problem, parameters: Parameters, weights: list[Array], more: list[tuple[int, ...]]
) -> list[Array]:
    """The log-likelihoods, and further results of these shapes. The kernel checks every array."""
    patterns, steps, plan = problem
    library.load()  # a likelihood may have been unpickled
    shapes = [(len(parameters.rates), patterns.constant.shape[-1]), *more]
    results = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
    call = jax.ffi.ffi_call(library.CALL_NAME, results, vmap_method="sequential")
    tree = steps.children, steps.branches
    rows = patterns.blocks, plan.spans, plan.pairs, patterns.constant, patterns.table, steps.labels
    return list(call(*tree, *rows, *parameters, *weights))


def values(problem: Problem, parameters: Parameters) -> Float[Array, "batch pattern"]:
    return _call(problem, parameters, [], [])[0]


def gradient(
    problem: Problem, parameters: Parameters, weights: Float[Array, "batch pattern"]
) -> tuple[Float[Array, "batch pattern"], Parameters]:
    logs, *slopes = _call(problem, parameters, [weights], [x.shape for x in parameters])
    return logs, Parameters(*slopes)


def vectors(
    problem: Problem, parameters: Parameters, weights: Float[Array, "batch pattern"]
) -> Vectors:
    classes, states = parameters.root.shape[-2:]
    rows = (len(weights), problem[1].branches.shape[-1], weights.shape[1], classes)
    shapes = [*(x.shape for x in parameters), (*rows, states), rows, (*rows, states)]
    logs, *results = _call(problem, parameters, [weights], shapes)
    return Vectors(logs, *(by_node[:, :-1] for by_node in results[len(parameters) :]))
