"""The likelihood of an alignment on a tree."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Integer

from phylojax._data.partitioned_data import Data, Outline, Parts, as_parts
from phylojax._data.partitions import Partitions
from phylojax._engine import meshes, pruning
from phylojax._engine.engine import Setup
from phylojax._engine.padding import pad
from phylojax._engine.registry import choose_setup
from phylojax._likelihood import ascertainment, given_matrices, partials
from phylojax._likelihood.binding import (
    BoundGroup,
    Lengths,
    bind,
    check_site_counts,
    nan_if_invalid,
)
from phylojax._likelihood.inputs import checked_array, checked_indices, checked_lengths
from phylojax._likelihood.padded import in_common_shape
from phylojax._likelihood.prepared import PreparedData, on_sites, on_tree, prepare
from phylojax._likelihood.taxon_names import TaxonNames
from phylojax._models import named_parameters
from phylojax._models.lowering import is_per_site, is_reversible
from phylojax._models.model import Model
from phylojax._models.partitioned import AnyModel, Partitioned, as_whole
from phylojax._models.strings.choice import ModelChoice, choose
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, check_not_forked, expect, is_traced, warn

ByPart = ArrayLike | Mapping[str, ArrayLike]
AnyLengths = ByPart


class Likelihood:
    """An alignment on a topology, prepared once to be scored under many models and lengths.

    Calling it is a pure function: jit, vmap, grad, jvp and hessian all work. It is also a pytree.
    Pass it to jitted functions as an argument, so that its arrays are not compiled in.

    Args:
        alignment: The sequences. A dict of alignments gives each partition its own data. Taxa are
            matched to the tree's tips by name.
        tree: The tree. Only its topology and its marks are used.
        partitions: The partitions of the alignment, as `read_partitions` returns them.
        per_site: Keep every site apart, as a `BySite` model and probabilities at the tips need.
            By default, sites that repeat are computed once.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        dtype: `"float64"` (the default), or `"float32"`, which is faster and accurate to about
            1e-6.
        mesh: The devices to use. The site patterns are spread over its axis `"patterns"`, and the
            members of a `vmap` over its axis `"chains"`.
    """

    _taxa: TaxonNames
    _outline: Outline
    _prepared: PreparedData

    def __init__(
        self,
        alignment: Data | Parts,
        tree: Tree,
        *,
        partitions: Partitions | None = None,
        per_site: bool = False,
        engine: str = "auto",
        dtype: DTypeLike | None = None,
        mesh: Mesh | None = None,
    ) -> None:
        parts, setup = as_parts(alignment, partitions), choose_setup(engine, dtype, mesh)
        expect(tree, Tree, "read_tree or parse_newick")
        self._taxa, self._outline = TaxonNames.of(tree.names, setup.mesh), Outline.of(parts)
        self._prepared = prepare(parts, tree, setup, bool(per_site))

    @property
    def taxa(self) -> tuple[str, ...]:
        """The names of the tips, in the tree's order. An argument of jit does not know them."""
        return self._taxa.names

    @property
    def n_taxa(self) -> int:
        """The number of tips."""
        return len(self._taxa)

    @property
    def parents(self) -> Integer[Array, " branch"]:
        """The topology: the parent of each node but the root, as in `Tree.parents`."""
        return self._prepared.parents

    @property
    def n_sites(self) -> int:
        """The number of sites in the whole alignment, which is the length of `sites`."""
        return self._outline.n_sites

    @property
    def part_names(self) -> tuple[str, ...]:
        """The names of the partitions. Data without partitions have none."""
        return self._prepared.names

    @property
    def part_sizes(self) -> tuple[int, ...]:
        """The number of sites in each partition. Data without partitions count as one."""
        return self._outline.sizes

    @property
    def engine(self) -> str:
        """The engine that runs: `"native"`, `"jax"` or `"cuda"`."""
        return self._prepared.setup.engine.name

    @property
    def dtype(self) -> np.dtype:
        """The floating-point type in which it prunes."""
        return np.dtype(np.float32 if self._prepared.setup.single else np.float64)

    def __call__(
        self,
        model: AnyModel,
        lengths: AnyLengths,
        *,
        weights: ArrayLike | None = None,
        tips: ArrayLike | None = None,
        heights: ArrayLike | None = None,
    ) -> Float[Array, ""]:
        """The log-likelihood. Invalid values raise `InputError`, or inside jit give NaN.

        Args:
            model: The model.
            lengths: The branch lengths, in the order of `tree.lengths`. Partitions with separate
                lengths take a dict of them, or an array with a row for each.
            weights: The factor on each site's log-likelihood. By default all are 1.
            tips: The probability of the data given each state, as `[tip, site, state]`, in place of
                the alignment's. It needs `per_site=True`.
            heights: The height of each node, for a `ByEpoch` model. By default, the lengths are
                taken as durations.
        """
        likelihood = self.with_inputs(weights=weights, tips=tips, heights=heights)
        prepared, model, lengths = arguments_of(likelihood, model, lengths)
        if not is_traced((prepared, model, lengths)) and (shared := likelihood._in_common_shape):
            return self._checked(_score(shared, model, padded_lengths(lengths, shared), False))
        return self._checked(_score(prepared, model, lengths, False))

    def sites(
        self,
        model: AnyModel,
        lengths: AnyLengths,
        *,
        tips: ArrayLike | None = None,
        heights: ArrayLike | None = None,
    ) -> Float[Array, " site"]:
        """The log-likelihood of each site of the alignment, or 0 for one in no partition.

        Each is multiplied by its weight, if `with_inputs` gave any.

        Args:
            model: The model.
            lengths: The branch lengths, in the order of `tree.lengths`.
            tips: The probability of the data given each state, as `[tip, site, state]`, in place of
                the alignment's. It needs `per_site=True`.
            heights: The height of each node, for a `ByEpoch` model. By default, the lengths are
                taken as durations.
        """
        likelihood = self.with_inputs(tips=tips, heights=heights)
        return self._checked(_score(*arguments_of(likelihood, model, lengths), True))

    def from_transitions(
        self,
        matrices: ByPart,
        root: ByPart,
        *,
        emission: ByPart | None = None,
        weights: ArrayLike | None = None,
        tips: ArrayLike | None = None,
        by_site: bool = False,
    ) -> Float[Array, "*site"]:
        """The log-likelihood under transition matrices from anywhere, such as an ODE or a network.

        Args:
            matrices: The probabilities `[branch, class, from, to]`, in the order of `tree.lengths`.
                Partitions take one array for all, or a dict. With `per_site=True`, the matrices
                and the root may both have a first axis of sites.
            root: Each class's weight times its frequencies at the root, as `[class, state]`.
            emission: The probabilities `[state, observed state]`. By default the states are those
                of the data.
            weights: The factor on each site's log-likelihood. By default all are 1.
            tips: The probability of the data given each state, as `[tip, site, state]`, in place of
                the alignment's. It needs `per_site=True`.
            by_site: Give the log-likelihood of each site, times its weight. By default, their sum.
        """
        prepared = _prepared_of(self.with_inputs(weights=weights, tips=tips))
        given = given_matrices.checked(prepared, matrices, root, emission)
        return self._checked(_score_given(prepared, given, bool(by_site)))

    def with_inputs(
        self,
        *,
        weights: ArrayLike | None = None,
        tips: ArrayLike | None = None,
        heights: ArrayLike | None = None,
    ) -> "Likelihood":
        """A likelihood that keeps these inputs, for `Phylo`, `optimum` or a reconstruction.

        Args:
            weights: The factor on each site's log-likelihood. By default they stay as they are.
            tips: The probability of the data given each state, as `[tip, site, state]`, in place of
                the alignment's. Tips are in the order of `taxa`. It needs `per_site=True`.
            heights: The height of each node of a time tree, the root last, for a `ByEpoch` model.
                By default they stay as they are.
        """
        prepared, sites, inputs = self._prepared, {"site": self.n_sites}, dict[str, Any]()
        if weights is not None:
            inputs["weights"] = checked_array(weights, "The weights", sites)
        if tips is not None:
            if not prepared.per_site:
                raise InputError("Probabilities at the tips need a Likelihood with per_site=True.")
            states = max(len(alphabet.states) for alphabet in prepared.alphabets)
            axes = {"tip": self.n_taxa, **sites, "state": states}
            inputs["tips"] = checked_array(tips, "The probabilities at the tips", axes)
        if heights is not None:
            nodes = {"node": prepared.parents.shape[-1] + 1}
            inputs["heights"] = checked_array(heights, "The heights", nodes, least=-np.inf)
        if not inputs:
            return self
        return assemble(self._taxa, self._outline, dataclasses.replace(prepared, **inputs))

    def at_sites(self, sites: ArrayLike) -> "Likelihood":
        """The likelihood of some sites alone, at a cost that grows with their number.

        Args:
            sites: The positions of the sites, from 0. They may repeat, and may be traced.
        """
        prepared = on_sites(_prepared_of(self), checked_indices(sites, self.n_sites, "sites"))
        return assemble(self._taxa, Outline.of_one(len(prepared.sites)), prepared)

    def with_tree(self, tree: Tree) -> "Likelihood":
        """The same data on another topology, which takes lengths in that tree's order.

        Inside jit, the native engine finds the repeats among the sites anew at each call. The other
        engines go without them.
        """
        expect(tree, Tree, "read_tree or parse_newick")
        return moved_to(self, tree)

    @functools.cached_property
    def _in_common_shape(self) -> PreparedData | None:
        with jax.ensure_compile_time_eval():
            return in_common_shape(self._prepared, self._prepared.setup)

    def _checked(self, result: Array) -> Array:
        if not is_traced(result) and np.isnan(np.asarray(result)).any():
            raise InputError(
                "The likelihood is undefined. The model's rates and frequencies must be finite "
                "and not negative, and some frequency must be above 0. No node may be older than "
                "its parent."
            )
        if (
            self._prepared.setup.single
            and not is_traced(result)
            and np.isinf(np.asarray(result)).any()
        ):
            warn(
                "In single precision this likelihood is zero. Unless the data are impossible, it "
                "has underflowed: use dtype='float64'.",
                RuntimeWarning,
            )
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return assemble, (self._taxa, self._outline, self._prepared)

    def __repr__(self) -> str:
        parts = f"{len(self.part_names)} parts, " if self.part_names else ""
        return f"Likelihood({self.n_taxa} taxa, {parts}engine={self.engine!r})"


