"""Alignments drawn from a model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer, PRNGKeyArray

from phylojax._data import alphabets
from phylojax._data.alignment import from_codes
from phylojax._data.alphabets import Alphabet
from phylojax._data.characters import CharacterType
from phylojax._likelihood import batch as batches
from phylojax._likelihood import binding, family_models
from phylojax._likelihood.batch import LikelihoodBatch
from phylojax._likelihood.branches import Timeline, transition_matrices
from phylojax._likelihood.inputs import checked_lengths
from phylojax._likelihood.likelihood import (
    AnyLengths,
    Likelihood,
    arguments_of,
)
from phylojax._likelihood.other_data import draw_named, shapes_of
from phylojax._models import named_parameters
from phylojax._models.codon import genetic_codes_of
from phylojax._models.genotypes import AbstractDiploid
from phylojax._models.lowering import Lowered, Stack, is_per_site, lower_parts
from phylojax._models.mk import Mk
from phylojax._models.model import CONDITIONAL, Model
from phylojax._models.parameters import components
from phylojax._models.partitioned import (
    AnyModel,
    Partitioned,
    as_whole,
    check_same_parts,
    site_counts,
)
from phylojax._models.strings.parse import parse_model
from phylojax._trees import levels
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, is_traced, whole_number

_MOST_REDRAWS = 100_000


class Simulation(NamedTuple):
    """Simulated data, and the truth behind them. With partitions, each field is a dict of them.

    Attributes:
        alignment: The sequences at the tips.
        ancestors: The state of each inner node at each site, as an index into the model's states.
        rates: The rate of each site.
        components: The component of a mixture, or class of omega, that each site followed.
    """

    alignment: Any
    ancestors: Any
    rates: Any
    components: Any


class _Topology(NamedTuple):
    names: tuple[str, ...]
    parents: Any
    marks: Any
    n_marks: int
    heights: Any = None


def simulate(
    tree: Tree,
    model: AnyModel | str,
    n_sites: int | Mapping[str, int] | None = None,
    *,
    seed: int | PRNGKeyArray,
    lengths: AnyLengths | None = None,
    alphabet: str | Alphabet | Mapping[str, str | Alphabet] | None = None,
) -> Simulation:
    """Evolve sites down a tree. It works under jit and vmap.

    Args:
        tree: The tree. The state at its root is drawn from the model's frequencies.
        model: A model, or a model string such as `"HKY{4}"`. Under `+ASC`, only variable sites are
            drawn.
        n_sites: The number of sites; for a partitioned model, the number in each partition, or a
            dict of them. A `BySite` model needs none.
        seed: A whole number, or a JAX key.
        lengths: Branch lengths to use in place of the tree's. With separate lengths, a dict of them
            by partition.
        alphabet: The alphabet of the sequences. By default, the usual one for the model's number of
            states.
    """
    expect(tree, Tree, "read_tree or parse_newick")
    whole = as_whole(parse_model(model) if isinstance(model, str) else model)
    named_parameters.check(whole)
    names = whole.names if isinstance(whole, Partitioned) else ()
    counts = _each(n_sites, names, "n_sites")
    if n_sites is None:
        counts = list(map(site_counts(whole).get, names or [""]))
    sizes = tuple(whole_number(x, "n_sites", least=1) for x in counts)
    lengths = tree.lengths if lengths is None else lengths
    lengths = checked_lengths(lengths, tree.names, len(tree.parents), names)
    wanted = tuple(_each(alphabet, names, "The alphabets"))
    topology = _Topology(tree.names, tree.parents, tree.marks, int(tree.marks.max()) + 1)
    return _checked(_simulate(whole, topology, lengths, _key(seed), names, sizes, wanted), names)


def simulate_like(
    likelihood: Likelihood, model: AnyModel, lengths: AnyLengths, key: PRNGKeyArray
) -> Any:
    """Data on a likelihood's tree, with as many sites as its own have. It may be traced."""
    prepared, whole, lengths = arguments_of(likelihood, model, lengths)
    marks, names = prepared.groups[0].plan.steps.labels, prepared.names
    if isinstance(whole, Partitioned):
        check_same_parts(whole.names, names, "The models")
    elif names and is_per_site(whole):
        raise InputError("To simulate partitions, give each its own BySite model.")
    types = tuple(
        x for group in prepared.groups for x in zip(group.parts, group.types, strict=True)
    )

    def draw(taxa: tuple[str, ...]) -> Any:
        topology = _Topology(taxa, prepared.parents, marks, prepared.marks, prepared.heights)
        data = names, likelihood.part_sizes, prepared.alphabets, types
        return _checked(_simulate(whole, topology, lengths, key, *data), names).alignment

    return draw_named(likelihood, draw)


