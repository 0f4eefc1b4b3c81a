"""codeml's pairs of nested models, with the posterior of selection at each site."""

from typing import Any, NamedTuple

import equinox as eqx
import numpy as np

from phylojax._analysis.selection import statistics
from phylojax._analysis.selection.empirical_bayes import site_selection
from phylojax._analysis.selection.findings import Findings
from phylojax._data.alignment import Alignment
from phylojax._fit.fit import fit
from phylojax._fit.result import FitResult
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.fixing import fix, free
from phylojax._models.omega import M7, M8, M1a, M2a
from phylojax._trees.tree import Tree

_RARE = 1e-4  # the weight of a class that the null lacks


class Pair(NamedTuple):
    null: str
    alternative: str
    chi_squares: list[float]  # the null distribution's weights of 0, 1, ... degrees of freedom
    held: str | None = None  # the alternative's parameter that the null holds at 1


PAIRS = {
    "M1a-M2a": Pair("M1a", "M2a", [0, 0, 1]),
    "M7-M8": Pair("M7", "M8", [0, 0, 1]),
    "M8a-M8": Pair("M8a", "M8", [0.5, 0.5], "omega"),
    # Half of the statistics are 0, but codeml's manual advises this, in case the model is wrong.
    "branch-site": Pair("BranchSiteNull", "BranchSite", [0, 1], "omega2"),
}


def compare_pair(pair: Pair, alignment: Alignment, tree: Tree, options: dict[str, Any]) -> Findings:
    """Each model is fitted again from the other's estimates, where it may have missed a peak."""

    def again(result: FitResult, start: FitResult, model: Any) -> FitResult:
        other = fit(alignment, start.tree, model, **options)
        return max(result, other, key=lambda x: x.log_likelihood)

    null = fit(alignment, tree, pair.null, **options)
    alternative = fit(alignment, null.tree, pair.alternative, **options)
    if pair.held and alternative.log_likelihood > null.log_likelihood + 0.01:
        null = again(null, alternative, fix(_with(alternative, pair.held, 1), pair.held))
    if alternative.log_likelihood < null.log_likelihood - 0.001:
        alternative = again(alternative, null, _as_alternative(null, pair.held))
    # What is still short is within the fits' tolerance, since the null is a special case.
    best = max(alternative.log_likelihood, null.log_likelihood)
    statistic = 2 * (best - null.log_likelihood)
    likelihood = Likelihood(alignment, tree, engine=options["engine"])
    sites = site_selection(likelihood, alternative.model, alternative.lengths)
    return Findings(
        log_likelihood=best,
        null_log_likelihood=null.log_likelihood,
        p_value=float(statistics.chi_square_mixture(statistic, pair.chi_squares)),
        parameters={k: x for k, x in alternative.parameters.items() if k not in alternative.fixed},
        lengths=alternative.lengths,
        sites={"probability": sites.probabilities, "omega": sites.omegas},
        converged=null.converged and alternative.converged,
    )


def _with(result: FitResult, name: str, value: float) -> Any:
    return eqx.tree_at(
        lambda x: getattr(x.substitution, name), result.model, np.array(float(value))
    )


def _as_alternative(null: FitResult, held: str | None) -> Any:
    """The alternative model, next to the null's estimates."""
    if held:
        return free(_with(null, held, 1.01), held)
    classes: Any = getattr(null.model, "substitution", None)
    codons = eqx.tree_at(lambda x: x.omega, classes.codons, 1.0, is_leaf=lambda x: x is None)
    if isinstance(classes, M1a):
        return M2a(codons, np.append(classes.weights, _RARE), classes.omega0, 1.5)
    assert isinstance(classes, M7)
    return M8(codons, [1, _RARE], classes.p, classes.q, 1.5)
