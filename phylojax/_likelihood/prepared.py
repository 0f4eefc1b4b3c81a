"""Data on a topology, as the arrays that the engines take."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer, Shaped

from phylojax._data import taxa
from phylojax._data.alignment import Alignment, assumptions_in
from phylojax._data.alphabets import Alphabet
from phylojax._data.characters import CharacterType, character_types
from phylojax._data.partitioned_data import Outline, Parts
from phylojax._engine import meshes
from phylojax._engine.blocks import dense_size
from phylojax._engine.contract import Stored
from phylojax._engine.engine import Plan, Setup
from phylojax._engine.patterns import compress, select
from phylojax._engine.plan import make_plan
from phylojax._likelihood.branches import Timeline
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, is_traced


def _static() -> Any:
    return dataclasses.field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Group:
    """The partitions that have one number of states, and so run in one call of the engine.

    To the engine, each type of morphological character is a partition, so `parts` may repeat.
    """

    plan: Plan
    weights: Float[Stored, " pattern"]
    parts: tuple[int, ...] = _static()
    types: tuple[CharacterType | None, ...] = _static()  # None for the whole of a part


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PreparedData:
    """The arrays of a likelihood. Without taxon names, similar problems share compiled code."""

    groups: tuple[Group, ...]
    sites: Integer[Stored, " site"]  # among the patterns of all groups; beyond them, if in no part
    sizes: Integer[Stored, " part"]  # in sites
    parents: Integer[Stored, " branch"]
    names: tuple[str, ...] = _static()  # of the parts; none if there are no partitions
    alphabets: tuple[Alphabet, ...] = _static()
    marks: int = _static()  # how many classes of branches the tree has
    per_site: bool = _static()  # then each site is a pattern of its own
    # The inputs of `Likelihood.with_inputs`.
    weights: Float[Stored, " site"] = None
    tips: Float[Stored, "tip site state"] = None
    heights: Float[Stored, " node"] = None

    @property
    def timeline(self) -> Timeline:
        return Timeline(self.parents, self.heights)

    @property
    def setup(self) -> Setup:
        return self.groups[0].plan.setup


def prepare(parts: Parts, tree: Tree, setup: Setup, per_site: bool) -> PreparedData:
    return _on_device(prepare_on_host(parts, tree, setup, per_site))


def prepare_on_host(
    parts: Parts, tree: Tree, setup: Setup, per_site: bool, dense: bool = False
) -> PreparedData:
    rows = rows_of(parts.alignments, tree.names)
    by_states: dict[int, list[tuple[int, CharacterType | None]]] = {}
    for part, alignment in enumerate(parts.alignments):
        types: Sequence[CharacterType | None] = character_types(alignment)
        listed = by_states.setdefault(len(alignment.alphabet.states), [])
        listed += [(part, kind) for kind in types or [None]]
    groups, placed, first = [], [], 0
    for entries in by_states.values():
        members, types = zip(*entries, strict=True)
        codes, allowed, places = group_data(parts, rows, members, types)
        patterns, sites = compress(codes, allowed, setup.shards, per_site)
        weights = np.bincount(sites, minlength=len(patterns.constant)).astype(float)
        plan = make_plan(patterns, tree.parents, setup, tree.marks, dense=dense or per_site)
        groups.append(Group(plan, weights, tuple(members), tuple(types)))
        placed.append((places, sites + first))
        first += len(weights)
    sites = np.full(parts.n_sites, first, np.int32)
    for places, indices in placed:
        sites[places] = indices
    return PreparedData(
        groups=tuple(groups),
        sites=sites,
        sizes=np.array([alignment.n_sites for alignment in parts.alignments]),
        parents=tree.parents,
        names=parts.names,
        alphabets=tuple(alignment.alphabet for alignment in parts.alignments),
        marks=int(tree.marks.max()) + 1,
        per_site=per_site,
    )


def on_tree(
    prepared: PreparedData,
    tree: Tree,
    order: Integer[Any, " tip"],
    is_matched: Bool[Array, ""] | None,
    briefly: bool = False,
) -> PreparedData:
    """The same data on another tree. `order` has the old position of each of the new tips.

    The plan of a tree that is used `briefly` is dense, since other shapes would call for compiling.
    """
    groups = []
    for group in prepared.groups:
        symbols = group.plan.patterns.symbols
        symbols = (symbols if is_traced(symbols) else meshes.on_host(symbols))[order]
        patterns = dataclasses.replace(group.plan.patterns, symbols=symbols)
        dense = prepared.per_site or briefly
        plan = make_plan(patterns, tree.parents, group.plan.setup, tree.marks, dense)
        groups.append(dataclasses.replace(group, plan=plan.valid_if(is_matched)))
    marks = int(tree.marks.max()) + 1
    tips = None if prepared.tips is None else prepared.tips[order]
    changes: Any = {"parents": tree.parents, "marks": marks, "tips": tips, "heights": None}
    return _on_device(dataclasses.replace(prepared, groups=tuple(groups), **changes))


def on_sites(prepared: PreparedData, sites: Integer[Any, " chosen"]) -> PreparedData:
    """The data at some sites, each as a pattern of its own."""
    group, count = prepared.groups[0], len(sites)
    if prepared.names or any(group.types):
        raise InputError(
            "Sites cannot be taken from partitions, or from characters with different numbers of "
            "states. Give weights of 0 to the other sites instead."
        )
    chosen, tips = jnp.asarray(prepared.sites)[sites], len(group.plan.patterns.symbols)
    size = dense_size(tips, len(prepared.alphabets[0].states))
    plan = group.plan.on_other(select(group.plan.patterns, chosen, size))
    plan = plan.valid_if(((sites >= 0) & (sites < len(prepared.sites))).all())
    is_counted = chosen < len(group.weights)  # a NEXUS file may exclude a site
    return dataclasses.replace(
        prepared,
        groups=(dataclasses.replace(group, plan=plan, weights=is_counted.astype(float)),),
        sites=jnp.where(is_counted, np.arange(count, dtype=np.int32), count),
        sizes=np.array([count]),
        per_site=True,
        weights=None if prepared.weights is None else prepared.weights[sites],
        tips=None if prepared.tips is None else prepared.tips[:, sites],
    )


def rows_of(alignments: Sequence[Alignment], tips: Sequence[str]) -> list[np.ndarray]:
    """Each alignment's row for each tip, or -1.

    A tip must be in at least one of them, unless their NEXUS file deleted it.
    """
    deleted = taxa.meanings({x for data in alignments for x in assumptions_in(data).deleted}, tips)
    lists = dict.fromkeys(alignment.names for alignment in alignments)
    partly = len(lists) > 1 or bool(deleted)
    matched = {names: np.array(taxa.match(tips, names, partly)) for names in lists}
    for tip in np.flatnonzero(np.max(list(matched.values()), axis=0) < 0).tolist():
        if tips[tip] not in deleted.values():
            raise taxa.mismatch([tips[tip]], [])
    return [matched[alignment.names] for alignment in alignments]


def group_data(
    parts: Parts,
    rows: Sequence[np.ndarray],
    members: Sequence[int],
    types: Sequence[CharacterType | None],
) -> tuple[list[Integer[Stored, "tip _site"]], Shaped[np.ndarray, "code state"], np.ndarray]:
    """The codes of each partition of a group, the states they allow, and the sites' positions."""
    codes, allowed = codes_of([parts.alignments[k] for k in members], [rows[k] for k in members])
    positions = Outline.of(parts).positions
    chosen = [slice(None) if kind is None else kind.sites for kind in types]
    places = [positions[part][sites] for part, sites in zip(members, chosen, strict=True)]
    codes = [of_part[:, sites] for of_part, sites in zip(codes, chosen, strict=True)]
    return codes, allowed, np.concatenate(places)


