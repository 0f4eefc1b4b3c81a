"""A linear change of coordinates that makes a posterior round. To NUTS it is a mass matrix.

For a normal distribution, the gradients of the potential have the inverse of its covariance. The
geometric mean of the two estimates is exact from few draws, and it is the best compromise for other
shapes (Seyboldt et al., nutpie).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

Matrix = Float[np.ndarray, "size size"]
Rows = Float[np.ndarray, "draw free"]

# More directions would cost as much as the likelihood's gradient.
_MOST_DIRECTIONS = 256


class Metric(NamedTuple):
    """A scale for each coordinate, and a further stretch along some orthonormal directions."""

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
        """From the gradient by a position to that by a point."""
        return self._stretch(self.scales * gradient, 1)

    def push(self, gradient: Any) -> Any:
        return self._stretch(gradient, -1) / self.scales


def diagonal(centre: np.ndarray, scales: np.ndarray) -> Metric:
    count = min(len(centre), _MOST_DIRECTIONS)
    return Metric(centre, scales, np.eye(count, len(centre)), np.ones(count))


def from_hessian(
    centre: np.ndarray, hessian: Matrix, allowed: Callable[[Rows], np.ndarray]
) -> Metric:
    """Away from a mode some curvatures are negative, and their sizes serve.

    `allowed` gives the share of each of some steps that the density leaves room for.
    """
    scales = np.maximum(abs(hessian.diagonal()), 1e-16) ** -0.5
    scales *= allowed(np.diag(scales))
    values, vectors = np.linalg.eigh(hessian * np.outer(scales, scales))
    stretches = np.maximum(abs(values), 1e-10) ** -0.5
    stretches *= allowed(vectors.T * np.outer(stretches, scales))
    return _strongest(centre, scales, vectors.T, stretches)


def _strongest(
    centre: np.ndarray, scales: np.ndarray, directions: Rows, stretches: np.ndarray
) -> Metric:
    kept = np.argsort(-abs(np.log(stretches)))[:_MOST_DIRECTIONS]
    return Metric(centre, scales, np.ascontiguousarray(directions[kept]), stretches[kept])


def refined(metric: Metric, positions: Rows, gradients: Rows) -> Metric:
    """The old metric counts as some more draws. Its correlations stay as the scales change."""
    centre, count = positions.mean(axis=0), len(positions)
    trust = 2 * np.sqrt(len(centre))
    moves, slopes = positions - centre, gradients - gradients.mean(axis=0)
    moves, slopes = moves / metric.scales, slopes * metric.scales
    spreads = [
        np.square(x).sum(axis=0) / (1 + (metric.stretches**power - 1) @ metric.directions**2) + 3
        for x, power in ((moves, 2), (slopes, -2))
    ]
    factors = (spreads[0] / spreads[1]) ** 0.25
    moves, slopes = moves / factors, slopes * factors

    known = np.concatenate([metric.directions, moves, slopes])
    basis = np.linalg.qr(known.T)[0] if len(known) < len(centre) else np.eye(len(centre))
    old = metric.directions @ basis

    def covariance(rows: Rows, power: int) -> Matrix:
        before = np.eye(old.shape[1]) + old.T * (metric.stretches**power - 1) @ old
        return ((rows @ basis).T @ (rows @ basis) + trust * before) / (count + trust)

    values, vectors = np.linalg.eigh(_mean(covariance(moves, 2), covariance(slopes, -2)))
    stretches = np.sqrt(np.maximum(values, 1e-12))
    return _strongest(centre, metric.scales * factors, (basis @ vectors).T, stretches)


def _mean(covariance: Matrix, precision: Matrix) -> Matrix:
    """The geometric mean of the first and the inverse of the second."""
    values, vectors = np.linalg.eigh(precision)
    root = vectors * np.sqrt(np.maximum(values, 1e-12))
    inverse = vectors / np.sqrt(np.maximum(values, 1e-12))
    values, vectors = np.linalg.eigh(root.T @ covariance @ root)
    half = inverse @ vectors * np.maximum(values, 1e-24) ** 0.25
    return half @ half.T
