"""The likelihood of an alignment on a tree."""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float, Integer

from phylojax._data import taxa
from phylojax._data.partitioned_data import Data, Outline, Parts, as_parts
from phylojax._data.partitions import Partitions
from phylojax._engine import meshes, primitives
from phylojax._engine.engine import Setup
from phylojax._engine.registry import choose_setup
from phylojax._likelihood import ascertainment, partials
from phylojax._likelihood.binding import BoundGroup, Lengths, bind, nan_if_invalid
from phylojax._likelihood.prepared import PreparedData, on_tree, prepare
from phylojax._models import named_parameters
from phylojax._models.lowering import is_reversible
from phylojax._models.mixtures import BySite
from phylojax._models.model import Model
from phylojax._models.parameters import shape_of
from phylojax._models.partitioned import AnyModel, Partitioned, as_whole, check_same_parts
from phylojax._models.strings.choice import ModelChoice, choose
from phylojax._trees.tree import Tree, as_lengths, describe_branch
from phylojax._util.errors import InputError, check_not_forked, expect, is_traced, warn

AnyLengths = ArrayLike | Mapping[str, ArrayLike]


class Likelihood:
    """An alignment on a topology, prepared once to be scored under many models and lengths.

    Calling it is a pure function: jit, vmap, grad, jvp and hessian all work. It is also a pytree.
    Pass it to jitted functions as an argument, so that its arrays are not compiled in.

    Args:
        alignment: The sequences. A dict of alignments gives each partition its own data. Taxa are
            matched to the tree's tips by name.
        tree: The tree. Only its topology and its marks are used.
        partitions: The partitions of the alignment, as `read_partitions` returns them.
        per_site: Prepare for a `BySite` model, which has other parameters at each site.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        dtype: `"float64"` (the default), or `"float32"`, which is faster and accurate to about
            1e-6.
        mesh: The devices to use. The site patterns are spread over its axis `"patterns"`, and the
            members of a `vmap` over its axis `"chains"`.
    """

    _names: tuple[str, ...]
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
        if per_site and parts.names:
            raise InputError("A likelihood with per_site=True cannot have partitions too.")
        if per_site and setup.shards > 1:
            raise InputError("A likelihood with per_site=True cannot spread its sites over a mesh.")
        self._names, self._outline = tree.names, Outline.of(parts)
        self._prepared = prepare(parts, tree, setup, bool(per_site))

    @property
    def taxa(self) -> tuple[str, ...]:
        """The names of the tips, in the order of the tree."""
        return self._names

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

    def __call__(self, model: AnyModel, lengths: AnyLengths) -> Float[Array, ""]:
        """The log-likelihood, for branch lengths in the order of `tree.lengths`.

        Partitions with separate lengths take a dict of them, or an array with a row for each.
        Invalid values raise `InputError`. Inside jit, where they cannot be seen, they give NaN.
        """
        return self._score(model, lengths, by_site=False)

    def sites(self, model: AnyModel, lengths: AnyLengths) -> Float[Array, " site"]:
        """The log-likelihood of each site of the alignment, or 0 for one in no partition.

        It takes a model, and branch lengths in the order of `tree.lengths`. It is differentiable.
        """
        return self._score(model, lengths, by_site=True)

    def with_tree(self, tree: Tree) -> "Likelihood":
        """The same data on another topology, which takes lengths in that tree's order.

        Inside jit it cannot look for repeats among the sites, and so scores more slowly.
        """
        expect(tree, Tree, "read_tree or parse_newick")
        order = np.array(taxa.match(tree.names, self._names))
        return assemble(tree.names, self._outline, on_tree(self._prepared, tree, order))

    def _score(self, model: Any, lengths: Any, by_site: bool) -> Array:
        result = _score(*arguments_of(self, model, lengths), by_site)
        if not is_traced(result) and np.isnan(np.asarray(result)).any():
            raise InputError(
                "The likelihood is undefined. The model's rates and frequencies must be finite "
                "and not negative, and some frequency must be above 0."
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

    def __repr__(self) -> str:
        parts = f"{len(self.part_names)} parts, " if self.part_names else ""
        return f"Likelihood({len(self._names)} taxa, {parts}engine={self.engine!r})"


def assemble(names: tuple[str, ...], outline: Outline, prepared: PreparedData) -> Likelihood:
    likelihood = object.__new__(Likelihood)
    likelihood._names, likelihood._outline, likelihood._prepared = names, outline, prepared
    return likelihood


jax.tree_util.register_pytree_node(
    Likelihood,
    lambda x: ((x._prepared,), (x._names, x._outline)),
    lambda static, children: assemble(*static, *children),
)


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
    expect(likelihood, Likelihood, "Likelihood(alignment, tree)")
    check_not_forked()
    model, prepared = as_whole(model), likelihood._prepared
    named_parameters.check(model)
    if prepared.sites.ndim != 1:
        raise InputError("This is a stack of likelihoods. Use jax.vmap to score it.")
    ascertainment.check_variable(prepared, model)
    lengths = checked_lengths(lengths, likelihood.taxa, len(prepared.parents), prepared.names)
    return prepared, model, lengths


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


def is_per_site(model: Model | Partitioned) -> bool:
    return isinstance(model, Model) and isinstance(model.substitution, BySite)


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
    groups = bind(prepared, model, lengths)
    if by_site:
        return partials.by_site(prepared, list(map(_patterns, groups))) * nan_if_invalid(groups)
    # This also tells an outer jit of the mesh, if the likelihood is one of its constants.
    total = meshes.everywhere(prepared.setup.mesh, sum(map(_total, groups[1:]), _total(groups[0])))
    return total * nan_if_invalid(groups)


def _patterns(bound: BoundGroup) -> Float[Array, " pattern"]:
    logs = primitives.pattern_log_likelihoods(bound.plan, bound.parameters)
    if ascertainment.applies(bound):
        logs = ascertainment.corrected(bound, logs, ascertainment.constant_logs(bound))
    return logs


def _total(bound: BoundGroup) -> Float[Array, ""]:
    total = primitives.log_likelihood(bound.plan, bound.parameters, bound.weights)
    if ascertainment.applies(bound):
        total += ascertainment.by_part(bound, ascertainment.constant_logs(bound)).sum()
    return total


def checked_lengths(
    lengths: Any, tips: tuple[str, ...], branches: int, parts: tuple[str, ...]
) -> Lengths:
    if parts and isinstance(lengths, Mapping):
        check_same_parts(list(lengths), parts, "The lengths")
        lengths = jnp.stack([as_lengths(lengths[part], branches) for part in parts])
    separate = parts and shape_of(lengths)[:-1] == (len(parts),)
    lengths = as_lengths(lengths, branches, rows=(len(parts),) if separate else ())
    if not is_traced(lengths):
        for row in np.atleast_2d(np.asarray(lengths)):
            _check_values(row, tips)
    return lengths


def _check_values(lengths: Float[np.ndarray, " branch"], names: tuple[str, ...]) -> None:
    if np.isnan(lengths).all():
        raise InputError(
            "The tree has no branch lengths. Give it some with with_lengths, or fit them."
        )
    if not (is_valid := (lengths >= 0) & (lengths < np.inf)).all():
        node = is_valid.argmin()
        fault = "negative" if lengths[node] < 0 else "infinite" if lengths[node] > 0 else "missing"
        raise InputError(
            f"The length of the branch above {describe_branch(names, int(node))} is {fault} "
            f"({lengths[node]}). Lengths must be finite and at least 0: correct it, or fit them."
        )
