"""`phylojax sample`."""

import argparse
import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import phylojax
from phylojax._cli import data, devices, flags, outputs, runs
from phylojax._io.trees import read_trees, write_tree

if TYPE_CHECKING:
    from phylojax.bayes import TreePosterior


def run(options: argparse.Namespace) -> None:
    with outputs.named_by_prefix(options, flags.SAMPLE_ENDINGS) as files:
        alignment, tree, partitions = data.read(options)
        given = runs.given(options, files.paths.get(".npz"), "prior_only stones method pilot")
        if options.support is not None:
            given["support"] = [tree.unroot() for tree in read_trees(options.support)]
        devices.use_fastest_for_moves(options)
        result = phylojax.bayes.sample(
            alignment,
            options.model,
            start=tree,
            partitions=partitions,
            shared=data.listed(options.shared or ""),
            priors=runs.priors(options),
            **given,
        )
        try:
            files.write(_writers(result))
        finally:  # neither a failed write nor a closed pipe may lose the result
            runs.report(options, result, result.consensus(), _as_json)


def _writers(result: "TreePosterior") -> dict[str, outputs.Writer]:
    def write_mcc(path: Path, overwrite: bool) -> None:
        write_tree(result.maximum_clade_credibility(), path, overwrite=overwrite)

    return {
        ".log": result.write_log,
        ".trees": result.write_trees,
        ".consensus.nexus": functools.partial(write_tree, result.consensus()),
        ".mcc.nexus": write_mcc,
        ".splits.tsv": result.write_csv,
    }


def _as_json(result: "TreePosterior") -> dict[str, Any]:
    splits = result.split_frequencies.items()
    return runs.diagnostics(result.posterior) | {
        "tree": result.consensus().newick(),
        "maximum_clade_credibility": result.maximum_clade_credibility().newick(),
        "splits": [{"taxa": sorted(tips), "frequency": share} for tips, share in splits],
        "split_error": result.split_error,
        "marginal_likelihood": result.marginal_likelihood,
        "pareto_k": result.posterior.pareto_k,
        "parameters": result.posterior.summary(),
    }