def assemble(taxa: TaxonNames, outline: Outline, prepared: PreparedData) -> Likelihood:
    likelihood = object.__new__(Likelihood)
    likelihood._taxa, likelihood._outline, likelihood._prepared = taxa, outline, prepared
    return likelihood


jax.tree_util.register_pytree_node(
    Likelihood,
    lambda x: ((x._taxa, x._prepared), x._outline),
    lambda outline, children: assemble(children[0], outline, children[1]),
)


def moved_to(likelihood: Likelihood, tree: Tree, briefly: bool = False) -> Likelihood:
    """`with_tree`. One of many trees is used `briefly`: they all share compiled code."""
    order = likelihood._taxa.order_of(tree.names)
    prepared = on_tree(likelihood._prepared, tree, *order, briefly)
    return assemble(TaxonNames.of(tree.names, prepared.setup.mesh), likelihood._outline, prepared)


def padded_lengths(lengths: Any, prepared: PreparedData | Likelihood) -> Any:
    return pad(np.asarray(lengths), *lengths.shape[:-1], len(prepared.parents))


def likelihood_of(parts: Parts, tree: Tree, setup: Setup, per_site: bool) -> Likelihood:
    return Likelihood(
        parts,
        tree,
        per_site=per_site,
        engine=setup.engine.name,
        dtype="float32" if setup.single else None,
        mesh=setup.mesh,
    )


