"""Maximum likelihood on a fixed topology."""

import numbers
from collections.abc import Sequence

import numpy as np
from jaxtyping import ArrayLike, Bool

from phylojax._analysis import progress as bars
from phylojax._analysis import uncertainty
from phylojax._analysis.maximise import maximise
from phylojax._analysis.objective import Objective
from phylojax._analysis.result import FitResult
from phylojax._analysis.starts import starts
from phylojax._data.alignment import Alignment
from phylojax._errors import InputError, warn
from phylojax._likelihood.likelihood import Likelihood, check_lengths
from phylojax._models import parameters
from phylojax._models.model import Model, as_model, is_reversible
from phylojax._models.spelling import parse_model
from phylojax._models.substitution import AbstractSubstitution
from phylojax._trees.tree import Tree


def fit(
    alignment: Alignment,
    tree: Tree,
    model: Model | AbstractSubstitution | str,
    *,
    fix_lengths: bool | ArrayLike | Sequence[bool] = False,
    standard_errors: bool = False,
    tolerance: float = 1e-4,
    max_iterations: int = 5000,
    engine: str = "auto",
    progress: bool | None = None,
) -> FitResult:
    """Estimate the branch lengths and the model's free parameters together.

    Args:
        alignment: The data.
        tree: The topology. Its lengths, if it has any, are only a place to start.
        model: A model, whose values are a place to start, or its spelling. See also `fix`.
        fix_lengths: Hold the tree's lengths as they are: all, or those where a mask is true.
        standard_errors: Compute them too, from the exact Hessian.
        tolerance: Stop when less than this much log-likelihood is left to gain.
        max_iterations: Give up after this many steps, with a warning.
        engine: As for `Likelihood`.
        progress: Show a bar. By default, only on a terminal or in a notebook.
    """
    if not isinstance(tolerance, numbers.Real) or not 0 < float(tolerance) < np.inf:
        raise InputError(f"The tolerance must be a number above 0, not {tolerance!r}.")
    if not isinstance(max_iterations, int | np.integer) or max_iterations < 0:
        raise InputError(f"max_iterations must be a whole number from 0, not {max_iterations!r}.")
    likelihood = Likelihood(alignment, tree, engine=engine)
    model = parse_model(model, alignment) if isinstance(model, str) else as_model(model)
    parameters.check(model)
    lengths = np.asarray(tree.lengths, float)
    is_free = _free_branches(fix_lengths, len(lengths))
    check_lengths(np.where(is_free, 0, lengths), tree.names)

    objective = Objective(likelihood, model, lengths, is_free, alignment.n_sites)
    outcomes = []
    for start, origin in zip(starts(objective), ("", " from the given values"), strict=False):
        with bars.convergence(progress, f"Fitting{origin}", tolerance) as report:
            outcomes.append(maximise(objective, start, tolerance, max_iterations, report))
    outcome = max(outcomes, key=lambda found: found.point.value + tolerance * found.converged)
    if not outcome.converged:
        warn(outcome.message, RuntimeWarning)
    model, lengths = objective.unpack(outcome.point.x)

    # A reversible model sees only the sum of the two branches at a root.
    at_root = np.asarray(tree.parents) == len(lengths)
    confounded = at_root.sum() == 2 and is_free[at_root].all() and is_reversible(model)
    errors = None
    if standard_errors:
        track = bars.tracker(progress, "Standard errors")
        summed = (at_root & confounded)[is_free]
        errors = uncertainty.standard_errors(objective, outcome.point.x, summed, track)
    return FitResult(
        log_likelihood=outcome.point.value,
        model=model,
        tree=tree.with_lengths(lengths),
        converged=outcome.converged,
        message=outcome.message,
        n_parameters=len(outcome.point.x) - int(confounded),
        iterations=outcome.iterations,
        engine=likelihood.engine,
        standard_errors=errors,
    )


def _free_branches(
    fixed: bool | ArrayLike | Sequence[bool], count: int
) -> Bool[np.ndarray, " branch"]:
    mask = np.asarray(fixed)
    if mask.dtype != bool or mask.shape not in ((), (count,)):
        raise InputError(
            f"fix_lengths must be True, False, or {count} of them: one for each branch."
        )
    return ~np.broadcast_to(mask, (count,))
