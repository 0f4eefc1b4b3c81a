"""A whole model: substitution, rates across sites, invariant sites and ascertainment."""

import dataclasses
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float

from phylojax._models.emissions import AbstractEmission
from phylojax._models.named_parameters import Parameter
from phylojax._models.parameters import AbstractParameterised, parameter, shape_of
from phylojax._models.rates import AbstractRates
from phylojax._models.substitution import AbstractProcess, expect_process
from phylojax._util.errors import InputError, is_traced

LEWIS, VARIABLE = "lewis", "variable"
CONDITIONAL = LEWIS, VARIABLE  # the corrections under which each site is conditional on varying
Ascertainment = str | float | tuple[float, ...] | None


class Model(AbstractParameterised):
    """A substitution process, with the variation of its rate across sites.

    A branch of length 1 has one expected substitution per site, or `scale` of them.

    Args:
        substitution: A substitution model, such as `HKY()`, `Mixture(...)` or your own.
        rates: The rates across sites, such as `Gamma()`. By default all sites have one rate.
        invariant: The proportion of sites that never change. By default there is no such class.
        ascertainment: The correction for constant sites that were left out of the data; by default
            none. Give `"lewis"` if their number is unknown, or else that number, or a list with the
            number for each state. `"variable"` is like `"lewis"`, but skips any site that may be
            constant, where `"lewis"` raises an error.
        scale: A factor on all branch lengths, such as a rate per year. By default there is none.
        emission: How the states at the tips are observed: a model of errors, such as
            `SequencingError()`, or a matrix `[state, observed state]` of probabilities. By default
            they are seen as they are.
    """

    substitution: AbstractProcess
    rates: AbstractRates | None = None
    invariant: Float[Array, ""] | None = parameter("proportion", default=None, shape=())
    ascertainment: Ascertainment = eqx.field(static=True, default=None, kw_only=True)
    _: dataclasses.KW_ONLY
    scale: Float[Array, ""] | None = parameter("positive", default=None, shape=())
    emission: AbstractEmission | Float[Array, "state observed"] | None = parameter(
        "simplex", default=None
    )

    def __post_init__(self) -> None:
        expect_process(self.substitution, "A Model")
        if not isinstance(self.rates, AbstractRates | None):
            raise InputError(
                f"A Model's rates must be Gamma(), FreeRates() or None, not {self.rates!r:.60}."
            )
        if (
            not isinstance(self.emission, AbstractEmission | None)
            and len(shape_of(self.emission)) != 2
        ):
            raise InputError(
                "A Model's emission must be a matrix [state, observed state], or a model such as "
                f"SequencingError(), not {self.emission!r:.60}."
            )
        self.ascertainment = _checked(self.ascertainment)
        if self.ascertainment in CONDITIONAL and self.invariant is not None:
            raise InputError(
                "Variable sites cannot tell the proportion of invariant ones. Drop +I or +ASC."
            )


def _checked(given: Any) -> Ascertainment:
    if given is None or (isinstance(given, str) and given.lower() in CONDITIONAL):
        return given and given.lower()
    counts = np.asarray(None if is_traced(given) else given)
    if (
        counts.dtype.kind not in "iuf"
        or counts.ndim > 1
        or not ((counts >= 0) & (counts < np.inf)).all()
    ):
        raise InputError(
            "ascertainment must be 'lewis', 'variable', a known number of constant sites, or a "
            f"list with one for each state, not {given!r:.60}."
        )
    return tuple(counts.tolist()) if counts.ndim else counts.item()


def is_scale(entry: Parameter) -> bool:
    return isinstance(entry.owner, Model) and entry.field.name == "scale"


def as_model(model: Any) -> Model:
    if isinstance(model, AbstractProcess):
        return Model(model)
    if not isinstance(model, Model):
        raise InputError(
            f"Expected a Model, not {model!r:.60}. For a model string, use parse_model."
        )
    return model
