"""Lowering: any model as the arrays of rate matrices, rates and weights that an engine takes."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from phylojax._models import stacked
from phylojax._models.emissions import AbstractEmission, AbstractHidden
from phylojax._models.gamma import Gamma
from phylojax._models.mixtures import ByBranch, ByEpoch, BySite
from phylojax._models.model import Model
from phylojax._models.named_parameters import conditions
from phylojax._models.omega import BranchSite
from phylojax._models.parameters import components
from phylojax._models.partitioned import Partitioned
from phylojax._models.substitution import (
    AbstractReversible,
    AbstractSubstitution,
    reciprocal,
    shares,
)
from phylojax._util.errors import InputError


class Lowered(NamedTuple):
    """A mixture of classes, with mean rate 1. A class is a component at a category's rate.

    The first axis has length 1, unless it runs over the partitions or the sites.
    """

    matrices: Float[Array, "part component mark state state"]  # with zero diagonals
    rates: Float[Array, "part component category"]
    root: Float[Array, "part component category state"]  # weight times root frequency
    invariant: Float[Array, "part state"]  # weight times frequency of invariant sites
    speeds: Float[Array, "part component"]  # the mean rate of each matrix of mark 0
    valid: Bool[Array, " part"]
    emission: Float[Any, "part state observed"] = None
    changes: Float[Any, "part change"] = None  # between epochs, which then take the place of marks
    epoch_rates: Float[Any, "part epoch"] = None

    @property
    def observed_states(self) -> int:
        return (self.root if self.emission is None else self.emission).shape[-1]


def lower(model: Model, sites: Array | None = None) -> Lowered:
    """If a model by site is padded, `sites` says how many of its sites count."""
    process = model.substitution._process()
    if not isinstance(model.substitution, BySite):
        process = jax.tree.map(lambda x: x[None], process)
    rates, weights = _categories(model)
    signs = [process.matrices >= 0, process.frequencies >= 0, rates >= 0, weights >= 0]
    counts = None if sites is None else jnp.arange(len(process.speeds))[:, None] < sites
    mean = process.mean_speed().mean(axis=0, keepdims=True, where=counts)
    process = process.times(jnp.broadcast_to(reciprocal(mean), process.speeds[:, 0].shape))
    root = process.weights[..., None] * process.frequencies
    invariant = jnp.zeros_like(root[:, 0])
    if model.invariant is not None:
        invariant = model.invariant * root.sum(axis=1)
        rates, weights = rates / (1 - model.invariant), weights * (1 - model.invariant)
    if model.scale is not None:
        rates = rates * model.scale
    more = {"emission": _emission(model, root.shape[-1])}
    if isinstance(epochs := model.substitution, ByEpoch):
        rate_by_epoch = jnp.ones(len(epochs.changes) + 1) if epochs.rates is None else epochs.rates
        more |= {"changes": epochs.changes, "epoch_rates": rate_by_epoch}
    signs += [] if more["emission"] is None else [more["emission"] >= 0]
    return Lowered(
        **jax.tree.map(lambda x: jnp.broadcast_to(x, (len(root), *x.shape)), more),
        matrices=process.matrices,
        rates=jnp.broadcast_to(rates, (*root.shape[:2], len(rates))),
        root=weights[None, None, :, None] * root[:, :, None, :],
        invariant=invariant,
        speeds=process.speeds[..., 0],
        valid=jnp.full(len(root), _all([*conditions(model), *signs])),
    )


def _emission(model: Model, states: int) -> Float[Array, "state observed"] | None:
    """Errors apply to the states that a model shows, unless their matrix has a row for each."""
    hidden, given = components(model.substitution, AbstractHidden), model.emission
    shown = hidden[0].shown(states) if hidden else np.arange(states)
    count = int(shown.max()) + 1
    if given is None:
        return jnp.asarray(np.eye(count)[shown]) if hidden else None
    matrix = jnp.asarray(
        given.matrix(count) if isinstance(given, AbstractEmission) else given, float
    )
    if matrix.ndim != 2 or len(matrix) not in (states, count):
        raise InputError(
            f"The emission must have a row for each of the model's {count} states, and a column "
            f"for each state of the data, but its shape is {matrix.shape}."
        )
    return matrix if len(matrix) == states else matrix[shown]


def with_invariant_class(lowered: Lowered) -> Lowered:
    """The invariant sites as one more category, of rate 0, with weight in the first component."""
    root = jnp.pad(lowered.root, ((0, 0), (0, 0), (0, 1), (0, 0)))
    return lowered._replace(
        rates=jnp.pad(lowered.rates, ((0, 0), (0, 0), (0, 1))),
        root=root.at[:, 0, -1].set(lowered.invariant),
        invariant=jnp.zeros_like(lowered.invariant),
    )


def _categories(model: Model) -> tuple[Float[Array, " category"], Float[Array, " category"]]:
    if model.rates is None:
        return jnp.ones(1), jnp.ones(1)
    rates = jnp.asarray(model.rates.category_rates, float)
    weights = jnp.asarray(model.rates.category_weights, float)
    if rates.ndim != 1 or rates.shape != weights.shape:
        raise InputError(
            f"{type(model.rates).__name__} must have a list of category_rates and as many "
            f"category_weights, but their shapes are {rates.shape} and {weights.shape}."
        )
    if isinstance(model.rates, Gamma):  # already scaled, and each division is a kernel to compile
        return rates, weights
    return rates / abs(shares(weights) * rates).sum(), shares(weights)


def _all(masks: list[Bool[Array, "..."]]) -> Bool[Array, ""]:
    """Whether all the masks are true, in one reduction, since XLA compiles a kernel for each."""
    size = max(mask.size for mask in masks)
    padded = (jax.lax.pad(x.ravel(), True, [(0, size - x.size, 0)]) for x in masks)
    return functools.reduce(operator.and_, padded).all()


class Stack(NamedTuple):
    """The lowered models of the partitions whose models have the same structure.

    A `BySite` model is a stack of its own, with a row for each of its sites.
    """

    parts: Sequence[int]
    model: Model  # only for its static fields, since its leaves may be stacked
    lowered: Lowered


def lower_parts(
    model: Model | Partitioned, names: Sequence[str], sizes: Any, padded: bool = False
) -> list[Stack]:
    """Lowers the model of each partition. Their names and numbers of sites are in data order."""
    if isinstance(model, Model):
        lowered = lower(model, sizes[0] if padded and is_per_site(model) else None)
        count = max(1, len(names))
        if count > 1 and not is_per_site(model):
            lowered = jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape[1:])), lowered)
        return [Stack(range(count), model, lowered)]
    position = {name: k for k, name in enumerate(names)}
    places, stacks = np.array([position[name] for name in model.names]), []
    rates = None if model._rates is None else part_rates(model, names, sizes)
    results = model._models.map(lower)
    for (rows, lowered), (_, stack_model) in zip(results, model._models.stacks(), strict=True):
        at = np.array(rows)
        if rates is not None:
            lowered = lowered._replace(
                rates=lowered.rates * rates[at, None, None, None],
                valid=lowered.valid & (rates[at, None] >= 0),
            )
        if is_per_site(stack_model):
            for k, part in enumerate(places[at].tolist()):
                by_site = jax.tree.map(operator.itemgetter(k), lowered)
                stacks.append(Stack([part], stack_model, by_site))
            continue
        lowered = jax.tree.map(lambda x: x[:, 0], lowered)
        order = np.argsort(places[at])
        if (np.diff(order) < 0).any():
            lowered = jax.tree.map(operator.itemgetter(order), lowered)
        stacks.append(Stack(places[at][order].tolist(), stack_model, lowered))
    return stacks


def part_rates(model: Partitioned, names: Sequence[str], sizes: Array) -> Float[Array, " part"]:
    """The partitions' rates in the model's order, with mean 1 over the sites."""
    assert model._rates is not None
    position = {name: k for k, name in enumerate(names)}
    weights = shares(jnp.asarray(sizes, float))[np.array([position[name] for name in model.names])]
    return model._rates / abs(weights * model._rates).sum()


def join(stacks: Sequence[Stack]) -> Lowered:
    """Concatenates stacks for one alphabet, in the order of their partitions."""
    if len(stacks) == 1:
        return stacks[0].lowered
    each = in_one_shape([stack.lowered for stack in stacks])
    return stacked.in_order([(stack.parts, x) for stack, x in zip(stacks, each, strict=True)])


def in_one_shape(each: Sequence[Lowered]) -> list[Lowered]:
    """Pads models for one alphabet with classes and states of weight zero."""
    components, categories, states = np.max([x.root.shape[1:] for x in each], axis=0)
    marks, has_emission = (
        max(x.matrices.shape[2] for x in each),
        any(x.emission is not None for x in each),
    )
    kinds = {(x.matrices.shape[2], x.changes is None) for x in each if x.matrices.shape[2] > 1}
    if len(kinds) > 1:
        raise InputError(
            "Partitions with epochs must have equally many, and none may follow marks."
        )

    def padded(x: Lowered) -> Lowered:
        parts, *_, own_states = x.root.shape
        if has_emission and x.emission is None:
            x = x._replace(emission=jnp.tile(jnp.eye(own_states), (parts, 1, 1)))
        if (marks, False) in kinds and x.changes is None:
            x = x._replace(
                changes=jnp.zeros((parts, marks - 1)), epoch_rates=jnp.ones((parts, marks))
            )
        matrices = jnp.repeat(x.matrices, marks // x.matrices.shape[2], axis=2)
        return x._replace(
            matrices=_with_zeros(matrices, components, marks, states, states),
            rates=_with_zeros(x.rates, components, categories),
            root=_with_zeros(x.root, components, categories, states),
            invariant=_with_zeros(x.invariant, states),
            speeds=_with_zeros(x.speeds, components),
            emission=_with_zeros(x.emission, states, x.observed_states) if has_emission else None,
        )

    return list(map(padded, each))


def _with_zeros(array: Array, *lengths: int) -> Array:
    return jnp.pad(array, [(0, 0), *((0, more) for more in np.subtract(lengths, array.shape[1:]))])


def on_fewer_states(lowered: Lowered, states: Sequence[int], ordered: Sequence[bool]) -> Lowered:
    """Restricts partition k to its first `states[k]` states, for `MkByCharacter`.

    If `ordered[k]`, states change only into their neighbours. The classes keep their weights
    and their mean rates.
    """
    each = np.arange(lowered.root.shape[-1])
    kept = each < np.array(states)[:, None]
    allowed = ~np.array(ordered)[:, None, None] | (abs(each[:, None] - each) == 1)
    allowed &= kept[:, :, None] & kept[:, None, :]

    def on_kept(weights: Array) -> Array:
        inside = weights * np.expand_dims(kept, tuple(range(1, weights.ndim - 1)))
        total = weights.sum(axis=-1, keepdims=True)
        return inside * total * reciprocal(inside.sum(axis=-1, keepdims=True))

    def flow(root: Array, matrices: Array) -> Array:
        return (root.sum(axis=2)[:, :, None, :, None] * matrices).sum(axis=(3, 4), keepdims=True)

    root, matrices = on_kept(lowered.root), lowered.matrices * allowed[:, None, None]
    matrices *= flow(lowered.root, lowered.matrices) * reciprocal(flow(root, matrices))
    return lowered._replace(matrices=matrices, root=root, invariant=on_kept(lowered.invariant))


def follows_marks(model: Model | Partitioned) -> bool:
    return bool(components(model, ByBranch | BranchSite))


def has_epochs(model: Any) -> bool:
    return bool(components(model, ByEpoch))


def without_epochs(model: Any) -> Any:
    """The model with that of the oldest epoch throughout, for a tree that has no times yet."""

    def oldest(node: Any) -> Any:
        return node.models[-1] if isinstance(node, ByEpoch) else node

    return jax.tree.map(oldest, model, is_leaf=lambda node: isinstance(node, ByEpoch))


def is_per_site(model: Model | Partitioned) -> bool:
    """Whether the model, or that of any partition, is a `BySite` model."""
    return bool(components(model, BySite))


def is_reversible(model: Model | Partitioned) -> bool:
    """Whether every class is in detailed balance at its root frequencies."""
    if has_epochs(model):
        return False
    processes = components(model, AbstractSubstitution | ByBranch)
    if all(isinstance(process, AbstractReversible) for process in processes):
        return True
    for matrices, root in jax.device_get(_matrices_and_roots(model)):
        flux = root.sum(axis=2)[:, :, None, :, None] * matrices
        tolerance = 1e4 * np.finfo(flux.dtype).eps
        if not np.allclose(flux, flux.swapaxes(-1, -2), rtol=tolerance, atol=0):
            return False
    return True


@eqx.filter_jit
def _matrices_and_roots(model: Any) -> list[tuple[Array, Array]]:
    names = model.names if isinstance(model, Partitioned) else ()
    stacks = lower_parts(model, names, jnp.ones(len(names)))
    return [(stack.lowered.matrices, stack.lowered.root) for stack in stacks]
