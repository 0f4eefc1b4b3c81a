"""Short coupled chains, from which variational inference takes its support and its start."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float

from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, located
from phylojax.bayes._inference import driver
from phylojax.bayes._inference.driver import Named
from phylojax.bayes._topology.joint import Joint
from phylojax.bayes._topology.kernel import TreeKernel, TreeState
from phylojax.bayes._topology.mcmc import Init, TreeSampler
from phylojax.bayes._variational.network import stacked
from phylojax.bayes._variational.support import all_hung

WARMUP = 60
_HEATED = 0.1  # the weight of a draw of a heated chain
_BLOCKS = 20  # of draws, which are taken as independent


class Pilot(NamedTuple):
    """The draws of all coupled chains, run after run."""

    values: Named
    is_cold: Bool[np.ndarray, " draw"]

    @property
    def weights(self) -> Float[np.ndarray, " draw"]:
        return np.where(self.is_cold, 1, _HEATED)


class _Sampler(TreeSampler):
    titles = "Short chains", "Short chains"

    def step(self, state: TreeState, shared: None, chain: Array, draw: Array) -> Any:
        state = self._kernel._next(state)
        return state, (state.values, {"log_prior": state.log_prior})

    def report(self, rows: tuple[Named, Named]) -> tuple[Named, Named]:
        return rows

    def header(self, draws: Named) -> dict[str, Any]:
        return {}


def run(
    kernel: TreeKernel, inits: list[Init], options: driver.RunOptions, progress: bool | None
) -> Pilot:
    sampler = _Sampler(kernel, inits, options.settings["seed"])
    draws = driver.Run(sampler, options, sampler.model).unchecked(progress).draws
    values = {name: x.reshape(-1, *x.shape[3:]) for name, x in draws.items()}
    count = len(values[kernel._joint.topology])
    return Pilot(values, np.arange(count) % len(kernel._powers) == 0)


def given_support(trees: Iterable[Tree], joint: Joint) -> np.ndarray:
    with located("The support"):
        parents = stacked(trees, joint.names).parents
    if parents.shape[1:] != joint.first_parents.shape:
        kind = "rooted" if joint.is_dated else "unrooted"
        raise InputError(f"The trees of the support must be {kind}, as the model's is.")
    return parents


def digest(given: np.ndarray | None) -> str | None:
    """What tells one support from another."""
    return None if given is None else f"{np.unique(all_hung(given).keys).sum():x}"


def coverage(parents: np.ndarray, is_cold: np.ndarray, given: np.ndarray | None) -> list[float]:
    """The posterior's share in the support, and its standard error.

    The support has the clades of the `given` trees, or else those of these. Then each block of
    draws is tested on the clades of the other blocks.
    """
    keys, blocks = all_hung(parents).keys, np.arange(len(parents)) * _BLOCKS // len(parents)
    if given is None:
        each = np.concatenate([np.unique(keys[blocks == k]) for k in range(_BLOCKS)])
        clades, counts = np.unique(each, return_counts=True)
        known = clades[counts > 1]
    else:
        known = np.unique(all_hung(given).keys)
    is_covered, blocks = np.isin(keys[is_cold], known).min(axis=1), blocks[is_cold]
    shares = np.array([is_covered[blocks == k].mean() for k in np.unique(blocks)])
    return [float(is_covered.mean()), float(shares.std() / np.sqrt(len(shares)))]
