"""Standard errors from the observed information."""

from collections.abc import Callable, Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from phylojax._analysis.objective import Objective, Vector, Whole, at_mean_one, with_coordinates
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.inventory import by_name, parameters_of

# In log coordinates, less curvature than this is a standard error of over 30 log units.
_FLAT = 1e-3


def standard_errors(
    objective: Objective,
    x: Vector,
    summed: Bool[np.ndarray, "*part branch"],
    track: Callable[[list[int]], Iterable[int]],
) -> dict[str, np.ndarray]:
    """By parameter name and `"lengths"`. They are NaN for what is fixed, on a boundary or flat.

    The branches that are marked as `summed` each get the error of their sum.
    """
    branches = objective.branches
    units = np.concatenate([x[:branches], np.ones(len(x) - branches)])  # lengths count as logs
    information = np.zeros((len(x), len(x)))
    for k in track(np.flatnonzero(units).tolist()):
        information[k] = -objective.curvature_along(x, units * (np.arange(len(x)) == k)) * units
    curvatures, axes = np.linalg.eigh((information + information.T) / 2)
    flat = curvatures < _FLAT

    def errors(along_axes: np.ndarray) -> np.ndarray:
        """From the derivatives of some values along the axes, by the delta method."""
        variances = (along_axes[..., ~flat] ** 2 / curvatures[~flat]).sum(axis=-1)
        squares = along_axes**2
        unknown = squares[..., flat].sum(axis=-1) >= 1e-3 * squares.sum(axis=-1)
        return np.where(unknown, np.nan, np.sqrt(variances))

    model = objective.model
    slopes = _slopes(model, x[branches:], objective.likelihood) if len(x) > branches else {}
    found = by_name(model, {k: errors(np.asarray(v) @ axes[branches:]) for k, v in slopes.items()})
    if branches:
        along_axes = np.zeros((*objective.shape, len(x)))
        along_axes.reshape(-1, len(x))[objective.free] = x[:branches, None] * axes[:branches]
        sums = (along_axes * summed[..., None]).sum(axis=-2, keepdims=True)
        found["lengths"] = errors(np.where(summed[..., None], sums, along_axes))
    return found


@eqx.filter_jit
def _slopes(model: Whole, coordinates: Vector, likelihood: Likelihood) -> dict[str, Array]:
    def natural(at: Array) -> dict[str, Array]:
        entries = parameters_of(at_mean_one(with_coordinates(model, at), likelihood))
        return {entry.key: entry.value for entry in entries if not entry.fixed}

    return jax.jacfwd(natural)(jnp.asarray(coordinates))
