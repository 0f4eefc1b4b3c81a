"""From an alignment, a tree and dates to the posterior of a time tree."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from numpyro import handlers
from numpyro.distributions import Distribution

from phylojax._analysis.ancestors import node_probabilities
from phylojax._data import taxa
from phylojax._data.alignment import Alignment
from phylojax._data.partitions import Partitions
from phylojax._data.parts import Data, as_parts
from phylojax._fit.fit import fit
from phylojax._fit.result import FitResult
from phylojax._likelihood.likelihood import Likelihood, is_per_site
from phylojax._models.lowering import follows_marks
from phylojax._models.strings.choice import ModelChoice
from phylojax._search.problem import pose
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, located, one_of, warn, within_limits
from phylojax.bayes._arguments import positive
from phylojax.bayes._dating import clades, initial_tree, inputs, summary
from phylojax.bayes._dating.model import (
    CLOCKS,
    TREE_PRIORS,
    DatingModel,
    default_priors,
    parameter_names,
)
from phylojax.bayes._dating.result import Dating
from phylojax.bayes._inference import driver, storage
from phylojax.bayes._inference.nuts import nuts
from phylojax.bayes._inference.posterior import Posterior
from phylojax.bayes._inference.svi import svi
from phylojax.bayes._phylo import as_observed
from phylojax.bayes._priors.calibrations import Calibration, check_labels
from phylojax.bayes._priors.epochs import EASING
from phylojax.bayes._priors.parameters import Priors, as_prior, check_names
from phylojax.bayes._priors.timetree import POLYTOMIES, TimeTree, as_list
from phylojax.bayes._priors.tip_dates import Dates, have_spread, spans_of
from phylojax.bayes._sequences import sequence_model
from phylojax.bayes._topology.constraint import Groups, sets_of
from phylojax.bayes._topology.mcmc import mcmc

METHODS: dict[str, Callable[..., Any]] = {"nuts": nuts, "svi": svi, "mcmc": mcmc}
_EPOCHS = {"skygrid": 10, "birth-death-skyline": 5}
_MOST_DRAWS = 8000
_MOVES_PER_OPEN_BRANCH = 4
_TARGETS = {"nuts": {"target_ess": 400.0}, "mcmc": {"target_ess": 400.0, "target_error": 0.03}}
_TRAIT_DRAWS, _PRIOR_DRAWS = 500, 1001


def date(
    alignment: Data,
    tree: Tree | None = None,
    dates: Dates | None = None,
    model: ModelChoice = None,
    *,
    partitions: Partitions | None = None,
    shared: Iterable[str] = (),
    gamma_medians: bool = False,
    clock: str = "strict",
    tree_prior: str = "constant",
    epochs: int | None = None,
    cutoff: float | None = None,
    easing: float = EASING,
    calibrations: Iterable[Calibration] = (),
    monophyletic: Groups = (),
    priors: Priors | None = None,
    trait: Alignment | None = None,
    trait_model: ModelChoice = "MK",
    prior_only: bool = False,
    reroot: bool | None = None,
    polytomies: str = "resolve",
    sample_topology: bool | None = None,
    trust_dates: bool = False,
    method: str = "nuts",
    engine: str = "auto",
    mesh: Mesh | None = None,
    **options: Any,
) -> Dating:
    """Infer the dates of a tree's nodes, with the clock rate and the model's parameters.

    Args:
        alignment: The data. A dict of alignments is data in parts.
        tree: A tree, rooted or not, with or without lengths. Its branches that the data support are
            kept, and the rest are sampled. Without a tree, the whole topology is sampled.
        dates: As from `read_dates`. Without any, all tips lie at time 0.
        model: As for `fit`. For DNA the default is `HKY+FO+G4`.
        partitions: The parts of the alignment. Each has a model and a relative rate.
        shared: The parameters that have one value in all parts.
        gamma_medians: Take the medians of the gamma's categories, as BEAST does.
        clock: `"strict"`, `"lognormal"`, `"autocorrelated"`, or `"local"` for a marked tree.
        tree_prior: The coalescents `"constant"`, `"exponential"` and `"skygrid"`; `"yule"`,
            `"birth-death"` or `"birth-death-skyline"`.
        epochs: How many a skygrid or a skyline has.
        cutoff: The height at which their oldest begins.
        easing: The share of an epoch over which the sampler smooths each jump of their rates.
        calibrations: What is known of inner nodes.
        monophyletic: Groups of tips, each of which is a clade in every draw.
        priors: For any parameter, a distribution or a value to hold it at, as for `clock_rate`.
        trait: A discrete trait of the tips, as from `read_traits`, to infer with the rest.
        trait_model: Its model, such as `"MK"`, `"SYM"` or `"UNREST"`.
        prior_only: Leave the sequences and the trait out of the posterior.
        reroot: Infer the root, and ignore the tree's own. By default, if the tree is unrooted.
        polytomies: With `"keep"`, the topology is fixed and each polytomy stays one node.
        sample_topology: `True` takes the tree only as a start, and `False` fixes its topology.
        trust_dates: Go on even if the dates seem to run backwards.
        method: `"nuts"`, or `"svi"` for a quick approximation on a fixed topology.
        engine: As for `Likelihood`.
        mesh: Likewise.
        options: Those of `nuts`, `svi`, or with a sampled topology `mcmc`. Unless `draws` is given,
            the chains aim at an ESS of 400.
    """
    one_of(clock, CLOCKS, "clock")
    one_of(tree_prior, TREE_PRIORS, "tree prior")
    one_of(polytomies, POLYTOMIES, "rule for polytomies")
    one_of(method, ("nuts", "svi"), "method")
    epochs = None if epochs is None else within_limits(epochs, "epochs")
    if tree is None and sample_topology is not None and not sample_topology:
        raise InputError("To hold the topology, give a tree, such as that of search.")
    is_start = tree is None or bool(sample_topology)
    parts = as_parts(alignment, partitions)
    whole = sequence_model(model, parts, shared, gamma_medians)
    obstacle = _obstacle_to_moves(method, mesh, polytomies, whole)
    if is_start and obstacle:
        raise InputError(f"To sample the topology, leave out {obstacle}.")
    is_fixed = sample_topology is not None and not sample_topology
    method = method if is_fixed or obstacle else "mcmc"
    earlier, settings = _earlier_and_settings(method, options)
    if tree is None:
        tree = initial_tree.first_tree(
            alignment, model, partitions, shared, engine, options.get("progress")
        )
    expect(tree, Tree, "read_tree or parse_newick")
    taxa.match(tree.names, parts.alignments[0].names, partly=len(parts.alignments) > 1)
    dates, of_clades = inputs.of_tips_and_clades(dates, tree)
    calibrations = [*as_list(calibrations), *of_clades]
    named = sets_of(monophyletic, tree)
    clades.check_compatible(named, tree)
    traits = None if trait is None else inputs.trait_and_model(trait, trait_model, tree)
    priors = _priors(priors, parameter_names(clock, tree_prior, whole, traits and traits[1]))
    spans = spans_of(dates, tree.names)
    if not (prior_only or "clock_rate" in priors or have_spread(spans)):
        inputs.check_time_scale(dates, calibrations)
    if tree_prior.startswith("birth-death"):  # before the first sample, there may be no sampling
        spans[:, 0] = np.maximum(spans[:, 0], spans[np.isfinite(spans)].min())
    dates = dict(zip(tree.names, map(tuple, spans), strict=True))
    reroot = not tree.rooted if reroot is None else bool(reroot)
    if not reroot:  # its errors need not wait
        TimeTree(clades.with_clades(tree, named), dates, calibrations, polytomies="keep")

    likelihood_on = functools.partial(
        Likelihood, parts, per_site=is_per_site(whole), engine=engine, mesh=mesh
    )
    fit_to = functools.partial(
        fit, alignment, model=whole, partitions=partitions, engine=engine, mesh=mesh
    )

    def supported(rooted: Tree, first: FitResult) -> list[int]:
        score = functools.partial(likelihood_on(rooted), first.model)
        branches = clades.supported_branches(rooted, score)
        if obstacle or not branches:
            return branches
        with warnings.catch_warnings(action="ignore"):
            problem = pose(parts, first.tree, first.model, engine=engine)
        return clades.without_rivals(rooted, branches, problem, first)

    tests_branches = not (is_start or is_fixed or polytomies == "keep")
    notes = initial_tree.survey(
        fit_to, supported if tests_branches else None, tree, spans, reroot, earlier
    )
    if not trust_dates:
        initial_tree.check_direction(notes)
    initial_tree.warn_of(
        notes["regression"], not (calibrations or "clock_rate" in priors or prior_only)
    )
    fitted = storage.tree_from_json(notes["fitted"])
    check_labels(calibrations, tree, fitted)
    inputs.check_marks(fitted, clock, whole, reroot)
    start = clades.with_clades(fitted, named)
    if method != "mcmc" and start is not fitted:
        raise InputError("The topology is fixed, and lacks a clade that should be monophyletic.")
    kept = clades.kept(fitted, [], named, is_root_known=True) if is_start else None
    if tests_branches:
        named += clades.named_clades(start, calibrations)
        kept = clades.kept(fitted, notes["supported"], named, is_root_known=not reroot)
        if obstacle and kept.open_branches(start):
            warn(
                f"With {obstacle}, the topology is fixed, though the data do not support "
                f"{kept.open_branches(start)} of its branches. Dates and sizes may be biased.",
                RuntimeWarning,
            )
        if obstacle:
            kept = None
        elif not (reroot or kept.open_branches(start) or _options_of_moves(options)):
            method, kept, settings = "nuts", None, _earlier_and_settings("nuts", options)[1]
        else:
            settings.setdefault("moves", _MOVES_PER_OPEN_BRANCH * (kept.open_branches(start) + 2))

    known_rate = _typical(priors["clock_rate"]) if "clock_rate" in priors else None
    timetree = TimeTree(start, dates, calibrations, polytomies=polytomies, clock_rate=known_rate)
    depth = notes.setdefault("depth", float(timetree.start[-1]))
    rate = notes.setdefault("rate", _first_rate(timetree, parts.n_sites))
    joint = DatingModel(
        timetree=timetree,
        clock=clock,
        tree_prior=tree_prior,
        changes=_changes(tree_prior, epochs, cutoff, timetree, depth),
        easing=easing,
        defaults=default_priors(depth, rate),
        priors=priors,
        logged=_logged(timetree, calibrations),
        sequences=(likelihood_on(timetree.tree), whole),
        trait=traits and (Likelihood(traits[0], timetree.tree, engine=engine), traits[1]),
        prior_only=bool(prior_only),
        data={"sequences": as_observed(parts), "trait": traits and traits[0]},
        kept=kept,
        as_factors=method != "mcmc",
    )
    notes |= {  # all that the result needs besides its draws, so that a checkpoint opens alone
        "tree": storage.tree_to_json(timetree.tree),
        "present": timetree.present,
        "clock": clock,
        "tree_prior": tree_prior,
        "changes": joint.changes.tolist(),
        "rerooted": reroot,
        "open": kept.open_branches(start) if kept and tests_branches else None,
        "earliest": float(spans[np.isfinite(spans)].min()),
        "prior_only": joint.prior_only,
        "labels": inputs.labels(whole, parts, traits, fitted),
        "trait": None,
    }
    found = METHODS[method](driver.Noted(joint, notes), **settings)
    posterior = getattr(found, "posterior", found)
    if traits and not prior_only:
        states = traits[0].alphabet.states
        notes["trait"] = {"states": states, "probabilities": _trait_chances(joint, posterior)}
    observed = dataclasses.replace(joint, as_factors=False, prior_only=False)
    posterior = dataclasses.replace(posterior, _notes=notes, _model=observed)
    if notes["trait"] and options.get("checkpoint") is not None:
        posterior.save(options["checkpoint"], overwrite=True)
    return Dating(posterior)


def _obstacle_to_moves(method: str, mesh: Mesh | None, polytomies: str, model: Any) -> str | None:
    obstacles = {
        "SVI": method == "svi",
        "a mesh": mesh is not None,
        "kept polytomies": polytomies == "keep",
        "a model that differs among branches or sites": follows_marks(model) or is_per_site(model),
        "32-bit floats": jax.dtypes.canonicalize_dtype(float) != np.float64,
    }
    return next((name for name, applies in obstacles.items() if applies), None)


def _options_of_moves(given: dict[str, Any]) -> set[str]:
    return set(given) & set(driver.options_of(mcmc)) - set(driver.options_of(nuts))


def _earlier_and_settings(method: str, given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Any run to go on from, which may be of either sampler, and the arguments of this one."""
    for name in _options_of_moves(given) if method != "mcmc" else ():
        raise InputError(f"The option {name!r} is for a sampled topology, but this one is fixed.")
    if method == "svi":
        return None, driver.handed_on(date, svi, given, {})
    fresh = {"max_draws": _MOST_DRAWS} | given | {"resume": None, "overwrite": True}
    settings = driver.handed_on(date, METHODS[method], fresh, _TARGETS[method])
    earlier = driver.earlier_run(
        given.get("resume"), given.get("checkpoint"), given.get("overwrite", False), None
    )
    return earlier, settings | {"resume": earlier}


