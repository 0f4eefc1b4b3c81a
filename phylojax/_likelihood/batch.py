"""Many alignments, each on its own tree, that are scored in one call."""

import dataclasses
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from phylojax._likelihood.families import Families
from phylojax._likelihood.inputs import checked_array, checked_indices
from phylojax._likelihood.likelihood import Likelihood, assemble
from phylojax._likelihood.prepared import prepare_on_host
from phylojax._likelihood.taxon_names import TaxonNames
from phylojax._models import named_parameters
from phylojax._models.lowering import lower_parts
from phylojax._models.model import Model
from phylojax._models.parameters import shape_of
from phylojax._models.partitioned import AnyModel, Partitioned, as_whole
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
        return self._first(1, self._families.lengths.shape[-1])

    @property
    def has_site(self) -> Bool[Array, "family site"]:
        """Which entries of `sites` are sites, and not padding."""
        return self._first(2, self._families.prepared.sites.shape[-1])

    @property
    def trees(self) -> list[Tree]:
        """The tree of each family, with its lengths and marks. They are unknown inside jit."""
        names, families = self._taxa.names, meshes.on_host(self._families)
        ends, marks = (
            np.cumsum(families.counts[:, 0]),
            families.prepared.groups[0].plan.steps.labels,
        )
        trees = []
        for k in np.asarray(self._chosen).tolist():
            tips, branches, _ = families.counts[k].tolist()
            parents = families.prepared.parents[k, :branches].clip(max=branches)
            tree = Tree(names[ends[k] - tips : ends[k]], parents, families.lengths[k, :branches])
            trees.append(tree.with_marks(marks[k, :branches]))
        return trees

    def _of_chosen(self, array: Any) -> Any:
        if is_traced((array, self._chosen)):
            return jnp.asarray(array)[self._chosen]
        return meshes.place(None, np.asarray(array)[np.asarray(self._chosen)], -1)

    def _first(self, column: int, width: int) -> Any:
        counts = self._of_chosen(self._families.counts)
        xp = namespace(counts)
        return meshes.place(None, xp.arange(width)[None] < xp.asarray(counts)[:, column, None], -1)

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
        prepared, inputs = self._families.prepared, {}
        sites, room = {"site": prepared.sites.shape[-1]}, (prepared.parents.shape[-1] + 2) // 2
        if weights is not None:
            inputs["weights"] = self._rows(weights, "The weights", sites, [2])
        if tips is not None:
            states = max(len(alphabet.states) for alphabet in prepared.alphabets)
            axes = {"tip": room, **sites, "state": states}
            inputs["tips"] = self._rows(tips, "The probabilities at the tips", axes, [0, 2])
        lengths, results, kinds = self._lengths(lengths), [], _stacks_of(model, len(self))
        for rows, stack in kinds:
            some = self if len(kinds) == 1 else self.take(rows)
            own = operator.itemgetter(rows) if len(kinds) > 1 else lambda x: x
            checked, given = _checked_model(some, stack), jax.tree.map(own, inputs)
            results.append(_score(some, checked, own(lengths), given, by_site))
        result = results[0]
        if len(kinds) > 1:
            result = jnp.concatenate(results)[np.argsort(np.concatenate([x for x, _ in kinds]))]
        if not is_traced(result) and (is_nan := np.isnan(np.asarray(result))).any():
            raise InputError(
                f"The likelihood of family {np.argwhere(is_nan)[0, 0]} is undefined. The model's "
                "rates and frequencies must be finite and not negative, a BySite model needs as "
                "many sites as the family, and +ASC needs every site to vary."
            )
        return result

    def _lengths(self, lengths: Any) -> Float[Array, "family branch"]:
        check_not_forked()
        axes = {"branch": self._families.lengths.shape[-1]}
        return self._rows(lengths, "The branch lengths", axes, [1])

    def _rows(self, given: Any, name: str, axes: dict[str, Any], counted: list[int]) -> Array:
        """An array with a row for each family. Its first axes go by these columns of `counts`."""
        if isinstance(given, list | tuple) and len(given) == len(self):
            counts, rows, widths = self._of_chosen(self._families.counts), [], list(axes.values())
            for family, row in enumerate(given):
                exact = [] if is_traced(counts) else np.asarray(counts)[family, counted].tolist()
                own = dict(
                    zip(
                        axes,
                        [*(exact or [None] * len(counted)), *widths[len(counted) :]],
                        strict=True,
                    )
                )
                with located(f"Family {family}"):
                    row = checked_array(row, name, axes if list(shape_of(row)) == widths else own)
                xp, more = namespace(row), np.maximum(np.subtract(widths, row.shape), 0)
                rows.append(
                    xp.pad(xp.asarray(row), [(0, x) for x in more], constant_values=len(axes) > 1)
                )
            given = namespace(rows).stack(rows)
        return checked_array(given, name, {"family": len(self), **axes})

    def __repr__(self) -> str:
        return f"LikelihoodBatch({len(self)} families, engine={self.engine!r})"


