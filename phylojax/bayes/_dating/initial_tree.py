"""The initial tree of a dating run: fitted by maximum likelihood, rooted, tested for a clock."""

import functools
import hashlib
import json
import warnings
from collections.abc import Iterable

import numpy as np

from phylojax._data.partitioned_data import Data, as_parts
from phylojax._data.partitions import Partitions
from phylojax._fit.first_tree import first_tree
from phylojax._fit.fit import fit
from phylojax._fit.result import FitResult
from phylojax._likelihood.histories import Variation, are_close
from phylojax._likelihood.partition_data import columns_on
from phylojax._models.lowering import without_epochs
from phylojax._models.strings.choice import ModelChoice
from phylojax._search.problem import search_problem
from phylojax._search.search import INTERRUPTED, search
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, listing, warn
from phylojax.bayes._dating import clades, root_to_tip
from phylojax.bayes._dating.inputs import GivenTree, Sequences, TopologyRule
from phylojax.bayes._dating.result import DatingRecord, InitialTree, Regression
from phylojax.bayes._inference.driver import OR_ELSE
from phylojax.bayes._inference.posterior import Posterior
from phylojax.bayes._priors.tip_dates import Spans, middles
from phylojax.bayes._sequence_model import sequence_model

_MOST_CLIMBED = 500  # close sequences; the sampler mends a larger tree sooner than a search
_SHUFFLES = 199
_SIGNAL_P_VALUE = 0.05
# Dates run backwards if, read as ages, they reach this p-value and this share of the squared error.
_BACKWARDS_P_VALUE, _BACKWARDS_ERROR = 0.02, 0.75


def by_search(
    data: Data,
    model: ModelChoice,
    partitions: Partitions | None,
    shared: Iterable[str],
    engine: str,
    progress: bool | None,
) -> Tree:
    """A topology for a run that was given none, by hill climbing or by parsimony alone."""
    parts = as_parts(data, partitions)
    chosen = without_epochs(sequence_model(model, parts, shared))
    if len(parts.alignments[0].names) > _MOST_CLIMBED:
        tree = first_tree(parts, progress)
        if are_close(
            [Variation(x.symbols, weights, x.table) for x, weights in columns_on(parts, tree)]
        ):
            return tree
    result = search(data, chosen, partitions=partitions, effort=0, engine=engine, progress=progress)
    if result.message == INTERRUPTED:
        raise KeyboardInterrupt
    return result.tree


def fitted_or_resumed(
    given: GivenTree, sequences: Sequences, earlier: Posterior | None
) -> InitialTree:
    """The initial tree. A resumed run keeps the stored one, since a new fit may round otherwise."""
    tree, spans, reroot, rule = given.tree, given.spans, given.reroot, given.rule
    shape = [tree.names, np.asarray(tree.parents).tolist(), tree.marks.tolist(), reroot]
    checksum = hashlib.sha256(json.dumps(shape).encode()).hexdigest()
    tests_branches = rule.sampled == "unsupported"
    if earlier is not None:
        record = DatingRecord.of(earlier)
        if record is None or record.initial.checksum != checksum:
            raise InputError(f"The earlier run has another tree. {OR_ELSE}")
        if tests_branches and record.initial.supported is None:
            raise InputError(f"The earlier run did not sample unsupported branches. {OR_ELSE}")
        return record.initial
    # The tree's own lengths may be absent, or be times. A rough fit is enough.
    with warnings.catch_warnings(action="ignore"):
        result = fit(
            sequences.data,
            tree,
            without_epochs(sequences.model),
            partitions=sequences.partitions,
            engine=sequences.engine,
            mesh=sequences.mesh,
            tolerance=0.05,
            max_iterations=300,
            progress=False,
        )
    rooted, regression = _rooted(result.tree, spans, reroot)
    supported = _supported(rooted, result, sequences, rule) if tests_branches else None
    backwards = _runs_backwards(result.tree, spans, reroot)
    return InitialTree(checksum, rooted, regression, backwards, supported)


def _supported(
    rooted: Tree, result: FitResult, sequences: Sequences, rule: TopologyRule
) -> list[int]:
    score = functools.partial(sequences.likelihood(rooted), result.model)
    branches = clades.supported_branches(rooted, score)
    if rule.obstacle or not branches:
        return branches
    with warnings.catch_warnings(action="ignore"):
        problem = search_problem(
            sequences.parts, result.tree, result.model, engine=sequences.engine
        )
    return clades.without_rivals(rooted, branches, problem, result)


def _rooted(tree: Tree, spans: Spans, reroot: bool) -> tuple[Tree, Regression | None]:
    """The rooted tree, and its root-to-tip regression if the dates allow one."""
    dates = middles(spans)
    known = np.isfinite(dates)
    if not root_to_tip.can_regress(spans):
        dates, known = np.zeros(len(dates)), np.ones(len(dates), bool)
        place = root_to_tip.best_rooted if reroot else root_to_tip.with_root_slid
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
    tree = tree if reroot else root_to_tip.with_root_slid(tree, dates, np.isfinite(dates))
    return tree, root_to_tip.randomise(tree, spans, reroot, _SHUFFLES, seed=0)


def _runs_backwards(tree: Tree, spans: Spans, reroot: bool) -> bool:
    """Whether the dates, read as ages, show a clear clock, and fit it much better than as given.

    The slope alone would not tell, since some root of most trees gives a rising line.
    """
    if not root_to_tip.can_regress(spans):
        return False
    given, turned = (_signal(tree, x, reroot)[1] for x in (spans, -spans[:, ::-1]))
    errors = [1 - max(x.correlation, 0) ** 2 for x in (given, turned)]
    return turned.p_value <= _BACKWARDS_P_VALUE and errors[1] < _BACKWARDS_ERROR * errors[0]


def check_dates(initial: InitialTree, trust_dates: bool, rests_on_dates: bool) -> None:
    """Refuse dates that run backwards, and warn of outliers and of a weak temporal signal."""
    if initial.backwards and not trust_dates:
        raise InputError(
            "The later a tip's date, the nearer it is to the root, so the dates seem to run "
            "backwards. If they are ages before the present, give --ages, or in Python read them "
            "with ages=True. If they are right as they are, give --trust-dates (trust_dates=True)."
        )
    line = initial.regression
    if line and line["outliers"]:
        warn(
            f"These tips lie far off the root-to-tip line: {listing(line['outliers'])}. Check "
            "their dates and sequences."
        )
    if line and rests_on_dates and line["p_value"] > _SIGNAL_P_VALUE:
        warn(
            f"The dates show little temporal signal: shuffled ones fit as well in "
            f"{line['p_value']:.0%} of tries. The rate and the dates may reflect only the priors."
        )
