"""NNI and SPR moves, scored from cached partials with Newton steps on the nearby branches."""

from collections.abc import Callable, Iterable, Set
from typing import NamedTuple

import numpy as np

from phylojax._likelihood.partials_cache import SPARE_LENGTHS, SPARE_SLOTS, PartialsCache, Sides
from phylojax._trees.unrooted import Node

# A regraft is looked for along so many paths at once, while they lose no more than so much.
_PATHS, _LOSS = 6, 30.0
_RADIUS = (SPARE_SLOTS - 4) // _PATHS
_FITTED, _FITTED_LOSS = 3, 8.0  # so many of the best places get Newton steps, if they are this near


# Whether a branch may have on one side just the tips behind two arrows.
MayJoin = Callable[[int, int], bool]


def _always(*_: int) -> bool:
    return True


class Move(NamedTuple):
    log_likelihood: float
    nodes: list[Node]
    lengths: dict[int, np.ndarray]  # by edge


def apply(cache: PartialsCache, move: Move) -> None:
    cache.link(move.nodes)
    for edge, length in move.lengths.items():
        cache.set_length(edge, length)


def smooth(cache: PartialsCache, edges: Iterable[int]) -> float:
    """Fits these lengths in turn, and gives the log-likelihood."""
    for edge in edges:
        cache.fit(cache.sides(2 * edge), cache.sides(2 * edge + 1), edge)
        cache.invalidate((2 * edge, 2 * edge + 1))
    return cache.run()[-1]


def score(cache: PartialsCache, edge: int) -> float:
    """The log-likelihood, from the messages next to an edge."""
    cache.score(cache.message(2 * edge), *cache.sides(2 * edge + 1))
    return cache.run()[-1]


def interchanges(
    cache: PartialsCache, choices: Iterable[tuple[int, int]], rounds: int
) -> list[Move]:
    """Score nearest-neighbour interchanges. Each choice is an inner edge, and 0 or 1.

    That edge's length is optimised, and then in each of the `rounds` all five around it.
    """
    tried = [cache.unrooted.interchanged(*choice) for choice in choices]
    moves, most = [], SPARE_LENGTHS // 5
    for batch in (tried[k : k + most] for k in range(0, len(tried), most)):
        touched = [
            [first[0] >> 1, *(x >> 1 for x in first[1:] + second[1:])] for first, second in batch
        ]
        rows = cache.spare_length + np.arange(5 * len(batch)).reshape(-1, 5)
        cache.lengths[rows] = cache.lengths[touched]
        places = [
            _fit_quartet(cache, *quartet, rounds)
            for quartet in zip(batch, rows.tolist(), strict=True)
        ]
        scores = cache.run()
        for nodes, place, quartet, lengths in zip(
            batch, places, touched, cache.lengths[rows], strict=True
        ):
            moves.append(Move(scores[place], nodes, dict(zip(quartet, lengths, strict=True))))
    return moves


def rescore(cache: PartialsCache, move: Move) -> None:
    """Score an interchange at its own five lengths, for the log-likelihoods of its patterns."""
    (middle, *arrows), (_, *others) = move.nodes
    rows, spare = (cache.spare_length + np.arange(5)).tolist(), cache.spare_slot
    cache.lengths[rows] = [move.lengths[arrow >> 1] for arrow in (*arrows, *others, middle)]
    a, b, c, d = (
        cache.send(spare + k, cache.sides(x), rows[k]) for k, x in enumerate(arrows + others)
    )
    cache.score(a, b, cache.send(spare + 4, (c, d), rows[4]))
    cache.run()


def _fit_quartet(cache: PartialsCache, nodes: list[Node], rows: list[int], rounds: int) -> int:
    arrows, middle = nodes[0][1:] + nodes[1][1:], rows[0]
    slots, across = [cache.message(arrow) for arrow in arrows], cache.spare_slot + 4
    place = cache.fit((slots[0], slots[1]), (slots[2], slots[3]), middle)
    for _ in range(rounds):
        for k, arrow in enumerate(arrows):
            if k % 2 == 0:
                cache.send(across, (slots[2 - k], slots[3 - k]), middle)
            cache.fit(cache.sides(arrow), (slots[k ^ 1], across), rows[1 + k])
            slots[k] = cache.send(cache.spare_slot + k, cache.sides(arrow), rows[1 + k])
        place = cache.fit((slots[0], slots[1]), (slots[2], slots[3]), middle)
    return place


class _Place(NamedTuple):
    target: int  # an arrow that points towards where the subtree was
    near: Sides  # what enters its edge from there, without the subtree
    crossed: tuple[int, ...]  # the edges on the way, whose splits the regraft breaks


