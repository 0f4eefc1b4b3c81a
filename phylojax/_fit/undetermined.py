"""The values of a fit that are no estimates, each with the reason."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, Float

from phylojax._fit.curvature import Curvature
from phylojax._fit.identifiability import Coverage, Identifiability
from phylojax._fit.mixture_weights import weights_of
from phylojax._fit.objective import Objective, Point, Vector, WholeModel
from phylojax._models.named_parameters import by_name, parameters_of
from phylojax._models.partitioned import has_free_rates
from phylojax._trees import levels
from phylojax._trees.tree import Tree

NO_DATA = "no data"
SATURATED = "saturated"
IN_A_SUM = "known only in a sum of branches"
AT_LOWER_BOUND = "at the lower bound"
AT_UPPER_BOUND = "at the upper bound"
NO_EFFECT = "next to no effect on the likelihood"

_LONG = 1.0  # substitutions per site, from which a branch is tested for saturation
HALF_CHI_SQUARE = 1.92  # the fall in log-likelihood at the ends of a 95% interval
_MOST_FAILED_TESTS = 3
_FLAT = 0.01  # in log coordinates, less curvature is a standard error of over 10 log units
_FAR_OUT = 4  # log units from 1, beyond which a value that lies flat has run to a bound
_LOST_IN_ROUNDING = 20  # log units, beyond which a probe may not move a value at all
_PROBES, _PROBE_STEP = 4, 1e-3
_VANISHED = 1e-8  # a solved weight is never quite 0


def saturated_branches(objective: Objective, peak: Point) -> Bool[np.ndarray, "*part branch"]:
    """The branches whose 95% interval has no upper end. The longest are tried first."""
    lengths, failed = peak.x[: objective.branches], 0
    is_saturated = np.zeros(objective.shape, bool)
    for k in np.argsort(-lengths):
        if lengths[k] < _LONG or failed == _MOST_FAILED_TESTS:
            break
        stretched = peak.x.copy()
        stretched[k] *= 1000
        if objective(stretched).value > peak.value - HALF_CHI_SQUARE:
            is_saturated.flat[objective.free[k]] = True
        else:
            failed += 1
    return is_saturated


def of_branches(
    tree: Tree,
    parts: Sequence[str],
    identified: Sequence[Identifiability],
    is_saturated: Bool[np.ndarray, "set branch"],
) -> dict[str, str]:
    """The reason for each undetermined branch. `parts` names the sets of separate lengths."""
    names, reasons = branch_names(tree), dict[str, str]()
    for part, known, saturated in zip(parts or [""], identified, is_saturated, strict=True):
        for reason, branches in [
            (NO_DATA, known.without_data),
            (SATURATED, np.flatnonzero(saturated)),
            (IN_A_SUM, np.concatenate([*known.sums, known.entangled])),
        ]:
            reasons |= {in_part(part, names[branch]): reason for branch in branches}
    return reasons


def in_part(part: str, name: str) -> str:
    return f"{part}.{name}" if part else name


def branch_names(tree: Tree) -> list[str]:
    return [f"branch to {node}" for node in node_names(tree)]


def node_names(tree: Tree) -> list[str]:
    """The node below each branch: a tip's name, or `mrca(a,b)` for the common ancestor of two."""
    parents = np.asarray(tree.parents)
    tips = {tip: [name] for tip, name in enumerate(tree.names)}  # one from each child
    for node in levels.from_root(parents)[:0:-1]:
        tips.setdefault(parents[node], []).append(min(tips[node]))
    inner = range(len(tree.names), len(parents))
    return [*tree.names, *(f"mrca({','.join(sorted(tips[node])[:2])})" for node in inner)]


def of_part_rates(
    model: WholeModel, parts: Sequence[str], has_data: list[Coverage]
) -> dict[str, str]:
    """The rates of partitions without data. They only rescale the tree, so look curved."""
    if not has_free_rates(model):
        return {}
    empty = [part for part, tips in zip(parts, has_data, strict=True) if tips.sum(axis=1).max() < 2]
    return {f"rates[{model.names.index(part)}]": NO_DATA for part in empty}


def of_parameters(objective: Objective, peak: Point, model: WholeModel) -> dict[str, str]:
    """The values that change along directions in which the likelihood is flat.

    A value at a bound is one of them, since its unconstrained coordinate has no end.
    """
    curvature = Curvature(objective, peak)
    if not (is_flat := abs(curvature.values) < _FLAT).any():
        return {}
    at_peak, rng = _unbounded(model), np.random.default_rng(0)
    moves = {name: np.zeros(value.shape, bool) for name, value in at_peak.items()}
    for signs in rng.choice([-1.0, 1.0], (_PROBES, len(is_flat))):
        direction: Vector = curvature.from_axes(is_flat * curvature.onto_axes(signs))
        moved, _ = objective.unpack(
            peak.x + _PROBE_STEP * np.pad(direction, (objective.branches, 0))
        )
        for name, value in _unbounded(moved).items():
            moves[name] |= abs(value - at_peak[name]) > _PROBE_STEP / 5
    return {
        label: _reason(value[index])
        for name, value in at_peak.items()
        for index, label in elements(name, value.shape)
        if moves[name][index] or abs(value[index]) > _LOST_IN_ROUNDING
    }


def of_solved_weights(model: WholeModel) -> dict[str, str]:
    """The weights that are zero, in a mixture whose weights were solved for."""
    entry = weights_of(model)
    weights = np.asarray(entry.value)
    labels = elements(entry.name, weights.shape)
    return {label: AT_LOWER_BOUND for index, label in labels if weights[index] < _VANISHED}


def _unbounded(model: WholeModel) -> dict[str, Float[np.ndarray, "..."]]:
    """Each free value on a scale that is infinite at its bounds: mostly, as its logarithm."""
    free = {}
    for entry in (entry for entry in parameters_of(model) if not entry.fixed):
        if entry.constraint.scale_free:
            free[entry.key] = np.log(np.maximum(np.asarray(entry.value, float), 1e-300))
        else:
            free[entry.key] = entry.constraint.to_free(np.asarray(entry.value))
    return by_name(model, free)


def _reason(unbounded: float) -> str:
    if abs(unbounded) < _FAR_OUT:
        return NO_EFFECT
    return AT_LOWER_BOUND if unbounded < 0 else AT_UPPER_BOUND


def elements(name: str, shape: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...], str]]:
    """The index and the name of each of a parameter's values: `omega`, or `weights[2]`."""
    for index in np.ndindex(shape):
        yield index, f"{name}[{','.join(map(str, index))}]" if index else name
