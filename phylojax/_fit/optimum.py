"""Maximum likelihood as a pure function, which is differentiated implicitly."""

import functools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Bool, Float, Integer

from phylojax._fit import optimiser
from phylojax._fit.estimate import FitSettings, FixedLengths, free_branches, hold_redundant_scales
from phylojax._fit.objective import Objective, Point, Vector, WholeModel, at_mean_one
from phylojax._fit.starts import moderate_start
from phylojax._likelihood import batch as batches
from phylojax._likelihood import family_models
from phylojax._likelihood.batch import LikelihoodBatch
from phylojax._likelihood.for_searches import part_sizes_of
from phylojax._likelihood.inputs import are_valid
from phylojax._likelihood.likelihood import AnyLengths, Likelihood, arguments_of
from phylojax._models.lowering import has_epochs
from phylojax._models.parameters import as_array
from phylojax._models.partitioned import AnyModel
from phylojax._util.errors import InputError, is_traced, whole_number
from phylojax._util.jit import tangent_of

_USUAL_LENGTH = 0.1  # for a branch that has none
# Where the curvature is about 1. It keeps finite the solution along directions that are flat.
_DAMPING = 1e-9


class Optimum(NamedTuple):
    """The result of `optimum`. It is a pytree.

    Attributes:
        model: The model, with its free parameters at their estimates.
        lengths: The branch lengths.
        log_likelihood: The log-likelihood there, or the value of `score`. A batch has one for each
            family.
        converged: Whether the convergence test was passed.
        iterations: How many steps the optimiser took.
    """

    model: Any
    lengths: Float[Array, "*part branch"]
    log_likelihood: Float[Array, "*family"]
    converged: Bool[Array, "*family"]
    iterations: Integer[Array, "*family"]


class _Settings(NamedTuple):
    is_free: tuple[bool, ...]
    tolerance: float
    max_iterations: int


def optimum(
    likelihood: Likelihood | LikelihoodBatch,
    model: AnyModel,
    lengths: AnyLengths,
    *,
    fix_lengths: FixedLengths = False,
    score: Callable[[Any, Any, Any], Any] | None = None,
    tolerance: float = 1e-8,
    max_iterations: int = 1000,
) -> Optimum:
    """The peak of the likelihood near the given values. It works under jit, vmap and grad.

    The result is differentiable by the fixed parameters and lengths, by the likelihood's weights
    and tips, and by whatever `score` closes over.

    Args:
        likelihood: The data on a tree, or a batch of families. A batch fits one model to all of
            them, or given a model for each, fits each on its own.
        model: The model. Its free parameters start from their values, and its fixed ones are held.
        lengths: The starting branch lengths. NaN stands for an unknown one, unless it is held.
        fix_lengths: Hold the lengths: all of them, or those where a boolean array is true. It must
            not be traced, and is one row for all the families of a batch. With a `ByEpoch` model
            they are always held.
        score: The function of `(likelihood, model, lengths)` to maximise, such as a penalised
            likelihood. By default, the log-likelihood.
        tolerance: Stop when less than this much is left to gain. The default is 1e-8.
        max_iterations: Give up after this many steps. The default is 1,000.
    """
    if not isinstance(tolerance, numbers.Real) or not 0 < float(tolerance) < np.inf:
        raise InputError(f"The tolerance must be a number above 0, not {tolerance!r}.")
    if not (score is None or callable(score)):
        raise InputError(f"The score must be a function of three arguments, not {score!r:.60}.")
    if is_traced(fix_lengths):
        raise InputError("fix_lengths cannot be traced. Close over it, as a NumPy array.")
    is_batch = isinstance(likelihood, LikelihoodBatch)
    check: Any = batches.arguments_of if is_batch else arguments_of
    _, whole, start = check(likelihood, model, _known(lengths, True, is_batch))
    if is_batch and np.ndim(fix_lengths) > 1:
        raise InputError(
            f"In a batch, fix_lengths is the same for all families: True, False, or one row of "
            f"{start.shape[-1]} of them. To hold other branches in each, fit the families apart."
        )
    is_free = free_branches(fix_lengths, start.shape[-1]) & (not has_epochs(whole))
    if not is_free.all():
        _, _, start = check(likelihood, model, _known(lengths, is_free, is_batch))
    whole = hold_redundant_scales(whole, FitSettings(is_free))
    steps = whole_number(max_iterations, "max_iterations", least=0)
    settings = _Settings(tuple(is_free.tolist()), float(tolerance), steps)
    return _optimum(likelihood, whole, start, score, settings)


