"""`phylojax date`."""

import argparse
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import phylojax
from phylojax._cli import data, devices, figures, flags, outputs, runs
from phylojax._data import taxa
from phylojax._data.alignment import Alignment, assumptions_in
from phylojax._io.dates import dates_from_names, read_dates
from phylojax._io.predictors import read_predictors
from phylojax._io.traits import read_traits
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, warn

if TYPE_CHECKING:
    from phylojax.bayes import Dating

_MODEL_OPTIONS = (
    "gamma_medians clock tree_prior epochs cutoff easing trait_model prior_only reroot polytomies "
    "sample_topology method"
)


def run(options: argparse.Namespace) -> None:
    with outputs.named_by_prefix(options, flags.DATE_ENDINGS) as files:
        result = _dated(options, files.paths.get(".npz"))
        try:
            files.write(_writers(result) if files.paths else {})
        finally:  # neither a failed write nor a closed pipe may lose the result
            runs.report(options, result, result.tree, _as_json)


def _dated(options: argparse.Namespace, saved: Path | None) -> "Dating":
    alignment, tree, partitions = data.read(options)
    shared, is_svi = data.listed(options.shared or ""), options.method == "svi"
    if is_svi:  # SVI cannot be resumed, so it is run again
        outputs.check_same_run(options, alignment, tree, partitions)
        if saved and saved.exists() and phylojax.bayes.Posterior.load(saved).method != "svi":
            raise InputError(f"{saved} holds chains, which --method svi cannot continue.")
    if tree is not None and (is_svi or options.sample_topology is False):
        devices.use_fastest(options, alignment, tree, partitions)
    else:
        devices.use_fastest_for_moves(options)
    if tree is None:  # here and not in `date`, since --local-clade marks the tree
        from phylojax.bayes._dating.initial_tree import by_search

        if is_svi or options.sample_topology is False:
            raise InputError("SVI and a fixed topology need a tree. Give it with --tree.")
        options.sample_topology = True
        _read_without_tree(
            options, alignment, alignment.names
        )  # so that errors come before the search
        engine = options.engine or "auto"
        tree = by_search(alignment, options.model, partitions, shared, engine, not options.quiet)
    given = runs.given(options, None if is_svi else saved, _MODEL_OPTIONS)
    given |= _read_inputs(options, alignment, tree)
    if is_svi:
        given.pop("checkpoint_every", None)
    return phylojax.bayes.date(
        alignment, model=options.model, partitions=partitions, shared=shared, **given
    )


def _read_inputs(options: argparse.Namespace, alignment: Alignment, tree: Tree) -> dict[str, Any]:
    """The arguments of `bayes.date` that hold the tree, the times and the trait."""
    given = _read_without_tree(options, alignment, tree.names, tree.labels)
    for clade in options.local_clade or ():
        names = clade if clade in tree.names else data.listed(clade)
        tree = tree.mark(names, int(tree.marks.max()) + 1, clade=True)
    if options.local_clade:
        if options.clock not in (None, "local"):
            raise InputError(f"--local-clade is for the local clock, not the {options.clock} one.")
        given["clock"] = "local"
    return given | {"tree": tree}


def _read_without_tree(
    options: argparse.Namespace,
    alignment: Alignment,
    tips: Sequence[str],
    labels: Sequence[str] = (),
) -> dict[str, Any]:
    """The arguments of `bayes.date` that can be read before there is a tree."""
    given = {"dates": _dates(options, alignment, tips, labels), "trait": _trait(options, tips)}
    given |= {"priors": runs.priors(options), "trust_dates": options.trust_dates}
    given |= _rate_models(vars(options), given["trait"])
    given["monophyletic"] = [data.listed(clade) for clade in options.monophyletic or ()]
    for clade in given["monophyletic"]:
        taxa.positions_of(clade, tips, "tree")
    given["calibrations"] = [
        phylojax.bayes.Calibration(data.listed(clade), **{kind: _value(value)})
        for kind, items in (("age", options.clade_age), ("date", options.clade_date))
        for clade, value in runs.named_values(items, f"--clade-{kind}")
    ]
    return given