def arguments_of(
    likelihood: Likelihood, model: Any, lengths: Any
) -> tuple[PreparedData, Model | Partitioned, Lengths]:
    """The arguments of `bind`, after the checks that need to see their values."""
    prepared, model = _prepared_of(likelihood), as_whole(model)
    named_parameters.check(model)
    ascertainment.check_variable(prepared, model)
    check_site_counts(prepared, model, likelihood.part_sizes)
    names = likelihood._taxa.or_numbers
    return prepared, model, checked_lengths(lengths, names, len(prepared.parents), prepared.names)


def bound_to_matrices(likelihood: Likelihood, matrices: Array, root: Array) -> list[BoundGroup]:
    prepared = _prepared_of(likelihood)
    return given_matrices.bind(prepared, given_matrices.checked(prepared, matrices, root, None))


def _prepared_of(likelihood: Likelihood) -> PreparedData:
    expect(likelihood, Likelihood, "Likelihood(alignment, tree)")
    check_not_forked()
    if likelihood._prepared.sites.ndim != 1:
        raise InputError("This is a stack of likelihoods. Use jax.vmap to score it.")
    return likelihood._prepared


def log_likelihood(
    alignment: Data,
    tree: Tree,
    model: ModelChoice,
    *,
    partitions: Partitions | None = None,
    engine: str = "auto",
    dtype: DTypeLike | None = None,
) -> Float[Array, ""]:
    """Score a tree once, at its own branch lengths. To score it many times, make a `Likelihood`.

    Args:
        alignment: The sequences. A dict of alignments gives each partition its own data.
        tree: The tree, with branch lengths in substitutions per site.
        model: A model, a model string such as `"HKY{4}+G4{0.5}"`, or a dict of those by partition.
            Nothing in it is fitted.
        partitions: The partitions of the alignment, as `read_partitions` returns them.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        dtype: `"float64"` (the default), or `"float32"`, which is faster and accurate to about
            1e-6.
    """
    parts = as_parts(alignment, partitions)
    model = choose(model, parts, estimates=False)
    likelihood = likelihood_of(parts, tree, choose_setup(engine, dtype), is_per_site(model))
    value = likelihood(model, tree.lengths)
    warn_if_root_matters(tree, model)
    return value


