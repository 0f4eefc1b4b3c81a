"""The one tree on which the draws of a dating run are shown."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Integer

from phylojax._trees import levels
from phylojax._trees.tree import Tree
from phylojax.bayes._inference.posterior import Estimate, Posterior, estimate
from phylojax.bayes._topology.result import TreePosterior


class Summary(NamedTuple):
    """A node stands for the common ancestor of its tips in each draw (Heled and Bouckaert 2013).

    Unlike the mean over just the draws that have its clade, that never puts it above its parent.
    """

    tree: Tree
    nodes: Integer[np.ndarray, "chain draw node"]

    def estimate(self, posterior: Posterior, name: str) -> Estimate:
        """Of a site with a number for each node, or for each branch."""
        if posterior.method != "mcmc":
            return posterior[name]
        draws = posterior.draws[name]
        count = draws.shape[2]  # a root has no branch, so the draws' mean stands in for it
        padded = np.concatenate([draws, draws.mean(axis=2, keepdims=True)], axis=2)
        return estimate(np.take_along_axis(padded, self.nodes[:, :, :count], axis=2), is_chain=True)


def of(posterior: Posterior, start: Tree) -> Summary:
    count = len(start.parents) + 1
    if posterior.method != "mcmc":
        shape = posterior.draws["heights"].shape if posterior.n_draws else (0, 0, count)
        return Summary(start, np.broadcast_to(np.arange(count), shape))
    tree = TreePosterior(posterior).maximum_clade_credibility()
    parents, heights = (posterior.samples[name] for name in ("parents", "heights"))
    nodes, draws = np.tile(np.arange(count), (len(parents), 1)), np.arange(len(parents))
    children = levels.children_of(np.asarray(tree.parents))
    for node in reversed(levels.downward(children, count - 1)):
        pair = nodes[:, children[node] or [node, node]]
        while (apart := draws[pair[:, 0] != pair[:, 1]]).size:
            own = np.where(pair[apart] < count - 1, heights[apart[:, None], pair[apart]], np.inf)
            lower = own.argmin(axis=1)
            pair[apart, lower] = parents[apart, pair[apart, lower]]
        nodes[:, node] = pair[:, 0]
    return Summary(tree, nodes.reshape(posterior.draws["heights"].shape))
