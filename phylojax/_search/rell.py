"""Log-likelihoods of resampled sites, with nothing fitted again (RELL; Kishino et al. 1990)."""

import numpy as np
from jaxtyping import Float

from phylojax._search.problem import Problem


def draw_weights(
    problem: Problem, rng: np.random.Generator, count: int, scale: float = 1
) -> Float[np.ndarray, "replicate pattern"]:
    return np.array([problem.drawn_weights(rng, scale) for _ in range(count)], np.float32)


def centred_sums(
    problem: Problem,
    logs: Float[np.ndarray, "tree pattern"],
    weights: Float[np.ndarray, "replicate pattern"],
) -> tuple[Float[np.ndarray, " tree"], Float[np.ndarray, "replicate tree"]]:
    """Each tree's log-likelihood less the first's, and by how much each replicate changes that."""
    differences = np.where(problem.weights[None] > 0, logs - logs[:1], 0)
    totals = differences @ problem.weights
    return totals, weights @ differences.T.astype(np.float32) - totals[None]
