"""Standard errors from the observed information."""

from collections.abc import Callable, Iterable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from phylojax._analysis.objective import Objective, Vector, with_coordinates
from phylojax._models.model import Model
from phylojax._models.parameters import parameters_of

# In log coordinates, less curvature than this is a standard error of over 30 log units.
_FLAT = 1e-3


def standard_errors(
    objective: Objective,
    x: Vector,
    summed: Bool[np.ndarray, " branch"],
    track: Callable[[list[int]], Iterable[int]],
) -> dict[str, np.ndarray]:
    """By parameter name and `"lengths"`. They are NaN for what is fixed, on a boundary or flat.

    The free branches that are marked as `summed` each get the error of their sum.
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

    slopes = _slopes(objective.model, x[branches:]) if len(x) > branches else {}
    found = {name: errors(np.asarray(slope) @ axes[branches:]) for name, slope in slopes.items()}
    if branches:
        found["lengths"] = np.full(len(objective.unpack(x)[1]), np.nan)
        along_axes = x[:branches, None] * axes[:branches]
        along_axes[summed] = along_axes[summed].sum(axis=0)
        found["lengths"][objective.free] = errors(along_axes)
    return found


@eqx.filter_jit
def _slopes(model: Model, coordinates: Vector) -> dict[str, Array]:
    def natural(at: Array) -> dict[str, Array]:
        entries = parameters_of(with_coordinates(model, at))
        return {entry.name: entry.value for entry in entries if not entry.fixed}

    return jax.jacfwd(natural)(jnp.asarray(coordinates))
