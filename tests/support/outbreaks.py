"""Dated trees from the coalescent, drawn with NumPy alone, and sequences that evolve on them."""

from typing import NamedTuple

import numpy as np

import phylojax as pj


def coalesce(rng, ages, size):
    """The parents and the heights of the nodes, for tips of these ages."""
    heights, parents = list(ages), {}
    waiting, active, now = list(np.argsort(ages)), [], 0.0
    while waiting or len(active) > 1:
        pairs = len(active) * (len(active) - 1) / 2
        now += rng.exponential(size / pairs) if pairs else np.inf
        if waiting and now > ages[waiting[0]]:
            now = ages[waiting[0]]
            active.append(waiting.pop(0))
            continue
        for _ in range(2):
            parents[active.pop(rng.integers(len(active)))] = len(heights)
        active.append(len(heights))
        heights.append(now)
    return np.array([parents[k] for k in sorted(parents)]), np.array(heights)


def genealogy(rng, ages, size):
    parents, heights = coalesce(rng, ages, size)
    names = [f"t{k}" for k in range(len(ages))]
    return pj.Tree(names, parents, heights[parents] - heights[:-1]), heights


def collapsed(tree, shortest=1e-5):
    """With polytomies in place of the inner branches that are shorter."""
    count, lengths, parents = len(tree.parents), np.asarray(tree.lengths), tree.parents.copy()
    stays = np.append((np.arange(count) < len(tree.names)) | (lengths >= shortest), True)
    while not stays[parents].all():
        parents = np.where(stays[parents], parents, np.append(parents, count)[parents])
    numbers, kept = np.cumsum(stays) - 1, stays[:-1]
    return pj.Tree(tree.names, numbers[parents[kept]], lengths[kept], rooted=tree.rooted)


class Outbreak(NamedTuple):
    alignment: pj.Alignment
    tree: pj.Tree  # in years
    dates: dict
    heights: np.ndarray


def outbreak(seed=0, tips=14, sites=1500, rate=0.004, factors=1.0):
    rng = np.random.default_rng(seed)
    ages = np.linspace(0, 12, tips)
    tree, heights = genealogy(rng, ages, 3.0)
    factors = factors(tree) if callable(factors) else factors
    lengths = tree.lengths * rate * factors
    alignment = pj.simulate(tree, "HKY{4}+FQ", sites, seed=seed, lengths=lengths).alignment
    return Outbreak(alignment, tree, dict(zip(tree.names, 2020 - ages, strict=True)), heights)


def assert_mean(estimate, expected, error=0.0):
    """Within four standard errors, of the draws and of the expected value together."""
    allowed = 4 * np.hypot(estimate.sd / np.sqrt(np.nan_to_num(estimate.ess, nan=1)), error)
    assert np.all(abs(estimate.mean - expected) <= allowed + 1e-12), (estimate, expected)
