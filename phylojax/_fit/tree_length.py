"""The length of a tree that is fitted to variable sites alone, as under `+ASC` and `MKv`.

Without the constant sites, only repeated changes at one site tell how long the tree is. If there
are none, the likelihood rises all the way to length 0. If there are some, a long tree with equal
rates can fit as well as a short one with a few fast sites.
"""

import numpy as np
from jaxtyping import Bool

from phylojax._fit.objective import Objective, Point, Vector
from phylojax._fit.optimiser import Outcome, maximise
from phylojax._fit.undetermined import HALF_CHI_SQUARE
from phylojax._likelihood.ascertainment import is_conditional

REASON = "not known to a factor of 2 without the number of constant sites: see +ASC_FELS"
_LEAST_LENGTH = 0.01  # divided by the sites; it loses under 0.01 log units to the limit at 0
_FACTORS = 2, 0.5, 4  # a gamma of tiny shape fits like equal rates on a tree 4 times as long
_PROFILE_TOLERANCE, _PROFILE_STEPS = 0.05, 100


def is_in_doubt(objective: Objective) -> bool:
    return (
        bool(objective.branches)
        and not len(objective.held_lengths)
        and is_conditional(objective.model)
    )


def off_zero(objective: Objective, outcome: Outcome, tolerance: float, steps: int) -> Outcome:
    """If the tree has shrunk to nearly 0, scale it to a minimum and refit its relative lengths."""
    lengths, least = outcome.point.x[: objective.branches], _LEAST_LENGTH / objective.total_sites
    if not 0 < lengths.sum() < least:
        return outcome
    x = _scaled(objective, outcome.point.x, least / lengths.sum())
    is_free = np.arange(objective.branches) != lengths.argmax()
    refitted, whole = _maximise_holding(objective, x, is_free, tolerance, steps)
    iterations = outcome.iterations + refitted.iterations
    return refitted._replace(point=objective(whole), iterations=iterations)


def is_unknown(objective: Objective, peak: Point) -> bool:
    """Whether a tree much longer or shorter lies in the 95% interval of the profile likelihood."""

    def profile(factor: float) -> float:
        x, none = _scaled(objective, peak.x, factor), np.zeros(objective.branches, bool)
        outcome, _ = _maximise_holding(objective, x, none, _PROFILE_TOLERANCE, _PROFILE_STEPS)
        return outcome.point.value

    return any(profile(factor) > peak.value - HALF_CHI_SQUARE for factor in _FACTORS)


def _scaled(objective: Objective, x: Vector, factor: float) -> Vector:
    return np.where(np.arange(len(x)) < objective.branches, factor * x, x)


def _maximise_holding(
    objective: Objective,
    x: Vector,
    is_free: Bool[np.ndarray, " branch"],
    tolerance: float,
    steps: int,
) -> tuple[Outcome, Vector]:
    """The outcome with only some lengths free, and its point with all the lengths."""
    lengths = x[: objective.branches].reshape(objective.shape)
    mask = is_free.reshape(objective.shape)
    held = Objective(objective.likelihood, objective.model, lengths, mask, objective.ties)
    # The constant sites that a short tree implies set the curvature too.
    held.sites = held.sites / min(1, lengths.sum())
    varies, whole = np.pad(is_free, (0, len(x) - len(is_free)), constant_values=True), x.copy()
    outcome = maximise(held, held(x[varies]), tolerance, steps, lambda *_: None)
    whole[varies] = outcome.point.x
    return outcome, whole
