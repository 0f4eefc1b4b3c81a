"""Topologies by brute force. It shares no code with the rearrangements of phylojax."""

import itertools
from collections import Counter

import numpy as np
from scipy import stats

import phylojax as pj


def rooted_shapes(tips):
    """As nested pairs."""
    if len(tips) == 1:
        yield tips[0]
    for size in range(len(tips) - 1):
        for others in itertools.combinations(tips[1:], size):
            rest = [tip for tip in tips[1:] if tip not in others]
            yield from itertools.product(rooted_shapes([tips[0], *others]), rooted_shapes(rest))


def newick(shape):
    return shape if isinstance(shape, str) else f"({','.join(map(newick, shape))})"


def unrooted_trees(names):
    return [pj.parse_newick(newick((names[0], *x)) + ";") for x in rooted_shapes(list(names[1:]))]


def clades(parents, tips, rooted=True):
    """What tells a topology from all others."""
    below = [set() for _ in range(len(parents) + 1)]
    for tip in range(tips):
        node = tip
        while node < len(parents):
            below[node].add(tip)
            node = parents[node]
    sides = (x if rooted or 0 not in x else set(range(tips)) - x for x in below[tips:-1])
    return frozenset(map(frozenset, sides))


def assert_same_shares(first, second):
    """Of two independent samples of categories."""
    counts = Counter(first), Counter(second)
    common = [x for x, count in (counts[0] + counts[1]).items() if count >= 20]
    table = [
        [own[x] for x in common] + [own.total() - sum(own[x] for x in common) + 1] for own in counts
    ]
    assert len(common) > 10
    assert stats.chi2_contingency(table).pvalue > 1e-4


def regrafted(rng, parents, lengths):
    """After a random subtree has moved to a random branch, with one new length."""
    parents, lengths, root = list(parents), np.array(lengths), len(parents)

    def is_below(node, top):
        return node == top or (node != root and is_below(parents[node], top))

    node = rng.choice([x for x in range(root) if parents[x] != root])
    joint = parents[node]
    (sibling,) = (x for x in range(root) if parents[x] == joint and x != node)
    parents[sibling] = parents[joint]
    target = rng.choice([x for x in range(root) if not is_below(x, joint)])
    parents[joint], parents[target] = parents[target], joint
    lengths[..., rng.integers(root)] = rng.exponential(0.1)
    return np.array(parents), lengths
