"""Iterated local search: hill climbing from several starting trees, then from perturbations.

Each step depends only on the seed and on the state before it, so a search can be resumed.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from phylojax._fit import storage
from phylojax._fit.result import FitResult
from phylojax._io import checkpoints
from phylojax._models.lowering import is_reversible
from phylojax._search.hill_climbing import LEAST_GAIN, HillClimber, Snapshot
from phylojax._search.problem import FINE, SearchProblem, resolved
from phylojax._trees.tree import Tree
from phylojax._trees.unrooted import from_parents
from phylojax._util.workers import JobSize

_STARTS, _STARTED_TAXA = 8, 200  # by parsimony at an effort of 1, but of about so many taxa in all
_HASTY = 12  # steps of the fit after an interrupt, for which a cluster allows only seconds
_SUCCESS = 0.1  # a gain after which patience is renewed
_WORTH_A_FIT = 0.05  # a gain for each taxon, after which the model is fitted again
_UNDONE = 2  # the failures that a perturbation counts for, if the climb just undoes it
_PATTERNS_PER_THREAD = 1000  # with fewer, processes make better use of the cores than threads


class SearchState(NamedTuple):
    best: FitResult
    position: Snapshot | None = None  # where perturbations have led since that fit
    steps: int = 0
    failures: int = 0  # perturbations since the last success

    def encode(self) -> dict[str, Any]:
        position = self.position and self.position.encode()
        return self._asdict() | {"best": storage.encode(vars(self.best)), "position": position}

    @classmethod
    def decode(cls, problem: SearchProblem, stored: dict[str, Any]) -> "SearchState":
        position = stored["position"] and Snapshot.decode(problem, stored["position"])
        best = FitResult(**storage.decode(stored["best"]))
        return cls(best, position, int(stored["steps"]), int(stored["failures"]))


def begin(problem: SearchProblem, tree: Tree) -> SearchState:
    """Fit the first tree. It gets a root if the fitted model is not reversible."""
    problem.check_memory()
    rooted = not is_reversible(problem.model)
    fitted = problem.fit(resolved(tree, rooted), problem.model, near=problem.is_large)
    if not rooted and not is_reversible(fitted.model):
        fitted = problem.fit(resolved(tree if tree.rooted else fitted.tree, True), fitted.model)
    return SearchState(fitted)


def barely_fitted(problem: SearchProblem) -> FitResult:
    """The first tree, for a search that was stopped before it had fitted that."""
    tree = resolved(problem.start, rooted=not is_reversible(problem.model))
    return problem.fit(tree, problem.model, max_iterations=0)


def has_choice(tree: Tree) -> bool:
    return len(tree.names) + tree.rooted > 3


def _patience(problem: SearchProblem) -> float:
    """The failed perturbations before a search ends. Short alignments have more local optima."""
    tips, shortness = len(problem.names), min(1, 1000 / len(problem.weights)) ** 2
    return min(20 + tips / 4 + 100 * shortness, tips**2 / 4)


class IteratedSearch:
    """One run: its starting trees, and then perturbations until its patience is used up."""

    def __init__(
        self,
        problem: SearchProblem,
        state: SearchState,
        effort: float,
        seed: Sequence[int],
        report: Callable[[float], Any] = float,
    ) -> None:
        self.problem, self.state, self.seed, self._report = problem, state, seed, report
        self._worth_a_fit = _WORTH_A_FIT * len(problem.names)
        self.starts = 1 + math.ceil(effort * min(_STARTS, _STARTED_TAXA / len(problem.names)))
        self.patience = math.ceil(effort * _patience(problem))
        self._climber: HillClimber | None = None

    def run(self) -> Iterator[SearchState]:
        if not has_choice(self.state.best.tree):
            return
        while (steps := self.state.steps) < self.starts or self.state.failures < self.patience:
            if steps >= self.starts:
                self.state = self._perturb()._replace(steps=steps + 1)
            else:
                self.state = self._other_starts() if steps else self._first_start()
            yield self.state

    def _climbing(self) -> HillClimber:
        self._climber = self._climber or HillClimber(self.problem, self.state.best, self._report)
        return self._climber

    def _first_start(self) -> SearchState:
        """Alternate hill climbing and fits of the model, until the climbing gains little."""
        climber, fitted = self._climbing(), self.state.best
        climber.climb(regrafts=False)
        for _ in range(10):
            climber.take(fitted := self._fitted(climber.position, fitted))
            climber.climb()
            if climber.value < climber.taken + self._worth_a_fit:
                break
        best = _better(self.state.best, self._fitted(climber.position, fitted))
        return SearchState(best, steps=1)

    def _other_starts(self) -> SearchState:
        """Climb from each parsimony tree, and fit the highest end that is another tree."""
        problem, best = self.problem, self.state.best
        first = from_parents(best.tree.parents, len(problem.names))[0]
        known = set(first.name_splits(problem.is_constrained).splits)
        self._climber = None  # each job has its own
        seeds = ([*self.seed, k] for k in range(self.state.steps, self.starts))
        jobs = [functools.partial(_climbed_from_parsimony, problem, best, x) for x in seeds]
        size = JobSize(problem.memory, max(len(problem.weights) // _PATTERNS_PER_THREAD, 1))
        with checkpoints.task("starts") as task:
            stored = task.run_all(jobs, size, lambda _: self._report(best.log_likelihood))
        ends = (Snapshot.decode(problem, x) for x in stored)
        if others := [x for x in ends if set(x.unrooted.splits) != known]:
            best = _better(best, self._fitted(max(others, key=lambda x: x.log_likelihood), best))
        return SearchState(best, steps=self.starts)

    def _perturb(self) -> SearchState:
        climber, rng = self._climbing(), np.random.default_rng([*self.seed, self.state.steps])
        best, position, _, failures = self.state
        if climber.fitted is not best or position is None:
            climber.take(best)
        climber.go_to(position := position or climber.position)
        if not climber.perturb(rng):
            return SearchState(best, position, failures=failures + _UNDONE)
        gain = climber.value - position.log_likelihood
        if gain > _SUCCESS and climber.value > climber.taken + self._worth_a_fit:
            return SearchState(self._fitted(climber.position, best))
        if gain > -LEAST_GAIN:  # it drifts among equal trees, but not downwards
            position = climber.position._replace(log_likelihood=climber.value - min(gain, 0))
        return SearchState(best, position, failures=0 if gain > _SUCCESS else failures + 1)

    def _fitted(self, position: Snapshot, like: FitResult) -> FitResult:
        return self.problem.fit(position.tree(self.problem.names), like.model)

    def so_far(self) -> FitResult:
        """The best tree, even if a step has not ended."""
        best, highest = self.state.best, self._climber and self._climber.highest
        if highest and highest.log_likelihood > best.log_likelihood:
            tree = highest.tree(self.problem.names)
            return _better(best, self.problem.fit(tree, best.model, max_iterations=_HASTY))
        return best

    def finish(self) -> FitResult:
        best = self.state.best
        if has_choice(best.tree) and self.patience:  # perturbations climb only nearby
            (climber := self._climbing()).take(best)
            climber.go_to(self.state.position or climber.position)
            climber.climb()
            best = _better(best, self._fitted(climber.position, best))
        return self.problem.fit(best.tree, best.model, FINE * (10 if self.problem.is_large else 1))


def _climbed_from_parsimony(problem: SearchProblem, fitted: FitResult, seed: list[int]) -> Any:
    climber = HillClimber(problem, fitted)
    climber.start_at(random_start(problem, fitted.tree.rooted, np.random.default_rng(seed)))
    climber.climb()
    return climber.position.encode()


def _better(first: FitResult, second: FitResult) -> FitResult:
    return second if second.log_likelihood > first.log_likelihood else first


def random_start(problem: SearchProblem, rooted: bool, rng: np.random.Generator) -> Tree:
    tree = problem.by_parsimony(rng)
    return resolved(
        problem.within_constraint(tree, rng) if problem.is_constrained else tree, rooted
    )
