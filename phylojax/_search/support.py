"""How far the data support each branch of a tree."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float

from phylojax._data.partitioned_data import Data, as_parts
from phylojax._data.partitions import Partitions
from phylojax._fit.result import FitResult
from phylojax._io import archive, checkpoints
from phylojax._likelihood import partition_data
from phylojax._models.lowering import is_reversible
from phylojax._models.strings.choice import ModelChoice
from phylojax._search import iterated_search, moves
from phylojax._search.hill_climbing import HillClimber
from phylojax._search.problem import FINE, SearchProblem, resolved, search_problem
from phylojax._search.search import checked_effort
from phylojax._trees import splits
from phylojax._trees.tree import Tree
from phylojax._util import cluster
from phylojax._util import progress as bars
from phylojax._util.errors import LIMITS, checked_seed, expect, whole_number
from phylojax._util.tables import Tabular
from phylojax._util.threads import limited
from phylojax._util.workers import JobSize

_ROUNDS = 2  # over the five branches around an interchange
_MARGIN = 0.05  # in log units, by which a branch must win, so that one of length 0 never does


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Support(Tabular):
    """The support of a tree's branches.

    Attributes:
        tree: The given tree, with the values as the labels of its inner nodes.
        values: The support of each branch, in per cent. It is NaN for the branch to a tip.
        trees: The tree of each bootstrap replicate. Other kinds of support have none.
    """

    tree: Tree
    values: Float[np.ndarray, " branch"]
    trees: tuple[Tree, ...] = ()

    def _columns(self) -> dict[str, Any]:
        inner = np.arange(len(self.tree.names), len(self.values))
        lengths = np.asarray(self.tree.lengths)
        return {"node": inner, "length": lengths[inner], "support": self.values[inner]}

    def __repr__(self) -> str:
        inner = self.values[~np.isnan(self.values)]
        span = f", from {inner.min():.3g} to {inner.max():.3g}%" if len(inner) else ""
        return f"Support({len(inner)} inner branches{span})"


def bootstrap(
    alignment: Data,
    tree: Tree,
    model: ModelChoice = None,
    *,
    replicates: int = 100,
    constraint: Tree | None = None,
    partitions: Partitions | None = None,
    branch_lengths: str | None = None,
    shared: Iterable[str] = (),
    effort: float = 0.0,
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
    distributed: bool = False,
    checkpoint: checkpoints.FileName | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> Support:
    """How often a search finds each branch when the sites are resampled (Felsenstein 1985).

    Sites are drawn within each partition. Each replicate has its own start and its own fit.

    Args:
        alignment: The sequences. A dict of alignments gives each partition its own data.
        tree: The tree whose branches are counted.
        model: A model, a model string such as `"GTR+G4"`, or a dict of those by partition. By
            default, the usual model for the alphabet.
        replicates: The number of replicates, up to 100,000. A larger number extends a checkpoint.
        constraint: A tree whose splits all the replicates' trees must have. It may lack taxa.
        partitions: The partitions of the alignment, as `read_partitions` returns them.
        branch_lengths: How partitions share branch lengths: `"proportional"` (the default; one set,
            and a rate for each partition), `"shared"` or `"separate"`.
        shared: The names of the parameters that have one value in all partitions.
        effort: The effort of each replicate's search. At 0, it climbs once.
        seed: The seed of the random numbers. The same seed gives the same result.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        threads: The most cores to use; by default, all. The result does not depend on it.
        distributed: Share the replicates among the processes of `jax.distributed`, which must all
            make this call. Only the first keeps the checkpoint.
        checkpoint: A file that holds the finished replicates. If it exists, the run goes on from
            it.
        overwrite: Start again even if the checkpoint exists.
        progress: Whether to show a progress bar. By default it shows on a terminal or in a
            notebook.
    """
    count = whole_number(replicates, "replicates", *LIMITS["bootstrap"])
    effort, seed = checked_effort(effort), checked_seed(seed)

    def analysis() -> Support:
        with checkpoints.opened(checkpoint, overwrite):
            problem = search_problem(
                as_parts(alignment, partitions),
                unrooted_start(tree),
                model,
                constraint=constraint,
                branch_lengths=branch_lengths,
                shared=shared,
                engine=engine,
                progress=progress,
            )
            with bars.counter(progress, "Bootstrap", count) as bar:
                fitted = iterated_search.begin(problem, tree).best
                trees = _replicates(problem, fitted, count, effort, seed, bar)
        return counted(tree, trees, fitted.tree.rooted and tree.rooted)

    with limited(threads):
        return cluster.led(analysis) if distributed else analysis()


def counted(tree: Tree, trees: list[Tree], rooted: bool) -> Support:
    tally = splits.Tally(trees, rooted)
    sets = tally.sets_of(tree)
    return supported(tree, sets, [100 * tally.counts[x] / len(trees) for x in sets], tuple(trees))


def _replicates(
    problem: SearchProblem, fitted: FitResult, count: int, effort: float, seed: int, bar: Any
) -> list[Tree]:
    with checkpoints.task("bootstrap") as task:
        trees = task.restore(_decode_replicates) or {}
        names = next((x.names for x in trees.values()), problem.names)  # in whichever order
        task.check(lambda: problem.fingerprint("bootstrap", names, seed, effort))
        pending = [k for k in range(count) if k not in trees]

        def take(number: int, tree: Tree) -> None:
            trees[pending[number]] = tree
            task.record(functools.partial(_encode_replicates, trees))
            bar.update(len(trees) - bar.n)

        jobs = [functools.partial(_replicate, problem, fitted, effort, [seed, k]) for k in pending]
        cluster.run_all(jobs, take, JobSize(problem.memory))
    return [trees[k] for k in range(count)]


def _encode_replicates(trees: dict[int, Tree]) -> dict[str, Any]:
    """A list, with None for each replicate that has not finished."""
    each = (trees.get(k) for k in range(max(trees) + 1))
    return {"trees": [tree and archive.encode_tree(tree) for tree in each]}


def _decode_replicates(stored: dict[str, Any]) -> dict[int, Tree]:
    return {k: archive.decode_tree(x) for k, x in enumerate(stored["trees"]) if x is not None}


def _replicate(problem: SearchProblem, fitted: FitResult, effort: float, seed: list[int]) -> Tree:
    rng = np.random.default_rng(seed)
    resampled, start = problem.resampled(rng), fitted.tree
    if iterated_search.has_choice(start):  # a common start would lend its support to every tie
        start = iterated_search.random_start(resampled, start.rooted, rng)
    run = iterated_search.IteratedSearch(
        resampled,
        iterated_search.SearchState(resampled.fit(start, fitted.model)),
        effort,
        seed,
    )
    for _ in run.run():
        pass
    return run.state.best.tree


def sh_alrt(
    alignment: Data,
    tree: Tree,
    model: ModelChoice = None,
    *,
    replicates: int = 1000,
    partitions: Partitions | None = None,
    branch_lengths: str | None = None,
    shared: Iterable[str] = (),
    seed: int = 0,
    engine: str = "auto",
    progress: bool | None = None,
) -> Support:
    """Test each branch against its two interchanges, by SH-aLRT (Guindon et al. 2010).

    A replicate only reweighs the sites' log-likelihoods, so this is far quicker than `bootstrap`.

    Args:
        alignment: The sequences. A dict of alignments gives each partition its own data.
        tree: The tree whose branches are tested.
        model: A model, a model string such as `"GTR+G4"`, or a dict of those by partition. By
            default, the usual model for the alphabet.
        replicates: How often the sites are resampled, within each partition. At most 100,000.
        partitions: The partitions of the alignment, as `read_partitions` returns them.
        branch_lengths: How partitions share branch lengths: `"proportional"` (the default; one set,
            and a rate for each partition), `"shared"` or `"separate"`.
        shared: The names of the parameters that have one value in all partitions.
        seed: The seed of the random numbers. The same seed gives the same result.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        progress: Whether to show a progress bar. By default it shows on a terminal or in a
            notebook.
    """
    count = whole_number(replicates, "replicates", *LIMITS["alrt"])
    seed = checked_seed(seed)
    problem = search_problem(
        as_parts(alignment, partitions),
        unrooted_start(tree),
        model,
        branch_lengths=branch_lengths,
        shared=shared,
        engine=engine,
        progress=progress,
    )
    fitted = iterated_search.begin(problem, tree).best
    fitted, by_split = problem.fit(fitted.tree, fitted.model, FINE), dict[int, float]()
    tally, tips = splits.Tally([fitted.tree], fitted.tree.rooted and tree.rooted), len(tree.names)
    if iterated_search.has_choice(fitted.tree):
        values = _inner_alrts(problem, fitted, count, seed, progress)
        by_split = dict(zip(tally.sets_of(fitted.tree)[tips:], values, strict=True))
    sets = tally.sets_of(tree)
    return supported(tree, sets, [by_split.get(split, 100.0) for split in sets])


def _inner_alrts(
    problem: SearchProblem, fitted: FitResult, count: int, seed: int, progress: bool | None
) -> list[float]:
    climber = HillClimber(problem, fitted)
    weights = problem.rell_weights(np.random.default_rng(seed), count)
    with checkpoints.task(f"SH-aLRT of {count} from seed {seed}", fitted.log_likelihood) as task:
        edges = bars.tracker(progress, "SH-aLRT")(climber.edges[len(problem.names) :])
        return list(task.map(lambda edge: _alrt(climber, edge, weights), edges))


def _alrt(
    climber: HillClimber, edge: int, weights: Float[np.ndarray, "replicate pattern"]
) -> float:
    cache, position, logs = climber.cache, climber.position, []
    for move in [None, *(moves.interchange(cache, (edge, k), _ROUNDS) for k in (0, 1))]:
        if move:
            moves.apply(cache, move)
        moves.score(cache, edge)
        likelihood, model = climber.problem.likelihood, climber.fitted.model
        logs.append(partition_data.by_pattern(likelihood, model, cache.pattern_log_likelihoods()))
        climber.go_to(position)
    totals, centred = climber.problem.rell_sums(np.array(logs), weights)
    ranked = np.sort(centred, axis=1)
    return 100 * float(
        np.mean(totals[0] - totals[1:].max() > ranked[:, 2] - ranked[:, 1] + _MARGIN)
    )


def contested_splits(
    problem: SearchProblem, fitted: FitResult, tested: set[int], loss: float
) -> set[int]:
    """Those of the `tested` splits that some regraft breaks for less than this `loss`.

    A split is a number with a bit for each tip on the side that lacks the first.
    """
    tree = resolved(fitted.tree, rooted=not is_reversible(fitted.model))
    climber = HillClimber(problem, dataclasses.replace(fitted, tree=tree))
    cache, least = climber.cache, climber.value - loss
    sets = splits.of_branches(np.asarray(tree.parents), range(len(tree.names)), rooted=False)
    split_at = {edge: x for edge, x in zip(climber.edges, sets, strict=True) if x in tested}
    standing = set(split_at)
    for edge in cache.unrooted.in_order():
        for subtree in 2 * edge, 2 * edge + 1:
            if standing and cache.unrooted.sources[subtree ^ 1]:
                standing -= moves.broken_by_regrafts(cache, subtree, standing, least)
    return {split for edge, split in split_at.items() if edge not in standing}


def unrooted_start(tree: Tree) -> Tree:
    expect(tree, Tree, "search or read_tree")
    return resolved(tree, rooted=False)


def supported(
    tree: Tree, sets: list[int], values: list[float], trees: tuple[Tree, ...] = ()
) -> Support:
    of_tips = set(sets[: len(tree.names)])
    inner = np.where([split in of_tips for split in sets], math.nan, values)
    labels = ("" if math.isnan(x) else f"{x:.3g}" for x in inner)
    return Support(splits.labelled(tree, labels), inner, trees)
