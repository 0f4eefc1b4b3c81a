"""Choosing among models, by an information criterion or a likelihood-ratio test."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from phylojax._data.alignment import Alignment
from phylojax._data.partitioned_data import as_parts
from phylojax._fit.estimate import (
    FitSettings,
    FixedLengths,
    estimate,
    free_branches,
    hold_lengths_for_trait,
    hold_redundant_scales,
)
from phylojax._fit.first_tree import first_tree
from phylojax._fit.nested_models import embed
from phylojax._fit.result import FitResult
from phylojax._likelihood.likelihood import Setup, choose_setup, likelihood_of
from phylojax._models import protein
from phylojax._models.observed import count_observed
from phylojax._models.strings import defaults, families
from phylojax._models.strings.parse import parse_model
from phylojax._trees.tree import Tree
from phylojax._util import progress as bars
from phylojax._util.errors import InputError, expect, listing, warn, whole_number
from phylojax._util.tables import Tabular, aligned, html_table

CRITERIA = "AIC", "AICc", "BIC"
_MOST_CATEGORIES = 10
_TOLERANCE = 0.005
_MOST_SHOWN = 10
_FAR_BEHIND = 10  # in units of the criterion


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Ranking(Tabular):
    """Candidate models, the best first. Printing it gives a table of the ten best.

    Attributes:
        fits: The fit of each candidate, by its model string.
        criterion: The information criterion by which they are ranked.
    """

    fits: dict[str, FitResult]
    criterion: str

    @property
    def best(self) -> FitResult:
        """The fit of the best candidate."""
        return next(iter(self.fits.values()))

    @property
    def weights(self) -> dict[str, float]:
        """Each candidate's share of the evidence: exp(-score / 2), divided by the sum."""
        scores = np.array([_score(fit, self.criterion) for fit in self.fits.values()])
        odds = np.exp((scores[0] - scores) / 2)
        return dict(zip(self.fits, (odds / odds.sum()).tolist(), strict=True))

    def _columns(self) -> dict[str, Any]:
        fields = "log_likelihood", "n_parameters", "aic", "aicc", "bic", "converged"
        columns = {name: [getattr(fit, name) for fit in self.fits.values()] for name in fields}
        return {"model": list(self.fits), **columns, "weight": list(self.weights.values())}

    def _rows(self) -> list[list[str]]:
        rows = [["model", "log-likelihood", "parameters", *CRITERIA, f"{self.criterion} weight"]]
        for name, weight in itertools.islice(self.weights.items(), _MOST_SHOWN):
            fit = self.fits[name]
            scores = (f"{_score(fit, criterion):.2f}" for criterion in CRITERIA)
            numbers = f"{fit.log_likelihood:.3f}", str(fit.n_parameters), *scores, f"{weight:.3f}"
            rows.append([name, *numbers])
        return rows

    def _title(self) -> str:
        return f"The best of {len(self.fits)} models, by {self.criterion}"

    def __repr__(self) -> str:
        return "\n  ".join([self._title(), *aligned(self._rows())])

    def _repr_html_(self) -> str:
        return html_table(self._title(), self._rows(), headings=True)


def _score(fit: FitResult, criterion: str) -> float:
    return getattr(fit, criterion.lower())


def choose_model(
    alignment: Alignment,
    tree: Tree | None = None,
    candidates: Iterable[str] | None = None,
    *,
    criterion: str = "BIC",
    fix_lengths: FixedLengths = False,
    engine: str = "auto",
    progress: bool | None = None,
) -> Ranking:
    """Fit candidate models, each with its own branch lengths, and rank them.

    Args:
        alignment: The sequences. To choose a model for each partition, give `fit` the model
            `"auto"`.
        tree: The topology. By default, the BIONJ tree, or above 500 taxa a parsimony tree.
        candidates: The model strings to compare. By default, the usual ones for the alphabet.
        criterion: The information criterion: `"BIC"`, `"AIC"` or `"AICc"`.
        fix_lengths: Hold the tree's lengths: all of them, or those where a boolean array is true.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        progress: Whether to show a progress bar. By default it shows on a terminal or in a
            notebook.
    """
    expect(alignment, Alignment, "read_alignment")
    parts = as_parts(alignment, None)
    if parts.names:
        raise InputError("These data are of several kinds. Give fit the model 'auto'.")
    if tree is None:
        if fix_lengths is not False:
            raise InputError("fix_lengths holds the lengths of a tree, so give one.")
        tree = first_tree(parts, progress)
    expect(tree, Tree, "read_tree or parse_newick")
    settings = FitSettings(free_branches(fix_lengths, len(tree.parents)), progress=progress)
    criterion, setup = checked_criterion(criterion), choose_setup(engine)
    (correction,) = defaults.corrections(parts)
    return rank(parts.alignments[0], tree, candidates, criterion, setup, settings, correction)


