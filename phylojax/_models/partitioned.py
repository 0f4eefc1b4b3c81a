"""A model for each part of the data."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from phylojax._models import stacked
from phylojax._models.model import Model, as_model
from phylojax._models.parameters import AbstractParameterised, parameter, shape_of
from phylojax._models.stacked import Members
from phylojax._models.structures import BySite
from phylojax._models.substitution import AbstractProcess
from phylojax._util.errors import InputError, listing, located, suggestion


class Partitioned(AbstractParameterised):
    """A model for each part, on one tree. `partitioned["COI"]` is the model of that part.

    Args:
        models: The model of each part, by name.
        rates: The factor by which each part stretches the branches, by name or in the order of the
            models. They are scaled to mean 1 over the sites. With None, all are 1.
        shared: The parameters that have one value in all the parts that have them. That value
            starts as the first part's.
    """

    _models: Members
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
            raise InputError(f"Expected a dict of part names and models, not {models!r:.60}.")
        whole = []
        for name, model in models.items():
            with located(f"Part {name!r}"):
                whole.append(as_model(model))
                if isinstance(whole[-1].substitution, BySite):
                    raise InputError("A BySite model cannot be a part.")
        self.shared = (shared,) if isinstance(shared, str) else tuple(shared)
        self._models = stacked.gather(whole, self.shared, list(models))
        if isinstance(rates, Mapping):
            check_same_parts(list(rates), list(models), "The rates")
            rates = [rates[name] for name in models]
        if rates is not None and shape_of(rates) != (len(models),):
            raise InputError(f"There must be one rate for each of the {len(models)} parts.")
        vars(self).update(_rates=rates)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the parts."""
        return self._models.names

    @property
    def models(self) -> dict[str, Model]:
        """The model of each part, with the shared parameters in place."""
        return dict(zip(self.names, self._models.models(), strict=True))

    @property
    def rates(self) -> dict[str, Array] | None:
        """The rate of each part, as it was given."""
        return None if self._rates is None else dict(zip(self.names, self._rates, strict=True))

    def __getitem__(self, name: str) -> Model:
        if name not in self.names:
            raise InputError(f"There is no part {name!r}. {suggestion(name, self.names)}")
        return self._models.models([self.names.index(name)])[0]


AnyModel = Model | AbstractProcess | Partitioned


def as_whole(model: Any) -> Model | Partitioned:
    """Python floats, as in a dict or from `tree_at`, become arrays, or jit would bake them in."""
    model = model if isinstance(model, Partitioned) else as_model(model)
    return jax.tree.map(lambda x: np.asarray(x) if isinstance(x, float) else x, model)


def check_same_parts(given: Sequence[str], wanted: Sequence[str], what: str) -> None:
    if set(given) != set(wanted):
        faults = {"lack": set(wanted) - set(given), "have the unknown": set(given) - set(wanted)}
        found = [f"{fault} {listing(sorted(x, key=str))}" for fault, x in faults.items() if x]
        raise InputError(f"{what} must be those of the parts, but they {', and '.join(found)}.")
