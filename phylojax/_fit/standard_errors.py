"""Standard errors and the covariance of the estimates, from the observed information."""

from collections.abc import Callable, Collection, Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from phylojax._fit.identifiability import Identifiability
from phylojax._fit.objective import Objective, Vector, WholeModel, at_mean_one, with_coordinates
from phylojax._fit.undetermined import elements
from phylojax._likelihood.for_searches import part_sizes_of
from phylojax._models.named_parameters import by_name, parameters_of
from phylojax._util.jit import quick_jit

# In log coordinates, less curvature than this is a standard error of over 30 log units.
_FLAT = 1e-3
_AT_ONCE = 8  # rows of the Hessian


def factors(
    objective: Objective,
    x: Vector,
    identified: Sequence[Identifiability],
    track: Callable[[list[int]], Iterable[int]],
) -> dict[str, np.ndarray]:
    """A row for each value, by parameter name and `"lengths"`. Their products are the covariances.

    What is fixed, at a bound or flat has NaN. Branches of which only a sum is known each stand for
    that sum.
    """
    branches = objective.branches
    units = np.concatenate([x[:branches], np.ones(len(x) - branches)])  # lengths count as logs
    information = np.zeros((len(x), len(x)))
    moved = np.flatnonzero(units)
    for first in track(list(range(0, len(moved), _AT_ONCE))):
        rows = moved.take(first + np.arange(min(_AT_ONCE, len(moved))), mode="wrap")
        directions = units * (np.arange(len(x)) == rows[:, None])
        information[rows] = -objective.curvatures_along(x, directions) * units
    curvatures, axes = np.linalg.eigh((information + information.T) / 2)
    flat = curvatures < _FLAT

    def errors(along_axes: np.ndarray) -> np.ndarray:
        """The rows of some values from their derivatives along the axes (the delta method)."""
        squares = along_axes**2
        unknown = squares[..., flat].sum(axis=-1) >= 1e-3 * squares.sum(axis=-1)
        rows = along_axes / np.sqrt(np.where(flat, np.inf, curvatures))
        return np.where(unknown[..., None], np.nan, rows)

    model = objective.model
    sizes = part_sizes_of(objective.likelihood)
    jacobians = _jacobians(model, x[branches:], *sizes) if len(x) > branches else {}
    by_key = by_name(
        model, {k: errors(np.asarray(v) @ axes[branches:]) for k, v in jacobians.items()}
    )
    if branches:
        along_axes = np.zeros((*objective.shape, len(x)))
        along_axes.reshape(-1, len(x))[objective.free] = x[:branches, None] * axes[:branches]
        for rows, known in zip(
            along_axes.reshape(len(identified), -1, len(x)), identified, strict=True
        ):
            for path in known.sums:
                rows[path] = rows[path].sum(axis=0)
        by_key["lengths"] = errors(along_axes)
    return by_key


def errors_and_covariance(
    rows: dict[str, np.ndarray],
    undetermined: Collection[str],
    is_saturated: Bool[np.ndarray, "set branch"],
) -> tuple[dict[str, np.ndarray], Float[np.ndarray, "value value"]]:
    """From `factors`, with NaN for the undetermined parameters and the saturated branches."""
    kept = {}
    for name, values in rows.items():
        is_lost = [label in undetermined for _, label in elements(name, values.shape[:-1])]
        mask = is_saturated if name == "lengths" else np.array(is_lost)
        kept[name] = np.where(mask.reshape(*values.shape[:-1], 1), np.nan, values)
    whole = np.vstack([x.reshape(-1, x.shape[-1]) for x in kept.values()] or [np.zeros((0, 0))])
    return {
        name: np.asarray(np.linalg.norm(x, axis=-1)) for name, x in kept.items()
    }, whole @ whole.T


@quick_jit
def _jacobians(
    model: WholeModel, coordinates: Vector, names: tuple[str, ...], sizes: Array
) -> dict[str, Array]:
    def natural(at: Array) -> dict[str, Array]:
        entries = parameters_of(at_mean_one(with_coordinates(model, at), names, sizes))
        return {entry.key: entry.value for entry in entries if not entry.fixed}

    return jax.jacfwd(natural)(jnp.asarray(coordinates))
