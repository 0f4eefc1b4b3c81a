"""The low-rank mass matrix of NUTS and SVI, as a linear map that whitens the posterior.

For a normal distribution, the gradients of the potential have the inverse of its covariance. The
geometric mean of the two estimates is exact from few draws, and it is the best compromise for other
shapes (Seyboldt et al., nutpie).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from phylojax.bayes._inference.target import Target

Matrix = Float[np.ndarray, "size size"]
Rows = Float[np.ndarray, "draw free"]

# More directions would cost as much as the likelihood's gradient.
_MOST_DIRECTIONS = 256


class MassMatrix(NamedTuple):
    """A scale for each coordinate, and a further stretch along some orthonormal directions.

    It maps a `point` in whitened coordinates to a `position` of the target, and back.
    """

    centre: Float[np.ndarray, " free"]
    scales: Float[np.ndarray, " free"]
    directions: Float[np.ndarray, "direction free"]
    stretches: Float[np.ndarray, " direction"]

    def _stretch(self, x: Any, power: int) -> Any:
        return x + ((x @ self.directions.T) * (self.stretches**power - 1)) @ self.directions

    def position(self, point: Any) -> Any:
        return self.centre + self.scales * self._stretch(point, 1)

    def point(self, position: Any) -> Any:
        return self._stretch((position - self.centre) / self.scales, -1)

    def pull(self, gradient: Any) -> Any:
        """Turn a gradient with respect to the position into one with respect to the point."""
        return self._stretch(self.scales * gradient, 1)

    def push(self, gradient: Any) -> Any:
        """The inverse of `pull`."""
        return self._stretch(gradient, -1) / self.scales

    def whitened(self, target: Target) -> Callable[[Array], tuple[Array, Array]]:
        """The target's potential and its gradient, as a function of the point."""

        def value_and_gradient(point: Array) -> tuple[Array, Array]:
            value, gradient = target.value_and_gradient(self.position(point))
            return value, self.pull(gradient)

        return value_and_gradient


def diagonal(centre: np.ndarray, scales: np.ndarray) -> MassMatrix:
    count = min(len(centre), _MOST_DIRECTIONS)
    return MassMatrix(centre, scales, np.eye(count, len(centre)), np.ones(count))


def from_hessian(
    centre: np.ndarray, hessian: Matrix, allowed: Callable[[Rows], np.ndarray]
) -> MassMatrix:
    """The mass matrix of a Hessian. Away from a mode, negative curvatures count as positive.

    `allowed` takes steps from the centre, and gives the share of each that the density permits.
    """
    scales = np.maximum(abs(hessian.diagonal()), 1e-16) ** -0.5
    scales *= allowed(np.diag(scales))
    values, vectors = np.linalg.eigh(hessian * np.outer(scales, scales))
    stretches = np.maximum(abs(values), 1e-10) ** -0.5
    stretches *= allowed(vectors.T * np.outer(stretches, scales))
    return _strongest(centre, scales, vectors.T, stretches)


def _strongest(
    centre: np.ndarray, scales: np.ndarray, directions: Rows, stretches: np.ndarray
) -> MassMatrix:
    kept = np.argsort(-abs(np.log(stretches)))[:_MOST_DIRECTIONS]
    return MassMatrix(centre, scales, np.ascontiguousarray(directions[kept]), stretches[kept])


def refined(mass: MassMatrix, positions: Rows, gradients: Rows) -> MassMatrix:
    """A mass matrix updated with new draws. The old one counts as a few more draws."""
    centre, count = positions.mean(axis=0), len(positions)
    trust = 2 * np.sqrt(len(centre))
    moves, forces = positions - centre, gradients - gradients.mean(axis=0)
    moves, forces = moves / mass.scales, forces * mass.scales
    spreads = [
        np.square(x).sum(axis=0) / (1 + (mass.stretches**power - 1) @ mass.directions**2) + 3
        for x, power in ((moves, 2), (forces, -2))
    ]
    factors = (spreads[0] / spreads[1]) ** 0.25
    moves, forces = moves / factors, forces * factors

    known = np.concatenate([mass.directions, moves, forces])
    basis = np.linalg.qr(known.T)[0] if len(known) < len(centre) else np.eye(len(centre))
    old = mass.directions @ basis

    def covariance(rows: Rows, power: int) -> Matrix:
        before = np.eye(old.shape[1]) + old.T * (mass.stretches**power - 1) @ old
        return ((rows @ basis).T @ (rows @ basis) + trust * before) / (count + trust)

    values, vectors = np.linalg.eigh(geometric_mean(covariance(moves, 2), covariance(forces, -2)))
    stretches = np.sqrt(np.maximum(values, 1e-12))
    return _strongest(centre, mass.scales * factors, (basis @ vectors).T, stretches)


def geometric_mean(covariance: Any, precision: Any) -> Any:
    """That of a covariance and the inverse of a precision, or of two such diagonals."""
    xp = covariance.__array_namespace__()
    if covariance.ndim == 1:
        return xp.sqrt(covariance / precision)
    values, vectors = xp.linalg.eigh(precision)
    scales = xp.sqrt(xp.maximum(values, 1e-12))[None]
    root, inverse = vectors * scales, vectors / scales
    values, vectors = xp.linalg.eigh(root.T @ covariance @ root)
    half = inverse @ vectors * xp.maximum(values, 1e-24)[None] ** 0.25
    return half @ half.T
