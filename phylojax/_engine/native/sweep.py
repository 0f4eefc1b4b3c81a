"""Calls the C++ kernel. Every array has a leading batch axis, which a shared plan has as 1."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._engine.contract import Parameters, Patterns, Route, Rows, Vectors
from phylojax._engine.native import library


class Problem(NamedTuple):
    patterns: Patterns
    route: Route
    rows: Rows
    labels: Integer[Array, " branch"]


def _call(
    problem: Problem,
    parameters: Parameters,
    weights: list[Array],
    more: list[tuple[int, ...]],
    single: bool,
) -> list[Array]:
    """The log-likelihoods, and further results of these shapes. The kernel checks every array."""
    patterns, route, rows, labels = problem
    library.load()  # a likelihood may have been unpickled
    shapes = [(len(parameters.rates), patterns.constant.shape[-1]), *more]
    results = [jax.ShapeDtypeStruct(shape, np.float64) for shape in shapes]
    call = jax.ffi.ffi_call(library.CALL_NAME, results, vmap_method="sequential")
    data = patterns.blocks, *rows, patterns.constant, patterns.table, labels
    return list(call(*route, *data, *parameters, *weights, single=single))


def values(
    problem: Problem, parameters: Parameters, single: bool = False
) -> Float[Array, "batch pattern"]:
    return _call(problem, parameters, [], [], single)[0]


def gradient(
    problem: Problem,
    parameters: Parameters,
    weights: Float[Array, "batch pattern"],
    single: bool = False,
) -> tuple[Float[Array, "batch pattern"], Parameters]:
    logs, *slopes = _call(problem, parameters, [weights], [x.shape for x in parameters], single)
    return logs, Parameters(*slopes)


def vectors(
    problem: Problem, parameters: Parameters, weights: Float[Array, "batch pattern"]
) -> Vectors:
    classes, states = parameters.root.shape[-2:]
    rows = (len(weights), problem.route.branches.shape[-1], weights.shape[1], classes, states)
    shapes = [*(x.shape for x in parameters), rows, rows, rows]
    logs, *results = _call(problem, parameters, [weights], shapes, single=False)
    return Vectors(logs, *(by_node[:, :-1] for by_node in results[len(parameters) :]))
