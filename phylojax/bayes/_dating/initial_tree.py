"""A first look at the data, by maximum likelihood: the root, the clock, and what is amiss."""

import hashlib
import json
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from phylojax._data.parts import Data, as_parts
from phylojax._fit.result import FitResult
from phylojax._search.search import INTERRUPTED, search
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, listing, warn
from phylojax.bayes._dating import root_to_tip
from phylojax.bayes._inference import storage
from phylojax.bayes._inference.driver import OR_ELSE
from phylojax.bayes._inference.posterior import Posterior
from phylojax.bayes._priors.tip_dates import Spans, middles
from phylojax.bayes._sequences import sequence_model

_SHUFFLES = 199
_LEVEL, _CLEAR = 0.05, 0.02
_BETTER = 0.75  # of the squared error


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
    test_branches: Callable[[Tree, FitResult], list[int]] | None,
    tree: Tree,
    spans: Spans,
    reroot: bool,
    earlier: Posterior | None,
) -> dict[str, Any]:
    """As notes for the run. One that is resumed keeps its own, which rounding could change.

    `test_branches` gives the branches of a fit's rooted tree that the data support.
    """
    shape = [tree.names, np.asarray(tree.parents).tolist(), tree.marks.tolist(), reroot]
    given = hashlib.sha256(json.dumps(shape).encode()).hexdigest()
    if earlier is not None:
        if earlier._notes.get("given") != given:
            raise InputError(f"The earlier run has another tree. {OR_ELSE}")
        if test_branches is not None and "supported" not in earlier._notes:
            raise InputError(f"The earlier run did not sample unsupported branches. {OR_ELSE}")
        return dict(earlier._notes)
    # The tree's own lengths may be absent, or be times. A rough fit is enough.
    with warnings.catch_warnings(action="ignore"):
        fit = fit_to(tree, tolerance=0.05, max_iterations=300, progress=False)
    fitted, line = _rooted(fit.tree, spans, reroot)
    notes: dict[str, Any] = {"given": given, "fitted": storage.tree_to_json(fitted)}
    notes |= {"regression": line, "backwards": _runs_backwards(fit.tree, spans, reroot)}
    if test_branches is not None:
        notes["supported"] = test_branches(fitted, fit)
    return notes


def _rooted(tree: Tree, spans: Spans, reroot: bool) -> tuple[Tree, dict[str, Any] | None]:
    """With the figures of the root-to-tip regression, if the dates allow one."""
    dates = middles(spans)
    known = np.isfinite(dates)
    if not root_to_tip.can_regress(spans):
        dates, known = np.zeros(len(dates)), np.ones(len(dates), bool)
        place = root_to_tip.best_rooted if reroot else root_to_tip.balanced
        return place(tree, dates, known), None
    tree, signal = _signal(tree, spans, reroot)
    line = root_to_tip.regress(tree, spans, reroot)
    return line.tree, {
        "rate": line.rate,
        "root_date": line.root_date,
        "r_squared": line.r_squared,
        "p_value": signal.p_value,
        "outliers": list(line.outliers),
    }


def _signal(tree: Tree, spans: Spans, reroot: bool) -> tuple[Tree, root_to_tip.TemporalSignal]:
    dates = middles(spans)
    tree = tree if reroot else root_to_tip.balanced(tree, dates, np.isfinite(dates))
    return tree, root_to_tip.randomise(tree, spans, reroot, _SHUFFLES, seed=0)


def _runs_backwards(tree: Tree, spans: Spans, reroot: bool) -> bool:
    """Whether the dates, read as ages, show a clear clock, and fit it much better than as given.

    The slope alone would not tell, since some root of most trees gives a rising line.
    """
    if not root_to_tip.can_regress(spans):
        return False
    given, turned = (_signal(tree, x, reroot)[1] for x in (spans, -spans[:, ::-1]))
    errors = [1 - max(x.correlation, 0) ** 2 for x in (given, turned)]
    return turned.p_value <= _CLEAR and errors[1] < _BETTER * errors[0]


def check_direction(notes: dict[str, Any]) -> None:
    if notes.get("backwards"):
        raise InputError(
            "The later a tip's date, the nearer it is to the root, so the dates seem to run "
            "backwards. If they are ages before the present, give --ages, or in Python read them "
            "with ages=True. If they are right as they are, give --trust-dates (trust_dates=True)."
        )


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
