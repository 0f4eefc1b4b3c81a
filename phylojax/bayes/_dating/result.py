"""The result of `date`, and the record of the run that is saved beside its draws."""

import dataclasses
import functools
import re
from typing import Any, NamedTuple, TypedDict

import numpy as np
from jaxtyping import Float, Integer

from phylojax._io.archive import decode_tree, encode_tree
from phylojax._io.trees import write_tree
from phylojax._trees import levels
from phylojax._trees.tree import Tree
from phylojax._util import files
from phylojax._util.errors import InputError, expect, one_of
from phylojax.bayes._dating.trait_moves import TraitMoves
from phylojax.bayes._inference.diagnostics import shortest_interval
from phylojax.bayes._inference.posterior import AbstractResult, Estimate, Posterior, estimate
from phylojax.bayes._priors.tree_priors import TREE_PRIORS, HistorySource
from phylojax.bayes._topology.result import TreePosterior

_MOST_SHOWN = 8  # numbers of one site, in the printed summary
_HISTORY_POINTS = 50
# The fields whose keys in a saved run differ from their names.
_KEYS = {"checksum": "given", "root_height": "depth", "clock_rate": "rate", "n_sampled": "open"}


class Regression(TypedDict):
    rate: float
    root_date: float
    r_squared: float
    p_value: float
    outliers: list[str]


class InitialTree(NamedTuple):
    """What is found by maximum likelihood before sampling. A resumed run takes it over."""

    checksum: str  # of the tree that was given
    fitted: Tree  # rooted, with lengths in substitutions
    regression: Regression | None
    backwards: bool = False  # whether the dates seem to be ages
    supported: list[int] | None = None  # the branches that the data support, if they were tested
    root_height: float | None = None  # the two guesses that scale the default priors
    clock_rate: float | None = None


class DatingRecord(NamedTuple):
    """All that a result needs besides its draws, so that it opens without the model's classes."""

    initial: InitialTree
    tree: Tree  # the time tree's topology; if that is sampled, the start
    present: float
    earliest: float  # the earliest known date of a tip
    clock: str
    tree_prior: str
    changes: list[float]  # the heights at which the epochs meet
    history: HistorySource | None
    rerooted: bool
    prior_only: bool
    labels: dict[str, list[str]]
    hidden: tuple[str, ...] = ("clock_deviates", "population_deviates")
    n_sampled: int | None = None  # the unsupported inner branches, if only those are sampled
    trait: dict[str, Any] | None = None  # its "states", and what `trait.reconstruct` gives

    def to_json(self) -> dict[str, Any]:
        fields = self.initial._asdict() | self._asdict()
        del fields["initial"]
        fields |= {name: encode_tree(fields[name]) for name in ("fitted", "tree")}
        fields["history"] = self.history and self.history._asdict()
        return {_KEYS.get(name, name): value for name, value in fields.items()}

    @classmethod
    def of(cls, posterior: Posterior) -> "DatingRecord | None":
        """The record that a posterior holds, or None if `date` did not make it."""
        stored = dict(posterior.notes)
        if "tree" not in stored:
            return None
        stored |= {name: stored[key] for name, key in _KEYS.items() if key in stored}
        stored |= {name: decode_tree(stored[name]) for name in ("fitted", "tree")}
        if "history" not in stored:  # earlier versions had only the named tree priors
            stored["history"] = {x.name: x.history for x in TREE_PRIORS}[stored["tree_prior"]]
        elif stored["history"]:
            stored["history"] = HistorySource(**stored["history"])
        stored["initial"] = InitialTree(
            **{x: stored[x] for x in InitialTree._fields if x in stored}
        )
        return cls(**{x: stored[x] for x in cls._fields if x in stored})


