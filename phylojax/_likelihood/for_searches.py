"""The likelihood as searches and samplers need it: on passing trees, and by site pattern."""

import dataclasses
from collections.abc import Iterable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from phylojax._data import taxa
from phylojax._likelihood.likelihood import Likelihood, assemble
from phylojax._likelihood.prepared import Group, on_tree
from phylojax._trees.tree import Tree


def briefly_on(likelihood: Likelihood, tree: Tree) -> Likelihood:
    """`with_tree` for one of many trees: it compiles rarely, and has first derivatives only."""
    order = np.array(taxa.match(tree.names, likelihood.taxa))
    prepared = on_tree(likelihood._prepared, tree, order, briefly=True)
    return assemble(tree.names, likelihood._outline, prepared)


def with_repeats(likelihood: Likelihood) -> Likelihood:
    """Find site repeats inside jit, if the engine can, for many first derivatives on one tree."""
    prepared = likelihood._prepared
    if prepared.per_site:
        return likelihood
    find = prepared.setup.engine.with_repeats
    groups = (dataclasses.replace(group, plan=find(group.plan)) for group in prepared.groups)
    return _with_groups(likelihood, groups)


def _with_groups(likelihood: Likelihood, groups: Iterable[Group]) -> Likelihood:
    prepared = dataclasses.replace(likelihood._prepared, groups=tuple(groups))
    return assemble(likelihood.taxa, likelihood._outline, prepared)


def with_weights(likelihood: Likelihood, weights: Float[np.ndarray, " pattern"]) -> Likelihood:
    """The likelihood with each pattern counted so many times, as in a bootstrap replicate."""
    groups = likelihood._prepared.groups
    pairs = zip(
        groups, np.split(weights, np.cumsum([len(x.weights) for x in groups])), strict=False
    )
    return _with_groups(
        likelihood, (dataclasses.replace(x, weights=jnp.asarray(w, float)) for x, w in pairs)
    )


def pattern_weights(likelihood: Likelihood) -> Float[np.ndarray, " pattern"]:
    """The number of sites that have each pattern, group after group."""
    return np.concatenate([group.weights for group in likelihood._prepared.groups])


def site_patterns(likelihood: Likelihood) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each partition, the positions of its sites in the alignment, and their patterns."""
    patterns = np.asarray(likelihood._prepared.sites)
    return [(sites, patterns[sites]) for sites in likelihood._outline.positions]


def is_compiled_by_xla(likelihood: Likelihood) -> bool:
    return likelihood._prepared.setup.engine.is_compiled_by_xla