def simulate_families(
    batch: LikelihoodBatch, model: Any, lengths: Any, key: PRNGKeyArray
) -> list[Any]:
    """An alignment like that of each family. Each size of family is compiled on its own."""
    _, whole, lengths = batches.arguments_of(batch, model, lengths)
    keys, drawn = jax.random.split(key, len(batch)), []
    for k, shape in enumerate(shapes_of(batch)):
        own, branches = family_models.of_family(whole, k, len(batch)), len(shape["tree"].parents)
        drawn.append(simulate(**shape, model=own, lengths=lengths[k, :branches], seed=keys[k]))
    return [simulation.alignment for simulation in drawn]


def _checked(drawn: list[Simulation], names: Sequence[str]) -> Simulation:
    if not is_traced(drawn) and any(np.isnan(np.asarray(x.rates)).any() for x in drawn):
        raise InputError(
            "No sites can be drawn: the model has a negative rate, or +ASC wants variable sites "
            "where almost none occur."
        )
    if not names:
        return drawn[0]
    return Simulation(*(dict(zip(names, x, strict=True)) for x in zip(*drawn, strict=True)))


def _each(value: Any, names: Sequence[str], what: str) -> list[Any]:
    if names and isinstance(value, Mapping):
        check_same_parts(list(value), names, what)
        return [value[name] for name in names]
    return [value] * max(1, len(names))


def _key(seed: Any) -> PRNGKeyArray:
    if not isinstance(seed, int | np.integer) and not eqx.is_array(seed):
        raise InputError(f"The seed must be a whole number or a JAX key, not {seed!r:.60}.")
    if isinstance(seed, int):
        return jax.random.key(seed % 2**63)
    is_key = np.ndim(seed) or jnp.issubdtype(jnp.result_type(seed), jax.dtypes.prng_key)
    return seed if is_key else jax.random.key(seed)


@eqx.filter_jit
def _simulate(
    model: Model | Partitioned,
    tree: _Topology,
    lengths: binding.Lengths,
    key: PRNGKeyArray,
    names: tuple[str, ...],
    sizes: tuple[int, ...],
    wanted: tuple[Any, ...],
    types: tuple[tuple[int, CharacterType | None], ...] = (),
) -> list[Simulation]:
    tips, by_part = len(tree.names), {}
    for stack in lower_parts(model, names, jnp.asarray(sizes, float)):
        binding.check_marks(stack, tree.n_marks)
        counts = [sizes[part] for part in stack.parts]
        typed, rows = _by_character_type(stack, counts, types)
        part_lengths = lengths if lengths.ndim == 1 else lengths[np.array(typed.parts)]
        drawn = _of_stack(typed, tree, part_lengths, jax.random.fold_in(key, stack.parts[0]), rows)
        for part, end, count in zip(stack.parts, np.cumsum(counts), counts, strict=True):
            states, rates, classes = (x[..., end - count : end] for x in drawn)
            alignment = from_codes(tree.names, _alphabet(stack, wanted[part]), states[:tips])
            by_part[part] = Simulation(alignment, states[tips:], rates, classes)
    return [by_part[part] for part in sorted(by_part)]


class _Sites(NamedTuple):
    states: Integer[Array, "node site"]
    rates: Float[Array, " site"]  # NaN if the site could not be drawn
    components: Integer[Array, " site"]


def _by_character_type(
    stack: Stack, counts: list[int], types: Sequence[tuple[int, CharacterType | None]]
) -> tuple[Stack, Integer[np.ndarray, " site"]]:
    """The stack with a row for each type of morphological character, and the row of each site."""
    rows = np.repeat(np.arange(len(counts)), counts)
    typed = [(part, kind) for part, kind in types if part in stack.parts]
    if is_per_site(stack.model) or not any(kind for _, kind in typed):
        return stack, rows
    sites = dict(zip(stack.parts, np.split(np.arange(len(rows)), np.cumsum(counts)), strict=False))
    for row, (part, kind) in enumerate(typed):
        rows[sites[part] if kind is None else sites[part][kind.sites]] = row
    parts, kinds = zip(*typed, strict=True)
    lowered = binding.by_character_type(
        stack.lowered, parts, kinds, dict.fromkeys(parts, stack.model)
    )
    return Stack(parts, stack.model, lowered), rows