def _rate_models(named: dict[str, Any], trait: Alignment | None) -> dict[str, Any]:
    """The arguments for the epochs, the clocks by partition, and the regression of the trait."""
    given: dict[str, Any] = {"trait_epochs": data.listed(named.get("trait_epochs"))}
    if tables := named.get("predictors"):
        if trait is None:
            raise InputError("--predictors need a trait. Give it with --traits or --trait.")
        given["trait_predictors"] = read_predictors(tables, trait.alphabet.states)
    if "epoch_ages" in named:
        if named["epochs"] is not None:
            raise InputError("Give the number of --epochs or the --epoch-ages, but not both.")
        given["epochs"] = data.listed(named["epoch_ages"])
    if (clocks := named.get("partition_clock")) == ["each"]:
        given["partition_clocks"] = "each"
    elif clocks:
        pairs = runs.named_values(clocks, "--partition-clock")
        given["partition_clocks"] = {tuple(data.listed(parts)): name for parts, name in pairs}
    return given


def _dates(
    options: argparse.Namespace, alignment: Alignment, tips: Sequence[str], labels: Sequence[str]
) -> Any:
    from phylojax.bayes._dating.inputs import clade_of

    ages = options.ages or None
    if options.dates_from_names or options.date_pattern is not None:
        if options.dates is not None:
            raise InputError("Take the dates from --dates or from the names, but not from both.")
        return dates_from_names(tips, options.date_pattern, ages=ages)
    if options.dates is None:
        if ages:
            raise InputError("--ages needs --dates or --dates-from-names.")
        return None
    dates = read_dates(options.dates, options.date_column, ages=ages, taxa=tips)
    deleted = taxa.meanings(dates, sorted(assumptions_in(alignment).deleted))
    if not (options.ignore_extra_dates or options.prune):
        return {name: date for name, date in dates.items() if name not in deleted}
    if not (meant := taxa.meanings(dates, tips)):
        raise InputError(f"The dates name no tip. Tips have names such as {tips[0]!r}.")
    return {x: date for x, date in dates.items() if x in meant or clade_of(x, tips, labels)}


def _trait(options: argparse.Namespace, tips: Sequence[str]) -> Any:
    if options.traits is None and options.trait is None:
        return None
    if (table := options.traits or options.dates) is None:
        raise InputError("--trait names a column of the table that --traits or --dates gives.")
    return read_traits(table, options.trait, taxa=tips)


def _value(text: str) -> Any:
    """A calibration's value: the pair for `low:high`, and otherwise the text."""
    ends = text.strip("[]").split(":")
    return tuple(end.strip() or None for end in ends) if ":" in text else text


def _writers(result: "Dating") -> dict[str, outputs.Writer]:
    writers: dict[str, outputs.Writer] = {".log": result.write_log, ".nexus": result.write_nexus}
    if result.posterior.method == "svi":  # chains have saved themselves
        writers = {".npz": result.save, **writers}
    if result.topologies:
        writers[".trees"] = result.topologies.write_trees
    if result.trait_moves:
        writers[".moves.tsv"] = result.trait_moves.write_csv
    if not figures.can_draw():
        warn("No plots were drawn, as matplotlib is missing. phylojax.plot can draw them later.")
        return writers
    writers[".tree.pdf"] = functools.partial(
        figures.write, [lambda: phylojax.plot.time_tree(result)]
    )
    if result.history is not None:
        writers[".history.pdf"] = functools.partial(
            figures.write, [lambda: phylojax.plot.history(result)]
        )
    if result.trait_moves:
        writers[".moves.pdf"] = functools.partial(
            figures.write, [lambda: phylojax.plot.trait_moves(result)]
        )
    return writers


def _as_json(result: "Dating") -> dict[str, Any]:
    return runs.diagnostics(result.posterior) | {
        "clock_rate": result.clock_rate,
        "root_date": result.root_date,
        "tree": result.tree.newick(),
        "parameters": result.parameters,
        "regression": result.regression,
        "history": result.history,
        "root_trait": result.trait and {state: x[-1] for state, x in result.trait.items()},
        "trait_moves": result.trait_moves and dataclasses.asdict(result.trait_moves),
        "sampled_ancestors": result.sampled_ancestors,
    }