def _known(lengths: Any, is_free: bool | Bool[np.ndarray, " branch"], is_batch: bool) -> Any:
    """The lengths, in the form that they came in, with a usual one for each free NaN."""

    def filled(row: Any) -> Any:
        xp: Any = jnp if is_traced(row) else np
        row = xp.asarray(as_array(row, "The lengths"))
        may_be_unknown = np.broadcast_to(np.resize(is_free, row.shape[-1:]), row.shape)
        return xp.where(xp.isnan(row) & may_be_unknown, _USUAL_LENGTH, row)

    if is_batch and isinstance(lengths, list | tuple):
        return list(map(filled, lengths))
    return jax.tree.map(filled, lengths, is_leaf=lambda x: isinstance(x, list | tuple))


@eqx.filter_jit
def _optimum(
    data: Likelihood | LikelihoodBatch,
    model: WholeModel,
    lengths: Array,
    score: Any,
    settings: _Settings,
) -> Optimum:
    solve = functools.partial(_solved, score=score, settings=settings)
    if not isinstance(data, LikelihoodBatch):
        return solve(data, model, lengths, True)
    lengths = jnp.where(data.has_branch, lengths, 0)
    if family_models.is_stack(model, len(data)):
        return batches.over_families(data, solve, model, lengths, data.has_branch)
    return solve(data, model, lengths, data.has_branch)


def _solved(
    data: Any, model: WholeModel, lengths: Array, exists: Any, score: Any, settings: _Settings
) -> Optimum:
    # A derivative rule sees only its arguments, so what the score closes over must become one.
    score = eqx.filter_closure_convert(score or _log_likelihood, data, model, lengths)
    arrays, static = eqx.partition((score, data, model, lengths), eqx.is_array)
    is_free = np.broadcast_to(settings.is_free, lengths.shape)

    def objective_of(arrays: Any) -> Objective:
        score, data, model, lengths = eqx.combine(arrays, static)
        return Objective(data, model, lengths, is_free, score=score)

    def value(x: Vector, arrays: Any) -> Array:
        own = objective_of(arrays)
        return own.score(own.likelihood, *own.unscored(x))

    objective, held = objective_of(arrays), objective_of(jax.lax.stop_gradient(arrays))
    is_branch = jnp.broadcast_to(exists, lengths.shape).ravel()[held.free]
    x: Any = jnp.asarray(moderate_start(held)).at[: held.branches].multiply(is_branch)
    converged, iterations = jnp.array(True), jnp.array(0)
    if len(x):
        progress, test = optimiser.converge(held, x, settings.tolerance, settings.max_iterations)
        x = _implicit(objective, held, progress.point)
        converged, iterations = test.converged, progress.iterations
    x = x * jnp.where(are_valid(lengths), 1, jnp.nan)  # a moderate start hides a negative length
    model, lengths = objective.unscored(x)
    model, peak = at_mean_one(model, *part_sizes_of(data)), _at_peak(value)(x, arrays)
    return Optimum(model, lengths, peak, converged & jnp.isfinite(peak).all(), iterations)


def _log_likelihood(data: Any, model: WholeModel, lengths: Array) -> Array:
    return data(model, lengths)


def _implicit(objective: Objective, held: Objective, peak: Point) -> Any:
    """The peak, as the root of the gradient. Lengths of 0 stay there."""
    scaling, lengths = optimiser.Scaling(held, peak), peak.x[: held.branches]
    widths = jnp.sqrt(jnp.maximum(lengths, 1 / held.sites) / held.sites) * (lengths > 0)

    def point(z: Any) -> Any:
        return peak.x + jnp.concatenate([z[: held.branches] * widths, scaling.model_step(z)])

    def solve(curvature: Callable[[Array], Array], change: Array) -> Array:
        return jax.lax.custom_linear_solve(
            lambda z: curvature(z) + _DAMPING * z,
            change,
            lambda product, known: cg(product, known, tol=1e-10)[0],
            symmetric=True,
        )

    slope = jax.grad(lambda z: -objective.value(point(z)))
    return point(jax.lax.custom_root(slope, jnp.zeros_like(peak.x), lambda _, z: z, solve))


def _at_peak(value: Callable[[Any, Any], Array]) -> Callable[[Any, Any], Array]:
    """At a peak the value is flat in the estimates, so its gradient needs no linear solve."""
    peak = jax.custom_jvp(value)

    @functools.partial(peak.defjvp, symbolic_zeros=True)
    def partial_derivative(primals: Any, tangents: Any) -> tuple[Array, Array]:
        at_peak = functools.partial(value, primals[0])
        return at_peak(primals[1]), tangent_of(at_peak, primals[1:], tangents[1:])

    return peak
