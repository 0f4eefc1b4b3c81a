"""Hill climbing by NNI and SPR moves, and the perturbations that leave a local optimum."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from phylojax._fit.result import FitResult
from phylojax._io import checkpoints
from phylojax._likelihood import partition_data
from phylojax._likelihood.partials_cache import PartialsCache
from phylojax._search import moves
from phylojax._search.problem import SearchProblem
from phylojax._trees.tree import Tree
from phylojax._trees.unrooted import UnrootedTree, from_parents

LEAST_GAIN = 0.01
_PROMISING = 2.0  # an interchange that is this near with one branch fitted is tried with all five
_PERTURBED = 24  # edges
_COLLAPSED = 1e-5  # a length that counts as 0
_REGRAFTS_AT_ONCE = 32  # subtrees, at least, between two records of a climb
_HALF_FLOOR = 0.15  # changes in all sites: on less, one conflict would hide a good regraft


class Snapshot(NamedTuple):
    """A tree that a hill climb has reached, with its score."""

    log_likelihood: float
    unrooted: UnrootedTree
    lengths: Float[np.ndarray, "edge column"]

    def tree(self, names: Sequence[str]) -> Tree:
        """The position as a `Tree`. Separate lengths are averaged."""
        rooted = self.unrooted.leaves > len(names)
        parents, edges = self.unrooted.hung(len(names) * rooted, rooted)
        return Tree(names, parents, self.lengths[edges].mean(axis=1), rooted=rooted)

    def after(self, move: moves.Move) -> "Snapshot":
        unrooted, lengths = self.unrooted.copy(), self.lengths.copy()
        unrooted.link(move.nodes, move.changed)
        lengths[move.edges] = move.lengths
        return Snapshot(move.log_likelihood, unrooted, lengths)

    def encode(self) -> list[Any]:
        return [self.log_likelihood, self.unrooted.nodes(), self.lengths.tolist()]

    @classmethod
    def decode(cls, problem: SearchProblem, stored: list[Any]) -> "Snapshot":
        value, nodes, lengths = stored
        unrooted = UnrootedTree((len(lengths) + 3) // 2, nodes).name_splits(problem.is_constrained)
        return cls(float(value), unrooted, np.array(lengths, float))


class _Agenda(NamedTuple):
    """The moves still to try: interchanges until none gains, then regrafts, and so on."""

    edges: Sequence[int] = ()  # where to try interchanges next
    subtrees: Sequence[int] = ()  # the arrows of those still to regraft
    touched: Set[int] = frozenset()  # the edges seen by these interchanges, or changed by regrafts


class HillClimber:
    """A tree that is rearranged under the model of a fit. It reports the highest score so far."""

    def __init__(
        self, problem: SearchProblem, fitted: FitResult, report: Callable[[float], Any] = float
    ) -> None:
        self.problem, self._report = problem, report
        unrooted, _ = from_parents(fitted.tree.parents, len(problem.names))
        data, columns = self._data_of(fitted), len(fitted.trees or [0])
        least_half = _HALF_FLOOR / fitted.n_sites
        self.cache = PartialsCache(problem.likelihood, data, unrooted, columns, least_half)
        self._may_join = self._is_within_constraint if problem.is_constrained else None
        self.highest: Snapshot | None = None  # so far. It is whole even after an interrupt.
        self._take_tree(fitted)

    def _data_of(self, fitted: FitResult) -> list[partition_data.GroupData]:
        likelihood, lengths = self.problem.likelihood, _lengths_of(fitted)
        return partition_data.for_search(likelihood, fitted.tree, fitted.model, lengths)

    def take(self, fitted: FitResult) -> None:
        """Take over the model and the tree of a fit."""
        self.cache.use(self._data_of(fitted))
        self._take_tree(fitted)

    def reweigh(self, weights: Float[np.ndarray, " pattern"]) -> None:
        """Count each pattern so many times, as in a bootstrap replicate."""
        self.problem = self.problem.reweighed(weights)
        self.cache.use(self._data_of(self.fitted))

    def _take_tree(self, fitted: FitResult) -> None:
        self.start_at(fitted.tree, _lengths_of(fitted))
        self.fitted, self.taken = fitted, self.value

    def start_at(self, tree: Tree, lengths: np.ndarray | None = None) -> None:
        unrooted, self.edges = from_parents(tree.parents, len(tree.names))
        by_edge = np.zeros((unrooted.edges, self.cache.lengths.shape[1]))
        by_edge[self.edges] = np.atleast_2d(tree.lengths if lengths is None else lengths).T
        self.cache.become(unrooted.name_splits(self.problem.is_constrained), by_edge)
        self.value = moves.score(self.cache, 0)

    @property
    def position(self) -> Snapshot:
        unrooted = self.cache.unrooted
        return Snapshot(self.value, unrooted.copy(), self.cache.lengths[: unrooted.edges].copy())

    def _note(self, position: Snapshot) -> None:
        if self.highest is None or position.log_likelihood > self.highest.log_likelihood:
            self.highest = position
        self._report(self.highest.log_likelihood)

    def go_to(self, position: Snapshot) -> None:
        self.cache.become(position.unrooted, position.lengths)
        self.value = position.log_likelihood

    def climb(
        self,
        edges: Sequence[int] | None = None,
        regrafts: bool = True,
        known: Set[int] = frozenset(),
        goes_on: Callable[[], bool] = lambda: True,
    ) -> bool:
        """Make moves around these edges, or all, and then wherever the tree has changed.

        No regraft is looked for where all splits are `known` to be good. After each round of
        interchanges that has changed the tree, it stops and returns False unless it `goes_on`.
        """
        first = _Agenda(self.cache.unrooted.in_order() if edges is None else edges)
        with checkpoints.task("climb", self.value) as task:
            agenda = task.restore(self._resume) or first
            while agenda.edges or agenda.subtrees:
                if agenda.edges:
                    agenda = self._round_of_interchanges(agenda, regrafts, known)
                    if agenda.edges and not goes_on():
                        return False
                else:
                    agenda = self._some_regrafts(agenda)
                self._note(position := self.position)
                task.record(functools.partial(_encode_climb, position, agenda))
        return True

    def _resume(self, stored: dict[str, Any]) -> _Agenda:
        self.go_to(position := Snapshot.decode(self.problem, stored["position"]))
        self._note(position)
        return _Agenda(stored["edges"], stored["subtrees"], set(stored["touched"]))

    def _round_of_interchanges(self, agenda: _Agenda, regrafts: bool, known: Set[int]) -> _Agenda:
        self.value = moves.smooth(self.cache, agenda.edges)
        seen, unrooted = {*agenda.touched, *agenda.edges}, self.cache.unrooted
        edges = self._near(self._interchange(agenda.edges), 1)
        if known and all(unrooted.splits[edge] in known for edge in seen):
            return _Agenda()
        if edges or not regrafts:
            return _Agenda(edges, touched=seen)
        new = self._new_among(seen, known) if known else seen
        edges = self._near(seen.intersection(unrooted.around(new, 1)), 0)
        return _Agenda(subtrees=[arrow for edge in edges for arrow in (2 * edge, 2 * edge + 1)])

    def _new_among(self, edges: Iterable[int], known: Set[int]) -> list[int]:
        """Those whose splits are not known, and are more than one way to resolve a polytomy."""
        splits, lengths = self.cache.unrooted.splits, self.cache.lengths
        return [x for x in edges if splits[x] not in known and lengths[x].max() > _COLLAPSED]

    def _some_regrafts(self, agenda: _Agenda) -> _Agenda:
        changed, count = set(agenda.touched), max(_REGRAFTS_AT_ONCE, self.cache.tips // 16)
        for subtree in agenda.subtrees[:count]:
            if self.cache.unrooted.sources[subtree ^ 1]:
                move = moves.best_regraft(self.cache, subtree, self.value, self._may_join)
                self._consider(move, changed)
        if others := agenda.subtrees[count:]:
            return _Agenda(subtrees=others, touched=changed)
        return _Agenda(self._near(changed, 1))

    def _near(self, edges: set[int], steps: int) -> list[int]:
        """The edges within so many steps, in an order that leaves few messages stale."""
        return self.cache.unrooted.in_order(self.cache.unrooted.around(edges, steps))

    def _consider(self, move: moves.Move | None, changed: set[int]) -> None:
        if move and move.log_likelihood > self.value + LEAST_GAIN:
            moves.apply(self.cache, move)
            self.value = move.log_likelihood
            changed.update(move.edges)

    def _is_within_constraint(self, one: int, other: int) -> bool:
        splits = self.cache.unrooted.splits
        return self.problem.constraint.allows(splits[one >> 1] ^ splits[other >> 1])

    def _is_allowed(self, edge: int, which: int) -> bool:
        may_join, unrooted = self._may_join, self.cache.unrooted
        return may_join is None or may_join(*unrooted.interchanged(edge, which)[0][1:])

    def _choices(self, edges: Iterable[int]) -> list[tuple[int, int]]:
        """The interchanges across these edges that the constraint allows."""
        inner = (edge for edge in edges if edge >= self.cache.unrooted.leaves)
        return [(edge, k) for edge in inner for k in (0, 1) if self._is_allowed(edge, k)]

    def neighbourhood(self, least: float) -> Iterator[tuple[Snapshot, Any]]:
        """The tree and its interchanges that score above `least`, with their patterns' logs."""
        cache = self.cache
        moves.score(cache, 0)
        yield (here := self.position), cache.pattern_log_likelihoods()
        choices = self._choices(cache.unrooted.in_order())
        rough = moves.rough_scores(cache, choices, least - _PROMISING)
        for choice, score in zip(choices, rough, strict=True):
            if (
                score > least - _PROMISING
                and (move := moves.interchange(cache, choice)).log_likelihood > least
            ):
                moves.rescore(cache, move)
                yield here.after(move), cache.pattern_log_likelihoods()

    def _interchange(self, edges: Sequence[int]) -> set[int]:
        cache, changed, choices = self.cache, set[int](), self._choices(edges)
        before, rough = self.value, moves.rough_scores(cache, choices, self.value - _PROMISING)
        for choice, score in zip(choices, rough, strict=True):
            gain = score - before
            # A tie is across a branch of length 0, where no interchange changes anything.
            if gain > -_PROMISING and abs(gain) > LEAST_GAIN and self._is_allowed(*choice):
                self._consider(moves.interchange(cache, choice, int(gain < _PROMISING)), changed)
        return changed

    def perturb(self, rng: np.random.Generator) -> bool:
        """Make random interchanges in one region, and climb again unless that just undoes them."""
        unrooted = self.cache.unrooted
        centre = int(rng.integers(unrooted.leaves, unrooted.edges))
        region = unrooted.around([centre], _PERTURBED)[:_PERTURBED]
        inner, before = [edge for edge in region if edge >= unrooted.leaves], unrooted.splits.copy()
        self._shuffle(rng.choice(inner, math.ceil(len(inner) * rng.uniform(0.3, 1.5))), rng)
        self.climb(self._near(set(region), 0), known=set(before))
        return set(before) != set(unrooted.splits)

    def shuffle(self, rng: np.random.Generator, share: float) -> None:
        """Make random interchanges across this share of all the inner edges."""
        inner = np.arange(self.cache.unrooted.leaves, self.cache.unrooted.edges)
        self._shuffle(rng.permutation(inner)[: math.ceil(share * len(inner))], rng)

    def _shuffle(self, edges: np.ndarray, rng: np.random.Generator) -> None:
        for edge in edges.tolist():
            if self._is_allowed(edge, which := int(rng.integers(2))):
                self.cache.link(self.cache.unrooted.interchanged(edge, which), [2 * edge])


def _encode_climb(position: Snapshot, agenda: _Agenda) -> dict[str, Any]:
    return agenda._asdict() | {"touched": sorted(agenda.touched), "position": position.encode()}


def _lengths_of(fitted: FitResult) -> np.ndarray:
    return np.array(
        [x.lengths for x in fitted.trees.values()] if fitted.trees else fitted.tree.lengths
    )
