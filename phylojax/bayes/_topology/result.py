"""The result of sampling topologies: trees, split frequencies and the marginal likelihood."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Integer

from phylojax._io.trees import write_trees
from phylojax._trees import newick, splits
from phylojax._trees.annotations import Notes
from phylojax._trees.tree import Tree, notes_of, with_notes
from phylojax._util import files
from phylojax._util.errors import InputError, expect
from phylojax.bayes._inference.posterior import AbstractResult, Posterior, estimate

_COMMON = 0.1  # a split counts towards the deviation if it is this frequent in some run
_MOST_CHECKED = 200  # splits, nearest to frequency 0.5, whose standard errors are computed


class SplitTrace:
    """The splits of each draw of each run, in order, for the diagnostics of their frequencies."""

    def __init__(self, tips: int, rooted: bool) -> None:
        self._tips, self._rooted = tips, rooted
        self.numbers: dict[int, int] = {}  # of the sets of tips, in order of appearance
        self._pieces: list[Integer[np.ndarray, "chain _draw inner"]] = []

    def update(self, parents: Integer[np.ndarray, "chain draw branch"]) -> "SplitTrace":
        """Add those of these draws that are new."""
        new = parents[:, sum(piece.shape[1] for piece in self._pieces) :]
        numbers = [
            self.numbers.setdefault(tips, len(self.numbers))
            for row in np.concatenate(new)
            for tips in splits.of_branches(row, range(self._tips), self._rooted)[self._tips :]
        ]
        self._pieces.append(np.array(numbers, np.int32).reshape(new[:, :, self._tips :].shape))
        return self

    def frequencies(self) -> Float[np.ndarray, "chain split"]:
        draws = np.concatenate(self._pieces, axis=1)
        counts = [np.bincount(run.ravel(), minlength=len(self.numbers)) for run in draws]
        return np.array(counts) / draws.shape[1]

    def deviation(self) -> float | None:
        """The average standard deviation of split frequencies, as MrBayes defines it."""
        shares = self.frequencies()
        common = shares[:, (shares >= _COMMON).any(axis=0)]
        if len(shares) < 2:
            return None
        return float(common.std(axis=0, ddof=1).mean()) if common.size else 0.0

    def error(self) -> float:
        """The greatest Monte Carlo standard error of a frequency."""
        draws, shares = np.concatenate(self._pieces, axis=1), self.frequencies().mean(axis=0)
        nearest = np.argsort(abs(shares - 0.5))[:_MOST_CHECKED]
        uncertain = nearest[abs(shares[nearest] - 0.5) < 0.49]
        each = [estimate((draws == split).any(axis=2), is_chain=True) for split in uncertain]
        return float(np.nanmax([0, *(x.sd / np.sqrt(x.ess) for x in each)]))


class MarginalLikelihood(NamedTuple):
    """An estimate of the marginal likelihood by stepping stones or importance sampling.

    Attributes:
        log: The log of the marginal likelihood.
        standard_error: The Monte Carlo standard error of `log`.
    """

    log: float
    standard_error: float


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TreePosterior(AbstractResult):
    """The result of `sample`, `mcmc` or `vi`. As a table, it has the splits' frequencies.

    Attributes:
        posterior: All the draws, with the estimates and diagnostics of what every topology has.
        network: After `vi`, the trained `SubsplitNetwork`. A loaded run has it once it is resumed.
        family: Likewise the trained family of lengths, or a list if they have several rows.
    """

    posterior: Posterior
    network: Any = None
    family: Any = None

    def __post_init__(self) -> None:
        expect(self.posterior, Posterior, "sample or mcmc")
        if self.posterior.method not in ("mcmc", "vi"):
            raise InputError("This run has one topology. Open it with Posterior.load.")

    @property
    def _run(self) -> dict[str, Any]:
        return self.posterior._run

    @property
    def _shapes(self) -> list[np.ndarray]:
        """The draws of the parents, and of the lengths or heights."""
        self.posterior._check_draws()
        return [self.posterior.draws[name] for name in self._run["by_node"][:2]]

    def trees(self) -> Iterator[Tree]:
        """The tree of each draw, run after run. Lengths are times if the tips are dated."""
        names, is_dated = self._run["names"], self._run["is_dated"]
        for k, (parents, sizes) in enumerate(zip(*map(np.concatenate, self._shapes), strict=True)):
            lengths = sizes[parents] - sizes[:-1] if is_dated else np.atleast_2d(sizes).mean(axis=0)
            tree = Tree(names, parents, lengths, rooted=is_dated)
            yield with_notes(tree, Notes(title=f"STATE_{k}"))

    @functools.cached_property
    def _tally(self) -> splits.Tally:
        return splits.Tally(self.trees(), None)

    @functools.cached_property
    def _trace(self) -> SplitTrace:
        return SplitTrace(len(self._run["names"]), self._run["is_dated"]).update(self._shapes[0])

    @property
    def split_frequencies(self) -> dict[frozenset[str], float]:
        """The share of the draws that has each split, or each clade of a time tree."""
        return self._tally.frequencies()

    @property
    def split_deviation(self) -> float:
        """MrBayes's average standard deviation of split frequencies between runs. NaN for one."""
        return self.posterior.split_deviation

    @property
    def split_error(self) -> float:
        """The greatest Monte Carlo standard error of any split's frequency."""
        return self._trace.error()

    def consensus(self, *, above: float = 0.5) -> Tree:
        """The tree of the splits with a frequency `above` this, with their mean lengths."""
        return self._tally.consensus(above)

    def maximum_clade_credibility(self) -> Tree:
        """The sampled tree whose splits have the greatest product of frequencies."""
        return self._tally.most_credible(self.trees())

    @property
    def marginal_likelihood(self) -> MarginalLikelihood | None:
        """The estimate of `vi`, or of a run with `stones` (Xie et al. 2011); otherwise None."""
        if self.posterior.method == "vi":
            logs, coverage = self.posterior.statistics.get("log_weights"), self._run["coverage"]
            return (
                _by_importance(logs, coverage) if logs is not None and coverage["share"] else None
            )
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
        names, trace = self._run["names"], self._trace
        shares, sets = trace.frequencies(), list(trace.numbers)
        order = np.argsort(-shares.mean(axis=0), kind="stable")
        tips = [",".join(map(newick.quoted, sorted(splits.members(sets[k], names)))) for k in order]
        columns = {"split": tips, "frequency": shares.mean(axis=0)[order]}
        return columns | {f"run_{k}": run[order] for k, run in enumerate(shares, 1)}

    def write_log(self, destination: files.Destination, *, overwrite: bool = False) -> None:
        """Write a table for Tracer, whose rows match the trees of `write_trees`."""
        self.posterior.write_log(destination, overwrite=overwrite)

    def write_trees(self, destination: files.Destination, *, overwrite: bool = False) -> None:
        """Write all the trees as NEXUS, for FigTree, TreeAnnotator or DensiTree.

        Those programs count clades. So unrooted trees are all written from the first tip's parent,
        unless the model is not reversible, and the root matters.
        """
        is_rooted = self._run["is_dated"] or self.posterior.notes.get("root_matters")
        trees = self.trees() if is_rooted else map(_from_first_tip, self.trees())
        write_trees(trees, destination, format="nexus", overwrite=overwrite)

    def _lines(self) -> list[str]:
        statistics = self.posterior.statistics
        if coverage := self._run.get("coverage"):
            lines = [f"The support holds about {coverage['share']:.1%} of the posterior."]
        else:
            lines = [f"Tree moves: {statistics['tree_acceptance_rate'].mean():.1%} accepted."]
        if has_ancestry(self.posterior):
            lines.append("The ancestors' sequences were sampled with the tree.")
        if np.size(statistics.get("swapped", ())):  # each pair tries at every other draw
            least = min(1, 2 * statistics["swapped"].mean(axis=(0, 1)).min())
            lines.append(f"Swaps of neighbouring chains: at least {least:.0%} accepted.")
        if not math.isnan(self.split_deviation):
            lines.append(f"Split frequencies deviate by {self.split_deviation:.4f} between runs.")
        lines.append(f"No split's frequency has a standard error above {self.split_error:.4f}.")
        if marginal := self.marginal_likelihood:
            log, error = marginal
            lines.append(f"Log marginal likelihood: {log:.2f} +/- {error:.2f}.")
        return lines

    def __str__(self) -> str:
        if not self.posterior.n_draws:
            return repr(self)
        return "\n".join([str(self.posterior), *self._lines()])

    def __repr__(self) -> str:
        return f"TreePosterior({len(self._run['names'])} tips, {self.posterior._size})"


