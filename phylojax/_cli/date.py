"""`phylojax date`."""

import argparse
import functools
import importlib.util
import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import phylojax
from phylojax._cli import data, date_inputs, devices, flags, outputs, runs
from phylojax._util import files as text
from phylojax._util.errors import InputError, warn

if TYPE_CHECKING:
    from phylojax.bayes import Dating

_OF_THE_MODEL = (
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
    if is_svi:  # it has no state to go on from, so it is run again
        outputs.check_same_run(options, alignment, tree)
        if saved and saved.exists() and phylojax.bayes.Posterior.load(saved).method != "svi":
            raise InputError(f"{saved} holds chains, which --method svi cannot continue.")
    if tree is not None and (is_svi or options.sample_topology is False):
        devices.use_fastest(options, alignment, tree, partitions)
    else:
        devices.use_fastest_for_moves(options)
    if tree is None:  # here and not in `date`, since --local-clade marks the tree
        from phylojax.bayes._dating.initial_tree import first_tree

        if is_svi or options.sample_topology is False:
            raise InputError("SVI and a fixed topology need a tree. Give it with --tree.")
        options.sample_topology = True
        date_inputs.read_times(options, alignment.names)  # their errors need not wait
        tree = first_tree(
            alignment,
            options.model,
            partitions,
            shared,
            options.engine or "auto",
            not options.quiet,
        )
    given = runs.given(options, None if is_svi else saved, _OF_THE_MODEL)
    given |= date_inputs.read(options, tree)
    if is_svi:
        given.pop("checkpoint_every", None)
    return phylojax.bayes.date(
        alignment, model=options.model, partitions=partitions, shared=shared, **given
    )


def _writers(result: "Dating") -> dict[str, outputs.Writer]:
    writers: dict[str, outputs.Writer] = {".log": result.write_log, ".nexus": result.write_nexus}
    if result.posterior.method == "svi":  # chains have saved themselves
        writers = {".npz": result.save, **writers}
    if result.topologies:
        writers[".trees"] = result.topologies.write_trees
    if importlib.util.find_spec("matplotlib") is None:
        warn("No plots were drawn, as matplotlib is missing. phylojax.plot can draw them later.")
        return writers
    writers[".tree.pdf"] = functools.partial(_write_plot, phylojax.plot.time_tree, result)
    if result.history is not None:
        writers[".history.pdf"] = functools.partial(_write_plot, phylojax.plot.history, result)
    return writers


def _write_plot(plot: Callable[..., Any], result: "Dating", path: Path, overwrite: bool) -> None:
    from matplotlib import pyplot

    pyplot.switch_backend("pdf")
    plot(result)
    pyplot.savefig(content := io.BytesIO(), format="pdf")
    pyplot.close()
    text.write_bytes(content.getvalue(), path, overwrite)


def _as_json(result: "Dating") -> dict[str, Any]:
    return runs.diagnostics(result.posterior) | {
        "clock_rate": result.clock_rate,
        "root_date": result.root_date,
        "tree": result.tree.newick(),
        "parameters": result.posterior.summary(result._sites),
        "regression": result.regression,
        "history": result.history,
        "root_trait": result.trait and {state: x[-1] for state, x in result.trait.items()},
    }