def checked_criterion(criterion: str) -> str:
    for known in CRITERIA:
        if known.lower() == str(criterion).lower():
            return known
    raise InputError(f"The criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}.")


def rank(
    alignment: Alignment,
    tree: Tree,
    candidates: Iterable[str] | None,
    criterion: str,
    setup: Setup,
    settings: FitSettings,
    correction: str,
) -> Ranking:
    """Fit and rank candidates. The usual ones get the `correction` if no site is constant."""
    parts, fits = as_parts(alignment, None), dict[str, FitResult]()
    likelihood = likelihood_of(parts, tree, setup, per_site=False)
    bases = usual_models(alignment)
    rate_options: Sequence[str] = defaults.RATES if alignment.n_sites > 1 else [""]
    if defaults.is_morphology(alignment):
        bases, rate_options = ["MKv"], defaults.RATES_OF_VARIABLE_SITES
    elif correction and candidates is None:
        defaults.report_correction(correction, "the alignment")
        bases, rate_options = (
            [base + correction for base in bases],
            defaults.RATES_OF_VARIABLE_SITES,
        )
    usual = [base + rates for rates in rate_options for base in bases]
    names = (
        [candidates]
        if isinstance(candidates, str)
        else list(usual if candidates is None else candidates)
    )
    models = {name: parse_model(name, alignment) for name in names}
    if not models:
        raise InputError("There are no candidates. Give a list of model strings.")
    if correction and all(model.ascertainment is None for model in models.values()):
        defaults.warn_of_no_correction(alignment, correction, "the alignment")

    if alignment.n_sites == 1 and criterion == "BIC" and len(models) > 1:
        raise InputError("With one site, BIC has no penalty for parameters. Choose by AIC.")
    settings = hold_lengths_for_trait(settings, parts, tree)

    def attempt(name: str) -> None:
        model = models[name] if name in models else parse_model(name, alignment)
        general, ties, special = embed(hold_redundant_scales(model, settings))
        start = best().tree if fits else tree
        rough = FitSettings(
            settings.is_free, tolerance=max(settings.tolerance, _TOLERANCE), near=bool(fits)
        )
        fitted = estimate(parts, likelihood, start, general, rough, ties)
        model = special(fitted.model)
        observed = count_observed(model, parts) - count_observed(fitted.model, parts)
        fits[name] = dataclasses.replace(
            fitted, model=model, n_parameters=fitted.n_parameters + observed
        )

    def best() -> FitResult:
        return min(fits.values(), key=lambda fit: _score(fit, criterion))

    if candidates is None and alignment.alphabet.name == "protein":
        # As in ModelFinder, the first matrix shows which rates are worth trying with the others.
        for rates in rate_options:
            attempt(bases[0] + rates)
        limit = _score(best(), criterion) + _FAR_BEHIND
        rate_options = [x for x in rate_options if _score(fits[bases[0] + x], criterion) <= limit]
        names = [base + rates for rates in rate_options for base in bases[1:]]
    for name in bars.tracker(settings.progress, "Choosing a model")(list(dict.fromkeys(names))):
        attempt(name)
    if candidates is None and alignment.n_sites > 1:
        base = min(bases, key=lambda x: min(_score(fits[x + y], criterion) for y in rate_options))
        scores: list[float] = []
        for categories in range(2, _MOST_CATEGORIES + 1):
            attempt(f"{base}+R{categories}")
            scores.append(_score(fits[f"{base}+R{categories}"], criterion))
            if scores[-1] > min(scores):
                break
    if not np.isfinite(_score(best(), criterion)):
        raise InputError("AICc needs more sites than parameters. Choose by AIC or BIC.")
    if failed := [name for name, fit in fits.items() if not fit.converged]:
        warn(f"These candidates did not converge: {listing(failed)}.", RuntimeWarning)
    return Ranking(dict(sorted(fits.items(), key=lambda x: _score(x[1], criterion))), criterion)


def usual_models(alignment: Alignment) -> Sequence[str]:
    """The usual candidates. The most general is first, and gives the others their start."""
    match alignment.alphabet.name:
        case "dna":
            return [
                x
                for equal, other in reversed(families.TIES.values())
                for x in (f"{other}+F", equal)
            ]
        case "protein":
            return [x + option for x in protein.CANDIDATES for option in ("+F", "")]
        case "codon":
            return ["GY+F3X4", "GY+F1X4", "GY+F", "MGK+F3X4", "MGK+F1X4"]
        case "binary":
            return ["GTR2+FO", "MK"]
    return ["MK"]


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
        df: The degrees of freedom. By default, the difference in the numbers of parameters.
        boundary: Whether the null puts one parameter on the edge of its range, as M8a does within
            M8. The distribution is then an equal mixture of those with `df` and `df - 1`.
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