def has_ancestry(posterior: Posterior) -> bool:
    """Whether the run sampled the ancestral states."""
    return "ancestry.batch" in posterior._arrays


def _by_importance(logs: np.ndarray, coverage: dict[str, float]) -> MarginalLikelihood:
    """The mean weight is the support's part of it, and the short chains tell how great that is."""
    weights, share = np.exp(logs - logs.max()), coverage["share"]
    error = math.hypot(weights.std() / weights.mean() / logs.size**0.5, coverage["error"] / share)
    return MarginalLikelihood(float(logs.max() + np.log(weights.mean() / share)), error)


def _from_first_tip(tree: Tree) -> Tree:
    """The same unrooted tree, stored with its root at the first tip's parent."""
    parents, lengths = np.append(tree.parents, 0), np.append(np.asarray(tree.lengths), 0)
    root, path = len(tree.parents), [int(parents[0])]
    while path[-1] != root:
        path.append(int(parents[path[-1]]))
    parents[path[1:]], lengths[path[1:]] = path[:-1], lengths[path[:-1]]
    numbers = np.arange(root + 1)
    numbers[[path[0], root]] = root, path[0]
    turned = Tree(tree.names, numbers[parents[numbers[:-1]]], lengths[numbers[:-1]], rooted=False)
    return with_notes(turned, notes_of(tree))
