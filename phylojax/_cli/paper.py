"""The further files of `fit` and `search`: a figure, ancestors, rates of sites and a report."""

import argparse
import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import phylojax
from phylojax._analysis.ancestors import ancestral_states
from phylojax._analysis.sites import site_posteriors
from phylojax._cli import figures, outputs
from phylojax._data.alignment import Alignment
from phylojax._data.characters import site_counts
from phylojax._data.partitioned_data import as_parts
from phylojax._fit.result import FitResult
from phylojax._io.trees import write_tree
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.lowering import is_per_site
from phylojax._trees.splits import labelled
from phylojax._util import files
from phylojax._util.tables import aligned

SUPPORTS = {
    "sh_alrt": ("SH-aLRT", "{alrt} replicates; Guindon et al. 2010"),
    "bootstrap": ("bootstrap", "{bootstrap} replicates; Felsenstein 1985"),
    "ufboot": ("ultrafast bootstrap", "{ufboot} replicates; Hoang et al. 2018"),
    "transfer": ("transfer bootstrap", "Lemoine et al. 2018"),
    "gcf": ("gene concordance", "the trees of {gcf}; Minh et al. 2020"),
    "scf": ("site concordance", "{scf} quartets; Minh et al. 2020"),
}


class Analysis(NamedTuple):
    """A finished run."""

    options: argparse.Namespace
    alignment: Alignment
    partitions: Any
    result: FitResult
    support: list[str]  # the kinds in the labels of its tree

    def writers(self) -> dict[str, outputs.Writer]:
        return {
            "plot": functools.partial(figures.write, [self._plot]),
            "ancestral": self._write_ancestors,
            "ancestral_tree": self._write_named_tree,
            "site_rates": self._write_site_rates,
            "report": self._write_report,
        }

    def _plot(self) -> None:
        tree = self.result.tree.ladderize()
        # In rows, each value has room beside its own branch.
        ax = phylojax.plot.tree(tree, layout="rectangular", support=True, names=True)
        if self.support:
            key = " / ".join(SUPPORTS[kind][0] for kind in self.support)
            ax.set_title(f"Support (%): {key}", loc="left", fontsize="small")

    def _fitted(self) -> tuple[Likelihood, Any, Any]:
        model, tree = self.result.model, self.result.tree
        options = {"partitions": self.partitions, "engine": self.result.engine}
        likelihood = Likelihood(self.alignment, tree, per_site=is_per_site(model), **options)
        return likelihood, model, self.result.lengths

    def _node_names(self) -> list[str]:
        """For each inner node, a name that no tip has."""
        tree, prefix = self.result.tree, "Node"
        while any(name.startswith(prefix) for name in tree.names):
            prefix = f"Inner{prefix}"
        return [f"{prefix}{k}" for k in range(1, len(tree.parents) + 2 - len(tree.names))]

    def _write_ancestors(self, path: Path, overwrite: bool) -> None:
        sequences = ancestral_states(*self._fitted()).to_dict().values()
        pairs = zip(self._node_names(), sequences, strict=True)
        files.write((f">{name}\n{sequence}\n" for name, sequence in pairs), path, overwrite)

    def _write_named_tree(self, path: Path, overwrite: bool) -> None:
        tree = self.result.tree
        write_tree(labelled(tree, [*tree.names, *self._node_names()]), path, overwrite=overwrite)

    def _write_site_rates(self, path: Path, overwrite: bool) -> None:
        site_posteriors(*self._fitted()).write_csv(path, overwrite=overwrite)

    def _write_report(self, path: Path, overwrite: bool) -> None:
        options = self.options
        counts = np.sum(
            [site_counts(x) for x in as_parts(self.alignment, self.partitions).alignments], axis=0
        )
        rows = [
            ("version", f"phylojax {phylojax.__version__}"),
            ("command", options.record.command),
        ]
        rows += [
            ("seed", str(getattr(options, "seed", 0))),
            ("taxa", str(len(self.result.tree.names))),
        ]
        rows += zip(
            ["sites", "distinct patterns", "constant sites", "informative sites"],
            map(str, counts),
            strict=True,
        )
        choice = (
            f"chosen by {options.criterion}"
            if options.record.chooses_model
            else "given, or the default"
        )
        rows.append(("model", choice + ", with the merging of partitions" * ("merge" in options)))
        if outgroup := getattr(options, "outgroup", None):
            rows.append(("outgroup", outgroup))
        for kind in self.support:
            name, method = SUPPORTS[kind]
            improved = ", improved by NNI" if kind == "ufboot" and options.bnni else ""
            rows.append(("support", f"{name}{improved} ({method.format_map(vars(options))})"))
        rows += [("warning", text) for text in options.record.warnings or ["none"]]
        sections = ["\n".join(aligned(rows, (0, 1))), *options.record.tables, repr(self.result)]
        files.write("\n\n".join([*sections, self.result.tree.newick()]) + "\n", path, overwrite)
