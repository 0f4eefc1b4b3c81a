"""The likelihood as fits, searches and samplers need it: padded, on passing trees, by pattern."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from phylojax._data.partitioned_data import Outline
from phylojax._likelihood.batch import LikelihoodBatch
from phylojax._likelihood.likelihood import Likelihood, assemble, moved_to
from phylojax._likelihood.prepared import Group
from phylojax._likelihood.taxon_names import TaxonNames
from phylojax._trees.tree import Tree
from phylojax._util.control import namespace


def briefly_on(likelihood: Likelihood, tree: Tree) -> Likelihood:
    """`with_tree` for one of many trees, so that they all share compiled code.

    A small problem may be padded to a shape that other genes share too. Any other plan is dense.
    """
    is_padded = not is_compiled_by_xla(likelihood) and likelihood._in_common_shape is not None
    return moved_to(likelihood, tree, briefly=not is_padded)


def _with_groups(likelihood: Likelihood, groups: Iterable[Group]) -> Likelihood:
    prepared = dataclasses.replace(likelihood._prepared, groups=tuple(groups))
    return assemble(likelihood._taxa, likelihood._outline, prepared)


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


def in_shared_shape(likelihood: Likelihood) -> Likelihood:
    """The likelihood padded, if it is small, so that other genes share its compiled code.

    It then takes `padded_lengths`, and gives only the total.
    """
    if (shared := likelihood._in_common_shape) is None:
        return likelihood
    return assemble(TaxonNames.unknown(len(shared.parents) // 2 + 1), Outline.of_one(0), shared)


def part_sizes_of(data: Likelihood | LikelihoodBatch) -> tuple[tuple[str, ...], Any]:
    """The names of the partitions, and their numbers of sites as an array."""
    if isinstance(data, LikelihoodBatch):
        return data._families.prepared.names, data._families.prepared.sizes[data._chosen].sum(
            axis=0
        )
    return data._prepared.names, data._prepared.sizes


def counted_sites(data: Likelihood | LikelihoodBatch) -> Any:
    """How many sites inform each row of lengths: those of each partition, or of each family."""
    if isinstance(data, LikelihoodBatch):
        return data.has_site.sum(axis=1).astype(float)
    sizes, weights = data._prepared.sizes, data._prepared.weights
    xp = namespace(sizes, weights)
    sizes = xp.asarray(sizes, float)
    return (
        sizes if weights is None else sizes * xp.maximum(xp.asarray(weights).sum(), 1) / sizes.sum()
    )


def has_free_tips(likelihood: Likelihood) -> bool:
    return likelihood._prepared.tips is not None


def has_weights(likelihood: Likelihood) -> bool:
    return likelihood._prepared.weights is not None


def site_weights(likelihood: Likelihood) -> Float[np.ndarray, " site"] | None:
    """The weights that `with_inputs` gave the sites, if any."""
    weights = likelihood._prepared.weights
    return None if weights is None else np.asarray(weights)
