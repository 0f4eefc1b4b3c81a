"""A likelihood, changed for the inner loops of searches and samplers."""

import dataclasses
from collections.abc import Iterable, Sequence

import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from phylojax._data import taxa
from phylojax._likelihood.likelihood import Likelihood, assemble
from phylojax._likelihood.prepared import Group, on_tree
from phylojax._trees.tree import Tree


def briefly_on(likelihood: Likelihood, tree: Tree) -> Likelihood:
    """Like `with_tree`, for one of many trees. It has first derivatives only."""
    order = np.array(taxa.match(tree.names, likelihood._names))
    prepared = on_tree(likelihood._prepared, tree, order, briefly=True)
    return assemble(tree.names, likelihood._outline, prepared)


def with_repeats(likelihood: Likelihood) -> Likelihood:
    """Inside jit, for many first derivatives on one tree. Only the native engine can find them."""
    prepared = likelihood._prepared
    if prepared.per_site:
        return likelihood
    find = prepared.setup.engine.with_repeats
    groups = (dataclasses.replace(group, plan=find(group.plan)) for group in prepared.groups)
    return _with_groups(likelihood, groups)


def _with_groups(likelihood: Likelihood, groups: Iterable[Group]) -> Likelihood:
    prepared = dataclasses.replace(likelihood._prepared, groups=tuple(groups))
    return assemble(likelihood._names, likelihood._outline, prepared)


def with_weights(likelihood: Likelihood, weights: Sequence[ArrayLike]) -> Likelihood:
    """With the patterns of each group counted so many times."""
    pairs = zip(likelihood._prepared.groups, weights, strict=True)
    groups = (dataclasses.replace(x, weights=jnp.asarray(own, float)) for x, own in pairs)
    return _with_groups(likelihood, groups)
