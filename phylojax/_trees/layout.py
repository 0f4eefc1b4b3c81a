"""Where the nodes of a tree lie in a drawing."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Integer

from phylojax._trees import clades, levels


class Layout(NamedTuple):
    points: Float[np.ndarray, "node 2"]
    lines: Float[np.ndarray, "branch corner 2"]  # each from the parent to the node
    angles: Float[np.ndarray, " node"]  # the direction in which each branch ends, in radians


def _spans(
    parents: Integer[np.ndarray, " branch"],
) -> tuple[list[int], list[list[int]], np.ndarray]:
    """The nodes downward, their children, and the first and last row of the tips below each."""
    children = levels.children_in_order(parents)
    order = levels.downward(children, len(parents))
    sizes = clades.counts_below(parents, (node for node in order if not children[node]))
    firsts = np.zeros(len(children))
    for node in order:
        firsts[children[node]] = (
            firsts[node] + np.cumsum(sizes[children[node]]) - sizes[children[node]]
        )
    return order, children, np.stack([firsts, firsts + sizes - 1], axis=1)


def drawn_lengths(lengths: Float[np.ndarray, " branch"]) -> Float[np.ndarray, " branch"]:
    """A tree without lengths gets equal ones. Other faults are drawn as zero."""
    known = np.isfinite(lengths)
    return np.where(known, np.maximum(lengths, 0), 0) if known.any() else np.ones(len(lengths))


def rectangular(parents: Integer[np.ndarray, " branch"], lengths: np.ndarray) -> Layout:
    """x is the distance from the root, and tips lie at y = 0, 1, ... in their Newick order."""
    order, children, spans = _spans(parents)
    points = np.stack([np.zeros(len(spans)), spans[:, 0]], axis=1)
    for node in order[1:]:
        points[node, 0] = points[parents[node], 0] + lengths[node]
    for node in reversed(order):
        if children[node]:
            points[node, 1] = (points[children[node][0], 1] + points[children[node][-1], 1]) / 2
    corners = np.stack([points[parents, 0], points[:-1, 1]], axis=1)
    return Layout(
        points, np.stack([points[parents], corners, points[:-1]], axis=1), 0 * points[:, 0]
    )


def unrooted(parents: Integer[np.ndarray, " branch"], lengths: np.ndarray) -> Layout:
    """Each subtree has a wedge in proportion to its tips, so no branches cross."""
    order, _, spans = _spans(parents)
    angles = 2 * np.pi * spans.mean(axis=1) / (spans[-1, 1] + 1)
    steps = lengths[:, None] * np.stack([np.cos(angles[:-1]), np.sin(angles[:-1])], axis=1)
    points = np.zeros((len(spans), 2))
    for node in order[1:]:
        points[node] = points[parents[node]] + steps[node]
    return Layout(points, np.stack([points[parents], points[:-1]], axis=1), angles)