def warn_if_root_matters(tree: Tree, model: Model | Partitioned) -> None:
    if not tree.rooted and not is_traced(model) and not is_reversible(model):
        warn(
            "The model is not reversible, so the place of the root matters, but the tree is "
            "unrooted. Its last node serves as the root. Give a rooted tree, or start it with [&R]."
        )


@eqx.filter_jit
def _score(
    prepared: PreparedData, model: Model | Partitioned, lengths: Lengths, by_site: bool
) -> Array:
    return _result(prepared, bind(prepared, model, lengths), by_site)


@eqx.filter_jit
def _score_given(prepared: PreparedData, by_part: given_matrices.Given, by_site: bool) -> Array:
    return _result(prepared, given_matrices.bind(prepared, by_part), by_site)


def _result(prepared: PreparedData, groups: list[BoundGroup], by_site: bool) -> Array:
    if by_site:
        logs = partials.by_site(prepared, list(map(_patterns, groups)))
        if prepared.weights is not None:
            is_ignored = (prepared.weights == 0) & jnp.isneginf(logs)
            logs = jnp.where(is_ignored, 0, logs) * prepared.weights.astype(logs.dtype)
        return logs * nan_if_invalid(groups)
    # This also tells an outer jit of the mesh, if the likelihood is one of its constants.
    total = meshes.everywhere(prepared.setup.mesh, sum(map(_total, groups[1:]), _total(groups[0])))
    return total * nan_if_invalid(groups)


def _patterns(bound: BoundGroup) -> Float[Array, " pattern"]:
    logs = pruning.pattern_log_likelihoods(bound.plan, bound.parameters)
    if ascertainment.applies(bound):
        logs = ascertainment.corrected(bound, logs, ascertainment.constant_logs(bound))
    return logs


def _total(bound: BoundGroup) -> Float[Array, ""]:
    total = pruning.log_likelihood(bound.plan, bound.parameters, bound.weights)
    if ascertainment.applies(bound):
        total += ascertainment.by_part(bound, ascertainment.constant_logs(bound)).sum()
    return total