def best_regraft(
    cache: PartialsCache, subtree: int, now: float, may_join: MayJoin = _always
) -> Move | None:
    """The best SPR move of the subtree behind an arrow, if any scores near `now`."""
    places = _near_places(cache, subtree, now, may_join)[:_FITTED]
    if not places:
        return None
    scores, rows = _fit_places(cache, subtree, places)
    best = int(np.argmax(scores))
    nodes, stays, freed = cache.unrooted.regrafted(subtree, target := places[best].target)
    edges = [subtree >> 1, freed, target >> 1, stays]
    lengths = cache.lengths[[*rows[best], cache.spare_length]]
    return Move(scores[best], nodes, dict(zip(edges, lengths, strict=True)))


def broken_by_regrafts(
    cache: PartialsCache, subtree: int, edges: Set[int], least: float
) -> set[int]:
    """Those of `edges` that the subtree can cross, and keep a log-likelihood above `least`."""
    places = [
        x for x in _near_places(cache, subtree, least, _always) if not edges.isdisjoint(x.crossed)
    ]
    places = places[: (SPARE_LENGTHS - 2) // 3]
    scores = _fit_places(cache, subtree, places)[0] if places else []
    rivals = [place for place, score in zip(places, scores, strict=True) if score > least]
    return {edge for place in rivals for edge in place.crossed if edge in edges}


def _near_places(cache: PartialsCache, subtree: int, now: float, may_join: MayJoin) -> list[_Place]:
    """Where the subtree may score near `now` once its branches are fitted, the best first."""
    lengths, spare = cache.lengths, cache.spare_length
    a, b = cache.unrooted.sources[subtree ^ 1]
    lengths[spare] = lengths[a >> 1] + lengths[b >> 1]
    lengths[spare + 1] = np.maximum(lengths[subtree >> 1], 2 * cache.least_half)
    return [
        place
        for value, place in _explore(cache, subtree, now, may_join)
        if value > now - _FITTED_LOSS
    ]


def _fit_places(
    cache: PartialsCache, subtree: int, places: list[_Place]
) -> tuple[list[float], np.ndarray]:
    """The score of each place, and the rows of its three optimised lengths."""
    lengths, spare = cache.lengths, cache.spare_length
    rows = spare + 2 + np.arange(3 * len(places)).reshape(-1, 3)
    lengths[rows] = lengths[
        [[spare + 1, *[cache.unrooted.edges + (x.target >> 1)] * 2] for x in places]
    ]
    at = [_fit_place(cache, subtree, *pair) for pair in zip(places, rows.tolist(), strict=True)]
    scores = cache.run()
    return [scores[k] for k in at], rows


def _halfway(cache: PartialsCache, place: _Place, near: int, far: int) -> Sides:
    """The messages that meet on the place's edge, after branches with these rows of lengths."""
    is_tip = place.target >> 1 < cache.tips
    return cache.send(cache.spare_slot, place.near, near), cache.send(
        cache.spare_light if is_tip else cache.spare_slot + 1, cache.sides(place.target), far
    )


def _explore(
    cache: PartialsCache, subtree: int, now: float, may_join: MayJoin
) -> list[tuple[float, _Place]]:
    """Score the middles of edges, a step at a time outward from the subtree. Best first."""
    sources, free = cache.unrooted.sources, iter(range(cache.spare_slot + 4, cache.layout.slots))
    pruned = cache.send(cache.spare_slot + 2, cache.sides(subtree), cache.spare_length + 1)
    ends = sources[subtree ^ 1]
    paths = [
        (_Place(x, cache.sides(y), ()), cache.spare_length)
        for x, y in (ends, ends[::-1])
        if sources[x]
    ]
    scored: list[tuple[float, _Place]] = []
    for _ in range(_RADIUS):
        places, at = [], []
        for (arrow, sides, crossed), length in paths:
            arriving = cache.send(next(free), sides, length)
            for target, other in sources[arrow], sources[arrow][::-1]:
                if not may_join(subtree, target):
                    continue
                near = arriving, cache.message(other)
                places.append(_Place(target, near, (*crossed, arrow >> 1)))
                half = cache.unrooted.edges + (target >> 1)
                at.append(cache.score(*_halfway(cache, places[-1], half, half), pruned))
        if not places:
            break
        scores = cache.run()
        ranked = sorted(zip([scores[k] for k in at], places, strict=True), reverse=True)
        scored += ranked
        onward = [x for value, x in ranked if value > now - _LOSS and sources[x.target]]
        paths = [(x, x.target >> 1) for x in onward[:_PATHS]]
    return sorted(scored, reverse=True)


def _fit_place(cache: PartialsCache, subtree: int, place: _Place, rows: list[int]) -> int:
    near, far = _halfway(cache, place, rows[1], rows[2])
    cache.fit(cache.sides(subtree), (near, far), rows[0])
    pruned = cache.send(cache.spare_slot + 3, cache.sides(subtree), rows[0])
    cache.fit(place.near, (far, pruned), rows[1])
    near = cache.send(cache.spare_slot, place.near, rows[1])
    return cache.fit(cache.sides(place.target), (near, pruned), rows[2])
