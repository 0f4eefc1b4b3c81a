"""The result of `date`."""

import dataclasses
import functools
import re
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from phylojax._io.trees import write_tree
from phylojax._trees.tree import Tree
from phylojax._util import files
from phylojax._util.errors import InputError, expect
from phylojax.bayes._dating import summary
from phylojax.bayes._inference import storage
from phylojax.bayes._inference.diagnostics import shortest_interval
from phylojax.bayes._inference.posterior import AbstractResult, Estimate, Posterior
from phylojax.bayes._topology.result import TreePosterior

_BY_NODE = "heights", "branch_rates", "clock_deviates", "population_deviates"
_MOST_SHOWN = 8  # numbers of one site
_POINTS = 50


class History(NamedTuple):
    """A quantity through time, from the latest tip back. At a step, a date appears twice.

    Attributes:
        name: `"population_size"` or `"reproduction_number"`.
        dates: Where it is given.
        median: Its posterior median there.
        low: The lower end of the shortest 95% interval, on a log scale.
        high: The upper end.
    """

    name: str
    dates: Float[np.ndarray, " point"]
    median: Float[np.ndarray, " point"]
    low: Float[np.ndarray, " point"]
    high: Float[np.ndarray, " point"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Dating(AbstractResult):
    """A time tree and its parameters.

    Attributes:
        posterior: All the draws and their diagnostics. Its `heights` are by node of `tree`, unless
            the topology was sampled.
    """

    posterior: Posterior

    def __post_init__(self) -> None:
        expect(self.posterior, Posterior, "date")
        if "tree" not in self._notes:
            raise InputError("This run was not made by date. Open it with Posterior.load.")

    @property
    def _notes(self) -> dict[str, Any]:
        return self.posterior._notes

    @functools.cached_property
    def _summary(self) -> summary.Summary:
        return summary.of(self.posterior, storage.tree_from_json(self._notes["tree"]))

    @functools.cached_property
    def _by_node(self) -> dict[str, Estimate]:
        """The heights, and the branches' rates if they have their own."""
        names = ["heights", *{"branch_rates"} & set(self.posterior.draws)]
        return {name: self._summary.estimate(self.posterior, name) for name in names}

    @property
    def topologies(self) -> TreePosterior | None:
        """The sampled trees and their clades. If the topology was fixed, None."""
        return TreePosterior(self.posterior) if self.posterior.method == "mcmc" else None

    @property
    def tree(self) -> Tree:
        """The rooted tree at its mean heights, with lengths in units of time.

        Of sampled topologies it is the one of maximum clade credibility, and a node stands for
        the common ancestor of its tips.
        """
        tree, heights = self._summary.tree, self._by_node["heights"].mean
        return tree.with_lengths(np.maximum(heights[tree.parents] - heights[:-1], 0))

    @property
    def present(self) -> float:
        """The date of height 0."""
        return self._notes["present"]

    @property
    def dates(self) -> Estimate:
        """The date of each node of `tree`."""
        own, present = self._by_node["heights"], self.present
        return own._replace(mean=present - own.mean, low=present - own.high, high=present - own.low)

    @property
    def root_date(self) -> Estimate:
        """That of the common ancestor of all tips."""
        return self.posterior["root_date"]

    @property
    def clock_rate(self) -> Estimate:
        """In substitutions per site and unit of time."""
        return self.posterior["clock_rate"]

    @property
    def regression(self) -> dict[str, Any] | None:
        """Root to tip: `rate`, `root_date`, `r_squared`, `outliers`, and the dates' `p_value`."""
        return self._notes["regression"]

    @property
    def trait(self) -> dict[str, Float[np.ndarray, " node"]] | None:
        """For each state of the trait, its probability at each node of `tree`."""
        if not (found := self._notes["trait"]):
            return None
        return dict(zip(found["states"], np.transpose(found["probabilities"]), strict=True))

    @property
    def history(self) -> History | None:
        """The population size, or the reproduction number. Under a Yule prior there is neither."""
        kind, root = self._notes["tree_prior"], self.posterior["root_height"].mean
        if kind == "yule":
            return None
        name = "reproduction_number" if kind.startswith("birth") else "population_size"
        draws = self.posterior.draws
        values = np.concatenate(draws["population_sizes" if kind == "skygrid" else name])
        logs = np.log(values).reshape(len(values), -1)
        if kind == "exponential":
            heights = np.linspace(0, root, _POINTS)
            logs = logs - np.outer(draws["growth_rate"].ravel(), heights)
        else:
            edges = [0, *self._notes["changes"]]
            heights = np.repeat([*edges, max(root, edges[-1] + np.mean(edges[1:2] or 0))], 2)[1:-1]
            logs = np.repeat(logs, 2, axis=1)
        found = np.median(logs, axis=0), *shortest_interval(logs, 0.95)
        return History(name, self.present - heights, *np.exp(found))

    @property
    def _sites(self) -> list[str]:
        return [name for name in self.posterior if name not in _BY_NODE]

    def _columns(self) -> dict[str, Any]:
        nodes, dates = self.tree._columns(), self.dates
        columns = {name: nodes[name] for name in ("node", "label", "parent", "length")}
        columns |= {"height": self._by_node["heights"].mean, "date": dates.mean}
        columns |= {"date_low": dates.low, "date_high": dates.high}
        if "branch_rates" in self.posterior.draws:
            columns["rate"] = np.append(self._by_node["branch_rates"].mean, np.nan)
        return columns | {f"trait.{state}": x for state, x in (self.trait or {}).items()}

    def write_log(self, destination: files.Destination, *, overwrite: bool = False) -> None:
        """Write a table for Tracer, with all but the numbers of single nodes and branches."""
        self.posterior.write_log(destination, self._sites, overwrite=overwrite)

    def write_nexus(self, destination: files.Destination, *, overwrite: bool = False) -> None:
        """Write the tree for FigTree, with heights, dates, rates, 95% intervals and the trait."""
        tree, columns = self.tree, dict[str, Any]()
        estimates = {"height": self._by_node["heights"], "date": self.dates}
        if "branch_rates" in self.posterior.draws:
            estimates["rate"] = self._by_node["branch_rates"]
        for name, own in estimates.items():
            columns |= {name: own.mean, f"{name}_95%_HPD": np.stack([own.low, own.high], axis=1)}
        if trait := self.trait:
            states = [_plain(state) for state in trait]
            chances = np.transpose(list(trait.values()))
            columns["trait"] = [states[k] for k in chances.argmax(axis=1)]
            columns["trait.prob"] = chances.max(axis=1)
            columns |= {"trait.set": [states] * len(chances), "trait.set.prob": chances}
        tips = len(tree.names)  # FigTree would ask what inner labels are, and cannot read marks
        columns["label"] = [None] * tips + [_plain(x) or None for x in tree.labels[tips:]]
        if self.topologies:
            del columns["label"]
            columns["posterior"] = [None] * tips + [*tree.support[tips:], 1.0]
        tree = Tree(tree.names, tree.parents, tree.lengths, rooted=True).with_annotations(columns)
        write_tree(tree, destination, format="nexus", overwrite=overwrite)

    def _what_was_sampled(self) -> str:
        if (count := self._notes.get("open")) is None:
            return "The topology and its root were sampled."
        root = "The root was sampled" if self._notes["rerooted"] else "The root was given"
        inner = max(len(self._notes["tree"]["names"]) - 3, 0)
        return (
            f"{root}. Of {inner} inner branches, {inner - count} were kept, and {count} that the "
            "data do not support were sampled."
        )

    def __str__(self) -> str:
        notes, draws = self._notes, self.posterior.draws
        if not draws:
            return repr(self)
        kinds = f"{notes['clock']} clock, {notes['tree_prior']} tree prior"
        lines = [f"{len(notes['tree']['names'])} tips, {kinds}{', no data' * notes['prior_only']}"]
        if notes["earliest"] or self.present:
            lines.append(f"The tips' dates run from {notes['earliest']:.7g} to {self.present:.7g}.")
        if topologies := self.topologies:
            lines += [self._what_was_sampled(), *topologies._lines()]
        elif notes["rerooted"]:
            lines.append("The root was placed by root-to-tip regression.")
        added = len(notes["tree"]["parents"]) - len(notes["fitted"]["parents"])
        if added and not topologies:
            lines.append(f"Polytomies were resolved into ladders, with {added} more nodes.")
        if line := self.regression:
            lines.append(
                f"Root to tip: rate {line['rate']:.3g}, R-squared {line['r_squared']:.2f}, "
                f"p = {line['p_value']:.3f} against shuffled dates."
            )
        tips = {f"date({name})" for name in notes["tree"]["names"]}
        hidden = tips if len(tips & set(draws)) > _MOST_SHOWN else set()
        shown = [x for x in self._sites if x not in hidden and draws[x][0, 0].size <= _MOST_SHOWN]
        return "\n".join([*lines, "", self.posterior._table(shown)])

    def __repr__(self) -> str:
        return f"Dating({len(self._notes['tree']['names'])} tips, {self.posterior._size})"


def _plain(label: str) -> str:
    """FigTree has no escapes for these signs."""
    return re.sub(r'["\[\]{},]', "_", label)
