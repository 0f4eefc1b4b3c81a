"""A first look at the data, by maximum likelihood: the root, the clock, and what is amiss."""

import hashlib
import json
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from phylojax._analysis.result import FitResult
from phylojax._analysis.searching.search import INTERRUPTED, search
from phylojax._data.parts import Data, as_parts
from phylojax._errors import InputError, listing, warn
from phylojax._trees.tree import Tree
from phylojax.bayes import _regression as regression
from phylojax.bayes import _storage as storage
from phylojax.bayes._dates import Spans, middles
from phylojax.bayes._posterior import Posterior
from phylojax.bayes._sequences import sequence_model

_SHUFFLES = 199
_LEVEL = 0.05


def first_tree(
    data: Data,
    model: Any,
    partitions: Any,
    shared: Iterable[str],
    engine: str,
    progress: bool | None,
) -> Tree:
    """Where the sampling of topologies starts: at the top of one climb."""
    whole = sequence_model(model, as_parts(data, partitions), shared)
    found = search(data, whole, partitions=partitions, effort=0, engine=engine, progress=progress)
    if found.message == INTERRUPTED:
        raise KeyboardInterrupt
    return found.tree


def survey(
    fit_to: Callable[..., FitResult],
    tree: Tree,
    spans: Spans,
    reroot: bool,
    earlier: Posterior | None,
) -> dict[str, Any]:
    """As notes for the run. One that is resumed keeps its own, which rounding could change."""
    shape = [tree.names, np.asarray(tree.parents).tolist(), tree.marks.tolist(), reroot]
    given = hashlib.sha256(json.dumps(shape).encode()).hexdigest()
    if earlier is not None:
        if earlier._notes.get("given") != given:
            raise InputError("The earlier run has another tree. Go on with that, or start anew.")
        return dict(earlier._notes)
    # The tree's own lengths may be absent, or be times. A rough fit is enough.
    with warnings.catch_warnings(action="ignore"):
        fitted = fit_to(tree, tolerance=0.05, max_iterations=300, progress=False).tree
    fitted, line = _rooted(fitted, spans, reroot)
    return {"given": given, "fitted": storage.tree_to_json(fitted), "regression": line}


def _rooted(tree: Tree, spans: Spans, reroot: bool) -> tuple[Tree, dict[str, Any] | None]:
    """With the figures of the root-to-tip regression, if the dates allow one."""
    dates = middles(spans)
    known = np.isfinite(dates)
    if not regression.can_regress(spans):
        dates, known = np.zeros(len(dates)), np.ones(len(dates), bool)
        place = regression.best_rooted if reroot else regression.balanced
        return place(tree, dates, known), None
    tree = tree if reroot else regression.balanced(tree, dates, known)
    line = regression.regress(tree, spans, reroot)
    return line.tree, {
        "rate": line.rate,
        "root_date": line.root_date,
        "r_squared": line.r_squared,
        "p_value": regression.randomise(tree, spans, reroot, _SHUFFLES, seed=0).p_value,
        "outliers": list(line.outliers),
    }


def warn_of(line: dict[str, Any] | None, rests_on_dates: bool) -> None:
    if line and line["outliers"]:
        warn(
            f"These tips lie far off the root-to-tip line: {listing(line['outliers'])}. Check "
            "their dates and sequences."
        )
    if line and rests_on_dates and line["p_value"] > _LEVEL:
        warn(
            f"The dates show little temporal signal: shuffled ones fit as well in "
            f"{line['p_value']:.0%} of tries. The rate and the dates may reflect only the priors."
        )
