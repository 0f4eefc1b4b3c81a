"""One fit of one model, from the starting values to the result."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from phylojax._data.partitioned_data import Parts
from phylojax._fit import identifiability, tree_length, undetermined
from phylojax._fit import standard_errors as uncertainty
from phylojax._fit.identifiability import Identifiability
from phylojax._fit.mixture_weights import AtBestWeights, can_solve_weights
from phylojax._fit.objective import Objective, Point, Ties, WholeModel
from phylojax._fit.optimiser import Outcome, maximise
from phylojax._fit.result import FitResult
from phylojax._fit.starts import restarts, starts
from phylojax._likelihood.for_searches import has_free_tips, site_weights
from phylojax._likelihood.likelihood import Likelihood, arguments_of
from phylojax._models.model import is_scale
from phylojax._models.named_parameters import parameters_of, with_fixed
from phylojax._models.observed import count_observed, count_sites
from phylojax._models.partitioned import Partitioned, rate_array
from phylojax._trees.tree import Tree
from phylojax._util import progress as bars
from phylojax._util.errors import InputError

M = TypeVar("M", bound=WholeModel)
FixedLengths = bool | ArrayLike | Sequence[bool]
_FINE_ENOUGH = 1e-3  # a fit of wider tolerance stops before it shows which values run to a bound


class FitSettings(NamedTuple):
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
    model: WholeModel,
    settings: FitSettings,
    ties: Ties | None = None,
) -> FitResult:
    shape = (len(parts.names),) * settings.separate + (len(tree.parents),)
    lengths = np.broadcast_to(np.asarray(tree.lengths, float), shape)
    arguments_of(likelihood, model, np.where(settings.is_free, 0, lengths))
    is_free = np.broadcast_to(settings.is_free, shape)
    kind = AtBestWeights if can_solve_weights(likelihood, model) else Objective
    objective = kind(likelihood, model, lengths, is_free, ties)
    outcome = _best_optimum(objective, settings)
    is_fine, lacks_scale = settings.tolerance <= _FINE_ENOUGH, tree_length.is_in_doubt(objective)
    if lacks_scale:
        outcome = tree_length.off_zero(
            objective, outcome, settings.tolerance, settings.max_iterations
        )
    peak, sets = outcome.point, (-1, len(tree.parents))
    model, _ = objective.unpack(peak.x)

    has_data, is_free = identifiability.taxa_with_data(tree, parts, is_fine), is_free.reshape(sets)
    if has_free_tips(likelihood):
        has_data = [np.ones_like(x[:1]) for x in has_data]
    identified = identifiability.identify(tree, model, has_data, is_free, np.zeros_like(is_free))
    redundant = sum(x.n_redundant for x in identified)
    peak = _without_trace_of_start(objective, peak, identified)
    model, lengths = objective.unpack(peak.x)

    is_saturated = undetermined.saturated_branches(objective, peak).reshape(sets)
    if is_saturated.any():
        identified = identifiability.identify(tree, model, has_data, is_free, is_saturated)
    reasons = {}
    if outcome.converged and is_fine:
        reasons = undetermined.of_parameters(objective, peak, model)
        if objective.solved:
            reasons |= undetermined.of_solved_weights(model)
    if is_fine and lacks_scale and lengths.any() and tree_length.is_unknown(objective, peak):
        reasons["tree length"] = tree_length.REASON
    reasons |= undetermined.of_part_rates(model, parts.names, has_data)
    owners = parts.names if settings.separate else ()
    reasons |= undetermined.of_branches(tree, owners, identified, is_saturated)
    errors = covariance = None
    if settings.standard_errors:
        track = bars.tracker(settings.progress, "Standard errors")
        rows = uncertainty.factors(*objective.in_full(peak.x), identified, track)
        is_lost = is_saturated | ("tree length" in reasons)
        errors, covariance = uncertainty.errors_and_covariance(rows, reasons, is_lost)
    sizes, trees = [alignment.n_sites for alignment in parts.alignments], None
    if settings.separate:
        trees = dict(zip(parts.names, map(tree.with_lengths, lengths), strict=True))
        mean = _mean_lengths(lengths, sizes, identified, is_saturated)
        lengths = np.where(settings.is_free, mean, lengths[0])
    return FitResult(
        log_likelihood=float(peak.value),
        model=model,
        tree=tree.with_lengths(lengths),
        trees=trees,
        converged=outcome.converged,
        message=outcome.message,
        n_parameters=len(peak.x) + objective.solved - redundant + count_observed(model, parts),
        n_sites=count_sites(model, parts, site_weights(likelihood)),
        iterations=outcome.iterations,
        engine=likelihood.engine,
        standard_errors=errors,
        covariance=covariance,
        undetermined=reasons,
    )


def hold_lengths_for_trait(settings: FitSettings, parts: Parts, tree: Tree) -> FitSettings:
    """Hold the tree's lengths if the data are one trait, which cannot tell them."""
    if (
        parts.n_sites > 1
        or not parts.alignments[0].alphabet.is_labelled
        or not settings.is_free.all()
    ):
        return settings
    if np.isnan(tree.lengths).any():
        raise InputError("One trait cannot tell the branch lengths. Give a tree that has them.")
    return settings._replace(is_free=~settings.is_free)


