"""A model for each partition of the data."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeGuard

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from phylojax._models import stacked
from phylojax._models.mixtures import BySite
from phylojax._models.model import Model, as_model
from phylojax._models.parameters import AbstractParameterised, as_array, parameter, shape_of
from phylojax._models.stacked import StackedModels
from phylojax._models.substitution import AbstractProcess
from phylojax._util.errors import InputError, listing, located, suggestion


class Partitioned(AbstractParameterised):
    """A model for each partition, on one tree. `partitioned["COI"]` is the model of `COI`.

    Args:
        models: A dict from the name of each partition to its model.
        rates: The factor on the branch lengths in each partition, as a dict or in the order of the
            models. They are scaled to mean 1 over the sites. By default all are 1, not estimated.
        shared: The names of the parameters that have one value in all the partitions that have
            them, starting from the first one's. By default none is shared.
    """

    _models: StackedModels
    shared: tuple[str, ...] = eqx.field(static=True)
    _rates: Float[Array, " part"] | None = parameter("relative")

    def __init__(
        self,
        models: Mapping[str, Model | AbstractProcess],
        rates: Mapping[str, ArrayLike] | ArrayLike | Sequence[ArrayLike] | None = None,
        *,
        shared: Iterable[str] = (),
    ) -> None:
        if not isinstance(models, Mapping) or {type(name) for name in models} - {np.str_} != {str}:
            raise InputError(f"Expected a dict of partition names and models, not {models!r:.60}.")
        whole = []
        for name, model in models.items():
            with located(f"Partition {name!r}"):
                whole.append(as_model(model))
        self.shared = (shared,) if isinstance(shared, str) else tuple(shared)
        self._models = stacked.gather(whole, self.shared, list(models))
        if isinstance(rates, Mapping):
            check_same_parts(list(rates), list(models), "The rates")
            rates = [rates[name] for name in models]
        if rates is not None and shape_of(rates) != (len(models),):
            raise InputError(f"There must be one rate for each of the {len(models)} partitions.")
        self._rates = None if rates is None else as_array(rates, "Partitioned's rates")

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the partitions."""
        return self._models.names

    @property
    def models(self) -> dict[str, Model]:
        """The model of each partition, with the shared parameters in place."""
        return dict(zip(self.names, self._models.models(), strict=True))

    @property
    def rates(self) -> dict[str, Array] | None:
        """The rate of each partition, as it was given."""
        return None if self._rates is None else dict(zip(self.names, self._rates, strict=True))

    def __getitem__(self, name: str) -> Model:
        if name not in self.names:
            raise InputError(f"There is no partition {name!r}. {suggestion(name, self.names)}")
        return self._models.models([self.names.index(name)])[0]


AnyModel = Model | AbstractProcess | Partitioned


def as_whole(model: Any) -> Model | Partitioned:
    """A `Model` or `Partitioned` whose Python floats are arrays, so jit does not bake them in."""
    model = model if isinstance(model, Partitioned) else as_model(model)
    return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, float) else x, model)


def check_same_parts(given: Sequence[str], wanted: Sequence[str], what: str) -> None:
    if set(given) != set(wanted):
        faults = {"lack": set(wanted) - set(given), "have the unknown": set(given) - set(wanted)}
        told = [f"{fault} {listing(sorted(x, key=str))}" for fault, x in faults.items() if x]
        raise InputError(f"{what} must match the partitions, but they {', and '.join(told)}.")


def rate_array(model: Model | Partitioned) -> Float[Array, " part"] | None:
    """The rates of the partitions in the model's order, or None if it has no such rates."""
    return model._rates if isinstance(model, Partitioned) else None


def with_rate_array(model: Partitioned, rates: Float[Array, " part"]) -> Partitioned:
    return eqx.tree_at(lambda x: x._rates, model, rates)


def stacked_models(model: Partitioned | BySite) -> StackedModels:
    return model._models


def site_counts(model: Model | Partitioned) -> dict[str, int]:
    """The number of sites of each `BySite` model, by partition. A plain model has the name `""`."""
    members: list[tuple[str, Any]] = [("", model)]
    if isinstance(model, Partitioned):
        members = [(model.names[k], x) for stack, x in model._models.stacks() for k in stack.rows]
    return {
        name: len(stacked_models(x.substitution))
        for name, x in members
        if isinstance(x.substitution, BySite)
    }


def has_free_rates(model: Model | Partitioned) -> TypeGuard[Partitioned]:
    """Whether the partitions have rates, and those are estimated."""
    return rate_array(model) is not None and "rates" not in model._fixed
