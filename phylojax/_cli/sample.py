"""`phylojax sample`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

import phylojax
from phylojax._cli import data, date_inputs, devices, flags, runs
from phylojax._io.trees import write_tree

if TYPE_CHECKING:
    from phylojax.bayes import TreePosterior


def run(options: argparse.Namespace) -> None:
    paths = runs.paths(options, flags.SAMPLE_ENDINGS)
    alignment, tree, partitions = data.read(options)
    devices.use_fastest_for_moves(options)
    result = phylojax.bayes.sample(
        alignment,
        options.model,
        start=tree,
        partitions=partitions,
        shared=data.listed(options.shared or ""),
        priors=date_inputs.priors(options),
        **runs.given(options, paths, "prior_only stones"),
    )
    try:
        if paths:
            _write(result, *paths[1:])
    finally:  # neither a failed write nor a closed pipe may lose the result
        runs.report(options, result, result.consensus(), _as_json)


def _write(
    result: "TreePosterior", log: Path, trees: Path, consensus: Path, mcc: Path, splits: Path
) -> None:
    result.write_log(log, overwrite=True)
    result.write_trees(trees, overwrite=True)
    write_tree(result.consensus(), consensus, overwrite=True)
    write_tree(result.maximum_clade_credibility(), mcc, overwrite=True)
    result.write_csv(splits, overwrite=True)


def _as_json(result: "TreePosterior") -> dict[str, Any]:
    splits = result.split_frequencies.items()
    return runs.diagnostics(result.posterior) | {
        "tree": result.consensus().newick(),
        "maximum_clade_credibility": result.maximum_clade_credibility().newick(),
        "splits": [{"taxa": sorted(tips), "frequency": share} for tips, share in splits],
        "split_error": result.split_error,
        "marginal_likelihood": result.marginal_likelihood,
        "parameters": result.posterior.summary(),
    }
