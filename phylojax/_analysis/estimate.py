"""One fit of one model: from the starts to the result."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool

from phylojax import _taxa as taxa
from phylojax._analysis import progress as bars
from phylojax._analysis import uncertainty
from phylojax._analysis.maximise import Outcome, maximise
from phylojax._analysis.objective import Objective, Point, Ties, Whole
from phylojax._analysis.result import FitResult
from phylojax._analysis.starts import restarts, starts
from phylojax._data.alignment import Alignment
from phylojax._data.parts import Parts
from phylojax._errors import InputError
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.inventory import parameters_of
from phylojax._models.lowering import follows_marks, is_reversible
from phylojax._models.model import is_scale
from phylojax._models.observed import count_observed, count_sites
from phylojax._models.partitioned import Partitioned
from phylojax._trees import clades
from phylojax._trees.tree import Tree

M = TypeVar("M", bound=Whole)
FixedLengths = bool | ArrayLike | Sequence[bool]


class Settings(NamedTuple):
    is_free: Bool[np.ndarray, " branch"]
    separate: bool = False  # each part has lengths of its own
    standard_errors: bool = False
    tolerance: float = 1e-4
    max_iterations: int = 5000
    progress: bool | None = False
    near: bool = False  # the given values come from the fit of a like model: start only there


def free_branches(fixed: FixedLengths, count: int) -> Bool[np.ndarray, " branch"]:
    mask = np.asarray(fixed)
    if mask.dtype != bool or mask.shape not in ((), (count,)):
        raise InputError(
            f"fix_lengths must be True, False, or {count} of them: one for each branch."
        )
    return ~np.broadcast_to(mask, (count,))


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
    is_free = np.broadcast_to(settings.is_free, shape)
    objective = Objective(likelihood, model, lengths, is_free, ties)
    outcome = _highest_peak(objective, settings)
    model, lengths = objective.unpack(outcome.point.x)

    summed = np.broadcast_to(_confounded(tree, model, settings.is_free), shape)
    errors = None
    if settings.standard_errors:
        track = bars.tracker(settings.progress, "Standard errors")
        errors = uncertainty.standard_errors(objective, outcome.point.x, summed, track)
    redundant = int(summed.sum()) // 2
    if (
        settings.separate
        and settings.is_free.all()
        and not tree.marks.any()
        and is_reversible(model)
    ):
        redundant = is_free.size - sum(_splits(tree, x) for x in parts.alignments)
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
        n_parameters=len(outcome.point.x) - redundant + count_observed(model, parts),
        n_sites=count_sites(model, parts),
        iterations=outcome.iterations,
        engine=likelihood.engine,
        standard_errors=errors,
    )


def hold_redundant_scales(model: M, settings: Settings) -> M:
    """Free lengths, or the rates of parts, can do all that a model's `scale` can.

    The exception is parts that share their lengths, where scales are what sets them apart.
    """
    model, parted = jax.tree.map(lambda leaf: leaf, model), isinstance(model, Partitioned)
    has_rates = isinstance(model, Partitioned) and model._rates is not None
    if has_rates or (settings.is_free.all() and (settings.separate or not parted)):
        for entry in parameters_of(model):
            if is_scale(entry):
                entry.mark(fixed=True)
    return model


def _highest_peak(objective: Objective, settings: Settings) -> Outcome:
    def climbed(start: Point, number: int) -> Outcome:
        title = f"Fitting from start {number}" if number > 1 else "Fitting"
        with bars.convergence(settings.progress, title, settings.tolerance) as report:
            return maximise(objective, start, settings.tolerance, settings.max_iterations, report)

    def height(outcome: Outcome) -> float:
        return outcome.point.value + settings.tolerance * outcome.converged

    points = starts(objective)[-1:] if settings.near else starts(objective)
    outcomes = [climbed(start, number) for number, start in enumerate(points, 1)]
    further = restarts(objective, max(outcomes, key=height).point)
    outcomes += [climbed(start, number) for number, start in enumerate(further, len(points) + 1)]
    return max(outcomes, key=height)


def _splits(tree: Tree, alignment: Alignment) -> int:
    """How many branches the unrooted tree has on just the taxa that have data."""
    tells = (~alignment.alphabet._allowed).any(axis=1)
    has_data = np.asarray(np.take(tells, alignment._codes).any(axis=1))
    rows = np.array(taxa.match(tree.names, alignment.names, partly=True))
    return clades.count_splits(np.asarray(tree.parents), (rows >= 0) & has_data[rows])


def _confounded(tree: Tree, model: Whole, is_free: np.ndarray) -> Bool[np.ndarray, " branch"]:
    """The two branches at a root, if the model sees only their sum."""
    at_root = np.asarray(tree.parents) == len(tree.parents)
    alike = not follows_marks(model) or np.ptp(tree.marks[at_root]) == 0
    return at_root & (
        at_root.sum() == 2 and alike and is_free[at_root].all() and is_reversible(model)
    )
