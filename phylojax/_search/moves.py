"""Rearrangements, scored from the messages at hand with Newton steps on the branches they touch."""

from collections.abc import Iterable, Set
from typing import NamedTuple

import numpy as np

from phylojax._likelihood.partials_cache import SPARE_LENGTHS, SPARE_SLOTS, Sides, Workbench
from phylojax._trees.unrooted import Node

# A regraft is looked for along so many paths at once, while they lose no more than so much.
_PATHS, _LOSS = 6, 30.0
_RADIUS = (SPARE_SLOTS - 4) // _PATHS
_FITTED, _FITTED_LOSS = 3, 8.0  # so many of the best places get Newton steps, if they are this near


class Move(NamedTuple):
    log_likelihood: float
    nodes: list[Node]
    lengths: dict[int, np.ndarray]  # by edge


def apply(bench: Workbench, move: Move) -> None:
    bench.link(move.nodes)
    for edge, length in move.lengths.items():
        bench.set_length(edge, length)


def smooth(bench: Workbench, edges: Iterable[int]) -> float:
    """Fits these lengths in turn, and gives the log-likelihood."""
    for edge in edges:
        bench.fit(bench.sides(2 * edge), bench.sides(2 * edge + 1), edge)
        bench.spoil((2 * edge, 2 * edge + 1))
    return bench.run()[-1]


def score(bench: Workbench, edge: int) -> float:
    """The log-likelihood, from the messages next to an edge."""
    bench.score(bench.message(2 * edge), *bench.sides(2 * edge + 1))
    return bench.run()[-1]


def interchanges(bench: Workbench, choices: Iterable[tuple[int, int]], rounds: int) -> list[Move]:
    """Each is an inner edge, and 0 or 1. That edge is fitted, and then all five in each round."""
    tried = [bench.web.interchanged(*choice) for choice in choices]
    moves, most = [], SPARE_LENGTHS // 5
    for batch in (tried[k : k + most] for k in range(0, len(tried), most)):
        touched = [
            [first[0] >> 1, *(x >> 1 for x in first[1:] + second[1:])] for first, second in batch
        ]
        rows = bench.spare_length + np.arange(5 * len(batch)).reshape(-1, 5)
        bench.lengths[rows] = bench.lengths[touched]
        places = [
            _fit_quartet(bench, *own, rounds) for own in zip(batch, rows.tolist(), strict=True)
        ]
        scores = bench.run()
        for nodes, place, own, lengths in zip(
            batch, places, touched, bench.lengths[rows], strict=True
        ):
            moves.append(Move(scores[place], nodes, dict(zip(own, lengths, strict=True))))
    return moves


def _fit_quartet(bench: Workbench, nodes: list[Node], rows: list[int], rounds: int) -> int:
    arrows, middle = nodes[0][1:] + nodes[1][1:], rows[0]
    slots, across = [bench.message(arrow) for arrow in arrows], bench.spare_slot + 4
    place = bench.fit((slots[0], slots[1]), (slots[2], slots[3]), middle)
    for _ in range(rounds):
        for k, arrow in enumerate(arrows):
            if k % 2 == 0:
                bench.send(across, (slots[2 - k], slots[3 - k]), middle)
            bench.fit(bench.sides(arrow), (slots[k ^ 1], across), rows[1 + k])
            slots[k] = bench.send(bench.spare_slot + k, bench.sides(arrow), rows[1 + k])
        place = bench.fit((slots[0], slots[1]), (slots[2], slots[3]), middle)
    return place


class _Place(NamedTuple):
    target: int  # an arrow that points towards where the subtree was
    near: Sides  # what enters its edge from there, without the subtree
    crossed: tuple[int, ...]  # the edges on the way, whose splits the regraft breaks


def best_regraft(bench: Workbench, subtree: int, now: float) -> Move | None:
    """Of the subtree behind an arrow, if any comes near the present log-likelihood."""
    places = _near_places(bench, subtree, now)[:_FITTED]
    if not places:
        return None
    scores, rows = _fit_places(bench, subtree, places)
    best = int(np.argmax(scores))
    nodes, stays, freed = bench.web.regrafted(subtree, target := places[best].target)
    edges = [subtree >> 1, freed, target >> 1, stays]
    lengths = bench.lengths[[*rows[best], bench.spare_length]]
    return Move(scores[best], nodes, dict(zip(edges, lengths, strict=True)))


