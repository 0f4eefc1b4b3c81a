"""Pruning of logarithms in long doubles, with transition matrices in decimals of 90 digits.

It shares neither code nor method with phylojax, and nothing in it can underflow.
"""

import dataclasses
import decimal
from decimal import Decimal

import numpy as np

PRECISE = decimal.Context(prec=90)
STEP = Decimal("1e-25")
decimals = np.vectorize(Decimal, otypes=[object])
add_logs = np.logaddexp.reduce


def longs(x):
    return np.vectorize(lambda y: np.longdouble(f"{y:.25e}"), otypes=[np.longdouble])(x)


def logs(x):
    def log(y):
        if not y:
            return -np.inf
        power = y.adjusted()
        return np.log(np.longdouble(f"{y.scaleb(-power):.25f}")) + power * np.log(np.longdouble(10))

    return np.vectorize(log, otypes=[np.longdouble])(x)


@dataclasses.dataclass
class Gtr:
    """With free rates and invariant sites. A class is a rate, and the last is the invariant one."""

    exchangeabilities: np.ndarray
    frequencies: np.ndarray
    weights: np.ndarray
    rates: np.ndarray
    invariant: float

    def tables(self, lengths, direction=None, step=0):
        """The generator and root weights of each class, and its matrix for each length."""
        values = [decimals(np.array(x, float)) for x in dataclasses.astuple(self)]
        if direction:
            changes = (decimals(np.array(x, float)) for x in dataclasses.astuple(direction))
            values = [x + step * change for x, change in zip(values, changes, strict=True)]
        pairs, frequencies, weights, rates, invariant = values
        frequencies, weights = frequencies / frequencies.sum(), weights / weights.sum()
        q = np.full((len(frequencies),) * 2, Decimal(0))
        q[np.triu_indices(len(q), 1)] = pairs
        q = (q + q.T) * frequencies
        q -= np.diag(q.sum(axis=1))
        q /= -(frequencies @ np.diag(q)) * (weights @ rates) * (1 - invariant)
        rates = np.append(rates, Decimal(0))
        root = np.outer(np.append(weights * (1 - invariant), invariant), frequencies)
        return rates[:, None, None] * q, root, taylor(q, np.outer(decimals(lengths), rates))


def taylor(q, times):
    """The plain series, whose cancellation the spare digits absorb."""
    size = float(abs(q).max() * times.max())
    assert size < 25
    term, powers = decimals(np.eye(len(q))), np.full(times.shape, Decimal(1))
    total = np.multiply.outer(powers, term)
    for m in range(1, len(q) + 30 + int(8 * size)):
        term, powers = term @ q / m, powers * times
        total += np.multiply.outer(powers, term)
    return total


class Pruning:
    """`tips` is [tip, site, state]. Vectors are [node, site, class, state]."""

    def __init__(self, tips, parents, lengths, model):
        self.model, self.parents = model, np.asarray(parents)
        self.lengths, self.kinds = np.unique(lengths, return_inverse=True)
        with decimal.localcontext(PRECISE):
            generators, root, matrices = model.tables(self.lengths)
        self.generators, self.root, self.matrices = longs(generators), logs(root), logs(matrices)
        below = np.zeros((len(parents) + 1, tips.shape[1], *root.shape), np.longdouble)
        below[: len(tips)] = np.where(tips > 0, 0, -np.inf)[:, :, None]
        inside, others = np.zeros((2, *below[:-1].shape), np.longdouble)
        for node, parent in enumerate(self.parents):
            inside[node] = add_logs(self.matrices[self.kinds[node]] + below[node, :, :, None], -1)
            others[node] = below[parent]
            below[parent] += inside[node]
        self.sites = add_logs(add_logs(below[-1] + self.root, -1), -1)
        above = np.zeros_like(below)
        above[-1] = self.root - self.sites[:, None, None]
        self.at_nodes = above.copy()
        for node, parent in reversed(list(enumerate(self.parents))):
            others[node] += above[parent]
            above[parent] += inside[node]
            moved = others[node][..., None] + self.matrices[self.kinds[node]]
            self.at_nodes[node] = above[node] = add_logs(moved, -2)
        self.below, self.inside, self.outside = below, inside, others

    def posteriors(self):
        """[node, site, class, state]"""
        return np.exp(self.at_nodes + self.below)

    def by_lengths(self):
        """[branch, site]. The derivative of P(t) is Q P(t)."""
        pairs = np.minimum(self.outside[..., None] + self.inside[..., None, :], 10_000)
        return (np.exp(pairs) * self.generators).sum(axis=(2, 3, 4))

    def along(self, direction):
        """The derivative of the total: that of each log probability, times its expected count."""
        with decimal.localcontext(PRECISE):
            ahead, behind = (self.model.tables(self.lengths, direction, x) for x in (STEP, -STEP))
            by_root, by_matrices = (
                longs((a - b) / np.where(a == 0, Decimal(1), (a + b) * STEP))
                for a, b in zip(ahead[1:], behind[1:], strict=True)
            )
        ends = self.outside[..., None] + self.below[:-1, :, :, None]
        counts = np.exp(ends + self.matrices[self.kinds, None]).sum(axis=1)
        return (counts * by_matrices[self.kinds]).sum() + (self.posteriors()[-1] * by_root).sum()