def summary_tree(
    posterior: Posterior, start: Tree
) -> tuple[Tree, Integer[np.ndarray, "draw node"]]:
    """The one tree on which a run is shown, and in each draw the node that matches each of its own.

    The match is the common ancestor of the node's tips (Heled and Bouckaert 2013). Unlike a mean
    over only the draws that have the clade, that never puts a node above its parent.
    """
    count = len(start.parents) + 1
    if posterior.method != "mcmc":
        n_draws = np.size(posterior.statistics.get("log_prior", ()))
        return start, np.broadcast_to(np.arange(count), (n_draws, count))
    tree = TreePosterior(posterior).maximum_clade_credibility()
    parents, heights = (np.concatenate(posterior.draws[name]) for name in ("parents", "heights"))
    nodes, draws = np.tile(np.arange(count), (len(parents), 1)), np.arange(len(parents))
    children = levels.children_of(np.asarray(tree.parents))
    for node in reversed(levels.downward(children, count - 1)):
        pair = nodes[:, children[node] or [node, node]]
        while (apart := draws[pair[:, 0] != pair[:, 1]]).size:
            pair.sort(axis=1)  # a sampled ancestor is as old as its parent, and must move first
            ages = np.where(pair[apart] < count - 1, heights[apart[:, None], pair[apart]], np.inf)
            lower = ages.argmin(axis=1)
            pair[apart, lower] = parents[apart, pair[apart, lower]]
        nodes[:, node] = pair[:, 0]
    return tree, nodes