def codes_of(
    alignments: Sequence[Alignment], rows: Sequence[np.ndarray]
) -> tuple[list[Integer[Stored, "tip _site"]], Shaped[np.ndarray, "code state"]]:
    """The alignments in the order of the tips, as positions in one table of allowed states."""
    alphabets = list(dict.fromkeys(alignment.alphabet for alignment in alignments))
    anything = np.ones((1, len(alphabets[0].states)), bool)
    allowed = np.concatenate([*(alphabet.likelihoods for alphabet in alphabets), anything])
    starts = np.cumsum([0, *(len(alphabet.allowed) for alphabet in alphabets)]).tolist()
    parts = []
    for alignment, tip_rows in zip(alignments, rows, strict=True):
        xp: Any = jnp if is_traced((alignment, tip_rows)) else np
        codes = xp.asarray(alignment.codes)[tip_rows].astype(np.min_scalar_type(len(allowed)))
        codes += starts[alphabets.index(alignment.alphabet)]
        parts.append(xp.where(tip_rows[:, None] < 0, len(allowed) - 1, codes))
    return parts, allowed


def _on_device(prepared: PreparedData) -> PreparedData:
    groups = tuple(Group(x.plan.cut_axes(), 0, x.parts, x.types) for x in prepared.groups)
    axes = dataclasses.replace(jax.tree.map(lambda _: -1, prepared), groups=groups)
    return meshes.place(prepared.setup.mesh, prepared, axes)
