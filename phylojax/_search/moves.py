"""NNI and SPR moves, scored from cached partials with Newton steps on the nearby branches."""

from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from phylojax._likelihood.partials_cache import SPARE_LENGTHS, SPARE_SLOTS, PartialsCache, Sides
from phylojax._trees.unrooted import Node

# A regraft is looked for along so many paths at once, while they lose no more than so much.
_PATHS, _LOSS = 6, 30.0
_RADIUS = (SPARE_SLOTS - 4) // _PATHS
_FITTED, _FITTED_LOSS = 3, 8.0  # so many of the best places get Newton steps, if they are this near


# Whether a branch may have on one side just the tips behind two arrows.
MayJoin = Callable[[int, int], bool] | None
Choice = tuple[int, int]  # an inner edge, and which of the two interchanges across it


class Move(NamedTuple):
    log_likelihood: float
    nodes: list[Node]
    changed: list[int]  # the arrows that get new splits, each after its sources
    edges: list[int]
    lengths: Float[np.ndarray, "edge column"]  # of those edges


def apply(cache: PartialsCache, move: Move) -> None:
    cache.link(move.nodes, move.changed)
    cache.set_lengths(move.edges, move.lengths)


def smooth(cache: PartialsCache, edges: Sequence[int]) -> float:
    """Fits these lengths in turn, and gives the log-likelihood."""
    for edge in edges:
        cache.fit(cache.sides(2 * edge), cache.sides(2 * edge + 1), edge)
        cache.invalidate((2 * edge, 2 * edge + 1))
    value = score(cache, edges[-1])
    cache.halve(edges)
    return value


def score(cache: PartialsCache, edge: int) -> float:
    """The log-likelihood, from the messages next to an edge."""
    cache.score(cache.message(2 * edge), *cache.sides(2 * edge + 1))
    return cache.run()[-1]


def rough_scores(cache: PartialsCache, choices: Sequence[Choice], least: float) -> list[float]:
    """Score interchanges with only the middle length optimised, or give up below `least`."""
    scores, sources, message = [], cache.unrooted.sources, cache.message
    for first in range(0, len(choices), SPARE_LENGTHS):
        batch, at = choices[first : first + SPARE_LENGTHS], []
        cache.lengths[cache.spare_length :][: len(batch)] = cache.lengths[[x for x, _ in batch]]
        for row, (edge, which) in enumerate(batch, cache.spare_length):
            (a, b), others = cache.sides(2 * edge), sources[2 * edge + 1]
            at.append(cache.fit((a, message(others[which])), (b, message(others[1 - which])), row))
        found = cache.run(least)
        scores += [found[k] for k in at]
    return scores


def interchange(cache: PartialsCache, choice: Choice, rounds: int = 1) -> Move:
    """An NNI move. The middle length is optimised, and in each of the `rounds` all five."""
    nodes, first = cache.unrooted.interchanged(*choice), cache.spare_length
    edges = [choice[0], *(x >> 1 for x in nodes[0][1:] + nodes[1][1:])]
    (lengths := cache.lengths[first : first + 5])[:] = cache.lengths[edges]
    _fit_quartet(cache, nodes, range(first, first + 5), rounds)
    return Move(cache.run()[-1], nodes, [2 * choice[0]], edges, lengths.copy())


def rescore(cache: PartialsCache, move: Move) -> None:
    """Score an interchange at its own five lengths, for the log-likelihoods of its patterns."""
    (_, *arrows), (_, *others) = move.nodes
    middle, spare = cache.spare_length, cache.spare_slot
    cache.lengths[middle : middle + 5] = move.lengths
    a, b, c, d = (
        cache.send(spare + k, cache.sides(x), middle + 1 + k) for k, x in enumerate(arrows + others)
    )
    cache.score(a, b, cache.send(spare + 4, (c, d), middle))
    cache.run()


def _fit_quartet(cache: PartialsCache, nodes: list[Node], rows: range, rounds: int) -> None:
    arrows, middle = nodes[0][1:] + nodes[1][1:], rows[0]
    slots, across = [cache.message(arrow) for arrow in arrows], cache.spare_slot + 4
    cache.fit((slots[0], slots[1]), (slots[2], slots[3]), middle, is_rough=rounds > 0)
    for left in reversed(range(rounds)):
        for k, arrow in enumerate(arrows):
            if k % 2 == 0:
                cache.send(across, (slots[2 - k], slots[3 - k]), middle)
            cache.fit(cache.sides(arrow), (slots[k ^ 1], across), rows[1 + k])
            slots[k] = cache.send(cache.spare_slot + k, cache.sides(arrow), rows[1 + k])
        cache.fit((slots[0], slots[1]), (slots[2], slots[3]), middle, is_rough=left > 0)


