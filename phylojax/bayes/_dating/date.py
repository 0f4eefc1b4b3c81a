"""From an alignment, a tree and dates to the posterior of a time tree."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from numpyro.distributions import Distribution

from phylojax._data import taxa
from phylojax._data.alignment import Alignment
from phylojax._data.partitioned_data import Data, as_parts
from phylojax._data.partitions import Partitions
from phylojax._models.strings.choice import ModelChoice
from phylojax._trees.splits import Groups, sets_of
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect
from phylojax.bayes._dating import clades, initial_tree, inputs
from phylojax.bayes._dating.model import Components, DatingModel
from phylojax.bayes._dating.result import Dating, DatingRecord, InitialTree, summary_tree
from phylojax.bayes._dating.trait import reconstruct, trait_on
from phylojax.bayes._inference import driver
from phylojax.bayes._inference.nuts import nuts
from phylojax.bayes._inference.posterior import Posterior
from phylojax.bayes._inference.svi import svi
from phylojax.bayes._priors.calibrations import Calibration, as_list, check_labels, in_labels
from phylojax.bayes._priors.clocks import AbstractClock, as_clock
from phylojax.bayes._priors.epochs import EASING
from phylojax.bayes._priors.parameters import ParameterSampler, Priors
from phylojax.bayes._priors.partition_clocks import PartitionClocks
from phylojax.bayes._priors.timetree import TimeTree
from phylojax.bayes._priors.tip_dates import Dates
from phylojax.bayes._priors.tree_priors import AbstractTreePrior, as_tree_prior
from phylojax.bayes._sequence_model import sequence_model
from phylojax.bayes._topology.kernel import TIPS_PER_TRAJECTORY
from phylojax.bayes._topology.mcmc import mcmc

METHODS: dict[str, Callable[..., Any]] = {"nuts": nuts, "svi": svi, "mcmc": mcmc}
_TARGETS = {"nuts": {"target_ess": 400.0}, "mcmc": {"target_ess": 400.0, "target_error": 0.03}}
_MOST_DRAWS = 8000
_LARGE_DRAWS = 300
_LARGE_TUNING = {"warmup": 100, "target_accept": 0.7}
_MOVES_PER_SAMPLED_BRANCH = 4
_DRAWS_FOR_A_MEDIAN = 1001


def date(
    alignment: Data,
    tree: Tree | None = None,
    dates: Dates | None = None,
    model: ModelChoice = None,
    *,
    partitions: Partitions | None = None,
    shared: Iterable[str] = (),
    gamma_medians: bool = False,
    clock: str | AbstractClock = "strict",
    partition_clocks: Mapping[Any, str | AbstractClock] | str | None = None,
    tree_prior: str | AbstractTreePrior = "constant",
    epochs: int | Sequence[float] | None = None,
    cutoff: float | None = None,
    easing: float = EASING,
    calibrations: Iterable[Calibration] = (),
    monophyletic: Groups = (),
    priors: Priors | None = None,
    trait: Alignment | None = None,
    trait_model: ModelChoice = "MK",
    trait_predictors: Mapping[str, Any] | None = None,
    trait_epochs: Iterable[Any] = (),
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
        alignment: The sequences: an alignment, or a dict with an alignment for each partition.
        tree: A tree, rooted or not, with or without lengths. The branches that the data support are
            kept, and the rest are sampled. Without a tree, the whole topology is sampled.
        dates: The tips' dates by name, such as `read_dates` gives. By default, all are 0.
        model: A substitution model or a model string. For DNA the default is `HKY+FO+G4`.
        partitions: The partitions of the alignment. Each has its own model and relative rate.
        shared: The names of the parameters that have one value in all partitions.
        gamma_medians: Use the medians of the gamma rate categories, as BEAST does, not their means.
        clock: `"strict"`, `"lognormal"`, `"autocorrelated"`, `"local"` for a marked tree, or an
            `AbstractClock`.
        partition_clocks: Clocks of their own, by a partition's name or a tuple of names. The other
            partitions share `clock`. `"each"` gives every partition its own copy of `clock`.
        tree_prior: The coalescents `"constant"`, `"exponential"` and `"skygrid"`; `"yule"`,
            `"birth-death"`, `"birth-death-skyline"`, `"fossilised-birth-death"`; or an
            `AbstractTreePrior`.
        epochs: The number of epochs of `"skygrid"` (by default 10), `"birth-death-skyline"` (5) or
            `"fossilised-birth-death"` (1); or a list of the ages at which they meet.
        cutoff: The age at which the oldest epoch begins. By default, a guess at the root's age; for
            a skyline of dated tips, 1.05 times the age of the oldest tip.
        easing: The share of an epoch over which the sampler smooths each jump between epochs. It
            affects the speed of sampling, and not the posterior.
        calibrations: A `Calibration` for each inner node of known age.
        monophyletic: Lists of tip names, each of which is a clade in every draw.
        priors: By parameter name, a distribution to replace the default, or a value to hold, such
            as `{"clock_rate": 0.001}`.
        trait: A discrete trait of the tips, such as `read_traits` gives, to infer with the rest.
        trait_model: The trait's model or model string, such as `"MK"`, `"SYM"` or `"UNREST"`.
        trait_predictors: Matrices by name, such as `read_predictors` gives. The trait's model is
            then a `RateRegression` on them.
        trait_epochs: The dates at which the trait's rate and parameters change. By default, none.
        prior_only: Sample the prior, by leaving out the likelihood of the sequences and the trait.
        reroot: Infer the root, and ignore the tree's own. By default, if the tree is unrooted.
        polytomies: `"resolve"` makes the tree binary. With `"keep"`, the topology is fixed and each
            polytomy stays one node.
        sample_topology: `True` takes the tree only as a start, and `False` fixes its topology. By
            default, only the unsupported branches are sampled.
        trust_dates: Go on even if the dates seem to run backwards.
        method: `"nuts"`, or `"svi"` for a quick approximation on a fixed topology.
        engine: What computes the likelihood: `"auto"`, `"native"`, `"cuda"` or `"jax"`.
        mesh: A JAX mesh of devices that share the site patterns. It fixes the topology.
        options: Keywords for the sampler, such as `draws`, `seed` and `checkpoint`. The sampler is
            `nuts`, `svi`, or `mcmc` if the topology is sampled. Unless `draws` is given, the chains
            run until the effective sample size is 400.
    """
    # Check the arguments. Whatever can be refused without a fit is refused here.
    clock, tree_prior = as_clock(clock), as_tree_prior(tree_prior, epochs, cutoff, easing)
    parts = as_parts(alignment, partitions)
    if partition_clocks is not None:
        clock = PartitionClocks(clock, partition_clocks, parts.names)
    chosen = sequence_model(model, parts, shared, gamma_medians)
    sequences = inputs.Sequences(alignment, partitions, parts, chosen, engine, mesh)
    has_ancestors = tree_prior.has_sampled_ancestors
    rule = inputs.topology_rule(
        tree is not None, sample_topology, polytomies, method, sequences, has_ancestors
    )
    earlier = _earlier_run("mcmc" if rule.has_tree_moves or has_ancestors else method, options)
    if tree is None:
        progress = options.get("progress")
        tree = initial_tree.by_search(alignment, model, partitions, shared, engine, progress)
    expect(tree, Tree, "read_tree or parse_newick")
    taxa.match(tree.names, parts.alignments[0].names, partly=len(parts.alignments) > 1)
    labelled = in_labels(tree)
    calibrations = [*as_list(calibrations), *(calibration for calibration, _ in labelled)]
    groups = sets_of(monophyletic, tree) + sets_of([clade for _, clade in labelled], tree)
    needs_scale = not (prior_only or (isinstance(priors, Mapping) and "clock_rate" in priors))
    times = inputs.known_times(dates, calibrations, tree, needs_scale, tree_prior.models_sampling)
    present = float(times[0][np.isfinite(times[0])].max())
    if has_ancestors and present < 0:  # all tips are fossils, whose ages count from today
        times = times[0], [x._with_youngest(-present) for x in times[1]]
    tip_trait = trait_on(tree, trait, trait_model, trait_predictors, trait_epochs, present)
    components = Components(clock, tree_prior, sequences, tip_trait)
    priors = components.checked_priors(priors)
    reroot = not tree.rooted if reroot is None else bool(reroot)
    given = inputs.GivenTree(tree, *times, groups, reroot, rule)
    clades.check_given(given)

    # Fit and root the initial tree, and choose the clades that stay.
    initial = initial_tree.fitted_or_resumed(given, sequences, earlier)
    initial_tree.check_dates(initial, trust_dates, needs_scale and not given.calibrations)
    check_labels(given.calibrations, tree, initial.fitted)
    inputs.check_marks(initial.fitted, clock, chosen, reroot)
    start, kept = clades.start_and_kept(given, initial)
    if kept and kept.n_sampled == 0 and not (reroot or _options_of_moves(options)):
        kept = None  # there is nothing for tree moves to change

    # Build the model on the data's time scale, and sample it.
    timetree = given.timetree(start, polytomies, _known_rate(priors))
    if has_ancestors and kept is None:
        kept = clades.whole_topology(timetree.tree)
    root_height, clock_rate = _time_scale(initial, timetree, parts.n_sites)
    joint = DatingModel(
        components=components,
        timetree=timetree,
        calibrations=given.calibrations,
        changes=np.asarray(tree_prior.changes(timetree, root_height), float),
        sample=ParameterSampler(components.default_priors(root_height, clock_rate), priors),
        likelihoods=components.likelihoods(timetree.tree),
        kept=kept,
        prior_only=bool(prior_only),
        as_factors=kept is None,
    )
    initial = initial._replace(root_height=root_height, clock_rate=clock_rate)
    method = "mcmc" if kept else method
    settings = _settings(method, options, earlier)
    if kept and len(tree.names) > TIPS_PER_TRAJECTORY:
        settings |= _for_large_trees(settings, options, earlier)
    return _run(joint, _record(joint, given, initial), method, settings)


