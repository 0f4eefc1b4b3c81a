"""Scores any data on the tree of a likelihood: its own, other data, or traced data."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from phylojax._data.alignment import Alignment, apply_assumptions, assumptions_in, piece_of
from phylojax._data.partitioned_data import Outline, Parts
from phylojax._data.partitions import Part
from phylojax._engine import meshes
from phylojax._engine.patterns import uncompressed
from phylojax._likelihood.batch import LikelihoodBatch
from phylojax._likelihood.likelihood import Likelihood, assemble, likelihood_of
from phylojax._likelihood.padded import with_plans
from phylojax._likelihood.prepared import Group, group_data, rows_of
from phylojax._likelihood.taxon_names import TaxonNames, Unnamed
from phylojax._models.partitioned import check_same_parts
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, is_traced


def score(likelihood: Likelihood, data: Any, function: Callable[[Likelihood], Array]) -> Array:
    """Apply `function` to the likelihood of these data. Its own data keep their plan."""
    parts = _as_parts(likelihood, data)
    is_own = _is_own(likelihood, parts)
    if is_traced(is_own):
        return jax.lax.cond(
            is_own, lambda: function(likelihood), lambda: function(_dense(likelihood, parts))
        )
    if is_own:
        return function(likelihood)
    if is_traced((likelihood, parts.alignments)):
        return function(_dense(likelihood, parts))
    prepared = likelihood._prepared
    tree = Tree(likelihood.taxa, np.asarray(prepared.parents))
    tree = tree.with_marks(np.asarray(prepared.groups[0].plan.steps.labels))
    other = likelihood_of(parts, tree, prepared.setup, prepared.per_site)
    return function(other.with_inputs(weights=prepared.weights, heights=prepared.heights))


def draw_named(likelihood: Likelihood, draw: Callable[[tuple[str, ...]], Any]) -> Any:
    """The alignments from `draw(names)`, also where the likelihood's names are traced."""
    drawn = draw(likelihood._taxa.or_numbers)
    if not is_traced(likelihood._taxa):
        return drawn
    if isinstance(drawn, dict):
        return {part: Unnamed(x, likelihood._taxa) for part, x in drawn.items()}
    return Unnamed(drawn, likelihood._taxa)


def with_names(likelihood: Likelihood, data: Any) -> tuple[Likelihood, Any]:
    """If the data are `Unnamed`, both with numbers for names. Other taxa then give NaN."""
    first = next(iter(data.values()), None) if isinstance(data, dict) else data
    if not isinstance(first, Unnamed):
        return likelihood, data
    is_same, prepared = (
        (first.taxa.keys == jnp.broadcast_to(likelihood._taxa.keys, first.taxa.keys.shape)).all(),
        likelihood._prepared,
    )
    prepared = with_plans(prepared, [x.plan.valid_if(is_same) for x in prepared.groups])
    numbers = TaxonNames.of(first.numbered.names, prepared.setup.mesh)
    data = {k: x.numbered for k, x in data.items()} if isinstance(data, dict) else data.numbered
    return assemble(numbers, likelihood._outline, prepared), data


def are_own(likelihood: Likelihood, data: Any) -> Any:
    """Whether the likelihood was prepared with these data."""
    return _is_own(likelihood, _as_parts(likelihood, data))


def unprepared(likelihood: Likelihood, data: Any) -> Likelihood:
    """The likelihood of these data, which may be traced, with a row for every site."""
    return _dense(likelihood, _as_parts(likelihood, data))


def _as_parts(likelihood: Likelihood, data: Any) -> Parts:
    outline, prepared = likelihood._outline, likelihood._prepared
    if isinstance(data, Mapping) and prepared.names:
        check_same_parts(list(data), prepared.names, "The alignments")
        pieces = [data[name] for name in prepared.names]
    else:
        expect(data, Alignment, "read_alignment")
        pieces = _cut(likelihood, data) if prepared.names else [data]
    for piece, alphabet in zip(pieces, prepared.alphabets, strict=True):
        expect(piece, Alignment, "read_alignment")
        if piece.alphabet.states != alphabet.states:
            raise InputError(
                f"These data are {piece.alphabet!r}, but the likelihood is for {alphabet!r}."
            )
    pieces = [apply_assumptions(piece)[0] for piece in pieces]
    positions, total = np.concatenate(outline.positions), outline.n_sites
    if (sizes := tuple(piece.n_sites for piece in pieces)) != outline.sizes:
        positions, total = np.arange(sum(sizes)), sum(sizes)
    return Parts(prepared.names, pieces, [None] * len(pieces), positions, total)


def _cut(likelihood: Likelihood, whole: Alignment) -> list[Alignment]:
    outline, alphabets = likelihood._outline, likelihood._prepared.alphabets
    if (whole.alphabet, whole.n_sites) != (outline.source, outline.n_sites):
        raise InputError(
            f"The partitions of this likelihood were not cut from one like {whole!r}. Give a dict "
            "with an alignment for each partition."
        )
    if is_traced(whole) and set(alphabets) != {whole.alphabet}:
        raise InputError("Inside jit, partitions with their own alphabets must come split already.")
    return [
        piece_of(
            whole,
            Part(np.add.outer(columns, np.arange(alphabet.width)).ravel(), alphabet=alphabet),
        )
        for sites, alphabet in zip(outline.positions, alphabets, strict=True)
        for columns in [sites * whole.alphabet.width]
    ]