def broken_by_regrafts(bench: Workbench, subtree: int, edges: Set[int], least: float) -> set[int]:
    """Those of `edges` that the subtree can cross, and keep a log-likelihood above `least`."""
    places = [x for x in _near_places(bench, subtree, least) if not edges.isdisjoint(x.crossed)]
    places = places[: (SPARE_LENGTHS - 2) // 3]
    scores = _fit_places(bench, subtree, places)[0] if places else []
    rivals = [place for place, score in zip(places, scores, strict=True) if score > least]
    return {edge for place in rivals for edge in place.crossed if edge in edges}


def _near_places(bench: Workbench, subtree: int, now: float) -> list[_Place]:
    """Where the subtree may score near `now` once its branches are fitted, the best first."""
    lengths, spare = bench.lengths, bench.spare_length
    a, b = bench.web.sources[subtree ^ 1]
    lengths[spare] = lengths[a >> 1] + lengths[b >> 1]
    lengths[spare + 1] = np.maximum(lengths[subtree >> 1], 2 * bench.least_half)
    return [place for value, place in _explore(bench, subtree, now) if value > now - _FITTED_LOSS]


def _fit_places(
    bench: Workbench, subtree: int, places: list[_Place]
) -> tuple[list[float], np.ndarray]:
    """The score of each, and the rows of its three fitted lengths."""
    lengths, spare = bench.lengths, bench.spare_length
    rows = spare + 2 + np.arange(3 * len(places)).reshape(-1, 3)
    lengths[rows] = lengths[[[spare + 1, *[bench.web.edges + (x.target >> 1)] * 2] for x in places]]
    at = [_fit_place(bench, subtree, *own) for own in zip(places, rows.tolist(), strict=True)]
    scores = bench.run()
    return [scores[k] for k in at], rows


def _halfway(bench: Workbench, place: _Place, near: int, far: int) -> Sides:
    """The messages that meet on the place's edge, after branches with these rows of lengths."""
    is_tip = place.target >> 1 < bench.tips
    return bench.send(bench.spare_slot, place.near, near), bench.send(
        bench.spare_light if is_tip else bench.spare_slot + 1, bench.sides(place.target), far
    )


def _explore(bench: Workbench, subtree: int, now: float) -> list[tuple[float, _Place]]:
    """Scores the middles of edges, outward from the subtree and a step at a time. Best first."""
    sources, free = bench.web.sources, iter(range(bench.spare_slot + 4, bench.room.slots))
    own = bench.send(bench.spare_slot + 2, bench.sides(subtree), bench.spare_length + 1)
    ends = sources[subtree ^ 1]
    paths = [
        (_Place(x, bench.sides(y), ()), bench.spare_length)
        for x, y in (ends, ends[::-1])
        if sources[x]
    ]
    found: list[tuple[float, _Place]] = []
    for _ in range(_RADIUS):
        places, at = [], []
        for (arrow, sides, crossed), length in paths:
            arriving = bench.send(next(free), sides, length)
            for target, other in sources[arrow], sources[arrow][::-1]:
                near = arriving, bench.message(other)
                places.append(_Place(target, near, (*crossed, arrow >> 1)))
                half = bench.web.edges + (target >> 1)
                at.append(bench.score(*_halfway(bench, places[-1], half, half), own))
        if not places:
            break
        scores = bench.run()
        ranked = sorted(zip([scores[k] for k in at], places, strict=True), reverse=True)
        found += ranked
        onward = [x for value, x in ranked if value > now - _LOSS and sources[x.target]]
        paths = [(x, x.target >> 1) for x in onward[:_PATHS]]
    return sorted(found, reverse=True)


def _fit_place(bench: Workbench, subtree: int, place: _Place, rows: list[int]) -> int:
    near, far = _halfway(bench, place, rows[1], rows[2])
    bench.fit(bench.sides(subtree), (near, far), rows[0])
    own = bench.send(bench.spare_slot + 3, bench.sides(subtree), rows[0])
    bench.fit(place.near, (far, own), rows[1])
    near = bench.send(bench.spare_slot, place.near, rows[1])
    return bench.fit(bench.sides(place.target), (near, own), rows[2])
