"""Null distributions, and corrections for multiple tests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

PValues = Float[np.ndarray, " test"]


def chi_square_mixture(statistic: Any, weights: Sequence[float]) -> Any:
    """The upper tail of a mixture of chi-squares with 0, 1, ... degrees of freedom."""
    from scipy import special

    tails = [special.chdtrc(df, statistic) if df else statistic == 0 for df in range(len(weights))]
    return sum(weight * tail for weight, tail in zip(weights, tails, strict=True))


def benjamini_hochberg(p_values: PValues) -> PValues:
    """The least false discovery rate at which each test is a discovery."""
    order = np.argsort(-p_values)
    scaled = p_values[order] * len(order) / np.arange(len(order), 0, -1)
    return np.minimum.accumulate(scaled)[np.argsort(order)]


def holm(p_values: PValues) -> PValues:
    """The least family-wise error rate at which each test rejects."""
    order = np.argsort(p_values)
    scaled = np.minimum(p_values[order] * np.arange(len(order), 0, -1), 1)
    return np.maximum.accumulate(scaled)[np.argsort(order)]
