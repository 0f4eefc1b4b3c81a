"""Substitution models that differ among classes of sites, among branches or epochs, or by site."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from phylojax._models import stacked
from phylojax._models.gamma import Gamma
from phylojax._models.named_parameters import check
from phylojax._models.parameters import as_array, parameter, shape_of
from phylojax._models.stacked import StackedModels
from phylojax._models.substitution import (
    AbstractProcess,
    AbstractSubstitution,
    Process,
    expect_process,
    reciprocal,
    shares,
)
from phylojax._util.errors import InputError, is_traced

Models = AbstractProcess | Sequence[AbstractProcess]
Values = ArrayLike | Sequence[Any]


def _stacked(
    place: str, models: Any, shared: Iterable[str], varying: Mapping[str, Any]
) -> StackedModels:
    listed = isinstance(models, list | tuple) and bool(models)
    for model in models if listed else [models]:
        expect_process(model, place)
        name = type(model).__name__
        if isinstance(model, BySite | ByEpoch):
            raise InputError(f"{place} cannot hold {name}. Put {name} outermost.")
        if place in ("ByBranch", "ByEpoch") and not isinstance(model, AbstractSubstitution):
            advice = " Put ByBranch innermost." * (place == "ByBranch")
            raise InputError(f"{place} cannot hold {name}.{advice}")
    if varying if listed else shared:
        raise InputError(
            f"{place} takes a list of models with the names that they share, or else one model "
            "with the values that vary."
        )
    return stacked.gather(models, shared) if listed else stacked.vary(models, varying)


def _stacked_or_repeated(
    place: str, models: Any, rates: Any, shared: Iterable[str], varying: Mapping[str, Any]
) -> StackedModels:
    """One model that differs only in its rate is repeated."""
    if isinstance(models, AbstractProcess) and not (varying or shared) and shape_of(rates):
        _stacked(place, [models], (), {})
        return stacked.repeat(models, shape_of(rates)[0])
    return _stacked(place, models, shared, varying)


def _one_each(values: Values, count: int, name: str) -> Array:
    if shape_of(values) != (count,):
        raise InputError(f"{name} must have shape ({count},), not {shape_of(values)}.")
    return as_array(values, name)


def _processes(models: StackedModels) -> list[tuple[Sequence[int], Process]]:
    stacks = models.map(lambda model: model._process())
    if len(counts := {process.matrices.shape[-1] for _, process in stacks}) > 1:
        raise InputError(f"These models must have one number of states, not {sorted(counts)}.")
    return stacks


def _at_rates(process: Process, rates: Array | None, shared_scale: bool) -> Process:
    """Scales each process of a stack to mean rate 1 unless `shared_scale`, and then by `rates`."""
    factor = (
        jnp.ones_like(process.speeds[:, 0]) if shared_scale else reciprocal(process.mean_speed())
    )
    return process.times(factor if rates is None else factor * rates[:, None])


class AbstractStructure(AbstractProcess):
    """A process that combines several substitution models."""

    _models: StackedModels

    def __check_init__(self) -> None:
        check(self._models)

    @property
    def models(self) -> list[AbstractProcess]:
        """The substitution models: one for each component, mark or site."""
        return self._models.models()


def stacks_of(structure: AbstractStructure) -> StackedModels:
    return structure._models


class Mixture(AbstractStructure):
    """A mixture model: each site evolves under one of several substitution models.

    Give a list of components, as in `Mixture([JC(), HKY()])`. Or give one model and the parameters
    that differ among the components, as in `Mixture(Empirical("LG"), frequencies=profiles)`.

    Args:
        models: A list of substitution models, or one.
        weights: The probability of each component. By default they start equal.
        rates: The relative rate of each component, or a `Gamma` with a category for each, as in
            LG4M. By default they are equal and not estimated.
        shared: With a list, the names of the parameters that all its models share. By default none.
        shared_scale: Whether the rate matrices keep their relative speeds, as in codeml. By
            default each is scaled to mean rate 1 before `rates` apply, as in IQ-TREE.
        **varying: With one model, the parameters that differ, each with a row for each component.
    """

    shared_scale: bool = eqx.field(static=True)
    weights: Float[Array, " component"] = parameter("simplex")
    rates: Float[Array, " component"] | Gamma | None = parameter("relative")

    def __init__(
        self,
        models: Models,
        weights: Values | None = None,
        *,
        rates: Values | Gamma | None = None,
        shared: Iterable[str] = (),
        shared_scale: bool = False,
        **varying: Values,
    ) -> None:
        self._models = _stacked("Mixture", models, shared, varying)
        count = len(self._models)
        weights = np.full(count, 1 / count) if weights is None else weights
        self.weights = _one_each(weights, count, "Mixture's weights")
        if isinstance(rates, Gamma) and rates.categories != count:
            raise InputError(f"Mixture's Gamma must have {count} categories: one for each model.")
        if rates is not None and not isinstance(rates, Gamma):
            rates = _one_each(rates, count, "Mixture's rates")
        self.rates = rates
        self.shared_scale = shared_scale

    def _process(self) -> Process:
        stacks, weights = _processes(self._models), shares(self.weights)
        marks = {process.speeds.shape[-1] for _, process in stacks}
        if len(marks - {1}) > 1:
            raise InputError("The components of a mixture must have equally many branch classes.")
        pieces = []
        each = self.rates.category_rates if isinstance(self.rates, Gamma) else self.rates
        for rows, process in stacks:
            at, count = np.array(rows), process.weights.shape[1]
            process = _at_rates(process, None if each is None else each[at], self.shared_scale)
            copies = max(marks) // process.speeds.shape[-1]
            process = Process(
                jnp.repeat(process.matrices, copies, axis=2),
                jnp.repeat(process.speeds, copies, axis=2),
                process.weights * weights[at, None],
                process.frequencies,
            )
            # A component that is itself a mixture stays together, in its place.
            places = (at[:, None] * 2**20 + np.arange(count)).ravel().tolist()
            pieces.append((places, Process(*(x.reshape(-1, *x.shape[2:]) for x in process))))
        return stacked.in_order(pieces)


class ByBranch(AbstractStructure):
    """A substitution model for each class of branches: model k acts where `tree.marks` is k.

    Give a list, as in `ByBranch([JC(), HKY()])`, or one model and the parameters that differ, as in
    `ByBranch(GY94(), omega=[0.2, 1.0])`. Each has mean rate 1. The first sets the root frequencies.

    Args:
        models: A list of substitution models, or one.
        shared: With a list, the names of the parameters that all its models share. By default none.
        **varying: With one model, the parameters that differ, each with a row for each mark.
    """

    def __init__(self, models: Models, *, shared: Iterable[str] = (), **varying: Values) -> None:
        self._models = _stacked("ByBranch", models, shared, varying)

    def _process(self) -> Process:
        return _by_mark(self._models, at_root=0)


def _by_mark(models: StackedModels, at_root: int) -> Process:
    each: Process = stacked.in_order(_processes(models))
    matrices, speeds = each.matrices[None, :, 0, 0], each.speeds[None, :, 0, 0]
    return Process(matrices, speeds, each.weights[at_root], each.frequencies[at_root])


class ByEpoch(AbstractStructure):
    """A substitution model for each epoch of a time tree, from the latest to the oldest.

    Give a list, as in `ByEpoch([JC(), HKY()], [10.0])`, or one model and the parameters that
    differ, as in `ByEpoch(HKY(), [10.0], kappa=[2, 8])`. The oldest sets the root frequencies.

    Args:
        models: A list of substitution models, or one.
        changes: The heights at which one epoch gives way to the next, as times before the latest
            tip. There is one fewer than there are epochs.
        rates: The factor on the branch lengths in each epoch. By default all are 1, not estimated.
        shared: With a list, the names of the parameters that all its models share. By default none.
        **varying: With one model, the parameters that differ, each with a row for each epoch.
    """

    changes: Float[Array, " change"] = parameter("nonnegative")
    rates: Float[Array, " epoch"] | None = parameter("nonnegative")

    def __init__(
        self,
        models: Models,
        changes: Values,
        *,
        rates: Values | None = None,
        shared: Iterable[str] = (),
        **varying: Values,
    ) -> None:
        self._models = _stacked_or_repeated("ByEpoch", models, rates, shared, varying)
        if (count := len(self._models)) < 2:
            raise InputError("ByEpoch needs two or more epochs.")
        self.changes = _one_each(changes, count - 1, f"The changes between {count} epochs")
        self.rates = None if rates is None else _one_each(rates, count, "ByEpoch's rates")
        if not is_traced(self.changes) and (np.diff(np.asarray(self.changes)) < 0).any():
            raise InputError("The changes must be in order, from the latest to the oldest.")

    def _process(self) -> Process:
        return _by_mark(self._models, at_root=-1)


class BySite(AbstractStructure):
    """A substitution model for each site: `BySite(Empirical("LG"), frequencies=profiles)`.

    Its `Likelihood` must be prepared with `per_site=True`.

    Args:
        models: One substitution model, or a list with one for each site.
        rates: The relative rate of each site. By default they are equal and not estimated.
        shared: With a list, the names of the parameters that all its models share. By default none.
        shared_scale: Whether the sites' rate matrices keep their relative speeds. By default each
            is scaled to mean rate 1 before `rates` apply.
        **varying: With one model, the parameters that differ, each with a row for each site.
    """

    shared_scale: bool = eqx.field(static=True)
    rates: Float[Array, " site"] | None = parameter("relative")

    def __init__(
        self,
        models: Models,
        *,
        rates: Values | None = None,
        shared: Iterable[str] = (),
        shared_scale: bool = False,
        **varying: Values,
    ) -> None:
        self._models = _stacked_or_repeated("BySite", models, rates, shared, varying)
        count, self.shared_scale = len(self._models), shared_scale
        self.rates = None if rates is None else _one_each(rates, count, "BySite's rates")

    def _process(self) -> Process:
        stacks = _processes(self._models)
        if len({process.speeds.shape[1:] for _, process in stacks}) > 1:
            raise InputError("The models of BySite must have equally many classes.")
        return _at_rates(stacked.in_order(stacks), self.rates, self.shared_scale)
