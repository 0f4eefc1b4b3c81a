"""What each test of selection hands back, before it is joined to the gene's names."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

SiteLogs = Float[np.ndarray, " site"]


class Findings(NamedTuple):
    """See `SelectionTest`, which has these fields."""

    log_likelihood: float
    p_value: float
    parameters: dict[str, Any]
    lengths: Float[Any, " branch"]
    sites: dict[str, Any]
    converged: bool
    null_log_likelihood: float | None = None
    branches: dict[str, Any] | None = None


def site_evidence(
    whole: SiteLogs, unselected: SiteLogs, null: SiteLogs | None = None
) -> dict[str, Any]:
    """The table of sites, for a model that draws omega anew on each branch.

    Args:
        whole: The log-likelihoods under the alternative.
        unselected: The same, joint with omega being at most 1 on all the tested branches.
        null: The log-likelihoods under the null, if the gene has just one.
    """
    columns = {"probability": -np.expm1(np.minimum(unselected - whole, 0)) + 0.0}
    return columns if null is None else columns | {"evidence_ratio": np.exp(whole - null)}