def _rows(likelihood: Likelihood, parts: Parts) -> tuple[list[Any], Any]:
    """Each alignment's row for each tip. Inside jit, also whether the taxa match."""
    if not is_traced(likelihood._taxa):
        return rows_of(parts.alignments, likelihood.taxa), None
    by_names = {x.names: likelihood._taxa.rows_in(x.names) for x in parts.alignments}
    rows, are_matched = map(jnp.stack, zip(*by_names.values(), strict=True))
    may_lack = any(assumptions_in(alignment).deleted for alignment in parts.alignments)
    is_matched = are_matched.all() & (may_lack or (rows >= 0).any(axis=0).all())
    return [by_names[alignment.names][0] for alignment in parts.alignments], is_matched


def _by_group(likelihood: Likelihood, parts: Parts) -> Iterator[tuple[Group, Any, Any, Any]]:
    """Each group, followed by what `group_data` gives for these data."""
    rows = _rows(likelihood, parts)[0]
    for group in likelihood._prepared.groups:
        if Outline.of(parts).sizes != likelihood.part_sizes:  # the characters are others
            members = tuple(dict.fromkeys(group.parts))
            group = dataclasses.replace(group, parts=members, types=(None,) * len(members))
        yield group, *group_data(parts, rows, group.parts, group.types)


def _is_own(likelihood: Likelihood, parts: Parts) -> Any:
    if Outline.of(parts).sizes != likelihood.part_sizes:
        return False
    xp: Any = jnp if is_traced((likelihood, parts.alignments)) else np
    is_matched = _rows(likelihood, parts)[1]
    same, first = is_matched is None or is_matched, 0
    for group, codes, allowed, places in _by_group(likelihood, parts):
        patterns = group.plan.patterns
        patterns = patterns if is_traced(patterns) else meshes.on_host(patterns)
        symbols = xp.asarray(patterns.symbols)[
            :, xp.asarray(likelihood._prepared.sites)[places] - first
        ]
        kinds, kind_of = np.unique(allowed, axis=0, return_inverse=True)
        is_same = (patterns.table[:, None] == kinds[None]).all(axis=2)
        same &= xp.asarray(is_same)[
            symbols, xp.asarray(kind_of)[xp.concatenate(codes, axis=1)]
        ].all()
        first += len(group.weights)
    return same


def _dense(likelihood: Likelihood, parts: Parts) -> Likelihood:
    prepared, outline = likelihood._prepared, Outline.of(parts)
    groups, first = [], 0
    sites = np.full(outline.n_sites, sum(outline.sizes), np.int32)
    for group, codes, allowed, places in _by_group(likelihood, parts):
        patterns = uncompressed(codes, allowed)
        plan = group.plan.on_other(patterns).valid_if(_rows(likelihood, parts)[1])
        weights = jnp.ones(len(places), group.weights.dtype)
        groups.append(dataclasses.replace(group, plan=plan, weights=weights))
        sites[places] = first + np.arange(len(places))
        first += len(places)
    changes: Any = {"sites": sites, "sizes": np.array(outline.sizes), "tips": None, "weights": None}
    changed = dataclasses.replace(prepared, groups=tuple(groups), **changes)
    return assemble(likelihood._taxa, outline, changed).with_inputs(weights=prepared.weights)


def score_families(batch: LikelihoodBatch, data: Any, model: Any, lengths: Any) -> Array:
    """The log-likelihoods of a batch that is observed, or of alignments on the trees of `batch`."""
    alignments = list(data.values()) if isinstance(data, Mapping) else data
    if not isinstance(alignments, LikelihoodBatch | Sequence) or len(alignments) != len(batch):
        raise InputError(
            f"The observation must be the batch itself, or a list of {len(batch)} alignments."
        )
    if isinstance(alignments, LikelihoodBatch):
        return _on_like_trees(batch, alignments, model, lengths)
    if is_traced((batch, alignments)):
        raise InputError("Where a batch or its data are traced, observe the batch itself.")
    prepared, trees, lengths = batch._families.prepared, batch.trees, batch._lengths(lengths)
    options: Any = {"engine": batch.engine, "dtype": batch.dtype, "mesh": prepared.setup.mesh}
    other = LikelihoodBatch(alignments, trees, per_site=prepared.per_site, **options)
    return other(model, lengths[:, : other.lengths.shape[1]])


def _on_like_trees(
    batch: LikelihoodBatch, observed: LikelihoodBatch, model: Any, lengths: Any
) -> Array:
    """The log-likelihoods of `observed`, whose families must fit the lengths meant for `batch`."""
    xp: Any = jnp if is_traced((batch, observed)) else np
    expected, found = (xp.asarray(x.has_branch).sum(axis=1) for x in (batch, observed))
    if xp is np and (unlike := np.flatnonzero(expected != found)).size:
        raise InputError(
            f"Family {unlike[0]} of the observation has {found[unlike[0]]} branches, but that of "
            f"the distribution has {expected[unlike[0]]}. Observe the batch itself."
        )
    return observed(model, lengths) * jnp.where(expected == found, 1, jnp.nan)


def shapes_of(batch: LikelihoodBatch) -> list[dict[str, Any]]:
    """For each family, the arguments with which `simulate` draws data like its own."""
    prepared = batch._families.prepared

    def by_part(values: Any) -> Any:
        return dict(zip(prepared.names, values, strict=False)) or values[0]

    pairs = zip(batch.trees, np.asarray(batch._of_chosen(prepared.sizes)), strict=True)
    alphabet = by_part(prepared.alphabets)
    return [
        {"tree": tree, "n_sites": by_part(sizes), "alphabet": alphabet} for tree, sizes in pairs
    ]