def hold_redundant_scales(model: M, settings: FitSettings) -> M:
    """Fix a model's `scale` where free lengths or the rates of partitions make it redundant.

    It is not redundant among partitions that share their lengths: there it sets them apart.
    """
    is_redundant = settings.is_free.all() and (
        settings.separate or not isinstance(model, Partitioned)
    )
    if is_redundant or rate_array(model) is not None:
        return with_fixed(model, filter(is_scale, parameters_of(model)))
    return model


def _best_optimum(objective: Objective, settings: FitSettings) -> Outcome:
    def optimised(start: Point, number: int) -> Outcome:
        title = f"Fitting from start {number}" if number > 1 else "Fitting"
        with bars.convergence(settings.progress, title, settings.tolerance) as report:
            return maximise(objective, start, settings.tolerance, settings.max_iterations, report)

    def height(outcome: Outcome) -> float:
        return outcome.point.value + settings.tolerance * outcome.converged

    points = starts(objective)[-1:] if settings.near or objective.is_dear else starts(objective)
    outcomes = [optimised(start, number) for number, start in enumerate(points, 1)]
    further = restarts(objective, max(outcomes, key=height).point)
    outcomes += [optimised(start, number) for number, start in enumerate(further, len(points) + 1)]
    return max(outcomes, key=height)


def _without_trace_of_start(
    objective: Objective, peak: Point, identified: list[Identifiability]
) -> Point:
    """Branches without data get length 0, and those of which only a sum is known equal shares."""
    lengths = np.zeros(objective.shape)
    lengths.flat[objective.free] = peak.x[: objective.branches]
    for row, known in zip(np.atleast_2d(lengths), identified, strict=True):
        row[known.without_data] = 0
        for path in known.sums:
            row[path] = row[path].mean()
    x = np.concatenate([lengths.flat[objective.free], peak.x[objective.branches :]])
    if np.array_equal(x, peak.x):
        return peak
    # A correction for ascertainment can depend on branches that the data do not.
    point = objective(x)
    return point if point.value >= peak.value - 10 * objective.rounding * abs(peak.value) else peak


def _mean_lengths(
    lengths: Float[np.ndarray, "part branch"],
    sizes: list[int],
    identified: list[Identifiability],
    is_saturated: Bool[np.ndarray, "part branch"],
) -> Float[np.ndarray, " branch"]:
    """The mean of each branch, weighted by sites, over the partitions that can tell it."""
    counts = ~is_saturated
    for row, known in zip(counts, identified, strict=True):
        row[known.without_data] = False
    counts = np.where(counts.any(axis=0), counts, is_saturated | ~is_saturated.any(axis=0))
    return np.average(lengths, axis=0, weights=counts * np.array(sizes)[:, None])
