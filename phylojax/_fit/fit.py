"""Maximum likelihood on a fixed topology."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import ArrayLike

from phylojax._data.alignment import Alignment, on_taxa
from phylojax._data.partitioned_data import Data, Parts, as_parts
from phylojax._data.partitions import Partitions
from phylojax._data.taxa import match
from phylojax._fit import model_selection
from phylojax._fit.estimate import (
    FitSettings,
    FixedLengths,
    estimate,
    free_branches,
    hold_lengths_for_trait,
    hold_redundant_scales,
)
from phylojax._fit.result import FitResult
from phylojax._likelihood.likelihood import Setup, choose_setup, likelihood_of, warn_if_root_matters
from phylojax._models.lowering import has_epochs, is_per_site
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned, rate_array
from phylojax._models.strings import defaults
from phylojax._models.strings.choice import (
    Candidates,
    ModelChoice,
    choices_by_part,
    choose,
    is_auto,
)
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, suggestion, warn, whole_number

LINKS = "proportional", "shared", "separate"


def fit(
    alignment: Data,
    tree: Tree,
    model: ModelChoice = None,
    *,
    partitions: Partitions | None = None,
    branch_lengths: str | None = None,
    shared: Iterable[str] = (),
    criterion: str = "BIC",
    fix_lengths: FixedLengths = False,
    weights: ArrayLike | None = None,
    tips: ArrayLike | None = None,
    standard_errors: bool = False,
    tolerance: float = 1e-4,
    max_iterations: int = 5000,
    engine: str = "auto",
    dtype: DTypeLike | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
) -> FitResult:
    """Estimate the branch lengths and the model's free parameters by maximum likelihood.

    Args:
        alignment: The sequences. A dict of alignments gives each partition its own data.
        tree: The topology. Its lengths, if it has any, are only starting values.
        model: A model, whose values are starting values; a model string such as `"GTR+G4"`; or
            `"auto"` for the choice of `choose_model`. Partitions take one for all, a dict of them,
            or a `Partitioned`. By default, the usual model for the alphabet.
        partitions: The partitions of the alignment, as `read_partitions` returns them.
        branch_lengths: How partitions share branch lengths: `"proportional"` (the default; one set,
            and a rate for each partition), `"shared"` or `"separate"`.
        shared: The names of the parameters that have one value in all partitions.
        criterion: The information criterion that chooses the model `"auto"`: `"BIC"`, `"AIC"` or
            `"AICc"`.
        fix_lengths: Hold the tree's lengths: all of them, or those where a boolean array is true.
            For a single trait or a `ByEpoch` model they are always held.
        weights: The factor on each site's log-likelihood. By default all are 1.
        tips: The probability of the data given each state, as `[tip, site, state]` in the order of
            `tree.names`. By default the alignment gives them.
        standard_errors: Also compute standard errors and the covariance, from the exact Hessian.
        tolerance: Stop when less than this much log-likelihood is left to gain.
        max_iterations: Give up, with a warning, after this many steps from one start.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        dtype: `"float64"` (the default), or `"float32"`, which is faster and accurate to about
            1e-6.
        mesh: Devices over which to spread the site patterns. Every process of the mesh must make
            the same call.
        progress: Whether to show a progress bar. By default it shows on a terminal or in a
            notebook.
    """
    parts = as_parts(alignment, partitions)
    expect(tree, Tree, "read_tree or parse_newick")
    if not isinstance(tolerance, numbers.Real) or not 0 < float(tolerance) < np.inf:
        raise InputError(f"The tolerance must be a number above 0, not {tolerance!r}.")
    link = link_of(branch_lengths, model, parts, shared)
    settings = FitSettings(
        is_free=free_branches(fix_lengths, len(tree.parents)),
        separate=link == "separate",
        standard_errors=standard_errors,
        tolerance=float(tolerance),
        max_iterations=whole_number(max_iterations, "max_iterations", least=0),
        progress=progress,
    )
    settings = hold_lengths_for_trait(settings, parts, tree)
    if has_epochs(model):
        settings = settings._replace(is_free=np.zeros_like(settings.is_free))
    if is_auto(model) and not (weights is None and tips is None):
        raise InputError("The model 'auto' takes neither weights nor tips. Name a model.")
    setup = choose_setup(engine, dtype, mesh)
    whole = model_to_fit(model, parts, tree, link, shared, criterion, setup, settings)
    likelihood = likelihood_of(parts, tree, setup, is_per_site(whole) or tips is not None)
    likelihood = likelihood.with_inputs(weights=weights, tips=tips)
    if weights is not None and not np.asarray(weights)[parts.positions].any():
        raise InputError("The weights of all the sites are 0, so there are no data to fit.")
    result = estimate(parts, likelihood, tree, whole, settings)
    warn_if_root_matters(tree, result.model)
    if not result.converged:
        warn(result.message, RuntimeWarning)
    return result


def link_of(given: str | None, model: Any, parts: Parts, shared: Iterable[str]) -> str:
    if not parts.names and (given is not None or shared):
        raise InputError("branch_lengths and shared link partitions, so they need partitions.")
    if given not in (None, *LINKS):
        raise InputError(f"branch_lengths cannot be {given!r}. {suggestion(given, LINKS)}")
    if not isinstance(model, Partitioned):
        return given or LINKS[0]
    if shared or (given and (given == "proportional") != (rate_array(model) is not None)):
        raise InputError(
            "A Partitioned model has its own `shared`, and it has rates if and only if the branch "
            "lengths are proportional. Change the model, or give a dict of models."
        )
    return given or "shared"


def model_to_fit(
    model: ModelChoice,
    parts: Parts,
    tree: Tree,
    link: str,
    shared: Iterable[str],
    criterion: str,
    setup: Setup,
    settings: FitSettings,
) -> Model | Partitioned:
    criterion = model_selection.checked_criterion(criterion)
    if isinstance(model, FitResult):
        raise InputError("Expected a model, but got the result of a fit. Give its `.model`.")
    if not isinstance(model, Partitioned):
        model = _chosen(model, parts, tree, criterion, setup, settings)
    whole = choose(model, parts, proportional=link == "proportional", shared=shared)
    return hold_redundant_scales(whole, settings)


def _chosen(
    model: Any, parts: Parts, tree: Tree, criterion: str, setup: Setup, settings: FitSettings
) -> Any:
    """The choices of model, with the best model string in place of each "auto"."""

    def best(choice: Any, part: int) -> Any:
        candidates = choice.model_strings if isinstance(choice, Candidates) else None
        if candidates is None and not is_auto(choice):
            return choice
        data = parts.alignments[part]
        data = on_all_tips(data, tree) if parts.names else data
        for_part = settings._replace(is_free=settings.is_free | bool(parts.names))
        ranking = model_selection.rank(
            data, tree, candidates, criterion, setup, for_part, corrections[part]
        )
        return next(iter(ranking.fits))

    corrections = defaults.corrections(parts)
    if not parts.names:
        return best(model, 0)
    choices = choices_by_part(model, parts).items()
    return {name: best(choice, part) for part, (name, choice) in enumerate(choices)}


def on_all_tips(alignment: Alignment, tree: Tree) -> Alignment:
    """The alignment with missing data for the tips that it lacks."""
    return on_taxa(alignment, tree.names, match(tree.names, alignment.names, partly=True))
