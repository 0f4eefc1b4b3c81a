"""Models by name, in IQ-TREE's spelling."""

import dataclasses
import math
import re
from typing import Any

import jax.numpy as jnp
import numpy as np

from phylojax._data.alignment import Alignment
from phylojax._errors import InputError, located, suggestion
from phylojax._models.gamma import Gamma
from phylojax._models.gtr import GTR
from phylojax._models.model import Model
from phylojax._models.nucleotide import F81, HKY, JC, K80, TN93
from phylojax._models.parameters import fix
from phylojax._models.substitution import AbstractSubstitution

_FAMILIES: dict[str, type[AbstractSubstitution]] = {
    **dict.fromkeys(["JC", "JC69"], JC),
    **dict.fromkeys(["K80", "K2P"], K80),
    "F81": F81,
    **dict.fromkeys(["HKY", "HKY85"], HKY),
    **dict.fromkeys(["TN", "TN93", "TRN"], TN93),
    **dict.fromkeys(["GTR", "GTR2", "GTR20"], GTR),
}
_STATES = {"GTR": None, "GTR2": 2, "GTR20": 20}
_WITH_FREQUENCIES: dict[type, type[AbstractSubstitution]] = {JC: F81, K80: HKY}
_TERM = re.compile(r"\s*(?P<name>\w+)\s*(?:\{(?P<values>[^{}]*)\})?\s*")
_OPTION = re.compile(r"F[OQU]?|I|G[0-9]*")

Values = list[float] | None


def parse_model(text: str, alignment: Alignment | None = None) -> Model:
    """The model that IQ-TREE spells so, such as `"GTR+F+G4"` or `"HKY{2.5}+FO+I"`.

    Values in braces are fixed, as are observed frequencies. The alignment supplies those
    frequencies and the number of states; it can be left out when neither is needed.
    """
    if not isinstance(text, str):
        raise InputError(f"A model's spelling is text, such as 'GTR+G4', not {text!r:.60}.")
    if not isinstance(alignment, Alignment | None):
        raise InputError(f"Expected an Alignment, not {alignment!r:.60}. See read_alignment.")
    with located(f"Model {text!r}"):
        (family, values), *rest = map(_term, re.split(r"\+(?![^{}]*\})", text))
        options: dict[str, tuple[str, Values]] = {}
        for name, given in rest:
            if not _OPTION.fullmatch(name):
                known = ["+F", "+FO", "+FQ", "+I", "+G", "+G4"]
                raise InputError(f"There is no option +{name}. {suggestion('+' + name, known)}")
            if name[0] in options:
                raise InputError(f"It has both +{options[name[0]][0]} and +{name}. Keep one.")
            options[name[0]] = name, given
        substitution = _substitution(family, values, options.get("F"), alignment)
        rates = _gamma(*options["G"]) if "G" in options else None
        if "I" not in options:
            return Model(substitution, rates)
        if (proportion := options["I"][1]) is None:
            return Model(substitution, rates, invariant=jnp.asarray(0.1))
        return fix(Model(substitution, rates, *_exactly(1, proportion, "+I")), "invariant")


def _term(text: str) -> tuple[str, Values]:
    match = _TERM.fullmatch(text)
    if match is None:
        raise InputError(
            f"Cannot read {text!r}. Models look like 'GTR+G4' or 'HKY{{2.5}}+I{{0.2}}'."
        )
    if match["values"] is None:
        return match["name"].upper(), None
    try:
        return match["name"].upper(), [float(x) for x in re.split("[,/]", match["values"])]
    except ValueError:
        raise InputError(
            f"The braces of {text!r} must hold numbers, with commas between."
        ) from None


def _exactly(count: int, values: list[float], name: str) -> Any:
    if len(values) != count:
        raise InputError(f"{name} takes {count} value{'s' * (count != 1)}, not {len(values)}.")
    return values


def _gamma(name: str, values: Values) -> Gamma:
    categories = int(name[1:] or 4)
    if values is None:
        return Gamma(categories=categories)
    return fix(Gamma(_exactly(1, values, "+G")[0], categories))


def _states(name: str, values: Values, alignment: Alignment | None) -> int:
    states = _STATES.get(name, 4)
    if alignment is None:
        return states or (math.isqrt(2 * len(values) + 2) + 1 if values else 4)
    alphabet = alignment.alphabet
    if states not in (None, len(alphabet.states)):
        raise InputError(
            f"{name} is a model of {states} states, but the alignment is {alphabet.name}, with "
            f"{len(alphabet.states)}. Choose a model for that alphabet, or give another alphabet."
        )
    return len(alphabet.states)


def _substitution(
    name: str, values: Values, option: tuple[str, Values] | None, alignment: Alignment | None
) -> AbstractSubstitution:
    if name not in _FAMILIES:
        raise InputError(f"There is no model {name}. {suggestion(name, _FAMILIES)}")
    family, states = _FAMILIES[name], _states(name, values, alignment)
    arguments: dict[str, Any] = {}
    if values is not None and family is GTR:
        pairs = math.comb(states, 2)  # the last one is 1 unless it is given
        given = values if len(values) == pairs else [*_exactly(pairs - 1, values, name), 1.0]
        arguments["exchangeabilities"] = given
    elif values is not None:
        rates = [field.name for field in dataclasses.fields(family) if "kappa" in field.name]
        arguments.update(zip(rates, _exactly(len(rates), values, name), strict=True))
    fixed = list(arguments)
    kind, frequencies = option or ("FQ" if family in _WITH_FREQUENCIES else "F", None)
    if kind != "FQ" or family not in _WITH_FREQUENCIES or frequencies is not None:
        family = _WITH_FREQUENCIES.get(family, family)
        arguments["frequencies"] = _frequencies(kind, frequencies, states, alignment)
        if kind != "FO" or frequencies is not None:
            fixed.append("frequencies")
    return fix(family(**arguments), *fixed) if fixed else family(**arguments)


def _frequencies(kind: str, values: Values, states: int, alignment: Alignment | None) -> Any:
    if values is not None or kind == "FU":
        return _exactly(0 if kind == "FQ" else states, values or [], f"+{kind}")
    if kind == "FQ" or (kind == "FO" and alignment is None):
        return np.full(states, 1 / states)
    if alignment is None:
        raise InputError(
            "It uses observed frequencies. Give parse_model the alignment, or add +FO, +FQ or "
            "+F{...}."
        )
    observed = alignment.observed_frequencies()
    return observed if kind == "F" else np.maximum(observed, 0.01 / states)


def name_of(model: Model) -> str:
    """The model's spelling without its values. +F stands for any fixed, unequal frequencies."""
    substitution = model.substitution
    terms = [type(substitution).__name__]
    if "frequencies" in substitution.__dataclass_fields__:
        equal = np.ptp(np.asarray(substitution.frequencies)) == 0
        terms.append("FO" if "frequencies" not in substitution._fixed else "FQ" if equal else "F")
    if model.invariant is not None:
        terms.append("I")
    if model.rates is not None:
        terms.append(f"G{model.rates.categories}")
    return "+".join(terms)
