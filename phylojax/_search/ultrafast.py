"""The ultrafast bootstrap (Minh et al. 2013; Hoang et al. 2018).

No replicate has a search of its own. One walk among good trees scores each tree that it meets under
all the replicates' weights at once (RELL), and each replicate keeps its best.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from phylojax._data.partitioned_data import Data, as_parts
from phylojax._data.partitions import Partitions
from phylojax._fit.result import FitResult
from phylojax._io import checkpoints
from phylojax._likelihood import partition_data
from phylojax._models.strings.choice import ModelChoice
from phylojax._search import iterated_search, moves
from phylojax._search.hill_climbing import LEAST_GAIN, HillClimber, Snapshot
from phylojax._search.problem import SearchProblem, search_problem
from phylojax._search.support import Support, counted, unrooted_start
from phylojax._trees.tree import Tree
from phylojax._util import progress as bars
from phylojax._util.errors import LIMITS, checked_seed, warn, whole_number
from phylojax._util.threads import limited
from phylojax._util.workers import JobSize

# These are IQ-TREE's.
_TIE = 0.5  # in log units: among trees that score this near, a replicate draws lots
_MARGIN = 1.0  # a tree is not scored if it is this far below all those that replicates hold
_ROUND, _MOST_STEPS, _LEAST_CORRELATION = 50, 1000, 0.99
_PARENTS = 5  # the best local optima, from which the walk goes on
_IMPROVED_AT_ONCE = 20  # replicates in one job
_PERTURBED = 0.5  # of the inner branches


def ultrafast_bootstrap(
    alignment: Data,
    tree: Tree,
    model: ModelChoice = None,
    *,
    replicates: int = 1000,
    nni: bool = False,
    constraint: Tree | None = None,
    partitions: Partitions | None = None,
    branch_lengths: str | None = None,
    shared: Iterable[str] = (),
    seed: int = 0,
    engine: str = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Support:
    """The ultrafast bootstrap of IQ-TREE. A branch of support 95 is true about that often.

    Args:
        alignment: The sequences. A dict of alignments gives each partition its own data.
        tree: The best tree, whose branches are counted.
        model: A model, a model string such as `"GTR+G4"`, or a dict of those by partition. By
            default, the usual model for the alphabet.
        replicates: The number of replicates, from 100 to 100,000. The default is 1,000.
        nni: Improve each replicate's tree by NNI on its own sites, as IQ-TREE's `-bnni` does. It
            lessens the excess of support under a wrong model.
        constraint: A tree whose splits all the replicates' trees must have. It may lack taxa.
        partitions: The partitions of the alignment, as `read_partitions` returns them.
        branch_lengths: How partitions share branch lengths: `"proportional"` (the default; one set,
            and a rate for each partition), `"shared"` or `"separate"`.
        shared: The names of the parameters that have one value in all partitions.
        seed: The seed of the random numbers. The same seed gives the same result.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        threads: The most cores to use; by default, all. The result does not depend on it.
        progress: Whether to show a progress bar. By default it shows on a terminal or in a
            notebook.
    """
    count, seed = whole_number(replicates, "replicates", *LIMITS["ufboot"]), checked_seed(seed)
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
    fitted = iterated_search.begin(problem, tree).best
    if not iterated_search.has_choice(fitted.tree):
        return counted(tree, [fitted.tree] * count, rooted=False)
    weights = problem.rell_weights(np.random.default_rng([seed, count]), count)
    name = f"ultrafast bootstrap of {count} from seed {seed}"
    with (
        checkpoints.task(name, fitted.log_likelihood) as task,
        checkpoints.suspended(),
        limited(threads),
    ):
        held = _walk(problem, fitted, weights, seed, task, progress)
    if nni:
        with checkpoints.task(f"NNI of {name}", fitted.log_likelihood) as task, limited(threads):
            held = _improved(problem, fitted, weights, held, task, progress)
    trees = {id(x): x.tree(problem.names) for x in {id(x): x for x in held}.values()}
    return counted(tree, [trees[id(x)] for x in held], fitted.tree.rooted and tree.rooted)


@dataclasses.dataclass
class _Walk:
    """All that the next step depends on."""

    optima: list[Snapshot]  # the best so far
    held: list[Snapshot]  # by each replicate
    scores: Float[np.ndarray, " replicate"]  # the highest, less that of the first tree
    ties: Float[np.ndarray, " replicate"]  # how many trees have come near it
    seen: Sequence[str] = ()  # digests of the topologies whose neighbours have been scored
    steps: int = 0
    earlier: dict[str, float] | None = None  # the frequencies of splits, one round ago
    correlation: float = 0.0

    def encode(self) -> dict[str, Any]:
        distinct = {id(x): x for x in [*self.optima, *self.held]}
        place = {key: k for k, key in enumerate(distinct)}
        trees = {name: [place[id(x)] for x in getattr(self, name)] for name in ("optima", "held")}
        arrays = {"scores": self.scores.tolist(), "ties": self.ties.tolist()}
        return vars(self) | trees | arrays | {"trees": [x.encode() for x in distinct.values()]}

    @classmethod
    def decode(cls, problem: SearchProblem, stored: dict[str, Any]) -> "_Walk":
        trees = [Snapshot.decode(problem, x) for x in stored["trees"]]
        optima, held = ([trees[k] for k in stored[name]] for name in ("optima", "held"))
        scores, ties = (np.array(stored[name], float) for name in ("scores", "ties"))
        others = (stored[name] for name in ("seen", "steps", "earlier", "correlation"))
        return cls(optima, held, scores, ties, *others)

    def copy(self) -> "_Walk":
        arrays: Any = {name: getattr(self, name).copy() for name in ("held", "scores", "ties")}
        return dataclasses.replace(self, **arrays)

    @property
    def cutoff(self) -> float:
        return min(x.log_likelihood for x in self.held) - _MARGIN if self.seen else -np.inf

    def offer(self, tree: Snapshot, scores: np.ndarray, rng: np.random.Generator) -> None:
        is_better, is_near = scores > self.scores + _TIE, scores > self.scores - _TIE
        self.ties = np.where(is_better, 1, self.ties + is_near)
        for replicate in np.flatnonzero(
            is_near & (rng.random(len(scores)) * self.ties < 1)
        ).tolist():
            self.held[replicate] = tree
        self.scores = np.maximum(self.scores, scores)

    def add_optimum(self, tree: Snapshot) -> None:
        if all(abs(tree.log_likelihood - x.log_likelihood) > LEAST_GAIN for x in self.optima):
            ranked = sorted([*self.optima, tree], key=lambda x: -x.log_likelihood)
            self.optima = ranked[:_PARENTS]

    def end_round(self) -> None:
        """The walk has converged when the frequencies of splits correlate with a round ago."""
        counts = Counter[str]()
        copies, distinct = Counter(map(id, self.held)), {id(x): x for x in self.held}
        for key, tree in distinct.items():
            inner = tree.unrooted.splits[tree.unrooted.leaves :]
            counts.update(dict.fromkeys(map(hex, inner), copies[key]))
        if self.earlier is not None:
            keys = sorted(counts.keys() | self.earlier.keys())
            now, before = np.array(
                [[x.get(key, 0) for key in keys] for x in (counts, self.earlier)]
            )
            self.correlation = (
                1.0 if (now == before).all() else float(np.corrcoef(now, before)[0, 1])
            )
        self.earlier = dict(counts)


def _walk(
    problem: SearchProblem,
    fitted: FitResult,
    weights: Float[np.ndarray, "replicate pattern"],
    seed: int,
    task: checkpoints.Task,
    progress: bool | None,
) -> list[Snapshot]:
    """Perturb one of the best trees and climb by NNI, again and again."""
    climber, count = HillClimber(problem, fitted), len(weights)
    by_pattern = partition_data.pattern_logs(problem.likelihood, fitted.model)
    moves.score(climber.cache, 0)
    first, reference = climber.position, by_pattern(climber.cache.pattern_log_likelihoods())
    walk = task.restore(functools.partial(_Walk.decode, problem)) or _Walk(
        [first], [first] * count, np.zeros(count), np.ones(count)
    )

    def visit() -> bool:
        """Score the tree and its neighbours if they are good enough. Tell whether it is new."""
        topology = checkpoints.digest(*map(hex, sorted(climber.cache.unrooted.splits)))[:16]
        if topology in walk.seen or climber.value <= (cutoff := walk.cutoff):
            return topology not in walk.seen
        walk.seen, pairs = [*walk.seen, topology], list(climber.neighbourhood(cutoff))
        logs = np.stack([reference, *(by_pattern(own) for _, own in pairs)])
        totals, changes = problem.rell_sums(logs, weights)
        for (tree, _), scores in zip(pairs, (totals + changes).T[1:], strict=True):
            walk.offer(tree, scores, rng)
        return True

    with bars.counter(progress, "Ultrafast bootstrap") as bar:
        while walk.correlation < _LEAST_CORRELATION and walk.steps < _MOST_STEPS:
            rng = np.random.default_rng([seed, count, walk.steps])
            climber.go_to(walk.optima[rng.integers(len(walk.optima))])
            if walk.steps:
                climber.shuffle(rng, _PERTURBED)
            is_new = climber.climb(regrafts=False, goes_on=visit)
            if is_new and climber.value < walk.cutoff:  # stuck, as among branches of length 0
                is_new = climber.climb(goes_on=visit)
            if is_new:
                visit()
                walk.add_optimum(climber.position)
            walk.steps += 1
            if walk.steps % _ROUND == 0:
                walk.end_round()
            task.record(walk.copy().encode)
            bar.total = max(2, -(-walk.steps // _ROUND)) * _ROUND
            bar.update(walk.steps - bar.n)
    if walk.correlation < _LEAST_CORRELATION:
        warn(
            f"The ultrafast bootstrap did not converge in {walk.steps} steps: the correlation of "
            f"its supports is {walk.correlation:.3f}, and not {_LEAST_CORRELATION}.",
            RuntimeWarning,
        )
    return walk.held


def _improved(
    problem: SearchProblem,
    fitted: FitResult,
    weights: Float[np.ndarray, "replicate pattern"],
    held: list[Snapshot],
    task: checkpoints.Task,
    progress: bool | None,
) -> list[Snapshot]:
    jobs = [
        functools.partial(_climbed, problem, fitted, weights[own], held[own])
        for own in (slice(k, k + _IMPROVED_AT_ONCE) for k in range(0, len(held), _IMPROVED_AT_ONCE))
    ]
    with bars.counter(progress, "NNI of the replicates", len(jobs)) as bar:
        found = task.run_all(jobs, JobSize(problem.memory), lambda done: bar.update(done - bar.n))
    return [Snapshot.decode(problem, x) for batch in found for x in batch]


def _climbed(
    problem: SearchProblem, fitted: FitResult, weights: np.ndarray, trees: list[Snapshot]
) -> list[Any]:
    climber, ends = HillClimber(problem, fitted), []
    for own, tree in zip(weights, trees, strict=True):
        climber.reweigh(own)
        climber.go_to(tree)
        with checkpoints.suspended():
            climber.climb(regrafts=False)
        ends.append(climber.position.encode())
    return ends