def _known_rate(priors: Priors) -> float | None:
    """The clock rate that the user holds, or the median of its prior, if that is a valid rate."""
    prior = priors.get("clock_rate", np.nan)
    if isinstance(prior, Distribution):
        prior = prior.sample(jax.random.key(0), (_DRAWS_FOR_A_MEDIAN,))
    return median if 0 < (median := float(np.median(prior))) < np.inf else None


def _time_scale(initial: InitialTree, timetree: TimeTree, n_sites: int) -> tuple[float, float]:
    """First guesses at the root's height and the clock rate. A resumed run keeps its own."""
    substitutions = max(np.sum(timetree.tree.lengths), 1 / n_sites)
    rate = substitutions / np.asarray(timetree.durations(timetree.start)).sum()
    return initial.root_height or float(timetree.start[-1]), initial.clock_rate or float(rate)


def _record(joint: DatingModel, given: inputs.GivenTree, initial: InitialTree) -> DatingRecord:
    clock, tree_prior = joint.components.clock, joint.components.tree_prior
    return DatingRecord(
        initial=initial,
        tree=joint.timetree.tree,
        present=joint.timetree.present,
        earliest=float(given.spans[np.isfinite(given.spans)].min()),
        clock=clock.name,
        tree_prior=tree_prior.name,
        changes=joint.changes.tolist(),
        history=tree_prior.history,
        rerooted=given.reroot,
        prior_only=joint.prior_only,
        labels=joint.components.labels(initial.fitted),
        hidden=(*clock.hidden, *tree_prior.hidden),
        n_sampled=joint.kept.n_sampled if joint.kept else None,
    )