class History(NamedTuple):
    """A quantity through time, from the latest tip back. At a step, a date appears twice.

    Attributes:
        name: The quantity, such as `"population_size"` or `"reproduction_number"`.
        dates: The dates at which the quantity is given.
        median: The posterior median at each date.
        low: The lower end of the 95% interval that is shortest on a log scale.
        high: The upper end of that interval.
    """

    name: str
    dates: Float[np.ndarray, " point"]
    median: Float[np.ndarray, " point"]
    low: Float[np.ndarray, " point"]
    high: Float[np.ndarray, " point"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dating(AbstractResult):
    """The result of `date`: the posterior of a time tree and its parameters.

    Attributes:
        posterior: All the draws and their diagnostics. Its `heights` are by node of `tree`, unless
            the topology was sampled.
    """

    posterior: Posterior

    def __post_init__(self) -> None:
        expect(self.posterior, Posterior, "date")
        _ = self._record

    @functools.cached_property
    def _record(self) -> DatingRecord:
        if (record := DatingRecord.of(self.posterior)) is None:
            raise InputError("This run was not made by date. Open it with Posterior.load.")
        return record

    @functools.cached_property
    def _tree_and_nodes(self) -> tuple[Tree, np.ndarray]:
        return summary_tree(self.posterior, self._record.tree)

    def _on_tree(self, site: str) -> Estimate:
        """The estimate of a site that has a number for each node, or each branch, of `tree`."""
        if self.posterior.method != "mcmc":
            return self.posterior[site]
        nodes, draws = self._tree_and_nodes[1], self.posterior.draws[site]
        nodes = nodes.reshape(*draws.shape[:2], -1)[:, :, : draws.shape[2]]
        # A branch may match a draw's root, which has none. The draw's mean stands in for it.
        padded = np.concatenate([draws, draws.mean(axis=2, keepdims=True)], axis=2)
        return estimate(np.take_along_axis(padded, nodes, axis=2), is_chain=True)

    @functools.cached_property
    def _heights(self) -> Estimate:
        return self._on_tree("heights")

    @functools.cached_property
    def branch_rates(self) -> Estimate | None:
        """The rate of each branch of `tree`, or None under a strict clock."""
        return self._on_tree("branch_rates") if "branch_rates" in self.posterior.draws else None

    @property
    def topologies(self) -> TreePosterior | None:
        """The sampled trees and their clades, or None if the topology was fixed."""
        return TreePosterior(self.posterior) if self.posterior.method == "mcmc" else None

    @property
    def tree(self) -> Tree:
        """The rooted tree at its mean heights, with lengths in units of time.

        If topologies were sampled, it is the maximum clade credibility tree, and a node's height
        is the mean over all draws of the height of its tips' common ancestor.
        """
        tree, heights = self._tree_and_nodes[0], self._heights.mean
        return tree.with_lengths(np.maximum(heights[tree.parents] - heights[:-1], 0))

    @property
    def present(self) -> float:
        """The date of height 0."""
        return self._record.present

    @property
    def dates(self) -> Estimate:
        """The date of each node of `tree`."""
        age, present = self._heights, self.present
        return age._replace(mean=present - age.mean, low=present - age.high, high=present - age.low)

    @property
    def root_date(self) -> Estimate:
        """The date of the common ancestor of all tips."""
        return self.posterior["root_date"]

    @property
    def clock_rate(self) -> Estimate:
        """The clock rate, in substitutions per site and unit of time."""
        return self.posterior["clock_rate"]

    @property
    def regression(self) -> Regression | None:
        """The root-to-tip regression: `rate`, `root_date`, `r_squared`, `outliers`, `p_value`."""
        return self._record.initial.regression

    @property
    def trait(self) -> dict[str, Float[np.ndarray, " node"]] | None:
        """For each state of the trait, its probability at each node of `tree`."""
        if not (trait := self._record.trait):
            return None
        return dict(zip(trait["states"], np.transpose(trait["probabilities"]), strict=True))

    @property
    def trait_moves(self) -> TraitMoves | None:
        """The expected changes between the trait's states in each of 20 periods."""
        if "moves" not in (trait := self._record.trait or {}):
            return None
        dates = self.present - np.array(trait["heights"][::-1])
        return TraitMoves(tuple(trait["states"]), dates, np.array(trait["moves"][::-1]))

    @functools.cached_property
    def sampled_ancestors(self) -> dict[str, float] | None:
        """For each tip from the past, the probability that it is an ancestor of other tips."""
        if "sampled_ancestors" not in self.posterior.draws:
            return None
        names, samples = self._record.tree.names, self.posterior.samples
        ages = samples["heights"][:, : len(names)]
        above = np.take_along_axis(samples["heights"], samples["parents"][:, : len(names)], axis=1)
        each = zip(names, (above == ages).mean(axis=0).tolist(), ages.max(axis=0) > 0, strict=True)
        return {name: share for name, share, is_past in each if is_past}

    @property
    def history(self) -> History | None:
        """The population size or reproduction number through time, if the tree prior has one."""
        source, root = self._record.history, self.posterior["root_height"].mean
        if source is None:
            return None
        one_of(source.site, self.posterior.draws, "site")
        values = np.concatenate(self.posterior.draws[source.site])
        logs = np.log(values).reshape(len(values), -1)
        if source.growth_rate:
            heights = np.linspace(0, root, _HISTORY_POINTS)
            logs = logs - np.outer(self.posterior.draws[source.growth_rate].ravel(), heights)
        else:
            edges = [0, *self._record.changes]
            heights = np.repeat([*edges, max(root, edges[-1] + np.mean(edges[1:2] or 0))], 2)[1:-1]
            logs = np.repeat(np.broadcast_to(logs, (len(logs), len(edges))), 2, axis=1)
        median_low_high = np.median(logs, axis=0), *shortest_interval(logs, 0.95)
        return History(source.name, self.present - heights, *np.exp(median_low_high))

    @property
    def parameters(self) -> dict[str, Estimate]:
        """An estimate of each number in the log, by its label, such as `"frequencies[A]"`."""
        return self.posterior.summary(self._sites)

    @property
    def _sites(self) -> list[str]:
        hidden = "heights", "branch_rates", *self._record.hidden
        return [name for name in self.posterior if name not in hidden]

    def _columns(self) -> dict[str, Any]:
        nodes, dates = self.tree._columns(), self.dates
        columns = {name: nodes[name] for name in ("node", "label", "parent", "length")}
        columns |= {"height": self._heights.mean, "date": dates.mean}
        columns |= {"date_low": dates.low, "date_high": dates.high}
        if self.branch_rates:
            columns["rate"] = np.append(self.branch_rates.mean, np.nan)
        return columns | {f"trait.{state}": x for state, x in (self.trait or {}).items()}

    def write_log(self, destination: files.Destination, *, overwrite: bool = False) -> None:
        """Write the draws for Tracer, leaving out the numbers of single nodes and branches."""
        self.posterior.write_log(destination, self._sites, overwrite=overwrite)

    def write_nexus(self, destination: files.Destination, *, overwrite: bool = False) -> None:
        """Write the tree for FigTree, with heights, dates, rates, 95% intervals and the trait."""
        tree, columns = self.tree, dict[str, Any]()
        estimates = {"height": self._heights, "date": self.dates}
        if self.branch_rates:
            estimates["rate"] = self.branch_rates
        for name, x in estimates.items():
            columns |= {name: x.mean, f"{name}_95%_HPD": np.stack([x.low, x.high], axis=1)}
        if trait := self.trait:
            states = [_for_figtree(state) for state in trait]
            probabilities = np.transpose(list(trait.values()))
            columns["trait"] = [states[k] for k in probabilities.argmax(axis=1)]
            columns["trait.prob"] = probabilities.max(axis=1)
            columns |= {"trait.set": [states] * len(probabilities), "trait.set.prob": probabilities}
        if ancestors := self.sampled_ancestors:
            inner = [None] * (len(tree.names) - 1)
            columns["ancestor.prob"] = [*map(ancestors.get, tree.names), *inner]
        tips = len(tree.names)  # FigTree would ask what inner labels are, and cannot read marks
        columns["label"] = [None] * tips + [_for_figtree(x) or None for x in tree.labels[tips:]]
        if self.topologies:
            del columns["label"]
            columns["posterior"] = [None] * tips + [*tree.support[tips:], 1.0]
        tree = Tree(tree.names, tree.parents, tree.lengths, rooted=True).with_annotations(columns)
        write_tree(tree, destination, format="nexus", overwrite=overwrite)

    def _topology_lines(self) -> list[str]:
        record, lines = self._record, []
        if topologies := self.topologies:
            return [self._what_was_sampled(), *topologies._lines()]
        if record.rerooted:
            lines.append("The root was placed by root-to-tip regression.")
        if added := len(record.tree.parents) - len(record.initial.fitted.parents):
            lines.append(f"Polytomies were resolved into ladders, with {added} more nodes.")
        return lines

    def _what_was_sampled(self) -> str:
        if (count := self._record.n_sampled) is None:
            return "The topology and its root were sampled."
        root = "The root was sampled" if self._record.rerooted else "The root was given"
        inner = max(len(self._record.tree.names) - 3, 0)
        return (
            f"{root}. Of {inner} inner branches, {inner - count} were kept, and {count} that the "
            "data do not support were sampled."
        )

    def __str__(self) -> str:
        record, draws = self._record, self.posterior.draws
        if not draws:
            return repr(self)
        title = (
            f"{len(record.tree.names)} tips, {record.clock} clock, {record.tree_prior} tree prior"
        )
        lines = [f"{title}, no data" if record.prior_only else title]
        if record.earliest or self.present:
            lines.append(f"The tips' dates run from {record.earliest:.7g} to {self.present:.7g}.")
        lines += self._topology_lines()
        if line := self.regression:
            lines.append(
                f"Root to tip: rate {line['rate']:.3g}, R-squared {line['r_squared']:.2f}, "
                f"p = {line['p_value']:.3f} against shuffled dates."
            )
        tips = {f"date({name})" for name in record.tree.names}
        hidden = tips if len(tips & set(draws)) > _MOST_SHOWN else set()
        hidden |= {x for x in draws if draws[x][0, 0].size > _MOST_SHOWN} - {"trait_coefficients"}
        shown = [x for x in self._sites if x not in hidden]
        return "\n".join([*lines, "", self.posterior._table(shown)])

    def __repr__(self) -> str:
        return f"Dating({len(self._record.tree.names)} tips, {self.posterior._size})"


def _for_figtree(label: str) -> str:
    """The label without the characters that FigTree cannot read."""
    return re.sub(r'["\[\]{},]', "_", label)