def _priors(given: Priors | None, names: list[str]) -> Priors:
    priors = {}
    for name, prior in check_names(given, names).items():
        with located(f"The prior of {name}"):
            priors[name] = as_prior(prior)
    return priors


def _changes(kind: str, epochs: Any, cutoff: Any, timetree: TimeTree, depth: float) -> np.ndarray:
    if kind not in _EPOCHS:
        if epochs is not None or cutoff is not None:
            raise InputError(f"epochs and cutoff are for the tree priors {' and '.join(_EPOCHS)}.")
        return np.zeros(0)
    count = _EPOCHS[kind] if epochs is None else epochs
    if cutoff is None and kind != "skygrid" and timetree._has_past_tips:
        cutoff = 1.05 * timetree._bounds.high[: len(timetree.tree.names)].max()
    return np.linspace(0, float(positive(depth if cutoff is None else cutoff, "cutoff")), count)[1:]


def _logged(timetree: TimeTree, calibrations: list[Calibration]) -> dict[str, tuple[int, bool]]:
    names = timetree.tree.names
    logged = {f"date({names[tip]})": (int(tip), True) for tip in timetree._free if tip < len(names)}
    for place, calibration in enumerate(calibrations, len(names)):
        clade = ",".join(calibration.clade)
        logged[f"{'date' if calibration._is_date else 'age'}({clade})"] = (
            place,
            calibration._is_date,
        )
    return logged


