"""The likelihood-ratio test."""

from typing import NamedTuple

from phylojax._analysis.result import FitResult
from phylojax._errors import InputError, expect, whole_number

_ROUNDING = 0.01  # in log units: by this much, two fits of one optimum can differ


class RatioTest(NamedTuple):
    """The outcome of a likelihood-ratio test.

    Attributes:
        statistic: Twice the gain in log-likelihood.
        df: The degrees of freedom.
        p_value: The chance of so large a gain if the null model is true.
    """

    statistic: float
    df: int
    p_value: float


def likelihood_ratio_test(
    null: FitResult, alternative: FitResult, *, df: int | None = None, boundary: bool = False
) -> RatioTest:
    """Test a model against a more general one, fitted to the same data, by chi-square.

    Args:
        null: The fit of the special case.
        alternative: The fit of the general model.
        df: By default, the difference in their numbers of parameters.
        boundary: The null puts one parameter on the edge of its range, as M8a does within M8. The
            distribution is then an equal mixture of those with `df` and `df - 1`.
    """
    from scipy import special

    for result in (null, alternative):
        expect(result, FitResult, "fit")
    if null.n_sites != alternative.n_sites or set(null.tree.names) != set(alternative.tree.names):
        raise InputError("The two fits must be to the same data, but their taxa or sites differ.")
    if df is None and alternative.n_parameters <= null.n_parameters:
        raise InputError(
            f"The alternative has {alternative.n_parameters} parameters, and the null has "
            f"{null.n_parameters}. Give the model with fewer first."
        )
    df = whole_number(alternative.n_parameters - null.n_parameters if df is None else df, "df", 1)
    gain = alternative.log_likelihood - null.log_likelihood
    if gain < -_ROUNDING:
        raise InputError(
            f"The alternative is less likely than the null, by {-gain:.3g} log units. Either the "
            "models are not nested, or its fit missed the highest peak. Fit it again from the "
            "null's tree and estimates."
        )
    statistic = max(0.0, 2 * gain)
    tails = [special.chdtrc(k, statistic) if k else statistic == 0 for k in (df, df - boundary)]
    return RatioTest(statistic, df, float(sum(tails) / 2))
