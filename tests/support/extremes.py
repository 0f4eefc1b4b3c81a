"""Seeded problems at the edge of the range of floats, with their exact answers."""

import dataclasses

import jax
import numpy as np
from numpy.testing import assert_allclose

import phylojax as pj

from support import exact, plain
from support.problems import random_tree

STATES = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
BEYOND_FLOATS = 1e290


def ladder(tips):
    return np.array([tips, *range(tips, 2 * tips - 1), *range(tips + 1, 2 * tips - 1)])


class Extreme:
    """A topology with data. Each draw of lengths and parameters uses the same compiled code.

    The shape is "star", "ladder" or "clumps", and the kind of model "plain", "stiff" or "ordered".
    """

    def __init__(self, seed, shape, kind, tips, states, classes=2):
        self.rng = rng = np.random.default_rng(seed)
        self.kind, self.states, self.classes = kind, states, classes
        names = [f"t{k}" for k in range(tips)]
        parents = {"star": [tips] * tips, "ladder": ladder(tips)}.get(shape)
        parents = random_tree(rng, tips, polytomies=True).parents if parents is None else parents
        self.tree = pj.Tree(names, parents)
        # Runs of two states, which may be far apart; a mix of them; noise; and a constant site.
        pairs = [[0, states - 1], *(rng.choice(states, 2, replace=False) for _ in range(3))]
        columns = [np.where(np.arange(tips) < tips * rng.uniform(0.3, 0.6), *x) for x in pairs[:3]]
        columns += [rng.choice(pairs[3], tips), rng.integers(states, size=tips), np.ones(tips, int)]
        cells = np.array(list(STATES))[np.transpose(columns)]
        rows = dict(
            zip(
                names,
                map("".join, np.where(rng.random(cells.shape) < 0.03, "-", cells)),
                strict=True,
            )
        )
        self.alignment = pj.Alignment(rows, pj.Alphabet(STATES[:states]))
        self.tips = plain.indicators(rows, names, STATES[:states])

    def draw(self):
        """A model, lengths, and their exact pruning."""
        rng, tips, branches = self.rng, len(self.tips), len(self.tree.parents)
        short = 10 ** rng.uniform(-9, -2, 2)
        inner = [[0], [0, 0, 0, 0, 0, 0, 0, 0.05], [0, 1e-30], [1e-200, 1e-12]][rng.integers(4)]
        lengths = np.append(rng.choice(short, tips), rng.choice(inner, branches - tips))
        lengths[rng.choice(tips, 3, replace=False)] = 0.4, 0.02, rng.choice([0, 1e-100, 1e-5])
        first, second = np.triu_indices(self.states, 1)
        pairs = rng.uniform(0.5, 2, len(first))
        if self.kind == "stiff":
            pairs = rng.permutation(np.geomspace(1e-8, 1e6, len(first)))
        if self.kind == "ordered":
            pairs *= second - first == 1
        frequencies = rng.dirichlet(np.full(self.states, 30))
        weights, rates = rng.uniform(0.5, 1, self.classes), 10 ** rng.uniform(-2, 0, self.classes)
        model = exact.Gtr(pairs, frequencies, weights, rates, rng.uniform(0.01, 0.3))
        return model, lengths, exact.Pruning(self.tips, self.tree.parents, lengths, model)

    def direction(self, model):
        values = dataclasses.astuple(model)
        return exact.Gtr(*(x * self.rng.normal(size=np.shape(x)) for x in values))


def as_model(values):
    pairs, frequencies, weights, rates, invariant = values
    return pj.Model(pj.GTR(pairs, frequencies), pj.FreeRates(weights, rates), invariant)


def score(values, lengths, likelihood):
    return likelihood(as_model(values), lengths)


value_and_gradient = jax.jit(jax.value_and_grad(score, (0, 1)))


def assert_slopes(found, expected):
    """Those by a length of zero can be too large for a float. They then stay large and finite."""
    is_held = abs(expected) < BEYOND_FLOATS
    assert np.isfinite(found).all()
    assert (np.asarray(found)[~is_held] > BEYOND_FLOATS / 1e6).all()
    assert_allclose(found[is_held], expected[is_held].astype(float), rtol=1e-9, atol=1e-9)


def assert_exact(problem, engines, draws):
    likelihoods = [pj.Likelihood(problem.alignment, problem.tree, engine=x) for x in engines]
    for _ in range(draws):
        model, lengths, expected = problem.draw()
        values, direction = dataclasses.astuple(model), problem.direction(model)
        slopes, along = expected.by_lengths().sum(axis=1), float(expected.along(direction))
        for likelihood in likelihoods:
            value, (by_model, by_lengths) = value_and_gradient(values, lengths, likelihood)
            assert_allclose(value, float(expected.sites.sum()), rtol=1e-11)
            assert_slopes(by_lengths, slopes)
            assert_allclose(
                sum(map(np.vdot, by_model, dataclasses.astuple(direction))), along, 1e-9
            )
