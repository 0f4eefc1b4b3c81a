"""From an alignment to the posterior of its unrooted tree."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import numpyro

from phylojax._data.partitioned_data import Data, as_parts
from phylojax._data.partitions import Partitions
from phylojax._models.constraints import CONSTRAINTS
from phylojax._models.lowering import is_reversible
from phylojax._models.strings.choice import ModelChoice
from phylojax._search import iterated_search
from phylojax._search.hill_climbing import HillClimber
from phylojax._search.problem import SearchProblem, resolved, search_problem
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, checked_seed, expect, one_of, warn, whole_number
from phylojax.bayes._inference import driver
from phylojax.bayes._phylo import Phylo, as_observed
from phylojax.bayes._priors.branch_lengths import CompoundDirichlet
from phylojax.bayes._priors.parameters import (
    Priors,
    as_prior,
    check_names,
    draw,
    prior_names,
    report_rates,
    sample_model,
)
from phylojax.bayes._sequence_model import parameter_labels, sequence_model
from phylojax.bayes._topology.distribution import sample_topology
from phylojax.bayes._topology.mcmc import mcmc
from phylojax.bayes._topology.result import TreePosterior
from phylojax.bayes._variational.vi import vi

_METHODS: dict[str, Callable[..., TreePosterior]] = {"mcmc": mcmc, "vi": vi}
_VARIATIONAL = {"chains": 4, "max_draws": 5_000}
_VARIATIONAL_TARGETS = {"target_error": 0.01, "target_ess": 400}
_RUNS = {"chains": 2, "warmup": 150, "max_draws": 50_000}
_DRAWS_ON_STONES = 750
_TARGETS = {"target_error": 0.015, "target_ess": 400}


def sample(
    alignment: Data,
    model: ModelChoice = None,
    *,
    start: Tree | None = None,
    partitions: Partitions | None = None,
    shared: Iterable[str] = (),
    priors: Priors | None = None,
    prior_only: bool = False,
    engine: str = "auto",
    method: str = "mcmc",
    **options: Any,
) -> TreePosterior:
    """Infer an unrooted tree, with its branch lengths and the model's parameters.

    Args:
        alignment: An alignment, or a dict with one for each partition.
        model: A model or a model string, such as `GTR+FO+G4`. For DNA the default is `HKY+FO+G4`.
        start: The tree that all runs start from. By default, each run finds one by hill climbing.
        partitions: The partitions of the alignment. Each has a model and a relative rate.
        shared: The names of the parameters that have one value in all partitions.
        priors: For any parameter, a distribution or a value to hold it at. A prior for `lengths`
            applies to each branch, in place of `CompoundDirichlet`.
        prior_only: Leave the sequences out of the posterior.
        engine: The name of the engine that computes the likelihood. `"auto"` suits the device.
        method: `"mcmc"`, or `"vi"`, which also gives the marginal likelihood.
        options: Keyword arguments for that function. `mcmc` has two runs of four coupled chains.
            Unless `draws` is given, runs go on to an ESS of 400 and a split error of 0.015, or with
            `vi` of 0.01.
    """
    one_of(method, _METHODS, "method")
    usual = {"coupled": 4} if options.get("stones") is None else {"draws": _DRAWS_ON_STONES}
    sampler = _METHODS[method]
    usual, targets = (
        (_VARIATIONAL, _VARIATIONAL_TARGETS) if method == "vi" else (_RUNS | usual, _TARGETS)
    )
    other = "mcmc" if method == "vi" else "vi"
    if theirs := set(options) & set(driver.options_of(_METHODS[other])) - set(
        driver.options_of(sampler)
    ):
        raise InputError(
            f"The option {min(theirs)!r} is only for the method {other} (--method {other})."
        )
    options = driver.handed_on(sample, sampler, usual | options, targets)
    parts = as_parts(alignment, partitions)
    if start is not None:
        expect(start, Tree, "search or read_tree")
    whole = sequence_model(model, parts, shared)
    problem = search_problem(parts, start and resolved(start, rooted=False), whole, engine=engine)
    if len(problem.names) < 3:
        raise InputError("Two sequences have one tree, with one branch. Estimate that with fit.")
    first, whole, data = problem.start, problem.model, as_observed(parts)
    priors = dict(check_names(priors, ["lengths", *prior_names(whole)]))
    of_lengths = as_prior(priors.pop("lengths", CompoundDirichlet(first)))
    if not isinstance(of_lengths, numpyro.distributions.Distribution):
        raise InputError("Lengths change with the topology, so their prior must be a distribution.")
    if not is_reversible(whole) and method == "mcmc":
        warn("The model is not reversible. The root is sampled too, but only among the nodes.")

    def joint(has_data: bool = not prior_only) -> None:
        tree = sample_topology(first)
        lengths = draw("lengths", of_lengths, first.parents.shape, CONSTRAINTS["positive"])
        numpyro.deterministic("tree_length", lengths.sum())
        drawn = sample_model(whole, priors)
        report_rates(drawn, problem.likelihood)
        if has_data:
            phylo = Phylo(problem.likelihood.with_tree(tree), drawn, lengths)
            numpyro.sample("sequences", phylo, obs=data)

    if start is None and "init" not in options and options.get("resume") is None:
        count = whole_number(options["chains"], "chains", least=1)
        options["init"] = list(_starts(problem, count, checked_seed(options.get("seed", 0))))
    notes = {
        "labels": parameter_labels(whole, parts.alignments[0]),
        "root_matters": not is_reversible(whole),
    }
    found = sampler(driver.Noted(joint, notes), **options)
    predictive = functools.partial(joint, True)
    return dataclasses.replace(found, posterior=found.posterior.with_model(predictive))


def _starts(problem: SearchProblem, count: int, seed: int) -> Iterator[dict[str, Any]]:
    """A start for each run: a random parsimony tree, improved by hill climbing."""
    model, least = problem.model, 0.3 / problem.parts.n_sites
    for run in range(count):
        tree = iterated_search.random_start(problem, False, np.random.default_rng([seed, run]))
        if iterated_search.has_choice(tree):
            climber = HillClimber(problem, fitted := problem.fit(tree, model, tolerance=1))
            climber.climb()
            tree, model = climber.position.tree(problem.names), fitted.model
        yield {"parents": tree.parents, "lengths": np.clip(tree.lengths, least, 1)}