class _Place(NamedTuple):
    target: int  # an arrow that points towards where the subtree was
    near: Sides  # what enters its edge from there, without the subtree
    crossed: tuple[int, ...]  # the arrows on the way, whose splits the regraft breaks


def best_regraft(
    cache: PartialsCache, subtree: int, now: float, may_join: MayJoin = None
) -> Move | None:
    """The best SPR move of the subtree behind an arrow, if any scores near `now`."""
    places = _near_places(cache, subtree, now, may_join)[:_FITTED]
    if not places:
        return None
    scores, rows = _fit_places(cache, subtree, places)
    best = int(np.argmax(scores))
    nodes, stays, freed = cache.unrooted.regrafted(subtree, target := places[best].target)
    edges = [subtree >> 1, freed >> 1, target >> 1, stays >> 1]
    lengths = cache.lengths[[*rows[best], cache.spare_length]]
    changed = [x for x in places[best].crossed[::-1] if x >> 1 != freed >> 1]
    return Move(scores[best], nodes, [freed, *changed], edges, lengths)


def broken_by_regrafts(
    cache: PartialsCache, subtree: int, edges: Set[int], least: float
) -> set[int]:
    """Those of `edges` that the subtree can cross, and keep a log-likelihood above `least`."""
    places = [
        x
        for x in _near_places(cache, subtree, least, None)
        if any(y >> 1 in edges for y in x.crossed)
    ]
    places = places[: (SPARE_LENGTHS - 2) // 3]
    scores = _fit_places(cache, subtree, places)[0] if places else []
    rivals = [place for place, score in zip(places, scores, strict=True) if score > least]
    return {arrow >> 1 for place in rivals for arrow in place.crossed} & edges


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


def _near_places(cache: PartialsCache, subtree: int, now: float, may_join: MayJoin) -> list[_Place]:
    """Where the subtree may score near `now` once its branches are fitted, the best first.

    It scores the middles of edges, a step at a time outward from the subtree.
    """
    sources, halves, spare = cache.unrooted.sources, cache.unrooted.edges, cache.spare_slot
    send, sides, free = cache.send, cache.sides, iter(range(spare + 4, cache.layout.slots))
    lengths, row, ends = cache.lengths, cache.spare_length, sources[subtree ^ 1]
    lengths[row] = lengths[ends[0] >> 1] + lengths[ends[1] >> 1]
    lengths[row + 1] = 2 * lengths[halves + (subtree >> 1)]
    pruned = send(spare + 2, sides(subtree), row + 1)
    paths: list[Any] = [(x, sides(y), (), row) for x, y in (ends, ends[::-1]) if sources[x]]
    scored: list[tuple[float, Any]] = []
    for _ in range(_RADIUS):
        places = []
        for arrow, entering, crossed, length in paths:
            arriving, crossed = send(next(free), entering, length), (*crossed, arrow)
            for target, other in zip(sources[arrow], sides(arrow)[::-1], strict=True):
                if may_join is None or may_join(subtree, target):
                    near, half = (arriving, other), halves + (target >> 1)
                    far = send(spare + 1, sides(target), half)
                    at = cache.score(send(spare, near, half), far, pruned)
                    places.append((at, (target, near, crossed)))
        if not places:
            break
        scores = cache.run()
        ranked = sorted(
            [(scores[at], x) for at, x in places if scores[at] > now - _LOSS], reverse=True
        )
        scored += ranked
        paths = [(*x, x[0] >> 1) for _, x in ranked if sources[x[0]]][:_PATHS]
    near_enough = (x for x in scored if x[0] > now - _FITTED_LOSS)
    return [_Place(*x) for _, x in sorted(near_enough, reverse=True)]


def _fit_place(cache: PartialsCache, subtree: int, place: _Place, rows: list[int]) -> int:
    near = cache.send(cache.spare_slot, place.near, rows[1])
    far = cache.send(cache.spare_slot + 1, cache.sides(place.target), rows[2])
    cache.fit(cache.sides(subtree), (near, far), rows[0])
    pruned = cache.send(cache.spare_slot + 3, cache.sides(subtree), rows[0])
    cache.fit(place.near, (far, pruned), rows[1])
    near = cache.send(cache.spare_slot, place.near, rows[1])
    return cache.fit(cache.sides(place.target), (near, pruned), rows[2], is_rough=False)
