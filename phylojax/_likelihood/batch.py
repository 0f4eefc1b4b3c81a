"""Many alignments, each on its own tree, that are scored in one call."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Integer

from phylojax._data.partitioned_data import Data, Outline, as_parts
from phylojax._engine import meshes
from phylojax._engine.registry import choose_setup
from phylojax._likelihood import family_models
from phylojax._likelihood.families import Families
from phylojax._likelihood.inputs import checked_array, checked_indices
from phylojax._likelihood.likelihood import Likelihood, assemble
from phylojax._likelihood.prepared import prepare_on_host
from phylojax._likelihood.taxon_names import TaxonNames
from phylojax._models.model import Model
from phylojax._models.parameters import shape_of
from phylojax._models.partitioned import AnyModel, Partitioned
from phylojax._trees.tree import Tree
from phylojax._util.control import namespace
from phylojax._util.errors import InputError, check_not_forked, expect, is_traced, located

Models = AnyModel | Sequence[AnyModel]
Rows = ArrayLike | Sequence[ArrayLike]


@jax.tree_util.register_pytree_node_class
class LikelihoodBatch:
    """Families of any taxa, sizes and topologies, prepared once to be scored together.

    It is a pytree. Its arrays by branch and by site have a row for each family, which is padded at
    its end. Batches from `take` keep those widths, and those of one size share compiled code.

    Args:
        alignments: The alignment of each family, all of one alphabet. With partitions, each is a
            dict of alignments under the same names.
        trees: The tree of each family.
        per_site: Keep every site apart, as a `BySite` model and probabilities at the tips need.
            By default, sites that repeat are computed once.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        dtype: `"float64"` (the default), or `"float32"`, which is faster and accurate to about
            1e-6.
        mesh: The devices to use. The families of each call are spread over all of them.
    """

    _families: Families
    _taxa: TaxonNames  # of all the families, one after another
    _chosen: Integer[Array, " family"]

    def __init__(
        self,
        alignments: Sequence[Data],
        trees: Sequence[Tree],
        *,
        per_site: bool = False,
        engine: str = "auto",
        dtype: DTypeLike | None = None,
        mesh: Mesh | None = None,
    ) -> None:
        are_lists = isinstance(alignments, Sequence) and isinstance(trees, Sequence)
        if not are_lists or not 0 < len(alignments) == len(trees):
            raise InputError("A batch takes a list of alignments, and a list of as many trees.")
        setup, members = choose_setup(engine, dtype, mesh), []
        alone = dataclasses.replace(setup, mesh=None)
        for family, (alignment, tree) in enumerate(zip(alignments, trees, strict=True)):
            with located(f"Family {family}"):
                expect(tree, Tree, "read_tree or parse_newick")
                parts = as_parts(alignment, None)
                members.append(prepare_on_host(parts, tree, alone, bool(per_site), dense=True))
        self._families = Families.of(members, [tree.lengths for tree in trees], setup)
        mesh = self._families.mesh
        self._taxa = TaxonNames.of([name for tree in trees for name in tree.names], mesh)
        self._chosen = meshes.place(mesh, np.arange(len(trees), dtype=np.int32), -1)

    def tree_flatten(self) -> Any:
        """The arrays, for JAX."""
        return (self._families, self._taxa, self._chosen), None

    @classmethod
    def tree_unflatten(cls, _: None, fields: Any) -> "LikelihoodBatch":
        """The batch of these arrays, for JAX."""
        batch = object.__new__(cls)
        batch._families, batch._taxa, batch._chosen = fields
        return batch

    def __len__(self) -> int:
        return self._chosen.shape[-1]

    @property
    def shape(self) -> tuple[int]:
        """The number of families, as numpyro needs it of an observation."""
        return (len(self),)

    @property
    def engine(self) -> str:
        """The engine that runs: `"native"`, `"jax"` or `"cuda"`."""
        return self._families.prepared.setup.engine.name

    @property
    def dtype(self) -> np.dtype:
        """The floating-point type in which it prunes."""
        return np.dtype(np.float32 if self._families.prepared.setup.single else np.float64)

    @property
    def lengths(self) -> Float[Array, "family branch"]:
        """The branch lengths of each tree, in its own order, followed by zeros."""
        return self._of_chosen(self._families.lengths)

    @property
    def has_branch(self) -> Bool[Array, "family branch"]:
        """Which entries of `lengths` are branches, and not padding."""
        return self._is_real("branch")

    @property
    def has_site(self) -> Bool[Array, "family site"]:
        """Which entries of `sites` are sites, and not padding."""
        return self._is_real("site")

    @property
    def trees(self) -> list[Tree]:
        """The tree of each family, with its lengths and marks. They are unknown inside jit."""
        names, families = self._taxa.names, meshes.on_host(self._families)
        prepared, ends, trees = families.prepared, np.cumsum(families.counts["tip"]), []
        for k in np.asarray(self._chosen).tolist():
            tips, branches = families.counts["tip"][k], families.counts["branch"][k]
            parents = prepared.parents[k, :branches].clip(max=branches)
            tree = Tree(names[ends[k] - tips : ends[k]], parents, families.lengths[k, :branches])
            trees.append(tree.with_marks(prepared.groups[0].plan.steps.labels[k, :branches]))
        return trees

    def _of_chosen(self, array: Any) -> Any:
        if is_traced((array, self._chosen)):
            return jnp.asarray(array)[self._chosen]
        return meshes.place(None, np.asarray(array)[np.asarray(self._chosen)], -1)

    def _is_real(self, axis: str) -> Any:
        counts = self._of_chosen(self._families.counts[axis])
        xp, width = namespace(counts), self._families.widths[axis]
        return meshes.place(None, xp.arange(width)[None] < xp.asarray(counts)[:, None], -1)

    def take(self, indices: ArrayLike | Sequence[int]) -> "LikelihoodBatch":
        """Some of the families. Nothing is copied, prepared or compiled.

        Args:
            indices: The positions of the families, from 0. They may repeat, and may be traced.
        """
        indices = checked_indices(indices, len(self), "families")
        if is_traced((indices, self._chosen)):
            chosen = jnp.where(indices < 0, -1, jnp.take(self._chosen, indices, fill_value=-1))
        else:
            chosen = meshes.place(self._families.mesh, np.asarray(self._chosen)[indices], -1)
        return self.tree_unflatten(None, (self._families, self._taxa, chosen))

    def __call__(
        self, model: Models, lengths: Rows, *, weights: Rows | None = None, tips: Rows | None = None
    ) -> Float[Array, " family"]:
        """The log-likelihood of each family. Invalid values raise an error, or inside jit give NaN.

        Args:
            model: One model for all the families; or one for each, as a list or as the stacked
                model that `jax.vmap` makes.
            lengths: The branch lengths, in the shape of `self.lengths` or as a list of arrays.
            weights: The factor on each site's log-likelihood, in the shape of `has_site` or as a
                list of arrays. By default all are 1.
            tips: The probability of the data given each state, in place of the alignments': a list
                of arrays `[tip, site, state]`. It needs `per_site=True`.
        """
        return self._scored(model, lengths, weights, tips, by_site=False)

    def sites(
        self, model: Models, lengths: Rows, *, tips: Rows | None = None
    ) -> Float[Array, "family site"]:
        """The log-likelihood of each site, and 0 for padding.

        Args:
            model: One model for all the families; or one for each, as a list or as the stacked
                model that `jax.vmap` makes.
            lengths: The branch lengths, in the shape of `self.lengths` or as a list of arrays.
            tips: The probability of the data given each state, in place of the alignments': a list
                of arrays `[tip, site, state]`. It needs `per_site=True`.
        """
        return self._scored(model, lengths, None, tips, by_site=True)

    def _scored(self, model: Any, lengths: Any, weights: Any, tips: Any, by_site: bool) -> Array:
        inputs = {"lengths": self._lengths(lengths)}
        if weights is not None:
            inputs["weights"] = self._rows(weights, "The weights", ["site"])
        if tips is not None:
            inputs["tips"] = self._rows(
                tips, "The probabilities at the tips", ["tip", "site", "state"]
            )
        if len(stacks := family_models.stacks(model, len(self))) == 1:
            result = _score(self, stacks[0].model, inputs, by_site)
        else:
            results = [
                _score(self.take(rows), stack, {k: x[rows] for k, x in inputs.items()}, by_site)
                for rows, stack in stacks
            ]
            result = jnp.concatenate(results)[np.argsort(np.concatenate([x.rows for x in stacks]))]
        if not is_traced(result) and (is_nan := np.isnan(np.asarray(result))).any():
            raise InputError(
                f"The likelihood of family {np.argwhere(is_nan)[0, 0]} is undefined. The model's "
                "rates and frequencies must be finite and not negative, a BySite model needs as "
                "many sites as the family, and +ASC needs every site to vary."
            )
        return result

    def _lengths(self, lengths: Any) -> Float[Array, "family branch"]:
        check_not_forked()
        return self._rows(lengths, "The branch lengths", ["branch"])

    def _rows(self, given: Any, name: str, axes: list[str]) -> Array:
        """An array with a row for each family, from such an array or a list of each one's own."""
        widths = {axis: self._families.widths[axis] for axis in axes}
        if isinstance(given, list | tuple) and len(given) == len(self):
            rows, counts = [], {x: self._of_chosen(self._families.counts[x]) for x in axes}
            for family, row in enumerate(given):
                own = {
                    k: None if is_traced(x) else int(np.asarray(x)[family])
                    for k, x in counts.items()
                }
                with located(f"Family {family}"):
                    is_padded = shape_of(row) == tuple(widths.values())
                    row = checked_array(row, name, widths if is_padded else own)
                xp, more = namespace(row), np.subtract(list(widths.values()), row.shape).clip(0)
                rows.append(xp.pad(xp.asarray(row), [(0, x) for x in more]))
            given = namespace(rows).stack(rows)
        return checked_array(given, name, {"family": len(self), **widths})

    def __repr__(self) -> str:
        return f"LikelihoodBatch({len(self)} families, engine={self.engine!r})"