def _run(joint: DatingModel, record: DatingRecord, method: str, settings: dict[str, Any]) -> Dating:
    """Sample the model, and then reconstruct the trait."""
    moves = None
    if record.n_sampled is not None:
        has_ancestors = joint.components.tree_prior.has_sampled_ancestors
        fossils = int(joint.timetree.tip_bounds.any(axis=1).sum()) if has_ancestors else 0
        moves = _MOVES_PER_SAMPLED_BRANCH * (record.n_sampled + 2 + 2 * fossils)
    result = METHODS[method](driver.Noted(joint, record.to_json(), moves), **settings)
    posterior = getattr(result, "posterior", result)
    if (trait := joint.components.trait) and not joint.prior_only:
        _, nodes = summary_tree(posterior, record.tree)
        found = reconstruct(joint.trait_of_draw, posterior.samples, nodes)
        record = record._replace(trait={"states": trait.data.alphabet.states, **found})
    predictive = dataclasses.replace(joint, as_factors=False, prior_only=False)
    posterior = posterior.with_model(predictive, record.to_json())
    if record.trait and settings.get("checkpoint") is not None:
        posterior.save(settings["checkpoint"], overwrite=True)
    return Dating(posterior)


def _options_of_moves(given: dict[str, Any]) -> set[str]:
    return set(given) & set(driver.options_of(mcmc)) - set(driver.options_of(nuts))


def _settings(method: str, options: dict[str, Any], earlier: Posterior | None) -> dict[str, Any]:
    """The sampler's keywords, checked, and with the default targets."""
    if method != "mcmc" and (names := _options_of_moves(options)):
        name = min(names)
        raise InputError(f"The option {name!r} is for a sampled topology, but this one is fixed.")
    if method == "svi":
        return driver.handed_on(date, svi, options, {})
    fresh = {"max_draws": _MOST_DRAWS} | options | {"resume": None, "overwrite": True}
    return driver.handed_on(date, METHODS[method], fresh, _TARGETS[method]) | {"resume": earlier}


def _for_large_trees(
    settings: dict[str, Any], given: dict[str, Any], earlier: Posterior | None
) -> dict[str, Any]:
    """A shorter warm-up and first goal, and no wait for the slowest of thousands of clades.

    Steps are longer too. With so many nodes the error of a trajectory comes from the density's
    kinks, and shrinks only slowly with the step.
    """
    usual = {name: earlier._run[name] if earlier else x for name, x in _LARGE_TUNING.items()}
    usual |= {"draws": min(_LARGE_DRAWS, settings["draws"]), "target_error": None}
    return {name: value for name, value in usual.items() if name not in given}


def _earlier_run(method: str, options: dict[str, Any]) -> Posterior | None:
    """Check the options, and find any run to resume. It may be of either `nuts` or `mcmc`."""
    _settings(method, options, None)
    if method == "svi":
        return None
    overwrite = options.get("overwrite", False)
    return driver.earlier_run(options.get("resume"), options.get("checkpoint"), overwrite, None)