def _of_stack(
    stack: Stack,
    tree: _Topology,
    lengths: binding.Lengths,
    key: PRNGKeyArray,
    rows: Integer[np.ndarray, " site"],
) -> _Sites:
    variable = stack.model.ascertainment in CONDITIONAL
    if not is_per_site(stack.model):
        return _draw(stack.lowered, tree, lengths, key, rows, variable)
    if len(rows) != len(stack.lowered.root):
        raise InputError(f"This BySite model has {len(stack.lowered.root)} sites, not {len(rows)}.")

    def one(site: tuple[Lowered, PRNGKeyArray]) -> _Sites:
        lowered = jax.tree.map(lambda x: x[None], site[0])
        return _draw(lowered, tree, lengths, site[1], np.zeros(1, int), variable)

    drawn = jax.lax.map(one, (stack.lowered, jax.random.split(key, len(rows))))
    return _Sites(*(x[..., 0].T for x in drawn))


def _draw(
    lowered: Lowered,
    tree: _Topology,
    lengths: binding.Lengths,
    key: PRNGKeyArray,
    parts: Integer[np.ndarray, " site"],
    variable: bool,
) -> _Sites:
    matrices = transition_matrices(
        lowered, lengths, tree.marks, Timeline(tree.parents, tree.heights)
    )
    count, _, categories, states = lowered.root.shape
    classes, parents = matrices.shape[2], jnp.asarray(tree.parents)
    # The invariant sites are one more class, which is last.
    root = jnp.concatenate([lowered.root.reshape(count, -1), lowered.invariant], axis=1)
    rates = (lowered.rates * lowered.speeds[..., None]).reshape(count, -1)
    rates = jnp.pad(rates, ((0, 0), (0, 1)))
    rates *= jnp.where(lowered.valid.all() & (matrices >= 0).all(), 1, jnp.nan)
    downward = jnp.argsort(levels.depths(parents))[1:]

    def attempt(key: PRNGKeyArray) -> _Sites:
        def step(by_node: Array, node: Array) -> tuple[Array, None]:
            above = by_node[parents[node]]
            rows = matrices[parts, node, jnp.minimum(site_class, classes - 1), above]
            below = _choose(jax.random.fold_in(key, node), rows)
            return by_node.at[node].set(jnp.where(site_class == classes, above, below)), None

        site_class, top = jnp.divmod(
            _choose(jax.random.fold_in(key, len(parents)), root[parts]), states
        )
        by_node = jax.lax.scan(step, jnp.tile(top, (len(parents) + 1, 1)), downward)[0]
        if lowered.emission is not None:
            tips = len(tree.names)
            keys = jax.random.split(jax.random.fold_in(key, len(parents) + 1), tips)
            seen = jax.vmap(_choose)(keys, lowered.emission[parts[None], by_node[:tips]])
            by_node = by_node.at[:tips].set(seen)
        return _Sites(
            by_node,
            rates[parts, site_class],
            jnp.where(site_class == classes, -1, site_class // categories),
        )

    def constant(sites: _Sites) -> Bool[Array, " site"]:
        return (sites.states[: len(tree.names)] == sites.states[:1]).all(axis=0)

    def redraw(state: tuple[_Sites, Array]) -> tuple[_Sites, Array]:
        sites, round_ = state
        fresh, again = attempt(jax.random.fold_in(key, round_)), constant(sites)
        pairs = zip(fresh, sites, strict=True)
        return _Sites(
            *(jnp.where(jnp.broadcast_to(again, a.shape), a, b) for a, b in pairs)
        ), round_ + 1

    sites = attempt(jax.random.fold_in(key, 0))
    if not variable:
        return sites
    hopeful = (lengths.max() > 0) & ~jnp.isnan(rates).any()
    sites, _ = jax.lax.while_loop(
        lambda x: constant(x[0]).any() & hopeful & (x[1] < _MOST_REDRAWS),
        redraw,
        (sites, jnp.asarray(1)),
    )
    return sites._replace(rates=jnp.where(constant(sites), jnp.nan, sites.rates))


def _choose(key: PRNGKeyArray, chances: Float[Array, "site option"]) -> Integer[Array, " site"]:
    sums = jnp.cumsum(chances, axis=1)
    drawn = jax.random.uniform(key, (len(sums), 1), sums.dtype) * sums[:, -1:]
    return ((sums > drawn) & (chances > 0)).argmax(axis=1).astype(np.int32)


def _alphabet(stack: Stack, wanted: str | Alphabet | None) -> Alphabet:
    states, codes = stack.lowered.observed_states, genetic_codes_of(stack.model)
    if wanted is None:
        usual = {2: "binary", 4: "dna", 20: "protein", 61: "codon"}
        if isinstance(stack.model.substitution, Mk):
            del usual[4]
        if components(stack.model, AbstractDiploid):
            usual[10] = "genotype"
        wanted = "codon" if codes else usual.get(states, "morphology")
    code = min(codes) if codes and wanted == "codon" else None
    alphabet = alphabets.choose(wanted, code, dict.fromkeys(alphabets.DISCRETE_STATES[:states], 1))
    binding.check_alphabet(stack, alphabet, "the alphabet")
    return alphabet
