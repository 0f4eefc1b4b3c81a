"""`phylojax date`."""

import argparse
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import phylojax
from phylojax import _text as text
from phylojax._cli import data, date_inputs, devices, flags, runs
from phylojax._errors import InputError, warn

if TYPE_CHECKING:
    from phylojax.bayes import Dating

_OF_THE_MODEL = (
    "gamma_medians clock tree_prior epochs cutoff easing trait_model prior_only reroot polytomies "
    "sample_topology method"
)


def run(options: argparse.Namespace) -> None:
    if options.resume and options.method == "svi":
        raise InputError("--resume needs the --output of a run of NUTS, and no --overwrite.")
    options.sample_topology = options.tree is None or options.sample_topology
    paths = runs.paths(
        options,
        flags.DATE_ENDINGS[: None if options.sample_topology else -1],
        options.dates,
        options.traits,
    )
    alignment, tree, partitions = data.read(options)
    shared = data.listed(options.shared or "")
    if tree is None or options.sample_topology:
        devices.use_fastest_for_moves(options)
    else:
        devices.use_fastest(options, alignment, tree, partitions)
    if tree is None:  # here and not in `date`, since --local-clade marks the tree
        from phylojax.bayes._dating.survey import first_tree

        date_inputs.read_times(options, alignment.names)  # their errors need not wait
        tree = first_tree(
            alignment,
            options.model,
            partitions,
            shared,
            options.engine or "auto",
            not options.quiet,
        )
    given = runs.given(options, paths if options.method != "svi" else [], _OF_THE_MODEL)
    given |= date_inputs.read(options, tree)
    result = phylojax.bayes.date(
        alignment, model=options.model, partitions=partitions, shared=shared, **given
    )
    try:
        if paths:
            for path in paths[3:] if options.overwrite else ():  # they show another run
                path.unlink(missing_ok=True)
            _write(result, *paths)
    finally:  # neither a failed write nor a closed pipe may lose the result
        runs.report(options, result, result.tree, _as_json)


def _write(result: "Dating", saved: Path, log: Path, nexus: Path, *others: Path) -> None:
    if result.posterior.method == "svi":
        result.save(saved, overwrite=True)
    result.write_log(log, overwrite=True)
    result.write_nexus(nexus, overwrite=True)
    if result.topologies:
        result.topologies.write_trees(others[-1], overwrite=True)
    try:
        import matplotlib
        from matplotlib import pyplot
    except ImportError:
        warn(
            f"No plots were drawn, as matplotlib is missing. phylojax.plot can draw {saved} later."
        )
        return
    matplotlib.use("pdf")
    plots = [phylojax.plot.time_tree, phylojax.plot.history][: 1 + (result.history is not None)]
    for plot, path in zip(plots, others, strict=False):
        content = io.BytesIO()
        plot(result)
        pyplot.savefig(content, format="pdf")
        pyplot.close()
        text.write_bytes(content.getvalue(), path, overwrite=True)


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
