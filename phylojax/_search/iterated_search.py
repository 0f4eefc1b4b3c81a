"""Iterated local search: hill climbing from several starting trees, then from perturbations.

Each step depends only on the seed and on the state before it, so a search can be resumed.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from phylojax._fit import storage
from phylojax._fit.result import FitResult
from phylojax._models.lowering import is_reversible
from phylojax._search.hill_climbing import LEAST_GAIN, HillClimber, Snapshot
from phylojax._search.problem import FINE, ROUGH, SearchProblem, resolved
from phylojax._trees.tree import Tree

_STARTS = 3  # by parsimony, at an effort of 1
_HASTY = 12  # steps of the fit after an interrupt, for which a cluster allows only seconds
_SUCCESS = 0.1  # a gain after which the model is fitted again, and patience is renewed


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
    rooted = not is_reversible(problem.model)
    fitted = problem.fit(resolved(tree, rooted), problem.model, ROUGH, near=False)
    if not rooted and not is_reversible(fitted.model):
        fitted = problem.fit(
            resolved(tree if tree.rooted else fitted.tree, True), fitted.model, ROUGH
        )
    return SearchState(fitted)


def barely_fitted(problem: SearchProblem) -> FitResult:
    """The first tree, for a search that was stopped before it had fitted that."""
    tree = resolved(problem.start, rooted=not is_reversible(problem.model))
    return problem.fit(tree, problem.model, ROUGH, max_iterations=0)


def has_choice(tree: Tree) -> bool:
    return len(tree.names) + tree.rooted > 3


def _patience(problem: SearchProblem) -> float:
    """The failed perturbations before a search ends. Short alignments have more local optima."""
    tips, shortness = len(problem.names), min(1, 1000 / len(problem.weights)) ** 2
    return min(20 + tips / 4 + 130 * shortness, tips**2 / 4)


class IteratedSearch:
    """One run: its starting trees, and then perturbations until its patience is used up."""

    def __init__(
        self, problem: SearchProblem, state: SearchState, effort: float, seed: Sequence[int]
    ) -> None:
        self.problem, self.state, self.seed = problem, state, seed
        self.starts = 1 + math.ceil(effort * _STARTS)
        self.patience = math.ceil(effort * _patience(problem))
        self.climber: HillClimber | None = None

    def run(self) -> Iterator[SearchState]:
        if not has_choice(self.state.best.tree):
            return
        self.climber = climber = HillClimber(self.problem, self.state.best)
        while self.state.steps < self.starts or self.state.failures < self.patience:
            rng = np.random.default_rng([*self.seed, self.state.steps])
            step = self._start if self.state.steps < self.starts else self._perturb
            self.state = step(climber, rng)._replace(steps=self.state.steps + 1)
            yield self.state

    def _start(self, climber: HillClimber, rng: np.random.Generator) -> SearchState:
        best = self.state.best
        climber.take(best)
        if self.state.steps:
            climber.start_at(random_start(self.problem, best.tree.rooted, rng))
        return SearchState(_better(best, self._settled(climber, best)))

    def _settled(self, climber: HillClimber, fitted: FitResult) -> FitResult:
        """Alternate hill climbing and fits of the model, until the climbing gains little."""
        climber.climb(regrafts=False)
        for _ in range(10):
            fitted = self._fitted(climber.position, fitted)
            climber.take(fitted)
            before = climber.value
            climber.climb()
            if climber.value < before + 10 * _SUCCESS:
                break
        return self._fitted(climber.position, fitted)

    def _perturb(self, climber: HillClimber, rng: np.random.Generator) -> SearchState:
        best, position, _, failures = self.state
        if climber.fitted is not best or position is None:
            climber.take(best)
        position = position or climber.position
        climber.go_to(position)
        climber.perturb(rng)
        if climber.value > climber.taken + _SUCCESS:
            refitted = self._fitted(climber.position, best)
            if refitted.log_likelihood > best.log_likelihood + LEAST_GAIN:
                return SearchState(refitted)
        if climber.value > max(position.log_likelihood, climber.taken) - LEAST_GAIN:
            position = climber.position
        return SearchState(best, position, failures=failures + 1)

    def _fitted(self, position: Snapshot, like: FitResult) -> FitResult:
        return self.problem.fit(position.tree(self.problem.names), like.model, ROUGH)

    def so_far(self) -> FitResult:
        """The best tree, even if a step has not ended."""
        best, highest = self.state.best, self.climber and self.climber.highest
        if highest and highest.log_likelihood > best.log_likelihood:
            tree = highest.tree(self.problem.names)
            return _better(best, self.problem.fit(tree, best.model, ROUGH, max_iterations=_HASTY))
        return best

    def finish(self) -> FitResult:
        best = self.state.best
        if climber := self.climber:
            climber.take(best)
            climber.go_to(self.state.position or climber.position)
            climber.climb()
            best = _better(best, self._fitted(climber.position, best))
        return self.problem.fit(best.tree, best.model, FINE)


def _better(first: FitResult, second: FitResult) -> FitResult:
    return second if second.log_likelihood > first.log_likelihood else first


def random_start(problem: SearchProblem, rooted: bool, rng: np.random.Generator) -> Tree:
    tree = problem.by_parsimony(rng)
    return resolved(
        problem.within_constraint(tree, rng) if problem.is_constrained else tree, rooted
    )