def _stacks_of(model: Any, count: int) -> list[tuple[Any, Any]]:
    """The models of like structure, each as a stack with its families."""
    if not isinstance(model, list | tuple):
        return [(None, model)]
    if len(model) != count:
        raise InputError(f"There are {len(model)} models for {count} families.")
    alike: dict[Any, list[int]] = {}
    models = list(map(as_whole, model))
    for family, own in enumerate(models):
        leaves, structure = jax.tree.flatten(own)
        kinds = tuple(x.shape if eqx.is_array(x) else x for x in leaves)
        alike.setdefault((structure, kinds), []).append(family)

    def stacked(*leaves: Any) -> Any:
        return namespace(leaves).stack(leaves) if eqx.is_array(leaves[0]) else leaves[0]

    if not jax.tree.leaves(models[0]) and len(alike) == 1:
        return [(None, models[0])]
    return [
        (np.array(rows), jax.tree.map(stacked, *(models[k] for k in rows)))
        for rows in alike.values()
    ]


def has_model_for_each(batch: LikelihoodBatch, model: Model | Partitioned) -> bool:
    """Whether all its arrays have a first axis of families, without which it makes no sense."""
    arrays = [x for x in jax.tree.leaves(model) if eqx.is_array(x)]
    if not arrays or any(x.shape[:1] != batch.shape for x in arrays):
        return False
    try:
        named_parameters.check(model)
        names = model.names if isinstance(model, Partitioned) else ()
        eqx.filter_eval_shape(lower_parts, model, names, np.ones(len(names) or 1))
    except (TypeError, ValueError):
        return True
    return False


def _checked_model(batch: LikelihoodBatch, model: Any) -> Model | Partitioned:
    whole = as_whole(model)
    named_parameters.check(whole, stacked=has_model_for_each(batch, whole))
    return whole


def arguments_of(batch: LikelihoodBatch, model: Any, lengths: Any) -> tuple[None, Any, Array]:
    """One model or one stack of them, and the lengths, after the checks of their values."""
    (_, stack), *others = _stacks_of(model, len(batch))
    if others:
        raise InputError("These models must all have one structure, with the same shapes.")
    return None, _checked_model(batch, stack), batch._lengths(lengths)


def score_observed(batch: LikelihoodBatch, data: Any, model: Any, lengths: Any) -> Array:
    """The log-likelihoods of a batch that is observed, or of alignments on the trees of `batch`."""
    alignments = list(data.values()) if isinstance(data, Mapping) else data
    if not isinstance(alignments, LikelihoodBatch | Sequence) or len(alignments) != len(batch):
        raise InputError(
            f"The observation must be the batch itself, or a list of {len(batch)} alignments."
        )
    if isinstance(alignments, LikelihoodBatch):
        return alignments(model, lengths)
    if is_traced((batch, alignments)):
        raise InputError("Where a batch or its data are traced, observe the batch itself.")
    prepared, trees, lengths = batch._families.prepared, batch.trees, batch._lengths(lengths)
    options: Any = {"engine": batch.engine, "dtype": batch.dtype, "mesh": prepared.setup.mesh}
    other = LikelihoodBatch(alignments, trees, per_site=prepared.per_site, **options)
    return other(model, lengths[:, : other.lengths.shape[1]])


def one_at_a_time(batch: LikelihoodBatch, model: Any, lengths: Any) -> Iterator[dict[str, Any]]:
    """For each family, the arguments with which `simulate` draws data like its own."""
    _, whole, lengths = arguments_of(batch, model, lengths)
    prepared, is_stack = batch._families.prepared, has_model_for_each(batch, whole)
    names, trees = prepared.names, batch.trees
    for k, (tree, sizes) in enumerate(
        zip(trees, np.asarray(batch._of_chosen(prepared.sizes)), strict=True)
    ):
        yield {
            "tree": tree,
            "model": jax.tree.map(
                lambda x, k=k: x[k] if is_stack and eqx.is_array(x) else x, whole
            ),
            "n_sites": dict(zip(names, sizes, strict=False)) or sizes[0],
            "lengths": lengths[k, : len(tree.parents)],
            "alphabet": dict(zip(names, prepared.alphabets, strict=False)) or prepared.alphabets[0],
        }


def over_families(
    batch: LikelihoodBatch, function: Callable[..., Any], model: Model | Partitioned, *rows: Any
) -> Any:
    """Inside jit, `function(likelihood, model, *rows)` for each family, which is padded."""
    families, count = batch._families, len(batch)
    arrays, rest = eqx.partition(model, eqx.is_array)
    own, shared = (arrays, None) if has_model_for_each(batch, model) else (None, arrays)
    sites, tips = families.prepared.sites.shape[-1], (families.lengths.shape[-1] + 2) // 2
    nameless = TaxonNames.unknown(tips)

    def of_family(family: Array, own: Any, rows: Any) -> Any:
        likelihood = assemble(nameless, Outline.of_one(sites), families.member(family))
        return function(likelihood, eqx.combine(shared if own is None else own, rest), *rows)

    given = batch._chosen, own, rows
    if spare := -count % meshes.size(families.mesh, meshes.CHAINS):
        given = jax.tree.map(lambda x: x[np.arange(count + spare) % count], given)
    results = eqx.filter_vmap(of_family)(*given)
    return jax.tree.map(lambda x: x[:count] if eqx.is_array(x) else x, results)


@eqx.filter_jit
def _score(
    batch: LikelihoodBatch, model: Model | Partitioned, lengths: Array, inputs: Any, by_site: bool
) -> Array:
    def of_family(likelihood: Likelihood, model: Any, lengths: Array, inputs: Any) -> Array:
        return (likelihood.sites if by_site else likelihood)(model, lengths, **inputs)

    lengths = jnp.where(batch.has_branch, lengths, 0)
    results = over_families(batch, of_family, model, lengths, inputs)
    return meshes.everywhere(batch._families.mesh, results)
