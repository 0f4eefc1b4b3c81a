"""Draws of trees, and what they have in common."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from phylojax._io.trees import write_trees
from phylojax._trees import newick, splits
from phylojax._trees.plain import Notes
from phylojax._trees.tree import Tree
from phylojax._util import files
from phylojax._util.errors import InputError, expect
from phylojax.bayes._inference.posterior import AbstractResult, Posterior, estimate
from phylojax.bayes._topology.split_diagnostics import SplitRecord


class MarginalLikelihood(NamedTuple):
    """An estimate by stepping stones (Xie et al. 2011).

    Attributes:
        log: The log of the marginal likelihood.
        standard_error: That of the log, from the draws' autocorrelation and the runs' agreement.
    """

    log: float
    standard_error: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TreePosterior(AbstractResult):
    """The result of `sample` or `mcmc`. As a table, it has the splits and their frequencies.

    Attributes:
        posterior: All the draws, with the estimates and diagnostics of what every topology has.
    """

    posterior: Posterior

    def __post_init__(self) -> None:
        expect(self.posterior, Posterior, "sample or mcmc")
        if self.posterior.method != "mcmc":
            raise InputError("This run has one topology. Open it with Posterior.load.")

    @property
    def _run(self) -> dict[str, Any]:
        return self.posterior._run

    @property
    def _shapes(self) -> list[np.ndarray]:
        """The parents, and the lengths or heights."""
        self.posterior._check_draws()
        return [self.posterior.draws[name] for name in self._run["by_node"][:2]]

    def trees(self) -> Iterator[Tree]:
        """That of each draw, run after run. Lengths are times if the tips are dated."""
        names, is_dated = self._run["names"], self._run["is_dated"]
        for k, (parents, sizes) in enumerate(zip(*map(np.concatenate, self._shapes), strict=True)):
            lengths = sizes[parents] - sizes[:-1] if is_dated else np.atleast_2d(sizes).mean(axis=0)
            yield Tree(names, parents, lengths, rooted=is_dated)._with(
                _notes=Notes(title=f"STATE_{k}")
            )

    @functools.cached_property
    def _tally(self) -> splits.Tally:
        return splits.Tally(self.trees(), None)

    @functools.cached_property
    def _record(self) -> SplitRecord:
        return SplitRecord(len(self._run["names"]), self._run["is_dated"]).update(self._shapes[0])

    @property
    def split_frequencies(self) -> dict[frozenset[str], float]:
        """As from `phylojax.split_frequencies`."""
        return self._tally.frequencies()

    @property
    def split_deviation(self) -> float:
        """The runs' mean standard deviation, over splits that reach 0.1 in any; for one, NaN."""
        return float(np.array(self._run["split_deviation"], float))

    @property
    def split_error(self) -> float:
        """The greatest Monte Carlo standard error of any split's frequency."""
        return self._record.error()

    def consensus(self, *, above: float = 0.5) -> Tree:
        """As from `phylojax.consensus`."""
        return self._tally.consensus(above)

    def maximum_clade_credibility(self) -> Tree:
        """As from `phylojax.maximum_clade_credibility`."""
        return self._tally.most_credible(self.trees())

    @property
    def marginal_likelihood(self) -> MarginalLikelihood | None:
        """After a run with `stones`. Otherwise None."""
        if (powers := np.array(self._run["powers"]))[-1] or not self.posterior.n_draws:
            return None
        logs = self.posterior.statistics["coupled_log_likelihoods"][:, :, 1:]
        logs = logs * -np.diff(powers)[None, None]
        tops = logs.max(axis=(0, 1), keepdims=True)
        means = np.exp(logs - tops).mean(axis=(0, 1), keepdims=True)
        shares = estimate((np.exp(logs - tops) / means).sum(axis=2), is_chain=True)
        error = shares.sd / math.sqrt(shares.ess) if shares.sd else 0.0
        return MarginalLikelihood(float((tops + np.log(means)).sum()), error)

    def _columns(self) -> dict[str, Any]:
        names, record = self._run["names"], self._record
        shares, sets = record.frequencies(), list(record.numbers)
        order = np.argsort(-shares.mean(axis=0), kind="stable")
        tips = [",".join(map(newick.quoted, sorted(splits.members(sets[k], names)))) for k in order]
        columns = {"split": tips, "frequency": shares.mean(axis=0)[order]}
        return columns | {f"run_{k}": own[order] for k, own in enumerate(shares, 1)}

    def write_log(self, destination: files.Destination, *, overwrite: bool = False) -> None:
        """Write a table for Tracer, whose rows match the trees of `write_trees`."""
        self.posterior.write_log(destination, overwrite=overwrite)

    def write_trees(self, destination: files.Destination, *, overwrite: bool = False) -> None:
        """Write all the trees as NEXUS, for FigTree, TreeAnnotator or DensiTree.

        Those programs count clades. So unrooted trees are all written from the first tip's parent,
        unless the model is not reversible, and the root matters.
        """
        is_rooted = self._run["is_dated"] or self.posterior._notes.get("root_matters")
        trees = self.trees() if is_rooted else map(_from_first_tip, self.trees())
        write_trees(trees, destination, format="nexus", overwrite=overwrite)

    def _lines(self) -> list[str]:
        statistics = self.posterior.statistics
        lines = [f"Tree moves: {statistics['tree_acceptance_rate'].mean():.1%} accepted."]
        if statistics["swapped"].size:  # each pair tries at every other draw
            least = min(1, 2 * statistics["swapped"].mean(axis=(0, 1)).min())
            lines.append(f"Swaps of neighbouring chains: at least {least:.0%} accepted.")
        if not math.isnan(self.split_deviation):
            lines.append(f"Split frequencies deviate by {self.split_deviation:.4f} between runs.")
        lines.append(f"No split's frequency has a standard error above {self.split_error:.4f}.")
        if found := self.marginal_likelihood:
            lines.append(
                f"Log marginal likelihood: {found.log:.2f} +/- {found.standard_error:.2f}."
            )
        return lines

    def __str__(self) -> str:
        if not self.posterior.n_draws:
            return repr(self)
        return "\n".join([str(self.posterior), *self._lines()])

    def __repr__(self) -> str:
        return f"TreePosterior({len(self._run['names'])} tips, {self.posterior._size})"


def _from_first_tip(tree: Tree) -> Tree:
    """The same unrooted tree. The first tip's parent trades numbers with the last node."""
    parents, lengths = np.append(tree.parents, 0), np.append(np.asarray(tree.lengths), 0)
    root, path = len(tree.parents), [int(parents[0])]
    while path[-1] != root:
        path.append(int(parents[path[-1]]))
    parents[path[1:]], lengths[path[1:]] = path[:-1], lengths[path[:-1]]
    numbers = np.arange(root + 1)
    numbers[[path[0], root]] = root, path[0]
    turned = Tree(tree.names, numbers[parents[numbers[:-1]]], lengths[numbers[:-1]], rooted=False)
    return turned._with(_notes=tree._notes)
