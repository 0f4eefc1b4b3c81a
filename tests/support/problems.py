"""Seeded random trees, alignments and models."""

import dataclasses
import itertools

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

import phylojax as pj

from support import plain

CODONS = [
    codon
    for codon in map("".join, itertools.product("ACGT", repeat=3))
    if codon not in ("TAA", "TAG", "TGA")
]
NAMED = {4: ("dna", "ACGT"), 20: ("protein", "ARNDCQEGHILKMFPSTWYV"), 61: ("codon", CODONS)}


def random_tree(rng, tips, polytomies=False, scale=0.15):
    loose, parents = list(range(tips)), {}
    while len(loose) > 1:
        node = len(parents) + len(loose)
        for _ in range(min(len(loose), rng.choice([2, 2, 3, 5]) if polytomies else 2)):
            parents[loose.pop(rng.integers(len(loose)))] = node
        loose.append(node)
    lengths = rng.exponential(scale, len(parents)) + 0.01
    return pj.Tree([f"t{i}" for i in range(tips)], [parents[i] for i in sorted(parents)], lengths)


def renumbered(rng, tree):
    """The same tree, with its tips and its inner nodes in a random order."""
    tips, root = len(tree.names), len(tree.parents)
    old = np.concatenate([rng.permutation(tips), tips + rng.permutation(root - tips)])
    parents = np.append(np.argsort(old), root)[tree.parents[old]]
    return pj.Tree([tree.names[k] for k in old[:tips]], parents, np.asarray(tree.lengths)[old])


def random_alignment(rng, names, sites, n_states=4):
    """Sites that run from constant to random, with gaps and, in DNA, ambiguity codes."""
    alphabet, states = NAMED.get(n_states) or (
        None,
        "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[:n_states],
    )
    unclear = ["-" * len(states[0]), *(plain.IUPAC if n_states == 4 else [])]
    shape = len(names), sites
    changed = rng.random(shape) < rng.random(sites) ** 2
    cells = np.where(changed, rng.choice(list(states), shape), rng.choice(list(states), sites))
    cells = np.where(rng.random(shape) < 0.1, rng.choice(unclear, shape), cells)
    sequences = dict(zip(names, map("".join, cells), strict=True))
    return pj.Alignment(sequences, alphabet or pj.Alphabet(states))


def reroot(tree, node):
    """The same unrooted tree, hung from an inner node. The old root must be a polytomy."""
    tips, count = len(tree.names), len(tree.parents)
    neighbours = {i: [] for i in range(count + 1)}
    for child, (parent, length) in enumerate(zip(tree.parents, tree.lengths.tolist(), strict=True)):
        neighbours[child].append((parent, length))
        neighbours[parent].append((child, length))
    order, above = [node], {node: None}
    for here in order:
        for other, length in neighbours[here]:
            if other not in above:
                above[other] = here, length
                order.append(other)
    old = [*range(tips), *(i for i in reversed(order) if i >= tips)]
    parents = [old.index(above[i][0]) for i in old[:-1]]
    return pj.Tree(tree.names, parents, [above[i][1] for i in old[:-1]])


@dataclasses.dataclass
class Problem:
    """GTR+I+G on a tree, as a function of one vector: lengths, rates, frequencies, shape, +I."""

    alignment: pj.Alignment
    tree: pj.Tree
    categories: int
    x: np.ndarray

    def split(self, x):
        branches, states = len(self.tree.parents), len(self.alignment.alphabet.states)
        return x[:branches], x[branches : -states - 2], x[-states - 2 : -2], x[-2], x[-1]

    def arguments(self, x):
        lengths, rates, frequencies, shape, invariant = self.split(x)
        gamma = pj.Gamma(shape, self.categories)
        return pj.Model(pj.GTR(rates, frequencies), gamma, invariant), lengths

    def score(self, x, likelihood):
        return likelihood(*self.arguments(x))

    def sites(self, x, likelihood):
        return likelihood.sites(*self.arguments(x))

    def expected_sites(self, x):
        lengths, rates, frequencies, shape, invariant = self.split(x)
        states = self.alignment.alphabet.states
        return plain.site_log_likelihoods(
            plain.indicators(self.alignment.to_dict(), self.tree.names, states),
            self.tree.parents,
            lengths,
            plain.gtr(rates, frequencies),
            frequencies,
            plain.gamma_rates(shape, self.categories),
            invariant,
        )

    def expected(self, x):
        return self.expected_sites(x).sum()

    def likelihood(self, engine):
        return pj.Likelihood(self.alignment, self.tree, engine=engine)


def random_problem(seed, tips=7, sites=40, states=4, categories=4, polytomies=False):
    rng = np.random.default_rng(seed)
    tree = random_tree(rng, tips, polytomies)
    alignment = random_alignment(rng, tree.names, sites, states)
    rates, frequencies = rng.gamma(3, 1 / 3, states * (states - 1) // 2), rng.gamma(5, 1, states)
    x = np.concatenate(
        [tree.lengths, rates, frequencies, [rng.uniform(0.3, 2), rng.uniform(0.05, 0.4)]]
    )
    return Problem(alignment, tree, categories, x)


def tips_of(alignment, tree):
    return plain.indicators(alignment.to_dict(), tree.names, alignment.alphabet.states)


def assert_gradient_is_right(likelihood, model, lengths):
    """Along a random direction in all leaves at once, beside differences under vmap."""
    x, unravel = ravel_pytree((model, lengths))
    direction = x * np.random.default_rng(0).normal(size=len(x))
    score = jax.value_and_grad(lambda x, likelihood: likelihood(*unravel(x)))
    points = x[None] + 1e-4 * np.outer([0, -2, -1, 1, 2], direction)
    values, gradients = jax.jit(jax.vmap(score, (0, None)))(points, likelihood)
    expected = values[1:] @ np.array([1, -8, 8, -1]) / 12e-4
    np.testing.assert_allclose(gradients[0] @ direction, expected, rtol=1e-6)


def assert_slope_is_right(function, point, expected=None, rtol=1e-6):
    """The value, and the gradient along a random direction, beside `expected` or differences."""
    x, unravel = ravel_pytree(point)
    x = np.asarray(x)
    direction = x * np.random.default_rng(0).normal(size=len(x))
    score = jax.jit(jax.value_and_grad(lambda x: function(*unravel(x))))
    value, gradient = score(x)
    plainly = expected and (lambda x: expected(*jax.device_get(unravel(x))))
    if plainly:
        np.testing.assert_allclose(value, plainly(x), rtol=1e-11)
    slope = plain.slope(plainly or (lambda x: score(x)[0]), x, direction, step=1e-4)
    np.testing.assert_allclose(gradient @ direction, slope, rtol=rtol)
