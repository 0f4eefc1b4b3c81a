"""The posterior of a few dated tips, by enumeration and quadrature. It has its own densities."""

import itertools
from collections import Counter

import numpy as np
from scipy import stats

from phylojax.bayes._inference.posterior import estimate

from support.topologies import clades, rooted_shapes

POINTS = stats.qmc.Sobol(4, seed=0).random(2**13)


def parents_of(shape, tips):
    parents, numbers = {}, itertools.count(tips)

    def number(own):
        if isinstance(own, int):
            return own
        children = list(map(number, own))
        parents.update(dict.fromkeys(children, node := next(numbers)))
        return node

    number(shape)
    return np.array([parents[k] for k in sorted(parents)])


def grid(parents, ages, ancestors):
    """Heights `[point, node]` and their weights, or None if these tips cannot be ancestors."""
    tips, root = len(ages), len(parents)
    low = np.pad(np.array(ages, float), (0, tips - 1))
    for node, parent in enumerate(parents):
        low[parent] = max(low[parent], low[node])
    pinned = {parents[tip]: ages[tip] for tip in ancestors}
    if len(pinned) < len(ancestors) or any(low[node] > age for node, age in pinned.items()):
        return None
    heights, weights = np.tile(low, (len(POINTS), 1)), np.ones(len(POINTS))
    for node in sorted(set(range(tips, root + 1)) - set(pinned), reverse=True):
        share = POINTS[:, root - node]
        if node == root:
            heights[:, node] += share / (1 - share)
            weights /= (1 - share) ** 2
        else:
            room = heights[:, parents[node]] - low[node]
            heights[:, node] += share * room
            weights *= room
    return heights, weights


def exact(ages, log_density, fossils=()):
    """The share of each topology with its ancestors, and the mean root height and tree length."""
    return normalised(*integrals(ages, log_density, fossils))


def integrals(ages, log_density, fossils):
    shares, sums, tips = Counter(), np.zeros(2), len(ages)
    subsets = [x for k in range(len(fossils) + 1) for x in itertools.combinations(fossils, k)]
    for shape, ancestors in itertools.product(rooted_shapes(list(range(tips))), subsets):
        parents = parents_of(shape, tips)
        if points := grid(parents, ages, ancestors):
            heights, weights = points
            weights = weights * np.exp(log_density(parents, heights))
            shares[clades(parents, tips), ancestors] = weights.sum()
            sums += weights @ np.transpose(sizes(parents, heights))
    return shares, sums


def normalised(shares, sums):
    total = sum(shares.values())
    return {x: share / total for x, share in shares.items()}, sums / total


def sizes(parents, heights):
    above = np.take_along_axis(heights, np.broadcast_to(parents, heights[:, 1:].shape), axis=1)
    return heights[:, -1], (above - heights[:, :-1]).sum(axis=1)


def coalescent(heights, size, growth=0.0):
    tips, order = (heights.shape[1] + 1) // 2, heights.argsort(axis=1)
    lineages = np.where(order < tips, 1, -1).cumsum(axis=1)[:, :-1]
    times = np.minimum(np.sort(heights, axis=1), 200)
    waits = np.diff(np.expm1(growth * times) / growth if growth else times, axis=1) / size
    joins = (growth * heights[:, tips:] - np.log(size)).sum(axis=1)
    return joins - (lineages * (lineages - 1) / 2 * waits).sum(axis=1)


def birth_death(parents, heights, birth, death, sampling, present, origin=None, removes=False):
    """Stadler's (2010) density, for labelled trees, given samples on each side or an origin."""
    c1 = np.sqrt((birth - death - sampling) ** 2 + 4 * birth * sampling)
    c2 = -(birth - death - 2 * birth * present - sampling) / c1

    def unseen(t):
        shrunk = np.exp(-c1 * t) * (1 - c2)
        return (birth + death + sampling + c1 * (shrunk - 1 - c2) / (shrunk + 1 + c2)) / (2 * birth)

    def log_q(t):
        return c1 * t + 2 * np.log(np.exp(-c1 * t) * (1 - c2) + 1 + c2)

    tips, root = len(parents) // 2 + 1, heights[:, -1]
    total = (log_q(heights[:, :-1]) - log_q(heights[:, parents])).sum(axis=1)
    for tip in np.flatnonzero(heights[0, :tips]):
        if heights[0, tip] < heights[0, parents[tip]]:
            total += 0 if removes else np.log(unseen(heights[:, tip]))
        elif origin or parents[tip] < len(parents):
            total -= np.log(2 * birth)
        else:
            total -= np.inf
    if origin:
        return np.where(root < origin, total + log_q(root), -np.inf)
    return total - 2 * np.log(1 - unseen(root))


def pruning(parents, lengths, vectors, generator, frequencies, rates):
    """The log-likelihood at each row of `lengths`, of `vectors[tip, site, state]`."""
    values, right = np.linalg.eig(generator)
    decays = np.exp(np.multiply.outer(np.multiply.outer(lengths, rates), values))
    partials = [*vectors, *[1.0] * (len(vectors) - 1)]
    for node, parent in enumerate(parents):
        inside = (partials[node] @ np.linalg.inv(right).T) * decays[:, node, :, None]
        partials[parent] = partials[parent] * (inside @ right.T).real
    return np.log(np.maximum((partials[-1] @ frequencies).mean(axis=1), 1e-300)).sum(axis=1)


def assert_matches(posterior, expected):
    """The draws of a sampler, beside `exact`: within 4.5 standard errors, and 1% for quadrature."""
    (shares, means), shape = expected, posterior.draws["heights"].shape
    parents, heights, tips = *map(posterior.samples.get, ("parents", "heights")), shape[2] // 2 + 1
    drawn = [
        (clades(x, tips), tuple(np.flatnonzero(y[x[:tips]] == y[:tips]).tolist()))
        for x, y in zip(parents, heights, strict=True)
    ]
    assert all(shares.get(x) for x in drawn)
    events = [lambda x, tree=tree: x == tree for tree in shares]
    events += [lambda x, clade=clade: clade in x[0] for clade in {c for x in shares for c in x[0]}]
    events += [lambda x, tip=tip: tip in x[1] for tip in range(tips)]
    checks = list(zip(sizes(parents, heights), means, strict=True))
    for event in events:
        if 0.02 < (share := sum(p for x, p in shares.items() if event(x))) < 0.98:
            checks.append((np.array(list(map(event, drawn))), share))
    assert len(checks) > 8
    for values, mean in checks:
        own = estimate(values.reshape(shape[:2]), is_chain=True)
        assert own.ess > 0.03 * len(values)
        assert abs(own.mean - mean) < 4.5 * own.sd / own.ess**0.5 + 0.01 * mean, (own, mean)
