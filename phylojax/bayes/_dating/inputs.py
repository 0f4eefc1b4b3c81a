"""What `date` is given, checked: the sequences, the tree with its times and marks, and a trait."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from phylojax._data.partitioned_data import Data, Parts
from phylojax._data.partitions import Partitions
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.lowering import follows_marks, is_per_site
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, one_of, warn
from phylojax.bayes._priors.calibrations import Calibration, as_list, has_greatest_age
from phylojax.bayes._priors.clocks import AbstractClock
from phylojax.bayes._priors.timetree import POLYTOMIES, TimeTree
from phylojax.bayes._priors.tip_dates import Dates, Spans, have_spread, spans_of

_ANCESTOR = re.compile(r"(?:mrca|ancestor)\((.+)\)", re.IGNORECASE)


class Sequences(NamedTuple):
    """The sequence data, their model, and where their likelihood is computed."""

    data: Data
    partitions: Partitions | None
    parts: Parts
    model: Model | Partitioned
    engine: str
    mesh: Mesh | None

    def likelihood(self, tree: Tree) -> Likelihood:
        per_site = is_per_site(self.model)
        return Likelihood(self.parts, tree, per_site=per_site, engine=self.engine, mesh=self.mesh)


class TopologyRule(NamedTuple):
    """The branches that the user wants sampled, and what, if anything, fixes them all the same."""

    sampled: Literal["all", "unsupported", "none"]
    obstacle: str | None

    @property
    def has_tree_moves(self) -> bool:
        return self.sampled != "none" and not self.obstacle


class GivenTree(NamedTuple):
    """The user's tree, with all that the user says of its times and its topology."""

    tree: Tree
    spans: Spans
    calibrations: list[Calibration]
    clades: list[int]  # the monophyletic groups, as bit sets of tips
    reroot: bool
    rule: TopologyRule

    def timetree(self, rooted: Tree, polytomies: str, clock_rate: float | None = None) -> TimeTree:
        dates = dict(zip(self.tree.names, map(tuple, self.spans), strict=True))
        return TimeTree(
            rooted, dates, self.calibrations, polytomies=polytomies, clock_rate=clock_rate
        )


def topology_rule(
    has_tree: bool,
    sample: bool | None,
    polytomies: str,
    method: str,
    sequences: Sequences,
    has_ancestors: bool,
) -> TopologyRule:
    one_of(polytomies, POLYTOMIES, "rule for polytomies")
    one_of(method, ("nuts", "svi"), "method")
    varies = follows_marks(sequences.model) or is_per_site(sequences.model)
    obstacles = {
        "SVI": method == "svi",
        "a mesh": sequences.mesh is not None,
        "kept polytomies": polytomies == "keep",
        "a model that differs among branches or sites": varies,
        "32-bit floats": jax.dtypes.canonicalize_dtype(float) != np.float64,
    }
    obstacle = next((name for name, applies in obstacles.items() if applies), None)
    if obstacle and has_ancestors:
        raise InputError(f"Sampled ancestors need the moves of a tree, so leave out {obstacle}.")
    if sample is not None and not sample:
        if not has_tree:
            raise InputError("To hold the topology, give a tree, such as that of search.")
        return TopologyRule("none", obstacle)
    if sample or not has_tree:
        if obstacle:
            raise InputError(f"To sample the topology, leave out {obstacle}.")
        return TopologyRule("all", None)
    return TopologyRule("none" if polytomies == "keep" else "unsupported", obstacle)


def known_times(
    dates: Dates | None,
    calibrations: Iterable[Calibration],
    tree: Tree,
    needs_time_scale: bool,
    models_sampling: bool,
) -> tuple[Spans, list[Calibration]]:
    """The dates and calibrations. As in LSD2, a date for an inner node is a calibration."""
    calibrations = as_list(calibrations)
    if dates is not None and hasattr(dates, "items"):
        dates = dict(dates.items())
        clades = {x: clade for x in dates if (clade := clade_of(x, tree.names, tree.labels))}
        calibrations += [
            Calibration(clades[x], date=dates[x]) for x in clades if dates[x] is not None
        ]
        if clades:
            dates = {name: date for name, date in dates.items() if name not in clades} or None
    spans = spans_of(dates, tree.names)
    if needs_time_scale and not have_spread(spans):
        _check_time_scale(dates, calibrations)
    if models_sampling:  # before the first sample, there may be no sampling
        spans[:, 0] = np.maximum(spans[:, 0], spans[np.isfinite(spans)].min())
    return spans, calibrations


def clade_of(name: Any, tips: Sequence[str], labels: Sequence[str]) -> list[str]:
    """The clade that a row of dates names, as `Calibration` takes it; empty if it names none."""
    if not isinstance(name, str) or not name or name in tips:
        return []
    if match := _ANCESTOR.fullmatch(name):
        return [tip.strip() for tip in match[1].split(",")]
    return [name] if name in labels and not re.fullmatch(r"[\d./]+", name) else []


def _check_time_scale(dates: Dates | None, calibrations: list[Calibration]) -> None:
    """Check that the calibrations set the time scale, since neither dates nor a rate do."""
    if not calibrations:
        raise InputError(
            f"The tips have {'no dates' if dates is None else 'no spread in their dates'}, so rate "
            "and time cannot be told apart. Give dates that differ, a calibration, or a known "
            "clock_rate (--clock-rate in a shell)."
        )
    if not any(map(has_greatest_age, calibrations)):
        warn("No calibration gives a greatest age, so the time scale rests on the priors alone.")


def check_marks(
    tree: Tree, clock: AbstractClock, model: Model | Partitioned, is_rerooted: bool
) -> None:
    marks = tree.marks
    if not clock.uses_marks:
        if marks.any() and not follows_marks(model):
            warn("The tree's marks have no effect. For a rate on each, choose the local clock.")
    elif unused := set(range(marks.max())) - set(marks.tolist()):
        raise InputError(f"A local clock needs marks from 0 on, but no branch has {min(unused)}.")
    elif is_rerooted and marks[tree.parents == len(tree.parents)].any():
        warn("The best root lies among the marked branches, so they are no clade. Root the tree.")