def _typical(prior: Any) -> float | None:
    """The held value or the prior's median, if it is a possible rate."""
    if isinstance(prior, Distribution):
        prior = prior.sample(jax.random.key(0), (_PRIOR_DRAWS,))
    return median if 0 < (median := float(np.median(prior))) < np.inf else None


def _first_rate(timetree: TimeTree, sites: int) -> float:
    """That of the starting tree, which counts as having at least one substitution."""
    time = np.asarray(timetree.durations(timetree.start)).sum()
    return float(max(np.sum(timetree.tree.lengths), 1 / sites) / time)


def _trait_chances(joint: DatingModel, posterior: Posterior) -> list[list[float]]:
    """The probability of each state at each node, averaged over the posterior."""
    assert joint.trait
    likelihood, samples = joint.trait[0], posterior.samples
    every = max(1, len(samples["heights"]) // _TRAIT_DRAWS)

    def chances(draw: dict[str, Any], nodes: Any) -> Any:
        tree, heights = joint.timetree.tree, draw["heights"]
        tree = tree._with(parents=draw.get("parents", tree.parents))
        durations = heights[tree.parents] - heights[:-1]
        arguments = handlers.substitute(joint.trait_arguments, draw)(durations)
        own = likelihood if joint.kept is None else likelihood.with_tree(tree)
        return node_probabilities(own, *arguments)[nodes, 0]

    nodes = np.concatenate(summary.of(posterior, joint.timetree.tree).nodes)
    some = jax.tree.map(lambda x: x[::every], (samples, nodes))
    return np.mean(
        jax.jit(lambda x: jax.lax.map(lambda own: chances(*own), x))(some), axis=0
    ).tolist()