def arguments_of(batch: LikelihoodBatch, model: Any, lengths: Any) -> tuple[None, Any, Array]:
    """One model or one stack of them, and the lengths, after the checks of their values."""
    if len(stacks := family_models.stacks(model, len(batch))) > 1:
        raise InputError("These models must all have one structure, with the same shapes.")
    return None, stacks[0].model, batch._lengths(lengths)


def over_families(
    batch: LikelihoodBatch, function: Callable[..., Any], model: Model | Partitioned, *rows: Any
) -> Any:
    """Inside jit, `function(likelihood, model, *rows)` for each family, which is padded."""
    families, count = batch._families, len(batch)
    arrays, rest = eqx.partition(model, eqx.is_array)
    own, shared = (arrays, None) if family_models.is_stack(model, count) else (None, arrays)
    taxa, outline = (
        TaxonNames.unknown(families.widths["tip"]),
        Outline.of_one(families.widths["site"]),
    )

    def of_family(family: Array, own: Any, rows: Any) -> Any:
        likelihood = assemble(taxa, outline, families.member(family))
        return function(likelihood, eqx.combine(shared if own is None else own, rest), *rows)

    given = batch._chosen, own, rows
    if spare := -count % meshes.size(families.mesh, meshes.CHAINS):
        given = jax.tree.map(lambda x: x[np.arange(count + spare) % count], given)
    results = eqx.filter_vmap(of_family)(*given)
    return jax.tree.map(lambda x: x[:count] if eqx.is_array(x) else x, results)


@eqx.filter_jit
def _score(batch: LikelihoodBatch, model: Model | Partitioned, inputs: Any, by_site: bool) -> Array:
    def of_family(likelihood: Likelihood, model: Any, inputs: Any) -> Array:
        return (likelihood.sites if by_site else likelihood)(model, **inputs)

    inputs = inputs | {"lengths": jnp.where(batch.has_branch, inputs["lengths"], 0)}
    if "tips" in inputs:  # or a site that only pads would be impossible
        inputs["tips"] = jnp.where(batch.has_site[:, None, :, None], inputs["tips"], 1)
    return meshes.everywhere(batch._families.mesh, over_families(batch, of_family, model, inputs))
