"""Maximum likelihood over topologies."""

import dataclasses
import functools
import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from phylojax._data.partitioned_data import Data, as_parts
from phylojax._data.partitions import Partitions
from phylojax._fit.result import FitResult
from phylojax._io import checkpoints
from phylojax._models.strings.choice import ModelChoice
from phylojax._search import iterated_search
from phylojax._search.problem import SearchProblem, search_problem
from phylojax._trees.tree import Tree, parse_newick
from phylojax._util import progress as bars
from phylojax._util.errors import InputError, checked_seed, warn
from phylojax._util.threads import limited

INTERRUPTED = "The search was interrupted. This is the best tree so far."
_MOST_EFFORT = 1e9


def search(
    alignment: Data,
    model: ModelChoice = None,
    *,
    start: Tree | None = None,
    constraint: Tree | None = None,
    partitions: Partitions | None = None,
    branch_lengths: str | None = None,
    shared: Iterable[str] = (),
    criterion: str = "BIC",
    effort: float = 1.0,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
    checkpoint: checkpoints.FileName | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> FitResult:
    """Find the most likely tree, with its branch lengths and the model's free parameters.

    Ctrl-C ends it with a warning, and with the best tree so far as a result that has not converged.

    Args:
        alignment: The sequences. A dict of alignments gives each partition its own data.
        model: A model, a model string such as `"GTR+G4"`, or a dict of those by partition. By
            default, the usual model for the alphabet. `"auto"` chooses one on the starting tree.
        start: The first starting tree. By default, the BIONJ tree, or above 500 taxa a parsimony
            tree.
        constraint: A tree whose splits the result must have. It may lack taxa, which are then free,
            and have polytomies.
        partitions: The partitions of the alignment, as `read_partitions` returns them.
        branch_lengths: How partitions share branch lengths: `"proportional"` (the default; one set,
            and a rate for each partition), `"shared"` or `"separate"`.
        shared: The names of the parameters that have one value in all partitions.
        criterion: The information criterion that chooses the model `"auto"`: `"BIC"`, `"AIC"` or
            `"AICc"`.
        effort: Scales the number of starting trees and perturbations. At 0, the search climbs once
            from the starting tree.
        seed: The seed of the random numbers. The same seed gives the same result.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        threads: The most cores to use; by default, all. The result does not depend on it.
        checkpoint: A file that holds the progress. If it exists, the search goes on from it.
        overwrite: Start again even if the checkpoint exists.
        progress: Whether to show a progress bar. By default it shows on a terminal or in a
            notebook.
    """
    if isinstance(model, Tree):
        raise InputError("search takes a model second. Give a tree to begin from as `start`.")
    effort, seed = checked_effort(effort), checked_seed(seed)
    with checkpoints.opened(checkpoint, overwrite), limited(threads):
        problem = search_problem(
            as_parts(alignment, partitions),
            start,
            model,
            constraint=constraint,
            branch_lengths=branch_lengths,
            shared=shared,
            criterion=criterion,
            engine=engine,
            progress=progress,
        )
        result = _best_fit(problem, start, effort, seed, progress)
    if not result.converged:
        warn(result.message, RuntimeWarning)
    return _numbered_as_written(result)


def _best_fit(
    problem: SearchProblem, start: Tree | None, effort: float, seed: int, progress: bool | None
) -> FitResult:
    shape, run = start and [start.names, np.asarray(start.parents).tolist()], None
    try:
        with checkpoints.task("search") as task, bars.counter(progress, "Searching") as bar:
            task.check(lambda: problem.fingerprint("search", shape, seed, effort))
            if (
                state := task.restore(
                    functools.partial(iterated_search.SearchState.decode, problem)
                )
            ) is None:
                state = iterated_search.begin(problem, problem.start)
                task.record(state.encode)
            report = functools.partial(_show, bar)
            run = iterated_search.IteratedSearch(problem, state, effort, [seed], report)
            for state in run.run():
                task.record(state.encode)
                left = max(run.starts - state.steps, 0) + run.patience - state.failures
                bar.total = state.steps + max(left, 0)
                report((state.position or state.best).log_likelihood, state.steps - bar.n)
            return run.finish()
    except KeyboardInterrupt:
        checkpoints.save()  # first, since a cluster may not wait for the fit that follows
        best = run.so_far() if run else iterated_search.barely_fitted(problem)
        return dataclasses.replace(best, converged=False, message=INTERRUPTED)


def _show(bar: Any, log_likelihood: float, steps: int = 0) -> None:
    bar.set_postfix_str(f"log-likelihood {log_likelihood:.3f}", refresh=False)
    bar.update(steps)


def _numbered_as_written(result: FitResult) -> FitResult:
    """Number the nodes as the Newick text reads back, so that `lengths` fit both trees."""
    tree = result.tree
    tips = [str(tip) for tip in range(len(tree.names))]
    numbers_as_lengths = Tree(tips, tree.parents, np.arange(len(tree.parents), dtype=float))
    read = parse_newick(numbers_as_lengths.newick())
    order, names = np.asarray(read.lengths).astype(int), [tree.names[int(x)] for x in read.names]

    def renumbered(other: Tree) -> Tree:
        return Tree(names, read.parents, np.asarray(other.lengths)[order], rooted=other.rooted)

    trees = result.trees and {part: renumbered(other) for part, other in result.trees.items()}
    return dataclasses.replace(result, tree=renumbered(tree), trees=trees)


def checked_effort(effort: float) -> float:
    if not isinstance(effort, numbers.Real) or not 0 <= float(effort) <= _MOST_EFFORT:
        raise InputError(
            f"The effort must be a number from 0 to {_MOST_EFFORT:g}, not {effort!r:.60}."
        )
    return float(effort)
