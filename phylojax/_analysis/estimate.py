"""One fit of one model: from the starts to the result."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from phylojax._analysis import progress as bars
from phylojax._analysis import uncertainty
from phylojax._analysis.maximise import maximise
from phylojax._analysis.objective import Objective, Ties, Whole
from phylojax._analysis.result import FitResult
from phylojax._analysis.starts import starts
from phylojax._data.parts import Parts
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.lowering import is_reversible
from phylojax._models.observed import count_observed
from phylojax._models.omega import BranchSite
from phylojax._models.structures import ByBranch
from phylojax._trees.tree import Tree


class Settings(NamedTuple):
    is_free: Bool[np.ndarray, " branch"]
    separate: bool = False  # each part has lengths of its own
    standard_errors: bool = False
    tolerance: float = 1e-4
    max_iterations: int = 5000
    progress: bool | None = False
    near: bool = False  # the given values come from the fit of a like model: start only there


def estimate(
    parts: Parts,
    likelihood: Likelihood,
    tree: Tree,
    model: Whole,
    settings: Settings,
    ties: Ties | None = None,
) -> FitResult:
    shape = (len(parts.names),) * settings.separate + (len(tree.parents),)
    lengths = np.broadcast_to(np.asarray(tree.lengths, float), shape)
    likelihood._checked(model, np.where(settings.is_free, 0, lengths))
    is_free, tolerance = np.broadcast_to(settings.is_free, shape), settings.tolerance
    objective, outcomes = Objective(likelihood, model, lengths, is_free, ties), []
    points = starts(objective)[-1:] if settings.near else starts(objective)
    for start, origin in zip(points, ("", " from the given values"), strict=False):
        with bars.convergence(settings.progress, f"Fitting{origin}", tolerance) as report:
            outcomes.append(maximise(objective, start, tolerance, settings.max_iterations, report))
    outcome = max(outcomes, key=lambda found: found.point.value + tolerance * found.converged)
    model, lengths = objective.unpack(outcome.point.x)

    summed = np.broadcast_to(_confounded(tree, model, settings.is_free), shape)
    errors = None
    if settings.standard_errors:
        track = bars.tracker(settings.progress, "Standard errors")
        errors = uncertainty.standard_errors(objective, outcome.point.x, summed, track)
    sizes, trees = [alignment.n_sites for alignment in parts.alignments], None
    if settings.separate:
        trees = dict(zip(parts.names, map(tree.with_lengths, lengths), strict=True))
        lengths = np.where(settings.is_free, np.average(lengths, axis=0, weights=sizes), lengths[0])
    return FitResult(
        log_likelihood=outcome.point.value,
        model=model,
        tree=tree.with_lengths(lengths),
        trees=trees,
        converged=outcome.converged,
        message=outcome.message,
        n_parameters=len(outcome.point.x) - int(summed.sum()) // 2 + count_observed(model, parts),
        n_sites=sum(sizes),
        iterations=outcome.iterations,
        engine=likelihood.engine,
        standard_errors=errors,
    )


def _confounded(tree: Tree, model: Whole, is_free: np.ndarray) -> Bool[np.ndarray, " branch"]:
    """The two branches at a root, if the model sees only their sum."""
    at_root = np.asarray(tree.parents) == len(tree.parents)
    nodes = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, ByBranch | BranchSite))
    marked = any(isinstance(node, ByBranch | BranchSite) for node in nodes)
    alike = not marked or np.ptp(tree.marks[at_root]) == 0
    return at_root & (
        at_root.sum() == 2 and alike and is_free[at_root].all() and is_reversible(model)
    )
