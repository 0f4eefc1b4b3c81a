"""A whole model."""

from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from phylojax._errors import InputError
from phylojax._models.parameters import AbstractParameterised, parameter
from phylojax._models.rates import AbstractRates
from phylojax._models.substitution import AbstractProcess, expect_process

LEWIS = "lewis"
Ascertainment = str | float | tuple[float, ...] | None


class Model(AbstractParameterised):
    """A substitution process, with the variation of its rate across sites.

    It is scaled so that a branch of length 1 has one expected substitution per site.

    Args:
        substitution: Such as `HKY()`, `Mixture(...)`, or your own `AbstractSubstitution`.
        rates: `Gamma()`, `FreeRates()`, or None for one rate.
        invariant: The proportion of sites that never change, or None for no such class.
        ascertainment: For data whose constant sites were left out: `"lewis"` if their number is
            unknown, or else that number, or a list with the number for each state.
    """

    substitution: AbstractProcess
    rates: AbstractRates | None = None
    invariant: Float[Array, ""] | None = parameter("proportion", default=None, shape=())
    ascertainment: Ascertainment = eqx.field(static=True, default=None, kw_only=True)

    def __post_init__(self) -> None:
        expect_process(self.substitution, "A Model")
        if not isinstance(self.rates, AbstractRates | None):
            raise InputError(
                f"A Model's rates must be Gamma(), FreeRates() or None, not {self.rates!r:.60}."
            )
        self.ascertainment = _checked(self.ascertainment)
        if self.ascertainment == LEWIS and self.invariant is not None:
            raise InputError(
                "Variable sites cannot tell the proportion of invariant ones. Drop +I or +ASC."
            )


def _checked(given: Any) -> Ascertainment:
    if given is None or (isinstance(given, str) and given.lower() == LEWIS):
        return given and LEWIS
    counts = np.asarray(given)
    if (
        counts.dtype.kind not in "iuf"
        or counts.ndim > 1
        or not ((counts >= 0) & (counts < np.inf)).all()
    ):
        raise InputError(
            "ascertainment must be 'lewis', a number of constant sites, or a list with one for "
            f"each state, not {given!r:.60}."
        )
    return tuple(counts.tolist()) if counts.ndim else counts.item()


def as_model(model: Any) -> Model:
    if isinstance(model, AbstractProcess):
        return Model(model)
    if not isinstance(model, Model):
        raise InputError(
            f"Expected a Model, not {model!r:.60}. To make one from its spelling, use parse_model."
        )
    return model
