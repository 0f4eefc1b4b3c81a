"""A slow, plain pruning in NumPy and SciPy. It shares no code with phylojax.

It keeps logarithms at every node, so nothing underflows on the way up.
"""

import itertools

import numpy as np
from scipy import linalg, special

IUPAC = {"R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC", "U": "T"}
IUPAC |= {"B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG", "N": "ACGT"}


def gamma_rates(shape, categories, median=False):
    if median:
        rates = special.gammaincinv(shape, (np.arange(categories) + 0.5) / categories)
        return rates / rates.mean()
    edges = special.gammaincinv(shape, np.arange(categories + 1) / categories)
    return np.diff(special.gammainc(shape + 1, edges)) * categories


def gtr(exchangeabilities, frequencies):
    matrix = np.zeros((len(frequencies),) * 2)
    matrix[np.triu_indices(len(frequencies), 1)] = exchangeabilities
    return (matrix + matrix.T) * np.asarray(frequencies)


def generator(rates):
    rates = rates - np.diag(np.diag(rates))
    return rates - np.diag(rates.sum(axis=1))


def indicators(sequences, names, states):
    """[tip, site, state]"""
    width, codes = len(states[0]), IUPAC if list(states) == list("ACGT") else {}

    def allowed(symbol):
        return [symbol] if symbol in states else codes.get(symbol, states)

    cells = np.array([sequences[name] for name in names]).view(f"U{width}")
    symbols, which = np.unique(cells, return_inverse=True)
    table = np.array([[state in allowed(x) for state in states] for x in symbols.tolist()], float)
    return table[which.reshape(len(names), -1)]


def transitions(q, times):
    """[branch, state, state], from one generator."""
    distinct, which = np.unique(times, return_inverse=True)
    return linalg.expm(q * distinct[:, None, None])[which]


def prune(tips, parents, matrices, root):
    """Site log-likelihoods of one class. Each inner node is numbered after its children."""
    matrices = np.maximum(matrices, 0)
    with np.errstate(divide="ignore"):
        below = [*np.log(tips), *np.zeros((len(parents) + 1 - len(tips), *tips.shape[1:]))]
        for node, parent in enumerate(parents):
            top = below[node].max(axis=1, keepdims=True, initial=-1e300)  # finite, if all are -inf
            below[parent] += top + np.log(np.exp(below[node] - top) @ matrices[node].T)
        return np.logaddexp.reduce(below[-1] + np.log(root), axis=1)


def site_log_likelihoods(
    tips, parents, lengths, rates, frequencies, categories=(1.0,), invariant=0
):
    frequencies = np.asarray(frequencies) / np.sum(frequencies)
    q = generator(np.asarray(rates))
    q /= -frequencies @ np.diag(q) * (1 - invariant)
    root = frequencies * (1 - invariant) / len(categories)
    terms = [prune(tips, parents, transitions(q * rate, lengths), root) for rate in categories]
    with np.errstate(divide="ignore"):
        terms.append(np.log(invariant * tips.min(axis=0) @ frequencies))
    return np.logaddexp.reduce(terms, axis=0)


def slope(function, x, direction, step=1e-3, one_sided=False):
    """A directional derivative, by differences of fourth order."""
    weights = {0: -25, 1: 48, 2: -36, 3: 16, 4: -3} if one_sided else {-2: 1, -1: -8, 1: 8, 2: -1}
    values = (w * np.asarray(function(x + k * step * direction)) for k, w in weights.items())
    return sum(values) / (12 * step)


def scaled(rates, frequencies):
    """The generator at mean rate 1."""
    q = generator(np.asarray(rates))
    return q / -(np.asarray(frequencies) @ np.diag(q) / np.sum(frequencies))


def mixture(tips, tree, classes, lengths=None):
    """Site log-likelihoods. A class is its generator on each branch, and its root weights."""
    times = np.asarray(tree.lengths if lengths is None else lengths)[:, None, None]
    terms = [prune(tips, tree.parents, linalg.expm(q * times), root) for q, root in classes]
    return np.logaddexp.reduce(terms, axis=0)


def histories(tips, tree, classes):
    """By enumeration: all assignments of the inner nodes, and chances [assignment, class, site]."""
    count, _, states = tips.shape
    assigned = np.array(
        list(itertools.product(range(states), repeat=len(tree.parents) + 1 - count))
    )
    chances = []
    for q, root in classes:
        matrices = linalg.expm(q * np.asarray(tree.lengths)[:, None, None])
        chance = np.outer(root[assigned[:, -1]], np.ones(tips.shape[1]))
        for node, parent in enumerate(tree.parents):
            rows = matrices[node][assigned[:, parent - count]]
            chance *= (
                rows @ tips[node].T
                if node < count
                else np.take_along_axis(rows, assigned[:, [node - count]], 1)
            )
        chances.append(chance)
    return assigned, np.stack(chances, axis=1)
